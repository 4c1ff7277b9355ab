//! A change to a view, or to anything beneath it, binds the very next query.

use std::time::Duration;

use super::ViewFixture;
use crate::harness::{Database, rate_limit, run_with_background, start_private_server, wait_until};

const VIEWS: &str = "
    CREATE VIEW base AS SELECT tenant, price FROM raw.sales WHERE tenant < 3; ALTER VIEW base OWNER TO {owner};
    CREATE VIEW report AS TABLE base; GRANT SELECT ON report TO {viewer}";

const TOTALS: &str = "SELECT tenant, sum(price) FROM report GROUP BY 1 ORDER BY 1";

/// Each statement changes the reply to [`TOTALS`], and the second undoes the first.
const CHANGES: [(&str, &str); 5] = [
    (
        "CREATE OR REPLACE VIEW base AS SELECT tenant, cost AS price FROM raw.sales WHERE tenant > 1",
        "CREATE OR REPLACE VIEW base AS SELECT tenant, price FROM raw.sales WHERE tenant < 3",
    ),
    ("REVOKE SELECT ON report FROM {viewer}", "GRANT SELECT ON report TO {viewer}"),
    ("ALTER VIEW base OWNER TO {viewer}", "ALTER VIEW base OWNER TO {owner}"),
    ("ALTER VIEW base SET (security_invoker)", "ALTER VIEW base RESET (security_invoker)"),
    ("REVOKE readers_of_{owner} FROM {owner}", "GRANT readers_of_{owner} TO {owner}"),
];

fn create_fixture() -> ViewFixture {
    let views = ViewFixture::new(Database::on(&start_private_server(&[])));
    views.run_direct(
        "CREATE ROLE readers_of_{owner} ROLE {owner};
         GRANT SELECT ON raw.sales TO readers_of_{owner}; REVOKE SELECT ON raw.sales FROM {owner}",
    );
    views.run_direct(VIEWS);
    views
}

/// Before each of the first `reused_count` changes the query is repeated until its authorization is reused.
fn assert_changes_apply_at_once(views: &ViewFixture, reused_count: usize) {
    let mut viewer = views.connect_viewer();
    let original = viewer.wait_for_cube_hit(TOTALS);
    viewer.disable_pushdown();
    for (index, (change, undo)) in CHANGES.into_iter().enumerate() {
        if index < reused_count {
            viewer.warm_up(TOTALS);
        }
        views.run_direct(change);
        assert_ne!(viewer.assert_same_reply(TOTALS), original, "{change}");
        views.run_direct(undo);
        assert_eq!(viewer.assert_same_reply(TOTALS), original, "{undo}");
    }
}

#[test]
fn a_change_applies_at_once_on_a_quiet_server() {
    assert_changes_apply_at_once(&create_fixture(), CHANGES.len());
}

#[test]
fn a_change_applies_at_once_on_a_busy_server() {
    let views = create_fixture();
    let mut writer = views.fixture.db.connect();
    let commit = rate_limit(Duration::from_millis(5), || drop(writer.run("INSERT INTO entitlements VALUES ('x', 1)")));
    run_with_background(commit, || assert_changes_apply_at_once(&views, 2));
}

#[test]
fn a_view_that_is_swapped_in_or_becomes_matchable_hits() {
    let views = ViewFixture::new(Database::on_shared_server());
    views.run_direct(VIEWS);
    let mut viewer = views.connect_viewer();
    let original = viewer.wait_for_cube_hit(TOTALS);
    // This is how dbt replaces a view.
    views.run_direct(
        "CREATE VIEW report__dbt_tmp AS SELECT tenant, price FROM raw.sales WHERE tenant = 3;
         ALTER TABLE report RENAME TO report__dbt_backup; ALTER TABLE report__dbt_tmp RENAME TO report;
         GRANT SELECT ON report TO {viewer}; DROP VIEW report__dbt_backup CASCADE",
    );
    assert_ne!(viewer.assert_cube_hit(TOTALS), original);

    // A miss is cached, and only EXPLAIN CUBE or `cubegate.pushdown = off` would confirm it.
    let sql = "SELECT sum(price) FROM noted_sales";
    viewer.assert_forwarded(sql);
    views.run_direct("CREATE OR REPLACE VIEW noted_sales AS SELECT tenant, price FROM raw.sales");
    let mut admin = views.fixture.gateway.connect();
    wait_until("the query is logged as a hit", || {
        viewer.assert_same_reply(sql);
        let shapes = admin.run("SHOW QUERY SHAPES").rows();
        shapes.iter().any(|row| row.contains(&"cube".to_owned()) && row.iter().any(|it| it.contains("noted_sales")))
    });
}

#[test]
fn a_view_follows_the_objects_that_it_names() {
    let views = ViewFixture::new(Database::on_shared_server());
    views.run_direct(
        "CREATE FUNCTION get_limit() RETURNS int IMMUTABLE RETURN 1; CREATE TYPE level AS ENUM ('web', 'shop');
         CREATE VIEW inner_view AS SELECT tenant, channel FROM raw.sales;
         CREATE VIEW report AS SELECT * FROM inner_view WHERE tenant <= get_limit() AND channel = 'web'::level::text",
    );
    let (mut pair, sql) = (views.fixture.connect_pair(), "SELECT channel, count(*) FROM marts.report GROUP BY 1");
    let mut last_reply = pair.wait_for_cube_hit(sql);
    for change in [
        "ALTER FUNCTION get_limit RENAME TO old_limit; CREATE FUNCTION get_limit() RETURNS int IMMUTABLE RETURN 0;
         CREATE OR REPLACE FUNCTION old_limit() RETURNS int IMMUTABLE RETURN 2",
        "ALTER TYPE level RENAME VALUE 'shop' TO 'store'; ALTER TYPE level RENAME VALUE 'web' TO 'shop'",
        "CREATE VIEW stg_base AS SELECT tenant, channel FROM raw.sales WHERE tenant > 0;
         CREATE OR REPLACE VIEW inner_view AS TABLE stg_base",
        "CREATE OR REPLACE VIEW stg_base AS SELECT tenant, channel FROM raw.sales WHERE tenant > 1",
    ] {
        views.run_direct(change);
        let reply = pair.assert_cube_hit(sql);
        assert_ne!(reply, last_reply, "{change}");
        last_reply = reply;
    }
}

#[test]
fn a_view_locked_by_ddl_makes_a_query_wait_as_it_does_directly() {
    let views = ViewFixture::new(Database::on_shared_server());
    views.run_direct(VIEWS);
    let (mut viewer, mut migration) = (views.connect_viewer(), views.fixture.db.connect());
    let original = viewer.wait_for_cube_hit(TOTALS);
    viewer.run_on_both("SET lock_timeout = '100ms'");
    migration.run(&format!("SET search_path = marts; BEGIN; {}", CHANGES[0].0));
    // The first needs no new catalog, and the second does.
    for sql in [TOTALS, "SELECT count(*) FROM report, (SELECT max(tenant) FROM all_sales) other"] {
        assert_eq!(viewer.assert_same_reply(sql).error().unwrap().code(), "55P03");
    }
    viewer.assert_cube_hit("SELECT count(*) FROM all_sales");
    migration.run("COMMIT");
    assert_ne!(viewer.wait_for_cube_hit(TOTALS), original);

    // The session that holds the lock must not wait for the gateway.
    let mut admin = views.fixture.gateway.connect();
    admin.run(&format!("SET search_path = marts; BEGIN; {}", CHANGES[0].1));
    assert_eq!(admin.value("SELECT count(*) FROM base"), "450");
}
