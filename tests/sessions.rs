//! Queries reach the cube in the protocol forms that drivers use, and follow the session's state.

use crate::harness::{Batch, Fixture, FormatCode, Parameter, RowOrder, SessionPair};

const TABLES: &str = "
    CREATE TABLE f AS
    SELECT n % 7 AS k, timestamptz '2024-03-09 22:00Z' + n % 5 * interval '7 hours' AS at, n, n / 8::float8 AS x
    FROM generate_series(1, 200) n;
    CREATE SCHEMA other;
    CREATE TABLE other.f AS SELECT 1 AS k, 1000 AS n";
const TOTALS: &str = "SELECT k, sum(n) FROM f GROUP BY k ORDER BY k";

/// In these sessions a query that misses the cube is an error.
fn run_with_cube(test: impl FnOnce(&mut SessionPair, &Fixture)) {
    let fixture = Fixture::new(TABLES);
    let mut pair = fixture.connect_pair();
    pair.gateway.run("CREATE CUBE c FROM f DIMENSIONS (k, at) MEASURES (sum(n), sum(x))");
    pair.disable_pushdown();
    test(&mut pair, &fixture);
}

#[track_caller]
fn assert_same_replies(pair: &mut SessionPair, statements: &[&str]) {
    for sql in statements {
        let sql = sql.replace('@', TOTALS);
        pair.assert_same_batch_reply(&sql, &Batch::new().query(&sql), RowOrder::Fixed);
    }
}

#[test]
fn one_message_can_mix_cube_queries_and_others() {
    run_with_cube(|pair, _| {
        assert_same_replies(
            pair,
            &["@; SELECT 1; @", "BEGIN; @; SAVEPOINT s; @; RELEASE s", "@; @; COMMIT", "@; SELECT 1 / 0; @"],
        );
        assert_same_replies(
            pair,
            &["SET application_name = 'undone'; @; SELECT missing", "SHOW application_name", "@; SELEC"],
        );
    });
}

#[test]
fn cursors_page_through_a_cube_answer() {
    run_with_cube(|pair, _| {
        assert_same_replies(
            pair,
            &["BEGIN", "DECLARE c NO SCROLL CURSOR FOR @", "FETCH FORWARD 3 FROM c", "MOVE 1 IN c"],
        );
        assert_same_replies(
            pair,
            &["FETCH ALL c", "FETCH c", "CLOSE c", "FETCH c", "ROLLBACK", "DECLARE c CURSOR FOR @"],
        );
        assert_same_replies(
            pair,
            &[r#"BEGIN;declare "C" cursor with hold for @;fetch 2 in "C""#, r#"SAVEPOINT s;fetch 2 in "C""#],
        );
        assert_same_replies(pair, &["COMMIT", r#"FETCH 9 "C""#, r#"close "C";commit"#]);
        assert_same_replies(
            pair,
            &["BEGIN; DECLARE b BINARY SCROLL CURSOR FOR @; FETCH LAST b; FETCH BACKWARD 2 b; COMMIT"],
        );
    });
}

#[test]
fn a_suspended_portal_keeps_its_rows_and_does_not_shorten_the_next_answer() {
    run_with_cube(|pair, fixture| {
        let start = Batch::new().query("BEGIN").parse("s", TOTALS, &[]).bind("p", "s", &[], &[]).execute("p", 2).sync();
        pair.assert_same_batch_reply("the first rows", &start, RowOrder::Fixed);
        pair.assert_same_batch_reply(
            "a new run",
            &Batch::new().bind("", "s", &[], &[]).execute("", 0).sync(),
            RowOrder::Fixed,
        );
        fixture.db.connect().run("UPDATE f SET n = n + 1");
        pair.assert_same_batch_reply("the rest", &Batch::new().execute("p", 0).execute("p", 0).sync(), RowOrder::Fixed);
    });
}

#[test]
fn settings_are_followed_through_rollbacks() {
    run_with_cube(|pair, _| {
        let by_day = "SELECT at::date, min(at), sum(x) / 3 FROM f WHERE at > '2024-03-10 03:00' GROUP BY 1 ORDER BY 1";
        for change in [
            "BEGIN",
            "SET LOCAL TIME ZONE 'America/New_York'",
            "SAVEPOINT s; SELECT set_config('TimeZone', 'Asia/Tokyo', false), set_config('extra_float_digits', '-3', false)",
            "ROLLBACK TO s",
            "SET DateStyle = 'SQL, DMY'",
            "ROLLBACK",
        ] {
            pair.run_on_both(change);
            (0..2).for_each(|_| assert_eq!(pair.assert_same_reply(by_day).error(), None, "after {change}"));
        }
    });
}

#[test]
fn the_same_text_can_name_another_table() {
    run_with_cube(|pair, _| {
        assert_same_replies(pair, &["@", "BEGIN; SET search_path = other"]);
        pair.gateway.run("RESET cubegate.pushdown");
        assert_same_replies(pair, &["@", "ROLLBACK", "@"]);
        pair.gateway.run("RESET cubegate.pushdown");
        pair.run_on_both("CREATE TEMP TABLE f AS SELECT 2 AS k, 3 AS n");
        assert_eq!(pair.gateway.run(TOTALS).rows(), pair.direct.run(TOTALS).rows());
        assert_same_replies(pair, &["DROP TABLE f", "@", "WITH f AS (SELECT 4 AS k, 5 AS n) @"]);
    });
}

#[test]
fn a_transaction_sees_its_own_writes_and_its_own_snapshot() {
    run_with_cube(|pair, fixture| {
        pair.gateway.run("RESET cubegate.pushdown");
        let own_write = format!("BEGIN; {TOTALS}; INSERT INTO f (k, n) VALUES (99, 1); {TOTALS}; ROLLBACK");
        assert_same_replies(pair, &[&own_write, "@", "BEGIN ISOLATION LEVEL REPEATABLE READ", "@"]);
        fixture.db.connect().run("DELETE FROM f WHERE k = 3");
        assert_same_replies(pair, &["@", "COMMIT", "@"]);
    });
}

#[test]
fn a_statement_that_was_replaced_under_another_encoding_is_not_answered_from_its_old_text() {
    run_with_cube(|pair, _| {
        pair.gateway.run("RESET cubegate.pushdown");
        let replaced = Batch::new().parse("é", TOTALS, &[]).sync().query("SET client_encoding = 'LATIN1'");
        let replaced =
            replaced.message(b'C', &[b"S\xe9\0"]).message(b'P', &[b"\xe9\0SELECT 0 AS k, 0::int8 AS sum\0\0\0"]).sync();
        let batch = replaced.query("RESET client_encoding").bind("", "é", &[], &[]).execute("", 0).sync();
        pair.assert_same_batch_reply("a name in two encodings", &batch, RowOrder::Fixed);
    });
}

#[test]
fn a_description_does_not_outlive_a_change_of_type() {
    run_with_cube(|pair, fixture| {
        let sql = "SELECT k, sum(n) FROM f WHERE k > $1 GROUP BY k ORDER BY k";
        let run = |batch: Batch, name| {
            batch.bind("", name, &[Parameter::text("2")], &[FormatCode::Binary]).execute("", 0).sync()
        };
        let prepare = |name| Batch::new().parse(name, sql, &[]).describe_statement(name);
        pair.assert_same_batch_reply("before", &run(prepare("old"), "old"), RowOrder::Fixed);
        pair.gateway.run("RESET cubegate.pushdown");
        pair.assert_same_batch_reply("again", &run(Batch::new(), "old"), RowOrder::Fixed);
        fixture.db.connect().run("ALTER TABLE f ALTER k TYPE bigint, ALTER n TYPE bigint");
        pair.assert_same_batch_reply("the old statement", &run(Batch::new(), "old"), RowOrder::Fixed);
        pair.assert_same_batch_reply("a new statement", &run(prepare("new"), "new"), RowOrder::Fixed);
    });
}

#[test]
fn each_setting_turns_off_what_it_names() {
    run_with_cube(|pair, _| {
        let miss = pair.gateway.assert_fails("SELECT max(n) FROM f");
        assert!(miss.code() == "0A000" && miss.text().contains("max("), "{miss:?}");
        pair.assert_same_reply("SELECT * FROM other.f");
        pair.run_on_both("RESET cubegate.pushdown; BEGIN; SET LOCAL cubegate.cubes = off");
        pair.assert_forwarded(TOTALS);
        pair.run_on_both("COMMIT; SET cubegate.result_cache = off");
        pair.assert_cube_hit(TOTALS);
    });
}

#[test]
fn a_new_shape_sees_what_has_changed_since_the_last_one() {
    let fixture = Fixture::new(
        "CREATE TABLE f AS SELECT timestamptz '2024-01-01' + n % 3 * interval '1 h' AS at, n % 4 AS k, n FROM generate_series(1, 99) n;
         GRANT ALL ON f TO PUBLIC; CREATE POLICY few ON f USING (k < 2)",
    );
    fixture.gateway.connect().run("CREATE CUBE c FROM f DIMENSIONS (at, k) MEASURES (sum(n))");
    let (mut pair, mut owner) = (fixture.connect_pair_as(&fixture.db.create_role("reader", "")), fixture.db.connect());
    let mut shapes = (0..).map(|name| format!("SELECT min(at), sum(n) AS sum_{name} FROM f GROUP BY k ORDER BY 2"));
    let changes = [
        (true, "SET TimeZone = 'Asia/Tokyo'", "RESET TimeZone"),
        (true, "BEGIN; INSERT INTO f VALUES (NULL, 1, 1)", "ROLLBACK"),
        (true, "CREATE TEMP TABLE f AS SELECT * FROM f WHERE k = 2", "DROP TABLE pg_temp.f"),
        (false, "ALTER TABLE f ENABLE ROW LEVEL SECURITY", "ALTER TABLE f DISABLE ROW LEVEL SECURITY"),
        (false, "REVOKE ALL ON f FROM PUBLIC", "GRANT ALL ON f TO PUBLIC"),
    ];
    for (is_session_change, change, undo) in changes {
        // Nothing is reused for a second after the catalog has changed. The answers must be right either way.
        pair.assert_cube_hit(&shapes.next().unwrap());
        std::thread::sleep(std::time::Duration::from_millis(1100));
        for sql in [change, undo] {
            shapes.by_ref().take(2).for_each(|query| drop(pair.assert_same_reply(&query)));
            drop(if is_session_change { pair.run_on_both(sql) } else { owner.run(sql) });
        }
    }
}
