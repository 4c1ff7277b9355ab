//! Random queries on views of the tables, and views whose definitions are random queries.

use fastrand::Rng;

use super::columns::QueryColumn;
use super::generate::QueryGenerator;
use super::{assert_session_queries_match, create_fixture};
use crate::harness::{Fixture, read_env_u64, wait_until};

/// With `marts` first on the `search_path`, each table's name means two nested views of it.
const STAGING_VIEWS: &str = "
    CREATE SCHEMA staging; CREATE SCHEMA marts;
    CREATE VIEW staging.sales AS WITH source AS (SELECT * FROM sales) SELECT * FROM source WHERE small <> 7 OR small IS NULL;
    CREATE VIEW staging.stores AS SELECT store_id, region_id, cast(city AS text) AS city, floors FROM stores;
    CREATE VIEW staging.regions AS SELECT region_id, region FROM regions;
    CREATE VIEW staging.products AS SELECT maker, code, label, price FROM products;
    CREATE VIEW staging.calendar AS SELECT date, quarter::bigint AS quarter, weekend FROM calendar;
    CREATE VIEW marts.sales AS SELECT * FROM staging.sales WHERE day >= '2023-02-01' OR mood IN ('sad', 'glad');
    CREATE VIEW marts.stores AS TABLE staging.stores;
    CREATE VIEW marts.regions AS TABLE staging.regions;
    CREATE VIEW marts.products AS TABLE staging.products;
    CREATE VIEW marts.calendar AS TABLE staging.calendar;";

const VIEW_COUNT: usize = 80;
const QUERY_COUNT: u64 = 100;

/// Returns the statements that start a session which may read the tables, and one which may read only `marts`.
fn grant_views(fixture: &Fixture, last_query: &str) -> [String; 2] {
    let viewer = fixture.db.create_role("viewer", "");
    fixture.db.connect().run(&format!(
        "GRANT USAGE ON SCHEMA marts TO {viewer}; GRANT SELECT ON ALL TABLES IN SCHEMA marts TO {viewer};
         GRANT SELECT ON targets TO {viewer}"
    ));
    let mut client = fixture.gateway.connect();
    wait_until("the views are indexed", || client.get_route(last_query) == "cube");
    ["NONE", &viewer].map(|role| format!("SET search_path = marts, public; SET ROLE {role}"))
}

#[test]
fn queries_on_nested_views() {
    let fixture = create_fixture("");
    fixture.db.connect().run(STAGING_VIEWS);
    let [reader, viewer] = grant_views(&fixture, "SELECT count(*) FROM marts.sales");
    let generate = |generator: &mut QueryGenerator| generator.generate_query().replace("public.sales", "marts.sales");
    assert_session_queries_match(&fixture, (&reader, QUERY_COUNT), true, generate, [85, 85]);
    assert_session_queries_match(&fixture, (&viewer, QUERY_COUNT), true, generate, [85, 75]);
}

#[test]
fn views_of_random_queries() {
    let fixture = create_fixture("");
    let (mut client, mut rng) = (fixture.db.connect(), Rng::with_seed(read_env_u64("CUBEGATE_TEST_SEED", 1)));
    let (columns, mut view_count) = (QueryColumn::load_all(&mut client), 0);
    client.run("CREATE SCHEMA marts");
    while view_count < VIEW_COUNT {
        let is_complex = rng.bool();
        let sql = QueryGenerator { rng: &mut rng, columns: &columns, is_complex, parameters: None, tables: Vec::new() }
            .generate_query();
        let reply = client.query(&sql);
        let names: Vec<_> = (1..=reply.columns().len()).map(|number| format!("c{number}")).collect();
        let create_sql = format!("CREATE VIEW marts.v{view_count} ({}) AS {sql}", names.join(", "));
        view_count += usize::from(reply.error().is_none() && client.query(&create_sql).error().is_none());
    }
    client.run("CREATE VIEW marts.last AS SELECT count(*) FROM sales");
    let generate = |generator: &mut QueryGenerator| {
        let forms = [
            "SELECT * FROM @",
            "SELECT * FROM @ WHERE c1 IS NOT NULL",
            "SELECT c1 FROM @ WHERE c1::text < 'c'",
            "SELECT count(*), count(c1) FROM @",
        ];
        generator.rng.choice(forms).unwrap().replace('@', &format!("v{}", generator.rng.usize(..VIEW_COUNT)))
    };
    let [reader, viewer] = grant_views(&fixture, "SELECT * FROM marts.last");
    assert_session_queries_match(&fixture, (&reader, QUERY_COUNT), true, generate, [95, 85]);
    assert_session_queries_match(&fixture, (&viewer, QUERY_COUNT), true, generate, [95, 40]);
}
