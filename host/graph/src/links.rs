//! A graph's edges as the arrows of a drawing.

use std::collections::HashSet;

use crate::route::Edges;
use crate::{Graph, Node, NodeId};

/// One arrow. It comes from the start if it has no `from`, and leads to the end if it has no `to`.
pub struct Link {
    pub from: Option<NodeId>,
    pub to: Option<NodeId>,
    /// When it is followed, and for what. Empty for a plain edge.
    pub label: String,
    /// Whether a run may pass through `from` without following it.
    pub is_conditional: bool,
}

const HANDOFF: &str = "hand off";

impl Link {
    /// A tool's edge is not followed if the tool fails.
    fn into_handoff(self) -> Self {
        let label = if self.label.is_empty() { HANDOFF.to_owned() } else { format!("{HANDOFF}: {}", self.label) };
        Self { label, is_conditional: true, ..self }
    }
}

impl Graph {
    /// Every way from one node to the next, without those inside subgraphs.
    pub fn links(&self) -> Vec<Link> {
        let mut links = routed(None, &self.start);
        let mut only_called: HashSet<_> = self.nodes.values().flat_map(|node| &node.calls).copied().collect();
        for id in self.start.destinations().chain(self.nodes.values().flat_map(Node::successors)) {
            only_called.remove(&id);
        }
        for id in self.node_ids() {
            let from = Some(id);
            let node = self.node(id);
            let conditional =
                |to, label: &str| Link { from, to: Some(to), label: label.to_owned(), is_conditional: true };
            let edges = routed(from, &node.edges).into_iter();
            links.extend(edges.map(|link| if node.tool.is_some() { link.into_handoff() } else { link }));
            links.extend(
                node.goto.iter().map(|&to| conditional(to, if node.tool.is_some() { HANDOFF } else { "goto" })),
            );
            links.extend(node.returns_to().iter().map(|&to| conditional(to, "")));
            let called = node.calls.iter().filter(|id| !node.goto.contains(id));
            links.extend(called.map(|&to| conditional(to, "call")));
            links.extend(node.on_error.map(|to| conditional(to, "on error")));
            let awaiting = |&to| Link { from, to: Some(to), label: String::new(), is_conditional: false };
            links.extend(node.awaited_by.iter().map(awaiting));
            if node.edges.0.is_empty()
                && node.tool.is_none()
                && node.awaited_by.is_empty()
                && !only_called.contains(&id)
            {
                links.push(Link { from, to: None, label: String::new(), is_conditional: !node.goto.is_empty() });
            }
        }
        links
    }
}

fn routed(from: Option<NodeId>, Edges(arms): &Edges) -> Vec<Link> {
    let mut links = Vec::new();
    let is_conditional = arms.len() > 1;
    for arm in arms {
        let when = arm.when.as_ref().map(|when| when.text.clone()).or(is_conditional.then(|| "else".to_owned()));
        let each = arm.each.as_ref().map(|each| format!("each of {}", each.text));
        let label = Vec::from_iter(when.into_iter().chain(each)).join(", ");
        let targets = arm.to.iter().copied().map(Some).chain(arm.to.is_empty().then_some(None));
        links.extend(targets.map(|to| Link { from, to, label: label.clone(), is_conditional }));
    }
    links
}
