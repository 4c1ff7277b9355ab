//! Runs cubegate's admin statements for a client: identifies the caller, sends progress notices, handles cancellation
//! and returns the rows.

use std::pin::pin;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Session;
use crate::admin::{self, AdminResult, Caller, CallerRequest};
use crate::ddl::AdminStatement;
use crate::error::{PgError, SqlState};
use crate::protocol::backend;
use crate::proxy::connection::DisconnectReason;
use crate::proxy::internal_query::{InternalQuery, InternalQueryError};
use crate::proxy::protocol_state::TransactionStatus;
use crate::router::{self, ResultFormat, RouteDecision};

/// The role and whether it is an administrator, then its settings. One row per schema on the path, or one with NULL.
///
/// From PostgreSQL 16, a membership with none of INHERIT, SET and ADMIN confers nothing.
pub const IDENTITY_SQL: &str = "SELECT CURRENT_USER, \
    EXISTS (SELECT FROM pg_catalog.pg_roles r WHERE (r.rolname OPERATOR(pg_catalog.=) CURRENT_USER AND r.rolsuper) \
        OR (r.rolname OPERATOR(pg_catalog.=) 'cubegate_admin' AND pg_catalog.pg_has_role(r.oid, CASE \
            WHEN pg_catalog.current_setting('server_version_num') OPERATOR(pg_catalog.~~) '15%' THEN 'MEMBER' \
            ELSE 'USAGE, SET, MEMBER WITH ADMIN OPTION' END))), \
    pg_catalog.current_setting('DateStyle'), pg_catalog.current_setting('TimeZone'), s.name, \
    pg_catalog.current_setting('statement_timeout') \
    FROM (SELECT) AS one LEFT JOIN pg_catalog.unnest(pg_catalog.current_schemas(false)) WITH ORDINALITY AS s (name, n) ON true \
    ORDER BY s.n";

/// Assigns an ID, since the transaction may write later. A standby has no writes to wait for.
const ASSIGN_XID_SQL: &str =
    "SELECT CASE WHEN NOT pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_current_xact_id() END";

pub fn copy_in_script_error() -> PgError {
    PgError::new(SqlState::FEATURE_NOT_SUPPORTED, "COPY cannot be sent together with a cube statement")
        .hint("Send each statement on its own.")
}

impl Session {
    /// The relay must be settled. A statement without rows has been answered when this returns `Routed::Done`.
    pub(super) async fn run_admin_statement(
        &mut self,
        statement: AdminStatement,
        sql: &str,
        result_format: ResultFormat,
    ) -> Result<RouteDecision, DisconnectReason> {
        if let Some(error) = self.check_admin_preconditions(&statement, sql) {
            return Ok(RouteDecision::Error(error));
        }
        self.cancel_signal.clear();
        self.recorder.finish_if_drained(&self.connection.protocol_state);
        let transaction = self.connection.protocol_state.transaction();
        let is_in_transaction = transaction != TransactionStatus::None && !statement.is_non_transactional();
        let is_deferred =
            statement.is_deferrable() && !matches!(transaction, TransactionStatus::None | TransactionStatus::Implicit);
        let queries: Vec<_> = [IDENTITY_SQL]
            .into_iter()
            .chain(is_deferred.then_some(ASSIGN_XID_SQL))
            .map(InternalQuery::from_sql)
            .collect();
        let (sender, requests) = mpsc::unbounded_channel();
        let caller = match self.connection.run_internal_queries(&[], &queries).await {
            Ok(results) => Caller {
                pending_xid: results
                    .get(1)
                    .and_then(|result| decode_text_row(result.values().next()?).pop()??.parse().ok()),
                ..parse_caller(results[0].values().map(decode_text_row).collect(), sender, is_in_transaction)
            },
            Err(InternalQueryError::RolledBack(error)) => return Ok(RouteDecision::Error(error)),
            Err(InternalQueryError::SentToClient) => return Ok(self.start_discarding()),
            Err(InternalQueryError::Disconnected(disconnect_reason)) => return Err(disconnect_reason),
        };
        if statement.is_non_transactional()
            && self.connection.protocol_state.transaction() == TransactionStatus::Implicit
        {
            // As VACUUM does, it commits what came before it in the batch.
            if let Err(error) = self.connection.run_command("").await? {
                return Ok(RouteDecision::Error(error));
            }
        }
        let columns = statement.result_columns().unwrap_or_default();
        Ok(match self.drive_admin_statement(statement, &caller, requests).await? {
            Ok(AdminResult::Rows(rows)) => {
                match router::build_admin_response(&mut self.connection, columns, rows, &result_format).await? {
                    RouteDecision::ErrorSent => self.start_discarding(),
                    decision => decision,
                }
            }
            Ok(AdminResult::CommandComplete(tag)) => {
                backend::write_command_complete(&mut self.connection.client.output, tag);
                RouteDecision::Done
            }
            Err(error) => RouteDecision::Error(error),
        })
    }

    fn check_admin_preconditions(&self, statement: &AdminStatement, sql: &str) -> Option<PgError> {
        let transaction = self.connection.protocol_state.transaction();
        if transaction == TransactionStatus::Failed {
            let message = "current transaction is aborted, commands ignored until end of transaction block";
            Some(PgError::new(SqlState::IN_FAILED_SQL_TRANSACTION, message).hint("Send ROLLBACK first."))
        } else if statement.is_non_transactional()
            && !statement.is_deferrable()
            && !matches!(transaction, TransactionStatus::None | TransactionStatus::Implicit)
        {
            let error =
                PgError::new(SqlState::ACTIVE_SQL_TRANSACTION, "this statement cannot run inside a transaction block");
            let hint = match statement {
                AdminStatement::Refresh { .. } => {
                    "Add NOWAIT, which starts the refresh when the transaction has committed."
                }
                _ => "Send COMMIT first, or turn autocommit on. In dbt, use a hook with `transaction: false`.",
            };
            Some(error.detail("It takes effect at once, and cannot be rolled back.").hint(hint))
        } else if !sql.is_ascii() && self.connection.protocol_state.reported_setting("client_encoding") != Some(b"UTF8")
        {
            let error = PgError::new(
                SqlState::FEATURE_NOT_SUPPORTED,
                "a cube statement that is not ASCII must be sent as UTF-8",
            );
            Some(error.hint("Set client_encoding to UTF8."))
        } else {
            None
        }
    }

    /// Runs the statement to its end, also if the client goes away, which cancels it.
    async fn drive_admin_statement(
        &mut self,
        statement: AdminStatement,
        caller: &Caller,
        mut requests: mpsc::UnboundedReceiver<CallerRequest>,
    ) -> Result<Result<AdminResult, PgError>, DisconnectReason> {
        let (database, cancel_signal) = (self.gateway.database.clone(), self.cancel_signal.clone());
        let (mut work, mut disconnect_reason) =
            (pin!(admin::execute_statement(database.admin_context(), statement, caller)), None);
        self.connection.suspend_idle_timeouts().await;
        loop {
            let step_result = tokio::select! {
                biased;
                Some(request) = requests.recv() => self.handle_admin_request(request, disconnect_reason.is_none()).await,
                result = &mut work => {
                    while let Ok(request) = requests.try_recv() {
                        self.handle_admin_request(request, disconnect_reason.is_none()).await?;
                    }
                    return disconnect_reason.map_or(Ok(result), Err);
                }
                () = cancel_signal.wait_until_set(), if !caller.cancel.is_cancelled() => {
                    caller.cancel.cancel();
                    Ok(())
                }
                io_result = self.connection.drive_io(false), if disconnect_reason.is_none() => io_result.and_then(|()| self.connection.forward_responses()),
            };
            if let Err(reason) = step_result {
                caller.cancel.cancel();
                disconnect_reason = Some(reason);
            }
        }
    }

    async fn handle_admin_request(
        &mut self,
        request: CallerRequest,
        is_connected: bool,
    ) -> Result<(), DisconnectReason> {
        match request {
            CallerRequest::Notice(message) => backend::write_notice(&mut self.connection.client.output, &message),
            CallerRequest::JobStarted(job) => {
                let message = format!("started job {}; SHOW JOBS gives its progress", job.0);
                backend::write_notice(&mut self.connection.client.output, &message);
                self.started_jobs.iter().for_each(|sender| _ = sender.send(job));
            }
            CallerRequest::Sql(sql, reply) if is_connected => {
                let result = self.connection.run_command(&sql).await?;
                self.connection.protocol_state.record_internal_command();
                self.connection.suspend_idle_timeouts().await;
                // The operation may have stopped waiting.
                reply.send(result.map(|result| result.values().map(decode_text_row).collect())).ok();
            }
            CallerRequest::Sql(..) => {}
        }
        Ok(())
    }
}

fn decode_text_row(row: Vec<Option<&[u8]>>) -> Vec<Option<String>> {
    row.into_iter().map(|value| value.map(|bytes| String::from_utf8_lossy(bytes).into_owned())).collect()
}

fn parse_caller(
    rows: Vec<Vec<Option<String>>>,
    requests: mpsc::UnboundedSender<CallerRequest>,
    is_in_transaction: bool,
) -> Caller {
    let first = |column: usize| rows.first().and_then(|row| row.get(column)?.clone()).unwrap_or_default();
    Caller {
        role: first(0),
        is_admin: first(1) == "t",
        date_style: first(2),
        time_zone: first(3),
        statement_timeout: router::parse_timeout(&first(5)),
        is_in_transaction,
        pending_xid: None,
        search_path: rows.iter().filter_map(|row| row.get(4)?.clone()).collect(),
        requests,
        cancel: CancellationToken::new(),
    }
}
