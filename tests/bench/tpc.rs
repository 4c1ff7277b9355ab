//! TPC-H and TPC-DS with the cubes under `workloads/`. DuckDB's extensions generate the data and hold the queries.

use std::path::PathBuf;
use std::process::Command;

use crate::harness::workloads::{self, NamedQuery};
use crate::harness::{
    Batch, Client, Endpoint, Gateway, RowOrder, find_difference, install_dependency, resolve_repo_path, run_command,
};
use crate::measure::{geometric_mean, median, time_batch};

/// A query that takes longer directly is left out.
const TIMEOUT_SQL: &str = "SET statement_timeout = '10s'";
/// The first two runs through the gateway may still be finding the faster route.
const WARM_UP_RUN_COUNT: usize = 2;
const RUN_COUNT: usize = 3;

#[derive(Clone, Copy)]
pub struct TpcWorkload {
    pub name: &'static str,
    scale: f64,
}

pub const TPC_H: TpcWorkload = TpcWorkload { name: "tpch", scale: 0.2 };
pub const TPC_DS: TpcWorkload = TpcWorkload { name: "tpcds", scale: 0.2 };

struct QueryResult {
    number: u32,
    /// It reads no fact row if it has to, under `cubegate.pushdown = off`.
    is_covered: bool,
    /// It reads none by default.
    is_hit: bool,
    direct_ms: f64,
    first_ms: f64,
    repeated_ms: f64,
}

impl TpcWorkload {
    fn ensure_files(self) -> PathBuf {
        let directory = resolve_repo_path(&format!("target/{}_{}", self.name, self.scale));
        if !directory.join("queries.sql").exists() {
            install_dependency("tpc");
            std::fs::create_dir_all(&directory).unwrap();
            let mut python = Command::new(resolve_repo_path("target/python/tpc/bin/python"));
            python.arg(resolve_repo_path("tests/bench/tpc.py")).args([self.name, &self.scale.to_string()]);
            run_command(python.arg(&directory));
        }
        directory
    }

    pub fn load(self, database: &Endpoint) {
        database.run_psql(&["--file", self.ensure_files().join("load.sql").to_str().unwrap()]);
    }

    pub fn run(self, database: &Endpoint) {
        let gateway = Gateway::start(database);
        let (mut direct, mut proxied) = (database.connect(), gateway.connect());
        drop_cubes(&mut proxied);
        let build_ms =
            time_batch(&mut proxied, &Batch::new().query(workloads::read_file(&format!("{}/cubes.sql", self.name))));
        let fact_tables = proxied.run("SHOW CUBES").column("fact");
        println!("\n== {} at scale {} (the cubes were built in {:.0} s)", self.name, self.scale, build_ms / 1000.0);
        direct.run(TIMEOUT_SQL);
        proxied.run(&format!("{TIMEOUT_SQL}; SET cubegate.result_cache = off"));
        let queries =
            workloads::parse_queries(&std::fs::read_to_string(self.ensure_files().join("queries.sql")).unwrap());
        let results: Vec<_> =
            queries.iter().filter_map(|query| measure_query(&mut direct, &mut proxied, query, &fact_tables)).collect();
        for (half, remainder) in [("odd", 1), ("even", 0)] {
            print_summary(half, &results.iter().filter(|result| result.number % 2 == remainder).collect::<Vec<_>>());
        }
        drop_cubes(&mut proxied);
    }
}

fn drop_cubes(client: &mut Client) {
    for name in client.run("SHOW CUBES").column("name") {
        client.run(&format!("DROP CUBE {name}"));
    }
}

fn measure_query(
    direct: &mut Client,
    proxied: &mut Client,
    query: &NamedQuery,
    fact_tables: &[String],
) -> Option<QueryResult> {
    let (batch, expected) = (Batch::new().query(&query.sql), direct.query(&query.sql));
    if let Some(error) = expected.error() {
        println!("{:>3}: left out: {}", query.name, error.message());
        return None;
    }
    let first_ms = time_batch(proxied, &batch);
    (0..WARM_UP_RUN_COUNT).for_each(|_| drop(proxied.run(&query.sql)));
    let times: Vec<_> = (0..RUN_COUNT).map(|_| [time_batch(direct, &batch), time_batch(proxied, &batch)]).collect();
    let [direct_ms, repeated_ms] = [0, 1].map(|side| median(times.iter().map(|pair| pair[side])));
    let explanation = proxied.explain(&query.sql);
    let upstream_tables = explanation.lines().find(|line| line.starts_with("upstream tables")).unwrap_or_default();
    let reads_fact_table = fact_tables
        .iter()
        .any(|table| upstream_tables.contains(&format!("\"{}\"", table.trim_start_matches("public."))));

    proxied.run("SET cubegate.pushdown = off");
    let forced = proxied.query(&query.sql);
    proxied.run("RESET cubegate.pushdown");
    let is_covered = forced.error().is_none();
    let difference = find_difference(&expected, &forced, RowOrder::Any).filter(|_| is_covered);
    let route = explanation.lines().take(2).collect::<Vec<_>>().join("; ");
    println!("{:>3}: direct {direct_ms:7.1} ms, first {first_ms:7.1}, then {repeated_ms:7.1}; {route}", query.name);
    difference.iter().for_each(|difference| println!("     DIFFERS, perhaps in ties: {difference}"));
    let is_hit = explanation.starts_with("route: cube") && !reads_fact_table;
    Some(QueryResult { number: query.name.parse().unwrap(), is_covered, is_hit, direct_ms, first_ms, repeated_ms })
}

fn print_summary(half: &str, results: &[&QueryResult]) {
    let list =
        |test: fn(&QueryResult) -> bool| results.iter().filter(|it| test(it)).map(|it| it.number).collect::<Vec<_>>();
    let speedups: Vec<_> = results.iter().map(|it| it.direct_ms / it.repeated_ms).collect();
    println!(
        "{} {half} queries: {} covered, {} hits, {:.1}x as fast; over 1.2x and 2 ms: {:?} at first, {:?} then",
        results.len(),
        list(|it| it.is_covered).len(),
        list(|it| it.is_hit).len(),
        geometric_mean(&speedups),
        list(|it| it.first_ms > 1.2 * it.direct_ms + 2.0),
        list(|it| it.repeated_ms > 1.2 * it.direct_ms + 2.0),
    );
}
