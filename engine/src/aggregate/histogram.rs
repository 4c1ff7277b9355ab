//! `approx_percentile`: a histogram of values rounded to seven significant bits.
//!
//! Rounding is monotonic, so the result is the exact `percentile_disc`, rounded: its relative error is at most 1/128,
//! and it is exact for integers up to 128. The result is independent of merge order, and the aggregate installed
//! upstream (`approx_percentile.sql`) uses the same rounding.

use foldhash::HashMap;

use super::packed::{AggregateState, PackedStates, StateReader};
use super::{CuboidColumn, OverflowError};
use crate::value::{Type, Value, decode_i64, encode_i64};

/// Veltkamp's factor for splitting off the leading seven bits of a float.
const VELTKAMP_FACTOR: f64 = ((1u64 << 46) + 1) as f64;
/// From here on the splitting could overflow, so values stay as they are.
const MAX_ROUNDED_MAGNITUDE: f64 = 1e290;

/// Counts by [`encode_i64`].
#[derive(Default)]
pub struct Histogram(HashMap<i64, i64>);

impl Histogram {
    /// The states that have each seen one `float8` so many times.
    pub fn build_column(values: impl IntoIterator<Item = (Value, i64)>) -> CuboidColumn {
        CuboidColumn::Packed(PackedStates::from_items(values, |(value, count), cell| {
            if let Value::Float(number) = value {
                write_bucket((encode_i64(&Value::Float(round_to_bucket(number))).unwrap_or_default(), count), cell);
            }
        }))
    }

    /// The first value at or past this share of them.
    pub(crate) fn compute_percentile(self, fraction: f64) -> Value {
        let mut buckets: Vec<_> = self.0.into_iter().collect();
        buckets.sort_unstable();
        let target_rank = fraction * buckets.iter().map(|(_, count)| count).sum::<i64>() as f64;
        let mut seen = 0;
        let found = buckets.into_iter().find(|(_, count)| {
            seen += count;
            seen as f64 >= target_rank
        });
        found.map_or(Value::Null, |(value, _)| decode_i64(value, Type::Float8))
    }
}

/// Adding zero makes negative zero positive.
fn round_to_bucket(number: f64) -> f64 {
    let scaled = number * VELTKAMP_FACTOR;
    if number.abs() < MAX_ROUNDED_MAGNITUDE { scaled - (scaled - number) + 0.0 } else { number }
}

fn write_bucket((value, count): (i64, i64), cell: &mut Vec<u8>) {
    cell.extend([value, count].into_iter().flat_map(i64::to_le_bytes));
}

impl AggregateState for Histogram {
    fn merge_packed(&mut self, mut cell: StateReader) -> Option<()> {
        while let Some(value) = cell.read_i64() {
            *self.0.entry(value).or_default() += cell.read_i64()?;
        }
        Some(())
    }

    fn pack(self, cell: &mut Vec<u8>) {
        self.0.into_iter().for_each(|bucket| write_bucket(bucket, cell));
    }

    /// The median.
    fn finish(self) -> Result<Value, OverflowError> {
        Ok(self.compute_percentile(0.5))
    }

    fn heap_bytes(&self) -> usize {
        self.0.capacity() * size_of::<(i64, i64)>()
    }
}
