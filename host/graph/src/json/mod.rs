//! JSON kept as text.
//!
//! The host mostly carries values from one node to the next. As text they survive exactly (integers
//! of any size, key order), cost a copy to hand over, and are parsed only as deep as a rule needs.

mod canonical;
pub(crate) mod tokens;
mod typed;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{DeserializeOwned, Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use tokens::{Token, Tokens};

/// The most bytes in a delta, an input or any other value that comes from outside.
pub const MAX_JSON_BYTES: usize = 16 << 20;
/// The deepest nesting in such a value.
pub const MAX_JSON_DEPTH: usize = 100;

/// One valid JSON value, without whitespace. Cloning is cheap.
// The box is what `serde_json` makes, and moving the text out of it would be one more copy.
#[derive(Clone)]
pub struct Json(Arc<Box<RawValue>>);

/// Why some text is not a [`Json`].
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("is not valid JSON: {0}")]
    Syntax(#[from] serde_json::Error),
    #[error("holds a lone surrogate (\\u{0:04x}), which is not Unicode text")]
    LoneSurrogate(u16),
    #[error("is {0} bytes, past the size limit of 16 MiB")]
    TooLarge(usize),
    #[error("is nested past the depth limit of {MAX_JSON_DEPTH}")]
    TooDeep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonType {
    Null,
    Boolean,
    Number,
    String,
    List,
    Object,
}

impl Json {
    /// Checks text that comes from outside, against the size and depth limits too.
    pub fn parse(text: &str) -> Result<Self, JsonError> {
        if text.len() > MAX_JSON_BYTES {
            return Err(JsonError::TooLarge(text.len()));
        }
        Self::checked(serde_json::from_str(text)?, MAX_JSON_DEPTH)
    }

    /// Serialises a value that is known to have a JSON form.
    ///
    /// # Panics
    /// If it has none, as with a map whose keys are not strings.
    pub fn of<T: Serialize + ?Sized>(value: &T) -> Self {
        Self(serde_json::value::to_raw_value(value).expect("the value has a JSON form").into())
    }

    pub fn null() -> Self {
        Self::part(RawValue::NULL)
    }

    pub fn empty_object() -> Self {
        Self::of(&serde_json::Map::new())
    }

    /// Applies the limits of [`Json::parse`] to a value that was made some other way.
    pub fn check_limits(&self) -> Result<(), JsonError> {
        if self.text().len() > MAX_JSON_BYTES {
            return Err(JsonError::TooLarge(self.text().len()));
        }
        scan(self.text(), MAX_JSON_DEPTH).map(drop)
    }

    pub fn text(&self) -> &str {
        self.0.get()
    }

    /// Reads the value as a Rust type.
    pub fn to<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.text())
    }

    pub fn kind(&self) -> JsonType {
        match self.text().as_bytes()[0] {
            b'n' => JsonType::Null,
            b't' | b'f' => JsonType::Boolean,
            b'"' => JsonType::String,
            b'[' => JsonType::List,
            b'{' => JsonType::Object,
            _ => JsonType::Number,
        }
    }

    /// The first integer in it that does not fit in 64 bits, and that a `serde_json::Value` would therefore round.
    pub fn long_integer(&self) -> Option<&str> {
        let fits = |text: &str| text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok();
        let mut tokens = self.tokens();
        let mut depth = 0;
        loop {
            match tokens.next_token() {
                Token::Number(text) if !text.contains(['.', 'e', 'E']) && !fits(text) => return Some(text),
                Token::List | Token::Object => depth += 1,
                Token::End => depth -= 1,
                _ => {}
            }
            if depth <= 0 {
                return None;
            }
        }
    }

    pub fn is_null(&self) -> bool {
        self.kind() == JsonType::Null
    }

    pub fn string(&self) -> Option<String> {
        self.borrowed(JsonType::String)
    }

    /// The items, if this is a list.
    pub fn items(&self) -> Option<Vec<Json>> {
        Some(self.borrowed_items()?.into_iter().map(Self::part).collect())
    }

    /// The items if this is a list, and otherwise the value alone.
    pub fn listed(&self) -> Vec<Json> {
        self.items().unwrap_or_else(|| vec![self.clone()])
    }

    /// The entries in order, if this is an object.
    pub fn entries(&self) -> Option<IndexMap<String, Json>> {
        let entries: IndexMap<String, &RawValue> = self.borrowed(JsonType::Object)?;
        Some(entries.into_iter().map(|(name, value)| (name, Self::part(value))).collect())
    }

    /// One entry, if this is an object that has it.
    pub fn get(&self, name: &str) -> Option<Json> {
        if self.kind() != JsonType::Object {
            return None;
        }
        let mut text = serde_json::Deserializer::from_str(self.text());
        text.deserialize_map(EntryNamed(name)).ok()?.map(Self::part)
    }

    /// The items of a list, each as a slice of this value's text.
    pub(crate) fn borrowed_items(&self) -> Option<Vec<&RawValue>> {
        self.borrowed(JsonType::List)
    }

    pub(crate) fn tokens(&self) -> Tokens<'_> {
        Tokens::new(self.text())
    }

    /// The start of the text, for a message.
    pub fn preview(&self, width: usize) -> String {
        match self.text().char_indices().nth(width) {
            Some((end, _)) => format!("{}…", &self.text()[..end]),
            None => self.to_string(),
        }
    }

    /// Text that the host put together from checked values, to which no limit applies.
    pub(crate) fn assembled(text: String) -> Result<Self, JsonError> {
        Ok(Self(RawValue::from_string(text)?.into()))
    }

    fn borrowed<'a, T: Deserialize<'a>>(&'a self, kind: JsonType) -> Option<T> {
        if self.kind() != kind {
            return None;
        }
        serde_json::from_str(self.text()).ok()
    }

    /// A copy of part of a checked value.
    pub(crate) fn part(checked: &RawValue) -> Self {
        Self(checked.to_owned().into())
    }

    fn checked(raw: Box<RawValue>, max_depth: usize) -> Result<Self, JsonError> {
        match scan(raw.get(), max_depth)? {
            Some(compact) => Self::assembled(compact),
            None => Ok(Self(raw.into())),
        }
    }
}

/// Finds an object's last entry of a name, without allocating for the others.
struct EntryNamed<'a>(&'a str);

impl<'de> Visitor<'de> for EntryNamed<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        let mut found = None;
        while let Some((Name(name), value)) = entries.next_entry()? {
            if name == self.0 {
                found = Some(value);
            }
        }
        Ok(found)
    }
}

/// Checks depth and surrogates, which the syntax check does not, and returns the text without whitespace if it had any.
fn scan(valid: &str, max_depth: usize) -> Result<Option<String>, JsonError> {
    let bytes = valid.as_bytes();
    let mut compact = String::new();
    let mut copied = 0;
    let mut depth = 0;
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => at = string_end(valid, at + 1)?,
            b'[' | b'{' if depth == max_depth => return Err(JsonError::TooDeep),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            b' ' | b'\t' | b'\r' | b'\n' => {
                compact.push_str(&valid[copied..at]);
                copied = at + 1;
            }
            _ => {}
        }
        at += 1;
    }
    Ok((copied > 0).then(|| compact + &valid[copied..]))
}

/// The offset of the quote that closes the string whose text begins at `at`.
fn string_end(valid: &str, mut at: usize) -> Result<usize, JsonError> {
    let code_unit = |at: usize| {
        let digits = valid.get(at..at + 6)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    loop {
        at += memchr::memchr2(b'"', b'\\', &valid.as_bytes()[at..]).expect("valid JSON closes its strings");
        if valid.as_bytes()[at] == b'"' {
            return Ok(at);
        }
        at += match code_unit(at) {
            Some(0xD800..=0xDBFF) if matches!(code_unit(at + 6), Some(0xDC00..=0xDFFF)) => 12,
            Some(unit @ 0xD800..=0xDFFF) => return Err(JsonError::LoneSurrogate(unit)),
            _ => 2,
        };
    }
}

impl JsonError {
    /// Whether a stated limit was passed, as opposed to the text being malformed.
    pub fn is_limit(&self) -> bool {
        matches!(self, Self::TooLarge(_) | Self::TooDeep)
    }
}

impl fmt::Display for JsonType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::String => "a string",
            Self::List => "a list",
            Self::Object => "an object",
        })
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Eq for Json {}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl From<serde_json::Value> for Json {
    fn from(value: serde_json::Value) -> Self {
        Self::of(&value)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        Self::checked(raw, usize::MAX).map_err(|error| D::Error::custom(format_args!("a value {error}")))
    }
}

impl JsonSchema for Json {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Json".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({})
    }
}

/// For an `Option<Json>` field with `#[serde(default)]`: a stored `null` is a value, not an absence.
pub fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(deserializer).map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_survive_exactly() {
        let json =
            Json::parse(r#" { "z" : [1267650600228229401496703205376, 1.10], "a": " \u0000\" 😀\ud83d\ude00" } "#);
        let expected = r#"{"z":[1267650600228229401496703205376,1.10],"a":" \u0000\" 😀\ud83d\ude00"}"#;
        assert_eq!(json.unwrap().text(), expected);
    }

    #[test]
    fn what_is_not_data_is_refused() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(Json::parse(&nested(100)).is_ok());
        assert!(matches!(Json::parse(&nested(101)), Err(JsonError::TooDeep)));
        assert!(matches!(Json::parse(&nested(1_000_000)), Err(JsonError::TooDeep)));
        assert!(matches!(Json::parse(r#""\ud800 ""#), Err(JsonError::LoneSurrogate(0xD800))));
        assert!(matches!(Json::parse(r#""é\udc00""#), Err(JsonError::LoneSurrogate(0xDC00))));
        assert!(Json::parse(r#""\\ud800""#).is_ok());
        assert!(matches!(Json::parse("NaN"), Err(JsonError::Syntax(_))));
    }

    #[test]
    fn an_entry_is_found_as_it_is_listed() {
        let json = Json::parse(r#"{"a":1,"b":{"c":2},"\u0061":[3]}"#).unwrap();
        for name in ["a", "b", "c"] {
            assert_eq!(json.get(name), json.entries().unwrap().get(name).cloned());
        }
        assert_eq!((json.get("a"), Json::of(&["a"]).get("a")), (Some(Json::of(&[3])), None));
    }
}
