//! Rewrites a definition on views as one on their base tables, whose changes triggers can track.
//!
//! With `v` defined as `SELECT o.day, o.price * o.quantity AS revenue FROM orders o WHERE o.is_paid`,
//! `FROM v DIMENSIONS (day) MEASURES (sum(revenue))` becomes
//! `FROM orders WHERE orders.is_paid DIMENSIONS (orders.day) MEASURES (sum(orders.price * orders.quantity))`.
//!
//! The result is resolved like any definition, and keeps no reference to the views. A query on a view reaches it only by
//! the planner's own expansion of the view's current text. So a replaced view can cause a miss, but never a wrong result.

mod flatten;
mod star;

use std::sync::Arc;

use cubegate_engine::catalog::Catalog;
use cubegate_engine::lexer::MAX_NAME_BYTES;
use cubegate_engine::model::Table;
use cubegate_engine::plan::DeparsedSimplifier;

use self::flatten::{Scope, ViewFlattener};
use self::star::{StarBuilder, parse_bare_column};
use super::definition::{ColumnName, DimensionText, Join, ParsedDefinition, TableName};
use super::grain::format_grain_name;
use super::names::normalize_tokens;
use crate::error::{PgError, SqlState};

/// A relation that the definition reads, directly or through views.
pub struct SourceRelation {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub columns: Vec<String>,
    /// A view's query, as `pg_get_viewdef` prints it with no schema on the path.
    pub view_sql: Option<String>,
}

/// `tables` has those of `definition` with their schemas and keys resolved, and `relations` all that they read.
/// `catalog` has the base tables among those, and the functions that the views call.
pub fn expand_views(
    definition: &ParsedDefinition,
    tables: &[TableName],
    relations: &[SourceRelation],
    catalog: Arc<Catalog>,
) -> Result<ParsedDefinition, PgError> {
    let mut flattener = ViewFlattener { relations, star: StarBuilder::default(), depth: 0 };
    let mut scope = Scope::default();
    for table in tables {
        let start = flattener.star.get_size();
        let columns = flattener.add_relation(table.schema.as_deref(), &table.name, Some(&table.alias))?;
        scope.add_range(table.alias.clone(), columns);
        if let Some(condition) = &table.condition {
            flattener.star.add_join_condition(start, &scope.expand_expression(condition)?)?;
        }
        if let Join::On(equalities) = &table.join {
            for [left, right] in equalities {
                flattener.star.add_condition(scope.expand_expression(&format!("{left} = {right}"))?);
            }
        }
    }
    let (tables, mut conditions) = flattener.star.finish()?;
    let simplifier =
        DeparsedSimplifier::new(tables.iter().filter_map(|table| to_model_table(table, relations)).collect(), catalog);
    for sql in scope.expressions_mut().filter(|sql| parse_bare_column(sql).is_none()).chain(&mut conditions) {
        if let Some(simplified) = simplifier.simplify_expression(sql) {
            *sql = simplified;
        }
    }
    if let Some(filter) = &definition.filter {
        conditions.push(format!("({})", scope.expand_expression(filter)?));
    }
    let mut expanded = ParsedDefinition {
        tables,
        filter: (!conditions.is_empty()).then(|| conditions.join(" AND ")),
        partition: definition.partition.as_ref().map(|column| expand_partition(&scope, column)).transpose()?,
        ..definition.clone()
    };
    for (dimension, original) in expanded.dimensions.iter_mut().zip(&definition.dimensions) {
        dimension.name = name_dimension(original, &definition.dimensions, &scope);
        dimension.sql = scope.expand_expression(&original.sql)?;
    }
    for measure in &mut expanded.measures {
        for sql in [&mut measure.argument].into_iter().chain(&mut measure.key).chain(&mut measure.fields) {
            *sql = scope.expand_expression(sql)?;
        }
    }
    let expand_reference = |reference: &String| {
        let mut names = expanded.dimensions.iter().filter_map(|dimension| dimension.name.as_deref());
        let is_name = names.any(|name| normalize_tokens(reference) == [name]);
        if is_name { Ok(reference.clone()) } else { scope.expand_expression(reference) }
    };
    expanded.design = definition.design.try_map(|references| references.iter().map(expand_reference).collect())?;
    expanded.finalize()
}

/// Without its keys.
fn to_model_table(table: &TableName, relations: &[SourceRelation]) -> Option<Table> {
    let SourceRelation { oid, schema, name, .. } = find_relation(relations, table.schema.as_deref(), &table.name)?;
    Some(Table {
        schema: schema.clone(),
        name: name.clone(),
        alias: table.alias.clone(),
        oid: *oid,
        keys: Vec::new(),
        condition: None,
    })
}

fn find_relation<'r>(relations: &'r [SourceRelation], schema: Option<&str>, name: &str) -> Option<&'r SourceRelation> {
    relations.iter().find(|relation| Some(&*relation.schema) == schema && relation.name == name)
}

/// A view's column keeps its name, whatever it expands to. The rule is that of `names::name_dimensions`.
fn name_dimension(dimension: &DimensionText, all: &[DimensionText], scope: &Scope) -> Option<String> {
    let get_column = |dimension: &DimensionText| parse_bare_column(&dimension.sql);
    let get_name = |dimension: &DimensionText| {
        dimension
            .name
            .clone()
            .or_else(|| Some(get_column(dimension)?.name))
            .or_else(|| format_grain_name(&dimension.sql, false))
    };
    let name = get_name(dimension)?;
    if dimension.name.is_some() || all.iter().filter(|other| get_name(other).as_ref() == Some(&name)).count() == 1 {
        return Some(name);
    }
    let name = format!("{}_{name}", scope.find_column(&get_column(dimension)?)?.0);
    Some(name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned())
}

fn expand_partition(scope: &Scope, column: &ColumnName) -> Result<ColumnName, PgError> {
    let (_, sql) = scope.find_column(column).ok_or_else(|| {
        PgError::new(SqlState::UNDEFINED_COLUMN, format!("column {column} does not exist"))
            .hint("PARTITION BY takes a date, timestamp or integer column of the fact table.")
    })?;
    parse_bare_column(sql).ok_or_else(|| {
        PgError::new(SqlState::FEATURE_NOT_SUPPORTED, format!("a cube cannot be partitioned by {column}"))
            .detail(format!("The view computes it as {sql}."))
            .hint("Name a column that the view takes unchanged from its fact table.")
    })
}

/// `cause` completes the sentence "A view ..".
pub fn not_a_star_error(cause: &str) -> PgError {
    PgError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, "cannot track changes to a view that is not a star join")
        .detail(format!("A view in the definition {cause}."))
        .hint(
            "Select from one fact table and join lookups to it by equalities, or use a materialized view. Otherwise \
             WITH (freshness = '15 min') refreshes a cube on a schedule, and WITH (freshness = 'manual') on request.",
        )
}
