//! `OPTIMIZE CUBE` and `RECOMMEND CUBES`.

use super::{STAR_JOIN, TABLES, create_cube_fixture, format_cube, get_explain_field, list_cuboids};
use crate::harness::{Fixture, wait_until};

fn format_city_query(number: u32) -> String {
    format!("SELECT channel, sum(amount) {STAR_JOIN} WHERE city = 'city {number}' GROUP BY 1")
}

#[test]
fn optimize_learns_a_cuboid_from_the_log_and_drops_it_when_it_is_unused() {
    let (fixture, mut pair) = create_cube_fixture(&format_cube("CUBOID (day)"));
    assert_eq!(get_explain_field(&mut pair, &format_city_query(1), "cuboid"), "base");
    let mut lock_session = fixture.db.connect();
    lock_session.run("BEGIN; LOCK orders");
    assert_eq!(pair.gateway.run("OPTIMIZE CUBE c").column("action"), ["added"]);
    drop(lock_session);
    assert!(get_explain_field(&mut pair, &format_city_query(2), "cuboid").starts_with("(city, channel"));
    assert_eq!(pair.gateway.run("OPTIMIZE CUBE c").column("action"), [""; 0]);

    pair.direct.run("UPDATE shops SET city = 'city 2' WHERE id = 1");
    pair.gateway.run("REFRESH CUBE c");
    assert!(get_explain_field(&mut pair, &format_city_query(2), "cuboid").starts_with("(city, channel"));

    pair.gateway.run("SHOW QUERIES; DELETE FROM cubegate.query");
    assert_eq!(pair.gateway.run("OPTIMIZE CUBE c").column("action"), ["dropped"]);
    assert_eq!([list_cuboids(&mut pair, "declared"), list_cuboids(&mut pair, "learned")], [vec!["day"], vec![]]);
    pair.assert_cube_hit(&format_city_query(3));
}

#[test]
fn a_cube_learns_frequent_queries_automatically() {
    let (_fixture, mut pair) = create_cube_fixture(&format_cube("CUBOID (day) WITH (optimize = '1 s')"));
    pair.assert_cube_hit(&format!("SELECT country, day, count(*) {STAR_JOIN} GROUP BY 1, 2"));
    (0..12).for_each(|number| drop(pair.assert_same_reply(&format_city_query(number))));
    wait_until("it has learned a cuboid", || !list_cuboids(&mut pair, "learned").is_empty());
    assert!(get_explain_field(&mut pair, &format_city_query(1), "cuboid").starts_with("(city, channel"));
    assert_eq!(list_cuboids(&mut pair, "learned").len(), 1);
}

#[test]
fn recommendations_turn_forwarded_queries_into_hits() {
    let setup = format!(
        "{TABLES} CREATE TABLE \"Small one\" AS SELECT n % 3 AS \"Kind\", n FROM generate_series(1, 50) n;
         CREATE FUNCTION own(numeric) RETURNS numeric IMMUTABLE LANGUAGE sql AS 'SELECT $1'"
    );
    let fixture = Fixture::new(&setup);
    let mut pair = fixture.connect_pair();
    let first = [
        format_city_query(1),
        "SELECT s.country, n.city, avg(amount) FROM orders o, shops s, shops n WHERE s.id = o.shop AND n.id = o.customer GROUP BY 1, 2".into(),
        "SELECT date_trunc('month', day), count(DISTINCT customer) FROM (SELECT * FROM orders) v GROUP BY 1".into(),
        "SELECT \"Kind\", max(n) FROM \"Small one\" GROUP BY 1".into(),
    ];
    let later = ["SELECT min(amount) FROM orders WHERE id < 50".to_owned()];
    let unsupported = [
        "SELECT sum(own(amount)) FROM orders",
        "SELECT count(*) FROM shops",
        "SELECT string_agg(channel, '') > '' FROM orders",
    ];
    for (queries, prefixes) in
        [(&first[..], &["CREATE CUBE orders_cube", "CREATE CUBE \"Small"][..]), (&later, &["ALTER CUBE orders_cube"])]
    {
        queries.iter().map(String::as_str).chain(unsupported).for_each(|sql| drop(pair.assert_forwarded(sql)));
        let recommendations = pair.gateway.run("recommend cubes");
        let (statements, saved) = (recommendations.column("statement"), recommendations.column("saved_ms"));
        assert!(saved.iter().map(|ms| -ms.parse::<f64>().unwrap()).is_sorted());
        assert_eq!(statements.len(), prefixes.len(), "{statements:?}");
        assert!(prefixes.iter().all(|prefix| statements.iter().any(|sql| sql.starts_with(prefix))), "{statements:?}");
        assert!(!statements.concat().contains("own("), "{statements:?}");
        statements.iter().for_each(|sql| drop(pair.gateway.run(sql)));
        queries.iter().for_each(|sql| drop(pair.assert_cube_hit(sql)));
        assert_eq!(pair.gateway.run("RECOMMEND CUBES").column("statement"), [""; 0]);
    }
}

#[test]
fn recommending_runs_no_function_of_a_tables_owner() {
    let fixture = crate::harness::Fixture::new(
        "CREATE TABLE d AS SELECT generate_series(1, 100) AS id, 'a' AS kind;
         CREATE TABLE f AS SELECT n % 100 + 1 AS d FROM generate_series(1, 10000) n; ANALYZE d, f;
         CREATE FUNCTION probe() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 0; END';
         CREATE INDEX ON d ((id + probe()))",
    );
    let mut pair = fixture.connect_pair();
    pair.assert_forwarded("SELECT kind, count(*) FROM f JOIN d ON d.id = f.d GROUP BY 1");
    pair.direct
        .run("CREATE OR REPLACE FUNCTION probe() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RAISE ''ran''; END'");
    let proposed = pair.gateway.run("RECOMMEND CUBES");
    assert!(proposed.column("statement").concat().contains("JOIN"), "{proposed:?}");
}
