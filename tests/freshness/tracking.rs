//! Every way in which a table's rows can change is noticed, and as little as possible is rebuilt.

use crate::harness::sales::{self, ALL_MEASURES_QUERY, BLOCKING_FUNCTION, COLUMNS, CUBE, ROWS, SalesFixture};
use crate::harness::{Database, Fixture, start_private_server, wait_until};

#[test]
fn a_write_rebuilds_only_the_segments_it_invalidates() {
    let mut sales = SalesFixture::new();
    let cases = [
        ("INSERT INTO sales VALUES (1, '2024-03-03', 1, 900, 'new')", 1),
        ("INSERT INTO sales VALUES (1, NULL, 1, 901)", 1),
        ("INSERT INTO sales VALUES (1, 'infinity', 1, 902)", 1),
        ("DELETE FROM sales WHERE day = '2024-01-20'", 1),
        ("UPDATE sales SET day = '2024-04-20' WHERE id = 30", 2),
        ("INSERT INTO stores VALUES (99, 'found')", 1),
        ("INSERT INTO stores VALUES (100, 'unused')", 0),
        ("UPDATE sales SET note = 'x'; UPDATE stores SET phone = '1'; UPDATE stores SET region = region", 0),
        ("DELETE FROM sales WHERE false; BEGIN; DELETE FROM sales; ROLLBACK", 0),
        ("GRANT SELECT ON sales TO PUBLIC; GRANT UPDATE (amount) ON sales TO PUBLIC; ANALYZE sales", 0),
        ("GRANT SELECT (id, day, store, amount, buyer, note) ON sales TO PUBLIC; REVOKE ALL ON sales FROM PUBLIC", 0),
        ("CREATE TABLE tills AS SELECT 1 AS id; ALTER TABLE tills ADD PRIMARY KEY (id)", 0),
        (
            "ALTER TABLE sales ADD till int REFERENCES tills ON DELETE CASCADE; UPDATE sales SET till = 1 WHERE id = 70",
            0,
        ),
        ("DELETE FROM tills", 1),
        ("ALTER TABLE sales ADD extra int DEFAULT 1; CREATE INDEX ON sales (day); ALTER TABLE sales DROP note", 0),
    ];
    for (sql, segments) in cases {
        assert_eq!(sales.write_and_refresh(sql).len(), segments, "{sql}");
    }
}

#[test]
fn partition_ddl_rebuilds_only_that_partitions_range() {
    let mut sales = SalesFixture::partitioned();
    let empty = "CREATE TABLE june PARTITION OF sales FOR VALUES FROM ('2024-06-01') TO ('2024-07-01')";
    assert_eq!(sales.write_and_refresh(empty), [""; 0]);
    assert_eq!(sales.write_and_refresh("INSERT INTO june VALUES (1, '2024-06-05', 1, 600)").len(), 1);
    assert_eq!(sales.write_and_refresh("TRUNCATE june").len(), 1);
    assert_eq!(sales.write_and_refresh("UPDATE sales SET day = '2024-04-20' WHERE id = 30").len(), 2);
    let cases = [
        "INSERT INTO february VALUES (1, '2024-02-05', 1, 700)",
        "ALTER TABLE sales DETACH PARTITION february",
        "UPDATE february SET amount = 3; ALTER TABLE sales ATTACH PARTITION february FOR VALUES FROM ('2024-02-01') TO ('2024-03-01')",
        "ALTER TABLE february DISABLE TRIGGER ALL; UPDATE february SET amount = 4; ALTER TABLE february ENABLE TRIGGER ALL",
        "TRUNCATE february; INSERT INTO sales VALUES (1, '2024-02-07', 1, 800)",
        "DROP TABLE february",
    ];
    for sql in cases {
        let lower_bounds = sales.write_and_refresh(sql);
        assert!(
            !lower_bounds.is_empty()
                && lower_bounds.iter().all(|low| ("2024-01-25".."2024-03-01").contains(&low.as_str())),
            "{sql}: {lower_bounds:?}"
        );
    }
}

#[test]
fn the_cube_recovers_from_what_a_plain_trigger_misses_in_a_partitioned_table() {
    let mut sales = SalesFixture::partitioned();
    let by_day = "SELECT day, sum(amount) FROM sales GROUP BY day";
    let merge =
        |id, day| format!("MERGE INTO sales USING (SELECT) v ON id = {id} WHEN MATCHED THEN UPDATE SET day = '{day}'");
    sales.run_direct(&format!(
        "CREATE FUNCTION move_to_march() RETURNS void LANGUAGE sql AS $${}$$",
        merge(5, "2024-03-20")
    ));
    sales.run_direct(&format!("PREPARE move_to_april AS {}", merge(6, "2024-04-20")));
    let cases = [
        "MERGE INTO sales s USING (VALUES (7)) v (id) ON s.id = v.id WHEN MATCHED THEN UPDATE SET day = '2024-03-09'",
        "SELECT move_to_march()",
        "EXECUTE move_to_april",
        "CREATE FUNCTION move() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.day := NEW.day + 40; RETURN NEW; END';
         CREATE TRIGGER move BEFORE UPDATE ON january FOR EACH ROW EXECUTE FUNCTION move()",
        "MERGE INTO sales s USING (VALUES (8)) v (id) ON s.id = v.id WHEN MATCHED THEN UPDATE SET note = 'moved'",
        "CREATE TABLE june PARTITION OF sales FOR VALUES FROM ('2024-06-01') TO ('2024-07-01');
         INSERT INTO june VALUES (1, '2024-06-05', 1, 600)",
        "ALTER TABLE sales DISABLE TRIGGER ALL; DELETE FROM sales WHERE id % 7 = 0",
    ];
    for sql in cases {
        sales.run_direct(sql);
        sales.pair.assert_same_reply(by_day);
        sales.assert_recovers();
        sales.pair.assert_cube_hit(by_day);
    }
}

#[test]
fn the_cube_recovers_from_what_a_plain_trigger_misses_in_a_plain_table() {
    let mut sales = SalesFixture::new();
    let cases = [
        "UPDATE stores SET region = 'renamed' WHERE id = 1",
        "SET session_replication_role = replica; DELETE FROM sales WHERE id = 49; RESET session_replication_role",
        "ALTER TABLE sales ENABLE TRIGGER ALL; SET session_replication_role = replica; DELETE FROM sales WHERE id = 48;
         RESET session_replication_role",
        "ALTER TABLE sales ALTER amount TYPE int USING amount + 1",
        "ALTER TABLE sales ALTER amount TYPE numeric(9, 2), ALTER day TYPE timestamp",
        "DELETE FROM sales WHERE id = 700",
        "ALTER TABLE sales DROP amount, ADD amount int DEFAULT 5",
        "CREATE TABLE fresh AS SELECT * FROM sales WHERE id > 100; ALTER TABLE sales RENAME TO old;
         ALTER TABLE fresh RENAME TO sales",
        "DELETE FROM sales WHERE id = 800",
        "CREATE TABLE parent (id int, day timestamp, store int, buyer text, note text, amount int);
         ALTER TABLE sales INHERIT parent; DELETE FROM parent WHERE id = 801; ALTER TABLE sales NO INHERIT parent",
        "TRUNCATE sales",
        "INSERT INTO sales TABLE old",
    ];
    for sql in cases {
        sales.run_direct(sql);
        sales.assert_recovers();
    }
    assert_eq!(sales.pair.direct.value("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'old'::regclass"), "0");
}

#[test]
fn writes_through_parents_and_children_are_seen() {
    let setup = format!(
        "CREATE TABLE everything {COLUMNS}; CREATE TABLE sales () INHERITS (everything);
         CREATE TABLE other (id int); CREATE TABLE child () INHERITS (sales, other); {ROWS}"
    );
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), &setup, CUBE);
    assert_eq!(
        sales
            .write_and_refresh("INSERT INTO child VALUES (5000, '2024-02-02', 1, 9), (5001, '2024-02-02', 1, 8)")
            .len(),
        1
    );
    assert_eq!(sales.write_and_refresh("UPDATE everything SET amount = 300 WHERE id = 600").len(), 1);
    assert!(!sales.write_and_refresh("DELETE FROM other WHERE id = 5000").is_empty());
    assert!(!sales.write_and_refresh("ALTER TABLE child NO INHERIT sales").is_empty());
}

#[test]
fn a_fact_that_is_a_partition_sees_writes_through_its_parent() {
    let mut sales = SalesFixture::partitioned();
    sales.run_on_gateway("DROP CUBE c");
    sales.run_on_gateway("CREATE CUBE c FROM january DIMENSIONS (store) MEASURES (sum(amount)) PARTITION BY day");
    let query = "SELECT store, sum(amount) FROM january GROUP BY store";
    sales.run_direct("INSERT INTO sales VALUES (1, '2024-01-09', 1, 1000)");
    sales.pair.assert_same_reply(query);
    sales.wait_for_state("ready");
    sales.pair.assert_cube_hit(query);
}

#[test]
fn a_renamed_enum_label_is_seen() {
    let setup =
        "CREATE TYPE size AS ENUM ('s', 'm'); CREATE DOMAIN fit AS size; CREATE TABLE f AS SELECT 'm'::fit AS size";
    let mut sales =
        SalesFixture::with_cube(Database::on_shared_server(), setup, "CREATE CUBE c FROM f DIMENSIONS (size)");
    let query = "SELECT size, count(*) FROM f GROUP BY size";
    sales.pair.assert_cube_hit(query);
    sales.run_direct("ALTER TYPE size RENAME VALUE 'm' TO 'medium'");
    sales.pair.assert_same_reply(query);
    sales.wait_for_state("ready");
    sales.pair.assert_cube_hit(query);
}

#[test]
fn a_repeated_lookup_key_breaks_the_cube_until_it_is_removed() {
    let mut sales = SalesFixture::new();
    sales.run_direct("ALTER TABLE stores DROP CONSTRAINT stores_pkey; INSERT INTO stores VALUES (1, 'twin')");
    sales.pair.assert_forwarded(ALL_MEASURES_QUERY);
    sales.wait_for_state("broken");
    sales.run_direct("DELETE FROM stores WHERE region = 'twin'");
    sales.assert_recovers();
}

#[test]
fn a_missing_column_breaks_the_cube_and_no_write() {
    let mut sales = SalesFixture::new();
    sales.run_direct("ALTER TABLE sales RENAME day TO sold; ALTER TABLE stores DROP region");
    sales.run_direct(
        "INSERT INTO sales VALUES (1, '2024-01-05', 1, 70); UPDATE sales SET amount = 2; UPDATE stores SET phone = '1'",
    );
    sales.wait_for_state("broken");
    assert!(sales.show_column("CUBES", "reason")[0].contains("does not exist"));
    sales.pair.assert_forwarded("SELECT sum(amount) FROM sales");
    sales.run_direct("ALTER TABLE sales RENAME sold TO day; ALTER TABLE stores ADD region text");
    sales.assert_recovers();
}

#[test]
fn a_write_that_commits_during_a_build_is_not_lost() {
    let mut sales = SalesFixture::with_cube(
        Database::on_shared_server(),
        &(sales::format_setup_sql() + BLOCKING_FUNCTION),
        &sales::format_blocking_cube(),
    );
    let mut writer = sales.fixture.db.connect();
    writer.run("BEGIN; SAVEPOINT s; INSERT INTO sales VALUES (1, '2024-01-05', 1, 5000); RELEASE s");
    let build_lock = sales.block_builds();
    sales.run_on_gateway("REFRESH CUBE c FULL NOWAIT");
    sales.wait_for_blocked_build();
    writer.run("COMMIT");
    drop(build_lock);
    wait_until("the build ends", || sales.show_column("JOBS", "state").iter().all(|state| state == "done"));
    sales.assert_recovers();
}

#[test]
fn a_first_build_waits_for_writers_and_says_so() {
    let mut sales = SalesFixture::from_fixture(Fixture::new(&sales::format_setup_sql()));
    let mut writer = sales.fixture.db.connect();
    writer.run("BEGIN; INSERT INTO sales VALUES (1, '2024-01-05', 1, 5000)");
    sales.run_on_gateway(&format!("{CUBE} NOWAIT"));
    wait_until("the job waits", || sales.show_column("JOBS", "waiting_for") == ["a lock on public.sales"]);
    sales.run_direct("INSERT INTO sales VALUES (2, '2024-01-06', 1, 6000)");
    writer.run("COMMIT");
    sales.assert_recovers();
}

#[test]
fn ddl_that_ignores_snapshots_is_detected_during_a_build() {
    let setup =
        format!("CREATE TABLE late {COLUMNS}; INSERT INTO late VALUES (1, '2024-03-03', 1, 999); {BLOCKING_FUNCTION}");
    let mut sales = SalesFixture::with_cube(
        Database::on_shared_server(),
        &(sales::format_setup_sql() + &setup),
        &sales::format_blocking_cube(),
    );
    let mut other = sales.fixture.db.connect();
    other.run("BEGIN; TRUNCATE sales; INSERT INTO sales VALUES (1, '2024-01-05', 1, 5000)");
    let build_lock = sales.block_builds();
    sales.run_on_gateway("REFRESH CUBE c FULL NOWAIT");
    wait_until("the job waits", || sales.show_column("JOBS", "waiting_for")[0].starts_with("a lock"));
    other.run("COMMIT");
    sales.wait_for_blocked_build();
    other.run("ALTER TABLE late INHERIT sales");
    drop(build_lock);
    sales.assert_recovers();
}

#[test]
fn tracking_fails_no_writer() {
    let db = Database::on_shared_server();
    let writer = db.create_role("writer", "");
    let mut sales =
        SalesFixture::with_cube(db, &format!("{} GRANT INSERT ON sales TO {writer}", sales::format_setup_sql()), CUBE);
    let mut client = sales.fixture.db.connect_as(&writer);
    let insert = "INSERT INTO sales VALUES (1, '2024-01-05', 1, 70)";
    client.run(&format!("BEGIN ISOLATION LEVEL SERIALIZABLE; {insert}; PREPARE TRANSACTION '{writer}'"));
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    client.run(&format!("COMMIT PREPARED '{writer}'"));
    sales.assert_recovers();
    let log = sales.find_log("sales");
    for drop_statement in [&format!("DROP TABLE {log}"), "DROP SCHEMA cubegate_tracking CASCADE"] {
        sales.run_direct(drop_statement);
        client.run(insert);
        sales.assert_recovers();
    }
    sales.run_direct(&format!("{insert}; TRUNCATE {log}"));
    sales.assert_recovers();
}

#[test]
fn a_small_temp_file_limit_fails_no_writer() {
    let db = Database::on_shared_server();
    let writer = db.create_role("writer", "");
    let limits = format!(
        "ALTER ROLE {writer} IN DATABASE {} SET temp_file_limit = 0; GRANT INSERT ON sales TO {writer}",
        db.database
    );
    let mut sales = SalesFixture::with_cube(db, &(sales::format_setup_sql() + &limits), CUBE);
    let bulk = "SET work_mem = '64kB'; INSERT INTO sales (id, store) SELECT generate_series(1, 20000), 1";
    sales.fixture.db.connect_as(&writer).run(bulk);
    sales.assert_recovers();
}

#[test]
fn a_foreign_partition_or_a_subscription_ends_tracking() {
    let server = start_private_server(&["wal_level = logical"]);
    let source = Database::on(&server);
    source
        .connect()
        .run(&format!("CREATE TABLE sales {COLUMNS}; CREATE PUBLICATION p FOR TABLE sales WITH (publish = insert)"));
    source.connect().run("SELECT pg_create_logical_replication_slot('s', 'pgoutput')");
    let mut sales = SalesFixture::with_cube(Database::on(&server), &sales::format_setup_sql(), CUBE);

    sales.run_direct(&format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER source FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{}', dbname '{}');
         CREATE USER MAPPING FOR PUBLIC SERVER source OPTIONS (user 'postgres');
         CREATE FOREIGN TABLE far () INHERITS (sales) SERVER source OPTIONS (table_name 'sales')",
        source.port, source.database
    ));
    sales.wait_for_state("broken");
    sales
        .run_direct("INSERT INTO far VALUES (9000, '2024-01-05', 1, 70); UPDATE sales SET amount = 71 WHERE id = 9000");
    sales.pair.assert_forwarded(ALL_MEASURES_QUERY);
    sales.run_direct("DROP FOREIGN TABLE far");
    sales.assert_recovers();

    sales.run_direct(&format!(
        "CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION p WITH (create_slot = false)",
        source.url()
    ));
    wait_until("the row is copied", || sales.pair.direct.value("SELECT count(*) FROM sales WHERE id = 9000") == "1");
    sales.pair.assert_forwarded(ALL_MEASURES_QUERY);
    sales.wait_for_state("broken");
    assert!(sales.show_column("CUBES", "reason")[0].contains("a subscription writes to it"));
}

#[test]
fn a_write_through_a_transient_parent_is_seen() {
    let mut sales = SalesFixture::new();
    sales.run_direct(
        "CREATE TABLE parent (LIKE sales) PARTITION BY RANGE (id); CREATE TABLE bare (); CREATE TABLE slim (id int)",
    );
    let attached = |write| {
        format!("ALTER TABLE parent ATTACH PARTITION sales DEFAULT; {write}; ALTER TABLE parent DETACH PARTITION sales")
    };
    let with_update = |rows| {
        format!(
            "WITH gone AS (DELETE FROM slim WHERE {rows} RETURNING id) UPDATE sales SET note = '' WHERE id = 90 AND (SELECT count(*) FROM gone) > 0"
        )
    };
    let inheriting = |table, parent, write: &str| {
        format!("ALTER TABLE {table} INHERIT {parent}; {write}; ALTER TABLE {table} NO INHERIT {parent}")
    };
    for sql in [
        attached("UPDATE parent SET amount = 1"),
        attached("SAVEPOINT s; DELETE FROM parent; ROLLBACK TO s; INSERT INTO parent VALUES (1, '2024-02-02', 1, 9)"),
        inheriting("sales", "slim", "UPDATE sales SET note = ''; DELETE FROM slim WHERE id < 20"),
        inheriting("sales", "slim", &with_update("id < 40")),
        "CREATE TABLE child () INHERITS (sales); INSERT INTO child SELECT * FROM sales; DELETE FROM ONLY sales WHERE id < 50".into(),
        inheriting("child", "slim", &with_update("id < 50")),
        inheriting("stores", "bare", "DELETE FROM bare"),
    ] {
        assert!(!sales.write_and_refresh(&format!("BEGIN; {sql}; COMMIT")).is_empty(), "{sql}");
    }

    let mut sales = SalesFixture::partitioned();
    sales.run_direct("CREATE TABLE parent (LIKE sales) PARTITION BY RANGE (id)");
    assert!(!sales.write_and_refresh(&attached("DELETE FROM parent WHERE id < 20")).is_empty());
}

#[test]
fn a_row_that_moves_by_a_column_that_the_cube_lacks_is_seen() {
    let setup = format!(
        "CREATE TABLE sales {COLUMNS} PARTITION BY LIST (note); CREATE TABLE live PARTITION OF sales DEFAULT;
         CREATE TABLE archive PARTITION OF sales FOR VALUES IN ('old'); {ROWS}"
    );
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), &setup, CUBE);
    sales.run_on_gateway("CREATE CUBE part FROM live DIMENSIONS (day) MEASURES (sum(amount)) PARTITION BY day");
    sales.write_and_refresh("UPDATE sales SET note = 'old' WHERE day < '2024-02-01'");
    sales.run_on_gateway("REFRESH CUBE part");
    sales.pair.assert_cube_hit("SELECT count(*), sum(amount) FROM live");
    assert!(!sales.write_and_refresh("TRUNCATE archive").is_empty());
}

#[test]
fn writes_go_on_where_set_config_has_been_revoked() {
    let mut sales = SalesFixture::new();
    sales.run_direct("REVOKE EXECUTE ON FUNCTION set_config FROM PUBLIC");
    assert_eq!(
        sales.write_and_refresh("UPDATE sales SET amount = 0 WHERE id = 7; DELETE FROM sales WHERE id = 8").len(),
        1
    );
}
