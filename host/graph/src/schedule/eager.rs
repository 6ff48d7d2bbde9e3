//! Looking past the current step, for `schedule = "eager"`.
//!
//! Each later step has tasks that are *certain*, because a finished task leads to them, and nodes that are
//! *possible*, because an unfinished or possible one might. Certain tasks start. A key is uncertain in a
//! step while any earlier step has an unfinished or possible node that may write it.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;

use super::step::{ScheduledStep, ScheduledTask, TaskProgress};
use super::{Scheduler, TaskHash};
use crate::route::{Edges, MAX_FAN_OUT};
use crate::state::{Cell, EvalError, Reducers, fold};
use crate::{Graph, NodeId, Pause};

/// How many steps one branch may get ahead of the slowest. Each is held in memory until it closes.
const MAX_LEAD: usize = 1_000;

type Nodes = BTreeSet<NodeId>;

/// Where some tasks might lead.
#[derive(Default)]
struct PossibleTargets {
    reached: Nodes,
    sent_to: Nodes,
    /// Nodes whose own edges an empty `each` would follow.
    skipped: Nodes,
}

impl PossibleTargets {
    fn add_node(&mut self, graph: &Graph, id: NodeId) {
        let node = graph.node(id);
        self.reached.extend(node.goto.iter().chain(node.returns_to()));
        self.sent_to.extend(node.goto.iter().chain(&node.on_error));
        self.add_edges(graph, &node.edges);
    }

    fn add_edges(&mut self, graph: &Graph, edges: &Edges) {
        for arm in &edges.0 {
            if arm.each.is_none() {
                self.reached.extend(&arm.to);
                continue;
            }
            self.sent_to.extend(&arm.to);
            for &id in &arm.to {
                if self.skipped.insert(id) {
                    self.add_edges(graph, &graph.node(id).edges);
                }
            }
        }
    }
}

/// The joins that wait as a step is planned, for certain or possibly.
#[derive(Default)]
struct WaitingJoins {
    certain: Nodes,
    possible: Nodes,
}

impl WaitingJoins {
    /// Returns the joins that are certain to run beside the `running` nodes, and adds those that might to `possible`.
    ///
    /// A join also waits for the `behind` nodes of earlier steps, even where they cannot change which step it is in.
    fn release(&mut self, graph: &Graph, behind: &Nodes, running: &Nodes, possible: &mut Nodes) -> Nodes {
        let topology = &graph.topology;
        let all = &self.certain | &self.possible;
        let mut released = Nodes::new();
        let mut doubtful = Nodes::new();
        if all.is_empty() {
            return released;
        }
        let running = topology.set(running);
        let unsettled = topology.set(behind.iter().chain(&*possible));
        let mut other_joins = topology.set(&all);
        for join in all.into_iter().filter(|&join| !topology.waits(join, &running)) {
            other_joins.remove(join.0);
            let might_wait = topology.waits(join, &unsettled) || topology.waits(join, &other_joins);
            other_joins.insert(join.0);
            if self.certain.remove(&join) && !might_wait {
                released.insert(join);
            } else {
                doubtful.insert(join);
            }
        }
        self.possible.retain(|join| !released.contains(join));
        self.possible.extend(&doubtful);
        possible.extend(doubtful);
        released
    }
}

impl Scheduler {
    /// Walks forward from the current step, and adds to each later step the tasks that it is certain to have.
    pub(super) fn add_certain_tasks(&mut self) {
        let graph = self.graph.clone();
        let pauses = |when: Pause, id: &NodeId| graph.node(*id).pauses(when);
        let mut waiting = WaitingJoins::default();
        waiting.certain.extend(self.plan.waiting.iter().filter_map(|name| graph.successor_of(name)));
        // The nodes that might run in the step being looked at, and those that are or might be unfinished before it.
        let mut possible = Nodes::new();
        let mut behind = Nodes::new();
        let mut uncertain = FixedBitSet::with_capacity(graph.keys.len());

        for ahead in 0..MAX_LEAD.min(self.horizon.saturating_sub(self.plan.step_index + 1) as usize) {
            let step = &self.steps[ahead];
            let mut targets = PossibleTargets::default();
            let unfinished = step.unfinished.iter().filter(|(_, count)| **count > 0).map(|(id, _)| id);
            let mut may_hand_off = step.lookahead.has_handoff;
            for &id in unfinished.chain(&possible) {
                may_hand_off |= graph.node(id).hands_off();
                uncertain.union_with(&graph.node(id).writes.members);
                uncertain.union_with(&graph.node(id).writes_through_calls);
                targets.add_node(&graph, id);
                behind.insert(id);
            }
            if step.lookahead.nodes.iter().chain(&possible).any(|id| pauses(Pause::After, id)) {
                return;
            }

            let split = |nodes: &Nodes| nodes.iter().partition::<Nodes, _>(|&&id| graph.is_join(id));
            let mut reached = step.lookahead.reached.clone();
            let after_calls = if may_hand_off { &mut targets.reached } else { &mut reached };
            after_calls.extend(&step.lookahead.after_calls);
            let (joins, mut certain) = split(&reached);
            let (possible_joins, others) = split(&targets.reached);
            waiting.certain.extend(joins);
            waiting.possible.extend(possible_joins);
            possible = others.difference(&certain).chain(&targets.sent_to).copied().collect();
            let running = certain.union(&step.lookahead.sent_to).copied().collect();
            certain.extend(waiting.release(&graph, &behind, &running, &mut possible));
            let is_empty = certain.is_empty() && running.is_empty();
            if is_empty || certain.iter().chain(&running).chain(&possible).any(|id| pauses(Pause::Before, id)) {
                return;
            }
            self.fill(ahead + 1, &certain);
            self.steps[ahead + 1].lookahead.uncertain.clone_from(&uncertain);
        }
    }

    /// Gives the step `ahead` its `certain` nodes, and the fan-out tasks that the step before has sent.
    fn fill(&mut self, ahead: usize, certain: &Nodes) {
        if self.steps.len() == ahead {
            self.steps.push_back(ScheduledStep::default());
        }
        let mut tasks = Vec::from_iter(
            certain.iter().map(|&id| (TaskHash::of(&self.graph.node(id).name), ScheduledTask::new(id, None, None))),
        );
        for sender in std::mem::take(&mut self.steps[ahead - 1].lookahead.senders) {
            let TaskProgress::Finished(finished) = &self.steps[ahead - 1].tasks[&sender].progress else { continue };
            for (ordinal, target) in finished.targets.iter().enumerate().filter(|(_, target)| target.input.is_some()) {
                let task = |id| ScheduledTask::new(id, target.input.clone(), Some((sender, ordinal)));
                tasks.extend(self.graph.successor_of(&target.node).map(|id| (sender.sending(ordinal), task(id))));
            }
        }
        for (hash, task) in tasks {
            // Past the limit the step before cannot close, so memory spent on this one would be wasted.
            let has_room = self.steps[ahead].tasks.len() < MAX_FAN_OUT + self.graph.nodes.len();
            if has_room && !self.steps[ahead].tasks.contains_key(&hash) {
                self.add(ahead, hash, task);
            }
        }
    }

    /// A key's value as the step `ahead` begins, folded from the results of the steps before it.
    pub(super) fn read_ahead(
        &mut self,
        ahead: usize,
        key: &str,
        reducers: &Reducers<'_>,
    ) -> Result<Option<Cell>, EvalError> {
        let Some((index, key, _)) = self.graph.keys.get_full(key) else { return Ok(None) };
        if self.steps[ahead].lookahead.uncertain.contains(index) {
            return Err(EvalError::Blocked);
        }
        let known = (1..=ahead).rev().find_map(|at| Some((at, self.steps[at].lookahead.values.get(key)?.clone())));
        let (from, mut value) = known.unwrap_or_else(|| (0, self.state.get(key).cloned()));
        for at in from..ahead {
            let mut tasks: Vec<_> = (self.steps[at].finished())
                .filter(|(_, _, finished)| finished.writes.iter().any(|write| write.key == *key))
                .collect();
            tasks.sort_by(|a, b| self.fold_order(at, a.0, b.0));
            let writers: Vec<_> = tasks.iter().map(|(_, task, finished)| task.writer(&self.graph, finished)).collect();
            // Writes that do not fold will stop the run at their own step.
            let mut folded =
                fold(&self.graph, &writers, Some(key), |_| value.clone(), reducers).map_err(|_| EvalError::Blocked)?;
            value = folded.cells.swap_remove(key).or(value);
            self.steps[at + 1].lookahead.values.insert(key.clone(), value.clone());
        }
        Ok(value)
    }

    /// The order in which planning will put two tasks of the step `ahead`.
    pub(super) fn fold_order(&self, mut ahead: usize, mut a: TaskHash, mut b: TaskHash) -> Ordering {
        loop {
            let tasks = &self.steps[ahead].tasks;
            match (tasks[&a].origin, tasks[&b].origin) {
                _ if ahead == 0 => return tasks.get_index_of(&a).cmp(&tasks.get_index_of(&b)),
                (Some((from_a, _)), Some((from_b, _))) if from_a != from_b => {
                    (ahead, a, b) = (ahead - 1, from_a, from_b)
                }
                (None, None) => return tasks[&a].node.cmp(&tasks[&b].node),
                (origin_a, origin_b) => return origin_a.cmp(&origin_b),
            }
        }
    }
}
