//! Cubes and rules work under service accounts that are no superusers, and ordinary roles reach none of their objects.

use std::os::unix::fs::PermissionsExt;

use super::{AccessRuleFixture, CUBE, TABLES, TOTALS};
use crate::harness::{Database, Fixture, Gateway};

#[test]
fn ordinary_roles_reach_nothing_of_the_gateways_whatever_the_default_privileges() {
    let defaults = ["TABLES", "SEQUENCES", "FUNCTIONS", "SCHEMAS"]
        .map(|objects| format!("ALTER DEFAULT PRIVILEGES GRANT ALL ON {objects} TO PUBLIC;"));
    let mut access = AccessRuleFixture::with_tables(&format!("{TABLES} {}", defaults.concat()));
    access.run("CREATE ACCESS RULE a ON CUBE c FOR $ann ROWS (tenant = 1)");
    let internal_relations = "SELECT c.oid::regclass AS name, has_table_privilege('$ann', c.oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE') AS open
        FROM pg_class c WHERE relnamespace::regnamespace::text LIKE 'cubegate%' AND relkind IN ('r', 'S')";
    let internal_relations = access.run(internal_relations).rows();
    assert!(
        ["access_audit", "_log", "cube_epoch"]
            .iter()
            .all(|name| internal_relations.iter().any(|row| row[0].ends_with(name)))
    );
    let mut pair = access.fixture.connect_pair_as(&access.ann);
    for row in internal_relations {
        assert_eq!(row[1], "f", "{row:?}");
        assert_eq!(pair.assert_same_reply(&format!("TABLE {}", row[0])).error().unwrap().code(), "42501");
    }
    let show_targets = [
        "ACCESS FOR $bob",
        "ACCESS FOR nobody",
        "ACCESS RULES",
        "ACCESS AUDIT",
        "CUBOIDS",
        "SEGMENTS",
        "JOBS",
        "CREATE CUBE c",
    ];
    let changes = ["DROP ACCESS RULE a", "EXPLAIN CREATE ACCESS RULE b ON CUBE c FOR $ann ROWS (true)"];
    for sql in
        show_targets.map(|show_target| format!("SHOW {show_target}")).into_iter().chain(changes.map(String::from))
    {
        assert_eq!(pair.gateway.assert_fails(&access.expand_role_names(&sql)).code(), "42501", "{sql}");
    }
    let cubes = pair.gateway.run("SHOW CUBES");
    assert!(["built_at", "segments", "fact_rows", "bytes"].iter().all(|column| cubes.column(column) == ["NULL"]));
    let directories = access.fixture.gateway.data_dir().read_dir().unwrap();
    let modes: Vec<_> =
        directories.map(|entry| entry.unwrap().metadata().unwrap().permissions().mode() & 0o777).collect();
    assert!(!modes.is_empty() && modes.iter().all(|mode| mode & 0o077 == 0), "{modes:?}");
}

/// The service account, the DBA and the reader, none of them a superuser.
fn create_managed_database(service_grants: &str) -> (Fixture, [String; 3]) {
    let db = Database::on_shared_server();
    let [owner, service, dba, ann] = ["owner", "service", "dba", "ann"].map(|name| db.create_role(name, ""));
    db.connect().run(&format!(
        "DO $$ BEGIN CREATE ROLE cubegate_admin; EXCEPTION WHEN duplicate_object OR unique_violation THEN END $$;
         GRANT cubegate_admin, {owner} TO {dba}; GRANT CREATE ON SCHEMA public TO {owner};
         GRANT CREATE ON DATABASE {} TO {service};
         SET ROLE {owner}; {TABLES} GRANT SELECT ON sales, stores, regions TO {ann}; RESET ROLE; {}",
        db.database,
        service_grants.replace("$service", &service).replace("$owner", &owner)
    ));
    let gateway = Gateway::start_with(&db, &["--upstream", &db.url_as(&service)]);
    (Fixture { gateway, db }, [service, dba, ann])
}

#[test]
fn cubes_rules_and_their_audit_trail_need_no_superuser() {
    let (fixture, [_, dba, ann]) = create_managed_database("GRANT $owner TO $service");
    let (mut admin, mut pair) = (fixture.gateway.connect_as(&dba), fixture.connect_pair_as(&ann));
    admin.run(CUBE);
    let rule = format!("CREATE ACCESS RULE east ON CUBE c FOR {ann} ROWS (area = 'east') HIDE COLUMNS (sales.note)");
    admin.run(&rule);
    admin.run("INSERT INTO sales VALUES (9, 0, 'web', NULL, 1), (8, 1, 'web', NULL, 1); REFRESH CUBE c");
    assert_eq!(pair.assert_cube_hit("SELECT tenant FROM sales WHERE tenant > 7 GROUP BY 1").column("tenant"), ["9"]);
    assert_eq!(admin.run("SHOW ACCESS RULES").column("state"), ["in force"]);
    assert_eq!(pair.gateway.run("SHOW ACCESS").column("hidden_columns")[0], "note");

    let non_owner = fixture.db.create_role("outsider", "IN ROLE cubegate_admin");
    assert_eq!(fixture.gateway.connect_as(&non_owner).assert_fails("DROP ACCESS RULE east").code(), "42501");
    fixture.gateway.connect().run(&format!("SET ROLE {dba}; DROP ACCESS RULE east"));
    let audit = admin.run("SHOW ACCESS AUDIT");
    assert_eq!(
        audit.rows()[0][1..8],
        [&dba, cubegate::cli::temp_postgres::SUPERUSER, "drop", "east", "c", &ann, &rule]
    );
    assert_eq!(audit.rows()[1][1..8], [&dba, &dba, "create", "east", "c", &ann, &rule]);
    assert!(audit.column("ddl")[0].contains("DROP POLICY") && audit.column("ddl")[1].contains("CREATE POLICY"));
}

#[test]
fn a_rule_may_not_stop_the_builds_of_a_service_account_that_only_reads() {
    let (fixture, [service, dba, ann]) = create_managed_database("GRANT SELECT ON sales, stores, regions TO $service");
    let mut admin = fixture.gateway.connect_as(&dba);
    admin.run(&format!("{CUBE} WITH (freshness = 'manual')"));
    let rule = format!("CREATE ACCESS RULE east ON CUBE c FOR {ann} ROWS (area = 'east')");
    assert!(admin.assert_fails(&format!("{rule} FORCE")).get('H').contains(&format!("ALTER ROLE {service} BYPASSRLS")));
    let error =
        admin.assert_fails(&format!("CREATE ACCESS RULE b ON CUBE c FOR {service} HIDE COLUMNS (amount) FORCE"));
    assert!(error.message().contains("cubes cannot be built"), "{error:?}");
    fixture.db.connect().run(&format!("ALTER ROLE {service} BYPASSRLS"));
    admin.run(&format!("{rule}; REFRESH CUBE c"));
    fixture.connect_pair_as(&ann).assert_cube_hit(TOTALS);
}

#[test]
fn a_shared_account_passes_on_the_end_user_as_a_role() {
    let mut access = AccessRuleFixture::new();
    access.run("ALTER ROLE $bob NOINHERIT; GRANT $ann TO $bob");
    access.run("CREATE ACCESS RULE a ON CUBE c FOR $ann ROWS (tenant = 1)");
    let mut pair = access.fixture.connect_pair_as(&access.bob);
    pair.run_on_both(&access.expand_role_names("SET ROLE $ann"));
    assert_eq!(pair.assert_cube_hit("SELECT DISTINCT tenant FROM sales").column("tenant"), ["1"]);
    pair.run_on_both("RESET ROLE");
    assert_eq!(pair.assert_same_reply("SELECT DISTINCT tenant FROM sales").error().unwrap().code(), "42501");
}
