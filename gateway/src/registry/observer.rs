//! Stores the state of each cube, and updates the states of the requested cubes.
//!
//! A probe does only bounded work: it reads a limited number of log entries, and compares digests. When a digest has
//! changed, or the log has a backlog, the cube is *loading*. A background task then reads its catalog or its log, even
//! if no caller still waits, and the next probe resumes from that result. No other cube is affected.
//!
//! States are immutable, and each is derived from one earlier state and one log read. So probes may overlap: only the
//! newest starting state is stored here.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use cubegate_metastore::CubeId;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use super::catalog::{CubeCatalog, MAX_INLINE_ENTRIES};
use super::cube::Cube;
use super::delta_task::DeltaTracker;
use super::inline_delta::{InlineDelta, InlineDeltaError};
use super::live_version::LiveVersion;
use super::probe::{ChangeRequest, ChangeResponse, ChangeToken, LogRequest, Probe, ProbePool};
use super::state::{CubeState, UnavailableReason};
use crate::error::{PgError, SqlState};
use crate::postgres::ServicePool;
use crate::postgres::capture::change_log::ChangeLogRead;
use crate::postgres::catalog::digest::WatchedObjects;
use crate::postgres::extract::reader::SnapshotReader;
use crate::util::task;

/// A failed load is not repeated sooner.
const LOAD_RETRY_DELAY: Duration = Duration::from_millis(200);

pub struct CubeObserver {
    service_pool: Arc<ServicePool>,
    probe_pool: Arc<ProbePool>,
    trackers: Mutex<CubeTrackers>,
}

#[derive(Default)]
struct CubeTrackers {
    by_cube: foldhash::HashMap<CubeId, CubeTracker>,
    /// The server that they describe.
    server_start: Option<SystemTime>,
}

#[derive(Default)]
struct CubeTracker {
    state: Option<CubeState>,
    /// `None` until it has been loaded, and after a digest has changed.
    catalog: Option<Arc<CubeCatalog>>,
    /// When a probe last found `state` and `catalog` to be current.
    verified_at: Option<ChangeToken>,
    has_backlog: bool,
    load: Option<LoadTask>,
    delta: DeltaTracker,
}

#[derive(Clone)]
pub struct LoadTask {
    pub started_at: Instant,
    pub result: Shared<BoxFuture<'static, Result<(), PgError>>>,
}

/// A cube's state, and the catalog that it was judged under. A cube that is loading has none.
pub type CubeObservation = (CubeState, Option<Arc<CubeCatalog>>);

/// What a probe of one cube starts from.
struct ProbeStart {
    state: CubeState,
    catalog: Arc<CubeCatalog>,
    delta: Option<InlineDelta>,
}

impl ProbeStart {
    fn to_log_request<'a>(&'a self, cube: &'a Cube) -> Option<LogRequest<'a>> {
        let source_schema = &self.catalog.source_schema;
        let sql = source_schema.read_log_sql.as_ref().filter(|_| cube.is_exact())?;
        Some(LogRequest { cube, logs: &source_schema.logs, sql, cursor: self.state.get_log_cursor() })
    }
}

impl CubeTracker {
    fn get_ready_catalog(&self, cube: &Cube) -> Option<Arc<CubeCatalog>> {
        self.catalog.clone().filter(|catalog| catalog.is_for(cube) && !self.has_backlog)
    }

    fn get_starting_state(&self, cube: &Arc<Cube>) -> CubeState {
        let version_id = cube.build.as_ref().map(|build| build.version.id());
        let successor =
            self.delta.successor.iter().filter(|it| it.stored_version().map(|version| version.id()) == version_id);
        let carried = successor
            .chain(&self.state)
            .find_map(|state| Some(state.reuse_for_cube(cube)?.with_live(self.delta.live.as_ref())));
        carried.unwrap_or_else(|| CubeState::new_unavailable(cube, UnavailableReason::Loading))
    }

    fn get_last_observation(&self, cube: &Arc<Cube>) -> CubeObservation {
        let catalog = self.get_ready_catalog(cube);
        let is_current =
            |state: &&CubeState| Arc::ptr_eq(state.cube(), cube) && catalog.is_some() && self.verified_at.is_some();
        let has_failed = self.load.as_ref().is_some_and(|load| matches!(load.result.peek(), Some(Err(_))));
        let reason = if has_failed { UnavailableReason::Unreachable } else { UnavailableReason::Loading };
        (
            self.state.as_ref().filter(is_current).cloned().map_or_else(
                || CubeState::new_unavailable(cube, reason),
                |state| state.with_live(self.delta.live.as_ref()),
            ),
            catalog,
        )
    }

    fn has_catalog(&self, catalog: &Arc<CubeCatalog>) -> bool {
        self.catalog.as_ref().is_some_and(|own| Arc::ptr_eq(own, catalog))
    }

    /// Keeps `state` unless a newer one is there.
    fn store_state(&mut self, state: &CubeState, verified_at: Option<&ChangeToken>) {
        let stored = self.state.as_ref().filter(|stored| stored.reuse_for_cube(state.cube()).is_some());
        let cursors = stored.and_then(|stored| stored.cursor.as_ref().zip(state.cursor.as_ref()));
        if cursors
            .is_none_or(|(stored, new)| new.covers(stored) || !stored.covers(new) || state.changes().is_log_incomplete)
        {
            (self.state, self.verified_at) = (Some(state.clone()), verified_at.cloned());
            self.delta.store_live(state);
        }
    }
}

impl CubeObserver {
    pub fn new(service_pool: Arc<ServicePool>) -> Arc<CubeObserver> {
        Arc::new(CubeObserver {
            probe_pool: ProbePool::new(Arc::clone(&service_pool)),
            service_pool,
            trackers: Mutex::default(),
        })
    }

    /// Starts tracking the cubes of `list`, and forgets all others.
    pub fn retain_cubes(&self, list: &[Arc<Cube>]) {
        let by_cube = &mut self.trackers.lock().by_cube;
        *by_cube = list.iter().map(|cube| (cube.id, by_cube.remove(&cube.id).unwrap_or_default())).collect();
    }

    fn with_tracker<T>(&self, cube: &Cube, action: impl FnOnce(&mut CubeTracker) -> T) -> T {
        action(self.trackers.lock().by_cube.get_mut(&cube.id).unwrap_or(&mut CubeTracker::default()))
    }

    pub(super) fn with_delta_tracker<T>(&self, cube: &Cube, action: impl FnOnce(&mut DeltaTracker) -> T) -> T {
        self.with_tracker(cube, |tracker| action(&mut tracker.delta))
    }

    /// What the last probe of the cube found.
    pub fn get_last_observation(&self, cube: &Arc<Cube>) -> CubeObservation {
        self.with_tracker(cube, |tracker| tracker.get_last_observation(cube))
    }

    /// The observations, if a probe has verified each of them at `moment`.
    pub fn get_observations_at(&self, cubes: &[Arc<Cube>], change_token: &ChangeToken) -> Option<Vec<CubeObservation>> {
        let observe = |cube: &Arc<Cube>| {
            let observation = self.with_tracker(cube, |it| {
                (it.verified_at.as_ref() == Some(change_token)).then(|| it.get_last_observation(cube))
            });
            observation.filter(|(state, _)| state.source_schema().is_some())
        };
        cubes.iter().map(observe).collect()
    }

    /// Runs `work` on a probe connection, and once more if that had been closed or the log had gone.
    pub async fn with_probe<T, F>(&self, work: impl Fn(Probe) -> F) -> Result<T, PgError>
    where
        F: Future<Output = Result<T, PgError>>,
    {
        let mut may_retry = true;
        loop {
            let probe = self.probe_pool.acquire().await?;
            self.reset_if_restarted(probe.server_start());
            match work(probe).await {
                Err(error) if error.code != SqlState::LOCK_NOT_AVAILABLE && std::mem::take(&mut may_retry) => {
                    tracing::debug!("a probe failed, and is repeated: {error}");
                    self.probe_pool.close_idle();
                }
                outcome => return outcome,
            }
        }
    }

    fn reset_if_restarted(&self, server_start: Option<SystemTime>) {
        let mut trackers = self.trackers.lock();
        if std::mem::replace(&mut trackers.server_start, server_start).is_some_and(|old| Some(old) != server_start) {
            trackers.by_cube.values_mut().for_each(|tracker| *tracker = CubeTracker::default());
        }
    }

    /// Has the catalogs loaded again that were read under other settings or memberships of the service account. No
    /// answer depends on those, only which triggers to install, so queries do not pay for this.
    pub async fn check_server(&self, probe: &mut Probe) -> Result<(), PgError> {
        let server = probe.read_server().await?;
        for tracker in self.trackers.lock().by_cube.values_mut() {
            tracker.catalog.take_if(|catalog| catalog.server != server);
        }
        Ok(())
    }

    /// Observes `cubes` at one snapshot, and applies the logged rows of `queried_cubes` where that is quick. `request` has
    /// the digests to read besides theirs.
    pub async fn probe_cubes(
        &self,
        probe: &mut Probe,
        cubes: &[Arc<Cube>],
        queried_cubes: &[CubeId],
        request: ChangeRequest<'_>,
    ) -> Result<(Vec<CubeObservation>, ChangeResponse), PgError> {
        let starts: Vec<_> =
            cubes.iter().map(|cube| self.start_probe(cube, queried_cubes.contains(&cube.id))).collect();
        let (mut request, mut digest_indexes) = (request, HashMap::<&WatchedObjects, usize>::new());
        for (cube, start) in cubes.iter().zip(&starts).filter_map(|(cube, start)| Some((cube, start.as_ref()?))) {
            digest_indexes.entry(&start.catalog.watched).or_insert_with(|| {
                request.watched.push(&start.catalog.watched);
                request.watched.len() - 1
            });
            request.logs.extend(start.to_log_request(cube));
            request.deltas.extend(start.delta.iter().map(|delta| delta.to_request(&cube.resolved.search_path)));
        }
        let mut response = probe.read_changes(&request).await.inspect_err(|error| {
            // Class 42: a log has been dropped, or closed to the service account.
            for cube in cubes.iter().filter(|_| error.code.code().starts_with("42")) {
                self.with_tracker(cube, |tracker| tracker.catalog = None);
            }
        })?;
        let (mut log_reads, mut delta_rows) =
            (response.log_reads.iter(), std::mem::take(&mut response.delta_rows).into_iter());
        let without_log = ChangeLogRead { snapshot: Arc::clone(&response.change_token.snapshot), log: None };
        let mut advance = |cube: &Arc<Cube>, start: &ProbeStart| {
            let log_read = start.to_log_request(cube).and_then(|_| log_reads.next()).unwrap_or(&without_log);
            let delta = start.delta.as_ref().and_then(|delta| Some((delta, delta_rows.next()?)));
            let is_catalog_current =
                response.object_digests[digest_indexes[&start.catalog.watched]] == start.catalog.digest;
            let has_backlog = log_read.log.as_ref().is_some_and(|log| log.is_truncated);
            let mut state = (is_catalog_current && !has_backlog)
                .then(|| start.state.apply_log_read(cube, &start.catalog.source_schema, log_read));
            let applied = delta.zip(state.as_ref()).map_or(Ok(None), |((delta, rows), state)| delta.apply(state, rows));
            state = state.map(|state| state.with_live(applied.as_ref().unwrap_or(&None).as_ref()));
            self.with_tracker(cube, |tracker| {
                if let Err(InlineDeltaError) = applied {
                    tracker.delta.suspend_inline_deltas();
                }
                match &state {
                    _ if !tracker.has_catalog(&start.catalog) => {}
                    Some(state) => tracker.store_state(state, Some(&response.change_token)),
                    None if is_catalog_current => tracker.has_backlog = true,
                    None => tracker.catalog = None,
                }
            });
            Some((state?, Some(Arc::clone(&start.catalog))))
        };
        let observe = |(cube, start): (&Arc<Cube>, &Option<ProbeStart>)| {
            start
                .as_ref()
                .and_then(|start| advance(cube, start))
                .unwrap_or_else(|| (CubeState::new_unavailable(cube, UnavailableReason::Loading), None))
        };
        let observations = cubes.iter().zip(&starts).map(observe).collect();
        Ok((observations, response))
    }

    /// `None` if the cube has to be loaded.
    fn start_probe(&self, cube: &Arc<Cube>, is_queried: bool) -> Option<ProbeStart> {
        let (state, catalog, allows_delta) = self.with_tracker(cube, |it| {
            (it.get_starting_state(cube), it.get_ready_catalog(cube), it.delta.allows_inline_deltas())
        });
        let catalog = catalog?;
        let is_same_basis = Arc::ptr_eq(state.cube(), cube)
            && state.source_schema().is_some_and(|it| Arc::ptr_eq(it, &catalog.source_schema));
        let delta = (is_queried && allows_delta && is_same_basis).then(|| InlineDelta::new(&state, &catalog)).flatten();
        Some(ProbeStart { state, catalog, delta })
    }

    /// Whether a probe would apply logged rows to `state`.
    pub fn has_inline_delta(&self, state: &CubeState) -> bool {
        let is_small =
            |(live, _): (&Arc<LiveVersion>, _)| live.count_unread_entries(&state.changes().rows) <= MAX_INLINE_ENTRIES;
        state.has_unapplied_rows()
            && state.get_usable_live().is_some_and(is_small)
            && self.with_delta_tracker(state.cube(), |it| it.allows_inline_deltas())
    }

    /// The load that the cube needs, if any. It is started unless it is under way.
    pub fn start_load(self: &Arc<Self>, cube: &Arc<Cube>) -> Option<LoadTask> {
        let mut trackers = self.trackers.lock();
        let tracker = trackers.by_cube.get_mut(&cube.id).filter(|tracker| tracker.get_ready_catalog(cube).is_none())?;
        let is_reusable = |load: &LoadTask| match load.result.peek() {
            None => true,
            Some(result) => result.is_err() && load.started_at.elapsed() < LOAD_RETRY_DELAY,
        };
        if !tracker.load.as_ref().is_some_and(is_reusable) {
            let (observer, cube) = (Arc::clone(self), Arc::clone(cube));
            let result = async move { observer.load_catalog_or_log(&cube).await }.boxed().shared();
            task::spawn(result.clone());
            tracker.load = Some(LoadTask { started_at: Instant::now(), result });
        }
        tracker.load.clone()
    }

    pub fn has_backlog(&self, cube: &Cube) -> bool {
        self.with_tracker(cube, |tracker| tracker.has_backlog)
    }

    async fn load_catalog_or_log(&self, cube: &Arc<Cube>) -> Result<(), PgError> {
        let (start, catalog) = self.with_tracker(cube, |it| (it.get_starting_state(cube), it.catalog.clone()));
        let Some(catalog) = catalog.filter(|catalog| catalog.is_for(cube)) else {
            let catalog = Some(Arc::new(CubeCatalog::read(&self.service_pool, cube).await?));
            self.with_tracker(cube, |it| (it.catalog, it.verified_at, it.has_backlog) = (catalog, None, false));
            return Ok(());
        };
        let log_read = async {
            let reader = SnapshotReader::new(&self.service_pool).await?;
            let log_read =
                reader.read_log(Some(cube.id), cube.model(), &catalog.source_schema, start.get_log_cursor()).await?;
            reader.release();
            Ok::<_, PgError>(log_read)
        };
        let state = log_read.await.map(|log_read| start.apply_log_read(cube, &catalog.source_schema, &log_read));
        self.with_tracker(cube, |tracker| {
            if let (Ok(state), true) = (&state, tracker.has_catalog(&catalog)) {
                tracker.store_state(state, None);
            }
            tracker.has_backlog = false;
        });
        state.map(drop)
    }
}
