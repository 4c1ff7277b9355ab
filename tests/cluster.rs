//! Several gateways on one metastore and one data directory.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use nix::sys::signal::Signal;

use crate::freshness::concurrent::{StopGuard, TOTALS, run_reader, run_writer};
use crate::harness::sales::{self, ALL_MEASURES_QUERY, BLOCKING_FUNCTION, CUBE, SalesFixture};
use crate::harness::{Batch, Database, Endpoint, Fixture, Gateway, SessionPair, wait_until};

/// A shop without a cube, behind a gateway of this role.
fn create_fixture(role: &str) -> SalesFixture {
    let db = Database::on_shared_server();
    db.connect().run(&format!("{BLOCKING_FUNCTION}{}", sales::format_setup_sql()));
    SalesFixture::from_fixture(Fixture { gateway: Gateway::start_with(&db, &["--role", role]), db })
}

fn start_peer_gateway(sales: &SalesFixture, role: &str) -> Gateway {
    let shared = sales.fixture.gateway.data_dir();
    Gateway::start_with(&sales.fixture.db, &["--role", role, "--data-dir", shared.to_str().unwrap()])
}

/// Does to a paused gateway at once what the server does after twenty seconds.
fn expire_membership(sales: &mut SalesFixture, gateway: &Gateway) {
    let from_clause = format!("FROM cubegate.gateway WHERE address = '{}'", gateway.address());
    sales.run_direct(&format!("SELECT pg_terminate_backend(backend) {from_clause}"));
    wait_until("the others notice", || sales.pair.direct.value(&format!("SELECT count(*) {from_clause}")) == "0");
}

#[test]
fn each_gateway_sees_a_change_as_soon_as_its_statement_returns() {
    let mut sales = create_fixture("all");
    let second = start_peer_gateway(&sales, "all");
    let mut other = SessionPair { direct: sales.fixture.db.connect(), gateway: second.connect() };
    wait_until("they know of each other", || sales.show_column("GATEWAYS", "role").len() == 2);
    let mut apply_and_get_route = |sales: &mut SalesFixture, sql: &str| {
        sales.run_on_gateway(sql);
        // A statement waits only so long for a gateway that is starved of time.
        let lagging_count_sql =
            "SELECT count(*) FROM cubegate.gateway g, cubegate.instance i WHERE g.revision < i.revision";
        wait_until("all have it", || other.direct.value(lagging_count_sql) == "0");
        other.gateway.get_route(ALL_MEASURES_QUERY)
    };
    assert_eq!(apply_and_get_route(&mut sales, &format!("{CUBE} WITH (freshness = 'manual')")), "cube");
    assert_eq!(apply_and_get_route(&mut sales, "ALTER CUBE c DISABLE"), "upstream");
    sales.run_direct("DELETE FROM sales WHERE id < 30");
    assert_eq!(
        apply_and_get_route(&mut sales, "ALTER CUBE c ENABLE; REFRESH CUBE c; ALTER CUBE c ADD DIMENSION buyer"),
        "cube"
    );
    other.assert_cube_hit(ALL_MEASURES_QUERY);
    other.assert_cube_hit("SELECT buyer, count(*) FROM sales GROUP BY 1");
    other.gateway.run("DROP CUBE c");
    wait_until("its files are gone", || sales.list_files().is_empty());
    assert_eq!(sales.show_column("CUBES", "name"), [""; 0]);
}

#[test]
fn a_query_gateway_has_its_jobs_run_by_a_builder() {
    let mut sales = create_fixture("query");
    sales.pair.gateway.send(&Batch::new().query(CUBE));
    assert!(sales.pair.gateway.read_until(b'N').notices()[0].message().contains("a gateway that builds"));
    let builder = start_peer_gateway(&sales, "build");
    assert_eq!(sales.pair.gateway.read_until(b'Z').error(), None);
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    assert_eq!(builder.log_in("postgres", "", &[]).unwrap().err().unwrap().code(), "57P03");
    assert_eq!(sales.pair.gateway.assert_fails("ALTER CUBE c ADD DIMENSION 1 / (s.id - 7)").code(), "22012");

    sales.run_direct("DELETE FROM sales WHERE id = 49");
    sales.assert_recovers();
    let parquet = sales.list_files().into_iter().collect::<Vec<_>>();
    parquet.iter().for_each(|path| drop(std::fs::remove_file(path)));
    wait_until("it is built anew", || sales.list_files().iter().any(|path| !parquet.contains(path)));
    sales.assert_recovers();
    assert!(!sales.fixture.gateway.read_log().contains("a job has ended"));
}

#[test]
fn a_cancel_request_reaches_its_session_through_any_gateway() {
    let mut sales = create_fixture("all");
    let second = start_peer_gateway(&sales, "query");
    let _build_lock = sales.block_builds();
    sales.pair.gateway.send(&Batch::new().query(sales::format_blocking_cube()));
    sales.wait_for_blocked_build();
    sales.pair.gateway.cancel_at(second.address());
    assert_eq!(sales.pair.gateway.read_until(b'Z').error().unwrap().code(), "57014");
}

#[test]
fn a_paused_builder_loses_its_job_and_cannot_publish_late() {
    let mut sales = create_fixture("query");
    let first = start_peer_gateway(&sales, "build");
    sales.run_on_gateway(&format!("{} WITH (freshness = 'manual')", sales::format_blocking_cube()));
    let build_lock = sales.block_builds();
    sales.run_on_gateway("REFRESH CUBE c NOWAIT");
    sales.wait_for_blocked_build();
    first.signal(Signal::SIGSTOP);
    drop(build_lock);
    sales.run_direct("DELETE FROM sales WHERE id < 100");

    let _second = start_peer_gateway(&sales, "build");
    wait_until("the job has been taken over and done", || sales.show_column("JOBS", "state")[0] == "done");
    wait_until("its build is served", || {
        sales.show_column("CUBES", "fact_rows") == [sales.pair.direct.value("SELECT count(*) FROM sales")]
    });
    let published = "SELECT snapshot_at::text FROM cubegate.build";
    let before = sales.pair.direct.value(published);
    first.signal(Signal::SIGCONT);
    wait_until("it gives up", || {
        first.read_log().lines().any(|it| it.contains("has ended") && it.contains("\"refresh\""))
    });
    assert_eq!(sales.pair.direct.value(published), before);
    wait_until("it is back", || sales.show_column("GATEWAYS", "role").len() == 3);
    sales.wait_for_file_cleanup();
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
}

#[test]
fn a_job_survives_the_loss_of_its_gateways_membership() {
    let mut sales = create_fixture("all");
    sales.run_on_gateway(&format!("{} WITH (freshness = 'manual')", sales::format_blocking_cube()));
    sales.run_direct("DELETE FROM sales WHERE id < 100");
    let (build_lock, before) = (sales.block_builds(), sales.show_column("GATEWAYS", "gateway"));
    sales.run_on_gateway("REFRESH CUBE c NOWAIT");
    sales.wait_for_blocked_build();
    sales.run_direct("SELECT pg_terminate_backend(backend) FROM cubegate.gateway");
    wait_until("it is back", || sales.show_column("GATEWAYS", "gateway").iter().any(|id| !before.contains(id)));
    drop(build_lock);
    wait_until("the job is done", || sales.show_column("JOBS", "state")[0] == "done");
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
}

#[test]
fn a_gateway_without_cluster_membership_forwards_for_a_manual_cube() {
    let mut sales = create_fixture("query");
    let _builder = start_peer_gateway(&sales, "build");
    sales.run_on_gateway(&format!("{CUBE} WITH (freshness = 'manual')"));
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    sales.run_direct("ALTER TABLE cubegate.gateway RENAME TO away");
    wait_until("it forwards", || sales.pair.gateway.get_route(ALL_MEASURES_QUERY) == "upstream");
    sales.run_direct("ALTER TABLE cubegate.away RENAME TO gateway");
    wait_until("it answers again", || sales.pair.gateway.get_route(ALL_MEASURES_QUERY) == "cube");
}

#[test]
fn a_file_stays_until_every_gateway_has_released_it() {
    let mut sales = create_fixture("all");
    sales.run_on_gateway(CUBE);
    let (reader, before) = (start_peer_gateway(&sales, "query"), sales.list_files());
    // It cannot say that it has moved on while its row is locked.
    let mut lock_session = sales.fixture.db.connect();
    lock_session
        .run(&format!("BEGIN; SELECT FROM cubegate.gateway WHERE address = '{}' FOR NO KEY UPDATE", reader.address()));
    sales.run_on_gateway("REFRESH CUBE c FULL; DROP CUBE IF EXISTS another");
    assert!(before.is_subset(&sales.list_files()));
    drop(lock_session);
    sales.wait_for_file_cleanup();
    assert!(before.is_disjoint(&sales.list_files()));
}

#[test]
fn totals_hold_while_builders_are_killed_and_paused() {
    let mut sales = create_fixture("query");
    let mut builders = [(); 2].map(|()| start_peer_gateway(&sales, "all"));
    sales.run_on_gateway(CUBE);
    let totals = sales.pair.direct.run(TOTALS).rows().remove(0);
    let db = Endpoint::clone(&sales.fixture.db);
    let gateways = [&sales.fixture.gateway, &builders[0], &builders[1]].map(|gateway| Endpoint::clone(gateway));
    let (is_stopped, commit_count, result_count) = (AtomicBool::new(false), AtomicUsize::new(0), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        let _stop = StopGuard(&is_stopped);
        let (db, totals, is_stopped, commit_count, result_count) =
            (&db, &totals, &is_stopped, &commit_count, &result_count);
        let mut threads =
            Vec::from([0, 1].map(|seed| scope.spawn(move || run_writer(db, seed, is_stopped, commit_count))));
        threads.extend(
            gateways.iter().map(|gateway| scope.spawn(move || run_reader(gateway, totals, is_stopped, result_count))),
        );
        for round in 0..4 {
            let before = result_count.load(Relaxed);
            wait_until("there are more answers", || {
                threads.iter().any(|it| it.is_finished()) || result_count.load(Relaxed) > before + 10
            });
            let target_builder = &mut builders[round % 2];
            target_builder.connect().run("REFRESH CUBE c FULL NOWAIT");
            if round < 2 {
                target_builder.kill();
                sales.run_on_gateway("REFRESH CUBE c");
                target_builder.restart();
            } else {
                target_builder.signal(Signal::SIGSTOP);
                expire_membership(&mut sales, target_builder);
                sales.run_on_gateway("REFRESH CUBE c");
                target_builder.signal(Signal::SIGCONT);
                wait_until("it is back", || sales.show_column("GATEWAYS", "role").len() == 3);
            }
        }
    });
    sales.assert_recovers();
    sales.wait_for_file_cleanup();
    for builder in &builders {
        let mut pair = SessionPair { direct: db.connect(), gateway: builder.connect() };
        wait_until("it answers alone", || pair.gateway.get_route(ALL_MEASURES_QUERY) == "cube");
        pair.assert_same_reply(ALL_MEASURES_QUERY);
    }
}
