//! Sending a webhook to a URL that the graph's `[webhooks]` allows, signed as Standard Webhooks specifies.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use osier_graph::{Failure, FailureKind, Graph, Webhooks};
use osier_sandbox::capability::wasi_http::HttpTimeouts;
use reqwest::Request;
use sha2::Sha256;
use url::Url;

use crate::http::grant::{authorize, is_granted};
use crate::network::{Network, Reach};

const MAX_URL_BYTES: usize = 4096;
const MIN_KEY_BYTES: usize = 24;

#[derive(Default)]
pub struct WebhookSender {
    network: Network,
}

/// A URL that a graph allows, with what the operator adds to requests for it.
pub struct WebhookTarget {
    url: Url,
    headers: HeaderMap,
    reach: Reach,
    key: Option<Vec<u8>>,
}

/// Why a receiver has not accepted a webhook. It has no secret in it, and none of the receiver's text.
#[derive(Debug)]
pub struct WebhookError {
    pub cause: String,
    pub may_retry: bool,
}

impl WebhookTarget {
    pub fn new(graph: &Graph, url: &str) -> Result<Self, Failure> {
        let invalid = |why: &str| FailureKind::Input.because(format!("`webhook` is not valid: {why}"));
        if url.len() > MAX_URL_BYTES {
            return Err(invalid(&format!("it is longer than {MAX_URL_BYTES} bytes")));
        }
        let parsed = Url::parse(url).ok().filter(|parsed| matches!(parsed.scheme(), "http" | "https"));
        let url = parsed
            .filter(|_| !url.contains(char::is_control))
            .ok_or_else(|| invalid("expected a whole http or https URL"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid("a URL may not have a user name or password"));
        }
        let grants = &graph.webhooks.grants;
        if !is_granted(grants, &url) {
            return Err(FailureKind::Denied.because(format!(
                "the graph `{}` may not send a webhook to {:.200}{:.200}; its `webhooks.allow` must list the URL",
                graph.name,
                url.origin().ascii_serialization(),
                url.path()
            )));
        }
        let permit = authorize(grants, &url)?;
        Ok(Self { url, headers: permit.headers, reach: permit.reach, key: signing_key(&graph.webhooks)? })
    }
}

impl WebhookSender {
    /// How long a receiver has to answer, connecting included.
    pub const TIMEOUT: Duration = Duration::from_secs(10);

    /// Makes one attempt. `id` is the same in each attempt at one webhook. The body of the response is not read.
    pub async fn send(&self, target: WebhookTarget, id: &str, body: String) -> Result<(), WebhookError> {
        let WebhookTarget { url, mut headers, reach, key } = target;
        let sent_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let text = |text: &str| {
            HeaderValue::from_str(text).map_err(|error| WebhookError { cause: error.to_string(), may_retry: false })
        };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert("webhook-id", text(id)?);
        headers.insert("webhook-timestamp", sent_at.into());
        if let Some(key) = key {
            headers.insert("webhook-signature", text(&signature(&key, id, sent_at, &body))?);
        }
        let mut request = Request::new(Method::POST, url);
        *request.headers_mut() = headers;
        *request.body_mut() = Some(body.into());

        let sent = tokio::time::timeout(Self::TIMEOUT, self.network.send(request, reach, HttpTimeouts::default()));
        let status = match sent.await {
            Ok(Ok(response)) => response.status(),
            Ok(Err(error)) => return Err(WebhookError { cause: error.to_string(), may_retry: !error.is_denied }),
            Err(_) => {
                return Err(WebhookError {
                    cause: format!("no answer came within {:?}", Self::TIMEOUT),
                    may_retry: true,
                });
            }
        };
        if status.is_success() {
            return Ok(());
        }
        let is_passing = matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        Err(WebhookError {
            cause: format!("the answer was {status}"),
            may_retry: is_passing || status.is_server_error(),
        })
    }
}

fn signing_key(webhooks: &Webhooks) -> Result<Option<Vec<u8>>, Failure> {
    let Some(template) = &webhooks.secret else { return Ok(None) };
    let unusable = |why: String| FailureKind::Graph.because(format!("`webhooks.secret` cannot be used: {why}"));
    let secret = webhooks.grants.host_variables.expand(template).map_err(|error| unusable(error.to_string()))?;
    let secret = secret.trim();
    match STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)) {
        Ok(key) if key.len() >= MIN_KEY_BYTES => Ok(Some(key)),
        _ => Err(unusable(format!("expected `whsec_` and then at least {MIN_KEY_BYTES} bytes in base64"))),
    }
}

fn signature(key: &[u8], id: &str, sent_at: u64, body: &str) -> String {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.update(format!("{id}.{sent_at}.").as_bytes());
    mac.update(body.as_bytes());
    format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
}
