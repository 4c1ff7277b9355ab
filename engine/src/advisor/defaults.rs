//! Selects cuboids for a cube whose definition declares none.
//!
//! No workload is known yet, so queries are assumed to read any small set of dimensions, and time dimensions more often
//! than others. Each such set is both an assumed query and a candidate cuboid.
//!
//! A candidate also includes every dimension that is functionally dependent on its own: `city` adds `nation` and
//! `region`, which add no rows. Dependencies are inferred from a sample, and a false positive only makes a cuboid
//! larger than estimated.

use std::collections::HashSet;

use super::sample::{DimensionSet, RowSample, iter_members};
use super::selection::{CuboidCandidate, CuboidSelector, WeightedQuery};
use crate::cube::VersionContents;
use crate::model::DimensionId;
use crate::storage::StorageError;

/// The share of queries that read one, two, three and four dimensions.
const QUERY_WIDTH_FRACTIONS: [f64; 4] = [0.25, 0.35, 0.25, 0.15];
/// How many times likelier a query is when one of its dimensions is a time.
const TIME_WEIGHT: f64 = 3.0;
/// Wide cubes have more sets than can be weighed, so the largest sets are left out.
const MAX_CANDIDATES: usize = 2500;
const MAX_CUBOIDS: usize = 32;
/// What a query costs before it reads a row, in rows. Below this, a smaller cuboid gains little.
const FIXED_COST_ROWS: f64 = 4000.0;
const MIN_BASE_ROWS: f64 = 2.0 * FIXED_COST_ROWS;
/// A cuboid must speed up the likely queries by about this fraction, in the geometric mean.
const MIN_GAIN: f64 = 0.008;

struct AssumedQuery {
    dimension_set: DimensionSet,
    /// Of the queries that read it.
    frequency: f64,
    /// In the whole cube.
    row_count: f64,
}

/// The declared dimensions of each cuboid, in sort order.
pub(crate) fn choose_cuboids(contents: &VersionContents) -> Result<Vec<Vec<DimensionId>>, StorageError> {
    let sample = RowSample::from_base_cuboid(contents, MIN_BASE_ROWS)?;
    Ok(sample.map_or_else(Vec::new, |sample| choose_from_sample(&sample, sample.population)))
}

pub(super) fn choose_from_sample(sample: &RowSample, base_rows: f64) -> Vec<Vec<DimensionId>> {
    let assumed = if base_rows < MIN_BASE_ROWS { Vec::new() } else { generate_assumed_queries(sample, base_rows) };
    let cost = |rows: f64| (rows + FIXED_COST_ROWS).ln();
    let candidate = |own: &AssumedQuery| CuboidCandidate {
        cell_count: sample
            .count_cells(own.dimension_set, sample.estimate_stored_rows(own.dimension_set, own.row_count)),
        query_costs: (0..assumed.len())
            .filter(|&index| assumed[index].dimension_set & !own.dimension_set == 0)
            .map(|index| (index, cost(own.row_count)))
            .collect(),
    };
    let selection = CuboidSelector {
        queries: assumed.iter().map(|query| WeightedQuery { weight: query.frequency, cost: cost(base_rows) }).collect(),
        candidates: assumed.iter().map(candidate).collect(),
        base_cells: sample.count_cells(sample.all_dimensions(), base_rows),
        max_cuboids: MAX_CUBOIDS,
        min_gain: MIN_GAIN,
        chosen: Vec::new(),
    };
    // The dimensions are coarsest first, which puts parents before their children and leaves a seek few runs to skip.
    selection
        .select_cuboids()
        .into_iter()
        .map(|index| sample.to_dimension_ids(iter_members(assumed[index].dimension_set)))
        .collect()
}

fn generate_assumed_queries(sample: &RowSample, base_rows: f64) -> Vec<AssumedQuery> {
    let weight = |set: DimensionSet| {
        if iter_members(set).any(|index| sample.dimensions[index].is_time) { TIME_WEIGHT } else { 1.0 }
    };
    let (mut assumed, mut seen, mut level) = (Vec::new(), HashSet::new(), vec![0]);
    for share in QUERY_WIDTH_FRACTIONS {
        let wider = level.iter().flat_map(|set| {
            iter_members(sample.all_dimensions()).map(move |index| sample.compute_closure(set | 1 << index))
        });
        let sets: Vec<DimensionSet> = wider.filter(|&set| seen.insert(set)).collect();
        if assumed.len() + sets.len() > MAX_CANDIDATES {
            break;
        }
        let total: f64 = sets.iter().map(|&set| weight(set)).sum();
        level.clear();
        for (&set, rows) in
            sets.iter().zip(sample.estimate_rows_parallel(&sets)).filter(|&(_, rows)| rows < base_rows / 2.0)
        {
            assumed.push(AssumedQuery { dimension_set: set, frequency: share * weight(set) / total, row_count: rows });
            level.push(set);
        }
    }
    assumed
}
