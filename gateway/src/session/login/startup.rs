//! Reads the messages that precede authentication: encryption requests, then the startup packet.

use std::io;
use std::net::SocketAddr;

use bytes::{BufMut, Bytes};
use cubegate_engine::value::parse_bool;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{LoginError, protocol_violation};
use crate::config::allow_list::ConnectionRequest;
use crate::protocol::buffered_stream::BufferedStream;
use crate::protocol::frame::BodyReader;
use crate::protocol::stream::{CANCEL_REQUEST, GSS_REQUEST, SSL_REQUEST, configure_socket};
use crate::protocol::tls::{HANDSHAKE_RECORD_TYPE, TlsIdentity};

/// PostgreSQL's own limit.
const MAX_STARTUP_BYTES: usize = 10_000;

/// A packet's length and code.
const STARTUP_HEADER_BYTES: usize = 8;

/// Answers the client's requests for encryption. Says whether the link is encrypted.
pub async fn negotiate_tls(
    identity: Option<&TlsIdentity>,
    socket: TcpStream,
    peer: SocketAddr,
) -> Option<(BufferedStream, bool)> {
    let result = handle_encryption_requests(identity, socket).await;
    // Health checks connect and hang up, which is not worth a line.
    let should_log = |error: &&io::Error| error.kind() == io::ErrorKind::InvalidData;
    if let Some(error) = result.as_ref().err().filter(should_log) {
        tracing::info!(%peer, %error, "the TLS handshake failed");
    }
    result.ok()
}

/// Never reads past a request, so that no byte sent in the clear can pass for one sent inside TLS.
async fn handle_encryption_requests(
    identity: Option<&TlsIdentity>,
    mut socket: TcpStream,
) -> io::Result<(BufferedStream, bool)> {
    configure_socket(&socket, None)?;
    let mut header = [0; STARTUP_HEADER_BYTES];
    socket.peek(&mut header[..1]).await?;
    let identity = loop {
        // This is `sslnegotiation=direct`: no packet is long enough to begin with that byte.
        if let Some(identity) = identity.filter(|_| header[0] == HANDSHAKE_RECORD_TYPE) {
            break identity;
        }
        socket.read_exact(&mut header).await?;
        let mut reader = BodyReader(&header);
        match (reader.read_u32() == Some(STARTUP_HEADER_BYTES as u32), reader.read_u32(), identity) {
            (true, Some(SSL_REQUEST), Some(identity)) => {
                socket.write_u8(b'S').await?;
                break identity;
            }
            (true, Some(SSL_REQUEST | GSS_REQUEST), _) => socket.write_u8(b'N').await?,
            _ => {
                let mut stream = BufferedStream::new(Box::new(socket));
                stream.input.put_slice(&header);
                return Ok((stream, false));
            }
        }
    };
    Ok((BufferedStream::new(Box::new(identity.wire_acceptor.accept(socket).await?)), true))
}

#[derive(PartialEq)]
pub enum ReplicationMode {
    None,
    Physical,
    Logical,
}

/// A startup packet or a cancel request.
pub struct StartupPacket(Bytes);

impl StartupPacket {
    pub(super) async fn read(client: &mut BufferedStream) -> Result<StartupPacket, LoginError> {
        let packet = loop {
            match BodyReader(&client.input).read_u32().map(|size| size as usize) {
                Some(size) if !(STARTUP_HEADER_BYTES..=MAX_STARTUP_BYTES).contains(&size) => {
                    return Err(protocol_violation("invalid length of startup packet"));
                }
                Some(size) if size <= client.input.len() => break StartupPacket(client.input.split_to(size).freeze()),
                _ => client.fill().await?,
            }
        };
        if packet.code() != CANCEL_REQUEST && packet.code() >> 16 != 3 {
            return Err(protocol_violation("unsupported frontend protocol"));
        }
        Ok(packet)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The protocol version, or the code of a request.
    pub fn code(&self) -> u32 {
        BodyReader(&self.0[4..]).read_u32().unwrap_or_default()
    }

    pub fn body(&self) -> &[u8] {
        &self.0[STARTUP_HEADER_BYTES..]
    }

    fn parameter_values(&self, name: &'static str) -> impl Iterator<Item = &[u8]> {
        let mut reader = BodyReader(self.body());
        let pairs = std::iter::from_fn(move || {
            Some((reader.read_string().filter(|key| !key.is_empty())?, reader.read_string()?))
        });
        pairs.filter(move |(key, _)| *key == name.as_bytes()).map(|(_, value)| value)
    }

    /// The last value given counts, as in PostgreSQL.
    fn parameter(&self, name: &'static str) -> Option<&[u8]> {
        self.parameter_values(name).last().filter(|value| !value.is_empty())
    }

    /// The parameter is a boolean or `database`. As in PostgreSQL's `ProcessStartupPacket`, a later `true` does not undo
    /// an earlier `database`, and such a session can run SQL.
    pub fn replication_mode(&self) -> ReplicationMode {
        match self.parameter_values("replication").last() {
            Some(value) if parse_bool(&String::from_utf8_lossy(value)) == Some(false) => ReplicationMode::None,
            Some(_) if self.parameter_values("replication").any(|value| value == b"database") => {
                ReplicationMode::Logical
            }
            Some(_) => ReplicationMode::Physical,
            None => ReplicationMode::None,
        }
    }

    pub fn to_connection_request(&self, peer: SocketAddr, encrypted: bool) -> ConnectionRequest<'_> {
        let role = self.parameter("user").unwrap_or_default();
        ConnectionRequest {
            role,
            database: self.parameter("database").unwrap_or(role),
            address: peer.ip().to_canonical(),
            encrypted,
            is_physical_replication: self.replication_mode() == ReplicationMode::Physical,
        }
    }
}
