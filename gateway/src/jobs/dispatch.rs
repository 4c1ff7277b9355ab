//! Assigns a job to a gateway: the one that received the request, if its role allows builds, and otherwise the first
//! that claims the unowned job.

use std::sync::Arc;
use std::time::Duration;

use cubegate_metastore as metastore;
use cubegate_metastore::{CubeId, JobId, JobState, JobStatus, NewJob, Task};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Job;
use super::JobManager;
use super::job::format_progress;
use crate::config::args::GatewayRole;
use crate::error::{PgError, SqlState};
use crate::registry::CubeRegistry;
use crate::util::task;

const DISPATCH_PERIOD: Duration = Duration::from_secs(1);
const STATUS_POLL_PERIOD: Duration = Duration::from_millis(50);

/// A job that has been recorded. If it is this gateway's, it starts when it is detached or attended.
pub struct SubmittedJob {
    pub id: JobId,
    registry: Arc<CubeRegistry>,
    local_job: Option<Job>,
}

/// What to record of a job that a role asks for.
pub fn new_job_record<'a>(registry: &CubeRegistry, task: Task, requested_by: &'a str, is_awaited: bool) -> NewJob<'a> {
    let gateway = (registry.cluster.role != GatewayRole::Query).then(|| registry.cluster.id());
    // Where the client waits here, its job is retried after a crash like any other.
    NewJob {
        task,
        requested_by: Some(requested_by),
        gateway,
        is_awaited: is_awaited && gateway.is_none(),
        after_xid: None,
    }
}

impl SubmittedJob {
    pub fn new(jobs: &Arc<JobManager>, id: JobId, cube: CubeId, new_job: &NewJob) -> SubmittedJob {
        let local_job = new_job.gateway.map(|_| {
            Job::new(jobs, id, cube, new_job.task, JobStatus::default()).defer_until_commit(new_job.after_xid)
        });
        SubmittedJob { id, registry: Arc::clone(&jobs.registry), local_job }
    }

    pub fn detach(self) {
        self.local_job.into_iter().for_each(|job| drop(task::spawn(job.run_until_done())));
    }

    /// Waits for one attempt, and tells of its progress.
    pub async fn wait_for_completion(
        mut self,
        listener: impl Fn(String) + Send + Sync + 'static,
        cancel: &CancellationToken,
    ) -> Result<(), PgError> {
        if let Some(job) = self.local_job.take() {
            return job.run_once(listener, cancel).await;
        }
        match cancel.run_until_cancelled(self.poll_remote_job(listener)).await {
            Some(outcome) => self.registry.sync_with_metastore().await.and(outcome),
            None => self
                .registry
                .store()?
                .metastore
                .cancel_job(self.id)
                .await
                .map_err(PgError::from)
                .and(Err(PgError::canceled())),
        }
    }

    async fn poll_remote_job(&self, listener: impl Fn(String)) -> Result<(), PgError> {
        let mut last_message = String::new();
        loop {
            sleep(STATUS_POLL_PERIOD).await;
            let record =
                self.registry.store()?.metastore.get_job(self.id).await?.ok_or(metastore::Error::CubeDropped)?;
            let status = record.status;
            let message = match status.state {
                JobState::Done => return Ok(()),
                JobState::Canceled => return Err(PgError::canceled()),
                JobState::Failed => {
                    let code = SqlState::from_code(status.error_code.as_deref().unwrap_or("XX000"));
                    return Err(PgError {
                        hint: status.error_hint,
                        ..PgError::new(code, status.error.unwrap_or_default())
                    });
                }
                _ if record.gateway.is_none() => "waiting for a gateway that builds".to_owned(),
                _ => format_progress(status),
            };
            if !message.is_empty() && message != last_message {
                listener(message.clone());
                last_message = message;
            }
        }
    }
}

/// Frees the jobs of gateways that have gone, and takes up those that have no owner.
pub async fn run_dispatch_loop(jobs: Arc<JobManager>) {
    loop {
        if let Err(error) = claim_unowned_jobs(&jobs).await {
            tracing::debug!(%error, "could not look for jobs");
        }
        timeout(DISPATCH_PERIOD, jobs.unowned_signal.notified()).await.ok();
    }
}

async fn claim_unowned_jobs(jobs: &Arc<JobManager>) -> Result<(), PgError> {
    let registry = &jobs.registry;
    let metastore = &registry.store()?.metastore;
    metastore.delete_dead_gateways().await?;
    let is_storage_available = |id| registry.find_cube(id).is_ok_and(|cube| !cube.is_storage_unavailable);
    let unowned = jobs.remote_jobs().into_iter().filter(|job| job.gateway.is_none() && is_storage_available(job.cube));
    for record in unowned.rev().filter(|_| registry.cluster.role != GatewayRole::Query) {
        // One that is still running here lost its owner in an outage of the metastore.
        let is_running = jobs.get_status(record.id).is_some();
        if metastore.claim_job(record.id, registry.cluster.id()).await? && !is_running {
            let status = JobStatus { attempts: record.status.attempts, ..JobStatus::default() };
            let job = Job::new(jobs, record.id, record.cube, record.task, status).defer_until_commit(record.after_xid);
            task::spawn(async move {
                match record.is_awaited {
                    true => drop(job.run_once(drop, &CancellationToken::new()).await),
                    false => drop(job.run_until_done().await),
                }
            });
        }
    }
    Ok(())
}
