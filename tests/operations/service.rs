//! The configuration file, reloading, shutting down and the log's form.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::run_cubegate;
use crate::harness::sales::{self, SalesFixture};
use crate::harness::{Batch, Database, Fixture, Gateway, wait_until};

fn get_login_error_code(gateway: &Gateway, role: &str) -> Option<String> {
    gateway.log_in(role, "", &[]).unwrap().err().map(|error| error.code().to_owned())
}

#[test]
fn a_reload_applies_the_files_limits_and_allow_list_and_keeps_sessions() {
    let (db, file) = (Database::on_shared_server(), NamedTempFile::new().unwrap());
    let guest = db.create_role("guest", "");
    fs::write(&file, "# limits\r\nMax_Connections = 1\r\nallow = 'postgres all all'  # only us\r\n").unwrap();
    let gateway = Gateway::start_with(&db, &["--config", file.path().to_str().unwrap()]);
    let mut session = gateway.connect();
    assert_eq!(
        [get_login_error_code(&gateway, "postgres").unwrap(), get_login_error_code(&gateway, &guest).unwrap()],
        ["53300", "28000"]
    );

    fs::write(&file, format!("max-connections = 9\nallow = {guest} all all\nmax-message-size = 0\n")).unwrap();
    gateway.signal(Signal::SIGHUP);
    gateway.wait_for_log("could not reload");
    assert_eq!(get_login_error_code(&gateway, &guest).unwrap(), "28000");

    fs::write(&file, format!("max-connections = 9\nallow = {guest} all all\nmax-message-size = 1\n")).unwrap();
    gateway.signal(Signal::SIGHUP);
    gateway.wait_for_log("reloaded the settings");
    assert_eq!(
        [get_login_error_code(&gateway, "postgres"), get_login_error_code(&gateway, &guest)],
        [Some("28000".into()), None]
    );
    session.run("SELECT 1");
    session.send_bytes(b"Q\0\x20\0\0").unwrap();
    assert_eq!(session.read_to_end().error().unwrap().code(), "54000");
}

#[test]
fn the_command_line_overrides_the_file() {
    let (db, file) = (Database::on_shared_server(), NamedTempFile::new().unwrap());
    fs::write(&file, "max-connections = 1\nupstream = nonsense\nrequire-tls = off").unwrap();
    let gateway = Gateway::start_with(&db, &["--max-connections=2", "--config", file.path().to_str().unwrap()]);
    let _both = [gateway.connect(), gateway.connect()];
    assert_eq!(get_login_error_code(&gateway, "postgres").unwrap(), "53300");
}

#[test]
fn a_bad_line_is_named_without_its_password() {
    let file = NamedTempFile::new().unwrap();
    for (line, cause) in [
        ("upstream postgres://u:sesame@127.0.0.1:1/db", "line 2 is not of the form"),
        ("upstraem = postgres://u:sesame@127.0.0.1:1/db", "\"upstraem\" is not a flag"),
        ("require-tls = perhaps", "on or off"),
        ("notify-webhook = ftp://127.0.0.1:1/sesame", "--notify-webhook"),
        ("notify-email = a@example.com\nsmtp = imap://u:sesame@127.0.0.1:1", "--smtp"),
    ] {
        fs::write(&file, format!("upstream = postgres://u:sesame@127.0.0.1:1/db\n{line}")).unwrap();
        let message = run_cubegate(&["serve", "--config", file.path().to_str().unwrap()]).unwrap_err();
        assert!(message.contains(cause) && !message.contains("sesame"), "{message}");
    }
}

#[test]
fn a_shutdown_lets_statements_and_transactions_finish_and_still_takes_cancels() {
    let db = Database::on_shared_server();
    let mut direct = db.connect();
    direct.run("CREATE TABLE t (n int); SELECT pg_advisory_lock(1)");
    let mut gateway = Gateway::start_with(&db, &["--shutdown-timeout=3600"]);
    let [mut idle, mut writer, mut waiting, mut canceled] = [(); 4].map(|()| gateway.connect());
    writer.run("BEGIN; INSERT INTO t VALUES (1)");
    for client in [&mut waiting, &mut canceled] {
        client.send(&Batch::new().query("SELECT 7 FROM pg_advisory_xact_lock(1)"));
    }
    let waiters =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
    wait_until("both statements wait", || direct.value(waiters) == "2");

    gateway.signal(Signal::SIGTERM);
    assert_eq!(idle.read_to_end().error().unwrap().code(), "57P01");
    assert_eq!(get_login_error_code(&gateway, "postgres").unwrap(), "57P03");
    canceled.cancel();
    assert_eq!(canceled.read_until(b'Z').error().unwrap().code(), "57014");
    direct.run("SELECT pg_advisory_unlock(1)");
    assert_eq!(waiting.read_until(b'Z').rows(), [["7"]]);
    writer.run("INSERT INTO t VALUES (2)");
    writer.run("COMMIT");
    assert!(gateway.wait_for_exit().success());
    assert_eq!(direct.value("SELECT count(*) FROM t"), "2");
}

#[test]
fn a_shutdown_ends_at_its_timeout_or_a_second_signal() {
    let db = Database::on_shared_server();
    for (timeout, second_signal) in [("--shutdown-timeout=1", None), ("--shutdown-timeout=3600", Some(Signal::SIGINT))]
    {
        let mut gateway = Gateway::start_with(&db, &[timeout]);
        let mut open = gateway.connect();
        open.run("BEGIN");
        gateway.signal(Signal::SIGTERM);
        gateway.wait_for_log("shutting down");
        second_signal.into_iter().for_each(|signal| gateway.signal(signal));
        assert!(gateway.wait_for_exit().success());
        gateway.wait_for_log("sessions_cut=1");
    }
}

#[test]
fn a_job_that_a_shutdown_interrupts_resumes_at_the_next_start() {
    let mut sales = SalesFixture::from_fixture(Fixture::new(&(sales::format_setup_sql() + sales::BLOCKING_FUNCTION)));
    let build_lock = sales.block_builds();
    sales.run_on_gateway(&(sales::format_blocking_cube() + " NOWAIT"));
    sales.wait_for_blocked_build();
    sales.fixture.gateway.signal(Signal::SIGTERM);
    assert!(sales.fixture.gateway.wait_for_exit().success());
    drop(build_lock);
    sales.restart_gateway();
    sales.assert_recovers();
}

#[test]
fn the_json_log_has_one_object_on_each_line() {
    let db = Database::on_shared_server();
    db.connect().run("CREATE TABLE f AS SELECT 1 AS k");
    let gateway = Gateway::start_with(&db, &["--log-format=json"]);
    gateway.connect().run("CREATE CUBE \"two\nlines\" FROM f DIMENSIONS (k) MEASURES (count(*))");
    wait_until("the job is logged", || {
        let log = gateway.read_log();
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let entries: Vec<Value> = whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect();
        entries
            .iter()
            .any(|entry| entry["cube"] == "two\nlines" && entry["state"] == "done" && entry["level"] == "INFO")
    });
}
