//! What the tasks after a checkpoint had done when their run stopped.

use std::collections::{BTreeSet, HashMap, HashSet};

use osier_graph::schedule::{Finished, Planned, TaskId};
use osier_graph::state::Writer;
use osier_graph::{Failure, Json};
use osier_store::{Address, Leg, Note, Op, Pin, Reader, ThreadKey};

use super::Tip;

#[derive(Default)]
pub(crate) struct Notes {
    /// Each is a list of entries.
    pub journals: HashMap<TaskId, Vec<Json>>,
    pub pins: HashMap<TaskId, Option<Box<Pin>>>,
    pub results: HashMap<TaskId, Finished>,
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
            for (task, note) in reader.notes(thread, tip.leg, tip.position.turn)? {
                notes.add(tip, task, note);
            }
        }
        Ok(notes)
    }

    /// The notes of a leg that has only just begun.
    pub fn carried(tip: &Tip) -> Self {
        let results = tip.carried.iter().map(|(slot, finished)| (tip.address(*slot).task, finished.clone()));
        Self { results: results.collect(), ..Self::default() }
    }

    pub fn add(&mut self, tip: &Tip, task: TaskId, note: Note) {
        match note {
            Note::Journal(entries) => self.journals.entry(task).or_default().push(entries),
            Note::Finished(finished) => drop(self.results.insert(task, finished)),
            Note::Asked(_) => {}
            Note::Pinned(pin) => drop(self.pins.insert(task, pin)),
            Note::Stopped(_) => {}
            Note::Entered => drop(self.entered.insert(task)),
            Note::Held => drop(self.held.insert(task.turn)),
            Note::Early(graph) => self.has_stale |= task.turn > tip.position.turn && graph != tip.graph.digest,
        }
    }

    /// The next step's finished tasks, in fold order.
    pub fn finished<'a>(&'a self, tip: &'a Tip) -> impl Iterator<Item = (&'a Planned, &'a Finished)> {
        tip.position.tasks.iter().filter_map(|task| Some((task, self.results.get(&tip.address(task.slot()).task)?)))
    }

    pub fn writers<'a>(&'a self, tip: &'a Tip) -> Vec<Writer<'a>> {
        let writer =
            |(task, finished): (&'a Planned, &'a Finished)| Writer { node: &task.node, writes: &finished.writes };
        self.finished(tip).map(writer).collect()
    }

    /// Forgets what tasks did ahead of the next step, since what they read may no longer hold.
    /// Their journals stay, so running them again repeats no call.
    pub fn forget_early(&mut self, reader: &Reader, thread: ThreadKey, tip: &Tip) -> Result<Vec<Op>, Failure> {
        self.results.retain(|task, _| task.turn <= tip.position.turn);
        self.entered.retain(|task| task.turn <= tip.position.turn);
        let mut ops = Vec::new();
        forget(reader, thread, tip.leg, Some(tip.position.turn), &mut ops)?;
        Ok(ops)
    }
}

/// Has a subgraph task whose result was refused start again, on the current code. Its journals stay.
pub(crate) fn forget_subgraph(reader: &Reader, thread: ThreadKey, task: Address) -> Result<Vec<Op>, Failure> {
    let mut ops = Vec::new();
    forget(reader, thread, task.inner_leg(), None, &mut ops)?;
    Ok(ops)
}

/// Forgets all of a leg that comes after step `turn` or, with no turn, all of it.
fn forget(reader: &Reader, thread: ThreadKey, leg: Leg, turn: Option<u64>, ops: &mut Vec<Op>) -> Result<(), Failure> {
    let mut early = BTreeSet::new();
    for (task, note) in reader.notes(thread, leg, turn.unwrap_or(0))? {
        let inner = Address { leg, task }.inner_leg();
        match note {
            Note::Entered if Some(task.turn) == turn => {
                let head = reader.latest(thread, inner, None)?.map(|id| reader.checkpoint(thread, id)).transpose()?;
                forget(reader, thread, inner, head.flatten().map(|head| head.next.turn), ops)?;
            }
            Note::Entered => forget(reader, thread, inner, None, ops)?,
            Note::Finished(_) if Some(task.turn) != turn => drop(early.insert(task.turn)),
            Note::Pinned(Some(_)) if turn.is_none() => ops.push(Op::Note(Address { leg, task }, Note::Pinned(None))),
            _ => {}
        }
    }
    match turn {
        Some(_) => ops.extend(early.into_iter().map(|turn| Op::DropResults { leg, turn, task: None })),
        None => ops.push(Op::DropLeg(leg)),
    }
    Ok(())
}
