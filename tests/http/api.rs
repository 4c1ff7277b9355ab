//! The REST API gives what SQL gives.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{ApiClient, send};
use crate::harness::sales::{self, ALL_MEASURES_QUERY, BLOCKING_FUNCTION, CUBE, SalesFixture};
use crate::harness::{Client, Fixture, wait_until};

/// Asserts that a listing has the rows and columns of a statement.
#[track_caller]
fn assert_matches_statement(records: &Value, client: &mut Client, statement: &str) {
    let reply = client.run(statement);
    let text = |value: &Value| match value {
        Value::Null => "NULL".to_owned(),
        Value::Bool(value) => value.to_string()[..1].to_owned(),
        Value::String(text) => text.clone(),
        number => number.to_string(),
    };
    let records = records.as_array().unwrap();
    assert!(!records.is_empty(), "{statement}");
    assert_eq!(records[0].as_object().unwrap().len(), reply.columns().len(), "{statement}");
    for name in records[0].as_object().unwrap().keys() {
        assert_eq!(Vec::from_iter(records.iter().map(|row| text(&row[name]))), reply.column(name), "{statement}");
    }
}

#[test]
fn a_cube_with_special_characters_in_its_name_completes_its_lifecycle_over_http() {
    let mut sales = SalesFixture::from_fixture(Fixture::new(&sales::format_setup_sql()));
    let admin = ApiClient::admin(&sales.fixture.gateway);
    let (name, quoted) = (r#"a/b "c"; <é>?"#, r#""a/b ""c""; <é>?""#);
    let path = format!("cubes/{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
    let create = json!({ "statement": format!("{}; -- done", CUBE.replace("CUBE c", &format!("cube {quoted}"))) });
    assert!(admin.call_with_body("POST estimate", create.clone()).assert_status(200).to_string().contains(" TRIGGER "));
    assert_eq!(admin.call_with_body("POST cubes", create.clone()).assert_status(201)["command"], "CREATE CUBE");
    admin.call_with_body("POST cubes", create).assert_error(409, "42710");
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);

    let cube = admin.get(&path);
    assert_eq!((&cube["name"], &cube["fact_rows"]), (&json!(name), &json!(1201)));
    let definition = admin.get(&format!("{path}/definition"));
    assert_eq!(definition["statement"], sales.pair.gateway.value(&format!("SHOW CREATE CUBE {quoted}")));
    assert_eq!(definition["tables"][1]["keys"], json!([{ "column": "id", "parent": "s", "parent_column": "store" }]));
    assert_eq!(definition["dimensions"][2], json!({ "name": "region", "expression": "t.region", "table": "t" }));

    let alter = |change| admin.call_with_body(&format!("PATCH {path}"), change);
    alter(json!({ "set": { "freshness": "manual" } })).assert_status(200);
    alter(json!({ "set": { "freshness": "1 hour'); DROP TABLE sales; --" } })).assert_status(400);
    for (day, refresh) in [
        ("2024-01-05", json!({})),
        ("2024-02-05", json!({ "full": true })),
        ("2024-03-05", json!({ "from": "2024-03-01", "to": "2024-03-31" })),
    ] {
        sales.run_direct(&format!("INSERT INTO sales VALUES (0, '{day}', 1, 1000)"));
        admin.call_with_body(&format!("POST {path}/refresh"), refresh).assert_status(200);
        sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    }
    admin.call(&format!("POST {path}/merge")).assert_status(200);
    alter(json!({ "enabled": false })).assert_status(200);
    sales.pair.assert_forwarded(ALL_MEASURES_QUERY);
    assert_matches_statement(&admin.get("cubes"), &mut sales.pair.gateway, "SHOW CUBES");
    assert_matches_statement(&admin.get(&format!("{path}/segments")), &mut sales.pair.gateway, "SHOW SEGMENTS");
    assert_matches_statement(&admin.get(&format!("{path}/cuboids")), &mut sales.pair.gateway, "SHOW CUBOIDS");

    admin.call(&format!("DELETE {path}")).assert_status(200);
    admin.call(&format!("GET {path}")).assert_error(404, "42704");
}

#[test]
fn a_cube_is_replaced_joined_and_renamed_over_http() {
    let mut sales = SalesFixture::new();
    let admin = ApiClient::admin(&sales.fixture.gateway);
    let replace = json!({ "statement": "create or replace cube c FROM sales MEASURES (sum(amount))" });
    admin.call_with_body("POST estimate", replace.clone()).assert_status(200);
    admin.call_with_body("POST cubes", replace).assert_status(201);
    let join = json!({ "schema": "public", "table": "stores", "alias": "t", "on": "t.id = store -- key" });
    admin
        .call_with_body("PATCH cubes/c", json!({ "add_joins": [join], "add": { "dimensions": ["phone"] } }))
        .assert_status(200);
    admin.call_with_body("PATCH cubes/c", json!({ "name": "a; b", "enabled": true })).assert_status(400);
    admin.call_with_body("PATCH cubes/c", json!({ "name": "a; b" })).assert_status(200);
    assert_eq!(sales.show_column("CUBES", "name"), ["a; b"]);
    sales.pair.assert_cube_hit("SELECT phone, sum(amount) FROM sales JOIN stores t ON t.id = store GROUP BY 1");
}

#[test]
fn a_job_is_polled_canceled_and_retried() {
    let mut sales =
        SalesFixture::from_fixture(Fixture::new(&format!("{} {BLOCKING_FUNCTION}", sales::format_setup_sql())));
    let admin = ApiClient::admin(&sales.fixture.gateway);
    let state = |job: &str| admin.get(job)["state"].clone();
    let started =
        admin.call_with_body("POST cubes", json!({ "statement": sales::format_blocking_cube(), "wait": false }));
    assert_eq!(started.header("location"), format!("/api/v1/jobs/{}", started.assert_status(202)["job"]));
    wait_until("the build is done", || state(started.header("location")) == "done");

    let build_lock = sales.block_builds();
    let started = admin.call_with_body("POST cubes/c/refresh", json!({ "full": true, "wait": false }));
    let job = started.header("location");
    sales.wait_for_blocked_build();
    assert_eq!(state(job), "running");
    admin.call(&format!("POST {job}/cancel")).assert_status(200);
    wait_until("the job is canceled", || state(job) == "canceled");
    drop(build_lock);
    let retried = admin.call(&format!("POST {job}/retry"));
    wait_until("the new job is done", || state(retried.header("location")) == "done");
    assert_eq!(admin.get(retried.header("location"))["task"], "full refresh");
    assert!(admin.get("jobs?cube=c").as_array().unwrap().contains(&admin.get(job)));
    admin.call("GET jobs/0").assert_error(404, "42704");
}

#[test]
fn a_query_gets_postgresqls_text_errors_and_its_route() {
    let mut sales = SalesFixture::new();
    let admin = ApiClient::admin(&sales.fixture.gateway);
    let query = |body| admin.call_with_body("POST query", body);

    let sql =
        "SELECT region, avg(amount) FROM sales JOIN stores t ON t.id = store WHERE region <> $1 GROUP BY 1 ORDER BY 1";
    let hit = query(json!({ "sql": sql, "parameters": ["it's"], "explain": true })).assert_status(200);
    assert_eq!(hit["results"][0]["rows"], json!(sales.pair.direct.run(&sql.replace("$1", "'it''s'")).rows()));
    assert_eq!(hit["results"][0]["columns"][1], json!({ "name": "avg", "type": "numeric", "type_oid": 1700 }));
    assert_eq!(hit["explanation"][0], "route: cube");

    let script = "DROP TABLE IF EXISTS absent; SELECT note, count(*) FROM sales GROUP BY id, note;";
    let miss = query(json!({ "sql": script, "max_rows": 1, "explain": true })).assert_status(200);
    assert_eq!(miss["notices"], json!(["table \"absent\" does not exist, skipping"]));
    assert_eq!(miss["results"][0]["command"], "DROP TABLE");
    assert_eq!((&miss["results"][1]["rows"], &miss["results"][1]["row_count"]), (&json!([[null, "1"]]), &json!(1201)));
    assert_eq!(miss["explanation"][0], "route: upstream");

    let exact =
        r#"{"sql": "SELECT $1::numeric, $2::bool, $3::text", "parameters": [12345678901234567890.10, true, null]}"#;
    let rows = send(admin.build_request("POST query").body(exact)).assert_status(200)["results"][0]["rows"].take();
    assert_eq!(rows, json!([["12345678901234567890.10", "t", null]]));

    let invalid_sql = "SELECT sum(amont) FROM sales";
    let (error, expected) =
        (admin.post_query(invalid_sql).assert_error(400, "42703"), sales.pair.direct.assert_fails(invalid_sql));
    assert_eq!([&error["message"], &error["hint"]], [expected.message(), expected.get('H')]);
    assert_eq!(error["position"].to_string(), expected.get('P'));

    assert_eq!(
        admin.post_query("COPY (SELECT 1, 2) TO STDOUT").assert_status(200)["results"][0]["rows"],
        json!([["1\t2\n"]])
    );
    assert_eq!(admin.post_query("COPY sales FROM STDIN").assert_status(409)["code"], "57014");
    admin.post_query("SELECT pg_terminate_backend(pg_backend_pid())").assert_error(503, "57P01");
    admin.post_query("SELECT repeat('x', 1 << 20) FROM generate_series(1, 65)").assert_error(400, "54000");
    admin.post_query("BEGIN; DELETE FROM sales").assert_status(200);
    assert_eq!(sales.pair.direct.value("SELECT count(*) FROM sales"), "1201");
}

#[test]
fn a_miss_is_found_in_the_log_and_fixed() {
    let mut sales = SalesFixture::new();
    let admin = ApiClient::admin(&sales.fixture.gateway);
    let by_store = "SELECT store, max(id) FROM sales GROUP BY store";
    sales.pair.assert_forwarded(by_store);
    wait_until("the query is in the log", || admin.get("queries?cube=c&limit=1")[0]["statement"] == by_store);
    assert_eq!(admin.get("queries/shapes?limit=1")[0]["reason"], sales.show_column("QUERY SHAPES", "reason")[0]);
    assert_eq!(admin.get("queries/statistics")[0]["misses"], 1);
    assert_eq!(admin.get("recommendations")[0]["statement"], sales.pair.gateway.run("RECOMMEND CUBES").rows()[0][0]);

    let group = json!({ "dimensions": "month, region, store", "max_dimensions": 1 });
    let change = json!({
        "add": { "dimensions": ["s.store"], "measures": ["max(s.id)"], "aggregation_groups": [group] },
        "drop": { "measures": ["min(amount)"] },
    });
    admin.call_with_body("PATCH cubes/c", change).assert_status(200);
    sales.pair.assert_cube_hit(by_store);
    sales.pair.assert_forwarded("SELECT min(amount) FROM sales");
    admin.call("POST cubes/c/optimize").assert_status(200);
    let checks = admin.call_with_body("POST cubes/c/verify", json!({ "full": true })).assert_status(200);
    assert!(checks[0].is_object() && checks.as_array().unwrap().iter().all(|it| it["result"] == "ok"), "{checks}");
    assert_matches_statement(&admin.get("export"), &mut sales.pair.gateway, "EXPORT CUBES");
}

#[test]
fn a_client_that_disconnects_cancels_its_statement() {
    let fixture = Fixture::new("");
    let body = json!({ "sql": "SELECT pg_sleep(1000)" }).to_string();
    let request = ApiClient::admin(&fixture.gateway).build_request("POST query").build().unwrap();
    let login = request.headers()["authorization"].to_str().unwrap();
    let mut socket = TcpStream::connect(("127.0.0.1", fixture.gateway.http_port())).unwrap();
    let head = format!("POST /api/v1/query HTTP/1.1\r\nAuthorization: {login}\r\nContent-Length: {}", body.len());
    write!(socket, "{head}\r\n\r\n{body}").unwrap();

    let mut direct = fixture.db.connect();
    let sleeping =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    wait_until("the statement runs", || direct.value(sleeping) == "1");
    drop(socket);
    wait_until("the statement is canceled", || direct.value(sleeping) == "0");
}

#[test]
fn a_rule_created_over_http_applies_to_its_role() {
    let mut sales = SalesFixture::new();
    let ann = sales.fixture.db.create_role("ann", "");
    sales.run_direct(&format!("GRANT SELECT ON sales, stores, days TO {ann}"));
    let (admin, reader) =
        (ApiClient::admin(&sales.fixture.gateway), ApiClient::with_local_password(&sales.fixture.gateway, &ann));
    let create = |rows: &str, explain: bool| {
        let rule = json!({
            "name": "Early <b>", "cube": "c", "role": ann, "rows": rows, "hide_columns": ["note"], "force": true, "explain": explain
        });
        admin.call_with_body("POST access/rules", rule)
    };
    create("true) FORCE --", false).assert_error(400, "22023");
    assert!(create("day < '2024-01-03'", true).assert_status(200)["rows"].to_string().contains("CREATE POLICY"));
    assert_eq!(admin.get("access/rules"), json!([]));
    create("day < '2024-01-03' -- two days", false).assert_status(201);
    sales.wait_for_state("ready");

    let count = || reader.post_query("SET cubegate.pushdown = off; SELECT count(*) FROM sales").assert_status(200);
    assert_eq!(count()["results"][1]["rows"], json!([["20"]]));
    reader.post_query("SELECT note FROM sales").assert_error(403, "42501");
    assert_matches_statement(&reader.get("access"), &mut sales.fixture.gateway.connect_as(&ann), "SHOW ACCESS");
    assert_matches_statement(&reader.get("cubes"), &mut sales.fixture.gateway.connect_as(&ann), "SHOW CUBES");
    assert_matches_statement(
        &admin.get(&format!("access?role={ann}")),
        &mut sales.pair.gateway,
        &format!("SHOW ACCESS FOR {ann}"),
    );
    assert_matches_statement(&admin.get("access/rules"), &mut sales.pair.gateway, "SHOW ACCESS RULES");

    admin.call("DELETE access/rules/Early%20%3Cb%3E?cube=c").assert_status(200);
    sales.wait_for_state("ready");
    assert_eq!(count()["results"][1]["rows"], json!([["1201"]]));
    assert_matches_statement(&admin.get("access/audit"), &mut sales.pair.gateway, "SHOW ACCESS AUDIT");
}

#[test]
fn the_catalog_offers_what_the_role_can_read_with_declared_and_likely_joins() {
    let fixture = Fixture::new(
        r#"CREATE TABLE categories (id int PRIMARY KEY); CREATE TABLE "Pairs" (a int, b int, UNIQUE (a, b));
           CREATE TABLE hidden (id int PRIMARY KEY);
           CREATE TABLE f (id int, category_id int, hidden_id int, x int, y int, "When" date,
               FOREIGN KEY (x, y) REFERENCES "Pairs" (b, a));
           INSERT INTO f (id) SELECT generate_series(1, 50); ANALYZE f;
           GRANT SELECT ON f, categories, "Pairs" TO PUBLIC"#,
    );
    let reader = ApiClient::with_local_password(&fixture.gateway, &fixture.db.create_role("reader", ""));
    let tables = reader.get("tables");
    let oid = |sql: &str| &tables.as_array().unwrap().iter().find(|table| table["sql"] == sql).unwrap()["oid"];
    assert_eq!((tables.as_array().unwrap().len(), &tables[0]["rows"]), (3, &json!(50)));
    let columns = reader.get(&format!("tables/{}/columns", oid("f")));
    assert_eq!(
        [&columns[0]["values"], &columns[5]["sql"], &columns[5]["kind"]],
        [&json!(50), &json!("\"When\""), &json!("time")]
    );
    let joins = json!([
        { "lookup": oid("\"Pairs\""), "columns": ["x", "y"], "lookup_columns": ["b", "a"], "is_foreign_key": true },
        { "lookup": oid("categories"), "columns": ["category_id"], "lookup_columns": ["id"], "is_foreign_key": false },
    ]);
    assert_eq!(reader.get(&format!("tables/{}/joins", oid("f"))), joins);
}

#[test]
fn a_client_that_disconnects_while_it_reads_the_query_log_loses_no_entry() {
    let fixture = Fixture::new("CREATE TABLE f AS SELECT 1 AS n");
    let (admin, mut direct) = (ApiClient::admin(&fixture.gateway), fixture.db.connect());
    admin.get("queries");
    let request = admin.build_request("GET queries").build().unwrap();
    let login = request.headers()["authorization"].to_str().unwrap();

    direct.run("BEGIN; LOCK cubegate.query");
    let sql = "SELECT sum(n) FROM f";
    fixture.gateway.connect().run(sql);
    let mut socket = TcpStream::connect(("127.0.0.1", fixture.gateway.http_port())).unwrap();
    write!(socket, "GET /api/v1/queries HTTP/1.1\r\nAuthorization: {login}\r\n\r\n").unwrap();
    let waiting = "SELECT count(*) FROM pg_locks WHERE relation = 'cubegate.query'::regclass AND NOT granted";
    wait_until("the flush waits for the lock", || direct.value(waiting) != "0");
    socket.shutdown(Shutdown::Write).unwrap();
    // The gateway closes the connection when it has dropped the request.
    socket.read_to_end(&mut Vec::new()).unwrap();
    direct.run("COMMIT");

    assert_eq!(admin.get("queries")[0]["statement"], sql);
}
