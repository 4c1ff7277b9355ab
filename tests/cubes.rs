//! Creating, listing and dropping cubes.

use crate::harness::sales::{self, ALL_MEASURES_QUERY, BLOCKING_FUNCTION, CUBE, SalesFixture};
use crate::harness::{Batch, Database, Fixture, Gateway, wait_until};

/// A definition after `CREATE CUBE bad FROM`, and what its error must say.
const INVALID_DEFINITIONS: &[(&str, &str)] = &[
    ("nowhere DIMENSIONS (day)", "relation \"nowhere\" does not exist"),
    ("sales DIMENSIONS (nothing)", "column \"nothing\" does not exist"),
    ("sales DIMENSIONS (day,, id)", "syntax error at or near \",\""),
    ("sales DIMENSIONS (day", "syntax error at end of input"),
    ("sales DIMENSIONS (day, day)", "more than once"),
    ("sales DIMENSIONS (random())", "random(), which is volatile"),
    ("sales DIMENSIONS (to_char(day, 'YYYY'))", "which is stable"),
    ("sales DIMENSIONS (day - current_date)", "reads the clock"),
    ("sales DIMENSIONS (day::text)", "converts date to text"),
    ("sales DIMENSIONS ((amount / 3.0)::float8::text)", "depends on settings"),
    ("sales DIMENSIONS (day > 'today')", "'today'"),
    ("sales DIMENSIONS (day > '01/02/2013')", "'01/02/2013'"),
    ("sales DIMENSIONS (day = ANY ('{2013-01-01,01/02/2013}'))", "depends on settings"),
    ("odd DIMENSIONS (at > '2013-01-02 10:00')", "depends on settings"),
    ("sales DIMENSIONS ((SELECT 1))", "a subquery"),
    ("sales DIMENSIONS (max(id))", "an aggregate"),
    ("sales DIMENSIONS (generate_series(1, id))", "set-returning"),
    ("sales DIMENSIONS (tableoid::int8)", "a system column"),
    ("sales DIMENSIONS (sales IS NULL)", "a whole-row reference"),
    ("odd DIMENSIONS (doc -> 'a')", "type json is not supported"),
    ("sales MEASURES (sum(buyer))", "type text is not supported"),
    ("sales MEASURES (bit_or(amount))", "bit_or(..) as a measure"),
    ("sales MEASURES (sum_last(amount, day) FILTER (WHERE id > 0))", "FILTER"),
    ("sales s JOIN stores t ON t.id < s.store DIMENSIONS (region)", "equalities of columns"),
    ("sales s JOIN stores t ON t.id = s.store + 1 DIMENSIONS (region)", "equalities of columns"),
    ("sales s JOIN stores t ON s.id = s.store DIMENSIONS (region)", "is not a lookup"),
    ("sales s JOIN stores t ON t.region = s.store DIMENSIONS (region)", "operator does not exist"),
    ("sales s JOIN stores t ON t.region = s.buyer DIMENSIONS (phone)", "not unique"),
    ("sales s JOIN odd o ON o.loose = s.code DIMENSIONS (day)", "not unique"),
    ("sales s JOIN odd o ON o.at = s.day DIMENSIONS (day)", "which is stable"),
    ("sales s FULL JOIN stores t ON t.id = s.store DIMENSIONS (region)", "kind of join"),
    ("sales DIMENSIONS (day) PARTITION BY buyer", "cannot be partitioned by"),
    ("sales DIMENSIONS (day) CUBOID (store)", "is not a dimension"),
    ("sales DIMENSIONS (day) WITH (freshness = 'soon')", "invalid value"),
    ("sales DIMENSIONS (day) WITH (colour = 'red')", "unrecognized cube option"),
    ("recent DIMENSIONS (day)", "not a star join"),
    ("scratch DIMENSIONS (n)", "relation \"scratch\" does not exist"),
    ("sales DIMENSIONS (day) MEASURES (sum(1 / amount))", "division by zero"),
];

#[test]
fn a_bad_definition_names_its_cause_and_leaves_nothing() {
    let extra_setup = "ALTER TABLE sales ADD code char(3); CREATE VIEW recent AS TABLE sales LIMIT 9;
        CREATE TABLE odd (at timestamptz, doc json, loose varchar UNIQUE); INSERT INTO odd (loose) VALUES ('a'), ('a ')";
    let mut sales = SalesFixture::from_fixture(Fixture::new(&(sales::format_setup_sql() + extra_setup)));
    sales.run_on_gateway("CREATE TEMP TABLE scratch (n int)");
    for (definition, cause) in INVALID_DEFINITIONS {
        let error = sales.pair.gateway.assert_fails(&format!("CREATE CUBE bad FROM {definition}"));
        assert!(error.0[&'M'].contains(cause), "{definition}: {error:?}");
        assert!(error.0.contains_key(&'H') || *cause == "division by zero", "{definition}: {error:?}");
    }
    assert_eq!(sales.show_column("CUBES", "name"), [""; 0]);
    assert_eq!(sales.pair.direct.value("SELECT count(*) FROM cubegate.cube"), "0");
    assert_eq!(sales.count_tracking_objects(), 0);
    sales.wait_for_file_cleanup();
}

#[test]
fn show_create_cube_recreates_the_cube() {
    let setup = r#"CREATE SCHEMA "a b"; CREATE TYPE "a b".size AS ENUM ('s', 'm');
        CREATE TABLE "a b"."Fact""" (x int, y int, "from" int, "to" int, "it's $body0$" date, size "a b".size);
        CREATE TABLE pairs (x int, y int, city int, PRIMARY KEY (x, y)); CREATE TABLE cities (id int, name text);
        INSERT INTO cities VALUES (1, 'Oslo'), (2, 'Bern'); INSERT INTO pairs VALUES (1, 1, 2);
        INSERT INTO "a b"."Fact""" VALUES (1, 1, 1, 2, '2024-01-01', 'm'), (1, 2, 2, 3, '2024-01-02', 's')"#;
    let cube = r#"create cube "My Cube" from "a b"."Fact""" f -- the fact
        join pairs p using (x, y) left join cities home on (home.id = p.city)
        inner join cities a on f."from" = a.id join cities b on b.id = f."to"
        dimensions (a.name, b.name, home.name as home, size, 'Q' || f.x, "it's $body0$" > '2024-01-01' as late)
        measures (avg(f.y), count(*), sum(F.Y), max(size)) partition by "it's $body0$"
        cuboid (b.name, 'Q' || f.x, late) with (retention = '10 years');"#;
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), setup, cube);
    let query = r#"SELECT a.name, b.name, max(size), avg(f.y) FROM "a b"."Fact""" f JOIN cities a ON a.id = f."from"
        LEFT JOIN cities b ON b.id = f."to" GROUP BY 1, 2"#;
    sales.pair.assert_cube_hit(query);
    let (shown, cuboids) =
        (sales.pair.gateway.value(r#"SHOW CREATE CUBE "My Cube""#), sales.show_column("CUBOIDS", "dimensions"));
    assert!(cuboids.contains(&"b_name, 'Q' || f.x, late".to_owned()), "{cuboids:?}");

    sales.run_on_gateway(r#"DROP CUBE "My Cube""#);
    sales.run_on_gateway("SET search_path = ''");
    sales.run_on_gateway(&shown);
    sales.restart_gateway();
    assert_eq!(sales.pair.gateway.value(r#"SHOW CREATE CUBE "My Cube""#), shown);
    assert_eq!(sales.show_column(r#"CUBOIDS FOR "My Cube""#, "dimensions"), cuboids);
    sales.pair.assert_cube_hit(query);
}

#[test]
fn drop_cube_removes_its_triggers_and_files_and_keeps_other_cubes() {
    let mut sales = SalesFixture::new();
    sales.run_direct("CREATE TABLE untracked AS TABLE sales");
    for (table, trigger_count) in [("sales", 0), ("untracked", 2)] {
        let explained = sales
            .pair
            .gateway
            .run(&format!("EXPLAIN CREATE CUBE other FROM {table} DIMENSIONS (store)"))
            .column("statement");
        assert_eq!(
            explained.iter().filter(|line| line.starts_with("CREATE OR REPLACE TRIGGER")).count(),
            trigger_count
        );
    }
    assert_eq!(sales.show_column("CUBES", "name"), ["c"]);
    sales.run_on_gateway("CREATE CUBE other FROM sales DIMENSIONS (store)");
    assert_eq!(sales.pair.gateway.assert_fails(CUBE).0[&'C'], "42710");

    sales.run_direct("UPDATE sales SET store = 2 WHERE id = 5");
    sales.pair.assert_same_reply("SELECT store, count(*) FROM sales GROUP BY store");
    sales.run_on_gateway("DROP CUBE other");
    sales.run_direct("UPDATE sales SET amount = 1000 WHERE id = 900");
    sales.assert_recovers();

    sales.run_on_gateway("DROP CUBE c");
    assert_eq!(sales.count_tracking_objects(), 0);
    wait_until("the files are gone", || sales.list_files().is_empty());
    assert_eq!(sales.pair.gateway.assert_fails("DROP CUBE c").0[&'C'], "42704");
    assert_eq!(sales.pair.gateway.run("DROP CUBE IF EXISTS c").notices().len(), 1);
}

#[test]
fn drop_cube_does_not_wait_for_a_long_transaction() {
    let mut sales = SalesFixture::new();
    let mut reader = sales.fixture.db.connect();
    reader.run("BEGIN; SELECT count(*) FROM sales");
    assert_eq!(sales.pair.gateway.run("DROP CUBE c").notices().len(), 1);
    sales.run_direct("INSERT INTO sales (id) VALUES (1)");
    reader.run("COMMIT");
    wait_until("the triggers are gone", || sales.count_tracking_objects() == 0);
}

#[test]
fn ordinary_roles_administer_nothing_and_read_no_metadata() {
    let db = Database::on_shared_server();
    let (user, admin) = (db.create_role("user", ""), db.create_role("admin", ""));
    let grants = ["SCHEMAS", "TABLES", "FUNCTIONS"]
        .map(|kind| format!("ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO PUBLIC, {user};"));
    let mut sales = SalesFixture::with_cube(db, &(grants.concat() + &sales::format_setup_sql()), CUBE);
    let mut client = sales.fixture.gateway.connect_as(&user);
    let statements =
        ["DROP CUBE c", "REFRESH CUBE c", "ALTER CUBE c DISABLE", "SHOW SEGMENTS", "SHOW CUBOIDS", "SHOW JOBS"];
    let read_log = format!("TABLE {}", sales.find_log("sales"));
    let reads = ["TABLE cubegate.segment", "TABLE cubegate._sqlx_migrations", &read_log];
    for sql in statements.into_iter().chain(reads).chain([CUBE, "SHOW CREATE CUBE c", "CANCEL JOB 1"]) {
        assert_eq!(client.assert_fails(sql).0[&'C'], "42501", "{sql}");
    }
    assert_eq!(
        client.run("SHOW CUBES").rows(),
        [[&["c", "public.sales", "ready", "exact"][..], &["NULL"; 9]].concat()]
    );

    client.run("INSERT INTO sales VALUES (1, '2024-02-02', 1, 500)");
    sales.run_direct(&format!("GRANT cubegate_admin TO {admin}"));
    sales.fixture.gateway.connect_as(&admin).run("REFRESH CUBE c");
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
}

#[test]
fn a_service_account_needs_ownership_and_no_more() {
    let db = Database::on_shared_server();
    let owner = db.create_role("owner", "");
    let setup = format!(
        "GRANT CREATE ON DATABASE {} TO {owner}; GRANT CREATE ON SCHEMA public TO {owner};
         CREATE TABLE theirs (n int); GRANT SELECT ON theirs TO {owner}; SET ROLE {owner}; {}",
        db.database,
        sales::format_setup_sql()
    );
    db.connect().run(&setup);
    let gateway = Gateway::start_with(&db, &["--upstream", &db.url_as(&owner)]);
    let mut sales = SalesFixture::from_fixture(Fixture { gateway, db });
    let error = sales.pair.gateway.assert_fails("CREATE CUBE t FROM theirs DIMENSIONS (n)");
    assert!(error.0[&'M'].contains("does not own it") && error.0[&'H'].contains("'manual'"), "{error:?}");
    sales.run_on_gateway(CUBE);
    sales.run_direct("DELETE FROM sales WHERE id < 20");
    sales.assert_recovers();

    sales.run_direct(
        "ALTER TABLE sales ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; DELETE FROM sales WHERE id < 30",
    );
    assert!(sales.pair.gateway.assert_fails("REFRESH CUBE c").0[&'M'].contains("row-level security"));
    sales.pair.assert_same_reply(ALL_MEASURES_QUERY);
    sales.run_on_gateway("DROP CUBE c");
    assert_eq!(sales.count_tracking_objects(), 0);
}

#[test]
fn a_users_function_is_resolved_as_the_definition_did_and_watched() {
    let functions = "CREATE SCHEMA lib; CREATE FUNCTION lib.width() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 10';
        CREATE FUNCTION lib.band(n int8) RETURNS int8 IMMUTABLE LANGUAGE sql AS 'SELECT n / lib.width()'";
    let mut sales = SalesFixture::from_fixture(Fixture::new(&(sales::format_setup_sql() + functions)));
    sales.pair.run_on_both("SET search_path = public, lib");
    sales.run_on_gateway("CREATE CUBE c FROM sales MEASURES (sum(band(amount)))");
    let query = "SELECT sum(band(amount)) FROM sales";
    sales.pair.assert_cube_hit(query);

    sales.run_direct("CREATE OR REPLACE FUNCTION lib.width() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 7'");
    sales.pair.assert_same_reply(query);
    sales.wait_for_state("ready");
    sales.pair.assert_cube_hit(query);

    sales.run_direct("CREATE FUNCTION public.band(n int) RETURNS int8 IMMUTABLE LANGUAGE sql AS 'SELECT 1'");
    sales.pair.assert_forwarded(query);
    sales.wait_for_state("broken");
    assert!(sales.show_column("CUBES", "reason")[0].contains("now calls public.band"));
}

#[test]
fn a_canceled_build_reports_progress_and_leaves_nothing() {
    let mut sales = SalesFixture::from_fixture(Fixture::new(&(sales::format_setup_sql() + BLOCKING_FUNCTION)));
    let _build_lock = sales.block_builds();
    sales.pair.gateway.send(&Batch::new().query(sales::format_blocking_cube()));
    sales.pair.gateway.read_until(b'N');
    sales.wait_for_blocked_build();
    sales.pair.gateway.cancel();
    assert_eq!(sales.pair.gateway.read_until(b'Z').error().unwrap().0[&'C'], "57014");
    assert_eq!(sales.show_column("CUBES", "name"), [""; 0]);
    wait_until("the triggers are gone", || sales.count_tracking_objects() == 0);
    sales.wait_for_file_cleanup();
}

#[test]
fn kill_9_before_or_during_a_publish_leaves_the_old_cube() {
    let mut sales = SalesFixture::with_cube(
        Database::on_shared_server(),
        &(sales::format_setup_sql() + BLOCKING_FUNCTION),
        &sales::format_blocking_cube(),
    );
    let blockers = ["SELECT pg_advisory_lock(1)", "BEGIN; LOCK cubegate.cuboid_file IN EXCLUSIVE MODE"];
    for blocker in blockers {
        let segments = sales.show_column("SEGMENTS", "segment");
        let mut lock_session = sales.fixture.db.connect();
        let pid = lock_session.value("SELECT pg_backend_pid()");
        lock_session.run(blocker);
        sales.run_on_gateway("REFRESH CUBE c FULL NOWAIT");
        let blocked = format!("SELECT count(*) FROM pg_stat_activity WHERE {pid} = ANY (pg_blocking_pids(pid))");
        wait_until("the job is held up", || sales.pair.direct.value(&blocked) != "0");

        sales.restart_gateway();
        assert_eq!(sales.show_column("SEGMENTS", "segment"), segments);
        sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);

        drop(lock_session);
        wait_until("the job has resumed and ended", || {
            sales.show_column("JOBS", "state").iter().all(|state| state == "done")
        });
        assert_ne!(sales.show_column("SEGMENTS", "segment"), segments);
        sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
        sales.wait_for_file_cleanup();
    }
}

#[test]
fn gateways_that_start_at_once_share_a_metastore() {
    let db = Database::on_shared_server();
    db.connect().run(&sales::format_setup_sql());
    let [first, second] =
        std::thread::scope(|scope| [(); 2].map(|()| scope.spawn(|| Gateway::start(&db))).map(|it| it.join().unwrap()));
    first.connect().run(CUBE);
    assert_eq!(second.connect().assert_fails(CUBE).0[&'C'], "42710");

    // Their data directories differ, so the second forwards until the first has gone, and then builds its own.
    let mut sales = SalesFixture::from_fixture(Fixture { gateway: second, db });
    sales.fixture.gateway.wait_for_log("out of reach");
    sales.run_direct("DELETE FROM sales WHERE id = 3");
    sales.pair.assert_forwarded(sales::ALL_MEASURES_QUERY);
    drop(first);
    sales.assert_recovers();
}
