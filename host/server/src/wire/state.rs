//! A thread's state at a checkpoint.

use osier::{Cause, Interrupt, Json, StateSnapshot, TaskState};
use serde::Serialize;

pub use super::checkpoint::namespace;
use super::checkpoint::{WireCheckpoint, checkpoint_id};
use super::messages::{WireValues, delta_out};
use super::{EmptyObject, time};

/// The default is the state of a thread that has no checkpoint.
#[derive(Default, Serialize)]
pub struct WireState<'a> {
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
}

/// Which parts of a [`WireState`] to fill.
#[derive(Clone, Copy)]
pub struct StateParts {
    pub values: bool,
    pub subgraphs: bool,
}

#[derive(Serialize)]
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

#[derive(Serialize)]
pub struct WireInterrupt<'a> {
    id: &'a str,
    value: &'a Json,
}

#[derive(Serialize)]
pub struct CheckpointMetadata<'a> {
    source: &'static str,
    step: i64,
    parents: EmptyObject,
    graph_id: &'a str,
    thread_id: &'a str,
}

impl<'a> WireState<'a> {
    pub fn new(thread: &'a str, state: &'a StateSnapshot, parts: StateParts) -> Self {
        let mut next = Vec::from_iter(state.tasks.iter().filter(|task| !task.is_finished).map(|task| &*task.node));
        if state.step.is_none() {
            next.push("__start__");
        }
        Self {
            values: WireValues(parts.values.then_some(&state.state)),
            next,
            tasks: state.tasks.iter().map(|task| WireTask::new(thread, state, task, parts.subgraphs)).collect(),
            interrupts: interrupts(state.tasks.iter().flat_map(|task| &task.interrupts)),
            metadata: Some(CheckpointMetadata::new(thread, state)),
            created_at: Some(time(state.time)),
            checkpoint: Some(WireCheckpoint::new(thread, &state.within, &state.checkpoint)),
            parent_checkpoint: state.parent.as_ref().map(|parent| WireCheckpoint::new(thread, &state.within, parent)),
            checkpoint_id: Some(checkpoint_id(&state.checkpoint)),
            parent_checkpoint_id: state.parent.as_deref().map(checkpoint_id),
        }
    }
}

impl<'a> WireTask<'a> {
    fn new(thread: &'a str, state: &StateSnapshot, task: &'a TaskState, subgraphs: bool) -> Self {
        let inner = task.inner.as_deref();
        let parts = StateParts { values: true, subgraphs };
        Self {
            id: task.key.to_string(),
            name: &task.node,
            path: [if task.input.is_some() { "__pregel_push" } else { "__pregel_pull" }, &task.node],
            error: task.error.as_ref().map(|error| &*error.message),
            interrupts: interrupts(&task.interrupts),
            checkpoint: inner.map(|inner| WireCheckpoint::new(thread, &inner.within, &inner.checkpoint)),
            state: inner.filter(|_| subgraphs).map(|inner| WireState::new(thread, inner, parts)),
            result: task.delta.as_ref().map(|delta| delta_out(state.state.graph(), delta)),
        }
    }
}

impl<'a> CheckpointMetadata<'a> {
    pub fn new(thread: &'a str, state: &'a StateSnapshot) -> Self {
        let source = match state.cause {
            Cause::Input => "input",
            Cause::Step | Cause::Partial => "loop",
            Cause::Update => "update",
            Cause::Fork => "fork",
        };
        let step = state.step.map_or(-1, |step| step as i64);
        Self { source, step, parents: EmptyObject {}, graph_id: &state.state.graph().name, thread_id: thread }
    }
}

pub fn interrupts<'a>(interrupts: impl IntoIterator<Item = &'a Interrupt>) -> Vec<WireInterrupt<'a>> {
    interrupts.into_iter().map(|interrupt| WireInterrupt { id: &interrupt.id, value: &interrupt.value }).collect()
}

pub fn snapshot(thread: &str, state: &StateSnapshot, subgraphs: bool) -> Json {
    Json::of(&WireState::new(thread, state, StateParts { values: true, subgraphs }))
}
