//! Export, import and uninstall.

use std::fs;

use tempfile::NamedTempFile;

use super::run_cubegate;
use crate::harness::sales::{self, ALL_MEASURES_QUERY, SalesFixture};
use crate::harness::{Database, Gateway, run_command, start_private_server, wait_until};

/// Its meaning depends on `search_path`, `DateStyle` and `TimeZone`.
const RULE: &str = "CREATE ACCESS RULE \"early; 'only'\" ON CUBE c FOR ann
    ROWS (s.day < (timestamptz '02/03/2024 00:00' AT TIME ZONE 'UTC')::date AND parity(s.id) = 1) HIDE COLUMNS (note, t.phone)";
const RESTRICTED_QUERY: &str = "SELECT count(*), max(day) FROM sales";

/// A warehouse with two cubes and a rule, and its dump from before them. The server is its own, since roles are dropped.
fn create_populated_fixture() -> (SalesFixture, String) {
    let db = Database::on(&start_private_server(&[]));
    db.connect().run(&format!(
        "{} CREATE ROLE ann LOGIN; GRANT SELECT ON sales, stores, days TO ann; CREATE SCHEMA \"My Tools\";
         CREATE FUNCTION \"My Tools\".parity(n int) RETURNS int IMMUTABLE LANGUAGE sql RETURN n % 2",
        sales::format_setup_sql()
    ));
    let before = dump_schema(&db);
    let mut sales = SalesFixture::with_cube(db, "", sales::CUBE);
    sales.run_on_gateway(
        "SET search_path = \"My Tools\", public; SET DateStyle = 'ISO, DMY'; SET TimeZone = 'Asia/Tokyo'",
    );
    sales.run_on_gateway(
        "CREATE CUBE \"it's; \\ \"\"odd\"\"\" FROM sales WHERE amount > 1 DIMENSIONS (parity(id), note || ';' AS n)
         MEASURES (avg(amount), approx_percentile(amount)) CUBOID (n) WITH (freshness = '1 hour', view = 'public.flat')",
    );
    sales.run_on_gateway("ALTER CUBE \"it's; \\ \"\"odd\"\"\" DISABLE");
    sales.run_on_gateway(RULE);
    (sales, before)
}

/// Without the key that recent versions make up for each dump.
fn dump_schema(db: &Database) -> String {
    let dump = run_command(db.create_command("pg_dump").arg("--schema-only"));
    dump.lines().filter(|line| !line.starts_with('\\')).collect::<Vec<_>>().join("\n")
}

fn stop_gateway(sales: &mut SalesFixture) {
    sales.fixture.gateway.kill();
    let connection_count_sql = "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'cubegate%'";
    wait_until("the gateway's connections are gone", || sales.pair.direct.value(connection_count_sql) == "0");
}

#[test]
fn uninstall_restores_the_warehouse_schema_and_grants_no_access_implicitly() {
    let (mut sales, before) = create_populated_fixture();
    sales.run_on_gateway(
        "CREATE CUBE installing FROM sales DIMENSIONS (day) MEASURES (approx_count_distinct(buyer),
            approx_percentile(amount), intersect_count(buyer), sum_last(amount, day))",
    );
    let upstream = format!("--upstream={}", sales.fixture.db.service_url());
    let uninstall = ["uninstall", &upstream, "--drop-access-rules"];
    assert!(run_cubegate(&uninstall).unwrap_err().contains("Stop it first"));
    stop_gateway(&mut sales);
    let populated_dump = dump_schema(&sales.fixture.db);
    assert!(run_cubegate(&uninstall[..2]).unwrap_err().contains("--keep-access-rules"));
    assert_eq!(dump_schema(&sales.fixture.db), populated_dump);

    for _ in 0..2 {
        stop_gateway(&mut sales);
        run_cubegate(&uninstall).unwrap();
        assert_eq!(dump_schema(&sales.fixture.db), before);
    }
    assert_eq!(sales.pair.direct.value("SELECT to_regrole('cubegate_admin') IS NULL"), "t");
    assert!(run_cubegate(&["export", &upstream]).unwrap_err().contains("no metastore"));
}

#[test]
fn a_metastore_moves_by_export_and_import_while_its_rules_stay_in_force() {
    let (mut sales, _) = create_populated_fixture();
    let mut ann = sales.fixture.db.connect_as("ann");
    let visible_rows = ann.run(RESTRICTED_QUERY).rows();
    assert_eq!(visible_rows, [["300", "2024-02-29"]]);
    let script = sales.pair.gateway.run("EXPORT CUBES").column("statement").join("\n") + "\n";
    assert_eq!(sales.fixture.gateway.connect_as("ann").assert_fails("EXPORT CUBES").code(), "42501");
    sales.run_direct("GRANT cubegate_admin TO ann; CREATE TABLE cubegate.mine ()");
    stop_gateway(&mut sales);
    let upstream = format!("--upstream={}", sales.fixture.db.service_url());
    assert_eq!(run_cubegate(&["export", &upstream]).unwrap(), script);
    stop_gateway(&mut sales);
    assert!(run_cubegate(&["uninstall", &upstream, "--keep-access-rules"]).unwrap().contains("cubegate_admin stays"));
    sales.run_direct("TABLE cubegate.mine");
    assert_eq!((sales.count_tracking_objects(), &ann.run(RESTRICTED_QUERY).rows()), (0, &visible_rows));

    let (new_metastore, file) = (Database::on(&sales.fixture.db.server), NamedTempFile::new().unwrap());
    sales.fixture.gateway = Gateway::start_with(&sales.fixture.db, &["--metastore", &new_metastore.url()]);
    fs::write(&file, &script).unwrap();
    let import = |url: &str| run_cubegate(&["import", "--gateway", url, file.path().to_str().unwrap()]);
    let other = format!("--upstream={}", Database::on(&sales.fixture.db.server).url());
    assert!(
        run_cubegate(&["uninstall", &other, "--metastore", &new_metastore.url()])
            .unwrap_err()
            .contains("Stop it first")
    );
    assert!(import(&sales.fixture.db.url()).unwrap_err().contains("must name a gateway"));
    import(&sales.fixture.gateway.url()).unwrap();
    let second_import_error = import(&sales.fixture.gateway.url()).unwrap_err();
    assert!(
        second_import_error.contains("line 1 failed") && second_import_error.contains("already exists"),
        "{second_import_error}"
    );

    sales.reconnect();
    assert_eq!(sales.pair.gateway.run("EXPORT CUBES").column("statement").join("\n") + "\n", script);
    sales.run_on_gateway("REFRESH CUBE c");
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    assert_eq!(
        (ann.run(RESTRICTED_QUERY).rows(), ann.assert_fails("SELECT note FROM sales").code()),
        (visible_rows, "42501")
    );
    assert_eq!(sales.pair.direct.value("SELECT count(*) FROM pg_policy WHERE polname LIKE 'cubegate_rule%'"), "1");

    sales.run_direct("CREATE TABLE copy (LIKE sales); GRANT SELECT ON copy TO PUBLIC");
    for sql in ["DROP CUBE c", "CREATE CUBE c FROM copy DIMENSIONS (day) WITH (freshness = 'manual')"] {
        sales.run_on_gateway(sql);
        assert!(
            sales.pair.gateway.run("EXPORT CUBES").column("statement").concat().contains("-- In force, but its cube")
        );
    }
    sales.run_on_gateway("DROP ACCESS RULE \"early; 'only'\"");
    assert_eq!(ann.value(RESTRICTED_QUERY), "1201");
}
