//! Logins, the allow-list and the limits on connections.

mod parameters;
pub mod tls;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::{fs, thread};

use crate::harness::sales::SalesFixture;
use crate::harness::{Batch, Client, Database, Endpoint, ErrorFields, Gateway, start_private_server, wait_until};

pub const PASSWORD: &str = "sésame-ouvre-toi";

/// A server with a role for each way of proving a password, named after it.
pub fn start_with_password_roles(settings: &[&str]) -> Database {
    let db = Database::on(&start_private_server(settings));
    for (method, storage) in [("scram", "scram-sha-256"), ("md5", "md5"), ("password", "md5")] {
        db.connect().run(&format!(
            "SET password_encryption = '{storage}'; CREATE ROLE {method}_login;
             CREATE ROLE \"{method}\" LOGIN PASSWORD '{PASSWORD}' IN ROLE {method}_login"
        ));
    }
    db
}

#[track_caller]
fn assert_login_fails(gateway: &Gateway, role: &str, extra: &[(&str, &str)]) -> ErrorFields {
    gateway.log_in(role, "", extra).unwrap().err().expect("the login succeeded")
}

#[test]
fn the_upstream_checks_passwords_and_the_log_has_addresses_but_no_password() {
    let db = start_with_password_roles(&[]);
    let service = format!("postgres://postgres:{}@{}/{}", db.server.password(), db.address(), db.database);
    let gateway = Gateway::start_with(&db, &["--upstream", &service]);
    for role in ["scram", "md5", "password"] {
        assert_eq!(gateway.log_in(role, PASSWORD, &[]).unwrap().unwrap().value("SELECT session_user"), role);
        let [direct, proxied] =
            [&*db, &*gateway].map(|endpoint| endpoint.log_in(role, "sésame-faux", &[]).unwrap().err().unwrap());
        assert_eq!((proxied.code(), &proxied), ("28P01", &direct));
    }
    gateway.connect().run(&format!("ALTER ROLE scram PASSWORD '{PASSWORD}'"));
    gateway.wait_for_log(r#"logged in: host "127.0.0.1", user "md5""#);
    gateway.wait_for_log("code=28P01");
    let log = gateway.read_log();
    assert!(!log.contains("sésame") && !log.contains(db.server.password()), "{log}");
}

#[test]
fn a_bad_flag_is_explained_without_the_password() {
    for (flags, cause) in [
        (&["--upstream=postgress://u:sesame@127.0.0.1:1/db?connect_timeout=1"][..], "postgres://"),
        (&["--upstream=postgres://u:sesame@127.0.0.1:port/db"], "port"),
        (&["--upstream=postgres://u:sesame@127.0.0.1:1/db?sslmode=on"], "verify-full"),
        (&["--upstream=postgres://u:sesame@127.0.0.1:1/db?sslmode=verify-ca"], "sslrootcert"),
        (&["--upstream=postgres://u:sesame@127.0.0.1:1/db", "--allow=all all 10.0.0.0/33"], "10.0.0.0/33"),
        (&["--upstream=postgres://u:sesame@127.0.0.1:1/db", "--tls-cert=absent", "--tls-key=absent"], "absent"),
    ] {
        let output = Command::new(env!("CARGO_BIN_EXE_cubegate")).arg("serve").args(flags).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause) && !message.contains("sesame"), "{message}");
    }
}

#[test]
fn the_allow_list_admits_by_role_database_and_address() {
    let db = Database::on_shared_server();
    let [local, remote, unlisted] = ["local", "remote", "unlisted"].map(|name| db.create_role(name, "REPLICATION"));
    let rules = format!("other, {local} {} ::1,127.0.0.0/8; {remote} all 10.0.0.0/8", db.database);
    let gateway = Gateway::start_with(&db, &["--allow", &rules, "--allow", "postgres ALL 127.0.0.1"]);
    gateway.connect_as(&local);
    gateway.log_in("postgres", "", &[("database", "postgres")]).unwrap().unwrap();
    for (role, extra) in [
        (&*remote, &[][..]),
        (&unlisted, &[]),
        (&local, &[("database", "postgres")]),
        (&local, &[("user", unlisted.as_str())]),
        (&local, &[("replication", "true")]),
        ("postgres", &[("replication", "on")]),
    ] {
        let error = assert_login_fails(&gateway, role, extra);
        assert!(error.code() == "28000" && error.text().contains("--allow"), "{error:?}");
    }
}

#[test]
fn a_gateway_at_max_connections_refuses_sessions_but_accepts_cancel_requests() {
    let db = Database::on_shared_server();
    let gateway = Gateway::start_with(&db, &["--max-connections=2"]);
    let (mut busy, idle) = (gateway.connect(), gateway.connect());
    assert_eq!(assert_login_fails(&gateway, "postgres", &[]).code(), "53300");

    let sleeping =
        format!("SELECT wait_event FROM pg_stat_activity WHERE pid = {}", busy.value("SELECT pg_backend_pid()"));
    busy.send(&Batch::new().query("SELECT pg_sleep(600)"));
    wait_until("the backend sleeps", || db.connect().value(&sleeping) == "PgSleep");
    busy.cancel();
    assert_eq!(busy.read_until(b'Z').error().unwrap().code(), "57014");

    drop(idle);
    wait_until("there is room again", || gateway.log_in("postgres", "", &[]).unwrap().is_ok());
}

#[test]
fn a_login_is_limited_in_time_and_size() {
    let db = start_with_password_roles(&[]);
    let gateway = Gateway::start_with(&db, &["--login-timeout=3"]);
    let mut oversized = Client::open(gateway.address()).unwrap();
    oversized.send_bytes(&[0, 1, 0, 0, 0, 3, 0, 0]).unwrap();
    assert_eq!(oversized.read_to_end().error().unwrap().code(), "08P01");

    let challenged = || {
        let mut client = Client::open(gateway.address()).unwrap();
        client.send_untagged(3 << 16, b"user\0scram\0\0").unwrap();
        client.read_until(b'R');
        client
    };
    let mut oversized_response = challenged();
    oversized_response.send_bytes(b"p\0\x10\0\0").unwrap();
    assert_eq!(oversized_response.read_to_end().error().unwrap().code(), "08P01");

    let mut logged_in = gateway.connect();
    for mut silent in [Client::open(gateway.address()).unwrap(), challenged()] {
        assert_eq!(silent.read_to_end().tags(), "");
    }
    gateway.wait_for_log("--login-timeout");
    logged_in.run("SELECT 1");
}

#[test]
fn a_message_past_the_limit_ends_the_session_before_it_is_read() {
    let db = Database::on_shared_server();
    let gateway = Gateway::start_with(&db, &["--max-message-size=2"]);
    let mut client = gateway.connect();
    assert_eq!(client.value(&format!("SELECT length('{}')", "x".repeat(2_000_000))), "2000000");
    client.send_bytes(b"Q\0\x30\0\0").unwrap();
    assert_eq!(client.read_to_end().error().unwrap().code(), "54000");
}

#[test]
fn a_rule_for_replication_admits_no_session_that_can_run_sql() {
    let db = Database::on_shared_server();
    let gateway = Gateway::start_with(&db, &["--allow", "postgres replication all"]);
    gateway.log_in("postgres", "", &[("replication", "yes")]).unwrap().unwrap();
    for values in [&["false"][..], &["OFF"], &["0"], &["n"], &["database"], &["database", "true"], &["on", "f"]] {
        let extra: Vec<_> = values.iter().map(|&value| ("replication", value)).collect();
        assert_eq!(assert_login_fails(&gateway, "postgres", &extra).code(), "28000", "{values:?}");
    }
}

/// Mocks the server's part of a Kerberos login, in which the last token gets no reply.
fn accept_kerberos_login(mut socket: TcpStream) -> std::io::Result<()> {
    let mut buffer = [0; 1024];
    let length = socket.read(&mut buffer)?;
    if buffer[..length].windows(8).any(|word| word == b"kerberos") {
        socket.write_all(b"R\0\0\0\x08\0\0\0\x07")?;
        socket.read_exact(&mut buffer[..6])?;
        socket.write_all(b"R\0\0\0\x09\0\0\0\x08t")?;
        socket.write_all(b"R\0\0\0\x08\0\0\0\0K\0\0\0\x0c\0\0\0\x01\0\0\0\x02Z\0\0\0\x05I")?;
        socket.read_to_end(&mut Vec::new())?;
    }
    Ok(())
}

#[test]
fn a_kerberos_login_ends_without_a_reply_to_its_last_token() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mock = Endpoint { port: listener.local_addr().unwrap().port(), database: "db".into() };
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|it| drop(thread::spawn(|| accept_kerberos_login(it))))
    });
    let gateway = Gateway::start_with(&mock, &["--upstream", &format!("{}?sslmode=disable", mock.url())]);
    let mut client = Client::open(gateway.address()).unwrap();
    client.send_untagged(3 << 16, b"user\0kerberos\0\0").unwrap();
    client.read_until(b'R');
    client.send(&Batch::new().message(b'p', &[b"t"]));
    assert_eq!(client.read_until(b'Z').tags(), "RRKZ");
}

#[test]
fn every_connection_has_tcp_keepalive() {
    const ESTABLISHED: &str = "01";
    const KEEPALIVE_TIMER: &str = "02:";
    let sales = SalesFixture::new();
    let pid = sales.fixture.gateway.pid();
    wait_until("every socket has a keepalive timer", || {
        let links = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten().flat_map(|it| fs::read_link(it.path()));
        let links: Vec<_> = links.map(|link| link.display().to_string()).collect();
        let table = fs::read_to_string("/proc/net/tcp").unwrap();
        let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let gateway_sockets: Vec<_> =
            rows.filter(|row| row[3] == ESTABLISHED && links.contains(&format!("socket:[{}]", row[9]))).collect();
        gateway_sockets.len() >= 4 && gateway_sockets.iter().all(|row| row[5].starts_with(KEEPALIVE_TIMER))
    });
}
