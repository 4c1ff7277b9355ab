//! `pg_dump` and `pg_restore` beside a running gateway.

use std::path::Path;
use std::time::Instant;

use crate::harness::sales::{self, ALL_MEASURES_QUERY, CUBE, SalesFixture};
use crate::harness::{Database, Endpoint, Fixture, run_command, wait_until};

fn try_dump(db: &Endpoint, role: &str, path: &Path) -> bool {
    db.create_command("pg_dump")
        .args(["--username", role, "--format=custom", "--file"])
        .arg(path)
        .output()
        .unwrap()
        .status
        .success()
}

#[test]
fn the_owner_of_the_database_dumps_it_and_reads_no_more_than_before() {
    let (db, dump) = (Database::on_shared_server(), tempfile::NamedTempFile::new().unwrap());
    let owner = db.create_role("owner", "");
    db.set_up(&sales::format_setup_sql());
    let service_account = db.connect().value("SELECT relowner::regrole FROM pg_class WHERE relname = 'sales'");
    db.connect().run(&format!("ALTER DATABASE {} OWNER TO {owner}; GRANT SELECT ON sales, stores, days TO {owner}; GRANT CREATE ON DATABASE {0} TO {service_account}", db.database));
    let mut sales = SalesFixture::from_fixture(Fixture::on(db, "SELECT"));
    wait_until("the dump works without a cube", || try_dump(&sales.fixture.db, &owner, dump.path()));
    sales.run_on_gateway(CUBE);
    sales.run_direct("DELETE FROM sales WHERE id = 7");
    assert!(try_dump(&sales.fixture.db, &owner, dump.path()));

    let restored = Database::on_shared_server();
    run_command(
        restored
            .create_command("pg_restore")
            .args(["--single-transaction", "--dbname", &restored.database])
            .arg(dump.path()),
    );
    let sql = "WITH deleted AS (DELETE FROM sales RETURNING amount) SELECT sum(amount) FROM deleted";
    assert_eq!(restored.connect().value(sql), sales.pair.direct.value("SELECT sum(amount) FROM sales"));

    let (log, mut client) = (sales.find_log("sales"), sales.fixture.db.connect_as(&owner));
    sales.fixture.gateway.kill();
    sales.run_direct(&format!("REVOKE SELECT ON sales FROM {owner}"));
    sales.run_direct("INSERT INTO sales VALUES (1, '2024-03-03', 1, 900, 'secret')");
    assert_eq!(client.value(&format!("SELECT count(*) FROM {log} entry WHERE entry::text LIKE '%secret%'")), "0");
    sales.restart_gateway();
    wait_until("the grants are revoked", || client.query("TABLE cubegate.segment").error().is_some());
    sales.assert_recovers();
}

#[test]
fn a_restore_with_clean_succeeds_beside_a_running_gateway() {
    let (mut sales, dump) = (SalesFixture::new(), tempfile::NamedTempFile::new().unwrap());
    assert!(try_dump(&sales.fixture.db, "postgres", dump.path()));
    for options in [&["--clean"][..], &["--clean", "--single-transaction"], &["--clean"]] {
        sales.run_direct("DELETE FROM sales WHERE id < 100");
        sales.run_on_gateway("REFRESH CUBE c");
        let db = &sales.fixture.db;
        run_command(db.create_command("pg_restore").args(options).args(["--dbname", &db.database]).arg(dump.path()));
        sales.pair.wait_for_cube_hit(ALL_MEASURES_QUERY);
    }
}

#[test]
fn a_log_loses_its_row_security_with_its_table() {
    let (mut sales, dump) = (SalesFixture::new(), tempfile::NamedTempFile::new().unwrap());
    let reader = sales.fixture.db.create_role("reader", "IN ROLE pg_read_all_data");
    let sql = format!("SELECT relrowsecurity FROM pg_class WHERE oid = '{}'::regclass", sales.find_log("sales"));
    for (action, expected) in [("ENABLE", "t"), ("DISABLE", "f")] {
        sales.run_direct(&format!("ALTER TABLE sales {action} ROW LEVEL SECURITY"));
        wait_until("the log follows", || sales.pair.direct.value(&sql) == expected);
    }
    assert!(try_dump(&sales.fixture.db, &reader, dump.path()));
}

#[test]
fn a_new_cube_makes_no_writer_queue_behind_a_dump() {
    let mut sales = SalesFixture::new();
    let (log, mut dump_session) = (sales.find_log("sales"), sales.fixture.db.connect());
    dump_session.run(&format!("BEGIN; LOCK {log} IN ACCESS SHARE MODE"));
    sales.run_on_gateway("CREATE CUBE by_note FROM sales DIMENSIONS (note) NOWAIT");
    sales.run_direct("SET lock_timeout = 350");
    // The job's timeouts reach their greatest value within this time.
    let started_at = Instant::now();
    wait_until("the job has tried several times", || {
        sales.run_direct("UPDATE sales SET amount = 1 WHERE id = 7");
        started_at.elapsed().as_secs() >= 3
    });
    dump_session.run("COMMIT");
    sales.pair.wait_for_cube_hit("SELECT note, count(*) FROM sales GROUP BY note");
}
