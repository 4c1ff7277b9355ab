//! Exact cubes that are defined on views.

use crate::harness::sales::{self, SalesFixture};
use crate::harness::{Database, Fixture, start_release};

/// Staging views in dbt's style, and a mart that joins them.
const VIEWS: &str = r#"
    CREATE TABLE buyers (code varchar(8) PRIMARY KEY, tier int);
    INSERT INTO buyers SELECT 'b' || n, n % 3 FROM generate_series(0, 60) n;
    CREATE VIEW stg_sales AS
        WITH source AS (SELECT * FROM sales), renamed (sale_id, day, store_id, cents, buyer) AS (
            SELECT id, day, store, amount * 100, buyer, note FROM source WHERE id >= 10 AND (amount > 1 OR buyer = 'b1'))
        SELECT * FROM renamed;
    CREATE VIEW stg_stores ("Store", region) AS SELECT id, region FROM stores;
    CREATE VIEW mart AS
        SELECT s.day, upper(t.region) AS region, month, b.tier AS "end", s.cents, now() AS loaded_at,
            CASE WHEN round(s.cents * 1.1) > 2000 THEN 'large' WHEN s.day IN ('2024-01-05', '2024-01-06') THEN 'promo'
                ELSE coalesce(nullif(trim(s.buyer), 'b2'), 'small') END AS size
        FROM stg_sales s JOIN stg_stores t ON t."Store" = s.store_id AND t.region <> 'region 2'
            LEFT JOIN days USING (day) LEFT JOIN (SELECT * FROM buyers) b ON b.code = s.buyer;"#;

const CUBE: &str = r#"CREATE OR REPLACE CUBE c FROM mart m
    DIMENSIONS (day, m.region, month, "end", size, extract(day FROM day)) MEASURES (sum(cents), max(cents / 3))
    PARTITION BY day CUBOID (region, extract(day FROM day))"#;

const QUERIES: [&str; 2] = [
    r#"SELECT region, size, "end", count(*), sum(cents), max(cents / 3) FROM mart GROUP BY 1, 2, 3"#,
    "SELECT month, avg(cents) FROM mart WHERE day >= '2024-02-01' AND extract(day FROM day) < 9 GROUP BY 1",
];

fn create_fixture(db: Database) -> SalesFixture {
    SalesFixture::from_fixture(Fixture::on(db, &format!("{}{VIEWS}", sales::format_setup_sql())))
}

fn assert_cube_follows_base_tables(db: Database) {
    let mut sales = create_fixture(db);
    sales.run_on_gateway(CUBE);
    sales.pair.wait_for_cube_hit(QUERIES[0]);
    sales.run_direct("INSERT INTO sales VALUES (5000, '2024-02-02', 1, 45, 'b3')");
    QUERIES.iter().for_each(|sql| _ = sales.pair.wait_for_cube_hit(sql));
    sales.run_direct("UPDATE stores SET region = 'region 2' WHERE id = 1");
    sales.pair.assert_same_reply(QUERIES[0]);
    sales.run_on_gateway("REFRESH CUBE c");
    let role = sales.fixture.db.create_role("analyst", "");
    sales.run_direct(&format!("GRANT SELECT ON mart TO {role}"));
    sales.fixture.connect_pair_as(&role).wait_for_cube_hit(QUERIES[0]);
    assert!(sales.pair.gateway.run(CUBE).notices().last().unwrap().message().ends_with("is unchanged"));

    sales.run_direct(r#"CREATE OR REPLACE VIEW stg_stores ("Store", region) AS SELECT id, region || id FROM stores"#);
    sales.pair.assert_same_reply(QUERIES[0]);
    sales.run_on_gateway(CUBE);
    sales.pair.wait_for_cube_hit(QUERIES[0]);
}

#[test]
fn a_cube_on_nested_views_follows_their_base_tables() {
    assert_cube_follows_base_tables(Database::on_shared_server());
}

/// From PostgreSQL 16, a view's text qualifies no column of a single table.
#[test]
#[ignore = "needs micromamba"]
fn a_cube_on_nested_views_follows_their_base_tables_on_the_latest_release() {
    assert_cube_follows_base_tables(Database::on(&start_release("18")));
}

#[test]
fn a_view_is_joined_as_a_lookup() {
    let mut sales = create_fixture(Database::on_shared_server());
    sales.run_on_gateway("CREATE CUBE c FROM stg_sales DIMENSIONS (day) MEASURES (sum(cents))");
    sales.run_on_gateway(r#"ALTER CUBE c ADD JOIN stg_stores t ON t."Store" = sales.store, ADD DIMENSION t.region"#);
    sales.run_direct("DELETE FROM sales WHERE id = 20");
    sales.pair.wait_for_cube_hit(
        r#"SELECT region, sum(cents) FROM stg_sales JOIN stg_stores ON "Store" = store_id GROUP BY 1"#,
    );
}

#[test]
fn a_view_that_is_not_a_star_join_needs_another_freshness() {
    let mut sales = create_fixture(Database::on_shared_server());
    for query in [
        "SELECT DISTINCT store FROM sales",
        "SELECT store FROM sales GROUP BY 1",
        "SELECT max(store) AS store FROM sales",
        "SELECT store FROM sales LIMIT 5",
        "SELECT store FROM sales UNION ALL SELECT id FROM stores",
        "SELECT store FROM ONLY sales",
        "SELECT store FROM sales, stores",
        "SELECT store FROM sales FULL JOIN stores t ON t.id = store",
        "SELECT store FROM sales LEFT JOIN stores t ON t.id > store",
        "SELECT store FROM sales LEFT JOIN (SELECT id FROM stores WHERE id > 1) t ON t.id = store",
        "SELECT store FROM sales WHERE store IN (SELECT id FROM stores)",
        "SELECT store FROM generate_series(1, 3) store",
        "SELECT 1 AS store",
        "SELECT store FROM (VALUES (1)) v (store)",
        "WITH RECURSIVE r (store) AS (SELECT 1 UNION SELECT store FROM r) TABLE r",
    ] {
        sales.run_direct(&format!("CREATE OR REPLACE VIEW v AS {query}"));
        let error = sales.pair.gateway.assert_fails("CREATE CUBE c FROM v DIMENSIONS (store)");
        assert!(error.code() == "55000" && error.get('H').contains("'manual'"), "{query}: {error:?}");
    }
    for (clauses, code) in [
        ("DIMENSIONS (phone)", "42703"),
        ("DIMENSIONS (loaded_at)", "42P17"),
        ("DIMENSIONS (day) PARTITION BY cents", "0A000"),
    ] {
        assert_eq!(
            sales.pair.gateway.assert_fails(&format!("CREATE CUBE c FROM mart {clauses}")).code(),
            code,
            "{clauses}"
        );
    }
    sales.run_on_gateway("CREATE CUBE c FROM v DIMENSIONS (store) WITH (freshness = 'manual')");
    sales.pair.assert_cube_hit("SELECT store, count(*) FROM v GROUP BY 1");
}
