//! Held locks, many cubes and unrelated activity neither hang a query nor keep it from its cube.

use std::fs;
use std::time::Duration;

use crate::harness::sales::{self, ALL_MEASURES_QUERY, SalesFixture};
use crate::harness::{
    Batch, Client, Database, Fixture, rate_limit, run_with_background, start_private_server, wait_until,
};

const OTHER_QUERY: &str = "SELECT k, count(*) FROM other GROUP BY k";
const WRITE: &str = "UPDATE sales SET amount = amount + 1 WHERE id = 7";

fn add_other_cube(sales: &mut SalesFixture) {
    sales.run_direct("CREATE TABLE other AS SELECT n % 3 AS k FROM generate_series(1, 9) n");
    sales.run_on_gateway("CREATE CUBE o FROM other DIMENSIONS (k)");
}

/// Runs `sql` on `client` every 2 ms for as long as `test` takes.
fn run_with_background_sql(mut client: Client, sql: &str, test: impl FnOnce() + Send) {
    run_with_background(rate_limit(Duration::from_millis(2), || drop(client.run(sql))), test);
}

#[test]
fn a_migration_can_query_the_table_that_it_has_locked() {
    let policy = "ALTER TABLE sales ENABLE ROW LEVEL SECURITY; CREATE POLICY late ON sales USING (day > '2024-02-01')";
    let mut sales = SalesFixture::with_cube(
        Database::on_shared_server(),
        &format!("{} {policy}", sales::format_setup_sql()),
        sales::CUBE,
    );
    add_other_cube(&mut sales);
    let mut migration = sales.fixture.gateway.connect();
    migration.run("ALTER TABLE sales ADD a int");
    migration.run("BEGIN; ALTER TABLE sales ADD b int");
    assert_eq!(migration.value("SELECT count(*) FROM sales"), "1201");
    sales.pair.assert_cube_hit(OTHER_QUERY);
    migration.run("COMMIT");
    sales.pair.wait_for_cube_hit(ALL_MEASURES_QUERY);
}

#[test]
fn a_merged_read_does_not_queue_behind_a_reindex_that_waits_for_its_client() {
    let mut sales = SalesFixture::with_cube(
        Database::on_shared_server(),
        &format!("{} CREATE INDEX ON sales (day)", sales::format_setup_sql()),
        sales::CUBE,
    );
    let (_job_lock, mut maintenance, mut reader) =
        (sales.block_jobs(), sales.fixture.db.connect(), sales.fixture.gateway.connect());
    reader.run("BEGIN; SELECT note FROM sales WHERE day = '2024-01-05'");
    sales.run_direct(WRITE);
    let expected = sales.pair.direct.value("SELECT sum(amount) FROM sales");
    let waiting = format!(
        "SELECT wait_event_type FROM pg_stat_activity WHERE pid = {}",
        maintenance.value("SELECT pg_backend_pid()")
    );
    maintenance.send(&Batch::new().query("REINDEX TABLE sales"));
    wait_until("REINDEX waits for a lock", || sales.pair.direct.value(&waiting) == "Lock");
    assert_eq!(reader.value("SELECT sum(amount) FROM sales"), expected);
    reader.run("COMMIT");
    assert_eq!(maintenance.read_until(b'Z').error(), None);
}

#[test]
fn a_merged_read_ends_with_the_statement_timeout_or_a_cancel() {
    let mut sales = SalesFixture::with_cube(
        Database::on_shared_server(),
        &format!("{} {}", sales::BLOCKING_FUNCTION, sales::format_setup_sql()),
        &sales::format_blocking_cube(),
    );
    let (_job_lock, _build_lock) = (sales.block_jobs(), sales.block_builds());
    sales.run_direct(WRITE);
    // The original query waits too, so it is canceled whichever way it is routed.
    let sql = "SELECT gate(id), sum(amount) FROM sales GROUP BY 1";
    sales.pair.run_on_both("SET statement_timeout = '500ms'");
    assert_eq!(sales.pair.gateway.assert_fails(sql).code(), "57014");
    let mut client = sales.fixture.gateway.connect();
    client.send(&Batch::new().query(sql));
    wait_until("the query is canceled", || {
        client.cancel();
        client.has_input()
    });
    assert_eq!(client.read_until(b'Z').error().unwrap().code(), "57014");
    sales.pair.assert_same_reply(ALL_MEASURES_QUERY);
}

#[test]
fn many_cubes_and_functions_leave_every_cube_answering_whatever_work_mem_is() {
    let fixture = Fixture::new(
        "DO $$ BEGIN
             EXECUTE format('ALTER DATABASE %I SET work_mem = %L', current_database(), '256MB');
             FOR n IN 1..500 LOOP EXECUTE format('CREATE FUNCTION f%s(n int) RETURNS int RETURN n', n); END LOOP;
             FOR n IN 1..24 LOOP EXECUTE format('CREATE TABLE t%s AS SELECT generate_series(1, %1$s) AS k', n); END LOOP;
         END $$; ANALYZE",
    );
    let mut pair = fixture.connect_pair();
    (1..=24).for_each(|number| drop(pair.gateway.run(&format!("CREATE CUBE c{number} FROM t{number} DIMENSIONS (k)"))));
    pair.direct.run("CREATE FUNCTION added() RETURNS int RETURN 1");
    (1..=24).for_each(|number| drop(pair.assert_cube_hit(&format!("SELECT count(*) FROM t{number}"))));
}

#[test]
fn unrelated_ddl_keeps_no_query_from_its_cube() {
    let mut sales = SalesFixture::new();
    sales.pair.disable_pushdown();
    let ddl = "CREATE OR REPLACE FUNCTION pg_temp.f() RETURNS int RETURN 1; CREATE OR REPLACE FUNCTION g() RETURNS int RETURN 1;
        CREATE TABLE scratch (n int PRIMARY KEY); CREATE VIEW v AS TABLE scratch; DROP TABLE scratch CASCADE";
    run_with_background_sql(sales.fixture.db.connect(), ddl, || {
        (0..50).for_each(|_| drop(sales.pair.assert_same_reply(ALL_MEASURES_QUERY)))
    });
}

#[test]
fn a_long_change_log_delays_no_other_cube_and_is_caught_up() {
    let mut sales = SalesFixture::new();
    add_other_cube(&mut sales);
    let log = sales.find_log("sales");
    sales.run_direct(&format!(
        "{WRITE}; INSERT INTO {log} (xid, relation, change)
         SELECT pg_current_xact_id(), 'sales'::regclass, 'U' FROM generate_series(1, 1200000)"
    ));
    sales.pair.assert_cube_hit(OTHER_QUERY);
    sales.run_on_gateway("REFRESH CUBE c FULL");
    sales.pair.wait_for_cube_hit(ALL_MEASURES_QUERY);
}

#[test]
fn commits_in_another_database_do_not_stop_a_query_that_reads_other_tables() {
    let mut sales = SalesFixture::new();
    sales.run_direct("CREATE TABLE regions AS SELECT 'region 1' AS region; CREATE TABLE months AS SELECT 2 AS month");
    let sql = "SELECT sum(amount) FROM sales s JOIN stores t ON t.id = s.store JOIN days d ON d.day = s.day
        WHERE region IN (SELECT region FROM regions) AND month IN (SELECT month FROM months)";
    sales.pair.disable_pushdown();
    let other_database = Database::on_shared_server();
    run_with_background_sql(other_database.connect(), "SELECT pg_current_xact_id()", || {
        (0..30).for_each(|_| drop(sales.pair.assert_same_reply(sql)))
    });
}

#[test]
fn idle_sessions_keep_nothing_of_their_large_statements() {
    let mut sales = SalesFixture::new();
    sales.fixture.gateway.flags.push("--memory-limit=512MB".into());
    sales.restart_gateway();
    let mut sessions = Vec::new();
    let mut add_sessions = |count: usize| {
        for _ in 0..count {
            let list: Vec<_> = (0..40_000 + sessions.len()).map(|number| number.to_string()).collect();
            let sql =
                format!("SELECT count(*) FROM sales s JOIN days d USING (day) WHERE month IN ({})", list.join(", "));
            let mut session = sales.fixture.gateway.connect();
            session.run("SET cubegate.pushdown = off");
            assert_eq!(session.value(&sql), "1200");
            sessions.push(session);
        }
        sales.fixture.gateway.read_resident_memory()
    };
    let (before, after) = (add_sessions(8), add_sessions(16));
    // The allocator returns freed memory while it is in use.
    wait_until(&format!("the {after} bytes are close to the {before} bytes before"), || {
        sales.pair.assert_same_reply(ALL_MEASURES_QUERY);
        sales.fixture.gateway.read_resident_memory() < before + (64 << 20)
    });
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
}

#[test]
fn ordinary_use_writes_no_parse_tree_to_the_servers_log() {
    let cube = sales::CUBE.replace("t.region)", "t.region, s.day > '2024-02-01' AS is_late)");
    let mut sales =
        SalesFixture::with_cube(Database::on(&start_private_server(&[])), &sales::format_setup_sql(), &cube);
    sales.run_on_gateway("ALTER CUBE c ADD MEASURE sum(s.id)");
    sales.assert_recovers();
    let log = fs::read_to_string(sales.fixture.db.server.directory().join("log")).unwrap();
    assert!(log.contains("ready to accept connections") && !log.contains("parse tree"), "{log}");
}

#[test]
fn a_listing_ends_while_its_own_transaction_or_another_holds_a_lock() {
    let policy = "ALTER TABLE sales ENABLE ROW LEVEL SECURITY; CREATE POLICY late ON sales USING (day > '2024-02-01')";
    let mut sales = SalesFixture::with_cube(
        Database::on_shared_server(),
        &format!("{} {policy}", sales::format_setup_sql()),
        sales::CUBE,
    );
    for sql in ["SHOW ACCESS", "EXPLAIN CREATE CUBE other FROM sales DIMENSIONS (store)"] {
        sales.run_on_gateway("BEGIN; ALTER TABLE sales ADD b int");
        assert_eq!(sales.pair.gateway.assert_fails(sql).code(), "55P03", "{sql}");
        sales.run_on_gateway("ROLLBACK");
    }
    sales.run_direct("BEGIN; LOCK cubegate.job");
    sales.run_on_gateway("SET statement_timeout = '200ms'");
    assert_eq!(sales.pair.gateway.assert_fails("SHOW JOBS").message(), "canceling statement due to statement timeout");
}
