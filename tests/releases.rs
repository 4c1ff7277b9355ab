//! Behaviour that only some releases of PostgreSQL have. Each test starts the release that it needs.

use crate::harness::sales::{self, BLOCKING_FUNCTION, SalesFixture};
use crate::harness::{Batch, Database, Fixture, start_release};

fn create_fixture(version: &str, setup: &str) -> Fixture {
    Fixture::on(Database::on(&start_release(version)), setup)
}

#[test]
#[ignore = "needs micromamba"]
fn writes_are_seen_when_the_partition_column_is_virtual() {
    let fixture = create_fixture(
        "18",
        "CREATE TABLE t (at timestamp, v int, day date GENERATED ALWAYS AS (at::date), twice int GENERATED ALWAYS AS (2 * v));
         INSERT INTO t SELECT timestamp '2024-01-01' + n * interval '1 day', 100 FROM generate_series(1, 24) n",
    );
    let (mut pair, sql) = (fixture.connect_pair(), "SELECT day, sum(twice) FROM t GROUP BY 1");
    pair.gateway.run("CREATE CUBE c FROM t DIMENSIONS (day) MEASURES (sum(twice)) PARTITION BY day");
    for write in ["INSERT INTO t VALUES ('2024-01-05', 1000)", "UPDATE t SET v = 1 WHERE v = 1000"] {
        pair.direct.run(write);
        pair.wait_for_cube_hit(sql);
    }
}

#[test]
#[ignore = "needs micromamba"]
fn a_merge_is_seen_on_a_release_that_leaves_it_out_of_transition_tables() {
    let fixture =
        create_fixture("18.1", "CREATE TABLE t AS SELECT n AS id, n % 3 AS k, 10 AS v FROM generate_series(1, 100) n");
    let mut pair = fixture.connect_pair();
    pair.gateway.run("CREATE CUBE c FROM t DIMENSIONS (k) MEASURES (sum(v))");
    for (cte, action) in [
        ("UPDATE t SET v = 0 WHERE false", "MATCHED THEN UPDATE SET v = 1000"),
        ("DELETE FROM t WHERE false", "MATCHED THEN DELETE"),
        ("INSERT INTO t SELECT 0, 0, 0 WHERE false", "NOT MATCHED THEN INSERT VALUES (1, 1, 5)"),
    ] {
        pair.direct
            .run(&format!("WITH u AS ({cte}) MERGE INTO t USING (SELECT 1) s (id) ON s.id = t.id WHEN {action}"));
        pair.wait_for_cube_hit("SELECT sum(v) FROM t");
    }
}

#[test]
#[ignore = "needs micromamba"]
fn an_abbreviation_that_the_sessions_zone_redefines_is_not_matched() {
    let fixture = create_fixture(
        "18",
        "CREATE TABLE t AS SELECT timestamptz '2023-12-31 00:00Z' + n * interval '3 hours' AS at FROM generate_series(1, 20) n",
    );
    let (mut pair, sql) = (fixture.connect_pair(), "SELECT count(*) FROM t WHERE at >= '2024-01-01 00:00 PST'");
    pair.gateway.run("CREATE CUBE c FROM t DIMENSIONS (at >= '2024-01-01 00:00 PST' AS is_late)");
    let in_utc = pair.assert_cube_hit(sql);
    pair.run_on_both("SET TIME ZONE 'Asia/Manila'");
    assert_ne!(pair.assert_same_reply(sql).rows(), in_utc.rows());
}

#[test]
#[ignore = "needs micromamba"]
fn a_membership_that_gives_no_rights_administers_nothing() {
    let mut sales = SalesFixture::from_fixture(create_fixture("18", &sales::format_setup_sql()));
    sales.run_on_gateway(sales::CUBE);
    for (name, options, may_administer) in [
        ("helpdesk", "INHERIT FALSE, SET FALSE", false),
        ("creator", "INHERIT FALSE, SET FALSE, ADMIN TRUE", true),
        ("dba", "INHERIT TRUE", true),
    ] {
        let role = sales.fixture.db.create_role(name, "");
        sales.run_direct(&format!("GRANT cubegate_admin TO {role} WITH {options}"));
        let reply = sales.fixture.gateway.connect_as(&role).query("DROP CUBE IF EXISTS absent");
        assert_eq!(reply.error().is_none(), may_administer, "{options}: {reply:?}");
    }
}

#[test]
#[ignore = "needs micromamba"]
fn a_build_outlasts_the_timeouts_of_transactions_and_idle_sessions() {
    let db = Database::on(&start_release("18"));
    let mut direct = db.connect();
    direct.run(&format!(
        "{BLOCKING_FUNCTION} {} ALTER ROLE managed_service SET transaction_timeout = '700ms'",
        sales::format_setup_sql()
    ));
    let mut sales = SalesFixture::from_fixture(Fixture::on(db, "SELECT"));
    let (build_lock, mut dba) = (sales.block_builds(), sales.fixture.gateway.connect());
    dba.run("SET idle_session_timeout = '700ms'");
    dba.send(&Batch::new().query(sales::format_blocking_cube()));
    sales.wait_for_blocked_build();
    direct.run("SELECT pg_sleep(1.5)");
    drop(build_lock);
    assert_eq!(dba.read_until(b'Z').error(), None);
    assert_eq!(dba.value("SELECT 1"), "1");
    sales.pair.assert_cube_hit(sales::ALL_MEASURES_QUERY);
}
