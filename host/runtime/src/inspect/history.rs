//! A thread's checkpoints, with the delta of each task.

use std::collections::{HashMap, HashSet};

use osier_graph::schedule::TaskHash;
use osier_graph::state::delta_json;
use osier_graph::{Digest, Failure, Json, Name, Usage};
use osier_store::{Cause, Checkpoint, SubgraphOrigin, TaskWrites, ThreadKey};
use serde::Serialize;

use crate::thread::Tree;
use crate::{Error, Runtime};

#[derive(Clone, Debug, Serialize)]
pub struct HistoryEntry<W = HistoryWrite> {
    pub checkpoint: String,
    /// For a subgraph's first checkpoint, the one from which its task started.
    pub parent: Option<String>,
    pub step: u64,
    pub writes: Vec<W>,
    /// The node of each task after it that has no result yet.
    pub next: Vec<Name>,
    pub cause: Cause,
    /// The subgraph nodes that lead to this step, outermost first.
    pub path: Vec<Name>,
    /// Milliseconds since 1970.
    pub time: i64,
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
}

impl Runtime {
    /// The current branch, oldest first, with the steps of its subgraphs.
    pub fn history(&self, thread: &str) -> Result<Vec<HistoryEntry>, Error> {
        self.entries(thread, false)
    }

    /// Every checkpoint of every branch, oldest first.
    pub fn history_with_forks(&self, thread: &str) -> Result<Vec<HistoryEntry>, Error> {
        self.entries(thread, true)
    }

    fn entries(&self, thread: &str, with_forks: bool) -> Result<Vec<HistoryEntry>, Error> {
        let (tree, thread) = self
            .threads_view()
            .read(thread, |reader, thread| Ok((Tree::read(reader, thread.key, thread.head)?, thread)))?;
        let checkpoints = if with_forks {
            tree.checkpoints.values().collect()
        } else {
            tree.with_inner_steps(&tree.line(thread.head, usize::MAX))
        };
        let step_starts: HashMap<_, _> =
            tree.checkpoints.values().map(|it| ((it.scope, it.next.step_index), it.id)).collect();
        let entry = |checkpoint: &Checkpoint| {
            let started_from =
                |within: &SubgraphOrigin| step_starts.get(&(within.task.scope, within.task.task.step_index));
            let outer = checkpoint.within.as_ref().and_then(started_from).map(|&id| thread.key.label(id));
            let entry = HistoryEntry::of(thread.key, checkpoint, HashSet::new());
            HistoryEntry { parent: entry.parent.or(outer), ..entry }
        };
        Ok(checkpoints.into_iter().map(entry).collect())
    }
}

impl<W: for<'a> From<&'a TaskWrites>> HistoryEntry<W> {
    /// `finished` has the tasks of the next step that have a result, besides those that the checkpoint carries.
    pub(super) fn of(thread: ThreadKey, checkpoint: &Checkpoint, mut finished: HashSet<TaskHash>) -> Self {
        finished.extend(checkpoint.carried.iter().map(|(hash, _)| *hash));
        let next = checkpoint.next.tasks.iter().filter(|task| finished.is_empty() || !finished.contains(&task.hash()));
        Self {
            checkpoint: thread.label(checkpoint.id),
            parent: checkpoint.parent.map(|id| thread.label(id)),
            step: checkpoint.step,
            writes: checkpoint.writes.iter().map(Into::into).collect(),
            next: next.map(|task| task.node.clone()).collect(),
            cause: checkpoint.cause,
            path: checkpoint.within.as_ref().map_or(Vec::new(), |within| within.path.clone()),
            time: checkpoint.time,
        }
    }
}

impl From<&TaskWrites> for HistoryWrite {
    fn from(TaskWrites { node, plugin, delta, usage, error, .. }: &TaskWrites) -> Self {
        Self { node: node.clone(), plugin: *plugin, delta: delta_json(delta), usage: *usage, error: error.clone() }
    }
}
