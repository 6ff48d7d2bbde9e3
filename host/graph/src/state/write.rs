//! One change to one key, in the form in which it is stored.

use std::fmt;

use indexmap::IndexMap;
use serde::ser::SerializeSeq;
use serde::{Deserialize, Serialize, Serializer};

use super::{Cell, Patch};
use crate::{Graph, Json, Name};

pub(super) const OVERWRITE: &str = "__overwrite__";
/// How a delta holds several writes to one key.
pub(super) const SEVERAL: &str = "__writes__";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reducer {
    Replace,
    Append,
    Union,
    Merge,
    Sum,
    Min,
    Max,
    Messages,
    Custom,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Write {
    pub key: Name,
    pub reducer: Reducer,
    pub value: Json,
    #[serde(default)]
    pub action: Action,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// The value goes through the reducer.
    #[default]
    Reduce,
    /// The value becomes the key's value.
    Overwrite,
    Unset,
    /// Nothing happens: another task of the step overwrote the key.
    Overruled,
    /// What a custom reducer made of the value.
    Patch(Box<Patch>),
}

impl Reducer {
    pub(crate) const BUILT_IN: [(&str, Self); 8] = [
        ("replace", Self::Replace),
        ("append", Self::Append),
        ("union", Self::Union),
        ("merge", Self::Merge),
        ("sum", Self::Sum),
        ("min", Self::Min),
        ("max", Self::Max),
        ("messages", Self::Messages),
    ];

    /// What a key with this reducer and no `default` starts as.
    pub fn start(self) -> Option<Json> {
        match self {
            Self::Append | Self::Union | Self::Messages => Some(Json::of::<[Json]>(&[])),
            Self::Merge => Some(Json::empty_object()),
            Self::Sum => Some(Json::of(&0)),
            Self::Replace | Self::Min | Self::Max | Self::Custom => None,
        }
    }
}

impl fmt::Display for Reducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Write {
    pub fn overwrite(key: Name, reducer: Reducer, value: Json) -> Self {
        Self { key, reducer, value, action: Action::Overwrite }
    }

    /// Whether the key's value afterwards does not depend on its value before.
    pub(crate) fn sets_outright(&self) -> bool {
        self.action == Action::Overwrite || self.reducer == Reducer::Replace
    }

    /// The same write, to the key's new name if `graph` has renamed it.
    pub fn after_rename(self, graph: &Graph) -> Self {
        match graph.key_successor_of(&self.key) {
            Some(key) => Self { key: key.clone(), ..self },
            None => self,
        }
    }

    pub fn unset(key: Name, reducer: Reducer) -> Self {
        Self { key, reducer, value: Json::null(), action: Action::Unset }
    }
}

/// As a short list, since every step stores these.
impl Serialize for Write {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_seq(None)?;
        fields.serialize_element(&self.key)?;
        fields.serialize_element(&self.reducer)?;
        fields.serialize_element(&self.value)?;
        if self.action != Action::Reduce {
            fields.serialize_element(&self.action)?;
        }
        fields.end()
    }
}

/// Writes as the delta that a node would return for them.
pub fn delta_json(writes: &[Write]) -> Json {
    let written = |write: &Write| match write.action {
        Action::Overwrite => Json::of(&IndexMap::from([(OVERWRITE, &write.value)])),
        _ => write.value.clone(),
    };
    let mut by_key: IndexMap<&Name, Vec<Json>> = IndexMap::new();
    for write in writes {
        by_key.entry(&write.key).or_default().push(written(write));
    }
    let as_one_value = |values: Vec<Json>| match &values[..] {
        [only] => only.clone(),
        _ => Json::of(&IndexMap::from([(SEVERAL, values)])),
    };
    Json::of(&by_key.into_iter().map(|(key, values)| (key, as_one_value(values))).collect::<IndexMap<_, _>>())
}

/// Writes that were made one after another, as one delta with the same effect.
///
/// Each key ends with one write, except that every write to a custom reducer stays.
pub fn compose(writes: impl IntoIterator<Item = Write>) -> Result<Vec<Write>, String> {
    let mut by_key: IndexMap<Name, Vec<Write>> = IndexMap::new();
    for mut write in writes {
        let earlier = by_key.entry(write.key.clone()).or_default();
        match write.action {
            Action::Overruled | Action::Unset => continue,
            Action::Overwrite => earlier.clear(),
            // The reducer runs again on the parent's value, which siblings may have changed.
            Action::Patch(_) | Action::Reduce => write.action = Action::Reduce,
        }
        earlier.push(write);
    }
    let mut composed = Vec::new();
    // A key's reducer may have changed while the subgraph was paused.
    for writes in by_key.values().flat_map(|writes| writes.chunk_by(|a, b| a.reducer == b.reducer)) {
        let [first, rest @ ..] = writes else { continue };
        if rest.is_empty() || first.reducer == Reducer::Custom {
            composed.extend_from_slice(writes);
            continue;
        }
        let value = if first.reducer == Reducer::Messages && first.action == Action::Reduce {
            // A removal may be meant for one of the parent's messages, so none is resolved here.
            Json::of(&writes.iter().flat_map(|write| write.value.listed()).collect::<Vec<_>>())
        } else {
            let mut cell = Cell::first(first)?;
            rest.iter().try_for_each(|write| cell.apply(write))?;
            cell.json()
        };
        composed.push(Write { value, ..first.clone() });
    }
    Ok(composed)
}
