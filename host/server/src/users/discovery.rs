//! Telling a client where to get a token, as MCP asks: by OAuth's protected resource metadata (RFC 9728).

use axum::extract::State;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Uri};
use serde_json::{Value, json};
use url::Url;

use crate::api::Shared;
use crate::error::{ApiError, Result};
use crate::wire::Reply;

/// The metadata of the whole server, and that of its MCP endpoint.
pub const SERVER_METADATA: &str = "/.well-known/oauth-protected-resource";
pub const MCP_METADATA: &str = "/.well-known/oauth-protected-resource/mcp";

pub async fn metadata(State(app): Shared, uri: Uri, headers: HeaderMap) -> Result<Reply<Value>> {
    let users = app.config.users.as_ref().ok_or_else(|| ApiError::not_found("this server has no users; see --jwks"))?;
    let path = uri.path().strip_prefix(SERVER_METADATA).unwrap_or_default();
    Ok(Reply(json!({
        "resource": format!("{}{path}", origin(&users.audience, &headers)),
        "authorization_servers": [users.issuer],
        "bearer_methods_supported": ["header"],
    })))
}

/// The `WWW-Authenticate` header of a request for `path` that had no token, or a bad one.
pub fn challenge(audience: &str, path: &str, headers: &HeaderMap, had_token: bool) -> Option<HeaderValue> {
    let metadata = if path.trim_end_matches('/') == "/mcp" { MCP_METADATA } else { SERVER_METADATA };
    let error = if had_token { "error=\"invalid_token\", " } else { "" };
    HeaderValue::try_from(format!("Bearer {error}resource_metadata=\"{}{metadata}\"", origin(audience, headers))).ok()
}

/// Where the client reached the server. The server does not speak TLS, so only a proxy or the audience can say `https`.
fn origin(audience: &str, headers: &HeaderMap) -> String {
    let first_of = |name| Some(headers.get(name)?.to_str().ok()?.split(',').next()?.trim());
    let host = first_of("x-forwarded-host").or_else(|| first_of("host"));
    let host = host.filter(|host| host.parse::<Authority>().is_ok()).unwrap_or("localhost");
    let is_https = first_of("x-forwarded-proto") == Some("https")
        || Url::parse(audience).is_ok_and(|url| url.scheme() == "https" && url.authority() == host);
    format!("{}://{host}", if is_https { "https" } else { "http" })
}
