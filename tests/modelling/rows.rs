//! A cube's filter, its flat view and its detail indexes.

use super::{STAR_JOIN, assert_rejected, create_cube_fixture, format_cube, get_explain_field};
use crate::harness::sales::{self, SalesFixture};
use crate::harness::{Database, wait_until};

#[test]
fn a_filtered_cube_answers_only_queries_that_imply_its_filter() {
    let filter =
        "WHERE day >= '2024-03-01' AND channel IN ('web', 'store') AND customer < 4000 AND country IS NOT NULL";
    let (_fixture, mut pair) =
        create_cube_fixture(&format_cube("").replace("DIMENSIONS", &format!("{filter} DIMENSIONS")));
    let query =
        |condition: &str| format!("SELECT city, sum(amount), count(*) {STAR_JOIN} WHERE {condition} GROUP BY 1");
    let common_condition = "customer < 4000 AND country IS NOT NULL";
    for condition in [
        format!("channel IN ('store', 'web') AND '2024-03-01' <= day AND {common_condition}"),
        format!("day BETWEEN '2024-03-05' AND '2024-04-01' AND channel = 'web' AND {common_condition}"),
        format!("day > date '2024-03-01' AND (channel = 'web' OR channel = 'store') AND {common_condition}"),
        "day = '2024-05-05' AND channel = 'web' AND customer < 4000 AND country = 'country 1'".to_owned(),
    ] {
        pair.assert_cube_hit(&query(&condition));
    }
    for condition in [
        format!("day >= '2024-02-29' AND channel = 'web' AND {common_condition}"),
        format!("day BETWEEN '2024-02-05' AND '2024-04-01' AND channel = 'web' AND {common_condition}"),
        format!("day >= '2024-03-01' AND channel = 'phone' AND {common_condition}"),
        format!("day >= '2024-03-01' AND channel <> 'phone' AND {common_condition}"),
        format!("day >= '03/02/2024' AND channel = 'web' AND {common_condition}"),
        format!("(day >= '2024-03-01' OR city = 'city 1') AND channel = 'web' AND {common_condition}"),
        "day >= '2024-03-01' AND channel = 'web' AND customer <= 4000 AND country IS NOT NULL".to_owned(),
        "true".to_owned(),
    ] {
        assert!(pair.assert_forwarded(&query(&condition)).contains("WHERE"), "{condition}");
    }
    let narrower = "day >= '2024-03-01' AND channel = 'web' AND customer < 3000 AND country IS NOT NULL";
    assert!(pair.assert_forwarded(&query(narrower)).contains("customer is not a dimension"));
    pair.assert_forwarded(&format!(
        "SELECT sum(amount) FILTER (WHERE day >= '2024-03-01' AND channel = 'web' AND {common_condition}), count(*) {STAR_JOIN}"
    ));
    for bad in ["day > current_date", "amount"] {
        assert_rejected(&mut pair, &format!("CREATE CUBE bad FROM orders WHERE {bad} DIMENSIONS (day)"));
    }
}

#[test]
fn random_comparisons_hit_a_filtered_cube_only_with_postgresqls_answer() {
    let (_fixture, mut pair) =
        create_cube_fixture("CREATE CUBE c FROM orders WHERE shop > 2 AND (shop <= 6 OR shop = 8) DIMENSIONS (shop)");
    let (mut random, mut hits) = (fastrand::Rng::with_seed(11), 0);
    for _ in 0..200 {
        let mut term = || {
            let operator = ["=", "<>", "<", "<=", ">", ">="][random.usize(..6)];
            format!("shop {operator} {}{}", random.u8(1..10), ["", ".5"][random.usize(..2)])
        };
        let condition = format!("{} AND ({} OR {} AND {})", term(), term(), term(), term());
        let sql = format!("SELECT shop, count(*) FROM orders WHERE {condition} GROUP BY 1");
        pair.assert_same_reply(&sql);
        hits += usize::from(pair.gateway.explain(&sql).starts_with("route: cube"));
    }
    assert!(hits >= 10, "{hits}");
}

#[test]
fn a_filtered_cube_follows_rows_into_and_out_of_its_filter() {
    let definition = sales::CUBE.replace("DIMENSIONS", "WHERE note IS NULL AND t.region <> 'region 1' DIMENSIONS");
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), &sales::format_setup_sql(), &definition);
    let sql = "SELECT region, count(*), sum(amount) FROM sales s JOIN stores t ON t.id = s.store
        WHERE note IS NULL AND region <> 'region 1' GROUP BY 1";
    for write in [
        "UPDATE sales SET note = 'x' WHERE id = 30",
        "UPDATE sales SET note = NULL",
        "INSERT INTO stores VALUES (99, 'found')",
    ] {
        let job_lock = sales.block_jobs();
        sales.run_direct(write);
        sales.pair.assert_same_reply(sql);
        drop(job_lock);
        sales.run_on_gateway("REFRESH CUBE c");
        sales.pair.assert_cube_hit(sql);
    }
}

#[test]
fn queries_on_the_flat_view_hit_and_follow_changes_to_it() {
    let (fixture, mut pair) =
        create_cube_fixture(&format_cube("DIMENSIONS (upper(channel) || '!' AS loud) WITH (view = 'Flat')"));
    let sql = "SELECT loud, country, sum(amount) FROM flat WHERE day < '2024-02-01' GROUP BY 1, 2";
    pair.assert_cube_hit(sql);
    pair.assert_cube_hit("SELECT count(*), max(f.city) FROM (SELECT * FROM public.flat) f");
    pair.assert_forwarded("SELECT * FROM flat WHERE day = '2024-01-01'");

    let reader = fixture.db.create_role("reader", "");
    let mut restricted = fixture.connect_pair_as(&reader);
    for (granted, revoked) in [("orders, shops", "flat"), ("flat", "orders, shops")] {
        pair.direct.run(&format!("GRANT SELECT ON {granted} TO {reader}; REVOKE SELECT ON {revoked} FROM {reader}"));
        assert_eq!(restricted.assert_same_reply(sql).error().unwrap().code(), "42501");
    }
    pair.direct.run(&format!(
        "GRANT SELECT ON orders, shops TO {reader}; ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own ON orders USING (channel = 'web')"
    ));
    assert_eq!(restricted.assert_cube_hit(sql).column("loud")[0], "WEB!");

    pair.gateway.run("ALTER CUBE c ADD DIMENSION customer % 10 AS digit");
    pair.assert_cube_hit("SELECT digit, sum(amount) FROM flat GROUP BY 1");
    for change in [
        "ALTER VIEW flat SET (security_invoker = false)",
        "ALTER VIEW flat RENAME city TO x; ALTER VIEW flat RENAME country TO city; ALTER VIEW flat RENAME x TO country",
    ] {
        pair.direct.run(change);
        restricted.assert_cube_hit(sql);
        pair.gateway.run("ALTER CUBE c SET (view = flat)");
        restricted.assert_cube_hit(sql);
    }
    pair.direct.run(
        "CREATE TABLE new AS SELECT * FROM orders WHERE id < 1000; ALTER TABLE orders RENAME TO old; ALTER TABLE new RENAME TO orders",
    );
    wait_until("the view follows the swapped table", || pair.direct.value("SELECT count(*) FROM flat") == "1000");
    pair.gateway.run("REFRESH CUBE c");
    pair.assert_cube_hit(sql);

    assert_eq!(assert_rejected(&mut pair, "ALTER CUBE c SET (view = shops)").0, "42P07");
    pair.gateway.run("DROP CUBE c");
    assert_eq!(pair.direct.value("SELECT to_regclass('flat') IS NULL"), "t");
}

#[test]
fn a_flat_view_that_a_user_has_replaced_is_kept_and_grants_no_access() {
    let (fixture, mut pair) = create_cube_fixture(&format_cube("WITH (view = flat)"));
    let select = pair.direct.value("SELECT rtrim(pg_get_viewdef('flat'), ';')");
    pair.direct.run(&format!("CREATE OR REPLACE VIEW flat AS SELECT *, 1 AS own FROM ({select}) s"));
    assert_eq!(fixture.db.connect_as(&fixture.db.create_role("reader", "")).assert_fails("TABLE flat").code(), "42501");
    assert_eq!(assert_rejected(&mut pair, "ALTER CUBE c SET (view = flat)").0, "42P07");
    pair.gateway.run("ALTER CUBE c SET (optimize = 'manual'); ALTER CUBE c DISABLE; DROP CUBE c");
    assert_eq!(pair.direct.value("SELECT min(own) FROM flat"), "1");
}

#[test]
fn a_detail_index_gives_the_rows_of_a_selective_query() {
    let (_fixture, mut pair) = create_cube_fixture(&format_cube(
        "DETAIL INDEX (customer, day, city, channel, weight) DETAIL INDEX (channel, amount)",
    ));
    let sql = "SELECT day, channel FROM orders WHERE customer = 77 ORDER BY day, channel";
    assert!(get_explain_field(&mut pair, sql, "cuboid").starts_with("(customer"));
    for sql in [
        "SELECT channel FROM orders WHERE customer IN (1, 2, 3)",
        "SELECT 1 FROM orders WHERE customer = 5",
        "SELECT channel FROM orders WHERE customer = -1",
        "SELECT upper(city), day + 1, row_number() OVER (ORDER BY day, city) FROM orders o LEFT JOIN shops s ON s.id = o.shop
         WHERE customer BETWEEN 10 AND 20 AND channel <> 'web' ORDER BY 3 LIMIT 7",
        "SELECT amount * 2 FROM orders WHERE channel = 'web' AND amount < 0.5",
    ] {
        pair.assert_cube_hit(sql);
    }
    for sql in [
        "SELECT id FROM orders WHERE customer = 77",
        "SELECT amount FROM orders WHERE customer = 77",
        "SELECT weight FROM orders WHERE customer = 77",
        "SELECT customer FROM orders WHERE day = '2024-01-05'",
    ] {
        pair.assert_forwarded(sql);
    }
    pair.direct.run("INSERT INTO orders SELECT * FROM orders WHERE customer = 77");
    pair.assert_same_reply(sql);
    let through_cursor = "BEGIN; DECLARE own CURSOR FOR SELECT channel FROM orders WHERE customer = 77; MOVE own;
        DELETE FROM orders WHERE CURRENT OF own; ROLLBACK";
    assert_eq!(pair.assert_same_reply(through_cursor).error(), None);
}

#[test]
fn a_users_overload_is_neither_taken_for_the_built_in_nor_proposed() {
    let (_fixture, mut pair) = create_cube_fixture(&format_cube(""));
    pair.direct.run(
        "CREATE SCHEMA own; CREATE FUNCTION own.abs(text) RETURNS int IMMUTABLE LANGUAGE sql RETURN 1;
         CREATE FUNCTION own.upper(text) RETURNS text IMMUTABLE LANGUAGE sql RETURN $1;
         GRANT USAGE ON SCHEMA own TO PUBLIC",
    );
    pair.run_on_both("SET search_path = own, pg_catalog, public");
    let explained = pair.gateway.run("EXPLAIN CUBE SELECT max(abs(id::text)) FROM orders").rows().concat().concat();
    assert!(explained.contains("upstream") && !explained.contains("fix:"), "{explained}");
    pair.gateway.run("DROP CUBE c; CREATE CUBE c FROM orders WHERE upper(channel) = 'WEB' DIMENSIONS (day)");
    pair.run_on_both("RESET search_path");
    assert!(pair.assert_forwarded("SELECT count(*) FROM orders WHERE upper(channel) = 'WEB'").contains("built-in"));
}
