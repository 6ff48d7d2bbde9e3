//! Nodes that wait by a rule of their own: `wait_for`, until certain nodes have run, and `defer`, until the rest has.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::StepPlan;
use crate::{Graph, Name, NodeId};

/// The nodes of one of a `wait_for`'s lists that have run since the list was last complete.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrivals {
    pub node: Name,
    /// Which of the node's lists.
    list: usize,
    from: Vec<Name>,
}

/// These waits while a step is planned. They outlast a run, so those on nodes that the graph has lost are dropped.
pub(super) struct Waits<'a> {
    graph: &'a Graph,
    deferred: BTreeSet<NodeId>,
    arrivals: BTreeMap<(NodeId, usize), BTreeSet<NodeId>>,
}

impl<'a> Waits<'a> {
    pub fn after(graph: &'a Graph, before: &StepPlan) -> Self {
        let known = |names: &[Name]| names.iter().filter_map(|name| graph.successor_of(name)).collect();
        let mut arrivals = BTreeMap::new();
        for Arrivals { node, list, from } in &before.arrivals {
            if let Some(id) = graph.successor_of(node).filter(|&id| *list < graph.node(id).wait_for.len()) {
                arrivals.insert((id, *list), known(from));
            }
        }
        Self { graph, deferred: known(&before.deferred), arrivals }
    }

    pub fn deferred(&self) -> &BTreeSet<NodeId> {
        &self.deferred
    }

    pub fn defer(&mut self, node: NodeId) {
        self.deferred.insert(node);
    }

    /// Records that `from`, which `node` waits for, has run.
    pub fn arrive(&mut self, node: NodeId, from: NodeId) {
        for (index, list) in self.graph.node(node).wait_for.iter().enumerate() {
            if list.contains(&from) {
                self.arrivals.entry((node, index)).or_default().insert(from);
            }
        }
    }

    /// Adds to `reached` the nodes that have a complete list, unless they are deferred.
    pub fn release_complete(&mut self, reached: &mut BTreeSet<NodeId>) {
        self.take_complete(reached, false);
    }

    pub fn release_deferred(&mut self, reached: &mut BTreeSet<NodeId>) {
        reached.append(&mut self.deferred);
        self.take_complete(reached, true);
    }

    fn take_complete(&mut self, reached: &mut BTreeSet<NodeId>, deferred: bool) {
        self.arrivals.retain(|&(id, list), from| {
            let node = self.graph.node(id);
            let is_over = node.defer == deferred && node.wait_for[list].iter().all(|awaited| from.contains(awaited));
            reached.extend(is_over.then_some(id));
            !is_over
        });
    }

    /// Stores in `plan` what still waits.
    pub fn save(self, plan: &mut StepPlan) {
        let name = |id: NodeId| self.graph.node(id).name.clone();
        plan.deferred = self.deferred.iter().copied().map(name).collect();
        for (&(id, list), from) in &self.arrivals {
            plan.arrivals.push(Arrivals { node: name(id), list, from: from.iter().copied().map(name).collect() });
        }
    }
}
