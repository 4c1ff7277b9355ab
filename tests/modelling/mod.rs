//! Choosing what a cube holds, by hand and from the query log.

mod advice;
mod alter;
mod cuboids;
mod join_conditions;
mod rows;

use crate::harness::{Fixture, SessionPair};

/// 40,000 orders over 200 days. A city lies in one country, and shop 99 does not exist.
const TABLES: &str = "
    CREATE TABLE shops (id int PRIMARY KEY, city text, country text);
    INSERT INTO shops SELECT n, 'city ' || n % 12, 'country ' || n % 4 FROM generate_series(0, 59) n;
    CREATE TABLE orders (id int, day date, shop int, channel text, customer int, amount numeric(8, 2), weight numeric);
    SELECT setseed(0.5);
    INSERT INTO orders
        SELECT n, date '2024-01-01' + n / 200, CASE WHEN n % 1000 = 7 THEN 99 ELSE floor(random() * 60) END,
            (ARRAY['web', 'store', 'phone', NULL])[1 + floor(random() * 4)], floor(random() * 5000),
            floor(random() * 10000) / 100, CASE WHEN n % 2 = 0 THEN 1.0 ELSE 1.00 END
        FROM generate_series(0, 39999) n;
    ANALYZE;";

const STAR_JOIN: &str = "FROM orders o JOIN shops s ON s.id = o.shop";

fn format_cube(clauses: &str) -> String {
    format!(
        "CREATE CUBE c {STAR_JOIN} DIMENSIONS (day, channel, city, country) MEASURES (sum(amount)) PARTITION BY day {clauses}"
    )
}

fn create_cube_fixture(definition: &str) -> (Fixture, SessionPair) {
    let fixture = Fixture::new(TABLES);
    let mut pair = fixture.connect_pair();
    pair.gateway.run(definition);
    (fixture, pair)
}

/// One line of what `EXPLAIN CUBE` says of a query, which must be a hit with PostgreSQL's answer.
#[track_caller]
fn get_explain_field(pair: &mut SessionPair, sql: &str, key: &str) -> String {
    pair.assert_cube_hit(sql);
    let explanation = pair.gateway.explain(sql);
    explanation.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": ")).expect(&explanation).to_owned()
}

/// The cuboids of this origin, sorted.
fn list_cuboids(pair: &mut SessionPair, origin: &str) -> Vec<String> {
    let listed = pair.gateway.run("SHOW CUBOIDS");
    let all = listed.column("dimensions").into_iter().zip(listed.column("origin"));
    let mut own: Vec<_> = all.filter(|(_, own)| own == origin).map(|(dimensions, _)| dimensions).collect();
    own.sort();
    own
}

#[track_caller]
fn assert_rejected(pair: &mut SessionPair, sql: &str) -> (String, String) {
    let error = pair.gateway.query(sql).error().unwrap_or_else(|| panic!("not refused: {sql}"));
    (error.code().to_owned(), format!("{error:?}"))
}
