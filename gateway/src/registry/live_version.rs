//! [`LiveVersion`]: a cube's build with the logged rows applied to it.
//!
//! It equals the fact table as of one snapshot, joined to each lookup as of that snapshot or an earlier one. A lookup
//! stays behind until the fact rows of its changed keys have been *moved*, which reads the fact table. Meanwhile the
//! version is exact for every query that does not read what has changed in that lookup.

use std::collections::BTreeMap;
use std::sync::Arc;

use cubegate_engine::cube::CubeVersion;
use cubegate_engine::model::TableId;

use super::cube::LoadedBuild;
use super::logged_rows::{ChangeCounts, LoggedRows, TableChange};
use crate::postgres::capture::snapshot::Snapshot;
use crate::postgres::extract::delta_query::DeltaDecoder;

#[derive(Clone)]
pub struct LiveVersion {
    pub version: Arc<CubeVersion>,
    /// The ID of the build's version, and the build's snapshot. A refresh can change either without the other.
    base: (u64, Arc<Snapshot>),
    /// The fact rows are those of this snapshot.
    pub cursor: Arc<Snapshot>,
    /// Those of [`LoggedRows`] at `cursor`.
    entry_count: u64,
    change_count: u64,
    /// For each lookup that is behind, the snapshot as of which it is joined.
    lookup_cursors: BTreeMap<TableId, Arc<Snapshot>>,
    /// Each table's counts at its own cursor.
    counts: ChangeCounts,
    /// Under a heavy load of writes, the lookups as of `cursor`, so that the warehouse need not join each batch.
    decoder: Option<Arc<DeltaDecoder>>,
    move_count: u64,
    /// How many background tasks have contributed to it.
    task_count: u64,
}

impl LiveVersion {
    pub fn new(build: &LoadedBuild) -> LiveVersion {
        LiveVersion {
            version: Arc::clone(&build.version),
            base: (build.version.id(), Arc::clone(&build.snapshot)),
            cursor: Arc::clone(&build.snapshot),
            entry_count: 0,
            change_count: 0,
            lookup_cursors: BTreeMap::new(),
            counts: ChangeCounts::new(),
            decoder: None,
            move_count: 0,
            task_count: 0,
        }
    }

    pub fn is_based_on(&self, build: &LoadedBuild) -> bool {
        self.base.0 == build.version.id() && Arc::ptr_eq(&self.base.1, &build.snapshot)
    }

    /// Whether it should replace `other`, which has the same base. A task's result wins over a later snapshot, because a
    /// probe catches up in less time than the task would take again.
    pub fn supersedes(&self, other: &LiveVersion) -> bool {
        (self.move_count, self.task_count, self.entry_count) > (other.move_count, other.task_count, other.entry_count)
    }

    /// Whether some of `rows` that can change the cube are newer than its cursor.
    pub fn is_behind(&self, rows: &LoggedRows) -> bool {
        self.change_count != rows.change_count
    }

    pub fn count_unread_entries(&self, rows: &LoggedRows) -> u64 {
        rows.entry_count.saturating_sub(self.entry_count)
    }

    /// The loaded lookups, unless `rows` has changed one.
    pub fn get_decoder(&self, rows: &LoggedRows) -> Option<&Arc<DeltaDecoder>> {
        let decoder = self.decoder.as_ref()?;
        rows.list_table_changes(self.version.model(), &self.counts)
            .all(|change| change.table == TableId::FACT)
            .then_some(decoder)
    }

    /// `decoder` has the lookups as of this version's cursor.
    pub fn with_decoder(self, decoder: Option<Arc<DeltaDecoder>>) -> LiveVersion {
        LiveVersion { decoder, ..self }
    }

    pub fn has_moved_rows(&self) -> bool {
        self.move_count > 0
    }

    /// The lookups whose changes in `rows` require a move.
    pub fn list_pending_lookups<'a>(&'a self, rows: &'a LoggedRows) -> impl Iterator<Item = TableChange<'a>> {
        rows.list_table_changes(self.version.model(), &self.counts).filter(|change| {
            change.table != TableId::FACT
                && (self.lookup_cursors.contains_key(&change.table) || change.may_move_rows(&self.version))
        })
    }

    /// Those lookups, each with the snapshot as of which it is joined.
    pub fn list_lookup_cursors(&self, rows: &LoggedRows) -> Vec<(TableId, Arc<Snapshot>)> {
        let get_cursor = |table| Arc::clone(self.lookup_cursors.get(&table).unwrap_or(&self.cursor));
        self.list_pending_lookups(rows).map(|change| (change.table, get_cursor(change.table))).collect()
    }

    /// `version` has the `rows` that `cursor` sees, and the pending lookups are as they were.
    pub fn advance(&self, version: Arc<CubeVersion>, cursor: &Arc<Snapshot>, rows: &LoggedRows) -> LiveVersion {
        let lookup_cursors: BTreeMap<_, _> = self.list_lookup_cursors(rows).into_iter().collect();
        let mut counts = rows.counts.clone();
        for table in lookup_cursors.keys() {
            counts.insert(*table, self.counts.get(table).cloned().unwrap_or_default());
        }
        let LoggedRows { entry_count, change_count, .. } = *rows;
        LiveVersion {
            version,
            base: self.base.clone(),
            cursor: Arc::clone(cursor),
            entry_count,
            change_count,
            lookup_cursors,
            counts,
            decoder: self.get_decoder(rows).cloned(),
            ..*self
        }
    }

    /// As [`LiveVersion::advance`], for the result of a background task. With `is_move`, no lookup is pending in `version`.
    pub fn advance_by_task(
        &self,
        version: Arc<CubeVersion>,
        cursor: &Arc<Snapshot>,
        rows: &LoggedRows,
        is_move: bool,
    ) -> LiveVersion {
        let mut live = LiveVersion { task_count: self.task_count + 1, ..self.advance(version, cursor, rows) };
        if is_move {
            (live.lookup_cursors, live.counts, live.move_count) =
                (BTreeMap::new(), rows.counts.clone(), self.move_count + 1);
        }
        live
    }
}
