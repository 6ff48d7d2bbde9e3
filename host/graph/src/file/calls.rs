//! Checking `calls`: the nodes that a node may run as child tasks.

use fixedbitset::FixedBitSet;

use super::syntax::{self, Text, listed};
use super::{Checker, GraphError};
use crate::code::Language;
use crate::{ByName, Node, NodeId};

impl Checker<'_, '_> {
    /// Gives each caller the nodes in its list, and its own tools.
    pub(super) fn connect_calls(
        &self,
        nodes: &mut ByName<Node>,
        lists: Vec<(NodeId, syntax::Names)>,
    ) -> Result<(), GraphError> {
        for (caller, names) in lists {
            let run = &nodes[caller.0].run;
            if run.starts_with("std:") && Language::of(run).is_none() {
                let help = "an agent's tools go in `tools`";
                return Err(self.advise(names.span(), format!("`{run}` has no use for `calls`"), help));
            }
            for name in listed(names) {
                let id = self.node_id(&name)?;
                self.check_call(&nodes[caller.0], id, &nodes[id.0], &name)?;
                nodes[caller.0].calls.push(id);
            }
        }
        for node in nodes.values_mut() {
            let tools = Vec::from_iter(node.tools.iter().copied().filter(|tool| !node.calls.contains(tool)));
            node.calls.extend(tools);
        }
        for caller in 0..nodes.len() {
            nodes[caller].writes_through_calls = writes_through_calls(nodes, caller);
        }
        Ok(())
    }

    fn check_call(&self, caller: &Node, id: NodeId, callee: &Node, name: &Text) -> Result<(), GraphError> {
        let (problem, help) = if caller.is_subgraph() {
            ("a subgraph takes no `calls`".to_owned(), "put it on the nodes inside")
        } else if caller.calls.contains(&id) {
            (format!("`{}` is listed twice", callee.name), "list it once")
        } else if callee.pause.is_some() {
            let problem = format!("`{}` has a `pause`, which a call would not stop at", callee.name);
            (problem, "make it a tool with `approve`, or use `ctx.interrupt`")
        } else if callee.hands_off() {
            (format!("`{}` hands off, which a called node cannot", callee.name), "a call always returns to its caller")
        } else {
            return Ok(());
        };
        Err(self.advise(name.span(), problem, help))
    }
}

/// The keys of the tools that `caller` can reach by calling.
fn writes_through_calls(nodes: &ByName<Node>, caller: usize) -> FixedBitSet {
    let mut keys = FixedBitSet::new();
    let mut reached = FixedBitSet::new();
    let mut frontier = nodes[caller].calls.clone();
    while let Some(NodeId(id)) = frontier.pop() {
        if reached.contains(id) {
            continue;
        }
        reached.grow_and_insert(id);
        if nodes[id].tool.is_some() {
            keys.union_with(&nodes[id].writes.members);
        }
        frontier.extend(&nodes[id].calls);
    }
    keys
}
