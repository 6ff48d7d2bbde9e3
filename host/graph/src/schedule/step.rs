//! The tasks of one step, and how far each has come.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use fixedbitset::FixedBitSet;
use foldhash::fast::FixedState;
use indexmap::IndexMap;

use super::{Finished, Slot};
use crate::state::{Cell, Writer};
use crate::{Graph, Json, Name, NodeId, Schedule};

#[derive(Default)]
pub(super) struct Step {
    /// In fold order once the step is the current one.
    pub tasks: IndexMap<Slot, Task, FixedState>,
    /// How many tasks of each node have no result.
    pub unfinished: BTreeMap<NodeId, usize>,
    /// How many tasks are ready or running.
    pub unsettled: usize,
    ready: VecDeque<Slot>,
    pub outlook: Outlook,
}

/// What the eager schedule keeps about a step.
#[derive(Default)]
pub(super) struct Outlook {
    pub nodes: BTreeSet<NodeId>,
    /// The nodes that its finished tasks have reached, and have sent fan-out tasks to.
    pub reached: BTreeSet<NodeId>,
    pub sent_to: BTreeSet<NodeId>,
    /// Finished tasks whose fan-out tasks are not yet in the next step.
    pub senders: Vec<Slot>,
    /// The keys that an earlier step may yet write.
    pub uncertain: FixedBitSet,
    /// Values as the step begins, for the keys that have been asked for.
    pub values: HashMap<Name, Option<Cell>>,
}

pub(super) struct Task {
    pub node: NodeId,
    pub input: Option<Json>,
    /// For a fan-out task that began early: who sent it, and as which of its targets.
    pub origin: Option<(Slot, usize)>,
    pub status: Status,
}

pub(super) enum Status {
    Ready,
    Running,
    Stalled,
    Finished(Finished),
}

impl Task {
    pub fn new(node: NodeId, input: Option<Json>, origin: Option<(Slot, usize)>) -> Self {
        Self { node, input, origin, status: Status::Ready }
    }

    pub fn writer<'a>(&self, graph: &'a Graph, finished: &'a Finished) -> Writer<'a> {
        Writer { node: &graph.node(self.node).name, writes: &finished.writes }
    }
}

impl Step {
    pub fn with_room(tasks: usize) -> Self {
        let ready = VecDeque::with_capacity(tasks);
        Self { tasks: IndexMap::with_capacity_and_hasher(tasks, FixedState::default()), ready, ..Self::default() }
    }

    pub fn add(&mut self, graph: &Graph, slot: Slot, mut task: Task) {
        *self.unfinished.entry(task.node).or_default() += 1;
        self.unsettled += 1;
        if graph.schedule == Schedule::Eager {
            self.outlook.nodes.insert(task.node);
        }
        match std::mem::replace(&mut task.status, Status::Running) {
            Status::Ready => {
                self.ready.push_back(slot);
                self.tasks.insert(slot, Task { status: Status::Ready, ..task });
            }
            Status::Running => drop(self.tasks.insert(slot, task)),
            settled => {
                self.tasks.insert(slot, task);
                self.settle(graph, slot, settled);
            }
        }
    }

    pub fn start_next(&mut self) -> Option<(Slot, &Task)> {
        let slot = self.ready.pop_front()?;
        let task = &mut self.tasks[&slot];
        task.status = Status::Running;
        Some((slot, task))
    }

    pub fn settle(&mut self, graph: &Graph, slot: Slot, status: Status) {
        let task = &mut self.tasks[&slot];
        self.unsettled -= 1;
        if let Status::Finished(finished) = &status {
            self.unfinished.entry(task.node).and_modify(|count| *count -= 1);
            if graph.schedule == Schedule::Eager {
                self.outlook.note(graph, slot, finished);
            }
        }
        task.status = status;
    }

    /// Takes a finished task's result away.
    pub fn revoke(&mut self, slot: Slot) {
        let task = &mut self.tasks[&slot];
        task.status = Status::Stalled;
        *self.unfinished.entry(task.node).or_default() += 1;
    }

    pub fn finished(&self) -> impl Iterator<Item = (Slot, &Task, &Finished)> {
        self.tasks.iter().filter_map(|(slot, task)| match &task.status {
            Status::Finished(finished) => Some((*slot, task, finished)),
            _ => None,
        })
    }
}

impl Outlook {
    fn note(&mut self, graph: &Graph, slot: Slot, finished: &Finished) {
        for target in &finished.targets {
            let nodes = if target.input.is_some() { &mut self.sent_to } else { &mut self.reached };
            nodes.extend(graph.successor_of(&target.node));
        }
        if finished.targets.iter().any(|target| target.input.is_some()) {
            self.senders.push(slot);
        }
    }
}
