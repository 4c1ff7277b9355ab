//! The lifecycle of one job: acquiring the build lease, reporting progress, failing, retrying and publishing.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cubegate_metastore::{CubeId, GatewayId, JobId, JobState, JobStatus, Task};
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::JobManager;
use super::{JobHandle, cuboids, refresh, segments, try_remove_tracking};
use crate::alerts::AlertEvent;
use crate::error::PgError;
use crate::postgres::capture::xid_status::{XidStatus, read_transaction_status};
use crate::postgres::extract::BuildProgress;
use crate::registry::cube::{Cube, LoadedBuild};
use crate::registry::{BuildLease, CubeRegistry, CubeState};
use crate::util::retry::{retry, retry_forever};
use crate::util::task;

const REPORT_PERIOD: Duration = Duration::from_secs(1);
const POLL_PERIOD: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// How long each try for a lock may make writers queue. Each is under the default `deadlock_timeout`.
const LOCK_TIMEOUTS: [Duration; 4] =
    [Duration::from_millis(50), Duration::from_millis(100), Duration::from_millis(200), Duration::from_millis(400)];

type ProgressListener = Box<dyn Fn(String) + Send + Sync>;

pub struct Job {
    pub id: JobId,
    pub(super) manager: Arc<JobManager>,
    pub(super) registry: Arc<CubeRegistry>,
    handle: Arc<JobHandle>,
    /// The gateway's id when it took the job.
    claimed_by: GatewayId,
    /// The warehouse transaction that must commit before the job starts.
    after_xid: Option<i64>,
    listener: Option<ProgressListener>,
    /// The last notice of its failure.
    pub(super) last_alert: Mutex<Option<AlertEvent>>,
}

impl Job {
    /// Records a job that nobody has asked for, unless this is no time for one.
    pub async fn create_if_due(jobs: &Arc<JobManager>, cube: CubeId, task: Task) -> Result<Option<Job>, PgError> {
        let id = jobs.registry.store()?.metastore.create_job_if_due(cube, task, jobs.registry.cluster.id()).await?;
        Ok(id.map(|id| Job::new(jobs, id, cube, task, JobStatus::default())))
    }

    /// For a job that the metastore has as this gateway's.
    pub fn new(jobs: &Arc<JobManager>, id: JobId, cube: CubeId, task: Task, status: JobStatus) -> Job {
        let registry = &jobs.registry;
        let (cancel, is_retry_requested) = Default::default();
        let handle = Arc::new(JobHandle { cube, task, cancel, is_retry_requested, status: Mutex::new(status) });
        jobs.active.lock().insert(id, Arc::clone(&handle));
        Job {
            id,
            registry: Arc::clone(registry),
            manager: Arc::clone(jobs),
            handle,
            claimed_by: registry.cluster.id(),
            after_xid: None,
            listener: None,
            last_alert: Mutex::default(),
        }
    }

    pub fn defer_until_commit(mut self, xid: Option<i64>) -> Job {
        self.after_xid = xid;
        self
    }

    /// Makes one attempt for a client who waits, and is told of its progress.
    pub async fn run_once(
        mut self,
        listener: impl Fn(String) + Send + Sync + 'static,
        cancel: &CancellationToken,
    ) -> Result<(), PgError> {
        self.listener = Some(Box::new(listener));
        let forward_cancel = async {
            cancel.cancelled().await;
            self.handle.cancel.cancel();
            std::future::pending().await
        };
        let outcome = tokio::select! { outcome = self.run_attempt() => outcome, never = forward_cancel => never };
        if let Some(error) = outcome.as_ref().err().filter(|_| !self.handle.cancel.is_cancelled()) {
            self.report_failure(error).await;
        }
        self.finish(&outcome).await;
        outcome
    }

    /// Retries until it succeeds or is canceled. Returns how long the last attempt took.
    pub async fn run_until_done(self) -> Duration {
        let mut backoff = Duration::from_millis(500);
        loop {
            let (started, gateway) = (Instant::now(), self.registry.cluster.id());
            let outcome = self.run_attempt().await;
            match &outcome {
                Err(error) if !self.handle.cancel.is_cancelled() && self.cube().is_ok() => {
                    tracing::warn!(job = self.id.0, task = self.task().name(), %error, "a job failed and will be retried");
                    self.report_failure(error).await;
                    backoff = (2 * backoff).min(MAX_BACKOFF);
                    self.wait_before_retry(error, gateway, backoff.max(3 * started.elapsed().min(MAX_BACKOFF))).await;
                }
                _ => {
                    self.finish(&outcome).await;
                    return started.elapsed();
                }
            }
        }
    }

    /// Waits for `delay`, or until something happens that may have cured the failure: the cube changes, or the gateway
    /// has a new id.
    async fn wait_before_retry(&self, error: &PgError, gateway: GatewayId, delay: Duration) {
        self.handle.status.lock().error = Some(error.to_string());
        self.set_waiting(&format!("a retry in {} s", delay.as_secs()));
        self.save_status().await;
        let deadline = Instant::now() + delay;
        let before = self.observe_cube().await.ok();
        let is_unchanged = || {
            let Ok(cube) = self.cube() else { return false };
            match (self.registry.observer.get_last_observation(&cube).0.source_schema(), &before) {
                (Some(now), Some(then)) => {
                    Arc::ptr_eq(&cube, then.cube())
                        && then.source_schema().is_some_and(|then| now.is_unchanged_since(then))
                }
                (now, _) => now.is_none(),
            }
        };
        sleep(POLL_PERIOD).await;
        let should_keep_waiting =
            || !self.handle.cancel.is_cancelled() && !self.handle.is_retry_requested.swap(false, Ordering::Relaxed);
        while should_keep_waiting()
            && Instant::now() < deadline
            && is_unchanged()
            && self.registry.cluster.id() == gateway
        {
            sleep(POLL_PERIOD).await;
        }
    }

    async fn run_attempt(&self) -> Result<(), PgError> {
        let lease_and_run = async {
            self.wait_for_commit().await?;
            self.set_waiting("another job of this cube");
            let lease = self.registry.acquire_build_lease(self.handle.cube).await?;
            // While the gateway was away, the job may have been taken over or canceled.
            if lease.gateway != self.claimed_by
                && !self.registry.store()?.metastore.claim_job(self.id, lease.gateway).await?
            {
                self.handle.cancel.cancel();
                return Err(PgError::canceled());
            }
            self.handle.status.lock().attempts += 1;
            self.set_stage("preparing");
            self.run_task(&lease).await.map(|build| (lease, build))
        };
        let (lease, build) = tokio::select! {
            biased;
            () = self.handle.cancel.cancelled() => return Err(PgError::canceled()),
            outcome = lease_and_run => outcome?,
            never = self.run_progress_loop() => match never {},
        };
        match build {
            Some(build) => self.publish_build(&lease, build).await,
            None => Ok(()),
        }
    }

    /// Waits for `after_xid` with no lease, lock or connection held. A rollback cancels the job.
    async fn wait_for_commit(&self) -> Result<(), PgError> {
        let Some(xid) = self.after_xid else { return Ok(()) };
        self.set_waiting("the commit of the transaction that requested it");
        loop {
            let status = read_transaction_status(&*self.registry.service_pool.acquire_client().await?, xid).await?;
            match status {
                XidStatus::InProgress => sleep(POLL_PERIOD).await,
                XidStatus::Committed | XidStatus::Unknown => return Ok(()),
                XidStatus::Aborted => {
                    self.handle.cancel.cancel();
                    return Err(PgError::canceled());
                }
            }
        }
    }

    /// The next build, unless there is nothing to do.
    async fn run_task(&self, lease: &BuildLease) -> Result<Option<LoadedBuild>, PgError> {
        match self.task() {
            Task::Build | Task::Refresh | Task::FullRefresh | Task::RangeRefresh(_) => {
                cuboids::inherit_learned_cuboids(self, refresh::run_refresh(self, lease).await?).await.map(Some)
            }
            Task::Merge(range) => segments::merge_range(self, range).await,
            Task::Reshape | Task::Optimize | Task::Tune => cuboids::update_cuboids(self).await,
            Task::Compact => segments::compact_segments(self).await,
            Task::Expire => Ok(segments::drop_expired_segments(&*self.cube()?)),
        }
    }

    async fn publish_build(&self, lease: &BuildLease, build: LoadedBuild) -> Result<(), PgError> {
        self.handle.status.lock().stage = Some("publishing".to_owned());
        let (registry, id, before) = (&self.registry, lease.cube, self.cube()?);
        let replaced = before.replaces.and_then(|id| registry.find_cube(id).ok());
        registry.publish_build(lease, build).await?;
        if let Some(replaced) = replaced
            && let Err(error) = registry.remove_obsolete_view(&replaced, &before.options).await
        {
            tracing::warn!(cube = before.model().name, %error, "could not drop the view of a cube's previous definition");
            self.listener.iter().for_each(|listener| listener(error.to_string()));
        }
        if before.build.is_none()
            && let Err(error) = registry.ensure_flat_view(id).await
        {
            tracing::warn!(cube = before.model().name, %error, "could not make a cube's view");
            self.listener.iter().for_each(|listener| listener(error.to_string()));
        }
        if before.replaces.is_some() {
            try_remove_tracking(&self.manager).await;
        }
        Ok(())
    }

    async fn finish(&self, outcome: &Result<(), PgError>) {
        let state = match outcome {
            Ok(()) => JobState::Done,
            Err(_) if self.handle.cancel.is_cancelled() => JobState::Canceled,
            Err(_) => JobState::Failed,
        };
        let error = outcome.as_ref().err().filter(|_| state == JobState::Failed);
        let status = JobStatus {
            state,
            stage: None,
            waiting_for: None,
            error: error.map(PgError::to_string),
            error_code: error.map(|error| error.code.code().to_owned()),
            error_hint: error.and_then(|error| error.hint.clone()),
            ..self.handle.status.lock().clone()
        };
        self.report_end(&status);
        if write_job_status(&self.registry, self.id, &status).await.is_err() {
            let (registry, id) = (Arc::clone(&self.registry), self.id);
            task::spawn(async move {
                retry_forever(REPORT_PERIOD, || write_job_status(&registry, id, &status)).await;
            });
        }
    }

    async fn run_progress_loop(&self) -> Infallible {
        let mut reported = None;
        loop {
            sleep(REPORT_PERIOD).await;
            let status = Some(self.handle.status.lock().clone());
            if status != reported {
                self.notify_listener();
                self.save_status().await;
                reported = status;
            }
        }
    }

    async fn save_status(&self) {
        let status = self.handle.status.lock().clone();
        write_job_status(&self.registry, self.id, &status).await.ok();
    }

    fn notify_listener(&self) {
        let Some(listener) = &self.listener else { return };
        let status = self.handle.status.lock().clone();
        listener(format_progress(status));
    }

    pub(super) fn set_waiting(&self, cause: &str) {
        let mut status = self.handle.status.lock();
        (status.state, status.waiting_for) = (JobState::Waiting, Some(cause.to_owned()));
    }

    /// Returns whether the stage is a new one.
    pub(super) fn set_stage(&self, stage: &str) -> bool {
        let mut status = self.handle.status.lock();
        (status.state, status.waiting_for) = (JobState::Running, None);
        status.stage.replace(stage.to_owned()).is_none_or(|before| before != stage)
    }

    pub(super) fn update_progress(&self, progress: BuildProgress) {
        let is_new_stage = self.set_stage(&progress.stage.to_string());
        let mut status = self.handle.status.lock();
        (status.rows_read, status.rows_expected) =
            (progress.rows_read as i64, progress.expected_rows.map(|rows| rows as i64));
        drop(status);
        if is_new_stage {
            self.notify_listener();
        }
    }

    /// Tries for a lock until it gets it, leaving the table alone for longer than it holds it up.
    pub(super) async fn retry_on_lock_timeout<T, F>(
        &self,
        relation: &str,
        attempt: impl Fn(Duration) -> F,
    ) -> Result<T, PgError>
    where
        F: Future<Output = Result<T, PgError>>,
    {
        let (mut attempt_timeouts, mut delays) = (LOCK_TIMEOUTS.into_iter().cycle(), LOCK_TIMEOUTS.into_iter().cycle());
        let get_delay = |error: &PgError| {
            error.is_lock_conflict().then(|| {
                self.set_waiting(&format!("a lock on {relation}"));
                3 * delays.next().unwrap_or_default()
            })
        };
        let outcome = retry(|| attempt(attempt_timeouts.next().unwrap_or_default()), get_delay).await;
        self.set_stage("preparing");
        outcome
    }

    /// Whether it goes on after a failure, as a job does that no client waits for.
    pub(super) fn is_retried(&self) -> bool {
        self.listener.is_none()
    }

    pub(super) fn task(&self) -> Task {
        self.handle.task
    }

    pub(super) fn cancel_token(&self) -> &CancellationToken {
        &self.handle.cancel
    }

    pub(super) fn cube(&self) -> Result<Arc<Cube>, PgError> {
        self.registry.find_cube(self.handle.cube)
    }

    /// The cube's state as of now.
    pub(super) async fn observe_cube(&self) -> Result<CubeState, PgError> {
        self.registry.observe_cube(self.handle.cube, true).await
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.manager.active.lock().remove(&self.id);
    }
}

async fn write_job_status(registry: &CubeRegistry, id: JobId, status: &JobStatus) -> Result<(), PgError> {
    let outcome = registry.store()?.metastore.update_job(id, registry.cluster.id(), status).await;
    Ok(outcome.inspect_err(|error| tracing::debug!("could not record job {}: {error}", id.0))?)
}

/// What a client who waits is told.
pub fn format_progress(status: JobStatus) -> String {
    let stage = status.stage.unwrap_or_default();
    match (status.waiting_for, status.rows_read, status.rows_expected) {
        (Some(cause), ..) => format!("waiting for {cause}"),
        (None, 0, _) => stage,
        (None, read, Some(expected)) if read < expected => format!("{stage}: {read} of about {expected} rows"),
        (None, read, _) => format!("{stage}: {read} rows"),
    }
}
