//! Parsing a JSON body into a struct, with errors that name the field.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;

use indexmap::IndexMap;
use osier::Json;
use osier::graph::JsonType;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::unknown::{LeftOut, MAX_UNKNOWN_NAMES};
use crate::error::{ApiError, Result};
use crate::openapi::inline_generator;

/// The message with which a field that is [`Unsupported`](super::field::Unsupported) fails to parse.
pub(super) const UNSUPPORTED: &str = "it is not supported";

/// Reads a client's `body` as a `T`. A field that `T` does not have is ignored and logged, unless it looks misspelt.
pub fn parse<T: DeserializeOwned + JsonSchema>(body: &Json) -> Result<T> {
    let mut unknown = UnknownFields::default();
    let parsed = read(body, |path| unknown.add(&path))?;
    if unknown.count > 0 {
        unknown.check(body, &T::schema_name(), || T::json_schema(&mut inline_generator()).to_value())?;
    }
    Ok(parsed)
}

/// Reads a body that [`parse`] has accepted, perhaps in a release that knew other fields.
pub fn parse_stored<T: DeserializeOwned>(body: &Json) -> Result<T> {
    read(body, |_| {})
}

fn read<T: DeserializeOwned>(body: &Json, mut on_unknown: impl FnMut(serde_ignored::Path<'_>)) -> Result<T> {
    if body.kind() != JsonType::Object {
        return Err(ApiError::invalid(format!("expected an object, not {}", body.kind())));
    }
    let mut text = serde_json::Deserializer::from_str(body.text());
    let parsed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&mut text, &mut on_unknown));
    parsed.map_err(|error| invalid_field("body", &error))
}

/// `whole` names what was parsed, for an error that is in no one field.
pub(super) fn invalid_field(whole: &str, error: &serde_path_to_error::Error<impl Display>) -> ApiError {
    let why = without_position(error.inner());
    if error.path().iter().next().is_none() {
        return ApiError::invalid(format!("the {whole} is not valid: {why:.300}"));
    }
    if why == UNSUPPORTED {
        return ApiError::unsupported(format!("`{:.200}` in this request", error.path().to_string()));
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
        if self.count > MAX_UNKNOWN_NAMES {
            return;
        }
        let mut parent = segments(path);
        let name = parent.pop().unwrap_or_default();
        self.by_parent.entry(parent).or_default().push(name);
    }

    /// `schema` says which fields are known. It is made only if a field has a value.
    fn check(&self, body: &Json, request: &str, schema: impl FnOnce() -> Value) -> Result<()> {
        if self.count > MAX_UNKNOWN_NAMES {
            return Err(ApiError::invalid(format!("the body has more than {MAX_UNKNOWN_NAMES} unknown fields")));
        }
        let schema = LazyCell::new(schema);
        let mut left_out = LeftOut::default();
        let mut objects = Objects { body, opened: HashMap::new() };
        for (parent, names) in &self.by_parent {
            let prefix: String = parent.iter().map(|segment| format!("{segment}.")).collect();
            for name in names {
                let Some(value) = objects.entry(parent, name).filter(|value| !value.is_null()) else { continue };
                left_out.add(&prefix, name, &value, &fields_at(&schema, parent)).map_err(|meant| {
                    ApiError::invalid(format!("there is no field `{prefix:.200}{name:.100}`; did you mean `{meant}`?"))
                })?;
            }
        }
        if let Some(fields) = left_out.names() {
            tracing::warn!(request, fields, "fields that the server does not know were ignored");
        }
        Ok(())
    }
}

/// The objects and lists in a body, each of which is parsed once however many unknown fields are under it.
struct Objects<'a> {
    body: &'a Json,
    opened: HashMap<&'a [String], IndexMap<String, Json>>,
}

impl<'a> Objects<'a> {
    fn entry(&mut self, path: &'a [String], name: &str) -> Option<Json> {
        if !self.opened.contains_key(path) {
            let value = match path.split_last() {
                Some((last, parent)) => self.entry(parent, last)?,
                None => self.body.clone(),
            };
            let entries = match value.items() {
                Some(items) => items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
                None => value.entries()?,
            };
            self.opened.insert(path, entries);
        }
        self.opened[path].get(name).cloned()
    }
}

/// The names of the fields that `schema` gives the object at `path`.
fn fields_at<'a>(schema: &'a Value, path: &[String]) -> Vec<&'a str> {
    if let Some(choices) = schema["anyOf"].as_array() {
        return choices.iter().flat_map(|choice| fields_at(choice, path)).collect();
    }
    match path.split_first() {
        Some((name, rest)) => fields_at(schema["properties"].get(name).unwrap_or(&schema["items"]), rest),
        None => schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect(),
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

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;
    use crate::request::field::{Ignored, Unsupported, nested, object, one_or_many};

    #[derive(Deserialize, JsonSchema)]
    struct Outer {
        #[serde(default, deserialize_with = "nested")]
        inner: Inner,
        #[serde(default, deserialize_with = "one_or_many")]
        names: Vec<String>,
        #[serde(default, rename = "durability")]
        _durability: Ignored,
        #[serde(rename = "more")]
        _more: Option<Vec<Inner>>,
    }

    #[derive(Default, Deserialize, JsonSchema)]
    struct Inner {
        #[serde(default, rename = "goto")]
        _goto: Unsupported,
        #[serde(default, deserialize_with = "object")]
        data: Option<Json>,
    }

    fn parsed(text: &str) -> Result<Outer> {
        parse(&Json::parse(text).unwrap())
    }

    #[test]
    fn values_stay_exact_and_unknown_or_ignored_fields_pass() {
        let data = r#"{"z":1267650600228229401496703205376,"a":1.10}"#;
        let text =
            format!(r#"{{"inner":{{"data":{data},"goto":[],"x":1}},"names":"a","durability":1,"name":null,"data":2}}"#);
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
            (r#"{"Names":false}"#, "there is no field `Names`; did you mean `names`?"),
            (r#"{"durabilty_":1}"#, "did you mean `durability`?"),
            (r#"{"inner":{"daat":{}}}"#, "there is no field `inner.daat`; did you mean `data`?"),
            (r#"{"more":[{"x":1},{"date":1}]}"#, "there is no field `more.1.date`; did you mean `data`?"),
            ("[]", "expected an object, not a list"),
        ] {
            let detail = parsed(text).err().unwrap().detail;
            assert!(detail.contains(expected) && !detail.contains("column"), "{text}: {detail}");
        }
    }
}
