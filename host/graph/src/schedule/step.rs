//! The tasks of one step, and how far each has come.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use fixedbitset::FixedBitSet;
use foldhash::fast::FixedState;
use indexmap::IndexMap;

use super::handoffs::has_served_call;
use super::{TaskHash, TaskResult};
use crate::state::{Cell, TaskDelta};
use crate::{Graph, Json, Name, NodeId, Schedule};

#[derive(Default)]
pub(super) struct ScheduledStep {
    /// In fold order once the step is the current one.
    pub tasks: IndexMap<TaskHash, ScheduledTask, FixedState>,
    /// How many tasks of each node have no result.
    pub unfinished: BTreeMap<NodeId, usize>,
    /// How many tasks are ready or running.
    pub unsettled: usize,
    ready: VecDeque<TaskHash>,
    /// For each agent, the first in fold order of its finished calls that hand off.
    pub first_handoffs: BTreeMap<Name, TaskHash>,
    pub lookahead: Lookahead,
}

/// What the eager schedule keeps about a step.
#[derive(Default)]
pub(super) struct Lookahead {
    pub nodes: BTreeSet<NodeId>,
    /// The nodes that its finished tasks have reached, and have sent fan-out tasks to.
    pub reached: BTreeSet<NodeId>,
    pub sent_to: BTreeSet<NodeId>,
    /// Where its finished tool calls lead. A handoff among the step's calls may yet rule any of these out.
    pub after_calls: BTreeSet<NodeId>,
    pub has_handoff: bool,
    /// Finished tasks whose fan-out tasks are not yet in the next step.
    pub senders: Vec<TaskHash>,
    /// The keys that an earlier step may yet write.
    pub uncertain: FixedBitSet,
    /// Values as the step begins, for the keys that have been asked for.
    pub values: HashMap<Name, Option<Cell>>,
}

pub(super) struct ScheduledTask {
    pub node: NodeId,
    pub input: Option<Json>,
    /// For a fan-out task that began early: who sent it, and as which of its targets.
    pub origin: Option<(TaskHash, usize)>,
    pub progress: TaskProgress,
}

pub(super) enum TaskProgress {
    Ready,
    Running,
    /// It paused or failed, or its result was refused.
    Stalled,
    Finished(TaskResult),
}

impl ScheduledTask {
    pub fn new(node: NodeId, input: Option<Json>, origin: Option<(TaskHash, usize)>) -> Self {
        Self { node, input, origin, progress: TaskProgress::Ready }
    }

    pub fn writer<'a>(&self, graph: &'a Graph, finished: &'a TaskResult) -> TaskDelta<'a> {
        TaskDelta { node: &graph.node(self.node).name, writes: &finished.writes }
    }
}

impl ScheduledStep {
    pub fn with_capacity(tasks: usize) -> Self {
        let ready = VecDeque::with_capacity(tasks);
        Self { tasks: IndexMap::with_capacity_and_hasher(tasks, FixedState::default()), ready, ..Self::default() }
    }

    /// Adds a task that is new, or that began early and may already have settled.
    pub fn add(&mut self, graph: &Graph, hash: TaskHash, mut task: ScheduledTask) {
        *self.unfinished.entry(task.node).or_default() += 1;
        self.unsettled += 1;
        if graph.schedule == Schedule::Eager {
            self.lookahead.nodes.insert(task.node);
        }
        match std::mem::replace(&mut task.progress, TaskProgress::Running) {
            TaskProgress::Ready => {
                self.ready.push_back(hash);
                self.tasks.insert(hash, ScheduledTask { progress: TaskProgress::Ready, ..task });
            }
            TaskProgress::Running => {
                self.tasks.insert(hash, task);
            }
            settled => {
                self.tasks.insert(hash, task);
                self.settle(graph, hash, settled);
            }
        }
    }

    pub fn start_next(&mut self) -> Option<(TaskHash, &ScheduledTask)> {
        let hash = self.ready.pop_front()?;
        let task = &mut self.tasks[&hash];
        task.progress = TaskProgress::Running;
        Some((hash, task))
    }

    /// Records that a running task has finished or stalled.
    pub fn settle(&mut self, graph: &Graph, hash: TaskHash, progress: TaskProgress) {
        let task = &mut self.tasks[&hash];
        self.unsettled -= 1;
        if let TaskProgress::Finished(finished) = &progress {
            self.unfinished.entry(task.node).and_modify(|count| *count -= 1);
            if graph.schedule == Schedule::Eager {
                self.lookahead.add_result(graph, hash, task.node, finished);
            }
        }
        task.progress = progress;
    }

    pub fn restart(&mut self, hash: TaskHash) {
        self.tasks[&hash].progress = TaskProgress::Ready;
        self.unsettled += 1;
        self.ready.push_front(hash);
    }

    pub fn discard_result(&mut self, hash: TaskHash) {
        let task = &mut self.tasks[&hash];
        task.progress = TaskProgress::Stalled;
        *self.unfinished.entry(task.node).or_default() += 1;
    }

    pub fn finished(&self) -> impl Iterator<Item = (TaskHash, &ScheduledTask, &TaskResult)> {
        self.tasks.iter().filter_map(|(hash, task)| match &task.progress {
            TaskProgress::Finished(finished) => Some((*hash, task, finished)),
            _ => None,
        })
    }
}

impl Lookahead {
    fn add_result(&mut self, graph: &Graph, hash: TaskHash, node: NodeId, finished: &TaskResult) {
        if has_served_call(graph.node(node), &finished.targets) {
            self.has_handoff |= finished.targets[0].is_replaced;
            self.after_calls.extend(finished.targets.iter().filter_map(|target| graph.successor_of(&target.node)));
            return;
        }
        for target in &finished.targets {
            let nodes = if target.input.is_some() { &mut self.sent_to } else { &mut self.reached };
            nodes.extend(graph.successor_of(&target.node));
        }
        if finished.targets.iter().any(|target| target.input.is_some()) {
            self.senders.push(hash);
        }
    }
}
