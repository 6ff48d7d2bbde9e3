//! An HTTP request, from either of the forms in which a guest gives it.

use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use indexmap::IndexMap;
use osier_graph::{Digest, Failure, Json};
use osier_sandbox::capability::request_digest;
use osier_sandbox::capability::wasi_http::{Base64, HttpTimeouts, WasiRequest};
use osier_sandbox::text::clip;
use serde::Deserialize;
use url::Url;

use super::HttpInterface;
use crate::parse::{bad_request, parse_request};
use crate::secrets::replace_bytes;

const MAX_HEADERS: usize = 1000;
/// Headers that the host removes, because it manages the connection and the encodings.
const HOST_HEADERS: [&str; 11] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Headers that libraries change from one try to the next, by the start of their names: counts of retries, ids that
/// are drawn for each request, times and versions. A `fetch` that differs only in these is the same request.
const VOLATILE_HEADERS: [&str; 18] = [
    "amz-sdk-",
    "baggage",
    "idempotency-key",
    "langsmith-trace",
    "request-id",
    "sentry-trace",
    "traceparent",
    "tracestate",
    "user-agent",
    "x-amzn-trace-id",
    "x-client-request-id",
    "x-correlation-id",
    "x-goog-api-client",
    "x-idempotency-key",
    "x-ms-client-request-id",
    "x-request-id",
    "x-stainless-",
    "x-stripe-client-",
];

pub struct HttpRequest {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub timeouts: HttpTimeouts,
    /// The name of the granted model that it asks, if it does.
    pub model: Option<String>,
    /// Whether its grant says that it changes nothing, whatever its method.
    pub is_granted_as_safe: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `url`")]
struct SdkRequest {
    url: String,
    method: Option<String>,
    headers: Option<IndexMap<String, String>>,
    body: Option<Json>,
    body_base64: Option<Base64>,
    /// These two are in milliseconds, and only for `fetch`.
    connect_timeout: Option<f64>,
    read_timeout: Option<f64>,
}

impl HttpRequest {
    pub fn from_sdk(request: &Json, interface: HttpInterface) -> Result<Self, Failure> {
        let given: SdkRequest = parse_request("http", request)?;
        let headers = given.headers.unwrap_or_default().into_iter().map(|(name, value)| (name, value.into_bytes()));
        let mut headers = header_map(headers)?;
        let body = match (given.body, given.body_base64) {
            (Some(_), Some(_)) => return Err(invalid("give `body` or `body_base64`, not both")),
            (None, Some(Base64(bytes))) => bytes,
            (None, None) => Vec::new(),
            (Some(body), None) => match body.string() {
                Some(text) => text.into_bytes(),
                None => {
                    headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
                    body.text().as_bytes().to_vec()
                }
            },
        };
        let method = given.method.as_deref().unwrap_or("GET").to_ascii_uppercase();
        if interface != HttpInterface::Fetch && given.connect_timeout.or(given.read_timeout).is_some() {
            return Err(invalid("it takes no timeouts; use an HTTP library, or the node's `limits.timeout`"));
        }
        let read = timeout(given.read_timeout)?;
        let timeouts = HttpTimeouts { connect: timeout(given.connect_timeout)?, first_byte: read, between_bytes: read };
        Self::new(&method, &given.url, headers, body, timeouts)
    }

    pub fn from_wasi(request: &Json) -> Result<Self, Failure> {
        let given: WasiRequest = parse_request("http", request)?;
        let headers = header_map(given.headers.into_iter().map(|(name, Base64(value))| (name, value)))?;
        Self::new(&given.method, &given.url, headers, given.body.0, given.timeouts)
    }

    fn new(
        method: &str,
        url: &str,
        mut headers: HeaderMap,
        body: Vec<u8>,
        timeouts: HttpTimeouts,
    ) -> Result<Self, Failure> {
        let method: Method = method.parse().map_err(|_| invalid(&format!("`{method}` is not a method")))?;
        let mut url = Url::parse(url).map_err(|error| invalid(&format!("`{url}` is not a URL: {error}")))?;
        url.set_fragment(None);
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid("a URL cannot hold a user or password; send them in a header"));
        }
        if matches!(method, Method::CONNECT | Method::TRACE) {
            return Err(invalid(&format!("the method {method} is not supported")));
        }
        for name in HOST_HEADERS {
            headers.remove(name);
        }
        Ok(Self { method, url, headers, body: body.into(), timeouts, model: None, is_granted_as_safe: false })
    }

    /// Whether it may change something, and so must not be sent twice. Asking a model only costs money.
    pub fn is_unsafe(&self) -> bool {
        !self.method.is_safe() && self.model.is_none() && !self.is_granted_as_safe
    }

    /// The interface is part of the digest because each gets replies of its own form.
    pub fn digest(&self, interface: HttpInterface) -> Digest {
        let is_fetch = interface == HttpInterface::Fetch;
        let boundary = self.multipart_boundary().filter(|_| is_fetch);
        let digest_of = |bytes: &[u8]| match &boundary {
            Some(boundary) => Digest::of(replace_bytes(bytes.to_vec(), boundary.as_bytes(), b"boundary")),
            None => Digest::of(bytes),
        };
        let mut headers: Vec<_> =
            self.headers.iter().map(|(name, value)| (name.as_str(), digest_of(value.as_bytes()))).collect();
        if is_fetch {
            headers.retain(|(name, _)| !VOLATILE_HEADERS.iter().any(|start| name.starts_with(start)));
        }
        headers.sort_unstable();
        let is_wasi = interface == HttpInterface::Wasi;
        let request = (self.method.as_str(), self.url.as_str(), headers, digest_of(&self.body), is_wasi);
        request_digest(if is_fetch { "fetch" } else { "http" }, request)
    }

    /// The text between the parts of a form, which libraries draw at random. A short one could occur by chance.
    fn multipart_boundary(&self) -> Option<String> {
        let media_type: mime::Mime = self.headers.get(CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
        let boundary = media_type.get_param(mime::BOUNDARY)?.as_str();
        (media_type.type_() == mime::MULTIPART && boundary.len() >= 8).then(|| boundary.to_owned())
    }

    /// Names the request in an error or a question.
    pub fn description(&self) -> String {
        clip(&format!("{} {}", self.method, self.url), 300).into_owned()
    }
}

fn timeout(milliseconds: Option<f64>) -> Result<Option<Duration>, Failure> {
    let duration = milliseconds.map(|milliseconds| Duration::try_from_secs_f64(milliseconds / 1000.0));
    duration.transpose().map_err(|_| invalid("a timeout is a number of milliseconds, from 0 up"))
}

fn header_map(given: impl ExactSizeIterator<Item = (String, Vec<u8>)>) -> Result<HeaderMap, Failure> {
    if given.len() > MAX_HEADERS {
        return Err(invalid("it has too many headers"));
    }
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        let malformed = || invalid(&format!("header `{name}` has a name or value that HTTP cannot carry"));
        let value = HeaderValue::try_from(value).map_err(|_| malformed())?;
        headers.append(HeaderName::try_from(&name).map_err(|_| malformed())?, value);
    }
    Ok(headers)
}

fn invalid(why: &str) -> Failure {
    bad_request("http", why)
}
