//! Reports a job's result to operators: a log line, and alerts on failure and on recovery.
//!
//! A job is retried until it succeeds, so one fault raises one alert however long it lasts. A second alert is raised
//! only if the cube was still usable at the first failure and later becomes unusable.

use cubegate_metastore::{JobState, JobStatus};

use super::Job;
use crate::alerts::AlertEvent;
use crate::error::PgError;

impl Job {
    pub(super) async fn report_failure(&self, error: &PgError) {
        self.manager.metrics.failures.inc();
        let Ok(cube) = self.cube() else { return };
        let is_unusable = !self.observe_cube().await.is_ok_and(|state| state.get_usable_build().is_ok());
        let event = if is_unusable && self.is_retried() { AlertEvent::CubeBroken } else { AlertEvent::JobFailed };
        let mut last_alert = self.last_alert.lock();
        if *last_alert != Some(AlertEvent::CubeBroken) && last_alert.replace(event) != Some(event) {
            let detail = format!("job {} ({}) failed: {error}", self.id.0, self.task().name());
            self.manager.alerts.send(event, &cube.model().name, Some(self.id.0), detail);
        }
    }

    pub(super) fn report_end(&self, JobStatus { state, attempts, rows_read, .. }: &JobStatus) {
        self.manager.metrics.record_job_end(self.task().name(), *state);
        let Ok(cube) = self.cube() else { return };
        let (cube, job, task) = (cube.model().name.as_str(), self.id.0, self.task().name());
        tracing::info!(cube, job, task, state = state.name(), attempts, rows_read, "a job has ended");
        if *state == JobState::Done && self.last_alert.lock().is_some() {
            let detail = format!("job {job} ({task}) succeeded at attempt {attempts}");
            self.manager.alerts.send(AlertEvent::Recovered, cube, Some(job), detail);
        }
    }
}
