//! The single values of a graph file: data, durations, sizes and reducers' names.

use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::json;

use crate::state::Reducer;

/// Catches a word where an amount belongs. Units are left to the parsers.
const QUANTITY: &str = r"^\s*[0-9.]";

/// TOML has no null, so one in a plugin's description becomes a table with this one key.
const NULL: &str = "__null__";

/// Any TOML value, as JSON.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
// Tombi warns of every key of a table unless its schema says that others are allowed.
#[schemars(with = "serde_json::Value", extend("additionalProperties" = true))]
pub struct Data(pub serde_json::Value);

impl TryFrom<toml::Value> for Data {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        use toml::Value as Toml;
        let inner = |value| Self::try_from(value).map(|data| data.0);
        Ok(Self(match value {
            Toml::String(text) => text.into(),
            Toml::Integer(number) => number.into(),
            Toml::Float(number) => {
                serde_json::Number::from_f64(number).ok_or("`nan` and `inf` have no JSON form")?.into()
            }
            Toml::Boolean(flag) => flag.into(),
            Toml::Datetime(time) => time.to_string().into(),
            Toml::Array(items) => items.into_iter().map(inner).collect::<Result<_, _>>()?,
            Toml::Table(table) if table.len() == 1 && table.contains_key(NULL) => serde_json::Value::Null,
            Toml::Table(table) => {
                table.into_iter().map(|(name, item)| inner(item).map(|item| (name, item))).collect::<Result<_, _>>()?
            }
        }))
    }
}

/// The TOML that [`Data`] reads as `value`.
pub fn toml_of(value: serde_json::Value) -> Result<toml::Value, String> {
    use serde_json::Value as Json;
    Ok(match value {
        Json::Null => toml::Table::from_iter([(NULL.to_owned(), true.into())]).into(),
        Json::Bool(flag) => flag.into(),
        Json::String(text) => text.into(),
        Json::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(whole), _) => whole.into(),
            (None, Some(fraction)) if number.is_f64() => fraction.into(),
            _ => return Err(format!("has the number {number}, which is too large")),
        },
        Json::Array(items) => toml::Value::Array(items.into_iter().map(toml_of).collect::<Result<_, _>>()?),
        Json::Object(entries) => {
            let entries = entries.into_iter().map(|(name, value)| Ok((name, toml_of(value)?)));
            toml::Value::Table(entries.collect::<Result<_, String>>()?)
        }
    })
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(with = "String", extend("pattern" = QUANTITY))]
pub struct Time(pub Duration);

impl TryFrom<toml::Value> for Time {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
        let time = value.as_str().and_then(|text| humantime::parse_duration(text).ok()).filter(|time| *time <= CENTURY);
        time.map(Self).ok_or_else(|| format!("{value} is not a duration such as \"500ms\", \"2s\" or \"10m\""))
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(with = "String", extend("pattern" = QUANTITY))]
pub struct Size(pub u64);

impl TryFrom<toml::Value> for Size {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let size = value.as_str().and_then(|text| text.parse::<bytesize::ByteSize>().ok());
        size.map(|size| Self(size.as_u64())).ok_or_else(|| format!("{value} is not a size such as \"64MiB\""))
    }
}

/// A built-in reducer, or a function in a plugin.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct ReducerName(pub String);

impl ReducerName {
    /// A name with one of these is a function's, and any other must be built in.
    pub const PATH_MARKS: [char; 3] = ['#', '.', '/'];
}

impl JsonSchema for ReducerName {
    fn schema_name() -> Cow<'static, str> {
        "Reducer".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let built_in = Reducer::BUILT_IN.map(|(name, reducer)| json!({"const": name, "description": about(reducer)}));
        let pattern = format!("[{}]", String::from_iter(Self::PATH_MARKS));
        let custom = json!({"type": "string", "pattern": pattern, "description": about(Reducer::Custom)});
        json_schema!({"anyOf": Vec::from_iter(built_in.into_iter().chain([custom]))})
    }
}

fn about(reducer: Reducer) -> &'static str {
    match reducer {
        Reducer::Replace => "A write replaces the value. Two in one step are a conflict.",
        Reducer::Append => "A write is a list, whose items are added.",
        Reducer::Union => "A write is a list, whose items are added unless an equal one is there.",
        Reducer::Merge => "A write is an object, whose top-level entries are set.",
        Reducer::Sum => "A write is a number, which is added.",
        Reducer::Min => "A write is a number, and the least is kept.",
        Reducer::Max => "A write is a number, and the greatest is kept.",
        Reducer::Messages => "A write is a message or a list. A known `id` replaces in place, and any other appends.",
        Reducer::Custom => "A pure function of `(current, write)`, such as `\"reducers.js#higher\"`.",
    }
}
