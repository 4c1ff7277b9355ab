//! Authentication and admission of HTTP requests.

use std::io::Read;
use std::net::TcpStream;

use reqwest::Certificate;
use serde_json::json;

use super::{ApiClient, read_local_password, send};
use crate::connections::tls::{GATEWAY_CERT_FLAGS, TlsFixture};
use crate::connections::{PASSWORD, start_with_password_roles};
use crate::harness::{Database, Fixture, Gateway, TEST_TIMEOUT, wait_until};

#[test]
fn the_warehouse_checks_the_password_of_every_request() {
    let db = start_with_password_roles(&[]);
    let gateway = Gateway::start(&db);
    let anonymous = ApiClient::anonymous(&gateway);
    for role in ["scram", "md5", "password"] {
        let identity = anonymous.with_login(role, PASSWORD).get("session");
        assert_eq!(identity, json!({ "role": role, "is_admin": false, "database": db.database }));
        for wrong_password in ["sésame-faux", "", &read_local_password(&gateway)] {
            let response = anonymous.with_login(role, wrong_password).call("GET session");
            assert!(response.status == 401 && response.header("www-authenticate").starts_with("Basic"), "{response:?}");
        }
    }

    let log_in = || anonymous.call_with_body("POST session", json!({ "role": "scram", "password": PASSWORD }));
    let with_cookie = |line, (cookie, proof): &(String, String)| {
        send(anonymous.build_request(line).header("cookie", cookie).header("x-login-proof", proof)).status
    };
    let [first, second] = [log_in(), log_in()].map(|response| {
        let (cookie, attributes) = response.header("set-cookie").split_once(';').unwrap();
        assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite=Strict"), "{attributes}");
        (cookie.to_owned(), response.assert_status(200)["proof"].as_str().unwrap().to_owned())
    });
    assert_eq!(with_cookie("GET cubes", &first), 200);
    for (cookie, proof) in [(format!("{}0", first.0), &*first.1), (first.0.clone(), ""), (first.0.clone(), &second.1)] {
        assert_eq!(with_cookie("GET cubes", &(cookie, proof.to_owned())), 401);
    }
    assert_eq!(with_cookie("DELETE session", &first), 204);
    assert_eq!([with_cookie("GET cubes", &first), with_cookie("GET cubes", &second)], [401, 200]);
    db.connect().run("ALTER ROLE scram PASSWORD 'another'");
    assert_eq!(with_cookie("GET cubes", &second), 401);
    assert!(!gateway.read_log().contains("sésame"));
}

#[test]
fn a_role_without_a_password_needs_the_local_one_and_no_other_page_may_call() {
    let mut fixture = Fixture::new("");
    let password = read_local_password(&fixture.gateway);
    fixture.gateway.restart();
    let anonymous = ApiClient::anonymous(&fixture.gateway);
    for guessed_password in ["", "postgres"] {
        let error = anonymous
            .with_login("postgres", guessed_password)
            .post_query("CREATE TABLE reached ()")
            .assert_error(401, "28000");
        assert!(error["hint"].as_str().unwrap().contains("local-password"), "{error}");
        anonymous
            .call_with_body("POST session", json!({ "role": "postgres", "password": guessed_password }))
            .assert_error(401, "28000");
    }

    let admin = anonymous.with_login("postgres", &password);
    let create = |name, value: &str| {
        send(admin.build_request("POST query").header(name, value).json(&json!({ "sql": "CREATE TABLE reached ()" })))
    };
    for (name, value) in [
        ("origin", "https://example.com"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ] {
        create(name, value).assert_error(403, "42501");
    }
    create("origin", &admin.origin).assert_status(200);
}

#[test]
fn the_allow_list_and_the_limits_on_connections_apply() {
    let db = Database::on_shared_server();
    let unlisted = db.create_role("unlisted", "");
    let gateway = Gateway::start_with(&db, &["--allow=postgres all 127.0.0.1", "--max-connections=1"]);
    let admin = ApiClient::admin(&gateway);
    let only_session = gateway.connect();
    let error = ApiClient::with_local_password(&gateway, &unlisted).call("GET cubes").assert_error(401, "28000");
    assert!(error["message"].as_str().unwrap().contains("allow-list"), "{error}");
    admin.call("GET cubes").assert_error(503, "53300");
    assert_eq!(admin.call("GET /healthz").status, 200);
    drop(only_session);
    wait_until("the seat is free", || admin.call("GET cubes").status == 200);
}

#[test]
fn a_connection_that_sends_nothing_is_closed() {
    let db = Database::on_shared_server();
    let gateway = Gateway::start_with(&db, &["--login-timeout=1"]);
    let mut socket = TcpStream::connect(("127.0.0.1", gateway.http_port())).unwrap();
    socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
}

#[test]
fn tls_is_offered_and_can_be_required() {
    let tls_fixture = TlsFixture::new();
    let gateway =
        tls_fixture.start_gateway("localhost", "sslmode=require", &format!("{GATEWAY_CERT_FLAGS} --require-tls"));
    let authority = Certificate::from_pem(&std::fs::read(tls_fixture.expand_paths("~/ca.crt")).unwrap()).unwrap();
    let https = ApiClient::with_root_certificates(&gateway, vec![authority]);
    let response = https.call_with_body("POST session", json!({ "role": "scram", "password": PASSWORD }));
    assert_eq!(response.assert_status(200)["role"], "scram");
    assert!(response.header("set-cookie").contains("Secure"));

    let plain = ApiClient::anonymous(&gateway).with_login("scram", PASSWORD);
    assert_eq!(plain.call("GET cubes").assert_error(401, "28000")["message"], "the gateway requires TLS");
    assert_eq!(plain.call("GET /healthz").status, 200);
}
