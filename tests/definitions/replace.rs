//! `CREATE OR REPLACE CUBE`, `RENAME TO`, `ADD JOIN` and three-part table names.

use super::list_segment_ids;
use crate::harness::sales::{self, ALL_MEASURES_QUERY, BLOCKING_FUNCTION, CUBE, SalesFixture};
use crate::harness::{Database, Fixture};

fn format_replace(definition: &str) -> String {
    definition.replacen("CREATE", "CREATE OR REPLACE", 1)
}

#[test]
fn an_unchanged_definition_keeps_its_build() {
    let mut sales =
        SalesFixture::with_cube(Database::on_shared_server(), &sales::format_setup_sql(), &format_replace(CUBE));
    let (segment_ids, database) = (list_segment_ids(&mut sales), sales.fixture.db.database.clone());
    let respelled = format_replace(CUBE)
        .replace("FROM sales s", &format!("/* dbt */ from \"{database}\".\"public\".\"sales\" AS s"))
        .replace("sum(amount)", "SUM( Amount )");
    assert!(sales.pair.gateway.run(&respelled).notices()[0].message().ends_with("is unchanged"));
    assert_eq!(sales.show_column("JOBS", "task"), ["build"]);
    sales.run_on_gateway(&format!("{respelled} WITH (freshness = 'manual', view = on)"));
    assert_eq!(list_segment_ids(&mut sales), segment_ids);
    assert_eq!(sales.show_column("CUBES", "freshness"), ["manual"]);
    sales.pair.assert_cube_hit("SELECT region, sum(amount) FROM c_flat GROUP BY 1");

    sales.run_on_gateway(&format!("{respelled} CUBOID (region) WITH (freshness = 'manual')"));
    assert_eq!(sales.show_column("JOBS", "task")[0], "reshape");
    assert_eq!(sales.pair.direct.value("SELECT to_regclass('c_flat') IS NULL"), "t");

    sales.run_direct(
        "CREATE TABLE next AS SELECT * FROM sales WHERE id % 2 = 0; ALTER TABLE sales RENAME TO old; ALTER TABLE next RENAME TO sales",
    );
    sales.run_on_gateway(&respelled);
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);

    let expected = sales.pair.direct.assert_fails("TABLE other.public.sales");
    let error = sales.pair.gateway.assert_fails(&respelled.replace(&database, "other"));
    assert_eq!((error.code(), error.message()), (expected.code(), expected.message()));
}

#[test]
fn the_old_definition_serves_writes_until_its_replacement_is_built() {
    let setup = format!("{BLOCKING_FUNCTION}{}", sales::format_setup_sql());
    let mut sales = SalesFixture::with_cube(Database::on_shared_server(), &setup, &format!("{CUBE} WITH (view = on)"));
    let failing = format_replace(CUBE).replace("d.month", "1 / (s.id - 500)");
    assert_eq!(sales.pair.gateway.assert_fails(&failing).code(), "22012");

    let (build_lock, replacement) = (sales.block_builds(), format_replace(&sales::format_blocking_cube()));
    sales.run_on_gateway(&format!("{replacement} NOWAIT"));
    sales.wait_for_blocked_build();
    sales.run_on_gateway(&format!("{replacement} NOWAIT"));
    assert_eq!(sales.pair.gateway.assert_fails(&format_replace(CUBE)).code(), "55006");
    sales.run_direct("UPDATE sales SET amount = amount + 1 WHERE id = 30");
    sales.pair.wait_for_cube_hit(ALL_MEASURES_QUERY);
    drop(build_lock);
    sales.run_on_gateway(&replacement);
    sales.pair.wait_for_cube_hit("SELECT gate(id), sum(amount) FROM sales GROUP BY 1");
    assert_eq!(sales.pair.direct.value("SELECT to_regclass('c_flat') IS NULL"), "t");
}

#[test]
fn access_rules_follow_a_replaced_and_renamed_cube() {
    let mut sales = SalesFixture::new();
    let role = sales.fixture.db.create_role("ann", "");
    sales.run_direct(&format!("CREATE TABLE other AS TABLE sales; GRANT SELECT ON sales, stores TO {role}"));
    sales.run_on_gateway(&format!("CREATE ACCESS RULE r ON CUBE c FOR {role} ROWS (s.day < '2024-02-01')"));
    let on_other_table = format_replace(CUBE).replace("FROM sales", "FROM other");
    assert_eq!(sales.pair.gateway.assert_fails(&on_other_table).code(), "2BP01");
    sales.run_on_gateway(&format!("{} WITH (view = flat)", format_replace(CUBE).replace("d.month", "s.store")));
    sales.run_on_gateway("CREATE CUBE taken FROM other MEASURES (count(*))");
    assert_eq!(sales.pair.gateway.assert_fails("ALTER CUBE c RENAME TO taken").code(), "42710");
    sales.run_on_gateway("DROP CUBE taken");

    let (segment_ids, mut writer) = (list_segment_ids(&mut sales), sales.fixture.db.connect());
    writer.run("DELETE FROM sales WHERE id = 3");
    writer.run("BEGIN; INSERT INTO sales VALUES (0, '2024-01-02', 1, 5)");
    sales.run_on_gateway("alter cube C rename to \"New Name\"");
    writer.run("COMMIT");
    assert_eq!(list_segment_ids(&mut sales), segment_ids);
    assert_eq!(sales.show_column("ACCESS RULES", "cube"), ["New Name"]);
    let (mut restricted, sql) =
        (sales.fixture.connect_pair_as(&role), "SELECT store, sum(amount) FROM sales GROUP BY 1");
    assert_ne!(restricted.wait_for_cube_hit(sql).rows(), sales.pair.assert_cube_hit(sql).rows());
    assert!(sales.pair.gateway.explain(sql).contains("cube: New Name"));
    assert_eq!(sales.pair.gateway.assert_fails("REFRESH CUBE c").code(), "42704");

    sales.run_on_gateway("DROP CUBE \"New Name\"; CREATE CUBE c FROM other MEASURES (count(*))");
    assert_eq!(sales.pair.direct.value("SELECT to_regclass('flat') IS NULL"), "t");
    assert_eq!(sales.pair.gateway.assert_fails("ALTER CUBE c RENAME TO \"New Name\"").code(), "42710");
}

#[test]
fn a_lookup_is_added_although_it_repeats_column_names() {
    let mut sales = SalesFixture::from_fixture(Fixture::new(&sales::format_setup_sql()));
    sales.run_on_gateway(
        "CREATE CUBE c FROM sales WHERE id > 5 DIMENSIONS (day, extract(day FROM day), id % 2 AS parity)
         MEASURES (sum(amount), max(id)) PARTITION BY day CUBOID (extract(day FROM day), parity)",
    );
    for (action, code) in [
        ("ADD JOIN stores t ON t.id > store", "0A000"),
        ("ADD JOIN absent ON absent.id = store", "42P01"),
        ("ADD JOIN stores sales ON sales.id = store", "42712"),
        ("ADD JOIN days d ON d.month = store", "23505"),
    ] {
        assert_eq!(sales.pair.gateway.assert_fails(&format!("ALTER CUBE c {action}")).code(), code, "{action}");
    }
    sales.run_on_gateway(
        "ALTER CUBE c ADD DIMENSION region, add left join public.stores t on t.id = store, ADD JOIN days USING (day), ADD DIMENSION month",
    );
    let sql = "SELECT region, month, extract(day FROM s.day), sum(amount), max(s.id)
        FROM sales s JOIN stores t ON t.id = s.store JOIN days USING (day) WHERE s.id > 5 GROUP BY 1, 2, 3";
    sales.pair.assert_cube_hit(sql);
    sales.run_direct("UPDATE stores SET region = 'moved' WHERE id = 1");
    sales.pair.wait_for_cube_hit(sql);
}
