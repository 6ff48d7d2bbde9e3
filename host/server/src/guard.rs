//! Who may use the server.
//!
//! Whoever sends the key is the operator, and a token names a user. Each route says which of them may use it.
//!
//! With neither a key nor users, programs on this machine may, but not web pages.
//! A page can reach loopback,
//! so the `Origin` header is checked. It can also point its own domain name at loopback, so `Host` is checked too.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use osier::graph::Digest;
use osier::{Failure, FailureKind};
use subtle::ConstantTimeEq;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};
use url::{Host, Url};

use crate::error::{ApiError, Result};
use crate::listen::PendingReply;
use crate::routes::{Access, RouteTable};
use crate::users::{Caller, TokenVerifier, discovery, expiry};
use crate::{inspector, request};

pub struct Guard {
    /// Digests are compared, so that the time taken says nothing of the key's length.
    key: Option<Digest>,
    users: Option<TokenVerifier>,
    origins: Vec<String>,
}

/// Why a request has no caller.
enum Refusal {
    NoKey,
    NoToken,
    BadToken(String),
}

impl Guard {
    /// `addresses` are those that the server will listen on.
    pub fn new(
        key: Option<&str>,
        users: Option<TokenVerifier>,
        allowed_origins: &[String],
        addresses: &[SocketAddr],
    ) -> Result<Self, Failure> {
        if key.is_none()
            && users.is_none()
            && let Some(open) = addresses.iter().find(|address| !address.ip().is_loopback())
        {
            let problem = format!("other machines could reach {}, so set OSIER_API_KEY first", open.ip());
            return Err(FailureKind::Input.because(problem));
        }
        let origins = allowed_origins.iter().map(|given| parse_origin(given)).collect::<Result<_, _>>()?;
        Ok(Self { key: key.map(Digest::of), users, origins })
    }

    /// A request passes the checks of `Host` and `Origin`, then CORS, which answers preflights, then that of its route.
    pub fn protect(self: &Arc<Self>, router: Router, table: RouteTable) -> Router {
        router
            .layer(middleware::from_fn_with_state((self.clone(), table), require_access))
            .layer(cors())
            .layer(middleware::from_fn_with_state(self.clone(), require_known_caller))
    }

    fn is_open(&self) -> bool {
        self.key.is_none() && self.users.is_none()
    }

    /// A proxy may add the key to every request, so a request that also has a bearer token is that user's.
    async fn identify(&self, headers: &HeaderMap) -> Result<Caller, Refusal> {
        let is_key = |given: &[u8]| self.key.is_some_and(|key| bool::from(Digest::of(given).0.ct_eq(&key.0)));
        let mut given = bearer_token(headers).into_iter().chain(headers.get("x-api-key").map(HeaderValue::as_bytes));
        let Some(users) = &self.users else {
            return if self.is_open() || given.any(is_key) { Ok(Caller::Operator) } else { Err(Refusal::NoKey) };
        };
        match given.next() {
            Some(key) if is_key(key) => Ok(Caller::Operator),
            Some(token) => users.verify(token).await.map_err(Refusal::BadToken),
            None => Err(Refusal::NoToken),
        }
    }

    fn unauthorized(&self, refusal: Refusal, path: &str, headers: &HeaderMap) -> Response {
        let had_token = matches!(refusal, Refusal::BadToken(_));
        let detail = match refusal {
            Refusal::NoKey => "send the server's key as `x-api-key` or as a bearer token".to_owned(),
            Refusal::NoToken => "sign in, and send your token as a bearer token".to_owned(),
            Refusal::BadToken(reason) => format!("the token is refused: {reason}"),
        };
        let reason = axum::Extension(crate::refusals::Reason(detail.clone()));
        let audience = self.users.as_ref().map(TokenVerifier::audience);
        let challenge = audience.and_then(|audience| discovery::challenge(audience, path, headers, had_token));
        let challenge = challenge.map(|challenge| [(header::WWW_AUTHENTICATE, challenge)]);
        (challenge, reason, ApiError::new(StatusCode::UNAUTHORIZED, detail)).into_response()
    }

    /// Any site may link to a path that `is_public`.
    fn check_caller(&self, headers: &HeaderMap, is_public: bool) -> Result<()> {
        let forbidden = |detail: String| Err(ApiError::new(StatusCode::FORBIDDEN, detail));
        let host = request::header(headers, "host")?.unwrap_or_default();
        if self.is_open() && !is_loopback(host) {
            return forbidden(format!("without OSIER_API_KEY, the server answers only as localhost, not as `{host}`"));
        }
        let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, authority)| authority == host);
        let is_embedded = matches!(request::header(headers, "sec-fetch-site")?, Some("cross-site" | "same-site"));
        match request::header(headers, "origin")? {
            Some(origin) if is_own(origin) || self.origins.iter().any(|allowed| allowed == origin) => Ok(()),
            Some(origin) => forbidden(format!("pages of `{origin}` may not use this server; see --allow-origin")),
            None if is_embedded && !is_public => forbidden("another site's page may not use this server".to_owned()),
            None => Ok(()),
        }
    }
}

async fn require_known_caller(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Result<Response> {
    guard.check_caller(request.headers(), inspector::is_file(request.uri().path()))?;
    let is_preflight = request.method() == Method::OPTIONS;
    let mut response = next.run(request).await;
    if is_preflight {
        *response.status_mut() = StatusCode::NO_CONTENT;
    }
    Ok(response)
}

/// Allows any origin, since a request from one that is not allowed has already been refused.
fn cors() -> CorsLayer {
    let next_page = HeaderName::from_static("x-pagination-next");
    let mcp_session = HeaderName::from_static("mcp-session-id");
    CorsLayer::new()
        .allow_origin(AllowOrigin::mirror_request())
        .allow_methods([Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([
            header::CONTENT_LOCATION,
            header::LOCATION,
            header::RETRY_AFTER,
            header::WWW_AUTHENTICATE,
            next_page,
            mcp_session,
        ])
        .max_age(Duration::from_secs(600))
}

/// Lets a request through with its [`Caller`], if its route is theirs to use.
async fn require_access(
    State((guard, table)): State<(Arc<Guard>, RouteTable)>,
    mut request: Request,
    next: Next,
) -> Response {
    let reply = request.extensions_mut().remove::<PendingReply>();
    let matched = request.extensions().get::<MatchedPath>().cloned();
    let route = matched.as_ref().map(MatchedPath::as_str);
    let access = table.access(request.method(), route);
    if access == Access::Anyone {
        return next.run(request).await;
    }
    // A connection whose body is left unread may be closed. A client that is not told so would send its retry there.
    let closing = (!request.body().is_end_stream()).then_some([(header::CONNECTION, "close")]);
    let (path, headers) = (request.uri().path(), request.headers());
    let caller = match guard.identify(headers).await {
        Ok(caller) => caller,
        Err(refusal) => return (closing, guard.unauthorized(refusal, path, headers)).into_response(),
    };
    if let Some(reply) = reply {
        reply.begin();
    }
    request.extensions_mut().insert(caller.clone());
    let mut response = match &caller {
        Caller::Operator => next.run(request).await,
        Caller::User { .. } if access == Access::Operator => {
            let detail = "only the server's operator may do this, with OSIER_API_KEY; a user's token is not enough";
            (closing, ApiError::new(StatusCode::FORBIDDEN, detail)).into_response()
        }
        Caller::User { expires, .. } => match expiry::reply_before(*expires, next.run(request)).await {
            Some(response) => response,
            None => {
                let challenge = [(header::WWW_AUTHENTICATE, "Bearer error=\"invalid_token\"")];
                (challenge, ApiError::new(StatusCode::UNAUTHORIZED, "the token expired during the request"))
                    .into_response()
            }
        },
    };
    response.extensions_mut().insert(caller);
    response
}

fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    const SCHEME: &[u8] = b"bearer ";
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(SCHEME.len())?;
    scheme.eq_ignore_ascii_case(SCHEME).then_some(token)
}

fn parse_origin(given: &str) -> Result<String, Failure> {
    match Url::parse(given).map(|url| url.origin()) {
        Ok(origin) if origin.is_tuple() => Ok(origin.ascii_serialization()),
        _ => Err(FailureKind::Input.because(format!("`{given}` is not an origin, such as http://localhost:3000"))),
    }
}

pub fn is_loopback(authority: &str) -> bool {
    let name = match authority.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => authority,
    };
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
        let is_allowed =
            |address: &str, key| Guard::new(key, None, &[], &[SocketAddr::new(address.parse().unwrap(), 0)]).is_ok();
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
