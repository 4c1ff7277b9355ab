//! The cubes and queries under `workloads/` come from the cube and equal PostgreSQL's answers.
//!
//! These are the longest tests. The module's name has them start early, so that others run beside them.

use crate::harness::{
    Batch, Database, Fixture, FormatCode, RowOrder, SessionPair, find_difference_ignoring_ties, workloads,
};

/// These look at single rows' values of a measure, which the cube does not keep.
const NOT_COVERED: [&str; 2] = ["metric_case_on_measure", "filter_measure_not_null"];

/// Asserts that the answer to each query with `keyword` is right, and that only the queries above read a fact row.
fn assert_all_cube_hits(pair: &mut SessionPair, file: &str, keyword: &str) {
    let mut failures = Vec::new();
    for query in workloads::read_queries(file).into_iter().filter(|query| query.sql.contains(keyword)) {
        let mut reply = pair.gateway.query(&query.sql);
        if NOT_COVERED.contains(&query.name.as_str()) {
            assert!(reply.error().unwrap().get('H').starts_with("Add "), "{reply:?}");
            pair.gateway.run("RESET cubegate.pushdown");
            reply = pair.gateway.query(&query.sql);
            pair.disable_pushdown();
        }
        let difference = find_difference_ignoring_ties(&mut pair.direct, &query.sql, &reply);
        let failure = reply.error().map(|error| error.text()).or(difference);
        failures.extend(failure.map(|failure| format!("{}: {failure}", query.name)));
    }
    let zone = pair.direct.value("SHOW TimeZone");
    assert!(failures.is_empty(), "{} queries of {file} failed in {zone}:\n{}", failures.len(), failures.join("\n"));
}

fn create_cube_fixture(db: Database, file: &str) -> (Fixture, SessionPair) {
    let fixture = Fixture::on(db, "");
    let mut pair = fixture.connect_pair();
    pair.gateway.run(&workloads::read_file(file));
    pair.disable_pushdown();
    (fixture, pair)
}

fn assert_ssb_queries_hit(cube: &str) {
    let db = Database::on_shared_server();
    workloads::load_ssb(&db, 0.02);
    // With 40 suppliers, some of the queries would have no rows to find.
    db.connect().run(
        "UPDATE supplier SET (s_city, s_nation, s_region) = ('UNITED KI1', 'UNITED KINGDOM', 'EUROPE') WHERE s_suppkey < 5;
         UPDATE supplier SET (s_city, s_nation, s_region) = ('UNITED ST3', 'UNITED STATES', 'AMERICA') WHERE s_suppkey > 36;
         UPDATE customer SET (c_city, c_nation, c_region) = ('UNITED KI5', 'UNITED KINGDOM', 'EUROPE') WHERE c_custkey < 30",
    );
    let (_fixture, mut pair) = create_cube_fixture(db, cube);
    assert_all_cube_hits(&mut pair, "ssb/queries.sql", "");
    for query in workloads::read_queries("ssb/queries.sql") {
        let reply = pair.assert_same_batch_reply(
            &query.name,
            &Batch::extended(&query.sql, &[], FormatCode::Binary),
            RowOrder::Any,
        );
        assert!(!reply.rows().is_empty(), "{} has no rows", query.name);
        assert_eq!(pair.gateway.get_route(&query.sql), "cube", "{}", query.name);
    }
}

#[test]
fn star_schema_benchmark_with_chosen_cuboids() {
    assert_ssb_queries_hit("ssb/cube-tuned.sql");
}

#[test]
fn star_schema_benchmark_with_default_cuboids() {
    assert_ssb_queries_hit("ssb/cube.sql");
}

#[test]
fn superset_and_tableau_queries_on_flights_in_three_time_zones() {
    let db = Database::on_shared_server();
    workloads::load_flights(&db);
    let (_fixture, mut pair) = create_cube_fixture(db, "flights/cube.sql");
    pair.assert_same_reply(
        "SELECT carrier, count(*), avg(dep_delay), count(DISTINCT tailnum) FROM flights GROUP BY 1 ORDER BY 1",
    );
    pair.assert_same_reply(
        "SELECT ap.tzone, sum(distance), max(air_time) FROM flights JOIN airports ap ON faa = dest GROUP BY 1",
    );
    for (zone, keyword) in [("America/New_York", ""), ("UTC", "time_hour"), ("Asia/Kathmandu", "time_hour")] {
        pair.run_on_both(&format!("SET TIME ZONE '{zone}'"));
        assert_all_cube_hits(&mut pair, "flights/superset.sql", keyword);
        assert_all_cube_hits(&mut pair, "flights/tableau.sql", keyword);
    }
}

#[test]
fn the_cube_recommended_for_the_flights_queries_answers_nine_in_ten() {
    let db = Database::on_shared_server();
    workloads::load_flights(&db);
    db.connect().run("DELETE FROM flights WHERE day > 2; ANALYZE");
    let fixture = Fixture::on(db, "");
    let mut pair = fixture.connect_pair();
    let queries = ["flights/superset.sql", "flights/tableau.sql"].map(workloads::read_queries);
    queries.iter().flatten().for_each(|query| drop(pair.gateway.run(&query.sql)));
    for statement in pair.gateway.run("RECOMMEND CUBES").column("statement") {
        pair.gateway.run(&statement);
    }
    pair.disable_pushdown();
    let mut misses = Vec::new();
    for query in queries.iter().flatten() {
        let reply = pair.gateway.query(&query.sql);
        match reply.error() {
            Some(error) => misses.push(format!("{}: {}", query.name, error.message())),
            None => {
                assert_eq!(find_difference_ignoring_ties(&mut pair.direct, &query.sql, &reply), None, "{}", query.name)
            }
        }
    }
    assert!(10 * misses.len() <= queries.iter().flatten().count(), "{misses:#?}");
}

#[test]
fn the_comparison_allows_other_ties_and_nothing_else() {
    let mut client = Database::on_shared_server().connect();
    let sorted = |by: &str| format!("SELECT n FROM generate_series(1, 9) n ORDER BY {by} LIMIT 4 OFFSET 1");
    for (order, allowed) in [("n / 3, n", true), ("n / 3, -n", true), ("n / 4, -n", false), ("-n", false)] {
        let reply = client.run(&sorted(order));
        assert_eq!(find_difference_ignoring_ties(&mut client, &sorted("n / 3"), &reply).is_none(), allowed, "{order}");
    }
}
