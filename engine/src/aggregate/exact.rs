//! Sums of integers and numerics, and minima and maxima of every type that the engine can order.
//!
//! Nearly all values fit in an `i64` and are merged as integers. The others (long numerics, NaN, intervals, UUIDs) are
//! merged as [`Value`]s in a separate array, and the two results are combined when a group is finalized.

use std::cmp::Ordering;

use super::{AggregateSignature, CuboidColumn, OverflowError};
use crate::column::{PackedInts, RowSelection};
use crate::model::Function;
use crate::value::{Numeric, Type, Value, decode_i64, encode_i64};

/// With at most this scale, words brought to a common scale leave room in an `i128` for any number of rows.
const MAX_SCALE: u32 = 9;
/// A numeric in a word has at most 18 digits, like a Parquet decimal of that size.
const NUMERIC_LIMIT: i128 = 10i128.pow(18);

/// Values as words.
#[derive(Debug)]
pub struct FixedWidthColumn {
    /// See [`encode_i64`]. A numeric is multiplied by `10^scale`. Zero for NULL.
    pub values: PackedInts,
    pub scale: u32,
    /// Zero for NULL, and otherwise one more than the digits shown after the point. A sum shows as many digits as the
    /// longest of its terms, so the mark of a sum is the greatest mark.
    pub scale_tags: PackedInts,
}

fn narrow_to_i64(units: i128, ty: Type) -> Option<i64> {
    i64::try_from(units).ok().filter(|_| ty != Type::Numeric || units.abs() < NUMERIC_LIMIT)
}

impl FixedWidthColumn {
    pub fn from_integers(integers: &[Option<i64>]) -> FixedWidthColumn {
        let units: Vec<_> = integers.iter().map(|integer| integer.unwrap_or(0)).collect();
        let scale_tags: Vec<_> = integers.iter().map(|integer| u8::from(integer.is_some())).collect();
        FixedWidthColumn { values: PackedInts::new(&units), scale: 0, scale_tags: PackedInts::new(&scale_tags) }
    }

    /// `None` unless every value fits a word.
    pub fn from_values(ty: Type, values: &[Value]) -> Option<FixedWidthColumn> {
        let scale_of = |value: &Value| if let Value::Numeric(number) = value { number.scale() } else { 0 };
        let scale = values.iter().map(scale_of).max().filter(|&scale| scale <= MAX_SCALE)?;
        let (mut units, mut scale_tags) = (vec![0; values.len()], vec![0u8; values.len()]);
        for ((value, units), scale_tag) in values.iter().zip(&mut units).zip(&mut scale_tags) {
            (*units, *scale_tag) = match value {
                Value::Null => continue,
                Value::Numeric(number) => (narrow_to_i64(number.to_scaled(scale)?, ty)?, number.scale() as u8 + 1),
                _ => (encode_i64(value)?, 1),
            };
        }
        Some(FixedWidthColumn { values: PackedInts::new(&units), scale, scale_tags: PackedInts::new(&scale_tags) })
    }
}

pub(super) struct ExactAccumulator {
    signature: AggregateSignature,
    totals: Vec<i128>,
    scale: u32,
    scale_tags: Vec<u8>,
    /// Empty until a value does not fit a word.
    wide_values: Vec<Value>,
}

impl ExactAccumulator {
    pub fn new(signature: AggregateSignature) -> ExactAccumulator {
        ExactAccumulator { signature, totals: Vec::new(), scale: 0, scale_tags: Vec::new(), wide_values: Vec::new() }
    }

    pub fn grow(&mut self, groups: usize) {
        self.totals.resize(groups, 0);
        self.scale_tags.resize(groups, 0);
    }

    pub fn add_fixed_width(
        &mut self,
        column: &FixedWidthColumn,
        rows: &RowSelection,
        groups: impl Iterator<Item = usize> + Clone,
    ) {
        if column.scale > self.scale {
            let factor = 10i128.pow(column.scale - self.scale);
            self.totals.iter_mut().for_each(|units| *units *= factor);
            self.scale = column.scale;
        }
        let factor = 10i64.pow(self.scale - column.scale);
        let scaled = move |units: i64| i128::from(units) * i128::from(factor);
        let (totals, scale_tags) = (self.totals.as_mut_slice(), self.scale_tags.as_mut_slice());
        if self.signature.function != Function::Sum {
            let wins = get_target_ordering(self.signature.function);
            let row_scale_tags = column.scale_tags.map(rows, |scale_tag| scale_tag as u8);
            return column.values.for_each_zipped(rows, groups.zip(row_scale_tags), |(group, scale_tag), units| {
                if scale_tag != 0 && (scale_tags[group] == 0 || scaled(units).cmp(&totals[group]) == wins) {
                    (totals[group], scale_tags[group]) = (scaled(units), scale_tag);
                }
            });
        }
        if let ([total], [scale_tag]) = (&mut *totals, &mut *scale_tags) {
            *total += column.values.sum(rows) * i128::from(factor);
            let mut greatest = *scale_tag;
            column
                .scale_tags
                .for_each_zipped(rows, 0..rows.len(), |_, row_scale_tag| greatest = greatest.max(row_scale_tag as u8));
            *scale_tag = greatest;
        } else if let (Some(scale_tag), 1) = (column.scale_tags.as_constant(), factor) {
            column.values.for_each_zipped(rows, groups, |group, units| {
                totals[group] += i128::from(units);
                scale_tags[group] = scale_tags[group].max(scale_tag as u8);
            });
        } else {
            column.values.for_each_zipped(rows, groups.clone(), |group, units| totals[group] += scaled(units));
            column.scale_tags.for_each_zipped(rows, groups, |group, scale_tag| {
                scale_tags[group] = scale_tags[group].max(scale_tag as u8)
            });
        }
    }

    pub fn add_values(&mut self, values: &[Value], rows: &RowSelection, groups: impl Iterator<Item = usize>) {
        self.wide_values.resize(self.totals.len(), Value::Null);
        rows.for_each_zipped(values, groups, |group, value| {
            merge_value(self.signature.function, &mut self.wide_values[group], value)
        });
    }

    pub fn into_column(self) -> CuboidColumn {
        let ty = self.signature.ty;
        if self.wide_values.is_empty() && self.totals.iter().all(|&units| narrow_to_i64(units, ty).is_some()) {
            let units: Vec<i64> = self.totals.iter().map(|&units| units as i64).collect();
            return CuboidColumn::FixedWidth(FixedWidthColumn {
                values: PackedInts::new(&units),
                scale: self.scale,
                scale_tags: PackedInts::new(&self.scale_tags),
            });
        }
        CuboidColumn::from_values(
            self.signature,
            (0..self.totals.len()).map(|group| self.finalize_group(group)).collect(),
        )
    }

    pub fn finish(self, groups: impl Iterator<Item = usize>) -> Result<Vec<Value>, OverflowError> {
        let values: Vec<Value> = groups.map(|group| self.finalize_group(group)).collect();
        let overflows = |value: &Value| matches!(value, Value::Numeric(number) if !number.is_in_range());
        if !self.wide_values.is_empty() && values.iter().any(overflows) { Err(OverflowError) } else { Ok(values) }
    }

    pub fn clear_group(&mut self, group: usize) {
        (self.totals[group], self.scale_tags[group]) = (0, 0);
        self.wide_values.get_mut(group).map(std::mem::take);
    }

    #[inline]
    pub fn finalize_group(&self, group: usize) -> Value {
        let (units, ty) = (self.totals[group], self.signature.ty);
        let mut value = match (u32::from(self.scale_tags[group]).checked_sub(1), i64::try_from(units)) {
            (None, _) => Value::Null,
            (Some(_), Ok(word)) if ty != Type::Numeric => decode_i64(word, ty),
            (Some(display_scale), _) if display_scale == self.scale => {
                Value::Numeric(Numeric::from_scaled(units, display_scale))
            }
            (Some(display_scale), _) => {
                Value::Numeric(Numeric::from_scaled(units / 10i128.pow(self.scale - display_scale), display_scale))
            }
        };
        let Some(wide) = self.wide_values.get(group) else { return value };
        merge_value(self.signature.function, &mut value, wide);
        match &value {
            Value::Numeric(sum) if ty.is_integer() => {
                sum.to_scaled(0).and_then(|sum| sum.try_into().ok()).map_or(value, Value::Int)
            }
            _ => value,
        }
    }
}

/// How a value compares with the best so far when it replaces it.
fn get_target_ordering(function: Function) -> Ordering {
    if function == Function::Min { Ordering::Less } else { Ordering::Greater }
}

fn merge_value(function: Function, state: &mut Value, value: &Value) {
    let numeric = |value: &Value| match value {
        Value::Numeric(number) => number.clone(),
        _ => Numeric::from(encode_i64(value).unwrap_or_default()),
    };
    match function {
        _ if value.is_null() => {}
        _ if state.is_null() => *state = value.clone(),
        Function::Sum => *state = Value::Numeric(numeric(state).add(&numeric(value))),
        _ if value.compare(state) == Some(get_target_ordering(function)) => *state = value.clone(),
        _ => {}
    }
}
