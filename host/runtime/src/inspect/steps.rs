//! A thread's checkpoints a page at a time, with every attempt of every task. A page costs the same in any thread.

use std::collections::{HashMap, HashSet};

use osier_graph::schedule::TaskId;
use osier_graph::{Digest, Failure, Json, Name, Usage};
use osier_store::{Checkpoint, CheckpointId, StoppedAttempt, TaskEvent, TaskWrites, ThreadKey};
use serde::Serialize;

use super::{HistoryEntry, HistoryWrite};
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
    /// As in history, except that a subgraph's first checkpoint has no `parent`.
    #[serde(flatten)]
    pub entry: HistoryEntry<Attempt>,
    /// In a subgraph, the checkpoint from which its task started.
    pub outer: Option<String>,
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
        Ok(self.threads_view().read(thread, |reader, thread| {
            let (key, last) = (thread.key, thread.last.0);
            let wanted = around.and_then(|label| key.parse_label(label)).map_or(last, |id| id.0.clamp(0, last));
            let end = last - (last - wanted) / PAGE * PAGE;
            let mut page = reader.checkpoints_through(key, CheckpointId(end), PAGE + 1)?;
            let mut older = page.split_off(page.partition_point(|it| it.id.0 > end - PAGE)).into_iter();
            page.reverse();
            // An edit makes a checkpoint before the same step. That step's tasks go with the latest.
            let mut starts: HashMap<_, _> =
                page.iter().map(|it| ((it.scope, it.next.step_index), Some(it.id))).collect();
            let mut steps = Vec::new();
            for checkpoint in &page {
                let mut outer = None;
                if let Some(within) = &checkpoint.within {
                    let (scope, step_index) = (within.task.scope, within.task.task.step_index);
                    let known = starts.get(&(scope, step_index)).copied();
                    outer = known.map_or_else(|| reader.latest(key, scope, Some(step_index)), Ok)?;
                    starts.insert((scope, step_index), outer);
                }
                let (scope, step_index) = (checkpoint.scope, checkpoint.next.step_index);
                let is_latest = starts[&(scope, step_index)] == Some(checkpoint.id);
                let notes = if is_latest { reader.task_events_of_step(key, scope, step_index)? } else { Vec::new() };
                steps.push(Step::of(key, checkpoint, outer, notes));
            }
            Ok(Steps { head: key.label(thread.head), steps, older: older.next().map(|it| key.label(it.id)) })
        })?)
    }
}

impl Step {
    fn of(
        thread: ThreadKey,
        checkpoint: &Checkpoint,
        outer: Option<CheckpointId>,
        notes: Vec<(TaskId, TaskEvent)>,
    ) -> Self {
        let nodes: HashMap<_, _> = checkpoint.next.tasks.iter().map(|task| (task.hash(), &task.node)).collect();
        let (mut attempts, mut finished) = (Vec::new(), HashSet::new());
        for (task, note) in notes {
            match (nodes.get(&task.hash), note) {
                (Some(&node), TaskEvent::Stopped(stopped)) => attempts.push(Attempt::stopped(node.clone(), *stopped)),
                (Some(&node), TaskEvent::Finished(result)) => {
                    finished.insert(task.hash);
                    attempts.push(Attempt::from(&TaskWrites::new(node.clone(), result)));
                }
                _ => {}
            }
        }
        let (outer, waiting) = (outer.map(|id| thread.label(id)), checkpoint.next.waiting.clone());
        Self { entry: HistoryEntry::of(thread, checkpoint, finished), outer, waiting, attempts }
    }
}

impl From<&TaskWrites> for Attempt {
    fn from(written: &TaskWrites) -> Self {
        let HistoryWrite { node, plugin, delta, usage, error } = written.into();
        let status = if error.is_some() { "failed" } else { "done" };
        Self { node, status, plugin, delta: Some(delta), usage, error, trace: written.trace.clone() }
    }
}

impl Attempt {
    fn stopped(node: Name, StoppedAttempt { is_paused, plugin, usage, error, trace }: StoppedAttempt) -> Self {
        let status = match (&error, is_paused) {
            (Some(_), _) => "failed",
            (None, true) => "paused",
            (None, false) => "cancelled",
        };
        Self { node, status, plugin, delta: None, usage, error, trace: Some(trace) }
    }
}
