//! Build leases, and the background tasks that keep the registry a member of its cluster.

use std::sync::Arc;
use std::time::Duration;

use cubegate_metastore::{CubeId, GatewayId, MembershipSession};
use tokio::sync::OwnedMutexGuard;
use tokio::time::{sleep, timeout};

use super::{Cube, CubeRegistry};
use crate::error::PgError;
use crate::util::retry::retry_forever;
use crate::util::task;

const POLL_PERIOD: Duration = Duration::from_secs(1);
/// Any role can send the notification that we listen for, so it can start a survey only so often.
const MIN_SYNC_INTERVAL: Duration = Duration::from_millis(10);
const RETRY_PERIOD: Duration = Duration::from_millis(200);
/// How long a statement waits for the other gateways to take in what it has changed.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(5);
/// The right to change a cube's build, which one task of one gateway has at a time.
pub struct BuildLease {
    pub cube: CubeId,
    pub gateway: GatewayId,
    registry: Arc<CubeRegistry>,
    local_guard: Option<OwnedMutexGuard<()>>,
}

impl CubeRegistry {
    pub(super) async fn join_cluster(&self, store: &super::CubeStore) -> Result<MembershipSession, PgError> {
        let session = self.cluster.join(&store.metastore, &store.storage_identity).await?;
        store.storage.set_writer_id(session.id.0 as u64);
        self.cluster.set_id(session.id);
        Ok(session)
    }

    /// Waits until it is this task's turn. The cube is then as the metastore has it.
    pub(crate) async fn acquire_build_lease(self: &Arc<Self>, cube: CubeId) -> Result<BuildLease, PgError> {
        let local_guard = Some(Arc::clone(&self.find_cube(cube)?.build_lock).lock_owned().await);
        let mut lease = BuildLease { cube, gateway: self.cluster.id(), registry: Arc::clone(self), local_guard };
        loop {
            // The turn goes with the request, so that a caller who gives up releases the lease after it was taken.
            let metastore = self.store()?.metastore.clone();
            let lease_request =
                task::spawn(async move { (metastore.try_acquire_lease(cube, lease.gateway).await, lease) });
            let is_leased;
            (is_leased, lease) = lease_request.await.map_err(|_| PgError::canceled())?;
            if is_leased? {
                return self.sync_with_metastore().await.map(|()| lease);
            }
            sleep(RETRY_PERIOD).await;
        }
    }

    /// Only the metastore tells when another gateway refreshes or drops a cube whose changes are not tracked.
    fn suspend_untracked_cubes(&self) {
        for cube in self.list().iter().filter(|cube| self.cluster.has_peers() && !cube.is_exact()) {
            self.update_cube(cube.id, |now| Cube { build: None, is_storage_unavailable: true, ..now.clone() });
        }
    }

    /// Waits until the other gateways know all that this one does. One that does not answer is not waited for long.
    pub(crate) async fn wait_for_propagation(&self) -> Result<(), PgError> {
        let (metastore, revision) = (&self.store()?.metastore, self.sync_state.lock().await.revision);
        let waiting = async {
            while self.cluster.has_peers() && metastore.list_members().await?.iter().any(|it| it.revision < revision) {
                sleep(MIN_SYNC_INTERVAL).await;
            }
            Ok(())
        };
        timeout(PROPAGATION_TIMEOUT, waiting).await.unwrap_or(Ok(()))
    }
}

impl Drop for BuildLease {
    fn drop(&mut self) {
        let (registry, cube, gateway, local_guard) =
            (Arc::clone(&self.registry), self.cube, self.gateway, self.local_guard.take());
        task::spawn(async move {
            if let Ok(store) = registry.store() {
                retry_forever(RETRY_PERIOD, || store.metastore.release_lease(cube, gateway)).await;
            }
            drop(local_guard);
        });
    }
}

/// Keeps this gateway's place, and takes a new one whenever that is lost. Nothing slow may be done here.
pub(super) async fn run_heartbeat_loop(registry: Arc<CubeRegistry>, mut session: MembershipSession) {
    loop {
        match session.send_heartbeat().await {
            Ok(true) => registry.cluster.sync_signal.notify_one(),
            Ok(false) => {}
            Err(error) => {
                tracing::warn!(%error, "lost the connection to the metastore");
                drop(session);
                registry.suspend_untracked_cubes();
                session =
                    retry_forever(RETRY_PERIOD, || async { registry.join_cluster(registry.store()?).await }).await;
                registry.cluster.sync_signal.notify_one();
            }
        }
    }
}

/// Takes in what other gateways do.
pub(super) async fn run_sync_loop(registry: Arc<CubeRegistry>) {
    loop {
        let sync_pass = async {
            registry.sync_with_metastore().await?;
            registry.cluster.exchange_cancel_keys(&registry.store()?.metastore).await?;
            registry.load_partition_pruners().await
        };
        if let Err(error) = sync_pass.await {
            tracing::debug!(%error, "could not follow the metastore");
        }
        sleep(MIN_SYNC_INTERVAL).await;
        timeout(POLL_PERIOD, registry.cluster.sync_signal.notified()).await.ok();
    }
}
