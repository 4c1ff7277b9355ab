//! Interval and manual freshness, for databases in which no objects may be installed.

use crate::harness::sales::{self, ALL_MEASURES_QUERY, CUBE, SalesFixture};
use crate::harness::{Database, Fixture, Gateway, start_private_server, wait_until};

const TOTAL: &str = "SELECT sum(amount) FROM sales";

#[test]
fn a_manual_cube_serves_its_last_build_until_it_is_refreshed() {
    let mut sales = SalesFixture::with_cube(
        Database::on_shared_server(),
        &sales::format_setup_sql(),
        &format!("{CUBE} WITH (freshness = 'manual')"),
    );
    assert_eq!(sales.count_tracking_objects(), 0);
    let built = sales.pair.direct.value(TOTAL);
    sales.run_direct("UPDATE sales SET amount = 1000 WHERE day = '2024-03-03'");
    sales.restart_gateway();
    sales.pair.disable_pushdown();
    assert_eq!(sales.pair.gateway.value(TOTAL), built);
    sales.run_on_gateway("REFRESH CUBE c FROM '2024-03-03' TO '2024-03-03'");
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    sales.run_direct("UPDATE sales SET amount = 0");
    sales.run_on_gateway("REFRESH CUBE c");
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);

    sales.run_direct("UPDATE sales SET amount = 1");
    sales.run_on_gateway("ALTER CUBE c SET (freshness = 'exact')");
    sales.assert_recovers();
    sales.run_on_gateway("ALTER CUBE c SET (freshness = 'manual')");
    assert_eq!(sales.count_tracking_objects(), 0);
}

#[test]
fn a_cube_older_than_its_interval_is_not_used() {
    let mut sales = SalesFixture::with_cube(
        Database::on_shared_server(),
        &sales::format_setup_sql(),
        &format!("{CUBE} WITH (freshness = '2 s')"),
    );
    let job_lock = sales.block_jobs();
    sales.run_direct("UPDATE sales SET amount = 1");
    sales.wait_for_state("stale");
    assert!(sales.pair.assert_forwarded(ALL_MEASURES_QUERY).contains("older than its freshness allows"));
    drop(job_lock);
    wait_until("it is refreshed on schedule", || sales.pair.gateway.get_route(ALL_MEASURES_QUERY) == "cube");
    sales.pair.assert_same_reply(ALL_MEASURES_QUERY);
}

#[test]
fn a_view_is_used_only_while_it_is_the_same_for_every_role() {
    let views = "CREATE VIEW big AS SELECT store, amount FROM sales WHERE amount > 10;
        CREATE VIEW mine AS SELECT * FROM sales WHERE buyer = current_user;
        CREATE VIEW tenant AS SELECT * FROM sales WHERE buyer = current_setting('app.tenant');
        ALTER TABLE days ENABLE ROW LEVEL SECURITY; CREATE VIEW guarded AS SELECT month AS store, 1 AS amount FROM days";
    let cube = |view| {
        format!("CREATE CUBE c FROM {view} DIMENSIONS (store) MEASURES (sum(amount)) WITH (freshness = 'manual')")
    };
    let mut sales = SalesFixture::from_fixture(Fixture::new(&(sales::format_setup_sql() + views)));
    for (view, cause) in [("mine", "the session"), ("tenant", "current_setting"), ("guarded", "row security")] {
        assert!(sales.pair.gateway.assert_fails(&cube(view)).0[&'M'].contains(cause), "{view}");
    }
    sales.run_on_gateway(&cube("big"));
    let query = "SELECT store, sum(amount) FROM big GROUP BY store";
    sales.pair.assert_cube_hit(query);

    sales.run_direct("CREATE OR REPLACE VIEW big AS SELECT store, amount FROM sales WHERE amount > 20");
    sales.pair.assert_same_reply(query);
    sales.wait_for_state("ready");
    sales.pair.assert_cube_hit(query);
    sales.run_direct("ALTER TABLE sales ENABLE ROW LEVEL SECURITY");
    sales.pair.assert_forwarded(query);
}

#[test]
fn on_a_standby_data_may_lag_and_access_may_not() {
    let primary = Database::on(&start_private_server(&[]));
    let user = primary.create_role("user", "");
    let mut writer = primary.connect();
    writer.run(&format!("{} GRANT SELECT ON sales TO {user}", sales::format_setup_sql()));
    let (db, metastore) = (primary.start_standby(), Database::on_shared_server());
    let gateway = Gateway::start_with(&db, &["--metastore", &metastore.url()]);
    let mut sales = SalesFixture::from_fixture(Fixture { gateway, db });
    let error = sales.pair.gateway.assert_fails(CUBE);
    assert!(error.0[&'M'].contains("standby") && error.0[&'H'].contains("freshness"), "{error:?}");
    sales.run_on_gateway(&format!("{CUBE} WITH (freshness = '1 hour')"));
    let mut pair = sales.fixture.connect_pair_as(&user);
    pair.assert_cube_hit(TOTAL);

    // A later transaction ends first, so that the standby's snapshot does not move when the revoke commits.
    writer.run(&format!("BEGIN; REVOKE SELECT ON sales FROM {user}"));
    primary.connect().run("CREATE TABLE later ()");
    wait_until("the standby catches up", || sales.pair.direct.value("SELECT to_regclass('later')") == "later");
    pair.assert_cube_hit(TOTAL);
    writer.run("COMMIT");
    wait_until("the revoke arrives", || pair.direct.query(TOTAL).error().is_some());
    pair.assert_same_reply(TOTAL);
}
