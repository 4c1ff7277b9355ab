//! A view's tables are read with its owner's privileges and policies, and what it hides stays off the role's connection.

use super::ViewFixture;
use crate::harness::{Database, RouteCase, SessionPair, start_private_server};

const TOTALS: &str = "SELECT tenant, count(*), sum(price) FROM all_sales GROUP BY 1";

#[track_caller]
fn assert_denied(pair: &mut SessionPair, sql: &str) {
    assert_eq!(pair.assert_same_reply(sql).error().unwrap().code(), "42501", "{sql}");
}

#[test]
fn queries_take_their_routes_and_no_hidden_value_reaches_the_roles_connection() {
    let views = ViewFixture::new(Database::on(&start_private_server(&[])));
    views.run_direct("ALTER ROLE {viewer} SET log_statement = 'all'");
    let (mut viewer, mut owner) = (views.connect_viewer(), views.fixture.connect_pair_as(&views.owner));
    let cases = RouteCase::parse_all(include_str!("cases.sql"));
    viewer.assert_routes(&cases);
    owner.assert_routes(&cases);
    for sql in [
        "SELECT print_argument(channel), count(*) FROM stg_sales GROUP BY 1",
        "SELECT count(*) FROM barrier_sales WHERE print_argument(channel) <> ''",
        "SELECT print_argument(city), print_argument(region), count(*) FROM orders GROUP BY 1, 2",
        "SELECT 10 / (14 - length(channel)), count(*) FROM barrier_sales GROUP BY 1",
    ] {
        viewer.assert_cube_hit(sql);
    }
    // The owner may read the tables, so these views hide nothing from it.
    for sql in [
        "SELECT agent_number, count(*) FROM stg_sales GROUP BY 1",
        "SELECT count(*) FROM stg_sales WHERE is_odd",
        "SELECT tier, sum(margin), rank() OVER (ORDER BY sum(margin)) FROM stg_sales GROUP BY 1",
        "SELECT channel, sum(price) FROM w_sales GROUP BY 1",
        "SELECT team, sum(price) FROM team_sales GROUP BY 1",
    ] {
        owner.assert_cube_hit(sql);
        assert!(viewer.assert_forwarded(sql).contains("a view hides data from the role"), "{sql}");
    }
    let log = views.fixture.db.connect().value("SELECT pg_read_file(current_setting('data_directory') || '/../log')");
    assert!(log.contains("printed web") && log.contains("dense_rank"), "the role's statements were not logged");
    let is_leak = |line: &&str| {
        let has_hidden_value =
            ["channel", "agent", "city", "region", "phone"].iter().any(|it| line.contains(&format!("secret {it}")));
        has_hidden_value || line.contains("\"raw\"")
    };
    assert_eq!(log.lines().find(is_leak), None);
}

#[test]
fn tables_are_read_with_the_owners_privileges_unless_the_view_is_security_invoker() {
    let views = ViewFixture::new(Database::on_shared_server());
    let mut viewer = views.connect_viewer();
    viewer.assert_cube_hit(TOTALS);
    assert!(!viewer.gateway.explain(TOTALS).contains("rows read"));
    assert_denied(&mut viewer, "SELECT count(*) FROM raw.sales");
    let invoker_queries = ["invoker_sales", "wrapped_invoker_sales"].map(|view| TOTALS.replace("all_sales", view));
    invoker_queries.iter().for_each(|sql| assert_denied(&mut viewer, sql));

    views.run_direct(
        "GRANT SELECT ON raw.sales TO {viewer}; ALTER TABLE raw.sales ENABLE ROW LEVEL SECURITY;
         CREATE POLICY for_viewer ON raw.sales TO {viewer} USING (tenant = 1);
         CREATE POLICY for_owner ON raw.sales TO {owner} USING (tenant > 1)",
    );
    assert_eq!(viewer.wait_for_cube_hit(TOTALS).rows().len(), 2);
    invoker_queries.iter().for_each(|sql| assert_eq!(viewer.assert_cube_hit(sql).column("tenant"), ["1"]));
    viewer.assert_cube_hit("SELECT (SELECT count(*) FROM all_sales), (SELECT count(*) FROM invoker_sales)");
}

#[test]
fn a_foreign_table_is_read_with_the_owners_user_mapping() {
    let views = ViewFixture::new(Database::on_shared_server());
    let (port, database) = (views.fixture.db.port, &views.fixture.db.database);
    let format_mapping = |role: &str| {
        format!("CREATE USER MAPPING FOR {role} SERVER loopback OPTIONS (user '{role}', password_required 'false')")
    };
    views.run_direct(&format!(
        "CREATE EXTENSION postgres_fdw; INSERT INTO entitlements VALUES ('{{owner}}', 1), ('{{viewer}}', 2);
         CREATE VIEW own_tenants AS SELECT tenant FROM entitlements WHERE who = current_user;
         CREATE SERVER loopback FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{port}', dbname '{database}');
         {}; {}; CREATE FOREIGN TABLE remote (tenant int) SERVER loopback OPTIONS (table_name 'own_tenants');
         CREATE OR REPLACE VIEW all_sales AS SELECT tenant, price FROM raw.sales JOIN remote USING (tenant);
         GRANT USAGE ON SCHEMA raw TO {{viewer}}; GRANT SELECT ON raw.sales, own_tenants, remote TO {{owner}}, {{viewer}}",
        format_mapping(&views.owner),
        format_mapping(&views.viewer)
    ));
    assert_eq!(views.connect_viewer().assert_same_reply(TOTALS).column("tenant"), ["1"]);
    views.connect_viewer().assert_forwarded(TOTALS);
}

#[test]
fn a_role_may_have_only_some_columns_of_a_view() {
    let views = ViewFixture::new(Database::on_shared_server());
    views.run_direct(
        "REVOKE SELECT ON stg_sales, agent_totals FROM {viewer};
         GRANT SELECT (channel, price, month) ON stg_sales TO {viewer}; GRANT SELECT (total) ON agent_totals TO {viewer}",
    );
    let mut viewer = views.connect_viewer();
    viewer.assert_cube_hit("SELECT channel, count(*), sum(price) FROM stg_sales GROUP BY 1");
    viewer.assert_cube_hit("SELECT month, count(*) FROM orders GROUP BY 1");
    // It is computed from `sold_on`.
    viewer.assert_forwarded("SELECT month, count(*) FROM stg_sales GROUP BY 1");
    viewer.assert_cube_hit("SELECT max(total) FROM agent_totals");
    assert_denied(&mut viewer, "SELECT sum(revenue) FROM stg_sales");
    assert_denied(&mut viewer, "SELECT * FROM agent_totals");
}

#[test]
fn a_policy_beneath_a_view_binds_its_owner() {
    let views = ViewFixture::new(Database::on_shared_server());
    let mut viewer = views.connect_viewer();
    viewer.run_on_both("SET app.tenant = 2");
    for (change, expected_row_count) in [
        ("ALTER TABLE raw.sales ENABLE ROW LEVEL SECURITY", 0),
        ("CREATE POLICY p ON raw.sales TO {owner} USING (tenant < current_setting('app.tenant')::int)", 2),
        ("ALTER POLICY p ON raw.sales USING (tenant = 1 AND current_user = '{viewer}')", 1),
        ("ALTER ROLE {owner} BYPASSRLS", 4),
        ("ALTER ROLE {owner} NOBYPASSRLS; GRANT postgres TO {owner}", 4),
        ("ALTER TABLE raw.sales FORCE ROW LEVEL SECURITY", 1),
    ] {
        views.run_direct(change);
        assert_eq!(viewer.wait_for_cube_hit(TOTALS).rows().len(), expected_row_count, "{change}");
    }
    // The subquery is the owner's, and the role may not run it.
    views.run_direct("ALTER POLICY p ON raw.sales USING (tenant IN (SELECT tenant FROM entitlements))");
    viewer.assert_forwarded(TOTALS);
    views.run_direct(
        "ALTER POLICY p ON raw.sales USING (true); ALTER TABLE raw.stores ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
         CREATE POLICY p ON raw.stores TO {owner} USING (city <> 'city 1')",
    );
    viewer.wait_for_cube_hit("SELECT city, count(*) FROM stg_sales JOIN stg_stores USING (store_id) GROUP BY 1");
    // Under a LEFT JOIN the policy blanks the lookup's columns, so its view is joined upstream if the role may read that.
    let sql = "SELECT city, count(*) FROM orders GROUP BY 1";
    viewer.assert_cube_hit(sql);
    views.run_direct("REVOKE SELECT ON stg_stores FROM {viewer}");
    viewer.assert_forwarded(sql);
}

#[test]
fn a_views_condition_follows_the_session_with_the_result_cache_on() {
    let views = ViewFixture::new(Database::on(&start_private_server(&[])));
    let other = views.fixture.db.create_role("other", &format!("IN ROLE {}", views.viewer));
    views.run_direct(&format!(
        "INSERT INTO entitlements VALUES ('{{viewer}}', 1), ('{other}', 2), ('{{owner}}', 3);
         CREATE OR REPLACE VIEW all_sales AS SELECT tenant, price FROM raw.sales WHERE tenant = 0 OR current_user = '{other}'"
    ));
    let mut pairs = [views.connect_viewer(), views.fixture.connect_pair_as(&other)];
    let [own_totals, tenant_totals] = ["own_sales", "tenant_sales"].map(|view| TOTALS.replace("all_sales", view));
    pairs[1].run_on_both("SET search_path = marts, public");
    assert!(pairs[0].assert_forwarded(&own_totals).contains("a table behind the view"));
    views.run_direct("GRANT SELECT ON entitlements TO {viewer}");
    pairs[0].warm_up(TOTALS);
    for ((pair, tenant), expected_row_count) in pairs.iter_mut().zip(["1", "2"]).zip([1, 4]) {
        pair.run_on_both(&format!("SET app.tenant = {tenant}"));
        assert_eq!(pair.assert_cube_hit(TOTALS).rows().len(), expected_row_count);
        assert_eq!(pair.assert_cube_hit(&own_totals).column("tenant"), [tenant]);
        assert_eq!(pair.assert_cube_hit(&tenant_totals).column("tenant"), [tenant]);
    }
    pairs[0].disable_pushdown();
    pairs[0].warm_up(&own_totals);
    views.run_direct("UPDATE entitlements SET tenant = 0");
    assert_eq!(pairs[0].assert_same_reply(&own_totals).column("tenant"), ["0"]);
}
