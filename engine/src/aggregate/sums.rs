//! Sums of floats and of intervals.
//!
//! PostgreSQL raises an error when a running total overflows, so the error depends on row order:
//! `1e308 + 1e308 - 1e308` fails although its total is in range. These states therefore also track a bound on every
//! possible running total, and return [`OverflowError`] when that bound is out of range.

use super::OverflowError;
use crate::value::{Interval, Type, Value};

/// `avg` squares a value times the row count, which stays finite below this.
pub(super) const FLOAT8_LIMIT: f64 = 1e130;
/// `sum` of `float4` runs in `float4`. This leaves room for its rounding errors.
const FLOAT4_LIMIT: f64 = 1e37;

#[derive(Clone, Copy, Debug)]
pub struct FloatSum {
    pub sum: f64,
    /// The sum of the finite terms' absolute values. Zero only for NULL.
    pub magnitude: f64,
}

impl FloatSum {
    /// Adding to negative zero changes no float, not even negative zero.
    pub const NULL: FloatSum = FloatSum { sum: -0.0, magnitude: 0.0 };

    pub fn from_value(value: &Value) -> FloatSum {
        match *value {
            Value::Float(sum) => FloatSum { sum, magnitude: if sum.is_normal() { sum.abs() } else { 1.0 } },
            _ => FloatSum::NULL,
        }
    }

    pub fn is_null(&self) -> bool {
        self.magnitude == 0.0
    }

    #[inline]
    pub(super) fn add(&mut self, other: &FloatSum) {
        self.sum += other.sum;
        self.magnitude += other.magnitude;
    }

    pub(super) fn finish(&self, ty: Type) -> Result<Value, OverflowError> {
        match self.magnitude {
            _ if self.is_null() => Ok(Value::Null),
            magnitude if magnitude > if ty == Type::Float4 { FLOAT4_LIMIT } else { FLOAT8_LIMIT } => Err(OverflowError),
            _ => Ok(Value::Float(self.sum)),
        }
    }
}

/// The positive and the negative parts of the terms, added apart. A part that overflows sticks at its limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct IntervalSum(pub Option<(Interval, Interval)>);

impl IntervalSum {
    pub fn from_value(value: &Value) -> IntervalSum {
        let Value::Interval(Interval { months, days, micros }) = *value else { return IntervalSum(None) };
        let positive = Interval { months: months.max(0), days: days.max(0), micros: micros.max(0) };
        let negative = Interval { months: months.min(0), days: days.min(0), micros: micros.min(0) };
        IntervalSum(Some((positive, negative)))
    }

    pub(super) fn add(&mut self, other: &IntervalSum) {
        let Some((positive, negative)) = other.0 else { return };
        let (own_positive, own_negative) = self.0.unwrap_or_default();
        self.0 = Some((saturating_add(own_positive, positive), saturating_add(own_negative, negative)));
    }

    pub(super) fn finish(&self) -> Result<Value, OverflowError> {
        let Some((positive, negative)) = self.0 else { return Ok(Value::Null) };
        let too_high = positive.months == i32::MAX || positive.days == i32::MAX || positive.micros == i64::MAX;
        let too_low = negative.months == i32::MIN || negative.days == i32::MIN || negative.micros == i64::MIN;
        if too_high || too_low { Err(OverflowError) } else { Ok(Value::Interval(saturating_add(positive, negative))) }
    }
}

fn saturating_add(left: Interval, right: Interval) -> Interval {
    Interval {
        months: left.months.saturating_add(right.months),
        days: left.days.saturating_add(right.days),
        micros: left.micros.saturating_add(right.micros),
    }
}
