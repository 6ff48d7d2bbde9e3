//! One pass over text that is known to be valid JSON.
//!
//! Taking a value apart level by level copies and rescans it once for each level of nesting. Work on a whole value
//! uses these tokens instead, so that it is linear in the value's size.

use std::borrow::Cow;

pub(crate) enum Token<'a> {
    Null,
    Boolean(bool),
    /// As it was written.
    Number(&'a str),
    String(QuotedString<'a>),
    /// Followed by each item, and then `End`.
    List,
    /// Followed by each entry's name and value, and then `End`.
    Object,
    /// Of a list, an object or the whole text.
    End,
}

/// A string as it was written, with its quotes and escapes.
#[derive(Clone, Copy)]
pub(crate) struct QuotedString<'a>(pub &'a str);

#[derive(Clone)]
pub(crate) struct Tokens<'a> {
    rest: &'a str,
}

impl<'a> Tokens<'a> {
    pub(super) fn new(valid: &'a str) -> Self {
        Self { rest: valid }
    }

    pub fn next_token(&mut self) -> Token<'a> {
        self.rest = self.rest.trim_start_matches([',', ':', ' ', '\t', '\r', '\n']);
        let Some(first) = self.rest.bytes().next() else { return Token::End };
        let length = match first {
            b'[' | b'{' | b']' | b'}' => 1,
            b'"' => string_length(self.rest.as_bytes()),
            _ => self.rest.find([',', ']', '}', ' ', '\t', '\r', '\n']).unwrap_or(self.rest.len()),
        };
        let (text, rest) = self.rest.split_at(length);
        self.rest = rest;
        match first {
            b'[' => Token::List,
            b'{' => Token::Object,
            b']' | b'}' => Token::End,
            b'"' => Token::String(QuotedString(text)),
            b'n' => Token::Null,
            b't' | b'f' => Token::Boolean(first == b't'),
            _ => Token::Number(text),
        }
    }
}

impl<'a> QuotedString<'a> {
    pub fn has_escapes(self) -> bool {
        self.0.contains('\\')
    }

    pub fn value(self) -> Cow<'a, str> {
        if !self.has_escapes() {
            return Cow::Borrowed(&self.0[1..self.0.len() - 1]);
        }
        // This fails only for a lone surrogate, which `Json` refuses.
        serde_json::from_str::<String>(self.0).map_or(Cow::Borrowed(self.0), Cow::Owned)
    }
}

/// The length of the string that `text` begins with, both quotes included.
fn string_length(text: &[u8]) -> usize {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', &text[at..]).expect("valid JSON closes its strings");
        if text[at] == b'"' {
            return at + 1;
        }
        at += 2;
    }
}
