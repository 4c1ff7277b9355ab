//! Garbage collection: deletes unreferenced files, and detects missing ones.
//!
//! A file may be deleted when no build references it and no gateway reads it. An unpublished file is known only to its
//! writer, so a gateway deletes its own files and those of gateways that have left the cluster, but never those of a
//! live peer.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cubegate_engine::build::BuildError;
use cubegate_engine::storage::{Storage, StorageError, parse_writer_id};

use crate::error::PgError;
use crate::registry::CubeRegistry;
use crate::util::task;

const GC_PERIOD: Duration = Duration::from_secs(1);
/// Listing an object store costs money, so unless there is a reason, it is done only this often.
const REMOTE_GC_PERIOD: Duration = Duration::from_secs(60);

pub async fn run_gc_loop(registry: Arc<CubeRegistry>) {
    let Ok(store) = registry.store() else { return };
    // What was in use when a sweep last left nothing behind, and when that was.
    let mut last_complete_pass: Option<(BTreeSet<String>, Instant)> = None;
    loop {
        let in_use = store.storage.list_files_in_use();
        if !store.storage.is_remote()
            || last_complete_pass
                .as_ref()
                .is_none_or(|(previous, at)| *previous != in_use || at.elapsed() > REMOTE_GC_PERIOD)
        {
            let outcome = collect_garbage(&registry)
                .await
                .inspect_err(|error| tracing::debug!(%error, "could not delete unused files"));
            last_complete_pass = outcome.unwrap_or(false).then(|| (in_use, Instant::now()));
        }
        tokio::time::sleep(GC_PERIOD).await;
    }
}

/// Returns whether every file that is left is in use here.
pub async fn collect_garbage(registry: &CubeRegistry) -> Result<bool, PgError> {
    let store = registry.store()?;
    let listed = list_and_check_files(registry).await?;
    let in_use = store.storage.list_files_in_use();
    let mut unused: Vec<_> = listed.into_keys().filter(|name| !in_use.contains(name)).collect();
    let candidate_count = unused.len();
    let Some((members, needed)) =
        (if candidate_count > 0 { store.metastore.list_referenced_files().await? } else { None })
    else {
        return Ok(candidate_count == 0);
    };
    let gateway_id = registry.cluster.id();
    let is_written_by_peer =
        |name: &str| members.iter().any(|it| it.id != gateway_id && parse_writer_id(name) == Some(it.id.0 as u64));
    unused.retain(|name| !needed.contains(name) && !is_written_by_peer(name));
    let is_all = unused.len() == candidate_count;
    access_storage(&store.storage, move |storage| storage.delete_files(unused)).await.map(|()| is_all)
}

/// The cache could hide from queries, until the next start, that a file is gone or cut short.
async fn list_and_check_files(registry: &CubeRegistry) -> Result<HashMap<String, u64>, PgError> {
    let before = registry.list();
    let listed = access_storage(&registry.store()?.storage, Storage::list_files).await?;
    for version in before.iter().filter_map(|cube| Some(&cube.build.as_ref()?.version)) {
        if let Some(file) = version.to_manifest().files().find(|file| listed.get(&file.name) != Some(&file.size_bytes))
        {
            let corruption =
                StorageError::Corrupt { file: file.name.clone(), problem: "it is gone or cut short".into() };
            registry.report_corruption(version, &corruption);
        }
    }
    Ok(listed)
}

async fn access_storage<T: Send + 'static>(
    storage: &Arc<Storage>,
    work: impl FnOnce(&Storage) -> Result<T, StorageError> + Send + 'static,
) -> Result<T, PgError> {
    let storage = Arc::clone(storage);
    Ok(task::run_blocking(move |_| work(&storage)).await?.map_err(BuildError::from)?)
}
