//! Maintenance of segments, jobs and the change log over a cube's lifecycle.

use crate::harness::sales::{self, ALL_MEASURES_QUERY, BLOCKING_FUNCTION, CUBE, SalesFixture};
use crate::harness::{Database, Fixture, wait_until};

#[test]
fn appends_become_small_segments_that_are_merged_again() {
    let mut sales = SalesFixture::new();
    let built = sales.show_column("SEGMENTS", "segment");
    for day in 1..=20 {
        sales.run_direct(&format!("INSERT INTO sales VALUES (1, '2024-05-{day}', 1, {day}, 'n{day}')"));
        sales.run_on_gateway("REFRESH CUBE c");
    }
    wait_until("the small segments are merged", || sales.show_column("SEGMENTS", "segment").len() <= built.len() + 8);
    let kept_count = sales.show_column("SEGMENTS", "segment").into_iter().filter(|id| built.contains(id)).count();
    assert!(kept_count >= built.len() - 3, "only {kept_count} of {} segments were kept", built.len());
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    sales.wait_for_file_cleanup();
    wait_until("the log is pruned", || sales.count_log_entries() == 0);

    let segments = sales.show_column("SEGMENTS", "segment");
    sales.restart_gateway();
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    assert!(sales.show_column("SEGMENTS", "segment").iter().filter(|id| segments.contains(id)).count() >= kept_count);
}

#[test]
fn a_frequently_written_day_is_split_from_a_large_segment() {
    let extra_setup = "INSERT INTO sales SELECT n, date '2024-01-01' + n % 120, 1, 1 FROM generate_series(1, 120000) n";
    let mut sales =
        SalesFixture::with_cube(Database::on_shared_server(), &(sales::format_setup_sql() + extra_setup), CUBE);
    // A distinct count cannot be derived after a delete, so the segment is read again.
    let write = "DELETE FROM sales WHERE ctid = (SELECT max(ctid) FROM sales WHERE day = '2024-03-03')";
    sales.write_and_refresh(write);
    assert_eq!(sales.write_and_refresh(write), ["2024-03-03"]);
}

#[test]
fn segments_are_merged_and_refreshed_manually() {
    let mut sales = SalesFixture::new();
    let count = sales.show_column("SEGMENTS", "segment").len();
    let mut lock_session = sales.fixture.db.connect();
    lock_session.run("BEGIN; LOCK sales");
    sales.run_on_gateway("ALTER CUBE c MERGE SEGMENTS FROM '2024-01-01' TO DATE '2024-02-15'");
    lock_session.run("COMMIT");
    let merged = sales.show_column("SEGMENTS", "segment");
    assert!(merged.len() < count - 5);
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);

    sales.run_on_gateway("SET DateStyle = 'ISO, DMY'");
    sales.run_on_gateway("REFRESH CUBE c FROM '03/02/2024' TO '03/02/2024'");
    let refreshed = sales.show_column("SEGMENTS", "segment");
    assert!(refreshed[0] != merged[0] && refreshed[1..] == merged[1..]);
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    assert_eq!(sales.pair.gateway.assert_fails("REFRESH CUBE c FROM '2024-02-02' TO '2024-01-01'").0[&'C'], "22023");
}

#[test]
fn a_disabled_cube_is_not_used_and_catches_up() {
    let mut sales = SalesFixture::new();
    sales.run_on_gateway("ALTER CUBE c DISABLE");
    sales.run_direct("DELETE FROM sales WHERE id = 49");
    sales.restart_gateway();
    assert!(sales.pair.assert_forwarded(ALL_MEASURES_QUERY).contains("is disabled"));
    sales.run_on_gateway("ALTER CUBE c ENABLE");
    sales.assert_recovers();
}

#[test]
fn expired_ranges_are_read_upstream_and_not_rebuilt() {
    let mut sales = SalesFixture::with_cube(
        Database::on_shared_server(),
        &sales::format_setup_sql(),
        &format!("{CUBE} WITH (retention = '30 days')"),
    );
    wait_until("old segments expire", || sales.show_column("SEGMENTS", "state")[0] == "expired");
    let recent = "SELECT sum(amount) FROM sales WHERE day >= '2024-04-01'";
    for write in ["DELETE FROM sales WHERE id = 49", "UPDATE stores SET region = 'new' WHERE id = 1"] {
        sales.run_direct(write);
        sales.pair.assert_same_reply(ALL_MEASURES_QUERY);
        sales.run_on_gateway("REFRESH CUBE c");
        assert_eq!(sales.show_column("SEGMENTS", "state")[0], "expired");
        sales.pair.assert_cube_hit(recent);
        sales.pair.assert_same_reply(ALL_MEASURES_QUERY);
        assert_eq!(sales.pair.gateway.get_route(ALL_MEASURES_QUERY), "cube, merged with upstream ranges");
    }
    sales.run_on_gateway("ALTER CUBE c SET (retention = 'none')");
    wait_until("the old range is built", || sales.show_column("SEGMENTS", "state")[0] == "ready");
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
}

#[test]
fn jobs_show_their_stage_and_can_be_canceled() {
    let mut sales = SalesFixture::with_cube(
        Database::on_shared_server(),
        &(sales::format_setup_sql() + BLOCKING_FUNCTION),
        &sales::format_blocking_cube(),
    );
    assert_eq!(sales.show_column("JOBS", "rows"), ["1201"]);
    let build_lock = sales.block_builds();
    sales.run_on_gateway("REFRESH CUBE c FULL NOWAIT");
    sales.wait_for_blocked_build();
    sales.run_on_gateway("REFRESH CUBE c NOWAIT");
    wait_until("the second job waits", || sales.show_column("JOBS", "waiting_for")[0] == "another job of this cube");
    assert_eq!(sales.show_column("JOBS", "state"), ["waiting", "running", "done"]);
    assert_ne!(sales.show_column("JOBS FOR c", "stage")[1], "NULL");

    let job = sales.show_column("JOBS", "job").remove(1);
    sales.run_on_gateway(&format!("CANCEL JOB {job}"));
    wait_until("both end", || sales.show_column("JOBS", "state") == ["done", "canceled", "done"]);
    assert_eq!(sales.pair.gateway.assert_fails(&format!("CANCEL JOB {job}")).0[&'C'], "42704");
    drop(build_lock);
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
}

#[test]
fn refreshes_are_queued_when_there_are_more_cubes_than_connections() {
    const CUBE_COUNT: usize = 18;
    let mut sales =
        SalesFixture::from_fixture(Fixture::new(&format!("CREATE TABLE f AS SELECT 1 AS n; {BLOCKING_FUNCTION}")));
    let build_lock = sales.block_builds();
    for cube in 0..CUBE_COUNT {
        sales.run_on_gateway(&format!(
            "CREATE CUBE c{cube} FROM f DIMENSIONS (gate(n)) WITH (freshness = 'manual') NOWAIT"
        ));
    }
    wait_until("all but two wait their turn", || {
        sales.show_column("JOBS", "waiting_for").iter().filter(|cause| *cause == "the jobs of other cubes").count()
            == CUBE_COUNT - 2
    });
    drop(build_lock);
    wait_until("all are built", || sales.show_column("CUBES", "state") == ["ready"; CUBE_COUNT]);
    sales.pair.assert_cube_hit("SELECT gate(n), count(*) FROM f GROUP BY 1");
}

#[test]
fn a_failing_job_is_retried_and_shows_its_error_to_administrators_only() {
    let cube = "CREATE CUBE c FROM sales MEASURES (sum(note::int)) PARTITION BY day";
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), &sales::format_setup_sql(), cube);
    sales.run_direct("UPDATE sales SET note = 'secret' WHERE id = 5");
    sales.pair.assert_same_reply("SELECT sum(note::int) FROM sales");
    wait_until("the job has been retried", || sales.show_column("JOBS", "attempts")[0] == "2");
    assert!(sales.show_column("JOBS", "error")[0].contains("secret"));
    let user = sales.fixture.db.create_role("user", "");
    assert!(!sales.fixture.gateway.connect_as(&user).run("SHOW CUBES").rows().concat().concat().contains("secret"));

    sales.run_direct("UPDATE sales SET note = '4' WHERE id = 5");
    sales.wait_for_state("ready");
    sales.pair.assert_cube_hit("SELECT sum(note::int) FROM sales");
}
