//! Parsing a JSON body into a struct, with errors that name the field.

use std::collections::BTreeMap;
use std::fmt::Display;

use osier::Json;
use osier::graph::JsonType;
use serde::de::DeserializeOwned;

use crate::error::{ApiError, Result};

const MAX_UNKNOWN_FIELDS: usize = 1_000;

/// Reads `body` as a `T`. A field that `T` does not have is refused unless it is blank, and so asks for nothing.
pub fn parse<T: DeserializeOwned>(body: &Json) -> Result<T> {
    if body.kind() != JsonType::Object {
        return Err(ApiError::invalid(format!("expected an object, not {}", body.kind())));
    }
    let mut unknown = UnknownFields::default();
    let mut add_unknown = |path: serde_ignored::Path<'_>| unknown.add(&path);
    let mut text = serde_json::Deserializer::from_str(body.text());
    let parsed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&mut text, &mut add_unknown));
    let parsed = parsed.map_err(|error| invalid_field("body", &error))?;
    unknown.check_blank(body)?;
    Ok(parsed)
}

/// `whole` names what was parsed, for an error that is in no one field.
pub(super) fn invalid_field(whole: &str, error: &serde_path_to_error::Error<impl Display>) -> ApiError {
    let why = without_position(error.inner());
    if error.path().iter().next().is_none() {
        return ApiError::invalid(format!("the {whole} is not valid: {why:.300}"));
    }
    ApiError::invalid(format!("`{:.200}` is not valid: {why:.300}", error.path().to_string()))
}

/// serde_json ends a message with a position, which is not in the text that the client sent.
pub(super) fn without_position(error: impl Display) -> String {
    let mut message = error.to_string();
    if let Some(start) = message.rfind(" at line 1 column ") {
        message.truncate(start);
    }
    message
}

#[derive(Default)]
struct UnknownFields {
    /// The names of the fields, by the path of the object that has them.
    by_parent: BTreeMap<Vec<String>, Vec<String>>,
    count: usize,
}

impl UnknownFields {
    fn add(&mut self, path: &serde_ignored::Path<'_>) {
        self.count += 1;
        if self.count > MAX_UNKNOWN_FIELDS {
            return;
        }
        let mut parent = segments(path);
        let name = parent.pop().unwrap_or_default();
        self.by_parent.entry(parent).or_default().push(name);
    }

    fn check_blank(&self, body: &Json) -> Result<()> {
        if self.count > MAX_UNKNOWN_FIELDS {
            return Err(ApiError::invalid(format!("the body has more than {MAX_UNKNOWN_FIELDS} unknown fields")));
        }
        for (parent, names) in &self.by_parent {
            let entries = value_at(body, parent).and_then(|object| object.entries()).unwrap_or_default();
            if let Some(name) = names.iter().find(|name| !entries.get(*name).is_some_and(is_blank)) {
                let prefix: String = parent.iter().map(|segment| format!("{segment}.")).collect();
                return Err(ApiError::unsupported(format!("`{prefix}{name:.100}` in this request")));
            }
        }
        Ok(())
    }
}

fn segments(path: &serde_ignored::Path<'_>) -> Vec<String> {
    use serde_ignored::Path;
    match path {
        Path::Root => Vec::new(),
        Path::Map { parent, key } => [segments(parent), vec![key.clone()]].concat(),
        Path::Seq { parent, index } => [segments(parent), vec![index.to_string()]].concat(),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => segments(parent),
    }
}

fn value_at(body: &Json, path: &[String]) -> Option<Json> {
    let mut value = body.clone();
    for segment in path {
        value = match value.items() {
            Some(items) => items.get(segment.parse::<usize>().ok()?)?.clone(),
            None => value.get(segment)?,
        };
    }
    Some(value)
}

fn is_blank(value: &Json) -> bool {
    matches!(value.text(), "null" | "false" | "0" | "\"\"" | "[]" | "{}")
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;
    use crate::request::field::{Ignored, nested, object, one_or_many};

    #[derive(Deserialize)]
    struct Outer {
        #[serde(default, deserialize_with = "nested")]
        inner: Inner,
        #[serde(default, deserialize_with = "one_or_many")]
        names: Vec<String>,
        #[serde(default, rename = "durability")]
        _durability: Ignored,
    }

    #[derive(Default, Deserialize)]
    struct Inner {
        #[serde(default, deserialize_with = "object")]
        data: Option<Json>,
    }

    fn parsed(text: &str) -> Result<Outer> {
        parse(&Json::parse(text).unwrap())
    }

    #[test]
    fn values_stay_exact_and_blank_or_ignored_fields_pass() {
        let data = r#"{"z":1267650600228229401496703205376,"a":1.10}"#;
        let text = format!(r#"{{"inner":{{"data":{data},"x":[]}},"names":"a","durability":{{"b":1}},"y":null}}"#);
        let outer = parsed(&text).unwrap();
        assert_eq!(outer.inner.data.unwrap().text(), data);
        assert_eq!(outer.names, ["a"]);
        assert!(parsed(r#"{"inner":null,"names":null,"durability":null}"#).unwrap().names.is_empty());
    }

    #[test]
    fn an_error_names_its_field() {
        for (text, expected) in [
            (r#"{"inner":{"goto":"a"}}"#, "does not support `inner.goto` in this request"),
            (r#"{"inner":{"data":[]}}"#, "`inner.data` is not valid: expected an object, not a list"),
            (r#"{"inner":[{}]}"#, "`inner` is not valid: invalid type: sequence, expected an object"),
            (r#"{"names":["a",1]}"#, "`names` is not valid: invalid type: integer `1`, expected a string"),
            ("[]", "expected an object, not a list"),
        ] {
            let detail = parsed(text).err().unwrap().detail;
            assert!(detail.contains(expected) && !detail.contains("column"), "{text}: {detail}");
        }
    }
}
