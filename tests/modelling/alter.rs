//! `ALTER CUBE`, during which the cube goes on answering.

use super::{STAR_JOIN, assert_rejected, create_cube_fixture, format_cube, get_explain_field, list_cuboids};
use crate::harness::sales::{self, ALL_MEASURES_QUERY, BLOCKING_FUNCTION, SalesFixture};
use crate::harness::{Database, wait_until};

#[test]
fn a_miss_names_the_statement_that_fixes_it_and_dropping_undoes_that() {
    let (_fixture, mut pair) = create_cube_fixture(&format_cube("CUBOID (city, channel)"));
    for (sql, undo) in [
        ("SELECT count(*) FROM orders WHERE customer = 3", "DROP DIMENSION customer"),
        ("SELECT channel, max(amount) FROM orders GROUP BY 1", "drop measure MAX(amount)"),
        ("SELECT avg(weight) FROM orders", "DROP MEASURES (avg(weight))"),
    ] {
        let explanation = pair.assert_forwarded(sql);
        pair.gateway.run(explanation.lines().find_map(|line| line.strip_prefix("fix: ")).unwrap());
        pair.assert_cube_hit(sql);
        pair.gateway.run(&format!("ALTER CUBE c {undo}"));
        pair.assert_forwarded(sql);
    }
    pair.gateway.run("ALTER CUBE c DROP DIMENSION channel, ADD DIMENSION (o.id % 2) + 1 AS half, ADD CUBOID (half)");
    assert_eq!(list_cuboids(&mut pair, "declared"), ["city", "half"]);
    pair.assert_cube_hit("SELECT (id % 2) + 1, sum(amount) FROM orders GROUP BY 1");

    let definition = pair.gateway.value("SHOW CREATE CUBE c");
    for (change, code) in [
        ("DROP DIMENSION channel", "42703"),
        ("DROP MEASURE min(amount)", "42704"),
        ("DROP MEASURE count(amount)", "2BP01"),
        ("DROP CUBOID (day)", "42704"),
        ("ADD DIMENSION nothing", "42703"),
        ("ADD DIMENSION 1 / (o.id - 30000)", "22012"),
        ("ADD INDEX (day)", "42601"),
    ] {
        assert_eq!(assert_rejected(&mut pair, &format!("ALTER CUBE c {change}")).0, code, "{change}");
    }
    assert_eq!(pair.gateway.value("SHOW CREATE CUBE c"), definition);
    pair.assert_cube_hit(&format!("SELECT city, sum(amount) {STAR_JOIN} GROUP BY 1"));
}

#[test]
fn cuboids_are_added_and_dropped_without_the_warehouse() {
    let (mut fixture, mut pair) = create_cube_fixture(&format_cube("CUBOID (day) CUBOID (city)"));
    let mut lock_session = fixture.db.connect();
    lock_session.run("BEGIN; LOCK orders IN SHARE MODE");
    pair.gateway
        .run("ALTER CUBE c DROP CUBOID (day), ADD AGGREGATION GROUP (channel, country), ADD CUBOID (day, channel)");
    assert_eq!(pair.gateway.run("SHOW JOBS").column("task")[0], "reshape");
    drop(lock_session);
    fixture.gateway.restart();
    let mut pair = fixture.connect_pair();
    assert_eq!(list_cuboids(&mut pair, "declared"), ["channel", "channel, country", "city", "country", "day, channel"]);
    assert_eq!(
        get_explain_field(&mut pair, &format!("SELECT city, sum(amount) {STAR_JOIN} GROUP BY 1"), "cuboid"),
        "(city)"
    );
    pair.direct.run("DELETE FROM orders WHERE day = '2024-02-02'");
    pair.gateway.run("ALTER CUBE c DROP AGGREGATION GROUP (country, channel); REFRESH CUBE c");
    assert_eq!(
        get_explain_field(&mut pair, "SELECT channel, count(*) FROM orders GROUP BY 1", "cuboid"),
        "(day, channel)"
    );
}

#[test]
fn the_old_version_serves_and_stays_fresh_until_the_new_one_is_built() {
    let mut sales = SalesFixture::with_cube(
        Database::on_shared_server(),
        &format!("{BLOCKING_FUNCTION}{}", sales::format_setup_sql()),
        sales::CUBE,
    );
    let (tracking, blocking_query) =
        (sales.count_tracking_objects(), "SELECT gate(id), sum(amount) FROM sales GROUP BY 1");
    for is_canceled in [true, false] {
        let build_lock = sales.block_builds();
        sales.run_on_gateway("ALTER CUBE c ADD DIMENSION gate(s.id) NOWAIT");
        sales.wait_for_blocked_build();
        assert_eq!(assert_rejected(&mut sales.pair, "ALTER CUBE c DROP DIMENSION month").0, "55006");
        sales.run_direct("UPDATE sales SET amount = amount + 1 WHERE id = 30");
        sales.assert_recovers();
        assert_eq!(sales.pair.gateway.run("EXPORT CUBES").column("statement").len(), 1);
        if is_canceled {
            let mut jobs = sales.show_column("JOBS", "job").into_iter().zip(sales.show_column("JOBS", "state"));
            let running = jobs.rfind(|(_, state)| state == "running").unwrap().0;
            sales.run_on_gateway(&format!("CANCEL JOB {running}"));
        } else {
            sales.restart_gateway();
            sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
        }
        drop(build_lock);
        wait_until("one version is left", || sales.pair.direct.value("SELECT count(*) FROM cubegate.cube") == "1");
        assert_eq!(sales.count_tracking_objects(), tracking);
        sales.wait_for_state("ready");
        wait_until("no job runs", || !sales.show_column("JOBS", "state").contains(&"running".to_owned()));
        assert_eq!(sales.pair.gateway.value("SHOW CREATE CUBE c").contains("gate"), !is_canceled);
    }
    sales.assert_recovers();
    sales.pair.assert_cube_hit(blocking_query);
    sales.wait_for_file_cleanup();
}
