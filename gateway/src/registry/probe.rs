//! The pool of connections that probe the upstream database for changes.
//!
//! There are several, so that a probe of a cube with many partitions or log entries does not delay the probes of other
//! cubes. A connection is polled by the task that uses it, which avoids two thread hand-offs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row, Statement};

use super::cube::Cube;
use crate::error::PgError;
use crate::postgres::capture::change_log::{self, ChangeLogRead};
use crate::postgres::capture::snapshot::Snapshot;
use crate::postgres::capture::table_log::TableLog;
use crate::postgres::catalog::digest::{Digest, DigestStatements, ViewDigest, WatchedObjects};
use crate::postgres::catalog::source_schema::ServerInfo;
use crate::postgres::extract::delta_query::INDEX_JOIN_SETTINGS;
use crate::postgres::extract::reader::BEGIN_SQL;
use crate::postgres::{CATALOG_SETTINGS, ConnectionDriver, ServicePool, format_search_path, upstream_timeout_error};
use crate::util::pipeline::join_in_order;
use crate::util::task;

const MAX_CONNECTIONS: usize = 4;
/// How long an abandoned probe may take to finish before its connection is closed.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(4);
/// A cube with more new rows than this in its log is caught up in the background.
const MAX_LOG_ROWS: i64 = 50_000;

/// The statements' plans are made once, and must stay good when a table that was empty has grown.
const PROBE_SETTINGS: &str =
    "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off";
/// A delta query that is slow or has to wait is left to a background task.
const DELTA_TIMEOUTS: &str = "SET LOCAL statement_timeout = 100; SET LOCAL lock_timeout = 10";
/// Past this many, a connection closes its statements and prepares again those that are still in use.
const MAX_STATEMENTS: usize = 2048;
const READ_CHANGE_TOKEN_SQL: &str = "SELECT pg_current_snapshot()::text, pg_conf_load_time(), pg_is_in_recovery()";
/// Also whether the backend `$1` that started at `$2` is still there, which proves that the server has not crashed since.
const READ_BACKEND_SQL: &str = "SELECT pid, backend_start, pg_postmaster_start_time(),
        EXISTS (SELECT FROM pg_stat_get_activity($1) WHERE (pid, backend_start) = ($1, $2))
    FROM pg_stat_get_activity(pg_backend_pid())";

/// Two equal moments have no commit, configuration reload or server restart between them.
#[derive(Clone, PartialEq)]
pub struct ChangeToken {
    pub snapshot: Arc<Snapshot>,
    /// Moves with each reload, and whenever the server may have crashed: transaction IDs are then used again.
    pub generation: u64,
    /// Unique on a standby, whose snapshot leaves out running transactions and so can stay the same across a commit.
    standby_sequence: u64,
}

pub struct ProbePool {
    service_pool: Arc<ServicePool>,
    idle: Mutex<Vec<ProbeConnection>>,
    permits: Arc<Semaphore>,
    generation: AtomicU64,
    standby_sequence: AtomicU64,
    /// That of the newest connection.
    backend: Mutex<Option<BackendIdentity>>,
    /// The latest that any connection has reported.
    config_load_time: Mutex<Option<SystemTime>>,
}

#[derive(Clone, Copy)]
struct BackendIdentity {
    pid: i32,
    start: SystemTime,
    server_start: SystemTime,
}

struct ProbeConnection {
    client: Client,
    driver: ConnectionDriver,
    token_statement: Statement,
    /// The log reads and delta queries, by their SQL.
    statements: foldhash::HashMap<String, Statement>,
    digests: DigestStatements,
    backend: BackendIdentity,
}

/// A connection in use. It can be dropped at any point.
pub struct Probe {
    pool: Arc<ProbePool>,
    connection: Option<(ProbeConnection, OwnedSemaphorePermit)>,
    is_in_request: bool,
}

#[derive(Default)]
pub struct ChangeRequest<'a> {
    pub logs: Vec<LogRequest<'a>>,
    pub deltas: Vec<DeltaRequest<'a>>,
    pub watched: Vec<&'a WatchedObjects>,
    pub routine_names: Option<&'a [String]>,
    pub view_names: Option<&'a [String]>,
    /// What the last probe found for `view_names`.
    pub view_digest: Option<&'a Arc<ViewDigest>>,
    pub roles: &'a [u32],
}

pub struct LogRequest<'a> {
    pub cube: &'a Cube,
    pub logs: &'a [TableLog],
    pub sql: &'a str,
    /// The snapshot up to which the logs have been read. Without one, only the epoch is read.
    pub cursor: Option<&'a Snapshot>,
}

/// A delta query, with the parameters that it has for snapshots.
pub struct DeltaRequest<'a> {
    pub sql: &'a str,
    pub search_path: &'a [String],
    pub cursors: Vec<&'a str>,
}

/// The lists are in the order of the request. The logs and the deltas are read at one snapshot, and the digests after
/// them, so these miss no change that those reflect.
pub struct ChangeResponse {
    pub change_token: ChangeToken,
    pub log_reads: Vec<ChangeLogRead>,
    pub delta_rows: Vec<Result<Vec<Row>, PgError>>,
    pub object_digests: Vec<Digest>,
    pub routine_digest: Option<Digest>,
    pub view_digest: Option<Arc<ViewDigest>>,
    pub role_digests: Vec<Digest>,
}

impl ProbePool {
    pub fn new(service_pool: Arc<ServicePool>) -> Arc<ProbePool> {
        let (idle, generation, standby_sequence, backend, config_load_time) = Default::default();
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        Arc::new(ProbePool { service_pool, idle, permits, generation, standby_sequence, backend, config_load_time })
    }

    pub async fn acquire(self: &Arc<Self>) -> Result<Probe, PgError> {
        let permit = Arc::clone(&self.permits).acquire_owned().await.map_err(|_| upstream_timeout_error())?;
        let pool = Arc::clone(self);
        if let Some(connection) = self.idle.lock().pop() {
            return Ok(Probe { pool, connection: Some((connection, permit)), is_in_request: false });
        }
        // In a task of its own, the connection reaches the pool even if the caller stops waiting.
        let connecting = task::spawn(async move {
            let previous = *pool.backend.lock();
            let (connection, is_previous_alive) = ProbeConnection::open(&pool.service_pool, previous).await?;
            pool.generation.fetch_add(u64::from(!is_previous_alive), Ordering::SeqCst);
            let server_start = connection.backend.server_start;
            if pool.backend.lock().replace(connection.backend).is_none_or(|it| it.server_start != server_start) {
                pool.idle.lock().clear();
                pool.config_load_time.lock().take();
            }

            Ok(Probe { pool, connection: Some((connection, permit)), is_in_request: false })
        });
        connecting.await.map_err(|_| upstream_timeout_error())?
    }

    /// Closes the idle connections, after one has failed in a way that suggests they all will.
    pub fn close_idle(&self) {
        self.idle.lock().clear();
    }

    fn release(&self, connection: ProbeConnection) {
        let is_same_server = self.backend.lock().is_some_and(|it| it.server_start == connection.backend.server_start);
        if is_same_server && !connection.client.is_closed() {
            self.idle.lock().push(connection);
        }
    }
}

impl ProbeConnection {
    /// Also returns whether `previous` is still running.
    async fn open(
        service_pool: &ServicePool,
        previous: Option<BackendIdentity>,
    ) -> Result<(ProbeConnection, bool), PgError> {
        let (client, mut driver) = service_pool.connect().await?;
        let preparing = async {
            client.batch_execute(&format!("{CATALOG_SETTINGS}; {PROBE_SETTINGS}")).await?;
            let (pid, start) = previous.map(|backend| (backend.pid, backend.start)).unzip();
            let row =
                client.query_typed_one(READ_BACKEND_SQL, &[(&pid, Type::INT4), (&start, Type::TIMESTAMPTZ)]).await?;
            Ok::<_, PgError>((
                row,
                client.prepare(READ_CHANGE_TOKEN_SQL).await?,
                DigestStatements::prepare(&client).await?,
            ))
        };
        let prepared = tokio::time::timeout(DRAIN_TIMEOUT, driver.run(preparing)).await;
        let (row, token_statement, digests) = prepared.map_err(|_| upstream_timeout_error())??;
        let backend = BackendIdentity { pid: row.get(0), start: row.try_get(1)?, server_start: row.get(2) };
        Ok((
            ProbeConnection { client, driver, token_statement, statements: Default::default(), digests, backend },
            row.get(3),
        ))
    }
}

impl Probe {
    /// Identifies the server process. What was learned from another may describe another history.
    pub fn server_start(&self) -> Option<SystemTime> {
        self.connection.as_ref().map(|(connection, _)| connection.backend.server_start)
    }

    pub async fn read_change_token(&mut self) -> Result<ChangeToken, PgError> {
        let ProbeConnection { client, driver, token_statement, .. } = self.start_request()?;
        let row = driver.run(client.query_one(&*token_statement, &[])).await;
        self.is_in_request = false;
        let row = row?;
        Ok(self.create_change_token(Arc::new(Snapshot::parse(row.get(0))?), &row))
    }

    pub async fn read_server(&mut self) -> Result<ServerInfo, PgError> {
        let ProbeConnection { client, driver, .. } = self.start_request()?;
        let server = driver.run(ServerInfo::read(client)).await;
        self.is_in_request = false;
        server
    }

    /// All statements are sent at once, so it takes one round trip.
    pub async fn read_changes(&mut self, request: &ChangeRequest<'_>) -> Result<ChangeResponse, PgError> {
        let ProbeConnection { client, driver, token_statement, statements, digests, .. } = self.start_request()?;
        let (client, digests, token_statement) = (&*client, &*digests, &*token_statement);
        let delta_statements = driver.run(prepare_statements(client, statements, request)).await?;
        let statements = &*statements;
        let needs_transaction = request.logs.len() + request.deltas.len() > 1;
        let run_command =
            async |sql| if needs_transaction { Ok::<_, PgError>(client.batch_execute(sql).await?) } else { Ok(()) };
        let read_log = async |&LogRequest { cube, logs, sql, cursor }: &LogRequest<'_>| {
            change_log::read_change_log(client, &statements[sql], cube.id, cube.model(), logs, cursor, MAX_LOG_ROWS)
                .await
        };
        let reading = async {
            Ok::<_, PgError>(tokio::join!(
                biased;
                run_command(BEGIN_SQL),
                client.query_one(token_statement, &[]),
                join_in_order(request.logs.iter().map(read_log).collect::<Vec<_>>()),
                join_in_order(request.deltas.iter().zip(delta_statements).map(|(delta, statement)| delta.run(client, statement)).collect::<Vec<_>>()),
                run_command("COMMIT"),
                join_in_order(request.watched.iter().map(|watched| digests.read_objects(client, watched)).collect::<Vec<_>>()),
                OptionFuture::from(request.routine_names.map(|names| digests.read_routines(client, names))),
                OptionFuture::from(request.view_names.map(|names| digests.read_views(client, names, request.view_digest))),
                join_in_order(request.roles.iter().map(|&role| digests.read_role(client, role)).collect::<Vec<_>>()),
            ))
        };
        let (began, row, log_reads, delta_rows, committed, object_digests, routine_digest, view_digest, role_digests) =
            driver.run(reading).await?;
        self.is_in_request = false;
        let (row, log_reads) =
            (began.and(committed).and(Ok(row?))?, log_reads.into_iter().collect::<Result<Vec<_>, _>>()?);
        let snapshot = match log_reads.first() {
            Some(log_read) => Arc::clone(&log_read.snapshot),
            None => Arc::new(Snapshot::parse(row.get(0))?),
        };
        Ok(ChangeResponse {
            change_token: self.create_change_token(snapshot, &row),
            log_reads,
            delta_rows,
            object_digests: object_digests.into_iter().collect::<Result<_, _>>()?,
            routine_digest: routine_digest.transpose()?,
            view_digest: view_digest.transpose()?,
            role_digests: role_digests.into_iter().collect::<Result<_, _>>()?,
        })
    }

    fn start_request(&mut self) -> Result<&mut ProbeConnection, PgError> {
        self.is_in_request = true;
        self.connection.as_mut().map(|(connection, _)| connection).ok_or_else(upstream_timeout_error)
    }

    /// `row` is that of [`READ_CHANGE_TOKEN_SQL`].
    fn create_change_token(&self, snapshot: Arc<Snapshot>, row: &Row) -> ChangeToken {
        let (pool, load_time) = (&self.pool, Some(row.get(1)));
        let mut latest_load_time = pool.config_load_time.lock();
        if *latest_load_time < load_time {
            *latest_load_time = load_time;
            pool.generation.fetch_add(1, Ordering::SeqCst);
        }
        let standby_sequence = if row.get(2) { pool.standby_sequence.fetch_add(1, Ordering::SeqCst) + 1 } else { 0 };
        ChangeToken { snapshot, generation: pool.generation.load(Ordering::SeqCst), standby_sequence }
    }
}

/// Prepares those statements of `request` that `statements` lacks. Returns those of its deltas, each of which may fail alone.
async fn prepare_statements(
    client: &Client,
    statements: &mut foldhash::HashMap<String, Statement>,
    request: &ChangeRequest<'_>,
) -> Result<Vec<Result<Statement, PgError>>, PgError> {
    if statements.len() > MAX_STATEMENTS {
        statements.clear();
    }
    for log in &request.logs {
        if !statements.contains_key(log.sql) {
            statements.insert(log.sql.to_owned(), client.prepare(log.sql).await?);
        }
    }
    let mut delta_statements = Vec::new();
    for delta in &request.deltas {
        delta_statements.push(match statements.get(delta.sql) {
            Some(statement) => Ok(statement.clone()),
            None => delta
                .prepare(client)
                .await
                .inspect(|statement| drop(statements.insert(delta.sql.to_owned(), statement.clone()))),
        });
    }
    Ok(delta_statements)
}

impl DeltaRequest<'_> {
    fn format_settings(&self) -> String {
        format!(
            "SET LOCAL search_path = {}; {INDEX_JOIN_SETTINGS}; {DELTA_TIMEOUTS}",
            format_search_path(self.search_path)
        )
    }

    async fn prepare(&self, client: &Client) -> Result<Statement, PgError> {
        let begin = format!("{BEGIN_SQL}; {}", self.format_settings());
        let (began, statement, committed) = tokio::join!(biased; client.batch_execute(&begin), client.prepare(self.sql), client.batch_execute("COMMIT"));
        Ok(began.and(committed).and(statement)?)
    }

    async fn run(&self, client: &Client, statement: Result<Statement, PgError>) -> Result<Vec<Row>, PgError> {
        let (statement, settings) = (statement?, self.format_settings());
        let parameters: Vec<&(dyn ToSql + Sync)> = self.cursors.iter().map(|cursor| cursor as _).collect();
        let (set, rows) = tokio::join!(biased; client.batch_execute(&settings), client.query(&statement, &parameters));
        Ok(set.and(rows)?)
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let Some((mut connection, permit)) = self.connection.take() else { return };
        if !self.is_in_request {
            return self.pool.release(connection);
        }
        let pool = Arc::clone(&self.pool);
        task::spawn(async move {
            let draining = connection.driver.run(connection.client.batch_execute(""));
            if let Ok(Ok(())) = tokio::time::timeout(DRAIN_TIMEOUT, draining).await {
                pool.release(connection);
            }
            drop(permit);
        });
    }
}
