//! What a server supplies so that this crate need not know its wire format.

use std::borrow::Cow;

use osier::graph::route::Target;
use osier::graph::{Graph, Name};
use osier::{Event, EventKind, Failure, Json, ThreadState};
use osier_store::{BusyPolicy, QueuedRun};
use serde::{Deserialize, Serialize};

/// A wire format. Requests are stored in it, so `decode` must go on reading all that it ever accepted.
pub trait Protocol: Send + Sync {
    fn decode(&self, request: &Json) -> Result<Box<dyn DecodedRequest>, Failure>;

    /// A request whose purpose is [`RunPurpose::TimeOut`].
    fn timeout_request(&self, graph: &str) -> Json;

    /// What a client that waits for a run is given. `state` is `None` if the run never began.
    fn result(&self, state: Option<&ThreadState>, failure: Option<&Failure>) -> Json;

    /// A run's last state, as its webhook reports it.
    fn webhook_values(&self, values: &osier::Values) -> Json {
        Json::of(values)
    }

    /// The first event of a run's stream.
    fn start_event(&self, run: &QueuedRun) -> StreamEvent;

    /// The last event of a run's stream, if the format has one. `state` is `None` if the run never began.
    fn end_event(&self, _state: Option<&ThreadState>, _failure: Option<&Failure>) -> Option<StreamEvent> {
        None
    }

    /// Says why a run failed.
    fn error_event(&self, failure: &Failure) -> StreamEvent;

    /// A run's result as an event, which stands in for events that were not kept.
    fn result_event(&self, result: Json) -> StreamEvent;
}

pub trait DecodedRequest: Send + Sync {
    fn on_busy(&self) -> BusyPolicy;

    /// Whether it can run on a thread that has no state.
    fn has_input(&self) -> bool;

    fn purpose(&self) -> RunPurpose;

    /// The URL that is told of the run's end.
    fn webhook(&self) -> Option<&str> {
        None
    }

    /// What to do, on the graph as it is when the run starts.
    fn plan(&self, graph: &Graph) -> Result<RunInstructions, Failure>;

    fn encoder<'a>(&'a self, run: &'a QueuedRun, graph: &'a Graph) -> Box<dyn EventEncoder + 'a>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunPurpose {
    /// It only answers questions, so a run that is under way may do that for it.
    Answer,
    /// It resumes its thread only if that is paused on a question that has timed out.
    TimeOut,
    Other,
}

/// Turns the events of one attempt into those of its stream.
pub trait EventEncoder: Send {
    /// The kinds of event that it needs. The run makes no others.
    fn kinds(&self) -> Vec<EventKind>;

    fn encode(&mut self, event: &Event) -> Vec<StreamEvent>;

    /// The events that follow the run's last one, such as those that say why it paused.
    fn finish(&mut self, state: &ThreadState) -> Vec<StreamEvent>;
}

/// With an `input`, a run starts the graph anew. Otherwise it makes `edit`, and resumes the thread with `answers`.
#[derive(Default)]
pub struct RunInstructions {
    pub input: Option<Json>,
    pub edit: Option<Json>,
    /// Part of the edit: the nodes that are to run next. See [`Update::goto`](osier::Update::goto).
    pub goto: Vec<Target>,
    /// Each with the id of its question, which may be left out if only one is pending.
    pub answers: Vec<(Option<String>, Json)>,
    /// Where to go on from, if not from the thread's latest checkpoint.
    pub checkpoint: Option<String>,
    pub context: Option<Json>,
    pub pause_before: Vec<Name>,
    pub pause_after: Vec<Name>,
    pub max_steps: Option<u64>,
}

/// One event of a run's stream, ready to send. A cluster stores it in this form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamEvent {
    /// What a client can filter by. `None` for the events that every client gets.
    #[serde(rename = "mode")]
    pub channel: Option<Cow<'static, str>>,
    pub name: String,
    pub data: Json,
}
