//! Slowly changing dimensions: lookups that are joined with a constant condition or a range of validity.

use fastrand::Rng;

use crate::harness::Database;
use crate::harness::sales::SalesFixture;

const SETUP: &str = "
    CREATE TABLE customers (id int, tier text, valid_from date, valid_to date, is_current boolean);
    INSERT INTO customers SELECT n, 'old ' || n % 2, '2024-01-05'::date, '2024-02-01'::date + n, false FROM generate_series(0, 9) n
        UNION ALL SELECT n, 'new ' || n % 3, '2024-02-01'::date + n, NULL, true FROM generate_series(0, 9) n;
    CREATE TABLE sales AS SELECT n AS id, date '2024-01-01' + n % 90 AS day, n % 11 AS customer, n AS amount FROM generate_series(1, 600) n;";
const JOINS: &str = "FROM sales s
    LEFT JOIN customers h ON (h.id = s.customer AND s.day >= h.valid_from) AND (s.day < h.valid_to OR h.valid_to IS NULL)
    LEFT JOIN customers c ON c.id = s.customer AND c.is_current = true";
const TOTAL_QUERY: &str = "SELECT count(*), sum(amount) FROM sales";

fn create_fixture() -> (SalesFixture, String) {
    let cube = format!("CREATE CUBE c {JOINS} DIMENSIONS (h.tier, c.tier) MEASURES (sum(amount)) PARTITION BY s.day");
    let query = format!("SELECT h.tier, c.tier, count(*), sum(amount) {JOINS} GROUP BY 1, 2");
    (SalesFixture::with_cube(Database::on_shared_server(), SETUP, &cube), query)
}

#[test]
fn a_query_hits_only_with_the_whole_condition_in_any_spelling() {
    let (mut sales, query) = create_fixture();
    let definition = sales.pair.gateway.value("SHOW CREATE CUBE c");
    sales.run_on_gateway(&format!("DROP CUBE c; {definition}"));
    sales.restart_gateway();
    sales.pair.wait_for_cube_hit(&query);
    let format_query = |condition: &str| {
        format!("SELECT tier, sum(amount) FROM sales, customers WHERE customer = customers.id {condition} GROUP BY 1")
    };
    for condition in
        ["AND is_current", "AND (valid_to IS NULL OR valid_to > day) AND valid_from <= day AND tier <> 'new 1'"]
    {
        sales.pair.assert_cube_hit(&format_query(condition));
    }
    for condition in ["", "AND NOT is_current", "AND day >= valid_from", "AND day BETWEEN valid_from AND valid_to"] {
        sales.pair.assert_forwarded(&format_query(condition));
    }
    let role = sales.fixture.db.create_role("analyst", "");
    let rule = format!("CREATE ACCESS RULE r ON CUBE c FOR {role} ROWS (h.tier = 'new 1')");
    assert_eq!(sales.pair.gateway.assert_fails(&rule).code(), "0A000");
    for (condition, code) in [
        ("day BETWEEN valid_from AND valid_to OR true", "0A000"),
        ("day >= valid_from", "23505"),
        ("tier <> ''", "23505"),
        ("valid_to > now()", "42P17"),
    ] {
        let cube =
            format!("CREATE CUBE d FROM sales JOIN customers c ON c.id = customer AND {condition} DIMENSIONS (tier)");
        assert_eq!(sales.pair.gateway.assert_fails(&cube).code(), code, "{condition}");
    }
}

#[test]
fn new_versions_of_a_customer_and_new_sales_are_applied() {
    let ((mut sales, query), mut random) = (create_fixture(), Rng::with_seed(1));
    for step in 0..8 {
        let (id, day) = (random.u32(..11), format!("date '2024-03-01' + {}", 3 * step));
        sales.run_direct(&format!(
            "INSERT INTO sales VALUES (0, {day}, {id}, 5); UPDATE sales SET day = day + 9 WHERE id % 40 = {step}"
        ));
        sales.pair.assert_cube_hit(&query);
        sales.run_direct(&format!(
            "UPDATE customers SET tier = tier || '+' WHERE id = {id} AND is_current = {}",
            random.bool()
        ));
        sales.pair.assert_cube_hit(&query);
        sales.run_direct(&format!(
            "DELETE FROM sales WHERE id % 50 = {step};
             UPDATE customers SET valid_to = {day}, is_current = false WHERE id = {id} AND is_current;
             INSERT INTO customers VALUES ({id}, 'step {step}', {day}, NULL, true)"
        ));
        sales.pair.assert_cube_hit(&query);
        if step % 3 == 2 {
            sales.run_on_gateway("REFRESH CUBE c");
        }
    }
}

#[test]
fn a_second_match_stops_the_cube_and_never_counts_a_sale_twice() {
    let (mut sales, query) = create_fixture();
    let overlap =
        "INSERT INTO customers VALUES (50, 'a', '2024-01-01', NULL, false), (50, 'b', '2024-01-02', NULL, false)";
    let second_matches = [
        "INSERT INTO sales VALUES (0, '2024-01-09', 50, 7)",
        "INSERT INTO customers VALUES (3, 'a', '2024-01-01', NULL, false)",
        "INSERT INTO customers VALUES (4, 'a', '2031-01-01', NULL, true)",
    ];
    sales.run_direct(overlap);
    for sql in second_matches {
        sales.run_on_gateway("REFRESH CUBE c");
        sales.pair.assert_cube_hit(&query);
        sales.run_direct(sql);
        for _ in 0..2 {
            [&*format!("SELECT count(*) {JOINS}"), TOTAL_QUERY, &query]
                .into_iter()
                .for_each(|sql| drop(sales.pair.assert_same_reply(sql)));
            assert_eq!(sales.pair.gateway.assert_fails("REFRESH CUBE c").code(), "23505");
        }
        sales.run_direct("DELETE FROM customers WHERE tier = 'a'");
    }
    sales.run_on_gateway("REFRESH CUBE c");
    sales.pair.assert_cube_hit(TOTAL_QUERY);
}
