//! State that the gateway caches for one query never changes the result of another. Each test has a private server,
//! because other tests' commits would invalidate the caches.

use crate::harness::{Database, Fixture, SessionPair, start_private_server, start_release, wait_until};

const TABLE: &str = "
    CREATE TYPE rank AS ENUM ('low', 'medium', 'high');
    CREATE COLLATION own (provider = icu, locale = 'en');
    CREATE TABLE f AS
    SELECT n % 3 AS part, 'a' || n % 12 AS code, timestamptz '2024-03-09 22:00Z' + n % 5 * interval '7 hours' AS at,
        (enum_range(NULL::rank))[1 + n % 3] AS rank, 'a'::char(3) AS padded, time '12:00' AS noon
    FROM generate_series(1, 300) n";

fn create_fixture() -> (Fixture, SessionPair) {
    start_on(Database::on(&start_private_server(&[])))
}

fn start_on(db: Database) -> (Fixture, SessionPair) {
    let fixture = Fixture::on(db, TABLE);
    let mut pair = fixture.connect_pair();
    pair.gateway.run("CREATE CUBE c FROM f DIMENSIONS (code, at, rank, padded, noon) PARTITION BY part");
    (fixture, pair)
}

#[test]
fn one_sessions_settings_do_not_reach_another() {
    let (fixture, mut pair) = create_fixture();
    let sql = "SELECT quote_ident(code), format('%I', coalesce(rank, 'low')), count(*) FROM f GROUP BY 1, 2";
    pair.run_on_both("SET quote_all_identifiers = on");
    pair.assert_cube_hit(sql);
    fixture.connect_pair().assert_cube_hit(sql);
}

#[test]
fn an_answer_during_a_reload_is_not_kept_under_the_old_settings() {
    let (fixture, mut pair) = create_fixture();
    let (sql, zone) = (
        |n: u32| format!("SELECT to_char(at, 'HH24 {n}'), count(*) FROM f GROUP BY 1"),
        pair.direct.value("SHOW TimeZone"),
    );
    pair.direct.run("ALTER SYSTEM SET TimeZone = 'Asia/Kathmandu'");
    pair.warm_up(&sql(0));
    pair.direct.run("SELECT pg_reload_conf()");
    wait_until("it has been reloaded", || pair.direct.value("SHOW TimeZone") != zone);
    pair.gateway.run(&sql(1));
    let mut other = fixture.connect_pair();
    other.run_on_both(&format!("SET TimeZone = '{zone}'"));
    other.assert_cube_hit(&sql(1));
}

#[test]
#[ignore = "needs micromamba"]
fn a_collation_that_is_made_anew_is_followed() {
    // This release is built with ICU.
    let (_fixture, mut pair) = start_on(Database::on(&start_release("18")));
    let sql = "SELECT count(*) FROM f WHERE code COLLATE own < 'a10'";
    let before = pair.assert_cube_hit(sql);
    pair.direct.run("DROP COLLATION own; CREATE COLLATION own (provider = icu, locale = 'en-u-kn')");
    assert_ne!(pair.assert_cube_hit(sql), before);
}

#[test]
fn an_expression_is_not_evaluated_on_the_values_of_deleted_rows() {
    let (_fixture, mut pair) = create_fixture();
    pair.direct.run("DELETE FROM f WHERE code = 'a0'");
    pair.gateway.run("REFRESH CUBE c");
    pair.assert_cube_hit("SELECT 12 / substr(code, 2)::int, count(*) FROM f GROUP BY 1");
}

#[test]
fn a_dimension_that_is_cast_to_text_compares_as_text() {
    let (_fixture, mut pair) = create_fixture();
    for test in ["rank::text::varchar < 'medium'", "rank::varchar >= 'low'", "padded::text::varchar = 'a '"] {
        pair.assert_cube_hit(&format!("SELECT count(*) FROM f WHERE {test}"));
    }
}

#[test]
fn a_time_of_day_with_a_zone_is_evaluated_for_each_query() {
    let (_fixture, mut pair) = create_fixture();
    let count_logged_evaluations = |pair: &mut SessionPair| {
        pair.direct
            .value("SELECT pg_read_file(current_setting('data_directory') || '/../log')")
            .matches("dense_rank")
            .count()
    };
    let evaluations = |pair: &mut SessionPair, expression: &str| {
        let before = count_logged_evaluations(pair);
        pair.assert_same_reply(&format!("SELECT ({expression})::text, count(*) FROM f GROUP BY 1"));
        count_logged_evaluations(pair) - before
    };
    pair.run_on_both("SET log_statement = 'all'");
    pair.disable_pushdown();
    for expression in ["noon AT TIME ZONE 'Europe/Berlin'", "timezone('Europe/Berlin', noon)", "noon::timetz"] {
        assert!((0..3).all(|_| evaluations(&mut pair, expression) > 0), "{expression}");
    }
}

#[test]
fn an_unterminated_quote_is_not_parsed_as_a_literal() {
    let (_fixture, mut pair) = create_fixture();
    let [open, closed] = ["'", "'a1'"].map(|end| format!("SELECT count(*) FROM f WHERE code = {end}"));
    assert_eq!(pair.assert_same_reply(&open).error().unwrap().code(), "42601");
    pair.disable_pushdown();
    pair.warm_up(&closed);
    assert_eq!(pair.assert_same_reply(&open).error().unwrap().code(), "42601");
}
