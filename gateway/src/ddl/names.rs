//! Assigns names to a cube's dimensions, and resolves the dimension references in its cuboid clauses.

use std::borrow::Cow;
use std::collections::HashSet;
use std::hash::Hash;

use cubegate_engine::lexer;
use cubegate_engine::model::grain::GrainSeconds;
use cubegate_engine::model::{CuboidDesign, Dimension, DimensionId, DimensionOrigin, Expression, Table, TableId};

use super::definition::DimensionText;
use super::grain::format_grain_name;
use crate::error::{PgError, SqlState};

/// The declared dimensions, then the matched flags.
///
/// Without `AS`, a column is called by its name, or by `alias_name` where that would be ambiguous, and any other
/// expression by its text.
pub fn name_dimensions(
    texts: &[DimensionText],
    expressions: &[Expression],
    tables: &[Table],
) -> Result<Vec<Dimension>, PgError> {
    let first_choice = |(text, expression): (&DimensionText, &Expression)| {
        let column = || expression.as_bare_column().map(|(_, name)| name.clone());
        text.name
            .clone()
            .or_else(column)
            .or_else(|| format_grain_name(&text.sql, false))
            .unwrap_or_else(|| text.sql.clone())
    };
    let first_choices: Vec<String> = texts.iter().zip(expressions).map(first_choice).collect();
    let declared = texts.iter().zip(expressions).zip(&first_choices).map(|((text, expression), choice)| {
        let collides = text.name.is_none() && first_choices.iter().filter(|other| *other == choice).count() > 1;
        let name = match expression.as_bare_column() {
            Some((table, column)) if collides => {
                let name = format!("{}_{column}", tables[table.index()].alias);
                name[..name.floor_char_boundary(lexer::MAX_NAME_BYTES)].to_owned()
            }
            _ => format_grain_name(&text.sql, true).filter(|_| collides).unwrap_or_else(|| choice.clone()),
        };
        Dimension { name, origin: DimensionOrigin::Declared(expression.clone()) }
    });
    let flags = tables.iter().zip(0..).skip(1).map(|(lookup, id)| Dimension {
        name: format!("matched({})", lookup.alias),
        origin: DimensionOrigin::Matched(TableId(id)),
    });
    let all: Vec<Dimension> = declared.chain(flags).collect();
    match find_first_duplicate(&all.iter().map(|dimension| &dimension.name).collect::<Vec<_>>()) {
        Some(name) => Err(duplicate_dimension_error(name).hint("List it once, or give each its own name with AS.")),
        None => Ok(all),
    }
}

/// A clause that comes twice counts once.
pub fn resolve_design(
    written: &CuboidDesign<String>,
    dimensions: &[Dimension],
    tables: &[Table],
) -> Result<CuboidDesign, PgError> {
    let mut design = written.try_map(|references| resolve_dimension_list(references, dimensions, tables))?;
    if let Some(id) =
        design.groups.iter().find_map(|group| find_first_duplicate(&group.constrained_dimensions().collect::<Vec<_>>()))
    {
        let hint = "Within a group, a dimension can be in only one MANDATORY, HIERARCHY or JOINT.";
        return Err(duplicate_dimension_error(&dimensions[id.index()].name).hint(hint));
    }
    remove_duplicates(&mut design.cuboids);
    remove_duplicates(&mut design.groups);
    remove_duplicates(&mut design.detail_indexes);
    Ok(design)
}

fn remove_duplicates<T: Clone + Eq + Hash>(items: &mut Vec<T>) {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(item.clone()));
}

pub fn resolve_dimension_list(
    references: &[String],
    dimensions: &[Dimension],
    tables: &[Table],
) -> Result<Vec<DimensionId>, PgError> {
    let ids = references
        .iter()
        .map(|reference| find_dimension(reference, dimensions, tables))
        .collect::<Result<Vec<_>, _>>()?;
    match find_first_duplicate(&ids) {
        Some(id) => Err(duplicate_dimension_error(&dimensions[id.index()].name).hint("List each dimension once.")),
        None => Ok(ids),
    }
}

pub fn find_dimension(reference: &str, dimensions: &[Dimension], tables: &[Table]) -> Result<DimensionId, PgError> {
    let reference_tokens = normalize_tokens(reference);
    let declared =
        || (0..).map(DimensionId).zip(dimensions).filter_map(|(id, it)| Some((id, &it.name, it.expression()?)));
    let matches_reference = |expression: &Expression| {
        is_same_expression(&expression.sql, reference)
            || expression.as_bare_column().is_some_and(|(table, column)| {
                reference_tokens == [column.as_str()]
                    || reference_tokens == [tables[table.index()].alias.as_str(), ".", column]
            })
    };
    if let Some((id, ..)) = declared().find(|(_, name, _)| reference_tokens == [name.as_str()]) {
        return Ok(id);
    }
    let is_grain = |expression: &Expression| {
        GrainSeconds::parse_call(&expression.sql)
            .is_some_and(|(subject_sql, _)| is_same_expression(subject_sql, reference))
    };
    let mut matching = declared().filter(|(.., expression)| matches_reference(expression));
    match (matching.next(), matching.next()) {
        (Some((id, ..)), None) => Ok(id),
        (None, _) if let Some((id, ..)) = declared().find(|(.., expression)| is_grain(expression)) => Ok(id),
        (None, _) => {
            Err(PgError::new(SqlState::UNDEFINED_COLUMN, format!("\"{reference}\" is not a dimension of the cube"))
                .hint("Name a dimension from the cube's DIMENSIONS clause."))
        }
        _ => Err(PgError::new(SqlState::AMBIGUOUS_COLUMN, format!("dimension \"{reference}\" is ambiguous"))
            .hint("Name the dimensions with AS, and use those names.")),
    }
}

/// The tokens of `sql`, with names folded and unquoted.
pub fn normalize_tokens(sql: &str) -> Vec<Cow<'_, str>> {
    lexer::tokenize(sql).map(|token| token.to_identifier().unwrap_or(token.text.into())).collect()
}

/// Whether two expressions are spelled alike, but for tables that only one of them names.
pub fn is_same_expression(left: &str, right: &str) -> bool {
    fn split_qualifiers(sql: &str) -> Vec<(Option<Cow<'_, str>>, Cow<'_, str>)> {
        let (mut words, mut found) = (normalize_tokens(sql).into_iter().peekable(), Vec::new());
        while let Some(word) = words.next() {
            found.push(match words.next_if_eq(&".").and_then(|_| words.next()) {
                Some(column) => (Some(word), column),
                None => (None, word),
            });
        }
        found
    }
    let (left, right) = (split_qualifiers(left), split_qualifiers(right));
    left.len() == right.len()
        && left.iter().zip(&right).all(|(a, b)| a.1 == b.1 && (a.0 == b.0 || a.0.is_none() || b.0.is_none()))
}

fn find_first_duplicate<T: PartialEq + Copy>(items: &[T]) -> Option<T> {
    items.iter().enumerate().find(|(position, item)| items[..*position].contains(item)).map(|(_, item)| *item)
}

fn duplicate_dimension_error(name: &str) -> PgError {
    PgError::new(SqlState::DUPLICATE_COLUMN, format!("dimension \"{name}\" specified more than once"))
}
