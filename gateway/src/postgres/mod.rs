//! The service account's access to the upstream database: its connection pools, catalog reads and change tracking.
//!
//! A client's SQL never runs on these connections. Every connection has the same pinned settings, so the gateway's
//! statements are independent of the role's and the database's defaults.

pub mod capture;
pub mod catalog;
mod driver;
pub mod extract;
pub mod flat_view;
pub mod functions;

use std::sync::LazyLock;
use std::time::Duration;

use cubegate_engine::lexer::quote;
use deadpool_postgres::{Hook, HookError, Manager, Object, Pool, PoolError, Runtime};
use tokio_postgres::{CancelToken, Client, SimpleQueryMessage};

pub use self::driver::ConnectionDriver;
use crate::config::args::SparkArgs;
use crate::error::{PgError, SqlState};
use crate::proxy::upstream::Upstream;
use crate::util::task;

const POOL_SIZE: usize = 16;
const CATALOG_POOL_SIZE: usize = 3;
/// For locking several tables. It is well under the default `deadlock_timeout`, so we give way before a user has to.
pub(crate) const LOCK_TIMEOUT: &str = "200ms";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The settings that decide how a value or an expression is printed. What one connection prints under them, another
/// reads back unchanged.
pub(crate) const OUTPUT_SETTINGS: [&str; 4] =
    ["DateStyle = 'ISO, MDY'", "TimeZone = 'UTC'", "IntervalStyle = postgres", "extra_float_digits = 3"];

pub(crate) static SERVICE_SETTINGS: LazyLock<String> =
    LazyLock::new(|| OUTPUT_SETTINGS.map(|setting| format!("SET {setting}; ")).concat() + SESSION_SETTINGS);

/// `row_security = off` makes a read fail where a policy would have hidden rows from a build. `cubegate.is_service` lets
/// the connection prune the change log.
const SESSION_SETTINGS: &str = "SET search_path = pg_catalog, pg_temp; SET standard_conforming_strings = on;
    SET row_security = off; SET statement_timeout = 0; SET lock_timeout = 0; SET idle_session_timeout = 0;
    SET idle_in_transaction_session_timeout = 0; SET default_transaction_isolation = 'read committed';
    SET default_transaction_read_only = off; SET client_min_messages = warning; SET jit = off;
    SET cubegate.is_service = on;
    SELECT set_config('transaction_timeout', '0', false) WHERE current_setting('transaction_timeout', true) <> '0'";

/// The lock may be one that the waiting client holds. Work that can wait longer says so in its transaction.
const POOL_SETTINGS: &str = "SET lock_timeout = '1s'";

/// For the connections that queries wait for. The planner sizes the hash table of a recursive query by `work_mem`.
pub(crate) const CATALOG_SETTINGS: &str =
    "SET work_mem = '4MB'; SET max_parallel_workers_per_gather = 0; SET lock_timeout = '200ms'";

pub struct ServicePool {
    pub(crate) upstream: Upstream,
    /// The cluster that may read it too.
    pub(crate) spark: SparkArgs,
    pool: Pool,
    /// For reading catalogs, which must not queue behind builds.
    catalog_pool: Pool,
}

impl ServicePool {
    pub fn new(mut upstream: Upstream, spark: SparkArgs) -> Self {
        upstream.config.application_name("cubegate");
        let pool = create_pool(&upstream, POOL_SIZE, POOL_SETTINGS);
        let catalog_pool = create_pool(&upstream, CATALOG_POOL_SIZE, CATALOG_SETTINGS);
        ServicePool { upstream, spark, pool, catalog_pool }
    }

    /// The database that has cubes.
    pub fn database(&self) -> &str {
        self.upstream.database()
    }

    pub async fn acquire_client(&self) -> Result<Object, PgError> {
        acquire_connection(&self.pool).await
    }

    /// It does not use the pool of [`ServicePool::acquire_client`], so a caller may hold a connection of that one.
    pub async fn read_service_account(&self) -> Result<String, PgError> {
        Ok(acquire_connection(&self.catalog_pool).await?.query_one_scalar("SELECT current_user::text", &[]).await?)
    }

    /// A connection outside the pool, which makes progress only while its driver runs.
    pub async fn connect(&self) -> Result<(Client, ConnectionDriver), PgError> {
        let Upstream { config, tls, .. } = &self.upstream;
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, config.connect(tls.service_connector()));
        let (client, connection) = connecting.await.map_err(|_| upstream_timeout_error())??;
        let mut driver = ConnectionDriver::new(connection);
        driver.run(client.batch_execute(&SERVICE_SETTINGS)).await?;
        Ok((client, driver))
    }

    /// Creates the role whose members may administer cubes, if it is missing and the service account may.
    pub async fn create_admin_role(&self) -> Result<(), PgError> {
        let sql = "DO $$ BEGIN CREATE ROLE cubegate_admin;
            EXCEPTION WHEN duplicate_object OR unique_violation OR insufficient_privilege OR read_only_sql_transaction
            THEN NULL; END $$";
        Ok(self.acquire_client().await?.batch_execute(sql).await?)
    }

    /// Asks the server to stop a statement whose result nobody will read.
    fn cancel_query(&self, token: CancelToken) {
        let tls = self.upstream.tls.service_connector();
        task::spawn(async move { token.cancel_query(tls).await });
    }
}

fn create_pool(upstream: &Upstream, size: usize, settings: &str) -> Pool {
    let settings = format!("{}; {settings}", *SERVICE_SETTINGS);
    let apply_settings = Hook::async_fn(move |client, _| {
        let settings = settings.clone();
        Box::pin(async move { client.batch_execute(&settings).await.map_err(HookError::Backend) })
    });
    Pool::builder(Manager::new(upstream.config.clone(), upstream.tls.service_connector()))
        .max_size(size)
        .create_timeout(Some(CONNECT_TIMEOUT))
        .wait_timeout(Some(CONNECT_TIMEOUT))
        .post_create(apply_settings)
        .runtime(Runtime::Tokio1)
        .build()
        .expect("the pool has a runtime for its timeout")
}

async fn acquire_connection(pool: &Pool) -> Result<Object, PgError> {
    pool.get().await.map_err(|error| match error {
        PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => error.into(),
        _ => upstream_timeout_error(),
    })
}

/// The value of `search_path` that looks in these schemas, and in no temporary one before them.
pub(crate) fn format_search_path(schemas: &[String]) -> String {
    let permanent_schemas = schemas.iter().filter(|schema| !schema.starts_with("pg_temp"));
    permanent_schemas.map(|schema| quote::identifier(schema) + ", ").collect::<String>() + "pg_temp"
}

/// The values of a row, if the message is one.
pub fn to_text_row(message: &SimpleQueryMessage) -> Option<Vec<Option<String>>> {
    let SimpleQueryMessage::Row(row) = message else { return None };
    Some((0..row.len()).map(|index| row.get(index).map(str::to_owned)).collect())
}

pub fn upstream_timeout_error() -> PgError {
    PgError::new(SqlState::CONNECTION_FAILURE, "the warehouse did not answer in time")
        .hint("Check that the server named by --upstream is running.")
}
