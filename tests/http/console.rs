//! The console, in headless Chromium.

use std::process::Command;

use super::{ApiClient, read_local_password};
use crate::harness::sales::BLOCKING_FUNCTION;
use crate::harness::{Fixture, install_dependency, resolve_repo_path, run_command};

/// Names and values that would run a script if they were ever taken for markup.
const TABLES: &str = r#"
    CREATE TABLE "<script>alert(1)</script>" (store_id int PRIMARY KEY, "<img src=x onerror=alert(2)>" text);
    INSERT INTO "<script>alert(1)</script>" SELECT n, '<svg onload=alert(' || n || ')>' FROM generate_series(0, 2) n;
    CREATE TABLE sales (day date, store_id int, channel text, amount int);
    INSERT INTO sales SELECT date '2024-01-01' + n / 10, n % 3, 'c' || n % 2, n % 50 FROM generate_series(0, 1199) n;
    ANALYZE;
    GRANT SELECT ON ALL TABLES IN SCHEMA public TO PUBLIC;"#;

#[test]
fn a_dba_designs_tunes_restricts_and_drops_a_cube_whose_names_contain_html() {
    install_dependency("browser");
    let fixture = Fixture::new(&format!("{TABLES} {BLOCKING_FUNCTION}"));
    let reader = format!("<i>ann</i> {}", fixture.db.database);
    fixture.db.connect().run(&format!("CREATE ROLE \"{reader}\" LOGIN"));
    let api_client = ApiClient::anonymous(&fixture.gateway);
    assert!(api_client.call("GET /").header("content-security-policy").starts_with("default-src 'none'"));

    let mut script = Command::new(resolve_repo_path("target/python/browser/bin/python"));
    script.arg("-B").arg(resolve_repo_path("tests/http/console.py"));
    run_command(script.args([api_client.origin, read_local_password(&fixture.gateway), reader, fixture.db.url()]));
}
