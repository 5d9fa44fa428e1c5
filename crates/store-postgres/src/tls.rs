//! What libpq's `sslmode`, `sslrootcert`, `sslcert` and `sslkey` mean, in rustls.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, InconsistentKeys, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use x509_cert::der::{Decode, Encode};
use x509_cert::{Certificate, Version};

/// Builds the TLS configuration from the URL's `ssl*` parameters.
pub(crate) fn client(
    parameters: &HashMap<&str, String>,
    cryptography: Arc<CryptoProvider>,
) -> Result<(SslMode, ClientConfig), String> {
    let given = |key| parameters.get(key).map(String::as_str);
    let roots = given("sslrootcert");
    let mode = given("sslmode").unwrap_or(if roots == Some("system") { "verify-full" } else { "prefer" });
    let negotiation = match mode {
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => return Err("sslmode must be disable, prefer, require, verify-ca or verify-full".into()),
    };
    let verifier: Arc<dyn ServerCertVerifier> = match (mode, roots) {
        ("verify-full", None | Some("system")) => Arc::new(
            rustls_platform_verifier::Verifier::new(cryptography.clone())
                .map_err(|error| format!("the machine's authorities cannot be used: {error}"))?,
        ),
        // Anyone can get a certificate for some name from a public authority.
        (_, Some("system")) => return Err("sslrootcert=system needs sslmode=verify-full".into()),
        ("verify-ca", None) => return Err("sslmode=verify-ca needs sslrootcert=FILE".into()),
        (_, file) => Arc::new(Verifier {
            trust: file.map(Trust::read).transpose()?,
            checks_name: mode == "verify-full",
            algorithms: cryptography.signature_verification_algorithms,
        }),
    };
    let builder =
        ClientConfig::builder_with_provider(cryptography.clone()).with_safe_default_protocol_versions();
    let builder =
        builder.map_err(|error| error.to_string())?.dangerous().with_custom_certificate_verifier(verifier);
    let mut config = match (given("sslcert"), given("sslkey")) {
        (None, None) => builder.with_no_client_auth(),
        (None, Some(_)) => return Err("sslkey needs sslcert".into()),
        (Some(file), key_file) => {
            let (chain, key_file) = (certificates("sslcert", file)?, key_file.unwrap_or(file));
            let key = PrivateKeyDer::from_pem_slice(read("sslkey", key_file)?.as_bytes())
                .map_err(|_| format!("sslkey {key_file} holds no private key in PEM without a passphrase"))?;
            let identity = identity(chain, key, &cryptography)
                .map_err(|error| format!("sslcert and sslkey cannot be used: {error}"))?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok((negotiation, config))
}

/// Pairs the client's certificate with its key. rustls cannot parse an X.509 version 1 certificate, so such a
/// pair is checked here.
fn identity(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    cryptography: &CryptoProvider,
) -> Result<CertifiedKey, rustls::Error> {
    let key = cryptography.key_provider.load_private_key(key)?;
    let is_version_1_pair =
        version_1_key(&chain[0]).map(|public| key.public_key().is_none_or(|own| *own == *public));
    let identity = CertifiedKey::new(chain, key);
    match is_version_1_pair {
        Some(true) => Ok(identity),
        Some(false) => Err(InconsistentKeys::KeyMismatch.into()),
        None => identity.keys_match().map(|()| identity),
    }
}

/// The public key of an X.509 version 1 certificate, which `openssl x509 -req` makes if it is given no extension.
fn version_1_key(certificate: &CertificateDer<'_>) -> Option<Vec<u8>> {
    let fields = Certificate::from_der(certificate).ok()?.tbs_certificate;
    (fields.version == Version::V1).then(|| fields.subject_public_key_info.to_der().ok())?
}

fn read(parameter: &str, file: &str) -> Result<String, String> {
    let text = fs::read(file).map_err(|cause| format!("{parameter} {file} cannot be read: {cause}"))?;
    Ok(String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').to_owned())
}

fn certificates(parameter: &str, file: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(parameter, file)?.as_bytes()).collect();
    let none = || format!("{parameter} {file} holds no certificate in PEM");
    all.ok().filter(|all| !all.is_empty()).ok_or_else(none)
}

/// The certificates in `sslrootcert`.
#[derive(Debug)]
struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    authorities: RootCertStore,
}

impl Trust {
    fn read(file: &str) -> Result<Self, String> {
        let (certificates, mut authorities) = (certificates("sslrootcert", file)?, RootCertStore::empty());
        authorities.add_parsable_certificates(certificates.iter().cloned());
        Ok(Self { certificates, authorities })
    }
}

/// Verifies the server's certificate as libpq does. Without `trust` it accepts any, which protects only
/// against eavesdropping.
#[derive(Debug)]
struct Verifier {
    trust: Option<Trust>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(Trust { certificates, authorities }) = &self.trust {
            // A self-signed certificate is often its own authority, which a chain may not end in.
            if !certificates.iter().any(|trusted| trusted == shown) {
                verify_server_cert_signed_by_trust_anchor(
                    &ParsedCertificate::try_from(shown)?,
                    authorities,
                    intermediates,
                    now,
                    self.algorithms.all,
                )?;
            }
            if self.checks_name {
                verify_server_name(&ParsedCertificate::try_from(shown)?, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match version_1_key(certificate) {
            Some(key) => {
                verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
            }
            None => verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
