//! Reading a `postgres://` URL.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use osier_graph::{Failure, FailureKind};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

/// The parameters that are read here, and not by the library.
const TLS_PARAMETERS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

type Parameters = HashMap<String, String>;

#[derive(Clone)]
pub(super) struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Address {
    /// No error quotes the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self, Failure> {
        let (mut config, parameters) = configure(url)?;
        if let (None, Some(password)) = (config.get_password(), std::env::var_os("PGPASSWORD")) {
            config.password(password.as_encoded_bytes());
        }
        let tls = tls(&parameters, config.get_ssl_mode());
        let tls = tls.map_err(|error| invalid(format!("has a certificate or key that cannot be used: {error}")))?;
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }

    /// For connecting as a whole. The library's own covers only each TCP handshake.
    pub fn timeout(&self) -> Duration {
        let hosts = self.config.get_hosts().len().max(1) as u32;
        self.config.get_connect_timeout().map_or(CONNECT_TIMEOUT, |each| each.saturating_mul(hosts))
    }

    pub fn name(&self) -> String {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => host.clone(),
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => String::new(),
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        format!("postgres://{host}:{port}/{}", self.config.get_dbname().unwrap_or_default())
    }
}

fn configure(url: &str) -> Result<(Config, Parameters), Failure> {
    let scheme = url.split_once("://").map(|(scheme, _)| scheme).filter(|it| it.chars().all(char::is_alphanumeric));
    if !matches!(scheme, Some("postgres" | "postgresql")) {
        let given = scheme.map_or("a list of settings".to_owned(), |scheme| format!("a {scheme}:// URL"));
        let problem = format!("a store is a SQLite file's path or a postgres:// URL, not {given}");
        return Err(FailureKind::Input.because(problem));
    }
    if url.matches('@').count() > 1 {
        return Err(invalid("has more than one `@`; in a user's name or password, write it as `%40`".to_owned()));
    }
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let is_ours = |pair: &&str| pair.split_once('=').is_some_and(|(name, _)| TLS_PARAMETERS.contains(&name));
    let (ours, others): (Vec<_>, Vec<_>) = query.split('&').partition(is_ours);
    let parameters: Parameters = url::form_urlencoded::parse(ours.join("&").as_bytes()).into_owned().collect();
    let config = format!("{base}?{}", others.join("&")).trim_end_matches('?').parse::<Config>();
    let mut config = config.map_err(|error| invalid(format!("cannot be read: {}", super::describe(&error))))?;
    config.ssl_mode(match parameters.get("sslmode").map(String::as_str) {
        None if parameters.is_empty() && stays_on_this_machine(&config) => SslMode::Disable,
        None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
        Some("prefer" | "allow") => SslMode::Prefer,
        Some("disable") => SslMode::Disable,
        Some(other) => return Err(invalid(format!("has `sslmode={other}`; use `verify-full` or `disable`"))),
    });
    let (timeout, name) = (config.get_connect_timeout().copied(), config.get_application_name().map(str::to_owned));
    config.connect_timeout(timeout.unwrap_or(CONNECT_TIMEOUT)).application_name(name.unwrap_or("osier".into()));
    // A server that has vanished is noticed in under half a minute, and not in the system's two hours.
    config.keepalives_idle(Duration::from_secs(10)).keepalives_interval(Duration::from_secs(5)).keepalives_retries(3);
    config.tcp_user_timeout(Duration::from_secs(25));
    Ok((config, parameters))
}

fn stays_on_this_machine(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(host) => host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

/// Whenever there is TLS, the server's certificate and name are checked.
#[expect(deprecated, reason = "ring is the provider that the rest of the host is built with")]
fn tls(parameters: &Parameters, mode: SslMode) -> Result<ClientConfig, Box<dyn std::error::Error>> {
    let certificates = |file: &String| {
        let all = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        all.map_err(|error| format!("{file}: {error}"))
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match parameters.get("sslrootcert").filter(|file| *file != "system") {
        Some(file) => certificates(file)?,
        None if mode == SslMode::Disable => Vec::new(),
        None => rustls_native_certs::load_native_certs().certs,
    });
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    match (parameters.get("sslcert"), parameters.get("sslkey")) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(certificate), Some(key)) => {
            let key = PrivateKeyDer::from_pem_file(key).map_err(|error| format!("{key}: {error}"))?;
            Ok(builder.with_client_auth_cert(certificates(certificate)?, key)?)
        }
        _ => Err("`sslcert` and `sslkey` go together".into()),
    }
}

fn invalid(why: String) -> Failure {
    FailureKind::Input.because(format!("the store's URL {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_tls_unasked() {
        for (url, mode) in [
            ("postgres://localhost/db", SslMode::Disable),
            ("postgresql://me:pw@127.0.0.1:6000/db?application_name=x", SslMode::Disable),
            ("postgres://[::1]/db", SslMode::Disable),
            ("postgres:///db?host=/run/postgresql", SslMode::Disable),
            ("postgres://localhost/db?sslrootcert=ca.pem", SslMode::Require),
            ("postgres://localhost/db?hostaddr=192.0.2.1", SslMode::Require),
            ("postgres://localhost,db.example/db", SslMode::Require),
            ("postgres://db.example/db", SslMode::Require),
            ("postgres://db.example/db?sslmode=verify-ca&connect_timeout=3", SslMode::Require),
            ("postgres://db.example/db?sslmode=disable", SslMode::Disable),
        ] {
            assert_eq!(configure(url).unwrap().0.get_ssl_mode(), mode, "{url}");
        }
    }

    #[test]
    fn no_refusal_shows_the_password() {
        for url in [
            "mysql://me:sesame@h/db",
            "postgres://me:sesame@h:x/db",
            "postgres://me:sesame@h/db?sslmode=on",
            "postgres://me:a@sesame@h/db",
            "host=h password=sesame://",
        ] {
            assert!(!configure(url).unwrap_err().message.contains("sesame"), "{url}");
        }
    }
}
