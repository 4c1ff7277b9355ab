//! The server at `--http`: the REST API, the console, metrics and health checks.
//!
//! The API has no business logic or privileges of its own. Each request logs in as a client of the gateway's session
//! code and sends statements, so the allow-list, the limits and every privilege check apply as on the wire protocol
//! port.

mod api;
mod browser;
mod connection;
mod console;
mod credentials;
mod error;
mod health;
mod listener;
mod login;
mod metrics;
mod reply;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use axum::routing::get;
use axum::{Router, middleware};
use tokio::net::TcpListener;

use self::credentials::{ConsoleSessions, LocalPassword};
use crate::session::Gateway;

pub struct HttpServer {
    listener: TcpListener,
    state: Arc<HttpState>,
}

/// What every request shares.
struct HttpState {
    gateway: Arc<Gateway>,
    local_password: LocalPassword,
    sessions: ConsoleSessions,
    address: SocketAddr,
}

/// The other end of a request's connection.
#[derive(Clone, Copy)]
struct HttpPeer {
    address: SocketAddr,
    encrypted: bool,
}

impl HttpServer {
    pub fn new(listener: TcpListener, gateway: Arc<Gateway>, data_dir: &Path) -> anyhow::Result<HttpServer> {
        let (local_password, address) = (LocalPassword::load_or_create(data_dir)?, listener.local_addr()?);
        let state = HttpState { gateway, local_password, sessions: ConsoleSessions::default(), address };
        Ok(HttpServer { listener, state: Arc::new(state) })
    }

    pub fn address(&self) -> SocketAddr {
        self.state.address
    }

    pub async fn run(self) {
        let routes = Router::new()
            .route("/healthz", get(health::alive))
            .route("/readyz", get(health::ready))
            .route("/metrics", get(health::metrics))
            .merge(api::routes())
            .merge(console::routes())
            .layer(middleware::map_response(browser::add_security_headers))
            .with_state(self.state.clone());
        listener::run_accept_loop(self.listener, self.state.gateway.clone(), routes).await;
    }
}
