//! The durable state of cubegate, in the schema `cubegate` of a PostgreSQL database.
//!
//! Each method is one transaction, so it is atomic under a crash. No stored build is assumed to be current: each
//! carries the [`BuildSnapshot`] at which it is exact, which the gateway checks.

pub mod access;
mod build;
mod cluster;
mod connection;
mod cube;
mod design;
mod installation;
mod job;
mod migration;
mod model;
mod query_log;
mod query_text;
mod rows;

use std::time::Duration;

use deadpool_postgres::Pool;

pub use cubegate_engine::model::CubeId;

pub use crate::build::{BuildRecord, BuildRelation, BuildSnapshot, Epoch};
pub use crate::cluster::{ClusterMember, GatewayId, MembershipSession, MetadataChanges};
pub use crate::connection::MetastoreAddress;
pub use crate::cube::{BuildEngine, CubeOptions, CubeRecord, FlatView, Freshness, IntervalOption, Retention};
pub use crate::installation::MetastoreStatus;
pub use crate::job::{JobId, JobRecord, JobState, JobStatus, NewJob, Task};
pub use crate::model::{ResolvedModel, Routine};
pub use crate::query_log::{
    CubeUsage, CuboidUsage, LoggedQuery, LoggedScan, MinuteStatistics, QueryAndScans, ScanPattern,
};
pub use crate::query_text::QueryTextKey;

use crate::connection::Connection;

const TIMEOUT: Duration = Duration::from_secs(5);
const COUNT_FOREIGN_KEYS_SQL: &str = "SELECT count(*) FROM pg_constraint WHERE contype = 'f' AND conrelid = ANY (ARRAY(
    SELECT objid FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = to_regnamespace('cubegate')))";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a cube of that name exists")]
    DuplicateCubeName,
    #[error("the cube has been dropped")]
    CubeDropped,
    #[error("the gateway lost touch with the metastore, and with that its turn")]
    Fenced,
    #[error("the metastore holds an unknown {0}")]
    UnknownValue(&'static str),
    #[error("a row that the metastore must have is missing")]
    MissingRow,
    #[error("migration {0} was applied by another release of cubegate, and this release does not know it")]
    UnknownVersion(usize),
    #[error("the metastore did not answer within {} seconds", TIMEOUT.as_secs())]
    Timeout,
    #[error("the metastore is being restored: some of its constraints are missing")]
    Incomplete,
    #[error("{}", describe_error(.0))]
    Database(tokio_postgres::Error),
}

/// The driver's own message names only the kind of error.
fn describe_error(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(reported), _) => reported.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error().and_then(|error| error.constraint()) {
            Some("cube_name_key" | "cube_replaces_key") => Error::DuplicateCubeName,
            Some("cube_replaces_fkey" | "job_cube_id_fkey" | "model_cube_id_fkey" | "build_cube_id_fkey") => {
                Error::CubeDropped
            }
            Some("cube_builder_fkey" | "job_gateway_fkey") => Error::Fenced,
            _ => Error::Database(error),
        }
    }
}

impl Error {
    /// The server's SQLSTATE, if it was reached.
    pub fn code(&self) -> Option<&str> {
        if let Error::Database(error) = self { Some(error.code()?.code()) } else { None }
    }

    pub fn is_unreachable(&self) -> bool {
        match self {
            Error::Database(error) => {
                let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
                error.is_closed() || cause.is_some()
            }
            _ => matches!(self, Error::Fenced | Error::Timeout | Error::Incomplete),
        }
    }
}

#[derive(Clone)]
pub struct Metastore {
    address: MetastoreAddress,
    pool: Pool,
    instance: i32,
    /// How many the schema had after its migration.
    foreign_key_count: i64,
}

impl Metastore {
    /// Connects, and brings the schema up to date.
    pub async fn open(address: &MetastoreAddress) -> Result<Metastore, Error> {
        let mut address = address.clone();
        address.config.application_name("cubegate metastore");
        let pool = address.create_pool();
        let instance = migration::apply_migrations(Connection::acquire(&pool).await?).await?;
        let foreign_key_count = Connection::acquire(&pool).await?.query_value(COUNT_FOREIGN_KEYS_SQL, &[]).await?;
        Ok(Metastore { address, pool, instance, foreign_key_count })
    }

    /// A restore drops the foreign keys first and adds them last. In between, a read would miss rows, and a write would
    /// make the restore fail.
    async fn connect(&self) -> Result<Connection, Error> {
        let mut connection = Connection::acquire(&self.pool).await?;
        let foreign_key_count: i64 = connection.query_value(COUNT_FOREIGN_KEYS_SQL, &[]).await?;
        (foreign_key_count >= self.foreign_key_count).then_some(connection).ok_or(Error::Incomplete)
    }

    async fn begin_write(&self) -> Result<Connection, Error> {
        self.connect().await?.begin("BEGIN").await
    }

    /// A transaction that reads everything as of one moment. It gives way before a restore can find a deadlock with it.
    async fn begin_read(&self) -> Result<Connection, Error> {
        self.connect()
            .await?
            .begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL lock_timeout = 500")
            .await
    }

    /// Differs from one metastore to another.
    pub fn instance(&self) -> i32 {
        self.instance
    }
}

/// A statement that takes every privilege on a schema and its contents from everyone but their owners and the
/// current role.
pub fn format_revoke_schema_access(schema: &'static str) -> String {
    include_str!("close_schema.sql").replace("{schema}", schema)
}
