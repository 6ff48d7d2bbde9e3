//! The `values` of a search for threads.

use indexmap::IndexMap;
use osier::graph::JsonType;
use osier::{Json, Values};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::messages::value_out;
use crate::openapi::Object;
use crate::request::field;

const MAX_BYTES: usize = 64 << 10;
/// Each may be compared with every item of a list in the state.
const MAX_LIST_ITEMS: usize = 32;

/// What a thread's state must contain. An object may have more entries than are given, and a list more items.
#[derive(Clone, Default, JsonSchema)]
#[schemars(with = "Object", inline)]
pub struct ValuesFilter(IndexMap<String, Json>);

impl ValuesFilter {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, values: &Values) -> bool {
        self.0.iter().all(|(key, wanted)| value_out(values, key).is_some_and(|own| contains(&own, wanted)))
    }
}

impl<'de> Deserialize<'de> for ValuesFilter {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Some(object) = field::object(deserializer)? else { return Ok(Self::default()) };
        if object.text().len() > MAX_BYTES {
            return Err(D::Error::custom("it is past the limit of 64 KiB"));
        }
        object.check_limits().map_err(|error| D::Error::custom(format_args!("it {error}")))?;
        if count_list_items(&object) > MAX_LIST_ITEMS {
            return Err(D::Error::custom(format_args!(
                "its lists are past the limit of {MAX_LIST_ITEMS} items in all"
            )));
        }
        Ok(Self(object.entries().unwrap_or_default()))
    }
}

fn contains(own: &Json, wanted: &Json) -> bool {
    match (own.kind(), wanted.kind()) {
        (JsonType::Object, JsonType::Object) => {
            let entries = own.entries().unwrap_or_default();
            let has = |(name, wanted): (&String, &Json)| entries.get(name).is_some_and(|own| contains(own, wanted));
            wanted.entries().unwrap_or_default().iter().all(has)
        }
        (JsonType::List, JsonType::List) => {
            let items = own.listed();
            wanted.listed().iter().all(|wanted| items.iter().any(|own| contains(own, wanted)))
        }
        (own_kind, wanted_kind) => own_kind == wanted_kind && own.canonical() == wanted.canonical(),
    }
}

fn count_list_items(value: &Json) -> usize {
    match value.items() {
        Some(items) => items.len() + items.iter().map(count_list_items).sum::<usize>(),
        None => value.entries().unwrap_or_default().values().map(count_list_items).sum(),
    }
}
