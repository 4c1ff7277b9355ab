//! Change tracking does no harm to the warehouse's writers and maintenance.

use crate::harness::sales::{self, ALL_MEASURES_QUERY, CUBE, SalesFixture};
use crate::harness::{Batch, Database, wait_until};

#[test]
fn the_cubes_of_a_table_share_its_triggers_and_its_log() {
    let mut sales = SalesFixture::new();
    let object_count = sales.count_tracking_objects();
    sales.run_on_gateway("CREATE CUBE by_note FROM sales DIMENSIONS (note) MEASURES (sum(id))");
    assert_eq!(sales.count_tracking_objects(), object_count);
    let (job_lock, by_note) = (sales.block_jobs(), "SELECT note, sum(id) FROM sales GROUP BY note");
    sales.run_direct("UPDATE sales SET note = 'x' WHERE id = 7");
    assert_eq!(sales.count_log_entries(), 1);
    sales.pair.assert_cube_hit(by_note);
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    drop(job_lock);

    sales.run_on_gateway("REFRESH CUBE c; DROP CUBE c");
    sales.run_direct("DELETE FROM sales WHERE id = 8");
    sales.restart_gateway();
    sales.pair.wait_for_cube_hit(by_note);
    sales.run_on_gateway("DROP CUBE by_note");
    assert_eq!(sales.count_tracking_objects(), 0);
}

#[test]
fn dropping_a_cube_makes_no_writer_a_deadlock_victim() {
    let mut sales = SalesFixture::partitioned();
    let mut writers = [(); 2].map(|()| sales.fixture.db.connect());
    writers[0].run("BEGIN; INSERT INTO january VALUES (1, '2024-01-05', 1, 1)");
    writers[1].run("BEGIN; INSERT INTO february VALUES (1, '2024-02-05', 1, 1)");
    sales.pair.gateway.send(&Batch::new().query("DROP CUBE c"));
    for writer in &mut writers {
        writer.run("SELECT pg_sleep(0.1); INSERT INTO sales VALUES (1, '2024-03-05', 1, 1)");
    }
    assert_eq!(sales.pair.gateway.read_until(b'Z').error(), None);
    writers.iter_mut().for_each(|writer| drop(writer.run("COMMIT")));
    wait_until("the tracking is removed", || sales.count_tracking_objects() == 0);
}

#[test]
fn a_new_partition_is_tracked_without_waiting_for_writers() {
    let mut sales = SalesFixture::partitioned();
    let mut writer = sales.fixture.db.connect();
    sales.run_direct("CREATE TABLE june PARTITION OF sales FOR VALUES FROM ('2024-06-01') TO ('2024-07-01')");
    writer.run("BEGIN; INSERT INTO sales VALUES (1, '2024-06-05', 1, 600)");
    sales.assert_recovers();
    writer.run("COMMIT");
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
}

#[test]
fn an_insert_into_a_new_foreign_partition_succeeds() {
    let mut sales = SalesFixture::partitioned();
    let (port, database) = (sales.fixture.db.port, sales.fixture.db.database.clone());
    sales.run_direct(&format!(
        "CREATE EXTENSION postgres_fdw; CREATE TABLE remote (LIKE sales);
         CREATE SERVER loopback FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{port}', dbname '{database}');
         CREATE USER MAPPING FOR PUBLIC SERVER loopback OPTIONS (user 'postgres')"
    ));
    sales.run_direct(
        "CREATE FOREIGN TABLE june PARTITION OF sales FOR VALUES FROM ('2024-06-01') TO ('2024-07-01')
             SERVER loopback OPTIONS (table_name 'remote');
         INSERT INTO sales VALUES (1, '2024-06-05', 1, 600); UPDATE sales SET amount = 601 WHERE amount = 600",
    );
    sales.pair.assert_forwarded(ALL_MEASURES_QUERY);
}

#[test]
fn a_temp_file_limit_neither_fails_an_update_nor_invalidates_the_cube() {
    let extra_setup = "INSERT INTO sales SELECT n, date '2024-01-01' + n % 100, 1, 1 FROM generate_series(1, 8000) n";
    let mut sales =
        SalesFixture::with_cube(Database::on_shared_server(), &(sales::format_setup_sql() + extra_setup), CUBE);
    let _job_lock = sales.block_jobs();
    sales
        .fixture
        .db
        .connect()
        .run("SET temp_file_limit = 0; SET work_mem = '64kB'; UPDATE sales SET amount = amount + 1");
    sales.pair.assert_cube_hit("SELECT day, sum(amount) FROM sales GROUP BY day");
}

#[test]
fn a_locked_log_blocks_no_writer_of_another_table() {
    let mut sales = SalesFixture::new();
    let (log, mut lock_session) = (sales.find_log("sales"), sales.fixture.db.connect());
    lock_session.run(&format!("BEGIN; REINDEX TABLE {log}"));
    sales.run_direct("SET lock_timeout = '5s'; INSERT INTO stores VALUES (50, 'new')");
    sales.pair.assert_same_reply(ALL_MEASURES_QUERY);
    lock_session.run("COMMIT");
    sales.assert_recovers();
}
