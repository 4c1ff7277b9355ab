//! What each released format version stored opens whole: metastore, segment files, triggers and access rules.
//!
//! `version_N/` holds a dump of a cluster and the data directory, both as that release's binary left them. To record
//! them, run this module's test with `CUBEGATE_RECORD_WITH` set to the binary.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::harness::sales::SalesFixture;
use crate::harness::{Database, Fixture, Gateway, resolve_repo_path, run_command, start_private_server};

const DATABASE: &str = "upgraded";
/// A cube is rebuilt in a cluster with another system identifier, so the recorded and the restored one report the same.
const FIX_SYSTEM_IDENTIFIER_SQL: &str = "ALTER FUNCTION pg_control_system RENAME TO original_control_system;
    CREATE FUNCTION pg_catalog.pg_control_system(OUT system_identifier int8, OUT unused int) LANGUAGE sql AS 'SELECT 1, 0'";
const VISITS_QUERY: &str = "SELECT day, count(*), sum(seconds) FROM visits GROUP BY 1";
const MANUAL_FILES_QUERY: &str =
    "SELECT name FROM cubegate.cuboid_file f JOIN cubegate.segment s ON s.id = f.segment_id WHERE cube_id IN
    (SELECT id FROM cubegate.cube WHERE name = 'manual_sales') ORDER BY 1";

const SALES_QUERIES: [&str; 5] = [
    "SELECT day, channel, city, count(*), sum(amount), avg(price), sum(loose), sum(weight), sum(span), min(amount),
        max(price), min(name), max(span) FROM sales s LEFT JOIN stores t ON t.id = s.store GROUP BY 1, 2, 3",
    "SELECT channel, count(DISTINCT buyer), count(DISTINCT name), count(DISTINCT document), count(DISTINCT (buyer, name)),
        stddev(amount), stddev(weight) FROM sales GROUP BY 1",
    "SELECT channel, approx_count_distinct(name), approx_percentile(amount, 0.5), sum_last(amount, day) FROM sales GROUP BY 1",
    "SELECT intersect_count(buyer, day, ARRAY['2024-03-01', '2024-03-02']::date[]) FROM sales",
    "SELECT buyer, sum(price) FROM sales GROUP BY 1 ORDER BY 2 DESC LIMIT 3",
];

fn copy_directory(source: &Path, target: &Path) {
    run_command(Command::new("cp").arg("-RT").args([source, target]));
}

fn record_fixture(program: &Path, directory: &Path) {
    let db = Database::create_named(&start_private_server(&[]), DATABASE, "");
    db.set_up(&[include_str!("schema.sql"), FIX_SYSTEM_IDENTIFIER_SQL].concat());
    let mut gateway = Gateway::configure(&db, &[], Vec::new());
    gateway.program = program.into();
    gateway.restart();
    include_str!("cubes.sql").split_terminator(";\n").for_each(|sql| drop(gateway.connect().run(sql)));
    gateway.kill();
    let dump = run_command(db.create_command("pg_dumpall").args(["--binary-upgrade", "--no-role-passwords"]));
    // The transaction IDs of the old cluster mean nothing in the new one, and not every psql knows `\restrict`.
    let dump: String = dump.split_inclusive('\n').filter(|line| !line.contains("restrict ")).collect();
    let dump: String = dump.split_inclusive("\n\n").filter(|statement| !statement.contains("frozenxid")).collect();
    fs::create_dir_all(directory).unwrap();
    fs::write(directory.join("cluster.sql"), dump).unwrap();
    fs::remove_file(gateway.data_dir().join("local-password")).unwrap();
    copy_directory(&gateway.data_dir(), &directory.join("data"));
}

#[test]
fn version_1_opens_whole() {
    let directory = resolve_repo_path("tests/upgrade/version_1");
    if let Some(program) = std::env::var_os("CUBEGATE_RECORD_WITH") {
        record_fixture(program.as_ref(), &directory);
    }
    let db = Database::restore_cluster(&directory.join("cluster.sql"), DATABASE);
    let mut direct = db.connect();
    direct.run(FIX_SYSTEM_IDENTIFIER_SQL);
    let stored_files = direct.run(MANUAL_FILES_QUERY).rows();
    // The release's own triggers see these.
    direct.run("INSERT INTO visits VALUES ('2024-01-26', 1, 1000); UPDATE visits SET day = day + 5 WHERE seconds = 3");
    let mut gateway = Gateway::configure(&db, &[], Vec::new());
    copy_directory(&directory.join("data"), &gateway.data_dir());
    gateway.restart();
    let mut sales = SalesFixture::from_fixture(Fixture { gateway, db });

    for sql in SALES_QUERIES {
        sales.pair.wait_for_cube_hit(sql);
    }
    sales.pair.wait_for_cube_hit(VISITS_QUERY);
    let mut analyst = sales.fixture.connect_pair_as("analyst");
    analyst.wait_for_cube_hit(VISITS_QUERY);
    assert_eq!(analyst.assert_cube_hit("SELECT max(store) FROM visits").rows(), [["2"]]);
    sales.run_direct("DELETE FROM visits WHERE store = 1");
    sales.pair.wait_for_cube_hit(VISITS_QUERY);
    sales.run_on_gateway("DROP ACCESS RULE low_stores");
    assert_eq!(analyst.wait_for_cube_hit("SELECT max(store) FROM visits").rows(), [["5"]]);

    let verification = sales.pair.gateway.run("VERIFY CUBE manual_sales FULL");
    assert!(verification.column("result").iter().all(|result| result == "ok"), "{verification:?}");
    assert!(!stored_files.is_empty());
    assert_eq!(direct.run(MANUAL_FILES_QUERY).rows(), stored_files, "the manual cube is not rebuilt");
    sales.run_on_gateway("DROP CUBE exact_visits");
    assert_eq!(sales.count_tracking_objects(), 0);
}
