//! PostgreSQL prints a view's expressions differently from how they were written, and they still match the cube's.

use crate::harness::{Fixture, wait_until};

const TABLE: &str = "
    CREATE TYPE tier AS ENUM ('gold', 'silver');
    CREATE TABLE f AS SELECT n % 7 - 2 AS i, (n % 3 + 1)::bigint AS b, (n % 5)::numeric(6, 2) AS d, (n % 4)::float8 AS r,
        nullif('t' || n % 3, 't0') AS t, nullif('v' || n % 4, 'v0')::varchar(9) AS v, ('c' || n % 2)::char(3) AS c,
        (enum_range(NULL::tier))[1 + n % 2] AS e, date '2024-01-30' + n % 5 AS day,
        timestamptz '2024-01-31 20:00Z' + n % 3 * interval '3 hours' AS at
    FROM generate_series(1, 420) n";

/// No column is a dimension, so each of these has to be matched whole.
const DIMENSIONS: [&str; 22] = [
    "lower(v)",
    "trim(t)",
    "coalesce(t, 'none')",
    "coalesce(v, 'none')",
    "nullif(v, 'v1')",
    "t || '-' || v",
    "substring(v, 1, 1)",
    "split_part(t, 't', 2)",
    "v LIKE '%1'",
    "t NOT ILIKE 'T2'",
    "v IN ('v1', 'v2')",
    "i NOT IN (-1, 2)",
    "c = 'c1'",
    "e = 'gold'",
    "d BETWEEN 1 AND 2.5",
    "CASE t WHEN 't1' THEN 'one' ELSE 'other' END",
    "CASE WHEN upper(t) = 'T1' THEN 1 WHEN b > 10000000000 THEN -1 END",
    "day >= '2024-02-01'",
    "extract(month FROM day)",
    "date_trunc('month', day::timestamp)",
    "(at AT TIME ZONE 'Asia/Tokyo')::date",
    "floor(d / 2) * 2",
];

const MEASURES: [&str; 8] = [
    "d * i",
    "d * (1 - d / 100)",
    "i::numeric / b",
    "i / b::numeric",
    "r * i * 0.5",
    "coalesce(d, 0) * -1 * b",
    "CASE WHEN t = 't1' THEN d ELSE 0 END",
    "greatest(i, b, 2)",
];

const FILTER: &str = "v <> 'v3' AND t IN ('t1', 't2') AND d > 0 AND day < '2024-02-03' AND t LIKE 't%'";

#[test]
fn a_views_expressions_match_those_of_the_cube() {
    let format_list = |exprs: &[&str], format: fn(usize, &str) -> String| {
        exprs.iter().enumerate().map(|(index, expr)| format(index, expr)).collect::<Vec<_>>().join(", ")
    };
    let dimensions = format_list(&DIMENSIONS, |index, expr| format!("{expr} AS k{index}"));
    let arguments = format_list(&MEASURES, |index, expr| format!("{expr} AS m{index}"));
    let measures = format_list(&MEASURES, |_, expr| format!("max({expr})"));
    let fixture = Fixture::new(&format!(
        "{TABLE}; CREATE VIEW report AS SELECT {dimensions}, {arguments} FROM f WHERE {FILTER}; GRANT SELECT ON report TO PUBLIC"
    ));
    let cube = format!("CREATE CUBE c FROM f WHERE {FILTER} DIMENSIONS ({dimensions}) MEASURES ({measures})");
    fixture.gateway.connect().run(&cube);
    let mut pair = fixture.connect_pair_as(&fixture.db.create_role("viewer", ""));
    pair.run_on_both("SET DateStyle = 'ISO, DMY'; SET TIME ZONE 'America/New_York'");
    let keys = (0..DIMENSIONS.len()).map(|index| format!("SELECT k{index}, count(*) FROM report GROUP BY 1"));
    let maxima = (0..MEASURES.len()).map(|index| format!("SELECT max(m{index}) FROM report"));
    wait_until("the view is indexed", || !pair.gateway.explain("SELECT * FROM report").contains("no cube"));
    let misses: Vec<_> = keys
        .chain(maxima)
        .filter_map(|sql| {
            assert_eq!(pair.assert_same_reply(&sql).error(), None, "{sql}");
            Some(format!("{sql}: {}", pair.gateway.explain(&sql))).filter(|report| report.contains("route: upstream"))
        })
        .collect();
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}
