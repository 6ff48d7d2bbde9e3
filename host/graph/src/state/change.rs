//! What one write did to a key, for `osier explain`.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::messages::{self, Edit};
use super::{Action, Cell, Reducer, Write};
use crate::{Json, JsonType};

/// Items of a list, entries of an object (each as an object of one entry), or whole values.
#[derive(Debug, Default, Serialize)]
pub struct Change {
    pub added: Vec<Json>,
    pub replaced: Vec<Replacement>,
    pub dropped: Vec<Json>,
}

#[derive(Debug, Serialize)]
pub struct Replacement {
    pub old: Json,
    pub new: Json,
}

impl Change {
    /// Compares only what `write` touched, so that explaining a long history stays linear.
    pub fn of(write: &Write, before: Option<&Cell>, after: Option<&Cell>) -> Self {
        let mut change = Self::default();
        let touched = match (&write.action, write.reducer) {
            (Action::Overruled, _) => return change,
            (Action::Reduce, Reducer::Append | Reducer::Union) => {
                let count = |cell: Option<&Cell>| cell.and_then(Cell::count).unwrap_or(0);
                let grown = count(after).saturating_sub(count(before));
                change.added = after.and_then(|cell| cell.tail(grown)).unwrap_or_default();
                return change;
            }
            (Action::Reduce, Reducer::Merge) => entry_names(&write.value),
            (Action::Reduce, Reducer::Messages) => message_ids(&write.value),
            _ => None,
        };
        let Some(names) = touched.or_else(|| all_names(before, after)) else {
            change.compare_whole(before.map(Cell::json), after.map(Cell::json), write.reducer);
            return change;
        };
        for name in IndexSet::<String>::from_iter(names) {
            change.record(named_part(before, &name), named_part(after, &name));
        }
        change
    }

    fn record(&mut self, old: Option<Json>, new: Option<Json>) {
        match (old, new) {
            (Some(old), Some(new)) if old != new => self.replaced.push(Replacement { old, new }),
            (Some(old), None) => self.dropped.push(old),
            (None, Some(new)) => self.added.push(new),
            _ => {}
        }
    }

    /// Compares whole values and, where they are lists, their items as well.
    fn compare_whole(&mut self, old: Option<Json>, new: Option<Json>, reducer: Reducer) {
        // An unset key counts as an empty list.
        let items = |value: &Option<Json>| value.as_ref().map_or(Some(Vec::new()), Json::items);
        let Some((old_items, new_items)) = items(&old).zip(items(&new)) else { return self.record(old, new) };
        self.added = without(&new_items, &old_items);
        self.dropped = without(&old_items, &new_items);
        if reducer == Reducer::Replace && old.is_some() && new.is_some() {
            self.record(old, new);
        }
    }
}

/// The ids or entry names of both values, or `None` if either is not made of named parts.
fn all_names(before: Option<&Cell>, after: Option<&Cell>) -> Option<Vec<String>> {
    let mut names = Vec::new();
    for cell in before.into_iter().chain(after) {
        names.extend(match cell.reducer() {
            Reducer::Messages => message_ids(&cell.json())?,
            Reducer::Merge | Reducer::Custom => entry_names(&cell.json())?,
            _ => return None,
        });
    }
    Some(names)
}

/// A message by its id, or an object's entry as an object of that one entry.
fn named_part(cell: Option<&Cell>, name: &str) -> Option<Json> {
    let cell = cell?;
    let value = cell.named(name)?;
    Some(if cell.kind() == JsonType::Object { Json::of(&IndexMap::from([(name, value)])) } else { value })
}

fn entry_names(value: &Json) -> Option<Vec<String>> {
    Some(value.entries()?.into_keys().collect())
}

/// The ids that a write to messages names, or `None` if it clears them all.
fn message_ids(value: &Json) -> Option<Vec<String>> {
    let id = |message: &Json| match messages::edit(message).ok()? {
        Edit::Put(id) | Edit::Remove(id) => Some(id),
        Edit::Clear => None,
    };
    value.listed().iter().map(id).collect()
}

/// `items`, less one equal item for each of `others`.
fn without(items: &[Json], others: &[Json]) -> Vec<Json> {
    let mut unmatched: HashMap<String, usize> = HashMap::new();
    for other in others {
        *unmatched.entry(other.canonical()).or_default() += 1;
    }
    let mut remaining = Vec::new();
    for item in items {
        match unmatched.get_mut(&item.canonical()) {
            Some(count) if *count > 0 => *count -= 1,
            _ => remaining.push(item.clone()),
        }
    }
    remaining
}
