//! Estimates the cost of a cuboid scan in approximate nanoseconds, and selects the seek depth for each part.
//!
//! Row count alone is a poor estimate: a million rows sorted by the filtered dimensions cost less than ten thousand
//! rows that must all be tested. Codes are assumed to be uniformly distributed over a part's zone map range.

use smallvec::SmallVec;

use super::predicate::Conjunction;
use super::{AggregateInput, CodeSource, ScanAggregate};
use crate::aggregate::AggregateSignature;
use crate::cube::ScanPart;
use crate::model::Model;

/// Starting on a part, whose first seeks all miss the processor's cache.
const PART_COST: f32 = 1500.0;
/// Finding both ends of a run of codes.
const SEEK_COST: f32 = 50.0;
const ROW_TEST_COST: f32 = 0.12;
pub const COLUMN_READ_COST: f32 = 1.5;
const STATE_MERGE_COST: f32 = 100.0;

pub struct AccessPath {
    pub accesses: SmallVec<PartAccess, 8>,
    pub cost: f32,
    /// About how many rows pass the filter.
    pub estimated_rows: f32,
}

pub struct PartAccess {
    pub part_index: u32,
    /// How many leading dimensions are sought. The others are tested row by row.
    pub seek_depth: u32,
}

pub fn estimate_row_cost(model: &Model, keys: &[CodeSource], aggregates: &[ScanAggregate]) -> f32 {
    let of_aggregate = |aggregate: &ScanAggregate| match aggregate.input {
        AggregateInput::Measure(measure) | AggregateInput::States(measure) => {
            match AggregateSignature::from_measure(model.measure(measure)) {
                signature if signature.is_distinct() || signature.is_packed() => STATE_MERGE_COST,
                _ => COLUMN_READ_COST,
            }
        }
        AggregateInput::Codes(..) => 8.0 * COLUMN_READ_COST,
    };
    (1 + keys.len()) as f32 * COLUMN_READ_COST + aggregates.iter().map(of_aggregate).sum::<f32>()
}

impl AccessPath {
    pub fn plan_within_cost(
        limit: f32,
        scan_parts: &[ScanPart],
        filter: &Conjunction,
        row_cost: f32,
    ) -> Option<AccessPath> {
        let mut access_path = AccessPath { accesses: SmallVec::new(), cost: 0.0, estimated_rows: 0.0 };
        for (scan_part, position) in scan_parts.iter().zip(0..).filter(|(scan_part, _)| filter.may_match(scan_part)) {
            let (depth, cost, matches) = choose_seek_depth(scan_part, filter);
            access_path.cost += cost + matches * row_cost;
            access_path.estimated_rows += matches;
            if access_path.cost >= limit {
                return None;
            }
            access_path.accesses.push(PartAccess { part_index: position, seek_depth: depth });
        }
        (access_path.cost < limit).then_some(access_path)
    }
}

/// A dimension in a part's sort order.
pub struct LevelStatistics {
    pub position: usize,
    /// How many distinct keys the dimensions up to this one have.
    pub key_count: f32,
    /// If it is filtered, how many ranges of codes pass, and what share of the codes.
    pub restriction: Option<(f32, f32)>,
}

fn choose_seek_depth(scan_part: &ScanPart, filter: &Conjunction) -> (u32, f32, f32) {
    let part = &scan_part.part;
    let varying = part.order.iter().zip(scan_part.zone_map.iter()).enumerate().filter(|(_, (_, zone))| zone.len() > 1);
    let levels = varying.map(|(position, (&dimension, zone))| {
        let passing = filter.get_code_set(dimension).and_then(|set| {
            let (ranges, codes) =
                set.clip_ranges(zone.clone()).fold((0, 0), |(n, codes), range| (n + 1, codes + range.len()));
            (codes < zone.len()).then(|| (ranges as f32, codes as f32 / zone.len() as f32))
        });
        LevelStatistics { position, key_count: part.prefix_counts[position] as f32, restriction: passing }
    });
    estimate_seek_cost(part.row_count as f32, levels)
}

/// How deep it is best to seek in one part, the cost of finding the matching rows that way, and their number.
#[inline]
pub fn estimate_seek_cost(rows: f32, levels: impl Iterator<Item = LevelStatistics>) -> (u32, f32, f32) {
    let mut best = (0, rows * ROW_TEST_COST);
    // The share of rows that pass the levels so far, the runs that they form, and the cost of finding those runs.
    let (mut selectivity, mut runs, mut seek_cost, mut keys_above) = (1.0, 1.0, 0.0, 1.0);
    for LevelStatistics { position, key_count: keys, restriction: passing } in levels {
        if let Some((ranges, level_selectivity)) = passing {
            selectivity *= level_selectivity;
            seek_cost += runs * ranges.min(keys / keys_above + 1.0) * SEEK_COST;
            let cost = seek_cost + rows * selectivity * ROW_TEST_COST;
            if cost < best.1 {
                best = (position as u32 + 1, cost);
            }
        }
        (runs, keys_above) = ((keys * selectivity).max(1.0), keys);
        seek_cost += runs * SEEK_COST;
    }
    (best.0, PART_COST + best.1, rows * selectivity)
}
