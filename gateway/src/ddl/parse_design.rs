//! Parses the cuboid clauses of a cube definition, and the `ADD` and `DROP` actions of `ALTER CUBE`.

use cubegate_engine::model::{AggregationGroup, CuboidDesign};

use super::alter::{AlterAction, DefinitionPart};
use super::cursor::TokenCursor;
use super::parse_cube::{parse_dimension, parse_lookup};
use super::parse_measure::parse_measure;
use crate::error::PgError;

/// Takes one clause about cuboids, if one comes next.
pub fn parse_design_clause(cursor: &mut TokenCursor, design: &mut CuboidDesign<String>) -> Result<bool, PgError> {
    if cursor.eat(&["CUBOID"]) {
        design.cuboids.push(parse_dimension_list(cursor)?);
    } else if cursor.eat(&["AGGREGATION", "GROUP"]) {
        design.groups.push(parse_aggregation_group(cursor)?);
    } else if cursor.eat(&["DETAIL", "INDEX"]) {
        design.detail_indexes.push(parse_column_list(cursor)?);
    } else if cursor.eat(&["SHARD", "BY"]) {
        design.shard.extend(if cursor.is_at(&["("]) {
            parse_column_list(cursor)?
        } else {
            vec![cursor.parse_clause_expression()?]
        });
    } else {
        return Ok(false);
    }
    cursor.eat(&[","]);
    Ok(true)
}

fn parse_dimension_list(cursor: &mut TokenCursor) -> Result<Vec<String>, PgError> {
    cursor.parse_list(TokenCursor::parse_expression)
}

/// At least one.
fn parse_column_list(cursor: &mut TokenCursor) -> Result<Vec<String>, PgError> {
    if cursor.is_at(&["(", ")"]) {
        Err(cursor.syntax_error("a column between the parentheses"))
    } else {
        parse_dimension_list(cursor)
    }
}

fn parse_aggregation_group(cursor: &mut TokenCursor) -> Result<AggregationGroup<String>, PgError> {
    let mut group = AggregationGroup::default();
    cursor.parse_list(|cursor| {
        let rule = ["MANDATORY", "HIERARCHY", "JOINT", "INCLUDES"].into_iter().find(|word| cursor.is_at(&[word, "("]));
        cursor.eat(rule.as_slice());
        match rule {
            Some("MANDATORY") => group.mandatory.extend(parse_column_list(cursor)?),
            Some("HIERARCHY") => group.hierarchies.push(parse_column_list(cursor)?),
            Some("JOINT") => group.joints.push(parse_column_list(cursor)?),
            Some(_) => group.dimensions.extend(parse_column_list(cursor)?),
            None => group.dimensions.push(cursor.parse_expression()?),
        }
        Ok(())
    })?;
    if cursor.eat(&["MAX", "DIMENSIONS"]) {
        group.max_dimensions = Some(cursor.parse_token("a number of dimensions", |token| token.text.parse().ok())?);
    }
    Ok(group)
}

/// `ADD ..` or `DROP ..`, separated by commas.
pub fn parse_alter_actions(cursor: &mut TokenCursor) -> Result<Vec<AlterAction>, PgError> {
    let mut changes = Vec::new();
    loop {
        let mut lookahead = cursor.clone();
        if lookahead.eat(&["ADD"])
            && let Some(lookup) = parse_lookup(&mut lookahead)?
        {
            *cursor = lookahead;
            changes.push(AlterAction::AddJoin(lookup));
        } else {
            let change = match () {
                _ if cursor.eat(&["ADD"]) => AlterAction::Add,
                _ if cursor.eat(&["DROP"]) => AlterAction::Drop,
                _ => return Err(cursor.syntax_error("ADD or DROP")),
            };
            changes.extend(parse_definition_parts(cursor)?.into_iter().map(change));
        }
        if !cursor.eat(&[","]) {
            return Ok(changes);
        }
    }
}

fn parse_definition_parts(cursor: &mut TokenCursor) -> Result<Vec<DefinitionPart>, PgError> {
    if cursor.eat(&["DIMENSION"]) || cursor.eat(&["DIMENSIONS"]) {
        parse_item_or_list(cursor, |cursor| parse_dimension(cursor).map(DefinitionPart::Dimension))
    } else if cursor.eat(&["MEASURE"]) || cursor.eat(&["MEASURES"]) {
        parse_item_or_list(cursor, |cursor| parse_measure(cursor).map(DefinitionPart::Measure))
    } else if cursor.eat(&["CUBOID"]) {
        Ok(vec![DefinitionPart::Cuboid(parse_dimension_list(cursor)?)])
    } else if cursor.eat(&["AGGREGATION", "GROUP"]) || cursor.eat(&["GROUP"]) {
        Ok(vec![DefinitionPart::Group(parse_aggregation_group(cursor)?)])
    } else if cursor.eat(&["DETAIL", "INDEX"]) {
        Ok(vec![DefinitionPart::DetailIndex(parse_column_list(cursor)?)])
    } else {
        Err(cursor.syntax_error("DIMENSION, MEASURE, CUBOID, AGGREGATION GROUP or DETAIL INDEX"))
    }
}

/// `(a + b) * 2` is one item, and `(a, b)` two.
fn parse_item_or_list(
    cursor: &mut TokenCursor,
    item: fn(&mut TokenCursor) -> Result<DefinitionPart, PgError>,
) -> Result<Vec<DefinitionPart>, PgError> {
    let mut lookahead = cursor.clone();
    match lookahead.parse_list(item) {
        Ok(parts) if lookahead.peek().is_none_or(|token| token.is(",")) => {
            *cursor = lookahead;
            Ok(parts)
        }
        _ => Ok(vec![item(cursor)?]),
    }
}
