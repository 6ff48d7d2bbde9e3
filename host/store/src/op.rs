//! The changes that can be asked of the store.

use std::sync::Arc;
use std::time::Duration;

use osier_graph::schedule::TaskId;
use osier_graph::state::State;
use osier_graph::{Code, Digest, Environment, Json, MemoryWrite};

use crate::record::weight_of;
use crate::{
    CatalogOp, Checkpoint, CheckpointId, QuestionOp, QueueOp, RunOp, ScopeId, ScopedTaskId, TaskEvent, TimerOp,
};

/// A result that may be used again, for as long as the same reads give the same values.
#[derive(Clone, Debug)]
pub struct Cached {
    /// The digest of the plugin, function, config, input and context.
    pub call: Digest,
    /// Which parts of which keys were read.
    pub reads: Json,
    /// The digest of the values that were read.
    pub values: Digest,
    pub result: Json,
    pub ttl: Option<Duration>,
}

/// One change to the store. Those that name no thread apply to the thread of their lease.
pub enum Op {
    Checkpoint(Checkpoint),
    Snapshot {
        at: CheckpointId,
        state: State,
        context: Json,
    },
    TaskEvent(ScopedTaskId, TaskEvent),
    /// Deletes the result of one task or, with no task, of every task of the step.
    DropResults {
        scope: ScopeId,
        step_index: u64,
        task: Option<TaskId>,
    },
    /// Deletes a subgraph task's checkpoints and results. Its journals stay.
    DropScope(ScopeId),
    /// Stores a plugin that a task of the thread is pinned to.
    Keep(Code),
    /// Stores the granted files that a task of the thread is pinned to.
    KeepFiles(Arc<Environment>),
    /// Stores a reply that the thread's journals name by its digest.
    KeepReply(Digest, Json),
    Remember(MemoryWrite),
    /// Starts the TTL of a value in memory again.
    RefreshMemory {
        namespace: String,
        key: String,
    },
    Cache(Cached),
    Catalog(CatalogOp),
    Run(RunOp),
    Question(QuestionOp),
    Queue(QueueOp),
    Timer(TimerOp),
    Assistant(crate::AssistantOp),
    Cron(crate::CronOp),
    Webhook(crate::WebhookOp),
    Prune(Pruning),
    /// Deletes the thread. What is left of a long one goes with later sweeps.
    Delete,
    /// The same, unless the thread has changed since `updated`, or has a cron or a run that has not ended.
    Expire {
        updated: i64,
    },
    /// Deletes a piece of what has expired or is unused, in the whole store. See [`Store::sweep`](crate::Store::sweep).
    Sweep,
    /// Writes a row and deletes it, to show that the store takes writes.
    Probe,
}

pub struct Pruning {
    pub delete: Vec<CheckpointId>,
    /// Checkpoints that lose their parent, and now hold in `setup` the state that it had.
    pub roots: Vec<Checkpoint>,
    /// The steps whose task events are deleted.
    pub steps: Vec<(ScopeId, u64)>,
    /// The ids of the runs whose records are deleted.
    pub runs: Vec<String>,
    /// Whether the thread has nothing left to run, and so needs no stored plugin.
    pub is_done: bool,
}

impl Op {
    /// The run and the attempt at it that this op is written for. The op is refused once a later attempt has begun.
    pub(crate) fn attempt(&self) -> Option<(&str, i64)> {
        let run = match self {
            Self::Run(op) => op.run()?,
            Self::Queue(QueueOp::AddEvent { run, .. }) => run,
            _ => return None,
        };
        Some((&run.id, run.attempt?))
    }

    /// About how many bytes it writes.
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Checkpoint(checkpoint) => checkpoint.weight(),
            Self::Snapshot { state, .. } => state.bytes(),
            Self::TaskEvent(_, TaskEvent::Finished(finished)) => 200 + weight_of(&finished.writes),
            Self::TaskEvent(_, TaskEvent::Returned(child)) => {
                300 + child.input.text().len() + child.result.as_ref().map_or(0, |result| result.text().len())
            }
            Self::TaskEvent(_, TaskEvent::Journal(json))
            | Self::KeepReply(_, json)
            | Self::Webhook(crate::WebhookOp::KeepValues { values: json, .. })
            | Self::Cache(Cached { result: json, .. })
            | Self::Queue(QueueOp::AddEvent { event: json, .. }) => 100 + json.text().len(),
            Self::Remember(MemoryWrite { value: Some(json), embeddings, .. }) => {
                let vectors = embeddings.iter().flat_map(|embeddings| &embeddings.vectors);
                100 + json.text().len() + vectors.map(|vector| size_of_val(&vector[..])).sum::<usize>()
            }
            Self::Question(QuestionOp::Open(asked)) => 300 + asked.question.text().len(),
            _ => 100,
        }
    }
}
