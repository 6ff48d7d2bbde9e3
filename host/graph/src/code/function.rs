//! A tool as a function of a program: its name, its parameters, and the signature that a model is shown.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use super::Language;
use super::types::{TypeWriter, properties};

const PYTHON_KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else \
    except finally for from global if import in is lambda nonlocal not or pass raise return try while with yield";
const JAVASCRIPT_KEYWORDS: &str = "arguments await break case catch class const continue debugger default delete do \
    else enum eval export extends false finally for function if import in instanceof let new null require return super \
    switch this throw true try typeof var void while with yield";
/// The globals that every program has.
const GIVEN: [&str; 3] = ["ctx", "state", "ToolError"];

#[derive(Debug, Serialize)]
pub struct ToolFunction {
    pub name: String,
    /// The key of the input that each parameter gives, in order. `None` if the tool has no schema.
    pub parameters: Option<IndexMap<String, String>>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub signature: String,
}

impl ToolFunction {
    /// The tool of an MCP `server` is an attribute of that server's object.
    pub fn new(
        language: Language,
        server: Option<&str>,
        tool: &str,
        description: &str,
        schema: Option<&Value>,
    ) -> Self {
        let (name, prefix) = match server {
            Some(server) => (language.identifier(tool), format!("{}.", language.global_name(server))),
            None => (language.global_name(tool), String::new()),
        };
        let properties = schema.map(properties);
        let parameter = |key: &str| if language == Language::Python { language.identifier(key) } else { key.into() };
        let list = match (language, schema) {
            (Language::Python, Some(schema)) => {
                let mut writer = TypeWriter::new(language, schema);
                let declared = properties.iter().flatten().map(|property| {
                    let default = if property.is_required { "" } else { " = ..." };
                    format!("{}: {}{default}", parameter(property.key), writer.write(property.schema))
                });
                Vec::from_iter(declared).join(", ")
            }
            (Language::JavaScript, Some(_)) if properties.as_ref().is_some_and(Vec::is_empty) => String::new(),
            (Language::JavaScript, Some(schema)) => TypeWriter::new(language, schema).write(schema),
            (_, None) => "input".to_owned(),
        };
        let mut lines = vec![format!("{prefix}{name}({list})")];
        lines.extend(description.lines().map(|line| format!("    {line}")));
        for property in properties.iter().flatten() {
            let meaning = property.schema["description"].as_str().map(|text| text.replace('\n', " "));
            lines.extend(meaning.map(|meaning| format!("    {}: {meaning}", parameter(property.key))));
        }
        let parameters = properties.map(|all| all.iter().map(|it| (parameter(it.key), it.key.to_owned())).collect());
        Self { name, parameters, signature: lines.join("\n") }
    }
}

impl Language {
    fn identifier(self, name: &str) -> String {
        let mut identifier = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        if !identifier.starts_with(|first: char| !first.is_ascii_digit()) {
            identifier.insert(0, '_');
        }
        let keywords = if self == Self::Python { PYTHON_KEYWORDS } else { JAVASCRIPT_KEYWORDS };
        if keywords.split(' ').any(|keyword| keyword == identifier) {
            identifier.push('_');
        }
        identifier
    }

    pub(crate) fn global_name(self, name: &str) -> String {
        if GIVEN.contains(&name) { format!("{name}_") } else { self.identifier(name) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_signature_has_valid_names_and_the_required_parameters_first() {
        let schema = json!({
            "type": "object",
            "required": ["from"],
            "properties": {
                "max-rows": {"type": ["integer", "null"], "description": "At most this many."},
                "from": {"enum": ["a", "b"]},
                "points": {"type": "array", "items": {"$ref": "#/$defs/point"}},
            },
            "$defs": {"point": {"type": "object", "required": ["x"], "properties": {"x": {"type": "number"}}}},
        });
        let python = ToolFunction::new(Language::Python, None, "2d-plot", "Draws.", Some(&schema));
        assert_eq!(
            python.signature,
            "_2d_plot(from_: Literal[\"a\"] | Literal[\"b\"], max_rows: int | None = ..., \
             points: list[{\"x\": float}] = ...)\n    Draws.\n    max_rows: At most this many."
        );
        assert_eq!(json!(python.parameters), json!({"from_": "from", "max_rows": "max-rows", "points": "points"}));
        let javascript = ToolFunction::new(Language::JavaScript, Some("state"), "delete", "", Some(&schema));
        assert_eq!(
            javascript.signature,
            "state_.delete_({from: \"a\" | \"b\", \"max-rows\"?: number | null, points?: Array<{x: number}>})\
             \n    max-rows: At most this many."
        );
    }

    #[test]
    fn a_schema_that_refers_to_itself_gives_a_short_signature() {
        let fields: serde_json::Map<_, _> = (0..30).map(|index| (format!("f{index}"), json!({"$ref": "#"}))).collect();
        let schema = json!({"type": "object", "properties": fields});
        for language in [Language::Python, Language::JavaScript] {
            assert!(ToolFunction::new(language, None, "tree", "", Some(&schema)).signature.len() < 10_000);
        }
    }
}
