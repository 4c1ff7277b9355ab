//! The HTTP listener. Like the wire protocol port, one port accepts both TLS and plaintext connections.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::serve::Listener;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};

use super::HttpPeer;
use crate::protocol::stream::{BoxedStream, configure_socket};
use crate::protocol::tls::{HANDSHAKE_RECORD_TYPE, TlsIdentity};
use crate::session::Gateway;
use crate::util::semaphore::ResizableSemaphore;
use crate::util::task;

/// Counted apart from the wire port's, so that neither can crowd out the other.
const MAX_SOCKETS: usize = 1024;
const MAX_HEADER_BYTES: usize = 64 << 10;

pub async fn run_accept_loop(mut listener: TcpListener, gateway: Arc<Gateway>, routes: Router) {
    let sockets = ResizableSemaphore::new(MAX_SOCKETS);
    loop {
        let permit = sockets.acquire().await;
        let (socket, address) = Listener::accept(&mut listener).await;
        let (gateway, routes) = (gateway.clone(), routes.clone());
        task::spawn(async move {
            if let Err(error) = serve_connection(&gateway, routes, socket, address).await {
                tracing::debug!(peer = %address, %error, "an HTTP connection broke");
            }
            drop(permit);
        });
    }
}

async fn serve_connection(
    gateway: &Gateway,
    routes: Router,
    socket: TcpStream,
    address: SocketAddr,
) -> anyhow::Result<()> {
    let settings = gateway.admission.settings();
    let handshake = negotiate_tls(settings.identity.as_ref(), socket);
    let (stream, encrypted) = tokio::time::timeout(settings.login_timeout, handshake).await??;
    let service = TowerToHyperService::new(tower::Layer::layer(&Extension(HttpPeer { address, encrypted }), routes));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(settings.login_timeout)
        .max_header_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let (mut connection, shutdown) = (pin!(connection), &gateway.admission.shutdown);
    // What arrives during a shutdown is a health check or is refused, and does not hold the shutdown up.
    if shutdown.is_cancelled() {
        return Ok(connection.await?);
    }
    let _tracker_token = gateway.http_connections.token();
    if let Some(result) = shutdown.run_until_cancelled(connection.as_mut()).await {
        return Ok(result?);
    }
    connection.as_mut().graceful_shutdown();
    Ok(connection.await?)
}

/// Also says whether the stream is encrypted.
async fn negotiate_tls(identity: Option<&TlsIdentity>, socket: TcpStream) -> io::Result<(BoxedStream, bool)> {
    configure_socket(&socket, None)?;
    let mut first = [0];
    socket.peek(&mut first).await?;
    Ok(match identity.filter(|_| first == [HANDSHAKE_RECORD_TYPE]) {
        Some(identity) => (Box::new(identity.https_acceptor.accept(socket).await?), true),
        None => (Box::new(socket), false),
    })
}
