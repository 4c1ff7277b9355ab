//! Time grains: what they answer, what they leave to the warehouse, and the hints that name one.

use crate::harness::{Batch, Database, Fixture, SessionPair, run_with_background, wait_until, workloads};

/// Three events an hour from 20 October to 10 November 2024, when Europe and America leave summer time.
const SETUP: &str = "
    CREATE TABLE events (id int, at timestamptz, local timestamp, day date, kind text, amount int, buyer int);
    INSERT INTO events SELECT n, at, at AT TIME ZONE 'UTC', (at AT TIME ZONE 'UTC')::date + n % 200, 'kind ' || n % 3, n % 50, n % 17
        FROM generate_series(0, 1499) n, LATERAL (SELECT timestamptz '2024-10-20 00:00Z' + n * interval '20 min 0.000001 s') AS t (at);
    INSERT INTO events (id, kind, amount) VALUES (-1, 'kind 0', 1);
    CREATE INDEX ON events (at); CREATE INDEX ON events (local);";
const MEASURES: &str = "MEASURES (sum(amount), min(amount), count(DISTINCT buyer))";
const BY_DAY: &str = "SELECT at::date, count(*), sum(amount) FROM events GROUP BY 1";
const UNALIGNED: &str = "SELECT kind, count(*), sum(amount), min(amount), count(DISTINCT buyer) FROM events
    WHERE at > '2024-10-25 07:20:00.000382Z' AND at <= '2024-11-05 13:41Z' GROUP BY 1";

fn create_fixture(dimensions: &str, options: &str) -> (Fixture, SessionPair) {
    let fixture = Fixture::new(SETUP);
    let mut pair = fixture.connect_pair();
    pair.run_on_both("SET TIME ZONE 'UTC'");
    pair.gateway.run(&format!("CREATE CUBE c FROM events DIMENSIONS ({dimensions}) {MEASURES} {options}"));
    (fixture, pair)
}

/// Asserts that `sql` is forwarded, runs the fix that is proposed, and asserts that it hits then. Returns the fix.
#[track_caller]
fn apply_fix(pair: &mut SessionPair, sql: &str) -> String {
    let explanation = pair.assert_forwarded(sql);
    let fix = explanation.lines().find_map(|line| line.strip_prefix("fix: ")).expect(&explanation).to_owned();
    pair.gateway.run(&fix);
    pair.assert_cube_hit(sql);
    fix
}

#[test]
fn the_time_queries_of_the_event_workload_hit_in_three_time_zones() {
    let db = Database::on_shared_server();
    workloads::load_events(&db, 20_000);
    let fixture = Fixture::on(db, "");
    let mut pair = fixture.connect_pair();
    pair.gateway.run(&workloads::read_file("events/cube.sql"));
    // No row is near the moving end of a range, since the two sessions read the clock at different times.
    pair.direct.run("DELETE FROM events WHERE created_at BETWEEN now() - interval '30 days 2 hours' AND now() - interval '29 days 22 hours'");
    pair.gateway.run("REFRESH CUBE events");
    for zone in ["UTC", "America/New_York", "Asia/Tokyo"] {
        pair.run_on_both(&format!("SET TIME ZONE '{zone}'"));
        for query in workloads::read_event_time_queries() {
            assert!(!pair.assert_cube_hit(&query.sql).rows().is_empty(), "{}", query.name);
        }
    }
}

#[test]
fn a_miss_proposes_a_grain_that_makes_the_query_hit() {
    let (_fixture, mut pair) = create_fixture("kind", "");
    assert!(
        apply_fix(&mut pair, "SELECT date_trunc('day', local), count(*) FROM events GROUP BY 1")
            .ends_with("local GRAIN '1 hour'")
    );
    pair.gateway.run("ALTER CUBE c ADD DIMENSION at grain INTERVAL '60 Minutes'");
    pair.assert_cube_hit(BY_DAY);
    assert!(
        pair.assert_forwarded("SELECT date_trunc('minute', at), count(*) FROM events GROUP BY 1")
            .ends_with("GRAIN '1 min'")
    );
    pair.run_on_both("SET TIME ZONE 'Asia/Kathmandu'");
    assert!(apply_fix(&mut pair, BY_DAY).ends_with("at GRAIN '15 min'"));
    assert!(
        apply_fix(&mut pair, "SELECT extract(minute FROM at), count(*) FROM events GROUP BY 1")
            .ends_with("at GRAIN '1 min'")
    );
    for key in ["at", "extract(second FROM at)", "at::time", "at = '2024-10-20'"] {
        assert!(
            !pair.assert_forwarded(&format!("SELECT {key}, count(*) FROM events GROUP BY 1")).contains("fix:"),
            "{key}"
        );
    }

    let definition = pair.gateway.value("SHOW CREATE CUBE c");
    assert!(definition.contains("at GRAIN '1 hour' AS at,"), "{definition}");
    pair.gateway.run(&format!("DROP CUBE c; {definition}"));
    assert_eq!(pair.gateway.value("SHOW CREATE CUBE c"), definition);
    pair.gateway.run("ALTER CUBE c DROP DIMENSION at GRAIN '1 min', ADD CUBOID (at, kind)");
    for (dimension, code) in [
        ("at GRAIN '7 hours'", "22023"),
        ("at GRAIN '1 month'", "22023"),
        ("amount GRAIN '1 hour'", "42804"),
        ("day GRAIN '1 day'", "42804"),
    ] {
        assert_eq!(
            pair.gateway.assert_fails(&format!("ALTER CUBE c ADD DIMENSION {dimension}")).code(),
            code,
            "{dimension}"
        );
    }
}

#[test]
fn equal_ends_prove_nothing_where_a_function_repeats_or_the_clock_turns_back() {
    let (_fixture, mut pair) = create_fixture("at GRAIN '2 hours'", "");
    let format_query = |key: &str, range: &str| format!("SELECT {key}, count(*) FROM events WHERE {range} GROUP BY 1");
    // From 00:00 to 02:00 UTC on that day, the clock in Berlin shows the hour from 02:00 twice.
    let repeated_hour = "at >= '2024-10-27 00:00Z' AND at < '2024-10-27 02:00Z'";
    pair.run_on_both("SET TIME ZONE 'Europe/Berlin'");
    pair.assert_same_reply(&format_query("extract(hour FROM at)", repeated_hour));
    for key in [
        "to_char(at, 'HH24:MI') < '02:30'",
        "date_bin('30 min', at::timestamp + interval '10 min', '2000-01-01')",
        "extract(minute FROM at + interval '1 ms')",
    ] {
        pair.assert_forwarded(&format_query(key, repeated_hour));
    }
    pair.assert_forwarded(&format_query("at::date", "true"));
    pair.assert_cube_hit(&format_query("at::date", "at < '2024-10-26 10:00Z'"));
}

#[test]
fn a_zone_that_changes_the_clock_twice_within_a_bucket_is_forwarded() {
    let (_fixture, mut pair) = create_fixture("at GRAIN '1 hour'", "");
    let zone = "'AAA3BBB,J300/0:20,J300/1:40'";
    pair.assert_forwarded(&format!(
        "SELECT extract(hour FROM at AT TIME ZONE {zone}), count(*) FROM events GROUP BY 1"
    ));
    pair.run_on_both(&format!("SET TIME ZONE {zone}"));
    pair.assert_forwarded("SELECT extract(hour FROM at), count(*) FROM events GROUP BY 1");
}

#[test]
fn a_computed_dimension_serves_coarser_units_and_ranges() {
    let (_fixture, mut pair) = create_fixture(
        "local::date, date_trunc('hour', at AT TIME ZONE 'UTC'), date_trunc('month', day::timestamp)::date",
        "",
    );
    pair.run_on_both("SET TIME ZONE 'America/New_York'");
    for (key, filter) in [
        ("date_trunc('week', local)", "local >= '2024-10-22 11:11'"),
        ("to_char(local, 'YYYY-MM')", "local BETWEEN date '2024-10-22' AND date '2024-11-03'"),
        ("date_trunc('day', at)", "at < '2024-11-04 01:02:03'"),
        ("extract(dow FROM at AT TIME ZONE 'Europe/Berlin')", "at IS NOT NULL"),
        ("date_trunc('quarter', day)", "day >= '2024-12-01' AND day <= '2025-03-31'"),
        ("extract(year FROM day)", "true"),
    ] {
        pair.assert_cube_hit(&format!("SELECT {key}, count(*), sum(amount) FROM events WHERE {filter} GROUP BY 1"));
    }
    assert!(
        apply_fix(&mut pair, "SELECT date_trunc('week', day), count(*) FROM events GROUP BY 1").ends_with("events.day")
    );
}

#[test]
fn a_query_by_month_reads_days_and_not_hours() {
    let (_fixture, mut pair) = create_fixture("at GRAIN '1 hour', kind", "CUBOID (at_1_day) CUBOID (at)");
    let by_month = "SELECT date_trunc('month', at), sum(amount) FROM events WHERE at >= '2024-10-22' GROUP BY 1";
    for (zone, cuboid) in [("UTC", "cuboid: (at_1_day)"), ("America/New_York", "cuboid: (at)")] {
        pair.run_on_both(&format!("SET TIME ZONE '{zone}'"));
        pair.assert_cube_hit(by_month);
        assert!(pair.gateway.explain(by_month).contains(cuboid), "{zone}");
    }
}

#[test]
fn a_partial_bucket_needs_an_index_and_an_exact_cube() {
    let (fixture, mut pair) = create_fixture("at GRAIN '1 hour', kind", "");
    pair.direct.run("DROP INDEX events_at_idx");
    let explanation = pair.assert_forwarded(UNALIGNED);
    pair.direct.run(explanation.lines().find_map(|line| line.strip_prefix("hint: ")).unwrap());
    pair.assert_cube_hit(UNALIGNED);
    assert!(pair.gateway.explain(UNALIGNED).ends_with("partial buckets: 2"));

    let mut lock_session = fixture.db.connect();
    lock_session.run("BEGIN; ALTER TABLE events ADD extra int");
    pair.gateway.send(&Batch::new().query(UNALIGNED));
    lock_session.run("DELETE FROM events WHERE id % 2 = 0; COMMIT");
    assert_eq!(pair.gateway.read_until(b'Z').rows().len(), 3);
    pair.assert_same_reply(UNALIGNED);

    pair.gateway.run("ALTER CUBE c SET (freshness = 'manual')");
    pair.wait_for_cube_hit(BY_DAY);
    assert!(pair.assert_forwarded(UNALIGNED).contains("only an exact cube"));
}

#[test]
fn partial_buckets_are_of_the_cubes_snapshot_while_rows_move_between_buckets() {
    let (fixture, mut pair) = create_fixture("at GRAIN '1 hour', kind", "PARTITION BY at");
    let boundary = "timestamptz '2024-10-25 07:30Z'";
    let sql = format!(
        "SELECT count(*) FILTER (WHERE at < {boundary}) + (SELECT count(*) FROM events WHERE at >= {boundary}) FROM events"
    );
    let (mut writer, expected) = (fixture.db.connect(), pair.assert_cube_hit(&sql).rows());
    let move_row =
        || {
            drop(writer.run(&format!(
                "UPDATE events SET at = {boundary} + (random() - 0.5) * interval '2 hours' WHERE id = 7"
            )))
        };
    let hit_count = run_with_background(move_row, || {
        pair.disable_pushdown();
        let replies = (0..150).map(|_| pair.gateway.query(&sql)).filter(|reply| reply.error().is_none());
        replies.inspect(|reply| assert_eq!(reply.rows(), expected)).count()
    });
    assert!(hit_count >= 120, "{hit_count} hits");
}

#[test]
fn a_row_policy_applies_to_partial_buckets_and_one_on_the_timestamp_is_forwarded() {
    let (fixture, mut pair) = create_fixture("at GRAIN '1 hour', kind", "");
    let role = fixture.db.create_role("analyst", "");
    pair.direct.run(&format!(
        "GRANT SELECT ON events TO {role}; ALTER TABLE events ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON events USING (kind = 'kind 1')"
    ));
    let mut analyst = fixture.connect_pair_as(&role);
    assert_eq!(analyst.wait_for_cube_hit(UNALIGNED).rows().len(), 1);
    pair.direct.run("ALTER POLICY own ON events USING (at >= '2024-10-26 03:30Z')");
    analyst.assert_forwarded(BY_DAY);
}

#[test]
fn a_range_after_the_expired_segments_hits() {
    let (_fixture, mut pair) =
        create_fixture("at GRAIN '1 hour', kind", "PARTITION BY at WITH (retention = '17 days')");
    wait_until("a segment has expired", || pair.gateway.get_route(BY_DAY) != "cube");
    pair.assert_same_reply(BY_DAY);
    pair.assert_cube_hit(UNALIGNED);
}

#[test]
fn a_cube_on_a_view_has_a_grain_of_the_views_column() {
    let fixture =
        Fixture::new(&format!("{SETUP} CREATE VIEW staged AS SELECT at AS created_at, kind, amount FROM events"));
    let role = fixture.db.create_role("analyst", "");
    fixture.db.connect().run(&format!("GRANT SELECT ON staged TO {role}"));
    fixture.gateway.connect().run("CREATE CUBE c FROM staged DIMENSIONS (created_at GRAIN '15 min', kind) MEASURES (sum(amount)) CUBOID (created_at)");
    let sql = "SELECT to_char(created_at, 'YYYY-MM'), sum(amount) FROM staged WHERE created_at > '2024-10-25 07:20Z' GROUP BY 1";
    fixture.connect_pair().wait_for_cube_hit(sql);
    fixture.connect_pair_as(&role).wait_for_cube_hit(sql);
}
