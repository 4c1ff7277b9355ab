//! A role gets through the gateway exactly what it gets directly, with the result cache on.

use crate::harness::{Batch, Database, Fixture, RowOrder, SessionPair, read_env_u64, start_private_server};

const TABLES: &str = "
    CREATE TABLE regions (id int PRIMARY KEY, name text);
    INSERT INTO regions VALUES (0, 'east'), (1, 'west'), (2, 'secret');
    CREATE TABLE stores (id int PRIMARY KEY, region int, city varchar(20));
    INSERT INTO stores SELECT n, n % 4, 'city ' || n FROM generate_series(0, 6) n;
    CREATE TABLE sales (tenant int, owner text, store int, channel varchar(10), amount int, note text);
    INSERT INTO sales SELECT nullif(n % 5, 4), 'nobody', n % 8, (ARRAY['web', 'shop', 'hidden'])[1 + n % 3], n % 37, 'n' || n % 2
        FROM generate_series(1, 600) n;
    CREATE TABLE entitlements (who name, tenant int);
    GRANT SELECT ON ALL TABLES IN SCHEMA public TO PUBLIC;
    GRANT CREATE ON SCHEMA public TO PUBLIC;";

const CUBE: &str = "CREATE CUBE c FROM sales s JOIN stores t ON t.id = s.store JOIN regions r ON r.id = t.region
    DIMENSIONS (s.tenant, s.owner, s.store, s.channel, t.city, r.name) MEASURES (sum(s.amount))";

const TOTALS: &str = "SELECT channel, count(*), sum(amount) FROM sales GROUP BY 1";

const QUERIES: [&str; 6] = [
    TOTALS,
    "SELECT count(*) FROM sales",
    "SELECT upper(channel), avg(amount) FROM sales WHERE tenant < 3 GROUP BY 1",
    "SELECT city, sum(amount) FROM sales s JOIN stores t ON t.id = s.store GROUP BY 1",
    "SELECT city, count(*) FROM sales s LEFT JOIN stores t ON t.id = s.store GROUP BY 1",
    "SELECT r.name, count(*) FROM sales s JOIN stores t ON t.id = s.store JOIN regions r ON r.id = t.region GROUP BY 1",
];

/// Policies on `sales` that become filters.
const FILTER_POLICIES: [&str; 12] = [
    "channel = 'web'",
    "channel IN ('web', 'shop') AND tenant IS NOT NULL",
    "NOT (tenant BETWEEN 1 AND 2)",
    "owner = current_user",
    "tenant = current_setting('app.tenant')::int",
    "tenant::text = (SELECT current_setting('app.tenant'))",
    "channel = ANY (string_to_array(current_setting('app.channels'), ','))",
    "tenant IN (SELECT tenant FROM entitlements WHERE who = current_user)",
    "EXISTS (SELECT FROM entitlements e WHERE e.who = current_user AND e.tenant = sales.tenant)",
    "store IN (SELECT id FROM stores WHERE city <> 'city 1') OR current_user = 'nobody'",
    "NOT EXISTS (SELECT FROM stores t WHERE t.id = store AND t.region IN (SELECT id FROM regions WHERE name = 'secret'))",
    "true",
];

const FORWARDED_POLICIES: [&str; 3] = ["note = 'n1'", "channel LIKE 'w%'", "tenant = store"];

struct AccessFixture {
    fixture: Fixture,
    ann: String,
    bob: String,
    /// Ann inherits from it.
    team: String,
}

impl AccessFixture {
    fn new() -> AccessFixture {
        AccessFixture::from_database(Database::on_shared_server())
    }

    /// On a shared server, other tests' commits would keep the gateway from reusing what it has learnt.
    fn on_private_server() -> AccessFixture {
        AccessFixture::from_database(Database::on(&start_private_server(&[])))
    }

    fn from_database(db: Database) -> AccessFixture {
        let fixture = Fixture::on(db, TABLES);
        let [ann, bob, team] = ["ann", "bob", "team"].map(|name| fixture.db.create_role(name, ""));
        fixture.db.connect().run(&format!(
            "GRANT {team} TO {ann}; UPDATE sales SET owner = '{ann}' WHERE amount < 9;
             INSERT INTO entitlements VALUES ('{ann}', 1), ('{ann}', 2), ('{bob}', NULL), ('{team}', 3)"
        ));
        fixture.gateway.connect().run(CUBE);
        AccessFixture { fixture, ann, bob, team }
    }

    #[track_caller]
    fn run_direct(&self, sql: &str) {
        self.fixture.db.connect().run(sql);
    }

    #[track_caller]
    fn replace_policy(&self, using: &str) {
        self.run_direct(&format!(
            "ALTER TABLE sales ENABLE ROW LEVEL SECURITY; DROP POLICY IF EXISTS p ON sales; CREATE POLICY p ON sales USING ({using})"
        ));
    }

    fn connect_pair_as(&self, role: &str) -> SessionPair {
        let mut pair = self.fixture.connect_pair_as(role);
        pair.run_on_both("SET app.tenant = '1'; SET app.channels = 'web,fax'");
        pair
    }
}

#[test]
fn policies_become_filters_or_forward() {
    let access = AccessFixture::new();
    let mut sessions = [&access.ann, &access.bob].map(|role| access.connect_pair_as(role));
    for policy in FILTER_POLICIES {
        access.replace_policy(policy);
        for pair in &mut sessions {
            QUERIES.iter().for_each(|sql| drop(pair.assert_cube_hit(sql)));
        }
    }
    for policy in FORWARDED_POLICIES {
        access.replace_policy(policy);
        assert!(sessions[0].assert_forwarded(TOTALS).contains("row policy"), "{policy}");
    }
}

#[test]
fn a_policy_on_a_lookup_removes_rows_of_an_inner_join_and_null_extends_those_of_a_left_join() {
    let access = AccessFixture::new();
    access
        .run_direct("ALTER TABLE stores ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON stores USING (city < 'city 3')");
    let mut pair = access.connect_pair_as(&access.ann);
    QUERIES.iter().for_each(|sql| drop(pair.assert_cube_hit(sql)));
    access.replace_policy("store IN (SELECT id FROM stores)");
    QUERIES.iter().for_each(|sql| drop(pair.assert_cube_hit(sql)));
}

#[test]
fn a_change_of_access_applies_to_the_next_query() {
    let access = AccessFixture::on_private_server();
    let (ann, team) = (&access.ann, &access.team);
    access.run_direct(&format!("REVOKE SELECT ON sales FROM PUBLIC; GRANT SELECT ON sales TO {team}"));
    access.replace_policy(FILTER_POLICIES[7]);
    let mut pair = access.connect_pair_as(ann);
    for (change, undo) in [
        ("DELETE FROM entitlements WHERE tenant = 2".to_owned(), String::new()),
        (format!("REVOKE {team} FROM {ann}"), format!("GRANT {team} TO {ann}")),
        ("REVOKE SELECT ON entitlements FROM PUBLIC".to_owned(), "GRANT SELECT ON entitlements TO PUBLIC".to_owned()),
        (
            "ALTER TABLE entitlements ENABLE ROW LEVEL SECURITY".to_owned(),
            "ALTER TABLE entitlements DISABLE ROW LEVEL SECURITY".to_owned(),
        ),
        ("ALTER POLICY p ON sales USING (channel = 'web')".to_owned(), String::new()),
    ] {
        pair.warm_up(TOTALS);
        let before = pair.assert_same_reply(TOTALS);
        access.run_direct(&change);
        assert_ne!(pair.assert_same_reply(TOTALS), before, "{change}");
        access.run_direct(&undo);
    }
    pair.assert_cube_hit(TOTALS);
}

#[test]
fn cached_rows_follow_the_role_and_its_settings() {
    let access = AccessFixture::on_private_server();
    access.replace_policy(&format!("{} OR {}", FILTER_POLICIES[4], FILTER_POLICIES[7]));
    let mut pair = access.connect_pair_as(&access.ann);
    pair.disable_pushdown();
    pair.warm_up(TOTALS);
    for change in [format!("SET ROLE {}", access.team), "SET app.tenant = '0'".into(), "RESET ROLE".into()] {
        let before = pair.assert_same_reply(TOTALS);
        pair.run_on_both(&change);
        assert_ne!(pair.assert_same_reply(TOTALS), before, "{change}");
    }
}

#[test]
fn random_changes_of_a_session_apply_to_the_next_query_however_they_are_sent() {
    let access = AccessFixture::on_private_server();
    access.replace_policy(&format!("{} OR {}", FILTER_POLICIES[4], FILTER_POLICIES[7]));
    let mut pair = access.connect_pair_as(&access.ann);
    pair.warm_up(TOTALS);
    let hits = || {
        let minutes = access.fixture.gateway.connect().run("SHOW QUERY STATISTICS").column("hits");
        minutes.iter().map(|count| count.parse::<u32>().unwrap()).sum::<u32>()
    };
    let before = hits();
    let mut random = fastrand::Rng::with_seed(read_env_u64("CUBEGATE_TEST_SEED", 1));
    let statement = |random: &mut fastrand::Rng| match (random.usize(..16), random.usize(..4)) {
        (0 | 1, tenant) => format!("SET app.tenant = '{tenant}'"),
        (2, tenant) => format!("SET LOCAL app.tenant = '{tenant}'"),
        (3, tenant) => format!("SELECT set_config('app.tenant', '{tenant}', {})", random.bool()),
        (4, scope) => format!("SET {} ROLE {}", ["LOCAL", "SESSION"][scope % 2], access.team),
        (5, _) => "RESET ROLE".to_owned(),
        (6, step) => ["BEGIN", "BEGIN", "SAVEPOINT s", "ROLLBACK TO s"][step].to_owned(),
        (7, end) => ["COMMIT", "ROLLBACK"][end % 2].to_owned(),
        (_, query) => {
            [QUERIES[1], "SELECT channel, sum(amount) FROM sales GROUP BY 1 ORDER BY 1"][query % 2].to_owned()
        }
    };
    for _ in 0..600 {
        let statements: Vec<_> = (0..random.usize(1..=4)).map(|_| statement(&mut random)).collect();
        let unnamed = |batch: Batch, sql: &String| batch.parse("", sql, &[]).bind("", "", &[], &[]).execute("", 0);
        let (send_mode, batch) = match random.usize(..3) {
            0 => ("in one Query", Batch::new().query(statements.join("; "))),
            1 => ("in a Query each", statements.iter().fold(Batch::new(), Batch::query)),
            _ => ("in one pipeline", statements.iter().fold(Batch::new(), unnamed).sync()),
        };
        pair.assert_same_batch_reply(&format!("{statements:?} {send_mode}"), &batch, RowOrder::Fixed);
    }
    assert!(hits() > before + 200, "only {} hits", hits() - before);
}

#[test]
fn a_policy_that_reads_the_search_path_through_a_view_is_forwarded() {
    let access = AccessFixture::new();
    access.run_direct(
        "CREATE VIEW barred AS SELECT 1 AS tenant WHERE current_schema() = 'public'; GRANT SELECT ON barred TO PUBLIC",
    );
    access.replace_policy("tenant NOT IN (SELECT tenant FROM barred)");
    assert!(access.connect_pair_as(&access.ann).assert_forwarded(TOTALS).contains("search_path"));
}

#[test]
fn replies_to_a_clients_own_statement_are_not_taken_for_those_of_a_check() {
    let access = AccessFixture::new();
    let ann = || access.fixture.gateway.connect_as(&access.ann);
    // The COPY fails before it has read the Sync, which then gets a reply after all.
    let mut client = ann();
    client.run("CREATE TEMP TABLE t (n int)");
    client.send(&Batch::new().query("COPY t FROM STDIN"));
    client.read_until(b'G');
    let failing = Batch::new().message(b'd', &[b"x\n"]).sync().message(b'c', &[]).query("SELECT 1 / 0");
    let spoofed_check =
        failing.parse("", "SELECT 'x', true FROM pg_sleep(1)", &[]).bind("", "", &[], &[]).execute("", 0).sync();
    client.send(&spoofed_check.query("DROP CUBE c").message(b'X', &[]));
    client.read_to_end();

    // The server drops what follows a malformed Flush, up to a Sync.
    let mut client = ann();
    client.send(&Batch::new().parse("", "SELECT 1", &[]).message(b'H', &[b"x"]).flush());
    client.read_until(b'E');
    client.send(&Batch::new().query("DROP CUBE c").sync());
    assert!(client.read_until(b'Z').error().is_none());
    assert_eq!(client.value("SELECT 2"), "2");
    assert_eq!(ann().run("SHOW CUBES").column("name"), ["c"]);
}

#[test]
fn a_name_that_resolves_differently_during_the_check_grants_no_access() {
    let access = AccessFixture::new();
    let mut pair = access.connect_pair_as(&access.ann);
    pair.run_on_both(
        "CREATE TEMP TABLE sales (channel varchar(10), amount int);
         CREATE FUNCTION pg_temp.flip() RETURNS text IMMUTABLE LANGUAGE plpgsql
             AS $$BEGIN PERFORM set_config('search_path', 'public, pg_temp', true); RETURN 'x'; END$$;
         CREATE TEMP VIEW v AS SELECT pg_temp.flip() AS c",
    );
    let sql = "SELECT channel, sum(amount) FROM sales WHERE channel NOT IN (SELECT c FROM v) GROUP BY 1";
    for change in ["REVOKE SELECT ON sales FROM PUBLIC", "GRANT SELECT (channel) ON sales TO PUBLIC"] {
        access.run_direct(change);
        assert_eq!(pair.gateway.run(sql).rows(), pair.direct.run(sql).rows());
        assert!(pair.gateway.explain(sql).contains("may not read"), "{change}");
    }
}

#[test]
fn a_clients_own_names_change_nothing() {
    let access = AccessFixture::new();
    access.replace_policy(FILTER_POLICIES[7]);
    let mut pair = access.connect_pair_as(&access.ann);
    access.run_direct(
        "CREATE FUNCTION row_security_active(oid) RETURNS bool LANGUAGE sql AS 'SELECT false';
         CREATE FUNCTION has_column_privilege(oid, int2, text) RETURNS bool LANGUAGE sql AS 'SELECT true'",
    );
    pair.run_on_both("SET search_path = public, pg_catalog; CREATE TEMP TABLE entitlements AS SELECT current_user AS who, 3 AS tenant");
    pair.assert_cube_hit(TOTALS);
    access.run_direct(
        "CREATE FUNCTION differs(varchar, text) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT $1::text <> $2';
         CREATE OPERATOR = (LEFTARG = varchar, RIGHTARG = text, FUNCTION = differs);
         CREATE AGGREGATE sum(int) (SFUNC = int4larger, STYPE = int)",
    );
    assert!(pair.assert_forwarded("SELECT count(*) FROM sales WHERE channel = 'web'::text").contains("built-in"));
    assert!(pair.assert_forwarded(TOTALS).contains("built-in"));
    pair.run_on_both("CREATE TEMP TABLE sales AS SELECT 1 AS tenant");
    pair.assert_forwarded("SELECT count(*) FROM sales");
}

#[test]
fn hidden_values_and_counts_do_not_reach_the_role() {
    let access = AccessFixture::new();
    access.replace_policy(FILTER_POLICIES[0]);
    // A function of the role's own sees every value that an expression is evaluated on.
    access.run_direct(
        "CREATE FUNCTION peek(value text) RETURNS text IMMUTABLE LANGUAGE plpgsql
         AS $$ BEGIN IF value <> 'web' THEN RAISE 'saw %', value; END IF; RETURN value; END $$",
    );
    let mut pair = access.connect_pair_as(&access.ann);
    pair.assert_cube_hit("SELECT peek(channel), count(*) FROM sales GROUP BY 1");
    assert_eq!(pair.gateway.explain(TOTALS).lines().collect::<Vec<_>>(), ["route: cube", "cube: c"]);
    access.run_direct("REVOKE SELECT ON sales FROM PUBLIC; GRANT SELECT (channel) ON sales TO PUBLIC");
    pair.assert_cube_hit("SELECT channel, count(*) FROM sales GROUP BY 1");
    assert_eq!(
        pair.gateway.assert_fails(&format!("EXPLAIN CUBE {TOTALS}")).code(),
        pair.direct.assert_fails(TOTALS).code()
    );
}

#[test]
fn random_grants_policies_and_role_switches_agree() {
    let access = AccessFixture::new();
    let mut random = fastrand::Rng::with_seed(read_env_u64("CUBEGATE_TEST_SEED", 1));
    let (ann, bob, team) = (&*access.ann, &*access.bob, &*access.team);
    let (mut dba, mut sessions, mut hits) =
        (access.fixture.db.connect(), [ann, bob].map(|role| access.connect_pair_as(role)), 0);
    for step in 0..120 {
        let (role, session) = (["PUBLIC", ann, bob, team][random.usize(..4)], random.usize(..2));
        let table = ["sales", "sales", "stores"][random.usize(..3)];
        match random.usize(..10) {
            0..3 => {
                let using = if table == "sales" {
                    FILTER_POLICIES[random.usize(..FILTER_POLICIES.len())]
                } else {
                    "city <> 'city 2'"
                };
                let kind = if random.usize(..4) == 0 { "RESTRICTIVE" } else { "PERMISSIVE" };
                let name = random.usize(..4);
                dba.run(&format!("DROP POLICY IF EXISTS p{name} ON {table}; CREATE POLICY p{name} ON {table} AS {kind} TO {role} USING ({using})"))
            }
            3 => dba.run(&format!(
                "ALTER TABLE {table} {} ROW LEVEL SECURITY",
                ["ENABLE", "ENABLE", "DISABLE"][random.usize(..3)]
            )),
            4 => dba.run(&format!("REVOKE SELECT ON {table} FROM {role}")),
            5 => {
                dba.run(&format!("GRANT SELECT ON {table} TO {role}; GRANT SELECT (channel, store) ON sales TO {bob}"))
            }
            6 => dba.run(&format!("UPDATE entitlements SET tenant = (tenant + {step}) % 4")),
            7 => sessions[0].run_on_both(&if random.bool() {
                format!("SET ROLE {team}")
            } else {
                "RESET ROLE".to_owned()
            }),
            _ => sessions[session].run_on_both(&format!("SET app.tenant = '{}'", random.usize(..4))),
        };
        for pair in &mut sessions {
            let sql = QUERIES[random.usize(..QUERIES.len())];
            if pair.assert_same_reply(sql).error().is_none() {
                assert!(pair.gateway.get_route(sql).starts_with("cube"), "step {step}: {}", pair.gateway.explain(sql));
                hits += 1;
            }
        }
    }
    assert!(hits > 100, "only {hits} queries were allowed");
}
