//! Converts between a body's bytes and its text, by the charset that its `Content-Type` declares.

use std::borrow::Cow;

use encoding_rs::{Encoding, REPLACEMENT, UTF_8, UTF_16BE, UTF_16LE};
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

/// A media type's parser would refuse the stray spaces that servers send.
fn declared_encoding(headers: &HeaderMap) -> Option<&'static Encoding> {
    let media_type = headers.get(CONTENT_TYPE)?.to_str().ok()?.to_ascii_lowercase();
    let label = media_type.split(';').find_map(|parameter| parameter.trim().strip_prefix("charset="))?;
    let label = label.trim_matches(['"', '\'', ' ']);
    let joined = label.replace(['-', '_'], "");
    // Their bytes are often valid UTF-8, of another text. Nothing decodes as `REPLACEMENT`.
    if joined.starts_with("utf32") || joined == "utf7" {
        return Some(REPLACEMENT);
    }
    Encoding::for_label(label.as_bytes()).or_else(|| Encoding::for_label(joined.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charset_is_found_as_servers_write_it() {
        for (media_type, bytes, expected) in [
            ("text/plain ; Charset=\"ISO-8859-1\" ", &b"caf\xe9"[..], Some("café")),
            ("text/plain;charset=latin-1", b"caf\xe9", Some("café")),
            ("text/plain; charset=binary", b"plain", Some("plain")),
            ("text/plain; charset=utf-32", b"h\0\0\0", None),
        ] {
            let headers = HeaderMap::from_iter([(CONTENT_TYPE, media_type.parse().unwrap())]);
            assert_eq!(Charset::of(&headers, bytes).decode(bytes).as_deref(), expected, "{media_type}");
        }
    }
}
