//! One entry of the log, and how it is written.
//!
//! Its text may come from a user or a plugin, which must not be able to forge an entry or a field, or drive a terminal.

use std::fmt::{Debug, Write};
use std::time::SystemTime;

use clap::ValueEnum;
use serde_json::{Map, Value};
use tracing::Level;
use tracing::field::{Field, Visit};

const MAX_TEXT_BYTES: usize = 8 << 10;
/// The field whose lines are kept in the text format, where they are indented below the entry. It is a build's errors.
const REPORT: &str = "report";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub struct Entry {
    level: Level,
    message: String,
    pub fields: Vec<(&'static str, Value)>,
}

impl Entry {
    pub fn new(level: Level, message: &str) -> Self {
        Self { level, message: clip(message), fields: Vec::new() }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.fields.push((name, value.into()));
        self
    }

    /// Without a newline at its end.
    pub fn render(self, format: Format, time: Option<SystemTime>) -> String {
        let time = time.map(|time| humantime::format_rfc3339_millis(time).to_string());
        match format {
            Format::Text => self.into_text(time),
            Format::Json => self.into_json(time),
        }
    }

    fn into_text(self, time: Option<String>) -> String {
        let mut line = time.map_or_else(String::new, |time| time + " ");
        line.extend([self.level_name(), ": "]);
        push_escaped(&mut line, &self.message, &[]);
        let mut report = "";
        for (name, value) in &self.fields {
            match value {
                Value::String(text) if *name == REPORT => report = text,
                Value::String(text) if is_word(text) => line.extend([" ", name, "=", text]),
                Value::String(text) => {
                    line.extend([" ", name, "=\""]);
                    push_escaped(&mut line, text, &['"', '\\']);
                    line.push('"');
                }
                other => _ = write!(line, " {name}={other}"),
            }
        }
        for part in report.lines() {
            line.push_str("\n  | ");
            push_escaped(&mut line, part, &[]);
        }
        line
    }

    fn into_json(self, time: Option<String>) -> String {
        let mut object = Map::from_iter(time.map(|time| ("time".to_owned(), time.into())));
        object.insert("level".to_owned(), self.level_name().into());
        object.insert("message".to_owned(), self.message.into());
        for (name, value) in self.fields {
            object.entry(name).or_insert(value);
        }
        // JSON itself escapes only the first 32 characters. The others can stand only within strings.
        let mut line = String::new();
        for character in Value::Object(object).to_string().chars() {
            if is_unprintable(character) {
                _ = write!(line, "\\u{:04x}", u32::from(character));
            } else {
                line.push(character);
            }
        }
        line
    }

    fn level_name(&self) -> &'static str {
        match self.level {
            Level::ERROR => "error",
            Level::WARN => "warning",
            Level::INFO => "info",
            Level::DEBUG => "debug",
            Level::TRACE => "trace",
        }
    }
}

impl Visit for Entry {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message = clip(value),
            name => self.fields.push((name, clip(value).into())),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.fields.push((field.name(), value.into()));
    }
}

fn clip(text: &str) -> String {
    if text.len() <= MAX_TEXT_BYTES {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)])
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:@".contains(&byte))
}

/// Some readers end a line at Unicode's separators too.
fn is_unprintable(character: char) -> bool {
    character.is_control() || crate::terminal::reorders(character) || matches!(character, '\u{2028}' | '\u{2029}')
}

fn push_escaped(line: &mut String, text: &str, also: &[char]) {
    for character in text.chars() {
        if is_unprintable(character) || also.contains(&character) {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_text_forges_an_entry_or_a_field(text in "[a =\"\\\\\n\r\x1b\x7f\u{85}\u{9b}\u{2028}\u{202e}é]{0,12}") {
            let entry = || Entry::new(Level::INFO, "ended").with("thread", &*text).with(REPORT, &*text);
            let is_plain = |line: &str| line.chars().all(|character| matches!(character, ' '..='~' | 'é'));

            let json = entry().render(Format::Json, None);
            prop_assert!(is_plain(&json));
            prop_assert_eq!(&serde_json::from_str::<Value>(&json).unwrap()["thread"], &*text);

            let rendered = entry().render(Format::Text, None);
            let lines = Vec::from_iter(rendered.split('\n'));
            prop_assert!(lines.iter().all(|line| is_plain(line)));
            prop_assert!(lines[1..].iter().all(|line| line.starts_with("  | ")));
            let value = lines[0].strip_prefix("info: ended thread=").unwrap().replace(r"\\", "").replace("\\\"", "");
            let quoted = value.strip_prefix('"').and_then(|value| value.strip_suffix('"'));
            prop_assert!(quoted.map_or(!value.contains([' ', '=']), |inside| !inside.contains('"')));
        }
    }
}
