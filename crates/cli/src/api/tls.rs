//! The flags for an `https://` address: which authorities to trust, and the client's own certificate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use belfry_connectors::cryptography;
use clap::Args;
use rustls::AlertDescription::CertificateRequired;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;

use super::base_url::BaseUrl;
use super::login::read_text;
use crate::error::{CliError, CliResult, ErrorKind};

/// The TLS flags.
#[derive(Args)]
pub(crate) struct TlsFlags {
    /// The authorities to trust at an https:// address, in PEM [default: this machine's]
    #[arg(long, global = true, env = "BELFRY_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A client certificate, in PEM
    #[arg(long, global = true, env = "BELFRY_CERT_FILE", value_name = "FILE")]
    cert_file: Option<PathBuf>,
    /// Its private key, in PEM [default: in --cert-file]
    #[arg(long, global = true, env = "BELFRY_KEY_FILE", value_name = "FILE")]
    key_file: Option<PathBuf>,
}

impl TlsFlags {
    /// Checks the flags and reads their files. Returns `None` for an `http://` address.
    pub(super) fn config(self, url: &BaseUrl) -> CliResult<Option<ClientConfig>> {
        // A user who gives these flags expects TLS, so the password must not be sent without it.
        if !url.is_https && (self.ca_file.is_some() || self.cert_file.is_some()) {
            return Err(
                ErrorKind::Usage.error("--ca-file and --cert-file need a --url that begins with https://")
            );
        }
        let authorities = self.ca_file.as_ref().map(|file| certificates("--ca-file", file)).transpose()?;
        let identity = match (&self.cert_file, &self.key_file) {
            (Some(file), key) => Some(identity(file, key.as_ref().unwrap_or(file))?),
            (None, Some(_)) => return Err(ErrorKind::Usage.error("--key-file needs --cert-file")),
            (None, None) => None,
        };
        let config = url.is_https.then(|| client_config(authorities, identity));
        config.transpose().map_err(|error| explain(&url.address, &error))
    }
}

/// Without `authorities`, those of the machine are trusted.
fn client_config(
    authorities: Option<Vec<CertificateDer<'static>>>,
    identity: Option<CertifiedKey>,
) -> Result<ClientConfig, rustls::Error> {
    let builder =
        ClientConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions()?;
    let builder = match authorities {
        Some(authorities) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(authorities);
            builder.with_root_certificates(roots)
        }
        None => builder.with_platform_verifier()?,
    };
    Ok(match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    })
}

fn certificates(flag: &str, file: &Path) -> CliResult<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read_text(flag, file)?.as_bytes()).collect();
    let none = || ErrorKind::Other.error(format!("{flag} {} holds no certificate in PEM", file.display()));
    all.ok().filter(|all| !all.is_empty()).ok_or_else(none)
}

/// Reads the client's certificate and its key, and checks that they belong together.
fn identity(certificate_file: &Path, key_file: &Path) -> CliResult<CertifiedKey> {
    let (chain, pem) = (certificates("--cert-file", certificate_file)?, read_text("--key-file", key_file)?);
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| {
        ErrorKind::Other
            .error(format!("{} holds no private key in PEM without a passphrase", key_file.display()))
    })?;
    CertifiedKey::from_der(chain, key, &cryptography()).map_err(|error| {
        ErrorKind::Other.error(format!("the key in {} does not fit --cert-file: {error}", key_file.display()))
    })
}

/// Turns an error of TLS into advice on which flag to change.
pub(super) fn explain(address: &str, error: &rustls::Error) -> CliError {
    match error {
        rustls::Error::InvalidCertificate(cause) => ErrorKind::Other.error(format!(
            "the certificate of {address} is not trusted: {cause}; --ca-file must name its authority, \
             and --url a name that it is for"
        )),
        rustls::Error::AlertReceived(CertificateRequired) => ErrorKind::Denied
            .error(format!("{address} wants a client certificate: give --cert-file and --key-file")),
        rustls::Error::AlertReceived(alert) => ErrorKind::Denied
            .error(format!("{address} refused the client certificate or the handshake: {alert:?}")),
        rustls::Error::InvalidMessage(_) => ErrorKind::Other
            .error(format!("{address} does not speak TLS: use http://, or the port of http_tls")),
        error => ErrorKind::Other.error(format!("TLS with {address} failed: {error}")),
    }
}
