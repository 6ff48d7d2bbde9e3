//! Ways to read a body's field, for `#[serde(default, deserialize_with = "...")]`. Each takes `null` as missing.

use std::fmt;
use std::marker::PhantomData;

use osier::Json;
use osier::graph::JsonType;
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeOwned, Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::json::{UNSUPPORTED, without_position};

/// A list of short names takes many times its text once it is parsed.
const MAX_LIST_BYTES: usize = 1 << 20;

/// The type of a field that is accepted with any value and has no effect.
#[derive(Clone, Copy, Default, JsonSchema)]
#[schemars(with = "Json", inline, description = "Accepted, and has no effect.")]
pub struct Ignored;

/// The type of a field that asks for what Osier cannot do. It is refused unless it is blank, and so asks for nothing.
#[derive(Clone, Copy, Default, JsonSchema)]
#[schemars(with = "Json", inline, description = "Not supported, and refused unless it is blank.")]
pub struct Unsupported;

impl<'de> Deserialize<'de> for Ignored {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Not `IgnoredAny`, which is how an unknown field is recognised.
        Json::deserialize(deserializer).map(|_| Self)
    }
}

impl<'de> Deserialize<'de> for Unsupported {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Json::deserialize(deserializer)?.text() {
            "null" | "false" | "0" | "\"\"" | "[]" | "{}" => Ok(Self),
            _ => Err(D::Error::custom(UNSUPPORTED)),
        }
    }
}

pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// A list, or one item that stands for a list of it.
pub fn one_or_many<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Vec<T>, D::Error> {
    Ok(optional_list(deserializer)?.unwrap_or_default())
}

/// As [`one_or_many`], where an empty list differs from none.
pub fn optional_list<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<Vec<T>>, D::Error> {
    let value = Json::deserialize(deserializer)?;
    if value.text().len() > MAX_LIST_BYTES {
        return Err(D::Error::custom("it is past the limit of 1 MiB"));
    }
    let items = match value.kind() {
        JsonType::Null => return Ok(None),
        JsonType::List => value.to(),
        _ => value.to().map(|item| vec![item]),
    };
    items.map(Some).map_err(|error| D::Error::custom(without_position(error)))
}

/// An object of the client's own, which is kept exactly.
pub fn object<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    let value = Json::deserialize(deserializer)?;
    match value.kind() {
        JsonType::Null => Ok(None),
        JsonType::Object => Ok(Some(value)),
        kind => Err(D::Error::custom(format_args!("expected an object, not {kind}"))),
    }
}

/// A struct inside the request. Left to itself, serde would also fill one from a list, by position.
pub fn nested<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    deserializer.deserialize_option(NestedVisitor(PhantomData))
}

struct NestedVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de> + Default> Visitor<'de> for NestedVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_none<E>(self) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        deserializer.deserialize_map(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(entries))
    }
}
