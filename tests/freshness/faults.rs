//! Faults of the warehouse, the metastore and the disk end in forwarding and a rebuild.

use std::fs;
use std::process::Command;

use crate::harness::sales::{self, ALL_MEASURES_QUERY, CUBE, SalesFixture};
use crate::harness::{Database, Fixture, Gateway, run_command, start_private_server, wait_until};

fn create_private_fixture() -> SalesFixture {
    SalesFixture::with_cube(Database::on(&start_private_server(&[])), &sales::format_setup_sql(), CUBE)
}

#[test]
fn a_clean_restart_keeps_the_cube_and_a_crash_rebuilds_it() {
    let mut sales = create_private_fixture();
    let segments = sales.show_column("SEGMENTS", "segment");
    sales.fixture.db.server.stop().unwrap();
    sales.fixture.gateway.restart();
    sales.fixture.db.server.restart().unwrap();
    sales.reconnect();
    sales.assert_recovers();
    assert_eq!(sales.show_column("SEGMENTS", "segment"), segments);

    let _job_lock = sales.block_jobs();
    sales.run_direct("DELETE FROM sales WHERE id = 49");
    sales.run_direct("BEGIN; INSERT INTO sales VALUES (1, '2024-03-03', 1, 900); PREPARE TRANSACTION 'late'");
    sales.fixture.db.server.crash().unwrap();
    sales.fixture.db.server.restart().unwrap();
    sales.reconnect();
    sales.pair.assert_forwarded(ALL_MEASURES_QUERY);
    wait_until("the rebuild waits", || sales.show_column("JOBS", "waiting_for")[0].starts_with("a lock"));
    sales.run_direct("COMMIT PREPARED 'late'");
    sales.assert_recovers();
}

#[test]
fn a_promoted_standby_is_not_trusted_with_the_primarys_log() {
    let mut sales = create_private_fixture();
    let job_lock = sales.block_jobs();
    sales.run_direct("DELETE FROM sales WHERE id = 49");
    let standby = sales.fixture.db.start_standby();
    sales.fixture.gateway.kill();
    drop(job_lock);
    standby.server.promote().unwrap();
    sales.fixture.gateway.flags = vec!["--upstream".into(), standby.url()];
    sales.fixture.db = standby;
    sales.restart_gateway();
    sales.assert_recovers();
}

#[test]
fn a_warehouse_restored_from_a_cold_copy_is_noticed() {
    let (db, metastore) = (Database::on(&start_private_server(&[])), Database::on_shared_server());
    db.connect().run(&sales::format_setup_sql());
    let (server, gateway) = (db.server.clone(), Gateway::start_with(&db, &["--metastore", &metastore.url()]));
    let mut sales = SalesFixture::from_fixture(Fixture { gateway, db });
    sales.run_on_gateway(CUBE);
    let [data, copy] = ["data", "copy"].map(|name| server.directory().join(name));
    server.stop().unwrap();
    run_command(Command::new("cp").arg("-a").args([&data, &copy]));
    server.restart().unwrap();
    sales.reconnect();
    sales.write_and_refresh("DELETE FROM sales WHERE id = 49");

    sales.fixture.gateway.kill();
    server.stop().unwrap();
    fs::remove_dir_all(&data).unwrap();
    fs::rename(&copy, &data).unwrap();
    server.restart().unwrap();
    let use_up_transaction_ids = "DO 'BEGIN FOR n IN 1..500 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END'";
    sales.fixture.db.connect().run(use_up_transaction_ids);
    sales.restart_gateway();
    sales.assert_recovers();
}

#[test]
fn a_restored_dump_stays_writable_and_gets_its_own_build() {
    let mut sales = SalesFixture::new();
    let dump = tempfile::NamedTempFile::new().unwrap();
    run_command(sales.fixture.db.create_command("pg_dump").arg("--file").arg(dump.path()));
    let restored = Database::on_shared_server();
    restored.run_psql(&["--file", dump.path().to_str().unwrap()]);
    restored.connect().run("DELETE FROM sales WHERE id = 49; TRUNCATE days");
    let mut copy = SalesFixture::from_fixture(Fixture { gateway: Gateway::start(&restored), db: restored });
    copy.assert_recovers();
    copy.run_on_gateway("DROP CUBE c");
    assert_eq!(copy.count_tracking_objects(), 0);
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
}

#[test]
fn the_metastore_of_another_warehouse_gives_no_wrong_answer() {
    let server = start_private_server(&[]);
    let mut sales = SalesFixture::with_cube(
        Database::on(&server),
        &sales::format_setup_sql(),
        &format!("{CUBE} WITH (freshness = 'manual')"),
    );
    sales.fixture.gateway.kill();
    let (database, url) =
        (sales.fixture.db.database.clone(), sales.fixture.db.url().replace(&sales.fixture.db.database, "first"));
    let mut operator = Database::on(&server).connect();
    operator.run(&format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{database}'"));
    operator.run(&format!("ALTER DATABASE {database} RENAME TO first"));
    // The copy's tables have the same OIDs.
    operator.run(&format!("CREATE DATABASE {database} TEMPLATE first"));
    sales.fixture.db.connect().run("DELETE FROM sales WHERE id = 49");
    sales.fixture.gateway.flags.extend(["--metastore".into(), url]);
    sales.restart_gateway();
    sales.assert_recovers();
}

#[test]
fn queries_stay_exact_through_a_metastore_outage() {
    let (db, metastore) = (Database::on_shared_server(), Database::on(&start_private_server(&[])));
    db.connect().run(&sales::format_setup_sql());
    let gateway = Gateway::start_with(&db, &["--metastore", &metastore.url()]);
    let mut sales = SalesFixture::from_fixture(Fixture { gateway, db });
    sales.run_on_gateway(CUBE);
    metastore.server.stop().unwrap();
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    sales.run_direct("DELETE FROM sales WHERE id = 49");
    sales.pair.assert_same_reply(ALL_MEASURES_QUERY);
    assert!(sales.pair.gateway.assert_fails("REFRESH CUBE c").0[&'M'].contains("metastore"));
    sales.restart_gateway();
    sales.pair.assert_same_reply(ALL_MEASURES_QUERY);
    metastore.server.restart().unwrap();
    sales.assert_recovers();
}

#[test]
fn missing_and_corrupt_files_are_rebuilt() {
    let mut sales = SalesFixture::new();
    let corruptions: [fn(&std::path::Path); 3] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::write(path, b"PAR1").unwrap(),
        |path| {
            let mut bytes = fs::read(path).unwrap();
            bytes[4..40].iter_mut().for_each(|byte| *byte ^= 0x55);
            fs::write(path, bytes).unwrap();
        },
    ];
    for corrupt in corruptions {
        let segments = sales.show_column("SEGMENTS", "segment");
        sales.fixture.gateway.kill();
        sales.list_files().iter().for_each(|path| corrupt(path));
        sales.restart_gateway();
        sales.assert_recovers();
        assert_ne!(sales.show_column("SEGMENTS", "segment"), segments);
    }
}

#[test]
fn an_unwritable_disk_fails_only_the_job() {
    let mut sales = SalesFixture::new();
    let directory = sales.list_files().first().unwrap().parent().unwrap().to_owned();
    fs::remove_dir_all(&directory).unwrap();
    std::os::unix::fs::symlink("/dev/full", &directory).unwrap();
    sales.run_direct("DELETE FROM sales WHERE id = 49");
    wait_until("the refresh fails", || sales.show_column("JOBS", "error")[0] != "NULL");
    sales.pair.assert_same_reply(ALL_MEASURES_QUERY);

    fs::remove_file(&directory).unwrap();
    sales.assert_recovers();
    sales.wait_for_file_cleanup();
}

#[test]
fn a_restart_needs_no_free_space_in_the_data_directory() {
    let mut sales = SalesFixture::new();
    let directory = sales.fixture.gateway.data_dir();
    let read_modified = || directory.metadata().unwrap().modified().unwrap();
    let before = read_modified();
    sales.restart_gateway();
    sales.assert_recovers();
    assert_eq!(read_modified(), before);
}

#[test]
fn files_that_cannot_be_opened_for_a_while_are_not_discarded() {
    let mut sales = SalesFixture::with_cube(
        Database::on_shared_server(),
        &sales::format_setup_sql(),
        &format!("{CUBE} WITH (freshness = 'manual')"),
    );
    let (files, built) = (sales.list_files(), sales.pair.assert_cube_hit(ALL_MEASURES_QUERY));
    sales.run_direct("DELETE FROM sales WHERE id < 100");
    sales.fixture.gateway.kill();
    // A link to itself fails to open even for root, whom permissions do not bind.
    let saved = tempfile::tempdir().unwrap();
    for file in &files {
        fs::rename(file, saved.path().join(file.file_name().unwrap())).unwrap();
        std::os::unix::fs::symlink(file, file).unwrap();
    }
    sales.restart_gateway();
    sales.pair.warm_up(ALL_MEASURES_QUERY);
    files.iter().for_each(|file| fs::rename(saved.path().join(file.file_name().unwrap()), file).unwrap());
    wait_until("the cube answers", || sales.pair.gateway.get_route(ALL_MEASURES_QUERY) == "cube");
    let mut rows = [sales.pair.gateway.run(ALL_MEASURES_QUERY).rows(), built.rows()];
    rows.iter_mut().for_each(|rows| rows.sort());
    assert_eq!((&rows[0], sales.list_files()), (&rows[1], files));
}
