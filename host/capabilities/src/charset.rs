//! Converts between a body's bytes and its text, by the charset that its `Content-Type` declares.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use http::HeaderMap;
use http::header::CONTENT_TYPE;

#[derive(Clone, Copy, PartialEq)]
pub struct Charset(&'static Encoding);

impl Charset {
    pub const UTF_8: Self = Self(&encoding_rs::UTF_8_INIT);

    /// The declared charset, by the labels that browsers know. Without a known one, it is UTF-8.
    pub fn of(headers: &HeaderMap, body: &[u8]) -> Self {
        let declared = Self(declared_encoding(headers).unwrap_or(UTF_8));
        // The label `utf-16` does not say which byte order, so a byte order mark decides.
        match body {
            [0xfe, 0xff, ..] if declared.is_utf16() => Self(UTF_16BE),
            [0xff, 0xfe, ..] if declared.is_utf16() => Self(UTF_16LE),
            _ => declared,
        }
    }

    /// `None` if the bytes are not valid in this charset.
    pub fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        let bytes = match Encoding::for_bom(bytes) {
            Some((marked, length)) if marked == self.0 && self.is_utf16() => &bytes[length..],
            _ => bytes,
        };
        self.0.decode_without_bom_handling_and_without_replacement(bytes)
    }

    pub fn encode(self, text: &str) -> Cow<'_, [u8]> {
        // `encoding_rs` follows the web's standard, which has no UTF-16 encoder.
        if self.0 == UTF_16LE {
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else if self.0 == UTF_16BE {
            text.encode_utf16().flat_map(u16::to_be_bytes).collect()
        } else {
            self.0.encode(text).0
        }
    }

    fn is_utf16(self) -> bool {
        self.0 == UTF_16LE || self.0 == UTF_16BE
    }
}

fn declared_encoding(headers: &HeaderMap) -> Option<&'static Encoding> {
    let media_type: mime::Mime = headers.get(CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
    Encoding::for_label_no_replacement(media_type.get_param(mime::CHARSET)?.as_str().as_bytes())
}
