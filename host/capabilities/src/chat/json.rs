//! Building and reading JSON whose values stay text, so that numbers and opaque fields pass through exactly.

use std::fmt;
use std::marker::PhantomData;

use indexmap::IndexMap;
use osier_graph::{Json, JsonType};
use serde::de::{Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// The most items in any list that an endpoint sends.
pub const MAX_ITEMS: usize = 1000;

pub type JsonObject = IndexMap<String, Json>;

/// A [`JsonObject`] of values that serialise.
macro_rules! object {
    ($($name:literal: $value:expr),* $(,)?) => {
        $crate::chat::json::JsonObject::from([$(($name.to_owned(), osier_graph::Json::of(&$value))),*])
    };
}
pub(crate) use object;

/// A list of bounded length. Without the bound, `[{},{},…]` would take 30 times its size once parsed.
pub struct ShortList<T>(pub Vec<T>);

/// Reads an object's fields. One that is `null` counts as missing.
pub trait Fields {
    fn field(&self, name: &str) -> Option<Json>;

    fn string_at(&self, name: &str) -> Option<String> {
        self.field(name)?.string()
    }

    fn count_at(&self, name: &str) -> Option<u64> {
        self.field(name)?.to().ok()
    }

    fn is_true(&self, name: &str) -> bool {
        self.field(name).is_some_and(|value| value.text() == "true")
    }

    /// The `type` field, or `""`.
    fn type_name(&self) -> String {
        self.string_at("type").unwrap_or_default()
    }

    /// A missing list is empty.
    fn list_at(&self, name: &str) -> serde_json::Result<Vec<Json>> {
        self.field(name).map_or(Ok(Vec::new()), |list| Ok(list.to::<ShortList<Json>>()?.0))
    }

    /// Those of `names` that are there.
    fn pick(&self, names: &[&str]) -> JsonObject {
        names.iter().filter_map(|name| Some(((*name).to_owned(), self.field(name)?))).collect()
    }
}

pub trait EditObject {
    fn set(&mut self, name: &str, value: &(impl Serialize + ?Sized));
    /// Sets `name` in the object at `holder`, unless that already has it.
    fn set_default_in(&mut self, holder: &str, name: &str, value: &(impl Serialize + ?Sized));
}

impl Fields for Json {
    fn field(&self, name: &str) -> Option<Json> {
        self.get(name).filter(|value| !value.is_null())
    }
}

impl Fields for JsonObject {
    fn field(&self, name: &str) -> Option<Json> {
        self.get(name).filter(|value| !value.is_null()).cloned()
    }
}

impl Fields for Option<Json> {
    fn field(&self, name: &str) -> Option<Json> {
        self.as_ref()?.field(name)
    }
}

impl EditObject for JsonObject {
    fn set(&mut self, name: &str, value: &(impl Serialize + ?Sized)) {
        self.insert(name.to_owned(), Json::of(value));
    }

    fn set_default_in(&mut self, holder: &str, name: &str, value: &(impl Serialize + ?Sized)) {
        let mut entries = self.get(holder).and_then(Json::entries).unwrap_or_default();
        entries.entry(name.to_owned()).or_insert_with(|| Json::of(value));
        self.set(holder, &entries);
    }
}

/// `{"type": kind, kind: value}`.
pub fn tagged(kind: &str, value: &impl Serialize) -> JsonObject {
    JsonObject::from([("type".into(), Json::of(kind)), (kind.into(), Json::of(value))])
}

/// The object that `text` spells, or else an empty one.
pub fn object_or_empty(text: &str) -> Json {
    Json::parse(text).ok().filter(|value| value.kind() == JsonType::Object).unwrap_or_else(Json::empty_object)
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ShortList<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ShortListVisitor(PhantomData))
    }
}

struct ShortListVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ShortListVisitor<T> {
    type Value = ShortList<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut given: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = given.next_element()? {
            if items.len() == MAX_ITEMS {
                return Err(A::Error::custom(format_args!("a list is past the limit of {MAX_ITEMS} items")));
            }
            items.push(item);
        }
        Ok(ShortList(items))
    }
}
