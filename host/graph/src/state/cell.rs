//! One key's value, held so that its reducer costs what a write adds and not what is there.
//!
//! Collections are persistent, so a route or an early task can fold writes into its own copy.

use std::cmp::Ordering;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::messages::{self, Edit};
use super::{Action, Reducer, Write, number};
use crate::{Json, JsonType, Name};

/// The value of one state key, with the reducer that made it. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Cell {
    reducer: Reducer,
    content: Content,
}

#[derive(Clone, Debug)]
enum Content {
    Value(Json),
    Collection(Arc<Collection>),
}

/// Items in the order added, each with a name unless the reducer is `append`.
#[derive(Clone, Debug, Default)]
struct Collection {
    items: imbl::OrdMap<u64, (Option<Name>, Json)>,
    /// The key in `items` of each name.
    positions: imbl::HashMap<Name, u64>,
    next_position: u64,
    bytes: usize,
}

impl Cell {
    /// The cell that a write to an unset key makes.
    pub fn first(write: &Write) -> Result<Self, String> {
        let content = match (write.reducer, &write.action) {
            (Reducer::Append | Reducer::Union | Reducer::Merge | Reducer::Messages, _) => {
                let mut collection = Collection::default();
                collection.reduce(write.reducer, &write.value)?;
                Content::Collection(Arc::new(collection))
            }
            (Reducer::Custom, Action::Patch(patch)) => Content::Value(patch.apply("").ok_or(BAD_PATCH)?),
            (Reducer::Sum | Reducer::Min | Reducer::Max, _) => {
                number::check(&write.value)?;
                Content::Value(write.value.clone())
            }
            (Reducer::Replace | Reducer::Custom, _) => Content::Value(write.value.clone()),
        };
        Ok(Self { reducer: write.reducer, content })
    }

    pub(super) fn apply(&mut self, write: &Write) -> Result<(), String> {
        if write.action == Action::Overwrite {
            *self = Self::first(write)?;
            return Ok(());
        }
        if write.reducer != self.reducer {
            *self = Self::first(&Write::overwrite(write.key.clone(), write.reducer, self.json()))?;
        }
        let new = &write.value;
        match &mut self.content {
            Content::Collection(collection) => Arc::make_mut(collection).reduce(self.reducer, new)?,
            Content::Value(value) => match (self.reducer, &write.action) {
                (_, Action::Patch(patch)) => *value = patch.apply(value.text()).ok_or(BAD_PATCH)?,
                (Reducer::Sum, _) => *value = number::add(value, new)?,
                (Reducer::Min, _) if number::compare(new, value)? != Ordering::Less => {}
                (Reducer::Max, _) if number::compare(new, value)? != Ordering::Greater => {}
                _ => *value = new.clone(),
            },
        }
        Ok(())
    }

    pub fn reducer(&self) -> Reducer {
        self.reducer
    }

    pub fn bytes(&self) -> usize {
        match &self.content {
            Content::Value(value) => value.text().len(),
            Content::Collection(collection) => collection.bytes + 2,
        }
    }

    pub fn kind(&self) -> JsonType {
        match &self.content {
            Content::Value(value) => value.kind(),
            Content::Collection(_) if self.reducer == Reducer::Merge => JsonType::Object,
            Content::Collection(_) => JsonType::List,
        }
    }

    /// The value as JSON text.
    pub fn text(&self) -> String {
        let Content::Value(value) = &self.content else {
            let mut text = Vec::with_capacity(self.bytes());
            serde_json::to_writer(&mut text, self).expect("the items are JSON");
            return String::from_utf8(text).expect("JSON is UTF-8");
        };
        value.text().to_owned()
    }

    pub fn json(&self) -> Json {
        match &self.content {
            Content::Value(value) => value.clone(),
            Content::Collection(_) => Json::of(self),
        }
    }

    /// How many items or entries there are, if this is a list or an object.
    pub fn count(&self) -> Option<usize> {
        match &self.content {
            Content::Value(value) => match value.borrowed_items() {
                Some(items) => Some(items.len()),
                None => Some(value.entries()?.len()),
            },
            Content::Collection(collection) => Some(collection.items.len()),
        }
    }

    /// The last `n` items, if this is a list.
    pub fn tail(&self, n: usize) -> Option<Vec<Json>> {
        let mut tail: Vec<Json> = match &self.content {
            Content::Value(value) => value.borrowed_items()?.into_iter().rev().take(n).map(Json::part).collect(),
            Content::Collection(_) if self.reducer == Reducer::Merge => return None,
            Content::Collection(list) => list.items.values().rev().take(n).map(|(_, item)| item.clone()).collect(),
        };
        tail.reverse();
        Some(tail)
    }

    /// One item, if this is a list that has it.
    pub(crate) fn item(&self, index: usize) -> Option<Json> {
        match &self.content {
            Content::Value(value) => value.borrowed_items()?.get(index).map(|item| Json::part(item)),
            Content::Collection(_) if self.reducer == Reducer::Merge => None,
            Content::Collection(list) => {
                // Routes mostly ask for the first or the last item, so walk from the nearer end.
                let from_end = list.items.len().checked_sub(index + 1)?;
                let mut items = list.items.values();
                let (_, item) = if index < from_end { items.nth(index)? } else { items.nth_back(from_end)? };
                Some(item.clone())
            }
        }
    }

    /// An object's entry, a message by its id, or a union's item by its canonical form.
    pub(crate) fn named(&self, name: &str) -> Option<Json> {
        match &self.content {
            Content::Value(value) => value.get(name),
            Content::Collection(all) => all.items.get(all.positions.get(name)?).map(|(_, item)| item.clone()),
        }
    }
}

impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.content {
            Content::Value(value) => value.serialize(serializer),
            Content::Collection(all) if self.reducer == Reducer::Merge => {
                serializer.collect_map(all.items.values().map(|(name, item)| (name.as_deref().unwrap_or(""), item)))
            }
            Content::Collection(all) => serializer.collect_seq(all.items.values().map(|(_, item)| item)),
        }
    }
}

impl From<Json> for Cell {
    fn from(value: Json) -> Self {
        Self { reducer: Reducer::Replace, content: Content::Value(value) }
    }
}

const BAD_PATCH: &str = "a custom reducer's stored change does not fit the value before it";

/// Checks that `value` is something that `reducer` can take.
pub(super) fn expect(reducer: Reducer, value: &Json) -> Result<(), String> {
    let wanted = match reducer {
        Reducer::Append | Reducer::Union => JsonType::List,
        Reducer::Merge => JsonType::Object,
        Reducer::Sum | Reducer::Min | Reducer::Max => return number::check(value),
        Reducer::Replace | Reducer::Messages | Reducer::Custom => return Ok(()),
    };
    if value.kind() == wanted { Ok(()) } else { Err(format!("expected {wanted}, got {}", value.kind())) }
}

impl Collection {
    fn reduce(&mut self, reducer: Reducer, value: &Json) -> Result<(), String> {
        expect(reducer, value)?;
        match reducer {
            Reducer::Merge => {
                for (name, entry) in value.entries().unwrap_or_default() {
                    self.put(name.into(), entry);
                }
            }
            Reducer::Messages => {
                for message in value.listed() {
                    match messages::edit(&message)? {
                        Edit::Put(id) => self.put(id.into(), message),
                        Edit::Remove(id) => self.remove(&id),
                        Edit::Clear => *self = Self::default(),
                    }
                }
            }
            _ => {
                for item in value.items().into_iter().flatten() {
                    let name: Option<Name> = (reducer == Reducer::Union).then(|| item.canonical().into());
                    if name.as_ref().is_none_or(|name| !self.positions.contains_key(name)) {
                        self.push(name, item);
                    }
                }
            }
        }
        Ok(())
    }

    fn push(&mut self, name: Option<Name>, item: Json) {
        if let Some(name) = &name {
            self.positions.insert(name.clone(), self.next_position);
        }
        self.bytes += weight(&name, &item);
        self.items.insert(self.next_position, (name, item));
        self.next_position += 1;
    }

    fn put(&mut self, name: Name, item: Json) {
        match self.positions.get(&name).and_then(|position| self.items.get_mut(position)) {
            Some((_, old)) => {
                self.bytes = self.bytes - old.text().len() + item.text().len();
                *old = item;
            }
            None => self.push(Some(name), item),
        }
    }

    fn remove(&mut self, name: &str) {
        if let Some((name, item)) = self.positions.remove(name).and_then(|position| self.items.remove(&position)) {
            self.bytes -= weight(&name, &item);
        }
    }
}

fn weight(name: &Option<Name>, item: &Json) -> usize {
    name.as_ref().map_or(0, |name| name.len() + 3) + item.text().len() + 1
}
