//! Metrics and health checks.

use nix::sys::signal::Signal;

use super::ApiClient;
use crate::harness::sales::{self, ALL_MEASURES_QUERY, CUBE, SalesFixture};
use crate::harness::{Database, Gateway, start_private_server, wait_until};

#[test]
fn metrics_follow_queries_cubes_and_jobs_and_show_no_data() {
    let mut sales = SalesFixture::with_cube(
        Database::on_shared_server(),
        &sales::format_setup_sql(),
        &CUBE.replace("CUBE c", r#"CUBE "a""b""#),
    );
    let api_client = ApiClient::anonymous(&sales.fixture.gateway);
    let wait_for_metric = |series: &str, condition: fn(f64) -> bool| {
        wait_until(&format!("{series} has its value"), || {
            let text = api_client.call("GET /metrics").body;
            let value =
                |line: &str| line.strip_prefix("cubegate_")?.strip_prefix(series)?.strip_prefix(' ')?.parse().ok();
            text.lines().filter_map(value).any(condition)
        });
    };
    sales.pair.assert_same_reply(ALL_MEASURES_QUERY);
    sales.pair.assert_same_reply(ALL_MEASURES_QUERY);
    sales.pair.assert_same_reply("SELECT count(*) FROM sales WHERE note = 'secret'");
    wait_for_metric(r#"queries_total{route="cube"}"#, |it| it == 2.0);
    wait_for_metric(r#"query_duration_seconds_count{route="upstream"}"#, |it| it == 1.0);
    wait_for_metric(r#"misses_total{reason="missing-dimension"}"#, |it| it == 1.0);
    wait_for_metric(r#"jobs_ended_total{task="build",state="done"}"#, |it| it == 1.0);
    wait_for_metric(r#"cube_lag_seconds{cube="a\"b"}"#, |it| it == 0.0);
    wait_for_metric("sessions", |it| it == 1.0);
    wait_until("the result cache answers", || {
        sales.pair.assert_same_reply(ALL_MEASURES_QUERY);
        !api_client.call("GET /metrics").body.contains("cubegate_result_cache_hits_total 0")
    });

    let _job_lock = sales.block_jobs();
    sales.run_direct("INSERT INTO sales VALUES (0, '2024-02-01', 1, 5)");
    wait_for_metric(r#"cube_delta_rows{cube="a\"b"}"#, |it| it == 1.0);
    wait_for_metric(r#"cube_upstream_rows_total{cube="a\"b"}"#, |it| it == 1201.0);
    sales.run_direct("DELETE FROM sales WHERE id = 7");
    sales.wait_for_state("stale");
    wait_for_metric(r#"cube_state{cube="a\"b",state="stale"}"#, |it| it == 1.0);
    wait_for_metric(r#"cube_segments{cube="a\"b",state="stale"}"#, |it| it > 0.0);
    wait_for_metric(r#"cube_lag_seconds{cube="a\"b"}"#, |it| it > 0.0);
    let text = api_client.call("GET /metrics").body;
    assert!(["secret", "note", "sales", "postgres", "2024-"].iter().all(|data| !text.contains(data)), "{text}");
}

#[test]
fn readiness_follows_the_warehouse_and_ends_with_a_shutdown_that_answers_its_requests() {
    let db = Database::on(&start_private_server(&[]));
    let mut gateway = Gateway::start_with(&db, &["--shutdown-timeout=600"]);
    let admin = ApiClient::admin(&gateway);
    let wait_for_readiness = |status: u16| {
        let has_status = || admin.build_request("GET /readyz").send().is_ok_and(|response| response.status() == status);
        wait_until("readiness changes", has_status);
    };
    wait_for_readiness(200);
    db.server.crash().unwrap();
    wait_for_readiness(503);
    assert_eq!(admin.call("GET /healthz").status, 200);
    admin.call("GET cubes").assert_status(503);
    db.server.restart().unwrap();
    wait_for_readiness(200);

    let mut lock_session = db.connect();
    lock_session.run("SELECT pg_advisory_lock(1)");
    std::thread::scope(|scope| {
        let request = scope.spawn(|| admin.post_query("SELECT pg_advisory_lock(1), repeat('x', 1 << 22)"));
        let waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";
        wait_until("the request waits", || lock_session.value(waiting) == "1");
        gateway.signal(Signal::SIGTERM);
        wait_for_readiness(503);
        drop(lock_session);
        assert_eq!(
            request.join().unwrap().assert_status(200)["results"][0]["rows"][0][1].as_str().unwrap().len(),
            1 << 22
        );
    });
    assert!(gateway.wait_for_exit().success());
}
