//! What every build engine must do: give the cube that a native build gives, with PostgreSQL's answers.

use crate::harness::{
    Client, Database, Fixture, Gateway, RouteCase, SessionPair, find_difference_ignoring_ties, workloads,
};

pub struct BuildEngine {
    pub name: &'static str,
    /// The stage of a job that only this engine has.
    pub stage: &'static str,
    /// For the gateway.
    pub flags: Vec<String>,
}

const EDGE_CASE_FROM: &str = "f LEFT JOIN shops s ON s.code = f.code AND s.floor = f.k LEFT JOIN rates t ON t.n = f.n";
const EDGE_CASE_KEYS: [&str; 7] = ["k", "size", "word", "doc ? 'a'", "coalesce(label, 'none')", "band", "x < -5"];
const EDGE_CASE_AGGREGATES: [&str; 6] = [
    "count(*), count(name), sum(k), sum(big), avg(big), sum(f.n), avg(f.n), sum(span), avg(span)",
    "sum(r), sum(x), min(x), max(x), max(r)",
    "min(big), min(at), max(at), min(day), max(day), min(clock), max(span)",
    "min(word), max(word), min(raw), max(raw), min(size), max(size)",
    "min(trim_scale(f.n)), max(trim_scale(f.n)), var_pop(f.n)",
    "count(DISTINCT big), count(DISTINCT f.n), count(DISTINCT x), count(DISTINCT id), count(DISTINCT name)",
];

/// Runs a statement that builds, and gives the stages that it told of.
pub fn run_and_collect_stages(client: &mut Client, sql: &str) -> String {
    let reply = client.run(sql);
    reply.0.iter().filter(|message| message.tag == b'N').map(|notice| notice.fields().text()).collect()
}

impl BuildEngine {
    pub fn create_fixture(&self, db: Database, setup: &str) -> Fixture {
        db.set_up(setup);
        let flags: Vec<_> = self.flags.iter().map(String::as_str).collect();
        Fixture { gateway: Gateway::start_with(&db, &flags), db }
    }

    /// Builds the cube natively and then with this engine. Both have the same segments and answer the same queries.
    pub fn assert_matches_native(&self, pair: &mut SessionPair, cube: &str, queries: &[String]) {
        let mut build = |engine: &str| {
            let existing = pair.gateway.run("SHOW CUBES").rows();
            existing.iter().for_each(|cube| drop(pair.gateway.run(&format!("DROP CUBE {}", cube[0]))));
            let create = format!("{} WITH (engine = '{engine}')", cube.trim().trim_end_matches(';'));
            let stages = run_and_collect_stages(&mut pair.gateway, &create);
            assert_eq!(stages.contains(self.stage), engine == self.name, "{stages}");
            let segments = pair.gateway.run("SHOW SEGMENTS");
            let routes: Vec<_> = queries.iter().map(|sql| pair.gateway.get_route(sql)).collect();
            (["low", "high", "fact_rows"].map(|column| segments.column(column)), routes)
        };
        let (native, actual) = (build("native"), build(self.name));
        assert_eq!(actual, native);
        assert!(
            2 * actual.1.iter().filter(|route| route.starts_with("cube")).count() > queries.len(),
            "{:?}",
            actual.1
        );
        for sql in queries {
            let reply = pair.gateway.query(sql);
            assert_eq!(find_difference_ignoring_ties(&mut pair.direct, sql, &reply), None, "{sql}");
        }
    }

    pub fn assert_builds_ssb(&self) {
        let db = Database::on_shared_server();
        workloads::load_ssb(&db, 0.005);
        let fixture = self.create_fixture(db, "DELETE FROM customer WHERE c_custkey % 50 = 0");
        let mut queries = read_query_texts("ssb/queries.sql");
        queries.push(
            "SELECT c_nation, count(*), sum(lo_revenue) FROM lineorder LEFT JOIN customer ON lo_custkey = c_custkey GROUP BY 1"
                .to_owned(),
        );
        self.assert_matches_native(&mut fixture.connect_pair(), &workloads::read_file("ssb/cube-tuned.sql"), &queries);
    }

    pub fn assert_builds_flights(&self) {
        let db = Database::on_shared_server();
        workloads::load_flights(&db);
        let fixture = self.create_fixture(db, "DELETE FROM flights WHERE day <> 10; ANALYZE flights");
        let mut pair = fixture.connect_pair();
        pair.run_on_both("SET TIME ZONE 'America/New_York'");
        let queries = ["flights/superset.sql", "flights/tableau.sql"].map(read_query_texts).concat();
        self.assert_matches_native(&mut pair, &workloads::read_file("flights/cube.sql"), &queries);
    }

    pub fn assert_builds_every_measure(&self) {
        let fixture = self.create_fixture(Database::on_shared_server(), include_str!("../measures/schema.sql"));
        let cube =
            include_str!("../measures/cube.sql").replace("MEASURES (", "MEASURES (top_n(sum(price), buyer, 800),");
        let cases = RouteCase::parse_all(include_str!("../measures/cases.sql"));
        let mut queries: Vec<_> =
            cases.into_iter().filter(|case| case.route != "upstream").map(|case| case.sql).collect();
        queries.push("SELECT buyer, sum(price) FROM sales GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5".to_owned());
        self.assert_matches_native(&mut fixture.connect_pair(), &cube, &queries);
    }

    pub fn assert_builds_edge_cases(&self) {
        let fixture = self.create_fixture(Database::on_shared_server(), include_str!("awkward.sql"));
        let dimensions = EDGE_CASE_KEYS.iter().enumerate().map(|(n, key)| format!("{key} -- why?\n AS d{n}"));
        let cube = format!(
            "CREATE CUBE c FROM {EDGE_CASE_FROM} DIMENSIONS (day, {}) MEASURES ({}) WHERE raw IS DISTINCT FROM 'B' PARTITION BY at",
            dimensions.collect::<Vec<_>>().join(", "),
            EDGE_CASE_AGGREGATES.join(", ")
        );
        let select = |key, list| {
            format!("SELECT {key}, {list} FROM {EDGE_CASE_FROM} WHERE raw IS DISTINCT FROM 'B' GROUP BY 1 ORDER BY 1")
        };
        let queries = EDGE_CASE_KEYS
            .into_iter()
            .chain(["day"])
            .flat_map(|key| EDGE_CASE_AGGREGATES.map(|list| select(key, list)));
        let mut pair = fixture.connect_pair();
        pair.run_on_both("SET TIME ZONE 'Asia/Kathmandu'");
        self.assert_matches_native(&mut pair, &cube, &queries.collect::<Vec<_>>());
    }

    pub fn assert_forwards_overflowing_sums(&self) {
        let fixture = self.create_fixture(
            Database::on_shared_server(),
            "CREATE TABLE f (k int, x float8, span interval);
             INSERT INTO f SELECT 1, s * 1e308, s * interval '2000000000 days' FROM unnest('{1,1,-1,-1}'::int[]) s;
             INSERT INTO f VALUES (2, 1, '1 day')",
        );
        let mut pair = fixture.connect_pair();
        let cube =
            format!("CREATE CUBE c FROM f DIMENSIONS (k) MEASURES (sum(x), sum(span)) WITH (engine = '{}')", self.name);
        assert!(run_and_collect_stages(&mut pair.gateway, &cube).contains(self.stage));
        for aggregate in ["sum(x)", "sum(span)"] {
            assert!(pair.assert_same_reply(&format!("SELECT {aggregate} FROM f")).error().is_some(), "{aggregate}");
            pair.assert_cube_hit(&format!("SELECT {aggregate} FROM f WHERE k = 2"));
        }
    }
}

fn read_query_texts(file: &str) -> Vec<String> {
    workloads::read_queries(file).into_iter().map(|query| query.sql).collect()
}
