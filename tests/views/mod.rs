//! A query on a user's view reaches the cubes of its tables, and the view remains an access boundary.

mod access;
mod changes;
mod spellings;

use crate::harness::{Database, Fixture, SessionPair, wait_until};

const CUBE: &str =
    "CREATE CUBE c FROM raw.sales JOIN raw.stores ON stores.id = store_id JOIN raw.regions ON regions.id = region_id
    DIMENSIONS (tenant, day, store_id, channel, agent, tier, city, regions.name, coalesce(city, 'unknown') AS city_label,
        CASE WHEN channel IN ('web', 'app') THEN 'online' WHEN tenant > -1 THEN 'offline' END AS kind)
    MEASURES (sum(price), sum(cost), sum(quantity), sum(price * quantity))";

struct ViewFixture {
    fixture: Fixture,
    /// Owns the views, and may read the tables.
    owner: String,
    /// May read only the views.
    viewer: String,
}

impl ViewFixture {
    fn new(db: Database) -> ViewFixture {
        let fixture = Fixture::on(db, include_str!("schema.sql"));
        let [owner, viewer] = ["owner", "viewer"].map(|name| fixture.db.create_role(name, ""));
        fixture.db.connect().run(&format!(
            "GRANT USAGE ON SCHEMA raw, marts TO {owner}; GRANT SELECT ON ALL TABLES IN SCHEMA raw, public TO {owner};
             GRANT USAGE ON SCHEMA marts TO {viewer}; GRANT SELECT ON ALL TABLES IN SCHEMA marts TO {viewer};
             ALTER ROLE {owner} SET search_path = marts, public; ALTER ROLE {viewer} SET search_path = marts, public;
             DO $$ DECLARE name text; BEGIN
                 FOR name IN SELECT viewname FROM pg_views WHERE schemaname = 'marts' LOOP
                     EXECUTE format('ALTER VIEW marts.%I OWNER TO {owner}', name);
                 END LOOP;
             END $$"
        ));
        let mut admin = fixture.gateway.connect();
        admin.run(CUBE);
        wait_until("the views are indexed", || admin.get_route("SELECT count(*) FROM marts.all_sales") == "cube");
        ViewFixture { fixture, owner, viewer }
    }

    fn connect_viewer(&self) -> SessionPair {
        self.fixture.connect_pair_as(&self.viewer)
    }

    /// Runs `sql` on the warehouse as the superuser, with the names of the roles in place of `{owner}` and `{viewer}`.
    #[track_caller]
    fn run_direct(&self, sql: &str) {
        let sql = sql.replace("{owner}", &self.owner).replace("{viewer}", &self.viewer);
        self.fixture.db.connect().run(&format!("SET search_path = marts, public; {sql}"));
    }
}

#[test]
fn names_may_begin_with_the_database() {
    let views = ViewFixture::new(Database::on_shared_server());
    let (mut pair, database) = (views.fixture.connect_pair(), &views.fixture.db.database);
    for sql in [
        "SELECT db.raw.sales.channel, db.pg_catalog.sum(price) FROM \"db\".\"raw\".\"sales\" GROUP BY 1",
        "SELECT city, count(*) FROM db.raw.sales s JOIN db.raw.stores ON db.raw.stores.id = s.store_id GROUP BY 1",
        "SELECT db.marts.top_cities.* FROM db.marts.top_cities",
    ] {
        pair.assert_cube_hit(&sql.replace("db", database));
        assert_eq!(pair.assert_same_reply(sql).error().unwrap().code(), "0A000");
    }
}

#[test]
fn views_past_the_depth_limit_or_in_a_cycle_are_forwarded() {
    let views = ViewFixture::new(Database::on_shared_server());
    let chain = (1..=32).map(|level| format!("CREATE VIEW level{level} AS TABLE level{};", level - 1));
    views.run_direct(&format!(
        "CREATE VIEW level0 AS SELECT tenant FROM raw.sales; {}
         CREATE VIEW cycle_start AS SELECT tenant FROM raw.sales; CREATE VIEW cycle_end AS TABLE cycle_start;
         CREATE OR REPLACE VIEW cycle_start AS SELECT tenant FROM raw.sales JOIN cycle_end USING (tenant)",
        chain.collect::<String>()
    ));
    let mut pair = views.fixture.connect_pair();
    pair.wait_for_cube_hit("SELECT tenant, count(*) FROM marts.level31 GROUP BY 1");
    assert!(pair.assert_forwarded("SELECT count(*) FROM marts.level32").contains("32 levels of views"));
    assert_eq!(pair.assert_same_reply("SELECT count(*) FROM marts.cycle_end").error().unwrap().code(), "42P17");
}
