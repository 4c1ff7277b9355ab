//! Times the real gateway and PostgreSQL over the wire, in one run. Start it with `scripts/bench`.

mod catalogs;
mod events;
mod flights;
mod forwarding;
#[path = "../harness/mod.rs"]
pub mod harness;
mod live;
mod measure;
mod peers;
mod reads;
mod resources;
mod scans;
mod shapes;
mod ssb;
mod targets;
mod tpc;
mod views;
mod writers;
mod writes;

use std::time::Duration;

use clap::{Parser, ValueEnum};

use crate::harness::{Endpoint, start_private_server, workloads};
use crate::peers::PeerEngine;
use crate::ssb::SsbFixture;
use crate::targets::TargetTable;

/// Enough memory for PostgreSQL to hold scale 1 and to sort and hash without spilling.
const SETTINGS: [&str; 5] =
    ["shared_buffers = 2GB", "work_mem = 256MB", "max_wal_size = 4GB", "jit = off", "max_connections = 1100"];

#[derive(Parser)]
#[command(name = "scripts/bench")]
struct BenchOptions {
    /// What to measure [default: everything but `keep`].
    parts: Vec<Benchmark>,
    /// The size of the Star Schema Benchmark, in units of six million fact rows.
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Use the server that `keep` left running on this port.
    #[arg(long)]
    port: Option<u16>,
    /// How many times each fast query is timed.
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// For how many seconds each workload of `live`, `lossy` and `catalogs` runs.
    #[arg(long, default_value_t = 60)]
    seconds: u64,
    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, ValueEnum)]
enum Benchmark {
    /// The cube's build time, beside a binary COPY of its fact columns.
    Build,
    /// The 13 queries with fresh constants: the gateway beside PostgreSQL on summary tables.
    Queries,
    /// The same with 16 clients.
    Clients,
    /// The same while another table takes 500 commits a second.
    Commits,
    /// Query shapes that are seen for the first time.
    FirstSeen,
    /// Forwarded point queries and a large COPY, beside PgBouncer.
    Relay,
    /// A connection for each query.
    Connect,
    /// A quick query beside a build and beside large answers.
    Stalls,
    /// The same queries on PostgreSQL's raw tables, which also checks the gateway's answers.
    Raw,
    /// A role under a row policy beside an unrestricted one.
    Access,
    /// A hit in the result cache beside a direct `SELECT 1`.
    Cache,
    /// Refreshing one changed day.
    Refresh,
    /// Queries after 10 and after 1,000 small inserts.
    Batches,
    /// What change tracking costs a writer.
    Writers,
    /// Queries with pauses, under appends, scattered updates and deletes, and lookup changes.
    Live,
    /// The same while 10,000 rows a second are updated, for five times `--seconds`.
    Stream,
    /// The 13 queries from the base cuboid alone, beside DuckDB and chdb.
    Base,
    /// A million groups, distinct counts and a long IN list, beside DuckDB and chdb.
    Heavy,
    /// A cube with no CUBOID clause after OPTIMIZE CUBE, beside the tuned one.
    Optimize,
    /// Minima, maxima and distinct counts under appends, updates and deletes.
    Lossy,
    /// The memory that 1,000 idle clients take.
    Idle,
    /// The build, the queries, the memory and a restart at ten times the scale.
    Large,
    /// Superset's and Tableau's queries on the flights data.
    Flights,
    /// Queries by time on two million events, with a grain of an hour.
    Events,
    /// Hits among 200 cubes and 5,000 roles, beside ten unrelated DDL statements a second.
    Catalogs,
    /// A query through three nested views beside the same query on the tables.
    Views,
    /// The 22 queries of TPC-H: their routes, and their times beside PostgreSQL's.
    Tpch,
    /// The same for the 99 of TPC-DS.
    Tpcds,
    /// Load the data and keep the server running, for later runs with --port.
    Keep,
}

fn main() {
    let options = BenchOptions::parse();
    let is_selected = |benchmark: &Benchmark| {
        options.parts.contains(benchmark) || (options.parts.is_empty() && *benchmark != Benchmark::Keep)
    };
    let server = options.port.is_none().then(|| start_private_server(&SETTINGS));
    let port = options.port.or(server.as_ref().map(|server| server.port())).unwrap();
    println!("PostgreSQL {}", ensure_database(port, "postgres", |_| {}).connect().value("SHOW server_version"));
    let load_ssb = |scale: f64| ensure_database(port, &format!("ssb_{scale}"), |new| workloads::load_ssb(new, scale));
    let open_ssb = |scale: f64| SsbFixture::new(load_ssb(scale), scale, options.runs.into());

    let duration = Duration::from_secs(options.seconds);
    let (mut targets, mut ssb, mut engines) = (TargetTable::default(), None, None);
    for &benchmark in
        Benchmark::value_variants().iter().filter(|benchmark| is_selected(benchmark) && **benchmark < Benchmark::Large)
    {
        let ssb = ssb.get_or_insert_with(|| open_ssb(options.scale));
        if benchmark < Benchmark::Base {
            ssb.define_tuned_cube();
            ssb.create_summary_tables();
        }
        let load_engines = || PeerEngine::load_both(&load_ssb(options.scale));
        match benchmark {
            Benchmark::Build => resources::measure_build(ssb, &mut targets),
            Benchmark::Queries => reads::measure_queries(ssb, &mut targets),
            Benchmark::Clients => reads::measure_concurrent_clients(ssb, &mut targets),
            Benchmark::Commits => reads::measure_during_commits(ssb, &mut targets),
            Benchmark::FirstSeen => reads::measure_new_shapes(ssb, &mut targets),
            Benchmark::Relay => forwarding::measure_forwarding(ssb, &mut targets),
            Benchmark::Connect => forwarding::measure_connections(ssb, &mut targets),
            Benchmark::Stalls => resources::measure_stalls(ssb),
            Benchmark::Raw => reads::measure_raw_tables(ssb),
            Benchmark::Access => reads::measure_row_policy(ssb),
            Benchmark::Cache => reads::measure_result_cache(ssb),
            Benchmark::Refresh => writes::measure_refresh(ssb),
            Benchmark::Live => live::measure_workloads(ssb, duration, &mut targets),
            Benchmark::Stream => live::measure_write_stream(ssb, duration),
            Benchmark::Lossy => live::measure_lossy_measures(ssb, duration),
            Benchmark::Batches => writes::measure_after_inserts(ssb),
            Benchmark::Writers => writers::measure_tracking_overhead(ssb, &mut targets),
            Benchmark::Base => scans::measure_base_cuboid(ssb, engines.get_or_insert_with(load_engines), &mut targets),
            Benchmark::Heavy => scans::measure_large_scans(ssb, engines.get_or_insert_with(load_engines), &mut targets),
            Benchmark::Optimize => scans::measure_optimized_cube(ssb, &mut targets),
            Benchmark::Idle => resources::measure_idle_memory(ssb, &mut targets),
            Benchmark::Large
            | Benchmark::Flights
            | Benchmark::Events
            | Benchmark::Catalogs
            | Benchmark::Views
            | Benchmark::Tpch
            | Benchmark::Tpcds
            | Benchmark::Keep => {}
        }
    }
    drop(engines);
    ssb.into_iter().for_each(SsbFixture::close);
    if is_selected(&Benchmark::Large) {
        measure_large_scale(open_ssb(10.0 * options.scale), &mut targets);
    }
    if is_selected(&Benchmark::Flights) {
        flights::run(&ensure_database(port, "flights", workloads::load_flights));
    }
    if is_selected(&Benchmark::Events) {
        events::run(
            &ensure_database(port, "events", |new| workloads::load_events(new, events::ROW_COUNT)),
            &mut targets,
        );
    }
    if is_selected(&Benchmark::Catalogs) {
        catalogs::run(duration, &mut targets);
    }
    if is_selected(&Benchmark::Views) {
        views::run(options.runs.into(), &mut targets);
    }
    for (benchmark, workload) in [(Benchmark::Tpch, tpc::TPC_H), (Benchmark::Tpcds, tpc::TPC_DS)] {
        if is_selected(&benchmark) {
            workload.run(&ensure_database(port, workload.name, |new| workload.load(new)));
        }
    }
    targets.print();
    if is_selected(&Benchmark::Keep) {
        load_ssb(options.scale);
        println!("Loaded. Run scripts/bench --port {port} in another terminal; Ctrl-C removes the server.");
        loop {
            std::thread::park();
        }
    }
}

fn measure_large_scale(mut ssb: SsbFixture, targets: &mut TargetTable) {
    ssb.define_tuned_cube();
    ssb.create_summary_tables();
    resources::measure_build(&ssb, targets);
    reads::measure_queries(&ssb, targets);
    resources::measure_peak_memory(&ssb, targets);
    resources::measure_restart(&mut ssb, targets);
    ssb.close();
}

/// A database of the server, which is created and loaded if it is not there.
fn ensure_database(port: u16, name: &str, load: impl FnOnce(&Endpoint)) -> Endpoint {
    let endpoint = Endpoint { port, database: name.into() };
    let mut admin = Endpoint { port, database: "postgres".into() }.connect();
    if admin.run(&format!("SELECT FROM pg_database WHERE datname = '{name}'")).rows().is_empty() {
        println!("Loading {name}.");
        admin.run(&format!("CREATE DATABASE \"{name}\""));
        load(&endpoint);
        admin.run("CHECKPOINT");
    }
    endpoint
}
