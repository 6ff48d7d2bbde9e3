//! A run's events as those of a LangGraph stream.

use std::collections::HashSet;

use indexmap::IndexMap;
use osier::graph::{Body, Graph, Name};
use osier::{Event, EventKind, Failure, FailureKind, Interrupt, Json, Status, TaskKey, ThreadState};
use osier_runs::{EventEncoder, QueuedRun, StreamEvent};
use serde::{Deserialize, Serialize};

use super::checkpoint::{WireCheckpoint, namespace};
use super::messages::{chunk, delta_out, holds_messages, values_out};
use super::run::{Interrupted, RunRequest, final_values};
use super::state::{StateParts, WireInterrupt, WireState, interrupts};
use super::{WireError, merged};

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StreamMode {
    Values,
    Updates,
    #[serde(rename = "messages-tuple")]
    Messages,
    Custom,
    Tasks,
    Checkpoints,
    /// Osier's own: the lines that nodes print.
    Logs,
    /// `useStream` always asks for it. Tools run inside nodes, so it has no events.
    Tools,
}

pub struct StreamEncoder<'a> {
    run: &'a QueuedRun,
    request: &'a RunRequest,
    graph: &'a Graph,
    /// The tasks that have been announced and have no result yet.
    open_tasks: IndexMap<TaskKey, OpenTask>,
    /// The ids of the messages that have been streamed in part.
    partial_messages: HashSet<String>,
    /// The ids of the messages that have been sent whole.
    sent_messages: HashSet<String>,
    /// The top graph's latest `values` event.
    values: Option<Json>,
    output: Vec<StreamEvent>,
}

struct OpenTask {
    namespace: String,
    /// The subgraph nodes that lead to it, and then its own node.
    path: Vec<Name>,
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

#[derive(Serialize)]
struct TaskStarted<'a> {
    id: String,
    name: &'a str,
    input: Json,
    triggers: [String; 1],
}

#[derive(Serialize)]
struct TaskEnded<'a> {
    id: String,
    name: &'a str,
    error: Option<&'a str>,
    result: Json,
    interrupts: Vec<WireInterrupt<'a>>,
}

#[derive(Serialize)]
struct CheckpointEvent<'a> {
    #[serde(flatten)]
    state: &'a WireState<'a>,
    config: Option<CheckpointConfig<'a>>,
    parent_config: Option<CheckpointConfig<'a>>,
}

#[derive(Serialize)]
struct CheckpointConfig<'a> {
    configurable: &'a WireCheckpoint<'a>,
}

/// Says where a message came from.
#[derive(Serialize)]
struct MessageMetadata<'a> {
    run_id: &'a str,
    thread_id: &'a str,
    graph_id: &'a str,
    assistant_id: &'a str,
    langgraph_step: u64,
    langgraph_node: &'a str,
    langgraph_checkpoint_ns: &'a str,
    checkpoint_ns: &'a str,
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

impl StreamMode {
    /// Whether a client that asks for this mode gets `event`.
    pub fn includes(self, event: &StreamEvent) -> bool {
        event.channel.as_deref().is_none_or(|channel| channel == self.name())
    }

    fn name(self) -> &'static str {
        match self {
            Self::Values => "values",
            Self::Updates => "updates",
            Self::Messages => "messages-tuple",
            Self::Custom => "custom",
            Self::Tasks => "tasks",
            Self::Checkpoints => "checkpoints",
            Self::Logs => "logs",
            Self::Tools => "tools",
        }
    }

    /// The runtime's events that it is made from.
    fn kinds(self) -> &'static [EventKind] {
        match self {
            Self::Values => &[EventKind::Checkpoint, EventKind::Interrupt],
            Self::Checkpoints => &[EventKind::Checkpoint],
            Self::Updates => &[EventKind::Update, EventKind::Interrupt],
            Self::Messages => &[EventKind::Token, EventKind::Update],
            Self::Custom => &[EventKind::Custom],
            Self::Tasks => &[EventKind::Checkpoint, EventKind::Update],
            Self::Logs => &[EventKind::Log],
            Self::Tools => &[],
        }
    }

    fn event(self, namespace: &str, data: Json) -> StreamEvent {
        let mut name = if self == Self::Messages { "messages" } else { self.name() }.to_owned();
        if !namespace.is_empty() {
            // An event's name ends at a line break.
            name = format!("{name}|{}", namespace.replace(['\r', '\n'], " "));
        }
        StreamEvent { channel: Some(self.name().into()), name, data }
    }
}

impl EventEncoder for StreamEncoder<'_> {
    fn kinds(&self) -> Vec<EventKind> {
        self.request.stream_mode.iter().flat_map(|mode| mode.kinds()).copied().collect()
    }

    fn encode(&mut self, event: &Event) -> Vec<StreamEvent> {
        if !event.path.is_empty() && !self.request.stream_subgraphs && event.kind != EventKind::Interrupt {
            return Vec::new();
        }
        let namespace = namespace(event.path.iter().zip(&event.within));
        match event.kind {
            EventKind::Checkpoint => {
                if let Some(snapshot) = &event.state {
                    self.add_checkpoint(&namespace, event, snapshot);
                }
            }
            EventKind::Update => self.add_update(&namespace, event),
            EventKind::Custom => self.add(StreamMode::Custom, &namespace, || event.data.clone()),
            EventKind::Log => self.add(StreamMode::Logs, &namespace, || {
                Json::of(&LogLine { task_id: event.task.to_string(), name: &event.node, line: &event.data })
            }),
            EventKind::Token => self.add_token(&namespace, event),
            EventKind::Interrupt => self.add_interrupt(event),
        }
        std::mem::take(&mut self.output)
    }

    fn finish(&mut self, state: &ThreadState) -> Vec<StreamEvent> {
        if state.status == Status::Paused {
            self.add(StreamMode::Updates, "", || Json::of(&Interrupted::from(state)));
            if !state.interrupts.is_empty() {
                self.add(StreamMode::Values, "", || final_values(state));
            }
        }
        for (key, OpenTask { namespace, path }) in std::mem::take(&mut self.open_tasks).into_iter().rev() {
            let Some(node) = path.last() else { continue };
            let asked = state.interrupts.iter().filter(|asked| asked.task == key || asked.path.starts_with(&path));
            let is_own = |error: &&Failure| error.kind == FailureKind::Cancelled || error.node.as_deref() == Some(node);
            let ended = TaskEnded {
                id: key.to_string(),
                name: node,
                error: state.error.as_ref().filter(is_own).map(|failure| failure.message.as_str()),
                result: Json::empty_object(),
                interrupts: interrupts(asked),
            };
            self.add(StreamMode::Tasks, &namespace, || Json::of(&ended));
        }
        std::mem::take(&mut self.output)
    }
}

impl<'a> StreamEncoder<'a> {
    pub fn new(run: &'a QueuedRun, request: &'a RunRequest, graph: &'a Graph) -> Self {
        Self {
            run,
            request,
            graph,
            open_tasks: IndexMap::new(),
            partial_messages: HashSet::new(),
            sent_messages: HashSet::new(),
            values: None,
            output: Vec::new(),
        }
    }

    fn add_checkpoint(&mut self, namespace: &str, event: &Event, snapshot: &ThreadState) {
        self.add(StreamMode::Values, namespace, || values_out(&snapshot.state.output()));
        if namespace.is_empty() && self.wants(StreamMode::Values) {
            self.values = self.output.last().map(|event| event.data.clone());
        }
        self.add(StreamMode::Checkpoints, namespace, || {
            let state = WireState::new(snapshot, StateParts { values: true, subgraphs: false });
            let config = state.checkpoint.as_ref().map(|configurable| CheckpointConfig { configurable });
            let parent_config = state.parent_checkpoint.as_ref().map(|configurable| CheckpointConfig { configurable });
            Json::of(&CheckpointEvent { state: &state, config, parent_config })
        });
        if !self.wants(StreamMode::Tasks) {
            return;
        }
        for task in snapshot.tasks.iter().filter(|task| !task.is_finished) {
            let mut path = event.path.clone();
            path.push(task.node.clone());
            self.open_tasks.insert(task.key, OpenTask { namespace: namespace.to_owned(), path });
            let started = TaskStarted {
                id: task.key.to_string(),
                name: &task.node,
                input: task
                    .input
                    .clone()
                    .map_or_else(|| values_out(&snapshot.state), |item| snapshot.state.graph().shown(item)),
                triggers: [format!("branch:to:{}", task.node)],
            };
            self.add(StreamMode::Tasks, namespace, || Json::of(&started));
        }
    }

    /// A question that waits while other tasks work is sent as those of a paused run are.
    fn add_interrupt(&mut self, event: &Event) {
        let Ok(interrupt) = event.data.to::<Interrupt>() else { return };
        let asked = Json::of(&Interrupted { interrupts: interrupts([&interrupt]) });
        self.add(StreamMode::Updates, "", || asked.clone());
        if let Some(values) = self.values.clone() {
            self.add(StreamMode::Values, "", || merged(&values, &asked));
        }
    }

    fn add_update(&mut self, namespace: &str, event: &Event) {
        let mut graph = self.graph;
        for node in &event.path {
            if let Some(Body::Subgraph(child)) = graph.nodes.get(node).map(|node| &node.body) {
                graph = child;
            }
        }
        let delta = delta_out(graph, &event.data);
        if self.wants(StreamMode::Messages) {
            for (key, write) in delta.entries().unwrap_or_default() {
                if holds_messages(graph, &key) {
                    self.add_written_messages(namespace, event, write.items().unwrap_or_default());
                }
            }
        }
        let written = (delta.text() != "{}").then_some(&delta);
        if !event.node.starts_with("__") {
            self.add(StreamMode::Updates, namespace, || Json::of(&IndexMap::from([(&event.node, written)])));
        }
        self.open_tasks.swap_remove(&event.task);
        self.add(StreamMode::Tasks, namespace, || {
            let id = event.task.to_string();
            Json::of(&TaskEnded { id, name: &event.node, error: None, result: delta, interrupts: Vec::new() })
        });
    }

    fn add_token(&mut self, namespace: &str, event: &Event) {
        if let Some(own) = &event.chunk {
            // A graph that the node invoked by itself is a subgraph too, although the host does not run it.
            let is_from_inner_graph = own.metadata.get("langgraph_checkpoint_ns").is_some();
            if is_from_inner_graph && !self.request.stream_subgraphs {
                return;
            }
            let namespace = if is_from_inner_graph { &task_namespace(event) } else { namespace };
            // A library's chunks add up to the whole message, so nothing is left to send when that is written.
            self.sent_messages.extend(own.message.get("id").and_then(|id| id.string()));
            return self.add_message(namespace, event, own.message.clone());
        }
        let id = event.task.reply_id(&self.run.id, event.reply);
        self.add_message(namespace, event, chunk(&id, &event.data, None));
        self.partial_messages.insert(id);
    }

    /// Sends each message once. One whose tokens were streamed gets a last chunk with the rest of it.
    fn add_written_messages(&mut self, namespace: &str, event: &Event, messages: Vec<Json>) {
        for message in messages {
            let text = |name| message.get(name).and_then(|value| value.string()).unwrap_or_default();
            let id = text("id");
            if text("type") == "remove" || !self.sent_messages.insert(id.clone()) {
                continue;
            }
            if self.partial_messages.remove(&id) {
                self.add_message(namespace, event, chunk(&id, &Json::of(""), Some(&message)));
            } else {
                self.add_message(namespace, event, message);
            }
        }
    }

    fn add_message(&mut self, graph_namespace: &str, event: &Event, message: Json) {
        let task_namespace = task_namespace(event);
        let mut metadata = Json::of(&MessageMetadata {
            run_id: &self.run.id,
            thread_id: &self.run.thread,
            graph_id: &self.run.graph,
            assistant_id: &self.run.graph,
            langgraph_step: event.step,
            langgraph_node: &event.node,
            langgraph_checkpoint_ns: &task_namespace,
            checkpoint_ns: &task_namespace,
        });
        for other in event.chunk.iter().map(|chunk| &chunk.metadata).chain(&self.request.metadata) {
            metadata = merged(other, &metadata);
        }
        self.add(StreamMode::Messages, graph_namespace, || Json::of(&[message, metadata]));
    }

    fn add(&mut self, mode: StreamMode, namespace: &str, data: impl FnOnce() -> Json) {
        if self.wants(mode) {
            self.output.push(mode.event(namespace, data()));
        }
    }

    fn wants(&self, mode: StreamMode) -> bool {
        self.request.stream_mode.contains(&mode)
    }
}

fn task_namespace(event: &Event) -> String {
    namespace(event.path.iter().zip(&event.within).chain([(&event.node, &event.task)]))
}
