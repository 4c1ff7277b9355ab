//! The changes to a cube's tables since its build.
//!
//! Every segment of a build is exact at one snapshot. A later change is either in the change log, under a transaction
//! that is not visible in that snapshot, or detectable in the [`SourceSchema`]. Comparing transaction IDs numerically
//! would be wrong: a write that began before the build can commit after it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cubegate_engine::model::TableId;
use cubegate_engine::model::partition::PartitionRange;
use cubegate_metastore::BuildSnapshot;

use super::cube::{Cube, LoadedBuild};
use super::logged_rows::{LoggedRows, TableChange};
use crate::postgres::capture::change_log::{ChangeLogRead, RowChange};
use crate::postgres::capture::snapshot::Snapshot;
use crate::postgres::catalog::source_schema::{SourceSchema, TrackedRelation};

/// Past this many ranges, the closest are joined.
const MAX_RANGES: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct ChangeSet {
    /// The log may lack some changes.
    pub is_log_incomplete: bool,
    /// Entries that are newer than the build have been deleted, after they were counted here.
    pub has_pruned_entries: bool,
    /// The changes whose rows are in the log.
    pub rows: LoggedRows,
    /// There is a change whose rows are not, even if it touches nothing. The other fields describe those changes.
    pub has_unlogged_changes: bool,
    /// Any row may have changed.
    pub invalidates_all: bool,
    /// Where fact rows have changed. Sorted, and apart from each other.
    pub ranges: Vec<PartitionRange>,
    /// The lookups that have gained rows.
    pub lookups_with_inserts: BTreeSet<TableId>,
    /// Relations of the fact table whose rows could be anywhere until someone looks.
    pub unscanned_relations: Vec<u32>,
    /// By relation of the fact table, the first block of each group that has received rows.
    pub bulk_inserts: BTreeMap<u32, BTreeSet<u32>>,
    /// The relations of which the log says only that they have changed.
    overwritten_relations: BTreeSet<(TableId, u32)>,
}

impl ChangeSet {
    /// Takes in what was logged after `cursor`.
    pub fn apply_log(
        &mut self,
        cube: &Cube,
        source_schema: &SourceSchema,
        cursor: Option<&Snapshot>,
        log_read: &ChangeLogRead,
    ) {
        let log = log_read.log.as_ref().filter(|log| {
            cube.epoch().is_some_and(|built| built.id == log.epoch.id && built.build_count <= log.epoch.build_count)
                && source_schema.log_origin.as_ref() == Some(&log.origin)
                && !log.is_full
                && cursor.is_some_and(|cursor| log_read.snapshot.covers(cursor) && cursor.covers(&log.pruned_snapshot))
        });
        let Some((log, build)) = log.zip(cube.build.as_ref()) else {
            self.is_log_incomplete = true;
            return;
        };
        self.has_pruned_entries = !build.snapshot.covers(&log.pruned_snapshot);
        self.invalidates_all |= log.is_truncated;
        self.rows.entry_count += log.entries.len() as u64;
        for entry in &log.entries {
            match (entry.change, entry.table) {
                (RowChange::BulkInsert(block), TableId::FACT) => {
                    _ = self.bulk_inserts.entry(entry.relation).or_default().insert(block);
                }
                (RowChange::BulkInsert(_), lookup) => _ = self.lookups_with_inserts.insert(lookup),
                (RowChange::Any, table) => _ = self.overwritten_relations.insert((table, entry.relation)),
                _ => {
                    self.rows.add_entry(entry);
                    continue;
                }
            }
            self.has_unlogged_changes = true;
        }
        coalesce_ranges(&mut self.rows.ranges);
    }

    /// Takes in the difference between a build's relations and today's, and what verification has withdrawn.
    pub fn apply_schema_diff(&mut self, source_snapshot: &BuildSnapshot, source_schema: &SourceSchema) {
        let mut before: HashMap<_, _> =
            source_snapshot.relations.iter().map(|previous| ((previous.table, previous.oid), previous)).collect();
        // What the log says of a relation is of no use once that has changed in other ways.
        let mut unusable_extents = self.rows.extents.clone();
        for current in &source_schema.relations {
            let key = (current.table, current.oid);
            match before.remove(&key) {
                Some(previous)
                    if current.storage_fingerprint == previous.storage_fingerprint
                        && !self.overwritten_relations.contains(&key) =>
                {
                    unusable_extents.remove(&current.oid);
                }
                // Writes through it may have gone unlogged, and they could have reached any descendant.
                Some(_) if current.has_children => self.remove_rows(current.table, PartitionRange::ALL),
                Some(previous) => {
                    self.remove_rows(previous.table, previous.extent);
                    self.add_rows(current);
                }
                None => self.add_rows(current),
            }
        }
        before.values().for_each(|previous| self.remove_rows(previous.table, previous.extent));
        self.ranges.extend(unusable_extents.into_values().chain(source_snapshot.quarantined_ranges.iter().copied()));
        self.has_unlogged_changes |= !self.ranges.is_empty();
        self.ranges.retain(|range| !range.is_empty());
        coalesce_ranges(&mut self.ranges);
    }

    fn add_rows(&mut self, relation: &TrackedRelation) {
        self.has_unlogged_changes = true;
        match relation.table {
            TableId::FACT if relation.stores_rows() => self.unscanned_relations.push(relation.oid),
            TableId::FACT => {}
            lookup => _ = self.lookups_with_inserts.insert(lookup),
        }
    }

    fn remove_rows(&mut self, table: TableId, extent: PartitionRange) {
        self.has_unlogged_changes = true;
        if table == TableId::FACT && extent != PartitionRange::ALL {
            self.ranges.push(extent);
        } else {
            self.invalidates_all = true;
        }
    }

    /// Whether the logged rows can be applied to the segments outside `ranges`.
    pub fn can_apply_rows(&self, source_schema: &SourceSchema) -> bool {
        !(self.is_log_incomplete || self.has_pruned_entries || self.invalidates_all)
            && self.lookups_with_inserts.is_empty()
            && source_schema.supports_deltas()
    }

    /// Where the build may differ from the tables. A new lookup row matters only where a fact row was without one.
    pub fn list_stale_ranges(&self, build: &LoadedBuild) -> Vec<PartitionRange> {
        let model = build.version.model();
        let lookup_changes: Vec<_> = self.rows.list_lookup_changes(model).collect();
        let lookups: Vec<_> =
            lookup_changes.iter().map(|it| it.table).chain(self.lookups_with_inserts.iter().copied()).collect();
        // The rows that a filter left out are not there to show whether they had a match.
        if self.invalidates_all
            || self.is_log_incomplete
            || !lookup_changes.iter().all(TableChange::has_only_inserts)
            || lookups.iter().any(|&lookup| model.filter_depends_on(lookup) || model.has_join_condition(lookup))
        {
            return vec![PartitionRange::ALL];
        }
        let segments_with_orphans =
            build.version.segments().filter(|segment| segment.unmatched_lookups.iter().any(|it| lookups.contains(it)));
        self.ranges
            .iter()
            .chain(&self.rows.ranges)
            .copied()
            .chain(segments_with_orphans.map(|segment| segment.range))
            .collect()
    }
}

/// Sorts `ranges`, and joins the closest until at most [`MAX_RANGES`] gaps remain.
fn coalesce_ranges(ranges: &mut Vec<PartitionRange>) {
    let join_within = |ranges: &mut Vec<PartitionRange>, max_gap: i128| {
        ranges.dedup_by(|next, kept| {
            let is_close = compute_gap(*kept, *next) <= max_gap;
            if is_close {
                *kept = kept.hull(*next);
            }
            is_close
        });
    };
    ranges.sort_by_key(|range| range.low);
    join_within(ranges, 1);
    let mut gaps: Vec<i128> = ranges.windows(2).map(|pair| compute_gap(pair[0], pair[1])).collect();
    gaps.sort_unstable_by(|a, b| b.cmp(a));
    join_within(ranges, gaps.get(MAX_RANGES).copied().unwrap_or(1));
}

/// How far `next` starts after `range` ends. A range of just NULL sorts last, and is far from any other.
fn compute_gap(range: PartitionRange, next: PartitionRange) -> i128 {
    match (range.has_positions(), next.has_positions()) {
        (true, true) => i128::from(next.low) - i128::from(range.high),
        (false, false) => 0,
        _ => i128::MAX,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coalesced_ranges_are_bounded_and_cover_every_position() {
        let mut random = fastrand::Rng::with_seed(7);
        let positions: Vec<i64> = (0..5000).map(|_| random.i64(..)).collect();
        let mut coalesced = Vec::new();
        for batch in positions.chunks(50) {
            let ranges = batch.iter().map(|&value| PartitionRange::between(value, value));
            coalesced.extend(ranges.chain([PartitionRange::NULLS]));
            coalesce_ranges(&mut coalesced);
        }
        assert!(coalesced.len() <= MAX_RANGES + 1);
        for position in positions.into_iter().map(Some).chain([None]) {
            assert!(coalesced.iter().any(|range| range.contains(position)));
        }
    }
}
