//! Forwards the upstream's authentication challenges to the client, and the client's responses to the upstream.
//!
//! SCRAM with channel binding signs the server's certificate to prevent a man in the middle. The gateway is such an
//! intermediary, so binding succeeds only if it presents the upstream server's certificate. Removing
//! `SCRAM-SHA-256-PLUS` from the mechanism list is not always sufficient: a libpq client that uses TLS then reports
//! that it supports binding, and the upstream treats that as a downgrade attack.

use std::net::IpAddr;

use bytes::{BufMut, Bytes};
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};

use super::{ClientTransport, LoginError, protocol_violation};
use crate::error::{PgError, SqlState};
use crate::protocol::backend;
use crate::protocol::buffered_stream::BufferedStream;
use crate::protocol::frame::{self, BodyReader, Frame, HEADER_BYTES};
use crate::proxy::cancel::CancelKey;
use crate::proxy::connection::ProxyConnection;

/// PostgreSQL's own limit on an answer to a challenge.
const MAX_AUTH_RESPONSE_BYTES: usize = 65_535;
const MAX_LOGIN_MESSAGE_BYTES: usize = 1 << 20;

/// The tag of every answer.
const AUTH_RESPONSE_TAG: u8 = b'p';

// The steps of an Authentication message.
const AUTH_OK: u32 = 0;
const AUTH_CLEARTEXT: u32 = 3;
const AUTH_GSS_CONTINUE: u32 = 8;
const AUTH_SASL: u32 = 10;
const AUTH_SASL_CONTINUE: u32 = 11;
const AUTH_SASL_FINAL: u32 = 12;

/// What to do when the upstream offers channel binding.
#[derive(Clone, Copy, PartialEq)]
pub enum ChannelBindingMode {
    /// Both legs show the same certificate.
    PassThrough,
    /// Offer SCRAM without it.
    Disabled,
    /// Ask for the password inside TLS, and log in with it.
    RequestPassword,
}

/// Where a client is, which decides whether the warehouse's `trust` reaches it.
#[derive(Clone, Copy)]
pub enum ClientOrigin {
    Local,
    /// An HTTP request from a loopback address, which may be a web page's or a proxy's.
    LocalHttp,
    Remote,
}

impl ClientOrigin {
    pub fn classify(transport: &ClientTransport, address: IpAddr) -> ClientOrigin {
        match transport {
            _ if !address.to_canonical().is_loopback() => ClientOrigin::Remote,
            ClientTransport::Http { has_local_password: false, .. } => ClientOrigin::LocalHttp,
            _ => ClientOrigin::Local,
        }
    }
}

pub(super) async fn authenticate(
    connection: &mut ProxyConnection,
    binding: ChannelBindingMode,
    origin: ClientOrigin,
) -> Result<Option<CancelKey>, LoginError> {
    let (mut challenged, mut key) = (false, None);
    loop {
        let message = read_upstream_message(connection).await?;
        let (tag, body) = (message[0], &message[HEADER_BYTES..]);
        let auth_code = parse_auth_code(&message);
        let is_challenge = !matches!(auth_code, None | Some(AUTH_OK | AUTH_SASL_FINAL));
        challenged |= is_challenge;
        if auth_code == Some(AUTH_OK) {
            check_challenged(challenged, origin).map_err(LoginError::Rejected)?;
        }
        match binding {
            ChannelBindingMode::Disabled if offers_binding(&message) => offer_unbound_scram(connection).await?,
            ChannelBindingMode::RequestPassword if offers_binding(&message) => log_in_with_password(connection).await?,
            _ => {
                connection.client.output.put_slice(&message);
                connection.protocol_state.record_response(tag, body);
                match tag {
                    backend::READY => return Ok(key),
                    backend::BACKEND_KEY => key = Some(body.into()),
                    _ if is_challenge
                        && (auth_code != Some(AUTH_GSS_CONTINUE) || is_client_next(connection).await?) =>
                    {
                        let response = read_client_response(connection).await?;
                        send_auth_response(connection, &[&response]).await?;
                    }
                    _ => {}
                }
            }
        }
    }
}

/// Waits until either side has sent something. Only the GSSAPI libraries know whether a token is the last: after that
/// one the client sends nothing, and the upstream continues.
async fn is_client_next(connection: &mut ProxyConnection) -> Result<bool, LoginError> {
    connection.client.flush().await?;
    if connection.upstream.input.is_empty() && connection.client.input.is_empty() {
        tokio::select! {
            filled = connection.upstream.fill() => filled?,
            filled = connection.client.fill() => filled?,
        }
    }
    Ok(connection.upstream.input.is_empty())
}

fn parse_auth_code(message: &[u8]) -> Option<u32> {
    BodyReader(&message[HEADER_BYTES..]).read_u32().filter(|_| message[0] == backend::AUTHENTICATION)
}

fn offers_binding(message: &[u8]) -> bool {
    parse_auth_code(message) == Some(AUTH_SASL)
        && message[HEADER_BYTES + 4..].split(|&byte| byte == 0).any(|name| name == SCRAM_SHA_256_PLUS.as_bytes())
}

async fn offer_unbound_scram(connection: &mut ProxyConnection) -> Result<(), LoginError> {
    write_challenge(connection, AUTH_SASL, format!("{SCRAM_SHA_256}\0\0").as_bytes());
    let response = read_client_response(connection).await?;
    let mut reader = BodyReader(&response);
    // RFC 5802's flag `y`: "I could bind, but I think that you cannot."
    if reader.read_string().and_then(|_| reader.read_value()).flatten().is_some_and(|first| first.starts_with(b"y,")) {
        return Err(LoginError::Rejected(
            PgError::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, "SCRAM channel binding cannot pass the gateway")
                .detail("The gateway and the warehouse use TLS with different certificates.")
                .hint("Connect with channel_binding=disable, or start the gateway with --take-passwords or with the warehouse's certificate."),
        ));
    }
    send_auth_response(connection, &[&response]).await
}

async fn log_in_with_password(connection: &mut ProxyConnection) -> Result<(), LoginError> {
    write_challenge(connection, AUTH_CLEARTEXT, &[]);
    let response = read_client_response(connection).await?;
    let password =
        BodyReader(&response).read_string().ok_or_else(|| protocol_violation("invalid password packet size"))?;
    let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
    let length = (scram.message().len() as u32).to_be_bytes();
    send_auth_response(connection, &[SCRAM_SHA_256.as_bytes(), b"\0", &length, scram.message()]).await?;
    scram.update(&read_scram_message(connection, AUTH_SASL_CONTINUE).await?).map_err(|_| scram_error())?;
    send_auth_response(connection, &[scram.message()]).await?;
    scram.finish(&read_scram_message(connection, AUTH_SASL_FINAL).await?).map_err(|_| scram_error())
}

async fn read_scram_message(connection: &mut ProxyConnection, auth_code: u32) -> Result<Bytes, LoginError> {
    let message = read_upstream_message(connection).await?;
    if parse_auth_code(&message) == Some(auth_code) {
        Ok(message.slice(HEADER_BYTES + 4..))
    } else {
        Err(scram_error())
    }
}

fn scram_error() -> LoginError {
    LoginError::Rejected(
        PgError::new(SqlState::CONNECTION_FAILURE, "the warehouse did not complete the SCRAM exchange")
            .hint("Check that the gateway's --upstream names the right server."),
    )
}

fn write_challenge(connection: &mut ProxyConnection, auth_code: u32, data: &[u8]) {
    frame::write_frame(&mut connection.client.output, backend::AUTHENTICATION, |out| {
        out.put_u32(auth_code);
        out.put_slice(data);
    });
}

/// The body of the client's answer to what it has been asked.
async fn read_client_response(connection: &mut ProxyConnection) -> Result<Bytes, LoginError> {
    connection.client.flush().await?;
    let response = read_frame(&mut connection.client, MAX_AUTH_RESPONSE_BYTES).await?;
    // A client that lacks the password hangs up, and some say goodbye first.
    if response[0] == AUTH_RESPONSE_TAG { Ok(response.slice(HEADER_BYTES..)) } else { Err(LoginError::Silent) }
}

async fn send_auth_response(connection: &mut ProxyConnection, response: &[&[u8]]) -> Result<(), LoginError> {
    frame::write_frame(&mut connection.upstream.output, AUTH_RESPONSE_TAG, |out| {
        response.iter().for_each(|part| out.put_slice(part))
    });
    Ok(connection.upstream.flush().await?)
}

/// The upstream's next message. An error is passed on to the client and ends the login.
async fn read_upstream_message(connection: &mut ProxyConnection) -> Result<Bytes, LoginError> {
    if Frame::parse_first(&connection.upstream.input).is_none() {
        connection.client.flush().await?;
    }
    let message = read_frame(&mut connection.upstream, MAX_LOGIN_MESSAGE_BYTES).await.map_err(|_| {
        LoginError::Rejected(
            PgError::new(SqlState::CONNECTION_FAILURE, "the warehouse closed the connection during login")
                .hint("The warehouse may be restarting. Connect again."),
        )
    })?;
    if message[0] == backend::ERROR {
        connection.client.output.put_slice(&message);
        return Err(LoginError::Upstream(backend::read_error(&message[HEADER_BYTES..]).code.code().into()));
    }
    Ok(message)
}

async fn read_frame(stream: &mut BufferedStream, max_bytes: usize) -> Result<Bytes, LoginError> {
    loop {
        match frame::parse_header(&stream.input) {
            Ok(Some((_, size))) if size <= stream.input.len().min(max_bytes) => {
                return Ok(stream.input.split_to(size).freeze());
            }
            Ok(header) if header.is_none_or(|(_, size)| size <= max_bytes) => stream.fill().await?,
            _ => return Err(protocol_violation("invalid message length")),
        }
    }
}

/// `pg_hba.conf` sees the gateway's address, so its `trust` would reach every client that can reach the gateway.
fn check_challenged(challenged: bool, origin: ClientOrigin) -> Result<(), PgError> {
    let auth_error = |message| PgError::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message);
    match origin {
        ClientOrigin::LocalHttp if !challenged => Err(auth_error("login over HTTP needs a password")
            .detail("The warehouse asks for none from this role, so any web page could pass for it.")
            .hint("Give as the password the contents of the file local-password in the gateway's --data-dir.")),
        ClientOrigin::Remote if !challenged => Err(auth_error("login without a password is only allowed locally")
            .detail("The warehouse trusts the gateway's address, and this connection comes from another.")
            .hint("Use scram-sha-256 for the gateway's address in pg_hba.conf.")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warehouses_trust_reaches_only_local_clients() {
        let transport =
            ClientTransport::Http { pipe: tokio::io::duplex(1).0, encrypted: false, has_local_password: true };
        for (address, is_local) in [("127.0.0.1", true), ("::1", true), ("192.0.2.1", false), ("2001:db8::1", false)] {
            let origin = ClientOrigin::classify(&transport, address.parse().unwrap());
            assert_eq!(check_challenged(false, origin).is_ok(), is_local, "{address}");
            assert!(check_challenged(true, origin).is_ok());
        }
    }
}
