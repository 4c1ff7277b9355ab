//! The HTTP port: the REST API, its logins, the console, metrics and health checks.

mod api;
mod console;
mod errors;
mod login;
mod monitoring;

use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use reqwest::{Certificate, Method};
use serde_json::{Value, json};

use crate::harness::{Gateway, TEST_TIMEOUT};

/// A caller of one gateway.
#[derive(Clone)]
struct ApiClient {
    client: Client,
    origin: String,
    credentials: Option<(String, String)>,
}

#[derive(Debug)]
struct ApiResponse {
    status: u16,
    headers: HeaderMap,
    body: String,
}

impl ApiClient {
    fn anonymous(gateway: &Gateway) -> ApiClient {
        ApiClient::with_root_certificates(gateway, Vec::new())
    }

    /// With authorities, it uses TLS.
    fn with_root_certificates(gateway: &Gateway, root_certificates: Vec<Certificate>) -> ApiClient {
        let scheme_and_host = if root_certificates.is_empty() { "http://127.0.0.1" } else { "https://localhost" };
        let origin = format!("{scheme_and_host}:{}", gateway.http_port());
        cubegate::protocol::tls::install_provider();
        let builder = Client::builder().tls_certs_only(root_certificates).no_proxy().pool_max_idle_per_host(0);
        let client = builder.timeout(TEST_TIMEOUT).build().unwrap();
        ApiClient { client, origin, credentials: None }
    }

    /// A role that the warehouse lets in without a password.
    fn with_local_password(gateway: &Gateway, role: &str) -> ApiClient {
        ApiClient::anonymous(gateway).with_login(role, &read_local_password(gateway))
    }

    fn admin(gateway: &Gateway) -> ApiClient {
        ApiClient::with_local_password(gateway, "postgres")
    }

    fn with_login(&self, role: &str, password: &str) -> ApiClient {
        ApiClient { credentials: Some((role.into(), password.into())), ..self.clone() }
    }

    /// `line` is a method and a path, which is under `/api/v1` unless it starts with a slash.
    fn build_request(&self, request_line: &str) -> RequestBuilder {
        let (method, path) = request_line.split_once(' ').unwrap();
        let root = if path.starts_with('/') { "" } else { "/api/v1/" };
        let method = Method::from_bytes(method.to_uppercase().as_bytes()).unwrap();
        let request = self.client.request(method, format!("{}{root}{path}", self.origin));
        self.credentials.iter().fold(request, |request, (role, password)| request.basic_auth(role, Some(password)))
    }

    fn call(&self, request_line: &str) -> ApiResponse {
        send(self.build_request(request_line))
    }

    fn call_with_body(&self, request_line: &str, body: Value) -> ApiResponse {
        send(self.build_request(request_line).json(&body))
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.call(&format!("GET {path}")).assert_status(200)
    }

    fn post_query(&self, sql: &str) -> ApiResponse {
        self.call_with_body("POST query", json!({ "sql": sql }))
    }
}

fn send(request: RequestBuilder) -> ApiResponse {
    let response = request.send().unwrap();
    ApiResponse {
        status: response.status().as_u16(),
        headers: response.headers().clone(),
        body: response.text().unwrap(),
    }
}

fn read_local_password(gateway: &Gateway) -> String {
    std::fs::read_to_string(gateway.data_dir().join("local-password")).unwrap().trim().into()
}

impl ApiResponse {
    #[track_caller]
    fn assert_status(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    fn assert_error(&self, status: u16, code: &str) -> Value {
        let error = self.assert_status(status);
        assert_eq!(error["code"], code, "{error}");
        error
    }

    #[track_caller]
    fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}
