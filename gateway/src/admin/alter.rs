//! `ALTER CUBE` and `OPTIMIZE CUBE`. The cube continues to serve queries while they run.

use std::sync::Arc;

use cubegate_engine::model::Model;
use cubegate_engine::model::partition::PartitionRange;
use cubegate_engine::value::Value;
use cubegate_metastore::{CubeOptions, ResolvedModel, Task};

use super::check::{check_definition, check_options, check_view};
use super::operations::{find_cube, find_successor, resolve_range, run_job};
use super::transition::{
    acquire_lease_if_unaltered, alter_in_progress_error, build_successor, has_same_contents, reshape_cube,
    update_options,
};
use super::{Caller, access, to_text_value};
use crate::ddl::alter::{self, AlterAction};
use crate::ddl::{CubeAlteration, RangeBounds};
use crate::error::{PgError, SqlState};
use crate::jobs::JobManager;
use crate::postgres::catalog::options;
use crate::postgres::extract::reader::SnapshotReader;
use crate::query_log::QueryLog;
use crate::registry::CubeRegistry;
use crate::registry::cube::Cube;

pub async fn alter_cube(
    jobs: &Arc<JobManager>,
    query_log: &QueryLog,
    caller: &Caller,
    name: &str,
    alteration: CubeAlteration,
) -> Result<(), PgError> {
    let registry = &jobs.registry;
    let cube = find_cube(registry, name)?;
    if find_successor(registry, &cube).is_some() {
        return Err(alter_in_progress_error(name));
    }
    match alteration {
        CubeAlteration::Merge(bounds) => merge_segments(jobs, caller, &cube, bounds).await,
        CubeAlteration::Redefine { changes, wait } => redefine_cube(jobs, caller, &cube, &changes, wait).await,
        CubeAlteration::Rename(new_name) => rename_cube(registry, query_log, caller, &cube, &new_name).await,
        CubeAlteration::Enable(is_enabled) => {
            update_options(jobs, caller, &cube, &CubeOptions { is_enabled, ..cube.options.clone() }).await
        }
        CubeAlteration::Set(settings) => {
            let sets_view = settings.iter().any(|it| it.0 == "view");
            let reader = SnapshotReader::new(&registry.service_pool).await?;
            let options = options::apply_settings(&reader, cube.model(), cube.options.clone(), &settings).await?;
            let altered = Cube { options, ..Cube::clone(&cube) };
            check_options(&reader, &altered).await?;
            if sets_view {
                check_view(&reader, &altered).await?;
            }
            reader.finish().await?;
            update_options(jobs, caller, &cube, &altered.options).await?;
            if sets_view { registry.ensure_flat_view(cube.id).await } else { Ok(()) }
        }
    }
}

async fn rename_cube(
    registry: &Arc<CubeRegistry>,
    query_log: &QueryLog,
    caller: &Caller,
    cube: &Cube,
    new_name: &str,
) -> Result<(), PgError> {
    if find_cube(registry, new_name).is_ok() {
        let message = format!("cube \"{new_name}\" already exists");
        return Err(PgError::new(SqlState::DUPLICATE_OBJECT, message).hint("Drop it first, or choose another name."));
    }
    access::check_name_has_no_rules(registry, new_name).await?;
    let lease = acquire_lease_if_unaltered(registry, caller, cube).await?;
    // The buffered entries have the old name.
    query_log.flush().await?;
    registry.rename_cube(&lease, new_name).await
}

async fn merge_segments(
    jobs: &Arc<JobManager>,
    caller: &Caller,
    cube: &Cube,
    bounds: Option<RangeBounds>,
) -> Result<(), PgError> {
    let range = match bounds {
        Some(bounds) => resolve_range(&jobs.registry, caller, cube, &bounds).await?,
        None => PartitionRange::between(i64::MIN, i64::MAX),
    };
    run_job(jobs, caller, cube.id, Task::Merge(range), true).await
}

/// The schemas of the cube's author, and then those of whoever changes it.
pub fn merge_search_paths(cube: &ResolvedModel, caller: &Caller) -> Vec<String> {
    let more = caller.search_path.iter().filter(|schema| !cube.search_path.contains(schema));
    cube.search_path.iter().chain(more).cloned().collect()
}

async fn redefine_cube(
    jobs: &Arc<JobManager>,
    caller: &Caller,
    old: &Cube,
    changes: &[AlterAction],
    wait: bool,
) -> Result<(), PgError> {
    let search_path = merge_search_paths(&old.resolved, caller);
    let check_changes = async |model: &Model| {
        let definition = alter::apply_actions(model, changes)?;
        check_definition(&jobs.registry, caller, &definition, &search_path, old.options.clone()).await
    };
    let (new, _) = match check_changes(old.model()).await {
        // A column of a new lookup may have the name of one that the definition uses.
        Err(error) if error.code == SqlState::AMBIGUOUS_COLUMN => {
            check_changes(&alter::qualify_columns(old.model())).await
        }
        result => result,
    }?;
    if has_same_contents(old.model(), new.model()) {
        reshape_cube(jobs, caller, old, &new.model().design, wait).await
    } else {
        build_successor(jobs, caller, old, new, wait).await
    }
}

/// A row for each cuboid that was added or dropped.
pub async fn optimize_cube(
    jobs: &Arc<JobManager>,
    caller: &Caller,
    name: &str,
    wait: bool,
) -> Result<Vec<Vec<Value>>, PgError> {
    let cube = find_cube(&jobs.registry, name)?;
    run_job(jobs, caller, cube.id, Task::Optimize, wait).await?;
    let cuboids = |cube: &Cube| {
        let all = cube.build.iter().flat_map(|build| build.version.cuboids());
        all.map(|cuboid| format!("({})", cube.model().collect_dimension_names(&cuboid.order).join(", ")))
            .collect::<Vec<_>>()
    };
    let (before, after) = (cuboids(&cube), cuboids(&*jobs.registry.find_cube(cube.id)?));
    let only_in = |action, own: &[String], other: &[String]| {
        own.iter()
            .filter(|it| !other.contains(it))
            .map(|it| vec![to_text_value(action), to_text_value(it)])
            .collect::<Vec<_>>()
    };
    Ok([only_in("added", &after, &before), only_in("dropped", &before, &after)].concat())
}
