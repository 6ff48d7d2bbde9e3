//! Between JSON and CEL's values.

use std::collections::{BTreeMap, HashMap};

use cel::Value;
use cel::objects::Key;

use crate::json::tokens::{Token, Tokens};
use crate::{Json, JsonType};

pub(super) fn to_cel(json: &Json) -> Result<Value, String> {
    let mut tokens = json.tokens();
    Ok(next_value(&mut tokens)?.unwrap_or(Value::Null))
}

/// `None` at the end of a list.
fn next_value(tokens: &mut Tokens<'_>) -> Result<Option<Value>, String> {
    Ok(Some(match tokens.next_token() {
        Token::End => return Ok(None),
        Token::Null => Value::Null,
        Token::Boolean(value) => Value::Bool(value),
        Token::Number(text) => number(text)?,
        Token::String(string) => string.value().into_owned().into(),
        Token::List => {
            let mut items = Vec::new();
            while let Some(item) = next_value(tokens)? {
                items.push(item);
            }
            items.into()
        }
        Token::Object => {
            let mut entries = HashMap::new();
            while let Token::String(name) = tokens.next_token() {
                entries.insert(name.value().into_owned(), next_value(tokens)?.unwrap_or(Value::Null));
            }
            entries.into()
        }
    }))
}

fn number(text: &str) -> Result<Value, String> {
    let number = if text.contains(['.', 'e', 'E']) {
        serde_json::from_str(text).map(Value::Float).ok()
    } else {
        text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::UInt)).ok()
    };
    let ellipsis = if text.len() > 40 { "…" } else { "" };
    number.ok_or_else(|| format!("overflow: {text:.40}{ellipsis} does not fit CEL's 64-bit numbers"))
}

/// CEL's maps have no order, so an item that came unchanged from one of the `sources` is given as it was there.
pub(super) fn to_json(value: &Value, sources: impl IntoIterator<Item = Json>) -> Result<Json, String> {
    let items = sources.into_iter().flat_map(|source| source.listed());
    let objects = items.filter(|item| item.kind() == JsonType::Object);
    convert(value, &objects.map(|object| (object.canonical(), object)).collect())
}

fn convert(value: &Value, originals: &HashMap<String, Json>) -> Result<Json, String> {
    Ok(match value {
        Value::Null => Json::null(),
        Value::Bool(value) => Json::of(value),
        Value::Int(value) => Json::of(value),
        Value::UInt(value) => Json::of(value),
        Value::Float(value) if value.is_finite() => Json::of(value),
        Value::String(value) => Json::of(value),
        Value::List(items) => {
            Json::of(&items.iter().map(|item| convert(item, originals)).collect::<Result<Vec<_>, _>>()?)
        }
        Value::Map(map) => {
            let entry = |(name, value): (&Key, &Value)| match name {
                Key::String(name) => Ok((name.clone(), convert(value, originals)?)),
                _ => Err("it gave a map whose keys are not strings".to_owned()),
            };
            let object = Json::of(&map.map.iter().map(entry).collect::<Result<BTreeMap<_, _>, _>>()?);
            originals.get(&object.canonical()).cloned().unwrap_or(object)
        }
        other => return Err(format!("it gave {other:?}, which has no JSON form")),
    })
}
