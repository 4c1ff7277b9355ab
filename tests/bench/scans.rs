//! Queries that scan many rows of a cuboid, compared with DuckDB and chdb on the raw tables.

use cubegate::cli::temp_postgres::SUPERUSER;
use fastrand::Rng;

use crate::harness::{Batch, workloads};
use crate::measure::{Protocol, geometric_mean, median, print_table, time_and_count_rows, time_batch, time_each_query};
use crate::peers::PeerEngine;
use crate::reads::{RAW_RUN_COUNT, time_cube_queries};
use crate::shapes::{QUERY_TEMPLATES, QueryTemplate};
use crate::ssb::{SsbFixture, wait_for_rollups};
use crate::targets::TargetTable;

const SCAN_RUN_COUNT: usize = 15;

const CUSTOMERS_CUBE: &str = "
    CREATE CUBE ssb FROM lineorder JOIN dates ON lo_orderdate = d_datekey JOIN supplier ON lo_suppkey = s_suppkey
    DIMENSIONS (d_year, d_yearmonthnum, s_region, s_nation, lo_custkey)
    MEASURES (sum(lo_revenue), count(DISTINCT lo_partkey), count(DISTINCT lo_orderkey))
    PARTITION BY lo_orderdate";

const DATE_JOIN: &str = "lineorder JOIN dates ON lo_orderdate = d_datekey";

/// The cube's only other cuboid is of no use to any query.
fn define_base_cube(ssb: &mut SsbFixture) {
    ssb.define_cube(&format!(
        "{} CUBOID (d_year)",
        workloads::read_file("ssb/cube.sql").trim_end().trim_end_matches(';')
    ));
}

pub fn measure_base_cuboid(ssb: &mut SsbFixture, engines: &mut [PeerEngine; 2], targets: &mut TargetTable) {
    define_base_cube(ssb);
    let [duckdb, chdb] = engines.each_mut().map(|engine| {
        let mut rng = Rng::with_seed(1);
        QUERY_TEMPLATES.map(|template| {
            median((0..SCAN_RUN_COUNT).map(|_| engine.run(&template.instantiate(&template.raw_sql(), &mut rng)).0))
        })
    });
    let cube = time_each_query(
        &mut ssb.connect_cube_only(SUPERUSER),
        QueryTemplate::raw_sql,
        Protocol::Simple,
        SCAN_RUN_COUNT,
    );
    let columns = [("DuckDB", &duckdb[..]), ("chdb", &chdb), ("cubegate", &cube)];
    print_table("The base cuboid alone", &QUERY_TEMPLATES.map(|template| template.name), &columns);
    let peer = (&*format!("chdb: {:.1} ms; DuckDB", geometric_mean(&chdb)), geometric_mean(&duckdb));
    targets.add_min_speedup("SSB from the base cuboid alone", geometric_mean(&cube), peer, 2.0);
}

pub fn measure_large_scans(ssb: &mut SsbFixture, engines: &mut [PeerEngine; 2], targets: &mut TargetTable) {
    define_base_cube(ssb);
    compare_with_peers(ssb, engines, targets, "A result of 1.2 million groups", |_| format_million_groups_query());
    ssb.define_cube(CUSTOMERS_CUBE);
    compare_with_peers(ssb, engines, targets, "Distinct parts by year and nation", |_| {
        format!(
            "SELECT d_year, s_nation, count(DISTINCT lo_partkey) FROM {DATE_JOIN} JOIN supplier ON lo_suppkey = s_suppkey
             GROUP BY d_year, s_nation"
        )
    });
    compare_with_peers(ssb, engines, targets, "Distinct orders in a year of 0.9 million rows", |rng| {
        format!("SELECT count(DISTINCT lo_orderkey) FROM {DATE_JOIN} WHERE d_year = {}", rng.u32(1992..=1997))
    });
    let customers = ssb.direct.connect().value("SELECT count(*) FROM customer").parse().unwrap();
    compare_with_peers(ssb, engines, targets, "An `IN` list of 10,000 customers", |rng| {
        let keys: Vec<_> = (0..10_000).map(|_| rng.u32(1..=customers).to_string()).collect();
        format!(
            "SELECT d_year, sum(lo_revenue) FROM {DATE_JOIN} WHERE lo_custkey IN ({}) GROUP BY d_year",
            keys.join(", ")
        )
    });
}

pub fn format_million_groups_query() -> String {
    "SELECT c_city, s_region, p_brand1, sum(lo_revenue) FROM lineorder, customer, supplier, part
     WHERE lo_custkey = c_custkey AND lo_suppkey = s_suppkey AND lo_partkey = p_partkey
     GROUP BY c_city, s_region, p_brand1"
        .to_owned()
}

/// Times the same statements everywhere. All must give the same number of rows.
fn compare_with_peers(
    ssb: &SsbFixture,
    engines: &mut [PeerEngine; 2],
    targets: &mut TargetTable,
    label: &str,
    generate_sql: impl Fn(&mut Rng) -> String,
) {
    let measure = |run_count: usize, run: &mut dyn FnMut(&str) -> (f64, usize)| {
        let mut rng = Rng::with_seed(1);
        let (times, row_counts): (Vec<_>, Vec<_>) = (0..run_count).map(|_| run(&generate_sql(&mut rng))).unzip();
        (median(times), row_counts[0])
    };
    let [duckdb, chdb] = engines.each_mut().map(|engine| measure(RAW_RUN_COUNT, &mut |sql| engine.run(sql)));
    let [direct, cube] = [(ssb.direct.connect(), 1), (ssb.connect_cube_only(SUPERUSER), SCAN_RUN_COUNT)].map(
        |(mut client, run_count)| {
            measure(run_count, &mut |sql| time_and_count_rows(&mut client, &Batch::new().query(sql)))
        },
    );
    assert_eq!([duckdb.1, chdb.1, cube.1], [direct.1; 3], "{label}");
    let peers = format!("PostgreSQL: {:.0} ms; chdb: {:.1} ms; DuckDB", direct.0, chdb.0);
    targets.add_min_speedup(label, cube.0, (&peers, duckdb.0), 2.0);
}

/// The cube with no `CUBOID` clause, once it has been fitted to the queries with their standard constants.
pub fn measure_optimized_cube(ssb: &mut SsbFixture, targets: &mut TargetTable) {
    ssb.define_tuned_cube();
    let tuned = time_cube_queries(ssb, SUPERUSER, Protocol::Simple);
    ssb.define_cube(&workloads::read_file("ssb/cube.sql"));
    let mut admin = ssb.gateway.connect();
    for _ in 0..3 {
        workloads::read_queries("ssb/queries.sql").iter().for_each(|query| drop(admin.run(&query.sql)));
    }
    let elapsed_ms = time_batch(&mut admin, &Batch::new().query("OPTIMIZE CUBE ssb"));
    wait_for_rollups(elapsed_ms);
    let optimized = time_cube_queries(ssb, SUPERUSER, Protocol::Simple);
    let columns = [("cube-tuned.sql", &tuned[..]), ("optimized", &optimized)];
    print_table(
        &format!("After OPTIMIZE CUBE ({:.1} s)", elapsed_ms / 1000.0),
        &QUERY_TEMPLATES.map(|template| template.name),
        &columns,
    );
    let peer = ("`cube-tuned.sql`", geometric_mean(&tuned));
    targets.add_max_slowdown("SSB on `cube.sql` after `OPTIMIZE CUBE`", geometric_mean(&optimized), peer, 1.25);
    let megabytes = |bytes: String| (bytes.parse::<f64>().unwrap() / f64::from(1 << 20)).round();
    let files = megabytes(ssb.direct.connect().value("SELECT sum(bytes) FROM cubegate.cuboid_file"));
    let table = megabytes(admin.value("SELECT pg_table_size('lineorder')"));
    targets.add_upper_limit("Its files, against the size of the fact table", "MB", files, table);
}
