//! Helpers for putting untrusted text into logs and error messages.

use std::borrow::Cow;

/// Shortens `text` to about `bytes`. It keeps both ends, because a traceback has its cause at the end.
pub fn clip(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(bytes / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - bytes / 2)..];
    format!("{head}…{tail}").into()
}

/// Decodes UTF-8, and writes each invalid byte as `\xNN` so that the reader can still see its value.
pub fn escape_invalid_utf8(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}
