//! The limits on queries that read a fact table in the warehouse.

use super::create_fixture;
use crate::harness::sales::{self, ALL_MEASURES_QUERY};
use crate::harness::{Batch, FormatCode, wait_until};

/// No cube answers it, and it waits while the gate is closed.
const BLOCKING_QUERY: &str = "SELECT count(*) FROM sales WHERE pg_advisory_xact_lock_shared(1 + 0 * id) IS NOT NULL";
const NON_BLOCKING_QUERY: &str = "SELECT max(id) FROM sales";

fn build_protocol_variants(sql: &str) -> [Batch; 3] {
    [
        Batch::new().query(sql),
        Batch::extended(sql, &[], FormatCode::Text),
        Batch::new().query(format!("SELECT 1; {sql}; {sql}")),
    ]
}

#[test]
fn max_forwarded_limits_concurrency_but_not_hits_or_other_statements() {
    let mut sales = create_fixture(&["--max-forwarded=1", "--forward-wait=0"], sales::CUBE);
    let mut first = sales.fixture.gateway.connect();
    for (blocked, refused) in
        build_protocol_variants(BLOCKING_QUERY).iter().zip(build_protocol_variants(NON_BLOCKING_QUERY))
    {
        let build_lock = sales.block_builds();
        first.send(blocked);
        sales.wait_for_blocked_build();
        assert_eq!(sales.pair.gateway.exchange(&refused).error().unwrap().code(), "53400");
        sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
        sales.pair.assert_same_reply("SELECT max(id) FROM stores");
        drop(build_lock);
        assert_eq!(first.read_until(b'Z').error(), None);
        sales.pair.assert_same_reply(NON_BLOCKING_QUERY);
    }
    first.assert_fails("SELECT max(id) / 0 FROM sales");
    sales.pair.assert_same_reply(NON_BLOCKING_QUERY);
    first.exchange(&Batch::new().parse("", NON_BLOCKING_QUERY, &[]).bind("", "", &[], &[]).sync());
    sales.pair.assert_same_reply(NON_BLOCKING_QUERY);

    let build_lock = sales.block_builds();
    first.send(&Batch::new().query(BLOCKING_QUERY));
    sales.wait_for_blocked_build();
    drop(first);
    drop(build_lock);
    wait_until("a client that has gone gives up its turn", || {
        sales.pair.gateway.query(NON_BLOCKING_QUERY).error().is_none()
    });
}

#[test]
fn a_query_waits_for_a_permit_and_can_be_canceled_meanwhile() {
    let mut sales = create_fixture(&["--max-forwarded=1", "--forward-wait=3600"], sales::CUBE);
    let [mut first, mut second, mut third] = [(); 3].map(|()| sales.fixture.gateway.connect());
    let build_lock = sales.block_builds();
    first.send(&Batch::new().query(BLOCKING_QUERY));
    sales.wait_for_blocked_build();
    second.send(&Batch::new().query(NON_BLOCKING_QUERY));
    third.send(&Batch::new().query(NON_BLOCKING_QUERY));
    wait_until("a cancel finds the query waiting", || {
        third.cancel();
        third.has_input()
    });
    assert_eq!(third.read_until(b'Z').error().unwrap().code(), "57014");
    assert!(!second.has_input());
    drop(build_lock);
    assert_eq!(second.read_until(b'Z').rows(), [["1199"]]);
}

#[test]
fn a_timeout_cancels_the_query_and_nothing_after_it() {
    let mut sales = create_fixture(&["--forward-timeout=1"], sales::CUBE);
    let _build_lock = sales.block_builds();
    for batch in build_protocol_variants(BLOCKING_QUERY) {
        let error = sales.pair.gateway.exchange(&batch).error().unwrap();
        assert!(error.code() == "57014" && error.text().contains("--forward-timeout"), "{error:?}");
    }
    sales.pair.gateway.run("SELECT pg_sleep(1.5)");
    sales.pair.gateway.run("BEGIN");
    sales.pair.gateway.assert_fails(BLOCKING_QUERY);
    assert_eq!(sales.pair.gateway.assert_fails("SELECT 1").code(), "25P02");
}
