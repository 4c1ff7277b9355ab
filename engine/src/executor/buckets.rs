//! Executes the parts of a plan that read a grain: checks that expressions are constant on each bucket, and compares the
//! subject with a value.
//!
//! Such a value is a *boundary*. One that lies inside a bucket splits it into *slices*. The stored rows of a split bucket
//! are not scanned. Instead each slice is read upstream, and scanned with the comparisons replaced by their results.

use std::ops::{Bound, Range};
use std::sync::Arc;

use super::filter::{LeafFilters, ResolvedLeaf};
use super::{ExecutionContext, QueryExecution};
use crate::column::dictionary::CodeSet;
use crate::cube::CubeVersion;
use crate::miss::Miss;
use crate::model::CubeId;
use crate::model::condition::{Condition, ValueTest};
use crate::model::grain::{Grain, GrainSeconds, to_finite_position, to_position};
use crate::plan::{BucketCheck, Predicate};
use crate::scan::{CodeSource, ExtraRows, ScanFilter, ScanRequest};
use crate::value::{Type, Value};

/// Each slice is one more range for the warehouse to read.
const MAX_BOUNDARIES: usize = 64;

pub(super) const UNALIGNED_RANGE: Miss =
    Miss::Declined("a range ends inside a bucket of a grain, and that bucket cannot be read upstream");

/// A comparison of a grain's subject with a value.
#[derive(Clone)]
pub struct BoundaryTest {
    grain: Arc<Grain>,
    /// The least position on the later side.
    boundary: i128,
    passes_later_side: bool,
}

/// The slices of one cube that a statement needs.
pub struct SliceRequest {
    pub cube: CubeId,
    /// Its subject is a column of the fact table.
    pub grain: Arc<Grain>,
    /// In ascending order. Those whose rows cannot pass any filter are left out.
    pub slices: Vec<Range<i64>>,
    boundaries: Vec<i64>,
}

/// The rows of a [`SliceRequest`], each table with the index of its slice.
pub struct SliceRows {
    pub request: SliceRequest,
    pub tables: Vec<(usize, ExtraRows)>,
}

/// Tables of slices, each with the filters of its leaves.
type SliceScans = Vec<(ExtraRows, LeafFilters)>;

impl BoundaryTest {
    /// `test` is of the subject.
    pub(super) fn resolve_leaf(grain: &Arc<Grain>, test: &ValueTest) -> Option<ResolvedLeaf> {
        let (value, offset, passes_later_side) = match test {
            ValueTest::OneOf(values) if values.is_empty() => return Some(ResolvedLeaf::Constant(false)),
            ValueTest::Range(Bound::Included(value), Bound::Unbounded) => (value, 0, true),
            ValueTest::Range(Bound::Excluded(value), Bound::Unbounded) => (value, 1, true),
            ValueTest::Range(Bound::Unbounded, Bound::Excluded(value)) => (value, 0, false),
            ValueTest::Range(Bound::Unbounded, Bound::Included(value)) => (value, 1, false),
            _ => return None,
        };
        let boundary = grain.round_up(to_position(value)? + offset);
        Some(ResolvedLeaf::Boundary(BoundaryTest { grain: Arc::clone(grain), boundary, passes_later_side }))
    }

    /// The boundary, if it splits a bucket.
    fn get_split_position(&self) -> Option<i64> {
        to_finite_position(self.boundary).filter(|&position| self.grain.find_bucket(position).start != position)
    }

    fn passes(&self, position: i64) -> bool {
        (i128::from(position) >= self.boundary) == self.passes_later_side
    }

    /// The buckets all of whose values pass, or with `includes_split` those in which any value does.
    pub(super) fn build_filter(&self, version: &CubeVersion, includes_split: bool) -> ScanFilter {
        let (dictionary, mut position) = (version.dictionary(self.grain.dimension), self.boundary);
        if let Some(split) = self.get_split_position().filter(|_| includes_split == self.passes_later_side) {
            position = self.grain.find_bucket(split).start.into();
        }
        let first_later = dictionary.values().partition_point(|value| to_position(value) < Some(position)) as u32 + 1;
        let codes = if self.passes_later_side { first_later..dictionary.len() as u32 } else { 1..first_later };
        ScanFilter::In(CodeSource::Dimension(self.grain.dimension), CodeSet::from_ranges([codes]))
    }

    pub(super) fn to_condition(&self) -> Condition {
        let Some(position) = to_finite_position(self.boundary) else { return Condition::All(Vec::new()) };
        let test = match self.passes_later_side {
            true => ValueTest::Range(
                Bound::Included(Value::Timestamp(self.grain.find_bucket(position).start)),
                Bound::Unbounded,
            ),
            false => ValueTest::Range(Bound::Unbounded, Bound::Excluded(Value::Timestamp(position))),
        };
        Condition::Bucket(Arc::clone(&self.grain), test)
    }
}

/// The codes of the buckets that have any of `positions`.
fn find_bucket_codes(version: &CubeVersion, grain: &Grain, positions: impl IntoIterator<Item = i64>) -> CodeSet {
    let values = version.dictionary(grain.dimension).values();
    let find_code = |position| {
        let start = Some(grain.find_bucket(position).start.into());
        values.binary_search_by_key(&start, to_position).ok().map(|index| index as u32 + 1..index as u32 + 2)
    };
    CodeSet::from_ranges(positions.into_iter().filter_map(find_code))
}

/// False only if no row at `position` passes.
fn may_pass(predicate: &Predicate, leaves: &[Option<ResolvedLeaf>], grain: &Grain, position: i64) -> bool {
    match predicate {
        Predicate::All(terms) => terms.iter().all(|term| may_pass(term, leaves, grain, position)),
        Predicate::Any(terms) => terms.iter().any(|term| may_pass(term, leaves, grain, position)),
        Predicate::Leaf(leaf) if let Some(ResolvedLeaf::Boundary(test)) = &leaves[*leaf] => {
            test.grain.dimension != grain.dimension || test.passes(position)
        }
        _ => true,
    }
}

impl<U: ExecutionContext + Send> QueryExecution<'_, U> {
    fn list_boundary_tests(&self, index: usize) -> impl Iterator<Item = &BoundaryTest> {
        self.resolved_leaves[index]
            .iter()
            .filter_map(|leaf| if let Some(ResolvedLeaf::Boundary(test)) = leaf { Some(test) } else { None })
    }

    /// The tests of the scan node at `index` that split a bucket which `version` has, each with its boundary.
    fn list_splitting_tests<'s>(
        &'s self,
        index: usize,
        version: &'s CubeVersion,
    ) -> impl Iterator<Item = (&'s BoundaryTest, i64)> {
        let splits = self.list_boundary_tests(index).filter_map(|test| Some((test, test.get_split_position()?)));
        splits.filter(|(test, position)| !find_bucket_codes(version, &test.grain, [*position]).is_empty())
    }

    /// What has to be passed to [`QueryExecution::add_slices`] before the plan is executed. `versions` is by scan node.
    pub fn list_slice_requests(&self, versions: &[Arc<CubeVersion>]) -> Result<Vec<SliceRequest>, Miss> {
        let (nodes, mut requests) = (&self.plan.scan_nodes, Vec::<SliceRequest>::new());
        for (index, version) in versions.iter().enumerate() {
            let cube = nodes[index].cube;
            let split =
                self.list_splitting_tests(index, version).next().filter(|_| requests.iter().all(|it| it.cube != cube));
            let Some((BoundaryTest { grain, .. }, _)) = split else { continue };
            let indexes = || (0..nodes.len()).filter(|&other| nodes[other].cube == cube);
            let tests = indexes().flat_map(|other| self.list_boundary_tests(other)).filter(|test| test.grain == *grain);
            let mut boundaries: Vec<_> = tests.filter_map(BoundaryTest::get_split_position).collect();
            boundaries.sort_unstable();
            boundaries.dedup();
            if grain.fact_column.is_none() || boundaries.len() > MAX_BOUNDARIES {
                return Err(UNALIGNED_RANGE);
            }
            let mut slices = Vec::new();
            for within in boundaries.chunk_by(|a, b| grain.find_bucket(*a).contains(b)) {
                let bucket = grain.find_bucket(within[0]);
                slices.extend(
                    [&[bucket.start], within, &[bucket.end]].concat().array_windows().map(|&[start, end]| start..end),
                );
            }
            slices.retain(|slice| {
                let mut readers =
                    indexes().filter(|&other| self.list_boundary_tests(other).any(|test| test.grain == *grain));
                readers.any(|other| may_pass(&nodes[other].filter, &self.resolved_leaves[other], grain, slice.start))
            });
            requests.push(SliceRequest { cube, grain: Arc::clone(grain), slices, boundaries });
        }
        Ok(requests)
    }

    /// `rows` are of the same snapshot as the version that the cube's scan nodes will get.
    pub fn add_slices(&mut self, rows: SliceRows) {
        self.slices.push(rows);
    }

    /// For the scan node at `index`, a filter that leaves out the split buckets, and the tables that replace them.
    pub(super) fn plan_slices(
        &self,
        index: usize,
        version: &CubeVersion,
        leaves: &LeafFilters,
    ) -> Result<Option<(ScanFilter, SliceScans)>, Miss> {
        let node = &self.plan.scan_nodes[index];
        let rows = self.slices.iter().find(|rows| {
            rows.request.cube == node.cube
                && self.list_boundary_tests(index).any(|test| test.grain == rows.request.grain)
        });
        let is_read = |(test, position): (&BoundaryTest, i64)| {
            rows.is_some_and(|rows| test.grain == rows.request.grain && rows.request.boundaries.contains(&position))
        };
        if !self.list_splitting_tests(index, version).all(is_read) || (rows.is_some() && node.top_n_limit.is_some()) {
            return Err(UNALIGNED_RANGE);
        }
        let Some(SliceRows { request: SliceRequest { grain, slices, boundaries, .. }, tables }) = rows else {
            return Ok(None);
        };
        let split_codes = find_bucket_codes(version, grain, boundaries.iter().copied());
        let whole_codes = split_codes.complement(version.dictionary(grain.dimension).len());
        let plan_table = |(slice, table): &(usize, ExtraRows)| {
            let results = self.resolved_leaves[index].iter().map(|leaf| match leaf {
                Some(ResolvedLeaf::Boundary(test)) if test.grain == *grain => Some(test.passes(slices[*slice].start)),
                _ => None,
            });
            (table.clone(), leaves.with_results(results))
        };
        Ok(Some((
            ScanFilter::In(CodeSource::Dimension(grain.dimension), whole_codes),
            tables.iter().map(plan_table).collect(),
        )))
    }

    /// Fails unless the expressions of the scan node at `index` are constant on each bucket that it may read.
    pub(super) async fn check_buckets(&mut self, index: usize, version: &Arc<CubeVersion>) -> Result<(), U::Error> {
        for check in &self.plan.scan_nodes[index].bucket_checks {
            let results = self.resolve_source(index, &check.condition, version, None).await?.source;
            let Some(code) = results.dictionary(version).find_code(&Value::Bool(false)) else { continue };
            let failing = ScanFilter::In(results, CodeSet::from_codes([code]));
            let filter = ScanFilter::All(
                self.build_visibility_filter(index, version, true, None)?.into_iter().chain([failing]).collect(),
            );
            let keys = vec![CodeSource::Dimension(check.grain.dimension)];
            let scan = version.prepare_scan(ScanRequest { filter, keys, aggregates: Vec::new() });
            if self.context.run_scan(version, scan).await?.group_count > 0 {
                return Err(build_coarse_grain_miss(version, check).into());
            }
        }
        Ok(())
    }
}

fn build_coarse_grain_miss(version: &CubeVersion, check: &BucketCheck) -> Miss {
    let widths = [check.sufficient_width.0, num_integer::gcd(check.sufficient_width.0, 60)];
    let subject_sql = &check.grain.subject_sql;
    let column = match widths.into_iter().find(|&seconds| seconds < check.grain.estimate_seconds()) {
        _ if check.grain.subject_type == Type::Date => subject_sql.clone(),
        Some(seconds) => format!("{subject_sql} GRAIN '{}'", GrainSeconds(seconds)),
        None => return Miss::ExactTime(subject_sql.clone()),
    };
    let miss = Miss::MissingDimension { cube: version.model().name.clone(), column, ranking: None, fix: None };
    let fix = miss.format_alter_statement();
    miss.with_fix(fix)
}
