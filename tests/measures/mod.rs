//! The measures beyond sums and counts, each next to its nearest miss.

mod installed;
mod ranking;

use crate::harness::sales::SalesFixture;
use crate::harness::{Database, Fixture, RouteCase};

const SCHEMA: &str = include_str!("schema.sql");
const MERGED_ROUTE: &str = "cube, merged with upstream ranges";

fn create_fixture() -> SalesFixture {
    SalesFixture::with_cube(Database::on_shared_server(), SCHEMA, include_str!("cube.sql"))
}

#[test]
fn each_case_takes_its_route_and_agrees() {
    create_fixture().pair.assert_routes(&RouteCase::parse_all(include_str!("cases.sql")));
}

#[test]
fn every_measure_merges_across_fresh_ranges_builds_and_segments() {
    let mut sales = create_fixture();
    let mut hits = RouteCase::parse_all(include_str!("cases.sql"));
    hits.retain(|case| case.route == "cube");
    let job_lock = sales.block_jobs();
    sales.run_direct(
        "INSERT INTO sales SELECT * FROM some_sales(6001, 9000) WHERE day = '2024-03-03';
         DELETE FROM sales WHERE day = '2024-03-20' AND size = 1;
         UPDATE sales SET email = upper(email), nick = lower(nick), name = 'new ' || name, loose = round(loose, 9),
             doc = jsonb_build_object('a', round((doc -> 'a')::numeric, 4)), buyer = buyer + 500 WHERE day = '2024-03-02'",
    );
    for case in &hits {
        sales.pair.assert_same_reply(&case.sql);
        assert!(["cube", MERGED_ROUTE].contains(&sales.pair.gateway.get_route(&case.sql).as_str()), "{}", case.sql);
    }
    drop(job_lock);
    sales.run_on_gateway("REFRESH CUBE c");
    sales.run_on_gateway("ALTER CUBE c MERGE SEGMENTS FROM '2024-03-01' TO '2024-03-09'");
    sales.restart_gateway();
    sales.wait_for_state("ready");
    let checks = sales.pair.gateway.run("VERIFY CUBE c").rows();
    assert!(checks.iter().all(|check| check[2] == "ok"), "{checks:?}");
    sales.pair.disable_pushdown();
    hits.iter().for_each(|case| assert_eq!(sales.pair.assert_same_reply(&case.sql).error(), None));
}

#[test]
fn a_shown_definition_creates_the_same_cube() {
    let mut sales = SalesFixture::with_cube(
        Database::on_shared_server(),
        &format!("{SCHEMA} DELETE FROM sales"),
        include_str!("cube.sql"),
    );
    let shown = sales.pair.gateway.value("SHOW CREATE CUBE c");
    sales.run_on_gateway("DROP CUBE c");
    sales.run_on_gateway(&shown);
    assert_eq!(sales.pair.gateway.value("SHOW CREATE CUBE c"), shown);
}

#[test]
fn a_measure_of_the_wrong_type_is_refused_with_the_reason() {
    let mut sales = SalesFixture::from_fixture(Fixture::new(SCHEMA));
    for (measure, reason) in [
        ("stddev(name)", "takes numbers"),
        ("count(DISTINCT raw)", "cannot sort"),
        ("count(DISTINCT (buyer, raw))", "cannot sort"),
        ("count(DISTINCT (buyer, (name, size)))", "not one within another"),
        ("approx_count_distinct(flags)", "cannot hash"),
        ("sum_last(amount, name)", "time of sum_last"),
        ("sum_last(amount)", "Expected \",\""),
        ("intersect_count(buyer, size)", "Add size to the DIMENSIONS"),
        ("top_n(sum(amount), loose)", "print alike"),
        ("top_n(sum(amount), nick)", "print alike"),
        ("top_n(avg(amount), name)", "top_n(sum("),
        ("top_n(sum(amount), name, 0)", "from 1 to"),
    ] {
        let error =
            sales.pair.gateway.assert_fails(&format!("CREATE CUBE c FROM sales DIMENSIONS (day) MEASURES ({measure})"));
        assert!(error.text().contains(reason), "{measure}: {}", error.text());
    }
}

#[test]
fn a_composite_type_that_loses_a_field_is_counted_anew() {
    let cube = "CREATE CUBE c FROM sales DIMENSIONS (channel) MEASURES (count(DISTINCT place))";
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), SCHEMA, cube);
    let sql = "SELECT count(DISTINCT place) FROM sales";
    let before = sales.pair.assert_cube_hit(sql).rows();
    sales.run_direct("ALTER TYPE spot DROP ATTRIBUTE label");
    assert_ne!(sales.pair.assert_same_reply(sql).rows(), before);
    sales.wait_for_state("ready");
    sales.pair.assert_cube_hit(sql);
}
