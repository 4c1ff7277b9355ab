//! A session's underlying byte stream, with or without TLS.

use std::io;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_postgres::Config;

use super::connection_string::{KEEPALIVE_IDLE, KEEPALIVE_INTERVAL, KEEPALIVE_RETRIES};

/// The codes that take the place of a protocol version in a connection's first packet.
pub const CANCEL_REQUEST: u32 = 80877102;
pub const SSL_REQUEST: u32 = 80877103;
pub const GSS_REQUEST: u32 = 80877104;

pub trait AsyncStream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> AsyncStream for T {}

pub type BoxedStream = Box<dyn AsyncStream>;

/// Turns off Nagle's algorithm and turns on TCP keepalive, with the `keepalives` parameters of `config` or the defaults.
pub fn configure_socket(socket: &TcpStream, config: Option<&Config>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    if config.is_some_and(|config| !config.get_keepalives()) {
        return Ok(());
    }
    let keepalive = TcpKeepalive::new()
        .with_time(config.map_or(KEEPALIVE_IDLE, Config::get_keepalives_idle))
        .with_interval(config.and_then(Config::get_keepalives_interval).unwrap_or(KEEPALIVE_INTERVAL))
        .with_retries(config.and_then(Config::get_keepalives_retries).unwrap_or(KEEPALIVE_RETRIES));
    SockRef::from(socket).set_tcp_keepalive(&keepalive)
}
