//! The plan or the miss of a query on the cube of [`fixture`].
//!
//! `cargo test -p cubegate-engine plan::tests::NAME` runs one case. With `UPDATE_EXPECT=1` it rewrites the expected text.

mod fixture;

use expect_test::expect;

use self::fixture::{CHANNEL_POLICY_OID, NOTE_POLICY_OID, format_plan};

#[test]
fn sum_by_a_dimension() {
    let plan = format_plan("SELECT channel, sum(amount) FROM sales GROUP BY 1", &[]);
    expect![[r#"
        scan 0, grouped by [[0]]
          c0: channel
          c1: sum(sales.amount)
        SELECT b0.c0, b0.c1 FROM (scan 0) AS b0
    "#]]
    .assert_eq(&plan);
}

#[test]
fn grouping_by_another_column_misses() {
    let plan = format_plan("SELECT note, sum(amount) FROM sales GROUP BY 1", &[]);
    expect![[r#"
        missing-dimension: sales.note is not a dimension of cube "revenue"
    "#]]
    .assert_eq(&plan);
}

#[test]
fn average_divides_a_sum_by_a_count() {
    let plan = format_plan("SELECT avg(amount) FROM sales", &[]);
    expect![[r#"
        scan 0, grouped by [[]]
          c0: sum(sales.amount)
          c1: count(sales.amount)
        SELECT (b0.c0 / b0.c1) FROM (scan 0) AS b0
    "#]]
    .assert_eq(&plan);
}

#[test]
fn an_undeclared_measure_misses() {
    let plan = format_plan("SELECT min(buyer) FROM sales", &[]);
    expect![[r#"
        missing-measure: min(sales.buyer) is not a measure of cube "revenue"
    "#]]
    .assert_eq(&plan);
}

#[test]
fn an_aggregate_without_a_state_misses() {
    let plan = format_plan("SELECT string_agg(channel, ',') FROM sales", &[]);
    expect![[r#"
        missing-measure: aggregate "string_agg"(sales.channel, ',') cannot be computed from a cube's measures
    "#]]
    .assert_eq(&plan);
}

#[test]
fn a_range_on_a_dimension_is_tested_locally() {
    let plan = format_plan("SELECT count(*) FROM sales WHERE day BETWEEN '2024-01-01' AND '2024-02-01'", &[]);
    expect![[r#"
        scan 0, grouped by [[]]
          c0: count(*)
          filter: (day >= '2024-01-01') AND (day <= '2024-02-01')
        SELECT b0.c0 FROM (scan 0) AS b0
    "#]]
    .assert_eq(&plan);
}

#[test]
fn a_function_of_a_dimension_is_evaluated_upstream() {
    let plan = format_plan("SELECT count(*) FROM sales WHERE upper(channel) = 'WEB'", &[]);
    expect![[r#"
        scan 0, grouped by [[]]
          c0: count(*)
          filter: ("upper"(channel) = 'WEB') [upstream]
        SELECT b0.c0 FROM (scan 0) AS b0
    "#]]
    .assert_eq(&plan);
}

#[test]
fn a_volatile_filter_misses() {
    let plan = format_plan("SELECT count(*) FROM sales WHERE random() < 0.5", &[]);
    expect![[r#"
        unsafe-function: function random is volatile, returns a set or depends on the server's state
    "#]]
    .assert_eq(&plan);
}

#[test]
fn a_filter_on_a_measure_argument_misses() {
    let plan = format_plan("SELECT count(*) FROM sales WHERE amount = 5", &[]);
    expect![[r#"
        missing-dimension: sales.amount is not a dimension of cube "revenue"
    "#]]
    .assert_eq(&plan);
}

#[test]
fn negation_selects_false_rows_and_not_the_complement() {
    let plan = format_plan("SELECT count(*) FROM sales WHERE NOT upper(channel) = 'WEB'", &[]);
    expect![[r#"
        scan 0, grouped by [[]]
          c0: count(*)
          filter: ("upper"(channel) = 'WEB') IS FALSE [upstream]
        SELECT b0.c0 FROM (scan 0) AS b0
    "#]]
    .assert_eq(&plan);
}

#[test]
fn is_not_true_takes_the_complement() {
    let plan = format_plan("SELECT count(*) FROM sales WHERE (channel = 'web') IS NOT TRUE", &[]);
    expect![[r#"
        scan 0, grouped by [[]]
          c0: count(*)
          filter: complement((channel = 'web'))
        SELECT b0.c0 FROM (scan 0) AS b0
    "#]]
    .assert_eq(&plan);
}

#[test]
fn an_inner_join_filters_on_the_matched_flag() {
    let plan = format_plan("SELECT region, count(*) FROM sales JOIN stores ON id = store GROUP BY 1", &[]);
    expect![[r#"
        scan 0, grouped by [[0]]
          c0: region
          c1: count(*)
          filter: matched(stores)
        SELECT b0.c0, b0.c1 FROM (scan 0) AS b0
    "#]]
    .assert_eq(&plan);
}

#[test]
fn a_left_join_needs_no_filter() {
    let plan = format_plan("SELECT region, count(*) FROM sales LEFT JOIN stores ON id = store GROUP BY 1", &[]);
    expect![[r#"
        scan 0, grouped by [[0]]
          c0: region
          c1: count(*)
        SELECT b0.c0, b0.c1 FROM (scan 0) AS b0
    "#]]
    .assert_eq(&plan);
}

#[test]
fn a_join_on_another_key_misses() {
    let plan = format_plan("SELECT region, count(*) FROM sales JOIN stores ON id = buyer GROUP BY 1", &[]);
    expect![[r#"
        missing-dimension: sales.buyer is not a dimension of cube "revenue"
    "#]]
    .assert_eq(&plan);
}

#[test]
fn a_sum_of_a_case_becomes_a_filtered_sum() {
    let plan = format_plan("SELECT sum(CASE WHEN channel = 'web' THEN amount END) FROM sales", &[]);
    expect![[r#"
        scan 0, grouped by [[]]
          c0: sum(sales.amount) FILTER (channel = 'web')
        SELECT CAST(CAST(b0.c0 AS pg_catalog.numeric) AS pg_catalog.int8) FROM (scan 0) AS b0
    "#]]
    .assert_eq(&plan);
}

#[test]
fn a_sum_of_a_difference_needs_guards() {
    let plan = format_plan("SELECT sum(amount - cost) FROM sales", &[]);
    expect![[r#"
        scan 0, grouped by [[]]
          c0: count(sales.amount)
          c1: count(*)
          c2: count(sales.cost)
          c3: min(sales.amount)
          c4: min(sales.cost)
          c5: max(sales.cost)
          c6: max(sales.amount)
          c7: sum(sales.amount)
          c8: sum(sales.cost)
          guard: (b0.c0 = b0.c1)
          guard: (b0.c2 = b0.c1)
          guard: ((b0.c3 - b0.c4) = (b0.c3 - b0.c4))
          guard: ((b0.c3 - b0.c5) = (b0.c3 - b0.c5))
          guard: ((b0.c6 - b0.c4) = (b0.c6 - b0.c4))
          guard: ((b0.c6 - b0.c5) = (b0.c6 - b0.c5))
          guard: (b0.c0 = b0.c1)
          guard: (b0.c2 = b0.c1)
          guard: ((b0.c3 - b0.c4) = (b0.c3 - b0.c4))
          guard: ((b0.c3 - b0.c5) = (b0.c3 - b0.c5))
          guard: ((b0.c6 - b0.c4) = (b0.c6 - b0.c4))
          guard: ((b0.c6 - b0.c5) = (b0.c6 - b0.c5))
        SELECT CAST((CAST(b0.c7 AS pg_catalog.numeric) - CAST(b0.c8 AS pg_catalog.numeric)) AS pg_catalog.int8) FROM (scan 0) AS b0
    "#]]
    .assert_eq(&plan);
}

#[test]
fn a_sum_of_a_product_of_measures_misses() {
    let plan = format_plan("SELECT sum(amount * cost) FROM sales", &[]);
    expect![[r#"
        missing-measure: sum(sales.amount * sales.cost) is not a measure of cube "revenue"
    "#]]
    .assert_eq(&plan);
}

#[test]
fn a_distinct_count_of_a_dimension_needs_no_measure() {
    let plan = format_plan("SELECT count(DISTINCT channel), count(DISTINCT buyer) FROM sales", &[]);
    expect![[r#"
        scan 0, grouped by [[]]
          c0: count(DISTINCT channel)
          c1: count(DISTINCT sales.buyer)
        SELECT b0.c0, b0.c1 FROM (scan 0) AS b0
    "#]]
    .assert_eq(&plan);
}

#[test]
fn rollup_scans_each_grouping_set() {
    let plan = format_plan("SELECT day, channel, max(amount) FROM sales GROUP BY ROLLUP (1, 2)", &[]);
    expect![[r#"
        scan 0, grouped by [[0, 1], [0], []]
          c0: day
          c1: channel
          c2: max(sales.amount)
        SELECT b0.c0, b0.c1, b0.c2 FROM (scan 0) AS b0
    "#]]
    .assert_eq(&plan);
}

#[test]
fn each_aggregating_subquery_is_a_scan() {
    let plan = format_plan("SELECT day FROM sales GROUP BY 1 HAVING count(*) > (SELECT count(*) / 9 FROM sales)", &[]);
    expect![[r#"
        scan 0, grouped by [[]]
          c0: count(*)
        scan 1, grouped by [[0]]
          c0: day
          c1: count(*)
        SELECT b1.c0 FROM (scan 1) AS b1 WHERE (b1.c1 > (SELECT (b0.c0 / 9) FROM (scan 0) AS b0))
    "#]]
    .assert_eq(&plan);
}

#[test]
fn single_rows_miss() {
    let plan = format_plan("SELECT day, amount FROM sales", &[]);
    expect![[r#"
        detail-rows: the query reads single rows of the fact table, not aggregates
    "#]]
    .assert_eq(&plan);
}

#[test]
fn distinct_rows_are_groups() {
    let plan = format_plan("SELECT DISTINCT day FROM sales", &[]);
    expect![[r#"
        scan 0, grouped by [[0]]
          c0: day
        SELECT b0.c0 FROM (scan 0) AS b0
    "#]]
    .assert_eq(&plan);
}

#[test]
fn a_policy_on_a_dimension_is_a_filter() {
    let plan = format_plan("SELECT count(*) FROM sales", &[CHANNEL_POLICY_OID]);
    expect![[r#"
        scan 0, grouped by [[]]
          c0: count(*)
          policy: (channel = CAST('web' AS pg_catalog.text))
        SELECT b0.c0 FROM (scan 0) AS b0
    "#]]
    .assert_eq(&plan);
}

#[test]
fn a_policy_on_another_column_misses() {
    let plan = format_plan("SELECT count(*) FROM sales", &[NOTE_POLICY_OID]);
    expect![[r#"
        row-policy: a row policy on "sales" is not a filter on the cube's dimensions
    "#]]
    .assert_eq(&plan);
}
