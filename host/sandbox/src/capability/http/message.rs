//! Requests and responses, as guests give them and as the journal keeps them.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use indexmap::IndexMap;
use osier_graph::{Failure, Json};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::capability::{bad_request, read};
use crate::secrets::Secrets;

/// These belong to the connection, or would get a reply that the host cannot search for secrets.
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

pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Whether the guest takes the response's body as bytes, as opposed to text.
    pub binary: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Response {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    body: String,
    /// Whether `body` is the hex form of bytes that are not text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    hex: bool,
}

impl Request {
    pub fn parse(request: &Json) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, expecting = "an object with a `url`")]
        struct Given {
            url: String,
            method: Option<String>,
            headers: Option<IndexMap<String, String>>,
            body: Option<Json>,
        }
        let given: Given = read("http", request)?;
        let method = given.method.as_deref().unwrap_or("GET").to_ascii_uppercase();
        let method = method.parse().map_err(|_| bad_request("http", &format!("`{method}` is not a method")))?;
        let mut headers = HeaderMap::new();
        for (name, value) in given.headers.unwrap_or_default() {
            let bad = || bad_request("http", &format!("header `{name}` has a name or value that HTTP cannot carry"));
            let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok()).ok_or_else(bad)?;
            headers.try_append(header.0, header.1).map_err(|_| bad_request("http", "it has too many headers"))?;
        }
        // A body that is not text is sent as the JSON that it is.
        let body = given.body.map_or_else(String::new, |body| {
            body.string().unwrap_or_else(|| {
                if let Ok(entry) = headers.try_entry(http::header::CONTENT_TYPE) {
                    _ = entry.or_try_insert(HeaderValue::from_static("application/json"));
                }
                body.to_string()
            })
        });
        Self::new(method, &given.url, headers, body.into(), false)
    }

    pub fn new(method: Method, url: &str, mut headers: HeaderMap, body: Bytes, binary: bool) -> Result<Self, Failure> {
        const MOST_HEADERS: usize = 1000;
        let bad = |why: &str| bad_request("http", why);
        let mut url = Url::parse(url).map_err(|error| bad(&format!("`{url}` is not a URL: {error}")))?;
        url.set_fragment(None);
        if !url.username().is_empty() || url.password().is_some() {
            return Err(bad("a URL cannot hold a user or password; send them in a header"));
        }
        if matches!(method, Method::CONNECT | Method::TRACE) {
            return Err(bad(&format!("the method {method} is not supported")));
        }
        if headers.len() > MOST_HEADERS {
            return Err(bad("it has too many headers"));
        }
        for name in HOST_HEADERS {
            headers.remove(name);
        }
        Ok(Self { method, url, headers, body, binary })
    }
}

impl Response {
    pub fn new(status: u16, received: &HeaderMap, body: Vec<u8>, binary: bool, secrets: &Secrets) -> Self {
        let joined = |name| {
            let values: Vec<&[u8]> = received.get_all(name).iter().map(HeaderValue::as_bytes).collect();
            secrets.scrub(&String::from_utf8_lossy(&values.join(&b", "[..])))
        };
        let mut headers: BTreeMap<_, _> =
            received.keys().map(|name| (secrets.scrub(name.as_str()), joined(name))).collect();
        let received_length = body.len();
        let body = secrets.scrub_bytes(body);
        if let Some(length) = headers.get_mut("content-length").filter(|_| body.len() != received_length) {
            *length = body.len().to_string();
        }
        let hex = binary && str::from_utf8(&body).is_err();
        let body = if hex { hex::encode(body) } else { String::from_utf8_lossy(&body).into_owned() };
        Self { status, headers, body, hex }
    }

    pub fn into_body(self) -> Bytes {
        if self.hex { hex::decode(self.body).unwrap_or_default().into() } else { self.body.into() }
    }
}
