//! A key's JSON Schema, which describes the key's whole value.

use serde_json::Value;

use super::Reducer;
use crate::Json;

#[derive(Debug)]
pub struct Schema {
    pub json: Value,
    validator: jsonschema::Validator,
}

impl Schema {
    pub fn new(json: Value) -> Result<Self, String> {
        let validator = jsonschema::validator_for(&json).map_err(|error| error.to_string())?;
        Ok(Self { json, validator })
    }

    /// Whether valid writes always fold to a valid value, so that a check need not read what is there.
    pub(crate) fn holds_per_write(&self, reducer: Reducer) -> bool {
        let per_item: &[&str] = match reducer {
            Reducer::Replace | Reducer::Min | Reducer::Max => return true,
            Reducer::Sum | Reducer::Custom => return false,
            Reducer::Append | Reducer::Union | Reducer::Messages => &["items"],
            Reducer::Merge => &["properties", "patternProperties", "additionalProperties", "propertyNames"],
        };
        let harmless = ["type", "title", "description", "examples", "$schema"];
        let holds = |keyword: &String| per_item.contains(&keyword.as_str()) || harmless.contains(&keyword.as_str());
        self.json.as_object().is_some_and(|schema| schema.keys().all(holds))
    }

    pub fn check(&self, value: &Json) -> Result<(), String> {
        let parsed: Value = value.to().map_err(|error| format!("the schema cannot check it: {error}"))?;
        self.validator.validate(&parsed).map_err(|error| {
            let shown = Json::of(error.instance()).preview(60);
            let place = error.instance_path().to_string();
            let place = if place.is_empty() { place } else { format!(" at {place}") };
            format!("the schema rejects it{place}: {}", error.masked_with(shown))
        })
    }
}
