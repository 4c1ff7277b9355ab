//! The part of a scan that accounts for the removed rows of a delta.
//!
//! A group whose row count has fallen to zero is dropped. An aggregate of a dimension counts the rows of each of its
//! values first, because `max(day)` must not return a day whose rows are all gone.

use foldhash::HashMap;

use super::worker::{ScanTarget, build_code_states, read_codes, read_weights};
use super::{AggregateInput, PreparedScan, ScanError};
use crate::aggregate::{Accumulator, AggregateSignature, RemovalTracker};
use crate::column::RowSelection;
use crate::cuboid::CuboidTable;
use crate::model::MeasureId;
use crate::model::manifest::Field;

/// What an entry of [`AggregateRemovals::CodeWeights`] takes in its hash table.
const WEIGHT_ENTRY_BYTES: usize = 40;

pub struct ScanRemovals {
    row_counts: Accumulator,
    /// By aggregate.
    aggregates: Vec<AggregateRemovals>,
}

enum AggregateRemovals {
    /// The aggregate's own accumulator is exact.
    None,
    Measure(MeasureId, Box<RemovalTracker>),
    /// The fact rows by group and code. The aggregate's accumulator gets them at the end.
    CodeWeights(HashMap<(u32, u32), i64>),
}

impl ScanRemovals {
    /// `None` if the version has no removed row.
    pub fn new(scan: &PreparedScan) -> Option<ScanRemovals> {
        let (version, effects) = (&scan.version, scan.version.get_removal_effects()?);
        let aggregates = scan.aggregates.iter().map(|aggregate| match aggregate.input {
            AggregateInput::Measure(id) | AggregateInput::States(id) => {
                let signature = AggregateSignature::from_measure(version.model().measure(id));
                RemovalTracker::new(
                    effects[id.index()],
                    signature,
                    version.contents.dictionaries.get(Field::Measure(id)),
                )
                .map_or(AggregateRemovals::None, |tracker| AggregateRemovals::Measure(id, Box::new(tracker)))
            }
            AggregateInput::Codes(..) => AggregateRemovals::CodeWeights(HashMap::default()),
        });
        Some(ScanRemovals { row_counts: Accumulator::for_counts(), aggregates: aggregates.collect() })
    }

    pub fn grow(&mut self, group_count: usize) {
        self.row_counts.grow(group_count);
        for aggregate in &mut self.aggregates {
            if let AggregateRemovals::Measure(_, tracker) = aggregate {
                tracker.grow(group_count);
            }
        }
    }

    pub fn estimate_bytes(&self, group_count: usize, bytes_per_accumulator: usize) -> usize {
        let estimate = |aggregate: &AggregateRemovals| match aggregate {
            AggregateRemovals::None => 0,
            AggregateRemovals::Measure(..) => group_count * bytes_per_accumulator,
            AggregateRemovals::CodeWeights(weights) => weights.len() * WEIGHT_ENTRY_BYTES,
        };
        self.aggregates.iter().map(estimate).sum()
    }

    pub fn count_rows(&mut self, table: &CuboidTable, rows: &RowSelection, group_ids: &[u32]) {
        self.row_counts.merge_rows(table.column(Field::Measure(MeasureId::ROWS)), rows, group_ids);
    }

    /// Takes the `rows` of `target` that pass the filter of aggregate `index`. Returns whether that aggregate's
    /// accumulator must take them too.
    pub fn track_rows(
        &mut self,
        scan: &PreparedScan,
        index: usize,
        target: &ScanTarget,
        rows: &RowSelection,
        group_ids: &[u32],
    ) -> bool {
        let table = &*target.table;
        match (&mut self.aggregates[index], &scan.aggregates[index].input) {
            (AggregateRemovals::Measure(id, tracker), _) => {
                tracker.counts.merge_rows(table.column(Field::Measure(tracker.count_measure)), rows, group_ids);
                if target.is_removal {
                    tracker.removed.merge_rows(table.column(Field::Measure(*id)), rows, group_ids);
                }
            }
            (AggregateRemovals::CodeWeights(weights), AggregateInput::Codes(_, source)) => {
                let keys = group_ids.iter().copied().zip(read_codes(&scan.version, source, table, rows));
                keys.zip(read_weights(table, rows))
                    .for_each(|(key, weight)| *weights.entry(key).or_default() += weight);
                return false;
            }
            _ => {}
        }
        true
    }

    /// Merges group `other_groups[i]` of `other`, which has `other_len` groups, into group `group_ids[i]`.
    pub fn merge(&mut self, other: ScanRemovals, other_len: usize, other_groups: &[u32], group_ids: &[u32]) {
        self.row_counts.merge_accumulator(other.row_counts, other_len, other_groups, group_ids);
        for pair in self.aggregates.iter_mut().zip(other.aggregates) {
            match pair {
                (AggregateRemovals::Measure(_, own), AggregateRemovals::Measure(_, other)) => {
                    own.counts.merge_accumulator(other.counts, other_len, other_groups, group_ids);
                    own.removed.merge_accumulator(other.removed, other_len, other_groups, group_ids);
                }
                (AggregateRemovals::CodeWeights(own), AggregateRemovals::CodeWeights(other)) => {
                    let own_groups: HashMap<_, _> = other_groups.iter().zip(group_ids).collect();
                    other.into_iter().for_each(|((group, code), weight)| {
                        *own.entry((*own_groups[&group], code)).or_default() += weight
                    });
                }
                _ => {}
            }
        }
    }

    /// Removes the empty groups from `groups`, and corrects the others in `accumulators`.
    pub fn finish(
        self,
        scan: &PreparedScan,
        groups: &mut Vec<u32>,
        accumulators: &mut [Accumulator],
    ) -> Result<(), ScanError> {
        // Without keys there is a group even over no rows.
        groups.retain(|&group| scan.keys.is_empty() || self.row_counts.counts()[group as usize] != 0);
        for ((removals, aggregate), accumulator) in self.aggregates.into_iter().zip(&scan.aggregates).zip(accumulators)
        {
            match (removals, &aggregate.input) {
                (AggregateRemovals::Measure(_, tracker), _) => tracker
                    .correct_groups(accumulator, groups.iter().map(|&group| group as usize))
                    .map_err(|_| ScanError::Inexact)?,
                (AggregateRemovals::CodeWeights(weights), AggregateInput::Codes(function, source)) => {
                    let remaining = weights.into_iter().filter(|&(_, weight)| weight > 0);
                    let (group_ids, codes, weights): (Vec<_>, Vec<_>, Vec<_>) =
                        remaining.map(|((group, code), weight)| (group, code, weight)).collect();
                    if !codes.is_empty() {
                        let states =
                            build_code_states(*function, source.dictionary(&scan.version), &codes, || weights)?;
                        accumulator.merge_rows(&states, &RowSelection::Span(0..codes.len()), &group_ids);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}
