//! Prepares a cube for a refresh: resolves its definition against the current catalog, and repairs its change tracking.

use std::time::Duration;

use tokio_postgres::Client;

use super::{Job, try_remove_tracking};
use crate::ddl::definition::ParsedDefinition;
use crate::error::{PgError, SqlState};
use crate::postgres::capture::epochs;
use crate::postgres::capture::tracking::{self, TrackingStep};
use crate::postgres::catalog::resolve::resolve_definition;
use crate::postgres::catalog::source_schema::SourceSchema;
use crate::postgres::upstream_timeout_error;
use crate::registry::cube::Cube;
use crate::registry::{BuildLease, CubeState};

/// Resolves the definition again. Returns whether the model has changed, which discards the build.
pub async fn reresolve_definition(job: &Job, lease: &BuildLease, cube: &Cube) -> Result<bool, PgError> {
    let definition = ParsedDefinition::from_model(cube.model(), Vec::new());
    let resolved = job
        .retry_on_lock_timeout("the cube's tables", |_| {
            resolve_definition(&job.registry.service_pool, &definition, &cube.resolved.search_path)
        })
        .await?;
    // Builds run under the service account, so they call only the functions that an administrator chose.
    if let Some(routine) = resolved.routines.iter().find(|routine| !cube.resolved.routines.contains(routine)) {
        let message =
            format!("the definition now calls {}, which it did not when the cube was created", routine.signature);
        return Err(
            PgError::new(SqlState::INVALID_OBJECT_DEFINITION, message).hint("Drop the cube and create it again.")
        );
    }
    let has_changed = resolved != *cube.resolved;
    if has_changed {
        job.registry.store()?.metastore.set_model(cube.id, lease.gateway, &resolved).await?;
        job.registry.sync_with_metastore().await?;
    }
    Ok(has_changed)
}

/// Makes sure that every write that commits from now on is logged.
pub async fn restore_tracking(
    job: &Job,
    client: &Client,
    state: &CubeState,
    source_schema: &SourceSchema,
) -> Result<(), PgError> {
    let cube = state.cube();
    if let Some(tracking_error) = &source_schema.tracking_error {
        try_remove_tracking(&job.manager).await;
        return Err(tracking_error.clone());
    }
    let needs_new_epoch = state.needs_resolution() || state.changes().is_log_incomplete;
    if needs_new_epoch
        || !source_schema.is_tracked()
        || source_schema.logs.iter().any(|log| log.has_wrong_row_security())
    {
        run_steps(job, client, tracking::plan_install(source_schema)).await?;
    }
    for step in &source_schema.extra_triggers {
        if let Err(error) = step.run(client, Duration::from_millis(50)).await {
            tracing::debug!("a trigger stays for now on {}, which has left the cube: {error}", step.relation);
        }
    }
    if needs_new_epoch {
        let installed = job.observe_cube().await?;
        let source_schema = installed.source_schema().ok_or_else(upstream_timeout_error)?;
        run_steps(job, client, tracking::wait_for_writers(source_schema).collect()).await?;
        epochs::open_epoch(client, cube.id, source_schema, cube.epoch()).await?;
    }
    Ok(())
}

async fn run_steps(job: &Job, client: &Client, steps: Vec<TrackingStep>) -> Result<(), PgError> {
    for step in &steps {
        job.retry_on_lock_timeout(&step.relation, |lock_timeout| step.run(client, lock_timeout)).await?;
    }
    Ok(())
}
