//! TLS on the client and upstream connections, and SCRAM with every combination of them, with libpq as the client.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::{PASSWORD, assert_login_fails, start_with_password_roles};
use crate::harness::{Database, Gateway, run_command, wait_until};

/// Two authorities, and certificates from the first for `localhost`.
const MAKE_CERTIFICATES: &str = "
    new='openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
    for name in ca stranger; do $new -subj /CN=$name -keyout $name.key -out $name.crt; done
    for name in warehouse gateway postgres; do
        $new -subj /CN=$name -keyout $name.key -out $name.crt -CA ca.crt -CAkey ca.key \
            -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE
    done";

/// A warehouse that offers TLS.
pub struct TlsFixture {
    pub db: Database,
    certificate_directory: TempDir,
}

impl TlsFixture {
    pub(crate) fn new() -> TlsFixture {
        let certificate_directory = TempDir::new().unwrap();
        run_command(Command::new("sh").args(["-ec", MAKE_CERTIFICATES]).current_dir(&certificate_directory));
        let db = start_with_password_roles(&[]);
        for kind in ["crt", "key"] {
            let contents = fs::read(certificate_directory.path().join(format!("warehouse.{kind}"))).unwrap();
            db.server.write_file(&format!("data/server.{kind}"), &contents).unwrap();
        }
        db.connect().run("ALTER SYSTEM SET ssl = on");
        db.server.restart().unwrap();
        TlsFixture { db, certificate_directory }
    }

    /// Puts the certificates' folder in place of `~`.
    pub fn expand_paths(&self, text: &str) -> String {
        text.replace('~', self.certificate_directory.path().to_str().unwrap())
    }

    pub fn start_gateway(&self, host: &str, parameters: &str, flags: &str) -> Gateway {
        let upstream = format!("postgres://postgres@{host}:{}/{}?{parameters}", self.db.port, self.db.database);
        let flags = self.expand_paths(&format!("--upstream={upstream} {flags}"));
        Gateway::start_with(&self.db, &flags.split_whitespace().collect::<Vec<_>>())
    }

    /// Logs in with SCRAM. Gives whether the upstream leg is encrypted, or what psql complained of.
    fn log_in_with_psql(&self, gateway: &Gateway, options: &str, password: &str) -> Result<bool, String> {
        let connection = self.expand_paths(&format!("host=localhost user=scram {options}"));
        let sql = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        let output = gateway
            .create_command("psql")
            .env("PGPASSWORD", password)
            .args(["-XAtc", sql, &connection])
            .output()
            .unwrap();
        if output.status.success() {
            Ok(output.stdout == b"t\n")
        } else {
            Err(String::from_utf8_lossy(&output.stderr).into())
        }
    }
}

pub const GATEWAY_CERT_FLAGS: &str = "--tls-cert=~/gateway.crt --tls-key=~/gateway.key";
const SHARED_CERT_FLAGS: &str = "--tls-cert=~/warehouse.crt --tls-key=~/warehouse.key";
const VERIFY_FULL_OPTIONS: &str = "sslmode=verify-full sslrootcert=~/ca.crt";

#[test]
fn scram_works_with_every_client_and_upstream_tls_mode_or_names_the_fix() {
    let tls_fixture = TlsFixture::new();
    let take_passwords_flags = format!("{GATEWAY_CERT_FLAGS} --take-passwords");
    let require_tls_flags = format!("{SHARED_CERT_FLAGS} --require-tls");
    for (upstream, flags, client, expected) in [
        ("disable", "", "sslmode=prefer", Ok(false)),
        ("disable", GATEWAY_CERT_FLAGS, VERIFY_FULL_OPTIONS, Ok(false)),
        ("require", "", "sslmode=prefer", Ok(true)),
        ("prefer", SHARED_CERT_FLAGS, "sslmode=disable", Ok(true)),
        ("require", &require_tls_flags, "sslmode=require channel_binding=require", Ok(true)),
        ("require", &require_tls_flags, "sslmode=disable", Err("sslmode=require")),
        ("require", GATEWAY_CERT_FLAGS, VERIFY_FULL_OPTIONS, Err("--take-passwords")),
        ("require", GATEWAY_CERT_FLAGS, "sslmode=require channel_binding=disable", Ok(true)),
        ("require", &take_passwords_flags, VERIFY_FULL_OPTIONS, Ok(true)),
        ("require", &take_passwords_flags, "sslmode=disable", Ok(true)),
    ] {
        let gateway = tls_fixture.start_gateway("127.0.0.1", &format!("sslmode={upstream}"), flags);
        let case = format!("{upstream}, {flags}, {client}");
        match (tls_fixture.log_in_with_psql(&gateway, client, PASSWORD), expected) {
            (Err(message), Err(expected_hint)) => assert!(message.contains(expected_hint), "{case}: {message}"),
            (result, expected) => {
                assert_eq!(result, expected.map_err(String::from), "{case}");
                let login_error = tls_fixture.log_in_with_psql(&gateway, client, "sésame-faux").unwrap_err();
                assert!(login_error.contains("password authentication failed"), "{case}: {login_error}");
            }
        }
        assert!(!gateway.read_log().contains("sésame"));
    }
}

#[test]
fn a_password_is_never_requested_in_cleartext() {
    let tls_fixture = TlsFixture::new();
    let gateway =
        tls_fixture.start_gateway("127.0.0.1", "sslmode=require", &format!("{GATEWAY_CERT_FLAGS} --take-passwords"));
    let startup_reply = gateway.log_in("scram", PASSWORD, &[]).unwrap().unwrap().startup_reply;
    assert_eq!(startup_reply.0[0].body, b"\0\0\0\x0aSCRAM-SHA-256\0\0"[..]);
}

#[test]
fn the_upstreams_certificate_is_checked_as_sslmode_says() {
    let tls_fixture = TlsFixture::new();
    for (host, parameters, is_trusted) in [
        ("localhost", "sslmode=verify-full&sslrootcert=~/ca.crt", true),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=~/ca.crt", false),
        ("127.0.0.1", "sslrootcert=~/ca.crt&application_name=x&sslmode=verify-ca", true),
        ("localhost", "sslmode=verify-ca&sslrootcert=~/stranger.crt", false),
        ("localhost", "sslmode=require&sslrootcert=~/stranger.crt", false),
        ("localhost", "sslmode=verify-full", false),
    ] {
        let gateway = tls_fixture.start_gateway(host, parameters, "");
        match tls_fixture.log_in_with_psql(&gateway, "", PASSWORD) {
            Ok(encrypted) => assert!(encrypted && is_trusted, "{host} {parameters}"),
            Err(message) => assert!(!is_trusted && message.contains("certificate"), "{parameters}: {message}"),
        }
    }
}

#[test]
fn a_required_tls_never_falls_back() {
    let db = Database::on_shared_server();
    let gateway = Gateway::start_with(&db, &["--upstream", &format!("{}?sslmode=require", db.url())]);
    assert!(assert_login_fails(&gateway, "postgres", &[]).text().contains("does not offer TLS"));
    assert_eq!(db.connect().value("SELECT count(*) FROM pg_namespace WHERE nspname = 'cubegate'"), "0");
}

#[test]
fn cubes_work_when_the_warehouse_takes_only_tls() {
    let tls_fixture = TlsFixture::new();
    let mut direct = tls_fixture.db.connect();
    direct.run("CREATE TABLE f AS SELECT n, n % 7 AS k FROM generate_series(1, 50000) n");
    tls_fixture.db.server.write_file("data/pg_hba.conf", b"hostssl all all 127.0.0.1/32 trust").unwrap();
    direct.run("SELECT pg_reload_conf()");
    wait_until("plain logins are refused", || tls_fixture.db.log_in("postgres", "", &[]).unwrap().is_err());

    let gateway =
        tls_fixture.start_gateway("localhost", "sslmode=verify-full&sslrootcert=~/ca.crt", GATEWAY_CERT_FLAGS);
    let (totals, rows) = ("SELECT k, sum(n) FROM f GROUP BY k ORDER BY k", "SELECT * FROM f ORDER BY n");
    let cube = "CREATE CUBE c FROM f DIMENSIONS (k) MEASURES (sum(n))";
    let connection = tls_fixture.expand_paths(&format!("host=localhost {VERIFY_FULL_OPTIONS}"));
    let run = |statements: &[&str]| {
        gateway
            .run_psql(&[statements.iter().flat_map(|sql| ["-qAtc", sql]).collect(), vec![connection.as_str()]].concat())
    };
    let mut expected = |sql| direct.run(sql).rows().iter().map(|row| row.join("|") + "\n").collect::<String>();
    assert_eq!(run(&[cube, "SET cubegate.pushdown = off", totals]), expected(totals));
    assert!(run(&[rows]) == expected(rows));
}

#[test]
fn a_renewed_certificate_is_served_after_a_reload_unless_its_key_does_not_match() {
    let tls_fixture = TlsFixture::new();
    let install = |name: &str, kind: &str| {
        fs::copy(
            tls_fixture.expand_paths(&format!("~/{name}.{kind}")),
            tls_fixture.expand_paths(&format!("~/live.{kind}")),
        )
        .unwrap()
    };
    let _ = ["crt", "key"].map(|kind| install("gateway", kind));
    let gateway = tls_fixture.start_gateway("localhost", "", "--tls-cert=~/live.crt --tls-key=~/live.key");
    // Channel binding succeeds only with the warehouse's own certificate.
    let binds = || {
        tls_fixture
            .log_in_with_psql(&gateway, &format!("{VERIFY_FULL_OPTIONS} channel_binding=require"), PASSWORD)
            .is_ok()
    };

    install("warehouse", "crt");
    gateway.signal(Signal::SIGHUP);
    gateway.wait_for_log("could not reload");
    assert!(!binds());
    assert_eq!(
        tls_fixture.log_in_with_psql(&gateway, &format!("{VERIFY_FULL_OPTIONS} channel_binding=disable"), PASSWORD),
        Ok(true)
    );

    install("warehouse", "key");
    gateway.signal(Signal::SIGHUP);
    wait_until("the new certificate is shown", binds);
}
