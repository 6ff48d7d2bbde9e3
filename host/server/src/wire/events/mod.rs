//! A run's events as those of a LangGraph stream.
//!
//! [`StreamEncoder`] hands each of the runtime's events to the modules of the modes that were asked for. It makes the
//! simple modes itself.

mod callbacks;
mod chunk;
mod messages;
mod mode;
mod origin;
mod partial;
mod partial_json;
mod tasks;
mod tools;

use indexmap::IndexMap;
use osier::graph::Graph;
use osier::{Event, EventKind, Failure, Interrupt, Json, Status, ThreadState};
use osier_runs::{EventEncoder, QueuedRun, StreamEvent};
use serde::Serialize;

use self::callbacks::CallbackEvents;
use self::messages::MessageEvents;
use self::mode::Output;
pub use self::mode::StreamMode;
use self::origin::StreamedRun;
use self::tasks::TaskEvents;
use super::messages::{delta_out, values_out};
use super::protocol::CheckpointIds;
use super::run::{Interrupted, RunRequest, final_values};
use super::state::interrupts;
use super::{WireError, merged};

pub struct StreamEncoder<'a> {
    run: StreamedRun<'a>,
    messages: MessageEvents<'a>,
    tasks: TaskEvents,
    callbacks: CallbackEvents<'a>,
    /// The top graph's latest `values` event.
    values: Option<Json>,
    output: Output<'a>,
}

#[derive(Serialize)]
struct RunMetadata<'a> {
    run_id: &'a str,
    attempt: u32,
}

#[derive(Serialize)]
struct LogLine<'a> {
    task_id: String,
    name: &'a str,
    line: &'a Json,
}

pub fn metadata(run: &QueuedRun) -> StreamEvent {
    let data = Json::of(&RunMetadata { run_id: &run.id, attempt: 1 });
    StreamEvent { channel: None, name: "metadata".to_owned(), data }
}

pub fn error(failure: &Failure) -> StreamEvent {
    StreamEvent { channel: None, name: "error".to_owned(), data: Json::of(&WireError::from(failure)) }
}

/// A run's result, which stands in for a stream that is not held.
pub fn result(result: Json) -> StreamEvent {
    match result.get("__error__") {
        Some(data) => StreamEvent { channel: None, name: "error".to_owned(), data },
        None => StreamMode::Values.event("", result),
    }
}

impl EventEncoder for StreamEncoder<'_> {
    fn kinds(&self) -> Vec<EventKind> {
        self.run.request.stream_mode.iter().flat_map(|mode| mode.kinds()).copied().collect()
    }

    fn encode(&mut self, event: &Event) -> Vec<StreamEvent> {
        // As in LangGraph, this mode has what happens in subgraphs even if no other has.
        let wants_callbacks = self.output.wants(StreamMode::Events);
        if wants_callbacks && event.kind != EventKind::Checkpoint {
            self.callbacks.add(&mut self.output, event);
        }
        if event.kind == EventKind::Interrupt {
            self.add_interrupt(event);
        } else if let Some(namespace) = self.run.shown_namespace(event) {
            self.add(&namespace, event);
        }
        // A step's tasks start after its values are known.
        if wants_callbacks && event.kind == EventKind::Checkpoint {
            self.callbacks.add(&mut self.output, event);
        }
        self.output.take()
    }

    fn finish(&mut self, state: &ThreadState) -> Vec<StreamEvent> {
        self.messages.finish(&mut self.output);
        if state.status == Status::Paused {
            self.output.add(StreamMode::Updates, "", || Json::of(&Interrupted::from(state)));
            if !state.interrupts.is_empty() {
                self.output.add(StreamMode::Values, "", || final_values(state));
            }
        }
        self.tasks.finish(&mut self.output, state);
        if self.output.wants(StreamMode::Events) {
            self.callbacks.finish(&mut self.output, state);
        }
        self.output.take()
    }
}

impl<'a> StreamEncoder<'a> {
    pub fn new(run: &'a QueuedRun, request: &'a RunRequest, graph: &'a Graph) -> Self {
        let run = StreamedRun { run, request, graph };
        Self {
            run,
            messages: MessageEvents::new(run),
            tasks: TaskEvents::default(),
            callbacks: CallbackEvents::new(run),
            values: None,
            output: Output::new(&request.stream_mode),
        }
    }

    fn add(&mut self, namespace: &str, event: &Event) {
        match event.kind {
            EventKind::Checkpoint => {
                if let Some(snapshot) = &event.state {
                    self.add_checkpoint(namespace, event, snapshot);
                }
            }
            EventKind::Update => self.add_update(namespace, event),
            EventKind::Custom => self.output.add(StreamMode::Custom, namespace, || event.data.clone()),
            EventKind::Log => self.output.add(StreamMode::Logs, namespace, || {
                Json::of(&LogLine { task_id: event.task.to_string(), name: &event.node, line: &event.data })
            }),
            EventKind::Token | EventKind::Reply => self.messages.add_piece(&mut self.output, namespace, event),
            EventKind::Tool => tools::add(&mut self.output, namespace, self.run.graph_of(event), event),
            EventKind::Interrupt | EventKind::Library => {}
        }
    }

    fn add_checkpoint(&mut self, namespace: &str, event: &Event, snapshot: &ThreadState) {
        self.output.add(StreamMode::CheckpointIds, namespace, || CheckpointIds::of(snapshot));
        self.output.add(StreamMode::Values, namespace, || {
            let values = values_out(&snapshot.state.output());
            if namespace.is_empty() {
                self.values = Some(values.clone());
            }
            values
        });
        self.tasks.add_checkpoint(&mut self.output, namespace, event, snapshot);
    }

    /// A question that waits while other tasks work is sent as those of a paused run are.
    fn add_interrupt(&mut self, event: &Event) {
        let Ok(interrupt) = event.data.to::<Interrupt>() else { return };
        let asked = Json::of(&Interrupted { interrupts: interrupts([&interrupt]) });
        self.output.add(StreamMode::Updates, "", || asked.clone());
        if let Some(values) = &self.values {
            self.output.add(StreamMode::Values, "", || merged(values, &asked));
        }
    }

    fn add_update(&mut self, namespace: &str, event: &Event) {
        let delta = delta_out(self.run.graph_of(event), &event.data);
        self.messages.add_written(&mut self.output, namespace, event, &delta);
        let written = (delta.text() != "{}").then_some(&delta);
        if !event.node.starts_with("__") {
            self.output.add(StreamMode::Updates, namespace, || Json::of(&IndexMap::from([(&event.node, written)])));
        }
        self.tasks.add_result(&mut self.output, namespace, event, delta);
    }
}
