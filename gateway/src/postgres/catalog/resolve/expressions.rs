//! Resolves the types, collations, columns and functions of a definition's expressions in PostgreSQL.

use cubegate_engine::model::{Collation, Expression, TableId};
use cubegate_engine::value::Type;
use cubegate_metastore::Routine;
use tokio_postgres::types::Type as WireType;
use tokio_postgres::{Client, Column};

use super::parser::{ParsedExpressions, UpstreamParser};
use super::tables::ResolvedTables;
use super::tree::{ParseNode, ParseTree};
use super::volatility::{self, ErrorSubject};
use crate::error::{PgError, SqlState};

pub struct ResolvedExpressions {
    pub expressions: Vec<Expression>,
    pub routines: Vec<Routine>,
}

pub async fn resolve_expressions(
    parser: &mut UpstreamParser<'_>,
    texts: &[&str],
    path: &[String],
) -> Result<ResolvedExpressions, PgError> {
    let parsed = parser.parse(texts, path, "").await?;
    let (resolved, with_time_constants) =
        parser.driver.run(analyze_parse_tree(parser.client, &parsed, parser.tables, texts)).await?;
    for text in with_time_constants {
        volatility::check_time_constants(parser, text, path).await?;
    }
    Ok(resolved)
}

pub fn unreadable_tree_error() -> PgError {
    PgError::new(SqlState::FEATURE_NOT_SUPPORTED, "could not read the warehouse's parse tree of the definition")
        .hint("Cubes need PostgreSQL 15 or later.")
}

/// Also returns the expressions that have constants of date or time types.
async fn analyze_parse_tree<'t>(
    client: &Client,
    parsed: &ParsedExpressions,
    tables: &ResolvedTables,
    texts: &[&'t str],
) -> Result<(ResolvedExpressions, Vec<&'t str>), PgError> {
    let tree = ParseTree::parse(&parsed.tree).ok_or_else(unreadable_tree_error)?;
    let entry = tree.children(tree.root(), "rtable").last();
    let query = entry.and_then(|entry| tree.children(entry, "subquery").next()).ok_or_else(unreadable_tree_error)?;
    let mut with_time_constants = Vec::new();
    let mut resolved = ResolvedExpressions { expressions: Vec::new(), routines: Vec::new() };
    for (entry, table) in tree.children(query, "rtable").zip(&tables.tables) {
        let subject = ErrorSubject(format!("relation \"{}\"", table.name));
        let oid = entry.get("relid").ok_or_else(unreadable_tree_error)?;
        resolved.routines.extend(volatility::check_relation(client, oid, &subject).await?);
    }
    let mut targets = tree.children(query, "targetList");
    for (&text, column) in texts.iter().zip(parsed.statement.columns()) {
        let target =
            targets.next().and_then(|entry| tree.children(entry, "expr").next()).ok_or_else(unreadable_tree_error)?;
        let subject = ErrorSubject::for_expression(text);
        let columns = read_columns(&tree, target, tables, &subject)?;
        resolved.routines.extend(volatility::check_calls(client, &tree, target, &subject).await?);
        with_time_constants
            .extend(volatility::check_constant_types(client, &tree, target, text).await?.then_some(text));
        resolved
            .expressions
            .push(Expression { columns, ..read_expression_type(client, text, target, column, &subject).await? });
    }
    for (target, equality) in targets.zip(tables.format_equalities()) {
        let subject = ErrorSubject(format!("join condition {equality}"));
        if !volatility::check_calls(client, &tree, target, &subject).await?.is_empty() {
            return Err(subject.invalid_definition_error(
                "uses a user-defined operator or cast",
                "Join on columns of built-in types.",
            ));
        }
    }
    resolved.routines.sort();
    resolved.routines.dedup();
    Ok((resolved, with_time_constants))
}

/// The columns that an expression reads, provided that they are all it reads.
fn read_columns(
    tree: &ParseTree,
    target: &ParseNode,
    tables: &ResolvedTables,
    subject: &ErrorSubject,
) -> Result<Vec<(TableId, String)>, PgError> {
    const HINT: &str =
        "An expression may use the ordinary columns of one joined row, constants and immutable functions.";
    let mut columns = Vec::new();
    for node in tree.descendants(target) {
        let construct = match (node.kind, node.get::<usize>("varno").zip(node.get::<i16>("varattno"))) {
            ("SUBLINK", _) => "a subquery",
            ("AGGREF" | "GROUPINGFUNC", _) => "an aggregate",
            ("WINDOWFUNC", _) => "a window function",
            ("PARAM", _) => "a parameter",
            ("VAR", Some((_, 0))) => "a whole-row reference",
            ("VAR", Some((_, ..0))) => "a system column",
            ("VAR", column_position) => {
                let column =
                    column_position.and_then(|(table, number)| tables.get_column_at(table.checked_sub(1)?, number));
                columns.push(column.ok_or_else(unreadable_tree_error)?);
                continue;
            }
            _ => continue,
        };
        return Err(subject.invalid_definition_error(&format!("contains {construct}"), HINT));
    }
    columns.sort();
    columns.dedup();
    Ok(columns)
}

async fn read_expression_type(
    client: &Client,
    text: &str,
    target: &ParseNode<'_>,
    column: &Column,
    subject: &ErrorSubject,
) -> Result<Expression, PgError> {
    let oid = column.type_().oid();
    let collation: u32 = target.get("coalescecollid").ok_or_else(unreadable_tree_error)?;
    let row =
        client.query_one(include_str!("../../sql/type.sql"), &[&oid, &column.type_modifier(), &collation]).await?;
    let collation = row.get::<_, Option<String>>("collation_sql").map(|sql| Collation {
        sql,
        is_deterministic: row.get("is_deterministic"),
        is_bytewise: row.get::<_, Option<bool>>("is_bytewise") == Some(true),
    });
    if collation.is_none() && row.get("is_collatable") {
        return Err(subject.invalid_definition_error("mixes collations", "Choose one with COLLATE."));
    }
    let ty = if row.get("is_enum") { Some(Type::Enum(oid)) } else { Type::from_oid(oid) };
    let type_sql: String = row.get("type_sql");
    // `approx_count_distinct` hashes the text of a row, and nothing else hashes one.
    let is_hashable = ty.is_some() || column.type_() == &WireType::RECORD || is_hashable(client, &type_sql).await?;
    Ok(Expression { sql: text.to_owned(), columns: Vec::new(), ty, is_hashable, type_sql, collation })
}

/// The catalog tells that only by following arrays, ranges and composites down to their parts, so it is tried.
async fn is_hashable(client: &Client, type_sql: &str) -> Result<bool, PgError> {
    match client.batch_execute(&format!("SELECT hash_record_extended(ROW(NULL::{type_sql}), 0)")).await {
        Err(error) if error.code() == Some(&SqlState::UNDEFINED_FUNCTION) => Ok(false),
        outcome => Ok(outcome.map(|()| true)?),
    }
}
