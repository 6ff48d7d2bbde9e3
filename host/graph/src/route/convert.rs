//! Between JSON and CEL's values.

use std::collections::{BTreeMap, HashMap};

use cel::Value;
use cel::objects::Key;

use crate::{Json, JsonType};

pub(super) fn to_cel(json: &Json) -> Result<Value, String> {
    let text = json.text();
    Ok(match json.kind() {
        JsonType::Null => Value::Null,
        JsonType::Boolean => Value::Bool(text == "true"),
        JsonType::String => json.string().unwrap_or_default().into(),
        JsonType::List => json.items().iter().flatten().map(to_cel).collect::<Result<Vec<_>, _>>()?.into(),
        JsonType::Object => {
            let entries = json.entries().into_iter().flatten().map(|(name, value)| Ok((name, to_cel(&value)?)));
            entries.collect::<Result<HashMap<_, _>, String>>()?.into()
        }
        JsonType::Number => {
            let number = if text.contains(['.', 'e', 'E']) {
                json.to().map(Value::Float).ok()
            } else {
                text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::UInt)).ok()
            };
            number.ok_or_else(|| format!("overflow: {} does not fit CEL's 64-bit numbers", json.preview(40)))?
        }
    })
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
