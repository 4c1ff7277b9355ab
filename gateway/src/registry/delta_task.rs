//! Background tasks that apply logged rows: many at once, those with new dictionary values, and the moves of fact rows
//! after a lookup has changed. A task runs to its end even if no query still waits for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cubegate_engine::build::BuildError;
use cubegate_metastore::CubeId;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::Semaphore;

use super::catalog::MAX_INLINE_ENTRIES;
use super::cube::Cube;
use super::key_index::KeyIndexSlot;
use super::live_version::LiveVersion;
use super::slice_read::IndexedColumns;
use super::state::UnavailableReason;
use super::{CubeRegistry, CubeState};
use crate::error::{PgError, SqlState};
use crate::postgres::catalog::source_schema::SourceSchema;
use crate::postgres::extract::delta_query::{DeltaQuery, DeltaQueryBuilder};
use crate::postgres::extract::reader::SnapshotReader;
use crate::util::task;

/// How long probes leave a cube's rows to tasks, after one could not apply them.
const INLINE_SUSPENSION: Duration = Duration::from_millis(200);
/// A task that has failed is not repeated sooner.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// The poller starts a task at this many unread entries, so that a query finds few.
const MAX_UNREAD_ENTRIES: u64 = 200;
/// At this many rows, a task rolls the newest part of the delta up into each cuboid.
const MAX_UNSETTLED_ROWS: usize = 512;
/// At this many, a query does not wait for the poller to start that task. Each probe sorts these rows again.
pub(super) const MAX_QUERIED_UNSETTLED_ROWS: usize = 4096;
/// The poller starts a move only after a pause of this many times the duration of the last one.
const MOVE_COOLDOWN_FACTOR: u32 = 4;
/// Each pass applies the rows that were logged during the one before.
const MAX_PREPARATION_PASSES: usize = 4;

/// The tasks of each kind that may run at once, over all cubes.
static PERMITS: [Semaphore; 2] = [Semaphore::const_new(4), Semaphore::const_new(2)];

#[derive(Clone, Copy, PartialEq)]
pub enum DeltaTaskKind {
    Apply,
    /// Also applies the changes of lookups, for which it reads the fact table.
    Move,
}

/// The state as of the task's snapshot, and when the task ended.
type TaskResult = (Result<CubeState, PgError>, Instant);

#[derive(Clone)]
pub struct DeltaTask {
    started_at: Instant,
    result: Shared<BoxFuture<'static, TaskResult>>,
}

/// The delta of one cube.
#[derive(Default)]
pub struct DeltaTracker {
    pub(super) live: Option<Arc<LiveVersion>>,
    /// The state from which to go on once the build that is being published has replaced the present one.
    pub(super) successor: Option<CubeState>,
    /// The last of each kind, without the version that it made.
    tasks: [Option<DeltaTask>; 2],
    /// The duration of the last move, and when it ended.
    last_move: Option<(Duration, Instant)>,
    inline_suspended_at: Option<Instant>,
    /// The ID of a stored version whose delta has failed a query.
    failed_version_id: Option<u64>,
    upstream_row_count: u64,
    pub(super) key_index: KeyIndexSlot,
    pub(super) indexed_columns: IndexedColumns,
}

impl DeltaTracker {
    /// Keeps the live version of `state`, unless the one that it has for that build is further along.
    pub(super) fn store_live(&mut self, state: &CubeState) {
        let (Some((new, _)), Some(build)) = (state.get_usable_live(), &state.cube().build) else { return };
        if self.live.as_ref().is_none_or(|own| !own.is_based_on(build) || new.supersedes(own)) {
            self.live = Some(Arc::clone(new));
        }
    }

    pub(super) fn suspend_inline_deltas(&mut self) {
        self.inline_suspended_at = Some(Instant::now());
    }

    pub(super) fn allows_inline_deltas(&self) -> bool {
        self.inline_suspended_at.is_none_or(|time| time.elapsed() >= INLINE_SUSPENSION)
    }
}

impl DeltaTask {
    pub async fn wait(self) -> Result<CubeState, PgError> {
        self.result.await.0
    }
}

impl CubeRegistry {
    /// The running task of this kind, or a new one. `None` if it is not expected to end within `timeout`.
    pub(super) fn start_delta_task(
        self: &Arc<Self>,
        cube: &Arc<Cube>,
        kind: DeltaTaskKind,
        timeout: Duration,
    ) -> Option<DeltaTask> {
        self.observer.with_delta_tracker(cube, |tracker| {
            let expected_duration = tracker
                .last_move
                .filter(|_| kind == DeltaTaskKind::Move)
                .map_or(Duration::ZERO, |(duration, _)| duration);
            let slot = &mut tracker.tasks[kind as usize];
            slot.take_if(|task| {
                task.result.peek().is_some_and(|(result, ended_at)| result.is_ok() || ended_at.elapsed() >= RETRY_DELAY)
            });
            // Slow moves must not follow each other without a pause, beside the forwarded queries.
            if slot.is_none()
                && expected_duration > timeout
                && tracker.last_move.is_some_and(|(duration, ended_at)| ended_at.elapsed() < duration)
            {
                return None;
            }
            let task = slot.get_or_insert_with(|| {
                let result = Arc::clone(self).run_delta_task(Arc::clone(cube), kind).boxed().shared();
                let (registry, cube, completion) = (Arc::clone(self), Arc::clone(cube), result.clone());
                task::spawn(async move {
                    if completion.await.0.is_ok() {
                        registry.observer.with_delta_tracker(&cube, |it| {
                            it.tasks[kind as usize].take_if(|task| task.result.peek().is_some())
                        });
                    }
                });
                DeltaTask { started_at: Instant::now(), result }
            });
            (expected_duration <= task.started_at.elapsed().saturating_add(timeout)).then(|| task.clone())
        })
    }

    /// Starts the tasks that keep the work of the next query small.
    pub(crate) fn start_due_delta_tasks(self: &Arc<Self>, state: &CubeState) {
        let (Some((live, _)), rows, cube) = (state.get_usable_live(), &state.changes().rows, state.cube()) else {
            return;
        };
        if live.count_unread_entries(rows) >= MAX_UNREAD_ENTRIES
            || live.version.count_unsettled_rows() >= MAX_UNSETTLED_ROWS
        {
            self.start_delta_task(cube, DeltaTaskKind::Apply, Duration::MAX);
        }
        self.start_due_key_index_task(state);
        let last_move = self.observer.with_delta_tracker(cube, |tracker| tracker.last_move);
        if live.list_pending_lookups(rows).next().is_some()
            && last_move.is_none_or(|(duration, ended_at)| ended_at.elapsed() >= MOVE_COOLDOWN_FACTOR * duration)
        {
            self.start_delta_task(cube, DeltaTaskKind::Move, Duration::MAX);
        }
    }

    async fn run_delta_task(self: Arc<Self>, cube: Arc<Cube>, kind: DeltaTaskKind) -> TaskResult {
        let _permit = PERMITS[kind as usize].acquire().await;
        let result = self.apply_logged_rows(&cube, kind).await.inspect_err(|error| {
            tracing::debug!(cube = cube.model().name, %error, "could not apply the logged rows");
            if !error.is_lock_conflict() && error.code != SqlState::T_R_SERIALIZATION_FAILURE {
                self.report_failed_delta(&cube);
            }
        });
        (result, Instant::now())
    }

    async fn apply_logged_rows(self: &Arc<Self>, cube: &Arc<Cube>, kind: DeltaTaskKind) -> Result<CubeState, PgError> {
        let (start, started_at) = (self.observer.get_last_observation(cube).0, Instant::now());
        let Some(source_schema) = start.source_schema() else { return Ok(start) };
        let (state, has_moved) = self.read_delta(&start, source_schema, kind).await?;
        let is_replaced = self.is_replaced(cube);
        self.observer.with_delta_tracker(cube, |tracker| {
            if !is_replaced {
                tracker.store_live(&state);
            }
            if has_moved {
                tracker.last_move = Some((started_at.elapsed(), Instant::now()));
            }
        });
        Ok(state)
    }

    /// Gives `successor`, which has a build that is about to be published, the rows that were logged while that was made.
    /// Its first queries would otherwise wait for them.
    pub(crate) async fn prepare_successor(self: &Arc<Self>, successor: Cube) -> Result<(), PgError> {
        let (current, successor) =
            (self.observer.get_last_observation(&self.find_cube(successor.id)?).0, Arc::new(successor));
        let Some(source_schema) =
            current.source_schema().filter(|_| current.changes().rows.entry_count > MAX_INLINE_ENTRIES)
        else {
            return Ok(());
        };
        let mut state = CubeState::new_unavailable(&successor, UnavailableReason::Loading);
        for _ in 0..MAX_PREPARATION_PASSES {
            let entry_count = state.changes().rows.entry_count;
            state = self.read_delta(&state, source_schema, DeltaTaskKind::Apply).await?.0;
            if state.changes().rows.entry_count - entry_count <= MAX_INLINE_ENTRIES {
                break;
            }
        }
        self.observer.with_delta_tracker(&successor, |tracker| tracker.successor = Some(state));
        Ok(())
    }

    pub(super) fn discard_successor(&self, id: CubeId) {
        self.find_cube(id)
            .iter()
            .for_each(|cube| self.observer.with_delta_tracker(cube, |tracker| tracker.successor = None));
    }

    /// `start` as of a new snapshot, with the rows up to that in its delta. Also whether fact rows have been moved.
    async fn read_delta(
        self: &Arc<Self>,
        start: &CubeState,
        source_schema: &Arc<SourceSchema>,
        kind: DeltaTaskKind,
    ) -> Result<(CubeState, bool), PgError> {
        let (cube, model, reader) = (start.cube(), start.model(), SnapshotReader::new(&self.service_pool).await?);
        reader.begin_unlocked().await?;
        let log_read = reader.read_log(Some(cube.id), model, source_schema, start.get_log_cursor()).await?;
        let state = start.apply_log_read(cube, source_schema, &log_read);
        reader.set_search_path(&cube.resolved.search_path).await?;
        let (state, has_moved) = self.extend_live_version(&reader, state, kind).await?;
        reader.finish().await?;
        if state.get_usable_live().is_some() && !self.confirm_source_schema(&state).await? {
            return Err(PgError::new(SqlState::T_R_SERIALIZATION_FAILURE, "the cube's tables were altered"));
        }
        Ok((state, has_moved))
    }

    /// `state`, which is as of the snapshot of `reader`, with all of its rows in its delta. Also whether fact rows have been
    /// moved. The caller has set the cube's search path, and must confirm the source schema afterwards.
    pub(super) async fn extend_live_version(
        self: &Arc<Self>,
        reader: &SnapshotReader,
        state: CubeState,
        kind: DeltaTaskKind,
    ) -> Result<(CubeState, bool), PgError> {
        let (model, rows) = (state.model(), &state.changes().rows);
        let (Some((live, _)), Some(source_schema), Some(snapshot)) =
            (state.get_usable_live(), state.source_schema(), &state.cursor)
        else {
            return Ok((state, false));
        };
        let lookup_cursors: Vec<_> =
            live.list_lookup_cursors(rows).into_iter().map(|(lookup, cursor)| (lookup, cursor.to_sql())).collect();
        let (is_move, fact_cursor) = (kind == DeltaTaskKind::Move && !lookup_cursors.is_empty(), live.cursor.to_sql());
        let builder = DeltaQueryBuilder {
            model,
            source_schema,
            fact_cursor,
            lookup_cursors,
            entry_limit: None,
            is_move,
            moved_rows: None,
            partitioner: None,
        };
        let effects = rows.compute_removal_effects(model, source_schema, is_move || live.has_moved_rows());
        let mut decoder = live.get_decoder(rows).cloned();
        let extend_delta = |query: DeltaQuery| query.extend_delta(reader, &live.version, effects);
        let mut version = self
            .run_delta_query((reader, &state), builder, live.count_unread_entries(rows), &mut decoder, extend_delta)
            .await?;
        if version.count_unsettled_rows() >= MAX_UNSETTLED_ROWS {
            version = task::run_blocking(move |_| version.settle_delta()).await?.map_err(BuildError::from)?;
        }
        let live = Arc::new(live.advance_by_task(version, snapshot, rows, is_move).with_decoder(decoder));
        Ok((state.with_live(Some(&live)), is_move))
    }

    /// Has the cube refreshed soon, because its delta cannot answer what it should.
    pub(super) fn report_failed_delta(&self, cube: &Cube) {
        self.observer
            .with_delta_tracker(cube, |it| it.failed_version_id = cube.build.as_ref().map(|build| build.version.id()));
    }

    pub(crate) fn has_failed_delta(&self, cube: &Cube) -> bool {
        let id = self.observer.with_delta_tracker(cube, |tracker| tracker.failed_version_id);
        cube.build.as_ref().is_some_and(|build| Some(build.version.id()) == id)
    }

    pub(crate) fn record_upstream_rows(&self, cube: &Cube, row_count: u64) {
        self.observer.with_delta_tracker(cube, |tracker| tracker.upstream_row_count += row_count);
    }

    /// The fact rows that this gateway has read upstream for the cube.
    pub(crate) fn count_upstream_rows(&self, cube: &Cube) -> u64 {
        self.observer.with_delta_tracker(cube, |tracker| tracker.upstream_row_count)
    }
}
