//! The messages between a guest's `wasi:http` imports and the capability that sends its requests.
//!
//! The sandbox turns each outgoing request into a call to the capability named [`NAME`]. The reply is
//! stored in the journal, so its fields are a stored format.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub const NAME: &str = "wasi:http";

/// Bytes whose JSON form is a base64 string.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Base64(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
pub struct WasiRequest {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, Base64)>,
    pub body: Base64,
    pub timeouts: HttpTimeouts,
}

/// The guest's `request-options`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct HttpTimeouts {
    pub connect: Option<Duration>,
    pub first_byte: Option<Duration>,
    pub between_bytes: Option<Duration>,
}

/// A response, or the `error` that took its place.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WasiReply {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<(HttpErrorCode, String)>,
    status: u16,
    /// Each header line, with its exact bytes.
    header_lines: Vec<(String, Base64)>,
    /// The body if it is UTF-8.
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<Base64>,
    /// The headers of a response from store format 1, or of one that a person gave as an answer.
    #[serde(skip_serializing)]
    headers: BTreeMap<String, String>,
    /// Set by store format 1 when `body` holds bytes in hexadecimal.
    #[serde(skip_serializing)]
    hex: bool,
}

/// Why a request got no response. Each corresponds to one of WASI's `error-code` cases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HttpErrorCode {
    DnsError,
    DestinationUnavailable,
    DestinationIpUnroutable,
    ConnectionRefused,
    ConnectionTerminated,
    ConnectionTimeout,
    ConnectionReadTimeout,
    TlsProtocolError,
    TlsCertificateError,
    TlsAlertReceived,
    ResponseTimeout,
    ResponseIncomplete,
    ResponseContentCoding,
    ProtocolError,
    ConfigurationError,
}

impl WasiReply {
    pub fn from_response(response: http::Response<Vec<u8>>) -> Self {
        let (head, body) = response.into_parts();
        let mut reply = Self { status: head.status.as_u16(), ..Self::default() };
        for (name, value) in &head.headers {
            reply.header_lines.push((name.to_string(), Base64(value.as_bytes().to_vec())));
        }
        match String::from_utf8(body) {
            Ok(text) => reply.body = Some(text),
            Err(error) => reply.body_base64 = Some(Base64(error.into_bytes())),
        }
        reply
    }

    pub fn from_error(code: HttpErrorCode, message: String) -> Self {
        Self { error: Some((code, message)), ..Self::default() }
    }

    /// `None` if the status, a header or the body is malformed, as one that a person gave can be.
    pub(crate) fn into_response(self) -> Option<http::Response<Vec<u8>>> {
        let mut response = http::Response::builder().status(self.status);
        for (name, value) in self.headers {
            response = response.header(name, value);
        }
        for (name, Base64(value)) in self.header_lines {
            response = response.header(name, value);
        }
        let body = match (self.body_base64, self.body) {
            (Some(Base64(bytes)), _) => bytes,
            (None, Some(digits)) if self.hex => hex::decode(digits).ok()?,
            (None, text) => text.unwrap_or_default().into_bytes(),
        };
        response.body(body).ok()
    }
}

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let decoded = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        decoded.map(Self).map_err(|error| D::Error::custom(format_args!("the bytes are not valid base64: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_from_store_format_1_gives_its_bytes() {
        let stored = r#"{"status":200,"headers":{"a":"1, 2"},"body":"25ff00","hex":true}"#;
        let response = serde_json::from_str::<WasiReply>(stored).unwrap().into_response().unwrap();
        assert_eq!(response.headers()["a"], "1, 2");
        assert_eq!(response.body(), b"%\xff\0");
    }
}
