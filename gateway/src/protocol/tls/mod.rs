//! TLS for both client connections and upstream connections.

mod identity;
mod upstream;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub use self::identity::TlsIdentity;
pub use self::upstream::{SslMode, UpstreamTls};

/// The first byte that a TLS client sends.
pub const HANDSHAKE_RECORD_TYPE: u8 = 0x16;

/// The protocol's name in ALPN.
const ALPN_PROTOCOL: &[u8] = b"postgresql";

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but it builds without cmake")]
fn create_provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// For the libraries that take their cryptography from the process.
pub fn install_provider() {
    // It fails only when that has been done before.
    Arc::unwrap_or_clone(create_provider()).install_default().ok();
}

/// The certificates of a PEM file: at least one.
fn read_certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("could not read certificates from {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(certificates)
}
