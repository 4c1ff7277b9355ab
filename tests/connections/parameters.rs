//! The gateway's own connections take libpq's parameters, environment variables and files.

use std::fs;

use tempfile::NamedTempFile;

use super::tls::TlsFixture;
use super::{PASSWORD, assert_login_fails, start_with_password_roles};
use crate::harness::{Database, Gateway, start_private_server, wait_until};

#[track_caller]
fn wait_for_metastore(gateway: &Gateway) {
    wait_until("the metastore is open", || gateway.connect().query("SHOW JOBS").error().is_none());
}

#[test]
fn pgsslmode_requires_tls() {
    let db = Database::on_shared_server();
    let gateway = Gateway::start_with_env(&db, &[], vec![("PGSSLMODE", "verify-full".into())]);
    assert!(assert_login_fails(&gateway, "postgres", &[]).text().contains("does not offer TLS"));
}

#[test]
fn the_metastore_trusts_only_the_authority_that_is_named() {
    let tls_fixture = TlsFixture::new();
    let start_gateway = |authority: &str| {
        let url = tls_fixture
            .expand_paths(&format!("{}?sslmode=verify-ca&sslrootcert=~/{authority}.crt", tls_fixture.db.url()));
        let system_authorities = vec![("SSL_CERT_FILE", tls_fixture.expand_paths("~/ca.crt"))];
        Gateway::start_with_env(
            &tls_fixture.db,
            &["--metastore", &url.replace("127.0.0.1", "localhost")],
            system_authorities,
        )
    };
    let wrong_ca_gateway = start_gateway("stranger");
    wait_until("the metastore is opened or refused", || {
        wrong_ca_gateway.read_log().contains("certificate")
            || wrong_ca_gateway.connect().query("SHOW JOBS").error().is_none()
    });
    assert_eq!(tls_fixture.db.connect().value("SELECT to_regnamespace('cubegate')"), "NULL");
    wait_for_metastore(&start_gateway("ca"));
}

#[test]
fn a_password_comes_from_the_environment_or_a_password_file() {
    let db = start_with_password_roles(&[]);
    db.connect().run(&format!("GRANT CREATE ON DATABASE {} TO scram", db.database));
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, format!("# comment\n*:*:*:other:wrong\n127.0.0.1:{}:*:scram:{PASSWORD}\r\n", db.port)).unwrap();
    let (url, path) = (db.url_as("scram"), file.path().display().to_string());
    for (url, environment) in [
        (format!("{url}?gssencmode=disable&target_session_attrs=primary"), vec![("PGPASSWORD", PASSWORD.to_owned())]),
        (url.clone(), vec![("PGPASSFILE", path.clone())]),
        (format!("{url}?passfile={path}"), vec![]),
    ] {
        wait_for_metastore(&Gateway::start_with_env(&db, &["--upstream", &url], environment));
    }
}

#[test]
fn a_client_certificate_logs_in_the_service_account_and_no_client() {
    let tls_fixture = TlsFixture::new();
    let (server, mut direct) = (&tls_fixture.db.server, tls_fixture.db.connect());
    server.write_file("data/root.crt", &fs::read(tls_fixture.expand_paths("~/ca.crt")).unwrap()).unwrap();
    server.write_file("data/pg_hba.conf", b"hostssl all all 127.0.0.1/32 cert").unwrap();
    direct.run("ALTER SYSTEM SET ssl_ca_file = 'root.crt'");
    direct.run("SELECT pg_reload_conf()");
    wait_until("plain logins are refused", || tls_fixture.db.log_in("postgres", "", &[]).unwrap().is_err());
    let gateway =
        tls_fixture.start_gateway("localhost", "sslmode=require&sslcert=~/postgres.crt&sslkey=~/postgres.key", "");
    wait_until("the metastore is created", || direct.value("SELECT to_regnamespace('cubegate')") != "NULL");
    assert!(assert_login_fails(&gateway, "postgres", &[]).message().contains("certificate"));
}

#[test]
fn target_session_attrs_refuses_a_standby() {
    let primary = Database::on(&start_private_server(&[]));
    let standby = primary.start_standby();
    let metastore = format!("{}?target_session_attrs=primary", standby.url());
    Gateway::start_with(&primary, &["--metastore", &metastore]).wait_for_log("does not allow writes");
}
