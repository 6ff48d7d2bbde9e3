//! A thread's state at a checkpoint.

use osier::{Cause, Interrupt, Json, StateSource, TaskState, ThreadState};
use schemars::JsonSchema;
use serde::Serialize;

use super::checkpoint::{WireCheckpoint, checkpoint_id};
use super::messages::{WireValues, delta_out};
use super::{EmptyObject, time};
use crate::openapi::Object;

/// The default is the state of a thread that has no checkpoint.
#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "ThreadState")]
pub struct WireState<'a> {
    #[schemars(with = "Object")]
    values: WireValues<'a>,
    next: Vec<&'a str>,
    tasks: Vec<WireTask<'a>>,
    interrupts: Vec<WireInterrupt<'a>>,
    metadata: Option<CheckpointMetadata<'a>>,
    created_at: Option<String>,
    pub checkpoint: Option<WireCheckpoint<'a>>,
    pub parent_checkpoint: Option<WireCheckpoint<'a>>,
    checkpoint_id: Option<String>,
    parent_checkpoint_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wakes_at: Option<String>,
}

/// Which parts of a [`WireState`] to fill.
#[derive(Clone, Copy)]
pub struct StateParts {
    pub values: bool,
    pub subgraphs: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Task")]
struct WireTask<'a> {
    id: String,
    name: &'a str,
    path: [&'a str; 2],
    error: Option<&'a str>,
    interrupts: Vec<WireInterrupt<'a>>,
    checkpoint: Option<WireCheckpoint<'a>>,
    state: Option<WireState<'a>>,
    result: Option<Json>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Interrupt")]
pub struct WireInterrupt<'a> {
    id: &'a str,
    value: &'a Json,
    /// Osier's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    deadline: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct CheckpointMetadata<'a> {
    source: &'static str,
    step: i64,
    parents: EmptyObject,
    graph_id: &'a str,
    thread_id: &'a str,
    /// The run that wrote the checkpoint, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    run_id: Option<&'a str>,
}

impl<'a> WireState<'a> {
    pub fn new(state: &'a ThreadState, parts: StateParts) -> Self {
        let thread = &state.thread;
        let mut next = Vec::from_iter(state.next.iter().map(|node| &**node));
        if state.step.is_none() {
            next.push("__start__");
        }
        Self {
            values: WireValues(parts.values.then_some(&state.state)),
            next,
            tasks: state.tasks.iter().map(|task| WireTask::new(state, task, parts.subgraphs)).collect(),
            interrupts: interrupts(state.tasks.iter().flat_map(|task| &task.interrupts)),
            metadata: Some(CheckpointMetadata::new(thread, &state.state.graph().name, state.source())),
            created_at: Some(time(state.time)),
            checkpoint: Some(WireCheckpoint::new(thread, &state.within, &state.checkpoint)),
            parent_checkpoint: state.parent.as_ref().map(|parent| WireCheckpoint::new(thread, &state.within, parent)),
            checkpoint_id: Some(checkpoint_id(&state.checkpoint)),
            parent_checkpoint_id: state.parent.as_deref().map(checkpoint_id),
            wakes_at: state.wakes_at.map(time),
        }
    }
}

impl<'a> WireTask<'a> {
    fn new(state: &ThreadState, task: &'a TaskState, subgraphs: bool) -> Self {
        let inner = task.subgraph.as_deref();
        let parts = StateParts { values: true, subgraphs };
        Self {
            id: task.key.to_string(),
            name: &task.node,
            path: [if task.input.is_some() { "__pregel_push" } else { "__pregel_pull" }, &task.node],
            error: task.error.as_ref().map(|error| &*error.message),
            interrupts: interrupts(&task.interrupts),
            checkpoint: inner.map(|inner| WireCheckpoint::new(&inner.thread, &inner.within, &inner.checkpoint)),
            state: inner.filter(|_| subgraphs).map(|inner| WireState::new(inner, parts)),
            result: task.delta.as_ref().map(|delta| delta_out(state.state.graph(), delta)),
        }
    }
}

impl<'a> CheckpointMetadata<'a> {
    pub fn new(thread: &'a str, graph: &'a str, source: StateSource<'a>) -> Self {
        let StateSource { cause, step, run } = source;
        let source = source_name(cause);
        let step = step.map_or(-1, |step| step as i64);
        Self { source, step, parents: EmptyObject {}, graph_id: graph, thread_id: thread, run_id: run }
    }
}

pub fn source_name(cause: Cause) -> &'static str {
    match cause {
        Cause::Input => "input",
        Cause::Step | Cause::Partial => "loop",
        Cause::Update => "update",
        Cause::Fork => "fork",
    }
}

pub fn interrupts<'a>(interrupts: impl IntoIterator<Item = &'a Interrupt>) -> Vec<WireInterrupt<'a>> {
    interrupts
        .into_iter()
        .map(|Interrupt { id, value, deadline, .. }| WireInterrupt { id, value, deadline: deadline.map(time) })
        .collect()
}
