//! The subset of JSON Schema that Anthropic's structured output takes. The host checks a reply against the whole schema.

use osier_graph::Json;

use crate::chat::json::{EditObject as _, Fields as _, JsonObject};

const KEPT: [&str; 7] = ["type", "title", "description", "required", "enum", "const", "additionalProperties"];
/// A schema must have one of these.
const DEFINING: [&str; 6] = ["type", "enum", "const", "anyOf", "oneOf", "allOf"];

/// `None` if the subset cannot allow what `schema` does, as for an object with any keys.
///
/// Other constraints, such as `minimum`, are moved to the description, where the model reads them.
pub fn restricted(schema: &Json) -> Option<JsonObject> {
    let given = schema.entries()?;
    // References may be recursive, which the API refuses.
    if given.contains_key("$ref") || !DEFINING.iter().any(|name| given.contains_key(*name)) {
        return None;
    }
    let mut result = JsonObject::new();
    let mut described = JsonObject::new();
    for (name, value) in &given {
        match name.as_str() {
            "properties" => {
                let properties =
                    value.entries()?.into_iter().map(|(name, it)| Some((name, Json::of(&restricted(&it)?))));
                result.set(name, &properties.collect::<Option<JsonObject>>()?);
            }
            "items" => result.set(name, &restricted(value)?),
            "anyOf" | "oneOf" | "allOf" => {
                let choices = value.items()?.iter().map(restricted).collect::<Option<Vec<_>>>()?;
                result.set(if name == "allOf" { name } else { "anyOf" }, &choices);
            }
            "$schema" => {}
            name if KEPT.contains(&name) => result.set(name, value),
            name => described.set(name, value),
        }
    }
    if given.get("type").is_some_and(|types| types.listed().contains(&Json::of("object"))) {
        let is_open = given.get("additionalProperties").is_some_and(|others| others.text() != "false");
        let properties = given.get("properties")?;
        let is_listed = |name: &Json| name.string().is_some_and(|name| properties.get(&name).is_some());
        if is_open || !given.get("required").and_then(Json::items).unwrap_or_default().iter().all(is_listed) {
            return None;
        }
        result.set("additionalProperties", &false);
    }
    if !described.is_empty() {
        let description = given.string_at("description").unwrap_or_default();
        result.set("description", format!("{description}\n{}", Json::of(&described)).trim_start());
    }
    Some(result)
}
