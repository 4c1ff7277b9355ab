//! Derives cuboid files from existing cuboids, without querying PostgreSQL.

use std::cmp::Reverse;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::BuildError;
use super::loader::{is_run_full, max_writer_count};
use crate::cube::{CubeVersion, Cuboid, OpenSegment, VersionContents};
use crate::cuboid::{CuboidTable, estimate_sort_bytes, roll_up};
use crate::model::Model;
use crate::model::manifest::{CuboidId, CuboidOrigin, CuboidPlan, SegmentId};
use crate::storage::Part;

pub(super) type WrittenParts = Vec<(CuboidId, Arc<Part>)>;

pub(super) fn check_cancelled(cancelled: &AtomicBool) -> Result<(), BuildError> {
    if cancelled.load(Ordering::Relaxed) { Err(BuildError::Cancelled) } else { Ok(()) }
}

/// Writes `cuboids` for one run of the base cuboid, each rolled up from its smallest parent.
pub(super) fn write_cuboids(
    contents: &VersionContents,
    base: Arc<CuboidTable>,
    cuboids: impl Iterator<Item = CuboidId>,
    cancelled: &AtomicBool,
) -> Result<WrittenParts, BuildError> {
    let order_of = |cuboid: CuboidId| &*contents.cuboids[cuboid.index()].order;
    let mut widest_first: Vec<_> = cuboids.collect();
    widest_first.sort_by_key(|&cuboid| Reverse(order_of(cuboid).len()));
    let (mut parent_tables, mut written) = (Vec::<(CuboidId, Arc<CuboidTable>)>::new(), WrittenParts::new());
    for cuboid in widest_first {
        check_cancelled(cancelled)?;
        let order = order_of(cuboid);
        let parents = parent_tables.iter().filter(|(parent, _)| order.iter().all(|id| order_of(*parent).contains(id)));
        let parent = parents.map(|(_, table)| table).min_by_key(|table| table.row_count).unwrap_or(&base);
        let table =
            if cuboid == CuboidId::BASE { base.clone() } else { Arc::new(roll_up(&contents.model, &[parent], order)) };
        written.push((cuboid, Arc::new(Part::write(&contents.storage, &contents.model, table.clone(), order)?)));
        if table.row_count <= base.row_count / 2 {
            parent_tables.push((cuboid, table));
        }
    }
    written.sort_by_key(|&(cuboid, _)| cuboid);
    Ok(written)
}

/// The base cuboid, those that the model declares, and `others`. Of two with one sort order the first stays.
pub(super) fn merge_declared_cuboids(
    model: &Model,
    base: CuboidPlan,
    others: impl IntoIterator<Item = CuboidPlan>,
) -> Vec<CuboidPlan> {
    let declared = model.design.list_sort_orders(model.declared_ids().count()).into_iter();
    let declared =
        declared.map(|order| CuboidPlan { order: model.with_matched_flags(&order), origin: CuboidOrigin::Declared });
    let mut seen = foldhash::HashSet::default();
    [base].into_iter().chain(declared).chain(others).filter(|plan| seen.insert(plan.order.clone())).collect()
}

/// Gives every segment those of `plans` that it lacks, rolled up from its base cuboid.
pub(super) fn add_cuboids(
    contents: &mut VersionContents,
    plans: &[CuboidPlan],
    cancelled: &AtomicBool,
) -> Result<(), BuildError> {
    let existing_count = contents.cuboids.len();
    for plan in plans {
        if contents.cuboids.iter().all(|cuboid| *cuboid.order != *plan.order) {
            contents.cuboids.push(Cuboid::new(plan.clone()));
        }
    }
    if contents.cuboids.len() == existing_count {
        return Ok(());
    }
    let extend = |segment: &Arc<OpenSegment>| {
        let mut parts = segment.parts.clone();
        for base in segment.cuboid_parts(CuboidId::BASE) {
            let _reservation = contents
                .storage
                .memory
                .reserve_for_sort(estimate_sort_bytes(base.row_count, contents.estimate_part_bytes(base)));
            parts.extend(write_cuboids(
                contents,
                contents.load_part(base)?,
                contents.cuboid_ids().skip(existing_count),
                cancelled,
            )?);
        }
        Ok(OpenSegment::new(&contents.model, segment.description.range, segment.description.row_count, parts))
    };
    // Threads of its own, because the pool that scans use would be held up for seconds.
    let batches = contents.segments.chunks(contents.segments.len().div_ceil(max_writer_count()).max(1));
    let segments: Result<Vec<_>, BuildError> = thread::scope(|scope| {
        let threads: Vec<_> =
            batches.map(|batch| scope.spawn(|| batch.iter().map(extend).collect::<Vec<_>>())).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    });
    contents.segments = segments?;
    Ok(())
}

impl CubeVersion {
    /// Its cuboids, with those that `model` declares in place of those that were declared. Only the design may differ.
    pub fn plan_cuboids(&self, model: &Model) -> Vec<CuboidPlan> {
        let mut own = self.cuboids();
        let base = own.next().expect("every build has a base cuboid");
        merge_declared_cuboids(model, base, own.filter(|cuboid| cuboid.origin != CuboidOrigin::Declared))
    }

    /// The version with just these cuboids, which is this one if it has them. They include its base cuboid.
    pub fn with_cuboids(
        self: &Arc<Self>,
        target_cuboids: &[CuboidPlan],
        cancelled: &AtomicBool,
    ) -> Result<Arc<CubeVersion>, BuildError> {
        let mut contents = VersionContents { cuboids: Vec::new(), ..self.contents.clone() };
        // What each cuboid that stays is numbered from now on.
        let mut ids = Vec::new();
        for cuboid in &self.contents.cuboids {
            let plan = target_cuboids.iter().find(|plan| *plan.order == *cuboid.order);
            ids.push(plan.map(|_| CuboidId(contents.cuboids.len() as u16)));
            contents.cuboids.extend(plan.map(|plan| cuboid.with_origin(plan.origin)));
        }
        if ids.contains(&None) {
            for segment in &mut contents.segments {
                let parts =
                    segment.parts.iter().filter_map(|(id, part)| Some((ids[id.index()]?, part.clone()))).collect();
                *segment =
                    OpenSegment::new(&contents.model, segment.description.range, segment.description.row_count, parts);
            }
        }
        add_cuboids(&mut contents, target_cuboids, cancelled)?;
        contents.storage.sync()?;
        let version = CubeVersion::new(contents);
        Ok(if version.cuboids().eq(self.cuboids()) { self.clone() } else { version })
    }

    /// Replaces `segments` by one, whose range is the hull of theirs.
    pub fn merge_segments(
        &self,
        segments: &[SegmentId],
        cancelled: &AtomicBool,
    ) -> Result<Arc<CubeVersion>, BuildError> {
        let mut contents = self.contents.without_segments(segments);
        let merged: Vec<_> = self.contents.segments.iter().filter(|s| segments.contains(&s.description.id)).collect();
        let Some(range) = merged.iter().map(|segment| segment.description.range).reduce(|a, b| a.hull(b)) else {
            return Ok(CubeVersion::new(contents));
        };
        let mut written = WrittenParts::new();
        for cuboid in contents.cuboid_ids() {
            let order = &contents.cuboids[cuboid.index()].order;
            for run in split_into_runs(&contents, merged.iter().flat_map(|segment| segment.cuboid_parts(cuboid))) {
                check_cancelled(cancelled)?;
                let _reservation =
                    contents.storage.memory.reserve_for_sort(estimate_sort_bytes(run.row_count, run.size_bytes));
                let part =
                    Part::write(&contents.storage, &contents.model, contents.roll_up_parts(&run.parts, order)?, order)?;
                written.push((cuboid, Arc::new(part)));
            }
        }
        let rows = merged.iter().map(|segment| segment.description.row_count).sum();
        contents.segments.push(OpenSegment::new(&contents.model, range, rows, written));
        contents.storage.sync()?;
        Ok(CubeVersion::new(contents))
    }
}

struct SortRun {
    parts: Vec<Arc<Part>>,
    row_count: usize,
    size_bytes: usize,
}

/// Divides parts into lists that are each small enough to sort at once.
fn split_into_runs<'a>(contents: &VersionContents, parts: impl Iterator<Item = &'a Arc<Part>>) -> Vec<SortRun> {
    let mut runs: Vec<SortRun> = Vec::new();
    for part in parts.cloned() {
        let (rows, bytes) = (part.row_count, contents.estimate_part_bytes(&part));
        match runs.last_mut() {
            Some(run) if !is_run_full(&contents.storage.memory, run.row_count + rows, run.size_bytes + bytes) => {
                (run.row_count, run.size_bytes) = (run.row_count + rows, run.size_bytes + bytes);
                run.parts.push(part);
            }
            _ => runs.push(SortRun { parts: vec![part], row_count: rows, size_bytes: bytes }),
        }
    }
    runs
}
