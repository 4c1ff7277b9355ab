//! Rolls up a small cuboid across segments, so that a query reads one table instead of dozens.
//!
//! A rollup covers an exact set of parts, and a version may use it only if it contains all of them: a part cannot be
//! removed from a merged sum. Versions of a cube share their rollups, so a rollup of the unchanged segments stays valid
//! while the last segment is rebuilt repeatedly. Rollups exist only in memory, and no query result depends on them.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::CubeVersion;
use crate::cuboid::estimate_sort_bytes;
use crate::memory::MemoryPoolKind;
use crate::model::manifest::CuboidId;
use crate::storage::{Part, StorageError};

/// A cuboid with more rows than this, in all its parts, is not rolled up.
pub const MAX_ROWS: usize = 6 << 20;
/// One for all the segments, and one for those that writes have left alone.
const MAX_CACHED_ROLLUPS: usize = 2;
/// A rollup is made once scans have visited one avoidable part for this many of the rows that it would read.
const ROWS_PER_VISIT: u64 = 512;

#[derive(Default)]
pub struct RollupCache {
    /// The most recently chosen first.
    entries: Mutex<Vec<Rollup>>,
    generation: AtomicU64,
    avoidable_visits: AtomicU64,
    is_building: AtomicBool,
}

struct Rollup {
    /// Weak, so that a rollup does not keep the files of replaced segments on disk.
    covered_parts: Vec<Weak<Part>>,
    part: Arc<Part>,
}

impl RollupCache {
    /// Moves whenever a rollup is added.
    pub fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    /// `parts`, with as many of them as possible replaced by one rollup.
    pub fn substitute_rollup(&self, mut parts: Vec<Arc<Part>>) -> Vec<Arc<Part>> {
        let present: HashSet<_> = parts.iter().map(Arc::as_ptr).collect();
        let mut entries = self.entries.lock();
        entries.retain(|rollup| rollup.covered_parts.iter().all(|part| part.strong_count() > 0));
        let usable = (0..entries.len())
            .filter(|&index| entries[index].covered_parts.iter().all(|part| present.contains(&part.as_ptr())));
        if let Some(best) = usable.max_by_key(|&index| entries[index].covered_parts.len()) {
            entries[..=best].rotate_right(1);
            let covered: HashSet<_> = entries[0].covered_parts.iter().map(Weak::as_ptr).collect();
            parts.retain(|part| !covered.contains(&Arc::as_ptr(part)));
            parts.insert(0, entries[0].part.clone());
        }
        parts
    }

    fn add(&self, rollup: Rollup) {
        let mut entries = self.entries.lock();
        entries.insert(0, rollup);
        entries.truncate(MAX_CACHED_ROLLUPS);
        self.generation.fetch_add(1, Relaxed);
    }
}

impl CubeVersion {
    /// Rolls up the small cuboids and reads as much of the others as the cache has room for, smallest first.
    ///
    /// A damaged file is left for the scan that needs it to report. An outage ends the warming.
    pub fn warm_cache(&self) {
        let contents = &self.contents;
        let mut cuboids: Vec<_> = contents.cuboid_ids().collect();
        cuboids.sort_by_cached_key(|&cuboid| contents.parts(cuboid).map(|part| part.row_count).sum::<usize>());
        for cuboid in cuboids {
            if self.warm_cuboid(cuboid).is_err_and(|error| error.is_transient()) {
                return;
            }
        }
    }

    fn warm_cuboid(&self, cuboid: CuboidId) -> Result<(), StorageError> {
        let (contents, memory) = (&self.contents, self.memory());
        self.refresh_rollup(cuboid)?;
        let scan_parts = self.get_scan_parts(cuboid);
        let stored = || scan_parts.parts.iter().map(|scan_part| &scan_part.part).filter(|part| part.file.is_some());
        if memory.has_free_capacity(stored().map(|part| contents.estimate_part_bytes(part)).sum()) {
            contents.prefetch_parts(stored())?;
        }
        let mut fitting = stored().filter(|part| memory.has_free_capacity(contents.estimate_part_bytes(part)));
        fitting.try_for_each(|part| contents.load_part(part).map(drop))
    }

    /// Counts the parts that a scan would not have visited given a rollup, and starts on one when that would pay.
    pub(crate) fn record_avoidable_visits(self: &Arc<Self>, cuboid: CuboidId, visits: usize, rows: usize) {
        let rollups = &self.contents.cuboids[cuboid.index()].rollups;
        let total = rollups.avoidable_visits.fetch_add(visits as u64, Relaxed) + visits as u64;
        if rows <= MAX_ROWS && total * ROWS_PER_VISIT >= rows as u64 && !rollups.is_building.load(Relaxed) {
            rollups.avoidable_visits.store(0, Relaxed);
            let version = self.clone();
            // Not on the pool that scans use, where it would hold them up.
            std::thread::spawn(move || drop(version.refresh_rollup(cuboid)));
        }
    }

    fn refresh_rollup(&self, cuboid: CuboidId) -> Result<(), StorageError> {
        let rollups = &self.contents.cuboids[cuboid.index()].rollups;
        if rollups.is_building.swap(true, Relaxed) {
            return Ok(());
        }
        let rollup = self.build_rollup(cuboid).map(|rollup| rollup.into_iter().for_each(|rollup| rollups.add(rollup)));
        rollups.is_building.store(false, Relaxed);
        rollup
    }

    fn build_rollup(&self, id: CuboidId) -> Result<Option<Rollup>, StorageError> {
        let (contents, cuboid) = (&self.contents, &self.contents.cuboids[id.index()]);
        let inputs = cuboid.rollups.substitute_rollup(contents.parts(id).cloned().collect());
        let rows: usize = inputs.iter().map(|part| part.row_count).sum();
        let bytes = inputs.iter().map(|part| contents.estimate_part_bytes(part)).sum();
        let (memory, sort_bytes) = (&contents.storage.memory, estimate_sort_bytes(rows, bytes));
        let fits = memory.can_reserve(MemoryPoolKind::Pinned, bytes) && sort_bytes <= memory.unreserved_bytes() / 2;
        if inputs.len() < 2 || rows > MAX_ROWS || !fits {
            return Ok(None);
        }
        contents.prefetch_parts(inputs.iter())?;
        let _reservation = memory.reserve_for_sort(sort_bytes);
        let table = contents.roll_up_parts(&inputs, &cuboid.order)?;
        Ok(memory.can_reserve(MemoryPoolKind::Pinned, table.size_bytes()).then(|| Rollup {
            covered_parts: contents.parts(id).map(Arc::downgrade).collect(),
            part: Arc::new(Part::new_pinned(&contents.storage, table, &cuboid.order)),
        }))
    }
}
