//! Aggregation groups, sort orders, estimates, and the choice among cubes.

use super::{STAR_JOIN, TABLES, assert_rejected, create_cube_fixture, format_cube, get_explain_field, list_cuboids};
use crate::harness::Fixture;

#[test]
fn groups_give_the_cuboids_that_their_rules_allow_and_survive_a_restart() {
    let groups =
        "aggregation group (country, city, day, MANDATORY (channel), Hierarchy (s.country, city)) MAX DIMENSIONS 1,
        AGGREGATION GROUP (JOINT (day, country)) AGGREGATION GROUP (channel)";
    let (mut fixture, mut pair) = create_cube_fixture(&format_cube(groups));
    let expected = ["channel", "channel, country", "channel, country, city", "channel, day", "day, country"];
    assert_eq!(list_cuboids(&mut pair, "declared"), expected);
    assert_eq!(
        get_explain_field(&mut pair, &format!("SELECT city, sum(amount) {STAR_JOIN} GROUP BY 1"), "cuboid"),
        "(channel, country, city)"
    );
    assert_eq!(
        get_explain_field(&mut pair, &format!("SELECT city, day, count(*) {STAR_JOIN} GROUP BY 1, 2"), "cuboid"),
        "base"
    );

    fixture.gateway.restart();
    let mut pair = fixture.connect_pair();
    let definition = pair.gateway.value("SHOW CREATE CUBE c");
    pair.gateway.run(&format!("DROP CUBE c; {definition}"));
    assert_eq!(list_cuboids(&mut pair, "declared"), expected);
}

#[test]
fn too_many_cuboids_and_conflicting_rules_are_refused() {
    let fixture = Fixture::new(TABLES);
    let mut pair = fixture.connect_pair();
    let names: Vec<_> = (0..100).map(|n| format!("d{n}")).collect();
    let dimensions: Vec<_> = (0..100).map(|n| format!("id % {} AS d{n}", n + 2)).collect();
    let wide = format!(
        "CREATE CUBE c FROM orders DIMENSIONS ({}) AGGREGATION GROUP ({})",
        dimensions.join(", "),
        names.join(", ")
    );
    for (sql, code, expected_text) in [
        (wide.clone(), "54000", pair.direct.value("SELECT (2::numeric ^ 100 - 1)::numeric(40)")),
        (format!("{wide} MAX DIMENSIONS 2"), "54000", "5050 cuboids".into()),
        (
            format_cube("AGGREGATION GROUP (day, city, channel) WITH (max_cuboids = 6)"),
            "54000",
            "MAX DIMENSIONS".into(),
        ),
        (format_cube("AGGREGATION GROUP (day, MANDATORY (city), JOINT (city, day))"), "42701", "city".into()),
        (format_cube("AGGREGATION GROUP (day, JOINT (customer, day))"), "42703", "customer".into()),
        (format_cube("SHARD BY customer"), "42703", "customer".into()),
    ] {
        let (actual_code, error) = assert_rejected(&mut pair, &sql);
        assert!(actual_code == code && error.contains(&expected_text), "{error}");
    }
}

#[test]
fn a_shard_column_leads_the_sort_order() {
    let definition = "CREATE CUBE c FROM orders DIMENSIONS (channel, shop, customer) MEASURES (sum(amount))
        SHARD BY customer AGGREGATION GROUP (JOINT (channel, customer))";
    let (_fixture, mut pair) = create_cube_fixture(definition);
    assert_eq!(
        [list_cuboids(&mut pair, "base"), list_cuboids(&mut pair, "declared")],
        [["customer, channel, shop"], ["customer, channel"]]
    );
    let read = get_explain_field(
        &mut pair,
        "SELECT shop, sum(amount) FROM orders WHERE customer = 77 GROUP BY 1",
        "rows read",
    );
    assert_eq!(read, pair.direct.value("SELECT count(DISTINCT (channel, shop)) FROM orders WHERE customer = 77"));
}

#[test]
fn estimates_are_near_what_the_build_gives() {
    let fixture = Fixture::new(TABLES);
    let mut pair = fixture.connect_pair();
    let definition = format_cube("DIMENSIONS (customer) CUBOID (city, channel) CUBOID (customer)");
    let lines = pair.gateway.run(&format!("EXPLAIN {definition}")).column("statement");
    assert_eq!(pair.gateway.run("SHOW CUBES").column("name"), [""; 0]);
    pair.gateway.run(&definition);
    let bytes = pair.gateway.run("SHOW CUBES").column("bytes").remove(0);
    let listed = pair.gateway.run("SHOW CUBOIDS").column("rows");
    for (label, actual, factor) in [
        ("estimated rows:", pair.direct.value("SELECT count(*) FROM orders"), 1.1),
        ("dimension customer: about", pair.direct.value("SELECT count(DISTINCT customer) FROM orders"), 1.2),
        ("dimension day: about", pair.direct.value("SELECT count(DISTINCT day) FROM orders"), 1.1),
        ("cuboid (city, channel): about", listed[1].clone(), 1.5),
        ("cuboid (customer): about", listed[2].clone(), 1.5),
        ("expansion rate:", pair.direct.value(&format!("SELECT {bytes}.0 / pg_table_size('orders')")), 2.5),
        ("estimated size:", bytes, 2.5),
    ] {
        let line = lines.iter().find_map(|line| line.strip_prefix("-- ")?.strip_prefix(label)).expect(label);
        let ratio = line.split(' ').nth(1).unwrap().parse::<f64>().unwrap() / actual.parse::<f64>().unwrap();
        assert!((1.0 / factor..factor).contains(&ratio), "{label}{line}, but it is {actual}");
    }
}

#[test]
fn the_cube_with_the_smallest_cuboid_answers() {
    let (_fixture, mut pair) = create_cube_fixture(
        "CREATE CUBE narrow FROM orders DIMENSIONS (id, channel) MEASURES (sum(amount)) CUBOID (id)",
    );
    pair.gateway.run(&format_cube("CUBOID (channel)"));
    let by_channel = "SELECT channel, sum(amount) FROM orders GROUP BY 1";
    assert_eq!(get_explain_field(&mut pair, by_channel, "cube"), "c");
    pair.gateway.run("ALTER CUBE c DROP CUBOID (channel); ALTER CUBE narrow ADD CUBOID (channel)");
    assert_eq!(get_explain_field(&mut pair, by_channel, "cube"), "narrow");
}
