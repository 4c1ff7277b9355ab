//! Each way of matching a query, next to its nearest miss.

mod effects;

use crate::harness::{Fixture, RouteCase, SessionPair};

fn create_fixture() -> Fixture {
    let fixture = Fixture::new(include_str!("schema.sql"));
    fixture.gateway.connect().run(include_str!("cube.sql"));
    fixture
}

/// Runs `sql` so often that later runs reuse what the first found out.
fn assert_same_reply_repeatedly(pair: &mut SessionPair, sql: &str) {
    for _ in 0..3 {
        pair.assert_same_reply(sql);
    }
}

#[test]
fn each_case_takes_its_route_and_agrees() {
    let fixture = create_fixture();
    let mut pair = fixture.connect_pair();
    pair.run_on_both("SET TIME ZONE 'America/New_York'");
    pair.assert_routes(&RouteCase::parse_all(include_str!("cases.sql")));
}

#[test]
fn a_bad_constant_fails_also_after_a_good_one_of_the_same_shape() {
    let fixture = create_fixture();
    let mut pair = fixture.connect_pair();
    for (template, good, bad) in [
        ("SELECT count(*) FROM sales WHERE store = '?'", "1", "one"),
        ("SELECT count(*) FROM sales WHERE day < DATE '?'", "2024-03-05", "2024-02-30"),
        ("SELECT count(*) FROM (SELECT '?'::int AS unused FROM sales) v", "1", "one"),
        ("SELECT sum(amount) / ? FROM sales WHERE false GROUP BY store", "1", "0"),
        ("SELECT count(*) FROM sales LIMIT 1 - ?", "0", "2"),
    ] {
        pair.assert_cube_hit(&template.replace('?', good));
        assert_same_reply_repeatedly(&mut pair, &template.replace('?', good));
        pair.assert_same_reply(&template.replace('?', bad));
    }
}

#[test]
fn statements_past_the_limits_are_forwarded() {
    let fixture = create_fixture();
    let mut pair = fixture.connect_pair();
    let count = |condition: String| format!("SELECT count(*) FROM sales WHERE {condition}");
    let numbers = |count: usize| (0..count).map(|n| (n * 2).to_string());
    pair.assert_cube_hit(&count(format!("store IN ({})", numbers(20_000).collect::<Vec<_>>().join(", "))));
    pair.assert_cube_hit(&count(numbers(3_000).map(|n| format!("store = {n}")).collect::<Vec<_>>().join(" OR ")));
    let doubling = (0..18).fold("SELECT store FROM sales".to_owned(), |inner, _| {
        format!("SELECT store | store AS store FROM ({inner}) v")
    });
    for sql in [
        count(numbers(10_000).map(|n| format!("store = {n}")).collect::<Vec<_>>().join(" OR ")),
        count(format!("{}store = 1{}", "(".repeat(2_000), ")".repeat(2_000))),
        count(format!("store = 1{}", " + 0".repeat(900))),
        format!("SELECT count(*) FROM ({doubling}) v"),
    ] {
        assert!(pair.assert_forwarded(&sql).contains("too large"), "{}", &sql[..80]);
    }
}

#[test]
fn a_statement_inside_a_string_stays_text() {
    let fixture = create_fixture();
    let mut pair = fixture.connect_pair();
    pair.assert_same_reply("SELECT E'a'\n'\\'; DROP CUBE c; --'");
    pair.run_on_both("SET standard_conforming_strings = off; SET escape_string_warning = off");
    pair.assert_same_reply("SELECT '\\'; DROP CUBE c; --'");
    pair.run_on_both("RESET ALL");
    pair.assert_cube_hit("SELECT count(*) FROM sales");
}

#[test]
fn an_escaped_string_takes_its_type_from_the_column() {
    let fixture = create_fixture();
    let mut pair = fixture.connect_pair();
    for grade in ["'a'", "E'a\\x20'"] {
        assert_same_reply_repeatedly(&mut pair, &format!("SELECT count(*) FROM sales WHERE grade = {grade}"));
    }
    pair.assert_cube_hit("SELECT count(*) FROM sales WHERE grade = E'a '");
}
