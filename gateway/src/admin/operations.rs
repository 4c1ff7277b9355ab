//! The operations that create, refresh and drop cubes.

use std::sync::Arc;
use std::time::Duration;

use cubegate_engine::model::partition::PartitionRange;
use cubegate_metastore::{CubeId, CubeOptions, JobId, NewJob, Task};

use super::check::check_definition;
use super::{Caller, CallerRequest, replace};
use crate::ddl::definition::ParsedDefinition;
use crate::ddl::{OnConflict, RangeBounds, RefreshScope};
use crate::error::{PgError, SqlState};
use crate::jobs::JobManager;
use crate::jobs::{self, SubmittedJob};
use crate::postgres::catalog::options;
use crate::postgres::flat_view;
use crate::registry::CubeRegistry;
use crate::registry::cube::Cube;
use crate::util::retry::retry_forever;
use crate::util::task;

pub const RETRY_PERIOD: Duration = Duration::from_secs(1);
pub const TRIGGERS_REMAIN_NOTICE: &str =
    "the cube's tables are in use; its triggers will be removed as soon as they are free";

pub fn find_cube(registry: &CubeRegistry, name: &str) -> Result<Arc<Cube>, PgError> {
    registry.list_visible().into_iter().find(|cube| cube.model().name == name).ok_or_else(|| {
        PgError::new(SqlState::UNDEFINED_OBJECT, format!("cube \"{name}\" does not exist"))
            .hint("SHOW CUBES lists the cubes.")
    })
}

/// With `if_exists`, a missing cube gives a notice and `None`.
fn find_cube_or_skip(
    registry: &CubeRegistry,
    caller: &Caller,
    name: &str,
    if_exists: bool,
) -> Result<Option<Arc<Cube>>, PgError> {
    match find_cube(registry, name) {
        Err(error) if if_exists => {
            caller.send_notice(format!("{}, skipping", error.message));
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// The cube that is being built to replace `cube`.
pub fn find_successor(registry: &CubeRegistry, cube: &Cube) -> Option<Arc<Cube>> {
    registry.list().iter().find(|other| other.replaces == Some(cube.id)).cloned()
}

pub async fn create_cube(
    jobs: &Arc<JobManager>,
    caller: &Caller,
    definition: &ParsedDefinition,
    on_conflict: OnConflict,
    wait: bool,
) -> Result<(), PgError> {
    let exists = || {
        let message = format!("cube \"{}\" already exists", definition.name);
        if on_conflict == OnConflict::Skip {
            caller.send_notice(format!("{message}, skipping"));
            return Ok(());
        }
        Err(PgError::new(SqlState::DUPLICATE_OBJECT, message)
            .hint("Use CREATE OR REPLACE CUBE, or choose another name."))
    };
    match find_cube(&jobs.registry, &definition.name) {
        Ok(old) if on_conflict == OnConflict::Replace => {
            return replace::replace_cube(jobs, caller, &old, definition, wait).await;
        }
        Ok(_) => return exists(),
        Err(_) => {}
    }
    let (cube, _) =
        check_definition(&jobs.registry, caller, definition, &caller.search_path, CubeOptions::default()).await?;
    match record_cube(jobs, caller, &cube, wait).await {
        Err(error) if error.code == SqlState::DUPLICATE_OBJECT => exists(),
        submitted_job => run_initial_build(jobs, caller, cube.id, submitted_job?, wait).await,
    }
}

/// Puts a new cube into the metastore, with the job that builds it.
pub async fn record_cube(
    jobs: &Arc<JobManager>,
    caller: &Caller,
    cube: &Cube,
    wait: bool,
) -> Result<SubmittedJob, PgError> {
    let (Cube { id, resolved, options, replaces, .. }, new_job) =
        (cube, jobs::new_job_record(&jobs.registry, Task::Build, &caller.role, wait));
    let job = jobs.registry.store()?.metastore.create_cube(*id, *replaces, resolved, options, &new_job).await?;
    Ok(SubmittedJob::new(jobs, job, *id, &new_job))
}

/// Has a cube built that has been recorded, and removes it if that fails.
pub async fn run_initial_build(
    jobs: &Arc<JobManager>,
    caller: &Caller,
    id: CubeId,
    submitted_job: SubmittedJob,
    wait: bool,
) -> Result<(), PgError> {
    let registry = &jobs.registry;
    let building = async {
        registry.sync_with_metastore().await?;
        wait_or_detach(submitted_job, caller, wait).await
    };
    let outcome = building.await;
    // If the metastore is the cause, the removal goes on in the background.
    if outcome.is_err() && remove_cube(jobs, id, false).await.is_err() {
        let jobs = Arc::clone(jobs);
        task::spawn(async move { retry_forever(RETRY_PERIOD, || remove_cube(&jobs, id, false)).await });
    }
    outcome
}

pub async fn refresh_cube(
    jobs: &Arc<JobManager>,
    caller: &Caller,
    name: &str,
    if_exists: bool,
    scope: RefreshScope,
    wait: bool,
) -> Result<(), PgError> {
    let Some(cube) = find_cube_or_skip(&jobs.registry, caller, name, if_exists)? else { return Ok(()) };
    let task = match scope {
        RefreshScope::Changes => Task::Refresh,
        RefreshScope::Full => Task::FullRefresh,
        RefreshScope::Range(bounds) => Task::RangeRefresh(resolve_range(&jobs.registry, caller, &cube, &bounds).await?),
    };
    run_job(jobs, caller, cube.id, task, wait).await
}

pub async fn drop_cube(jobs: &JobManager, caller: &Caller, name: &str, if_exists: bool) -> Result<(), PgError> {
    let registry = &jobs.registry;
    super::access::report_remaining_rules(registry, caller, name).await?;
    if let Some(cube) = find_cube_or_skip(registry, caller, name, if_exists)? {
        drop_with_dependents(jobs, caller, &cube).await?;
    }
    registry.wait_for_propagation().await?;
    // What cannot be deleted now is deleted in the background.
    jobs::collect_garbage(registry).await.ok();
    Ok(())
}

/// With its view, and its successor if one is being built.
async fn drop_with_dependents(jobs: &JobManager, caller: &Caller, cube: &Cube) -> Result<(), PgError> {
    if let Some(view) = &cube.options.view {
        flat_view::remove_view(&*jobs.registry.service_pool.acquire_client().await?, view, cube.model()).await?;
    }
    let successor = find_successor(&jobs.registry, cube).map(|other| other.id);
    for id in successor.into_iter().chain([cube.id]) {
        if !remove_cube(jobs, id, true).await? {
            caller.send_notice(TRIGGERS_REMAIN_NOTICE.to_owned());
        }
    }
    Ok(())
}

/// Returns whether the cube's tracking is gone too.
async fn remove_cube(jobs: &JobManager, id: CubeId, even_if_built: bool) -> Result<bool, PgError> {
    let registry = &jobs.registry;
    let build_lock = registry.find_cube(id).map(|cube| Arc::clone(&cube.build_lock)).unwrap_or_default();
    registry.store()?.metastore.drop_cube(id, even_if_built).await?;
    registry.sync_with_metastore().await?;
    if registry.find_cube(id).is_ok() {
        return Ok(false);
    }
    let _build_guard = build_lock.lock().await;
    Ok(jobs::try_remove_tracking(jobs).await)
}

/// Canceling a cube's first build undoes its creation.
pub async fn cancel_job(jobs: &JobManager, id: JobId) -> Result<(), PgError> {
    let metastore = &jobs.registry.store()?.metastore;
    let (Some(job), true) = (metastore.get_job(id).await?, metastore.cancel_job(id).await?) else {
        return Err(PgError::new(SqlState::UNDEFINED_OBJECT, format!("job {} is neither running nor waiting", id.0))
            .hint("SHOW JOBS lists the jobs."));
    };
    if job.task == Task::Build {
        remove_cube(jobs, job.cube, false).await.map(std::mem::drop)
    } else {
        jobs.registry.sync_with_metastore().await
    }
}

pub async fn run_job(
    jobs: &Arc<JobManager>,
    caller: &Caller,
    cube: CubeId,
    task: Task,
    wait: bool,
) -> Result<(), PgError> {
    let new_job =
        NewJob { after_xid: caller.pending_xid, ..jobs::new_job_record(&jobs.registry, task, &caller.role, wait) };
    let id = jobs.registry.store()?.metastore.create_job(cube, &new_job).await?;
    wait_or_detach(SubmittedJob::new(jobs, id, cube, &new_job), caller, wait).await
}

async fn wait_or_detach(submitted_job: SubmittedJob, caller: &Caller, wait: bool) -> Result<(), PgError> {
    if !wait {
        caller.requests.send(CallerRequest::JobStarted(submitted_job.id)).ok();
        submitted_job.detach();
        return Ok(());
    }
    let requests = caller.requests.clone();
    submitted_job
        .wait_for_completion(move |text| std::mem::drop(requests.send(CallerRequest::Notice(text))), &caller.cancel)
        .await
}

pub async fn resolve_range(
    registry: &CubeRegistry,
    caller: &Caller,
    cube: &Cube,
    bounds: &RangeBounds,
) -> Result<PartitionRange, PgError> {
    let client = registry.service_pool.acquire_client().await?;
    let position = |text| options::parse_position(&client, cube.model(), text, &caller.date_style, &caller.time_zone);
    let range = PartitionRange::between(position(&bounds.low).await?, position(&bounds.high).await?);
    if range.is_empty() {
        return Err(PgError::new(
            SqlState::INVALID_PARAMETER_VALUE,
            "the range's lower bound is above its upper bound",
        )
        .hint("Write FROM low TO high; both are included."));
    }
    Ok(range)
}
