//! The login sequence, from a client's first packet to its first ReadyForQuery.
//!
//! The upstream authenticates the client. The gateway forwards challenges and responses, and never stores or logs a
//! password.

mod challenge;
mod startup;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::BufMut;
use tokio::io::DuplexStream;
use tokio::net::TcpStream;

use self::challenge::{ChannelBindingMode, ClientOrigin, authenticate};
use self::startup::{ReplicationMode, StartupPacket};
use super::Gateway;
use super::admission::ConnectionSettings;
use crate::config::allow_list::ConnectionRequest;
use crate::config::args::GatewayRole;
use crate::error::{PgError, SqlState};
use crate::protocol::backend::{self, Severity};
use crate::protocol::buffered_stream::BufferedStream;
use crate::protocol::stream::CANCEL_REQUEST;
use crate::proxy::cancel::CancelKey;
use crate::proxy::connection::ProxyConnection;
use crate::proxy::upstream::UpstreamSocket;
use crate::util::semaphore::Permit;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How a client reaches its session.
pub enum ClientTransport {
    Socket(TcpStream),
    /// An HTTP request, through a pipe in this process.
    Http {
        pipe: DuplexStream,
        /// Whether the request came inside TLS.
        encrypted: bool,
        has_local_password: bool,
    },
}

pub struct AuthenticatedClient {
    pub connection: ProxyConnection,
    pub role: Arc<str>,
    /// Whether this is an ordinary session on the database that has cubes.
    pub has_cubes: bool,
    pub cancel_key: Option<CancelKey>,
    /// The session's place among `--max-connections`.
    _permit: Permit,
}

enum LoginError {
    /// The connection broke, or needs no answer.
    Silent,
    /// The upstream has said why, with this SQLSTATE.
    Upstream(String),
    Rejected(PgError),
}

impl From<io::Error> for LoginError {
    fn from(_: io::Error) -> Self {
        LoginError::Silent
    }
}

/// `None` when the connection is over: it was refused, it took too long, or it carried a cancel request.
pub async fn log_in(gateway: &Gateway, transport: ClientTransport, peer: SocketAddr) -> Option<AuthenticatedClient> {
    let settings = gateway.admission.settings();
    let result =
        tokio::time::timeout(settings.login_timeout, Box::pin(negotiate_login(gateway, &settings, transport, peer)))
            .await;
    result
        .inspect_err(|_| tracing::info!(%peer, "closed a connection that did not log in within --login-timeout"))
        .ok()?
}

async fn negotiate_login(
    gateway: &Gateway,
    settings: &ConnectionSettings,
    transport: ClientTransport,
    peer: SocketAddr,
) -> Option<AuthenticatedClient> {
    let origin = ClientOrigin::classify(&transport, peer.ip());
    let (mut client, encrypted) = match transport {
        ClientTransport::Socket(socket) => startup::negotiate_tls(settings.identity.as_ref(), socket, peer).await?,
        ClientTransport::Http { pipe, encrypted, .. } => (BufferedStream::new(Box::new(pipe)), encrypted),
    };
    let packet = match StartupPacket::read(&mut client).await {
        Ok(packet) if packet.code() == CANCEL_REQUEST => return handle_cancel_request(gateway, &packet).await,
        Ok(packet) => packet,
        Err(login_error) => return reject_client(client, login_error, peer, "an unknown client").await,
    };
    let request = packet.to_connection_request(peer, encrypted);
    let (_permit, upstream, binding) = match open_upstream(gateway, settings, &packet, &request).await {
        Ok(opened) => opened,
        Err(login_error) => return reject_client(client, login_error, peer, &request).await,
    };
    let mut connection = ProxyConnection::new(client, upstream, gateway.database.registry.memory.clone());
    match authenticate(&mut connection, binding, origin).await {
        Ok(cancel_key) => {
            tracing::info!(%peer, "logged in: {request}");
            let has_cubes = request.database == gateway.upstream.database().as_bytes()
                && packet.replication_mode() == ReplicationMode::None;
            Some(AuthenticatedClient {
                connection,
                role: String::from_utf8_lossy(request.role).into(),
                has_cubes,
                cancel_key,
                _permit,
            })
        }
        Err(login_error) => reject_client(connection.client, login_error, peer, &request).await,
    }
}

async fn reject_client(
    mut client: BufferedStream,
    login_error: LoginError,
    peer: SocketAddr,
    client_label: impl std::fmt::Display,
) -> Option<AuthenticatedClient> {
    match login_error {
        LoginError::Silent => {}
        // Only the code: the message may quote the client's startup options.
        LoginError::Upstream(code) => tracing::info!(%peer, %code, "the warehouse refused {client_label}"),
        LoginError::Rejected(error) => {
            tracing::info!(%peer, %error, "refused {client_label}");
            backend::write_error(&mut client.output, Severity::Fatal, &error);
        }
    }
    client.shut_down().await.ok();
    None
}

async fn handle_cancel_request(gateway: &Gateway, packet: &StartupPacket) -> Option<AuthenticatedClient> {
    gateway.database.registry.cluster.cancel_session(packet.body());
    // Clients take the closing of their connection to mean that the server has acted.
    gateway.upstream.send_cancel_request(packet.body()).await.ok();
    None
}

async fn open_upstream(
    gateway: &Gateway,
    settings: &ConnectionSettings,
    packet: &StartupPacket,
    request: &ConnectionRequest<'_>,
) -> Result<(Permit, BufferedStream, ChannelBindingMode), LoginError> {
    if gateway.database.registry.cluster.role == GatewayRole::Build {
        let error = PgError::new(SqlState::CANNOT_CONNECT_NOW, "this gateway only builds cubes");
        return Err(LoginError::Rejected(error.hint("Connect to one whose --role is query or all.")));
    }
    let permit = gateway.admission.admit_session(request).map_err(LoginError::Rejected)?;
    let UpstreamSocket { stream, certificate } = connect_upstream(gateway).await?;
    let presented_certificate =
        settings.identity.as_ref().filter(|_| request.encrypted).map(|identity| &identity.certificate);
    let binding = match (presented_certificate, &certificate) {
        (Some(gateway_certificate), Some(upstream_certificate)) if gateway_certificate == upstream_certificate => {
            ChannelBindingMode::PassThrough
        }
        (Some(_), Some(_)) if settings.take_passwords => ChannelBindingMode::RequestPassword,
        _ => ChannelBindingMode::Disabled,
    };
    let mut upstream = BufferedStream::new(stream);
    upstream.output.put_slice(packet.bytes());
    upstream.flush().await?;
    Ok((permit, upstream, binding))
}

async fn connect_upstream(gateway: &Gateway) -> Result<UpstreamSocket, LoginError> {
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, gateway.upstream.connect()).await;
    connected.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| {
        LoginError::Rejected(
            PgError::new(SqlState::CONNECTION_FAILURE, "could not connect to the warehouse")
                .detail(format!("{error}."))
                .hint("Try again later. If this goes on, check the server, sslmode and sslrootcert of the gateway's --upstream."),
        )
    })
}

fn protocol_violation(message: &str) -> LoginError {
    let error = PgError::new(SqlState::PROTOCOL_VIOLATION, message);
    LoginError::Rejected(error.hint("This port speaks version 3 of PostgreSQL's protocol."))
}
