//! The data sets, cubes and queries under `workloads/`.

use super::{Endpoint, install_dependency, resolve_repo_path, run_command};

pub struct NamedQuery {
    pub name: String,
    pub sql: String,
}

/// The text of a file, such as `ssb/cube.sql`.
pub fn read_file(file: &str) -> String {
    std::fs::read_to_string(resolve_repo_path("workloads").join(file)).unwrap()
}

/// The queries of a file, each of which follows a `-- name:` line.
pub fn read_queries(file: &str) -> Vec<NamedQuery> {
    parse_queries(&read_file(file))
}

pub fn parse_queries(text: &str) -> Vec<NamedQuery> {
    let named = |block: &str| {
        let (name, sql) = block.split_once('\n').unwrap();
        NamedQuery { name: name.trim().into(), sql: sql.trim().trim_end_matches(';').into() }
    };
    text.split("-- name:").skip(1).map(named).collect()
}

/// Scale 1 has six million fact rows.
pub fn load_ssb(database: &Endpoint, scale: f64) {
    let script = resolve_repo_path("workloads/ssb/load.sql");
    database.run_psql(&[&format!("--set=scale={scale}"), "--file", script.to_str().unwrap()]);
}

pub fn load_flights(database: &Endpoint) {
    install_dependency("flights");
    let mut psql = database.create_command("psql");
    psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file"]).arg(resolve_repo_path("workloads/flights/load.sql"));
    run_command(psql.current_dir(resolve_repo_path("target/flights")));
}

/// Ninety days of events, up to now.
pub fn load_events(database: &Endpoint, row_count: u64) {
    let script = resolve_repo_path("workloads/events/load.sql");
    database.run_psql(&[&format!("--set=rows={row_count}"), "--file", script.to_str().unwrap()]);
}

/// The queries of the event workload that group or filter by time.
pub fn read_event_time_queries() -> Vec<NamedQuery> {
    read_queries("events/queries.sql").into_iter().filter(|query| query.sql.contains("created_at")).collect()
}
