//! Runs a barrier between the queries on a cube that is being written to.
//!
//! The probe that follows a commit reads the log and the catalog, which takes several times as long as a query. If it has
//! been sent before the next query arrives, that query only has to find the snapshot unchanged. Where commits follow each
//! other without a pause, nothing is gained, and prefetching stops.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cubegate_metastore::CubeId;

use super::delta_task::MAX_QUERIED_UNSETTLED_ROWS;
use super::{CubeRegistry, ReadBarrier, RegistrySnapshot};
use crate::util::task;

/// Prefetching goes on for this long after a query, and after a commit to one of its cubes.
const ACTIVE_PERIOD: Duration = Duration::from_millis(500);
/// The least pause between two probes. It is also at least as long as the last one took.
const MIN_PAUSE: Duration = Duration::from_millis(1);
/// After this many probes in a row that each found a commit, prefetching is suspended.
const MAX_CONSECUTIVE_CHANGES: u32 = 5;
const SUSPENSION: Duration = Duration::from_secs(1);
const MAX_ROLES: usize = 8;

#[derive(Default)]
pub(super) struct PrefetchState {
    is_running: bool,
    last_query_at: Option<Instant>,
    /// The sum of the queried cubes' write versions, and when it last moved.
    last_write: Option<(u64, Instant)>,
    /// Those of the latest queries.
    roles: Vec<u32>,
    cubes: Vec<CubeId>,
}

impl PrefetchState {
    /// Returns whether prefetching is of use now.
    fn record_snapshot(&mut self, snapshot: &RegistrySnapshot) -> bool {
        let states = || snapshot.cubes.iter().filter(|state| self.cubes.contains(&state.cube().id));
        let has_delta =
            states().any(|state| state.get_usable_live().is_some() && state.changes().rows.change_count > 0);
        let version = states().map(|state| state.write_version()).sum();
        self.last_write.take_if(|(last_version, _)| *last_version != version);
        let (_, last_write_at) = *self.last_write.get_or_insert_with(|| (version, Instant::now()));
        has_delta
            && last_write_at.elapsed() < ACTIVE_PERIOD
            && self.last_query_at.is_some_and(|time| time.elapsed() < ACTIVE_PERIOD)
    }
}

impl ReadBarrier {
    /// Takes note of a query by `role` on `cubes`, whose barrier has returned `snapshot`.
    pub fn request_prefetch(
        self: &Arc<Self>,
        registry: &Arc<CubeRegistry>,
        snapshot: &RegistrySnapshot,
        role: u32,
        cubes: &[CubeId],
    ) {
        for state in cubes.iter().filter_map(|&cube| snapshot.find_state(cube)) {
            if state
                .get_usable_live()
                .is_some_and(|(live, _)| live.version.count_unsettled_rows() >= MAX_QUERIED_UNSETTLED_ROWS)
            {
                registry.start_due_delta_tasks(state);
            }
        }
        let mut state = self.prefetch.lock();
        state.roles.retain(|&other| other != role);
        state.roles.truncate(MAX_ROLES - 1);
        state.roles.insert(0, role);
        state.cubes.retain(|cube| !cubes.contains(cube) && snapshot.find_state(*cube).is_some());
        state.cubes.extend(cubes);
        state.last_query_at = Some(Instant::now());
        if state.record_snapshot(snapshot) && !std::mem::replace(&mut state.is_running, true) {
            task::spawn(Arc::clone(self).run_prefetch_loop(Arc::clone(registry), snapshot.commit_version));
        }
    }

    async fn run_prefetch_loop(self: Arc<Self>, registry: Arc<CubeRegistry>, mut commit_version: u64) {
        let (mut pause, mut consecutive_change_count) = (MIN_PAUSE, 0);
        loop {
            tokio::time::sleep(pause).await;
            let (started_at, (roles, cubes)) = (Instant::now(), {
                let state = self.prefetch.lock();
                (state.roles.clone(), state.cubes.clone())
            });
            let snapshot = tokio::time::timeout(SUSPENSION, self.acquire_snapshot(&registry, &roles, &cubes)).await;
            let Ok(Ok(snapshot)) = snapshot else { break };
            let has_changed =
                std::mem::replace(&mut commit_version, snapshot.commit_version) != snapshot.commit_version;
            consecutive_change_count = if has_changed { consecutive_change_count + 1 } else { 0 };
            if consecutive_change_count >= MAX_CONSECUTIVE_CHANGES {
                break;
            }
            let mut state = self.prefetch.lock();
            if !state.record_snapshot(&snapshot) {
                state.is_running = false;
                return;
            }
            pause = MIN_PAUSE.max(started_at.elapsed());
        }
        tokio::time::sleep(SUSPENSION).await;
        self.prefetch.lock().is_running = false;
    }
}
