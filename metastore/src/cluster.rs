//! The cluster of gateways that share a metastore: membership, build leases, and the files that each gateway still
//! reads.
//!
//! A gateway is a member while one of its connections holds an advisory lock. The server closes that connection when
//! the process dies or stops sending heartbeats. Any gateway then deletes its row, which releases its leases and its
//! jobs. It rejoins under a new ID, so the ID is a fencing token: no work that it began under the old ID can be
//! published.

use std::collections::HashSet;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use postgres_types::{FromSql, ToSql};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_postgres::{AsyncMessage, Client};
use tokio_util::task::AbortOnDropHandle;

use crate::CubeId;
use crate::CubeRecord;
use crate::Error;
use crate::JobRecord;
use crate::Metastore;
use crate::TIMEOUT;
use crate::connection::{Connection, SETTINGS};
use crate::cube;
use crate::job;
use crate::rows::impl_from_row;

/// The first half of each gateway's advisory lock: "cube" in ASCII.
const LOCK_CLASS: i32 = 0x6375_6265;
const CHANNEL: &str = "cubegate";
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(2);
const SET_IDLE_TIMEOUT: &str = "SET idle_session_timeout = '20s'";
/// Past this many that a gateway has not taken, the oldest are dropped.
const MAX_CANCEL_KEYS: i32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromSql, ToSql)]
#[postgres(transparent)]
pub struct GatewayId(pub i64);

#[derive(Clone, Debug)]
pub struct ClusterMember {
    pub id: GatewayId,
    pub role: String,
    pub address: String,
    /// The identity of the place where it keeps files.
    pub store: String,
    /// It has taken in every change up to this one.
    pub revision: i64,
    pub has_cancel_keys: bool,
}
impl_from_row!(ClusterMember { id, role, address, store, revision, has_cancel_keys });

/// All that gateways follow, as of one moment.
pub struct MetadataChanges {
    /// Counts the changes to all cubes, in the order of their commits.
    pub revision: i64,
    pub members: Vec<ClusterMember>,
    pub cube_ids: Vec<CubeId>,
    /// Those that are not at the revision that was known of them.
    pub changed_cubes: Vec<CubeRecord>,
    pub unfinished_jobs: Vec<JobRecord>,
}

/// A gateway's place among the others. Dropping it leaves.
pub struct MembershipSession {
    pub id: GatewayId,
    client: Client,
    /// Signalled by a notification on [`CHANNEL`], and when the connection closes.
    notified: Arc<Notify>,
    _driver: AbortOnDropHandle<()>,
}

impl MembershipSession {
    /// Waits a moment, or until another gateway has news, and says which. An error means that the place is lost.
    pub async fn send_heartbeat(&mut self) -> Result<bool, Error> {
        let was_notified = timeout(HEARTBEAT_PERIOD, self.notified.notified()).await.is_ok();
        let sql = format!("SELECT FROM gateway WHERE id = {} AND backend = pg_backend_pid()", self.id.0);
        let ping = timeout(4 * TIMEOUT, self.client.query_typed_opt(&sql, &[]));
        ping.await.map_err(|_| Error::Fenced)??.map(|_| was_notified).ok_or(Error::Fenced)
    }
}

impl Metastore {
    /// `before` is the id that the gateway has had, whose cubes and jobs this frees.
    pub async fn join_cluster(
        &self,
        previous_id: GatewayId,
        role: &str,
        address: &str,
        store: &str,
    ) -> Result<MembershipSession, Error> {
        self.connect().await?;
        let connecting = timeout(TIMEOUT, self.address.config.connect(self.address.tls.clone()));
        let (client, mut connection) = connecting.await.map_err(|_| Error::Timeout)??;
        let notified = Arc::new(Notify::new());
        let notifier = Arc::clone(&notified);
        let _driver = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                if matches!(message, AsyncMessage::Notification(_)) {
                    notifier.notify_one();
                }
            }
            notifier.notify_one();
        }));
        client.batch_execute(&format!("{SETTINGS}; {SET_IDLE_TIMEOUT}; LISTEN {CHANNEL}")).await?;
        client.execute("DELETE FROM gateway WHERE id = $1", &[&previous_id]).await?;
        let sql = "INSERT INTO gateway (role, address, store, backend) VALUES ($1, $2, $3, pg_backend_pid())
                   RETURNING id, pg_advisory_lock($4, pg_backend_pid())::text";
        let id = client.query_one(sql, &[&role, &address, &store, &LOCK_CLASS]).await?.try_get(0)?;
        Ok(MembershipSession { id, client, notified, _driver })
    }

    /// Deletes the gateways that have gone, and those that came with a copy of another database.
    pub async fn delete_dead_gateways(&self) -> Result<(), Error> {
        let sql = "DELETE FROM gateway g WHERE EXISTS (SELECT FROM gateway WHERE backend = g.backend AND id > g.id)
                       OR NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND granted
                           AND classid = $1::int8::oid AND objid = backend::int8::oid AND pid = backend
                           AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))";
        if self.connect().await?.execute(sql, &[&i64::from(LOCK_CLASS)]).await? > 0 {
            notify_gateways(&mut self.connect().await?).await?;
        }
        Ok(())
    }

    /// `known` has the revision at which the caller holds each cube.
    pub async fn read_changes(&self, known_revisions: &[(CubeId, i64)]) -> Result<MetadataChanges, Error> {
        let mut transaction = self.begin_read().await?;
        let revision = transaction.query_value("SELECT revision FROM instance", &[]).await?;
        let members = load_members(&mut transaction).await?;
        let (cubes, changed) = cube::load_cubes(&mut transaction, known_revisions).await?;
        let unfinished_jobs = job::load_jobs(&mut transaction, "finished_at IS NULL", &[]).await?;
        transaction.commit().await?;
        Ok(MetadataChanges { revision, members, cube_ids: cubes, changed_cubes: changed, unfinished_jobs })
    }

    pub async fn list_members(&self) -> Result<Vec<ClusterMember>, Error> {
        load_members(&mut self.connect().await?).await
    }

    /// Says that a gateway has taken in `revision`, and which files it still reads that the builds of then do not have.
    pub async fn acknowledge_revision(&self, gateway: GatewayId, revision: i64, files: &[String]) -> Result<(), Error> {
        let sql = "UPDATE gateway SET (revision, files) = ($2, $3) WHERE id = $1";
        self.connect().await?.execute(sql, &[&gateway, &revision, &files]).await?;
        Ok(())
    }

    /// The gateways, and the files that a build has or that one of them reads. `None` while one has not said.
    pub async fn list_referenced_files(&self) -> Result<Option<(Vec<ClusterMember>, HashSet<String>)>, Error> {
        let mut transaction = self.begin_read().await?;
        let revision: i64 = transaction.query_value("SELECT revision FROM instance", &[]).await?;
        let members = load_members(&mut transaction).await?;
        let sql = "SELECT name FROM cuboid_file UNION ALL SELECT name FROM dictionary_file
                   UNION ALL SELECT unnest(files) FROM gateway";
        let names = transaction.query_column(sql, &[]).await?;
        transaction.commit().await?;
        Ok(members.iter().all(|member| member.revision == revision).then(|| (members, names.into_iter().collect())))
    }

    /// Makes a gateway the cube's one builder, unless another is.
    pub async fn try_acquire_lease(&self, cube: CubeId, gateway: GatewayId) -> Result<bool, Error> {
        let sql =
            "WITH leased AS (UPDATE cube SET builder = $2 WHERE id = $1 AND coalesce(builder, $2) = $2 RETURNING id)
                   SELECT EXISTS (TABLE leased) FROM cube WHERE id = $1";
        self.connect().await?.query_column(sql, &[&cube.0, &gateway]).await?.pop().ok_or(Error::CubeDropped)
    }

    pub async fn release_lease(&self, cube: CubeId, gateway: GatewayId) -> Result<(), Error> {
        let sql = "UPDATE cube SET builder = NULL WHERE id = $1 AND builder = $2";
        self.connect().await?.execute(sql, &[&cube.0, &gateway]).await?;
        Ok(())
    }

    /// Hands the keys of cancel requests to every other gateway. A notification could be heard and sent by any role.
    pub async fn forward_cancel_keys(&self, from: GatewayId, keys: &[Vec<u8>]) -> Result<(), Error> {
        let mut connection = self.connect().await?;
        let sql = "UPDATE gateway SET cancel_keys = ($2::bytea[] || cancel_keys)[:$3] WHERE id <> $1";
        connection.execute(sql, &[&from, &keys, &MAX_CANCEL_KEYS]).await?;
        notify_gateways(&mut connection).await
    }

    pub async fn take_cancel_keys(&self, gateway: GatewayId) -> Result<Vec<Vec<u8>>, Error> {
        let sql = "UPDATE gateway SET cancel_keys = '{}'
                   FROM (SELECT cancel_keys FROM gateway WHERE id = $1 FOR NO KEY UPDATE) old
                   WHERE id = $1 RETURNING old.cancel_keys";
        Ok(self.connect().await?.query_column(sql, &[&gateway]).await?.pop().unwrap_or_default())
    }
}

async fn load_members(connection: &mut Connection) -> Result<Vec<ClusterMember>, Error> {
    let sql =
        "SELECT id, role, address, store, revision, cancel_keys <> '{}' AS has_cancel_keys FROM gateway ORDER BY id";
    connection.query(sql, &[]).await
}

/// Has every gateway look at the metastore once the transaction commits.
pub(crate) async fn notify_gateways(connection: &mut Connection) -> Result<(), Error> {
    connection.execute("SELECT pg_notify($1, '')", &[&CHANNEL]).await?;
    Ok(())
}
