//! Planning a step from where the tasks of the step before lead.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::handoffs;
use super::waits::{Arrivals, Waits};
use crate::route::{MAX_FAN_OUT, PARENT, Target, too_wide};
use crate::state::Write;
use crate::{Digest, Failure, FailureKind, Graph, Json, Name, NodeId, Usage};

/// Tells a task from the others of its step: a hash of its node's name or, for a fan-out task, of its sender and
/// its place among what that sent. It does not depend on finishing order, so a task keeps it across
/// resumes, and has it before its step is planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskHash(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TaskId {
    /// How many steps of the run come before the task's own.
    #[serde(rename = "turn")]
    pub step_index: u64,
    #[serde(rename = "slot")]
    pub hash: TaskHash,
}

/// What one step will run. Each checkpoint stores the plan of the step after it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepPlan {
    #[serde(rename = "turn")]
    pub step_index: u64,
    /// In fold order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<PlannedTask>,
    /// Joins that have been reached and still wait.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<Name>,
    /// Nodes with `defer` that have been reached and still wait.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deferred: Vec<Name>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub arrivals: Vec<Arrivals>,
    /// The [`Exit`](crate::route::Exit) of each task that left this subgraph, which then has no more tasks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exits: Vec<Json>,
    /// Whether a node of the step before asked for a pause after it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pause: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedTask {
    pub node: Name,
    /// For a fan-out task, its hash and item.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent: Option<(TaskHash, Json)>,
}

/// What a finished task adds to its step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskResult {
    pub writes: Vec<Write>,
    pub targets: Vec<Target>,
    pub plugin: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// The failure that the node's `on_error` took over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// What the task did and when, in the runtime's own form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Json>,
    /// Whether an edit of the paused step has already folded its writes, which are then left out here. Those to
    /// step-scoped keys are not.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub applied: bool,
}

impl TaskHash {
    /// The sender of the tasks that `start` fans out.
    pub const START: Self = Self(0);

    pub fn of(node: &str) -> Self {
        Self(node.bytes().fold(node.len() as u64, |hash, byte| mix(hash, byte.into())))
    }

    /// The hash of this task's `ordinal`th target, if that is a fan-out task.
    pub(super) fn sending(self, ordinal: usize) -> Self {
        Self(mix(mix(self.0, u64::MAX), ordinal as u64))
    }
}

/// SplitMix64's finaliser. Task hashes are stored, so this cannot be a hasher that may change between releases.
pub fn mix(hash: u64, value: u64) -> u64 {
    let z = hash.wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(value).wrapping_add(1);
    let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    z ^ (z >> 31)
}

impl PlannedTask {
    pub fn hash(&self) -> TaskHash {
        self.sent.as_ref().map_or_else(|| TaskHash::of(&self.node), |(hash, _)| *hash)
    }
}

impl StepPlan {
    /// Plans step `step_index` from where the tasks before it lead, given in fold order.
    /// What waits in the plan `before` goes on waiting.
    pub fn plan<'a>(
        graph: &Graph,
        step_index: u64,
        before: &Self,
        senders: impl IntoIterator<Item = (TaskHash, &'a [Target])>,
    ) -> Result<Self, Failure> {
        let mut senders = Vec::from_iter(senders);
        handoffs::resolve(graph, before, &mut senders);
        let mut waits = Waits::after(graph, before);
        let mut exits = Vec::new();
        let mut waiting = before.waiting.iter().map(|name| resolve(graph, name)).collect::<Result<BTreeSet<_>, _>>()?;
        let mut reached = BTreeSet::new();
        let mut running = BTreeSet::new();
        let mut sent = Vec::new();
        for (sender, targets) in senders {
            for (ordinal, target) in targets.iter().enumerate() {
                if *target.node == *PARENT {
                    exits.extend(target.input.clone());
                    continue;
                }
                let id = resolve(graph, &target.node)?;
                if let Some(awaited) = &target.awaited {
                    waits.arrive(id, resolve(graph, awaited)?);
                } else if let Some(input) = &target.input {
                    sent.push(PlannedTask {
                        node: graph.node(id).name.clone(),
                        sent: Some((sender.sending(ordinal), input.clone())),
                    });
                    running.insert(id);
                } else if graph.node(id).defer {
                    waits.defer(id);
                } else if graph.is_join(id) {
                    waiting.insert(id);
                } else {
                    reached.insert(id);
                }
            }
        }
        if !exits.is_empty() {
            return Ok(Self { step_index, exits, ..Self::default() });
        }
        if sent.len() > MAX_FAN_OUT {
            return Err(too_wide(sent.len()));
        }
        waits.release_complete(&mut reached);
        if !waiting.is_empty() {
            running.extend(reached.iter().chain(waits.deferred()));
            for join in graph.topology.released(&waiting, &running) {
                waiting.remove(&join);
                reached.insert(join);
            }
        }
        if reached.is_empty() {
            waits.release_deferred(&mut reached);
        }
        let name = |id: NodeId| graph.node(id).name.clone();
        let tasks = reached.into_iter().map(|id| PlannedTask { node: name(id), sent: None }).chain(sent).collect();
        let mut plan = Self { step_index, tasks, waiting: waiting.into_iter().map(name).collect(), ..Self::default() };
        waits.save(&mut plan);
        Ok(plan)
    }

    /// Adds a task for each of `targets`, whatever its node would wait for. `sender` has sent no task of this step.
    pub fn add_tasks(&mut self, graph: &Graph, sender: TaskHash, targets: &[Target]) -> Result<(), Failure> {
        let mut reached = BTreeSet::new();
        let mut sent = Vec::new();
        for (ordinal, target) in targets.iter().enumerate() {
            let id = resolve(graph, &target.node)?;
            match &target.input {
                Some(input) => sent.push(PlannedTask {
                    node: graph.node(id).name.clone(),
                    sent: Some((sender.sending(ordinal), input.clone())),
                }),
                None => drop(reached.insert(id)),
            }
        }
        for id in reached {
            // In fold order: by node, ahead of the fan-out tasks.
            let is_before = |task: &&PlannedTask| task.sent.is_none() && graph.successor_of(&task.node) < Some(id);
            let place = self.tasks.iter().take_while(is_before).count();
            if !self.tasks.iter().any(|task| task.sent.is_none() && graph.successor_of(&task.node) == Some(id)) {
                self.tasks.insert(place, PlannedTask { node: graph.node(id).name.clone(), sent: None });
            }
        }
        self.tasks.extend(sent);
        let width = self.tasks.iter().filter(|task| task.sent.is_some()).count();
        if width > MAX_FAN_OUT { Err(too_wide(width)) } else { Ok(()) }
    }
}

pub(super) fn resolve(graph: &Graph, node: &str) -> Result<NodeId, Failure> {
    graph.successor_of(node).ok_or_else(|| {
        FailureKind::Graph.because(format!(
            "the thread does not fit the graph: it has yet to run the node `{node}`, which the graph no longer has. \
             Restore the node, put `renamed_from = \"{node}\"` on the one that takes its place, or start a new run"
        ))
    })
}
