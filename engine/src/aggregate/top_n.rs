//! `top_n`: the keys with the greatest sums, and an upper bound on the sum of every other key.
//!
//! A stored state is *truncated* to its capacity. Its contribution to a key that it omits is unknown, but at most its
//! `error_bound`. That bound is never negative, because the key may have had no rows in that state. After a merge, a
//! key's sum is therefore exact only if every truncated state listed it exactly; otherwise it has only an upper bound.
//!
//! Ranking keys by their listed sums alone would be incorrect: a key that ranks eleventh in every month can rank first
//! for the year, and January's top key may have had a large refund in March.

use std::cmp::Ordering;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::packed::{AggregateState, PackedStates, StateReader, write_bytes};
use super::{CuboidColumn, OverflowError, scalar_sum};
use crate::value::{Type, Value};

/// A zero byte for NULL, or a one byte and a value in binary form.
type TopNKey = SmallVec<u8, 24>;

#[derive(Default)]
pub struct TopNState {
    entries: HashMap<TopNKey, TopNEntry>,
    /// How many of the merged states had been cut, and the sum of their bounds.
    truncation_count: u64,
    error_bound: Value,
    /// A key that is not listed may have a NULL sum.
    may_omit_nulls: bool,
    /// The keys' bytes that do not fit in their entries.
    spilled_bytes: usize,
}

#[derive(Default)]
struct TopNEntry {
    /// Of what was listed.
    sum: Value,
    /// How much of the state's bound does not apply to this key.
    bound_offset: Value,
    /// How many of the cut states listed it exactly.
    exact_count: u64,
}

/// What is certain of one group's keys.
pub(crate) struct TopNBounds {
    /// Keys with their exact sums.
    pub exact_sums: Vec<(Value, Value)>,
    /// No other key has a greater sum. `None` when there is no other key.
    pub upper_bound: Option<Value>,
    /// Another key may have a NULL sum.
    pub may_omit_nulls: bool,
}

impl TopNState {
    /// The states that have each seen one key, in binary form, with one amount.
    pub fn build_column<'a>(rows: impl IntoIterator<Item = (Option<&'a [u8]>, Value)>) -> CuboidColumn {
        CuboidColumn::Packed(PackedStates::from_items(rows, |(key, sum), cell| {
            let key: TopNKey =
                [key.is_some().into()].into_iter().chain(key.unwrap_or_default().iter().copied()).collect();
            TopNState::default().write_header(cell);
            write_entry(&key, &sum, &Value::Null, cell);
        }))
    }

    /// `None` if a sum is not finite, so that bounds mean nothing.
    pub(crate) fn into_bounds(self, key_type: Type) -> Option<TopNBounds> {
        let upper_bound = (self.truncation_count > 0).then(|| self.error_bound.clone());
        let mut bounds = TopNBounds { exact_sums: Vec::new(), upper_bound, may_omit_nulls: self.may_omit_nulls };
        for (key, entry) in &self.entries {
            let upper_bound = Some(self.compute_upper_bound(entry)).filter(scalar_sum::is_in_safe_range)?;
            if entry.exact_count == self.truncation_count {
                let key = if key[0] == 0 { Value::Null } else { Value::from_binary(key_type, &key[1..])? };
                bounds.exact_sums.push((key, entry.sum.clone()));
            } else {
                bounds.may_omit_nulls |= entry.sum.is_null();
                bounds.upper_bound = bounds.upper_bound.into_iter().chain([upper_bound]).max_by(compare_sums);
            }
        }
        scalar_sum::is_in_safe_range(&self.error_bound).then_some(bounds)
    }

    /// How much the key's sum may exceed what was listed. NULL when it is exact.
    fn compute_max_error(&self, entry: &TopNEntry) -> Value {
        if entry.exact_count == self.truncation_count {
            Value::Null
        } else {
            scalar_sum::subtract(&self.error_bound, &entry.bound_offset)
        }
    }

    fn compute_upper_bound(&self, entry: &TopNEntry) -> Value {
        scalar_sum::add(&entry.sum, &self.compute_max_error(entry))
    }

    /// Counts one more cut, which dropped no ceiling above `greatest`. The listed keys' slacks stay as they are.
    fn raise_bound(&mut self, greatest: Value) {
        let bound =
            [greatest, self.error_bound.clone(), Value::Int(0)].into_iter().max_by(compare_sums).unwrap_or_default();
        let increase = scalar_sum::subtract(&bound, &self.error_bound);
        for entry in self.entries.values_mut() {
            entry.bound_offset = scalar_sum::add(&entry.bound_offset, &increase);
            entry.exact_count += 1;
        }
        (self.error_bound, self.truncation_count) = (bound, self.truncation_count + 1);
    }

    /// The bound is NULL unless the state has been cut.
    fn write_header(&self, cell: &mut Vec<u8>) {
        cell.push(self.may_omit_nulls.into());
        scalar_sum::write(&self.error_bound, cell);
    }
}

fn write_entry(key: &[u8], sum: &Value, max_error: &Value, cell: &mut Vec<u8>) {
    write_bytes(key, cell);
    scalar_sum::write(sum, cell);
    scalar_sum::write(max_error, cell);
}

/// With NULL as the least. A sum that is not ordinary is the greatest, so that it is never cut away unnoticed.
pub(crate) fn compare_sums(left: &Value, right: &Value) -> Ordering {
    let class = |sum: &Value| (!scalar_sum::is_in_safe_range(sum), !sum.is_null());
    class(left).cmp(&class(right)).then_with(|| left.compare(right).unwrap_or(Ordering::Equal))
}

impl AggregateState for TopNState {
    fn merge_packed(&mut self, mut cell: StateReader) -> Option<()> {
        self.may_omit_nulls |= cell.read_array()? != [0];
        let bound = scalar_sum::read(&mut cell)?;
        self.truncation_count += u64::from(!bound.is_null());
        self.error_bound = scalar_sum::add(&self.error_bound, &bound);
        while let Some(key) = cell.read_bytes() {
            let (sum, max_error) = (scalar_sum::read(&mut cell)?, scalar_sum::read(&mut cell)?);
            let entry = self.entries.entry(TopNKey::from(key)).or_insert_with_key(|key| {
                self.spilled_bytes += if key.spilled() { key.len() } else { 0 };
                TopNEntry::default()
            });
            entry.sum = scalar_sum::add(&entry.sum, &sum);
            if !bound.is_null() {
                entry.bound_offset = scalar_sum::add(&entry.bound_offset, &scalar_sum::subtract(&bound, &max_error));
                entry.exact_count += u64::from(max_error.is_null());
            }
        }
        Some(())
    }

    fn pack(self, cell: &mut Vec<u8>) {
        self.write_header(cell);
        self.entries.iter().for_each(|(key, entry)| write_entry(key, &entry.sum, &self.compute_max_error(entry), cell));
    }

    /// It has no one value.
    fn finish(self) -> Result<Value, OverflowError> {
        Ok(Value::Null)
    }

    fn heap_bytes(&self) -> usize {
        self.entries.capacity() * size_of::<(TopNKey, TopNEntry)>() + self.spilled_bytes
    }

    /// Keeps the greatest ceilings. NULL sorts first under a plain `DESC`, so as many NULL sums are kept besides.
    fn truncate(&mut self, capacity: usize) {
        if self.entries.len() <= capacity {
            return;
        }
        let ranked = std::mem::take(&mut self.entries)
            .into_iter()
            .map(|(key, entry)| (self.compute_upper_bound(&entry), key, entry));
        let (mut nulls, mut kept): (Vec<_>, Vec<_>) = ranked.partition(|(.., entry)| entry.sum.is_null());
        self.may_omit_nulls |= nulls.len() > capacity;
        let mut dropped = Vec::new();
        for list in [&mut nulls, &mut kept].into_iter().filter(|list| list.len() > capacity) {
            list.select_nth_unstable_by(capacity, |a, b| compare_sums(&b.0, &a.0).then_with(|| a.1.cmp(&b.1)));
            dropped.push(list[capacity].0.clone());
            list.truncate(capacity);
        }
        self.entries = kept.into_iter().chain(nulls).map(|(_, key, entry)| (key, entry)).collect();
        if let Some(greatest) = dropped.into_iter().max_by(compare_sums) {
            self.raise_bound(greatest);
        }
    }
}
