//! The server certificate that the gateway presents to clients.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use super::{ALPN_PROTOCOL, create_provider, read_certificates};

pub struct TlsIdentity {
    pub wire_acceptor: TlsAcceptor,
    pub https_acceptor: TlsAcceptor,
    pub certificate: CertificateDer<'static>,
}

impl TlsIdentity {
    pub fn load(chain: &Path, key: &Path) -> anyhow::Result<TlsIdentity> {
        let chain = read_certificates(chain)?;
        let certificate = chain[0].clone();
        let key = PrivateKeyDer::from_pem_file(key)
            .with_context(|| format!("could not read an unencrypted private key from {}", key.display()))?;
        let mut config = ServerConfig::builder_with_provider(create_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .context("--tls-cert must be a version 3 certificate, and --tls-key its key")?;
        let mut https = config.clone();
        https.alpn_protocols = vec![b"http/1.1".into()];
        config.alpn_protocols = vec![ALPN_PROTOCOL.into()];
        // PostgreSQL resumes no sessions, so its clients have no use for tickets.
        config.send_tls13_tickets = 0;
        Ok(TlsIdentity { wire_acceptor: Arc::new(config).into(), https_acceptor: Arc::new(https).into(), certificate })
    }
}
