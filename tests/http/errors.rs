//! Requests that the REST API rejects, and their error responses.

use serde_json::json;

use super::{ApiClient, send};
use crate::harness::sales::{CUBE, SalesFixture};

#[test]
fn a_malformed_request_is_refused_with_its_cause() {
    let sales = SalesFixture::new();
    let admin = ApiClient::admin(&sales.fixture.gateway);
    let second_statement = json!({ "statement": format!("{CUBE}; DROP TABLE sales") }).to_string();
    for (line, body, status, cause) in [
        ("POST query", "SELECT 1", 400, "JSON"),
        ("POST query", r#"{"query": "SELECT 1"}"#, 400, "`sql`"),
        ("POST query", r#"{"sql": "SELECT 1\u0000"}"#, 400, "NUL"),
        ("POST query", &" ".repeat((2 << 20) + 1), 413, "limit"),
        ("POST session", &" ".repeat((8 << 10) + 1), 413, "limit"),
        ("POST cubes", r#"{"statement": "DROP TABLE sales"}"#, 400, "CREATE CUBE"),
        ("POST cubes", &second_statement, 400, "CREATE CUBE"),
        ("POST cubes/c/refresh", r#"{"from": 1}"#, 400, "both"),
        ("PATCH cubes/c", r#"{"enable": true}"#, 400, "`enabled`"),
        ("PATCH cubes/c", r#"{"add": {"dimensions": ["note), DROP DIMENSION (day"]}}"#, 400, "parentheses"),
        ("PATCH cubes/c", r#"{"enabled": true, "set": {"retention": "none"}}"#, 400, "either"),
        ("GET jobs/first", "", 400, "first"),
        ("GET jobs?cub=c", "", 400, "`cube`"),
        ("GET cube", "", 404, "path"),
        ("PUT cubes", "", 405, "method"),
    ] {
        let error = send(admin.build_request(line).body(body.to_owned())).assert_status(status);
        assert!(error["message"].as_str().unwrap().contains(cause), "{line}: {error}");
    }
}

/// The operations come from the OpenAPI document, so a new one is covered without being listed here.
#[test]
fn every_operation_needs_a_login_and_most_an_administrator() {
    let sales = SalesFixture::new();
    let anonymous = ApiClient::anonymous(&sales.fixture.gateway);
    let reader = ApiClient::with_local_password(&sales.fixture.gateway, &sales.fixture.db.create_role("reader", ""));
    let document = anonymous.get("openapi.json");
    let non_admin_operations = ["get session", "post query", "get cubes", "get cubes/c", "get access"];
    for (path, operations) in document["paths"].as_object().unwrap() {
        let path = path[1..].replace("{cube}", "c").replace("{rule}", "r").replace("{job}", "1").replace("{oid}", "1");
        let authenticated_operations =
            operations.as_object().unwrap().iter().filter(|(_, it)| it.get("security").is_none());
        for line in authenticated_operations.map(|(method, _)| format!("{method} {path}")) {
            let body = match &*line {
                "post query" => json!({ "sql": "SELECT 1" }),
                "post cubes" | "post estimate" => json!({ "statement": CUBE }),
                "patch cubes/c" => json!({ "enabled": false }),
                "post access/rules" => json!({ "name": "r", "cube": "c", "role": "postgres", "rows": "true" }),
                _ => json!({}),
            };
            anonymous.call_with_body(&line, body.clone()).assert_error(401, "28000");
            let response = reader.call_with_body(&line, body);
            let is_open = non_admin_operations.contains(&&*line) || path.starts_with("tables");
            assert_eq!(response.status, if is_open { 200 } else { 403 }, "{line}: {}", response.body);
        }
    }

    let text = document.to_string();
    for reference in text.split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        let schema = &document["components"]["schemas"][name];
        assert!(schema.is_object() && (schema["type"] != "object" || schema["properties"].is_object()), "{name}");
    }
}
