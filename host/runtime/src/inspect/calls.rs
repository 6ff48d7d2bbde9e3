//! The calls that tasks made to other nodes, as history and the inspector show them.

use std::collections::HashMap;

use osier_graph::schedule::{TaskHash, TaskId};
use osier_graph::{Digest, Failure, Json, Name, Usage};
use osier_store::{ChildResult, Reader, ScopeId, TaskEvent, ThreadKey};
use serde::Serialize;

use super::Timeout;

use super::{Attempt, AttemptStatus};

/// How much a page of history holds of one step's child tasks, and of each input and result.
const MAX_ATTEMPTS: usize = 100;
const MAX_VALUE_BYTES: usize = 4 << 10;

/// A child task that returned or failed.
#[derive(Clone, Debug, Serialize)]
pub struct HistoryCall {
    pub caller: Name,
    pub node: Name,
    pub input: Json,
    /// `None` if it failed.
    pub result: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    pub plugin: Option<Digest>,
    /// Its caller's usage includes this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timeouts: Vec<Timeout>,
    /// The calls that it made in turn.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<HistoryCall>,
}

/// The call that an [`Attempt`] ran for. A long value is given as the start of its text.
#[derive(Clone, Debug, Serialize)]
pub struct AttemptCall {
    pub caller: Name,
    pub input: Json,
    /// `None` if it failed.
    pub result: Option<Json>,
}

/// The first child tasks that returned or failed, among the `events` of one step.
pub(super) fn child_attempts(events: &[(TaskId, TaskEvent)]) -> Vec<Attempt> {
    let shortened = |value: &Json| {
        let is_short = value.text().len() <= MAX_VALUE_BYTES;
        if is_short { value.clone() } else { Json::of(&value.preview(MAX_VALUE_BYTES)) }
    };
    // The trace of one that failed is stored with its last try.
    let mut failed_traces = HashMap::new();
    let mut attempts = Vec::new();
    for (task, event) in events {
        match event {
            TaskEvent::Stopped(stopped) if stopped.error.is_some() => _ = failed_traces.insert(task, &stopped.trace),
            TaskEvent::Returned(child) if attempts.len() < MAX_ATTEMPTS => attempts.push(Attempt {
                node: child.node.clone(),
                status: if child.result.is_ok() { AttemptStatus::Done } else { AttemptStatus::Failed },
                plugin: child.plugin,
                delta: None,
                usage: child.usage,
                error: child.result.as_ref().err().cloned(),
                trace: child.trace.as_ref().or(failed_traces.remove(task)).cloned(),
                call: Some(AttemptCall {
                    caller: child.caller_node.clone(),
                    input: shortened(&child.input),
                    result: child.result.as_ref().ok().map(shortened),
                }),
            }),
            _ => {}
        }
    }
    attempts
}

/// A thread's child tasks, by the scope and index of their step, in the order in which they ended.
pub(super) struct CallsByStep(HashMap<(ScopeId, u64), Vec<(TaskHash, ChildResult)>>);

impl CallsByStep {
    pub fn read(reader: &Reader, thread: ThreadKey) -> Result<Self, Failure> {
        let mut steps: HashMap<_, Vec<_>> = HashMap::new();
        for (id, child) in reader.child_results(thread)? {
            steps.entry((id.scope, id.task.step_index)).or_default().push((id.task.hash, child));
        }
        Ok(Self(steps))
    }

    pub fn of_step(&self, scope: ScopeId, step_index: u64) -> Vec<HistoryCall> {
        self.0.get(&(scope, step_index)).cloned().map(nest).unwrap_or_default()
    }
}

/// Puts each child under its caller, if that is a child too.
fn nest(children: Vec<(TaskHash, ChildResult)>) -> Vec<HistoryCall> {
    // A caller ends after its children, so theirs are complete by the time that it is reached.
    let mut by_caller: HashMap<TaskHash, Vec<(usize, HistoryCall)>> = HashMap::new();
    for (order, (hash, child)) in children.into_iter().enumerate() {
        let ChildResult { caller, caller_node, node, input, result, plugin, usage, trace, .. } = child;
        let timeouts = Timeout::all_in(trace.as_ref());
        let calls = by_caller.remove(&hash).into_iter().flatten().map(|(_, call)| call).collect();
        let error = result.as_ref().err().cloned();
        let call = HistoryCall {
            caller: caller_node,
            node,
            input,
            result: result.ok(),
            error,
            plugin,
            usage,
            timeouts,
            calls,
        };
        by_caller.entry(caller).or_default().push((order, call));
    }
    let mut outermost: Vec<_> = by_caller.into_values().flatten().collect();
    outermost.sort_by_key(|(order, _)| *order);
    outermost.into_iter().map(|(_, call)| call).collect()
}
