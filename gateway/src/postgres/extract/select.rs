//! Formats the SQL that a build sends upstream.

use std::collections::BTreeSet;
use std::fmt::Write;

use cubegate_engine::lexer::quote;
use cubegate_engine::model::manifest::Field;
use cubegate_engine::model::partition::PartitionRange;
use cubegate_engine::model::{DimensionId, DimensionOrigin, Expression, Model, Table, TableId};
use tokio_postgres::Client;
use tokio_postgres::types::Type as WireType;

use crate::error::PgError;

/// A select list in which no item comes twice.
#[derive(Default)]
pub struct SelectColumns(Vec<String>);

impl SelectColumns {
    pub fn add(&mut self, sql: String) -> usize {
        self.position(&sql).unwrap_or_else(|| {
            self.0.push(sql);
            self.0.len() - 1
        })
    }

    pub fn position(&self, sql: &str) -> Option<usize> {
        self.0.iter().position(|own| own == sql)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn to_sql(&self) -> String {
        if self.0.is_empty() { "true".to_owned() } else { self.0.join(", ") }
    }
}

/// The line break ends any comment that the user's text ends in.
pub fn format_expression(expression: &Expression) -> String {
    format!("({}\n)", expression.sql)
}

pub fn format_column(table: &Table, name: &str) -> String {
    quote::qualified(&table.alias, name)
}

pub fn format_partition_column(model: &Model) -> Option<String> {
    model.partition.as_ref().map(|partition| format_column(model.table(TableId::FACT), &partition.column))
}

pub fn format_dimension(model: &Model, id: DimensionId) -> String {
    match &model.dimension(id).origin {
        DimensionOrigin::Declared(declared) => format_expression(declared),
        DimensionOrigin::Matched(lookup) => {
            let table = model.table(*lookup);
            format!("({} IS NOT NULL)", format_column(table, &table.keys[0].column))
        }
    }
}

/// The tables that a field reads.
pub fn list_field_tables(model: &Model, field: Field) -> BTreeSet<TableId> {
    match field {
        Field::Dimension(id) if let DimensionOrigin::Matched(lookup) = model.dimension(id).origin => [lookup].into(),
        Field::Dimension(_) => field.expression(model).into_iter().flat_map(list_expression_tables).collect(),
        Field::Measure(id) => model.measure(id).expressions().flat_map(list_expression_tables).collect(),
    }
}

fn list_expression_tables(expression: &Expression) -> impl Iterator<Item = TableId> {
    expression.columns.iter().map(|(table, _)| *table)
}

/// True of the joined rows that the cube has.
pub fn format_filter(model: &Model) -> String {
    model.filter.as_ref().map_or("true".to_owned(), format_expression)
}

/// Without a needless alias, so that a column may also be named with its schema.
pub fn format_table(table: &Table) -> String {
    let name = quote::qualified(&table.schema, &table.name);
    if table.alias == table.name { name } else { format!("{name} AS {}", quote::identifier(&table.alias)) }
}

/// The equalities are resolved as the definition's own were, since a key's type may bring its own `=`.
pub fn format_left_joins(model: &Model, lookups: impl IntoIterator<Item = TableId>) -> String {
    let mut sql = String::new();
    for lookup in lookups.into_iter().filter(|&id| id != TableId::FACT).map(|id| model.table(id)) {
        let equalities = lookup.keys.iter().map(|key| {
            format!(
                "{} = {}",
                format_column(lookup, &key.column),
                format_column(model.table(key.parent), &key.parent_column)
            )
        });
        let terms: Vec<_> = equalities.chain(lookup.condition.iter().map(format_expression)).collect();
        write!(sql, " LEFT JOIN {} ON {}", format_table(lookup), terms.join(" AND "))
            .expect("writing to a string cannot fail");
    }
    sql
}

/// A condition that raises an error if `joins` match a row of the FROM item `facts` that passes `filter` more than once,
/// in a cube that has a join condition.
pub fn format_single_match_check(model: &Model, facts: &str, joins: &str, filter: &str) -> String {
    if !model.table_ids().any(|lookup| model.has_join_condition(lookup)) {
        return "true".to_owned();
    }
    let [joined, alone] =
        [joins, ""].map(|joins| format!("(SELECT pg_catalog.count(*) FROM {facts}{joins} WHERE {filter})"));
    format!("(1 OPERATOR(pg_catalog./) ({joined} OPERATOR(pg_catalog.=) {alone})::pg_catalog.int4)::pg_catalog.bool")
}

/// The fact table joined to `lookups`, which include their own parents.
pub fn format_from(model: &Model, lookups: impl IntoIterator<Item = TableId>) -> String {
    format_table(model.table(TableId::FACT)) + &format_left_joins(model, lookups)
}

/// The rows of `lookup`, joined to `descendants`, and one more of NULLs, for which [`FOUND_COLUMN`] is false.
pub fn format_lookup_from(model: &Model, lookup: TableId, descendants: impl IntoIterator<Item = TableId>) -> String {
    let (lookup, descendants) = (format_table(model.table(lookup)), format_left_joins(model, descendants));
    format!(
        "(VALUES (true), (false)) AS {FOUND_COLUMN} ({FOUND_COLUMN}) LEFT JOIN {lookup} ON {FOUND_COLUMN}{descendants}"
    )
}

pub const FOUND_COLUMN: &str = "\"cubegate found\"";

/// True of the fact rows in any of `ranges`.
pub fn format_range_filter(model: &Model, ranges: &[PartitionRange]) -> String {
    let Some(partition) = &model.partition else { return (!ranges.is_empty()).to_string() };
    let mut sorted = ranges.to_vec();
    sorted.sort_by_key(|range| range.low);
    sorted.dedup_by(|next, kept| {
        let adjoins = kept.has_positions() && next.has_positions() && next.low <= kept.high.saturating_add(1);
        if adjoins {
            *kept = kept.hull(*next);
        }
        adjoins
    });
    let column = format_column(model.table(TableId::FACT), &partition.column);
    format_disjunction(sorted.iter().map(|range| range.format_predicate(&column, partition.ty)))
}

pub fn format_disjunction(terms: impl Iterator<Item = String>) -> String {
    terms.reduce(|sql, term| sql + " OR " + &term).map_or("false".to_owned(), |sql| format!("({sql})"))
}

/// Whether it is stored in pages of its own, as a view or a foreign table is not.
pub async fn has_pages(client: &Client, table: &Table) -> Result<bool, PgError> {
    let sql = "SELECT FROM pg_catalog.pg_class
               WHERE oid OPERATOR(pg_catalog.=) $1 AND relkind OPERATOR(pg_catalog.=) ANY ('{r,p,m}')";
    Ok(!client.query_typed(sql, &[(&table.oid, WireType::OID)]).await?.is_empty())
}

/// The planner's guess at the rows of `FROM source`. Unlike the catalog, it has one for a view or a partitioned table.
pub async fn estimate_row_count(client: &Client, source: &str) -> Result<u64, PgError> {
    let plan = client.query_typed(&format!("EXPLAIN SELECT FROM {source}"), &[]).await?;
    let rows = |line: &str| line.rsplit_once(" rows=")?.1.split(' ').next()?.parse().ok();
    Ok(plan.first().and_then(|line| rows(line.get(0))).unwrap_or(0))
}
