//! The tables that logged queries reference, and the choice of a fact table among them.

use cubegate_engine::lexer::Token;
use cubegate_engine::plan::{PlanContext, UniqueKeys};
use cubegate_engine::sql::relations::{RelationName, find_relation_names};
use tokio_postgres::Client;

use crate::error::PgError;

pub struct CandidateTables {
    /// Those on the path first, in its order.
    pub candidates: Vec<CandidateTable>,
    pub unique_keys: UniqueKeys,
}

pub struct CandidateTable {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    bytes: i64,
    /// The columns that it could be partitioned by, the best first.
    pub partition_columns: Vec<String>,
}

impl CandidateTables {
    pub async fn read(client: &Client, names: &[String], path: &[String]) -> Result<CandidateTables, PgError> {
        let mut tables = CandidateTables { candidates: Vec::new(), unique_keys: UniqueKeys::default() };
        for row in client.query(include_str!("../../postgres/sql/candidates.sql"), &[&names]).await? {
            let (oid, schema, name) = (row.get("oid"), row.get("schema"), row.get("name"));
            tables.unique_keys.insert(oid, serde_json::from_str(row.get("keys")).unwrap_or_default());
            let bytes = row.get::<_, Option<i64>>("bytes").unwrap_or_default();
            tables.candidates.push(CandidateTable { oid, schema, name, bytes, partition_columns: row.get("times") });
        }
        tables
            .candidates
            .sort_by_key(|table| path.iter().position(|schema| *schema == table.schema).unwrap_or(usize::MAX));
        Ok(tables)
    }

    fn find(&self, name: &RelationName) -> Option<&CandidateTable> {
        self.candidates
            .iter()
            .find(|it| it.name == name.name && name.schema.as_ref().is_none_or(|own| *own == it.schema))
    }

    pub fn build_context(&self, tokens: &[Token]) -> PlanContext {
        let resolved = find_relation_names(tokens).filter_map(|name| Some((self.find(&name)?.oid, name.into_owned())));
        PlanContext { tables: resolved.map(|(oid, name)| (name, oid)).collect(), ..PlanContext::default() }
    }

    /// The largest table of a query.
    pub fn find_fact_table(&self, context: &PlanContext) -> Option<&CandidateTable> {
        self.candidates
            .iter()
            .rev()
            .filter(|it| context.tables.iter().any(|&(_, oid)| oid == it.oid))
            .max_by_key(|it| it.bytes)
    }
}
