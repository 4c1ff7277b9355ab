//! Results from a stale cube without a delta, whose refresh is blocked: stored segments are merged with ranges read upstream.

use crate::harness::sales::{self, ALL_MEASURES_QUERY, BLOCKING_FUNCTION, CUBE, SalesFixture};
use crate::harness::{Batch, Database, RowOrder, assert_replies_equal};

const MERGED_ROUTE: &str = "cube, merged with upstream ranges";

/// With a cube that can have no delta, because a log cannot hold one of its columns.
fn create_fixture(extra_setup: &str, cube: &str) -> SalesFixture {
    let setup = format!(
        "{} {extra_setup}; CREATE TYPE pair AS (a int, b int); ALTER TABLE sales ADD pair pair",
        sales::format_setup_sql()
    );
    SalesFixture::with_cube(
        Database::on_shared_server(),
        &setup,
        &cube.replace("MEASURES (", "MEASURES (count(pair), "),
    )
}

#[track_caller]
fn assert_merged(sales: &mut SalesFixture, sql: &str) {
    sales.pair.assert_same_reply(sql);
    assert_eq!(sales.pair.gateway.get_route(sql), MERGED_ROUTE, "{sql}");
}

#[test]
fn invalidated_ranges_are_merged_in_for_every_measure() {
    let mut sales = create_fixture("", CUBE);
    let _job_lock = sales.block_jobs();
    let writes = [
        "INSERT INTO sales VALUES (1, '2024-03-03', 1, 900, 'new'), (2, '2024-03-03', 2, -4, 'b1')",
        "DELETE FROM sales WHERE id = 49",
        "UPDATE sales SET day = NULL WHERE id = 600",
        "INSERT INTO stores VALUES (99, 'a region that no dictionary has')",
        "INSERT INTO sales VALUES (3, '1999-01-01', 1, 1), (4, '1999-01-02', 1, 1); INSERT INTO sales VALUES (5, '2031-01-01', 1, 1)",
    ];
    for sql in writes {
        sales.run_direct(sql);
        assert_merged(&mut sales, ALL_MEASURES_QUERY);
        assert_merged(&mut sales, "SELECT count(*) FROM sales");
        assert_merged(&mut sales, "SELECT day, sum(amount) FROM sales GROUP BY day ORDER BY day");
    }
    assert_merged(&mut sales, "SELECT count(*) FROM sales WHERE day = '2031-01-01'");
    sales.run_on_gateway("SET cubegate.pushdown = off");
    assert_eq!(sales.pair.gateway.assert_fails(ALL_MEASURES_QUERY).0[&'C'], "0A000");
}

#[test]
fn a_filter_that_excludes_the_invalidated_ranges_reads_no_fact_row() {
    let mut sales = create_fixture("", CUBE);
    let by_month =
        |month| format!("SELECT sum(amount) FROM sales s JOIN days d ON d.day = s.day WHERE month = {month}");
    let _job_lock = sales.block_jobs();
    sales.run_direct(
        "INSERT INTO sales VALUES (1, '2024-03-03', 1, 900); INSERT INTO sales VALUES (1, '2024-08-08', 1, 901)",
    );
    sales.pair.assert_cube_hit("SELECT sum(amount) FROM sales WHERE day < '2024-03-03'");
    sales.pair.assert_cube_hit("SELECT sum(amount) FROM sales WHERE day IS NULL");
    sales.pair.assert_cube_hit(&by_month(2));
    sales.pair.assert_cube_hit(&by_month(8));
    assert_merged(&mut sales, &by_month(3));

    sales.run_direct("INSERT INTO days VALUES ('2024-08-08', 8)");
    assert_merged(&mut sales, &by_month(8));
}

#[test]
fn queries_with_other_filters_do_not_share_what_was_read() {
    let mut sales = create_fixture("", CUBE);
    let _job_lock = sales.block_jobs();
    sales.run_direct("UPDATE sales SET amount = 500 WHERE day = '2024-03-03'");
    for filter in ["region = 'region 1'", "region = 'region 2'", "region <> 'region 1'", "true", "region = 'region 1'"]
    {
        assert_merged(
            &mut sales,
            &format!("SELECT sum(amount) FROM sales s JOIN stores t ON t.id = s.store WHERE {filter}"),
        );
    }
}

#[test]
fn each_subquery_has_its_own_freshness() {
    let mut sales = create_fixture("", CUBE);
    let _job_lock = sales.block_jobs();
    sales.run_direct("UPDATE sales SET amount = 500 WHERE day = '2024-03-03'");
    sales.pair.assert_same_reply(
        "SELECT (SELECT sum(amount) FROM sales WHERE day < '2024-02-01'), (SELECT sum(amount) FROM sales WHERE day > '2024-03-01')",
    );
}

#[test]
fn a_dropped_partition_leaves_the_answers_at_once() {
    let mut sales = SalesFixture::partitioned();
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    let _job_lock = sales.block_jobs();
    sales.run_direct("DROP TABLE february");
    assert_merged(&mut sales, ALL_MEASURES_QUERY);
}

#[test]
fn a_row_that_moves_during_a_merged_answer_counts_once() {
    let mut sales = create_fixture(BLOCKING_FUNCTION, &sales::format_blocking_cube());
    let _job_lock = sales.block_jobs();
    sales.run_direct("INSERT INTO sales VALUES (1, '2024-03-03', 1, 900)");
    let query = "SELECT gate(id), count(*), sum(amount) FROM sales GROUP BY 1";
    let expected = sales.pair.direct.run(query);

    let build_lock = sales.block_builds();
    sales.pair.gateway.send(&Batch::new().query(query));
    sales.wait_for_blocked_build();
    sales.run_direct("UPDATE sales SET day = '2024-03-03' WHERE id = 7");
    drop(build_lock);
    assert_replies_equal(query, &expected, &sales.pair.gateway.read_until(b'Z'), RowOrder::Any);
    assert_merged(&mut sales, query);
}

#[test]
fn when_most_rows_are_invalidated_the_query_is_forwarded() {
    let extra_setup = "INSERT INTO sales SELECT n, date '2024-01-01' + n % 100, 1, 1 FROM generate_series(1, 40000) n";
    let mut sales = create_fixture(extra_setup, CUBE);
    let _job_lock = sales.block_jobs();
    sales.run_direct("UPDATE sales SET amount = 2 WHERE id < 1200 AND id % 20 = 0");
    assert!(sales.pair.assert_forwarded(ALL_MEASURES_QUERY).contains("stale"));
    assert_merged(&mut sales, "SELECT sum(amount) FROM sales WHERE day = '2024-02-02'");
}
