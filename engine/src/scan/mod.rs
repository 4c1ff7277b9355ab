//! Executes a [`ScanRequest`] (a filter, keys and aggregates) on a cube's cuboids.
//!
//! Every cuboid that has all the dimensions that the scan reads returns the same result, so cuboid selection, part
//! pruning and seeking affect only execution time. A filtered dimension counts as read: a cuboid that has aggregated
//! over it cannot filter on it.

mod access_pattern;
mod coarsening;
pub(crate) mod cost;
mod driver;
mod group;
mod predicate;
mod removal;
mod request;
mod seek;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::Arc;

use smallvec::SmallVec;

pub use self::access_pattern::{AccessPattern, DimensionRestriction};
pub use self::request::{
    AggregateInput, CodeMapping, CodeSource, ExtraRows, ExtraScan, ScanAggregate, ScanError, ScanFilter, ScanRequest,
    ScanResult,
};

use self::cost::{AccessPath, PartAccess};
use self::predicate::Conjunction;
use crate::cube::{CubeVersion, ScanPart, ScanPartList};
use crate::cuboid::CuboidTable;
use crate::model::manifest::{CuboidId, Field};
use crate::model::{Function, MeasureId};

/// The estimated nanoseconds up to which a scan may hold up other work on its thread.
const MAX_INLINE_COST: f32 = 200_000.0;

pub struct PreparedScan {
    version: Arc<CubeVersion>,
    filter: Conjunction,
    keys: Vec<CodeSource>,
    aggregates: Vec<ScanAggregate>,
    /// The columns that the scan reads.
    fields: SmallVec<Field, 16>,
    cuboid: CuboidId,
    scan_parts: Arc<ScanPartList>,
    access_path: AccessPath,
    extra_scans: Vec<ExtraScan>,
}

impl CubeVersion {
    /// Picks the cuboid that is cheapest to scan, and the parts of it that can hold matching rows. Does no I/O.
    pub fn prepare_scan(self: &Arc<Self>, scan: ScanRequest) -> PreparedScan {
        self.prepare_cheapest_scan(self.contents.cuboid_ids().skip(1), scan)
    }

    /// With the base cuboid, whatever it costs.
    pub fn prepare_base_scan(self: &Arc<Self>, scan: ScanRequest) -> PreparedScan {
        self.prepare_cheapest_scan(std::iter::empty(), scan)
    }

    fn prepare_cheapest_scan(
        self: &Arc<Self>,
        others: impl Iterator<Item = CuboidId>,
        scan: ScanRequest,
    ) -> PreparedScan {
        let filter = Conjunction::new(self, scan.filter);
        let fields = collect_fields(self, &filter, &scan.keys, &scan.aggregates);
        let row_cost = cost::estimate_row_cost(self.model(), &scan.keys, &scan.aggregates);
        let covers = |cuboid: &CuboidId| {
            let order = &self.contents.cuboids[cuboid.index()].order;
            fields.iter().all(|field| !matches!(field, Field::Dimension(dimension) if !order.contains(dimension)))
        };
        let mut best: Option<(CuboidId, Arc<ScanPartList>, AccessPath)> = None;
        // The base cuboid comes last, when there is most likely a low cost to give up at.
        for cuboid in others.chain([CuboidId::BASE]).filter(covers) {
            let scan_parts = self.get_scan_parts(cuboid);
            let limit = best.as_ref().map_or(f32::INFINITY, |(.., access_path)| access_path.cost);
            if let Some(access_path) = AccessPath::plan_within_cost(limit, &scan_parts.parts, &filter, row_cost) {
                best = Some((cuboid, scan_parts, access_path));
            }
        }
        let (cuboid, scan_parts, access_path) = best.expect("the base cuboid has every dimension");
        let ScanRequest { keys, aggregates, .. } = scan;
        PreparedScan {
            version: self.clone(),
            filter,
            keys,
            aggregates,
            fields,
            cuboid,
            scan_parts,
            access_path,
            extra_scans: Vec::new(),
        }
    }
}

impl PreparedScan {
    pub fn with_extra_scans(self, extra_scans: Vec<ExtraScan>) -> PreparedScan {
        PreparedScan { extra_scans, ..self }
    }

    pub fn reads_base(&self) -> bool {
        self.cuboid == CuboidId::BASE
    }

    pub fn format_cuboid_name(&self) -> String {
        self.version.format_cuboid_name(self.cuboid)
    }

    /// How many stored segments can hold matching rows.
    pub fn count_matching_segments(&self) -> usize {
        let may_match = |part: &Arc<_>| self.filter.may_match(&ScanPart::new(&self.version, Arc::clone(part)));
        self.version.contents.segments.iter().filter(|segment| segment.cuboid_parts(self.cuboid).any(may_match)).count()
    }

    fn get_resident_table(&self, access: &PartAccess) -> Option<Arc<CuboidTable>> {
        self.get_scan_part(access)
            .part
            .get_resident_table(self.required_fields(access), &self.version.contents.dictionaries)
    }

    /// A seek also reads the unfiltered dimensions that it skips over.
    fn required_fields(&self, access: &PartAccess) -> impl Iterator<Item = Field> + Clone {
        let seek_fields =
            self.get_scan_part(access).part.order[..access.seek_depth as usize].iter().copied().map(Field::Dimension);
        self.fields.iter().copied().chain(seek_fields)
    }

    fn get_scan_part(&self, access: &PartAccess) -> &ScanPart {
        &self.scan_parts.parts[access.part_index as usize]
    }
}

fn collect_fields(
    version: &CubeVersion,
    filter: &Conjunction,
    keys: &[CodeSource],
    aggregates: &[ScanAggregate],
) -> SmallVec<Field, 16> {
    let mut fields: SmallVec<_, _> =
        filter.code_sets.iter().map(|&(dimension, _)| Field::Dimension(dimension)).collect();
    let mut read = |source: &CodeSource| fields.extend(source.dimensions().iter().copied().map(Field::Dimension));
    let filters =
        filter.residual_filters.iter().chain(aggregates.iter().filter_map(|aggregate| aggregate.filter.as_ref()));
    filters.for_each(|filter| filter.for_each_source(&mut read));
    keys.iter().for_each(&mut read);
    for aggregate in aggregates {
        match &aggregate.input {
            AggregateInput::Measure(measure) | AggregateInput::States(measure) => fields.push(Field::Measure(*measure)),
            AggregateInput::Codes(function, source) => {
                fields.extend(source.dimensions().iter().copied().map(Field::Dimension));
                let is_weighted = matches!(function, Function::Count | Function::Sum | Function::Variance);
                fields.extend(is_weighted.then_some(Field::Measure(MeasureId::ROWS)));
            }
        }
    }
    if let Some(effects) = version.get_removal_effects() {
        let counts =
            aggregates.iter().filter_map(|aggregate| effects[aggregate.input.measure()?.index()].get_count_measure());
        fields.extend(counts.chain([MeasureId::ROWS]).map(Field::Measure));
    }
    fields.sort_unstable();
    fields.dedup();
    fields
}
