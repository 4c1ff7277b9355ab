//! `EXPLAIN CREATE ACCESS RULE` and the `SHOW ACCESS` statements describe what is in force.

use super::{AccessRuleFixture, BY_CITY};
use crate::harness::{Batch, FormatCode};

#[test]
fn explain_prints_ddl_that_does_what_the_rule_does() {
    let mut access = AccessRuleFixture::new();
    access.run("GRANT INSERT ON sales TO $bob");
    let before = access.read_catalog();
    let explain = access.expand_role_names(
        "EXPLAIN CREATE ACCESS RULE a ON CUBE c FOR $ann ROWS (city = 'city 1') HIDE COLUMNS (note)",
    );
    let script =
        access.dba.exchange(&Batch::extended(&explain, &[], FormatCode::Binary)).column("statement").join("\n");
    assert!(script.contains("-- FORCE accepts that row security on public.sales breaks COPY FROM"), "{script}");
    assert_eq!(access.read_catalog(), before);
    assert!(access.run("SHOW ACCESS AUDIT").rows().is_empty());
    access.run(&script);
    assert_eq!(access.fixture.connect_pair_as(&access.ann).assert_cube_hit(BY_CITY).column("city"), ["city 1"]);
    assert!(!access.list_readable_columns("sales").contains("note"));
}

#[test]
fn drift_is_reported_and_a_drifted_rule_can_be_dropped() {
    let mut access = AccessRuleFixture::new();
    for (change, expected_text) in [
        ("DROP POLICY $policy ON sales", "has been dropped"),
        ("ALTER POLICY $policy ON sales USING (true)", "has been changed"),
        ("ALTER POLICY $policy ON sales TO $bob", "has been changed"),
        ("ALTER TABLE sales DISABLE ROW LEVEL SECURITY", "row security is off"),
        ("GRANT SELECT (note) ON sales TO PUBLIC", "can read column note"),
        ("DROP OWNED BY $ann; DROP ROLE $ann", "does not exist"),
    ] {
        access.run("CREATE ACCESS RULE a ON CUBE c FOR $ann ROWS (year = 2024 AND area = 'east') HIDE COLUMNS (note)");
        assert_eq!(access.run("SHOW ACCESS RULES").column("drift"), ["NULL"]);
        let policy = access.dba.value("SELECT polname FROM pg_policy WHERE polname LIKE 'cubegate_rule%'");
        access.run(&change.replace("$policy", &policy));
        let listed = access.run("SHOW ACCESS RULES");
        assert!(
            listed.column("state") == ["drifted"] && listed.column("drift")[0].contains(expected_text),
            "{listed:?}"
        );
        access.run("DROP ACCESS RULE a; REVOKE SELECT ON sales FROM PUBLIC");
        assert_eq!(access.dba.value("SELECT count(*) FROM pg_policy"), "0", "{change}");
    }
}

#[test]
fn show_access_gives_columns_filters_sources_and_fingerprints() {
    let mut access = AccessRuleFixture::new();
    access.run("GRANT SELECT ON sales, stores, regions TO $bob");
    let has_same_fingerprint = |access: &mut AccessRuleFixture| {
        access.run("SHOW ACCESS FOR $ann").column("fingerprint")
            == access.run("SHOW ACCESS FOR $bob").column("fingerprint")
    };
    assert!(has_same_fingerprint(&mut access));
    access.run("CREATE ACCESS RULE a ON CUBE c FOR $ann ROWS (tenant = 1) HIDE COLUMNS (note) FORCE");
    let shown = access.run("SHOW ACCESS FOR $ann");
    let sources = access.expand_role_names("column grant to $ann, rule a");
    assert_eq!(
        shown.rows()[0][2..7],
        ["public.sales", "tenant, store, channel, day, amount", "note", "(tenant = 1)", &sources]
    );
    assert_eq!(shown.column("row_filter")[1..], ["NULL", "NULL"]);
    assert_eq!(access.fixture.gateway.connect_as(&access.ann).run("SHOW ACCESS"), shown);
    assert!(access.run("SHOW ACCESS").column("role").contains(&access.bob));
    assert!(!has_same_fingerprint(&mut access));
    access.run("CREATE ACCESS RULE b ON CUBE c FOR $bob ROWS (s.tenant = 1) HIDE COLUMNS (s.note)");
    assert!(has_same_fingerprint(&mut access));
    access.run("CREATE POLICY own ON sales AS RESTRICTIVE USING (channel = current_user)");
    assert!(!has_same_fingerprint(&mut access));
    assert!(access.run("SHOW ACCESS FOR $bob").column("source")[0].contains("policy own"));
}
