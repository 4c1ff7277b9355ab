//! Jobs that build, refresh, merge and expire cubes, on request or automatically.
//!
//! At most one job at a time runs on a cube. It creates a new build alongside the old one, and can be canceled at any
//! point until it publishes, which is one metastore transaction.

mod compaction;
mod cuboids;
mod dispatch;
mod garbage_collection;
mod job;
mod refresh;
mod repair;
mod reporting;
mod schedule;
mod segments;
mod tracking_cleanup;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cubegate_metastore::{CubeId, GatewayId, JobId, JobRecord, JobState, JobStatus, Task};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;

pub use self::dispatch::{SubmittedJob, new_job_record};
pub use self::garbage_collection::collect_garbage;
use self::job::Job;
pub use self::tracking_cleanup::try_remove_tracking;
use crate::alerts::AlertSender;
use crate::config::args::GatewayRole;
use crate::metrics::JobMetrics;
use crate::query_log::QueryLog;
use crate::registry::{CubeRegistry, RegistryListener};
use crate::util::task;

/// How many jobs may read fact rows at once, over all cubes.
const MAX_CONCURRENT_READERS: usize = 2;

/// The unfinished jobs of this gateway.
pub struct JobManager {
    pub(crate) registry: Arc<CubeRegistry>,
    query_log: Arc<QueryLog>,
    alerts: Arc<AlertSender>,
    active: Mutex<HashMap<JobId, Arc<JobHandle>>>,
    /// Those of other gateways and of none, newest first.
    remote_jobs: Mutex<Vec<JobRecord>>,
    unowned_signal: Notify,
    /// Those that the metastore last had as this gateway's, and that it was not running.
    unstarted_jobs: Mutex<Vec<JobId>>,
    reader_permits: Semaphore,
    pub(crate) metrics: JobMetrics,
    /// The warehouse may hold tracking for a cube that no longer needs it.
    has_orphaned_tracking: AtomicBool,
}

struct JobHandle {
    cube: CubeId,
    task: Task,
    cancel: CancellationToken,
    /// Someone has asked that it not wait for its next attempt.
    is_retry_requested: AtomicBool,
    status: Mutex<JobStatus>,
}

impl JobManager {
    pub fn new(registry: &Arc<CubeRegistry>, query_log: &Arc<QueryLog>, alerts: &Arc<AlertSender>) -> Arc<Self> {
        let manager = Arc::new(JobManager {
            registry: Arc::clone(registry),
            query_log: Arc::clone(query_log),
            alerts: Arc::clone(alerts),
            active: Mutex::default(),
            remote_jobs: Mutex::default(),
            unowned_signal: Notify::new(),
            unstarted_jobs: Mutex::default(),
            reader_permits: Semaphore::new(MAX_CONCURRENT_READERS),
            metrics: JobMetrics::default(),
            has_orphaned_tracking: AtomicBool::new(true),
        });
        registry.set_listener(Arc::<JobManager>::downgrade(&manager));
        manager
    }

    pub fn start_background_tasks(self: &Arc<Self>) {
        task::spawn(dispatch::run_dispatch_loop(Arc::clone(self)));
        task::spawn(schedule::run_scheduler_loop(Arc::clone(self)));
        task::spawn(garbage_collection::run_gc_loop(Arc::clone(&self.registry)));
        if self.registry.cluster.role != GatewayRole::Query {
            task::spawn(cuboids::run_tuning_loop(Arc::clone(self)));
            task::spawn(tracking_cleanup::run_cleanup_loop(Arc::clone(self)));
        }
    }

    fn remote_jobs(&self) -> Vec<JobRecord> {
        self.remote_jobs.lock().clone()
    }

    /// The status of an unfinished job, which is newer than the metastore's copy.
    pub fn get_status(&self, id: JobId) -> Option<JobStatus> {
        self.active.lock().get(&id).map(|handle| handle.status.lock().clone())
    }

    pub fn count_in_state(&self, state: JobState) -> usize {
        self.active.lock().values().filter(|handle| handle.status.lock().state == state).count()
    }

    /// The error of a job of this cube that is being retried.
    pub fn get_last_error(&self, cube: CubeId) -> Option<String> {
        let local_error =
            self.active.lock().values().filter(|it| it.cube == cube).find_map(|it| it.status.lock().error.clone());
        local_error.or_else(|| {
            self.remote_jobs.lock().iter().filter(|it| it.cube == cube).find_map(|it| it.status.error.clone())
        })
    }

    fn has_unfinished_job(&self, cube: CubeId) -> bool {
        let has_local_job = self.active.lock().values().any(|handle| handle.cube == cube);
        has_local_job || self.remote_jobs.lock().iter().any(|record| record.cube == cube)
    }
}

impl RegistryListener for JobManager {
    fn cancel_cube_jobs(&self, cube: CubeId) {
        self.active.lock().values().filter(|handle| handle.cube == cube).for_each(|handle| handle.cancel.cancel());
        self.has_orphaned_tracking.store(true, Ordering::SeqCst);
    }

    fn sync_jobs(&self, gateway: GatewayId, mut unfinished: Vec<JobRecord>) {
        let active = self.active.lock();
        for (record, handle) in unfinished.iter().filter_map(|record| Some((record, active.get(&record.id)?))) {
            handle.is_retry_requested.fetch_or(record.is_retry_requested, Ordering::Relaxed);
            if record.is_canceled || record.gateway.is_some_and(|owner| owner != gateway) {
                handle.cancel.cancel();
            }
        }
        // A job can become this gateway's by a statement whose reply is lost. Twice in a row it is no race.
        let unstarted_jobs = unfinished.iter().filter(|it| it.gateway == Some(gateway) && !active.contains_key(&it.id));
        let unstarted_jobs: Vec<_> = unstarted_jobs.map(|record| record.id).collect();
        let before = std::mem::replace(&mut *self.unstarted_jobs.lock(), unstarted_jobs.clone());
        unfinished
            .iter_mut()
            .filter(|it| unstarted_jobs.contains(&it.id) && before.contains(&it.id))
            .for_each(|it| it.gateway = None);
        unfinished.retain(|record| record.gateway != Some(gateway));
        if unfinished.iter().any(|record| record.gateway.is_none()) {
            self.unowned_signal.notify_one();
        }
        *self.remote_jobs.lock() = unfinished;
    }
}
