//! Takes deleted fact rows out of aggregate states.
//!
//! A removed row is stored like any other, with its counts and sums negated, so that merging it subtracts them. That is
//! not sufficient. A sum whose last term was removed is NULL and not zero. `1.50 + 2 - 1.50` is `2.00`, where PostgreSQL
//! prints `2`. `1e20 + 1 - 1e20` is 0. And the minimum of `{1, 2}` without 1 cannot be derived from 1 and 1.
//! [`RemovalTracker`] detects each of these cases for a group, and the caller then has the rows read again.

use std::cmp::Ordering;
use std::sync::Arc;

use super::{
    Accumulator, AccumulatorStates, AggregateSignature, CuboidColumn, FixedWidthColumn, FloatSum, IntervalSum,
};
use crate::column::dictionary::{Code, Dictionary};
use crate::column::{PackedInts, RowSelection};
use crate::model::{Function, MeasureId, Model};
use crate::value::{Interval, Numeric, Type, Value};

/// A float sum that is smaller than this fraction of its terms' magnitudes may have lost leading digits.
const MIN_FLOAT_SUM_FRACTION: f64 = 1e-6;

/// What removed rows do to one measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemovalEffect {
    /// Merging the removed rows gives the exact state.
    None,
    /// A sum, with the measure that counts its terms. Unless `has_fixed_scale`, a numeric's terms can differ in scale.
    Subtract { term_count: MeasureId, has_fixed_scale: bool },
    /// A minimum or maximum, which is valid unless a removed value equals it.
    CompareExtreme,
    /// The state is not valid in any group that has lost a row.
    Invalidate,
}

/// The state of a group that has lost rows cannot be derived from the stored states.
#[derive(Debug)]
pub struct InexactError;

impl RemovalEffect {
    /// `is_affected` is false if every removed row was added again with the same dimensions and the same argument.
    pub fn new(model: &Model, id: MeasureId, is_affected: bool, has_fixed_scale: bool) -> RemovalEffect {
        let measure = model.measure(id);
        let counts_terms = |&other: &MeasureId| {
            model.measure(other).function == Function::Count
                && model
                    .measure(other)
                    .argument
                    .as_ref()
                    .zip(measure.argument.as_ref())
                    .is_some_and(|(a, b)| a.has_same_tokens(b))
        };
        match AggregateSignature::from_measure(measure).function {
            Function::Count => RemovalEffect::None,
            Function::Sum => model.measure_ids().find(counts_terms).map_or(RemovalEffect::Invalidate, |term_count| {
                RemovalEffect::Subtract { term_count, has_fixed_scale: has_fixed_scale || !is_affected }
            }),
            // Merging a value twice changes none of these states.
            Function::Min | Function::Max | Function::CountDistinct | Function::ApproxDistinct if !is_affected => {
                RemovalEffect::None
            }
            Function::Min | Function::Max => RemovalEffect::CompareExtreme,
            _ => RemovalEffect::Invalidate,
        }
    }

    /// Whether ordinary data, and not only extreme values, can make a group inexact.
    pub fn is_lossy(self) -> bool {
        !matches!(self, RemovalEffect::None | RemovalEffect::Subtract { has_fixed_scale: true, .. })
    }

    /// The count that is zero where the measure is NULL, if the measure needs a [`RemovalTracker`].
    pub(crate) fn get_count_measure(self) -> Option<MeasureId> {
        match self {
            RemovalEffect::Subtract { term_count, .. } => Some(term_count),
            RemovalEffect::CompareExtreme => Some(MeasureId::ROWS),
            RemovalEffect::None | RemovalEffect::Invalidate => None,
        }
    }
}

impl CuboidColumn {
    /// The states of a count or a sum that cancel these. `None` if one of them has no negative.
    pub(crate) fn negate(&self) -> Option<CuboidColumn> {
        let negate_integers = |integers: &PackedInts| {
            (integers.min() > i64::MIN).then(|| PackedInts::new(&integers.map(&integers.all_rows(), |it| -it)))
        };
        let negate_interval = |Interval { months, days, micros }| {
            Some(Interval { months: months.checked_neg()?, days: days.checked_neg()?, micros: micros.checked_neg()? })
        };
        let negate_interval_sum = |sum: &IntervalSum| match sum.0 {
            Some((positive, negative)) => {
                Some(IntervalSum(Some((negate_interval(negative)?, negate_interval(positive)?))))
            }
            None => Some(*sum),
        };
        let negate_value = |value: &Value| match value {
            Value::Int(integer) => Value::Numeric(Numeric::from(*integer).negate()),
            Value::Numeric(number) => Value::Numeric(number.negate()),
            _ => Value::Null,
        };
        let negate_float = |sum: &FloatSum| if sum.is_null() { *sum } else { FloatSum { sum: -sum.sum, ..*sum } };
        Some(match self {
            CuboidColumn::Counts(counts) => CuboidColumn::Counts(negate_integers(counts)?),
            // Only a sum of integers can be this low. Its negative needs a numeric.
            CuboidColumn::FixedWidth(FixedWidthColumn { values, scale_tags, .. }) if values.min() == i64::MIN => {
                let (units, is_null) = (
                    values.map(&values.all_rows(), Value::Int),
                    scale_tags.map(&scale_tags.all_rows(), |tag| tag == 0),
                );
                CuboidColumn::Values(
                    units
                        .iter()
                        .zip(is_null)
                        .map(|(sum, is_null)| if is_null { Value::Null } else { negate_value(sum) })
                        .collect(),
                )
            }
            CuboidColumn::FixedWidth(FixedWidthColumn { values, scale, scale_tags }) => {
                CuboidColumn::FixedWidth(FixedWidthColumn {
                    values: negate_integers(values)?,
                    scale: *scale,
                    scale_tags: PackedInts::new(&scale_tags.map(&scale_tags.all_rows(), |tag| tag as u8)),
                })
            }
            CuboidColumn::Values(values) => CuboidColumn::Values(values.iter().map(negate_value).collect()),
            CuboidColumn::FloatSums(sums) => CuboidColumn::FloatSums(sums.iter().map(negate_float).collect()),
            CuboidColumn::IntervalSums(sums) => {
                CuboidColumn::IntervalSums(sums.iter().map(negate_interval_sum).collect::<Option<_>>()?)
            }
            CuboidColumn::Dictionary(_) | CuboidColumn::Sets(_) | CuboidColumn::Packed(_) => return None,
        })
    }
}

impl Accumulator {
    pub(crate) fn for_counts() -> Accumulator {
        Accumulator::new(AggregateSignature::new(Function::Count, Type::Int8), None)
    }

    /// By group. Empty unless it accumulates counts.
    pub(crate) fn counts(&self) -> &[i64] {
        if let AccumulatorStates::Counts(counts) = &self.states { counts } else { &[] }
    }

    /// The current sum, minimum or maximum of `group`. NULL for an interval sum, which needs no check.
    fn peek_value(&self, group: usize) -> Value {
        match &self.states {
            AccumulatorStates::Codes(codes, dictionary) => dictionary.value(Code(codes[group])).clone(),
            AccumulatorStates::Exact(exact) => exact.finalize_group(group),
            AccumulatorStates::FloatSums(sums) if !sums[group].is_null() => Value::Float(sums[group].sum),
            _ => Value::Null,
        }
    }

    fn clear_group(&mut self, group: usize) {
        match &mut self.states {
            AccumulatorStates::Codes(codes, _) => codes[group] = Code::NULL.0,
            AccumulatorStates::Exact(exact) => exact.clear_group(group),
            AccumulatorStates::FloatSums(sums) => sums[group] = FloatSum::NULL,
            AccumulatorStates::IntervalSums(sums) => sums[group] = IntervalSum::default(),
            _ => unreachable!("only sums, minima and maxima are tracked"),
        }
    }

    /// Merges group `other_groups[i]` of `other`, which has `other_len` groups, into group `group_ids[i]`.
    pub(crate) fn merge_accumulator(
        &mut self,
        mut other: Accumulator,
        other_len: usize,
        other_groups: &[u32],
        group_ids: &[u32],
    ) {
        other.grow(other_len);
        self.merge_rows(&other.into_column(), &RowSelection::Indexes(other_groups), group_ids);
    }
}

/// Accompanies the [`Accumulator`] of a sum, a minimum or a maximum into which removed rows are merged.
pub(crate) struct RemovalTracker {
    effect: RemovalEffect,
    /// See [`RemovalEffect::get_count_measure`].
    pub count_measure: MeasureId,
    pub counts: Accumulator,
    /// The measure over the removed rows alone.
    pub removed: Accumulator,
}

impl RemovalTracker {
    /// `None` if the measure needs none.
    pub fn new(
        effect: RemovalEffect,
        signature: AggregateSignature,
        dictionary: Option<&Arc<Dictionary>>,
    ) -> Option<Self> {
        let count_measure = effect.get_count_measure()?;
        Some(RemovalTracker {
            effect,
            count_measure,
            counts: Accumulator::for_counts(),
            removed: Accumulator::new(signature, dictionary),
        })
    }

    pub fn grow(&mut self, group_count: usize) {
        self.counts.grow(group_count);
        self.removed.grow(group_count);
    }

    /// Makes each of `groups` of `total` what it would be had the removed rows never been added.
    pub fn correct_groups(
        &self,
        total: &mut Accumulator,
        groups: impl Iterator<Item = usize>,
    ) -> Result<(), InexactError> {
        let is_integer_sum = matches!(self.effect, RemovalEffect::Subtract { .. }) && total.signature.ty.is_integer();
        for group in groups {
            match self.counts.counts()[group] {
                0 => total.clear_group(group),
                1.. if is_integer_sum || self.is_exact(total, group) => {}
                _ => return Err(InexactError),
            }
        }
        Ok(())
    }

    fn is_exact(&self, total: &Accumulator, group: usize) -> bool {
        let removed = self.removed.peek_value(group);
        if removed.is_null() {
            return true;
        }
        match (self.effect, total.peek_value(group), removed) {
            (RemovalEffect::CompareExtreme, extreme, removed) => {
                extreme != removed && extreme.compare(&removed) != Some(Ordering::Equal)
            }
            (RemovalEffect::Subtract { has_fixed_scale, .. }, Value::Numeric(sum), Value::Numeric(removed)) => {
                // A remaining term has the sum's scale if no removed one has, or if the sum's last digit is not zero.
                let has_last_digit = || {
                    let rounded = Value::Numeric(sum.round(sum.scale() as i32 - 1));
                    rounded.compare(&Value::Numeric(sum.clone())) != Some(Ordering::Equal)
                };
                removed.is_finite()
                    && (has_fixed_scale || !sum.is_finite() || removed.scale() < sum.scale().max(1) || has_last_digit())
            }
            (_, Value::Float(sum), Value::Float(removed)) if let AccumulatorStates::FloatSums(sums) = &total.states => {
                removed.is_finite() && (sum.is_nan() || sum.abs() >= MIN_FLOAT_SUM_FRACTION * sums[group].magnitude)
            }
            _ => false,
        }
    }
}
