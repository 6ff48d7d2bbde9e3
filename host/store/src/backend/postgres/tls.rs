//! TLS to a Postgres server.
//!
//! Whenever there is TLS, the server's certificate is checked, which libpq does only if it is told to.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use osier_graph::{Failure, FailureKind};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::version::{TLS12, TLS13};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme, SupportedProtocolVersion,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::parameters::Parameters;

/// Each value of `ssl_min_protocol_version` and `ssl_max_protocol_version`, and its minor version.
const VERSIONS: [(&str, u8); 4] = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];

struct TlsSettings {
    /// `None` trusts the system's authorities.
    roots: Option<PathBuf>,
    revocations: Option<PathBuf>,
    checks_name: bool,
    /// The client's certificate and key.
    identity: Option<(PathBuf, PathBuf)>,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_name: bool,
}

/// With `is_used` false, no file is read.
pub(super) fn connector(parameters: &Parameters, is_used: bool) -> Result<MakeRustlsConnect, Failure> {
    let config = if is_used { TlsSettings::of(parameters)?.config() } else { trusting_nobody() };
    let mut config = config.map_err(|error| {
        FailureKind::Input.because(format!("the store has a certificate or key that cannot be used: {error}"))
    })?;
    // Servers need this when TLS begins at once, and older ones ignore it.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

impl TlsSettings {
    fn of(parameters: &Parameters) -> Result<Self, Failure> {
        let roots = parameters.file("sslrootcert", ".postgresql/root.crt").filter(|file| file != Path::new("system"));
        // A public authority signs for anyone, so with the system's authorities only the name identifies the server.
        let is_verify_ca = parameters.text("sslmode").is_some_and(|mode| mode.eq_ignore_ascii_case("verify-ca"));
        let checks_name = !is_verify_ca || roots.is_none();

        let certificate = parameters.file("sslcert", ".postgresql/postgresql.crt");
        let key = parameters.file("sslkey", ".postgresql/postgresql.key");
        let sends_certificate = parameters.choice("sslcertmode", &[("allow", true), ("disable", false)])?;
        let identity = match (certificate, key) {
            _ if sends_certificate == Some(false) => None,
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (Some(_), None) => return Err(parameters.invalid("sslcert", "needs an `sslkey`")),
            (None, Some(_)) if parameters.is_in_url("sslkey") => {
                return Err(parameters.invalid("sslkey", "needs an `sslcert`"));
            }
            (None, _) => None,
        };

        let lowest = parameters.choice("ssl_min_protocol_version", &VERSIONS)?.unwrap_or(2);
        let highest = parameters.choice("ssl_max_protocol_version", &VERSIONS)?.unwrap_or(3);
        let allowed = [(2, &TLS12), (3, &TLS13)].into_iter().filter(|(minor, _)| (lowest..=highest).contains(minor));
        let versions: Vec<_> = allowed.map(|(_, version)| version).collect();
        if versions.is_empty() {
            return Err(parameters.invalid("ssl_max_protocol_version", "allows neither TLS 1.2 nor TLS 1.3"));
        }

        let revocations = parameters.file("sslcrl", ".postgresql/root.crl");
        let sends_name = parameters.choice("sslsni", &[("1", true), ("0", false)])?.unwrap_or(true);
        Ok(Self { roots, revocations, checks_name, identity, versions, sends_name })
    }

    fn config(self) -> Result<ClientConfig, Box<dyn Error>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.roots {
            Some(file) => read_pem(file)?,
            None => system_authorities(),
        });
        if roots.is_empty() {
            return Err("there is no authority to trust; give `sslrootcert` a PEM file that has one".into());
        }
        let mut verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider());
        if let Some(file) = &self.revocations {
            verifier = verifier.with_crls(read_pem(file)?);
        }
        let verifier = verifier.build()?;
        let verifier: Arc<dyn ServerCertVerifier> =
            if self.checks_name { verifier } else { Arc::new(AnyName(verifier)) };

        let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&self.versions)?;
        let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
        let mut config = match &self.identity {
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_file(key).map_err(|error| format!("{}: {error}", key.display()))?;
                builder.with_client_auth_cert(read_pem(certificate)?, key)?
            }
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sends_name;
        Ok(config)
    }
}

fn trusting_nobody() -> Result<ClientConfig, Box<dyn Error>> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth())
}

#[expect(deprecated, reason = "ring is the provider that the rest of the host is built with")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn system_authorities() -> Vec<CertificateDer<'static>> {
    let loaded = rustls_native_certs::load_native_certs();
    for error in &loaded.errors {
        tracing::debug!("some of the system's certificates were not loaded: {error}");
    }
    loaded.certs
}

/// Fails if the file has no item of this type.
fn read_pem<T: PemObject>(file: &Path) -> Result<Vec<T>, String> {
    let items = T::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match items {
        Ok(items) if items.is_empty() => Err(format!("{}: it has no PEM section of the right kind", file.display())),
        Ok(items) => Ok(items),
        Err(error) => Err(format!("{}: {error}", file.display())),
    }
}

/// Accepts a certificate that a trusted authority signed, whatever name it has: `sslmode=verify-ca`.
#[derive(Debug)]
struct AnyName(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        // The name is checked last, so this error means that all else was right.
        match self.0.verify_server_cert(certificate, intermediates, name, ocsp_response, now) {
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => Ok(ServerCertVerified::assertion()),
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
