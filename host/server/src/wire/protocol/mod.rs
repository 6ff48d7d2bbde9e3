//! The commands and events protocol of `threads.stream` and `@langchain/react`.
//!
//! A run keeps its events in one form only, that of `runs.stream`. Each subscription translates them as it reads them
//! (`translate.rs`), so it also shows runs that no command started. The translation of a run depends only on that
//! run's events, so every connection to any server gives an event the same `event_id` and `seq`.

pub mod command;
mod messages;
mod subscription;
mod translate;

use axum::body::Bytes;
use osier::{Failure, FailureKind, Json, ThreadState};
use osier_runs::StreamEvent;
use serde::{Deserialize, Serialize};
pub use subscription::Subscription;
pub use translate::Translator;

use super::checkpoint::checkpoint_id;
use super::sse;
use super::state::{interrupts, source_name};

/// The name of the last event of a run's stream. Only streams of a whole thread read it.
const END: &str = "end";
/// How many values of `seq` each held event has, for the protocol's events that are made of it.
const SEQS_PER_EVENT: i64 = 64;

pub struct ProtocolEvent {
    method: &'static str,
    namespace: Vec<String>,
    node: Option<String>,
    data: Json,
    /// Clients drop an event whose id they have seen.
    id: String,
    /// An event that stands in for lost ones has none.
    seq: Option<i64>,
    time: i64,
}

/// How a run ended.
#[derive(Serialize, Deserialize)]
struct RunEnding {
    status: GraphStatus,
    error: Option<String>,
    interrupts: Json,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum GraphStatus {
    Started,
    Running,
    Completed,
    Failed,
    Interrupted,
}

/// A checkpoint without its state.
#[derive(Serialize)]
pub struct CheckpointIds {
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_id: Option<String>,
    /// The checkpoint's number in its thread. `useStream` takes a step that is lower than one it has seen for a replay,
    /// and would keep the messages that a fork has left behind.
    step: i64,
    source: &'static str,
}

/// Every field but the event's data, which comes last.
#[derive(Serialize)]
#[serde(tag = "type", rename = "event")]
struct Envelope<'a> {
    event_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    seq: Option<i64>,
    method: &'a str,
    params: EnvelopeParams<'a>,
}

#[derive(Serialize)]
struct EnvelopeParams<'a> {
    namespace: &'a [String],
    timestamp: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<&'a str>,
}

pub fn end_event(state: Option<&ThreadState>, failure: Option<&Failure>) -> StreamEvent {
    let asked = state.filter(|_| failure.is_none()).map_or(&[][..], |state| &state.interrupts);
    let (status, error) = match failure {
        Some(failure) if failure.kind == FailureKind::Cancelled => (GraphStatus::Interrupted, None),
        Some(failure) => (GraphStatus::Failed, Some(failure.message.clone())),
        None if asked.is_empty() => (GraphStatus::Completed, None),
        None => (GraphStatus::Interrupted, None),
    };
    let data = Json::of(&RunEnding { status, error, interrupts: Json::of(&interrupts(asked)) });
    StreamEvent { channel: Some(END.into()), name: END.to_owned(), data }
}

pub fn is_end(event: &StreamEvent) -> bool {
    event.name == END
}

/// The highest `seq` that is made of the held event with this serial.
pub fn last_seq(serial: i64) -> i64 {
    serial * SEQS_PER_EVENT + SEQS_PER_EVENT - 1
}

impl CheckpointIds {
    pub fn of(state: &ThreadState) -> Json {
        Json::of(&Self {
            id: checkpoint_id(&state.checkpoint),
            parent_id: state.parent.as_deref().map(checkpoint_id),
            step: checkpoint_number(&state.checkpoint),
            source: source_name(state.cause),
        })
    }
}

/// A thread's checkpoints are numbered in the order in which they were made.
pub fn checkpoint_number(label: &str) -> i64 {
    label.split_once('-').and_then(|(number, _)| number.parse().ok()).unwrap_or_default()
}

impl ProtocolEvent {
    /// The translator fills in the rest.
    fn new(method: &'static str, namespace: &[String], data: Json) -> Self {
        Self { method, namespace: namespace.to_vec(), node: None, data, id: String::new(), seq: None, time: 0 }
    }

    pub fn frame(&self) -> Vec<Bytes> {
        let params = EnvelopeParams { namespace: &self.namespace, timestamp: self.time, node: self.node.as_deref() };
        let envelope = Json::of(&Envelope { event_id: &self.id, seq: self.seq, method: self.method, params });
        let before = format!(r#"{},"data":"#, &envelope.text()[..envelope.text().len() - "}}".len()]);
        sse::wrapped_frame(self.seq.map(|seq| seq.to_string()).as_deref(), self.method, [&before, "}}"], &self.data)
    }
}

/// A string in an object.
fn text_at(object: &Json, name: &str) -> Option<String> {
    object.get(name)?.string()
}
