//! The tasks that follow a checkpoint, and their questions.

use std::collections::HashMap;
use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use osier_graph::state::delta_json;
use osier_graph::{Failure, Json, Name};
use osier_sandbox::Question;
use osier_store::{PendingQuestion, RunEnd, ScopeId, ScopedTaskId};
use serde::{Deserialize, Serialize};

use super::ThreadState;
use crate::thread::OpenStep;

/// Tells a task from every other of its thread, and stays the same when it is resumed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TaskKey(pub(crate) i64);

/// One task of the step that follows a checkpoint.
#[derive(Clone, Debug)]
pub struct TaskState {
    pub key: TaskKey,
    pub node: Name,
    /// Its fan-out item.
    pub input: Option<Json>,
    /// Whether the state beside it already holds what it wrote.
    pub is_finished: bool,
    /// What it wrote, where that is known.
    pub delta: Option<Json>,
    pub error: Option<Failure>,
    /// Its own questions, and those of its children and of the tasks in `subgraph`.
    pub interrupts: Vec<Interrupt>,
    /// Where it stands, if it is a subgraph that has begun and has not finished. Only
    /// [`Runtime::state_with_subgraphs`](crate::Runtime::state_with_subgraphs) and its pages load this.
    pub subgraph: Option<Box<ThreadState>>,
}

/// A question that a paused task is waiting to have answered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interrupt {
    pub id: String,
    pub node: Name,
    /// The subgraph nodes and callers that lead to `node`, outermost first.
    pub path: Vec<Name>,
    pub value: Json,
    /// When it times out, in milliseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<i64>,
    /// The task that asks it or, if that is a child, the outermost caller.
    #[serde(skip)]
    pub task: TaskKey,
}

/// A question that nobody answered in time, as history shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timeout {
    /// The start of its JSON text.
    pub question: String,
    /// The same for the default that its task got. Without one, the task got an error.
    pub default: Option<String>,
}

impl Timeout {
    pub(super) fn all_in(trace: Option<&Json>) -> Vec<Self> {
        trace.and_then(|trace| trace.get("timeouts")?.to().ok()).unwrap_or_default()
    }
}

/// The tasks of `step`, each with its share of the run's `interrupts` and of the failure that it `end`ed with.
pub(super) fn tasks_of(step: &OpenStep, end: &RunEnd, interrupts: &[Interrupt]) -> Vec<TaskState> {
    let mut by_task: HashMap<_, Vec<_>> = HashMap::new();
    for interrupt in interrupts {
        by_task.entry(interrupt.task).or_default().push(interrupt.clone());
    }
    let mut tasks = Vec::new();
    for planned in &step.checkpoint.plan.tasks {
        let delta = step.result(planned).map(|result| delta_json(&result.writes));
        let mut task = TaskState {
            key: step.checkpoint.task_id(planned.hash()).into(),
            node: planned.node.clone(),
            input: planned.sent.as_ref().map(|(_, input)| input.clone()),
            is_finished: delta.is_some(),
            delta,
            error: None,
            interrupts: Vec::new(),
            subgraph: None,
        };
        if !task.is_finished {
            task.interrupts = by_task.remove(&task.key).unwrap_or_default();
            task.error = end.error.as_ref().filter(|error| error.node.as_deref() == Some(&task.node)).cloned();
        }
        tasks.push(task);
    }
    tasks
}

impl TaskState {
    pub(super) fn set_subgraph(&mut self, subgraph: ThreadState) {
        self.interrupts.extend(subgraph.tasks.iter().flat_map(|task| task.interrupts.clone()));
        if let Some(error) = subgraph.tasks.iter().find_map(|task| task.error.as_ref()) {
            self.error = Some(error.clone());
        }
        self.subgraph = Some(Box::new(subgraph));
    }
}

impl From<&PendingQuestion> for Interrupt {
    fn from(pending: &PendingQuestion) -> Self {
        let (value, deadline) = match pending.question.to::<Question>() {
            Ok(question) => (question.value().clone(), question.deadline().map(|deadline| deadline.at)),
            Err(_) => (pending.question.clone(), None),
        };
        Self {
            id: pending.id.clone(),
            node: pending.node.clone(),
            path: pending.path.clone(),
            value,
            deadline,
            task: pending.planned_task().into(),
        }
    }
}

impl From<ScopedTaskId> for TaskKey {
    fn from(id: ScopedTaskId) -> Self {
        id.inner_scope().into()
    }
}

impl From<ScopeId> for TaskKey {
    fn from(scope: ScopeId) -> Self {
        Self(scope.0)
    }
}

impl fmt::Display for TaskKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for TaskKey {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        Ok(Self(u64::from_str_radix(text, 16)?.cast_signed()))
    }
}
