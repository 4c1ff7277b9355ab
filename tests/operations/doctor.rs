//! `cubegate doctor`.

use std::process::Command;

use tempfile::TempDir;

use super::run_cubegate;
use crate::harness::sales::{self, SalesFixture};
use crate::harness::{Database, Fixture, Gateway, PgBouncer, run_command};

fn run_doctor(url: &str, flags: &[&str]) -> Result<String, String> {
    run_cubegate(&[&["doctor", "--upstream", url], flags].concat())
}

/// The fixes that follow failures.
fn parse_fixes(report: &str) -> Vec<&str> {
    let failures = report.lines().zip(report.lines().skip(1)).filter(|(line, _)| line.starts_with("FAIL"));
    failures.map(|(_, fix)| fix.trim_start().trim_start_matches("fix: ")).collect()
}

#[test]
fn it_installs_nothing_and_its_fixes_for_privileges_work() {
    let db = Database::on_shared_server();
    let (service, mut direct) = (db.create_role("service", ""), db.connect());
    let url = db.url_as(&service);
    let mut apply_fixes = |expected: usize| {
        let report = run_doctor(&url, &[]).unwrap_err();
        assert_eq!(parse_fixes(&report).len(), expected, "{report}");
        parse_fixes(&report).iter().for_each(|fix| drop(direct.run(fix)));
        run_doctor(&url, &[]).unwrap()
    };
    assert!(apply_fixes(1).contains("the gateway will create it"));
    assert_eq!(db.connect().value("SELECT to_regnamespace('cubegate') IS NULL"), "t");

    db.connect().run(&format!("{} GRANT SELECT ON sales, stores, days TO {service}", sales::format_setup_sql()));
    let gateway = Gateway::start_with(&db, &["--upstream", &url]);
    let mut sales = SalesFixture::from_fixture(Fixture { gateway, db });
    sales.run_on_gateway(&format!("{} WITH (freshness = 'manual')", sales::CUBE));
    sales.run_direct(&format!("REVOKE SELECT ON days FROM {service}; ALTER TABLE stores ENABLE ROW LEVEL SECURITY"));
    assert!(apply_fixes(2).contains("ok    cube c"));
}

#[test]
fn it_tells_a_pooler_in_transaction_mode_from_one_in_session_mode() {
    let db = Database::on_shared_server();
    for (settings, is_supported) in [
        ("pool_mode = session", true),
        ("pool_mode = transaction", false),
        ("pool_mode = transaction\nserver_round_robin = 1", false),
        ("pool_mode = statement", false),
    ] {
        let pooler = PgBouncer::start_with(&db, settings);
        let report = run_doctor(&pooler.endpoint.url(), &["--metastore", &db.url()]).unwrap_or_else(|report| report);
        assert!(report.contains(if is_supported { "ok    pooling" } else { "FAIL  pooling" }), "{settings}\n{report}");
    }
}

#[test]
fn it_names_faults_of_tls_the_login_and_the_data_directory() {
    let (db, temp_directory) = (Database::on_shared_server(), TempDir::new().unwrap());
    let make = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=x -keyout key -out crt";
    run_command(Command::new("openssl").args(make.split(' ')).current_dir(&temp_directory));
    let [crt, key] = ["crt", "key"].map(|name| temp_directory.path().join(name).display().to_string());
    for (url, flags, expected) in [
        (db.url(), &["--listen=0.0.0.0:6543"][..], "warn  TLS from clients: off"),
        (db.url(), &["--tls-cert", &crt, "--tls-key", &key], "expires within 2 days"),
        (db.url(), &["--tls-cert", &crt, "--tls-key", &crt], "FAIL  TLS from clients"),
        (db.url(), &["--data-dir", &format!("{crt}/below")], "FAIL  data directory"),
        (db.url() + "?sslmode=require", &[], "does not offer TLS"),
        (db.url_as("absent"), &[], "role \"absent\" does not exist"),
    ] {
        let report = run_doctor(&url, flags).unwrap_or_else(|report| report);
        assert!(report.contains(expected) && report.contains("fix: "), "{report}");
    }
}

#[test]
fn cubes_work_without_pg_control_system_and_it_names_a_revoked_catalog() {
    let db = Database::on_shared_server();
    let service = db.create_role("service", "");
    db.connect().run(&format!(
        "GRANT CREATE ON DATABASE {} TO {service}; GRANT CREATE ON SCHEMA public TO {service};
         REVOKE EXECUTE ON FUNCTION pg_control_system() FROM PUBLIC; SET ROLE {service}; {}",
        db.database,
        sales::format_setup_sql()
    ));
    let url = db.url_as(&service);
    let mut sales =
        SalesFixture::from_fixture(Fixture { gateway: Gateway::start_with(&db, &["--upstream", &url]), db });
    sales.run_on_gateway(sales::CUBE);
    sales.assert_recovers();
    sales.run_direct("REVOKE SELECT ON pg_cast FROM PUBLIC");
    assert!(run_doctor(&url, &[]).unwrap_err().contains("pg_cast"));
}
