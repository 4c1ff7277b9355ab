//! Exact cubes on materialized views, which take no triggers.

use std::time::Duration;

use crate::harness::sales::{self, ALL_MEASURES_QUERY, BLOCKING_FUNCTION, CUBE, SalesFixture};
use crate::harness::{Batch, Database, rate_limit, run_with_background, start_release, wait_until};

/// Puts a materialized view in the place of `table`, whose rows move to `source`.
fn create_fixture(db: Database, table: &str, cube: &str) -> SalesFixture {
    let setup = format!(
        "{BLOCKING_FUNCTION} {} ALTER TABLE {table} RENAME TO source;
         CREATE MATERIALIZED VIEW {table} AS TABLE source; CREATE UNIQUE INDEX ON {table} (id)",
        sales::format_setup_sql()
    );
    SalesFixture::with_cube(db, &setup, cube)
}

fn assert_refreshes_are_seen(db: Database, table: &str, assignment: &str) {
    let mut sales = create_fixture(db, table, CUBE);
    let mut refresher = sales.fixture.db.connect();
    for mode in ["CONCURRENTLY", ""] {
        let before = sales.pair.assert_cube_hit(ALL_MEASURES_QUERY).rows();
        sales.run_direct(&format!("UPDATE source SET {assignment} WHERE id = 1"));
        refresher.run(&format!("BEGIN; REFRESH MATERIALIZED VIEW {mode} {table}; ROLLBACK; ANALYZE {table}"));
        sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
        refresher.run(&format!("REFRESH MATERIALIZED VIEW {mode} {table}"));
        assert_ne!(sales.pair.assert_same_reply(ALL_MEASURES_QUERY).rows(), before);
        match mode {
            "" => sales.run_on_gateway("REFRESH CUBE c"),
            _ => drop(sales.pair.wait_for_cube_hit(ALL_MEASURES_QUERY)),
        }
    }
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    refresher.run(&format!("REFRESH MATERIALIZED VIEW {table} WITH NO DATA"));
    assert_eq!(sales.pair.assert_same_reply(ALL_MEASURES_QUERY).error().unwrap().code(), "55000");
}

#[test]
fn a_refresh_of_the_fact_table_is_seen() {
    assert_refreshes_are_seen(Database::on_shared_server(), "sales", "amount = amount + 100");
}

#[test]
#[ignore = "needs micromamba"]
fn a_refresh_of_a_lookup_is_seen_on_the_latest_release() {
    assert_refreshes_are_seen(Database::on(&start_release("18")), "stores", "region = region || '!'");
}

#[test]
fn a_lookup_is_refreshed_while_the_fact_table_is_written() {
    let mut sales = create_fixture(Database::on_shared_server(), "stores", CUBE);
    let sql = "SELECT region, count(*), sum(amount) FROM sales s JOIN stores t ON t.id = s.store GROUP BY 1";
    let mut writer = sales.fixture.db.connect();
    // Stores 1 and 4 are in one region, so these writes change no result.
    let move_sale = || _ = writer.run("UPDATE sales SET store = 5 - store WHERE id = 1");
    run_with_background(rate_limit(Duration::from_millis(10), move_sale), || {
        for mode in ["CONCURRENTLY", ""] {
            sales.run_direct("UPDATE sales SET amount = amount + 500 WHERE id = 8");
            sales.pair.wait_for_cube_hit(sql);
            sales.run_direct("UPDATE source SET region = region || '!' WHERE id = 2");
            sales.run_direct(&format!("REFRESH MATERIALIZED VIEW {mode} stores"));
            sales.pair.assert_same_reply(sql);
            sales.run_on_gateway("REFRESH CUBE c");
        }
        sales.pair.wait_for_cube_hit(sql);
    });
}

#[test]
fn a_refresh_during_a_build_leaves_it_stale_and_a_lock_causes_no_deadlock() {
    let mut sales = create_fixture(Database::on_shared_server(), "sales", &sales::format_blocking_cube());
    let (build_lock, mut dba) = (sales.block_builds(), sales.fixture.gateway.connect());
    dba.send(&Batch::new().query("REFRESH CUBE c FULL"));
    sales.wait_for_blocked_build();
    sales.run_direct("DELETE FROM source WHERE id < 100; REFRESH MATERIALIZED VIEW CONCURRENTLY sales");
    drop(build_lock);
    assert_eq!(dba.read_until(b'Z').error(), None);
    sales.pair.assert_same_reply(ALL_MEASURES_QUERY);

    sales.run_direct("BEGIN; DELETE FROM source WHERE id < 200; REFRESH MATERIALIZED VIEW sales");
    sales.run_on_gateway("REFRESH CUBE c NOWAIT");
    wait_until("the job waits for the view", || {
        sales.show_column("JOBS", "waiting_for").contains(&"a lock on a materialized view".to_owned())
    });
    sales.run_direct("LOCK stores NOWAIT; COMMIT");
    sales.pair.wait_for_cube_hit(ALL_MEASURES_QUERY);
    sales.run_direct("UPDATE stores SET region = 'moved' WHERE id = 1");
    sales.pair.wait_for_cube_hit("SELECT region, sum(amount) FROM sales s JOIN stores t ON t.id = s.store GROUP BY 1");
}
