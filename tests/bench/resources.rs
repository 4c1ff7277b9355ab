//! The gateway's build time, startup time and memory use, and the latency that heavy work adds to a short query.

use std::time::{Duration, Instant};

use cubegate::cli::temp_postgres::SUPERUSER;
use fastrand::Rng;

use crate::harness::{Batch, Client, run_with_background};
use crate::measure::{percentile, time_batch};
use crate::scans::format_million_groups_query;
use crate::shapes::QUERY_TEMPLATES;
use crate::ssb::{MEMORY_LIMIT_MB, SsbFixture};
use crate::targets::TargetTable;

const COPY_FACT_COLUMNS: &str = "COPY lineorder (lo_orderdate, lo_custkey, lo_suppkey, lo_partkey, lo_discount,
    lo_quantity, lo_revenue, lo_extendedprice, lo_supplycost) TO STDOUT (FORMAT binary)";

fn to_megabytes(bytes: u64) -> f64 {
    (bytes >> 20) as f64
}

/// One of the queries, by its position.
fn build_query_batch(index: usize) -> Batch {
    let template = QUERY_TEMPLATES[index % QUERY_TEMPLATES.len()];
    Batch::new().query(template.instantiate(&template.raw_sql(), &mut Rng::with_seed(index as u64)))
}

pub fn measure_build(ssb: &SsbFixture, targets: &mut TargetTable) {
    let copy = time_batch(&mut ssb.direct.connect(), &Batch::new().query(COPY_FACT_COLUMNS));
    let label = format!("Building `cube-tuned.sql`, scale {}", ssb.scale);
    targets.add_max_slowdown(&label, ssb.build_time_ms, ("binary `COPY` of its columns", copy), 2.0);
}

pub fn measure_peak_memory(ssb: &SsbFixture, targets: &mut TargetTable) {
    let label = format!("Peak memory, building and serving scale {}", ssb.scale);
    targets.add_upper_limit(&label, "MB", to_megabytes(ssb.gateway.read_peak_memory()), MEMORY_LIMIT_MB);
}

pub fn measure_restart(ssb: &mut SsbFixture, targets: &mut TargetTable) {
    ssb.gateway.kill();
    let start = Instant::now();
    ssb.gateway.restart();
    ssb.connect_cube_only(SUPERUSER).count_rows(&build_query_batch(0));
    let label = format!("Restart to the first cube answer, scale {}", ssb.scale);
    targets.add_upper_limit(&label, "ms", start.elapsed().as_millis() as f64, 1000.0);
}

/// Each client has had one answer from the cube.
pub fn measure_idle_memory(ssb: &mut SsbFixture, targets: &mut TargetTable) {
    // A new process has no freed memory to give the clients.
    ssb.define_cube("CREATE CUBE ssb FROM lineorder DIMENSIONS (lo_discount) MEASURES (sum(lo_revenue))");
    ssb.gateway.restart();
    let before = ssb.gateway.read_resident_memory();
    let open = |_| {
        let mut client = ssb.connect_cube_only(SUPERUSER);
        client.run("SELECT lo_discount, sum(lo_revenue) FROM lineorder GROUP BY 1");
        client
    };
    let clients: Vec<Client> = (0..1000).map(open).collect();
    targets.add_upper_limit(
        "Memory for 1,000 idle clients",
        "MB",
        to_megabytes(ssb.gateway.read_resident_memory() - before),
        50.0,
    );
    drop(clients);
    ssb.gateway.restart();
}

pub fn measure_stalls(ssb: &SsbFixture) {
    println!("\n== A query every millisecond, beside heavy work");
    for (name, sql) in
        [("a full refresh", "REFRESH CUBE ssb FULL".into()), ("million-row answers", format_million_groups_query())]
    {
        let (mut heavy, mut light, batch) =
            (ssb.connect_cube_only(SUPERUSER), ssb.connect_cube_only(SUPERUSER), build_query_batch(0));
        let sleep_and_query = |_| {
            std::thread::sleep(Duration::from_millis(1));
            time_batch(&mut light, &batch)
        };
        let times: Vec<_> = run_with_background(
            || _ = heavy.count_rows(&Batch::new().query(&sql)),
            || (0..2000).map(sleep_and_query).collect(),
        );
        let [median, p99, worst] = [0.5, 0.99, 1.0].map(|fraction| percentile(times.iter().copied(), fraction));
        println!("beside {name}: median {median:.2} ms, p99 {p99:.2} ms, worst {worst:.2} ms");
    }
}
