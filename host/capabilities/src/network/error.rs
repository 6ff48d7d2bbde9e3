//! Why a request got no whole response.

use std::error::Error;
use std::fmt::Display;
use std::io;
use std::time::Duration;

use osier_sandbox::capability::wasi_http::HttpErrorCode;

use super::address::PrivateAddress;

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct NetworkError {
    pub code: HttpErrorCode,
    /// False if the request certainly did not reach the server.
    pub may_have_arrived: bool,
    /// Whether the rule against private addresses refused the request.
    pub is_denied: bool,
    cause: String,
}

impl NetworkError {
    pub(super) fn configuration(cause: impl Display) -> Self {
        Self::unsent(HttpErrorCode::ConfigurationError, cause.to_string())
    }

    /// One of the guest's own timeouts passed after the request was sent.
    pub(super) fn timeout(code: HttpErrorCode, limit: Duration) -> Self {
        Self { code, may_have_arrived: true, is_denied: false, cause: format!("nothing arrived within {limit:?}") }
    }

    /// The name in a request for a proxy did not resolve to public addresses.
    pub(super) fn unchecked_name(name: &str, error: &(dyn Error + 'static)) -> Self {
        if error.is::<PrivateAddress>() {
            return Self { is_denied: true, ..Self::unsent(HttpErrorCode::DnsError, error.to_string()) };
        }
        let cause = format!(
            "`{name}` does not resolve on this host ({error}), so it cannot be checked for a private address; \
             to leave that to the proxy, add `private = true` to its grant"
        );
        Self::unsent(HttpErrorCode::DnsError, cause)
    }

    pub fn is_guest_timeout(&self) -> bool {
        matches!(self.code, HttpErrorCode::ResponseTimeout | HttpErrorCode::ConnectionReadTimeout)
    }

    fn unsent(code: HttpErrorCode, cause: String) -> Self {
        Self { code, may_have_arrived: false, is_denied: false, cause }
    }
}

impl From<reqwest::Error> for NetworkError {
    fn from(error: reqwest::Error) -> Self {
        // The URL's query may hold a secret.
        let error = error.without_url();
        let root = causes(&error).last().unwrap_or(&error);
        let cause = match error.proxy_url() {
            Some(proxy) => format!("{root}, at the proxy {proxy}"),
            None => root.to_string(),
        };
        Self {
            code: error_code(&error),
            may_have_arrived: !error.is_connect() && !error.is_builder(),
            is_denied: root.is::<PrivateAddress>(),
            cause,
        }
    }
}

fn error_code(error: &reqwest::Error) -> HttpErrorCode {
    if error.is_dns() {
        return HttpErrorCode::DnsError;
    }
    if let Some(tls) = causes(error).find_map(|cause| cause.downcast_ref::<rustls::Error>()) {
        return match tls {
            rustls::Error::InvalidCertificate(_) => HttpErrorCode::TlsCertificateError,
            rustls::Error::AlertReceived(_) => HttpErrorCode::TlsAlertReceived,
            _ => HttpErrorCode::TlsProtocolError,
        };
    }
    if error.is_builder() {
        return HttpErrorCode::ConfigurationError;
    }
    if error.is_body() || error.is_decode() {
        return HttpErrorCode::ResponseIncomplete;
    }
    if causes(error).any(|cause| cause.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_parse)) {
        return HttpErrorCode::ProtocolError;
    }
    match causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>()).last().map(io::Error::kind) {
        Some(io::ErrorKind::ConnectionRefused) => HttpErrorCode::ConnectionRefused,
        Some(io::ErrorKind::TimedOut) => HttpErrorCode::ConnectionTimeout,
        Some(io::ErrorKind::HostUnreachable | io::ErrorKind::NetworkUnreachable) => {
            HttpErrorCode::DestinationIpUnroutable
        }
        // For instance, the proxy refused to open a tunnel.
        None if error.is_connect() => HttpErrorCode::DestinationUnavailable,
        _ => HttpErrorCode::ConnectionTerminated,
    }
}

/// `error` and its causes, including the errors that an `io::Error` wraps and its `source` skips.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as &dyn Error),
        None => error.source(),
    })
}
