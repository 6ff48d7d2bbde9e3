//! Giving edited arguments their types back.

use indexmap::IndexMap;
use serde_json::Value;

use crate::{Json, JsonType};

/// Chat UIs send each edited argument as the text of its box. That is parsed where the schema allows no text or, if it
/// states no type, where the `proposed` arguments have something else.
pub(super) fn with_types(mut edited: IndexMap<String, Json>, schema: Option<&Value>, proposed: &Json) -> Json {
    let proposed = proposed.entries().unwrap_or_default();
    for (name, value) in &mut edited {
        let is_text = match schema.and_then(|schema| schema["properties"][name].get("type")) {
            Some(Value::Array(types)) => types.iter().any(|stated| stated == "string"),
            Some(stated) => stated == "string",
            None => proposed.get(name).is_none_or(|value| matches!(value.kind(), JsonType::String | JsonType::Null)),
        };
        if !is_text && let Some(parsed) = value.string().and_then(|text| parse(&text)) {
            *value = parsed;
        }
    }
    Json::of(&edited)
}

/// The value of JSON text, unless it has a number that no client could read, such as `1e999`.
pub(super) fn parse(text: &str) -> Option<Json> {
    Json::parse(text).ok().filter(|json| json.to::<Value>().is_ok())
}
