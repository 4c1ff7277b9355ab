//! `REFRESH CUBE .. NOWAIT` inside a transaction block, where a default dbt post-hook sends it.

use super::list_segment_ids;
use crate::harness::sales::{self, ALL_MEASURES_QUERY, CUBE, SalesFixture};
use crate::harness::{Batch, Database, FormatCode, wait_until};

const HOOK: &str = r#"/* {"app": "dbt", "node_id": "model.shop.sales"} */
    refresh cube if exists c nowait
"#;

fn create_fixture(freshness: &str) -> SalesFixture {
    SalesFixture::with_cube(
        Database::on_shared_server(),
        &sales::format_setup_sql(),
        &format!("{CUBE} WITH (freshness = '{freshness}')"),
    )
}

fn wait_for_jobs(sales: &mut SalesFixture) {
    wait_until("no job is unfinished", || {
        sales.show_column("JOBS", "state").iter().all(|state| state != "waiting" && state != "running")
    });
}

#[test]
fn the_refresh_sees_what_the_transaction_commits() {
    for freshness in ["exact", "manual", "1 hour"] {
        let mut sales = create_fixture(freshness);
        let mut dbt = sales.fixture.gateway.connect();
        dbt.run("BEGIN; LOCK sales; TRUNCATE sales; INSERT INTO sales VALUES (1, '2024-01-02', 1, 5)");
        dbt.run(HOOK);
        dbt.run("REFRESH CUBE IF EXISTS absent NOWAIT");
        dbt.run("INSERT INTO sales VALUES (2, '2024-01-03', 2, 6); COMMIT");
        wait_for_jobs(&mut sales);
        sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    }
}

#[test]
fn a_rollback_cancels_the_refresh_and_a_restart_does_not() {
    let mut sales = create_fixture("manual");
    let (mut dbt, segment_ids) = (sales.fixture.gateway.connect(), list_segment_ids(&mut sales));
    dbt.run("BEGIN");
    assert_eq!(dbt.exchange(&Batch::extended(HOOK, &[], FormatCode::Text)).error(), None);
    assert!(dbt.assert_fails("REFRESH CUBE c").get('H').contains("NOWAIT"));
    dbt.run("ROLLBACK; BEGIN");
    let error = dbt.assert_fails("CREATE OR REPLACE CUBE c FROM sales MEASURES (count(*)) NOWAIT");
    assert!(error.code() == "25001" && error.get('H').contains("transaction: false"), "{error:?}");
    dbt.run("ROLLBACK");
    wait_for_jobs(&mut sales);
    assert_eq!(sales.show_column("JOBS", "state"), ["canceled", "done"]);
    assert_eq!(list_segment_ids(&mut sales), segment_ids);

    // The lock keeps the job from finishing before the gateway is killed.
    sales.run_direct("BEGIN; LOCK stores");
    dbt.run(&format!("BEGIN; {HOOK}; DELETE FROM sales WHERE id < 100; COMMIT"));
    sales.restart_gateway();
    wait_for_jobs(&mut sales);
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
}

#[test]
fn a_replacement_that_was_built_before_the_commit_is_refreshed_too() {
    let mut sales = create_fixture("manual");
    let mut dbt = sales.fixture.gateway.connect();
    dbt.run(&format!("BEGIN; DELETE FROM sales WHERE id < 100; {HOOK}"));
    sales.run_on_gateway("ALTER CUBE c ADD DIMENSION s.store");
    dbt.run("COMMIT");
    wait_for_jobs(&mut sales);
    sales.pair.assert_cube_hit("SELECT store, sum(amount) FROM sales GROUP BY 1");
}
