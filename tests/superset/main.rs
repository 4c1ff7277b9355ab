//! A real Superset in front of the gateway. Start it with `scripts/superset`.

#[path = "../harness/mod.rs"]
pub mod harness;

use std::process::Command;

use cubegate::cli::temp_postgres::find_free_port;

use crate::harness::{Database, Fixture, install_dependency, resolve_repo_path, run_command, workloads};

#[test]
fn a_dashboards_charts_come_from_the_cube_with_postgresqls_data() {
    install_dependency("superset");
    let db = Database::on_shared_server();
    workloads::load_flights(&db);
    let role = db.create_role("superset", "");
    let grants = format!(
        "GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}; GRANT SET ON PARAMETER cubegate.pushdown TO {role}"
    );
    let fixture = Fixture::on(db, &grants);
    fixture.gateway.connect().run(&workloads::read_file("flights/cube.sql"));

    let mut check = Command::new(resolve_repo_path("target/python/superset/bin/python"));
    check.arg("-B").arg(resolve_repo_path("tests/superset/dashboard.py"));
    check.args([fixture.db.url_as(&role), fixture.gateway.url_as(&role), find_free_port().unwrap().to_string()]);
    print!("{}", run_command(check.arg(resolve_repo_path("target/superset.png"))));
}
