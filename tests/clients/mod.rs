//! Real drivers, used in the ways that BI tools use them.
//!
//! Each program prints what it gets. It runs once directly and once through the gateway, as a role for which a query
//! that misses the cube is an error, and both runs must print the same.

use std::process::Command;

use crate::harness::{Endpoint, Fixture, install_dependency, resolve_repo_path, run_command};

const TABLES: &str = "
    CREATE TABLE trips AS
    SELECT (ARRAY['AA', 'B6', 'U', NULL])[1 + n % 4]::char(2) AS carrier,
           (ARRAY['EWR', 'JFK', 'LGA'])[1 + n % 3]::varchar(3) AS origin,
           (n % 5)::smallint AS stops,
           date '2013-01-01' + n % 41 AS day,
           timestamptz '2013-01-01 03:00Z' + n % 41 * interval '1 day' AS departed,
           nullif(n % 70, 3) - 10 AS delay, (n % 900 + 0.5)::numeric(7, 1) AS distance, n % 33 / 4::float8 AS hours
    FROM generate_series(1, 5000) n;
    GRANT SELECT ON trips TO PUBLIC";

const CUBE: &str = "CREATE CUBE trips FROM trips DIMENSIONS (carrier, origin, stops, day, departed)
    MEASURES (sum(delay), sum(distance), sum(hours)) PARTITION BY day";

/// `program` is given where to connect and as whom.
fn assert_same_output(program: impl Fn(&Endpoint, &str) -> Command) {
    let fixture = Fixture::new(TABLES);
    fixture.gateway.connect().run(CUBE);
    let role = fixture.db.create_role("analyst", "");
    fixture.db.connect().run(&format!("ALTER ROLE {role} SET cubegate.pushdown = off"));
    assert_eq!(fixture.gateway.connect_as(&role).assert_fails("SELECT max(delay) FROM trips").code(), "0A000");

    let [direct, proxied] =
        [&*fixture.db, &*fixture.gateway].map(|endpoint| run_command(&mut program(endpoint, &role)));
    assert!(direct.contains("B6"), "{direct}");
    direct.lines().zip(proxied.lines()).for_each(|(direct, proxied)| assert_eq!(direct, proxied));
    assert_eq!(direct.len(), proxied.len());
}

fn assert_same_python_output(script: &str) {
    install_dependency("drivers");
    assert_same_output(|endpoint, role| {
        let mut python = Command::new(resolve_repo_path("target/python/drivers/bin/python"));
        python.arg(resolve_repo_path("tests/clients").join(script)).arg(endpoint.url_as(role));
        python
    });
}

#[test]
fn psql() {
    assert_same_output(|endpoint, role| {
        let mut psql = endpoint.create_command("psql");
        psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--username", role, "--file"]);
        psql.arg(resolve_repo_path("tests/clients/psql.sql"));
        psql
    });
}

#[test]
fn psycopg2() {
    assert_same_python_output("with_psycopg2.py");
}

#[test]
fn psycopg3() {
    assert_same_python_output("with_psycopg.py");
}

#[test]
fn asyncpg() {
    assert_same_python_output("with_asyncpg.py");
}

#[test]
fn psqlodbc() {
    assert_same_python_output("with_odbc.py");
}

#[test]
fn pgjdbc() {
    install_dependency("drivers");
    assert_same_output(|endpoint, role| {
        let mut java = Command::new("java");
        java.args(["-Duser.timezone=America/New_York", "-classpath", "/usr/share/java/postgresql.jar"]);
        java.arg(resolve_repo_path("tests/clients/Jdbc.java"));
        java.arg(format!("jdbc:postgresql://{}/{}?user={role}", endpoint.address(), endpoint.database));
        java
    });
}
