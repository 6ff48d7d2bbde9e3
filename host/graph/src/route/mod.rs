//! Edges: what runs after a node.

mod convert;
mod expression;

use serde::{Deserialize, Serialize};

pub use expression::{Expression, RouteInputs};

use crate::state::EvalError;
use crate::{FailureKind, Graph, Json, Name, Node, NodeId};

/// The most tasks that one step may fan out to.
pub const MAX_FAN_OUT: usize = 100_000;

/// What an edit is made as in order to start the graph again. A described graph that routes there has such a node.
pub const START: &str = "__start__";
/// What a task chooses in order to end its branch. It is never a node's name.
pub const END: &str = "__end__";
/// What a task of a described subgraph chooses, with an [`Exit`], in order to leave that subgraph.
pub const PARENT: &str = "__parent__";

/// A node's `next` or `route`. The first arm that matches wins; with no arms the branch ends.
#[derive(Debug, Default)]
pub struct Edges(pub Vec<Arm>);

#[derive(Debug)]
pub struct Arm {
    pub when: Option<Expression>,
    /// Empty for `"end"`.
    pub to: Vec<NodeId>,
    pub each: Option<Expression>,
}

/// A node that was reached or, with `input`, one fan-out task of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub node: Name,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "crate::json::present")]
    pub input: Option<Json>,
    /// Set if the node was not reached, but is only told that this one, which is in its `wait_for`, has run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaited: Option<Name>,
    /// Set if the node was not reached, but called a tool that hands off. Any target after this one takes its place.
    #[serde(default, rename = "replaced", skip_serializing_if = "std::ops::Not::not")]
    pub is_replaced: bool,
}

/// What a task that leaves its subgraph does in the graph around that.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exit {
    #[serde(default = "Json::empty_object")]
    pub delta: Json,
    #[serde(default)]
    pub goto: Vec<Target>,
    /// The keys whose write in `delta` includes what the subgraph was given of the parent's value.
    #[serde(default)]
    pub whole: Vec<Name>,
}

impl Target {
    pub fn new(node: Name, input: Option<Json>) -> Self {
        Self { node, input, awaited: None, is_replaced: false }
    }

    /// What tells the nodes that wait for `node` that it has run.
    pub fn arrivals(graph: &Graph, node: &Node) -> impl Iterator<Item = Self> {
        let arrival = |&id| Self { awaited: Some(node.name.clone()), ..Self::new(graph.node(id).name.clone(), None) };
        node.awaited_by.iter().map(arrival)
    }
}

impl Edges {
    pub fn follow(&self, graph: &Graph, inputs: &RouteInputs<'_>) -> Result<Vec<Target>, EvalError> {
        let mut targets = Vec::new();
        self.collect(graph, inputs, &mut Vec::new(), &mut targets)?;
        Ok(targets)
    }

    /// An `each` with no items skips its node and follows that node's edges. `skipping` has the nodes being skipped.
    fn collect(
        &self,
        graph: &Graph,
        inputs: &RouteInputs<'_>,
        skipping: &mut Vec<NodeId>,
        targets: &mut Vec<Target>,
    ) -> Result<(), EvalError> {
        let Some(arm) = self.matching(inputs)? else { return Ok(()) };
        let items = arm.each.as_ref().map(|each| each.items(inputs)).transpose()?;
        for &id in &arm.to {
            let node = graph.node(id);
            let target = |input| Target::new(node.name.clone(), input);
            match items.as_deref() {
                None => targets.push(target(None)),
                Some([]) if skipping.contains(&id) => {
                    let problem = format!("`each` has no items for `{}`, whose own edges lead back to it", node.name);
                    return Err(FailureKind::Graph.because(problem).into());
                }
                Some([]) => {
                    skipping.push(id);
                    node.edges.collect(graph, inputs, skipping, targets)?;
                    skipping.pop();
                }
                Some(items) if targets.len() + items.len() > MAX_FAN_OUT => return Err(too_wide(items.len()).into()),
                Some(items) => targets.extend(items.iter().cloned().map(Some).map(target)),
            }
        }
        Ok(())
    }

    fn matching(&self, inputs: &RouteInputs<'_>) -> Result<Option<&Arm>, EvalError> {
        for arm in &self.0 {
            match &arm.when {
                Some(when) if !when.holds(inputs)? => {}
                _ => return Ok(Some(arm)),
            }
        }
        Ok(None)
    }

    /// Every node that some arm leads to.
    pub fn destinations(&self) -> impl Iterator<Item = NodeId> {
        self.0.iter().flat_map(|arm| arm.to.iter().copied())
    }
}

pub fn too_wide(tasks: usize) -> crate::Failure {
    FailureKind::Limit
        .because(format!("a fan-out to {tasks} tasks is past the limit of {MAX_FAN_OUT}"))
        .under("fan-out")
}
