//! An HTTP request, from either of the forms in which a guest gives it.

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

use crate::parse::{bad_request, parse_request};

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

pub struct HttpRequest {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub timeouts: HttpTimeouts,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `url`")]
struct SdkRequest {
    url: String,
    method: Option<String>,
    headers: Option<IndexMap<String, String>>,
    body: Option<Json>,
    body_base64: Option<Base64>,
}

impl HttpRequest {
    pub fn from_sdk(request: &Json) -> Result<Self, Failure> {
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
        Self::new(&method, &given.url, headers, body, HttpTimeouts::default())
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
        Ok(Self { method, url, headers, body: body.into(), timeouts })
    }

    /// `is_wasi` is part of the digest because the two kinds of guest get replies of different forms.
    pub fn digest(&self, is_wasi: bool) -> Digest {
        let mut headers: Vec<_> = self.headers.iter().map(|(name, value)| (name.as_str(), Digest::of(value))).collect();
        headers.sort_unstable();
        request_digest("http", (self.method.as_str(), self.url.as_str(), headers, Digest::of(&self.body), is_wasi))
    }

    /// Names the request in an error or a question.
    pub fn description(&self) -> String {
        clip(&format!("{} {}", self.method, self.url), 300).into_owned()
    }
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
