use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};

use crate::Result;
use crate::value::{decode, encode};

/// What [`Ctx::http`](crate::Ctx::http) sends.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Request {
    pub method: String,
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub body: Option<String>,
}

/// A response whose body is text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Response {
    pub status: u16,
    /// Names are in lower case. The values of a repeated header are joined with commas, and cookies with newlines.
    pub headers: BTreeMap<String, String>,
    #[serde(deserialize_with = "text_body")]
    pub body: String,
}

/// The host gives `null` for a body that is not text.
fn text_body<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let body = Option::<String>::deserialize(deserializer)?;
    body.ok_or_else(|| D::Error::custom("the response's body is not text; get its bytes with `ctx.http_raw`"))
}

/// What [`Ctx::http_raw`](crate::Ctx::http_raw) sends: a [`Request`] whose body may be bytes.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct RawRequest {
    #[serde(flatten)]
    request: Request,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

impl From<Request> for RawRequest {
    fn from(request: Request) -> Self {
        Self { request, body_base64: None }
    }
}

/// A response with any body, and with each value of a repeated header.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RawResponse {
    pub status: u16,
    /// Names are in lower case. The values of a repeated header are joined with commas, and cookies with newlines.
    pub headers: BTreeMap<String, String>,
    /// `None` if the bytes are not text.
    body: Option<String>,
    /// `None` if the bytes are the UTF-8 of `body`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    repeated_headers: BTreeMap<String, Vec<String>>,
}

impl Request {
    pub fn new(method: impl Into<String>, url: impl Into<String>) -> Self {
        Self { method: method.into(), url: url.into(), headers: BTreeMap::new(), body: None }
    }

    pub fn get(url: impl Into<String>) -> Self {
        Self::new("GET", url)
    }

    pub fn post(url: impl Into<String>) -> Self {
        Self::new("POST", url)
    }

    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.insert(name.to_ascii_lowercase(), value.into());
        self
    }

    pub fn body(self, body: impl Into<String>) -> Self {
        Self { body: Some(body.into()), ..self }
    }

    /// Sets the body to `bytes`. Send the result with [`Ctx::http_raw`](crate::Ctx::http_raw).
    pub fn bytes(self, bytes: impl AsRef<[u8]>) -> RawRequest {
        RawRequest { request: Self { body: None, ..self }, body_base64: Some(BASE64_STANDARD.encode(bytes)) }
    }

    /// Sets the body to `value` as JSON, and the content type to match.
    pub fn json(self, value: impl Serialize) -> Result<Self> {
        Ok(self.header("content-type", "application/json").body(encode("the body", &value)?))
    }
}

impl Response {
    /// Whether the status is in the 200s.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Reads the body as JSON.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        decode("the response's body", &self.body)
    }
}

impl RawResponse {
    /// Whether the status is in the 200s.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The exact bytes of the body.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        match &self.body_base64 {
            Some(encoded) => Ok(BASE64_STANDARD.decode(encoded).map_err(|error| format!("`body_base64`: {error}"))?),
            None => Ok(self.text()?.into()),
        }
    }

    /// The body as text, decoded by its charset. A body that is not text is an error.
    pub fn text(&self) -> Result<&str> {
        Ok(self.body.as_deref().ok_or("the response's body is not text; read it with `bytes`")?)
    }

    /// Reads the body as JSON.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        decode("the response's body", self.text()?)
    }

    /// Each value of a header, such as `set-cookie`, in the order received.
    pub fn header_values(&self, name: &str) -> &[String] {
        let name = name.to_ascii_lowercase();
        match self.repeated_headers.get(&name) {
            Some(values) => values,
            None => self.headers.get(&name).map_or(&[], std::slice::from_ref),
        }
    }
}
