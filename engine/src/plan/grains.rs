//! Finds the grains among a cube's dimensions: those that truncate, bin or cast a date or a timestamp.

use std::sync::Arc;

use super::time_functions::{TimeFunction, find_bin_width, find_unit_width, is_temporal, is_utc, read_string};
use crate::model::grain::{BucketWidth, Grain, SECONDS_PER_DAY};
use crate::model::{DimensionId, TableId};
use crate::sql::tree::{Column, Expr, RelationId};
use crate::value::Type;

/// The subjects of which the dimension `expr` is a grain, each with that grain. `format_expr` prints a subject.
pub fn list_grains(
    expr: &Expr,
    dimension: DimensionId,
    dimension_type: Type,
    format_expr: impl Fn(&Expr) -> String,
) -> Vec<(Expr, Arc<Grain>)> {
    let Some((input, width)) = match_bucketing(expr) else { return Vec::new() };
    // A conversion that keeps the position has the same buckets before it as after it.
    let subjects = std::iter::successors(Some(input), |subject| match TimeFunction::from_expr(subject)? {
        TimeFunction::ChangeZone { input, zone } if is_utc(zone) && infer_type(input)? != Type::Date => Some(input),
        TimeFunction::Cast { input, ty: Type::Timestamp } if infer_type(input)? == Type::Date => Some(input),
        _ => None,
    });
    let create_grain = |subject: &Expr| {
        let subject_type = infer_type(subject)?;
        let fact_column = match subject {
            Expr::Column(Column { relation: RelationId::Cube(TableId::FACT), name, .. }) => Some(name.to_string()),
            _ => None,
        };
        let grain =
            Grain { dimension, dimension_type, subject_type, subject_sql: format_expr(subject), fact_column, width };
        (subject_type != Type::Date || starts_at_midnight(width)).then(|| (subject.clone(), Arc::new(grain)))
    };
    subjects.filter_map(create_grain).collect()
}

/// The argument that `expr` puts into buckets.
fn match_bucketing(expr: &Expr) -> Option<(&Expr, BucketWidth)> {
    match TimeFunction::from_expr(expr)? {
        TimeFunction::Truncate { unit, input, zone } => {
            let is_utc_based = zone.map_or(infer_type(input)? == Type::Timestamp, |zone| {
                is_utc(zone) && infer_type(input) == Some(Type::Timestamptz)
            });
            Some((input, find_unit_width(&read_string(unit)?).filter(|_| is_utc_based)?))
        }
        TimeFunction::Bin { stride, input, origin } => {
            let ty = infer_type(expr).filter(|&ty| ty != Type::Date)?;
            Some((input, find_bin_width(stride, origin, ty)?))
        }
        TimeFunction::Cast { input, ty: Type::Date } if infer_type(input)? == Type::Timestamp => {
            let inner = match_bucketing(input).filter(|(_, width)| starts_at_midnight(*width));
            inner.or_else(|| Some((input, find_unit_width("day")?)))
        }
        _ => None,
    }
}

fn starts_at_midnight(width: BucketWidth) -> bool {
    match width {
        BucketWidth::Fixed { seconds, origin } => {
            seconds % SECONDS_PER_DAY == 0 && origin % crate::value::MICROS_PER_DAY == 0
        }
        BucketWidth::Months(_) => true,
    }
}

/// The type of a date or a timestamp.
fn infer_type(expr: &Expr) -> Option<Type> {
    let ty = expr.ty().or_else(|| match TimeFunction::from_expr(expr)? {
        TimeFunction::Cast { ty, .. } => Some(ty),
        TimeFunction::ChangeZone { input, .. } if infer_type(input)? == Type::Timestamp => Some(Type::Timestamptz),
        TimeFunction::ChangeZone { .. } => Some(Type::Timestamp),
        TimeFunction::Truncate { input, zone: None, .. } | TimeFunction::Bin { input, .. } => {
            infer_type(input).filter(|&ty| ty != Type::Date)
        }
        _ => None,
    });
    ty.filter(|&ty| is_temporal(ty))
}
