//! The variance of floats.
//!
//! Integers and numerics need only their sum of squares, which is exact. For floats, subtracting the squared sum from
//! the sum of squares would cancel every digit that the values have in common. This state therefore stores the sum of
//! squared deviations from its own mean, and merges with the formula of Chan, Golub and LeVeque.

use super::packed::{AggregateState, PackedStates, StateReader};
use super::{CuboidColumn, FLOAT8_LIMIT, OverflowError};
use crate::value::Value;

/// Where the variance is less than this share of the squared mean, PostgreSQL's own result depends on the order of the
/// rows in more than its last digits.
pub const MIN_RELATIVE_VARIANCE: f64 = 1e-10;

#[derive(Clone, Copy, Default)]
pub struct Moments {
    pub count: f64,
    pub mean: f64,
    /// The sum of the squared deviations from the mean.
    pub squared_deviations: f64,
}

impl Moments {
    /// Of `count` copies of a value.
    pub fn from_value(value: &Value, count: i64) -> Moments {
        match *value {
            Value::Float(mean) => Moments { count: count as f64, mean, squared_deviations: 0.0 },
            _ => Moments::default(),
        }
    }

    pub fn build_column(states: impl IntoIterator<Item = Moments>) -> CuboidColumn {
        CuboidColumn::Packed(PackedStates::from_items(states, Moments::pack))
    }

    /// Whether PostgreSQL's running sum of so many equal values is exact, so that it finds no deviation either.
    fn has_exact_sum(&self) -> bool {
        let spare_bits = self.mean.to_bits().trailing_zeros().min(f64::MANTISSA_DIGITS - 1);
        self.count <= 2.0 || self.count <= (1u64 << spare_bits) as f64
    }
}

impl AggregateState for Moments {
    fn merge_packed(&mut self, mut cell: StateReader) -> Option<()> {
        let other = Moments { count: cell.read_f64()?, mean: cell.read_f64()?, squared_deviations: cell.read_f64()? };
        if self.count == 0.0 {
            *self = other;
            return Some(());
        }
        let (count, delta) = (self.count + other.count, other.mean - self.mean);
        self.squared_deviations += other.squared_deviations + delta * delta * self.count * other.count / count;
        self.mean += delta * other.count / count;
        self.count = count;
        Some(())
    }

    fn pack(self, cell: &mut Vec<u8>) {
        if self.count > 0.0 {
            cell.extend([self.count, self.mean, self.squared_deviations].into_iter().flat_map(f64::to_le_bytes));
        }
    }

    /// The squared deviations, or NaN where PostgreSQL might fail or differ.
    fn finish(self) -> Result<Value, OverflowError> {
        let is_in_range = self.mean.abs() < FLOAT8_LIMIT && self.squared_deviations.sqrt() < FLOAT8_LIMIT;
        let is_stable = self.squared_deviations > MIN_RELATIVE_VARIANCE * self.count * self.mean * self.mean
            || (self.squared_deviations == 0.0 && self.has_exact_sum());
        Ok(match self.count {
            0.0 => Value::Null,
            _ => Value::Float(if is_in_range && is_stable { self.squared_deviations } else { f64::NAN }),
        })
    }
}
