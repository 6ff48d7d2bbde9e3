//! The edits that clients make to a thread's state, one at a time or as the `supersteps` of a new thread.

use osier::graph::Graph;
use osier::graph::route::START;
use osier::{Json, Update};
use schemars::JsonSchema;
use serde::Deserialize;

use super::command::Command;
use super::messages::delta_in;
use crate::error::{ApiError, Result};
use crate::request::declared_keys;
use crate::request::field::nested;

/// As this node, an edit forks its thread.
const COPY: &str = "__copy__";
/// LangGraph takes an input in one step and applies it in the next, as `__start__`. Osier has one step for both.
const INPUT: &str = "__input__";
/// Each is a commit of its own.
const MAX_SUPERSTEPS: usize = 1_000;

/// The edits of one step.
#[derive(Deserialize, JsonSchema)]
pub struct Superstep {
    updates: Vec<StateEdit>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StateEdit {
    values: Option<Json>,
    /// It takes the place of `values`.
    #[serde(deserialize_with = "nested")]
    command: Command,
    /// A node, `__start__`, `__end__` or `__copy__`.
    as_node: Option<String>,
}

impl StateEdit {
    pub fn new(values: Option<Json>, as_node: Option<String>) -> Self {
        Self { values, as_node, ..Self::default() }
    }

    fn is_as(&self, node: &str) -> bool {
        self.as_node.as_deref() == Some(node)
    }

    fn delta(&self, graph: &Graph) -> Result<Json> {
        if self.command.resume.is_some() {
            return Err(ApiError::invalid("an update's `command` cannot have `resume`; answer a question with a run"));
        }
        let values = if self.command.is_empty() { self.values.clone() } else { self.command.delta() };
        Ok(delta_in(graph, &declared_keys(graph, &values.unwrap_or_else(Json::empty_object))?))
    }

    /// The edits that a copy goes on to make. Its `values` are a list of `[values, as_node]`, or else one edit's.
    fn after_copy(&self) -> Result<Vec<Self>> {
        let Some(pairs) = self.values.as_ref().and_then(Json::items) else {
            return Ok(vec![Self::new(self.values.clone(), None)]);
        };
        if pairs.is_empty() {
            return Ok(vec![Self::default()]);
        }
        let invalid = |_| ApiError::invalid(format!("as `{COPY}`, `values` is a list of [values, as_node] pairs"));
        pairs
            .iter()
            .map(|pair| pair.to().map(|(values, as_node)| Self::new(values, as_node)).map_err(invalid))
            .collect()
    }
}

/// The update that makes `edits` in one step of `thread`.
pub fn to_update(graph: &Graph, thread: &str, edits: &[StateEdit]) -> Result<Update> {
    match edits {
        [only] if only.is_as(COPY) => Ok(joined(graph, thread, &only.after_copy()?)?.fork()),
        _ => joined(graph, thread, edits),
    }
}

/// The updates that give a new `thread` the history that `supersteps` describe.
pub fn to_updates(graph: &Graph, thread: &str, supersteps: &[Superstep]) -> Result<Vec<Update>> {
    if supersteps.len() > MAX_SUPERSTEPS {
        return Err(ApiError::invalid(format!("`supersteps` is past the limit of {MAX_SUPERSTEPS} items")));
    }
    let is_only = |superstep: &Superstep, node| matches!(&superstep.updates[..], [only] if only.is_as(node));
    let mut updates = Vec::new();
    for (index, superstep) in supersteps.iter().enumerate() {
        let is_applied_next = supersteps
            .get(index + 1)
            .is_some_and(|next| is_only(superstep, INPUT) && is_only(next, START) && next.updates[0].values.is_some());
        if !is_applied_next {
            updates.push(to_update(graph, thread, &superstep.updates)?);
        }
    }
    Ok(updates)
}

fn joined(graph: &Graph, thread: &str, edits: &[StateEdit]) -> Result<Update> {
    let mut joined: Option<Update> = None;
    for edit in edits {
        let delta = edit.delta(graph)?;
        let mut update = match joined {
            Some(earlier) => earlier.and(delta),
            None => Update::new(thread, delta),
        };
        if let Some(node) = &edit.as_node {
            update = update.as_node(if node == INPUT { START } else { node });
        }
        for target in edit.command.targets() {
            update = update.goto(&target.node, target.input);
        }
        joined = Some(update);
    }
    joined.ok_or_else(|| ApiError::invalid("each of the `supersteps` needs one or more `updates`"))
}
