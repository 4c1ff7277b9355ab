//! Cubegate's admin statements, and the operations that implement them.
//!
//! Administrators have the same trust level as the service account. Other roles may only list the cubes and their own
//! access, and that output reveals no value, range or row count.

pub mod access;
mod alter;
mod check;
mod explain_create;
mod export;
mod operations;
mod recommend;
mod replace;
mod retry;
mod show;
mod show_queries;
mod transition;
mod verify;

use std::sync::Arc;
use std::time::Duration;

use cubegate_engine::value::{Type, Value};
use cubegate_metastore::JobId;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub(crate) use self::export::export_statements as export;
pub(crate) use self::operations::find_cube;
pub(crate) use self::show::{to_text_value, to_timestamp_value};
use crate::alerts::AlertSender;
use crate::ddl::{AdminStatement, ShowTarget};
use crate::error::{PgError, SqlState};
use crate::jobs::JobManager;
use crate::query_log::QueryLog;
use crate::registry::CubeRegistry;

pub enum AdminResult {
    /// With the command tag.
    CommandComplete(&'static str),
    Rows(Vec<Vec<Value>>),
}

/// Limits the statements of ordinary roles that run at once, so that they cannot take every service connection.
static UNPRIVILEGED_PERMITS: Semaphore = Semaphore::const_new(2);

/// The services that the statements use.
#[derive(Clone, Copy)]
pub struct AdminContext<'a> {
    pub registry: &'a Arc<CubeRegistry>,
    pub jobs: &'a Arc<JobManager>,
    pub query_log: &'a QueryLog,
    pub alerts: &'a AlertSender,
}

/// The session that sent a statement.
pub struct Caller {
    /// `current_user`.
    pub role: String,
    pub is_admin: bool,
    /// `current_schemas(false)`.
    pub search_path: Vec<String>,
    pub date_style: String,
    pub time_zone: String,
    pub statement_timeout: Option<Duration>,
    /// It may then hold a lock that the statement would wait for.
    pub is_in_transaction: bool,
    /// The ID of its transaction block, if the statement's job has to wait for that to commit.
    pub pending_xid: Option<i64>,
    pub requests: mpsc::UnboundedSender<CallerRequest>,
    pub cancel: CancellationToken,
}

pub enum CallerRequest {
    Notice(String),
    /// A job goes on after the statement has ended.
    JobStarted(JobId),
    /// Runs one statement on the caller's own connection, under their login. Rows come back as text.
    Sql(String, oneshot::Sender<Result<Vec<Vec<Option<String>>>, PgError>>),
}

impl AdminStatement {
    /// The columns of a statement that returns rows.
    pub fn result_columns(&self) -> Option<&'static [(&'static str, Type)]> {
        match self {
            AdminStatement::Show { listing, .. } => Some(show::get_result_columns(*listing)),
            AdminStatement::ShowCreate(_) | AdminStatement::ExplainCreate(_) | AdminStatement::Export => {
                Some(&[("statement", Type::Text)])
            }
            AdminStatement::Verify { .. } => Some(verify::COLUMNS),
            AdminStatement::Optimize { .. } => Some(&[("action", Type::Text), ("cuboid", Type::Text)]),
            AdminStatement::Recommend => Some(recommend::COLUMNS),
            AdminStatement::ShowQueries(listing) => Some(listing.result_columns()),
            AdminStatement::Access(statement) => statement.result_columns(),
            _ => None,
        }
    }

    /// Whether it may be sent in a transaction block, and then starts its job when that has committed.
    pub fn is_deferrable(&self) -> bool {
        matches!(self, AdminStatement::Refresh { wait: false, .. })
    }

    /// Such a statement cannot be rolled back, so it is refused inside a transaction block unless it is deferrable.
    pub fn is_non_transactional(&self) -> bool {
        match self {
            AdminStatement::Access(statement) => statement.is_non_transactional(),
            AdminStatement::Verify { .. } => true,
            _ => self.result_columns().is_none(),
        }
    }
}

impl Caller {
    /// A client that has gone misses the notice, and nothing else.
    pub(crate) fn send_notice(&self, text: String) {
        let _ = self.requests.send(CallerRequest::Notice(text));
    }
}

/// Must be polled to its end, since it undoes what a failure or a cancel leaves half done.
pub async fn execute_statement(
    context: AdminContext<'_>,
    statement: AdminStatement,
    caller: &Caller,
) -> Result<AdminResult, PgError> {
    if !caller.is_admin
        && !matches!(statement, AdminStatement::Show { listing: ShowTarget::Cubes, .. } | AdminStatement::Access(_))
    {
        return Err(PgError::new(SqlState::INSUFFICIENT_PRIVILEGE, "permission denied to administer cubes")
            .hint("Only superusers and members of cubegate_admin may."));
    }
    context.registry.store()?;
    let changes_cubes = statement.is_non_transactional() || matches!(statement, AdminStatement::Optimize { .. });
    if !changes_cubes {
        return dispatch_read_only(context, statement, caller).await;
    }
    let outcome = dispatch_statement(context, statement, caller).await;
    // The change stands even if the other gateways cannot be asked about it.
    context.registry.wait_for_propagation().await.ok();
    outcome
}

/// Ends with a cancel or with `statement_timeout`, since there is nothing to undo.
async fn dispatch_read_only(
    context: AdminContext<'_>,
    statement: AdminStatement,
    caller: &Caller,
) -> Result<AdminResult, PgError> {
    let performing = async {
        let _permit = if caller.is_admin { None } else { UNPRIVILEGED_PERMITS.acquire().await.ok() };
        dispatch_statement(context, statement, caller).await
    };
    let performing = tokio::time::timeout(caller.statement_timeout.unwrap_or(Duration::MAX), performing);
    let outcome = caller.cancel.run_until_cancelled(performing).await.ok_or_else(PgError::canceled)?;
    outcome.map_err(|_| PgError::statement_timeout())?.map_err(|error| match error.code {
        SqlState::LOCK_NOT_AVAILABLE => {
            error.hint("A transaction has locked one of the tables. Try again when it has ended.")
        }
        _ => error,
    })
}

async fn dispatch_statement(
    context: AdminContext<'_>,
    statement: AdminStatement,
    caller: &Caller,
) -> Result<AdminResult, PgError> {
    let AdminContext { registry, jobs, query_log, alerts } = context;
    let done = |tag| move |()| AdminResult::CommandComplete(tag);
    match statement {
        AdminStatement::Create { definition, on_conflict, wait } => {
            operations::create_cube(jobs, caller, &definition, on_conflict, wait).await.map(done("CREATE CUBE"))
        }
        AdminStatement::Refresh { cube, if_exists, scope, wait } => {
            operations::refresh_cube(jobs, caller, &cube, if_exists, scope, wait).await.map(done("REFRESH CUBE"))
        }
        AdminStatement::Alter { cube, alteration } => {
            alter::alter_cube(jobs, query_log, caller, &cube, alteration).await.map(done("ALTER CUBE"))
        }
        AdminStatement::Drop { cube, if_exists } => {
            operations::drop_cube(jobs, caller, &cube, if_exists).await.map(done("DROP CUBE"))
        }
        AdminStatement::Optimize { cube, wait } => {
            alter::optimize_cube(jobs, caller, &cube, wait).await.map(AdminResult::Rows)
        }
        AdminStatement::Recommend => {
            recommend::recommend_cubes(registry, query_log, caller).await.map(AdminResult::Rows)
        }
        AdminStatement::Access(statement) => access::execute_statement(registry, statement, caller).await,
        AdminStatement::CancelJob(id) => operations::cancel_job(jobs, JobId(id)).await.map(done("CANCEL JOB")),
        AdminStatement::RetryJob(id) => retry::retry_job(jobs, caller, JobId(id)).await.map(done("RETRY JOB")),
        AdminStatement::Verify { cube, is_full } => {
            verify::verify_cube(registry, alerts, caller, &cube, is_full).await.map(AdminResult::Rows)
        }
        AdminStatement::Export => export(&registry.store()?.metastore).await.map(to_line_rows),
        AdminStatement::ExplainCreate(definition) => {
            explain_create::explain_create_cube(registry, caller, &definition).await.map(to_line_rows)
        }
        AdminStatement::ShowQueries(listing) => listing.read_rows(query_log).await.map(AdminResult::Rows),
        AdminStatement::ShowCreate(cube) => {
            show::format_definition(registry, &cube).map(|text| to_line_rows(vec![text]))
        }
        AdminStatement::Show { listing, cube } => {
            show::list_rows(context, caller, listing, cube.as_deref()).await.map(AdminResult::Rows)
        }
    }
}

pub(crate) fn to_line_rows(lines: Vec<String>) -> AdminResult {
    AdminResult::Rows(lines.into_iter().map(|line| vec![Value::Text(line.into())]).collect())
}
