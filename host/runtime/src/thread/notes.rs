//! What the tasks after a checkpoint had done when their run stopped.

use std::collections::{BTreeSet, HashMap, HashSet};

use osier_graph::schedule::{PlannedTask, TaskId, TaskResult};
use osier_graph::state::Writer;
use osier_graph::{Failure, Json};
use osier_store::{Op, Pin, Reader, ScopeId, ScopedTaskId, TaskEvent, ThreadKey};

use super::Tip;

#[derive(Default)]
pub(crate) struct Notes {
    /// Each is a list of entries.
    pub journals: HashMap<TaskId, Vec<Json>>,
    pub pins: HashMap<TaskId, Option<Box<Pin>>>,
    pub results: HashMap<TaskId, TaskResult>,
    pub entered: HashSet<TaskId>,
    /// The turns whose breakpoint has been reported.
    pub held: HashSet<u64>,
    /// Whether a task began early under a graph that has since changed.
    pub has_stale: bool,
}

impl Notes {
    pub fn read(reader: &Reader, thread: ThreadKey, tip: &Tip) -> Result<Self, Failure> {
        let mut notes = Self::carried(tip);
        if !tip.position.tasks.is_empty() || tip.position.pause {
            for (task, note) in reader.notes(thread, tip.scope, tip.position.step_index)? {
                notes.add(tip, task, note);
            }
        }
        Ok(notes)
    }

    /// The notes of a leg that has only just begun.
    pub fn carried(tip: &Tip) -> Self {
        let results = tip.carried.iter().map(|(hash, finished)| (tip.address(*hash).task, finished.clone()));
        Self { results: results.collect(), ..Self::default() }
    }

    pub fn add(&mut self, tip: &Tip, task: TaskId, note: TaskEvent) {
        match note {
            TaskEvent::Journal(entries) => self.journals.entry(task).or_default().push(entries),
            TaskEvent::Finished(finished) => drop(self.results.insert(task, finished)),
            TaskEvent::Asked(_) => {}
            TaskEvent::Pinned(pin) => drop(self.pins.insert(task, pin)),
            TaskEvent::Stopped(_) => {}
            TaskEvent::Entered => drop(self.entered.insert(task)),
            TaskEvent::Held => drop(self.held.insert(task.step_index)),
            TaskEvent::Early(graph) => {
                self.has_stale |= task.step_index > tip.position.step_index && graph != tip.graph.digest
            }
        }
    }

    /// The next step's finished tasks, in fold order.
    pub fn finished<'a>(&'a self, tip: &'a Tip) -> impl Iterator<Item = (&'a PlannedTask, &'a TaskResult)> {
        tip.position.tasks.iter().filter_map(|task| Some((task, self.results.get(&tip.address(task.hash()).task)?)))
    }

    pub fn writers<'a>(&'a self, tip: &'a Tip) -> Vec<Writer<'a>> {
        let writer =
            |(task, finished): (&'a PlannedTask, &'a TaskResult)| Writer { node: &task.node, writes: &finished.writes };
        self.finished(tip).map(writer).collect()
    }

    /// Forgets what tasks did ahead of the next step, since what they read may no longer hold.
    /// Their journals stay, so running them again repeats no call.
    pub fn forget_early(&mut self, reader: &Reader, thread: ThreadKey, tip: &Tip) -> Result<Vec<Op>, Failure> {
        self.results.retain(|task, _| task.step_index <= tip.position.step_index);
        self.entered.retain(|task| task.step_index <= tip.position.step_index);
        let mut ops = Vec::new();
        forget(reader, thread, tip.scope, Some(tip.position.step_index), &mut ops)?;
        Ok(ops)
    }
}

/// Has a subgraph task whose result was refused start again, on the current code. Its journals stay.
pub(crate) fn forget_subgraph(reader: &Reader, thread: ThreadKey, task: ScopedTaskId) -> Result<Vec<Op>, Failure> {
    let mut ops = Vec::new();
    forget(reader, thread, task.inner_scope(), None, &mut ops)?;
    Ok(ops)
}

/// Forgets all of a leg that comes after step `step_index` or, with no turn, all of it.
fn forget(
    reader: &Reader,
    thread: ThreadKey,
    scope: ScopeId,
    step_index: Option<u64>,
    ops: &mut Vec<Op>,
) -> Result<(), Failure> {
    let mut early = BTreeSet::new();
    for (task, note) in reader.notes(thread, scope, step_index.unwrap_or(0))? {
        let inner = ScopedTaskId { scope, task }.inner_scope();
        match note {
            TaskEvent::Entered if Some(task.step_index) == step_index => {
                let head = reader.latest(thread, inner, None)?.map(|id| reader.checkpoint(thread, id)).transpose()?;
                forget(reader, thread, inner, head.flatten().map(|head| head.next.step_index), ops)?;
            }
            TaskEvent::Entered => forget(reader, thread, inner, None, ops)?,
            TaskEvent::Finished(_) if Some(task.step_index) != step_index => drop(early.insert(task.step_index)),
            TaskEvent::Pinned(Some(_)) if step_index.is_none() => {
                ops.push(Op::TaskEvent(ScopedTaskId { scope, task }, TaskEvent::Pinned(None)))
            }
            _ => {}
        }
    }
    match step_index {
        Some(_) => ops.extend(early.into_iter().map(|step_index| Op::DropResults { scope, step_index, task: None })),
        None => ops.push(Op::DropScope(scope)),
    }
    Ok(())
}
