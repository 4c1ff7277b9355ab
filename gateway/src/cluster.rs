//! This gateway's membership in the cluster of gateways that share its metastore and its storage.
//!
//! The correctness of an exact cube's results does not depend on communication with peers: a gateway with an old build
//! checks it against the change log, and forwards queries if the log has been pruned past that build. Gateways
//! coordinate only on which one builds a cube, and on when a file may be deleted.

use std::sync::atomic::{AtomicI64, Ordering};

use cubegate_metastore::{ClusterMember, GatewayId, MembershipSession, Metastore};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::config::args::GatewayRole;
use crate::error::PgError;
use crate::proxy::cancel::CancelRegistry;

/// Cancel requests need no login, so only so many wait to be passed on, and they go in batches.
const MAX_UNMATCHED_CANCEL_KEYS: usize = 64;

pub struct ClusterMembership {
    pub role: GatewayRole,
    /// Where its clients connect.
    address: String,
    pub cancels: CancelRegistry,
    id: AtomicI64,
    pub(crate) members: Mutex<Vec<ClusterMember>>,
    /// The cancel requests that were for no session here.
    unmatched_cancel_keys: Mutex<Vec<Vec<u8>>>,
    /// Notified when the metastore should be read before the next poll.
    pub(crate) sync_signal: Notify,
}

impl ClusterMembership {
    pub fn new(role: GatewayRole, address: String) -> ClusterMembership {
        let (cancels, id, members, unmatched_cancel_keys, sync_signal) = Default::default();
        ClusterMembership { role, address, cancels, id, members, unmatched_cancel_keys, sync_signal }
    }

    pub(crate) fn id(&self) -> GatewayId {
        GatewayId(self.id.load(Ordering::Relaxed))
    }

    /// Registers this gateway in `metastore`, which assigns it a new ID.
    pub(crate) async fn join(
        &self,
        metastore: &Metastore,
        storage_identity: &str,
    ) -> Result<MembershipSession, PgError> {
        Ok(metastore.join_cluster(self.id(), self.role.name(), &self.address, storage_identity).await?)
    }

    pub(crate) fn set_id(&self, id: GatewayId) {
        self.id.store(id.0, Ordering::Relaxed);
    }

    /// Passes unmatched cancel requests to the peers, and applies those that the peers have passed on.
    pub(crate) async fn exchange_cancel_keys(&self, metastore: &Metastore) -> Result<(), PgError> {
        let unmatched_keys = std::mem::take(&mut *self.unmatched_cancel_keys.lock());
        if !unmatched_keys.is_empty() {
            metastore.forward_cancel_keys(self.id(), &unmatched_keys).await?;
        }
        if self.members.lock().iter().any(|member| member.id == self.id() && member.has_cancel_keys) {
            metastore.take_cancel_keys(self.id()).await?.iter().for_each(|key| _ = self.cancels.cancel(key));
        }
        Ok(())
    }

    pub(crate) fn has_peers(&self) -> bool {
        self.members.lock().iter().any(|member| member.id != self.id())
    }

    /// Stops what the gateway itself is doing for a session, whichever gateway that is on.
    pub fn cancel_session(&self, key: &[u8]) {
        let mut unmatched_keys = self.unmatched_cancel_keys.lock();
        if !self.cancels.cancel(key) && self.has_peers() && unmatched_keys.len() < MAX_UNMATCHED_CANCEL_KEYS {
            unmatched_keys.push(key.to_vec());
            self.sync_signal.notify_one();
        }
    }
}
