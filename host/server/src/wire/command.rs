//! LangGraph's `Command`: an answer, an edit, and where to go next.

use indexmap::IndexMap;
use osier::Json;
use osier::graph::json::present;
use osier::graph::route::{END, MAX_FAN_OUT, Target};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::request::field::Unsupported;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Command {
    /// `null` is an answer too.
    #[serde(deserialize_with = "present")]
    pub resume: Option<Json>,
    /// An object, or a list of pairs.
    pub update: Option<Json>,
    /// What runs next: a node's name, `__end__`, `{"node", "input"}`, or a list of those.
    #[serde(deserialize_with = "targets")]
    #[schemars(with = "Json")]
    pub goto: Vec<Target>,
    /// It would send the command to a parent graph.
    #[serde(rename = "graph")]
    _graph: Unsupported,
}

impl Command {
    pub fn is_empty(&self) -> bool {
        self.resume.is_none() && !self.edits()
    }

    /// Whether it changes the state, or what runs next.
    pub fn edits(&self) -> bool {
        self.update.is_some() || !self.goto.is_empty()
    }

    pub fn goes_to_node(&self) -> bool {
        self.goto.iter().any(|target| *target.node != *END)
    }

    /// `update` as an object.
    pub fn delta(&self) -> Option<Json> {
        let update = self.update.as_ref()?;
        match update.to::<Vec<(String, Json)>>() {
            Ok(pairs) => Some(Json::of(&IndexMap::<_, _>::from_iter(pairs))),
            Err(_) => Some(update.clone()),
        }
    }

    /// `goto`. Beside an answer, `__end__` adds nothing, as in LangGraph: the task that asked goes on.
    pub fn targets(&self) -> Vec<Target> {
        self.goto.iter().filter(|target| self.resume.is_none() || *target.node != *END).cloned().collect()
    }
}

fn targets<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Target>, D::Error> {
    let given = Json::deserialize(deserializer)?;
    // A request that an earlier release stored may have any blank value here.
    if matches!(given.text(), "null" | "false" | "0" | "\"\"" | "{}") {
        return Ok(Vec::new());
    }
    let items = given.listed();
    if items.len() > MAX_FAN_OUT {
        return Err(D::Error::custom(format_args!("it is past the limit of {MAX_FAN_OUT} items")));
    }
    let targets: Option<Vec<_>> = items.iter().map(target).collect();
    targets.ok_or_else(|| D::Error::custom(r#"expected a node's name, {"node", "input"}, or a list of those"#))
}

fn target(given: &Json) -> Option<Target> {
    if let Some(node) = given.string() {
        return Some(Target::new(node.into(), None));
    }
    // LangGraph.js's own `Send` has `args`.
    let input = given.get("input").or_else(|| given.get("args"))?;
    Some(Target::new(given.get("node")?.string()?.into(), Some(input)))
}
