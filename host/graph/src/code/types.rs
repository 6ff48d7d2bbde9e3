//! Writes a JSON Schema as a type in a program's language, for a model to read.

use serde_json::Value;

use super::Language;

/// A schema may come from an MCP server, and may refer to itself. Past these, a type is written as "any".
const MAX_DEPTH: usize = 6;
const MAX_TYPES: usize = 200;

pub(super) struct Property<'a> {
    pub key: &'a str,
    pub schema: &'a Value,
    pub is_required: bool,
}

/// The required ones come first.
pub(super) fn properties(schema: &Value) -> Vec<Property<'_>> {
    let is_required = |key: &str| schema["required"].as_array().is_some_and(|keys| keys.iter().any(|it| it == key));
    let declared = schema["properties"].as_object().into_iter().flatten();
    let mut all = Vec::from_iter(declared.map(|(key, schema)| Property { key, schema, is_required: is_required(key) }));
    all.sort_by_key(|property| !property.is_required);
    all
}

pub(super) struct TypeWriter<'a> {
    is_python: bool,
    /// What a `$ref` is resolved in.
    root: &'a Value,
    depth: usize,
    written: usize,
}

impl<'a> TypeWriter<'a> {
    pub fn new(language: Language, root: &'a Value) -> Self {
        Self { is_python: language == Language::Python, root, depth: 0, written: 0 }
    }

    pub fn write(&mut self, schema: &Value) -> String {
        self.written += 1;
        self.depth += 1;
        let mut choices =
            if self.depth > MAX_DEPTH || self.written > MAX_TYPES { Vec::new() } else { self.choices(schema) };
        self.depth -= 1;
        choices.dedup();
        if choices.is_empty() { self.pick("Any", "any") } else { choices.join(" | ") }
    }

    fn choices(&mut self, schema: &Value) -> Vec<String> {
        let root = self.root;
        if let Some(target) = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?)) {
            return vec![self.write(target)];
        }
        if let Some(values) = schema["enum"].as_array().map(Vec::as_slice).or(schema.get("const").map(one)) {
            return values.iter().take(MAX_TYPES).map(|value| self.literal(value)).collect();
        }
        if let Some(options) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
            return options.iter().map(|option| self.write(option)).collect();
        }
        match &schema["type"] {
            Value::Null if schema["properties"].is_object() => vec![self.object(schema)],
            Value::Array(names) => names.iter().filter_map(|name| self.named(name, schema)).collect(),
            name => Vec::from_iter(self.named(name, schema)),
        }
    }

    fn named(&mut self, name: &Value, schema: &Value) -> Option<String> {
        Some(match name.as_str()? {
            "string" => self.pick("str", "string"),
            "integer" => self.pick("int", "number"),
            "number" => self.pick("float", "number"),
            "boolean" => self.pick("bool", "boolean"),
            "null" => self.pick("None", "null"),
            "array" if self.is_python => format!("list[{}]", self.write(&schema["items"])),
            "array" => format!("Array<{}>", self.write(&schema["items"])),
            "object" => self.object(schema),
            _ => return None,
        })
    }

    fn object(&mut self, schema: &Value) -> String {
        let mut fields = Vec::new();
        for Property { key, schema, is_required } in properties(schema).into_iter().take(MAX_TYPES) {
            let is_plain =
                key.starts_with(char::is_alphabetic) && key.chars().all(|it| it.is_alphanumeric() || it == '_');
            let key = if is_plain && !self.is_python { key.to_owned() } else { Value::from(key).to_string() };
            fields.push(format!("{key}{}: {}", if is_required { "" } else { "?" }, self.write(schema)));
        }
        if fields.is_empty() { self.pick("dict", "object") } else { format!("{{{}}}", fields.join(", ")) }
    }

    fn literal(&self, value: &Value) -> String {
        match value {
            Value::Null => self.pick("None", "null"),
            Value::Bool(true) => self.pick("Literal[True]", "true"),
            Value::Bool(false) => self.pick("Literal[False]", "false"),
            _ if self.is_python => format!("Literal[{value}]"),
            _ => value.to_string(),
        }
    }

    fn pick(&self, python: &str, javascript: &str) -> String {
        if self.is_python { python } else { javascript }.to_owned()
    }
}

fn one(value: &Value) -> &[Value] {
    std::slice::from_ref(value)
}
