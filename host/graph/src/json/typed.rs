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
        Token::List => {
            out.push('[');
            write_rest(tokens, out, false, 0);
        }
        Token::Object => write_object(tokens, out),
        Token::End => {}
    }
}

fn write_object(tokens: &mut Tokens<'_>, out: &mut String) {
    let Some(type_name) = skip_type(tokens) else {
        out.push('{');
        return write_rest(tokens, out, true, 0);
    };
    let start = out.len();
    let value = tokens.next_token();
    write_value(value, tokens, out);
    if matches!(tokens.clone().next_token(), Token::End) {
        tokens.next_token();
    } else {
        // With more entries it is an ordinary object after all.
        out.insert_str(start, &format!("{OPENING}{type_name},\"__value__\":"));
        write_rest(tokens, out, true, 4);
    }
}

/// If the object that has just begun looks like a typed value, moves on to its value and returns its quoted type.
fn skip_type<'a>(tokens: &mut Tokens<'a>) -> Option<&'a str> {
    let mut ahead = tokens.clone();
    let mut next_string = || match ahead.next_token() {
        Token::String(string) => Some(string.0),
        _ => None,
    };
    next_string().filter(|name| *name == "\"__type__\"")?;
    let type_name = next_string()?;
    next_string().filter(|name| *name == "\"__value__\"")?;
    *tokens = ahead;
    Some(type_name)
}

/// Writes the rest of a list or an object, of whose items, names and values `written` are done.
fn write_rest(tokens: &mut Tokens<'_>, out: &mut String, is_object: bool, written: usize) {
    for index in written.. {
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
            (r#"{"__type__":"a","__value__":1,"more":2}"#, r#"{"__type__":"a","__value__":1,"more":2}"#),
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
