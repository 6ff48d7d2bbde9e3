//! What the store holds. These types are the stored format: a change to one needs a migration.
//!
//! Some stored names are older than the names in the code: a scope is stored as `leg`, a step index as `turn`, a task
//! hash as `slot`, and task events are in the table `notes`. The events of a cluster's streams are in `parts`.

use std::fmt;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use osier_graph::schedule::{StepPlan, TaskHash, TaskId, TaskResult, mix};
use osier_graph::state::Write;
use osier_graph::{Digest, Failure, Json, Name, Usage, Wiring};
use serde::{Deserialize, Serialize};

use crate::{Pin, Status, TimedOutQuestion};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadKey(pub i64);

/// Counts up within a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CheckpointId(pub i64);

/// One unbroken pass through a graph: from an input or a fork, or through one subgraph task.
///
/// Task events are stored by scope. A resume stays in its scope and so finds its journals; a fork begins a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ScopeId(pub i64);

/// Tells a task from every other of its thread. Its events are stored under this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ScopedTaskId {
    #[serde(rename = "leg")]
    pub scope: ScopeId,
    pub task: TaskId,
}

#[derive(Clone, Debug)]
pub struct Thread {
    pub key: ThreadKey,
    pub graph: String,
    pub name: String,
    /// The user whose thread it is. It never changes. The operator's threads have none.
    pub user: Option<Name>,
    /// The end of the current branch.
    pub head: CheckpointId,
    /// The highest id given out, those of subgraphs and pruned checkpoints included.
    pub last: CheckpointId,
    /// Goes up with each commit. Zero if it is not yet stored.
    pub version: i64,
    /// The token of the lease that wrote last.
    pub(crate) lease: Option<i64>,
    /// Whether another living process was writing it when it was read.
    pub(crate) is_held_elsewhere: bool,
    /// How the last run ended; `None` while it runs, or if its process died.
    pub end: Option<RunEnd>,
    /// The open questions of a run that has no `end`.
    pub asking: Vec<PendingQuestion>,
    /// Milliseconds since 1970.
    pub created: i64,
    pub updated: i64,
}

/// How a thread's last run ended, and what a resume needs of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunEnd {
    pub status: Status,
    pub error: Option<Failure>,
    pub pending: Vec<PendingQuestion>,
    /// What custom reducers made of the finished siblings' writes, so that the state opens without a plugin.
    pub reduced: Vec<Write>,
    pub spent: BudgetUsed,
    /// Whether the state was edited since, so that a paused task may now ask something else.
    pub edited: bool,
    /// The edges that a paused run began with, and keeps.
    pub wiring: Option<Arc<Wiring>>,
    pub partial: Vec<PartialReply>,
    /// The schemas that the state is known to pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schemas: Option<Digest>,
    /// Set if the run has not ended but parked. The status is then `Running`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sleep: Option<RunSleep>,
    /// How many attempts have failed, for each task that is paused on a question with a deadline.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_attempts: Vec<(ScopedTaskId, u32)>,
}

/// What a parked run needs in order to go on as if it had stayed in memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunSleep {
    /// Milliseconds since 1970.
    pub until: i64,
    /// How many steps the run has taken, which count against its own `max_steps`.
    pub steps: u64,
    pub tasks: Vec<(ScopedTaskId, TaskSleep)>,
}

/// The same for a task that is asleep, or that leads to one.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TaskSleep {
    /// It need not run before this time.
    pub until: i64,
    /// How many of its attempts have failed.
    pub failures: u32,
    /// How many live events its attempt has sent.
    pub events: usize,
}

/// The tokens of a model's reply that had been streamed when its task was cancelled or failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartialReply {
    pub node: Name,
    pub path: Vec<Name>,
    pub text: String,
}

/// A question that waits for its answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingQuestion {
    pub id: String,
    pub node: Name,
    pub path: Vec<Name>,
    #[serde(rename = "address")]
    pub task_id: ScopedTaskId,
    /// The number that events show for the task's step. Format 1 did not store it.
    #[serde(default)]
    pub step: u64,
    /// In the sandbox's own form.
    pub question: Json,
    /// The outermost caller, if a child task or a subgraph that was called asks it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub called_from: Option<ScopedTaskId>,
}

/// What a run has used of its budget.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct BudgetUsed {
    pub steps: u64,
    pub tasks: u64,
    pub model_calls: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub id: CheckpointId,
    pub parent: Option<CheckpointId>,
    #[serde(rename = "leg")]
    pub scope: ScopeId,
    pub step: u64,
    pub cause: Cause,
    /// Milliseconds since 1970.
    pub time: i64,
    /// The id of the queued run that wrote it, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Name>,
    /// Set where the run's context changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<Json>,
    /// The host's own writes, which apply first: starting values, resets and renames.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub setup: Vec<Write>,
    #[serde(with = "by_plugin")]
    pub writes: Vec<TaskWrites>,
    pub next: StepPlan,
    /// Tasks of the next step that have already finished, and whose writes the state includes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub carried: Vec<(TaskHash, TaskResult)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<SubgraphOrigin>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Input,
    Step,
    /// The finished tasks of a stopped step, folded so that an edit or a new input comes after them.
    Partial,
    Update,
    Fork,
}

/// One task's delta, or an input or an edit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskWrites {
    pub node: Name,
    /// Not stored here: a checkpoint stores each digest once, for all the writes in a row that share it.
    #[serde(skip)]
    pub plugin: Option<Digest>,
    pub delta: Vec<Write>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<Json>,
}

/// An attempt of a task that left no result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoppedAttempt {
    pub is_paused: bool,
    pub plugin: Option<Digest>,
    pub usage: Option<Usage>,
    pub error: Option<Failure>,
    pub trace: Json,
}

/// How a child task ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChildResult {
    /// A task of the same step.
    pub caller: TaskHash,
    pub caller_node: Name,
    pub node: Name,
    pub input: Json,
    pub result: Result<Json, Failure>,
    pub plugin: Option<Digest>,
    pub usage: Option<Usage>,
    pub trace: Option<Json>,
}

/// The subgraph task that an inner checkpoint belongs to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SubgraphOrigin {
    pub task: ScopedTaskId,
    /// The subgraph nodes that lead to it, outermost first.
    pub path: Vec<Name>,
    /// Whether it was called or is a tool, and so has none of its parent's state.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_called: bool,
}

/// The whole state at a checkpoint, so that opening it need not go further back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub state: Vec<Write>,
    pub context: Json,
}

/// Something that a task of an open step has done.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskEvent {
    /// Journal entries, in the sandbox's own form.
    Journal(Json),
    /// Its result, kept until the step's checkpoint holds it.
    Finished(TaskResult),
    /// It paused, failed or was cancelled. Only people read this.
    Stopped(Box<StoppedAttempt>),
    /// It is a child task, and returned or failed. Only people read this: the reply is in its caller's journal.
    Returned(Box<ChildResult>),
    /// The code that it finishes on. `None` once it has failed, and so may take new code.
    Pinned(Option<Box<Pin>>),
    /// It paused on this question, which a fork from its step may answer differently.
    Asked(PendingQuestion),
    /// Its question timed out. This is for telling a late answer so: the task finds it in its journal.
    TimedOut(TimedOutQuestion),
    /// Some task of the step, or one below it, began to sleep until this time. Only people read this.
    Asleep(i64),
    /// It is a subgraph, and has checkpoints of its own.
    Entered,
    /// It began ahead of its step, which the `writes` and edges of the graph with this digest showed to be safe.
    #[serde(rename = "early")]
    BeganEarly(Digest),
    /// The step's breakpoint has been reported, so a resume goes past it.
    #[serde(rename = "held")]
    BreakpointReported,
}

impl Thread {
    /// A thread that is stored when it is first leased.
    pub fn new(graph: &str, name: &str) -> Self {
        let now = now_ms();
        Self {
            key: ThreadKey::fresh(),
            graph: graph.to_owned(),
            name: name.to_owned(),
            user: None,
            head: CheckpointId::default(),
            last: CheckpointId::default(),
            version: 0,
            lease: None,
            is_held_elsewhere: false,
            end: None,
            asking: Vec::new(),
            created: now,
            updated: now,
        }
    }
}

impl PendingQuestion {
    /// The task of a step's plan that waits for the answer.
    pub fn planned_task(&self) -> ScopedTaskId {
        self.called_from.unwrap_or(self.task_id)
    }
}

impl ThreadKey {
    /// Made here and not by the database, so that a run can start before its first commit.
    /// The time in front keeps a new thread's rows at the end of each index.
    pub(crate) fn fresh() -> Self {
        static SERIAL: LazyLock<AtomicI64> = LazyLock::new(|| AtomicI64::new(crate::backend::random()));
        Self(now_ms() << 20 | SERIAL.fetch_add(1, Ordering::Relaxed) & 0xF_FFFF)
    }

    /// How a checkpoint is named outside. The suffix tells apart the checkpoints of different threads.
    pub fn label(self, id: CheckpointId) -> String {
        format!("{}-{:06x}", id.0, mix(0, self.0 as u64) >> 40)
    }

    pub fn parse_label(self, label: &str) -> Option<CheckpointId> {
        Some(CheckpointId(label.split_once('-')?.0.parse().ok()?)).filter(|&id| self.label(id) == label)
    }
}

impl ScopeId {
    pub fn is_subgraph(self) -> bool {
        self.0 < 0
    }

    /// The scope that begins at a checkpoint of the top graph.
    pub fn beginning_at(id: CheckpointId) -> Self {
        Self(id.0)
    }
}

impl ScopedTaskId {
    /// The scope of the subgraph that this task runs. Negative, so that it is never that of the top graph.
    pub fn inner_scope(&self) -> ScopeId {
        ScopeId(mix(mix(self.scope.0 as u64, self.task.step_index), self.task.hash.0) as i64 | i64::MIN)
    }
}

impl Checkpoint {
    /// Every write, in the order in which they apply.
    pub fn all_writes(&self) -> impl Iterator<Item = &Write> {
        self.setup.iter().chain(self.writes.iter().flat_map(|written| &written.delta))
    }

    /// About how many bytes it takes to store, and so how much work it is to read.
    pub fn weight(&self) -> usize {
        let inputs =
            self.next.tasks.iter().map(|task| 30 + task.sent.as_ref().map_or(0, |(_, input)| input.text().len()));
        let context = self.context.as_ref().map_or(0, |context| context.text().len());
        let tasks = self.writes.iter().map(|it| 100 + it.trace.as_ref().map_or(0, |trace| trace.text().len()));
        120 + tasks.sum::<usize>() + weight_of(self.all_writes()) + inputs.sum::<usize>() + context
    }
}

pub(crate) fn weight_of<'a>(writes: impl IntoIterator<Item = &'a Write>) -> usize {
    writes.into_iter().map(|write| 20 + write.key.len() + write.value.text().len()).sum()
}

impl TaskWrites {
    pub fn new(node: Name, finished: TaskResult) -> Self {
        let TaskResult { plugin, writes, usage, error, trace, .. } = finished;
        Self { node, plugin, delta: writes, usage, error, trace }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Stores a plugin's digest once for all its writes in a row, since in a fan-out it would outweigh the deltas.
mod by_plugin {
    use osier_graph::Digest;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::TaskWrites;

    pub fn serialize<S: Serializer>(writes: &[TaskWrites], serializer: S) -> Result<S::Ok, S::Error> {
        serializer
            .collect_seq(writes.chunk_by(|one, next| one.plugin == next.plugin).map(|same| (same[0].plugin, same)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<TaskWrites>, D::Error> {
        let mut writes = Vec::new();
        for (plugin, same) in Vec::<(Option<Digest>, Vec<TaskWrites>)>::deserialize(deserializer)? {
            writes.extend(same.into_iter().map(|written| TaskWrites { plugin, ..written }));
        }
        Ok(writes)
    }
}

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
