//! Builds on a real Spark cluster. Start them with `scripts/spark`, which runs one at a time.

#[path = "../engines/checks.rs"]
mod checks;
mod cluster;
#[path = "../harness/mod.rs"]
pub mod harness;

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::checks::run_and_collect_stages;
use crate::cluster::SparkCluster;
use crate::harness::sales::{self, ALL_MEASURES_QUERY, BLOCKING_FUNCTION, SalesFixture};
use crate::harness::{Batch, Database, start_private_server, wait_until};

static CLUSTER: LazyLock<SparkCluster> = LazyLock::new(SparkCluster::start);

#[test]
fn the_star_schema_benchmark() {
    CLUSTER.create_engine().assert_builds_ssb();
}

#[test]
fn flights() {
    CLUSTER.create_engine().assert_builds_flights();
}

#[test]
fn every_measure() {
    CLUSTER.create_engine().assert_builds_every_measure();
}

#[test]
fn edge_case_values() {
    CLUSTER.create_engine().assert_builds_edge_cases();
}

#[test]
fn overflowing_sums() {
    CLUSTER.create_engine().assert_forwards_overflowing_sums();
}

#[test]
fn the_slices_of_a_partitioned_table_hold_each_row_once() {
    let setup = "CREATE TABLE f (n int, k int) PARTITION BY RANGE (n);
        CREATE TABLE early PARTITION OF f FOR VALUES FROM (0) TO (20000); CREATE TABLE late PARTITION OF f DEFAULT;
        INSERT INTO f SELECT n, n % 7 FROM generate_series(1, 120000) n";
    let fixture = CLUSTER.create_engine().create_fixture(Database::on_shared_server(), setup);
    let mut pair = fixture.connect_pair();
    pair.gateway.run("CREATE CUBE c FROM f DIMENSIONS (k) MEASURES (sum(n)) WITH (engine = 'spark')");
    pair.assert_cube_hit("SELECT k, count(*), sum(n) FROM f GROUP BY k");
}

fn format_blocking_spark_cube() -> String {
    format!("{} WITH (engine = 'spark')", sales::format_blocking_cube())
}

fn list_descendant_pids(pid: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    children
        .split_whitespace()
        .flat_map(|child| list_descendant_pids(child).into_iter().chain([child.to_owned()]))
        .collect()
}

#[test]
fn workers_read_the_builds_snapshot_with_a_password_that_shows_nowhere() {
    let (db, password) = (Database::on(&start_private_server(&[])), "hush-4f1c9e");
    db.connect().run("CREATE ROLE scram_login");
    let role = db.create_role(
        "service",
        &format!("BYPASSRLS CREATEROLE PASSWORD '{password}' IN ROLE scram_login, managed_service"),
    );
    let mut engine = CLUSTER.create_engine();
    engine.flags.push(format!("--upstream={}", db.url_as(&format!("{role}:{password}"))));
    let mut sales = SalesFixture::from_fixture(
        engine.create_fixture(db, &format!("{BLOCKING_FUNCTION} {}", sales::format_setup_sql())),
    );

    let build_lock = sales.block_builds();
    let mut builder = sales.fixture.gateway.connect();
    builder.send(&Batch::new().query(format_blocking_spark_cube()));
    wait_until("Spark is starting", || sales.show_column("JOBS", "stage") == [engine.stage]);
    sales.run_direct("INSERT INTO sales VALUES (5000, '2024-01-09', 1, 5)");
    sales.wait_for_blocked_build();
    let readers =
        "SELECT string_agg(DISTINCT usename, ',') FROM pg_stat_activity WHERE application_name = 'cubegate spark'";
    assert_eq!(sales.pair.direct.value(readers), role);
    let launched = list_descendant_pids(&sales.fixture.gateway.pid().to_string());
    assert!(launched.len() >= 3, "a watchdog, spark-submit and the driver");
    let commands = launched.iter().map(|pid| PathBuf::from(format!("/proc/{pid}/cmdline")));
    let plans = fs::read_dir(CLUSTER.work_dir()).unwrap().map(|directory| directory.unwrap().path().join("plan.json"));
    for file in commands.chain(plans) {
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap_or_default()).contains(password), "{file:?}");
    }
    drop(build_lock);
    assert_eq!(builder.read_until(b'Z').error(), None);
    assert_eq!(sales.show_column("JOBS", "rows").last().unwrap(), "1201");

    assert!(!run_and_collect_stages(&mut sales.pair.gateway, "REFRESH CUBE c").contains(engine.stage));
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    assert!(!sales.fixture.gateway.read_log().contains(password));
    CLUSTER.wait_for_cleanup();
}

#[test]
fn neither_a_cancel_nor_a_gateway_crash_leaves_an_application() {
    let mut sales =
        SalesFixture::from_fixture(CLUSTER.create_engine().create_fixture(
            Database::on_shared_server(),
            &format!("{BLOCKING_FUNCTION} {}", sales::format_setup_sql()),
        ));
    let _build_lock = sales.block_builds();
    let mut builder = sales.fixture.gateway.connect();
    builder.send(&Batch::new().query(format_blocking_spark_cube()));
    sales.wait_for_blocked_build();
    let job = sales.show_column("JOBS", "job").remove(0);
    sales.run_on_gateway(&format!("CANCEL JOB {job}"));
    assert_eq!(builder.read_until(b'Z').error().unwrap().get('C'), "57014");
    CLUSTER.wait_for_cleanup();

    sales.run_on_gateway(&format!("{} NOWAIT", format_blocking_spark_cube()));
    wait_until("an application runs", || CLUSTER.fetch_status()["activeapps"][0]["name"] == "cubegate c");
    sales.fixture.gateway.kill();
    CLUSTER.wait_for_cleanup();
}

#[test]
fn a_view_is_read_by_ranges_and_the_warehouses_error_fails_the_job_until_it_is_retried() {
    let setup = "CREATE TABLE t AS SELECT n, n % 50 AS k FROM generate_series(1, 500) n; CREATE VIEW f AS TABLE t";
    let mut sales =
        SalesFixture::from_fixture(CLUSTER.create_engine().create_fixture(Database::on_shared_server(), setup));
    sales.run_on_gateway(
        "CREATE CUBE c FROM f DIMENSIONS (k) MEASURES (sum(900 / n)) PARTITION BY n WITH (freshness = 'manual', engine = 'native')",
    );
    sales.run_on_gateway("ALTER CUBE c SET (engine = 'spark')");
    sales.run_direct("INSERT INTO t VALUES (0, 0)");
    let error = sales.pair.gateway.assert_fails("REFRESH CUBE c FULL");
    assert!(error.message().contains("division by zero"), "{}", error.text());
    sales.run_direct("UPDATE t SET n = -1 WHERE n = 0");
    let job = sales.show_column("JOBS", "job").remove(0);
    sales.run_on_gateway(&format!("RETRY JOB {job}"));
    wait_until("the retry has published", || sales.pair.gateway.value("SELECT count(*) FROM f") == "501");
    sales.pair.assert_cube_hit("SELECT k, sum(900 / n) FROM f GROUP BY k");
    CLUSTER.wait_for_cleanup();
}
