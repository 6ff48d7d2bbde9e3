//! What one write did to a key, in terms that a person asks about.

use std::collections::HashMap;

use indexmap::IndexMap;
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
            (Action::Reduce, Reducer::Merge) => write.value.entries().map(|entries| entries.into_keys().collect()),
            (Action::Reduce, Reducer::Messages) => message_ids(&write.value),
            _ => None,
        };
        let every_name = || {
            let names = |cell: &Cell| match (cell.reducer(), cell.kind()) {
                (Reducer::Messages, _) => message_ids(&cell.json()),
                (Reducer::Merge | Reducer::Custom, JsonType::Object) => {
                    Some(cell.json().entries()?.into_keys().collect())
                }
                _ => None,
            };
            let each = before.into_iter().chain(after).map(names).collect::<Option<Vec<Vec<String>>>>();
            Some(each?.concat())
        };
        match touched.or_else(every_name) {
            Some(names) => {
                for name in names.into_iter().collect::<indexmap::IndexSet<_>>() {
                    let part = |cell: Option<&Cell>| {
                        let (cell, value) = cell.and_then(|cell| Some((cell, cell.named(&name)?)))?;
                        let is_entry = cell.kind() == JsonType::Object;
                        Some(if is_entry { Json::of(&IndexMap::from([(&name, value)])) } else { value })
                    };
                    change.note(part(before), part(after));
                }
            }
            None => change.compare(before.map(Cell::json), after.map(Cell::json), write.reducer),
        }
        change
    }

    fn note(&mut self, old: Option<Json>, new: Option<Json>) {
        match (old, new) {
            (Some(old), Some(new)) if old != new => self.replaced.push(Replacement { old, new }),
            (Some(old), None) => self.dropped.push(old),
            (None, Some(new)) => self.added.push(new),
            _ => {}
        }
    }

    /// Compares whole values and, where they are lists, their items as well.
    fn compare(&mut self, old: Option<Json>, new: Option<Json>, reducer: Reducer) {
        let items = |value: &Option<Json>| value.as_ref().map_or(Some(Vec::new()), Json::items);
        let (Some(old_items), Some(new_items)) = (items(&old), items(&new)) else { return self.note(old, new) };
        (self.added, self.dropped) = (without(&new_items, &old_items), without(&old_items, &new_items));
        if reducer == Reducer::Replace && old.is_some() && new.is_some() {
            self.note(old, new);
        }
    }
}

/// The ids that a write to messages names, or `None` if it clears them all.
fn message_ids(value: &Json) -> Option<Vec<String>> {
    let id = |message: &Json| match messages::edit(message).ok()? {
        Edit::Put(id) | Edit::Remove(id) => Some(id),
        Edit::Clear => None,
    };
    value.listed().iter().map(id).collect()
}

fn without(items: &[Json], others: &[Json]) -> Vec<Json> {
    let mut spare: HashMap<String, usize> = HashMap::new();
    others.iter().for_each(|other| *spare.entry(other.canonical()).or_default() += 1);
    let unmatched = |item: &&Json| {
        let left = spare.get_mut(&item.canonical()).filter(|left| **left > 0);
        left.map(|left| *left -= 1).is_none()
    };
    items.iter().filter(unmatched).cloned().collect()
}
