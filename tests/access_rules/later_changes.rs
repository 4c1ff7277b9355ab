//! A rule fails closed under what the owner grants or adds after it, and is then applied again.

use super::{AccessRuleFixture, TABLES, TOTALS};
use crate::harness::{Client, Database, Fixture, start_private_server, wait_until};

const BY_NOTE: &str = "SELECT note, count(*) FROM sales GROUP BY 1";

impl AccessRuleFixture {
    /// No rule is applied again until the returned session is dropped.
    fn block_rule_reapply(&self) -> Client {
        let mut lock_session = self.fixture.db.connect();
        lock_session.run("BEGIN; LOCK cubegate.access_rule");
        lock_session
    }

    #[track_caller]
    fn wait_until_in_force(&mut self) {
        wait_until("the rules are in force", || {
            self.run("SHOW ACCESS RULES").column("state").iter().all(|it| it == "in force")
        });
    }
}

fn create_partitioned() -> AccessRuleFixture {
    let partitioned = "note text) PARTITION BY LIST (tenant);
        CREATE TABLE one PARTITION OF sales FOR VALUES IN (1); CREATE TABLE rest PARTITION OF sales FOR VALUES IN (0, 2, 3, NULL);";
    AccessRuleFixture::with_tables(&TABLES.replace("note text);", partitioned))
}

#[test]
fn a_permissive_policy_that_the_owner_adds_takes_effect() {
    let mut access = AccessRuleFixture::new();
    access.run("CREATE ACCESS RULE a ON CUBE c FOR $ann ROWS (tenant = 1); GRANT SELECT ON sales TO $bob");
    let (mut bob, channels) = (access.fixture.connect_pair_as(&access.bob), "SELECT DISTINCT channel FROM sales");
    bob.warm_up(channels);
    assert_eq!(bob.assert_cube_hit(channels).rows().len(), 4);
    access.run("CREATE POLICY own ON sales TO $bob USING (channel = 'web')");
    assert_eq!(bob.assert_cube_hit(channels).rows(), [["web"]]);
    assert!(access.run("SHOW ACCESS FOR $bob").column("row_filter")[0].contains("web"));
    assert!(access.fixture.connect_pair_as(&access.ann).assert_same_reply(channels).rows().is_empty());
    access.run("DROP ACCESS RULE a");
    assert_eq!(bob.assert_cube_hit(channels).rows(), [["web"]]);
}

#[test]
fn a_routine_grant_blocks_the_table_until_the_column_is_hidden_again() {
    let mut access = AccessRuleFixture::new();
    let before = access.read_catalog();
    access.run("CREATE ACCESS RULE a ON CUBE c FOR $ann HIDE COLUMNS (note, channel)");
    let (mut ann, total) = (access.fixture.connect_pair_as(&access.ann), "SELECT sum(amount) FROM sales");
    ann.warm_up(total);
    for grant in ["SELECT ON ALL TABLES IN SCHEMA public", "SELECT (note, channel) ON sales"] {
        let lock_session = access.block_rule_reapply();
        access.run(&format!("GRANT {grant} TO $ann"));
        for sql in [BY_NOTE, TOTALS, total] {
            assert!(ann.assert_same_reply(sql).error().unwrap().message().contains("access rule"), "{grant}: {sql}");
        }
        drop(lock_session);
        access.wait_until_in_force();
        assert_eq!(ann.assert_same_reply(BY_NOTE).error().unwrap().code(), "42501");
        ann.assert_cube_hit(total);
    }
    assert_eq!(access.run("SHOW ACCESS AUDIT").column("action"), ["reapply", "reapply", "create"]);
    access.run("DROP ACCESS RULE a; REVOKE SELECT ON sales FROM $ann; GRANT SELECT ON sales TO $ann");
    assert_eq!(access.read_catalog(), before);
}

#[test]
fn a_grant_that_others_share_keeps_the_table_blocked_for_the_rules_role_alone() {
    let mut access = AccessRuleFixture::new();
    access.run("CREATE ACCESS RULE a ON CUBE c FOR $ann HIDE COLUMNS (note); GRANT SELECT ON sales TO PUBLIC");
    assert!(access.fixture.connect_pair_as(&access.ann).assert_same_reply(BY_NOTE).error().is_some());
    access.fixture.connect_pair_as(&access.bob).assert_cube_hit(TOTALS);
    assert!(access.run("SHOW ACCESS RULES").column("drift")[0].contains("grant to PUBLIC"));
}

#[test]
fn force_exempts_only_the_members_that_could_read_more_at_the_time() {
    let mut access = AccessRuleFixture::new();
    let carol = access.fixture.db.create_role("carol", &access.expand_role_names("IN ROLE $ann"));
    access.run("GRANT $ann TO $bob; GRANT SELECT ON sales TO $bob");
    access.run("CREATE ACCESS RULE a ON CUBE c FOR $ann HIDE COLUMNS (note) FORCE");
    access.run(&format!("GRANT SELECT ON sales TO {carol}"));
    assert_eq!(access.fixture.connect_pair_as(&access.bob).assert_same_reply(BY_NOTE).error(), None);
    assert!(access.fixture.connect_pair_as(&carol).assert_same_reply(BY_NOTE).error().is_some());
    assert!(access.run("SHOW ACCESS RULES").column("drift")[0].contains(&carol));
}

#[test]
fn a_renamed_hidden_column_stays_hidden_after_a_grant() {
    let mut access = AccessRuleFixture::new();
    access.run("CREATE ACCESS RULE a ON CUBE c FOR $ann HIDE COLUMNS (note, day)");
    access.run("ALTER TABLE sales RENAME note TO remark; GRANT SELECT ON sales TO $ann");
    wait_until("the grant is taken back", || !access.list_readable_columns("sales").contains("day"));
    assert_eq!(access.list_readable_columns("sales"), "tenant store channel amount");
}

#[test]
fn partitions_and_views_do_not_expose_what_a_rule_hides() {
    let mut access = create_partitioned();
    access.run("CREATE VIEW everything AS TABLE sales");
    access.run("CREATE ACCESS RULE a ON CUBE c FOR $ann ROWS (tenant = 1)");
    access.run("CREATE ACCESS RULE b ON CUBE c FOR $bob HIDE COLUMNS (note) FORCE");
    access.run("CREATE TABLE added PARTITION OF sales FOR VALUES IN (9); INSERT INTO sales VALUES (9)");
    access.wait_until_in_force();
    let lock_session = access.block_rule_reapply();
    access.run("GRANT SELECT ON ALL TABLES IN SCHEMA public TO $ann, $bob");
    let mut sessions = [&access.ann, &access.bob].map(|role| access.fixture.db.connect_as(role));
    for session in &mut sessions {
        for table in ["rest", "added"] {
            assert!(session.assert_fails(&format!("SELECT note FROM {table}")).message().contains("access rule"));
        }
    }
    drop(lock_session);
    access.wait_until_in_force();
    for session in &mut sessions {
        assert_eq!(session.assert_fails("SELECT note FROM everything").code(), "42501");
    }
    assert_eq!(
        access.fixture.connect_pair_as(&access.ann).wait_for_cube_hit("SELECT DISTINCT tenant FROM sales").rows(),
        [["1"]]
    );
    access.run("DROP ACCESS RULE a; DROP ACCESS RULE b");
    assert_eq!(access.dba.value("SELECT count(*) FROM pg_class WHERE relrowsecurity AND relname !~ '^cubegate_'"), "0");
}

#[test]
fn row_security_that_a_lookup_gains_does_not_turn_its_rows_into_orphans() {
    let mut access = AccessRuleFixture::new();
    access.run("CREATE ACCESS RULE a ON CUBE c FOR $ann ROWS (city IS NULL) HIDE COLUMNS (phone)");
    let mut ann = access.fixture.connect_pair_as(&access.ann);
    ann.assert_cube_hit(TOTALS);
    access.run("ALTER TABLE stores ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON stores USING (id = 0)");
    assert!(ann.assert_same_reply(TOTALS).error().unwrap().message().contains("access rule"));
}

#[test]
fn hiding_a_column_needs_force_where_it_would_break_a_load() {
    let mut access = create_partitioned();
    access.run("GRANT INSERT ON rest TO $bob");
    access.assert_rule_rejected("HIDE COLUMNS (note)", "public.rest breaks COPY FROM for $bob");
    access.run("REVOKE INSERT ON rest FROM $bob; GRANT SELECT ON sales TO $bob");
    let notices = access.run("CREATE ACCESS RULE a ON CUBE c FOR $ann HIDE COLUMNS (note)").notices();
    assert!(notices[0].message().contains("breaks pg_dump"), "{notices:?}");
}

#[test]
fn a_policy_that_reads_the_clock_through_a_view_is_evaluated_for_each_query() {
    let mut access = AccessRuleFixture::from_fixture(Fixture::on(Database::on(&start_private_server(&[])), TABLES));
    access.run(
        "CREATE TABLE leases (channel varchar(10), valid_until timestamptz);
         CREATE VIEW leased AS SELECT channel FROM leases WHERE valid_until > now(); GRANT SELECT ON leased TO $ann;
         ALTER TABLE sales ENABLE ROW LEVEL SECURITY;
         CREATE POLICY leased ON sales USING (channel IN (SELECT channel FROM leased))",
    );
    let (mut ann, sql) = (access.fixture.connect_pair_as(&access.ann), "SELECT count(*) FROM sales");
    ann.warm_up(sql);
    ann.disable_pushdown();
    access.run("INSERT INTO leases VALUES ('web', now() + interval '400 ms')");
    while ann.direct.value(sql) != "0" {
        ann.gateway.run(sql);
    }
    assert_eq!(ann.assert_same_reply(sql).rows(), [["0"]]);
}

#[test]
fn a_table_that_is_swapped_by_rename_does_not_lift_the_filter() {
    let mut access = AccessRuleFixture::new();
    access.run("CREATE ACCESS RULE a ON CUBE c FOR $ann ROWS (city = 'city 1')");
    let mut ann = access.fixture.connect_pair_as(&access.ann);
    let expected = ann.assert_cube_hit(TOTALS).rows();
    let swap =
        "CREATE TABLE copy (LIKE $table INCLUDING ALL); INSERT INTO copy TABLE $table; GRANT SELECT ON copy TO $ann;
        DROP TABLE $table CASCADE; ALTER TABLE copy RENAME TO $table";
    let lock_session = access.block_rule_reapply();
    access.run(&swap.replace("$table", "stores"));
    assert!(ann.assert_same_reply(TOTALS).error().unwrap().message().contains("access rule"));
    drop(lock_session);
    access.wait_until_in_force();
    assert_eq!(ann.wait_for_cube_hit(TOTALS).rows(), expected);
    access.run(&swap.replace("$table", "sales"));
    access.wait_until_in_force();
    assert_eq!(ann.wait_for_cube_hit(TOTALS).rows(), expected);
}

#[test]
fn hidden_rows_cannot_be_changed_through_a_partition_or_a_view() {
    let mut access = create_partitioned();
    access.run("CREATE VIEW everything AS TABLE sales; CREATE ACCESS RULE a ON CUBE c FOR $ann ROWS (tenant = 1)");
    access.run("GRANT ALL ON ALL TABLES IN SCHEMA public TO $ann");
    let mut ann = access.fixture.db.connect_as(&access.ann);
    ann.assert_fails("DELETE FROM rest");
    ann.assert_fails("UPDATE rest SET amount = 0");
    ann.run("INSERT INTO rest VALUES (0)");
    wait_until("the grants are revoked", || {
        ann.value("SELECT has_table_privilege('everything', 'UPDATE, DELETE')") == "f"
    });
}

#[test]
fn a_rule_whose_role_was_renamed_takes_its_guards_with_it() {
    let mut access = AccessRuleFixture::new();
    access.run("CREATE ACCESS RULE a ON CUBE c FOR $ann HIDE COLUMNS (note)");
    access.run("CREATE ACCESS RULE b ON CUBE c FOR $bob HIDE COLUMNS (note)");
    access.run("ALTER ROLE $ann RENAME TO $ann_renamed; DROP ACCESS RULE a; GRANT SELECT ON sales TO PUBLIC");
    assert_eq!(
        access.fixture.connect_pair_as(&access.expand_role_names("$ann_renamed")).assert_same_reply(BY_NOTE).error(),
        None
    );
    assert!(access.fixture.connect_pair_as(&access.bob).assert_same_reply(BY_NOTE).error().is_some());
}
