//! `approx_count_distinct`: a HyperLogLog sketch of hashes computed by PostgreSQL.
//!
//! The estimate depends only on the set of hashes, not on merge order. The aggregate installed upstream
//! (`approx_count_distinct.sql`) uses the same arithmetic, so a query returns the same estimate on every route.

use smallvec::SmallVec;

use super::OverflowError;
use super::packed::{AggregateState, PackedStates, StateReader};
use crate::value::Value;

const INDEX_BITS: u32 = 14;
const REGISTER_COUNT: usize = 1 << INDEX_BITS;
/// With no greater rank than this, the registers' weights add up exactly in any order.
const MAX_RANK: u32 = 39;
/// Up to this many hashes are counted, not estimated.
const MAX_EXACT_COUNT: usize = 512;
/// A list of this many hashes takes as much room as the registers.
const MAX_SPARSE_LEN: usize = REGISTER_COUNT / size_of::<i64>();

/// Packed, it is the registers, or else a shorter list of hashes.
#[derive(Default)]
pub(super) struct HyperLogLog {
    sparse_hashes: SmallVec<i64, 2>,
    /// Empty while the hashes are listed.
    registers: Box<[u8]>,
}

impl HyperLogLog {
    pub fn pack_hashes(hashes: &[Value]) -> PackedStates {
        PackedStates::from_items(hashes, |hash, cell| {
            if let Value::Int(hash) = hash {
                cell.extend(hash.to_le_bytes());
            }
        })
    }

    fn insert(&mut self, hash: i64) {
        if let Some(register) = self.registers.get_mut(hash as usize % REGISTER_COUNT) {
            let rank = ((hash >> INDEX_BITS).trailing_zeros() + 1).min(MAX_RANK);
            *register = (*register).max(rank as u8);
        } else {
            self.sparse_hashes.push(hash);
            if self.sparse_hashes.len() == 2 * MAX_SPARSE_LEN {
                self.compact_sparse(MAX_SPARSE_LEN - 1);
            }
        }
    }

    fn compact_sparse(&mut self, limit: usize) {
        self.sparse_hashes.sort_unstable();
        self.sparse_hashes.dedup();
        if self.sparse_hashes.len() > limit {
            self.convert_to_dense();
        }
    }

    fn convert_to_dense(&mut self) {
        if self.registers.is_empty() {
            self.registers = vec![0; REGISTER_COUNT].into();
            std::mem::take(&mut self.sparse_hashes).into_iter().for_each(|hash| self.insert(hash));
        }
    }

    /// Ertl's improved estimator, which needs no table of biases.
    fn estimate_cardinality(&self) -> f64 {
        let mut ranks = [0u32; MAX_RANK as usize + 1];
        self.registers.iter().for_each(|&rank| ranks[usize::from(rank)] += 1);
        let weights: f64 = (1..ranks.len()).map(|rank| f64::from(ranks[rank]) / (1u64 << rank) as f64).sum();
        let size = REGISTER_COUNT as f64;
        size * size / (2.0 * std::f64::consts::LN_2) / (size * sigma(f64::from(ranks[0]) / size) + weights)
    }
}

/// The weight of the empty registers, given their share.
fn sigma(share: f64) -> f64 {
    let (mut power, mut factor, mut sum, mut before) = (share, 1.0, share, -1.0);
    while sum != before {
        (before, power) = (sum, power * power);
        sum += power * factor;
        factor *= 2.0;
    }
    sum
}

impl AggregateState for HyperLogLog {
    fn merge_packed(&mut self, mut cell: StateReader) -> Option<()> {
        if cell.0.len() == REGISTER_COUNT {
            self.convert_to_dense();
            self.registers.iter_mut().zip(cell.0).for_each(|(own, &other)| *own = other.max(*own));
        } else {
            std::iter::from_fn(|| cell.read_i64()).for_each(|hash| self.insert(hash));
        }
        Some(())
    }

    fn pack(mut self, cell: &mut Vec<u8>) {
        self.compact_sparse(MAX_SPARSE_LEN - 1);
        cell.extend(self.sparse_hashes.into_iter().flat_map(i64::to_le_bytes));
        cell.extend_from_slice(&self.registers);
    }

    fn finish(mut self) -> Result<Value, OverflowError> {
        self.compact_sparse(MAX_EXACT_COUNT);
        let count =
            if self.registers.is_empty() { self.sparse_hashes.len() as f64 } else { self.estimate_cardinality() };
        Ok(Value::Int(count.round_ties_even() as i64))
    }

    fn heap_bytes(&self) -> usize {
        self.registers.len() + size_of_val(self.sparse_hashes.as_slice())
    }
}
