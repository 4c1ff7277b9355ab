//! The query log, and the statistics that are computed from it.

use crate::harness::{Batch, Fixture, FormatCode, wait_until};

const TABLES: &str = "CREATE TABLE f AS SELECT n % 3 AS k, n % 5 AS j, n FROM generate_series(1, 90) n;
    CREATE TABLE other AS TABLE f";
const CUBE: &str = "CREATE CUBE c FROM f DIMENSIONS (k, j) MEASURES (sum(n)) CUBOID (k)";

#[test]
fn hits_misses_and_aggregates_of_other_tables_are_logged() {
    let fixture = Fixture::new(TABLES);
    let mut client = fixture.gateway.connect();
    client.run(CUBE);
    let hit = "SELECT k, sum(n) FROM f GROUP BY k";
    let (miss, unmodelled) = ("SELECT max(n) FROM f", "SELECT sum(n) FROM other WHERE k = 1");
    client.run(hit);
    client.run(miss);
    client.exchange(&Batch::extended(unmodelled, &[], FormatCode::Binary));
    for unlogged in ["SELECT n FROM other", "SELECT count(*) FROM pg_class", "SELECT sum(n / 0) FROM other"] {
        client.exchange(&Batch::new().query(unlogged));
    }
    client.explain(hit);

    let log = client.run("SHOW QUERIES");
    assert_eq!(log.column("statement"), [unmodelled, miss, hit]);
    assert_eq!(log.column("route"), ["upstream", "upstream", "cube"]);
    assert_eq!(log.column("miss")[..2], ["no-cube", "missing-measure"]);
    assert_eq!([&log.column("role")[2], &log.column("cuboid")[2]], ["postgres", "(k)"]);
    assert_eq!(log.column("rows_read")[2], client.value("SELECT count(DISTINCT k) FROM f"));
    assert_eq!(client.run("show queries for c limit 2").column("statement")[1], miss);

    assert_eq!(client.run("SHOW CUBES").column("hit_rate"), ["0.667"]);
    assert_eq!(client.run("SHOW CUBOIDS").column("hits"), ["0", "2"]);
    assert!(client.run("SHOW QUERY SHAPES").column("fix").contains(&"ALTER CUBE c ADD MEASURE max(f.n)".into()));
    let total = |column: Vec<String>| column.iter().map(|count| count.parse::<u32>().unwrap()).sum::<u32>();
    let minutes = client.run("SHOW QUERY STATISTICS");
    assert_eq!([total(minutes.column("hits")), total(minutes.column("misses"))], [2, 2]);
}

#[test]
fn a_burst_of_queries_is_counted_in_full_and_flushed_automatically() {
    let fixture = Fixture::new(TABLES);
    let mut client = fixture.gateway.connect();
    client.run(CUBE);
    (0..3000).for_each(|k| drop(client.run(&format!("SELECT sum(n) FROM f WHERE k = {k}"))));
    let mut direct = fixture.db.connect();
    wait_until("all are logged", || direct.value("SELECT coalesce(sum(queries), 0) FROM cubegate.query") == "3000");
    assert_eq!(client.run("SHOW QUERY SHAPES").column("queries"), ["3000"]);
}

#[test]
fn old_entries_are_deleted_and_only_administrators_read_the_log() {
    let mut fixture = Fixture::new(TABLES);
    let mut client = fixture.gateway.connect();
    client.run("SELECT count(*) FROM f; SELECT count(*) FROM other");
    assert_eq!(client.run("SHOW QUERIES").column("route").len(), 2);
    client.run("UPDATE cubegate.query SET at = at - interval '8 days' WHERE statement LIKE '%other'");
    fixture.gateway.restart();
    let mut client = fixture.gateway.connect();
    wait_until("it is pruned", || client.run("SHOW QUERIES").column("statement") == ["SELECT count(*) FROM f"]);

    client.run("SET ROLE pg_monitor");
    for show_statement in ["SHOW QUERIES", "SHOW QUERY SHAPES", "SHOW QUERY STATISTICS"] {
        assert_eq!(client.exchange(&Batch::new().query(show_statement)).error().unwrap().code(), "42501");
    }
}

#[test]
fn a_role_that_can_read_the_metastore_finds_no_literal_in_the_log() {
    let fixture = Fixture::new(TABLES);
    let mut client = fixture.gateway.connect();
    client.run(CUBE);
    let statements = ["SELECT sum(n) FROM f WHERE k = 42424242", "SELECT max(n || 'sesame') FROM f -- sesame"];
    statements.iter().for_each(|sql| drop(client.run(sql)));
    assert!(client.run("SHOW QUERIES").column("statement").contains(&statements[0].to_owned()));
    let stored = fixture.db.connect().run("SELECT q::text FROM cubegate.query q").rows().concat();
    let contains_literal = |row: &String| ["42424242", "sesame", "736573616d65"].iter().any(|text| row.contains(text));
    assert!(stored.len() == 2 && !stored.iter().any(contains_literal), "{stored:?}");
}
