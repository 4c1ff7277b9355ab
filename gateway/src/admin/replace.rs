//! `CREATE OR REPLACE CUBE` on a cube that exists. It does the least work that gives the cube the new definition.

use std::sync::Arc;

use cubegate_metastore::{CubeId, CubeOptions, Task};

use super::check::check_definition;
use super::operations::{find_successor, run_job};
use super::transition::{alter_in_progress_error, build_successor, has_same_contents, reshape_cube, update_options};
use super::{Caller, access};
use crate::ddl::definition::ParsedDefinition;
use crate::error::PgError;
use crate::jobs::JobManager;
use crate::registry::cube::Cube;

/// Options that `definition` omits return to their defaults. A disabled cube stays disabled.
pub async fn replace_cube(
    jobs: &Arc<JobManager>,
    caller: &Caller,
    old: &Cube,
    definition: &ParsedDefinition,
    wait: bool,
) -> Result<(), PgError> {
    let registry = &jobs.registry;
    let defaults = CubeOptions { is_enabled: old.options.is_enabled, ..CubeOptions::default() };
    let (mut new, _) = check_definition(registry, caller, definition, &caller.search_path, defaults).await?;
    if let Some((view, old_view)) = new.options.view.as_mut().zip(old.options.view.as_ref())
        && view.has_same_name(old_view)
    {
        view.clone_from(old_view);
    }
    if let Some(successor) = find_successor(registry, old) {
        let is_repeated = can_keep_build(&successor, &new)
            && (&successor.model().design, &successor.options) == (&new.model().design, &new.options);
        if !is_repeated {
            return Err(alter_in_progress_error(&definition.name));
        }
        return wait_until_usable(jobs, caller, successor.id, wait).await;
    }
    if !can_keep_build(old, &new) {
        access::check_rules_apply(registry, old.model(), new.model()).await?;
        return build_successor(jobs, caller, old, new, wait).await;
    }
    if new.options != old.options {
        update_options(jobs, caller, old, &new.options).await?;
    }
    if new.model().design != old.model().design {
        reshape_cube(jobs, caller, old, &new.model().design, wait).await?;
    } else if new.options == old.options {
        caller.send_notice(format!("the definition of cube \"{}\" is unchanged", definition.name));
    }
    wait_until_usable(jobs, caller, old.id, wait).await?;
    registry.ensure_flat_view(old.id).await
}

/// The same text may call other functions under another `search_path`.
fn can_keep_build(old: &Cube, new: &Cube) -> bool {
    has_same_contents(old.model(), new.model())
        && (&old.resolved.search_path, &old.resolved.routines) == (&new.resolved.search_path, &new.resolved.routines)
}

/// With `wait`, runs the refresh that is due if the cube cannot answer, as after a swap of one of its tables.
async fn wait_until_usable(jobs: &Arc<JobManager>, caller: &Caller, id: CubeId, wait: bool) -> Result<(), PgError> {
    if wait {
        let state = jobs.registry.observe_cube(id, false).await?;
        if state.cube().options.is_enabled && state.get_usable_build().is_err() {
            return run_job(jobs, caller, id, Task::Refresh, true).await;
        }
    }
    Ok(())
}
