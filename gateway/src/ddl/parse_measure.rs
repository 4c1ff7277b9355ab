//! Parses one measure of a cube definition.

use cubegate_engine::model::Function;
use cubegate_engine::plan::list_stored_measures;

use super::cursor::{TokenCursor, unsupported_error};
use super::definition::MeasureText;
use crate::error::{PgError, SqlState};

const MEASURE_KINDS_HINT: &str = "A measure is count, count(DISTINCT ..), sum, avg, min, max, variance, stddev, corr, covar_*, regr_*, \
    approx_count_distinct, approx_percentile, intersect_count, sum_last or top_n.";

/// How many keys `top_n` keeps for each row of a cuboid.
const DEFAULT_CAPACITY: u32 = 1000;
const MAX_CAPACITY: u32 = 100_000;
const MAX_FIELDS: usize = 32;

/// The stored aggregates that one declared measure needs.
pub fn parse_measure(cursor: &mut TokenCursor) -> Result<Vec<MeasureText>, PgError> {
    let _ = cursor.eat(&["pg_catalog", "."]) || cursor.eat(&["public", "."]);
    let name = cursor.parse_name("an aggregate function")?;
    cursor.expect("(")?;
    let distinct = !cursor.eat(&["ALL"]) && cursor.eat(&["DISTINCT"]);
    let mut stored = parse_arguments(cursor, &name, distinct)?;
    cursor.expect(")")?;
    if cursor.eat(&["FILTER"]) {
        cursor.expect("(")?;
        cursor.expect("WHERE")?;
        stored = apply_filter(stored, &cursor.parse_expression()?)?;
        cursor.expect(")")?;
    }
    if cursor.is_at(&["AS"]) {
        return Err(unsupported_error("naming a measure", "Queries are matched by the expression; leave out AS."));
    }
    Ok(stored)
}

fn parse_arguments(cursor: &mut TokenCursor, name: &str, distinct: bool) -> Result<Vec<MeasureText>, PgError> {
    match (name, distinct) {
        ("count", false) if cursor.eat(&["*"]) || (cursor.is_at(&["1", ")"]) && cursor.eat(&["1"])) => {
            return Ok(Vec::new());
        }
        ("count", true) => return Ok(vec![parse_distinct_count(cursor)?]),
        ("top_n", false) => return Ok(vec![parse_top_n(cursor)?]),
        (_, false) if let Some(function) = Function::find_installed(name) => {
            return Ok(vec![parse_installed_aggregate(cursor, function)?]);
        }
        _ => {}
    }
    let call = format!("{name}({}..) as a measure", if distinct { "DISTINCT " } else { "" });
    let mut arguments = vec![cursor.parse_expression()?];
    if cursor.eat(&[","]) {
        arguments.push(cursor.parse_expression()?);
    }
    let stored =
        list_stored_measures(name, distinct, &arguments).ok_or_else(|| unsupported_error(&call, MEASURE_KINDS_HINT))?;
    Ok(stored.into_iter().map(|(function, argument)| new_simple_measure(function, argument)).collect())
}

/// `stored` over the rows that pass `condition`, and the count of those rows.
fn apply_filter(mut stored: Vec<MeasureText>, condition: &str) -> Result<Vec<MeasureText>, PgError> {
    if stored.iter().any(|measure| measure.key.is_some() || !measure.fields.is_empty()) {
        return Err(unsupported_error("FILTER in a measure of several columns", "Filter on a dimension."));
    }
    stored.push(new_simple_measure(Function::Count, "1".to_owned()));
    for measure in &mut stored {
        measure.argument = format!("CASE WHEN {condition} THEN {} END", measure.argument);
    }
    Ok(stored)
}

fn new_simple_measure(function: Function, argument: String) -> MeasureText {
    MeasureText { function, argument, key: None, fields: Vec::new() }
}

/// Of one value, or of several: `(a, b)`, `ROW(a, b)` or, as Kylin has it, `a, b`.
fn parse_distinct_count(cursor: &mut TokenCursor) -> Result<MeasureText, PgError> {
    let mut row = cursor.clone();
    let mut listed = vec![cursor.parse_expression()?];
    while cursor.eat(&[","]) {
        listed.push(cursor.parse_expression()?);
    }
    let min_field_count = if row.eat(&["ROW"]) { 1 } else { 2 };
    let (argument, fields) = match (listed.len(), row.parse_list(TokenCursor::parse_expression)) {
        (1, Ok(fields)) if fields.len() >= min_field_count && row.is_at(&[")"]) => (listed.remove(0), fields),
        (1, _) => (listed.remove(0), Vec::new()),
        _ => (format!("({})", listed.join(", ")), listed),
    };
    if fields.len() > MAX_FIELDS {
        let message = format!("count(DISTINCT ..) can have at most {MAX_FIELDS} columns");
        return Err(PgError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Count a key that stands for them."));
    }
    Ok(MeasureText { fields, ..new_simple_measure(Function::CountDistinct, argument) })
}

/// A call may be pasted from a query. Its fraction or list of keys is skipped, since the measure serves any.
fn parse_installed_aggregate(cursor: &mut TokenCursor, function: Function) -> Result<MeasureText, PgError> {
    let mut measure = new_simple_measure(function, cursor.parse_expression()?);
    if function == Function::SumLast || (function == Function::Intersect && cursor.is_at(&[","])) {
        cursor.expect(",")?;
        measure.key = Some(cursor.parse_expression()?);
    }
    if matches!(function, Function::Percentile | Function::Intersect) && cursor.eat(&[","]) {
        cursor.parse_expression()?;
    }
    Ok(measure)
}

/// `sum(x), key [, capacity]`, where `count(*)` stands for `sum(1)`.
fn parse_top_n(cursor: &mut TokenCursor) -> Result<MeasureText, PgError> {
    let amount = if cursor.eat(&["count", "(", "*"]) {
        "1".to_owned()
    } else if cursor.eat(&["sum", "("]) {
        cursor.parse_expression()?
    } else {
        return Err(cursor.syntax_error("sum(..) or count(*)").hint("Write top_n(sum(expression), key [, capacity])."));
    };
    cursor.expect(")")?;
    cursor.expect(",")?;
    let key = Some(cursor.parse_expression()?);
    let capacity =
        if cursor.eat(&[","]) { cursor.parse_constant("the capacity")?.parse().ok() } else { Some(DEFAULT_CAPACITY) };
    let capacity = capacity.filter(|capacity| (1..=MAX_CAPACITY).contains(capacity)).ok_or_else(|| {
        PgError::new(
            SqlState::INVALID_PARAMETER_VALUE,
            format!("the capacity of top_n must be from 1 to {MAX_CAPACITY}"),
        )
        .hint("Choose some tens of times the greatest LIMIT that queries have.")
    })?;
    Ok(MeasureText { key, ..new_simple_measure(Function::TopN { capacity }, amount) })
}
