//! Keeps a cube's [`KeyIndex`] complete, so that a lookup change reads only the fact rows of its keys.
//!
//! A full build fills the index, and the log has the tuple ID of each later row version. After a restart, or a change
//! that has no logged rows, the index is lost. The next lookup change then scans the fact table, and has it built again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cubegate_engine::lexer::quote;
use cubegate_engine::model::TableId;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_postgres::types::Type as WireType;

use super::cube::Cube;
use super::{CubeRegistry, CubeState};
use crate::error::PgError;
use crate::postgres::capture::snapshot::Snapshot;
use crate::postgres::catalog::source_schema::SourceSchema;
use crate::postgres::extract::delta_query::DeltaQueryBuilder;
use crate::postgres::extract::key_index::{KeyIndex, TupleIds};
use crate::postgres::extract::reader::SnapshotReader;
use crate::postgres::extract::select;
use crate::util::task;

/// Fetching more than one row in this many by tuple ID is slower than a scan.
const FACT_ROWS_PER_FETCH: u64 = 50;
const FETCH_COUNTS: std::ops::RangeInclusive<u64> = 10_000..=200_000;
/// An index is dropped when it has this many more entries than twice the fact rows, since the others are dead.
const MAX_EXCESS_ROWS: u64 = 1_000_000;
/// The least time between two scans that build one cube's index.
const REBUILD_INTERVAL: Duration = Duration::from_secs(60);

static TASK_PERMITS: Semaphore = Semaphore::const_new(2);

pub struct TrackedKeyIndex {
    index: Arc<KeyIndex>,
    source_schema: Arc<SourceSchema>,
    epoch_id: i64,
    /// It has each row version that a snapshot from `built_at` to `cursor` sees.
    built_at: Arc<Snapshot>,
    cursor: Mutex<Arc<Snapshot>>,
}

#[derive(Default)]
pub(super) struct KeyIndexSlot {
    index: Option<Arc<TrackedKeyIndex>>,
    has_running_task: bool,
    last_rebuild_at: Option<Instant>,
}

impl TrackedKeyIndex {
    /// Adds the row versions up to the snapshot of `reader`, which is that of `state`. False if the log lacks some.
    async fn try_advance(
        &self,
        reader: &SnapshotReader,
        state: &CubeState,
        snapshot: &Arc<Snapshot>,
    ) -> Result<bool, PgError> {
        let (model, cursor) = (state.model(), Arc::clone(&self.cursor.lock()));
        let max_row_count = 2 * state.cube().build.as_ref().map_or(0, |build| build.row_count()) + MAX_EXCESS_ROWS;
        let Some(source_schema) = state.source_schema().filter(|now| {
            now.is_unchanged_since(&self.source_schema)
                && now.supports_deltas()
                && !state.changes().is_log_incomplete
                && state.epoch().is_some_and(|epoch| epoch.id == self.epoch_id)
                && self.index.count_rows().is_some_and(|row_count| row_count <= max_row_count)
        }) else {
            return Ok(false);
        };
        let log = &source_schema.logs[TableId::FACT.index()];
        let entries = log.format_unseen_entries(&cursor.to_sql());
        let check_sql = format!(
            "SELECT pruned::pg_catalog.text FROM cubegate_tracking.cube_epoch WHERE cube OPERATOR(pg_catalog.=) $1
             AND NOT EXISTS (SELECT FROM ({entries}) AS entries WHERE change OPERATOR(pg_catalog.<>) ALL ('{{I,U,D}}'))"
        );
        match reader.query_typed(&check_sql, &[(&state.cube().id.0, WireType::INT8)]).await?.first() {
            Some(row) if cursor.covers(&Snapshot::parse(row.get(0))?) => {}
            _ => return Ok(false),
        }
        let values = log
            .used_columns
            .iter()
            .flatten()
            .map(|it| format!(", {}", it.format_restored_value(&it.format_log_name('n'))));
        let source_sql = format!(
            "(SELECT relation AS tableoid, new_position AS ctid{} FROM ({entries}) AS entries WHERE new_position IS NOT NULL) AS {}",
            values.collect::<String>(),
            quote::identifier(&model.table(TableId::FACT).alias)
        );
        self.index.add_source(reader, model, &source_sql).await?;
        let mut cursor = self.cursor.lock();
        if snapshot.covers(&cursor) {
            *cursor = Arc::clone(snapshot);
        }
        Ok(true)
    }
}

impl CubeRegistry {
    fn with_key_index_slot<T>(&self, cube: &Cube, action: impl FnOnce(&mut KeyIndexSlot) -> T) -> T {
        self.observer.with_delta_tracker(cube, |tracker| action(&mut tracker.key_index))
    }

    /// `index` has the rows that the snapshot of `state` sees.
    pub(crate) fn store_key_index(&self, state: &CubeState, index: Arc<KeyIndex>) {
        let (Some(source_schema), Some(epoch), Some(snapshot)) = (state.source_schema(), state.epoch(), &state.cursor)
        else {
            return;
        };
        let (source_schema, built_at, cursor) =
            (Arc::clone(source_schema), Arc::clone(snapshot), Mutex::new(Arc::clone(snapshot)));
        let tracked = Arc::new(TrackedKeyIndex { index, source_schema, epoch_id: epoch.id, built_at, cursor });
        self.with_key_index_slot(state.cube(), |slot| slot.index = Some(tracked));
    }

    /// The cube's index, complete for the snapshot of `reader`, which is that of `state`.
    pub(crate) async fn advance_key_index(
        &self,
        reader: &SnapshotReader,
        state: &CubeState,
    ) -> Result<Option<Arc<KeyIndex>>, PgError> {
        let tracked = self.with_key_index_slot(state.cube(), |slot| slot.index.clone());
        let Some((tracked, snapshot)) = tracked.zip(state.cursor.as_ref()).filter(|(it, now)| now.covers(&it.built_at))
        else {
            return Ok(None);
        };
        let result = tracked.try_advance(reader, state, snapshot).await;
        if !matches!(result, Ok(true)) {
            self.with_key_index_slot(state.cube(), |slot| slot.index.take_if(|own| Arc::ptr_eq(own, &tracked)));
        }
        Ok(result?.then(|| Arc::clone(&tracked.index)))
    }

    /// A superset of the fact rows that reach a change in the pending lookups of `builder`. `None` calls for a scan.
    pub(super) async fn find_moved_rows(
        self: &Arc<Self>,
        reader: &SnapshotReader,
        state: &CubeState,
        builder: &DeltaQueryBuilder<'_>,
    ) -> Result<Option<TupleIds>, PgError> {
        let Some(key_queries) = builder.list_changed_key_queries() else { return Ok(None) };
        let Some(index) = self.advance_key_index(reader, state).await? else {
            self.start_key_index_task(state, true);
            return Ok(None);
        };
        let (min_count, max_count) = FETCH_COUNTS.into_inner();
        let max_row_count =
            (index.count_rows().unwrap_or(0) / FACT_ROWS_PER_FETCH).clamp(min_count, max_count) as usize;
        let mut tuple_ids = TupleIds::new();
        for (lookup, sql) in key_queries {
            let Some(found) = index.find_rows(reader, state.model(), (lookup, &sql), max_row_count).await? else {
                return Ok(None);
            };
            found.into_iter().for_each(|(relation, ids)| tuple_ids.entry(relation).or_default().extend(ids));
        }
        Ok(Some(tuple_ids))
    }

    /// Brings the index up to a build that another gateway has made, before the log entries that it needs are pruned.
    pub(super) fn start_due_key_index_task(self: &Arc<Self>, state: &CubeState) {
        let index = self.with_key_index_slot(state.cube(), |slot| slot.index.clone());
        if index
            .zip(state.cube().build.as_ref())
            .is_some_and(|(index, build)| !index.cursor.lock().covers(&build.snapshot))
        {
            self.start_key_index_task(state, false);
        }
    }

    fn start_key_index_task(self: &Arc<Self>, state: &CubeState, is_rebuild: bool) {
        let may_start = self.with_key_index_slot(state.cube(), |slot| {
            let is_too_soon = is_rebuild && slot.last_rebuild_at.is_some_and(|time| time.elapsed() < REBUILD_INTERVAL);
            !is_too_soon && !std::mem::replace(&mut slot.has_running_task, true)
        });
        let (registry, state) = (Arc::clone(self), state.clone_without_overlays());
        let run_task = async move {
            let _permit = TASK_PERMITS.acquire().await;
            if let Err(error) = registry.update_key_index(&state, is_rebuild).await {
                tracing::debug!(cube = state.model().name, %error, "could not update the key index");
                registry.with_key_index_slot(state.cube(), |slot| slot.index = None);
            }
            registry.with_key_index_slot(state.cube(), |slot| {
                slot.has_running_task = false;
                slot.last_rebuild_at = is_rebuild.then(Instant::now).or(slot.last_rebuild_at);
            });
        };
        may_start.then(|| task::spawn(run_task));
    }

    async fn update_key_index(&self, start: &CubeState, is_rebuild: bool) -> Result<(), PgError> {
        let (Some(source_schema), model) = (start.source_schema(), start.model()) else { return Ok(()) };
        let reader = SnapshotReader::new(&self.service_pool).await?;
        reader.begin_for_query(source_schema).await?;
        let state = start.advance_to_snapshot(&reader).await?;
        if !is_rebuild {
            self.advance_key_index(&reader, &state).await?;
        } else if let Some(index) = KeyIndex::create(&reader, model, &self.store()?.storage).await? {
            let row_count = index.add_source(&reader, model, &select::format_table(model.table(TableId::FACT))).await?;
            self.record_upstream_rows(state.cube(), row_count);
            if self.confirm_source_schema(&state).await? {
                self.store_key_index(&state, index);
            }
        }
        reader.finish().await
    }
}
