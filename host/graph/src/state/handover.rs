//! What a described subgraph hands to its parent when it ends.
//!
//! Its keys need not have the parent's reducers, nor begin with the parent's values, so its writes alone do not say.
//! The parent gets the subgraph's final values, less what it would then hold twice.

use super::{Action, Cell, EvalError, Reducer, State, View, Write, delta_json, number};
use crate::message::MessageHeader;
use crate::route::Exit;
use crate::{Graph, Json, Name, Node};

/// A subgraph that has run to its end.
pub struct EndedSubgraph<'a> {
    pub graph: &'a Graph,
    pub state: &'a State,
    /// The `setup` of its first checkpoint, which unset or copied the keys that it does not share with its parent.
    pub setup: &'a [Write],
    /// The keys that it got from the item that it was sent.
    pub sent: &'a [Name],
    /// Its own writes, composed.
    pub writes: &'a [Write],
}

impl EndedSubgraph<'_> {
    /// The delta of `node`, whose subgraph this is. `view` is the state of `parent`.
    pub fn delta(&self, parent: &Graph, node: &Node, view: &View<'_>) -> Result<Json, EvalError> {
        let mut handed = Vec::new();
        for name in self.graph.key_names(&self.graph.output) {
            let (Some(key), Some(last)) = (parent.keys.get(name), self.state.get(name)) else { continue };
            let current = view(name)?;
            let own: Vec<&Write> = self.writes.iter().filter(|write| write.key == *name).collect();
            if own.is_empty() && !self.sent.contains(name) && current.is_some() {
                continue;
            }

            let set_up = self.setup.iter().find(|write| write.key == *name);
            let was_inherited = current.is_some()
                && parent.has_key(&node.reads, name)
                && set_up.is_none_or(|write| write.action != Action::Unset);
            let continues = was_inherited
                && key.has_reducer_of(&self.graph.keys[name])
                && own.iter().all(|write| write.action != Action::Overwrite);
            let value = match key.reducer {
                Reducer::Messages => changed_messages(last, current.as_ref()),
                _ if continues => {
                    handed.extend(own.into_iter().cloned());
                    continue;
                }
                Reducer::Append if was_inherited => {
                    // A copy has not followed edits of the parent's list.
                    let copy = set_up.map(|write| Cell::from(write.value.clone()));
                    without_prefix(last, copy.or(current).as_ref())
                }
                _ => last.json(),
            };
            handed.push(Write { key: name.clone(), reducer: key.reducer, value, action: Action::Reduce });
        }
        Ok(delta_json(&handed))
    }
}

impl Exit {
    /// Its delta, without what the lists and sums of `parent` already hold. `view` is the parent's state.
    pub fn delta_for(&self, parent: &Graph, view: &View<'_>) -> Result<Json, EvalError> {
        let Some(mut entries) = self.delta.entries() else { return Ok(self.delta.clone()) };
        for name in &self.whole {
            let (Some(value), Some(key)) = (entries.get_mut(&**name), parent.keys.get(name)) else { continue };
            match (key.reducer, view(name)?) {
                (Reducer::Append, held) => *value = without_prefix(&value.clone().into(), held.as_ref()),
                // What is not a number is left for the check of the delta to report.
                (Reducer::Sum, Some(held)) => *value = number::subtract(value, &held.json()).unwrap_or(value.clone()),
                _ => {}
            }
        }
        Ok(Json::of(&entries))
    }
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
