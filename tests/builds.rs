//! What a build reads and how it joins, for every kind of key, dimension and measure: stored, reopened and merged in.

use crate::harness::sales::SalesFixture;
use crate::harness::{Fixture, wait_until};

const TYPED_TABLE: &str = "
    CREATE TYPE size AS ENUM ('small', 'medium', 'large');
    CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    CREATE TABLE f (day date, k int2, big int8, n numeric, r float4, x float8, span interval, size size, id uuid,
                    word text COLLATE \"und-x-icu\", name text COLLATE blind, code bpchar, at timestamptz, flag bool);
    CREATE FUNCTION fill(first int, last int, day date) RETURNS void LANGUAGE sql AS $$
        INSERT INTO f SELECT coalesce(day, date '2024-01-01' + i % 8), nullif(i % 5, 0), 9e18::int8 - i % 40 * 2e17::int8,
            CASE WHEN i % 97 = 0 THEN 10::numeric ^ 40 / 7 ELSE round(i % 9 / 4.0, i % 4) END, i % 8 / 2.0, i / -4.0,
            make_interval(months => i % 3 - 1, days => i % 40, mins => -i), (enum_range(NULL::size))[i % 4], md5(i::text)::uuid,
            (ARRAY['a', 'B', 'é', 'Z'])[i % 5] || i / 100, (ARRAY['ann', 'Ann', 'BOB'])[i % 4] || i / 150,
            rpad('c' || i % 3, 2 + i % 2), timestamptz '2024-01-01' + i * interval '1 h', i % 3 = 0
        FROM generate_series(first, last) AS i $$;
    SELECT fill(1, 400, NULL);
    INSERT INTO f (day, k, n, x, at) VALUES ('infinity', 7, 'NaN', 'NaN', 'infinity'), (NULL, 8, 'Infinity', '-Infinity', '-infinity'),
        ('-infinity', 9, NULL, '-0', '294276-12-31 00:00+00')";

const AGGREGATES: [&str; 5] = [
    "count(*), sum(big), avg(big), sum(n), avg(n), sum(r), sum(x), sum(span), avg(span)",
    "min(big), max(x), min(x), max(r), min(at), max(at), max(span), count(flag)",
    "min(word), max(word), min(size), max(size)",
    "count(DISTINCT big), count(DISTINCT n), count(DISTINCT x), count(DISTINCT span), count(DISTINCT id)",
    "count(DISTINCT name), count(DISTINCT code)",
];

fn generate_typed_queries() -> impl Iterator<Item = String> {
    let by = |key| AGGREGATES.map(|aggregates| format!("SELECT {key}, {aggregates} FROM f GROUP BY 1 ORDER BY 1"));
    ["k", "size", "word", "day"].into_iter().flat_map(by)
}

#[test]
fn every_measure_is_exact_when_built_written_to_refreshed_and_reopened() {
    let mut sales = SalesFixture::from_fixture(Fixture::new(TYPED_TABLE));
    let measures = AGGREGATES.join(", ");
    sales.run_on_gateway(&format!(
        "CREATE CUBE c FROM f DIMENSIONS (day, k, size, word) MEASURES ({measures}) PARTITION BY day"
    ));
    generate_typed_queries().for_each(|sql| drop(sales.pair.assert_cube_hit(&sql)));

    let job_lock = sales.block_jobs();
    sales.run_direct("SELECT fill(380, 620, '2024-01-03')");
    generate_typed_queries().for_each(|sql| drop(sales.pair.assert_cube_hit(&sql)));
    sales.run_direct("DELETE FROM f WHERE day = '2024-01-03' AND k = 1");
    for sql in generate_typed_queries() {
        sales.pair.assert_same_reply(&sql);
        assert!(sales.pair.gateway.get_route(&sql).starts_with("cube"), "{sql}");
    }
    drop(job_lock);
    sales.run_on_gateway("REFRESH CUBE c");
    sales.run_on_gateway("ALTER CUBE c MERGE SEGMENTS FROM '2024-01-02' TO '2024-01-05'");
    generate_typed_queries().for_each(|sql| drop(sales.pair.assert_cube_hit(&sql)));

    sales.fixture.gateway.restart();
    let mut pair = sales.fixture.connect_pair();
    wait_until("the cube is open", || pair.gateway.get_route("SELECT count(*) FROM f") == "cube");
    generate_typed_queries().for_each(|sql| drop(pair.assert_cube_hit(&sql)));
}

#[test]
fn a_sum_that_could_overflow_on_the_way_is_left_to_postgresql() {
    let fixture = Fixture::new(
        "CREATE TABLE f (k int, x float8, r float4, span interval);
         INSERT INTO f SELECT 1, s * 1e308, s * 3e38, s * interval '2000000000 days' FROM unnest('{1,1,-1,-1}'::int[]) s;
         INSERT INTO f VALUES (2, 1, 1, '1 day')",
    );
    let mut pair = fixture.connect_pair();
    pair.gateway.run("CREATE CUBE c FROM f DIMENSIONS (k) MEASURES (sum(x), sum(r), sum(span))");
    for aggregate in ["sum(x)", "avg(x)", "sum(r)", "sum(span)", "avg(span)"] {
        assert!(pair.assert_same_reply(&format!("SELECT {aggregate} FROM f")).error().is_some(), "{aggregate}");
        pair.assert_cube_hit(&format!("SELECT {aggregate} FROM f WHERE k = 2"));
    }
}

#[test]
fn a_long_sum_of_reals_is_left_to_postgresql() {
    let fixture = Fixture::new(
        "CREATE TABLE f AS SELECT least(n / 100, 2) AS k, 0.1::real AS r FROM generate_series(1, 200000) n",
    );
    let mut pair = fixture.connect_pair();
    pair.gateway.run("CREATE CUBE c FROM f DIMENSIONS (k) MEASURES (sum(r))");
    pair.assert_forwarded("SELECT k, sum(r) FROM f GROUP BY 1");
    pair.assert_cube_hit("SELECT k, sum(r) FROM f WHERE k < 2 GROUP BY 1");
    pair.assert_cube_hit("SELECT avg(r), sum(r::float8) FROM f");
}

#[test]
fn a_measure_of_a_constant_counts_the_null_extended_rows_of_a_left_join() {
    let fixture = Fixture::new(
        "CREATE TABLE f AS SELECT n % 2 AS k FROM generate_series(1, 9) n; CREATE TABLE d AS SELECT generate_series(0, 3) k",
    );
    let mut pair = fixture.connect_pair();
    pair.gateway.run("CREATE CUBE c FROM f DIMENSIONS (k) MEASURES (sum(1))");
    pair.assert_cube_hit("SELECT d.k, sum(1), avg(1) FROM d LEFT JOIN f ON f.k = d.k GROUP BY 1");
}

#[test]
fn a_row_of_nulls_is_null_and_yet_counted() {
    let fixture = Fixture::new(
        "CREATE TYPE two AS (a int, b int); CREATE TABLE f (k int, p two, q two NOT NULL);
         INSERT INTO f VALUES (1, (NULL, NULL), (NULL, NULL)), (1, (1, 2), (1, 2)), (2, NULL, (1, NULL))",
    );
    let mut pair = fixture.connect_pair();
    pair.gateway.run("CREATE CUBE c FROM f DIMENSIONS (k) MEASURES (count(p))");
    pair.assert_cube_hit("SELECT k, count(p), count(q) FROM f GROUP BY 1");
    for test in ["p IS NULL", "q IS NULL", "NOT p IS NULL", "q IS NOT NULL", "q ISNULL"] {
        pair.assert_forwarded(&format!("SELECT count(*) FROM f WHERE {test}"));
        pair.assert_forwarded(&format!("SELECT count(*) FILTER (WHERE {test}) FROM f"));
    }
}

#[test]
fn the_minimum_text_is_never_a_representation_from_another_group() {
    let fixture = Fixture::new("CREATE TABLE f (k int, code bpchar); INSERT INTO f VALUES (1, 'a'), (2, 'a  ')");
    let mut pair = fixture.connect_pair();
    pair.gateway.run("CREATE CUBE c FROM f DIMENSIONS (k) MEASURES (min(code))");
    pair.assert_same_reply("SELECT k, min(code) FROM f GROUP BY k ORDER BY k");
    pair.assert_cube_hit("SELECT k, count(*) FROM f GROUP BY k ORDER BY k");
}

#[test]
fn keys_match_as_in_postgresql_whichever_side_joins_them() {
    let pairs = [
        ("int2", "int8", "1, 2, -3", "1, -3, 65538"),
        ("char(3)", "char(5)", "'a', 'b ', ' c'", "'a  ', 'b', 'c'"),
        ("char(3)", "text", "'a', 'b'", "'a', 'b ', 'b  '"),
        ("text", "char(3)", "'a', 'b ', 'b  '", "'a', 'b'"),
        ("varchar", "char(3)", "'a ', 'b', 'c'", "'a', 'b'"),
        ("char(3)", "varchar", "'a', 'b', 'c'", "'a ', 'b'"),
        ("date", "date", "'2024-01-01', 'infinity', '2024-01-02'", "'infinity', '2024-01-01'"),
        ("numeric", "numeric", "1.0, 1.00, 2", "1, 3"),
        ("float8", "float8", "'-0', 'NaN', 1", "0, 'NaN'"),
    ];
    let fixture = Fixture::new("SELECT");
    let mut pair = fixture.connect_pair();
    for (n, (fact_type, lookup_type, facts, lookups)) in pairs.into_iter().enumerate() {
        pair.direct.run(&format!(
            "CREATE TABLE f{n} AS SELECT unnest(ARRAY[{facts}, NULL]::{fact_type}[]) AS k, 1 AS j;
             CREATE TABLE d{n} AS SELECT k, 1 AS j, label::int
                 FROM unnest(ARRAY[{lookups}, NULL, NULL]::{lookup_type}[]) WITH ORDINALITY AS t (k, label)"
        ));
        let join = format!("JOIN d{n} d ON d.k = f.k AND d.j = f.j");
        pair.gateway
            .run(&format!("CREATE CUBE c{n} FROM f{n} f {join} DIMENSIONS (label, coalesce(label, 0) AS filled)"));
        pair.assert_cube_hit(&format!("SELECT label, count(*) FROM f{n} f {join} GROUP BY 1 ORDER BY 1"));
        pair.assert_cube_hit(&format!(
            "SELECT coalesce(label, 0), count(*) FROM f{n} f LEFT {join} GROUP BY 1 ORDER BY 1"
        ));
    }
}

#[test]
fn snowflakes_repeated_lookups_and_expressions_across_tables_are_joined() {
    let fixture = Fixture::new(
        "CREATE TABLE nation AS SELECT i AS id, 'n' || i % 3 AS name FROM generate_series(1, 5) i;
         CREATE TABLE city AS SELECT i AS id, i % 7 AS nation, i * 10 AS people FROM generate_series(1, 20) i;
         CREATE TABLE nobody (id int, name text);
         CREATE TABLE trip AS SELECT i % 23 AS origin, i % 22 AS target, i % 4 AS seats FROM generate_series(1, 900) i",
    );
    let from = |join: &str| {
        format!(
            "trip t {join} city o ON o.id = t.origin {join} nation n ON n.id = o.nation
             {join} city g ON g.id = t.target LEFT JOIN nobody b ON b.id = t.seats"
        )
    };
    let mut pair = fixture.connect_pair();
    pair.gateway.run(&format!(
        "CREATE CUBE c FROM {} DIMENSIONS (n.name, b.name AS nobody, g.people > t.seats * 50 -- a comment\n AS is_large)
         MEASURES (sum(g.people), sum(t.seats))",
        from("JOIN")
    ));
    for join in ["JOIN", "LEFT JOIN"] {
        pair.assert_cube_hit(&format!(
            "SELECT n.name, b.name, g.people > t.seats * 50, count(*), sum(g.people), sum(t.seats) FROM {} GROUP BY 1, 2, 3",
            from(join)
        ));
    }
}
