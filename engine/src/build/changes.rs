//! Applies added and removed fact rows to a version: in memory as a delta, or durably by rewriting segments.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::loader::is_run_full;
use super::reshape::{WrittenParts, check_cancelled};
use super::{BuildError, ChunkEncoder, Collator, RowChunk};
use crate::aggregate::{CuboidColumn, RemovalEffect};
use crate::cube::{CubeVersion, Delta, OpenSegment, VersionContents};
use crate::cuboid::{CuboidTable, estimate_sort_bytes, negate_table, roll_up, split_by_keys, subtract_rows};
use crate::memory::MemoryPoolKind;
use crate::model::DimensionId;
use crate::model::manifest::Field;
use crate::model::partition::PartitionRange;
use crate::scan::ExtraRows;
use crate::storage::{Part, StorageError};

/// Chunks with every field of the cube. Those of `removed` are not negated.
#[derive(Default)]
pub struct RowChanges {
    pub added: Vec<RowChunk>,
    pub removed: Vec<RowChunk>,
}

/// [`RowChanges`] in dictionary codes.
struct EncodedChanges {
    added: Vec<CuboidTable>,
    /// Negated.
    removed: Vec<CuboidTable>,
}

/// For a caller that must not wait for the upstream database.
pub struct OfflineCollator;

impl Collator for OfflineCollator {
    fn rank_texts(&self, _: Field, _: &[&str]) -> Result<Vec<u32>, BuildError> {
        Err(BuildError::Cancelled)
    }
}

impl RowChanges {
    fn encode(self, encoder: &mut ChunkEncoder, collator: &dyn Collator) -> Result<EncodedChanges, BuildError> {
        let added_count = self.added.len();
        let mut added = encoder.encode_chunks(self.added.into_iter().chain(self.removed).collect(), collator)?;
        let removed = added.split_off(added_count).into_iter().map(|table| negate_table(encoder.model(), table));
        Ok(EncodedChanges { removed: removed.collect::<Result<_, _>>()?, added })
    }
}

impl EncodedChanges {
    /// Translates the tables to the dictionaries of `contents`.
    fn recode(&mut self, contents: &VersionContents) -> Result<(), StorageError> {
        for table in self.added.iter_mut().chain(&mut self.removed) {
            for (field, dictionary) in contents.dictionaries.iter() {
                let column = table.columns.get(field).and_then(|column| column.as_dictionary());
                if let Some(column) = column.filter(|it| !it.uses_dictionary(dictionary)) {
                    let recoded = column.recode(dictionary).ok_or(StorageError::Incomplete)?;
                    table.columns.insert(field, Arc::new(CuboidColumn::Dictionary(recoded)));
                }
            }
        }
        Ok(())
    }
}

/// `version` with `changes` in its delta. `encoder` was made from `version`, and `effects` is by measure.
pub fn extend_delta(
    version: &Arc<CubeVersion>,
    mut encoder: ChunkEncoder,
    changes: RowChanges,
    effects: Arc<[RemovalEffect]>,
    collator: &dyn Collator,
) -> Result<Arc<CubeVersion>, BuildError> {
    if changes.added.is_empty() && changes.removed.is_empty() {
        return Ok(Arc::clone(version));
    } else if !version.memory().can_reserve(MemoryPoolKind::Pinned, 0) {
        return Err(BuildError::OutOfMemory { name: version.model().name.clone() });
    }
    let mut changes = changes.encode(&mut encoder, collator)?;
    let mut contents = encoder.finish(collator, false)?;
    changes.recode(&contents)?;
    contents.may_have_deleted_rows |= !changes.removed.is_empty();
    let (stored_version, mut added, mut removed) = match version.delta.clone() {
        Some(Delta { stored_version, added, removed, .. }) => (stored_version, added, removed),
        None => (Arc::clone(version), Default::default(), Default::default()),
    };
    added.append_tables(&contents, &changes.added)?;
    removed.append_tables(&contents, &changes.removed)?;
    let mut dictionaries = contents.dictionaries.iter().zip(stored_version.contents.dictionaries.iter());
    let has_same_codes = dictionaries.all(|((_, new), (_, old))| Arc::ptr_eq(new, old));
    drop(dictionaries);
    let stored_version = if has_same_codes { stored_version } else { CubeVersion::new(contents.clone()) };
    Ok(CubeVersion::with_delta(contents, Some(Delta { stored_version, added, removed, effects })))
}

/// `chunks` in the codes of the version that `encoder` was made from. `None` if that lacks one of their values.
pub fn encode_extra_rows(
    mut encoder: ChunkEncoder,
    chunks: Vec<RowChunk>,
) -> Result<Option<Vec<ExtraRows>>, BuildError> {
    if encoder.has_new_values() {
        return Ok(None);
    }
    let mut changes = RowChanges { added: chunks, removed: Vec::new() }.encode(&mut encoder, &OfflineCollator)?;
    changes.recode(&encoder.finish(&OfflineCollator, false)?)?;
    Ok(Some(changes.added.into_iter().map(|table| ExtraRows(Arc::new(table))).collect()))
}

/// The version that `encoder` extends, with each item of `changes` applied to the segment of that range. A range without
/// a segment gets a new one. Only stored data is read.
///
/// Also returns the ranges in which a measure could not be derived. The version has no segment for those.
pub fn compact_changes(
    mut encoder: ChunkEncoder,
    changes: Vec<(PartitionRange, RowChanges)>,
    effects: &[RemovalEffect],
    collator: &dyn Collator,
    cancelled: &AtomicBool,
) -> Result<(Arc<CubeVersion>, Vec<PartitionRange>), BuildError> {
    let mut encoded = Vec::new();
    for (range, changes) in changes {
        let count_rows = |chunks: &[RowChunk]| chunks.iter().map(RowChunk::count_fact_rows).sum::<u64>() as i64;
        encoded.push((
            range,
            count_rows(&changes.added) - count_rows(&changes.removed),
            changes.encode(&mut encoder, collator)?,
        ));
    }
    let (mut contents, mut inexact_ranges) = (encoder.finish(collator, true)?, Vec::new());
    for (range, row_count_change, mut changes) in encoded {
        let index = contents.segments.iter().position(|segment| segment.description.range == range);
        if index.is_some() && changes.added.is_empty() && changes.removed.is_empty() {
            continue;
        }
        let segment = index.map(|index| contents.segments.remove(index));
        changes.recode(&contents)?;
        contents.may_have_deleted_rows |= !changes.removed.is_empty();
        let row_count =
            segment.as_ref().map_or(0, |it| it.description.row_count).saturating_add_signed(row_count_change);
        match rewrite_segment(&contents, segment.as_deref(), &changes, effects, cancelled) {
            Ok(parts) => contents.segments.push(OpenSegment::new(&contents.model, range, row_count, parts)),
            Err(BuildError::Inexact) => inexact_ranges.push(range),
            Err(error) => return Err(error),
        }
    }
    contents.storage.sync()?;
    Ok((CubeVersion::new(contents), inexact_ranges))
}

fn rewrite_segment(
    contents: &VersionContents,
    segment: Option<&OpenSegment>,
    changes: &EncodedChanges,
    effects: &[RemovalEffect],
    cancelled: &AtomicBool,
) -> Result<WrittenParts, BuildError> {
    if !changes.removed.is_empty() && effects.contains(&RemovalEffect::Invalidate) {
        return Err(BuildError::Inexact);
    }
    let mut written = WrittenParts::new();
    for cuboid in contents.cuboid_ids() {
        check_cancelled(cancelled)?;
        let runs: Vec<_> = segment.iter().flat_map(|segment| segment.cuboid_parts(cuboid)).collect();
        let parts = rewrite_runs(contents, &runs, &contents.cuboids[cuboid.index()].order, changes, effects)?;
        written.extend(parts.into_iter().map(|part| (cuboid, part)));
    }
    Ok(written)
}

/// A key can occur in several `runs`, and only their total must not become negative. So the rows whose keys have lost
/// rows are moved to the last run before anything is subtracted.
fn rewrite_runs(
    contents: &VersionContents,
    runs: &[&Arc<Part>],
    order: &[DimensionId],
    changes: &EncodedChanges,
    effects: &[RemovalEffect],
) -> Result<Vec<Arc<Part>>, BuildError> {
    let (model, memory) = (&contents.model, &contents.storage.memory);
    let combine = |tables: &[&CuboidTable]| (!tables.is_empty()).then(|| roll_up(model, tables, order));
    let write = |table| Part::write(&contents.storage, model, Arc::new(table), order).map(Arc::new);
    let removed = combine(&changes.removed.iter().collect::<Vec<_>>());
    let (mut parts, mut inputs) = (Vec::new(), Vec::new());
    for (index, &run) in runs.iter().enumerate() {
        let size_bytes = contents.estimate_part_bytes(run);
        let _reservation = memory.reserve_for_sort(estimate_sort_bytes(run.row_count, size_bytes));
        if index + 1 == runs.len() && !is_run_full(memory, run.row_count, size_bytes) {
            inputs.push(contents.load_part(run)?);
        } else if let Some(removed) = &removed
            && let [kept, Some(moved)] = split_by_keys(model, &*contents.load_part(run)?, removed, order)
        {
            parts.extend(kept.map(write).transpose()?);
            inputs.push(Arc::new(moved));
        } else {
            parts.push(Arc::clone(run));
        }
    }
    let inputs: Vec<&CuboidTable> = inputs.iter().map(Arc::as_ref).chain(&changes.added).collect();
    let (row_count, size_bytes) =
        inputs.iter().fold((0, 0), |(rows, bytes), table| (rows + table.row_count, bytes + table.size_bytes()));
    let _reservation = memory.reserve_for_sort(estimate_sort_bytes(row_count, size_bytes));
    let last_run = match &removed {
        Some(removed) => subtract_rows(model, &inputs, removed, order, effects)?,
        None => combine(&inputs),
    };
    parts.extend(last_run.map(write).transpose()?);
    Ok(parts)
}
