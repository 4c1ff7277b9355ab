//! Classes of incorrect results that other aggregate layers have had, each reproduced with a small input.

use crate::harness::{Fixture, SessionPair};

/// `f` has NULLs in every column and keys that `d` lacks. `d` has a row that no fact uses.
const TABLES: &str = "
    CREATE TABLE d (k1 int, k2 int, x text, label text, PRIMARY KEY (k1, k2));
    INSERT INTO d VALUES (1, 1, 'a', 'one'), (1, 2, 'b', 'two'), (2, 1, 'b', NULL), (2, 2, 'a', 'one'), (3, 1, NULL, 'three'),
                         (9, 9, 'a', 'unused');
    CREATE TABLE f AS
    SELECT nullif(n % 5, 0) AS k1, nullif(n % 3, 0) AS k2, (ARRAY['p', 'q', NULL, 'p'])[1 + n % 4] AS c,
           date '2024-01-01' + nullif(n % 179, 7) AS day, nullif(n % 11, 4) AS qty,
           nullif(n % 97, 5) AS a, nullif(1 + n % 13, 2) AS b
    FROM generate_series(1, 4000) n";

const CUBE: &str = "
    CREATE CUBE c FROM f LEFT JOIN d ON d.k1 = f.k1 AND d.k2 = f.k2
    DIMENSIONS (f.k1, f.k2, c, day, qty, label, date_trunc('week', day::timestamp) AS week,
                date_trunc('month', day::timestamp) AS month)
    MEASURES (sum(a), sum(b), count(DISTINCT a))
    PARTITION BY day
    CUBOID (day) CUBOID (week) CUBOID (month) CUBOID (qty) CUBOID (label) CUBOID (c)";

const JOIN: &str = "d ON d.k1 = f.k1 AND d.k2 = f.k2";

fn run_with_cube(test: impl FnOnce(&mut SessionPair)) {
    let fixture = Fixture::new(TABLES);
    let mut pair = fixture.connect_pair();
    pair.gateway.run(CUBE);
    test(&mut pair);
}

#[test]
fn a_count_of_nothing_is_zero_and_other_aggregates_are_null() {
    run_with_cube(|pair| {
        pair.assert_cube_hit(
            "SELECT count(*), count(a), count(DISTINCT a), sum(a), avg(a), SUM(1) FROM f WHERE c = 'absent'",
        );
        pair.assert_cube_hit("SELECT c, count(*) FROM f WHERE c = 'absent' GROUP BY c");
        pair.assert_cube_hit("SELECT count(*) FROM f WHERE c = 'absent' HAVING count(*) > 0");
        pair.assert_cube_hit("SELECT c, count(*) FROM f WHERE false GROUP BY ROLLUP (c)");
    });
}

#[test]
fn ratios_and_distinct_counts_are_computed_again_and_not_added() {
    run_with_cube(|pair| {
        pair.assert_cube_hit("SELECT sum(a) / sum(b), sum(a)::numeric / sum(b), avg(a), count(DISTINCT a) FROM f WHERE day > '2024-02-01'");
        // Where only one of the two is NULL, this is not sum(a) - sum(b).
        pair.assert_same_reply("SELECT sum(a - b), sum(a + 1), avg(a + b) FROM f");
    });
}

#[test]
fn a_dimension_is_summed_once_per_fact_row() {
    run_with_cube(|pair| {
        drop(pair.assert_cube_hit("SELECT sum(qty), avg(qty), count(qty), count(DISTINCT qty) FROM f"))
    });
}

#[test]
fn a_filter_that_every_value_passes_still_excludes_null() {
    run_with_cube(|pair| {
        for filter in
            ["c <> 'absent'", "NOT c = 'absent'", "c NOT IN ('absent')", "c NOT IN ('p', NULL)", "c = c", "qty > -1"]
        {
            pair.assert_cube_hit(&format!("SELECT count(*) FROM f WHERE {filter}"));
        }
    });
}

#[test]
fn a_lookup_column_behind_two_keys_can_be_filtered_negated_and_limited() {
    run_with_cube(|pair| {
        pair.assert_cube_hit(&format!("SELECT count(*) FROM f JOIN {JOIN} WHERE d.x NOT IN ('a')"));
        pair.assert_cube_hit(&format!(
            "SELECT f.k1, sum(a) FROM f JOIN {JOIN} WHERE d.x = 'a' GROUP BY f.k1 ORDER BY 1 DESC LIMIT 1"
        ));
    });
}

#[test]
fn the_querys_join_decides_what_happens_to_orphans() {
    run_with_cube(|pair| {
        for join in ["JOIN", "LEFT JOIN"] {
            pair.assert_cube_hit(&format!("SELECT count(*) FROM f {join} {JOIN}"));
            for filter in ["d.label = 'unused'", "d.label IS NULL", "d.label <> 'one'"] {
                pair.assert_cube_hit(&format!("SELECT label, count(*) FROM f {join} {JOIN} WHERE {filter} GROUP BY 1"));
            }
            pair.assert_same_reply(&format!(
                "SELECT label, count(*) FROM f {join} {JOIN} AND d.label = 'one' GROUP BY 1"
            ));
            pair.assert_same_reply(&format!("SELECT count(*) FROM f {join} d ON d.k1 = f.k1"));
            pair.assert_same_reply(&format!("SELECT d.k1, count(*) FROM f {join} {JOIN} GROUP BY 1"));
        }
    });
}

#[test]
fn coarse_cuboids_do_not_lose_date_precision() {
    run_with_cube(|pair| {
        pair.assert_cube_hit("SELECT date_trunc('month', day::timestamp), sum(a) FROM f WHERE day BETWEEN '2024-04-21' AND '2024-05-21' GROUP BY 1");
        pair.assert_cube_hit("SELECT date_trunc('month', day), sum(a) FROM f GROUP BY 1");
        pair.assert_cube_hit("SELECT count(*) FROM f WHERE day >= '2020-01-01' AND day < '2030-01-01'");
    });
}

#[test]
fn a_large_inner_result_is_not_truncated() {
    let fixture = Fixture::new("CREATE TABLE wide AS SELECT n % 60000 AS k, n FROM generate_series(1, 180000) n");
    let mut pair = fixture.connect_pair();
    pair.gateway.run("CREATE CUBE w FROM wide DIMENSIONS (k) MEASURES (sum(n))");
    pair.assert_same_reply(
        "SELECT avg(s), count(*), stddev(s) FROM (SELECT k, sum(n) AS s FROM wide GROUP BY k) AS groups",
    );
    assert_eq!(pair.assert_cube_hit("SELECT k, sum(n) FROM wide GROUP BY k ORDER BY k").rows().len(), 60_000);
}

#[test]
fn expressions_tell_apart_equal_values_that_print_differently() {
    let fixture = Fixture::new(
        "CREATE TABLE v (k int, n numeric, z float8);
         INSERT INTO v VALUES (1, 1.0, 0), (1, 1.0, 0), (2, 1.000, '-0'), (3, 2, 1)",
    );
    let mut pair = fixture.connect_pair();
    pair.gateway.run("CREATE CUBE v FROM v DIMENSIONS (k, n, z) MEASURES (sum(k))");
    pair.assert_same_reply("SELECT n::text, z::text, count(*) FROM v GROUP BY 1, 2");
    pair.assert_same_reply("SELECT k, sum(n), avg(n) FROM v GROUP BY 1");
    pair.assert_same_reply("SELECT count(*) FROM v WHERE scale(n) = 3");

    pair.gateway.run("DROP CUBE v; CREATE CUBE v FROM v DIMENSIONS (n) PARTITION BY k");
    let by_value = "SELECT n, count(*) FROM v GROUP BY 1";
    assert_eq!(pair.gateway.get_route(by_value), "cube");
    pair.gateway.run("DELETE FROM v WHERE k = 1; REFRESH CUBE v");
    pair.assert_same_reply(by_value);
}
