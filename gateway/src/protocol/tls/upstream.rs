//! Verifies the upstream server's certificate according to libpq's `sslmode`.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, bail};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_rustls::TlsConnector;

use super::{ALPN_PROTOCOL, create_provider, read_certificates};

/// From the least strict to the most.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum SslMode {
    Disable,
    /// Also `allow`: either way, a server that offers TLS and one that does not both work.
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl FromStr for SslMode {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> anyhow::Result<SslMode> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            "require" => SslMode::Require,
            "verify-ca" => SslMode::VerifyCa,
            "verify-full" => SslMode::VerifyFull,
            _ => bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
        })
    }
}

#[derive(Clone)]
pub struct UpstreamTls {
    pub mode: SslMode,
    /// The trusted authorities. Without it, `verify-full` trusts the system's.
    pub root_file: Option<PathBuf>,
    /// The files of the service account's client certificate and its key.
    pub identity_files: Option<(PathBuf, PathBuf)>,
    client_config: Arc<ClientConfig>,
    service_config: Arc<ClientConfig>,
}

impl UpstreamTls {
    /// As in libpq, `sslrootcert` raises `require` to `verify-ca`, and its value `system` means `verify-full`.
    pub fn new(
        mode: SslMode,
        sslrootcert: Option<PathBuf>,
        identity_files: Option<(PathBuf, PathBuf)>,
    ) -> anyhow::Result<UpstreamTls> {
        let (mode, root_file) = match (mode, sslrootcert) {
            (_, Some(path)) if path == Path::new("system") => (SslMode::VerifyFull, None),
            (SslMode::Require, Some(path)) => (SslMode::VerifyCa, Some(path)),
            (SslMode::VerifyCa, None) => bail!("sslmode=verify-ca needs sslrootcert, the authority's certificate"),
            given => given,
        };
        let mut roots = RootCertStore::empty();
        if mode >= SslMode::VerifyCa {
            roots.add_parsable_certificates(match &root_file {
                Some(path) => read_certificates(path)?,
                None => rustls_native_certs::load_native_certs().certs,
            });
        }
        let verifier = SslModeVerifier { mode, roots, algorithms: create_provider().signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(create_provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let service_config = match identity_files.as_ref().filter(|_| mode != SslMode::Disable) {
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_file(key)
                    .with_context(|| format!("could not read an unencrypted private key from {}", key.display()))?;
                let config = builder.clone().with_client_auth_cert(read_certificates(certificate)?, key);
                config.context("sslkey is not the key of sslcert")?
            }
            None => builder.clone().with_no_client_auth(),
        };
        // Each has a session cache of its own, so no client resumes a session that the certificate authenticated.
        let [client_config, service_config] = [builder.with_no_client_auth(), service_config].map(|mut config| {
            config.alpn_protocols = vec![ALPN_PROTOCOL.into()];
            Arc::new(config)
        });
        Ok(UpstreamTls { mode, root_file, identity_files, client_config, service_config })
    }

    /// For clients' own connections, which never show the service account's certificate.
    pub fn connector(&self) -> TlsConnector {
        self.client_config.clone().into()
    }

    /// For the service account's.
    pub fn service_connector(&self) -> MakeRustlsConnect {
        MakeRustlsConnect::new((*self.service_config).clone())
    }
}

/// In every mode the server must prove that it holds its certificate's key, which channel binding relies on.
#[derive(Debug)]
struct SslModeVerifier {
    mode: SslMode,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for SslModeVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.mode >= SslMode::VerifyCa {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
            if self.mode == SslMode::VerifyFull {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
