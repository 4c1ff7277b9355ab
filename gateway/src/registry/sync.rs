//! Synchronizes the cube list with the metastore.
//!
//! Every change to a cube is written to the metastore and reaches the list from there, whichever gateway made it. The
//! only exception is that a builder serves the build that it has just published without reopening the files.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use cubegate_engine::cube::CubeVersion;
use cubegate_engine::storage::{StorageError, parse_writer_id};
use cubegate_metastore::{BuildRecord, ClusterMember, CubeRecord, GatewayId, ResolvedModel};

use super::cube::{Cube, LoadedBuild};
use super::list::CubeList;
use super::{BuildLease, CubeRegistry, CubeState};
use crate::config::args::GatewayRole;
use crate::error::PgError;
use crate::postgres::capture::snapshot::Snapshot;
use crate::postgres::extract;
use crate::postgres::extract::reader::SnapshotReader;
use crate::util::task;

/// What this gateway last told the others.
#[derive(Default, PartialEq)]
pub(super) struct SyncState {
    gateway: Option<GatewayId>,
    pub revision: i64,
    files: Vec<String>,
}

impl CubeRegistry {
    pub(crate) async fn sync_with_metastore(&self) -> Result<(), PgError> {
        let (mut sync_state, store, gateway) = (self.sync_state.lock().await, self.store()?, self.cluster.id());
        // After an outage the metastore may be a restored one, whose revisions mean something else.
        let is_current = |cube: &&Arc<Cube>| !cube.is_storage_unavailable && sync_state.gateway == Some(gateway);
        let known: Vec<_> = self.list().iter().filter(is_current).map(|cube| (cube.id, cube.revision)).collect();
        let metadata_changes = store.metastore.read_changes(&known).await?;
        let mut changed = Vec::new();
        for record in metadata_changes.changed_cubes {
            changed.push(Arc::new(self.load_cube(record, &metadata_changes.members).await?));
        }
        let (before, listener) = (self.list(), self.listener.get().and_then(Weak::upgrade));
        if !changed.is_empty() || before.len() != metadata_changes.cube_ids.len() {
            let find = |list: &[Arc<Cube>], id| list.iter().find(|cube| cube.id == id).cloned();
            self.list.rcu(|list| {
                metadata_changes
                    .cube_ids
                    .iter()
                    .filter_map(|&id| find(&changed, id).or_else(|| find(list, id)))
                    .collect::<CubeList>()
            });
            self.observer.retain_cubes(&self.list());
            before
                .iter()
                .filter(|old| find(&self.list(), old.id).is_none_or(|new| new.should_cancel_jobs(old)))
                .for_each(|old| listener.iter().for_each(|listener| listener.cancel_cube_jobs(old.id)));
            // Their last states hold the builds that have been replaced.
            self.probe_cubes(&changed, false).await.ok();
        }
        drop((before, changed));
        if let Some(listener) = listener.filter(|_| gateway == self.cluster.id()) {
            listener.sync_jobs(gateway, metadata_changes.unfinished_jobs);
        }
        *self.cluster.members.lock() = metadata_changes.members;
        let now = SyncState {
            gateway: Some(gateway),
            revision: metadata_changes.revision,
            files: self.list_obsolete_files_in_use(gateway)?,
        };
        if *sync_state != now {
            store.metastore.acknowledge_revision(gateway, now.revision, &now.files).await?;
            *sync_state = now;
        }
        Ok(())
    }

    /// The files of other gateways that queries here still read, though no build has them any more.
    fn list_obsolete_files_in_use(&self, gateway: GatewayId) -> Result<Vec<String>, PgError> {
        let mut files: Vec<_> = self.store()?.storage.list_files_in_use().into_iter().collect();
        files.retain(|name| parse_writer_id(name) != Some(gateway.0 as u64));
        if !files.is_empty() {
            let manifests: Vec<_> =
                self.list().iter().filter_map(|cube| Some(cube.build.as_ref()?.version.to_manifest())).collect();
            let current: HashSet<_> = manifests.iter().flat_map(|it| it.files()).map(|file| &file.name).collect();
            files.retain(|name| !current.contains(name));
        }
        Ok(files)
    }

    /// The cube of a record. What is as it was stays the same object, so that what is cached for it stays too.
    async fn load_cube(&self, record: CubeRecord, members: &[ClusterMember]) -> Result<Cube, PgError> {
        let CubeRecord { id, revision, replaces, options, resolved, build, storage_identity: store } = record;
        let old = self.find_cube(id).ok();
        let mut cube = Cube { revision, replaces, ..Cube::new(id, resolved, options, None) };
        if let Some(old) = &old {
            cube.build_lock = Arc::clone(&old.build_lock);
            if old.resolved == cube.resolved && old.options.view == cube.options.view {
                cube.resolved = Arc::clone(&old.resolved);
            }
        }
        let (Some(build), earlier) = (build, old.as_ref().and_then(|old| old.build.clone())) else { return Ok(cube) };
        let identity = &self.store()?.storage_identity;
        let is_kept_elsewhere = store.is_some_and(|it| {
            it != *identity
                && (self.cluster.role == GatewayRole::Query || members.iter().any(|member| member.store == it))
        });
        match self.open_build(&cube.resolved, build, earlier.as_ref()).await? {
            Ok(loaded_build) => return Ok(Cube { build: earlier, ..cube }.with_build(loaded_build)),
            Err(error) if error.is_transient() || is_kept_elsewhere => {
                if old.is_none_or(|old| !old.is_storage_unavailable) {
                    tracing::warn!(cube = cube.model().name, %error, is_kept_elsewhere, "a cube's files are out of reach");
                }
                cube.is_storage_unavailable = true;
            }
            Err(error) => self.delete_build_record(&cube, error),
        }
        Ok(cube)
    }

    async fn open_build(
        &self,
        resolved: &ResolvedModel,
        build: BuildRecord,
        old: Option<&LoadedBuild>,
    ) -> Result<Result<LoadedBuild, StorageError>, PgError> {
        let BuildRecord { manifest, source_snapshot, expired_rows } = build;
        let version = match old.map(|old| Arc::clone(&old.version)) {
            Some(version) if version.to_manifest() == manifest && version.model().name == resolved.model.name => {
                version
            }
            previous_version => {
                let (storage, model) = (Arc::clone(&self.store()?.storage), Arc::clone(&resolved.model));
                let opening = task::run_blocking(move |_| {
                    CubeVersion::open(&storage, model, manifest, previous_version.as_deref())
                });
                match opening.await? {
                    Ok(version) => self.start_cache_warmup(version),
                    Err(error) => return Ok(Err(error)),
                }
            }
        };
        Ok(Ok(match old.filter(|old| old.source_snapshot.is_same_as(&source_snapshot)) {
            Some(old) => LoadedBuild { version, expired_rows, ..old.clone() },
            None => {
                let snapshot = Arc::new(Snapshot::parse(&source_snapshot.snapshot)?);
                LoadedBuild { version, source_snapshot, snapshot, expired_rows, pruner: None, hot_ranges: Vec::new() }
            }
        }))
    }

    /// Fills the cache in the background.
    fn start_cache_warmup(&self, version: Arc<CubeVersion>) -> Arc<CubeVersion> {
        if self.cluster.role != GatewayRole::Build {
            let version = Arc::clone(&version);
            task::spawn_blocking(move || version.warm_cache());
        }
        version
    }

    /// Fails if the gateway has lost its turn.
    pub(crate) async fn publish_build(
        self: &Arc<Self>,
        lease: &BuildLease,
        mut loaded_build: LoadedBuild,
    ) -> Result<(), PgError> {
        if let Err(error) = self.prepare_successor(self.find_cube(lease.cube)?.with_build(loaded_build.clone())).await {
            tracing::debug!(%error, "could not apply the logged rows to a new build");
        }
        let (sync_state, store) = (self.sync_state.lock().await, self.store()?);
        let [before, revision] = store
            .metastore
            .publish_build(lease.cube, lease.gateway, &store.storage_identity, &loaded_build.to_record())
            .await
            .inspect_err(|_| self.discard_successor(lease.cube))?;
        loaded_build.version = self.start_cache_warmup(loaded_build.version);
        // If someone has changed an option meanwhile, the revision stays behind, and the rest is read again.
        self.update_cube(lease.cube, |cube| {
            let revision = if cube.revision == before && cube.replaces.is_none() { revision } else { cube.revision };
            Cube { revision, is_storage_unavailable: false, ..cube.with_build(loaded_build.clone()) }
        });
        drop(sync_state);
        self.observe_cube(lease.cube, false).await.ok();
        self.discard_successor(lease.cube);
        // It has been published, whatever happens now.
        self.sync_with_metastore().await.or(Ok(()))
    }

    /// A calendar is not stored, so a gateway reads its own for each build that it did not make.
    pub(super) async fn load_partition_pruners(&self) -> Result<(), PgError> {
        fn get_build_without_pruner(state: &CubeState) -> Option<&LoadedBuild> {
            let is_known = state.cube().is_exact() && !state.is_pruner_stale();
            state
                .get_usable_build()
                .ok()
                .map(|(loaded_build, _)| loaded_build)
                .filter(|loaded_build| is_known && loaded_build.pruner.is_none())
        }
        for state in &self.get_last_states() {
            let (Some(loaded_build), Some(source_schema)) = (get_build_without_pruner(state), state.source_schema())
            else {
                continue;
            };
            let reader = SnapshotReader::new(&self.service_pool).await?;
            reader.begin(source_schema).await?;
            reader.set_search_path(&state.cube().resolved.search_path).await?;
            let pruner = Some(Arc::new(extract::read_partition_pruner(&reader, state.model()).await?));
            reader.finish().await?;
            // It is that of the build if the lookups have not changed from then until after it was read.
            let is_same = |now: &LoadedBuild| Arc::ptr_eq(&now.source_snapshot, &loaded_build.source_snapshot);
            if get_build_without_pruner(&self.observe_cube(state.cube().id, false).await?).is_some_and(is_same) {
                self.update_cube(state.cube().id, |cube| {
                    let with_pruner = |now: LoadedBuild| {
                        if is_same(&now) { LoadedBuild { pruner: pruner.clone(), ..now } } else { now }
                    };
                    Cube { build: cube.build.clone().map(with_pruner), ..cube.clone() }
                });
                self.observe_cube(state.cube().id, false).await?;
            }
        }
        Ok(())
    }
}
