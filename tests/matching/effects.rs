//! A rewrite keeps what the unused parts of a query do, and reads names and time zones as the server does.

use std::fs;

use tempfile::TempDir;

use crate::harness::{Batch, Database, Fixture, FormatCode, Gateway, Parameter, RowOrder, SessionPair};

const TABLES: &str = "
    CREATE TABLE f AS SELECT n % 4 AS grade, 'c' || n % 3 AS channel, n % 5 AS store, n / 8.0 AS amount,
        timestamptz '2026-11-30 20:30Z' + n % 24 * interval '1 hour' AS at
    FROM generate_series(1, 600) n;
    CREATE TABLE d AS SELECT n AS store, 'r' || n % 2 AS region FROM generate_series(0, 4) n;
    ALTER TABLE d ADD PRIMARY KEY (store)";
const CUBE: &str = "CREATE CUBE c FROM f JOIN d ON d.store = f.store DIMENSIONS (grade, channel, region, at)
    MEASURES (sum(amount), sum(amount::numeric(8, 1)))";

fn create_cube(fixture: &Fixture) -> SessionPair {
    let mut pair = fixture.connect_pair();
    pair.gateway.run(CUBE);
    pair
}

#[test]
fn an_unused_aggregate_of_the_outer_level_still_makes_it_one_row() {
    let fixture = Fixture::new(TABLES);
    let mut pair = create_cube(&fixture);
    pair.assert_cube_hit("SELECT count(*) FROM (SELECT grade, (SELECT max(store) FROM d) FROM f) s");
    for item in [
        "(SELECT max(f.grade))",
        "(SELECT max(grade) FROM d LIMIT 1)",
        "EXISTS (SELECT max(f.grade))",
        "1 IN (SELECT min(f.grade))",
        "(SELECT count(*) FILTER (WHERE f.grade > 1))",
    ] {
        let inner = format!("SELECT {item} FROM f");
        assert_eq!(pair.assert_same_reply(&format!("SELECT count(*) FROM ({inner}) s")).rows(), [["1"]]);
        assert_eq!(pair.assert_same_reply(&format!("WITH s AS ({inner}) SELECT count(*) FROM s")).rows(), [["1"]]);
        assert_eq!(pair.assert_same_reply(&format!("SELECT count(*) FROM d, ({inner}) s")).rows(), [["5"]]);
    }
}

#[test]
fn an_unused_column_of_a_materialized_cte_still_raises_its_error() {
    let fixture = Fixture::new(TABLES);
    let mut pair = create_cube(&fixture);
    for template in [
        "WITH s AS MATERIALIZED (SELECT channel, $item FROM f) SELECT channel, count(*) FROM s GROUP BY 1",
        "WITH s AS (SELECT channel, $item FROM f) SELECT count(*) FROM s UNION ALL SELECT count(channel) FROM s",
    ] {
        for item in ["10 / grade", "10 / store"] {
            assert_eq!(pair.assert_same_reply(&template.replace("$item", item)).error().unwrap().code(), "22012");
        }
        pair.assert_cube_hit(&template.replace("$item", "10 / (grade + 1)"));
    }
    pair.assert_cube_hit("WITH s AS (SELECT channel, 10 / grade FROM f) SELECT channel, count(*) FROM s GROUP BY 1");
}

#[test]
fn a_miss_with_another_type_modifier_does_not_affect_the_measure() {
    let fixture = Fixture::new(TABLES);
    let mut pair = create_cube(&fixture);
    pair.assert_forwarded("SELECT sum(amount::numeric(8, 2)) FROM f");
    pair.assert_cube_hit("SELECT sum(amount::numeric(8, 1)) FROM f");
    fixture.connect_pair().assert_cube_hit("SELECT sum(amount::numeric(8, 1)) FROM f");
}

#[test]
fn an_extensions_operators_on_other_types_shadow_no_built_in() {
    let extensions = ["intarray", "hstore", "citext", "cube", "ltree"].map(|name| format!("CREATE EXTENSION {name};"));
    let fixture = Fixture::new(&format!("{} {TABLES}", extensions.concat()));
    let mut pair = create_cube(&fixture);
    let sql = "SELECT region, sum(amount) - 1, count(*) + 1 FROM f JOIN d ON d.store = f.store
        WHERE grade > 0 AND channel <> 'c1' GROUP BY 1";
    pair.assert_cube_hit(sql);
    pair.direct.run(
        "CREATE FUNCTION is_same(text, text) RETURNS bool IMMUTABLE RETURN $1 = $2;
         CREATE OPERATOR <> (LEFTARG = text, RIGHTARG = text, FUNCTION = is_same)",
    );
    pair.run_on_both("SET search_path = public, pg_catalog");
    pair.assert_forwarded(sql);
}

#[test]
fn a_zone_whose_rules_differ_on_the_gateways_host_is_read_as_the_server_does() {
    let zones = TempDir::new().unwrap();
    fs::create_dir(zones.path().join("America")).unwrap();
    fs::copy("/usr/share/zoneinfo/America/Chicago", zones.path().join("America/Vancouver")).unwrap();
    let db = Database::on_shared_server();
    db.connect().run(TABLES);
    let gateway = Gateway::start_with_env(&db, &[], vec![("TZDIR", zones.path().display().to_string())]);
    let fixture = Fixture { gateway, db };
    let mut pair = create_cube(&fixture);
    pair.run_on_both("SET TIME ZONE 'America/Vancouver'");
    pair.assert_cube_hit("SELECT count(*), min(at) FROM f WHERE at >= '2026-12-01'");
    pair.assert_cube_hit("SELECT at::date, count(*) FROM f GROUP BY 1");
}

#[test]
fn a_cursor_follows_the_settings_at_its_first_fetch() {
    let fixture = Fixture::new(TABLES);
    let mut pair = create_cube(&fixture);
    pair.disable_pushdown();
    let declare = "DECLARE days CURSOR FOR SELECT at::date, count(*) FROM f WHERE grade < $1 GROUP BY 1 ORDER BY 1";
    let batches = [
        Batch::new().query(declare.replace("$1", "3")),
        Batch::extended(declare, &[Parameter::text("3")], FormatCode::Text),
    ];
    let scan_count = "SELECT seq_scan FROM pg_stat_xact_user_tables WHERE relname = 'f'";
    for batch in &batches {
        for (setting, is_from_cube) in [("SET LOCAL work_mem = 999", true), ("SET LOCAL TIME ZONE 9", false)] {
            pair.run_on_both("BEGIN");
            let scans_before = pair.gateway.value(scan_count);
            pair.assert_same_batch_reply(declare, batch, RowOrder::from_sql(declare));
            pair.run_on_both(setting);
            assert_eq!(pair.assert_same_reply("FETCH ALL days").error(), None);
            assert_eq!(pair.gateway.value(scan_count) == scans_before, is_from_cube, "{setting}");
            pair.run_on_both("COMMIT");
        }
    }
}
