//! The changes that can be asked of the store.

use std::time::Duration;

use osier_graph::schedule::TaskId;
use osier_graph::state::State;
use osier_graph::{Code, Digest, Json, MemoryWrite};

use crate::record::weight_of;
use crate::{CatalogOp, Checkpoint, CheckpointId, QueueOp, ScopeId, ScopedTaskId, TaskEvent};

/// A result that may be used again, for as long as the same reads give the same values.
#[derive(Clone, Debug)]
pub struct Cached {
    /// Of the plugin, function, config, input and context.
    pub call: Digest,
    /// Which parts of which keys were read.
    pub reads: Json,
    /// Of the values read.
    pub values: Digest,
    pub result: Json,
    pub ttl: Option<Duration>,
}

/// One change to a thread.
pub enum Op {
    Checkpoint(Checkpoint),
    Snapshot {
        at: CheckpointId,
        state: State,
        context: Json,
    },
    TaskEvent(ScopedTaskId, TaskEvent),
    /// Forgets the results of one task or, with no task, of every task of the step.
    DropResults {
        scope: ScopeId,
        step_index: u64,
        task: Option<TaskId>,
    },
    /// Forgets a subgraph task's checkpoints and results. Its journals stay.
    DropScope(ScopeId),
    /// Stores a plugin that a task of the thread is pinned to.
    Keep(Code),
    Remember(MemoryWrite),
    Cache(Cached),
    Catalog(CatalogOp),
    Dispatch(QueueOp),
    Prune(Pruning),
    Delete,
    /// Drops the plugins that nothing uses and the memory that has expired, in the whole store.
    Sweep,
}

pub struct Pruning {
    pub delete: Vec<CheckpointId>,
    /// Checkpoints that lose their parent, and now hold in `setup` the state that it had.
    pub roots: Vec<Checkpoint>,
    /// The steps whose notes go.
    pub steps: Vec<(ScopeId, u64)>,
    /// Whether the thread has nothing left to run, and so needs no stored plugin.
    pub is_done: bool,
}

impl Op {
    /// The run and the attempt at it that this op is written for. It holds only while no later attempt has begun.
    pub(crate) fn attempt(&self) -> Option<(&str, i64)> {
        match self {
            Self::Catalog(change) => change.ticket().and_then(|run| Some((run.id.as_str(), run.attempt?))),
            Self::Dispatch(QueueOp::Part(attempt, ..) | QueueOp::Close(attempt, _)) => {
                Some((&attempt.run, attempt.number))
            }
            _ => None,
        }
    }

    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Checkpoint(checkpoint) => checkpoint.weight(),
            Self::Snapshot { state, .. } => state.bytes(),
            Self::TaskEvent(_, TaskEvent::Finished(finished)) => 200 + weight_of(&finished.writes),
            Self::TaskEvent(_, TaskEvent::Journal(json)) | Self::Cache(Cached { result: json, .. }) => {
                100 + json.text().len()
            }
            Self::Dispatch(QueueOp::Part(_, _, part)) => 100 + part.text().len(),
            _ => 100,
        }
    }
}
