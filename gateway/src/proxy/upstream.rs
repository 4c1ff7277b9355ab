//! The upstream server's address and TLS settings, which apply to every connection to it.

use std::io;

use anyhow::{Context, bail};
use cubegate_metastore::MetastoreAddress;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::Config;
use tokio_postgres::config::Host;

use crate::protocol::connection_string::{DEFAULT_PORT, parse_connection_string};
use crate::protocol::stream::{BoxedStream, CANCEL_REQUEST, SSL_REQUEST, configure_socket};
use crate::protocol::tls::{SslMode, UpstreamTls};

/// Clients' own connections always go over TCP and with no client certificate. Otherwise `peer` or `cert`
/// authentication would take every client for the gateway.
#[derive(Clone)]
pub struct Upstream {
    /// The service account's login.
    pub config: Config,
    pub tls: UpstreamTls,
    host: String,
    port: u16,
}

/// A connection on which nothing has been said yet.
pub struct UpstreamSocket {
    pub stream: BoxedStream,
    /// The server's certificate, if the connection is encrypted.
    pub certificate: Option<CertificateDer<'static>>,
}

impl Upstream {
    pub fn new(url: &str) -> anyhow::Result<Upstream> {
        Upstream::from_flag("--upstream", url)
    }

    /// `flag` is what messages call the URL.
    pub fn from_flag(flag: &str, url: &str) -> anyhow::Result<Upstream> {
        let (config, tls) = parse_connection_string(flag, url)?;
        config.get_user().with_context(|| format!("{flag} names no user, as in postgres://user@host:5432/database"))?;
        let ([Host::Tcp(host)], []) = (config.get_hosts(), config.get_hostaddrs()) else {
            bail!("{flag} must name exactly one TCP host, as in postgres://user@host:5432/database");
        };
        let port = config.get_ports().first().copied().unwrap_or(DEFAULT_PORT);
        Ok(Upstream { host: host.clone(), port, config, tls })
    }

    /// Where the metastore is: at `url`, or else in this database, under the service account.
    pub fn metastore_address(&self, url: Option<&str>) -> anyhow::Result<MetastoreAddress> {
        let (config, tls) = match url {
            Some(url) => parse_connection_string("--metastore", url)?,
            None => (self.config.clone(), self.tls.clone()),
        };
        Ok(MetastoreAddress { config, tls: tls.service_connector() })
    }

    /// The database that has cubes.
    pub fn database(&self) -> &str {
        self.config.get_dbname().or(self.config.get_user()).unwrap_or_default()
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Sends a cancel request with a backend's key, and waits until the server has acted on it.
    pub async fn send_cancel_request(&self, key: &[u8]) -> io::Result<()> {
        let mut stream = self.connect().await?.stream;
        let header = [8 + key.len() as u32, CANCEL_REQUEST].map(u32::to_be_bytes);
        stream.write_all(&[header.as_flattened(), key].concat()).await?;
        stream.flush().await?;
        // The server's only answer is to close the connection.
        stream.read_u8().await.ok();
        Ok(())
    }

    /// Opens a connection for a client.
    pub async fn connect(&self) -> io::Result<UpstreamSocket> {
        let mut socket = TcpStream::connect((self.host(), self.port)).await?;
        configure_socket(&socket, Some(&self.config))?;
        if self.tls.mode == SslMode::Disable || !request_tls(&mut socket).await? {
            if self.tls.mode > SslMode::Prefer {
                return Err(io::Error::other("The server does not offer TLS, which the gateway's sslmode requires"));
            }
            return Ok(UpstreamSocket { stream: Box::new(socket), certificate: None });
        }
        let name = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
        let stream = self.tls.connector().connect(name, socket).await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first().cloned());
        Ok(UpstreamSocket { stream: Box::new(stream), certificate })
    }
}

/// Reads only the one byte of the answer. Anything after it is unauthenticated, and must fail the handshake.
async fn request_tls(socket: &mut TcpStream) -> io::Result<bool> {
    socket.write_all([8, SSL_REQUEST].map(u32::to_be_bytes).as_flattened()).await?;
    match socket.read_u8().await? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        _ => Err(io::Error::other("The server refused the connection")),
    }
}
