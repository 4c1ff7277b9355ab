//! An answer that would be slower than the warehouse's is not given, and a new cube takes no hit away.

use crate::harness::{Database, Fixture, Gateway, SessionPair, start_private_server, wait_until};

const TABLES: &str = "
    CREATE TABLE accounts (id int PRIMARY KEY, tier int, name text);
    INSERT INTO accounts SELECT n, n % 3, 'a' || n FROM generate_series(1, 8000) n;
    CREATE TABLE visits AS SELECT n % 8000 AS account_id, n % 7 AS amount FROM generate_series(1, 24000) n;
    CREATE INDEX ON visits (account_id); ANALYZE";

const BY_ACCOUNT: &str = "CREATE CUBE by_account FROM visits DIMENSIONS (account_id) MEASURES (sum(amount))";

fn create_fixture(flags: &[&str]) -> (Fixture, SessionPair) {
    let db = Database::on_shared_server();
    db.set_up(TABLES);
    let fixture = Fixture { gateway: Gateway::start_with(&db, flags), db };
    let mut pair = fixture.connect_pair();
    pair.gateway.run(BY_ACCOUNT);
    (fixture, pair)
}

#[test]
fn a_correlated_subquery_is_joined_or_forwarded() {
    let (_fixture, mut pair) = create_fixture(&[]);
    let format_query = |condition: &str, filter: &str| {
        format!("SELECT a.id, (SELECT sum(amount) FROM visits v WHERE {condition}) FROM accounts a {filter}")
    };
    let joined = format_query("v.account_id = a.id", "");
    pair.assert_cube_hit(&joined);
    let explanation = pair.gateway.explain(&joined);
    assert!(explanation.starts_with("route: cube") && explanation.contains("estimated cost: "), "{explanation}");
    for sql in [
        format_query("v.account_id BETWEEN a.id AND a.id + 1", ""),
        format_query("v.account_id = a.id", "WHERE id = 5"),
    ] {
        let explanation = pair.assert_forwarded(&sql);
        assert!(explanation.contains("is estimated to take longer"), "{explanation}");
    }
}

#[test]
fn a_filter_on_a_lookup_spares_the_upstream_the_other_rows() {
    let (_fixture, mut pair) = create_fixture(&[]);
    pair.gateway.run("ALTER CUBE by_account ADD JOIN accounts ON accounts.id = account_id");
    let sql = "SELECT name, sum(amount) FROM visits JOIN accounts ON id = account_id WHERE name LIKE 'a77_' GROUP BY 1";
    pair.assert_cube_hit(sql);
    let explanation = pair.gateway.explain(sql);
    assert!(explanation.starts_with("route: cube") && !explanation.contains("estimated cost"), "{explanation}");
}

#[test]
fn another_cube_answers_what_the_first_declines() {
    let (_fixture, mut pair) = create_fixture(&[]);
    pair.direct.run("UPDATE visits SET amount = NULL WHERE account_id = 1");
    pair.gateway.run(
        "CREATE CUBE derived FROM visits MEASURES (sum(amount::numeric), sum(account_id::numeric));
         CREATE CUBE stored FROM visits DIMENSIONS (amount) MEASURES (sum(amount::numeric + account_id::numeric))",
    );
    let sql = "SELECT sum(amount::numeric + account_id::numeric) FROM visits";
    pair.assert_cube_hit(sql);
    assert!(pair.gateway.explain(sql).contains("cube: stored"));
}

#[test]
fn a_cube_on_a_joined_table_takes_no_hit_away() {
    let (_fixture, mut pair) = create_fixture(&[]);
    let sql = "SELECT name, sum(amount) FROM visits JOIN accounts ON id = account_id WHERE account_id < 50 GROUP BY 1";
    pair.assert_cube_hit(sql);
    pair.gateway.run("CREATE CUBE tiers FROM accounts DIMENSIONS (tier)");
    pair.assert_same_reply(sql);
    let explanation = pair.gateway.explain(sql);
    assert!(
        explanation.starts_with("route: cube") && explanation.contains("upstream tables: \"accounts\""),
        "{explanation}"
    );
    pair.disable_pushdown();
    assert_eq!(pair.gateway.assert_fails(sql).code(), "0A000");
}

#[test]
fn a_shape_that_measures_slower_is_forwarded() {
    let (_fixture, mut pair) = create_fixture(&["--slow-answer-time=2"]);
    // It is slow only in the statement that finishes an answer, and no estimate shows that.
    pair.direct.run(
        "CREATE FUNCTION pause() RETURNS int STABLE LANGUAGE sql AS
         $$ SELECT 1 FROM pg_sleep(CASE WHEN current_query() LIKE '%unnest%' THEN 0.5 ELSE 0 END) $$",
    );
    let sql = "SELECT sum(amount) + pause() FROM visits";
    assert!(pair.gateway.get_route(sql).starts_with("cube"));
    wait_until("the shape is forwarded", || {
        pair.assert_same_reply(sql);
        pair.gateway.explain(sql).contains("has taken longer than forwarding")
    });
    pair.assert_same_reply(sql);
    assert_eq!(pair.gateway.run("SHOW QUERIES").column("miss")[0], "slower");
    pair.assert_cube_hit(sql);
}

#[test]
fn many_rows_are_not_joined_by_a_nested_loop_and_the_setting_does_not_last() {
    let db = Database::on(&start_private_server(&[
        "shared_preload_libraries = auto_explain",
        "auto_explain.log_min_duration = 0",
    ]));
    let fixture = Fixture::on(db, TABLES);
    let mut pair = fixture.connect_pair();
    pair.gateway.run(BY_ACCOUNT);
    pair.run_on_both("BEGIN");
    // PostgreSQL takes each of these conditions to leave very few rows.
    pair.assert_cube_hit(
        "WITH t AS NOT MATERIALIZED (SELECT account_id, sum(amount) AS total FROM visits WHERE account_id < 900 GROUP BY 1)
         SELECT count(*) FROM t a JOIN t b USING (account_id) WHERE a.total / 99 = 0 AND a.total / 98 = 0 AND b.total / 99 = 0",
    );
    pair.assert_same_reply("SHOW enable_nestloop");
    let log = std::fs::read_to_string(fixture.db.server.directory().join("log")).unwrap();
    let has_nested_loop =
        |start: &str| log.split("Query Text: ").any(|it| it.starts_with(start) && it.contains("Nested Loop"));
    assert!(has_nested_loop("EXPLAIN (FORMAT json) SELECT \"count\"") && !has_nested_loop("SELECT \"count\""));
}
