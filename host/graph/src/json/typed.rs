//! Typed values: `{"__type__": NAME, "__value__": VALUE}`, in which a plugin keeps an object that JSON has no type for.
//!
//! The host stores them as they are, and shows people and clients only the value.

use super::Json;
use super::tokens::{Token, Tokens};

const OPENING: &str = "{\"__type__\":";

impl Json {
    /// This value, with each typed value in it replaced by its `__value__`.
    #[must_use]
    pub fn untyped(&self) -> Self {
        if memchr::memmem::find(self.text().as_bytes(), OPENING.as_bytes()).is_none() {
            return self.clone();
        }
        let mut plain = String::with_capacity(self.text().len());
        let mut tokens = Tokens::new(self.text());
        let first = tokens.next_token();
        write_value(first, &mut tokens, &mut plain);
        serde_json::from_str(&plain).expect("it was written from valid JSON")
    }
}

fn write_value(first: Token<'_>, tokens: &mut Tokens<'_>, out: &mut String) {
    match first {
        Token::Null => out.push_str("null"),
        Token::Boolean(flag) => out.push_str(if flag { "true" } else { "false" }),
        Token::Number(text) => out.push_str(text),
        Token::String(string) => out.push_str(string.0),
        Token::List => write_members(tokens, out, false),
        Token::Object if skip_type(tokens) => {
            let value = tokens.next_token();
            write_value(value, tokens, out);
            write_members(tokens, &mut String::new(), true);
        }
        Token::Object => write_members(tokens, out, true),
        Token::End => {}
    }
}

/// Moves on to the value, if the object that has just begun is a typed value.
fn skip_type(tokens: &mut Tokens<'_>) -> bool {
    let mut ahead = tokens.clone();
    let is_typed = matches!(ahead.next_token(), Token::String(name) if name.0 == "\"__type__\"")
        && matches!(ahead.next_token(), Token::String(_))
        && matches!(ahead.next_token(), Token::String(name) if name.0 == "\"__value__\"");
    if is_typed {
        *tokens = ahead;
    }
    is_typed
}

/// Writes a list or an object that has just begun.
fn write_members(tokens: &mut Tokens<'_>, out: &mut String, is_object: bool) {
    out.push(if is_object { '{' } else { '[' });
    for index in 0.. {
        let token = tokens.next_token();
        match token {
            Token::End => break,
            _ if index == 0 => {}
            _ => out.push(if is_object && index % 2 == 1 { ':' } else { ',' }),
        }
        write_value(token, tokens, out);
    }
    out.push(if is_object { '}' } else { ']' });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_values_are_left() {
        let cases = [
            (r#"{"__type__":"set","__value__":[1,{"__type__":"date","__value__":"2020"}]}"#, r#"[1,"2020"]"#),
            (
                r#"{"a":{"__type__":"Plan","__value__":{"n":1.50,"e":[]}},"b":null}"#,
                r#"{"a":{"n":1.50,"e":[]},"b":null}"#,
            ),
            (
                r#"[{"__type__":"x","other":true},"{\"__type__\":"]"#,
                r#"[{"__type__":"x","other":true},"{\"__type__\":"]"#,
            ),
        ];
        for (typed, plain) in cases {
            assert_eq!(Json::parse(typed).unwrap().untyped().text(), plain);
        }
    }
}
