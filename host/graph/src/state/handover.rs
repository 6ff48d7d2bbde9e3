//! What a described subgraph hands to its parent when it ends.
//!
//! Its keys need not have the parent's reducers, nor begin with the parent's values, so its writes alone do not say.
//! The parent gets the subgraph's final values, less what it would then hold twice.

use indexmap::IndexMap;

use super::{Action, Cell, EvalError, Reducer, State, View, Write, delta_json};
use crate::message::MessageHeader;
use crate::route::Exit;
use crate::{Graph, Json, Node};

/// A subgraph that has run to its end.
pub struct EndedSubgraph<'a> {
    pub graph: &'a Graph,
    pub state: &'a State,
    /// Its own writes, composed.
    pub writes: &'a [Write],
    /// The item that it was sent, which was then all of its input.
    pub item: Option<&'a Json>,
}

impl EndedSubgraph<'_> {
    /// The delta of `node`, whose subgraph this is. `view` is the state of `parent`.
    pub fn delta(&self, parent: &Graph, node: &Node, view: &View<'_>) -> Result<Json, EvalError> {
        let item = self.item.map(|item| item.entries().unwrap_or_default());
        let mut handed = Vec::new();
        for name in self.graph.key_names(&self.graph.output) {
            let (Some(key), Some(last)) = (parent.keys.get(name), self.state.get(name)) else { continue };
            let before = view(name)?;
            let own: Vec<&Write> = self.writes.iter().filter(|write| write.key == *name).collect();
            let began_alike = match (&item, &before) {
                (_, None) => false,
                (None, Some(_)) => parent.has_key(&node.reads, name),
                (Some(item), Some(before)) => is_same_value(item, name, before),
            };
            if began_alike && own.is_empty() {
                continue;
            }

            let continues = began_alike
                && key.has_reducer_of(&self.graph.keys[name])
                && own.iter().all(|write| write.action != Action::Overwrite);
            let value = match key.reducer {
                Reducer::Messages => changed_messages(last, before.as_ref()),
                _ if continues => {
                    handed.extend(own.into_iter().cloned());
                    continue;
                }
                Reducer::Append if began_alike => without_prefix(last, before.as_ref()),
                _ => last.json(),
            };
            handed.push(Write { key: name.clone(), reducer: key.reducer, value, action: Action::Reduce });
        }
        Ok(delta_json(&handed))
    }
}

impl Exit {
    /// Its delta, without the items that the lists of `parent` already hold. `view` is the parent's state.
    pub fn delta_for(&self, parent: &Graph, view: &View<'_>) -> Result<Json, EvalError> {
        let Some(mut entries) = self.delta.entries() else { return Ok(self.delta.clone()) };
        for name in &self.whole {
            if let Some(value) = entries.get_mut(&**name)
                && parent.keys.get(name).is_some_and(|key| key.reducer == Reducer::Append)
            {
                *value = without_prefix(&value.clone().into(), view(name)?.as_ref());
            }
        }
        Ok(Json::of(&entries))
    }
}

fn is_same_value(item: &IndexMap<String, Json>, key: &str, cell: &Cell) -> bool {
    item.get(key).is_some_and(|value| value.canonical() == cell.json().canonical())
}

fn changed_messages(last: &Cell, before: Option<&Cell>) -> Json {
    let is_stored = |message: &Json| {
        let stored = MessageHeader::of(message).ok().and_then(|header| before?.named(&header.id?));
        stored.as_ref() == Some(message)
    };
    let mut messages = last.tail(usize::MAX).unwrap_or_else(|| vec![last.json()]);
    messages.retain(|message| !is_stored(message));
    Json::of(&messages)
}

fn without_prefix(last: &Cell, before: Option<&Cell>) -> Json {
    let Some(items) = last.tail(usize::MAX) else { return last.json() };
    let prefix = before.and_then(|cell| cell.tail(usize::MAX)).unwrap_or_default();
    let begins_with_it =
        prefix.len() <= items.len() && prefix.iter().zip(&items).all(|(a, b)| a == b || a.canonical() == b.canonical());
    Json::of(if begins_with_it { &items[prefix.len()..] } else { &items[..] })
}
