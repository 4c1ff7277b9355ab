//! Every feature of PostgreSQL's protocol works through the gateway, with identical messages.
//!
//! The database has a cube on `sales`, so the gateway inspects these sessions instead of only copying bytes.

use std::thread;

use crate::harness::{
    Batch, Client, Database, Fixture, FormatCode, Parameter, RowOrder, SessionPair, assert_replies_equal, run_command,
    start_private_server, wait_until,
};

const TABLES: &str = "
    CREATE TABLE sales AS SELECT n AS id, (ARRAY['Zürich', 'Åre', 'Nice'])[1 + n % 3] AS city FROM generate_series(1, 90) n;
    ALTER TABLE sales ADD PRIMARY KEY (id)";
const CUBE: &str = "CREATE CUBE by_city FROM sales DIMENSIONS (city) MEASURES (sum(id))";
const TOTALS: &str = "SELECT city, sum(id) FROM sales GROUP BY city ORDER BY city";

fn create_fixture_on(db: Database) -> Fixture {
    let fixture = Fixture::on(db, TABLES);
    fixture.gateway.connect().run(CUBE);
    fixture
}

fn create_fixture() -> Fixture {
    create_fixture_on(Database::on_shared_server())
}

/// Sends a batch in both sessions and compares what comes back, up to a message with this tag.
#[track_caller]
fn assert_same_until(pair: &mut SessionPair, batch: &Batch, tag: u8) {
    let [direct, proxied] = [&mut pair.direct, &mut pair.gateway].map(|client| {
        client.send(batch);
        client.read_until(tag)
    });
    assert_replies_equal(&String::from_utf8_lossy(&batch.bytes), &direct, &proxied, RowOrder::Fixed);
}

fn wait_for_backend_state(fixture: &Fixture, pid: &str, condition: &str) {
    let sql = format!("SELECT count(*) FROM pg_stat_activity WHERE pid = {pid} AND {condition}");
    let mut observer = fixture.db.connect();
    wait_until(condition, || observer.value(&sql) == "1");
}

#[test]
fn the_startup_reply_and_login_errors_are_the_upstreams() {
    let fixture = create_fixture();
    let extra = [("application_name", "tést"), ("options", "-c DateStyle=German"), ("_pq_.unknown", "1")];
    let [direct, proxied] = [&*fixture.db, &*fixture.gateway].map(|endpoint| {
        let mut startup_reply = endpoint.log_in("postgres", "", &extra).unwrap().unwrap().startup_reply;
        startup_reply.0.retain(|message| message.tag != b'K');
        let login_errors = [("database", "missing"), ("user", "missing"), ("TimeZone", "Mars/Olympus")]
            .map(|parameter| endpoint.log_in("postgres", "", &[parameter]).unwrap().err().unwrap());
        (startup_reply, login_errors)
    });
    assert_eq!(direct, proxied);
}

#[test]
fn simple_queries() {
    let fixture = create_fixture();
    let mut pair = fixture.connect_pair();
    for sql in [
        "",
        " ; -- nothing",
        "SELECT",
        "SELECT 1; SELECT * FROM sales WHERE id < 3 ORDER BY id; SELECT 1 / 0; SELECT 2",
        "SELECT count(*) FROM sales; SELEC 2",
        "SELECT 'é'; SELECT count(missing) FROM sales",
        "SELECT 'unterminated FROM sales",
        "DO $$ BEGIN RAISE NOTICE 'sales; %', 1; RAISE WARNING 'two' USING HINT = 'h'; END $$",
        "SET application_name = 'other'",
        "BEGIN; SET LOCAL TIME ZONE 'Asia/Tokyo'; SELECT count(*) FROM sales",
        "SELECT 1 / 0",
        TOTALS,
        "ROLLBACK",
        "CREATE TEMP TABLE t (n int); INSERT INTO t VALUES (1); SELECT count(*) FROM sales; SELECT 1 / 0",
        "SELECT * FROM t",
        "PREPARE p AS SELECT count(*) FROM sales; EXECUTE p; DEALLOCATE ALL",
        TOTALS,
        "SELECT name FROM pg_prepared_statements UNION ALL SELECT name FROM pg_cursors",
        "DISCARD ALL",
        TOTALS,
    ] {
        pair.assert_same_reply(sql);
    }
}

#[test]
fn extended_queries_pipelines_and_portals() {
    let fixture = create_fixture();
    let mut pair = fixture.connect_pair();
    for sql in [
        "SELECT id, city FROM sales WHERE id < 4 AND city <> $1 ORDER BY id",
        &TOTALS.replace("GROUP", "WHERE city <> $1 GROUP"),
    ] {
        let city = [Parameter::text("Paris")];
        let prepared = || Batch::new().close_statement("s").parse("s", sql, &[]);
        let run = |batch: Batch| batch.bind("", "s", &city, &[]).execute("", 0);
        for batch in [
            Batch::extended(sql, &city, FormatCode::Binary),
            Batch::extended(sql, &[Parameter::NULL], FormatCode::Text),
            Batch::extended(sql, &[], FormatCode::Text),
            Batch::new().parse("", "", &[]).bind("", "", &[], &[]).describe_portal("").execute("", 0).sync(),
            Batch::new().parse("", sql, &[]).sync().bind("", "", &city, &[]).execute("", 0).sync(),
            Batch::new()
                .bind("", "", &city, &[FormatCode::Text, FormatCode::Binary])
                .describe_portal("")
                .execute("", 0)
                .sync(),
            Batch::new().query(TOTALS).bind("", "", &city, &[]).sync(),
            prepared().describe_statement("s").parse("s", sql, &[]).sync(),
            run(run(run(prepared())).parse("", "SELEC", &[])).sync(),
            run(run(Batch::new()).sync()).execute("", 0).sync(),
            prepared()
                .bind("p", "s", &city, &[])
                .execute("p", 2)
                .execute("p", 1)
                .execute("p", 1)
                .execute("p", 1)
                .sync(),
            Batch::new().execute("p", 0).sync(),
            prepared().query("BEGIN").bind("p", "s", &city, &[]).bind("q", "s", &city, &[]).execute("p", 1).sync(),
            Batch::new().execute("q", 2).describe_portal("p").query("FETCH 1 FROM p").execute("p", 0).sync(),
            Batch::new().bind("p", "s", &city, &[]).sync().execute("q", 0).sync().query("ROLLBACK"),
            run(prepared().sync().query("DEALLOCATE s")).sync(),
            prepared().bind("", "s", &city, &[FormatCode::Text; 3]).execute("", 0).sync(),
            prepared().bind("p", "s", &city, &[]).close_portal("p").execute("p", 0).sync(),
        ] {
            pair.assert_same_batch_reply(&String::from_utf8_lossy(&batch.bytes), &batch, RowOrder::Fixed);
        }
        assert_same_until(&mut pair, &prepared().describe_statement("s").flush(), b'T');
        assert_same_until(&mut pair, &run(Batch::new()).flush(), b'C');
        assert_same_until(&mut pair, &Batch::new().sync(), b'Z');
    }
}

#[test]
fn a_failed_pipeline_rolls_back_the_writes_before_a_cube_query() {
    let fixture = create_fixture();
    let mut pair = fixture.connect_pair();
    pair.run_on_both("CREATE TEMP TABLE t (n int)");
    let statements = ["INSERT INTO t VALUES (1)", TOTALS, "SELECT 1 / 0", TOTALS];
    let run = |batch: Batch, sql| batch.parse("", sql, &[]).bind("", "", &[], &[]).execute("", 0);
    pair.assert_same_batch_reply(
        "the pipeline",
        &statements.into_iter().fold(Batch::new(), run).sync(),
        RowOrder::Fixed,
    );
    assert_eq!(pair.assert_same_reply("SELECT count(*) FROM t").rows(), [["0"]]);
}

#[test]
fn a_statement_after_a_cube_query_in_a_pipeline_is_not_its_first() {
    let fixture = create_fixture();
    let mut pair = fixture.connect_pair();
    pair.disable_pushdown();
    let run = |batch: Batch, sql: &str| batch.parse("", sql, &[]).bind("", "", &[], &[]).execute("", 0);
    for next in ["VACUUM sales", "SET LOCAL work_mem = '1MB'"] {
        let first = || run(Batch::new(), TOTALS);
        for batch in [run(first(), next).sync(), run(first().sync(), next).sync()] {
            pair.assert_same_batch_reply(next, &batch, RowOrder::Fixed);
        }
    }
}

#[test]
fn copy_in_both_directions_and_function_calls() {
    let fixture = create_fixture();
    let mut pair = fixture.connect_pair();
    pair.run_on_both("CREATE TEMP TABLE t (n int)");
    let simple = || Batch::new().query("COPY t FROM STDIN");
    for batch in [
        simple().message(b'd', &[b"1\n2"]).message(b'd', &[&b"\n3".repeat(200_000)]).message(b'c', &[]),
        simple().message(b'd', &[b"4\n"]).message(b'f', &[b"changed my mind\0"]),
        simple().message(b'd', &[b"five\n"]).message(b'd', &[b"6\n"]).message(b'c', &[]),
        Batch::new().query("COPY t TO STDOUT (FORMAT binary)").query(format!("COPY ({TOTALS}) TO STDOUT")),
        // FunctionCall of pg_catalog.int4abs(-7), with text formats.
        Batch::new().message(b'F', &[&1251u32.to_be_bytes(), &[0, 0, 0, 1, 0, 0, 0, 2], b"-7", &[0, 0]]),
    ] {
        pair.assert_same_batch_reply("COPY", &batch, RowOrder::Fixed);
        pair.assert_cube_hit(TOTALS);
    }
    // As libpq does it. PostgreSQL ignores the first Sync, because it arrives during the COPY.
    assert_same_until(&mut pair, &Batch::extended("COPY t FROM STDIN", &[], FormatCode::Text), b'G');
    assert_same_until(&mut pair, &Batch::new().message(b'd', &[b"7\n"]).message(b'c', &[]).sync(), b'Z');
    pair.assert_cube_hit(TOTALS);
}

#[test]
fn an_idle_session_gets_notifications() {
    let fixture = create_fixture();
    let mut pair = fixture.connect_pair();
    pair.run_on_both("LISTEN news");
    pair.assert_cube_hit(TOTALS);
    fixture.db.connect().run("NOTIFY news, 'extra'");
    assert_same_until(&mut pair, &Batch::new(), b'A');
}

#[test]
fn cancel_stops_a_statement_and_keeps_the_session() {
    let fixture = create_fixture();
    let mut client = fixture.gateway.connect();
    let pid = client.value("SELECT pg_backend_pid()");
    client.send(&Batch::new().query("SELECT pg_sleep(600)"));
    wait_for_backend_state(&fixture, &pid, "wait_event = 'PgSleep'");
    client.cancel();
    assert_eq!(client.read_until(b'Z').error().unwrap().code(), "57014");
    client.run(TOTALS);
}

#[test]
fn other_encodings_get_their_own_bytes() {
    let fixture = create_fixture();
    let mut pair = fixture.connect_pair();
    let filtered = Batch::new().query(b"SELECT count(*) AS \"\xe9\" FROM sales WHERE city = 'Z\xfcrich'");
    for encoding in ["LATIN1", "UTF8", "SQL_ASCII", "KOI8R"] {
        pair.run_on_both(&format!("SET client_encoding = {encoding}"));
        pair.assert_same_reply(TOTALS);
        pair.assert_same_batch_reply(encoding, &filtered, RowOrder::Fixed);
    }
}

#[test]
fn psql_and_pg_dump_print_the_same() {
    let fixture = create_fixture();
    let [direct, proxied] = [&*fixture.db, &*fixture.gateway].map(|endpoint| {
        let described = endpoint.run_psql(&["-c", r"\d+ sales", "-c", r"\dt", "-c", r"\df", "-c", TOTALS]);
        let dump = run_command(endpoint.create_command("pg_dump").arg("--schema=public"));
        // pg_dump draws a random key for its `\restrict` lines.
        (described, dump.lines().filter(|line| !line.contains("restrict ")).collect::<Vec<_>>().join("\n"))
    });
    assert!(direct.0.contains("sales_pkey") && direct.1.contains("Zürich"));
    assert_eq!(direct, proxied);
}

#[test]
fn a_slow_reader_causes_upstream_backpressure_and_no_memory_growth() {
    const MEGABYTES: u64 = 400;
    let fixture = create_fixture();
    let mut client = fixture.gateway.connect();
    let pid = client.value("SELECT pg_backend_pid()");
    let before = fixture.gateway.read_peak_memory();
    client.send(&Batch::new().query(format!("SELECT repeat('x', 1000000) FROM generate_series(1, {MEGABYTES})")));
    wait_for_backend_state(&fixture, &pid, "wait_event = 'ClientWrite'");
    client.read_until(b'T');
    (0..MEGABYTES).for_each(|_| drop(client.read_until(b'D')));
    assert_eq!(client.read_until(b'Z').tags(), "CZ");
    assert!(fixture.gateway.read_peak_memory() - before < 50_000_000);
}

#[test]
fn many_sessions_at_once_each_get_their_own_answers() {
    let fixture = create_fixture();
    thread::scope(|scope| {
        for number in 0..16 {
            let mut pair = fixture.connect_pair();
            scope.spawn(move || {
                pair.disable_pushdown();
                (0..20).for_each(|run| {
                    drop(pair.assert_same_reply(&format!("SELECT sum(id) + {number} * {run} FROM sales")))
                });
            });
        }
    });
}

#[test]
fn a_client_that_disconnects_frees_its_backend_and_a_terminated_backend_reports_why() {
    let fixture = create_fixture();
    let mut admin = fixture.db.connect();
    let pid = fixture.gateway.connect().value("BEGIN; SELECT pg_backend_pid()");
    wait_until("the backend ends", || {
        admin.run(&format!("SELECT FROM pg_stat_activity WHERE pid = {pid}")).tags() == "TCZ"
    });

    let mut client = fixture.gateway.connect();
    admin.run(&format!("SELECT pg_terminate_backend({})", client.value("SELECT pg_backend_pid()")));
    let final_reply = client.read_to_end();
    assert_eq!((final_reply.tags().as_str(), final_reply.error().unwrap().code()), ("E", "57P01"));
}

#[test]
fn malformed_messages_end_only_their_own_session() {
    let fixture = create_fixture();
    for bytes in [&b"Q\0\0\0\x01"[..], b"?\0\0\0\x04", b"Q\xff\xff\xff\xff"] {
        let mut client = fixture.gateway.connect();
        client.send_bytes(bytes).unwrap();
        assert!(client.read_to_end().with_tag(b'Z').next().is_none());
    }
    let mut browser = Client::open(fixture.gateway.address()).unwrap();
    browser.send_bytes(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(browser.read_to_end().error().unwrap().code(), "08P01");

    let mut pair = fixture.connect_pair();
    for tag in *b"PBDEC" {
        pair.assert_same_batch_reply(
            "a truncated body",
            &Batch::new().message(tag, &[b"sales"]).sync(),
            RowOrder::Fixed,
        );
    }
    pair.assert_cube_hit(TOTALS);
}

#[test]
fn a_crashed_upstream_is_a_clear_error_and_the_gateway_recovers() {
    let fixture = create_fixture_on(Database::on(&start_private_server(&[])));
    let mut client = fixture.gateway.connect();
    fixture.db.server.crash().unwrap();
    let lost = client.read_to_end().error().unwrap();
    let refused = fixture.gateway.log_in("postgres", "", &[]).unwrap().err().unwrap();
    for error in [lost, refused] {
        assert_eq!((error.get('S'), &error.code()[..2]), ("FATAL", "08"), "{error:?}");
        assert!(error.message().contains("warehouse"), "{error:?}");
    }

    fixture.db.server.restart().unwrap();
    let mut pair = fixture.connect_pair();
    pair.assert_same_reply(TOTALS);
    wait_until("the cube answers again", || pair.gateway.get_route(TOTALS) == "cube");
    pair.assert_cube_hit(TOTALS);
}
