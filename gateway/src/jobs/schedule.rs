//! Polls the state of every cube, and starts the job that is due.
//!
//! Each job is followed by a cooldown that is longer than the job's duration, so that continuous writes cannot saturate
//! the upstream database with refreshes. Query results remain exact during the cooldown.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cubegate_metastore::{CubeId, Freshness, Task};
use tokio::task::JoinHandle;

use super::JobManager;
use super::{Job, segments};
use crate::config::args::GatewayRole;
use crate::registry::state::UnavailableReason;
use crate::registry::{CubePoller, CubeRegistry, CubeState};
use crate::util::task;

const MIN_POLL_PERIOD: Duration = Duration::from_millis(200);
/// With many cubes, the pause between two polls is this many times what a poll takes.
const IDLE_FACTOR: u32 = 10;
const MAX_POLL_PERIOD: Duration = Duration::from_secs(1);
/// For changes that queries have to read upstream.
const STALE_DEBOUNCE: Debounce = Debounce::from_secs(1, 3);
/// For a delta that serves only some measures. Reading segments again helps little while they keep losing rows.
const LOSSY_DEBOUNCE: Debounce = Debounce::from_secs(1, 60);
/// For a delta that serves every query, and only has to be compacted some time.
const DELTA_DEBOUNCE: Debounce = Debounce::from_secs(60, 300);
/// A delta is compacted at once when it has one entry for this many fact rows, within [`COMPACTION_ENTRY_COUNTS`].
const FACT_ROWS_PER_ENTRY: u64 = 50;
const COMPACTION_ENTRY_COUNTS: RangeInclusive<u64> = 10_000..=200_000;
/// With this many entries, a compaction does not wait for the cooldown of the job before it.
const OVERDUE_ENTRY_COUNT: u64 = 400_000;
const MAX_COOLDOWN: Duration = Duration::from_secs(300);
const OUTAGE_COOLDOWN: Duration = Duration::from_secs(1);

/// A refresh starts when the writes have paused for `pause`, or have kept it waiting for `max_delay`.
struct Debounce {
    pause: Duration,
    max_delay: Duration,
}

impl Debounce {
    const fn from_secs(pause: u64, max_delay: u64) -> Debounce {
        Debounce { pause: Duration::from_secs(pause), max_delay: Duration::from_secs(max_delay) }
    }
}

struct ScheduleState {
    write_version: u64,
    last_write_at: Instant,
    due_since: Option<Instant>,
    /// The last job, and the rest that follows it.
    last_job: Option<JoinHandle<()>>,
}

pub async fn run_scheduler_loop(jobs: Arc<JobManager>) {
    let registry = &jobs.registry;
    let mut schedule_states: HashMap<CubeId, ScheduleState> = HashMap::new();
    let (mut poller, mut delay) = (CubePoller::default(), MIN_POLL_PERIOD);
    loop {
        tokio::time::sleep(delay).await;
        if registry.list().is_empty() {
            continue;
        }
        let started = Instant::now();
        let Ok(states) = poller.poll(registry).await else { continue };
        delay = (IDLE_FACTOR * started.elapsed()).clamp(MIN_POLL_PERIOD, MAX_POLL_PERIOD);
        schedule_states.retain(|&id, _| registry.find_cube(id).is_ok());
        // A gateway that builds nothing still has to read the log before it is pruned.
        for state in states
            .iter()
            .filter(|state| registry.cluster.role != GatewayRole::Query && !state.cube().is_storage_unavailable)
        {
            let id = state.cube().id;
            let schedule_state = schedule_states.entry(id).or_insert_with(|| ScheduleState {
                write_version: 0,
                last_write_at: Instant::now(),
                due_since: None,
                last_job: None,
            });
            if let Some(task) = schedule_state.next_task(registry, state, jobs.has_unfinished_job(id)) {
                schedule_state.last_job = Some(task::spawn(run_job_with_cooldown(Arc::clone(&jobs), id, task)));
            }
        }
        if registry.cluster.role != GatewayRole::Build {
            states.iter().for_each(|state| registry.start_due_delta_tasks(state));
        }
        CubePoller::start_loads(registry, &states).await;
    }
}

impl ScheduleState {
    fn next_task(&mut self, registry: &CubeRegistry, state: &CubeState, is_busy: bool) -> Option<Task> {
        if self.write_version != state.write_version() {
            (self.write_version, self.last_write_at) = (state.write_version(), Instant::now());
        }
        let is_overdue = state.get_usable_live().is_some() && state.changes().rows.entry_count >= OVERDUE_ENTRY_COUNT;
        let is_idle = !is_busy && (is_overdue || self.last_job.as_ref().is_none_or(JoinHandle::is_finished));
        let Some(task) = find_due_task(state).filter(|_| is_idle) else {
            self.due_since = None;
            return None;
        };
        let waited = self.due_since.get_or_insert_with(Instant::now).elapsed();
        let debounce = (task == Task::Refresh).then(|| select_debounce(registry, state)).flatten();
        debounce.is_none_or(|it| self.last_write_at.elapsed() >= it.pause || waited >= it.max_delay).then_some(task)
    }
}

/// Whether a refresh has more to do than to compact the delta.
fn needs_upstream_work(state: &CubeState) -> bool {
    state.changes().has_unlogged_changes
        || state.source_schema().is_some_and(|it| it.logs.iter().any(|log| log.has_wrong_row_security()))
}

/// `None` if a refresh that is due should start at once.
fn select_debounce(registry: &CubeRegistry, state: &CubeState) -> Option<Debounce> {
    let cube = state.cube();
    if !cube.is_exact() || state.get_usable_build().err() == Some(UnavailableReason::Untracked) {
        return None;
    } else if state.get_usable_live().is_none() || needs_upstream_work(state) || registry.has_failed_delta(cube) {
        return Some(STALE_DEBOUNCE);
    }
    let (min_count, max_count) = COMPACTION_ENTRY_COUNTS.into_inner();
    let is_small = state.changes().rows.entry_count
        < (cube.build.as_ref()?.row_count() / FACT_ROWS_PER_ENTRY).clamp(min_count, max_count);
    is_small.then(|| if state.has_lossy_measure() { LOSSY_DEBOUNCE } else { DELTA_DEBOUNCE })
}

fn find_due_task(state: &CubeState) -> Option<Task> {
    let cube = state.cube();
    let build = match state.get_usable_build() {
        Ok((build, _)) => build,
        Err(UnavailableReason::Disabled | UnavailableReason::Unreachable | UnavailableReason::Loading) => return None,
        Err(_) => return Some(Task::Refresh),
    };
    if !segments::find_expired_segments(cube).is_empty() {
        return Some(Task::Expire);
    }
    if build.expired_range().is_some_and(|range| {
        cube.options.retention.is_none()
            || segments::compute_retention_cutoff(cube).is_some_and(|cutoff| range.high >= cutoff)
    }) {
        return Some(Task::FullRefresh);
    }
    if segments::find_mergeable_segments(build).is_some() {
        return Some(Task::Compact);
    }
    let is_stale = match cube.options.freshness {
        Freshness::Exact => state.changes().rows.entry_count > 0 || needs_upstream_work(state),
        Freshness::Within { age, .. } => build.age() >= age / 2,
        Freshness::Manual => false,
    };
    is_stale.then_some(Task::Refresh)
}

async fn run_job_with_cooldown(jobs: Arc<JobManager>, cube: CubeId, task: Task) {
    let cooldown = match Job::create_if_due(&jobs, cube, task).await {
        Ok(None) => Duration::ZERO,
        Ok(Some(job)) => (2 * job.run_until_done().await).min(MAX_COOLDOWN),
        Err(error) => {
            tracing::warn!("could not start a job: {error}");
            OUTAGE_COOLDOWN
        }
    };
    tokio::time::sleep(cooldown).await;
}
