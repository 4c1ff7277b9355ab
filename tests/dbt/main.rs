//! A real dbt project that runs through the gateway. Start it with `scripts/dbt`.

#[path = "../harness/mod.rs"]
pub mod harness;

use std::path::Path;
use std::process::Command;

use crate::harness::{Database, Fixture, install_dependency, resolve_repo_path, run_command, wait_until};

const SOURCES: &str = "
    CREATE SCHEMA raw; CREATE SCHEMA marts;
    CREATE TABLE raw.customers AS SELECT n AS id, 'country ' || n % 7 AS country FROM generate_series(1, 500) n;
    CREATE TABLE raw.orders AS
        SELECT n AS id, n * 7 % 510 AS customer, date '2024-01-01' + n % 365 AS ordered_on,
            (ARRAY['web', 'store', NULL])[1 + n % 3] AS channel, n * 37 % 10000 AS cents, n % 97 = 0 AS is_test, 1 AS loaded_in
        FROM generate_series(1, 50000) n;";

const SOURCE_CHANGES: &str = "
    INSERT INTO raw.orders SELECT n, n % 400, date '2025-01-01' + n % 9, 'phone', n % 500, false, 2 FROM generate_series(50001, 53000) n;
    UPDATE raw.orders SET cents = cents + 100, loaded_in = 2 WHERE id % 50 = 0;
    DELETE FROM raw.orders WHERE id % 1000 = 1;
    UPDATE raw.customers SET country = 'moved' WHERE id % 10 = 0;";

/// Each mart's cube, and a query on that mart.
const MART_QUERIES: [(&str, &str); 5] = [
    (
        "orders",
        "SELECT country, channel, sum(amount) FROM marts.fct_orders JOIN marts.dim_customers USING (customer_id) GROUP BY 1, 2",
    ),
    ("order_history", "SELECT channel, count(*), sum(amount) FROM marts.fct_order_history GROUP BY 1"),
    ("customer_totals", "SELECT order_count, sum(amount) FROM marts.customer_totals GROUP BY 1"),
    ("daily_sales", "SELECT date_trunc('month', ordered_on), sum(cents) FROM marts.daily_sales GROUP BY 1"),
    ("order_details", "SELECT country, is_large, avg(amount) FROM marts.order_details GROUP BY 1, 2"),
];

fn run_dbt(fixture: &Fixture, user: &str, reader: &str, output_directory: &Path) -> String {
    let mut dbt = Command::new(resolve_repo_path("target/python/dbt/bin/dbt"));
    dbt.current_dir(resolve_repo_path("tests/dbt/project")).args(["--no-use-colors", "run"]);
    dbt.envs([("DBT_TARGET_PATH", output_directory), ("DBT_LOG_PATH", output_directory)]);
    dbt.envs([
        ("DO_NOT_TRACK", "1"),
        ("SHOP_USER", user),
        ("SHOP_READER", reader),
        ("SHOP_DATABASE", &fixture.db.database),
    ]);
    run_command(dbt.env("SHOP_PORT", fixture.gateway.address().port().to_string()))
}

#[test]
fn the_marts_come_from_their_cubes_after_each_run() {
    install_dependency("dbt");
    let db = Database::on_shared_server();
    let (user, reader) = (db.create_role("dbt", ""), db.create_role("analyst", ""));
    let grants = format!(
        "GRANT USAGE ON SCHEMA raw TO {user}; GRANT SELECT ON ALL TABLES IN SCHEMA raw TO {user};
         GRANT ALL ON SCHEMA marts TO {user}; GRANT USAGE ON SCHEMA marts TO {reader};
         GRANT SET ON PARAMETER cubegate.pushdown TO {reader}; GRANT {user} TO managed_service"
    );
    let fixture = Fixture::on(db, &format!("{SOURCES} {grants}"));
    let (mut dba, mut pair) = (fixture.gateway.connect(), fixture.connect_pair_as(&reader));
    dba.run(&format!("GRANT cubegate_admin TO {user}"));
    let (output_directory, mut previous_rows) = (resolve_repo_path("target/dbt"), Vec::new());

    for changes in ["SELECT", SOURCE_CHANGES] {
        fixture.db.connect().run(changes);
        print!("{}", run_dbt(&fixture, &user, &reader, &output_directory));
        // Until then, a cube without exact freshness may answer from its previous build.
        wait_until("the jobs of the hooks have finished", || {
            dba.run("SHOW JOBS").column("state").iter().all(|state| state != "waiting" && state != "running")
        });
        for (cube, sql) in MART_QUERIES {
            let mut rows = pair.wait_for_cube_hit(sql).rows();
            rows.sort();
            assert!(pair.gateway.explain(sql).lines().any(|line| line == format!("cube: {cube}")), "{sql}");
            assert!(!previous_rows.contains(&rows), "the run has not changed the result of {sql}");
            println!("cube {cube} gives PostgreSQL's {} rows", rows.len());
            previous_rows.push(rows);
        }
    }
}
