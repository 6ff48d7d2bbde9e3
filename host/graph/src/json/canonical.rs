//! One text for all the ways of writing the same value.
//!
//! Digests of this form are stored, for thread labels and in journals, so it must never change.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;

use super::Json;
use super::tokens::{QuotedString, Token, Tokens};

impl Json {
    /// A form that is the same for equal values, whatever their key order, escapes or `1.0` for `1`.
    pub fn canonical(&self) -> String {
        let mut out = String::with_capacity(self.text().len());
        let mut tokens = self.tokens();
        write_value(tokens.next_token(), &mut tokens, &mut out);
        out
    }
}

/// Writes the value that begins with `first`.
fn write_value<'a>(first: Token<'a>, tokens: &mut Tokens<'a>, out: &mut String) {
    match first {
        Token::Null => out.push_str("null"),
        Token::Boolean(value) => out.push_str(if value { "true" } else { "false" }),
        Token::Number(text) => write_number(text, out),
        Token::String(string) => write_string(string, out),
        Token::List => write_list(tokens, out),
        Token::Object => write_object(tokens, out),
        Token::End => {}
    }
}

/// Integers keep their digits, so that large ones stay exact.
fn write_number(text: &str, out: &mut String) {
    if text.contains(['.', 'e', 'E'])
        && let Ok(number) = serde_json::from_str::<f64>(text)
    {
        // Adding zero turns -0.0 into 0.0.
        write!(out, "{}", number + 0.0).expect("a string takes any text");
    } else {
        out.push_str(text);
    }
}

fn write_string(string: QuotedString<'_>, out: &mut String) {
    if string.has_escapes() {
        out.push_str(Json::of(&string.value()).text());
    } else {
        out.push_str(string.0);
    }
}

fn write_list(tokens: &mut Tokens<'_>, out: &mut String) {
    out.push('[');
    let start = out.len();
    loop {
        let first = tokens.next_token();
        if matches!(first, Token::End) {
            break;
        }
        if out.len() > start {
            out.push(',');
        }
        write_value(first, tokens, out);
    }
    out.push(']');
}

/// Writes the entries as they come, and then moves them into the order of their names if they are not in it.
fn write_object(tokens: &mut Tokens<'_>, out: &mut String) {
    out.push('{');
    let start = out.len();
    let mut entries: Vec<(Cow<'_, str>, Range<usize>)> = Vec::new();
    while let Token::String(name) = tokens.next_token() {
        if !entries.is_empty() {
            out.push(',');
        }
        let entry_start = out.len() - start;
        write_string(name, out);
        out.push(':');
        write_value(tokens.next_token(), tokens, out);
        entries.push((name.value(), entry_start..out.len() - start));
    }

    if !entries.is_sorted_by(|(a, _), (b, _)| a < b) {
        let unsorted = out.split_off(start);
        entries.sort_by(|(a, _), (b, _)| a.cmp(b));
        for same_name in entries.chunk_by(|(a, _), (b, _)| a == b) {
            if out.len() > start {
                out.push(',');
            }
            // Of entries with one name, the last counts. The sort is stable, so it is still the last.
            let (_, range) = &same_name[same_name.len() - 1];
            out.push_str(&unsorted[range.clone()]);
        }
    }
    out.push('}');
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::JsonType;

    /// The definition of the form, a level at a time.
    fn by_definition(json: &Json) -> String {
        match json.kind() {
            JsonType::List => format!("[{}]", Vec::from_iter(json.listed().iter().map(by_definition)).join(",")),
            JsonType::Object => {
                let mut entries = json.entries().unwrap();
                entries.sort_unstable_keys();
                let entries =
                    entries.iter().map(|(name, value)| format!("{}:{}", Json::of(name), by_definition(value)));
                format!("{{{}}}", Vec::from_iter(entries).join(","))
            }
            JsonType::String => Json::of(&json.string()).to_string(),
            JsonType::Number if json.text().contains(['.', 'e', 'E']) => {
                json.to::<f64>().map_or(json.to_string(), |number| (number + 0.0).to_string())
            }
            _ => json.to_string(),
        }
    }

    fn any_json() -> impl Strategy<Value = String> {
        let string = r#""([ab,:\]}é😀]|\\u0061|\\n|\\"|\\\\|\\/|\\ud83d\\ude00){0,3}""#;
        let leaf = prop_oneof!["null|true|false", r"-?(0|[1-9][0-9]{0,25})(\.[0-9]{1,3})?([eE]-?[0-9]{1,3})?", string];
        leaf.prop_recursive(5, 40, 5, move |inner| {
            let entry = (string, inner.clone()).prop_map(|(name, value)| format!("{name}:{value}"));
            prop_oneof![
                prop::collection::vec(inner, 0..5).prop_map(|items| format!("[{}]", items.join(","))),
                prop::collection::vec(entry, 0..5).prop_map(|entries| format!("{{{}}}", entries.join(","))),
            ]
        })
    }

    #[test]
    fn equal_values_share_a_canonical_form() {
        let canonical = |text| Json::parse(text).unwrap().canonical();
        assert_eq!(canonical(r#"{"b":1.0,"a":"\u00e9"}"#), r#"{"a":"é","b":1}"#);
        assert_ne!(canonical("9007199254740993"), canonical("9007199254740992"));
        assert_ne!(canonical("1"), canonical(r#""1""#));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn one_pass_gives_the_defined_form(text in any_json()) {
            let json = Json::parse(&text).unwrap();
            prop_assert_eq!(json.canonical(), by_definition(&json));
        }
    }
}
