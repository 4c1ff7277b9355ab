//! Splits, merges and expires segments.
//!
//! A refresh is cheaper with small segments where writes occur, and a query is cheaper with few segments. So an
//! invalidated range is split out of its segment, and small segments are merged once they no longer receive writes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{SystemTime, UNIX_EPOCH};

use cubegate_engine::build::BuildError;
use cubegate_engine::cube::CubeVersion;
use cubegate_engine::model::manifest::{Segment, SegmentId};
use cubegate_engine::model::partition::PartitionRange;
use cubegate_engine::value::{EPOCH_SECONDS, Type};

use super::Job;
use crate::error::PgError;
use crate::registry::cube::{Cube, LoadedBuild};
use crate::util::task;

/// A smaller segment is as quick to read whole as in part.
const MIN_ROWS_TO_SPLIT: u64 = 2048;
/// How many segments of about one size make one of the next.
const SEGMENTS_PER_TIER: usize = 4;
/// Tiers grow to this fraction of the rows, which is what a full build gives each segment.
const FULL_BUILD_SEGMENTS: u64 = 32;
/// Past this many, the two neighbours most alike in size are merged whatever their tier. Adding a small one to a large one
/// each time would rewrite the large one again and again.
const MAX_SEGMENTS: usize = 48;

/// The ranges that take the place of a touched segment. Above the newest rows there is always an open, empty one.
pub fn split_segment(segment: &Segment, invalidated_ranges: &[PartitionRange]) -> Vec<PartitionRange> {
    let whole = segment.range;
    let parts = invalidated_ranges.iter().map(|range| range.intersection(whole)).filter(|part| part.has_positions());
    let Some(hot) = parts.reduce(PartitionRange::hull).filter(|_| !whole.includes_null) else { return vec![whole] };
    let is_large = segment.row_count >= MIN_ROWS_TO_SPLIT;
    let low = if is_large { hot.low } else { whole.low };
    let high = if is_large || whole.high == i64::MAX { hot.high } else { whole.high };
    let below = (low > whole.low).then(|| PartitionRange::between(whole.low, low - 1));
    let above = (high < whole.high).then(|| PartitionRange::between(high + 1, whole.high));
    below.into_iter().chain([PartitionRange::between(low, high)]).chain(above).collect()
}

/// The neighbours that are worth merging next.
pub fn find_mergeable_segments(build: &LoadedBuild) -> Option<Vec<SegmentId>> {
    select_merge_run(&build.ordered_segments(), &build.hot_ranges)
        .map(|run| run.iter().map(|segment| segment.id).collect())
}

fn select_merge_run<'a>(segments: &'a [&'a Segment], hot: &[PartitionRange]) -> Option<&'a [&'a Segment]> {
    let rows = |run: &[&Segment]| run.iter().map(|segment| segment.row_count).sum::<u64>();
    let is_cold = |it: &&Segment| it.range.high < i64::MAX && !hot.iter().any(|range| range.overlaps(it.range));
    let runs = |length| segments.windows(length).filter(|run| run.iter().all(is_cold));
    let is_tier = |run: &&[&Segment]| {
        rows(run) <= rows(segments) / FULL_BUILD_SEGMENTS
            && run.iter().all(|segment| 2 * segment.row_count <= rows(run))
    };
    let pair = || {
        runs(2)
            .filter(|run| segments.len() > MAX_SEGMENTS && rows(run) <= rows(segments) / 16)
            .min_by_key(|run| (rows(run) / run[0].row_count.min(run[1].row_count).max(1), rows(run)))
    };
    runs(SEGMENTS_PER_TIER).filter(is_tier).min_by_key(|run| rows(run)).or_else(pair)
}

pub async fn compact_segments(job: &Job) -> Result<Option<LoadedBuild>, PgError> {
    let Some(mut build) = job.cube()?.build.clone() else { return Ok(None) };
    while let Some(run) = find_mergeable_segments(&build) {
        build = merge_segments(job, build, run).await?;
    }
    Ok(Some(build))
}

pub async fn merge_range(job: &Job, range: PartitionRange) -> Result<Option<LoadedBuild>, PgError> {
    let Some(build) = job.cube()?.build.clone() else { return Ok(None) };
    let is_open_end = |segment: &Segment| segment.row_count == 0 && segment.range.high == i64::MAX;
    let within =
        build.ordered_segments().into_iter().filter(|segment| segment.range.overlaps(range) && !is_open_end(segment));
    let run: Vec<SegmentId> = within.map(|segment| segment.id).collect();
    if run.len() < 2 { Ok(None) } else { merge_segments(job, build, run).await.map(Some) }
}

async fn merge_segments(job: &Job, build: LoadedBuild, run: Vec<SegmentId>) -> Result<LoadedBuild, PgError> {
    job.set_stage("merging segments");
    job.transform_build(build, move |version, stopped| version.merge_segments(&run, stopped)).await
}

impl Job {
    /// Makes another version from the stored files alone, off the async threads.
    pub(super) async fn transform_build(
        &self,
        build: LoadedBuild,
        work: impl FnOnce(&Arc<CubeVersion>, &AtomicBool) -> Result<Arc<CubeVersion>, BuildError> + Send + 'static,
    ) -> Result<LoadedBuild, PgError> {
        let version = Arc::clone(&build.version);
        let result = task::run_blocking(move |is_stopped| work(&version, is_stopped)).await?;
        if let Err(BuildError::Storage(error)) = &result {
            self.registry.report_corruption(&build.version, error);
        }
        Ok(LoadedBuild { version: result?, ..build })
    }
}

/// The position below which rows are past retention. It counts back from the newest row, or from now if earlier.
pub fn compute_retention_cutoff(cube: &Cube) -> Option<i64> {
    let span = cube.options.retention.as_ref()?.span;
    let last = cube.build.as_ref()?.ordered_segments().into_iter().rfind(|segment| segment.row_count > 0)?.range;
    let newest = if last.high == i64::MAX { last.low } else { last.high };
    let seconds = SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs() as i64 - EPOCH_SECONDS;
    let now = match cube.model().partition.as_ref()?.ty {
        Type::Date => seconds / 86_400,
        Type::Timestamp | Type::Timestamptz => seconds * 1_000_000,
        _ => i64::MAX,
    };
    Some(newest.min(now).saturating_sub(span))
}

pub fn find_expired_segments(cube: &Cube) -> Vec<&Segment> {
    let Some((build, cutoff)) = cube.build.as_ref().zip(compute_retention_cutoff(cube)) else { return Vec::new() };
    build.ordered_segments().into_iter().take_while(|segment| segment.range.high < cutoff).collect()
}

pub fn drop_expired_segments(cube: &Cube) -> Option<LoadedBuild> {
    let (build, segments) = (cube.build.as_ref()?, find_expired_segments(cube));
    let ids: Vec<SegmentId> = segments.iter().map(|segment| segment.id).collect();
    let expired_rows = build.expired_rows + segments.iter().map(|segment| segment.row_count).sum::<u64>();
    Some(LoadedBuild { version: build.version.without_segments(&ids), expired_rows, ..build.clone() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new_segment(low: i64, high: i64, rows: u64) -> Segment {
        Segment {
            id: SegmentId(low),
            range: PartitionRange::between(low, high),
            row_count: rows,
            unmatched_lookups: Vec::new(),
            files: Vec::new(),
        }
    }

    #[test]
    fn only_a_large_segment_is_split_at_an_invalidated_range() {
        let cuts = |segment| {
            split_segment(&segment, &[PartitionRange::between(4, 5)])
                .iter()
                .map(|it| (it.low, it.high))
                .collect::<Vec<_>>()
        };
        assert_eq!(cuts(new_segment(0, 9, 10_000)), [(0, 3), (4, 5), (6, 9)]);
        assert_eq!(cuts(new_segment(0, 9, 10)), [(0, 9)]);
        assert_eq!(cuts(new_segment(0, i64::MAX, 0)), [(0, 5), (6, i64::MAX)]);
    }

    #[test]
    fn appends_leave_few_segments_and_are_merged_few_times() {
        const BATCHES: u64 = 5000;
        let mut segments: Vec<Segment> = (0..32).map(|index| new_segment(index, index, 200_000)).collect();
        let mut merged_rows = 0;
        for index in 32..32 + BATCHES as i64 {
            segments.push(new_segment(index, index, 1000));
            while let Some(run) =
                select_merge_run(&segments.iter().collect::<Vec<_>>(), &[PartitionRange::between(index, index)])
            {
                let merged = new_segment(
                    run[0].range.low,
                    run[run.len() - 1].range.high,
                    run.iter().map(|it| it.row_count).sum(),
                );
                merged_rows += merged.row_count;
                segments.retain(|segment| !segment.range.overlaps(merged.range));
                segments.push(merged);
                segments.sort_by_key(|segment| segment.range.low);
            }
            assert!(segments.len() <= MAX_SEGMENTS, "{} segments", segments.len());
        }
        assert!(merged_rows < 20 * BATCHES * 1000, "{merged_rows} rows merged");
    }
}
