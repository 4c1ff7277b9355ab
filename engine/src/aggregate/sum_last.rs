//! `sum_last`: the sum of the values at the latest time.
//!
//! A row with a NULL value still contributes to the latest time. A row with a NULL time is ignored.

use std::cmp::Ordering;

use super::packed::{AggregateState, PackedStates, StateReader};
use super::{CuboidColumn, OverflowError, scalar_sum};
use crate::value::Value;

/// The time, as a number in the same order, and the sum.
#[derive(Default)]
pub struct SumLastState(Option<(i64, Value)>);

impl SumLastState {
    /// The states that have each seen one value at one time.
    pub fn build_column(rows: impl IntoIterator<Item = (Option<i64>, Value)>) -> CuboidColumn {
        CuboidColumn::Packed(PackedStates::from_items(rows, |(time, value), cell| {
            SumLastState(time.map(|time| (time, value))).pack(cell)
        }))
    }
}

impl AggregateState for SumLastState {
    fn merge_packed(&mut self, mut cell: StateReader) -> Option<()> {
        let time = cell.read_i64()?;
        match self.0.as_mut().map(|(latest, sum)| (time.cmp(latest), sum)) {
            Some((Ordering::Less, _)) => {}
            Some((Ordering::Equal, sum)) => *sum = scalar_sum::add(sum, &scalar_sum::read(&mut cell)?),
            _ => self.0 = Some((time, scalar_sum::read(&mut cell)?)),
        }
        Some(())
    }

    fn pack(self, cell: &mut Vec<u8>) {
        if let Some((time, sum)) = self.0 {
            cell.extend(time.to_le_bytes());
            scalar_sum::write(&sum, cell);
        }
    }

    fn finish(self) -> Result<Value, OverflowError> {
        Some(self.0.map_or(Value::Null, |(_, sum)| sum)).filter(scalar_sum::is_in_safe_range).ok_or(OverflowError)
    }
}
