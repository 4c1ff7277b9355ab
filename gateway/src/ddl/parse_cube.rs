//! Parses a cube definition.

use cubegate_engine::lexer;

use super::cursor::{TokenCursor, unsupported_error};
use super::definition::{ColumnName, DimensionText, Join, OptionSetting, ParsedDefinition, TableName};
use super::parse::parse_cube_name;
use super::parse_measure::parse_measure;
use super::terms::{split_conjunction, strip_parentheses};
use super::{grain, parse_design};
use crate::error::{PgError, SqlState};

pub const USAGE: &str = "CREATE [OR REPLACE] CUBE name FROM fact [alias] [JOIN lookup [alias] ON a = b [AND ...]] ... \
    [WHERE condition] DIMENSIONS (expression [GRAIN 'width'] [AS name], ...) MEASURES (aggregate(expression), ...) \
    [PARTITION BY column] [SHARD BY dimension] [CUBOID (dimension, ...)] ... [DETAIL INDEX (column, ...)] ... \
    [AGGREGATION GROUP (dimension, ... [, MANDATORY (..)] [, HIERARCHY (..)] [, JOINT (..)]) [MAX DIMENSIONS n]] ... \
    [WITH (option = value, ...)] [NOWAIT]";

/// Words that can follow a table's name, and so are not its alias.
const NON_ALIAS_KEYWORDS: &[&str] = &[
    "JOIN",
    "LEFT",
    "INNER",
    "RIGHT",
    "FULL",
    "CROSS",
    "NATURAL",
    "ON",
    "USING",
    "WHERE",
    "DIMENSIONS",
    "MEASURES",
    "PARTITION",
    "AGGREGATION",
    "CUBOID",
    "SHARD",
    "DETAIL",
    "WITH",
    "NOWAIT",
    "TABLESAMPLE",
];

/// What follows `CREATE CUBE`, and whether to wait for the build. The clauses after the joins may come in any order.
pub fn parse_definition(cursor: &mut TokenCursor) -> Result<(ParsedDefinition, bool), PgError> {
    let name = parse_cube_name(cursor)?;
    cursor.expect("FROM")?;
    let mut definition = ParsedDefinition { name, tables: vec![parse_table(cursor)?], ..ParsedDefinition::default() };
    while let Some(lookup) = parse_lookup(cursor)? {
        definition.tables.push(lookup);
    }
    let mut wait = true;
    let mut has_content = false;
    while cursor.peek().is_some() {
        has_content |= cursor.is_at_any(&["DIMENSIONS", "MEASURES"]);
        if cursor.eat(&["NOWAIT"]) {
            wait = false;
        } else {
            parse_clause(cursor, &mut definition)?;
        }
    }
    if !has_content {
        return Err(cursor.syntax_error("DIMENSIONS"));
    }
    grain::add_day_grains(&mut definition.dimensions, 0);
    Ok((definition.finalize()?, wait))
}

fn parse_clause(cursor: &mut TokenCursor, definition: &mut ParsedDefinition) -> Result<(), PgError> {
    if cursor.eat(&["DIMENSIONS"]) {
        definition.dimensions.extend(cursor.parse_list(parse_dimension)?);
    } else if cursor.eat(&["MEASURES"]) {
        definition.measures.extend(cursor.parse_list(parse_measure)?.into_iter().flatten());
    } else if definition.partition.is_none() && cursor.eat(&["PARTITION", "BY"]) {
        definition.partition = Some(parse_partition_column(cursor)?);
    } else if cursor.eat(&["WITH"]) {
        definition.settings.extend(cursor.parse_list(parse_setting)?);
    } else if definition.filter.is_none() && cursor.eat(&["WHERE"]) {
        definition.filter = Some(cursor.parse_clause_expression()?);
    } else if !parse_design::parse_design_clause(cursor, &mut definition.design)? {
        return Err(cursor.syntax_error("the next clause"));
    }
    Ok(())
}

fn parse_table(cursor: &mut TokenCursor) -> Result<TableName, PgError> {
    if cursor.is_at_any(&["(", "ONLY", "LATERAL"]) {
        return Err(unsupported_error(
            "anything but a table's name in a cube's FROM clause",
            "Create a view and name it.",
        ));
    }
    let (database, (schema, name)) = match cursor.parse_qualified_name("a table")? {
        (database, schema) if cursor.eat(&["."]) => (database, (Some(schema), cursor.parse_name("a table")?)),
        qualified_name => (None, qualified_name),
    };
    let has_alias = cursor.eat(&["AS"])
        || cursor.peek().is_some_and(|token| token.to_identifier().is_some()) && !cursor.is_at_any(NON_ALIAS_KEYWORDS);
    let alias = if has_alias { cursor.parse_name("an alias")? } else { name.clone() };
    Ok(TableName { database, schema, name, alias, join: Join::On(Vec::new()), condition: None })
}

/// `JOIN lookup ON ..`, if it comes next.
pub fn parse_lookup(cursor: &mut TokenCursor) -> Result<Option<TableName>, PgError> {
    if !parse_join_keyword(cursor)? {
        return Ok(None);
    }
    let lookup = parse_table(cursor)?;
    let (join, condition) = parse_join(cursor)?;
    Ok(Some(TableName { join, condition, ..lookup }))
}

fn parse_join_keyword(cursor: &mut TokenCursor) -> Result<bool, PgError> {
    if cursor.is_at_any(&["RIGHT", "FULL", "CROSS", "NATURAL", ","]) {
        return Err(unsupported_error(
            "this kind of join in a cube",
            "Write each lookup as JOIN lookup ON key = column.",
        ));
    }
    let keyword_sequences: [&[&str]; 4] =
        [&["JOIN"], &["INNER", "JOIN"], &["LEFT", "JOIN"], &["LEFT", "OUTER", "JOIN"]];
    Ok(keyword_sequences.iter().any(|words| cursor.eat(words)))
}

/// The keys, and the rest of the ON clause.
fn parse_join(cursor: &mut TokenCursor) -> Result<(Join, Option<String>), PgError> {
    if cursor.eat(&["USING"]) {
        return Ok((Join::Using(cursor.parse_list(|cursor| cursor.parse_name("a column"))?), None));
    }
    cursor.expect("ON")?;
    let sql = cursor.parse_join_expression()?;
    let (tokens, mut keys, mut others) = (lexer::tokenize(&sql).collect::<Vec<_>>(), Vec::new(), Vec::new());
    for term in split_conjunction(&tokens) {
        match (parse_equality(TokenCursor::new(&sql, strip_parentheses(term), USAGE)), term.first().zip(term.last())) {
            (Some(key), _) => keys.push(key),
            (None, Some((first, last))) => others.push(&sql[first.start..last.end()]),
            (None, None) => return Err(cursor.syntax_error("a condition on each side of AND")),
        }
    }
    if keys.is_empty() {
        return Err(PgError::new(SqlState::FEATURE_NOT_SUPPORTED, "a cube's join must have equalities of columns")
            .hint("Write the join as ON lookup.key = fact.column, with AND before any further condition."));
    }
    Ok((Join::On(keys), (!others.is_empty()).then(|| others.join(" AND "))))
}

fn parse_equality(mut cursor: TokenCursor) -> Option<[ColumnName; 2]> {
    let parse_side = |cursor: &mut TokenCursor| {
        (!cursor.is_at_any(&["TRUE", "FALSE", "NULL"])).then(|| parse_column(cursor).ok())?
    };
    let left = parse_side(&mut cursor).filter(|_| cursor.eat(&["="]))?;
    Some([left, parse_side(&mut cursor).filter(|_| cursor.peek().is_none())?])
}

fn parse_column(cursor: &mut TokenCursor) -> Result<ColumnName, PgError> {
    let (table, name) = cursor.parse_qualified_name("a column")?;
    Ok(ColumnName { table, name })
}

fn parse_partition_column(cursor: &mut TokenCursor) -> Result<ColumnName, PgError> {
    let parenthesised = cursor.eat(&["RANGE", "("]) || cursor.eat(&["("]);
    let column = parse_column(cursor)?;
    if cursor.is_at_any(&["(", "::", ","]) {
        return Err(unsupported_error(
            "PARTITION BY anything but one column",
            "Name a date, timestamp or integer column.",
        ));
    }
    if parenthesised {
        cursor.expect(")")?;
    }
    Ok(column)
}

pub fn parse_dimension(cursor: &mut TokenCursor) -> Result<DimensionText, PgError> {
    let mut sql = cursor.parse_dimension_expression()?;
    if cursor.eat(&["GRAIN"]) {
        cursor.eat(&["INTERVAL"]);
        sql = grain::format_grain_sql(&sql, &cursor.parse_constant("the grain's width")?)?;
    }
    let name = cursor.eat(&["AS"]).then(|| cursor.parse_name("the dimension's name")).transpose()?;
    Ok(DimensionText { sql, name })
}

pub fn parse_setting(cursor: &mut TokenCursor) -> Result<OptionSetting, PgError> {
    let name = cursor.parse_name("an option")?;
    cursor.expect("=")?;
    cursor.eat(&["INTERVAL"]);
    Ok(OptionSetting(name, cursor.parse_option_value()?))
}
