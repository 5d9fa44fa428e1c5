//! The certificate that the TLS ports present, and the check of clients' certificates.

use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

/// A certificate, its key and the authorities for clients' certificates, read and checked.
#[derive(Clone, Debug)]
pub struct TlsConfig(Arc<ServerConfig>);

/// The [`TlsConfig`] that new connections get. A reload replaces it.
#[derive(Default)]
pub struct CurrentTls(RwLock<Option<TlsConfig>>);

impl CurrentTls {
    pub fn set(&self, config: Option<TlsConfig>) {
        *self.0.write() = config;
    }

    pub(super) fn acceptor(&self) -> Option<TlsAcceptor> {
        self.0.read().as_ref().map(|config| config.0.clone().into())
    }
}

impl TlsConfig {
    /// Reads the PEM files. With `client_ca`, clients need a certificate unless that is turned off.
    /// An error names the key of `[tls]` that is at fault.
    pub fn load(
        certificate: &Path,
        key_file: &Path,
        client_ca: Option<&Path>,
        require_client_certificate: Option<bool>,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self, String> {
        let clients = match (client_ca, require_client_certificate) {
            (None, Some(true)) => return Err("require_client_certificate needs client_ca".to_owned()),
            (None, _) => WebPkiClientVerifier::no_client_auth(),
            (Some(file), is_required) => {
                let mut authorities = RootCertStore::empty();
                authorities.add_parsable_certificates(certificates("client_ca", file)?);
                let mut verifier =
                    WebPkiClientVerifier::builder_with_provider(authorities.into(), provider.clone());
                if is_required == Some(false) {
                    verifier = verifier.allow_unauthenticated();
                }
                verifier.build().map_err(|error| format!("client_ca {}: {error}", file.display()))?
            }
        };
        let chain = certificates("certificate", certificate)?;
        let key = PrivateKeyDer::from_pem_slice(&read("key", key_file)?).map_err(|_| {
            format!("key {} holds no private key in PEM without a passphrase", key_file.display())
        })?;
        let server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_client_cert_verifier(clients).with_single_cert(chain, key))
            .map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => {
                    "the key is not that of the first certificate".to_owned()
                }
                error if error.to_string().contains("UnsupportedCertVersion") => {
                    "the certificate is of X.509 version 1: issue it again with a subjectAltName".to_owned()
                }
                error => format!("the certificate and key cannot be used: {error}"),
            })?;
        Ok(Self(Arc::new(server)))
    }
}

fn read(setting: &str, file: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = std::fs::read(file)
        .map_err(|cause| format!("{setting} {} cannot be read: {cause}", file.display()))?;
    // A byte-order mark would hide the first section.
    if bytes.starts_with("\u{feff}".as_bytes()) {
        bytes.drain(..3);
    }
    Ok(bytes)
}

fn certificates(setting: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Result<Vec<_>, pem::Error> = CertificateDer::pem_slice_iter(&read(setting, file)?).collect();
    all.ok()
        .filter(|all| !all.is_empty())
        .ok_or_else(|| format!("{setting} {} holds no certificate in PEM", file.display()))
}
