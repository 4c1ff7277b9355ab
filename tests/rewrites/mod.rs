//! The rules that rewrite a query so that cubes can answer it, and the fixes of what they cannot.

mod cost;
mod prepare;
mod random;

use crate::harness::{Database, Fixture, RouteCase, SessionPair, workloads};

/// The reports workload, with a second fact table.
fn create_fixture() -> (Fixture, SessionPair) {
    let fixture = Fixture::new(&(workloads::read_file("reports/load.sql") + include_str!("schema.sql")));
    let mut pair = fixture.connect_pair();
    pair.gateway.run(&workloads::read_file("reports/cube.sql"));
    pair.gateway.run(include_str!("cubes.sql"));
    (fixture, pair)
}

/// The queries by time have a test of their own.
fn assert_workload_hits(db: Database, workload: &str) {
    let fixture = Fixture::on(db, "");
    let mut pair = fixture.connect_pair();
    pair.gateway.run(&workloads::read_file(&format!("{workload}/cube.sql")));
    let queries = workloads::read_queries(&format!("{workload}/queries.sql"));
    for query in queries.iter().filter(|query| !query.sql.contains("created_at")) {
        assert!(!pair.assert_cube_hit(&query.sql).rows().is_empty(), "{}", query.name);
        assert!(pair.gateway.get_route(&query.sql).starts_with("cube"), "{}", query.name);
    }
}

#[test]
fn every_query_of_the_reports_workload_hits() {
    let db = Database::on_shared_server();
    db.set_up(&workloads::read_file("reports/load.sql"));
    assert_workload_hits(db, "reports");
}

#[test]
fn every_query_of_the_event_workload_that_is_not_by_time_hits() {
    let db = Database::on_shared_server();
    workloads::load_events(&db, 5000);
    assert_workload_hits(db, "events");
}

#[test]
fn each_case_takes_its_route_and_agrees_also_after_writes() {
    let (_fixture, mut pair) = create_fixture();
    let cases = RouteCase::parse_all(include_str!("cases.sql"));
    pair.assert_routes(&cases);
    pair.direct.run(
        "INSERT INTO f SELECT id + 1000, day, ts, tz, k + 1, channel, flag, grade, customer + 3, qty, amount, weight FROM f WHERE id < 40;
         UPDATE r SET k = k + 1 WHERE id % 9 = 0; UPDATE d SET area = area + 20 WHERE id = 2",
    );
    cases.iter().for_each(|case| drop(pair.assert_same_reply(&case.sql)));
}

#[test]
fn the_fix_of_each_miss_makes_its_query_hit() {
    let (_fixture, mut pair) = create_fixture();
    let cases = RouteCase::parse_all(include_str!("cases.sql"));
    let several_parts =
        "SELECT ts::date, d.area, r.doc #>> '{a,x}', stddev(items), max(weight) FROM f JOIN d ON d.id = f.k
        JOIN r USING (channel) WHERE customer > 2 GROUP BY 1, 2, 3";
    let mut fixed_count = 0;
    for sql in cases.iter().filter(|case| case.route == "upstream").map(|case| &*case.sql).chain([several_parts]) {
        if let Some(fix) = pair.gateway.explain(sql).lines().find_map(|line| line.strip_prefix("fix: ")) {
            pair.gateway.run(fix);
            pair.assert_cube_hit(sql);
            fixed_count += 1;
        }
    }
    assert!(fixed_count > 8, "{fixed_count}");
}

#[test]
fn a_sum_that_cannot_be_stored_whole_gets_a_fix_for_its_parts() {
    let fixture = Fixture::new(
        "CREATE TABLE t AS SELECT n % 3 AS k, n % 4 AS g, n AS x, n / 7.0 AS y, current_date + n % 5 AS day FROM generate_series(1, 50) n;
         CREATE TABLE weights AS SELECT n AS k, n + 1 AS weight FROM generate_series(0, 2) n",
    );
    let mut pair = fixture.connect_pair();
    for sql in [
        "SELECT sum(x * weight), avg(y * weight) FROM t JOIN weights USING (k)",
        "SELECT sum(CASE WHEN day > current_date THEN x END) FROM t",
        "SELECT sum(a.x), sum(b.y) FROM t a JOIN t b ON a.g = b.k",
    ] {
        pair.gateway.run("CREATE OR REPLACE CUBE c FROM t DIMENSIONS (k)");
        let explanation = pair.assert_forwarded(sql);
        pair.gateway.run(explanation.split_once("fix: ").expect(&explanation).1);
        pair.assert_cube_hit(sql);
    }
}

#[test]
fn an_expression_is_evaluated_on_the_combinations_that_occur() {
    let fixture = Fixture::new(
        "CREATE TABLE t AS SELECT n AS a, n * 7 % 501 AS b, nullif(n * 11 % 503, 5) AS c FROM generate_series(1, 600) n",
    );
    let mut pair = fixture.connect_pair();
    pair.gateway.run("CREATE CUBE c FROM t DIMENSIONS (a, b, c)");
    let queries = [
        "SELECT (a + b + c) % 5, count(*) FROM t GROUP BY 1",
        "SELECT sum(a * b - c) FROM t WHERE a + b > c AND a < 400",
    ];
    queries.iter().for_each(|sql| drop(pair.assert_cube_hit(sql)));
    pair.direct.run("INSERT INTO t VALUES (1, 14, 33), (0, 0, 1000); DELETE FROM t WHERE a = 9");
    queries.iter().for_each(|sql| drop(pair.wait_for_cube_hit(sql)));
}

#[test]
fn a_fix_names_the_nearest_cube_and_none_is_offered_that_cannot_work() {
    let (_fixture, mut pair) = create_fixture();
    pair.gateway.run("CREATE CUBE a FROM f DIMENSIONS (customer, qty) MEASURES (max(weight))");
    let explanation =
        pair.assert_forwarded("SELECT customer, qty, max(weight), min(weight), min(id) FROM f GROUP BY 1, 2");
    assert!(
        explanation.ends_with("fix: ALTER CUBE a ADD MEASURE min(f.weight), ADD MEASURE min(f.id)"),
        "{explanation}"
    );
    for sql in ["SELECT address, count(*) FROM r GROUP BY 1", "SELECT id, string_agg(channel, '') FROM f GROUP BY 1"] {
        assert!(!pair.assert_forwarded(sql).contains("fix:"), "{sql}");
    }
}

#[test]
fn an_error_of_one_row_is_kept() {
    let (_fixture, mut pair) = create_fixture();
    pair.direct.run(
        "INSERT INTO f (id, grade, qty, amount) VALUES (0, 2, -2147483648, 'NaN'), (-1, 2, 5, -1);
         INSERT INTO rates (grade, rate) VALUES (1, 'Infinity'); INSERT INTO f (id, grade, amount) VALUES (-2, 1, -1)",
    );
    pair.wait_for_cube_hit("SELECT sum(qty) FROM f");
    for sql in [
        "SELECT sum(-qty) FROM f",
        "SELECT sum(qty * grade) FROM f",
        "SELECT count(qty * grade) FROM f",
        "SELECT 10 / grade, count(*) FROM f WHERE flag GROUP BY 1",
        "SELECT count(*) FROM (SELECT 10 / grade AS q FROM f ORDER BY 1) v",
        "SELECT percentile_cont(1.5) WITHIN GROUP (ORDER BY grade) FROM f WHERE false",
        "SELECT * FROM (SELECT 10 / grade AS q, count(*) FROM f GROUP BY grade ORDER BY 2 LIMIT 1) t, d",
    ] {
        assert!(pair.assert_same_reply(sql).error().is_some(), "{sql}");
    }
    pair.assert_forwarded("SELECT min(-amount) FROM f");
    pair.assert_forwarded("SELECT sum(amount * rate) FROM f JOIN rates USING (grade) WHERE grade = 1");
}

#[test]
fn a_float_product_keeps_its_overflow_and_the_sign_of_its_zero() {
    let fixture =
        Fixture::new("CREATE TABLE t (g float8, k int, v float8); INSERT INTO t VALUES (1e308, 0, 2), (1e308, 0, -2)");
    let mut pair = fixture.connect_pair();
    pair.gateway.run("CREATE CUBE c FROM t DIMENSIONS (g, k) MEASURES (sum(v))");
    for product in ["v * g", "v * 1e308", "v / 1e-308"] {
        assert!(pair.assert_same_reply(&format!("SELECT sum({product}) FROM t")).error().is_some(), "{product}");
    }
    pair.assert_forwarded("SELECT sum(v * k)::text FROM t");
    pair.assert_cube_hit("SELECT sum(v * -1)::text, avg(v / -2)::text FROM t");
    pair.assert_cube_hit("SELECT sum(b.v * (a.k - 1))::text FROM t a JOIN t b USING (k)");
}

#[test]
fn a_json_path_is_not_its_steps_where_a_key_can_repeat() {
    let fixture = Fixture::new(r#"CREATE TABLE t AS SELECT '{"a": {"b": 1}, "a": {"c": 2}}'::json AS doc"#);
    let mut pair = fixture.connect_pair();
    pair.gateway.run("CREATE CUBE c FROM t DIMENSIONS (doc -> 'a' ->> 'b' AS b)");
    pair.assert_forwarded("SELECT doc #>> '{a,b}', count(*) FROM t GROUP BY 1");
    pair.assert_cube_hit("SELECT json_extract_path_text(doc #> '{a}', 'b'), count(*) FROM t GROUP BY 1");
}

#[test]
fn a_distinct_count_of_a_key_follows_its_constraint() {
    let (_fixture, mut pair) = create_fixture();
    let sql = "SELECT count(DISTINCT id) FROM r";
    pair.assert_cube_hit(sql);
    pair.direct.run("ALTER TABLE r DROP CONSTRAINT r_pkey; INSERT INTO r (id) VALUES (1)");
    pair.assert_forwarded(sql);
}

#[test]
fn a_subquery_is_not_joined_where_two_groups_equal_one_outer_value() {
    let fixture = Fixture::new(
        "CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         CREATE TABLE visits AS SELECT 9007199254740992 + n % 2 AS big, (ARRAY['a', 'A'])[n % 2 + 1] AS name FROM generate_series(1, 9) n;
         CREATE TABLE outers (approximate float8, name text COLLATE folded); INSERT INTO outers VALUES (9007199254740992, 'a')",
    );
    let mut pair = fixture.connect_pair();
    pair.gateway.run("CREATE CUBE c FROM visits DIMENSIONS (big, name)");
    for condition in ["v.big = o.approximate", "v.name = o.name"] {
        pair.assert_cube_hit(&format!("SELECT (SELECT count(*) FROM visits v WHERE {condition}) FROM outers o"));
    }
}

#[test]
fn the_rules_apply_each_tables_row_policy() {
    let (fixture, _) = create_fixture();
    let reader = fixture.db.create_role("reader", "IN ROLE pg_read_all_data");
    fixture.db.connect().run(
        "ALTER TABLE f ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON f USING (channel <> 'shop');
         ALTER TABLE r ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON r USING (grade < 5);
         ALTER TABLE d ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON d USING (region = 'north')",
    );
    let mut pair = fixture.connect_pair_as(&reader);
    pair.wait_for_cube_hit("SELECT count(*) FROM f");
    pair.wait_for_cube_hit("SELECT count(*) FROM r");
    let cases = RouteCase::parse_all(include_str!("cases.sql"));
    for case in cases.iter().filter(|case| case.route != "upstream") {
        pair.assert_cube_hit(&case.sql);
    }
}

#[test]
fn a_filtering_join_repeats_rows_once_its_key_does() {
    let (_fixture, mut pair) = create_fixture();
    let sql = "SELECT sum(qty) FROM f JOIN d ON d.id = f.k WHERE d.area > 30";
    pair.direct.run("ALTER TABLE d DROP CONSTRAINT d_pkey");
    pair.wait_for_cube_hit(sql);
    assert_eq!(pair.gateway.get_route(sql), "cube");
    pair.direct.run("INSERT INTO d (id, area) VALUES (5, 50)");
    pair.assert_same_reply(sql);
}
