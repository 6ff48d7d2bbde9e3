//! The JSON Schema of a graph file, for editors. It knows each key's shape; names and routes are checked by loading.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};

use super::syntax::File;

/// As indented text. It is in draft 7, which the TOML language servers read, and has no `$ref`s.
pub fn json_schema() -> String {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let generator = settings.with_transform(RecursiveTransform(fit_to_toml)).into_generator();
    let mut schema = generator.into_root_schema_for::<File>().to_value();
    // These are required only of a file without `from`.
    let of_file = schema["required"].take();
    let of_node = schema["properties"]["nodes"]["additionalProperties"]["required"].take();
    schema["required"] = json!([]);
    schema["properties"]["nodes"]["additionalProperties"]["required"] = json!([]);
    schema["if"] = json!({"required": ["from"]});
    let nodes =
        json!({"description": "Without `from`, each has a `run`.", "additionalProperties": {"required": of_node}});
    schema["else"] = json!({"required": of_file, "properties": {"nodes": nodes}});
    format!("{schema:#}")
}

/// Takes out the null that an optional key would allow, and the names of Rust's integers.
fn fit_to_toml(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, value| keyword != "format" && !value.is_null());
    if let Some(Value::Array(types)) = keywords.get("type") {
        keywords["type"] = types[0].clone();
    }
    if let Some(Value::Array(forms)) = keywords.get_mut("anyOf") {
        forms.retain(|form| form["type"] != "null");
        if let [Value::Object(only)] = &forms[..] {
            let only = only.clone();
            keywords.shift_remove("anyOf");
            for (keyword, value) in only {
                keywords.entry(keyword).or_insert(value);
            }
        }
    }
}
