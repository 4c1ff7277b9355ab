//! What a delta answers without reading a fact row, and what it leaves to the warehouse.

use crate::harness::sales::{self, ALL_MEASURES_QUERY, BLOCKING_FUNCTION, CUBE, SalesFixture};
use crate::harness::{Database, run_with_background, wait_until};

const SUMS_QUERY: &str = "SELECT region, count(*), sum(amount), avg(amount) FROM sales s LEFT JOIN stores t ON t.id = s.store GROUP BY region";

fn read_cube_statistic(sales: &mut SalesFixture, column: &str) -> u64 {
    sales.show_column("CUBES", column)[0].parse().unwrap()
}

#[test]
fn writes_and_their_compaction_read_no_fact_row() {
    let cube = "CREATE CUBE c FROM sales s JOIN stores t ON t.id = s.store DIMENSIONS (s.day, t.region) MEASURES (sum(amount)) PARTITION BY s.day";
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), &sales::format_setup_sql(), cube);
    let built_rows = read_cube_statistic(&mut sales, "upstream_rows");
    assert_eq!(built_rows.to_string(), sales.pair.direct.value("SELECT count(*) FROM sales"));
    let writes = [
        "INSERT INTO sales VALUES (1, '2031-03-03', 1, 900), (2, NULL, 77, NULL)",
        "UPDATE sales SET amount = amount + 1, store = 2 WHERE id % 100 = 7",
        "UPDATE sales SET day = '2024-04-20' WHERE id = 30",
        "DELETE FROM sales WHERE store IN (0, 3)",
    ];
    for sql in writes {
        sales.run_direct(sql);
        sales.pair.assert_cube_hit(SUMS_QUERY);
        sales.pair.assert_cube_hit("SELECT min(day), max(day), count(DISTINCT day) FROM sales");
    }
    assert_eq!(sales.show_column("CUBES", "state"), ["ready"]);
    assert!(read_cube_statistic(&mut sales, "delta_rows") > 400);

    sales.run_on_gateway("REFRESH CUBE c");
    sales.pair.assert_cube_hit(SUMS_QUERY);
    assert_eq!(["delta_rows", "upstream_rows"].map(|column| read_cube_statistic(&mut sales, column)), [0, built_rows]);
    assert_eq!(sales.show_column("CUBES", "fact_rows"), [sales.pair.direct.value("SELECT count(*) FROM sales")]);
    wait_until("the log is pruned", || sales.count_log_entries() == 0);
}

#[test]
fn a_removed_row_invalidates_only_the_measures_that_it_may_have_decided() {
    let mut sales = SalesFixture::new();
    let _job_lock = sales.block_jobs();
    let format_query = |measure| format!("SELECT {measure} FROM sales");
    sales.run_direct("INSERT INTO sales VALUES (1, '2024-03-03', 1, 900, 'new')");
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    sales.run_direct("UPDATE sales SET amount = 21 WHERE id = 20");
    sales.pair.assert_cube_hit(&format_query("min(amount), max(amount), count(DISTINCT buyer)"));
    sales.run_direct("DELETE FROM sales WHERE amount = 900");
    sales.pair.assert_cube_hit(&format_query("sum(amount), min(amount)"));
    for measure in ["max(amount)", "count(DISTINCT buyer)"] {
        sales.pair.assert_same_reply(&format_query(measure));
        assert_eq!(sales.pair.gateway.get_route(&format_query(measure)), "cube, merged with upstream ranges");
    }
}

#[test]
fn a_lookup_change_delays_only_the_queries_that_read_it() {
    let mut sales = SalesFixture::new();
    let (_job_lock, mut lock_session) = (sales.block_jobs(), sales.fixture.db.connect());
    let by_month = "SELECT month, sum(amount) FROM sales s JOIN days d ON d.day = s.day GROUP BY month";
    sales.pair.assert_cube_hit(by_month);
    sales.run_direct("UPDATE stores SET region = 'moved' WHERE id = 1; DELETE FROM sales WHERE id = 7");
    sales.pair.assert_cube_hit(by_month);
    sales.pair.assert_cube_hit(SUMS_QUERY);
    for sql in [
        "DELETE FROM stores WHERE id = 2",
        "INSERT INTO stores VALUES (99, 'found')",
        "UPDATE stores SET id = 2 WHERE id = 3",
    ] {
        lock_session.run(sql);
        sales.pair.assert_cube_hit(by_month);
        sales.pair.assert_cube_hit(SUMS_QUERY);
    }
}

#[test]
fn a_query_reads_two_cubes_at_one_snapshot_while_both_are_written() {
    let setup = "CREATE TABLE debits AS SELECT n % 9 AS account, n AS amount FROM generate_series(1, 500) n; CREATE TABLE credits AS TABLE debits";
    let cubes = ["debits", "credits"]
        .map(|table| format!("CREATE CUBE {table} FROM {table} DIMENSIONS (account) MEASURES (sum(amount));"));
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), setup, &cubes.concat());
    let (mut writer, balance) =
        (sales.fixture.db.connect(), "SELECT (SELECT sum(amount) FROM debits) - (SELECT sum(amount) FROM credits)");
    let transfer = || {
        drop(writer.run("INSERT INTO debits VALUES (1, 5); UPDATE credits SET amount = amount + 5 WHERE account = 0 AND amount = (SELECT max(amount) FROM credits WHERE account = 0)"))
    };
    let hit_count = run_with_background(transfer, || {
        sales.pair.disable_pushdown();
        let replies = (0..300).map(|_| sales.pair.gateway.query(balance)).filter(|reply| reply.error().is_none());
        replies.inspect(|reply| assert_eq!(reply.rows(), [["0"]])).count()
    });
    assert!(hit_count >= 270, "{hit_count} hits");
}

#[test]
fn a_bulk_insert_is_logged_by_position_and_only_its_range_is_read() {
    let mut sales = SalesFixture::new();
    let job_lock = sales.block_jobs();
    sales.run_direct(
        "INSERT INTO sales SELECT 5000 + n, date '2024-05-01' + n / 10000, 1, n FROM generate_series(0, 29999) n;
         DELETE FROM sales WHERE id = 34999",
    );
    assert!(sales.count_log_entries() < 10_100);
    sales.pair.assert_same_reply(ALL_MEASURES_QUERY);
    drop(job_lock);
    assert_eq!(sales.write_and_refresh("SELECT").len(), 1);
}

#[test]
fn columns_that_swap_names_during_a_write_are_not_confused() {
    let mut sales = SalesFixture::new();
    let swap =
        "ALTER TABLE sales RENAME amount TO x; ALTER TABLE sales RENAME id TO amount; ALTER TABLE sales RENAME x TO id";
    sales.run_direct("UPDATE sales SET amount = 3 WHERE id = 5");
    sales.run_direct(&format!("{swap}; UPDATE sales SET id = id + 100 WHERE amount = 7; {swap}"));
    sales.assert_recovers();
}

#[test]
fn a_write_while_the_tracking_schema_has_another_name_is_seen() {
    let mut sales = SalesFixture::new();
    sales.run_direct(
        "ALTER SCHEMA cubegate_tracking RENAME TO elsewhere; DELETE FROM sales WHERE id < 30;
         ALTER SCHEMA elsewhere RENAME TO cubegate_tracking",
    );
    sales.assert_recovers();
}

#[test]
fn a_log_shows_no_row_that_a_policy_hides() {
    let db = Database::on_shared_server();
    let reader = db.create_role("reader", "IN ROLE pg_read_all_data");
    let mut sales = SalesFixture::with_cube(db, &sales::format_setup_sql(), CUBE);
    let (log, mut client) = (sales.find_log("sales"), sales.fixture.db.connect_as(&reader));
    sales.run_direct("ALTER TABLE sales ENABLE ROW LEVEL SECURITY");
    for _ in 0..2 {
        sales.run_direct("INSERT INTO sales VALUES (1, '2024-03-03', 1, 900, 'secret')");
        assert_eq!(client.value(&format!("SELECT count(*) FROM {log} entry WHERE entry::text LIKE '%secret%'")), "0");
        sales.assert_recovers();
    }
}

#[test]
fn the_rows_that_are_logged_during_a_refresh_are_applied_once() {
    let setup = format!("{} {BLOCKING_FUNCTION}", sales::format_setup_sql());
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), &setup, &sales::format_blocking_cube());
    let (build_lock, write) = (sales.block_builds(), "UPDATE sales SET amount = amount + 1");
    sales.run_on_gateway("REFRESH CUBE c FULL NOWAIT");
    sales.wait_for_blocked_build();
    sales.run_direct(&[write; 3].join(";"));
    assert!(read_cube_statistic(&mut sales, "delta_rows") > 3000);
    drop(build_lock);
    wait_until("the refresh ends", || sales.show_column("JOBS", "state").iter().all(|state| state == "done"));
    for _ in 0..2 {
        sales.pair.assert_cube_hit(SUMS_QUERY);
        sales.run_direct(write);
    }
}

#[test]
fn a_lookup_change_reads_only_the_fact_rows_of_its_keys() {
    let setup = "CREATE TABLE regions AS SELECT n AS id, 'region ' || n AS name FROM generate_series(0, 999) n;
        CREATE TABLE stores AS SELECT 's' || n AS code, n / 2 AS region, 'city ' || n % 7 AS city FROM generate_series(0, 1999) n;
        ALTER TABLE regions ADD PRIMARY KEY (id); ALTER TABLE stores ADD PRIMARY KEY (code);
        CREATE TABLE sales (id int, store text, amount int) PARTITION BY HASH (id);
        CREATE TABLE even PARTITION OF sales FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd PARTITION OF sales FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO sales SELECT n, 's' || n % 2001, n FROM generate_series(1, 20000) n";
    let from = "FROM sales s LEFT JOIN stores t ON t.code = s.store LEFT JOIN regions r ON r.id = t.region";
    let cube = format!("CREATE CUBE c {from} DIMENSIONS (city, name) MEASURES (sum(amount))");
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), setup, &cube);
    let query = format!("SELECT city, name, count(*), sum(amount) {from} GROUP BY 1, 2");
    let count_rows_read = |sales: &mut SalesFixture, sql: &str| {
        let before = read_cube_statistic(sales, "upstream_rows");
        sales.run_direct(sql);
        sales.pair.assert_cube_hit(&query);
        sales.run_on_gateway("REFRESH CUBE c");
        sales.pair.assert_cube_hit(&query);
        read_cube_statistic(sales, "upstream_rows") - before
    };
    let writes = [
        "UPDATE stores SET city = 'moved' WHERE code = 's1'",
        "UPDATE regions SET name = 'renamed' WHERE id = 3",
        "INSERT INTO stores VALUES ('s2000', 1, 'found')",
        "UPDATE sales SET store = 's9', id = id + 1 WHERE id < 50; INSERT INTO sales VALUES (0, 's9', 5)",
        "UPDATE sales SET amount = amount WHERE store = 's9'",
        "DELETE FROM stores WHERE code = 's9'; UPDATE regions SET id = -1 WHERE id = 7",
    ];
    for sql in writes {
        let row_count = count_rows_read(&mut sales, sql);
        assert!(row_count < 1000, "{row_count} rows were read after {sql}");
    }

    sales.restart_gateway();
    sales.pair.wait_for_cube_hit(&query);
    let move_store = "UPDATE stores SET region = region + 1 WHERE code = 's5'";
    assert!(count_rows_read(&mut sales, move_store) >= 20_000);
    wait_until("the key index has been built again", || count_rows_read(&mut sales, move_store) < 1000);
}

#[test]
fn thousands_of_logged_rows_are_applied_and_compacted_without_a_fact_row() {
    let cube = "CREATE CUBE c FROM sales s JOIN stores t ON t.id = s.store JOIN days d ON d.day = s.day
        DIMENSIONS (month, region, note) MEASURES (sum(amount), sum(amount * t.id), count(buyer)) PARTITION BY s.day";
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), &sales::format_setup_sql(), cube);
    let query = "SELECT month, region, note, count(buyer), sum(amount), sum(amount * t.id)
        FROM sales s LEFT JOIN stores t ON t.id = s.store LEFT JOIN days d ON d.day = s.day GROUP BY 1, 2, 3";
    sales.run_direct(
        "INSERT INTO sales SELECT id + 5000, day + 7, store + 1, amount, 'copy' FROM sales, generate_series(1, 8);
         DELETE FROM sales WHERE id % 5 = 0",
    );
    sales.pair.assert_cube_hit(query);
    sales.run_on_gateway("REFRESH CUBE c");
    let built_rows = read_cube_statistic(&mut sales, "upstream_rows");
    let job_lock = sales.block_jobs();
    let update = "UPDATE sales SET amount = amount - 1, store = store + 1, day = day - 3";
    for sql in [update, update, "DELETE FROM sales WHERE id = 7", "INSERT INTO sales VALUES (1, '2024-02-02', 2, 9)"] {
        sales.run_direct(sql);
        sales.pair.assert_cube_hit(query);
    }
    assert_eq!(read_cube_statistic(&mut sales, "upstream_rows"), built_rows);
    for sql in [
        "UPDATE stores SET region = 'moved' WHERE id = 3",
        update,
        "INSERT INTO days VALUES ('2031-01-01', 1)",
        "INSERT INTO sales VALUES (1, '2031-01-01', 3, 9)",
    ] {
        sales.run_direct(sql);
        sales.pair.assert_cube_hit(query);
    }
    drop(job_lock);
    sales.run_on_gateway("REFRESH CUBE c");
    sales.pair.assert_cube_hit(query);
}
