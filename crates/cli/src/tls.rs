//! Whom the commands trust at an `https://` address, and the certificate that they show there.

use std::path::{Path, PathBuf};

use belfry_connectors::cryptography;
use clap::Args;
use rustls::AlertDescription::CertificateRequired;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use crate::failure::{Failure, Kind, Outcome};
use crate::login::read_text;

#[derive(Args)]
pub(crate) struct Tls {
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

impl Tls {
    pub(crate) fn config(self, is_https: bool) -> Outcome<TlsConfig> {
        // Whoever names these files does not expect a password to go out in the clear.
        if !is_https && (self.ca_file.is_some() || self.cert_file.is_some()) {
            return Err(
                Kind::Usage.because("--ca-file and --cert-file need a --url that begins with https://")
            );
        }
        let authorities = match &self.ca_file {
            Some(file) => RootCerts::new_with_certs(&for_ureq(&certificates("--ca-file", file)?)),
            None => RootCerts::PlatformVerifier,
        };
        let identity = match (&self.cert_file, &self.key_file) {
            (Some(file), key) => Some(identity(file, key.as_ref().unwrap_or(file))?),
            (None, Some(_)) => return Err(Kind::Usage.because("--key-file needs --cert-file")),
            (None, None) => None,
        };
        let config = TlsConfig::builder().unversioned_rustls_crypto_provider(cryptography());
        Ok(config.root_certs(authorities).client_cert(identity).build())
    }
}

fn certificates(flag: &str, file: &Path) -> Outcome<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read_text(flag, file)?.as_bytes()).collect();
    let none = || Kind::Other.because(format!("{flag} {} holds no certificate in PEM", file.display()));
    all.ok().filter(|all| !all.is_empty()).ok_or_else(none)
}

fn for_ureq(certificates: &[CertificateDer]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|certificate| Certificate::from_der(certificate).to_owned()).collect()
}

fn identity(certificate_file: &Path, key_file: &Path) -> Outcome<ClientCert> {
    let (chain, pem) = (certificates("--cert-file", certificate_file)?, read_text("--key-file", key_file)?);
    let keys =
        PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok().zip(PrivateKey::from_pem(pem.as_bytes()).ok());
    let (to_check, key) = keys.ok_or_else(|| {
        Kind::Other
            .because(format!("{} holds no private key in PEM without a passphrase", key_file.display()))
    })?;
    let identity = ClientCert::new_with_certs(&for_ureq(&chain), key);
    // ureq panics on a pair that does not fit.
    CertifiedKey::from_der(chain, to_check, &cryptography()).map_err(|error| {
        Kind::Other.because(format!("the key in {} does not fit --cert-file: {error}", key_file.display()))
    })?;
    Ok(identity)
}

pub(crate) fn failure(address: &str, error: &rustls::Error) -> Failure {
    match error {
        rustls::Error::InvalidCertificate(cause) => Kind::Other.because(format!(
            "the certificate of {address} is not trusted: {cause}; --ca-file must name its authority, \
             and --url a name that it is for"
        )),
        rustls::Error::AlertReceived(CertificateRequired) => Kind::Denied
            .because(format!("{address} wants a client certificate: give --cert-file and --key-file")),
        rustls::Error::AlertReceived(alert) => Kind::Denied
            .because(format!("{address} refused the client certificate or the handshake: {alert:?}")),
        rustls::Error::InvalidMessage(_) => {
            Kind::Other.because(format!("{address} does not speak TLS: use http://, or the port of http_tls"))
        }
        error => Kind::Other.because(format!("TLS with {address} failed: {error}")),
    }
}
