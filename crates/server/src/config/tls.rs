//! The certificate that the TLS ports show, and the check of clients' certificates.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;

/// `[tls]`, with its files read.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Files")]
pub(crate) struct Tls {
    files: Files,
    server: Arc<ServerConfig>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table that begins with the line [tls]")]
struct Files {
    certificate: PathBuf,
    key: PathBuf,
    client_ca: Option<PathBuf>,
    require_client_certificate: Option<bool>,
}

impl Tls {
    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.server.clone().into()
    }
}

impl PartialEq for Tls {
    fn eq(&self, other: &Self) -> bool {
        self.files == other.files
    }
}

impl TryFrom<Files> for Tls {
    type Error = String;

    fn try_from(files: Files) -> Result<Self, String> {
        let provider = belfry_connectors::cryptography();
        let clients = match (&files.client_ca, files.require_client_certificate) {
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
        let chain = certificates("certificate", &files.certificate)?;
        let key = PrivateKeyDer::from_pem_slice(&read("key", &files.key)?).map_err(|_| {
            format!("key {} holds no private key in PEM without a passphrase", files.key.display())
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
        Ok(Self { files, server: Arc::new(server) })
    }
}

fn read(key: &str, file: &Path) -> Result<Vec<u8>, String> {
    let mut bytes =
        std::fs::read(file).map_err(|cause| format!("{key} {} cannot be read: {cause}", file.display()))?;
    // A byte-order mark would hide the first section.
    if bytes.starts_with("\u{feff}".as_bytes()) {
        bytes.drain(..3);
    }
    Ok(bytes)
}

fn certificates(key: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Result<Vec<_>, pem::Error> = CertificateDer::pem_slice_iter(&read(key, file)?).collect();
    all.ok()
        .filter(|all| !all.is_empty())
        .ok_or_else(|| format!("{key} {} holds no certificate in PEM", file.display()))
}
