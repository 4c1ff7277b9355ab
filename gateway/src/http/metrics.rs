//! Renders the metrics: the event counters, and the gauges, which are read at scrape time.

use std::sync::atomic::AtomicU64;

use cubegate_metastore::JobState;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::database::Database;
use crate::jobs::JobManager;
use crate::metrics::{CacheMetrics, JobMetrics, Labels};
use crate::registry::CubeState;
use crate::session::Gateway;

type GaugeFamily<L> = Family<L, Gauge<f64, AtomicU64>>;

/// In the OpenMetrics text format.
pub fn render_metrics(gateway: &Gateway) -> String {
    let (mut registry, database) = (Registry::with_prefix("cubegate"), &gateway.database);
    let memory = &database.registry.memory;
    database.query_log.metrics.register(&mut registry);
    let CacheMetrics { hits, misses } = &database.router.cache_metrics;
    registry.register("result_cache_hits", "Answers found in the result cache", hits.clone());
    registry.register("result_cache_misses", "Answers looked for in the result cache, and computed", misses.clone());
    for (name, help, value) in [
        ("sessions", "Client sessions", gateway.admission.session_count()),
        ("column_cache_bytes", "Decoded columns in memory", memory.cached_bytes()),
        ("reserved_bytes", "Memory held by dictionaries, builds and queries", memory.total_reserved_bytes()),
    ] {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    register_cube_metrics(&mut registry, database);
    register_job_metrics(&mut registry, &database.jobs);
    let mut out = String::new();
    text::encode(&mut out, &registry).expect("writing to a string cannot fail");
    out
}

fn register_cube_metrics(registry: &mut Registry, database: &Database) {
    let upstream_rows = Family::<Vec<(&str, String)>, Counter>::default();
    let [states, lags, segments, delta_rows] = [(); 4].map(|()| GaugeFamily::<Vec<(&str, String)>>::default());
    for state in &database.registry.get_last_states() {
        let cube = ("cube", state.model().name.clone());
        let with_state = |label: &str| vec![cube.clone(), ("state", label.to_owned())];
        states
            .get_or_create(&with_state(state.status_label(database.jobs.get_last_error(state.cube().id).is_some())))
            .set(1.0);
        let Some(build) = &state.cube().build else { continue };
        for label in ["ready", "stale"] {
            segments.get_or_create(&with_state(label)).set(0.0);
        }
        for segment in build.version.segments() {
            segments.get_or_create(&with_state(state.segment_status_label(segment))).inc();
        }
        delta_rows.get_or_create(&vec![cube.clone()]).set(state.changes().rows.change_count as f64);
        upstream_rows.get_or_create(&vec![cube.clone()]).inc_by(database.registry.count_upstream_rows(state.cube()));
        lags.get_or_create(&vec![cube]).set(if is_current(state) { 0.0 } else { build.age().as_secs_f64() });
    }
    registry.register("cube_state", "1 for the state that each cube is in", states);
    registry.register("cube_lag_seconds", "The age of a cube's build, or 0 if it is known to be current", lags);
    registry.register("cube_segments", "A cube's segments by state", segments);
    registry.register("cube_delta_rows", "The changed rows that are not in a cube's segments yet", delta_rows);
    registry.register("cube_upstream_rows", "The fact rows that have been read upstream for a cube", upstream_rows);
}

fn is_current(state: &CubeState) -> bool {
    state.cube().is_exact() && state.status_label(false) == "ready"
}

fn register_job_metrics(registry: &mut Registry, job_manager: &JobManager) {
    let jobs = GaugeFamily::<Labels<1>>::default();
    for state in [JobState::Waiting, JobState::Running] {
        jobs.get_or_create(&[("state", state.name())]).set(job_manager.count_in_state(state) as f64);
    }
    let JobMetrics { failures, ended } = &job_manager.metrics;
    registry.register("jobs", "Unfinished jobs by state", jobs);
    registry.register("jobs_ended", "Jobs by task and by how they ended", ended.clone());
    registry.register("job_failures", "Attempts of jobs that failed", failures.clone());
}
