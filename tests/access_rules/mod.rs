//! Access rules are enforced for a role on every access path, and are rejected where they could not be enforced.
//! Dropping a rule reverts all of its catalog changes.

mod later_changes;
mod listings;
mod service_accounts;

use crate::harness::{Client, Database, Fixture, Reply, read_env_u64, start_private_server};

/// Store 7 and region 3 are missing, and every key and dimension has NULLs.
const TABLES: &str = "
    CREATE TABLE regions (id int PRIMARY KEY, name text);
    INSERT INTO regions VALUES (0, 'east'), (1, 'west'), (2, NULL);
    CREATE TABLE stores (id int PRIMARY KEY, region int, city varchar(20), phone text);
    INSERT INTO stores SELECT n, nullif(n % 5, 4), 'city ' || nullif(n, 5) FROM generate_series(0, 6) n;
    CREATE TABLE sales (tenant int, store int, channel varchar(10), day date, amount int, note text);
    INSERT INTO sales SELECT nullif(n % 5, 4), nullif(n % 9, 8), (ARRAY['web', 'shop', 'it''s'])[1 + n % 4],
        date '2023-12-01' + n % 61, n % 37, 'n' || n % 2 FROM generate_series(1, 700) n;
    CREATE TABLE entitlements (who name, tenant int);";

const CUBE: &str = "CREATE CUBE c FROM sales s JOIN stores t ON t.id = s.store JOIN regions r ON r.id = t.region
    DIMENSIONS (s.tenant, s.channel, s.day, extract(year FROM s.day)::int AS year, t.city, r.name AS area)
    MEASURES (sum(s.amount))";

const TOTALS: &str = "SELECT tenant, channel, count(*), sum(amount) FROM sales GROUP BY 1, 2 ORDER BY 1, 2";
const BY_CITY: &str = "SELECT city, sum(amount) FROM sales s LEFT JOIN stores t ON t.id = s.store GROUP BY 1";

/// Predicates that become filters.
const FILTER_PREDICATES: [&str; 21] = [
    "channel = 'it''s'",
    "s.channel IN ('web', 'shop')",
    "tenant BETWEEN 1 AND 2",
    "tenant IS NULL",
    "year = 2024",
    "day < '2024-01-10'",
    "tenant = current_setting('app.tenant')::int",
    "tenant IN (SELECT tenant FROM entitlements WHERE who = current_user)",
    "city = 'city 1'",
    "CITY <> 'city 1' /* ) */",
    "t.city NOT IN ('city 1', 'city 2')",
    "city IN ('city 0', 'city 3')",
    "city NOT BETWEEN 'city 1' AND 'city 3'",
    "city IS NULL",
    "city IS NOT NULL",
    "area = 'east'",
    "name <> 'east'",
    "r.name IS NULL",
    "'west' = area",
    "area IN (SELECT who::text FROM entitlements WHERE false)",
    "area = 'east' OR channel = 'web' AND NOT city = 'city 2'",
];

const FORWARDED_PREDICATES: [&str; 7] = [
    "note = 'n1'",
    "city LIKE '%1'",
    "coalesce(area, 'none') <> 'east'",
    "tenant = t.region",
    "city || area IS NULL",
    "CASE WHEN tenant = 1 AND area = 'west' THEN false ELSE amount > 9 END",
    "EXISTS (SELECT FROM entitlements s WHERE s.tenant = t.id OR t.id IS NULL)",
];

/// Everything in the catalog that a rule may change.
const CATALOG_QUERY: &str = "
    SELECT relname || ' ' || relrowsecurity FROM pg_class WHERE relnamespace = 'public'::regnamespace
    UNION ALL SELECT policyname || qual FROM pg_policies
    UNION ALL SELECT relname || unnest(relacl) FROM pg_class WHERE relnamespace = 'public'::regnamespace
    UNION ALL SELECT attname || unnest(attacl) FROM pg_attribute WHERE attrelid >= 16384 ORDER BY 1";

struct AccessRuleFixture {
    /// The superuser, through the gateway.
    dba: Client,
    fixture: Fixture,
    /// May read every table.
    ann: String,
    /// May read nothing.
    bob: String,
}

impl AccessRuleFixture {
    fn new() -> AccessRuleFixture {
        AccessRuleFixture::with_tables(TABLES)
    }

    fn with_tables(tables: &str) -> AccessRuleFixture {
        AccessRuleFixture::from_fixture(Fixture::new(tables))
    }

    fn from_fixture(fixture: Fixture) -> AccessRuleFixture {
        let [ann, bob] = ["ann", "bob"].map(|name| fixture.db.create_role(name, ""));
        let mut access = AccessRuleFixture { dba: fixture.gateway.connect(), fixture, ann, bob };
        access
            .run("GRANT SELECT ON sales, stores, regions, entitlements TO $ann; ALTER ROLE $ann SET app.tenant = '1'");
        access.run("INSERT INTO entitlements VALUES ('$ann', 1), ('$ann', 2), ('$bob', 3)");
        access.run(CUBE);
        access
    }

    fn expand_role_names(&self, sql: &str) -> String {
        sql.replace("$ann", &self.ann).replace("$bob", &self.bob)
    }

    #[track_caller]
    fn run(&mut self, sql: &str) -> Reply {
        let sql = self.expand_role_names(sql);
        self.dba.run(&sql)
    }

    fn read_catalog(&mut self) -> Vec<Vec<String>> {
        self.dba.run(CATALOG_QUERY).rows()
    }

    /// Asserts that a rule for Ann is refused in these words, with a hint, and that nothing has changed.
    #[track_caller]
    fn assert_rule_rejected(&mut self, clauses: &str, expected_text: &str) {
        let before = (self.read_catalog(), self.run("SHOW ACCESS AUDIT").rows());
        let sql = self.expand_role_names(&format!("CREATE ACCESS RULE refused ON CUBE c FOR $ann {clauses}"));
        let error = self.dba.assert_fails(&sql);
        let text = format!("{} {} {}", error.message(), error.get('D'), error.get('H'));
        assert!(
            text.contains(&self.expand_role_names(expected_text)) && !error.get('H').is_empty(),
            "{clauses}: {text}"
        );
        assert_eq!((self.read_catalog(), self.run("SHOW ACCESS AUDIT").rows()), before);
    }

    /// Asserts that under this predicate Ann gets the rows that it selects from the cube's join.
    #[track_caller]
    fn assert_visible_rows(&mut self, predicate: &str, is_filter: bool) {
        self.run(&format!("CREATE ACCESS RULE only_some ON CUBE c FOR $ann ROWS ({predicate})"));
        let mut pair = self.fixture.connect_pair_as(&self.ann);
        let actual = if is_filter { pair.assert_cube_hit(TOTALS) } else { pair.assert_same_reply(TOTALS) };
        if is_filter {
            pair.assert_cube_hit(BY_CITY);
        } else {
            assert!(pair.assert_forwarded(TOTALS).contains("row policy"), "{predicate}");
        }
        self.run("DROP ACCESS RULE only_some");
        let joined = "FROM sales s LEFT JOIN stores t ON t.id = s.store LEFT JOIN regions r ON r.id = t.region,
            LATERAL (SELECT extract(year FROM s.day)::int AS year, r.name AS area) AS named";
        let expected = pair.direct.run(&TOTALS.replace("FROM sales", &format!("{joined} WHERE {predicate}")));
        assert_eq!(actual.rows(), expected.rows(), "{predicate}");
    }

    /// The columns of a table that Ann can read directly.
    fn list_readable_columns(&mut self, table: &str) -> String {
        self.fixture.db.connect_as(&self.ann).value(&format!(
            "SELECT string_agg(attname, ' ' ORDER BY attnum) FROM pg_attribute
             WHERE attrelid = '{table}'::regclass AND attnum > 0 AND has_column_privilege(attrelid, attnum, 'SELECT')"
        ))
    }
}

#[test]
fn a_predicate_means_what_it_does_in_the_cubes_join() {
    let mut access = AccessRuleFixture::new();
    for (predicates, is_filter) in [(&FILTER_PREDICATES[..], true), (&FORWARDED_PREDICATES[..], false)] {
        for predicate in predicates {
            access.assert_visible_rows(predicate, is_filter);
            access.assert_visible_rows(&format!("NOT ({predicate})"), is_filter);
        }
    }
}

#[test]
fn padded_and_enum_dimensions_stay_filters() {
    for ty in ["char(8)", "compass"] {
        let tables = TABLES.replace("name text", &format!("name {ty}"));
        let mut access =
            AccessRuleFixture::with_tables(&format!("CREATE TYPE compass AS ENUM ('west', 'east'); {tables}"));
        for predicate in ["area > 'east'", "area IN ('east', 'west')", "area NOT IN ('east', 'west')", "area IS NULL"] {
            access.assert_visible_rows(predicate, true);
        }
    }
}

#[test]
fn a_rule_limits_deletes_but_not_inserts() {
    let mut access = AccessRuleFixture::new();
    let others = access.run("SELECT count(*) + 1 FROM sales WHERE tenant IS DISTINCT FROM 1").rows();
    access.run("GRANT INSERT, DELETE ON sales TO $ann; CREATE ACCESS RULE a ON CUBE c FOR $ann ROWS (tenant = 1)");
    access.fixture.gateway.connect_as(&access.ann).run("INSERT INTO sales VALUES (2); DELETE FROM sales");
    assert_eq!(access.run("SELECT count(*) FROM sales").rows(), others);
}

#[test]
fn a_rule_times_out_on_a_table_that_stays_locked() {
    let mut access = AccessRuleFixture::new();
    let mut reader = access.fixture.db.connect();
    reader.run("BEGIN; LOCK sales IN ACCESS SHARE MODE");
    access.assert_rule_rejected("ROWS (tenant = 1)", "is using the table");
    reader.run("COMMIT");
    access.assert_visible_rows("tenant = 1", true);
}

#[test]
fn random_combinations_of_predicates_stay_filters() {
    fn generate_predicate(random: &mut fastrand::Rng, depth: u8) -> String {
        match if depth == 0 { 0 } else { random.usize(1..6) } {
            0 => FILTER_PREDICATES[random.usize(..FILTER_PREDICATES.len())].to_owned(),
            1 => format!("NOT ({})", generate_predicate(random, depth - 1)),
            n => format!(
                "({}) {} ({})",
                generate_predicate(random, depth - 1),
                ["AND", "OR"][n % 2],
                generate_predicate(random, depth - 1)
            ),
        }
    }
    let (mut access, mut random) =
        (AccessRuleFixture::new(), fastrand::Rng::with_seed(read_env_u64("CUBEGATE_TEST_SEED", 1)));
    for _ in 0..15 {
        access.assert_visible_rows(&generate_predicate(&mut random, 3), true);
    }
}

#[test]
fn several_rules_all_apply_and_can_be_dropped_in_any_order() {
    let mut access = AccessRuleFixture::new();
    access.run("GRANT SELECT (note, day) ON sales TO $ann WITH GRANT OPTION; GRANT INSERT (note) ON sales TO $ann");
    let (before, mut pair) = (access.read_catalog(), access.fixture.connect_pair_as(&access.ann));
    let rules = [
        "ROWS (area = 'east') HIDE COLUMNS (note, phone)",
        "ROWS (day > '2024-01-01') HIDE COLUMNS (s.note, day)",
        "HIDE COLUMNS (city)",
    ];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        for (number, rule) in rules.iter().enumerate() {
            access.run(&format!("CREATE ACCESS RULE r{number} ON CUBE c FOR $ann {rule}"));
        }
        let both = "SELECT count(*) FROM sales WHERE store IN (0, 5) AND day > '2024-01-01'";
        assert_eq!(pair.assert_cube_hit("SELECT count(*) FROM sales").rows(), access.run(both).rows());
        assert_eq!(pair.assert_same_reply(BY_CITY).error().unwrap().code(), "42501");
        let mut is_active = [true; 3];
        for number in order {
            let readable =
                format!("{} {}", access.list_readable_columns("sales"), access.list_readable_columns("stores"));
            let hidden = ["note", "phone", "day", "city"].map(|column| !readable.contains(column));
            assert_eq!(hidden, [is_active[0] || is_active[1], is_active[0], is_active[1], is_active[2]], "{order:?}");
            pair.assert_cube_hit(TOTALS);
            access.run(&format!("DROP ACCESS RULE r{number} ON CUBE c"));
            is_active[number] = false;
        }
        assert_eq!(access.read_catalog(), before, "{order:?}");
    }
}

#[test]
fn rules_that_together_cover_every_column_leave_the_cube_current() {
    let mut access = AccessRuleFixture::new();
    access.run("GRANT SELECT ON sales TO $bob");
    let segments = access.run("SHOW SEGMENTS");
    for sql in [
        "CREATE ACCESS RULE a ON CUBE c FOR $ann HIDE COLUMNS (note)",
        "CREATE ACCESS RULE b ON CUBE c FOR $bob HIDE COLUMNS (day)",
        "DROP ACCESS RULE a",
        "DROP ACCESS RULE b",
    ] {
        access.run(sql);
        assert_eq!(access.run("SHOW SEGMENTS"), segments, "{sql}");
    }
}

#[test]
fn dropping_a_rule_keeps_what_others_have_changed() {
    let mut access = AccessRuleFixture::new();
    access.run("CREATE ACCESS RULE a ON CUBE c FOR $ann ROWS (tenant = 1) HIDE COLUMNS (note, phone)");
    access.run("CREATE ACCESS RULE b ON CUBE c FOR $ann HIDE COLUMNS (day)");
    access.run("ALTER TABLE sales RENAME note TO remark; DROP ACCESS RULE b");
    assert_eq!(access.list_readable_columns("sales"), "tenant store channel day amount");
    access.run("REVOKE SELECT ON stores FROM $ann; CREATE POLICY web ON sales AS RESTRICTIVE USING (channel = 'web')");
    assert!(access.run("DROP ACCESS RULE a").notices()[0].message().contains("changed by hand"));
    assert_eq!(access.list_readable_columns("stores"), "NULL");
    assert_eq!(access.list_readable_columns("sales"), "tenant store channel day amount remark");
    let actual = access.fixture.connect_pair_as(&access.ann).assert_same_reply("SELECT count(*) FROM sales");
    assert_eq!(actual.rows(), access.run("SELECT count(*) FROM sales WHERE channel = 'web'").rows());
}

#[test]
fn a_rule_narrows_native_policies_and_leaves_them_in_force() {
    let mut access = AccessRuleFixture::new();
    access.run("CREATE POLICY web ON sales USING (channel = 'web')");
    access.assert_rule_rejected("ROWS (tenant = 1) FORCE", "policy web on public.sales is not in force");
    access.run("ALTER TABLE sales ENABLE ROW LEVEL SECURITY; GRANT SELECT ON sales TO $bob");
    let before = access.read_catalog();
    access.run("CREATE ACCESS RULE one ON CUBE c FOR $ann ROWS (tenant = 1)");
    let actual =
        access.fixture.connect_pair_as(&access.ann).assert_cube_hit("SELECT DISTINCT tenant, channel FROM sales");
    assert_eq!(actual.rows(), [["1", "web"]]);
    access.run("DROP ACCESS RULE one");
    assert_eq!(access.read_catalog(), before);
}

#[test]
fn a_rule_that_would_not_hold_is_rolled_back() {
    const ROWS: &str = "ROWS (tenant = 1) FORCE";
    const HIDE: &str = "HIDE COLUMNS (note) FORCE";
    // A member of `pg_read_all_data` would concern the rules of every other test on its server.
    let mut access = AccessRuleFixture::from_fixture(Fixture::on(Database::on(&start_private_server(&[])), TABLES));
    let view = "CREATE VIEW v AS SELECT * FROM sales; CREATE VIEW w AS TABLE v; GRANT SELECT ON w TO $ann";
    let stored = "CREATE MATERIALIZED VIEW v AS SELECT to_json(s), day FROM sales s; GRANT SELECT ON v TO $ann";
    let child = "CREATE TABLE old () INHERITS (sales); GRANT SELECT ON old TO $ann";
    let parent = "CREATE TABLE top (note text); ALTER TABLE sales INHERIT top; GRANT SELECT ON top TO $ann";
    let regrant =
        "GRANT SELECT ON sales TO $bob WITH GRANT OPTION; SET ROLE $bob; GRANT SELECT ON sales TO $ann; RESET ROLE";
    let owner = "ALTER TABLE sales OWNER TO $bob; GRANT $bob TO $ann";
    #[rustfmt::skip]
    let cases: [(&str, &[&str], &str, &str); 12] = [
        ("GRANT SELECT ON sales TO PUBLIC", &[HIDE], "through a grant to PUBLIC", "REVOKE SELECT ON sales FROM PUBLIC"),
        ("GRANT SELECT ON sales TO $bob; GRANT $bob TO $ann", &[HIDE], "through a grant to $bob", "REVOKE $bob FROM $ann"),
        (regrant, &[HIDE], "as $bob, who made it", "REVOKE SELECT ON sales FROM $bob CASCADE"),
        ("GRANT pg_read_all_data TO $ann", &[HIDE], "pg_read_all_data", "REVOKE pg_read_all_data FROM $ann"),
        ("ALTER ROLE $ann BYPASSRLS", &[ROWS], "NOBYPASSRLS", "ALTER ROLE $ann NOBYPASSRLS"),
        ("ALTER ROLE $ann SUPERUSER", &[ROWS, HIDE], "is a superuser", "ALTER ROLE $ann NOSUPERUSER"),
        (owner, &[ROWS, HIDE], "rights of the owner", "ALTER TABLE sales OWNER TO CURRENT_USER; REVOKE $bob FROM $ann"),
        (view, &[ROWS, HIDE], "through view public.w", "DROP VIEW v CASCADE"),
        (stored, &[ROWS, HIDE], "through view public.v", "DROP MATERIALIZED VIEW v"),
        (child, &[ROWS, HIDE], "public.old", "DROP TABLE old"),
        (parent, &[ROWS, HIDE], "public.top", "ALTER TABLE sales NO INHERIT top"),
        ("ALTER TABLE regions ENABLE ROW LEVEL SECURITY", &["ROWS (area IS NULL)"], "public.regions has row security", "SELECT"),
    ];
    for (setup, rules, expected_text, undo) in cases {
        access.run(setup);
        rules.iter().for_each(|rule| access.assert_rule_rejected(rule, expected_text));
        access.run(undo);
    }
    access.assert_rule_rejected("ROWS (city = 'city 1') HIDE COLUMNS (city)", "reads column city of public.stores");
    access.assert_rule_rejected("ROWS (tenant IN (SELECT max(tenant) FROM sales))", "subquery on public.sales itself");
    access.run("CREATE VIEW harmless AS SELECT day FROM sales; GRANT SELECT ON harmless TO $ann");
    access.run("CREATE ACCESS RULE a ON CUBE c FOR $ann HIDE COLUMNS (note); DROP VIEW harmless");
    access.run("CREATE ACCESS RULE b ON CUBE c FOR $ann ROWS (city = 'city 1')");
    access.assert_rule_rejected("HIDE COLUMNS (t.id)", "reads column id of public.stores");
}

#[test]
fn a_readable_partition_is_refused_and_a_partitioned_table_is_filtered() {
    let partitioned = "note text) PARTITION BY LIST (tenant);
        CREATE TABLE one PARTITION OF sales FOR VALUES IN (1); CREATE TABLE rest PARTITION OF sales DEFAULT;";
    let mut access = AccessRuleFixture::with_tables(&TABLES.replace("note text);", partitioned));
    access.assert_visible_rows("area = 'west' OR tenant = 2", true);
    access.run("GRANT SELECT (amount) ON rest TO $ann");
    access.assert_rule_rejected("ROWS (tenant = 1) FORCE", "Revoke SELECT on public.rest");
}

#[test]
fn side_effects_on_other_roles_need_force() {
    let mut access = AccessRuleFixture::new();
    access.run("GRANT INSERT ON sales TO $bob");
    access.assert_rule_rejected("ROWS (tenant = 1)", "breaks COPY FROM for $bob");
    access.run("GRANT SELECT ON sales TO $bob");
    access.assert_rule_rejected("ROWS (tenant = 1)", "breaks pg_dump for $bob");
    access.run("GRANT $bob TO $ann");
    access.assert_rule_rejected("ROWS (tenant = 1)", "can SET ROLE to $bob");
    let forced = access.run("CREATE ACCESS RULE one ON CUBE c FOR $ann ROWS (tenant = 1) FORCE");
    assert_eq!(forced.notices().len(), 3);
    let listed = access.run("SHOW ACCESS RULES");
    assert!(listed.column("state") == ["in force"] && listed.column("accepted")[0].contains("SET ROLE"));
    assert_eq!(access.fixture.connect_pair_as(&access.bob).assert_cube_hit(TOTALS).rows(), access.run(TOTALS).rows());
}

#[test]
fn a_rule_on_a_group_applies_to_its_members() {
    let mut access = AccessRuleFixture::new();
    access.run("GRANT $ann TO $bob; GRANT SELECT (note) ON sales TO $bob");
    access.assert_rule_rejected("HIDE COLUMNS (note)", "role $bob, a member of $ann, can read column note");
    access.run("CREATE ACCESS RULE one ON CUBE c FOR $ann ROWS (tenant = 1) HIDE COLUMNS (tenant)");
    let mut pair = access.fixture.connect_pair_as(&access.bob);
    let expected = access.run("SELECT count(*) FROM sales WHERE tenant = 1");
    assert_eq!(pair.assert_cube_hit("SELECT count(*) FROM sales").rows(), expected.rows());
    assert_eq!(pair.assert_same_reply(TOTALS).error().unwrap().code(), "42501");
}

#[test]
fn invalid_rules_report_their_cause() {
    let mut access = AccessRuleFixture::new();
    for (clauses, expected_text) in [
        ("", "Expected ROWS"),
        ("ROWS (true; DROP TABLE sales)", "syntax error"),
        ("ROWS (true) OR (true)", "syntax error"),
        ("ROWS (country = 'x')", "column \"country\" does not exist"),
        ("ROWS (id = 1)", "ambiguous"),
        ("ROWS (tenant)", "boolean"),
        (&format!("ROWS ({}true)", "NOT ".repeat(1000)), "nested too deeply"),
        ("HIDE COLUMNS (id)", "ambiguous"),
        ("HIDE COLUMNS (salary)", "does not exist"),
        ("HIDE COLUMNS (year)", "is computed"),
    ] {
        access.assert_rule_rejected(clauses, expected_text);
    }
    assert_eq!(access.dba.assert_fails("CREATE ACCESS RULE a ON CUBE c FOR nobody ROWS (true)").code(), "42704");
    assert_eq!(access.dba.assert_fails("DROP ACCESS RULE a").code(), "42704");
    assert_eq!(access.run("DROP ACCESS RULE IF EXISTS a").notices().len(), 1);
    access.run("CREATE ACCESS RULE refused ON CUBE c FOR $ann ROWS (true)");
    access.assert_rule_rejected("ROWS (true)", "already exists");
    access.run("BEGIN");
    assert_eq!(access.dba.assert_fails("DROP ACCESS RULE refused").code(), "25001");
}

#[test]
fn names_and_constants_stay_text() {
    const QUOTED_NAME: &str = r#""it's ""é""; \ --""#;
    let fixture = Fixture::new(&format!(
        "CREATE SCHEMA {QUOTED_NAME}; CREATE DOMAIN label AS text NOT NULL;
         CREATE TABLE {QUOTED_NAME}.{QUOTED_NAME} AS SELECT n AS {QUOTED_NAME}, n AS \"end\", date '2024-01-01' + n * 20 AS day FROM generate_series(1, 4) n;
         CREATE TABLE l (k int PRIMARY KEY, label label); INSERT INTO l VALUES (1, '\\''); --é'), (2, 'b'), (3, 'c')"
    ));
    let role = format!("\"O'Neil \"\"{}\"", fixture.db.database);
    let mut dba = fixture.gateway.connect();
    dba.run(&format!(
        "CREATE ROLE {role}; GRANT USAGE ON SCHEMA {QUOTED_NAME} TO {role}; GRANT SELECT ON {QUOTED_NAME}.{QUOTED_NAME}, l TO {role}"
    ));
    dba.run(&format!(
        "CREATE CUBE {QUOTED_NAME} FROM {QUOTED_NAME}.{QUOTED_NAME} JOIN l ON k = \"end\" DIMENSIONS (label, day)"
    ));
    dba.run("SET DateStyle = 'SQL, DMY'; SET quote_all_identifiers = on");
    dba.run(&format!(
        "create access rule {QUOTED_NAME} on cube {QUOTED_NAME} for role {role} hide columns ({QUOTED_NAME})
         rows (label = '\\''); --é' OR label IS NULL -- orphans\r\n OR day = '10/02/2024');"
    ));
    assert_eq!(dba.run("SHOW ACCESS RULES").column("state"), ["in force"]);
    let mut pair = fixture.connect_pair();
    pair.run_on_both(&format!("SET ROLE {role}"));
    assert_eq!(
        pair.assert_same_reply(&format!("SELECT \"end\" FROM {QUOTED_NAME}.{QUOTED_NAME} ORDER BY 1")).column("end"),
        ["1", "2", "4"]
    );
    assert!(
        pair.assert_same_reply(&format!("SELECT {QUOTED_NAME} FROM {QUOTED_NAME}.{QUOTED_NAME}")).error().is_some()
    );
    dba.run(&format!("DROP ACCESS RULE {QUOTED_NAME}"));
    assert_eq!(dba.value("SHOW DateStyle"), "SQL, DMY");
}

#[test]
fn a_rule_outlives_its_cube_and_the_gateway() {
    let mut access = AccessRuleFixture::new();
    let before = access.read_catalog();
    access.run("CREATE ACCESS RULE a ON CUBE c FOR $ann ROWS (area = 'east') HIDE COLUMNS (note)");
    let restricted = access.fixture.connect_pair_as(&access.ann).assert_cube_hit(TOTALS);
    assert!(access.run("DROP CUBE c").notices()[0].message().contains("stays in force"));
    access.fixture.gateway.restart();
    access.dba = access.fixture.gateway.connect();
    assert_eq!(access.fixture.connect_pair_as(&access.ann).assert_same_reply(TOTALS), restricted);
    assert_eq!(access.run("SHOW ACCESS RULES").column("state"), ["in force"]);
    access.run("DROP ACCESS RULE a ON CUBE c");
    assert_eq!(access.read_catalog(), before);
}
