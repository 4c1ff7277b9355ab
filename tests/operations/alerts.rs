//! Failed jobs: their webhook and e-mail alerts, and `RETRY JOB`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::create_fixture;
use crate::harness::{sales, wait_until};

/// A server on loopback that keeps what it is sent.
struct MockServer {
    address: SocketAddr,
    received: Arc<Mutex<Vec<String>>>,
}

type ConnectionHandler = fn(BufReader<TcpStream>, usize) -> io::Result<Option<String>>;

impl MockServer {
    /// `converse` serves one connection, given how many came before it.
    fn start(handler: ConnectionHandler) -> MockServer {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = MockServer { address: listener.local_addr().unwrap(), received: Arc::default() };
        let received = mock.received.clone();
        std::thread::spawn(move || {
            for (connection_index, socket) in listener.incoming().flatten().enumerate() {
                let message = handler(BufReader::new(socket), connection_index).unwrap_or_default();
                received.lock().extend(message);
            }
        });
        mock
    }

    #[track_caller]
    fn wait_for_message(&self, text: &str) -> String {
        let find = || self.received.lock().iter().find(|message| message.contains(text)).cloned();
        wait_until(&format!("a message has {text}"), || find().is_some());
        find().unwrap()
    }
}

/// The lines up to and including one that is `last`.
fn read_lines_until(socket: &mut BufReader<TcpStream>, last: &str) -> String {
    let lines = socket.lines().map_while(Result::ok).take_while(|line| line != last);
    lines.map(|line| line + "\n").collect()
}

/// Fails its first request.
fn handle_webhook(mut socket: BufReader<TcpStream>, connection_index: usize) -> io::Result<Option<String>> {
    let head = read_lines_until(&mut socket, "");
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let body = io::read_to_string(socket.by_ref().take(length.unwrap_or(0)))?;
    let is_accepted = connection_index > 0 && head.starts_with("POST /sesame ");
    let status = if is_accepted { "204 No Content" } else { "503 Service Unavailable" };
    socket.get_mut().write_all(format!("HTTP/1.1 {status}\r\nconnection: close\r\n\r\n").as_bytes())?;
    Ok(is_accepted.then_some(body))
}

fn handle_smtp(mut socket: BufReader<TcpStream>, _: usize) -> io::Result<Option<String>> {
    let mut transcript = String::new();
    socket.get_mut().write_all(b"220 mock\r\n")?;
    while !transcript.ends_with("DATA\r\n") && socket.read_line(&mut transcript)? > 0 {
        socket.get_mut().write_all(if transcript.ends_with("DATA\r\n") { b"354 go\r\n" } else { b"250 ok\r\n" })?;
    }
    transcript += &read_lines_until(&mut socket, ".");
    socket.get_mut().write_all(b"250 ok\r\n221 bye\r\n")?;
    Ok(Some(transcript.replace("=\n", "")))
}

const INSERT_DUPLICATE_KEY: &str =
    "ALTER TABLE stores DROP CONSTRAINT stores_pkey; INSERT INTO stores VALUES (1, 'twin')";
const DELETE_DUPLICATE_KEY: &str = "DELETE FROM stores WHERE region = 'twin'";

#[test]
fn a_broken_cube_and_its_recovery_are_reported_once_by_webhook_and_by_email() {
    let (hook, mail) = (MockServer::start(handle_webhook), MockServer::start(handle_smtp));
    let [url, smtp] = [format!("http://{}/sesame", hook.address), format!("smtp://{}", mail.address)];
    let recipients = "--notify-email=a@example.com, Night Shift <b@example.com>";
    let mut sales = create_fixture(&["--notify-webhook", &url, "--smtp", &smtp, recipients], sales::CUBE);
    sales.run_direct(INSERT_DUPLICATE_KEY);
    let alert: Value = serde_json::from_str(&hook.wait_for_message("cube_broken")).unwrap();
    assert_eq!([&alert["cube"], &alert["database"]], ["c", &sales.fixture.db.database]);
    assert!(alert["detail"].as_str().unwrap().contains("stores"), "{alert}");
    let email = mail.wait_for_message("is broken");
    assert!(email.contains("RCPT TO:<a@example.com>") && email.contains("RCPT TO:<b@example.com>"), "{email}");

    sales.wait_for_state("broken");
    wait_until("the job has failed twice more", || {
        sales.pair.gateway.query(&format!("RETRY JOB {}", alert["job"]));
        sales.show_column("JOBS", "attempts")[0].parse::<u32>().unwrap() > 3
    });
    sales.run_direct(DELETE_DUPLICATE_KEY);
    // By now it may have tried again unasked.
    sales.pair.gateway.query(&format!("RETRY JOB {}", alert["job"]));
    hook.wait_for_message("recovered");
    mail.wait_for_message("has recovered");
    assert_eq!(sales.fixture.gateway.read_log().matches("a cube is broken").count(), 1);
    assert!(!sales.fixture.gateway.read_log().contains("sesame"));
    sales.assert_recovers();
}

#[test]
fn a_failed_job_is_reported_and_can_be_retried() {
    let hook = MockServer::start(handle_webhook);
    let url = format!("http://{}/sesame", hook.address);
    let mut sales =
        create_fixture(&["--notify-webhook", &url], &format!("{} WITH (freshness = 'manual')", sales::CUBE));
    sales.run_direct(INSERT_DUPLICATE_KEY);
    sales.pair.gateway.assert_fails("REFRESH CUBE c");
    let job = &serde_json::from_str::<Value>(&hook.wait_for_message("job_failed")).unwrap()["job"];

    sales.run_direct(&format!("{DELETE_DUPLICATE_KEY}; DELETE FROM sales WHERE amount = 3"));
    sales.run_on_gateway(&format!("retry job {job};"));
    // A forwarded query would see the deletion before the refresh has.
    sales.pair.disable_pushdown();
    wait_until("the refresh is done", || sales.pair.gateway.query("SELECT count(*) FROM sales").rows() == [["1177"]]);
    sales.pair.assert_cube_hit(sales::ALL_MEASURES_QUERY);

    let done = sales.show_column("JOBS", "job").pop().unwrap();
    for (sql, code) in [(&*format!("RETRY JOB {done}"), "55000"), ("RETRY JOB 999", "42704"), ("RETRY JOB x", "42601")]
    {
        assert_eq!(sales.pair.gateway.assert_fails(sql).code(), code);
    }
    let mut non_admin = sales.fixture.gateway.connect_as(&sales.fixture.db.create_role("stranger", ""));
    assert_eq!(non_admin.assert_fails(&format!("RETRY JOB {job}")).code(), "42501");
}
