//! Moves a cube from one validated definition to another, for `ALTER CUBE` and `CREATE OR REPLACE CUBE`.
//!
//! Options change in place, and new cuboids are computed from the stored ones. Any other change requires a *successor*: a
//! second cube with the same name and its own change tracking, which replaces the original when its first build is
//! published.

use std::sync::Arc;

use cubegate_engine::model::{CuboidDesign, Model};
use cubegate_metastore::{CubeOptions, Freshness, Task};

use super::Caller;
use super::operations::{TRIGGERS_REMAIN_NOTICE, record_cube, run_initial_build, run_job};
use crate::ddl::definition::ParsedDefinition;
use crate::ddl::names::normalize_tokens;
use crate::error::{PgError, SqlState};
use crate::jobs::{self, JobManager};
use crate::registry::cube::Cube;
use crate::registry::{BuildLease, CubeRegistry};

/// Whether two models have the same definition, apart from their cuboids, white space, comments and letter case.
///
/// OIDs and column types are not compared: a cube follows those by itself when a table is swapped.
pub fn has_same_contents(left: &Model, right: &Model) -> bool {
    let [left_text, right_text] = [left, right].map(|model| {
        ParsedDefinition { design: CuboidDesign::default(), ..ParsedDefinition::from_model(model, Vec::new()) }
            .to_string()
    });
    // Stored cuboids refer to measures by index, and the text omits the position of a sum's count.
    left.measures.iter().map(|it| it.function).eq(right.measures.iter().map(|it| it.function))
        && normalize_tokens(&left_text) == normalize_tokens(&right_text)
}

pub fn alter_in_progress_error(name: &str) -> PgError {
    PgError::new(SqlState::OBJECT_IN_USE, format!("cube \"{name}\" is being altered"))
        .hint("Wait for the build that SHOW JOBS lists, or undo that change with CANCEL JOB.")
}

pub async fn update_options(
    jobs: &Arc<JobManager>,
    caller: &Caller,
    cube: &Cube,
    options: &CubeOptions,
) -> Result<(), PgError> {
    let registry = &jobs.registry;
    // Without its log the cube would lose its delta, and show older rows than it did before.
    if cube.is_exact() && options.freshness != Freshness::Exact {
        let state = registry.observe_cube(cube.id, false).await?;
        if state.get_usable_live().is_some() && state.changes().rows.change_count > 0 {
            run_job(jobs, caller, cube.id, Task::Refresh, true).await?;
        }
    }
    registry.remove_obsolete_view(cube, options).await?;
    registry.set_options(cube.id, options).await?;
    let altered = registry.find_cube(cube.id)?;
    if altered.should_cancel_jobs(cube) {
        let _lease = registry.acquire_build_lease(cube.id).await?;
        if cube.is_exact() && !altered.is_exact() && !jobs::try_remove_tracking(jobs).await {
            caller.send_notice(TRIGGERS_REMAIN_NOTICE.to_owned());
        }
    }
    Ok(())
}

pub async fn build_successor(
    jobs: &Arc<JobManager>,
    caller: &Caller,
    old: &Cube,
    new: Cube,
    wait: bool,
) -> Result<(), PgError> {
    let successor = Cube { replaces: Some(old.id), ..new };
    match record_cube(jobs, caller, &successor, wait).await {
        Err(error) if error.code == SqlState::DUPLICATE_OBJECT => Err(alter_in_progress_error(&old.model().name)),
        submitted_job => run_initial_build(jobs, caller, successor.id, submitted_job?, wait).await,
    }
}

/// Restores the previous design if the job fails.
pub async fn reshape_cube(
    jobs: &Arc<JobManager>,
    caller: &Caller,
    cube: &Cube,
    design: &CuboidDesign,
    wait: bool,
) -> Result<(), PgError> {
    let registry = &jobs.registry;
    registry.set_design(&acquire_lease_if_unaltered(registry, caller, cube).await?, design).await?;
    let outcome = run_job(jobs, caller, cube.id, Task::Reshape, wait).await;
    if outcome.is_err() {
        registry.set_design(&registry.acquire_build_lease(cube.id).await?, &cube.model().design).await?;
    }
    outcome
}

/// Waits for the build lease of `cube`. Fails if another statement has changed its definition meanwhile.
pub async fn acquire_lease_if_unaltered(
    registry: &Arc<CubeRegistry>,
    caller: &Caller,
    cube: &Cube,
) -> Result<BuildLease, PgError> {
    let acquiring = caller.cancel.run_until_cancelled(registry.acquire_build_lease(cube.id));
    let (lease, current) = (acquiring.await.ok_or_else(PgError::canceled)??, registry.find_cube(cube.id)?);
    if !has_same_contents(current.model(), cube.model()) || current.model().design != cube.model().design {
        let message = format!("cube \"{}\" was altered meanwhile", cube.model().name);
        return Err(PgError::new(SqlState::T_R_SERIALIZATION_FAILURE, message).hint("Run the statement again."));
    }
    Ok(lease)
}
