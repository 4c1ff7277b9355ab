//! Changes that are easy for a trigger to miss.

use crate::harness::sales::{self, ALL_MEASURES_QUERY, SalesFixture};
use crate::harness::{Database, Fixture, start_release, start_with_pglogical, wait_until};

#[test]
fn a_row_that_a_trigger_discards_on_its_way_to_another_partition_is_gone() {
    let mut sales = SalesFixture::partitioned();
    sales.run_direct(
        "CREATE FUNCTION discard() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
         CREATE TRIGGER discard BEFORE INSERT ON spring FOR EACH ROW EXECUTE FUNCTION discard()",
    );
    sales.assert_recovers();
    sales.run_direct("UPDATE sales SET day = '2024-03-05' WHERE id = 7");
    sales.assert_recovers();
}

#[test]
fn a_deferrable_key_does_not_prove_a_lookup_unique() {
    let tables = sales::format_setup_sql().replace("id int PRIMARY KEY", "id int PRIMARY KEY DEFERRABLE");
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), &tables, sales::CUBE);
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    sales.run_direct("SET session_replication_role = replica; INSERT INTO stores VALUES (1, 'duplicate')");
    assert!(sales.pair.assert_same_reply(ALL_MEASURES_QUERY).column("region").contains(&"duplicate".to_owned()));
    sales.run_direct("DELETE FROM stores WHERE region = 'duplicate'");
    sales.run_on_gateway("REFRESH CUBE c");
    sales.assert_recovers();
}

#[test]
fn rows_that_pglogical_applies_are_seen() {
    let (server, table) = (start_with_pglogical(), "CREATE TABLE t (id int PRIMARY KEY, k int, v int)");
    let provider = Database::on(&server);
    let mut source = provider.connect();
    let create_node = |db: &Database| {
        format!("CREATE EXTENSION pglogical; SELECT pglogical.create_node('{}', '{}')", db.database, db.url())
    };
    source.run(&format!("{table}; INSERT INTO t VALUES (1, 1, 10); {}", create_node(&provider)));
    source.run("SELECT pglogical.replication_set_add_table('default', 't')");
    let fixture = Fixture::on(Database::on(&server), table);
    let mut pair = fixture.connect_pair();
    pair.direct.run(&create_node(&fixture.db));
    pair.direct.run(&format!("SELECT pglogical.create_subscription('s', '{}')", provider.url()));
    let sql = "SELECT sum(v) FROM t";
    wait_until("the first row arrives", || pair.direct.value(sql) == "10");
    pair.gateway.run("CREATE CUBE c FROM t DIMENSIONS (k) MEASURES (sum(v))");
    for write in ["INSERT INTO t VALUES (2, 1, 1000)", "UPDATE t SET v = 7 WHERE id = 1", "DELETE FROM t WHERE id = 2"]
    {
        pair.wait_for_cube_hit(sql);
        source.run(write);
        let expected = source.value(sql);
        wait_until("the write is applied", || pair.direct.value(sql) == expected);
        pair.assert_same_reply(sql);
    }
}

#[test]
fn editing_the_change_log_or_a_trigger_function_leads_to_a_rebuild() {
    let mut sales = SalesFixture::new();
    let write = "UPDATE sales SET amount = amount + 1 WHERE id = 7";
    let log = sales.find_log("sales");
    for edit in [format!("DELETE FROM {log}"), format!("UPDATE {log} SET relation = 0")] {
        sales.run_direct(&format!("{write}; {edit}"));
        sales.assert_recovers();
    }
    let function = sales.pair.direct.value(
        "SELECT tgfoid::regprocedure FROM pg_trigger WHERE tgrelid = 'sales'::regclass AND tgname LIKE '%change'",
    );
    sales.run_direct(&format!(
        "CREATE OR REPLACE FUNCTION {function} RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'; {write}"
    ));
    sales.assert_recovers();
}

#[test]
fn a_table_of_timescaledb_or_citus_is_refused_with_the_alternatives() {
    // Each is a mock of the extension's catalog table, with the columns that name a table.
    let timescaledb = "CREATE SCHEMA _timescaledb_catalog;
        CREATE TABLE _timescaledb_catalog.hypertable AS SELECT 'public'::name AS schema_name, 'sales'::name AS table_name";
    let citus = "SET allow_system_table_mods = on;
        CREATE TABLE pg_catalog.pg_dist_partition AS SELECT 'sales'::regclass AS logicalrelid";
    for (catalog, name) in [(timescaledb, "TimescaleDB"), (citus, "Citus")] {
        let mut sales = SalesFixture::from_fixture(Fixture::new(&format!("{} {catalog}", sales::format_setup_sql())));
        let error = sales.pair.gateway.assert_fails(sales::CUBE);
        assert!(error.message().contains(name) && error.get('H').contains("freshness = 'manual'"), "{error:?}");
        sales.run_on_gateway(&format!("{} WITH (freshness = 'manual')", sales::CUBE));
        sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    }
}

#[test]
#[ignore = "needs micromamba"]
fn a_foreign_table_that_compares_by_other_rules_is_refused() {
    // This release is built with ICU.
    let db = Database::on(&start_release("18"));
    let setup = format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER loopback FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{}', dbname '{}');
         CREATE USER MAPPING FOR PUBLIC SERVER loopback OPTIONS (user 'postgres', password_required 'false');
         CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         CREATE TABLE remote AS SELECT name, name COLLATE caseless AS collated FROM unnest(ARRAY['a', 'A', 'b']) name;
         CREATE FOREIGN TABLE f (name text, collated text) SERVER loopback OPTIONS (table_name 'remote');
         CREATE FOREIGN DATA WRAPPER other_fdw; CREATE SERVER other FOREIGN DATA WRAPPER other_fdw;
         CREATE FOREIGN TABLE g (name text) SERVER other;
         CREATE VIEW v AS TABLE g",
        db.port, db.database
    );
    let fixture = Fixture::on(db, &setup);
    let mut pair = fixture.connect_pair();
    let format_cube =
        |table, column| format!("CREATE CUBE c FROM {table} DIMENSIONS ({column}) WITH (freshness = 'manual')");
    for (table, column, code) in [("f", "collated", "42P21"), ("g", "name", "0A000"), ("v", "name", "0A000")] {
        let error = pair.gateway.assert_fails(&format_cube(table, column));
        assert!(error.code() == code && error.get('H').contains("materialized view"), "{error:?}");
    }
    pair.gateway.run(&format_cube("f", "name"));
    pair.assert_cube_hit("SELECT name, count(*) FROM f GROUP BY 1");
    pair.direct.run("CREATE MATERIALIZED VIEW copied AS TABLE f");
    pair.gateway.run("CREATE CUBE copied FROM copied DIMENSIONS (collated)");
    pair.assert_cube_hit("SELECT collated, count(*) FROM copied GROUP BY 1");
}
