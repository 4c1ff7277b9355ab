//! Selects cuboids and their sort orders for a cube's logged scans.
//!
//! Each [`WorkloadEntry`] yields its optimal candidate: a cuboid of only its dimensions, with the filtered ones first.
//! The candidates are ranked together with the previously learned cuboids, using the cost model that scans use to
//! select a cuboid.

use std::cell::RefCell;

use foldhash::HashMap;
use indexmap::IndexSet;

use super::sample::{DimensionSet, RowSample, iter_members};
use super::selection::{CuboidCandidate, CuboidSelector, WeightedQuery};
use crate::cube::CubeVersion;
use crate::model::DimensionId;
use crate::model::manifest::{CuboidOrigin, CuboidPlan};
use crate::scan::{AccessPattern, DimensionRestriction, cost};
use crate::storage::StorageError;

const MAX_CUBOIDS: usize = 64;
/// Any scan of a smaller base cuboid is as quick as can be told.
const MIN_BASE_ROWS: f64 = 200.0;
/// What a query takes besides its scan, in nanoseconds.
const FIXED_COST: f64 = 40_000.0;
/// A cuboid must do as much good as taking this fraction off a query that has run twice.
const MIN_GAIN: f64 = 0.04;
/// A cuboid with more rows is not rolled up across segments.
const MAX_ROLLUP_ROWS: f64 = crate::cube::MAX_ROLLUP_ROWS as f64;

pub struct WorkloadEntry {
    pub pattern: AccessPattern,
    pub frequency: u64,
}

struct CostModel<'a> {
    version: &'a CubeVersion,
    sample: RowSample,
    row_estimates: RefCell<HashMap<DimensionSet, f64>>,
}

impl CubeVersion {
    /// The learned cuboids that the cube should have beside `fixed`. Only a scan that has run `min_times` adds one.
    pub fn learn_cuboids(
        &self,
        fixed: &[CuboidPlan],
        workload: &[WorkloadEntry],
        min_frequency: u64,
    ) -> Result<Vec<CuboidPlan>, StorageError> {
        let sample =
            if workload.is_empty() { None } else { RowSample::from_base_cuboid(&self.contents, MIN_BASE_ROWS)? };
        let Some(sample) = sample else { return Ok(Vec::new()) };
        let cost_model = CostModel { version: self, sample, row_estimates: RefCell::default() };
        let learned = self.cuboids().filter(|cuboid| cuboid.origin == CuboidOrigin::Learned);
        let mut orders: IndexSet<_> = learned.map(|cuboid| cuboid.order).collect();
        let chosen = (0..orders.len()).collect();
        let frequent = workload.iter().filter(|entry| entry.frequency >= min_frequency);
        orders.extend(frequent.filter_map(|entry| cost_model.propose_order(&entry.pattern)));

        let query = |entry: &WorkloadEntry| {
            let costs = fixed.iter().filter_map(|cuboid| cost_model.estimate_cost(&cuboid.order, &entry.pattern));
            WeightedQuery { weight: (entry.frequency as f64).ln_1p(), cost: costs.fold(f64::INFINITY, f64::min) }
        };
        let candidate = |order: &Vec<DimensionId>| {
            let (set, answer) = (cost_model.sample.to_dimension_set(order), |index: usize| {
                Some((index, cost_model.estimate_cost(order, &workload[index].pattern)?))
            });
            let cells = cost_model
                .sample
                .count_cells(set, cost_model.sample.estimate_stored_rows(set, cost_model.estimate_rows(set)));
            CuboidCandidate { cell_count: cells, query_costs: (0..workload.len()).filter_map(answer).collect() }
        };
        let selection = CuboidSelector {
            queries: workload.iter().map(query).collect(),
            candidates: orders.iter().map(candidate).collect(),
            base_cells: cost_model.sample.count_cells(cost_model.sample.all_dimensions(), cost_model.sample.population),
            max_cuboids: MAX_CUBOIDS,
            min_gain: MIN_GAIN,
            chosen,
        };
        let plan = |index: usize| CuboidPlan { order: orders[index].clone(), origin: CuboidOrigin::Learned };
        Ok(selection.select_cuboids().into_iter().map(plan).collect())
    }
}

impl CostModel<'_> {
    fn estimate_rows(&self, set: DimensionSet) -> f64 {
        *self.row_estimates.borrow_mut().entry(set).or_insert_with(|| self.sample.estimate_rows(set))
    }

    fn estimate_selectivity(&self, restriction: &DimensionRestriction) -> f64 {
        let values = self.version.dictionary(restriction.dimension).len().max(2) - 1;
        (f64::from(restriction.value_count.max(1)) / values as f64).min(1.0)
    }

    /// Filters that leave few runs for the next to search come first. Then come the other dimensions, and last those that
    /// add no row and may let the cuboid serve other scans too.
    fn propose_order(&self, pattern: &AccessPattern) -> Option<Vec<DimensionId>> {
        let mut restrictions = pattern.restrictions.clone();
        restrictions.sort_by_key(|it| (it.value_count, self.sample.position(it.dimension)));
        let set = Some(self.sample.to_dimension_set(&pattern.dimensions))
            .filter(|set| set.count_ones() as usize == pattern.dimensions.len())?;
        let rest =
            self.sample.to_dimension_ids(iter_members(set).chain(iter_members(self.sample.compute_closure(set))));
        let order: IndexSet<_> = restrictions.iter().map(|it| it.dimension).chain(rest).collect();
        Some(self.version.model().with_matched_flags(&order.into_iter().collect::<Vec<_>>()))
    }

    /// `None` if the cuboid lacks a dimension of the scan.
    fn estimate_cost(&self, order: &[DimensionId], pattern: &AccessPattern) -> Option<f64> {
        pattern.dimensions.iter().all(|id| order.contains(id)).then_some(())?;
        let set = self.sample.to_dimension_set(order);
        let stored = self.sample.estimate_stored_rows(set, self.estimate_rows(set));
        let parts = if stored > MAX_ROLLUP_ROWS { self.version.segments().count().max(1) as f64 } else { 1.0 };
        let rows = if stored > MAX_ROLLUP_ROWS { stored / parts } else { self.estimate_rows(set) };
        let restriction = |id| pattern.restrictions.iter().find(|it| it.dimension == id);
        let seek_depth = order.iter().rposition(|&id| restriction(id).is_some()).map_or(0, |last| last + 1);
        let levels = (0..seek_depth).map(|index| cost::LevelStatistics {
            position: index,
            key_count: self.estimate_rows(self.sample.to_dimension_set(&order[..=index])).min(rows) as f32,
            restriction: restriction(order[index])
                .map(|it| (it.range_count as f32, self.estimate_selectivity(it) as f32)),
        });
        let (_, seek_cost, matches) = cost::estimate_seek_cost(rows as f32, levels);
        let row_cost = cost::COLUMN_READ_COST * (2 + pattern.dimensions.len() - pattern.restrictions.len()) as f32;
        Some((FIXED_COST + parts * f64::from(seek_cost + matches * row_cost)).ln())
    }
}
