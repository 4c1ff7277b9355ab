//! Polling, canceling and retrying jobs.

use axum::Json;
use serde::Deserialize;
use utoipa_axum::routes;

use super::input::{Name, Path, Query, format_clause};
use super::output::{Done, listed};
use super::{ApiRouter, JsonResult};
use crate::error::{PgError, SqlState};
use crate::http::connection::ApiConnection;
use crate::http::error::ApiError;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_jobs))
        .routes(routes!(show_job))
        .routes(routes!(cancel_job))
        .routes(routes!(retry_job))
}

listed!(Job, "SHOW JOBS");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JobFilter {
    cube: Option<Name>,
}

/// SHOW JOBS
#[utoipa::path(get, path = "/jobs", tag = "jobs", params(("cube" = Option<String>, Query)),
    responses((status = OK, description = "Newest first", body = Vec<Job>)))]
async fn list_jobs(mut connection: ApiConnection, Query(filter): Query<JobFilter>) -> JsonResult<Vec<Job>> {
    connection.query_rows(&format!("SHOW JOBS{}", format_clause("FOR", filter.cube))).await
}

/// One row of SHOW JOBS
#[utoipa::path(get, path = "/jobs/{job}", tag = "jobs", params(("job" = u64, Path)),
    responses((status = OK, description = "The job", body = Job)))]
async fn show_job(mut connection: ApiConnection, Path(job): Path<u64>) -> JsonResult<Job> {
    let Json(jobs) = connection.query_rows("SHOW JOBS").await?;
    let found = jobs.into_iter().find(|Job(record)| record["job"] == job).ok_or_else(|| {
        PgError::new(SqlState::UNDEFINED_OBJECT, format!("job {job} does not exist"))
            .hint("A job is forgotten with its cube, and when many others have followed it.")
    });
    Ok(Json(found?))
}

/// CANCEL JOB
#[utoipa::path(post, path = "/jobs/{job}/cancel", tag = "jobs", params(("job" = u64, Path)),
    responses((status = OK, description = "Canceled", body = Done)))]
async fn cancel_job(mut connection: ApiConnection, Path(job): Path<u64>) -> Result<Done, ApiError> {
    connection.run_command(&format!("CANCEL JOB {job}")).await
}

/// RETRY JOB
#[utoipa::path(post, path = "/jobs/{job}/retry", tag = "jobs", params(("job" = u64, Path)),
    responses((status = OK, description = "Retried", body = Done),
        (status = ACCEPTED, description = "Started", body = Done)))]
async fn retry_job(mut connection: ApiConnection, Path(job): Path<u64>) -> Result<Done, ApiError> {
    connection.run_command(&format!("RETRY JOB {job}")).await
}
