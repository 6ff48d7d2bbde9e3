//! Deciding who goes on after an agent's tools: the agent, or the one node that a tool hands the conversation to.

use std::collections::{HashMap, HashSet};

use super::step::TaskProgress;
use super::{Scheduler, StepPlan, TaskHash};
use crate::route::Target;
use crate::{Graph, Name, Node, ToolCall};

impl Scheduler {
    /// If the task `hash` has finished with a handoff, and so has another call of its agent, has the result of the
    /// later of the two say that it lost. That happens before any task can read it, whichever finishes first.
    pub(super) fn note_competing_handoff(&mut self, ahead: usize, hash: TaskHash) {
        let step = &mut self.steps[ahead];
        let TaskProgress::Finished(result) = &step.tasks[&hash].progress else { return };
        let Some(agent) = replaced_agent(&result.targets).cloned() else { return };
        let rival = *step.first_handoffs.entry(agent.clone()).or_insert(hash);
        if rival == hash {
            return;
        }
        let (winner, loser) = if self.fold_order(ahead, hash, rival).is_lt() { (hash, rival) } else { (rival, hash) };
        let step = &mut self.steps[ahead];
        step.first_handoffs.insert(agent, winner);
        if let TaskProgress::Finished(result) = &mut step.tasks[&loser].progress {
            ToolCall::note_lost_handoff(result);
        }
    }
}

/// The agent that a task with these `targets` hands off from, if it does.
fn replaced_agent(targets: &[Target]) -> Option<&Name> {
    targets.first().filter(|first| first.is_replaced).map(|first| &first.node)
}

/// Whether a task of `node` that leads to `targets` served a call of the agent that the first of them names.
/// An agent may serve a call in a task of its own, which then leads only back to it.
pub(super) fn has_served_call(node: &Node, targets: &[Target]) -> bool {
    match targets {
        [first, ..] if node.tool.is_some() || first.is_replaced => true,
        [only] => !node.tools.is_empty() && only.node == node.name && only.input.is_none(),
        _ => false,
    }
}

/// For each agent whose tool hands off, keeps the first handoff in fold order, which is the order of its calls.
/// Its other calls then lead nowhere. `senders` are tasks of the plan `before`.
pub(super) fn resolve(graph: &Graph, before: &StepPlan, senders: &mut [(TaskHash, &[Target])]) {
    let mut handoffs: HashMap<Name, TaskHash> = HashMap::new();
    for (hash, targets) in &*senders {
        if let Some(agent) = replaced_agent(targets) {
            handoffs.entry(agent.clone()).or_insert(*hash);
        }
    }
    if handoffs.is_empty() {
        return;
    }
    let nodes: HashMap<_, _> = before.tasks.iter().map(|task| (task.hash(), graph.successor_of(&task.node))).collect();
    let winners: HashSet<_> = handoffs.values().collect();
    for (hash, targets) in senders {
        let Some(first) = targets.first().filter(|first| handoffs.contains_key(&first.node)) else { continue };
        let node = nodes.get(hash).copied().flatten().map(|id| graph.node(id));
        if winners.contains(hash) {
            *targets = &targets[1..];
        } else if first.is_replaced || node.is_some_and(|node| has_served_call(node, targets)) {
            *targets = &[];
        }
    }
}
