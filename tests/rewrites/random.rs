//! Seeded random joins of fact tables, unions, series and correlated subqueries, under random aggregates.

use fastrand::Rng;

use super::create_fixture;
use crate::harness::{RowOrder, find_difference, read_env_u64};

/// Each has the columns `k`, `channel`, `grade`, a numeric `x` and an integer `n`.
const SOURCES: [&str; 7] = [
    "(SELECT k, channel, grade, amount AS x, qty AS n FROM f)",
    "(SELECT k, channel, grade, amount AS x, qty AS n FROM f WHERE flag)",
    "(SELECT k, channel, grade, refund AS x, 2 AS n FROM r WHERE grade > 2 ORDER BY id)",
    "(SELECT k, channel, grade, refund AS x, k AS n FROM r)",
    "(SELECT k, channel, grade, amount AS x, qty AS n FROM f WHERE grade > 3 UNION ALL SELECT k, channel, grade, -refund, NULL FROM r)",
    "(SELECT k, region AS channel, grade, amount AS x, qty AS n FROM f JOIN d ON d.id = f.k WHERE area > 20)",
    "(SELECT k, channel, grade, amount AS x, qty AS n FROM f WHERE grade = 100)",
];
const SMALL_SOURCES: [&str; 3] = [
    "(SELECT big AS k, channel, grade, rate AS x, factor AS n FROM rates)",
    "(SELECT id AS k, region AS channel, id - 2 AS grade, area / 4.0 AS x, area AS n FROM d)",
    "(SELECT g AS k, 'web' AS channel, g % 3 AS grade, 1.5 AS x, g AS n FROM generate_series(7, 13) g)",
];
const JOINS: [&str; 4] = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"];
/// `?` stands for a random side.
const CONDITIONS: [&str; 6] = [
    "?.grade > 1",
    "?.channel = 'web'",
    "?.k IS NULL",
    "?.grade IS NOT NULL",
    "a.grade <> b.k",
    "coalesce(?.grade, 2) < 4",
];
const KEYS: [&str; 5] = ["?.channel", "?.grade", "coalesce(?.k, -1)", "a.grade + b.grade", "?.k % 2"];
const AGGREGATES: [&str; 16] = [
    "count(*)",
    "count(?.x)",
    "count(?.k)",
    "sum(?.x)",
    "sum(?.n)",
    "avg(?.x)",
    "avg(?.n)",
    "min(?.x)",
    "max(?.grade)",
    "sum(1)",
    "sum(coalesce(?.x, 2))",
    "avg(CASE WHEN ?.grade > 2 THEN ?.x ELSE 0 END)",
    "sum(?.x * ?.grade)",
    "count(DISTINCT ?.channel)",
    "sum(-?.x)",
    "count(coalesce(?.n, 0))",
];

fn choose(rng: &mut Rng, templates: &[&str]) -> String {
    let (template, side) = (rng.choice(templates).unwrap(), if rng.bool() { "a" } else { "b" });
    template.replace('?', side)
}

fn generate_aggregate(rng: &mut Rng) -> String {
    let filter = (rng.u8(..5) == 0).then(|| format!(" FILTER (WHERE {})", choose(rng, &CONDITIONS)));
    choose(rng, &AGGREGATES) + &filter.unwrap_or_default()
}

fn generate_query(rng: &mut Rng) -> String {
    let (column, right) = (choose(rng, &["k", "channel", "grade"]), choose(rng, &SOURCES));
    let is_correlated = rng.u8(..5) == 0;
    let left = if is_correlated || rng.bool() { choose(rng, &SMALL_SOURCES) } else { choose(rng, &SOURCES) };
    if is_correlated {
        let aggregate = rng.choice(AGGREGATES).unwrap().replace('?', "b");
        let subquery = format!("(SELECT {aggregate} FROM {right} b WHERE a.{column} = b.{column})");
        return match rng.u8(..4) {
            0 => format!("SELECT a.k, {subquery} FROM {left} a"),
            1 => format!("SELECT a.{column}, count(*), {subquery} FROM {left} a GROUP BY 1"),
            2 => format!("SELECT max({subquery}), count(*) FROM {left} a WHERE {subquery} IS DISTINCT FROM 0"),
            _ => format!("SELECT a.k, s.* FROM {left} a, LATERAL {subquery} s"),
        };
    }
    let keys: Vec<_> = (0..rng.usize(..3)).map(|_| choose(rng, &KEYS)).collect();
    let items: Vec<_> = keys.iter().cloned().chain((0..rng.usize(1..3)).map(|_| generate_aggregate(rng))).collect();
    let mut generate_condition =
        |keyword| if rng.u8(..3) == 0 { format!("{keyword} {}", choose(rng, &CONDITIONS)) } else { String::new() };
    let (on, filter) = (generate_condition("AND"), generate_condition("WHERE"));
    let grouping = match keys.len() {
        0 => String::new(),
        1 if rng.u8(..4) == 0 => format!("GROUP BY ROLLUP ({})", keys[0]),
        _ => format!("GROUP BY {}", keys.join(", ")),
    };
    let (items, join) = (items.join(", "), choose(rng, &JOINS));
    format!("SELECT {items} FROM {left} a {join} {right} b ON a.{column} = b.{column} {on} {filter} {grouping}")
}

#[test]
fn joins_unions_and_subqueries_agree_and_mostly_hit() {
    let (_fixture, mut pair) = create_fixture();
    pair.disable_pushdown();
    let mut rng = Rng::with_seed(read_env_u64("CUBEGATE_TEST_SEED", 1));
    let (query_count, mut misses, mut mismatches) =
        (read_env_u64("CUBEGATE_TEST_QUERIES", 300), Vec::new(), Vec::new());
    for sql in (0..query_count).map(|_| generate_query(&mut rng)) {
        let (expected, actual) = (pair.direct.run(&sql), pair.gateway.query(&sql));
        match actual.error().filter(|error| error.code() == "0A000") {
            Some(error) => misses.push(format!("{sql}\n  {}", error.message())),
            None => {
                mismatches.extend(find_difference(&expected, &actual, RowOrder::Any).map(|it| format!("{sql}\n{it}")))
            }
        }
    }
    assert!(mismatches.is_empty(), "{} mismatches:\n{}", mismatches.len(), mismatches.join("\n\n"));
    assert!(10 * misses.len() as u64 <= query_count, "{} misses:\n{}", misses.len(), misses.join("\n"));
}
