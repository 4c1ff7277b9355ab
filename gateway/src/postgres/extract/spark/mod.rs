//! Reads, joins and aggregates the fact rows on Apache Spark, at the snapshot of the build's transaction.
//!
//! Spark's types, collations and time zones differ from PostgreSQL's, so Spark never interprets a value. PostgreSQL
//! evaluates every expression. Spark compares bytes, and sums numbers that it represents exactly. This module generates
//! both parts of the plan: a PostgreSQL query for each slice of each table, and one Spark SQL statement over their
//! results.

mod connection;
mod launch;
mod output;
mod slices;
mod statement;

use cubegate_engine::model::manifest::Field;
use cubegate_engine::model::{Model, TableId};
use serde_json::{Map, Value as Json, json};
use tokio_postgres::Client;

pub use self::launch::SparkSubmission;
use self::statement::{FACT_TABLE_ALIAS, SparkStatement, format_as_bytes, format_as_integer};
use super::facts::{BuildScope, ExtractPlan, RowSource};
use super::field_decoder::FieldDecoder;
use super::joins::{self, LookupBranch};
use super::keys::KeyEncoding;
use super::select::{self, SelectColumns};
use crate::error::PgError;
use crate::postgres::ServicePool;

/// A lookup with no more rows is copied to every worker, which spares the fact rows a shuffle.
const MAX_BROADCAST_ROWS: u64 = 1_000_000;

pub async fn create_plan(
    client: &Client,
    scope: &BuildScope<'_>,
    service_pool: &ServicePool,
) -> Result<ExtractPlan, PgError> {
    let (model, cluster) = (scope.model, launch::SparkCluster::from_service_pool(service_pool)?);
    let mut planner = SparkPlanner {
        client,
        model,
        max_slices: service_pool.spark.spark_slices,
        statement: SparkStatement::default(),
        tables: Map::new(),
        decoders: Vec::new(),
    };
    let branches = joins::find_branches(client, model).await?;
    for branch in &branches {
        planner.add_join(branch).await?;
    }
    let partition = planner.add_aggregation(scope);
    let SparkPlanner { statement, mut tables, decoders, max_slices, .. } = planner;
    let slices = match slices::slice_by_pages(client, model.table(TableId::FACT), max_slices).await? {
        Some(slices) => slices,
        None => slices::slice_by_ranges(scope, max_slices),
    };
    let source = scope.format_source(joins::list_upstream_tables(model, &branches));
    tables.insert(FACT_TABLE_ALIAS.to_owned(), format_slice_queries(&statement.fact_columns, &source, &slices));
    let plan = json!({
        "jdbc": connection::build_jdbc_options(client, &service_pool.upstream).await?,
        "tables": tables,
        "sql": statement.to_sql(),
    });
    let submission =
        SparkSubmission { cluster, cube: model.name.clone(), plan, scaled_columns: statement.scaled_columns };
    Ok(ExtractPlan::from_groups(RowSource::Spark(Box::new(submission)), partition, decoders))
}

struct SparkPlanner<'a> {
    client: &'a Client,
    model: &'a Model,
    max_slices: u16,
    statement: SparkStatement,
    /// For each table of Spark's statement, the warehouse's queries that together give its rows.
    tables: Map<String, Json>,
    decoders: Vec<(Field, FieldDecoder)>,
}

impl SparkPlanner<'_> {
    async fn add_join(&mut self, branch: &LookupBranch) -> Result<(), PgError> {
        let (model, name) = (self.model, format!("lookup{}", branch.root.0));
        let (fact, root) = (model.table(TableId::FACT), model.table(branch.root));
        let mut columns = SelectColumns::default();
        let mut equalities = Vec::new();
        for (key, &(encoding, fact_encoding)) in root.keys.iter().zip(&branch.key_encodings) {
            let own = columns.add(format_join_key(&select::format_column(root, &key.column), encoding));
            let foreign = self
                .statement
                .add_fact_column(format_join_key(&select::format_column(fact, &key.parent_column), fact_encoding));
            equalities.push(format!("{name}.c{own} = {foreign}"));
        }
        self.statement.add_join(&name, &equalities, branch.estimated_row_count <= MAX_BROADCAST_ROWS);
        let descendants = || branch.tables.iter().copied().skip(1);
        let values: Vec<_> =
            branch.list_dimensions(model).map(|id| format_as_bytes(&select::format_dimension(model, id))).collect();
        let from = select::format_lookup_from(model, branch.root, descendants());
        let sql = format!("SELECT {} FROM {from} WHERE NOT {}", values.join(", "), select::FOUND_COLUMN);
        let unmatched_row = self.client.query_typed_one(&sql, &[]).await?;
        for (index, (id, value)) in branch.list_dimensions(model).zip(values).enumerate() {
            let (column, unmatched) = (columns.add(value), format_binary_literal(unmatched_row.get(index)));
            let key = self.statement.add_group_key(format!("IF({name}.c0 IS NULL, {unmatched}, {name}.c{column})"));
            self.decoders.push((Field::Dimension(id), FieldDecoder::Value(key, model.dimension(id).ty())));
        }
        let source =
            format!("{}{} WHERE true", select::format_table(root), select::format_left_joins(model, descendants()));
        let slices = slices::slice_by_pages(self.client, root, self.max_slices).await?;
        self.tables
            .insert(name, format_slice_queries(&columns, &source, &slices.unwrap_or_else(slices::create_single_slice)));
        Ok(())
    }

    /// Adds the fields that no join gave. Returns the column that decides a group's segment.
    fn add_aggregation(&mut self, scope: &BuildScope) -> Option<usize> {
        let SparkPlanner { model, statement, decoders, .. } = self;
        for id in model.dimension_ids() {
            if decoders.iter().all(|&(field, _)| field != Field::Dimension(id)) {
                let key = statement.add_fact_key(select::format_dimension(model, id));
                decoders.push((Field::Dimension(id), FieldDecoder::Value(key, model.dimension(id).ty())));
            }
        }
        decoders.extend(model.measure_ids().map(|id| (Field::Measure(id), statement.add_measure(model.measure(id)))));
        statement.add_fact_key(scope.partitioner.format_segment_key(model)?);
        Some(statement.add_aggregate(
            "max",
            format_as_integer(&select::format_partition_column(scope.model)?, model.partition.as_ref()?.ty),
        ))
    }
}

/// One side of a join's equality.
fn format_join_key(column: &str, encoding: KeyEncoding) -> String {
    match encoding {
        KeyEncoding::Integer => format!("{column}::pg_catalog.int8"),
        KeyEncoding::Bytes => format_as_bytes(column),
        KeyEncoding::Unpadded => format_as_bytes(&format!("pg_catalog.rtrim({column}::pg_catalog.text, ' ')")),
    }
}

fn format_binary_literal(bytes: Option<&[u8]>) -> String {
    let digits = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    bytes.map_or("NULL".to_owned(), |bytes| format!("X'{}'", digits(bytes)))
}

/// A query for each slice of `source`, which ends in a condition.
fn format_slice_queries(columns: &SelectColumns, source: &str, slices: &[String]) -> Json {
    let list = statement::format_numbered_list(columns);
    slices
        .iter()
        .map(|slice| connection::escape_question_marks(&format!("SELECT {list} FROM {source} AND {slice}")))
        .collect()
}
