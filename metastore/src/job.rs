//! Job records, from which unfinished jobs resume after a crash.

use cubegate_engine::model::partition::PartitionRange;
use postgres_types::{FromSql, Type};

use crate::CubeId;
use crate::Error;
use crate::GatewayId;
use crate::Metastore;
use crate::cluster;
use crate::connection::{Connection, Parameters};
use crate::rows::impl_from_row;

/// How many finished jobs of each cube are remembered.
const MAX_FINISHED_JOBS: i64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JobId(pub i64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    /// A new cube's first build.
    Build,
    /// Reads whatever may have changed.
    Refresh,
    FullRefresh,
    /// Reads a range as well as whatever is known to have changed.
    RangeRefresh(PartitionRange),
    /// Makes one segment of those that overlap a range.
    Merge(PartitionRange),
    /// Merges small segments.
    Compact,
    /// Drops the segments that are past retention.
    Expire,
    /// Gives it the cuboids that its definition declares.
    Reshape,
    /// Also learns cuboids from every logged query.
    Optimize,
    /// Learns cuboids from the frequent ones.
    Tune,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum JobState {
    #[default]
    Waiting,
    Running,
    Done,
    Failed,
    Canceled,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobStatus {
    pub state: JobState,
    pub stage: Option<String>,
    pub waiting_for: Option<String>,
    pub rows_read: i64,
    pub rows_expected: Option<i64>,
    pub attempts: i32,
    /// Of the last attempt that failed.
    pub error: Option<String>,
    pub error_code: Option<String>,
    pub error_hint: Option<String>,
}
impl_from_row!(JobStatus {
    state,
    stage,
    waiting_for,
    rows_read,
    rows_expected,
    attempts,
    error,
    error_code,
    error_hint
});

pub struct NewJob<'a> {
    pub task: Task,
    /// `None` when a gateway starts it unasked.
    pub requested_by: Option<&'a str>,
    /// `None` leaves it to any gateway that builds.
    pub gateway: Option<GatewayId>,
    pub is_awaited: bool,
    /// The warehouse transaction that must commit before the job starts.
    pub after_xid: Option<i64>,
}

#[derive(Clone)]
pub struct JobRecord {
    pub id: JobId,
    pub cube: CubeId,
    pub task: Task,
    pub requested_by: Option<String>,
    pub gateway: Option<GatewayId>,
    pub is_awaited: bool,
    pub after_xid: Option<i64>,
    pub is_canceled: bool,
    pub is_retry_requested: bool,
    pub status: JobStatus,
    /// In seconds since 1970.
    pub created_at: f64,
    pub finished_at: Option<f64>,
}

struct JobRow {
    id: i64,
    cube_id: i64,
    task: String,
    low: Option<i64>,
    high: Option<i64>,
    requested_by: Option<String>,
    gateway: Option<GatewayId>,
    is_awaited: bool,
    after_xid: Option<i64>,
    is_canceled: bool,
    is_urged: bool,
    status: JobStatus,
    created: f64,
    finished: Option<f64>,
}
impl_from_row!(JobRow {
    id, cube_id, task, low, high, requested_by, gateway, is_awaited, after_xid, is_canceled, is_urged, created,
    finished
} flatten { status });

impl Task {
    pub fn name(self) -> &'static str {
        match self {
            Task::Build => "build",
            Task::Refresh => "refresh",
            Task::FullRefresh => "full refresh",
            Task::RangeRefresh(_) => "range refresh",
            Task::Merge(_) => "merge",
            Task::Compact => "compact",
            Task::Expire => "expire",
            Task::Reshape => "reshape",
            Task::Optimize => "optimize",
            Task::Tune => "tune",
        }
    }

    pub fn range(self) -> Option<PartitionRange> {
        if let Task::RangeRefresh(range) | Task::Merge(range) = self { Some(range) } else { None }
    }
}

impl JobState {
    pub fn name(self) -> &'static str {
        match self {
            JobState::Waiting => "waiting",
            JobState::Running => "running",
            JobState::Done => "done",
            JobState::Failed => "failed",
            JobState::Canceled => "canceled",
        }
    }

    pub fn is_final(self) -> bool {
        !matches!(self, JobState::Waiting | JobState::Running)
    }
}

impl FromSql<'_> for JobState {
    fn from_sql(ty: &Type, bytes: &[u8]) -> Result<JobState, Box<dyn std::error::Error + Sync + Send>> {
        use JobState::*;
        let name = <&str>::from_sql(ty, bytes)?;
        let state = [Waiting, Running, Done, Failed, Canceled].into_iter().find(|state| state.name() == name);
        Ok(state.ok_or(Error::UnknownValue("job state"))?)
    }

    postgres_types::accepts!(TEXT);
}

impl JobRow {
    fn into_record(self) -> Result<JobRecord, Error> {
        use Task::*;
        let range = PartitionRange::between(self.low.unwrap_or(i64::MIN), self.high.unwrap_or(i64::MAX));
        let tasks =
            [Build, Refresh, FullRefresh, RangeRefresh(range), Merge(range), Compact, Expire, Reshape, Optimize, Tune];
        Ok(JobRecord {
            id: JobId(self.id),
            cube: CubeId(self.cube_id),
            task: tasks.into_iter().find(|task| task.name() == self.task).ok_or(Error::UnknownValue("task"))?,
            requested_by: self.requested_by,
            gateway: self.gateway,
            is_awaited: self.is_awaited,
            after_xid: self.after_xid,
            is_canceled: self.is_canceled,
            is_retry_requested: self.is_urged,
            status: self.status,
            created_at: self.created,
            finished_at: self.finished,
        })
    }
}

/// No job starts unasked while one is unfinished, for a minute after a cancel, or while the cube rests after a job of
/// another gateway.
const IS_DUE_SQL: &str = "SELECT NOT EXISTS (
    SELECT FROM job WHERE cube_id = $1 AND (finished_at IS NULL
        OR is_canceled AND finished_at > now() - interval '1 min'
        OR gateway <> $2 AND attempts = 1 AND requested_by IS NULL
            AND finished_at + least(2 * (finished_at - created_at), '5 min') > now()))";

impl Metastore {
    pub async fn create_job(&self, cube: CubeId, job: &NewJob<'_>) -> Result<JobId, Error> {
        insert_job(&mut self.connect().await?, cube, job).await
    }

    /// Records a job that nobody has asked for, unless this is no time for one.
    pub async fn create_job_if_due(
        &self,
        cube: CubeId,
        task: Task,
        gateway: GatewayId,
    ) -> Result<Option<JobId>, Error> {
        let mut transaction = self.begin_write().await?;
        // Of gateways that propose at once, one goes first. A lock on the cube's row would hold up its publishing.
        transaction.execute("SELECT pg_advisory_xact_lock($1)", &[&cube.0]).await?;
        let is_due = transaction.query_value(IS_DUE_SQL, &[&cube.0, &gateway]).await?;
        let job = NewJob { task, requested_by: None, gateway: Some(gateway), is_awaited: false, after_xid: None };
        let id = if is_due { Some(insert_job(&mut transaction, cube, &job).await?) } else { None };
        transaction.commit().await?;
        Ok(id)
    }

    /// Whether it had no other owner, and so is now this gateway's.
    pub async fn claim_job(&self, id: JobId, gateway: GatewayId) -> Result<bool, Error> {
        let sql = "UPDATE job SET gateway = $2 WHERE id = $1 AND coalesce(gateway, $2) = $2 AND finished_at IS NULL";
        Ok(self.connect().await?.execute(sql, &[&id.0, &gateway]).await? > 0)
    }

    /// Changes nothing once another gateway has taken the job over.
    pub async fn update_job(&self, id: JobId, gateway: GatewayId, status: &JobStatus) -> Result<(), Error> {
        self.connect()
            .await?
            .execute(
                "UPDATE job SET is_urged = false, finished_at = CASE WHEN $3 THEN now() END,
                 (state, stage, waiting_for, rows_read, rows_expected, attempts, error, error_code, error_hint)
                     = ($4, $5, $6, $7, $8, $9, $10, $11, $12)
             WHERE id = $1 AND coalesce(gateway, $2) = $2 AND finished_at IS NULL",
                &[
                    &id.0,
                    &gateway,
                    &status.state.is_final(),
                    &status.state.name(),
                    &status.stage,
                    &status.waiting_for,
                    &status.rows_read,
                    &status.rows_expected,
                    &status.attempts,
                    &status.error,
                    &status.error_code,
                    &status.error_hint,
                ],
            )
            .await?;
        Ok(())
    }

    /// Asks an unfinished job's gateway to stop it. One that has no gateway ends here. Returns whether it is such a job.
    pub async fn cancel_job(&self, id: JobId) -> Result<bool, Error> {
        let sql = "UPDATE job SET is_canceled = true, finished_at = CASE WHEN gateway IS NULL THEN now() END,
                       state = CASE WHEN gateway IS NULL THEN 'canceled' ELSE state END
                   WHERE id = $1 AND finished_at IS NULL";
        self.update_and_notify(sql, id).await
    }

    /// Asks that an unfinished job that has failed try again at once. Returns whether it is such a job.
    pub async fn request_retry(&self, id: JobId) -> Result<bool, Error> {
        self.update_and_notify(
            "UPDATE job SET is_urged = true WHERE id = $1 AND finished_at IS NULL AND error IS NOT NULL",
            id,
        )
        .await
    }

    async fn update_and_notify(&self, sql: &'static str, id: JobId) -> Result<bool, Error> {
        let mut connection = self.connect().await?;
        let is_found = connection.execute(sql, &[&id.0]).await? > 0;
        cluster::notify_gateways(&mut connection).await.map(|()| is_found)
    }

    pub async fn get_job(&self, id: JobId) -> Result<Option<JobRecord>, Error> {
        Ok(load_jobs(&mut self.connect().await?, "id = $1", &[&id.0]).await?.pop())
    }

    /// Newest first.
    pub async fn list_jobs(&self) -> Result<Vec<JobRecord>, Error> {
        load_jobs(&mut self.connect().await?, "true", &[]).await
    }
}

/// Also forgets the cube's oldest finished jobs.
pub(crate) async fn insert_job(connection: &mut Connection, cube: CubeId, job: &NewJob<'_>) -> Result<JobId, Error> {
    let sql = "WITH forgotten AS (
                   DELETE FROM job WHERE id IN (
                       SELECT id FROM job WHERE cube_id = $1 AND finished_at IS NOT NULL ORDER BY id DESC OFFSET $8))
               INSERT INTO job (cube_id, task, low, high, requested_by, gateway, is_awaited, after_xid)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $9) RETURNING id";
    let (task, (low, high)) = (job.task.name(), job.task.range().map(|range| (range.low, range.high)).unzip());
    let parameters: Parameters = &[
        &cube.0,
        &task,
        &low,
        &high,
        &job.requested_by,
        &job.gateway,
        &job.is_awaited,
        &MAX_FINISHED_JOBS,
        &job.after_xid,
    ];
    let id = JobId(connection.query_value(sql, parameters).await?);
    cluster::notify_gateways(connection).await.map(|()| id)
}

/// Newest first. No user's text is in the condition.
pub(crate) async fn load_jobs(
    connection: &mut Connection,
    condition: &str,
    parameters: Parameters<'_>,
) -> Result<Vec<JobRecord>, Error> {
    let sql = format!(
        "SELECT *, extract(epoch FROM created_at)::float8 AS created, extract(epoch FROM finished_at)::float8 AS finished
         FROM job WHERE {condition} ORDER BY id DESC"
    );
    let rows: Vec<JobRow> = connection.query(&sql, parameters).await?;
    rows.into_iter().map(JobRow::into_record).collect()
}
