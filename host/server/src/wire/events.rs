//! A run's events as the parts of a LangGraph stream.

use std::collections::HashSet;

use indexmap::IndexMap;
use osier::catalog::QueuedRun;
use osier::graph::{Body, Graph, Name};
use osier::{Event, EventKind, Failure, FailureKind, Json, StateSnapshot, Status, TaskKey, ThreadState};
use serde::{Deserialize, Serialize};

use super::messages::{chunk, delta_out, holds_messages, values_out};
use super::run::{RunRequest, result};
use super::state::{interrupts, namespace, snapshot};
use super::{NOTHING, error, merged, object};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Values,
    Updates,
    #[serde(rename = "messages-tuple")]
    Messages,
    Custom,
    Tasks,
    Checkpoints,
    /// Osier's own: the lines that nodes print.
    Logs,
    /// `useStream` asks for it unbidden. Tools run inside nodes, so it has no events.
    Tools,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    /// `None` for those that every reader gets.
    pub mode: Option<Mode>,
    pub name: String,
    pub data: Json,
}

pub struct Translator<'a> {
    ticket: &'a QueuedRun,
    request: &'a RunRequest,
    graph: &'a Graph,
    /// The tasks that have been announced and have no result yet, each with its namespace and path.
    open: IndexMap<TaskKey, (String, Vec<Name>)>,
    /// The ids of messages that have been streamed in part, and of those that have been sent whole.
    streaming: HashSet<String>,
    sent: HashSet<String>,
    parts: Vec<Part>,
}

impl Part {
    pub fn metadata(ticket: &QueuedRun) -> Self {
        Self { mode: None, name: "metadata".to_owned(), data: object! {"run_id": ticket.id, "attempt": 1} }
    }

    pub fn error(failure: &Failure) -> Self {
        Self { mode: None, name: "error".to_owned(), data: error(failure) }
    }

    pub fn left_behind() -> Self {
        let problem = "this stream has fallen too far behind its run; read the thread's state, or join the run anew";
        Self::error(&FailureKind::Limit.because(problem))
    }

    /// A run's result, which stands in for a stream that is not held.
    pub fn last(result: Json) -> Self {
        match result.get("__error__") {
            Some(data) => Self { mode: None, name: "error".to_owned(), data },
            None => Self::new(Mode::Values, "", result),
        }
    }

    pub fn new(mode: Mode, namespace: &str, data: Json) -> Self {
        let name =
            if mode == Mode::Messages { "messages".to_owned() } else { Json::of(&mode).string().unwrap_or_default() };
        // An event's name ends at a line break.
        let name = if namespace.is_empty() { name } else { format!("{name}|{}", namespace.replace(['\r', '\n'], " ")) };
        Self { mode: Some(mode), name, data }
    }
}

/// The events that it takes to stream these modes.
pub fn kinds(modes: &[Mode]) -> Vec<EventKind> {
    let kinds = |mode: &Mode| match mode {
        Mode::Values | Mode::Checkpoints => &[EventKind::Checkpoint][..],
        Mode::Updates => &[EventKind::Update],
        Mode::Messages => &[EventKind::Token, EventKind::Update],
        Mode::Custom => &[EventKind::Custom],
        Mode::Tasks => &[EventKind::Checkpoint, EventKind::Update],
        Mode::Logs => &[EventKind::Log],
        Mode::Tools => &[],
    };
    modes.iter().flat_map(kinds).copied().collect()
}

impl<'a> Translator<'a> {
    pub fn new(ticket: &'a QueuedRun, request: &'a RunRequest, graph: &'a Graph) -> Self {
        let (open, streaming, sent, parts) = Default::default();
        Self { ticket, request, graph, open, streaming, sent, parts }
    }

    pub fn translate(&mut self, event: &Event) -> Vec<Part> {
        if !event.path.is_empty() && !self.request.subgraphs {
            return Vec::new();
        }
        let place = namespace(event.path.iter().zip(&event.within));
        match event.kind {
            EventKind::Checkpoint => event.moment.iter().for_each(|moment| self.checkpoint(&place, event, moment)),
            EventKind::Update => self.update(&place, event),
            EventKind::Custom => self.add(Mode::Custom, &place, || event.data.clone()),
            EventKind::Log => self.add(Mode::Logs, &place, || {
                object! {"task_id": event.task.to_string(), "name": event.node, "line": event.data}
            }),
            EventKind::Token => {
                let id = event.task.reply_id(self.ticket);
                self.message(&place, event, chunk(&id, &event.data, None));
                self.streaming.insert(id);
            }
        }
        std::mem::take(&mut self.parts)
    }

    /// The parts that say why a run stopped short, if it did.
    pub fn conclude(mut self, state: &ThreadState) -> Vec<Part> {
        if state.status == Status::Paused {
            self.add(Mode::Updates, "", || object! {"__interrupt__": interrupts(&state.interrupts)});
            if !state.interrupts.is_empty() {
                self.add(Mode::Values, "", || result(Some(state), None));
            }
        }
        for (key, (place, path)) in std::mem::take(&mut self.open).into_iter().rev() {
            let asked = interrupts(state.interrupts.iter().filter(|it| it.task == key || it.path.starts_with(&path)));
            let is_at_fault = |error: &&Failure| {
                error.kind == FailureKind::Cancelled || error.node.as_deref() == path.last().map(|it| &**it)
            };
            let failure = state.error.as_ref().filter(is_at_fault).map(|failure| &failure.message);
            self.add(Mode::Tasks, &place, || {
                object! {"id": key.to_string(), "name": path.last(), "error": failure, "result": Json::empty_object(), "interrupts": asked}
            });
        }
        self.parts
    }

    fn checkpoint(&mut self, place: &str, event: &Event, moment: &StateSnapshot) {
        let thread = &self.ticket.thread;
        self.add(Mode::Values, place, || values_out(&moment.state.output()));
        self.add(Mode::Checkpoints, place, || {
            let snapshot = snapshot(thread, moment, false);
            let config = |name| snapshot.get(name).filter(|it| !it.is_null()).map(|it| object! {"configurable": it});
            merged(&snapshot, &object! {"config": config("checkpoint"), "parent_config": config("parent_checkpoint")})
        });
        if !self.request.modes.contains(&Mode::Tasks) {
            return;
        }
        for task in moment.tasks.iter().filter(|task| !task.is_finished) {
            self.open
                .insert(task.key, (place.to_owned(), [&event.path[..], std::slice::from_ref(&task.node)].concat()));
            self.add(Mode::Tasks, place, || {
                let input = task.input.clone().unwrap_or_else(|| values_out(&moment.state));
                object! {"id": task.key.to_string(), "name": task.node, "input": input, "triggers": [format!("branch:to:{}", task.node)]}
            });
        }
    }

    fn update(&mut self, place: &str, event: &Event) {
        let graph = event.path.iter().fold(self.graph, |graph, node| match graph.nodes.get(node).map(|it| &it.body) {
            Some(Body::Subgraph(child)) => child,
            _ => graph,
        });
        let delta = delta_out(graph, &event.data);
        if self.request.modes.contains(&Mode::Messages) {
            let writes = delta.entries().into_iter().flatten().filter(|(key, _)| holds_messages(graph, key));
            for message in writes.filter_map(|(_, write)| write.items()).flatten() {
                let text = |name| message.get(name).and_then(|it| it.string()).unwrap_or_default();
                let id = text("id");
                if text("type") != "remove" && self.sent.insert(id.clone()) {
                    let last = self.streaming.remove(&id).then(|| chunk(&id, &Json::of(""), Some(&message)));
                    self.message(place, event, last.unwrap_or(message));
                }
            }
        }
        let written = Some(&delta).filter(|delta| delta.text() != "{}");
        self.add(Mode::Updates, place, || Json::of(&IndexMap::from([(&event.node, written)])));
        self.open.swap_remove(&event.task);
        self.add(Mode::Tasks, place, || {
            object! {"id": event.task.to_string(), "name": event.node, "error": (), "result": delta, "interrupts": NOTHING}
        });
    }

    fn message(&mut self, place: &str, event: &Event, message: Json) {
        let QueuedRun { id, thread, graph, .. } = self.ticket;
        let own = namespace(event.path.iter().zip(&event.within).chain([(&event.node, &event.task)]));
        let about = object! {
            "run_id": id, "thread_id": thread, "graph_id": graph, "assistant_id": graph, "langgraph_step": event.step,
            "langgraph_node": event.node, "langgraph_checkpoint_ns": own, "checkpoint_ns": own,
        };
        let about = merged(&self.request.metadata, &about);
        self.add(Mode::Messages, place, || Json::of(&[message, about]));
    }

    fn add(&mut self, mode: Mode, place: &str, data: impl FnOnce() -> Json) {
        if self.request.modes.contains(&mode) {
            self.parts.push(Part::new(mode, place, data()));
        }
    }
}
