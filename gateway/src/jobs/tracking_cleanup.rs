//! Removes obsolete data from the upstream database: change log entries, and the change tracking of dropped cubes.
//! Also keeps the grants that `pg_dump` needs up to date.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cubegate_metastore::{CubeId, Epoch, Freshness};

use super::JobManager;
use crate::error::PgError;
use crate::postgres::capture::snapshot::Snapshot;
use crate::postgres::capture::{epochs, table_log, tracking};
use crate::registry::{CubeRegistry, CubeState};

const CLEANUP_PERIOD: Duration = Duration::from_secs(1);
/// Until another gateway has loaded a new build, it needs the log from the old one on.
const PRUNE_GRACE_PERIOD: Duration = Duration::from_secs(4);
/// The log of a cube that is disabled or broken is kept for this long. A restart after that means a full build.
const MAX_BACKLOG_AGE: Duration = Duration::from_secs(600);
const LOCK_TIMEOUT: Duration = Duration::from_millis(200);
const ORPHAN_CLEANUP_PERIOD: Duration = Duration::from_secs(3);
const GRANT_CHECK_PERIOD: Duration = Duration::from_secs(5);

struct PruneState {
    /// That of the build for which the cube's log was last pruned.
    pruned_snapshot: Option<Arc<Snapshot>>,
    /// That of the next build, with its epoch and when it was first seen. Later builds do not postpone its pruning.
    pending: Option<(Arc<Snapshot>, Epoch, Instant)>,
    /// When the log was last pruned, or found not to have a backlog.
    checked_at: Instant,
}

pub async fn run_cleanup_loop(jobs: Arc<JobManager>) {
    let mut pruned: HashMap<CubeId, PruneState> = HashMap::new();
    let (mut next_removal, mut next_grant_check) = (Instant::now(), Instant::now());
    loop {
        if next_grant_check <= Instant::now() {
            if let Err(error) = update_dump_grants(&jobs.registry).await {
                tracing::debug!("could not update the grants for pg_dump: {error}");
            }
            next_grant_check = Instant::now() + GRANT_CHECK_PERIOD;
        }
        if next_removal <= Instant::now() && jobs.has_orphaned_tracking.swap(false, Ordering::SeqCst) {
            record_cleanup_result(&jobs, remove_orphaned_tracking(&jobs.registry, LOCK_TIMEOUT).await);
            next_removal = Instant::now() + ORPHAN_CLEANUP_PERIOD;
        }
        prune_logs(&jobs.registry, &mut pruned).await;
        tokio::time::sleep(CLEANUP_PERIOD).await;
    }
}

async fn update_dump_grants(registry: &CubeRegistry) -> Result<(), PgError> {
    // This fails during a restore, whose own GRANT statements must not meet ours.
    registry.store()?.metastore.list_members().await?;
    tracking::plan_dump_grants().run(&*registry.service_pool.acquire_client().await?, LOCK_TIMEOUT).await
}

async fn prune_logs(registry: &Arc<CubeRegistry>, pruned: &mut HashMap<CubeId, PruneState>) {
    let states = registry.get_last_states();
    pruned.retain(|&id, _| registry.find_cube(id).is_ok());
    for state in &states {
        let pruned = pruned.entry(state.cube().id).or_insert_with(|| PruneState {
            pruned_snapshot: None,
            pending: None,
            checked_at: Instant::now(),
        });
        if let Err(error) = prune_log(registry, state, pruned).await {
            tracing::debug!("could not prune the change log of cube {}: {error}", state.model().name);
        }
    }
}

async fn prune_log(registry: &Arc<CubeRegistry>, state: &CubeState, pruned: &mut PruneState) -> Result<(), PgError> {
    let (cube, Some(source_schema)) = (state.cube(), state.source_schema()) else { return Ok(()) };
    let build = cube.build.as_ref().filter(|build| pruned.pruned_snapshot.as_ref() != Some(&build.snapshot));
    if let Some((build, epoch)) = build.zip(cube.epoch()).filter(|_| state.epoch().is_some()) {
        pruned.pending.get_or_insert_with(|| (Arc::clone(&build.snapshot), epoch, Instant::now()));
        if let Some((snapshot, epoch, _)) =
            pruned.pending.take_if(|(.., seen_at)| seen_at.elapsed() >= PRUNE_GRACE_PERIOD)
        {
            epochs::prune_logs(
                &*registry.service_pool.acquire_client().await?,
                cube.id,
                source_schema,
                epoch,
                &snapshot,
            )
            .await?;
            (pruned.pruned_snapshot, pruned.checked_at) = (Some(snapshot), Instant::now());
        }
    } else if state.get_usable_build().is_ok() {
        pruned.checked_at = Instant::now();
    } else if pruned.checked_at.elapsed() >= MAX_BACKLOG_AGE && !cube.is_storage_unavailable {
        // A running build needs the log from its own snapshot on, and a newer state may have gone back to its build's.
        let Ok(lease) = tokio::time::timeout(CLEANUP_PERIOD, registry.acquire_build_lease(cube.id)).await else {
            return Ok(());
        };
        let _lease = lease?;
        let now = registry.observe_cube(cube.id, false).await?;
        let client = registry.service_pool.acquire_client().await?;
        match now.epoch().zip(now.cursor.as_ref()) {
            Some((epoch, cursor)) => epochs::prune_logs(&client, cube.id, source_schema, epoch, cursor).await?,
            // One of its logs cannot be read, and the others are shared.
            None if now.cube().is_exact() && source_schema.tracking_error.is_none() => {
                epochs::delete_epochs(&client, &[cube.id]).await?
            }
            None => {}
        }
        pruned.checked_at = Instant::now();
    }
    Ok(())
}

/// Removes the tracking that no cube needs any more. Returns whether that is done; if not, it is tried again in the background.
pub async fn try_remove_tracking(jobs: &JobManager) -> bool {
    record_cleanup_result(jobs, remove_orphaned_tracking(&jobs.registry, 2 * LOCK_TIMEOUT).await)
}

fn record_cleanup_result(jobs: &JobManager, outcome: Result<(), PgError>) -> bool {
    if let Err(error) = &outcome {
        tracing::debug!("could not remove change tracking yet: {error}");
        jobs.has_orphaned_tracking.store(true, Ordering::SeqCst);
    }
    outcome.is_ok()
}

/// A cube is in the metastore before it has any tracking, so the metastore is read second. A cube that is created
/// during the removal finds that its tracking has gone, and installs it again.
async fn remove_orphaned_tracking(registry: &CubeRegistry, lock_timeout: Duration) -> Result<(), PgError> {
    let (metastore, client) = (&registry.store()?.metastore, registry.service_pool.acquire_client().await?);
    let (mut prefixes, mut cubes) =
        (tracking::list_installed_prefixes(&client).await?, epochs::list_cubes_with_epoch(&client).await?);
    prefixes.retain(|prefix| table_log::parse_instance(prefix).is_some_and(|id| metastore.is_own_cube_id(id)));
    cubes.retain(|&cube| metastore.is_own_cube_id(cube));
    let has_tracking_error = |id| {
        let state = registry.find_cube(id).map(|cube| registry.observer.get_last_observation(&cube).0);
        state.is_ok_and(|state| state.source_schema().is_some_and(|it| it.tracking_error.is_some()))
    };
    for record in metastore.list_cubes().await? {
        if record.options.freshness == Freshness::Exact && !has_tracking_error(record.id) {
            cubes.retain(|&cube| cube != record.id);
            let needed: Vec<_> = record
                .resolved
                .model
                .tables
                .iter()
                .map(|table| table_log::format_table_prefix(record.id, table))
                .collect();
            prefixes.retain(|prefix| !needed.contains(prefix));
        }
    }
    let mut outcome = epochs::delete_epochs(&client, &cubes).await;
    for prefix in prefixes {
        let removal = async {
            for step in tracking::plan_removal(&client, &prefix).await? {
                step.run(&client, lock_timeout).await?;
            }
            Ok(())
        };
        outcome = outcome.and(removal.await);
    }
    outcome
}
