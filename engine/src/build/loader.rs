//! Buffers rows by segment and writes them as sorted runs. Memory use is independent of the table's size.
//!
//! A segment's buffer is flushed when the segment stops receiving rows, or when too many rows are buffered. A table
//! stored approximately in partition column order therefore produces one file per segment and cuboid, which is written
//! while the next segment is read.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::{self, JoinHandle};

use super::reshape::{WrittenParts, add_cuboids, merge_declared_cuboids, write_cuboids};
use super::{BuildError, ChunkEncoder, Collator, RowChunk};
use crate::advisor::defaults;
use crate::cube::{CubeVersion, Cuboid, OpenSegment};
use crate::cuboid::{CuboidTable, count_group_sizes, estimate_sort_bytes, roll_up};
use crate::memory::{MemoryManager, MemoryPoolKind, Reservation};
use crate::model::DimensionId;
use crate::model::manifest::{CuboidOrigin, CuboidPlan};
use crate::model::partition::PartitionRange;
use crate::storage::Part;

/// The most rows that are sorted into one file.
const MAX_RUN_ROWS: usize = 1 << 20;
/// Two builds fit in the memory for waiting rows, and two runs in that for sorting.
const MEMORY_CONCURRENCY: usize = 2;
/// A segment with at least this many rows waiting is taken to be complete when as many pass without one for it.
const IDLE_FLUSH_ROWS: u64 = 1 << 15;

/// How many runs are sorted and written at once.
pub(super) fn max_writer_count() -> usize {
    rayon::current_num_threads().min(4)
}

/// Whether rows that take `bytes` are as many as should be sorted into one file.
pub(super) fn is_run_full(memory: &MemoryManager, rows: usize, bytes: usize) -> bool {
    rows >= MAX_RUN_ROWS
        || estimate_sort_bytes(rows, bytes) >= memory.pool_limit(MemoryPoolKind::Sort) / MEMORY_CONCURRENCY
}

pub struct SegmentLoader<'a> {
    pub encoder: ChunkEncoder,
    collator: &'a dyn Collator,
    cancelled: Arc<AtomicBool>,
    segments: Vec<SegmentBuffer>,
    buffer_reservation: Reservation,
    row_count: u64,
    /// Whether the cube is new and its definition names no cuboid.
    needs_defaults: bool,
    /// Each with the segment that it writes for.
    writers: VecDeque<(usize, JoinHandle<Result<WrittenParts, BuildError>>)>,
}

#[derive(Default)]
struct SegmentBuffer {
    chunks: Vec<RowChunk>,
    buffered_rows: usize,
    buffered_bytes: usize,
    /// How many rows the loader had taken when the last one for this segment came.
    last_append_row: u64,
    fact_row_count: u64,
    written_parts: WrittenParts,
}

impl<'a> SegmentLoader<'a> {
    pub fn new(encoder: ChunkEncoder, collator: &'a dyn Collator, cancelled: Arc<AtomicBool>) -> SegmentLoader<'a> {
        let needs_defaults = encoder.contents.cuboids.is_empty() && encoder.model().design.needs_default_cuboids();
        let (buffer_reservation, (segments, writers)) =
            (encoder.memory().reserve(MemoryPoolKind::BuildBuffer), Default::default());
        SegmentLoader {
            encoder,
            collator,
            cancelled,
            segments,
            buffer_reservation,
            row_count: 0,
            needs_defaults,
            writers,
        }
    }

    /// Takes a batch of fact rows or of groups: chunks that have every field, each with the position of its segment.
    pub fn add_chunks(&mut self, chunks: Vec<(usize, RowChunk)>) -> Result<(), BuildError> {
        self.row_count += chunks.iter().map(|(_, chunk)| chunk.row_count as u64).sum::<u64>();
        for (segment, chunk) in chunks {
            self.segments.resize_with(self.segments.len().max(segment + 1), SegmentBuffer::default);
            let buffer = &mut self.segments[segment];
            buffer.fact_row_count += chunk.count_fact_rows();
            buffer.buffered_rows += chunk.row_count;
            buffer.buffered_bytes += chunk.size_bytes();
            buffer.last_append_row = self.row_count;
            buffer.chunks.push(chunk);
        }
        while let Some(segment) = self.find_segment_to_flush() {
            self.flush_segment(segment)?;
        }
        self.buffer_reservation.force_resize(self.buffered_bytes());
        self.encoder.reserve_value_memory()
    }

    /// How many fact rows it has taken, singly or in groups.
    pub fn count_fact_rows(&self) -> u64 {
        self.segments.iter().map(|buffer| buffer.fact_row_count).sum()
    }

    fn buffered_bytes(&self) -> usize {
        self.segments.iter().map(|buffer| buffer.buffered_bytes).sum()
    }

    fn find_segment_to_flush(&self) -> Option<usize> {
        let is_idle = |buffer: &SegmentBuffer| {
            (buffer.buffered_rows as u64).min(self.row_count - buffer.last_append_row) >= IDLE_FLUSH_ROWS
        };
        let memory = self.encoder.memory();
        let is_full = |buffer: &SegmentBuffer| is_run_full(memory, buffer.buffered_rows, buffer.buffered_bytes);
        let is_over_budget =
            self.buffered_bytes() > memory.pool_limit(MemoryPoolKind::BuildBuffer) / MEMORY_CONCURRENCY;
        let largest = (0..self.segments.len()).max_by_key(|&segment| self.segments[segment].buffered_bytes);
        let ready = self.segments.iter().position(|buffer| is_full(buffer) || is_idle(buffer));
        ready.or(largest.filter(|_| is_over_budget))
    }

    fn flush_segment(&mut self, segment: usize) -> Result<(), BuildError> {
        let buffer = &mut self.segments[segment];
        let sort_bytes = estimate_sort_bytes(buffer.buffered_rows, buffer.buffered_bytes);
        (buffer.buffered_rows, buffer.buffered_bytes) = (0, 0);
        let tables = self.encoder.encode_chunks(std::mem::take(&mut buffer.chunks), self.collator)?;
        let Some(sample) = tables.iter().max_by_key(|table| table.row_count) else { return Ok(()) };
        self.choose_cuboids(Some(sample));
        self.await_writers(max_writer_count() - 1)?;
        let (contents, cancelled) = (self.encoder.contents.clone(), self.cancelled.clone());
        let reservation = self.encoder.memory().reserve_for_sort(sort_bytes);
        let write = move || {
            let _reservation = reservation;
            let base = roll_up(&contents.model, &tables.iter().collect::<Vec<_>>(), &contents.cuboids[0].order);
            drop(tables);
            write_cuboids(&contents, Arc::new(base), contents.cuboid_ids(), &cancelled)
        };
        self.writers.push_back((segment, thread::spawn(write)));
        Ok(())
    }

    fn await_writers(&mut self, max_running: usize) -> Result<(), BuildError> {
        while self.writers.len() > max_running
            && let Some((segment, writer)) = self.writers.pop_front()
        {
            let written = writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            self.segments[segment].written_parts.extend(written);
        }
        Ok(())
    }

    /// A new cube gets the base cuboid and those that its definition names.
    fn choose_cuboids(&mut self, sample: Option<&CuboidTable>) {
        let contents = &mut self.encoder.contents;
        if !contents.cuboids.is_empty() {
            return;
        }
        let model = &contents.model;
        let mut base: Vec<_> = model.declared_ids().collect();
        // With the coarse dimensions first, a seek has few runs to skip over on its way to any other.
        base.sort_by_cached_key(|&dimension| sample.map(|table| count_group_sizes(table, &[dimension]).len()));
        let mut named = model.design.cuboids.iter().chain(&model.design.detail_indexes);
        let base = named
            .find(|named| named.len() == base.len())
            .cloned()
            .unwrap_or_else(|| model.design.apply_shard_order(base));
        let base = CuboidPlan { order: model.with_matched_flags(&base), origin: CuboidOrigin::Base };
        contents.cuboids = merge_declared_cuboids(model, base, []).into_iter().map(Cuboid::new).collect();
    }

    /// The version with one more segment for each of `ranges`, which chunks refer to by position. It is all on disk.
    pub fn finish(mut self, ranges: &[PartitionRange]) -> Result<Arc<CubeVersion>, BuildError> {
        self.segments.resize_with(ranges.len(), SegmentBuffer::default);
        let mut largest_first: Vec<_> = (0..ranges.len()).collect();
        largest_first.sort_by_key(|&segment| std::cmp::Reverse(self.segments[segment].buffered_rows));
        largest_first.into_iter().try_for_each(|segment| self.flush_segment(segment))?;
        self.await_writers(0)?;
        self.choose_cuboids(None);
        let mut contents = self.encoder.finish(self.collator, true)?;
        for (buffer, &range) in self.segments.into_iter().zip(ranges) {
            contents.segments.push(OpenSegment::new(
                &contents.model,
                range,
                buffer.fact_row_count,
                buffer.written_parts,
            ));
        }
        if self.needs_defaults {
            let orders =
                defaults::choose_cuboids(&contents)?.into_iter().map(|order| contents.model.with_matched_flags(&order));
            let plans: Vec<_> = orders.map(|order| CuboidPlan { order, origin: CuboidOrigin::Default }).collect();
            add_cuboids(&mut contents, &plans, &self.cancelled)?;
        }
        contents.storage.sync()?;
        Ok(CubeVersion::new(contents))
    }
}

/// The version that `encoder` extends, with `chunks` added in memory. They have `dimensions`, `count(*)` and any other
/// measures, and the result can be scanned for only those.
pub fn build_overlay(
    mut encoder: ChunkEncoder,
    chunks: Vec<RowChunk>,
    dimensions: &[DimensionId],
    collator: &dyn Collator,
) -> Result<Arc<CubeVersion>, BuildError> {
    let tables = encoder.encode_chunks(chunks, collator)?;
    encoder.discard_distinct_keys();
    let mut contents = encoder.finish(collator, false)?;
    if !tables.is_empty() {
        let table = roll_up(&contents.model, &tables.iter().collect::<Vec<_>>(), dimensions);
        let part = Part::new_pinned(&contents.storage, Arc::new(table), dimensions);
        contents.overlay = Some(Arc::new(part));
    }
    Ok(CubeVersion::new(contents))
}
