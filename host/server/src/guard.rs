//! Who may use the server.
//!
//! With a key, whoever has it. Without one, programs on this machine, which a web page is not: a page can reach
//! loopback, so its `Origin` is checked, and so is `Host`, which gives away a name that was pointed at loopback.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use osier::graph::Digest;
use osier::{Failure, FailureKind};
use subtle::ConstantTimeEq;
use url::{Host, Url};

use crate::Config;
use crate::error::{ApiError, Result};

pub struct Guard {
    /// Digests are compared, so that the time taken says nothing of the key's length.
    key: Option<Digest>,
    origins: Vec<String>,
}

impl Guard {
    pub fn new(config: &Config, addresses: &[SocketAddr]) -> Result<Self, Failure> {
        if config.api_key.is_none() && !addresses.iter().all(|address| address.ip().is_loopback()) {
            let problem = format!("other machines could reach {}, so set OSIER_API_KEY first", config.host);
            return Err(FailureKind::Input.because(problem));
        }
        let origin = |given: &String| {
            let origin = Url::parse(given).ok().map(|url| url.origin()).filter(url::Origin::is_tuple);
            let invalid = || format!("`{given}` is not an origin, such as http://localhost:3000");
            origin.map(|origin| origin.ascii_serialization()).ok_or_else(|| FailureKind::Input.because(invalid()))
        };
        let origins = config.allowed_origins.iter().map(origin).collect::<Result<_, _>>()?;
        Ok(Self { key: config.api_key.as_ref().map(Digest::of), origins })
    }

    /// Any site may link to what `is_public`.
    fn check_caller(&self, headers: &HeaderMap, is_public: bool) -> Result<()> {
        let forbidden = |detail: String| Err(ApiError::new(StatusCode::FORBIDDEN, detail));
        let host = text(headers, "host").unwrap_or_default();
        if self.key.is_none() && !is_loopback(host) {
            return forbidden(format!("without OSIER_API_KEY, the server answers only as localhost, not as `{host}`"));
        }
        let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, authority)| authority == host);
        let is_embedded = matches!(text(headers, "sec-fetch-site"), Some("cross-site" | "same-site"));
        match text(headers, "origin") {
            Some(origin) if is_own(origin) || self.origins.iter().any(|allowed| allowed == origin) => Ok(()),
            Some(origin) => forbidden(format!("pages of `{origin}` may not use this server; see --allow-origin")),
            None if is_embedded && !is_public => forbidden("another site's page may not use this server".to_owned()),
            None => Ok(()),
        }
    }

    fn check_key(&self, headers: &HeaderMap) -> Result<()> {
        let Some(key) = self.key else { return Ok(()) };
        let bearer = text(headers, "authorization").and_then(|value| value.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
        if text(headers, "x-api-key").into_iter().chain(bearer).any(|given| Digest::of(given).0.ct_eq(&key.0).into()) {
            return Ok(());
        }
        Err(ApiError::new(StatusCode::UNAUTHORIZED, "send the server's key as `x-api-key` or as a bearer token"))
    }
}

pub async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let is_public = crate::inspector::is_file(request.uri().path());
    if let Err(refusal) = guard.check_caller(headers, is_public) {
        return refusal.into_response();
    }
    let origin = headers.get(header::ORIGIN).cloned();
    let mut response = if request.method() == Method::OPTIONS {
        let asked = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
        let allowed = [
            (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, PUT, PATCH, DELETE"),
            (header::ACCESS_CONTROL_MAX_AGE, "600"),
        ];
        (StatusCode::NO_CONTENT, allowed, asked.map(|asked| [(header::ACCESS_CONTROL_ALLOW_HEADERS, asked)]), ())
            .into_response()
    } else {
        // Health checks have no key.
        match guard.check_key(headers) {
            Err(refusal) if request.uri().path() != "/ok" && !is_public => refusal.into_response(),
            _ => next.run(request).await,
        }
    };
    if let Some(origin) = origin {
        let (headers, exposed) = (response.headers_mut(), "content-location, location, retry-after, x-pagination-next");
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(exposed));
        headers.insert(header::VARY, HeaderValue::from_static("origin"));
    }
    response
}

/// A header that is not text is present, and matches nothing.
fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap_or_default())
}

fn is_loopback(authority: &str) -> bool {
    let name =
        authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(authority, |(name, _)| name);
    match Host::parse(name) {
        Ok(Host::Domain(name)) => name == "localhost",
        Ok(Host::Ipv4(address)) => address.is_loopback(),
        Ok(Host::Ipv6(address)) => address.is_loopback(),
        Err(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_interfaces_need_a_key() {
        let is_allowed = |address: &str, key: Option<&str>| {
            let (host, api_key, notify) =
                (address.to_owned(), key.map(str::to_owned), Box::new(|_: crate::Notice<'_>| {}));
            let (allowed_origins, drain, dispatcher) = Default::default();
            let config = Config {
                host,
                port: 0,
                api_key,
                allowed_origins,
                max_runs: 1,
                drain,
                watch: false,
                dispatcher,
                notify,
            };
            Guard::new(&config, &[SocketAddr::new(address.parse().unwrap(), 0)]).is_ok()
        };
        assert!(is_allowed("127.0.0.1", None) && is_allowed("::1", None) && is_allowed("0.0.0.0", Some("key")));
        assert!(!is_allowed("0.0.0.0", None) && !is_allowed("::", None) && !is_allowed("192.0.2.1", None));
    }

    #[test]
    fn only_loopback_names_pass_as_loopback() {
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:2024", "127.8.9.1", "[::1]", "[::1]:2024"] {
            assert!(is_loopback(host), "{host}");
        }
        for host in ["", "localhost.test", "127.0.0.1.test:80", "0.0.0.0", "192.0.2.1", "localhost:80@a.test"] {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
