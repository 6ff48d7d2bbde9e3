//! The one rule for a name that the server does not know, be it a request's field or a key of a run's input.
//!
//! Front ends add keys by themselves, and a client's next version adds fields. So such a name is left out, and logged.
//! One that looks like a misspelling of a known name is refused, since leaving it out would hide a mistake.

use osier::Json;
use osier::graph::{Graph, is_misspelling};

use crate::error::{ApiError, Result};

/// The most unknown names in one body, or in one input.
pub(super) const MAX_UNKNOWN_NAMES: usize = 1_000;
const MAX_LOGGED_NAMES: usize = 10;
/// Chat front ends send these beside `messages`, where they are no misspelling of a graph's `tool` or `content`.
const FRONT_END_KEYS: [&str; 2] = ["tools", "context"];

/// The names that have been left out of one request.
#[derive(Default)]
pub(super) struct LeftOut(Vec<String>);

impl LeftOut {
    /// Leaves out the entry `name` of the object at `prefix`, or gives the one of `known` that it seems to mean.
    pub fn add<'a>(&mut self, prefix: &str, name: &str, value: &Json, known: &[&'a str]) -> Result<(), &'a str> {
        // Clients send `null` for what they leave out themselves.
        if value.is_null() {
            return Ok(());
        }
        if let Some(meant) = known.iter().find(|known| is_misspelling(name, known)) {
            return Err(meant);
        }
        if self.0.len() < MAX_LOGGED_NAMES {
            self.0.push(format!("{prefix:.100}{name:.60}"));
        }
        Ok(())
    }

    /// The names for the log, if there are any. Their values are never logged.
    pub fn names(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| self.0.join(", "))
    }
}

/// A run's input or an edit of state, without the keys that `graph` does not declare.
pub fn declared_keys(graph: &Graph, values: &Json) -> Result<Json> {
    let Some(mut entries) = values.entries() else { return Ok(values.clone()) };
    let is_declared = |name: &str| graph.keys.contains_key(name);
    match entries.keys().filter(|name| !is_declared(name)).count() {
        0 => return Ok(values.clone()),
        1..=MAX_UNKNOWN_NAMES => {}
        _ => return Err(ApiError::invalid(format!("there are more than {MAX_UNKNOWN_NAMES} undeclared keys"))),
    }
    let declared = Vec::from_iter(graph.keys.keys().map(|name| &**name));
    let is_chat = entries.contains_key("messages");
    let mut left_out = LeftOut::default();
    for (name, value) in entries.iter().filter(|(name, _)| !is_declared(name)) {
        let known = if is_chat && FRONT_END_KEYS.contains(&name.as_str()) { &[] } else { declared.as_slice() };
        left_out.add("", name, value, known).map_err(|meant| {
            ApiError::invalid(format!("the request has the undeclared key `{name:.100}`; did you mean `{meant}`?"))
        })?;
    }
    if let Some(keys) = left_out.names() {
        tracing::warn!(graph = graph.name, keys, "keys that the graph does not declare were dropped from a request");
    }
    entries.retain(|name, _| is_declared(name));
    Ok(Json::of(&entries))
}

/// Whether `values` has a key of `graph`, spelt right or not, or has nothing but what front ends add.
pub fn is_meant_for_state(graph: &Graph, values: &Json) -> bool {
    let Some(entries) = values.entries() else { return false };
    let is_like_key = |name: &String| graph.keys.keys().any(|key| **key == **name || is_misspelling(name, key));
    entries.len() > MAX_UNKNOWN_NAMES
        || entries.keys().all(|name| FRONT_END_KEYS.contains(&name.as_str()))
        || entries.keys().any(is_like_key)
}
