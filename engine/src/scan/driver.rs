//! The scan driver: loads parts, seeks in them, and distributes the rows to a number of workers that depends on the row
//! count.
//!
//! Parts that must be read from files are loaded in small batches, so a cuboid may be much larger than the cache.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rayon::prelude::*;
use smallvec::SmallVec;

use super::cost::PartAccess;
use super::group::KeyBounds;
use super::predicate::{RowTest, covers_range};
use super::seek::{RowSpans, SeekLevel, seek_rows};
use super::worker::{ScanTarget, ScanTask, ScanWorker};
use super::{CodeSource, ExtraRows, ExtraScan, MAX_INLINE_COST, PreparedScan, ScanError, ScanResult};
use crate::column::BLOCK_ROWS;
use crate::column::dictionary::compute_hull;
use crate::cuboid::CuboidTable;
use crate::model::DimensionId;
use crate::model::manifest::Field;
use crate::storage::FetchTimeout;

/// The rows that a worker takes at a time. Fewer than a few of these are not worth waking other threads for.
const MORSEL_ROWS: usize = 16 * BLOCK_ROWS;
/// The threads are handed back after this many morsels each, so that a long scan takes turns with others.
const MORSELS_PER_ROUND: usize = 64;
/// Up to this many rows, it pays to look at their keys first, in the hope of a small array of groups.
const MAX_EXACT_BOUNDS_ROWS: usize = 4096;
/// The most rows that are read on an async thread.
const MAX_INLINE_ROWS: usize = 1 << 19;

/// The tables that are scanned together, each with the rows that its seek has found.
type ScanBatch<'a> = [(ScanTarget<'a>, RowSpans)];
type Workers<'a> = SmallVec<ScanWorker<'a>, 1>;

impl PreparedScan {
    /// Fails with an outage rather than keep a client waiting for an object store. The files are still fetched.
    pub fn run(&self, cancelled: &AtomicBool) -> Result<ScanResult, ScanError> {
        self.run_with_timeout(FetchTimeout::for_query(), cancelled)
    }

    pub(crate) fn run_with_timeout(
        &self,
        timeout: FetchTimeout,
        cancelled: &AtomicBool,
    ) -> Result<ScanResult, ScanError> {
        let (task, tests) = (self.create_task(cancelled)?, self.compile_row_tests());
        let (mut workers, mut accesses) = (Workers::new(), self.access_path.accesses.as_slice());
        self.prefetch_files(accesses, timeout)?;
        while !accesses.is_empty() {
            task.check_cancelled()?;
            let tables = self.load_batch(accesses, timeout)?;
            let seek = |(access, table)| self.seek_part(access, table, &tests);
            let batch: Vec<_> = accesses.par_iter().zip(tables).map(seek).collect();
            accesses = &accesses[batch.len()..];
            let morsels = count_batch_rows(&batch) / MORSEL_ROWS;
            let threads = if morsels < 4 { 1 } else { rayon::current_num_threads().min(morsels) };
            self.scan_batch(&task, &batch, &mut workers, threads)?;
        }
        self.merge_workers(&task, workers)
    }

    /// Runs the scan if it is small and reads no file, so that it may hold up an async thread.
    pub fn try_run_inline(&self, cancelled: &AtomicBool) -> Option<Result<ScanResult, ScanError>> {
        if self.access_path.cost >= MAX_INLINE_COST {
            return None;
        }
        let tests = self.compile_row_tests();
        let seek = |access| Some(self.seek_part(access, self.get_resident_table(access)?, &tests));
        let batch: SmallVec<_, 2> = self.access_path.accesses.iter().map(seek).collect::<Option<_>>()?;
        // The cost is an estimate, which skewed data can defeat.
        (count_batch_rows(&batch) <= MAX_INLINE_ROWS).then(|| {
            let (task, mut workers) = (self.create_task(cancelled)?, Workers::new());
            if !batch.is_empty() {
                self.scan_batch(&task, &batch, &mut workers, 1)?;
            }
            self.merge_workers(&task, workers)
        })
    }

    fn create_task<'a>(&'a self, cancelled: &'a AtomicBool) -> Result<ScanTask<'a>, ScanError> {
        let dictionaries = &self.version.contents.dictionaries;
        let measures = self.fields.iter().filter(|field| matches!(field, Field::Measure(_)));
        if measures.filter_map(|&field| dictionaries.get(field)).any(|dictionary| dictionary.has_variants()) {
            return Err(ScanError::Variants);
        }
        if self.version.has_invalid_measure(self.aggregates.iter().filter_map(|aggregate| aggregate.input.measure())) {
            return Err(ScanError::Inexact);
        }
        let aggregate_tests = self.aggregates.iter().map(|aggregate| aggregate.filter.as_ref().map(RowTest::new));
        Ok(ScanTask { scan: self, aggregate_tests: aggregate_tests.collect(), cancelled })
    }

    fn scan_batch<'a>(
        &self,
        task: &'a ScanTask,
        batch: &ScanBatch,
        workers: &mut Workers<'a>,
        threads: usize,
    ) -> Result<(), ScanError> {
        let (rows, accesses) = (count_batch_rows(batch), self.access_path.accesses.len());
        while workers.len() < threads {
            let is_small = batch.len() == accesses && rows <= MAX_EXACT_BOUNDS_ROWS;
            let bounds = if is_small { self.compute_row_bounds(batch) } else { self.compute_zone_bounds() };
            workers.push(ScanWorker::new(task, bounds, rows * accesses / batch.len()));
        }
        match &mut workers[..threads] {
            [only] => batch.iter().try_for_each(|(target, spans)| only.scan_spans(target, spans)),
            workers => scan_in_parallel(workers, batch),
        }
    }

    fn merge_workers<'a>(&self, task: &'a ScanTask, mut workers: Workers<'a>) -> Result<ScanResult, ScanError> {
        self.record_avoidable_visits();
        let mut total = workers.pop().unwrap_or_else(|| ScanWorker::new(task, self.compute_key_bounds(|_| 0..1), 0));
        workers.into_iter().try_for_each(|worker| total.merge_worker(worker))?;
        for ExtraScan { rows: ExtraRows(table), filter, aggregate_filters } in &self.extra_scans {
            let (test, rows) = (RowTest::new(filter), 0..table.row_count as u32);
            let aggregate_tests: Vec<_> = aggregate_filters.iter().map(|it| it.as_ref().map(RowTest::new)).collect();
            let (table, tests) = (Arc::clone(table), [&test].into_iter().collect());
            total.scan_spans(
                &ScanTarget { table, tests, aggregate_tests: Some(&aggregate_tests), is_removal: false },
                &[rows],
            )?;
        }
        total.finish()
    }

    /// The tests that some part leaves to be made row by row, comparisons first. That of a set comes with its position.
    fn compile_row_tests(&self) -> SmallVec<(Option<usize>, RowTest), 4> {
        let sets = self.filter.code_sets.iter().enumerate();
        let sets = sets
            .filter(|&(index, _)| self.access_path.accesses.iter().any(|access| self.needs_row_test(access, index)));
        let sets = sets.map(|(index, (dimension, set))| {
            (Some(index), RowTest::from_code_set(CodeSource::Dimension(*dimension), set))
        });
        let mut tests: SmallVec<(_, RowTest), 4> =
            sets.chain(self.filter.residual_filters.iter().map(|rest| (None, RowTest::new(rest)))).collect();
        tests.sort_by_key(|(_, test)| !test.is_vectorised());
        tests
    }

    /// Whether rows that a visit's seek finds may still be outside the filter's set at position `at`.
    fn needs_row_test(&self, access: &PartAccess, index: usize) -> bool {
        let (scan_part, (dimension, set)) = (self.get_scan_part(access), &self.filter.code_sets[index]);
        scan_part.find_sort_index(*dimension).is_none_or(|level| {
            level >= access.seek_depth as usize && !covers_range(set, scan_part.zone_map[level].clone())
        })
    }

    /// The tables of the first few of `visits`: as many as are in memory, or else one per thread.
    fn load_batch(&self, accesses: &[PartAccess], timeout: FetchTimeout) -> Result<Vec<Arc<CuboidTable>>, ScanError> {
        let contents = &self.version.contents;
        let tables: Vec<_> = accesses.iter().map_while(|access| self.get_resident_table(access)).collect();
        if !tables.is_empty() {
            return Ok(tables);
        }
        let accesses = &accesses[..accesses.len().min(rayon::current_num_threads())];
        self.prefetch_files(accesses, timeout)?;
        let load = |access| {
            self.get_scan_part(access).part.load_with_timeout(
                timeout,
                &contents.model,
                self.required_fields(access),
                &contents.dictionaries,
            )
        };
        Ok(accesses.par_iter().map(load).collect::<Result<_, _>>()?)
    }

    /// Waits for an object store on this thread, and not on those that all scans share.
    fn prefetch_files(&self, accesses: &[PartAccess], timeout: FetchTimeout) -> Result<(), ScanError> {
        let files = accesses
            .iter()
            .filter_map(|access| self.get_scan_part(access).part.get_required_file(self.required_fields(access)));
        Ok(self.version.contents.storage.prefetch_files(files, timeout)?)
    }

    fn seek_part<'a>(
        &self,
        access: &PartAccess,
        table: Arc<CuboidTable>,
        tests: &'a [(Option<usize>, RowTest)],
    ) -> (ScanTarget<'a>, RowSpans) {
        let scan_part = self.get_scan_part(access);
        let mut spans = RowSpans::new();
        let seek_columns = scan_part.part.order.iter().zip(scan_part.zone_map.iter()).take(access.seek_depth as usize);
        let level = |(&id, _): (&DimensionId, _)| SeekLevel {
            codes: &table.dimension(id).codes,
            code_set: self.filter.get_code_set(id),
        };
        let levels: SmallVec<SeekLevel, 8> = seek_columns.filter(|(_, zone)| zone.len() > 1).map(level).collect();
        seek_rows(&levels, 0..table.row_count, &mut spans);
        drop(levels);
        let tests = tests.iter().filter(|(set, _)| set.is_none_or(|index| self.needs_row_test(access, index)));
        (
            ScanTarget {
                table,
                tests: tests.map(|(_, test)| test).collect(),
                aggregate_tests: None,
                is_removal: scan_part.is_removal,
            },
            spans,
        )
    }

    fn compute_row_bounds(&self, batch: &ScanBatch) -> KeyBounds {
        self.compute_key_bounds(|dimension| {
            let of_target = batch.iter().flat_map(|(target, spans)| {
                let coded = target.table.dimension(dimension);
                spans.iter().map(|span| coded.compute_span_bounds(span.start as usize..span.end as usize))
            });
            compute_hull(of_target)
        })
    }

    fn compute_zone_bounds(&self) -> KeyBounds {
        self.compute_key_bounds(|dimension| {
            let scan_parts = self.access_path.accesses.iter().map(|access| self.get_scan_part(access));
            compute_hull(
                scan_parts
                    .filter_map(|scan_part| Some(scan_part.zone_map[scan_part.find_sort_index(dimension)?].clone())),
            )
        })
    }

    /// The bounds of the keys, given those of each dimension before the filter.
    fn compute_key_bounds(&self, of_dimension: impl Fn(DimensionId) -> Range<u32>) -> KeyBounds {
        let of_key = |key: &CodeSource| match key {
            CodeSource::Dimension(dimension) if self.extra_scans.is_empty() => {
                match (self.filter.get_code_set(*dimension), of_dimension(*dimension)) {
                    (Some(set), codes) => compute_hull(set.clip_ranges(codes)),
                    (None, codes) => codes,
                }
            }
            _ => 0..key.dictionary(&self.version).len() as u32,
        };
        self.keys.iter().map(of_key).collect()
    }

    fn record_avoidable_visits(&self) {
        let stored = self
            .access_path
            .accesses
            .iter()
            .filter(|access| (access.part_index as usize) < self.scan_parts.stored_count)
            .count();
        if stored > 1 {
            let rows = self.scan_parts.parts.iter().map(|scan_part| scan_part.part.row_count).sum();
            self.version.record_avoidable_visits(self.cuboid, stored - 1, rows);
        }
    }
}

fn count_batch_rows(batch: &ScanBatch) -> usize {
    batch.iter().flat_map(|(_, spans)| spans).map(Range::len).sum()
}

fn scan_in_parallel(workers: &mut [ScanWorker], batch: &ScanBatch) -> Result<(), ScanError> {
    let morsels: Vec<_> = batch
        .iter()
        .flat_map(|(target, spans)| split_into_morsels(spans).into_iter().map(move |m| (target, m)))
        .collect();
    morsels.chunks(MORSELS_PER_ROUND * workers.len()).try_for_each(|round| {
        let next = AtomicUsize::new(0);
        workers.par_iter_mut().try_for_each(|worker| {
            let mut claimed = std::iter::from_fn(|| round.get(next.fetch_add(1, Ordering::Relaxed)));
            claimed.try_for_each(|(target, spans)| worker.scan_spans(target, spans))
        })
    })
}

/// Divides spans into lists of about [`MORSEL_ROWS`] rows, cutting only between blocks.
fn split_into_morsels(spans: &[Range<u32>]) -> Vec<RowSpans> {
    let (mut morsels, mut rows) = (Vec::<RowSpans>::new(), MORSEL_ROWS);
    for mut span in spans.iter().cloned() {
        while !span.is_empty() {
            let end = span.end.min((span.start + 1).next_multiple_of(MORSEL_ROWS as u32));
            if rows >= MORSEL_ROWS {
                morsels.push(RowSpans::new());
                rows = 0;
            }
            rows += (end - span.start) as usize;
            morsels.last_mut().expect("one was just added").push(span.start..end);
            span.start = end;
        }
    }
    morsels
}
