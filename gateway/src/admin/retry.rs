//! `RETRY JOB`.

use std::sync::Arc;

use cubegate_metastore::{JobId, JobState};

use super::Caller;
use super::operations::run_job;
use crate::error::{PgError, SqlState};
use crate::jobs::JobManager;

/// Ends a failing job's wait for its next attempt, or starts the task of a failed or canceled job anew.
pub async fn retry_job(jobs: &Arc<JobManager>, caller: &Caller, id: JobId) -> Result<(), PgError> {
    let metastore = &jobs.registry.store()?.metastore;
    if metastore.request_retry(id).await? {
        return jobs.registry.sync_with_metastore().await;
    }
    let hint = "SHOW JOBS lists the jobs.";
    let record = metastore.get_job(id).await?;
    let record = record
        .ok_or_else(|| PgError::new(SqlState::UNDEFINED_OBJECT, format!("job {} does not exist", id.0)).hint(hint))?;
    if !matches!(record.status.state, JobState::Failed | JobState::Canceled) {
        let message = format!("job {} has neither failed nor been canceled", id.0);
        return Err(PgError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).hint(hint));
    }
    run_job(jobs, caller, record.cube, record.task, false).await
}
