//! Builds inside the warehouse, and the choice of an engine. `scripts/spark` runs the same checks on Spark.

mod checks;

use self::checks::{BuildEngine, run_and_collect_stages};
use crate::harness::sales::{self, ALL_MEASURES_QUERY, SalesFixture};
use crate::harness::{Database, Fixture, Gateway};

const WAREHOUSE_ENGINE: BuildEngine =
    BuildEngine { name: "warehouse", stage: "aggregating in the warehouse", flags: Vec::new() };

#[test]
fn the_warehouse_builds_the_star_schema_benchmark() {
    WAREHOUSE_ENGINE.assert_builds_ssb();
}

#[test]
fn the_warehouse_builds_flights() {
    WAREHOUSE_ENGINE.assert_builds_flights();
}

#[test]
fn the_warehouse_builds_every_measure() {
    WAREHOUSE_ENGINE.assert_builds_every_measure();
}

#[test]
fn the_warehouse_builds_edge_case_values() {
    WAREHOUSE_ENGINE.assert_builds_edge_cases();
}

#[test]
fn a_sum_that_overflows_in_the_warehouse_does_not_fail_the_build() {
    WAREHOUSE_ENGINE.assert_forwards_overflowing_sums();
}

#[test]
fn a_refresh_in_the_warehouse_keeps_each_row_in_its_segment() {
    let cube = format!("{} WITH (engine = ' Warehouse')", sales::CUBE.replace("s.day, d.month", "d.month"));
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), &sales::format_setup_sql(), &cube);
    sales.restart_gateway();
    sales.wait_for_state("ready");
    assert!(sales.pair.gateway.value("SHOW CREATE CUBE c").contains("engine = 'warehouse'"));
    for sql in [
        "INSERT INTO sales VALUES (1, '2024-01-09', 1, 5), (2, '2024-01-20', 1, 5), (3, NULL, 99, 1), (4, '2024-06-01', 1, 1)",
        "DELETE FROM sales WHERE day = '2024-01-20'",
    ] {
        sales.write_and_refresh(sql);
        let rows: u64 =
            sales.show_column("SEGMENTS", "fact_rows").iter().map(|rows| rows.parse::<u64>().unwrap()).sum();
        assert_eq!(rows.to_string(), sales.pair.direct.value("SELECT count(*) FROM sales"));
    }
    assert!(run_and_collect_stages(&mut sales.pair.gateway, "REFRESH CUBE c FULL").contains(WAREHOUSE_ENGINE.stage));
    sales.run_on_gateway("ALTER CUBE c SET (engine = 'native')");
    assert!(!run_and_collect_stages(&mut sales.pair.gateway, "REFRESH CUBE c FULL").contains(WAREHOUSE_ENGINE.stage));
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
}

#[test]
fn by_default_a_warehouse_with_workers_aggregates_many_rows_that_form_few_groups() {
    let fixture = Fixture::new(
        "CREATE TABLE f (n int, k int) PARTITION BY LIST (k); CREATE TABLE every_k PARTITION OF f DEFAULT;
         INSERT INTO f SELECT n, n % 7 FROM generate_series(1, 520000) n; ANALYZE f;
         CREATE TABLE d AS SELECT generate_series(1, 5) AS id;
         CREATE VIEW seen AS TABLE f; CREATE TABLE few AS SELECT * FROM f LIMIT 1000;
         DO $$BEGIN EXECUTE format('ALTER DATABASE %I SET max_parallel_workers_per_gather = 4', current_database()); END$$",
    );
    let mut pair = fixture.connect_pair();
    for (table, measure, workers, is_pushed) in [
        ("f", "sum(n)", 4, true),
        ("seen", "sum(n)", 4, true),
        ("f", "sum(n)", 2, false),
        ("few", "sum(n)", 4, false),
        ("f", "count(DISTINCT n / 4)", 4, false),
    ] {
        pair.direct.run(&format!("ALTER TABLE every_k SET (parallel_workers = {workers})"));
        let cube = format!(
            "CREATE CUBE c FROM {table} t JOIN d ON d.id = t.k DIMENSIONS (k) MEASURES ({measure})
             PARTITION BY k WITH (freshness = 'manual')"
        );
        assert_eq!(
            run_and_collect_stages(&mut pair.gateway, &cube).contains(WAREHOUSE_ENGINE.stage),
            is_pushed,
            "{cube}"
        );
        pair.assert_cube_hit(&format!("SELECT k, {measure} FROM {table} WHERE k = 3 GROUP BY k"));
        pair.gateway.run("DROP CUBE c");
    }
}

#[test]
fn an_unavailable_engine_is_refused_with_a_hint() {
    let fixture = Fixture::new("CREATE TABLE f (k int)");
    for (engine, hint) in [("flink", "'warehouse' or 'spark'"), ("spark", "--spark-master")] {
        let error = fixture
            .gateway
            .connect()
            .assert_fails(&format!("CREATE CUBE c FROM f DIMENSIONS (k) WITH (engine = '{engine}')"));
        assert!(error.get('H').contains(hint), "{}", error.text());
    }
}

#[test]
fn a_spark_submit_that_fails_is_quoted_without_the_password() {
    // `echo` repeats the master's name, which here is also the password.
    for (program, expected_text) in
        [("/bin/echo", "--master ******** --deploy-mode"), ("/no/spark-submit", "--spark-submit")]
    {
        let (db, work_directory) = (Database::on_shared_server(), tempfile::tempdir().unwrap());
        db.connect().run("CREATE TABLE f (k int)");
        let upstream = format!("--upstream={}?password=hush", db.service_url());
        let (submit, work_directory) =
            (format!("--spark-submit={program}"), format!("--spark-work-dir={}", work_directory.path().display()));
        let gateway = Gateway::start_with(&db, &[&upstream, "--spark-master=hush", &submit, &work_directory]);
        let error =
            gateway.connect().assert_fails("CREATE CUBE c FROM f DIMENSIONS (k) WITH (engine = 'spark')").text();
        assert!(error.contains(expected_text) && !error.contains("hush"), "{error}");
    }
}
