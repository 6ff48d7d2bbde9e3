//! The calls that tasks made to other nodes, as history shows them.

use std::collections::HashMap;

use osier_graph::schedule::TaskHash;
use osier_graph::{Digest, Failure, Json, Name, Usage};
use osier_store::{ChildResult, Reader, ScopeId, ThreadKey};
use serde::Serialize;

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
    /// The calls that it made in turn.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<HistoryCall>,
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
        let ChildResult { caller, caller_node, node, input, result, plugin, usage, .. } = child;
        let calls = by_caller.remove(&hash).into_iter().flatten().map(|(_, call)| call).collect();
        let error = result.as_ref().err().cloned();
        let call = HistoryCall { caller: caller_node, node, input, result: result.ok(), error, plugin, usage, calls };
        by_caller.entry(caller).or_default().push((order, call));
    }
    let mut outermost: Vec<_> = by_caller.into_values().flatten().collect();
    outermost.sort_by_key(|(order, _)| *order);
    outermost.into_iter().map(|(_, call)| call).collect()
}
