//! A thread's checkpoints, with the delta of each task.

use std::collections::{HashMap, HashSet};

use osier_graph::schedule::TaskId;
use osier_graph::state::delta_json;
use osier_graph::{Digest, Failure, Json, Name, Usage};
use osier_store::{
    Cause, Checkpoint, CheckpointId, Reader, ScopeId, StoppedAttempt, TaskEvent, TaskWrites, Thread, ThreadKey,
};
use serde::Serialize;

use super::calls::{AttemptCall, CallsByStep, HistoryCall, child_attempts};
use crate::thread::Tree;
use crate::{Error, Runtime, Timeout};

/// How many checkpoint ids a page spans, unless its checkpoints are large.
const PAGE_IDS: u32 = 200;

/// One checkpoint, with the deltas that led to it. As JSON it is an item of what `osier history --json` prints.
#[derive(Clone, Debug, Serialize)]
pub struct HistoryEntry {
    pub checkpoint: String,
    /// For a subgraph's first checkpoint, the same as `outer`.
    pub parent: Option<String>,
    pub step: u64,
    pub writes: Vec<HistoryWrite>,
    /// The calls that the tasks of those writes made to other nodes. [`Runtime::history_page`] leaves these out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<HistoryCall>,
    /// The calls that have ended in the step after it, if that step never closed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub open_calls: Vec<HistoryCall>,
    /// The node of each task after it that has no result yet.
    pub next: Vec<Name>,
    pub cause: Cause,
    /// The subgraph nodes that lead to this step, outermost first.
    pub path: Vec<Name>,
    /// Milliseconds since 1970.
    pub time: i64,
    /// In a subgraph, the checkpoint from which its task started.
    #[serde(skip)]
    pub outer: Option<String>,
    /// The joins that have been reached and are waiting.
    #[serde(skip)]
    pub waiting: Vec<Name>,
    /// What the tasks after it did that no checkpoint holds: pauses, failures, the results of an open step, and
    /// child tasks.
    /// Only [`Runtime::history_page`] loads these.
    #[serde(skip)]
    pub attempts: Vec<Attempt>,
}

#[derive(Clone, Debug, Serialize)]
pub struct HistoryWrite {
    /// `__input__` for an input, and `__update__` for an edit.
    pub node: Name,
    pub plugin: Option<Digest>,
    pub delta: Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// The failure that the node's `on_error` took over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timeouts: Vec<Timeout>,
    #[serde(skip)]
    trace: Option<Json>,
}

/// One try at a task, whether or not it gave a delta.
#[derive(Clone, Debug, Serialize)]
pub struct Attempt {
    pub node: Name,
    pub status: AttemptStatus,
    pub plugin: Option<Digest>,
    pub delta: Option<Json>,
    pub usage: Option<Usage>,
    pub error: Option<Failure>,
    /// Its times, reads, outside calls and log.
    pub trace: Option<Json>,
    /// Set for a child task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<AttemptCall>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AttemptStatus {
    Done,
    Paused,
    Failed,
    Cancelled,
}

#[derive(Debug)]
pub struct HistoryPage {
    /// The checkpoint at which the thread stands.
    pub head: String,
    /// Of every branch and subgraph, oldest first.
    pub entries: Vec<HistoryEntry>,
    /// The latest checkpoint of the page before this one.
    pub older: Option<String>,
}

/// The latest checkpoint from which each step starts, by scope and step index. An edit makes a second one.
type StepStarts = HashMap<(ScopeId, u64), CheckpointId>;

impl Runtime {
    /// The current branch, oldest first, with the steps of its subgraphs.
    pub fn history(&self, thread: &str) -> Result<Vec<HistoryEntry>, Error> {
        self.whole_history(thread, false)
    }

    /// Every checkpoint of every branch, oldest first.
    pub fn history_with_forks(&self, thread: &str) -> Result<Vec<HistoryEntry>, Error> {
        self.whole_history(thread, true)
    }

    /// The page that holds the checkpoint `around`, or else the latest. A page costs the same in any thread.
    pub fn history_page(&self, thread: &str, around: Option<&str>) -> Result<HistoryPage, Error> {
        Ok(self.threads_view().read(thread, |reader, thread| {
            let page = read_page(reader, &thread, around)?;
            let mut starts = step_starts(&page);
            let mut entries = Vec::new();
            for checkpoint in &page {
                if let Some(outer) = outer_step(checkpoint)
                    && !starts.contains_key(&outer)
                    && let Some(id) = reader.latest(thread.key, outer.0, Some(outer.1))?
                {
                    starts.insert(outer, id);
                }
                let mut events = Vec::new();
                if starts[&(checkpoint.scope, checkpoint.next.step_index)] == checkpoint.id {
                    events = reader.task_outcomes(thread.key, checkpoint.scope, checkpoint.next.step_index)?;
                }
                entries.push(HistoryEntry::new(thread.key, checkpoint, &starts, events));
            }
            let older = match page.first() {
                Some(oldest) => reader.checkpoint_id_before(thread.key, oldest.id)?,
                None => None,
            };
            Ok(HistoryPage {
                head: thread.key.label(thread.head),
                entries,
                older: older.map(|id| thread.key.label(id)),
            })
        })?)
    }

    fn whole_history(&self, thread: &str, with_forks: bool) -> Result<Vec<HistoryEntry>, Error> {
        Ok(self.threads_view().read(thread, |reader, thread| {
            let tree = Tree::read(reader, thread.key, thread.head)?;
            let checkpoints = if with_forks {
                tree.checkpoints.values().collect()
            } else {
                tree.with_inner_steps(&tree.lineage(thread.head, usize::MAX))
            };
            let starts = step_starts(tree.checkpoints.values());
            let calls = CallsByStep::read(reader, thread.key)?;
            let entry = |checkpoint: &Checkpoint| {
                let step = (checkpoint.scope, checkpoint.next.step_index);
                let mut entry = HistoryEntry::new(thread.key, checkpoint, &starts, Vec::new());
                if checkpoint.cause == Cause::Step {
                    entry.calls = calls.of_step(step.0, step.1 - 1);
                }
                if starts[&step] == checkpoint.id && !starts.contains_key(&(step.0, step.1 + 1)) {
                    entry.open_calls = calls.of_step(step.0, step.1);
                }
                entry
            };
            Ok(checkpoints.into_iter().map(entry).collect())
        })?)
    }
}

/// The checkpoints of a page, oldest first.
fn read_page(reader: &Reader, thread: &Thread, around: Option<&str>) -> Result<Vec<Checkpoint>, Failure> {
    let last = thread.last.0;
    let wanted = around.and_then(|label| thread.key.parse_label(label)).map_or(last, |id| id.0.clamp(0, last));
    let span = i64::from(PAGE_IDS);
    let end = last - (last - wanted) / span * span;
    let mut page = reader.checkpoints_before(thread.key, CheckpointId(end + 1), PAGE_IDS)?;
    // Large checkpoints cut a page short, which may leave out the one that is wanted.
    if page.last().is_some_and(|oldest| oldest.id.0 > wanted)
        && reader.scope_of(thread.key, CheckpointId(wanted))?.is_some()
    {
        page = reader.checkpoints_before(thread.key, CheckpointId(wanted + 1), PAGE_IDS)?;
    }
    // A page keeps its newest checkpoint in any case, so that there is a way past ids that were pruned.
    let in_span = page.partition_point(|checkpoint| checkpoint.id.0 > end - span);
    page.truncate(in_span.max(1));
    page.reverse();
    Ok(page)
}

fn step_starts<'a>(oldest_first: impl IntoIterator<Item = &'a Checkpoint>) -> StepStarts {
    let start = |checkpoint: &Checkpoint| ((checkpoint.scope, checkpoint.next.step_index), checkpoint.id);
    oldest_first.into_iter().map(start).collect()
}

/// The scope and step index of the subgraph task that a checkpoint belongs to.
fn outer_step(checkpoint: &Checkpoint) -> Option<(ScopeId, u64)> {
    checkpoint.within.as_ref().map(|within| (within.task.scope, within.task.task.step_index))
}

impl HistoryEntry {
    /// `events` are those of the tasks that follow `checkpoint`.
    fn new(thread: ThreadKey, checkpoint: &Checkpoint, starts: &StepStarts, events: Vec<(TaskId, TaskEvent)>) -> Self {
        let tasks = &checkpoint.next.tasks;
        let nodes: HashMap<_, _> = tasks.iter().map(|task| (task.hash(), &task.node)).collect();
        let mut finished: HashSet<_> = checkpoint.carried.iter().map(|(hash, _)| *hash).collect();
        let mut attempts = child_attempts(&events);
        for (task, event) in events {
            let Some(&node) = nodes.get(&task.hash) else { continue };
            match event {
                TaskEvent::Stopped(stopped) => attempts.push(Attempt::stopped(node.clone(), *stopped)),
                TaskEvent::Finished(result) => {
                    finished.insert(task.hash);
                    attempts.push(HistoryWrite::from(&TaskWrites::new(node.clone(), result)).into());
                }
                _ => {}
            }
        }
        let outer = outer_step(checkpoint).and_then(|step| starts.get(&step).copied());
        Self {
            checkpoint: thread.label(checkpoint.id),
            parent: checkpoint.parent.or(outer).map(|id| thread.label(id)),
            step: checkpoint.step,
            writes: checkpoint.writes.iter().map(HistoryWrite::from).collect(),
            calls: Vec::new(),
            open_calls: Vec::new(),
            next: tasks.iter().filter(|task| !finished.contains(&task.hash())).map(|task| task.node.clone()).collect(),
            cause: checkpoint.cause,
            path: checkpoint.within.as_ref().map_or(Vec::new(), |within| within.path.clone()),
            time: checkpoint.time,
            outer: outer.map(|id| thread.label(id)),
            waiting: checkpoint.next.waiting.clone(),
            attempts,
        }
    }
}

impl From<&TaskWrites> for HistoryWrite {
    fn from(written: &TaskWrites) -> Self {
        let TaskWrites { node, plugin, delta, usage, error, trace } = written;
        Self {
            node: node.clone(),
            plugin: *plugin,
            delta: delta_json(delta),
            usage: *usage,
            error: error.clone(),
            timeouts: Timeout::all_in(trace.as_ref()),
            trace: trace.clone(),
        }
    }
}

impl From<HistoryWrite> for Attempt {
    fn from(write: HistoryWrite) -> Self {
        let HistoryWrite { node, plugin, delta, usage, error, trace, .. } = write;
        let status = if error.is_some() { AttemptStatus::Failed } else { AttemptStatus::Done };
        Self { node, status, plugin, delta: Some(delta), usage, error, trace, call: None }
    }
}

impl Attempt {
    fn stopped(node: Name, stopped: StoppedAttempt) -> Self {
        let StoppedAttempt { is_paused, plugin, usage, error, trace } = stopped;
        let status = match (&error, is_paused) {
            (Some(_), _) => AttemptStatus::Failed,
            (None, true) => AttemptStatus::Paused,
            (None, false) => AttemptStatus::Cancelled,
        };
        Self { node, status, plugin, delta: None, usage, error, trace: Some(trace), call: None }
    }
}
