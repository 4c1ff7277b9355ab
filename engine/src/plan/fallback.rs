//! The plans that are tried once a statement has missed: one that assumes bounds of a measure, and one that leaves the
//! smaller fact tables to the upstream.
//!
//! The second keeps a new cube from turning hits into misses: a query that joins `customer` upstream must go on doing so
//! after `customer` has become the fact table of a cube.

use super::{CubePlanner, Plan, PlanContext};
use crate::miss::Miss;

/// Each costs up to two more plannings.
const MAX_UPSTREAM_TABLES: usize = 6;

/// What a planning may do that a strict one may not.
#[derive(Default)]
pub struct Relaxation {
    pub assumes_bounds: bool,
    /// The fact tables that are read upstream, as if they had no cube.
    pub upstream_oids: Vec<u32>,
}

impl CubePlanner {
    /// `plan` plans the statement that has missed with `miss`.
    pub(super) fn plan_fallback(
        &self,
        miss: &Miss,
        context: &PlanContext,
        plan: impl Fn(&Relaxation) -> Result<Plan, Miss>,
    ) -> Option<Result<Plan, Miss>> {
        let try_plan =
            |relaxation| Some(plan(&relaxation)).filter(|it| matches!(it, Ok(_) | Err(Miss::UnknownName(_))));
        let plan_without = |oids: &[u32]| try_plan(Relaxation { assumes_bounds: false, upstream_oids: oids.to_vec() });
        let with_bounds = matches!(miss, Miss::MissingDimension { .. })
            .then(|| try_plan(Relaxation { assumes_bounds: true, upstream_oids: Vec::new() }));
        with_bounds.flatten().or_else(|| {
            let mut oids = self.list_smaller_fact_tables(context);
            let mut best = (!oids.is_empty()).then(|| plan_without(&oids))??;
            for index in (0..oids.len()).rev() {
                let fewer = [&oids[..index], &oids[index + 1..]].concat();
                if let Some(Some(Ok(plan))) = (!fewer.is_empty()).then(|| plan_without(&fewer)) {
                    (best, oids) = (Ok(plan), fewer);
                }
            }
            Some(best)
        })
    }

    /// The fact tables of a statement except its largest, the smallest first.
    fn list_smaller_fact_tables(&self, context: &PlanContext) -> Vec<u32> {
        let accesses = self.catalog.list_accesses(context.tables.iter().map(|&(_, oid)| oid));
        let count_rows = |oid| {
            let cubes = self.bound_cubes.iter().filter(|cube| cube.model.tables[0].oid == oid);
            Some((cubes.map(|cube| cube.statistics.fact_row_count).max()?, oid))
        };
        let mut tables: Vec<_> = accesses.iter().filter_map(|access| count_rows(access.oid)).collect();
        tables.sort_unstable();
        tables.dedup();
        tables.pop();
        tables.into_iter().take(MAX_UPSTREAM_TABLES).map(|(_, oid)| oid).collect()
    }
}
