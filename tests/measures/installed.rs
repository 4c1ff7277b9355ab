//! The aggregates that the gateway installs: what they mean, and how they get there.

use crate::harness::sales::SalesFixture;
use crate::harness::{Batch, Database, Fixture, FormatCode, Gateway, Parameter, RowOrder};

const TABLE: &str = "CREATE TABLE f AS
    SELECT n, n % 4 AS k, n % 7 AS day, abs(hashint4(n)) % 9000 AS id, exp(n % 1000 / 50.0::float8) - 99 AS x
    FROM generate_series(1, 30000) n;";
const CUBE: &str = "CREATE CUBE c FROM f DIMENSIONS (k, day)
    MEASURES (approx_count_distinct(id), approx_percentile(x), intersect_count(id), sum_last(id, day)) PARTITION BY n";
const FUNCTION_COUNT_QUERY: &str = "SELECT count(*) FROM pg_proc WHERE pronamespace = 'public'::regnamespace";

#[test]
fn they_mean_what_plain_sql_says_to_any_role() {
    let db = Database::on_shared_server();
    let reader = db.create_role("reader", "");
    let setup = format!(
        "{TABLE} GRANT SELECT ON f TO {reader}; ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC"
    );
    let sales = SalesFixture::with_cube(db, &setup, CUBE);
    let mut pair = sales.fixture.connect_pair_as(&reader);
    pair.run_on_both("BEGIN READ ONLY");
    for (call, plain) in [
        (
            "intersect_count(id, day, ARRAY[1, 2, 6])",
            "SELECT count(*) FROM (SELECT FROM f WHERE day IN (1, 2, 6) GROUP BY id HAVING count(DISTINCT day) = 3) AS kept",
        ),
        ("sum_last(id, day)", "SELECT sum(id) FROM f WHERE day = (SELECT max(day) FROM f)"),
        ("approx_count_distinct(id) FILTER (WHERE k > 9)", "SELECT 0"),
    ] {
        assert_eq!(
            pair.assert_cube_hit(&format!("SELECT {call} FROM f")).rows(),
            pair.direct.run(plain).rows(),
            "{call}"
        );
    }
    // Without a Materialize node, the inner side's states are finished again for each outer row.
    pair.run_on_both("SET enable_material = off; SET enable_sort = off");
    let kept = "SELECT k, intersect_count(id, day, ARRAY[1, 2]) FROM f GROUP BY k";
    assert_eq!(
        pair.assert_same_reply(&format!("SELECT * FROM generate_series(1, 3) n LEFT JOIN ({kept}) AS kept ON k < n"))
            .error(),
        None
    );
    let percentile = |fraction| {
        (
            format!("approx_percentile(x, {fraction})"),
            format!("percentile_disc({fraction}) WITHIN GROUP (ORDER BY x)"),
            1.0 / 128.0,
        )
    };
    let distinct = ("approx_count_distinct(id)".to_owned(), "count(DISTINCT id)".to_owned(), 0.025);
    for (call, exact, tolerance) in [0.0, 0.2, 0.5, 0.999].map(percentile).into_iter().chain([distinct]) {
        let actual: f64 = pair.assert_cube_hit(&format!("SELECT {call} FROM f")).rows()[0][0].parse().unwrap();
        let exact: f64 = pair.direct.value(&format!("SELECT {exact} FROM f")).parse().unwrap();
        assert!((actual - exact).abs() <= tolerance * exact.abs(), "{call} is {actual}, not {exact}");
    }
}

#[test]
fn a_fraction_or_a_key_may_be_a_parameter_and_a_bad_one_fails_alike() {
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), &TABLE.replace("30000", "500"), CUBE);
    let sql = "SELECT approx_percentile(x, $1), intersect_count(id, day, ARRAY[$2::int, 3]) FROM f";
    let with = |fraction| Batch::extended(sql, &[Parameter::text(fraction), Parameter::text("1")], FormatCode::Text);
    assert_eq!(sales.pair.assert_same_batch_reply(sql, &with("1.5"), RowOrder::Any).error().unwrap().code(), "22003");
    sales.pair.disable_pushdown();
    for fraction in ["0.1", "0.9"] {
        assert_eq!(sales.pair.assert_same_batch_reply(sql, &with(fraction), RowOrder::Any).error(), None);
        sales.pair.assert_same_reply(&format!("SELECT approx_percentile(x, {fraction}) FROM f"));
    }
}

#[test]
fn only_what_a_cube_declares_is_installed_and_explain_shows_it_first() {
    let mut sales = SalesFixture::from_fixture(Fixture::new(&TABLE.replace("30000", "50")));
    let cube = "CREATE CUBE c FROM f DIMENSIONS (k) MEASURES (sum_last(id, day)) WITH (freshness = 'manual')";
    let explained =
        |sales: &mut SalesFixture| sales.pair.gateway.run(&format!("EXPLAIN {cube}")).rows().concat().join("\n");
    assert!(explained(&mut sales).contains("CREATE AGGREGATE public.sum_last"));
    assert_eq!(sales.pair.direct.value(FUNCTION_COUNT_QUERY), "0");
    sales.run_on_gateway(cube);
    sales.pair.assert_cube_hit("SELECT sum_last(id, day) FROM f");
    assert_eq!(sales.pair.assert_same_reply("SELECT approx_count_distinct(k) FROM f").error().unwrap().code(), "42883");
    assert!(!explained(&mut sales).contains("CREATE AGGREGATE"));

    sales.run_direct("DROP FUNCTION cubegate_sum_last_step CASCADE");
    assert_eq!(sales.pair.assert_same_reply("SELECT sum_last(id, day) FROM f").error().unwrap().code(), "42883");
    sales.run_on_gateway("REFRESH CUBE c FULL");
    sales.pair.assert_cube_hit("SELECT sum_last(id, day) FROM f");
}

#[test]
fn a_users_function_of_the_same_name_is_neither_matched_nor_replaced() {
    let format_user_aggregate =
        |schema| format!("CREATE AGGREGATE {schema}.approx_count_distinct(int) (SFUNC = int4larger, STYPE = int);");
    let mut sales =
        SalesFixture::from_fixture(Fixture::new(&(TABLE.replace("30000", "50") + &format_user_aggregate("public"))));
    let sql = "SELECT approx_count_distinct(id) FROM f";
    assert_eq!(sales.pair.gateway.assert_fails(CUBE).code(), "42723");
    assert_eq!(sales.pair.direct.value(FUNCTION_COUNT_QUERY), "1");
    sales.run_on_gateway("CREATE CUBE exact FROM f DIMENSIONS (k) MEASURES (count(DISTINCT id))");
    sales.pair.assert_forwarded(sql);

    sales.run_direct("CREATE SCHEMA own; ALTER AGGREGATE approx_count_distinct(int) SET SCHEMA own");
    sales.run_on_gateway(CUBE);
    sales.pair.assert_cube_hit(sql);
    sales.pair.assert_forwarded("SELECT own.approx_count_distinct(id) FROM f");
    sales.pair.run_on_both("SET search_path = public, own");
    sales.pair.assert_forwarded(sql);
    sales.pair.run_on_both("RESET search_path");
    sales.run_direct(&format_user_aggregate("public"));
    sales.run_on_gateway("REFRESH CUBE c FULL");
    sales.pair.assert_forwarded(sql);
}

#[test]
fn a_service_account_needs_only_create_on_public() {
    let db = Database::on_shared_server();
    let service = db.create_role("service", "");
    db.connect().run(&format!(
        "{} ALTER TABLE f OWNER TO {service}; REVOKE CREATE ON SCHEMA public FROM PUBLIC;
         DO $$ BEGIN EXECUTE format('GRANT CREATE ON DATABASE %I TO {service}', current_database()); END $$",
        TABLE.replace("30000", "50")
    ));
    let gateway = Gateway::start_with(&db, &["--upstream", &db.url_as(&service)]);
    let mut sales = SalesFixture::from_fixture(Fixture { gateway, db });
    let error = sales.pair.gateway.assert_fails(&format!("{CUBE} NOWAIT"));
    assert!(error.code() == "42501" && error.get('H').contains("CREATE on schema public"), "{}", error.text());
    sales.run_direct(&format!("GRANT CREATE ON SCHEMA public TO {service}"));
    sales.run_on_gateway(CUBE);
    sales.pair.assert_cube_hit(
        "SELECT approx_count_distinct(id), intersect_count(id, k, ARRAY[1]), sum_last(id, day) FROM f",
    );
}
