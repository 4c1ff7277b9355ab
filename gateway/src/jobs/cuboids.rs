//! Builds the cuboids that a cube's definition and its logged queries require, from its existing cuboids.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cubegate_engine::advisor::WorkloadEntry;
use cubegate_engine::model::manifest::{CuboidOrigin, CuboidPlan};
use cubegate_engine::model::{DimensionId, Model};
use cubegate_engine::scan::{AccessPattern, DimensionRestriction};
use cubegate_metastore::{CubeId, NewJob, ScanPattern, Task};

use super::Job;
use super::JobManager;
use crate::error::PgError;
use crate::registry::cube::{Cube, LoadedBuild};

const TUNING_PERIOD: Duration = Duration::from_secs(1);
/// The commonest kinds of scan are weighed.
const MAX_PATTERNS: i64 = 1000;
/// Unasked, a cuboid is made only for a kind of scan that has run so often.
const MIN_AUTO_TUNE_SCANS: u64 = 10;

pub async fn update_cuboids(job: &Job) -> Result<Option<LoadedBuild>, PgError> {
    let cube = job.cube()?;
    let Some(build) = cube.build.clone() else { return Ok(None) };
    let learning = match job.task() {
        Task::Reshape => None,
        task => Some((
            read_workload(&job.manager, cube.model()).await?,
            if task == Task::Tune { MIN_AUTO_TUNE_SCANS } else { 1 },
        )),
    };
    job.set_stage("writing cuboids");
    let (model, before) = (Arc::clone(cube.model()), build.version.id());
    let build = job.transform_build(build, move |version, stopped| {
        let mut target_cuboids = version.plan_cuboids(&model);
        if let Some((workload, min_scan_count)) = learning {
            target_cuboids.retain(|cuboid| cuboid.origin != CuboidOrigin::Learned);
            target_cuboids.extend(version.learn_cuboids(&target_cuboids, &workload, min_scan_count)?);
        }
        version.with_cuboids(&target_cuboids, stopped)
    });
    Ok(Some(build.await?).filter(|build| build.version.id() != before))
}

/// A new build of the same model gets the cuboids that the last one had learned.
pub async fn inherit_learned_cuboids(job: &Job, build: LoadedBuild) -> Result<LoadedBuild, PgError> {
    let old = job.cube()?;
    let learned =
        old.build.iter().flat_map(|old| old.version.cuboids()).filter(|it| it.origin == CuboidOrigin::Learned);
    let mut target_cuboids: Vec<CuboidPlan> = build.version.cuboids().collect();
    let missing_cuboids: Vec<_> =
        learned.filter(|cuboid| target_cuboids.iter().all(|own| own.order != cuboid.order)).collect();
    if missing_cuboids.is_empty() {
        return Ok(build);
    }
    target_cuboids.extend(missing_cuboids);
    job.transform_build(build, move |version, stopped| version.with_cuboids(&target_cuboids, stopped)).await
}

async fn read_workload(jobs: &JobManager, model: &Model) -> Result<Vec<WorkloadEntry>, PgError> {
    let patterns = jobs.query_log.flush().await?.list_scan_patterns(&model.name, MAX_PATTERNS).await?;
    Ok(patterns.iter().filter_map(|pattern| to_workload_entry(model, pattern)).collect())
}

/// `None` if it read a dimension that the cube no longer has.
fn to_workload_entry(model: &Model, ScanPattern { scan, times }: &ScanPattern) -> Option<WorkloadEntry> {
    let id = |name: &String| model.declared_ids().find(|&id| model.dimension(id).name == *name);
    let filters = scan.filtered.iter().zip(&scan.filtered_values).zip(&scan.filtered_ranges);
    let restrictions = filters.map(|((name, &values), &ranges)| {
        Some(DimensionRestriction { dimension: id(name)?, value_count: values as u32, range_count: ranges as u32 })
    });
    let (restrictions, dimensions) =
        (restrictions.collect::<Option<_>>()?, scan.dimensions.iter().map(id).collect::<Option<_>>()?);
    Some(WorkloadEntry { pattern: AccessPattern { restrictions, dimensions }, frequency: *times as u64 })
}

/// When a cube's log was last looked at, and the kinds of scan that it had been tuned to by then.
struct TuningState {
    checked_at: Instant,
    scan_patterns: Vec<(Vec<DimensionId>, Vec<DimensionId>)>,
}

/// Tunes each cube as often as its option says, if the kinds of scan that are frequent have changed.
pub async fn run_tuning_loop(jobs: Arc<JobManager>) {
    let mut tuning_states: HashMap<CubeId, TuningState> = HashMap::new();
    loop {
        tokio::time::sleep(TUNING_PERIOD).await;
        tuning_states.retain(|&id, _| jobs.registry.find_cube(id).is_ok());
        for cube in jobs.registry.list().iter().filter(|cube| cube.build.is_some() && cube.options.is_enabled) {
            let tuning_state = tuning_states
                .entry(cube.id)
                .or_insert_with(|| TuningState { checked_at: Instant::now(), scan_patterns: Vec::new() });
            if cube.options.optimize.as_ref().is_some_and(|every| tuning_state.checked_at.elapsed() >= every.duration) {
                if let Err(error) = tune_cube(&jobs, cube, tuning_state).await {
                    tracing::warn!(cube = cube.model().name, %error, "could not optimize a cube");
                }
                tuning_state.checked_at = Instant::now();
            }
        }
    }
}

async fn tune_cube(jobs: &Arc<JobManager>, cube: &Cube, tuning_state: &mut TuningState) -> Result<(), PgError> {
    let frequent =
        read_workload(jobs, cube.model()).await?.into_iter().filter(|it| it.frequency >= MIN_AUTO_TUNE_SCANS);
    let kind = |WorkloadEntry { pattern: usage, .. }| {
        (usage.dimensions.to_vec(), usage.restrictions.iter().map(|it| it.dimension).collect())
    };
    let mut scan_patterns: Vec<_> = frequent.map(kind).collect();
    scan_patterns.sort_unstable();
    // Writes may keep the cube busy for long, so this waits for its turn as a job that was asked for does.
    if scan_patterns != tuning_state.scan_patterns {
        let new_job = NewJob {
            task: Task::Tune,
            requested_by: None,
            gateway: Some(jobs.registry.cluster.id()),
            is_awaited: false,
            after_xid: None,
        };
        let id = jobs.registry.store()?.metastore.create_job(cube.id, &new_job).await?;
        let job = Job::new(jobs, id, cube.id, new_job.task, Default::default());
        job.run_once(drop, &Default::default()).await?;
        tuning_state.scan_patterns = scan_patterns;
    }
    Ok(())
}
