//! An HTTP response with its secrets removed, and the two forms in which a guest gets it.

use std::collections::BTreeMap;

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, SET_COOKIE};
use http::{HeaderMap, HeaderValue, StatusCode};
use osier_graph::Json;
use osier_sandbox::capability::wasi_http::{Base64, WasiReply};
use serde::Serialize;

use crate::charset::Charset;
use crate::secrets::Secrets;

pub struct HttpResponse {
    pub status: StatusCode,
    headers: HeaderMap,
    pub body: Vec<u8>,
    pub charset: Charset,
}

#[derive(Serialize)]
struct SdkReply {
    status: u16,
    headers: BTreeMap<String, String>,
    /// `None` if the bytes are not text in the declared charset.
    body: Option<String>,
    /// The exact bytes, unless they are the UTF-8 of `body`.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<Base64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    repeated_headers: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    more: bool,
}

impl HttpResponse {
    /// `body` is already decompressed. The headers are changed to describe it as the guest will get it.
    pub fn new(
        status: StatusCode,
        received: &HeaderMap,
        body: Vec<u8>,
        was_compressed: bool,
        secrets: &Secrets,
    ) -> Self {
        let charset = Charset::of(received, &body);
        let received_length = body.len();
        let body = secrets.scrub_body(body, charset);

        let mut headers = HeaderMap::new();
        for (name, value) in received {
            // A name cannot hold the mark that replaces a secret, so such a header is left out.
            if secrets.scrub(name.as_str()) == name.as_str() {
                let value = secrets.scrub_bytes(value.as_bytes().to_vec(), Charset::UTF_8);
                headers.append(name, HeaderValue::try_from(value).expect("scrubbing adds only visible ASCII"));
            }
        }
        if was_compressed {
            headers.remove(CONTENT_ENCODING);
        }
        if (was_compressed || body.len() != received_length) && headers.contains_key(CONTENT_LENGTH) {
            headers.insert(CONTENT_LENGTH, body.len().into());
        }
        Self { status, headers, body, charset }
    }

    pub fn into_sdk_reply(self) -> Json {
        self.into_json(false)
    }

    /// For a response whose body follows in other pieces.
    pub fn into_first_piece(self) -> Json {
        self.into_json(true)
    }

    fn into_json(self, more: bool) -> Json {
        let mut headers = BTreeMap::new();
        let mut repeated_headers = BTreeMap::new();
        for name in self.headers.keys() {
            let values: Vec<String> = self.headers.get_all(name).iter().map(header_text).collect();
            // A cookie's expiry date has a comma in it, so cookies joined by commas could not be split again.
            headers.insert(name.to_string(), values.join(if name == SET_COOKIE { "\n" } else { ", " }));
            if values.len() > 1 {
                repeated_headers.insert(name.to_string(), values);
            }
        }
        let body = self.charset.decode(&self.body).map(String::from);
        let is_plain_utf8 = body.as_ref().is_some_and(|text| text.as_bytes() == self.body);
        let body_base64 = if is_plain_utf8 { None } else { Some(Base64(self.body)) };
        Json::of(&SdkReply { status: self.status.as_u16(), headers, body, body_base64, repeated_headers, more })
    }

    pub fn into_wasi_reply(self) -> Json {
        let mut response = http::Response::new(self.body);
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers;
        Json::of(&WasiReply::from_response(response))
    }
}

/// UTF-8 if the value is valid as such, and otherwise ISO-8859-1, which gives each byte its own character.
fn header_text(value: &HeaderValue) -> String {
    match str::from_utf8(value.as_bytes()) {
        Ok(text) => text.to_owned(),
        Err(_) => value.as_bytes().iter().copied().map(char::from).collect(),
    }
}
