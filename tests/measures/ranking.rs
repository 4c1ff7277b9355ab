//! `top_n` answers only what its bounds prove.

use fastrand::Rng;

use super::MERGED_ROUTE;
use crate::harness::sales::SalesFixture;
use crate::harness::{Batch, Database, FormatCode, Parameter, RouteCase, RowOrder, read_env_u64};

/// In every part of the table, buyers 1 to 9 have large sums and 300 others small ones. Buyers 3 and 4 are tied.
const TABLE: &str = "
    CREATE TABLE f AS
    SELECT month, region, buyer, 'Buyer ' || buyer AS name, amount, (amount / 100.0)::numeric(9, 2) AS price, amount / 4::float8 AS weight
    FROM generate_series(1, 4) month, generate_series(1, 2) region, generate_series(1, 309) buyer,
        LATERAL (SELECT CASE WHEN buyer = 4 THEN 7000 WHEN buyer < 10 THEN 10000 - 1000 * buyer ELSE buyer * month % 7 - 2 END) AS a (amount);
    INSERT INTO f SELECT month, region, buyer, name, 0 FROM f WHERE buyer < 10;
    INSERT INTO f SELECT month, region, NULL, NULL, 8500, 85, 1 FROM f WHERE buyer = 10";
const CUBE: &str = "CREATE CUBE c FROM f DIMENSIONS (month, region)
    MEASURES (top_n(sum(amount), buyer, 12), top_n(sum(price), name, 12), top_n(sum(weight), buyer, 12), top_n(count(*), buyer, 12))
    PARTITION BY month CUBOID (region)";
const TOP: &str = "SELECT buyer, sum(amount) FROM f GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3";

const CASES: &str = "
SELECT buyer, sum(amount) FROM f GROUP BY 1 ORDER BY 2 DESC, 1 DESC LIMIT 4;
-- route: cube
SELECT buyer FROM f WHERE month > 1 GROUP BY buyer ORDER BY sum(amount) DESC NULLS LAST, buyer LIMIT 6 OFFSET 4;
-- route: cube
SELECT buyer FROM f WHERE month > 1 GROUP BY buyer ORDER BY sum(amount) DESC NULLS LAST, buyer LIMIT 9 OFFSET 4;
-- route: upstream; do not prove
SELECT name, round(sum(price) / 3, 1) FROM f GROUP BY 1 ORDER BY sum(price) DESC, 1 LIMIT 4;
-- route: cube, finished upstream
SELECT region, buyer, sum(weight) FROM f GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 5;
-- route: cube
SELECT buyer, count(*) FROM f GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5;
-- route: cube
SELECT buyer, sum(amount) FROM f GROUP BY 1 HAVING sum(amount) < 50000 AND buyer <> 6 ORDER BY 2 DESC LIMIT 3;
-- route: cube
SELECT buyer, sum(amount) FROM f GROUP BY 1 HAVING sum(amount) < 20000 ORDER BY 2 DESC, 1 LIMIT 5;
-- route: upstream; do not prove
SELECT buyer, sum(amount) FROM f WHERE month = 9 GROUP BY 1 ORDER BY 2 DESC LIMIT 3;
-- route: cube
SELECT max(total) FROM (SELECT buyer, sum(amount) AS total FROM f GROUP BY 1 ORDER BY 2 DESC LIMIT 2) AS top;
-- route: cube, finished upstream
SELECT name, sum(amount) FROM f GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3;
-- route: upstream; or top_n(sum(f.amount), f.name) to its MEASURES
SELECT buyer, sum(amount) FROM f GROUP BY 1 ORDER BY 2, 1 LIMIT 3;
-- route: upstream; f.buyer is not a dimension
SELECT buyer, sum(amount) FROM f WHERE buyer > 2 GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3;
-- route: upstream; f.buyer is not a dimension
SELECT buyer, sum(amount), count(*) FROM f GROUP BY 1 ORDER BY 2 DESC LIMIT 3;
-- route: upstream
SELECT buyer, sum(amount), sum(sum(amount)) OVER () FROM f GROUP BY 1 ORDER BY 2 DESC LIMIT 3;
-- route: upstream
SELECT buyer, sum(amount) FROM f GROUP BY ROLLUP (1) ORDER BY 2 DESC LIMIT 3;
-- route: upstream
";

fn create_fixture() -> SalesFixture {
    SalesFixture::with_cube(Database::on_shared_server(), TABLE, CUBE)
}

#[test]
fn each_case_takes_its_route_and_agrees() {
    let mut sales = create_fixture();
    sales.pair.assert_routes(&RouteCase::parse_all(CASES));
    let failing = sales
        .pair
        .assert_same_reply("SELECT 1 / (buyer - 200), sum(amount) FROM f GROUP BY buyer ORDER BY 2 DESC LIMIT 1");
    assert_eq!(failing.error().unwrap().code(), "22012");
    sales.pair.disable_pushdown();
    let sql = TOP.replace("LIMIT 3", "LIMIT $1");
    for limit in ["0", "7"] {
        sales.pair.assert_same_batch_reply(
            &sql,
            &Batch::extended(&sql, &[Parameter::text(limit)], FormatCode::Binary),
            RowOrder::Fixed,
        );
    }
}

#[test]
fn the_base_cuboid_answers_what_a_coarser_one_has_truncated() {
    let table = "CREATE TABLE f AS SELECT n % 1000 AS buyer, n % 100 AS store, 1 AS region, n % 7 AS amount
        FROM generate_series(1, 5000) n";
    let cube =
        "CREATE CUBE c FROM f DIMENSIONS (store, region) MEASURES (top_n(sum(amount), buyer, 10)) CUBOID (region)";
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), table, cube);
    sales.pair.assert_cube_hit(TOP);
    let explanation = sales.pair.gateway.explain(TOP);
    assert!(explanation.contains("(region)") && explanation.contains("base"), "{explanation}");
}

#[test]
fn a_dimension_with_several_representations_is_not_returned_with_the_key() {
    let table = "CREATE TABLE f (buyer, size, amount) AS VALUES (1, 1.0, 5), (2, 1.00, 4)";
    let cube = "CREATE CUBE c FROM f DIMENSIONS (size) MEASURES (top_n(sum(amount), buyer))";
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), table, cube);
    sales.pair.assert_cube_hit(TOP);
    sales.pair.assert_forwarded("SELECT buyer, size, sum(amount) FROM f GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 2");
}

#[test]
fn a_refund_a_null_or_a_nan_that_the_lists_hide_is_not_missed() {
    let mut sales = create_fixture();
    let job_lock = sales.block_jobs();
    sales.run_direct("INSERT INTO f VALUES (2, 1, 5, 'Buyer 5', 90000, 'NaN')");
    assert_eq!(sales.pair.assert_same_reply(TOP).column("buyer")[0], "5");
    assert_eq!(sales.pair.gateway.get_route(TOP), "cube");
    sales.run_direct("UPDATE f SET amount = 90001 WHERE amount = 90000");
    sales.pair.assert_same_reply(TOP);
    assert_eq!(sales.pair.gateway.get_route(TOP), MERGED_ROUTE);
    drop(job_lock);
    let mut write_and_reconnect = |sql: &str| {
        sales.run_direct(sql);
        sales.run_on_gateway("REFRESH CUBE c");
        sales.fixture.connect_pair()
    };
    let mut pair = write_and_reconnect("INSERT INTO f VALUES (3, 1, 999, 'Nobody', NULL)");
    pair.assert_forwarded("SELECT name, sum(price) FROM f GROUP BY 1 ORDER BY 2 DESC NULLS LAST LIMIT 1");
    assert!(pair.assert_forwarded(TOP).contains("NULLS LAST"));
    pair.assert_cube_hit(&TOP.replace("DESC", "DESC NULLS LAST"));
    let mut pair =
        write_and_reconnect("DELETE FROM f WHERE buyer = 999; INSERT INTO f VALUES (3, 1, 1, 'Buyer 1', -900000)");
    pair.assert_cube_hit(TOP);
    assert!(pair.assert_forwarded(&TOP.replace("LIMIT 3", "LIMIT 4")).contains("do not prove"));
    pair.assert_cube_hit(&TOP.replace("FROM f", "FROM f WHERE region = 2"));
}

#[test]
fn random_rankings_are_exact_whenever_they_are_answered() {
    let seed = read_env_u64("CUBEGATE_TEST_SEED", 1);
    let table = format!(
        "SELECT setseed(1.0 / ({seed} + 1));
         CREATE TABLE f AS SELECT n % 3 AS month, n / 3 % 12 AS region, nullif(floor(random() ^ 3 * 12)::int, 1) AS buyer,
             CASE WHEN random() > n / 3 % 3 * 0.2 THEN floor(random() * 9)::int - n / 3 % 4 END AS amount
         FROM generate_series(1, 1500) n"
    );
    let cube =
        "CREATE CUBE c FROM f DIMENSIONS (month, region) MEASURES (top_n(sum(amount), buyer, 6)) PARTITION BY month
        CUBOID (month) CUBOID (region)";
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), &table, cube);
    let (mut rng, mut hits) = (Rng::with_seed(seed), 0);
    for _ in 0..300 {
        let [low, limit, offset, month] = [0..12, 1..4, 0..2, 0..3].map(|range| rng.u8(range));
        let filters = [format!("region = {low}"), format!("region IN ({low}, 4)"), format!("month <> {month}")];
        let filters: Vec<_> = filters.into_iter().filter(|_| rng.bool()).chain(["true".to_owned()]).collect();
        let [nulls, having, key] =
            [" NULLS LAST", " HAVING sum(amount) < 60", ", month"].map(|part| if rng.bool() { part } else { "" });
        let sql = format!(
            "SELECT buyer{key}, sum(amount) FROM f WHERE {} GROUP BY buyer{key}{having}
             ORDER BY sum(amount) DESC{nulls}, buyer{key} LIMIT {limit} OFFSET {offset}",
            filters.join(" AND ")
        );
        assert_eq!(sales.pair.assert_same_reply(&sql).error(), None);
        hits += usize::from(sales.pair.gateway.get_route(&sql) == "cube");
    }
    assert!((20..280).contains(&hits), "{hits} hits");
}
