//! The registry of the cubes that this gateway serves, and the freshness of each.
//!
//! A [`Cube`] is immutable: a change in the metastore replaces it with a new value. The read barrier checks each cube
//! against the upstream database, and queries see only the result, a [`RegistrySnapshot`].

pub mod barrier;
mod catalog;
pub(crate) mod changes;
pub(crate) mod cube;
mod delta_read;
mod delta_task;
mod hybrid_read;
mod inline_delta;
mod inspection;
mod key_index;
mod list;
mod live_version;
mod logged_rows;
mod membership;
mod observer;
mod prefetch;
mod probe;
mod slice_read;
mod snapshot_read;
pub(crate) mod state;
pub(crate) mod store;
mod sync;
mod update;
mod view_index;

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use cubegate_engine::cube::CubeVersion;
use cubegate_engine::memory::MemoryManager;
use cubegate_engine::storage::StorageError;
use cubegate_metastore::{CubeId, GatewayId, JobRecord, MetastoreAddress};

pub use self::barrier::{ReadBarrier, RegistrySnapshot};
use self::cube::{Cube, LoadedBuild};
pub use self::hybrid_read::{HybridOptions, HybridVersion};
pub use self::inspection::CubePoller;
use self::list::CubeList;
pub use self::membership::BuildLease;
use self::observer::CubeObserver;
pub use self::state::{CubeState, CubeUnavailable};
use self::store::CubeStore;
pub use self::view_index::ScopeNames;
use self::view_index::ViewIndex;
use crate::cluster::ClusterMembership;
use crate::error::PgError;
use crate::object_store::StorageLocation;
use crate::postgres::ServicePool;
use crate::util::retry::retry_forever;
use crate::util::task;

const METASTORE_RETRY_DELAY: Duration = Duration::from_millis(500);

/// Receives what a synchronization with the metastore finds out about jobs.
pub trait RegistryListener: Send + Sync {
    /// `cube` has been dropped or disabled, or is no longer tracked.
    fn cancel_cube_jobs(&self, cube: CubeId);

    /// `unfinished` lists the unfinished jobs of all gateways, of which this one is `gateway`.
    fn sync_jobs(&self, gateway: GatewayId, unfinished: Vec<JobRecord>);
}

pub struct CubeRegistry {
    pub(crate) service_pool: Arc<ServicePool>,
    pub(crate) cluster: ClusterMembership,
    pub(crate) memory: Arc<MemoryManager>,
    listener: OnceLock<Weak<dyn RegistryListener>>,
    list: ArcSwap<CubeList>,
    view_index: ArcSwap<ViewIndex>,
    /// Held while the list is brought in line with the metastore.
    sync_state: tokio::sync::Mutex<sync::SyncState>,
    pub(crate) observer: Arc<CubeObserver>,
    /// Empty until the metastore has been reached.
    store: OnceLock<CubeStore>,
}

impl CubeRegistry {
    /// It has no cubes until [`CubeRegistry::load`] has succeeded.
    pub fn new(service_pool: Arc<ServicePool>, cluster: ClusterMembership, memory: Arc<MemoryManager>) -> Arc<Self> {
        let observer = CubeObserver::new(Arc::clone(&service_pool));
        let (listener, list, view_index, sync_state, store) = Default::default();
        Arc::new(CubeRegistry {
            service_pool,
            cluster,
            memory,
            listener,
            list,
            view_index,
            sync_state,
            observer,
            store,
        })
    }

    /// Only the first call has an effect.
    pub fn set_listener(&self, listener: Weak<dyn RegistryListener>) {
        self.listener.get_or_init(|| listener);
    }

    /// Opens the metastore and the storage, loads the cubes, and starts the tasks that keep the list current.
    pub async fn load(
        self: &Arc<Self>,
        address: &MetastoreAddress,
        location: &StorageLocation,
    ) -> Result<&CubeStore, PgError> {
        self.service_pool.create_admin_role().await?;
        let store = CubeStore::open(address, location.clone(), Arc::clone(&self.memory)).await?;
        let session = self.join_cluster(&store).await?;
        let store = self.store.get_or_init(|| store);
        task::spawn(membership::run_heartbeat_loop(Arc::clone(self), session));
        if let Err(error) = self.sync_with_metastore().await {
            tracing::warn!(%error, "cubes are not loaded yet");
        }
        self.observe_all().await;
        task::spawn(membership::run_sync_loop(Arc::clone(self)));
        Ok(store)
    }

    /// Stops using a cube one of whose files is missing or corrupt, until it has been built again.
    pub fn report_corruption(&self, version: &Arc<CubeVersion>, error: &StorageError) {
        let contains_file =
            |version: &CubeVersion| version.to_manifest().files().any(|file| file.name == error.file_name());
        for cube in self.list.load().iter().filter(|cube| cube.model().name == version.model().name) {
            if cube.build.as_ref().is_some_and(|build| contains_file(&build.version)) {
                self.discard_build(cube, error);
            }
        }
    }

    pub(crate) fn discard_build(&self, cube: &Cube, cause: impl std::fmt::Display) {
        let is_newer =
            |now: &LoadedBuild| cube.build.as_ref().is_none_or(|bad| !Arc::ptr_eq(&bad.version, &now.version));
        self.update_cube(cube.id, |now| Cube { build: now.build.clone().filter(is_newer), ..now.clone() });
        self.delete_build_record(cube, cause);
    }

    /// Has the metastore forget it too, so that every gateway stops using it and one that builds makes another.
    fn delete_build_record(&self, cube: &Cube, cause: impl std::fmt::Display) {
        tracing::warn!(cube = cube.model().name, %cause, "a cube will be rebuilt");
        let (Ok(store), id, revision) = (self.store(), cube.id, cube.revision) else { return };
        let metastore = store.metastore.clone();
        task::spawn(async move {
            retry_forever(METASTORE_RETRY_DELAY, || metastore.delete_build(id, revision)).await;
        });
    }

    pub(crate) fn store(&self) -> Result<&CubeStore, PgError> {
        self.store.get().ok_or_else(PgError::not_loaded)
    }

    pub(crate) fn list(&self) -> Arc<CubeList> {
        self.list.load_full()
    }

    /// Without the successors that `ALTER CUBE` is building.
    pub(crate) fn list_visible(&self) -> Vec<Arc<Cube>> {
        self.list.load().iter().filter(|cube| cube.replaces.is_none()).cloned().collect()
    }

    pub(crate) fn find_cube(&self, id: CubeId) -> Result<Arc<Cube>, PgError> {
        Ok(self.list.load().iter().find(|cube| cube.id == id).cloned().ok_or(cubegate_metastore::Error::CubeDropped)?)
    }

    /// Whether the registry has a newer value for the cube, such as one with another build.
    pub(crate) fn is_replaced(&self, cube: &Arc<Cube>) -> bool {
        self.find_cube(cube.id).is_ok_and(|current| !Arc::ptr_eq(&current, cube))
    }

    fn update_cube(&self, id: CubeId, change: impl Fn(&Cube) -> Cube) {
        let changed = |cube: &Arc<Cube>| if cube.id == id { Arc::new(change(cube)) } else { Arc::clone(cube) };
        self.list.rcu(|list| list.iter().map(changed).collect::<CubeList>());
    }
}
