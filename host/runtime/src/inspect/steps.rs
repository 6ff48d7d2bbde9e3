//! A thread's checkpoints a page at a time, with every attempt of every task. A page costs the same in any thread.

use std::collections::HashMap;

use osier_graph::schedule::Slot;
use osier_graph::state::delta_json;
use osier_graph::{Digest, Failure, Json, Name, Usage};
use osier_store::{Cause, Checkpoint, CheckpointId, Note, Reader, Stopped, ThreadKey, Written};
use serde::Serialize;

use crate::{Error, Runtime};

/// How many checkpoint ids a page spans.
const PAGE: i64 = 200;

#[derive(Debug, Serialize)]
pub struct Steps {
    pub head: String,
    /// Of every branch and subgraph, oldest first.
    pub steps: Vec<Step>,
    /// The latest checkpoint of the page before this one.
    pub older: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub checkpoint: String,
    pub parent: Option<String>,
    /// In a subgraph, the checkpoint from which its task started.
    pub outer: Option<String>,
    pub step: u64,
    pub cause: Cause,
    pub path: Vec<Name>,
    /// Milliseconds since 1970.
    pub time: i64,
    pub writes: Vec<Attempt>,
    /// The node of each task after it that has no result yet.
    pub next: Vec<Name>,
    /// The joins that have been reached and are waiting.
    pub waiting: Vec<Name>,
    /// What the tasks after it did that no checkpoint holds: pauses, failures, and the results of an open step.
    pub attempts: Vec<Attempt>,
}

#[derive(Debug, Serialize)]
pub struct Attempt {
    pub node: Name,
    /// `done`, `paused`, `failed` or `cancelled`.
    pub status: &'static str,
    pub plugin: Option<Digest>,
    pub delta: Option<Json>,
    pub usage: Option<Usage>,
    pub error: Option<Failure>,
    /// Its times, reads, outside calls and log.
    pub trace: Option<Json>,
}

impl Runtime {
    /// The page that holds the checkpoint `around`, or else the latest.
    pub fn steps(&self, thread: &str, around: Option<&str>) -> Result<Steps, Error> {
        Ok(self.read_thread(thread, |reader, thread| {
            let (key, last) = (thread.key, thread.last.0);
            let wanted = around.and_then(|label| key.parse_label(label)).map_or(last, |id| id.0.clamp(0, last));
            let end = last - (last - wanted) / PAGE * PAGE;
            let mut page = reader.checkpoints_through(key, CheckpointId(end), PAGE + 1)?;
            let mut older = page.split_off(page.partition_point(|it| it.id.0 > end - PAGE)).into_iter();
            page.reverse();
            // An edit makes a checkpoint before the same step. That step's tasks go with the latest.
            let mut starts: HashMap<_, _> = page.iter().map(|it| ((it.leg, it.next.turn), Some(it.id))).collect();
            let mut steps = Vec::new();
            for checkpoint in &page {
                let mut step = Step::of(key, checkpoint);
                if let Some(within) = &checkpoint.within {
                    let (leg, turn) = (within.task.leg, within.task.task.turn);
                    let known = starts.get(&(leg, turn)).copied();
                    let outer = known.map_or_else(|| reader.latest(key, leg, Some(turn)), Ok)?;
                    starts.insert((leg, turn), outer);
                    step.outer = outer.map(|id| key.label(id));
                }
                if starts[&(checkpoint.leg, checkpoint.next.turn)] == Some(checkpoint.id) {
                    step.read_notes(reader, key, checkpoint)?;
                }
                steps.push(step);
            }
            Ok(Steps { head: key.label(thread.head), steps, older: older.next().map(|it| key.label(it.id)) })
        })?)
    }
}

impl Step {
    fn of(thread: ThreadKey, checkpoint: &Checkpoint) -> Self {
        Self {
            checkpoint: thread.label(checkpoint.id),
            parent: checkpoint.parent.map(|id| thread.label(id)),
            outer: None,
            step: checkpoint.step,
            cause: checkpoint.cause,
            path: checkpoint.within.as_ref().map_or(Vec::new(), |within| within.path.clone()),
            time: checkpoint.time,
            writes: checkpoint.writes.iter().cloned().map(Attempt::finished).collect(),
            next: checkpoint.next.tasks.iter().map(|task| task.node.clone()).collect(),
            waiting: checkpoint.next.waiting.clone(),
            attempts: Vec::new(),
        }
    }

    fn read_notes(&mut self, reader: &Reader, thread: ThreadKey, checkpoint: &Checkpoint) -> Result<(), Failure> {
        let tasks = &checkpoint.next.tasks;
        let nodes: HashMap<Slot, &Name> = tasks.iter().map(|task| (task.slot(), &task.node)).collect();
        let mut unfinished = nodes.clone();
        for (slot, _) in &checkpoint.carried {
            unfinished.remove(slot);
        }
        for (task, note) in reader.notes_of_step(thread, checkpoint.leg, checkpoint.next.turn)? {
            match (nodes.get(&task.slot), note) {
                (Some(&node), Note::Stopped(stopped)) => self.attempts.push(Attempt::stopped(node.clone(), *stopped)),
                (Some(&node), Note::Finished(finished)) => {
                    unfinished.remove(&task.slot);
                    self.attempts.push(Attempt::finished(Written::new(node.clone(), finished)));
                }
                _ => {}
            }
        }
        self.next = tasks.iter().filter_map(|task| unfinished.remove(&task.slot()).cloned()).collect();
        Ok(())
    }
}

impl Attempt {
    fn finished(Written { node, plugin, delta, usage, error, trace }: Written) -> Self {
        let status = if error.is_some() { "failed" } else { "done" };
        Self { node, status, plugin, delta: Some(delta_json(&delta)), usage, error, trace }
    }

    fn stopped(node: Name, Stopped { is_paused, plugin, usage, error, trace }: Stopped) -> Self {
        let status = match (&error, is_paused) {
            (Some(_), _) => "failed",
            (None, true) => "paused",
            (None, false) => "cancelled",
        };
        Self { node, status, plugin, delta: None, usage, error, trace: Some(trace) }
    }
}
