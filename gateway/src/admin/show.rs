//! `SHOW CUBES`, `SHOW CUBOIDS`, `SHOW SEGMENTS`, `SHOW JOBS`, `SHOW GATEWAYS` and `SHOW CREATE CUBE`.

use cubegate_engine::model::manifest::{CuboidFile, CuboidId, Segment};
use cubegate_engine::model::partition::{self, PartitionRange};
use cubegate_engine::value::Type::{self, Bool, Float8, Int8, Text};
use cubegate_engine::value::{EPOCH_SECONDS, Value};
use cubegate_metastore::{ClusterMember, CubeUsage, CuboidUsage, JobRecord, Metastore};

use super::AdminContext;
use super::Caller;
use super::operations::find_cube;
use super::show_queries::compute_hit_rate;
use crate::ddl::ShowTarget;
use crate::ddl::definition::ParsedDefinition;
use crate::error::PgError;
use crate::jobs::JobManager;
use crate::postgres::catalog::options;
use crate::query_log::QueryLog;
use crate::registry::cube::LoadedBuild;
use crate::registry::{CubeRegistry, CubeState};

pub type Row = Vec<Value>;

#[rustfmt::skip]
pub fn get_result_columns(target: ShowTarget) -> &'static [(&'static str, Type)] {
    match target {
        ShowTarget::Cubes => &[
            ("name", Text), ("fact", Text), ("state", Text), ("freshness", Text), ("built_at", Text),
            ("segments", Int8), ("fact_rows", Int8), ("bytes", Int8), ("hits", Int8), ("hit_rate", Float8),
            ("reason", Text), ("delta_rows", Int8), ("upstream_rows", Int8),
        ],
        ShowTarget::Cuboids => &[
            ("cube", Text), ("cuboid", Int8), ("dimensions", Text), ("rows", Int8), ("bytes", Int8), ("hits", Int8),
            ("origin", Text),
        ],
        ShowTarget::Segments => &[
            ("cube", Text), ("segment", Int8), ("low", Text), ("high", Text), ("nulls", Bool), ("state", Text),
            ("fact_rows", Int8), ("bytes", Int8),
        ],
        ShowTarget::Jobs => &[
            ("job", Int8), ("cube", Text), ("task", Text), ("state", Text), ("stage", Text), ("rows", Int8),
            ("expected_rows", Int8), ("waiting_for", Text), ("attempts", Int8), ("error", Text),
            ("requested_by", Text), ("created_at", Text), ("finished_at", Text), ("gateway", Int8),
        ],
        ShowTarget::Gateways => &[("gateway", Int8), ("role", Text), ("address", Text), ("store", Text), ("is_this", Bool)],
    }
}

pub fn format_definition(registry: &CubeRegistry, name: &str) -> Result<String, PgError> {
    let cube = find_cube(registry, name)?;
    Ok(ParsedDefinition::from_model(cube.model(), options::to_settings(&cube.options)).to_string())
}

pub async fn list_rows(
    AdminContext { registry, jobs, query_log, .. }: AdminContext<'_>,
    caller: &Caller,
    target: ShowTarget,
    cube_filter: Option<&str>,
) -> Result<Vec<Row>, PgError> {
    cube_filter.map(|name| find_cube(registry, name)).transpose()?;
    let observed = registry.observe_all().await;
    let mut states: Vec<&CubeState> =
        observed.iter().filter(|state| cube_filter.is_none_or(|name| name == state.model().name)).collect();
    // A successor shows only by its job.
    states.retain(|state| target == ShowTarget::Jobs || state.cube().replaces.is_none());
    states.sort_by_key(|state| &state.model().name);
    let build = states.iter().filter_map(|&state| Some((state, state.cube().build.as_ref()?)));
    Ok(match target {
        ShowTarget::Cubes => {
            let usage =
                if caller.is_admin { try_read_query_log(query_log, Metastore::list_cube_usage).await } else { None };
            states.iter().map(|state| build_cube_row(jobs, state, caller.is_admin, usage.as_deref())).collect()
        }
        ShowTarget::Cuboids => {
            let usage = try_read_query_log(query_log, Metastore::list_cuboid_usage).await;
            build.flat_map(|(_, build)| build_cuboid_rows(build, usage.as_deref())).collect()
        }
        ShowTarget::Segments => build.flat_map(|(state, build)| build_segment_rows(state, build)).collect(),
        ShowTarget::Gateways => {
            let row = |ClusterMember { id, role, address, store, .. }| {
                vec![
                    Value::Int(id.0),
                    to_text_value(role),
                    to_text_value(address),
                    to_text_value(store),
                    Value::Bool(id == registry.cluster.id()),
                ]
            };
            registry.store()?.metastore.list_members().await?.into_iter().map(row).collect()
        }
        ShowTarget::Jobs => {
            let row = |job: JobRecord| {
                Some(build_job_row(jobs, states.iter().find(|state| state.cube().id == job.cube)?, job))
            };
            registry.store()?.metastore.list_jobs().await?.into_iter().filter_map(row).collect()
        }
    })
}

/// A figure from the query log. The cubes can be listed without it while the metastore is down.
async fn try_read_query_log<'a, T, F>(query_log: &'a QueryLog, read: impl FnOnce(&'a Metastore) -> F) -> Option<T>
where
    F: Future<Output = Result<T, cubegate_metastore::Error>>,
{
    read(query_log.flush().await.ok()?).await.ok()
}

fn build_cube_row(jobs: &JobManager, state: &CubeState, is_admin: bool, usage: Option<&[CubeUsage]>) -> Row {
    let (cube, fact) = (state.cube(), &state.model().tables[0]);
    let failure = jobs.get_last_error(cube.id);
    let status_label = state.status_label(failure.is_some());
    // An error may quote a value.
    let reason = failure.filter(|_| is_admin).or_else(|| {
        state.get_usable_build().err().map(|unavailable_reason| state.explain_unavailable(unavailable_reason).reason)
    });
    let build = cube.build.as_ref().filter(|_| is_admin);
    let build_statistic = |of: fn(&LoadedBuild) -> Value| build.map_or(Value::Null, of);
    let own = usage.into_iter().flatten().find(|it| it.cube_name == cube.model().name);
    let (hits, misses) = own.map_or((0, 0), |own| (own.hits, own.misses));
    vec![
        to_text_value(&cube.model().name),
        to_text_value(format!("{}.{}", fact.schema, fact.name)),
        to_text_value(status_label),
        to_text_value(cube.options.freshness.to_string()),
        build_statistic(|build| {
            to_timestamp_value(
                build
                    .source_snapshot
                    .snapshot_at
                    .duration_since(std::time::UNIX_EPOCH)
                    .unwrap_or_default()
                    .as_secs_f64(),
            )
        }),
        build_statistic(|build| to_count_value(build.version.segments().count() as u64)),
        build_statistic(|build| to_count_value(build.row_count())),
        build_statistic(|build| to_count_value(build.version.to_manifest().files().map(|file| file.size_bytes).sum())),
        usage.map_or(Value::Null, |_| Value::Int(hits)),
        compute_hit_rate(hits, misses),
        to_optional_text(reason),
        build.map_or(Value::Null, |_| to_count_value(state.changes().rows.change_count)),
        build.map_or(Value::Null, |_| to_count_value(jobs.registry.count_upstream_rows(cube))),
    ]
}

fn build_cuboid_rows(build: &LoadedBuild, usage: Option<&[CuboidUsage]>) -> Vec<Row> {
    let (model, manifest) = (build.version.model(), build.version.to_manifest());
    let rows = manifest.cuboids.iter().zip(0..).map(|(cuboid, position)| {
        let names = model.collect_dimension_names(&cuboid.order);
        let hits = |usage: &[CuboidUsage]| {
            usage.iter().find(|it| it.cube_name == model.name && it.cuboid == names).map_or(0, |own| own.hits)
        };
        let total = |of: fn(&CuboidFile) -> u64| {
            let files = manifest.segments.iter().flat_map(|segment| &segment.files);
            to_count_value(files.filter(|file| file.cuboid == CuboidId(position)).map(of).sum())
        };
        vec![
            to_text_value(&model.name),
            to_count_value(position.into()),
            to_text_value(names.join(", ")),
            total(|file| file.row_count),
            total(|file| file.file.size_bytes),
            usage.map(hits).map_or(Value::Null, Value::Int),
            to_text_value(cuboid.origin.name()),
        ]
    });
    rows.collect()
}

fn build_segment_rows(state: &CubeState, build: &LoadedBuild) -> Vec<Row> {
    let model = state.model();
    let row = |id, range: PartitionRange, status_label, rows, bytes| {
        let bound = |position| match &model.partition {
            Some(column) if range.has_positions() && position != i64::MIN && position != i64::MAX => {
                to_text_value(partition::position_to_value(position, column.ty).to_portable_text(column.ty))
            }
            _ => Value::Null,
        };
        vec![
            to_text_value(&model.name),
            id,
            bound(range.low),
            bound(range.high),
            Value::Bool(range.includes_null),
            to_text_value(status_label),
            to_count_value(rows),
            to_count_value(bytes),
        ]
    };
    let expired = build.expired_range().map(|range| row(Value::Null, range, "expired", build.expired_rows, 0));
    let mut segments: Vec<&Segment> = build.version.segments().collect();
    segments.sort_by_key(|segment| segment.range.low);
    let stored = segments.into_iter().map(|segment| {
        let status_label = state.segment_status_label(segment);
        row(
            Value::Int(segment.id.0),
            segment.range,
            status_label,
            segment.row_count,
            segment.files.iter().map(|it| it.file.size_bytes).sum(),
        )
    });
    expired.into_iter().chain(stored).collect()
}

fn build_job_row(jobs: &JobManager, state: &CubeState, job: JobRecord) -> Row {
    let status = jobs.get_status(job.id).filter(|_| !job.status.state.is_final()).unwrap_or(job.status);
    vec![
        Value::Int(job.id.0),
        to_text_value(&state.model().name),
        to_text_value(job.task.name()),
        to_text_value(status.state.name()),
        to_optional_text(status.stage),
        Value::Int(status.rows_read),
        status.rows_expected.map_or(Value::Null, Value::Int),
        to_optional_text(status.waiting_for),
        Value::Int(status.attempts.into()),
        to_optional_text(status.error),
        to_optional_text(job.requested_by),
        to_timestamp_value(job.created_at),
        job.finished_at.map_or(Value::Null, to_timestamp_value),
        job.gateway.map_or(Value::Null, |gateway| Value::Int(gateway.0)),
    ]
}

pub fn to_text_value(text: impl AsRef<str>) -> Value {
    Value::Text(text.as_ref().into())
}

pub fn to_optional_text(value: Option<String>) -> Value {
    value.map_or(Value::Null, to_text_value)
}

fn to_count_value(count: u64) -> Value {
    Value::Int(count as i64)
}

/// Seconds since 1970, to the millisecond and in UTC.
pub fn to_timestamp_value(seconds: f64) -> Value {
    to_text_value(
        Value::Timestamp(((seconds - EPOCH_SECONDS as f64) * 1e3) as i64 * 1000).to_portable_text(Type::Timestamptz),
    )
}
