//! I/O for the executor: runs statements on the client's upstream connection, and scans outside the async worker
//! threads.

use std::sync::Arc;

use cubegate_engine::cube::CubeVersion;
use cubegate_engine::executor::{ExecutionContext, UpstreamLoad, UpstreamQuery, UpstreamReply};
use cubegate_engine::memory::{MemoryPoolKind, Reservation};
use cubegate_engine::miss::Miss;
use cubegate_engine::scan::{PreparedScan, ScanError, ScanResult};
use cubegate_engine::storage::StorageError;

use super::bind_check::{self, BindCheck};
use super::cost::AVOID_NESTED_LOOPS;
use super::explain::ExecutionTrace;
use super::request::{NOT_UTF8, RESULT_TOO_LARGE, is_encoding_independent};
use super::table_reads::TableReads;
use super::{RouteError, RouteRequest, Router};
use crate::protocol::frontend::FormatCodes;
use crate::proxy::cancel::CancelSignal;
use crate::proxy::connection::ProxyConnection;
use crate::proxy::internal_query::{InternalQuery, InternalQueryError, QueryResult, StatementSource};
use crate::proxy::wait_budget::WaitBudget;
use crate::query_log::RouteHistory;
use crate::util::task;

/// The path that a policy's text is printed for. The temporary schema comes last, or it would come first.
pub const SET_POLICY_SEARCH_PATH: &str = "SET LOCAL search_path = pg_catalog, pg_temp";

pub const IN_PIPELINE: Miss =
    Miss::Session("it needs the upstream's help in a pipeline whose work an error would undo");

/// More rows than this are sorted and printed without holding up other sessions.
const MAX_NONBLOCKING_ROWS: usize = 10_000;
/// So are further scans for one statement, however quick each is.
const MAX_NONBLOCKING_SCANS: usize = 32;

/// A statement is held as text, as a message, and as the rows that come back.
pub const STATEMENT_MEMORY_FACTOR: usize = 4;

pub struct GatewayExecutionContext<'a> {
    pub router: &'a Router,
    pub request: &'a RouteRequest<'a>,
    pub bind_check: &'a BindCheck,
    /// `None` when nothing may be waited for.
    pub connection: Option<&'a mut ProxyConnection>,
    pub cancel_signal: &'a Arc<CancelSignal>,
    pub trace: &'a mut ExecutionTrace,
    /// For what the scans have found.
    pub memory: Reservation,
    pub scan_count: usize,
    pub planner_state_id: u64,
    pub budget: &'a WaitBudget<'a>,
    pub table_reads: TableReads,
    pub history: &'a RouteHistory,
    /// The plan leaves a table that has a cube to the upstream.
    pub reads_fact_table: bool,
    /// Nothing in the plan could read a planner setting.
    pub may_change_settings: bool,
    /// For the statement whose cost was compared last.
    pub avoids_nested_loops: bool,
}

impl GatewayExecutionContext<'_> {
    /// Runs a statement on the client's connection. Its own failure is the inner error.
    pub async fn run_query(
        &mut self,
        query: UpstreamQuery<'_>,
        formats: FormatCodes,
    ) -> Result<Result<QueryResult, InternalQueryError>, RouteError> {
        let connection = self.connection.as_deref_mut().ok_or(RouteError::WouldBlock)?;
        if !connection.can_roll_back() {
            return Err(IN_PIPELINE.into());
        } else if !self.bind_check.settings.is_utf8 && !query.sql.is_ascii() {
            return Err(NOT_UTF8.into());
        } else if self.cancel_signal.is_set() {
            return Err(RouteError::Cancelled);
        }
        let mut memory = self.router.registry.memory.reserve(MemoryPoolKind::Query);
        memory.resize(STATEMENT_MEMORY_FACTOR * query.sql.len()).map_err(|_| RESULT_TOO_LARGE)?;
        let (types, parameters, set_statements) = match query.is_policy {
            true => (&[][..], None, &[SET_POLICY_SEARCH_PATH][..]),
            false => {
                let planner_settings = if self.avoids_nested_loops { &AVOID_NESTED_LOOPS[..] } else { &[] };
                (&self.bind_check.parameter_types[..], self.request.parameters, planner_settings)
            }
        };
        let internal_query = InternalQuery {
            source: StatementSource::Text { sql: query.sql, types },
            parameters,
            result_formats: Some(formats.clone()),
        };
        let queries = [internal_query, InternalQuery::from_sql(&bind_check::SETTINGS_SQL)];
        match connection
            .run_internal_queries(&[self.request.pending_set_statements, set_statements].concat(), &queries)
            .await
            .map(<[QueryResult; 2]>::try_from)
        {
            Ok(Ok([result, settings])) if self.bind_check.settings.matches_result(&settings) => {
                if query.reads_tables {
                    self.table_reads.record(query.sql, &formats, &result);
                }
                Ok(Ok(result))
            }
            // The reply would be kept under the settings of the check, which a reload of the configuration has changed.
            Ok(_) => Err(Miss::Session("its settings have just changed").into()),
            Err(query_error) => Ok(Err(query_error)),
        }
    }

    /// Whether one statement that reads the tables again finds what the separate statements did.
    pub async fn confirm_table_reads(&mut self) -> Result<bool, RouteError> {
        let sql = self.table_reads.format_statement();
        let result = self
            .run_query(UpstreamQuery { sql: &sql, is_policy: false, reads_tables: false }, FormatCodes::binary())
            .await??;
        Ok(self.table_reads.is_confirmed_by(&result))
    }

    pub fn decode_result(&self, result: &QueryResult) -> Result<UpstreamReply, Miss> {
        let type_oids: Vec<u32> = result.description.0.iter().map(|field| field.type_oid).collect();
        let values: Vec<_> = result.values().flatten().map(|value| value.map(<[u8]>::to_vec)).collect();
        let is_readable =
            |(value, &oid): (&Option<Vec<u8>>, &u32)| is_encoding_independent(oid, true, value.as_deref());
        let is_readable =
            self.bind_check.settings.is_utf8 || values.iter().zip(type_oids.iter().cycle()).all(is_readable);
        if is_readable { Ok(UpstreamReply { type_oids, values }) } else { Err(NOT_UTF8) }
    }
}

impl ExecutionContext for GatewayExecutionContext<'_> {
    type Error = RouteError;

    async fn query_upstream(&mut self, query: UpstreamQuery<'_>) -> Result<UpstreamReply, RouteError> {
        let result = self.run_query(query, FormatCodes::binary()).await?.map_err(RouteError::from_evaluation)?;
        // A policy's names need our path, but a view or another policy behind them may read the session's.
        if query.is_policy {
            let session_path_result = self
                .run_query(UpstreamQuery { is_policy: false, reads_tables: false, ..query }, FormatCodes::binary())
                .await??;
            if session_path_result.rows != result.rows {
                // The clock or a commit may have changed the result in between.
                let repeated_result =
                    self.run_query(UpstreamQuery { reads_tables: false, ..query }, FormatCodes::binary()).await??;
                return Err(match repeated_result.rows == result.rows {
                    true => Miss::Session("a row policy depends on the search_path").into(),
                    false => RouteError::Retry,
                });
            }
        }
        Ok(self.decode_result(&result)?)
    }

    async fn check_cost(&mut self, query: UpstreamQuery<'_>, load: UpstreamLoad) -> Result<(), RouteError> {
        self.compare_costs(query, load).await
    }

    fn is_data_error(error: &RouteError) -> bool {
        matches!(error, RouteError::FailedEvaluation(_))
    }

    async fn run_scan(&mut self, version: &Arc<CubeVersion>, scan: PreparedScan) -> Result<ScanResult, RouteError> {
        self.trace.record_scan_start(version, &scan, self.request.is_explain);
        self.scan_count += 1;
        let inline_result = (self.scan_count <= MAX_NONBLOCKING_SCANS)
            .then(|| scan.try_run_inline(self.cancel_signal.flag()))
            .flatten();
        let scan_result = if let Some(scan_result) = inline_result {
            scan_result
        } else if self.connection.is_some() {
            let cancel_signal = self.cancel_signal.clone();
            let scan_task = task::spawn_blocking(move || scan.run(cancel_signal.flag()));
            scan_task.await.map_err(|_| Miss::Declined("the scan failed"))?
        } else {
            return Err(RouteError::WouldBlock);
        };
        let mut groups = scan_result.map_err(|error| match error {
            ScanError::Cancelled => RouteError::Cancelled,
            ScanError::Inexact => RouteError::InexactDelta,
            ScanError::TooLarge => RESULT_TOO_LARGE.into(),
            ScanError::Overflow => Miss::Declined("a sum may be out of range").into(),
            ScanError::Variants => {
                Miss::Declined("it asks for the least or greatest of text that has several spellings").into()
            }
            ScanError::Storage(StorageError::Unavailable(_)) => Miss::Unavailable {
                reason: "the cube's files have not arrived from the object store".to_owned(),
                hint: Some("They are being fetched. If this lasts, see the gateway's log.".to_owned()),
            }
            .into(),
            ScanError::Storage(error) if error.is_transient() => {
                tracing::debug!(%error, "could not read a cube's file");
                Miss::Unavailable {
                    reason: "one of the cube's files cannot be read for now".to_owned(),
                    hint: Some("VERIFY CUBE names the file and the cause.".to_owned()),
                }
                .into()
            }
            ScanError::Storage(error) => {
                self.router.registry.report_corruption(version, &error);
                Miss::Declined("one of the cube's files cannot be read").into()
            }
        })?;
        self.trace.record_scan_end(&groups);
        self.memory.transfer_from(&mut groups.reservation);
        Ok(groups)
    }

    fn run_blocking<T>(row_count: usize, work: impl FnOnce() -> T) -> T {
        if row_count > MAX_NONBLOCKING_ROWS { tokio::task::block_in_place(work) } else { work() }
    }
}
