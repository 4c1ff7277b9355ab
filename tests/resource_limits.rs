//! Oversized inputs. Each is forwarded or rejected by a gateway that runs under kernel limits on memory and CPU time,
//! which terminate it if exceeded. Meanwhile, a control session's queries are still answered from the cube.

use std::fs;
use std::io::Write;
use std::process::Command;

use crate::harness::{Batch, Client, Fixture, FormatCode, Parameter, RowOrder, SessionPair, run_command, wait_until};

/// Processor time, which unlike the clock does not depend on what else the machine is doing.
const MAX_CPU_SECONDS: u64 = 60;
/// Beyond what an idle gateway has mapped. The allocator and the threads' stacks map far more than they use.
const MAX_EXTRA_MAPPED_BYTES: u64 = 3 << 30;
/// Beyond what an idle gateway has held.
const MAX_EXTRA_RESIDENT_BYTES: u64 = 400 << 20;

const TOTALS: &str = "SELECT k, sum(n) FROM f GROUP BY k";

struct ResourceLimitFixture {
    fixture: Fixture,
    control_pair: SessionPair,
    idle_memory_bytes: u64,
}

impl ResourceLimitFixture {
    fn new() -> ResourceLimitFixture {
        let fixture = Fixture::new(
            "CREATE TABLE f AS SELECT n % 3 AS k, n, repeat(n::text, 2000) AS t FROM generate_series(1, 60) n;
             DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET jit = off', current_database()); END $$",
        );
        let mut control_pair = fixture.connect_pair();
        control_pair.gateway.run("CREATE CUBE c FROM f DIMENSIONS (k, t) MEASURES (sum(n))");
        control_pair.assert_cube_hit(TOTALS);
        let gateway = &fixture.gateway;
        let limit_flags = [
            format!("--cpu={MAX_CPU_SECONDS}"),
            format!("--data={}", gateway.read_proc_status_bytes("VmData:") + MAX_EXTRA_MAPPED_BYTES),
        ];
        run_command(Command::new("prlimit").arg(format!("--pid={}", gateway.pid())).args(limit_flags));
        ResourceLimitFixture { idle_memory_bytes: gateway.read_peak_memory(), fixture, control_pair }
    }

    /// Asserts that the reply is PostgreSQL's.
    #[track_caller]
    fn assert_same_batch_reply(&mut self, description: &str, batch: &Batch) {
        let mut pair = self.fixture.connect_pair();
        std::thread::scope(|scope| {
            scope.spawn(|| pair.assert_same_batch_reply(description, batch, RowOrder::from_sql("")));
            self.control_pair.assert_cube_hit(TOTALS);
        });
        self.assert_healthy(description);
    }

    #[track_caller]
    fn assert_same_reply(&mut self, description: &str, sql: &str) {
        self.assert_same_batch_reply(description, &Batch::new().query(sql));
    }

    #[track_caller]
    fn assert_healthy(&mut self, description: &str) {
        self.control_pair.assert_cube_hit(TOTALS);
        let resident_bytes = self.fixture.gateway.read_peak_memory().saturating_sub(self.idle_memory_bytes);
        assert!(resident_bytes < MAX_EXTRA_RESIDENT_BYTES, "{description} took {resident_bytes} bytes");
    }
}

fn format_nested(open: &str, innermost: &str, close: &str, depth: usize) -> String {
    format!("{}{innermost}{}", open.repeat(depth), close.repeat(depth))
}

#[test]
fn long_statements_are_forwarded() {
    let mut limited = ResourceLimitFixture::new();
    let text = "x".repeat(10 << 20);
    let literal = format!("SELECT count(*) FROM f WHERE t <> '{text}'");
    limited.assert_same_reply("a long literal", &literal);
    limited.assert_same_batch_reply("a long Parse", &Batch::extended(&literal, &[], FormatCode::Binary));
    limited.assert_same_batch_reply(
        "a long Bind",
        &Batch::extended("SELECT count(*) FROM f WHERE t <> $1", &[Parameter::text(&text)], FormatCode::Text),
    );
    limited.assert_same_reply("a long comment", &format!("{TOTALS} /*{text}*/"));
    limited.assert_same_reply("100,000 OR terms", &format!("{TOTALS} HAVING {}false", "k=1 OR ".repeat(100_000)));
    limited.assert_same_reply(
        "OR terms just within the limit",
        &format!("SELECT sum(n) FROM f WHERE {}false", "k=1 OR ".repeat(3000)),
    );
    limited
        .assert_same_reply("a long IN list", &format!("SELECT sum(n) FROM f WHERE k IN ({}1)", "7,".repeat(100_000)));
    limited.assert_same_reply("a million commas", &format!("{TOTALS} {}", ",".repeat(1_000_000)));
    let explanation =
        limited.control_pair.gateway.explain(&format!("{TOTALS} HAVING k IN ({}1)", "7,".repeat(200_000)));
    assert!(explanation.contains("tokens"), "{explanation}");
    limited.assert_same_reply("a long sum", &format!("SELECT sum(n){} FROM f", "+1".repeat(3000)));
    limited.assert_same_reply(
        "many names",
        &format!("SELECT count(*) FROM f{}", (0..50_000).map(|n| format!(",t{n}")).collect::<String>()),
    );
}

#[test]
fn many_statements_in_one_message_take_linear_time() {
    let mut limited = ResourceLimitFixture::new();
    limited.assert_same_reply("empty statements", &(";".repeat(1_000_000) + TOTALS));
    limited.assert_same_reply("constant queries", &("SELECT 1;".repeat(20_000) + TOTALS));
    limited.assert_same_reply("settings between queries", &"SET work_mem = 9000; SELECT sum(n) FROM f;".repeat(5000));
}

#[test]
fn deep_nesting_is_forwarded_and_is_not_parsed_in_exponential_time() {
    let mut limited = ResourceLimitFixture::new();
    let expressions = [
        ("(", ")"),
        ("abs(", ")"),
        ("- ", ""),
        ("CAST(", " AS int)"),
        ("CASE WHEN true THEN ", " END"),
        ("(SELECT ", ")"),
        ("(ARRAY[", "])[1]"),
        ("position('1' IN ", "::text)"),
        ("extract(day FROM ", ")"),
        ("trim(", ")"),
        ("substring(", ")"),
        ("NOT ", ""),
        ("interval ", ""),
        ("1 IN (", ")"),
        ("1 IN ((SELECT ", "))"),
        ("EXISTS (SELECT ", ")"),
        ("/*", "*/"),
    ];
    let tables = [("(", ")"), ("(SELECT * FROM ", ") s"), ("((SELECT * FROM ", ")) s"), ("(f JOIN ", " ON true)")];
    // A mistake at the bottom makes a parser try every other reading on its way up.
    for (depth, syntax_error) in [(30, ""), (30, " , ,"), (10_000, " , ,")] {
        for (open, close) in expressions {
            let sql =
                format!("SELECT sum(n), {} FROM f", format_nested(open, &format!("1{syntax_error}"), close, depth));
            limited.assert_same_reply(&format!("{depth} of {open}{syntax_error}"), &sql);
        }
        for (open, close) in tables {
            let sql =
                format!("SELECT count(*) FROM {}", format_nested(open, &format!("f{syntax_error}"), close, depth));
            limited.assert_same_reply(&format!("{depth} of FROM {open}{syntax_error}"), &sql);
        }
    }
    limited.assert_same_reply(
        "10,000 parentheses",
        &format!("SELECT sum({}) FROM f", format_nested("(", "n", ")", 10_000)),
    );
}

#[test]
fn references_that_double_are_not_expanded_without_bound() {
    let mut limited = ResourceLimitFixture::new();
    // `OFFSET 0` and `MATERIALIZED` keep PostgreSQL itself from expanding them.
    let columns = format_nested("(SELECT k + k AS k FROM ", "f", " OFFSET 0) s", 28);
    limited.assert_same_reply("columns", &format!("SELECT sum(k) FROM {columns}"));
    let step = |n: usize| format!(", w{} AS MATERIALIZED (SELECT max(a.s) AS s FROM w{n} a, w{n} b)", n + 1);
    let steps: String = (0..40).map(step).collect();
    limited.assert_same_reply(
        "common tables",
        &format!("WITH w0 AS (SELECT sum(n) AS s FROM f){steps} SELECT * FROM w40"),
    );
    limited.assert_same_reply("grouping sets", &format!("SELECT sum(n) FROM f GROUP BY CUBE ({}k)", "k, ".repeat(40)));
    limited.assert_same_reply(
        "products of them",
        &format!("SELECT sum(n) FROM f GROUP BY {}k", "ROLLUP (k, t), ".repeat(30)),
    );
    limited.assert_same_reply("a huge number", "SELECT sum(n) FROM f WHERE k < 1e2000000000");
}

#[test]
fn admin_statements_are_refused_past_their_limits() {
    let mut limited = ResourceLimitFixture::new();
    let cube = |dimensions: &str| format!("CREATE CUBE d FROM f DIMENSIONS ({dimensions}) MEASURES (sum(n))");
    for (sql, class) in [
        (cube(&format_nested("(", "k", ")", 10_000)), "54"),
        (cube(&("k, ".repeat(100_000) + "k")), "54"),
        (cube(&("k+".repeat(100_000) + "k")), "54"),
        (
            format!("CREATE ACCESS RULE r ON CUBE c FOR postgres ROWS ({})", format_nested("(", "true", ")", 10_000)),
            "54",
        ),
        // It is too long to be looked into, so PostgreSQL refuses it.
        (cube(&format!("t || '{}'", "x".repeat(10 << 20))), "42"),
    ] {
        let error = limited.fixture.gateway.connect().assert_fails(&sql);
        assert!(error.code().starts_with(class), "{}: {}", &sql[..60], error.code());
        limited.assert_healthy(&sql[..60]);
    }
}

#[test]
fn an_incorrect_length_field_allocates_no_memory() {
    let mut limited = ResourceLimitFixture::new();
    let send = |tag: u8, length: u32| {
        let mut client = limited.fixture.gateway.connect();
        client.send_bytes(&[&[tag], &length.to_be_bytes()[..], &[b'x'; 2000]].concat()).unwrap();
        client
    };
    for length in [0, 3, u32::MAX, i32::MAX as u32] {
        let error = send(b'Q', length).read_to_end().error().unwrap();
        assert!(["08P01", "54000"].contains(&error.code()), "{length}: {error:?}");
    }
    let waiting: Vec<Client> =
        b"QPBd".iter().flat_map(|&tag| [send(tag, 1_000_000), send(tag, 1_000_000_000)]).collect();
    limited.assert_healthy("promised bytes that do not come");
    drop(waiting);

    let unnamed = Batch::new().parse("", "SELECT sum(n) FROM f WHERE k = $1", &[]);
    limited.assert_same_batch_reply("a count of values", &unnamed.clone().message(b'B', &[b"\0\0\0\0\xff\xff"]).sync());
    limited.assert_same_batch_reply(
        "a value's length",
        &unnamed.message(b'B', &[b"\0\0\0\0\0\x01\x7f\xff\xff\xff1\0\0"]).sync(),
    );
}

#[test]
fn a_client_that_never_reads_gets_backpressure() {
    let mut limited = ResourceLimitFixture::new();
    let wide = "SELECT t, sum(n) FROM f GROUP BY t";
    for (description, initial_batch, repeated) in [
        (
            "forwarded rows",
            Batch::new(),
            Batch::new().query("SELECT repeat('x', 1000) FROM generate_series(1, 1000000)"),
        ),
        ("a cube's rows", Batch::new(), Batch::new().query(wide)),
        ("a cube's rows, prepared", Batch::new(), Batch::extended(wide, &[], FormatCode::Text)),
        ("Syncs", Batch::new(), Batch::new().sync()),
        (
            "Describes",
            Batch::new().parse("", wide, &[]).bind("", "", &[], &[]).execute("", 0),
            Batch::new().describe_portal(""),
        ),
    ] {
        let mut client = limited.fixture.gateway.connect();
        client.send(&initial_batch);
        let (socket, payload) = (client.into_socket(), repeated.bytes.repeat(4096));
        socket.set_nonblocking(true).unwrap();
        let (mut sent, mut blocked_write_count) = (0, 0);
        wait_until(&format!("the gateway stops reading {description}"), || {
            blocked_write_count += 1;
            while let Ok(written) = (&socket).write(&payload[sent % payload.len()..]) {
                (sent, blocked_write_count) = (sent + written, 0);
                assert!(sent < read_socket_buffer_limit() + (4 << 20), "{description}: it has taken {sent} bytes");
            }
            blocked_write_count == 25
        });
        limited.assert_healthy(description);
    }
}

/// The most that the kernel can hold of what a client sends and is sent, on both legs.
fn read_socket_buffer_limit() -> usize {
    let largest = |name| {
        let sizes = fs::read_to_string(format!("/proc/sys/net/ipv4/{name}")).unwrap();
        sizes.split_whitespace().last().unwrap().parse::<usize>().unwrap()
    };
    4 * (largest("tcp_rmem") + largest("tcp_wmem"))
}
