//! One run's events as those of the protocol.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use osier::Json;
use osier_runs::HeldEvent;
use serde::{Deserialize, Serialize};

use super::messages::MessageEvents;
use super::{END, GraphStatus, ProtocolEvent, RunEnding, SEQS_PER_EVENT, text_at};

const INTERRUPT: &str = "__interrupt__";

pub struct Translator {
    run: String,
    graph: String,
    /// `None` before the first event.
    attempt: Option<i64>,
    is_running: bool,
    /// The namespaces under which no message is half sent. If the run's first events are no longer held, a graph is
    /// added when its next step begins.
    whole_namespaces: HashSet<Vec<String>>,
    /// The subgraph tasks that have started and not ended.
    subgraphs: IndexSet<Vec<String>>,
    /// The ids of the questions that have been sent.
    asked: HashSet<String>,
    messages: MessageEvents,
    output: Vec<ProtocolEvent>,
}

#[derive(Serialize)]
struct Lifecycle<'a> {
    event: GraphStatus,
    graph_name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
}

#[derive(Deserialize)]
struct Question {
    id: String,
    value: Json,
    deadline: Option<String>,
}

#[derive(Serialize)]
struct InputRequested<'a> {
    interrupt_id: &'a str,
    payload: &'a Json,
    /// Where the Python SDK looks for the payload.
    value: &'a Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    deadline: Option<&'a str>,
}

#[derive(Serialize)]
struct NodeUpdate<'a> {
    node: &'a str,
    values: Json,
}

#[derive(Serialize)]
struct Custom<'a> {
    payload: &'a Json,
}

/// A task's start has no `interrupts`.
#[derive(Deserialize)]
struct TaskResult {
    id: String,
    name: String,
    error: Option<String>,
    interrupts: Vec<Json>,
}

impl Translator {
    pub fn new(run: &str, graph: &str) -> Self {
        Self {
            run: run.to_owned(),
            graph: graph.to_owned(),
            attempt: None,
            is_running: false,
            whole_namespaces: HashSet::new(),
            subgraphs: IndexSet::new(),
            asked: HashSet::new(),
            messages: MessageEvents::default(),
            output: Vec::new(),
        }
    }

    pub fn run(&self) -> &str {
        &self.run
    }

    /// An event with no serial, which is 0, is part of a run's summary.
    pub fn translate(&mut self, held: &HeldEvent) -> Vec<ProtocolEvent> {
        // A new attempt starts each unfinished message again.
        if self.attempt.replace(held.attempt).is_some_and(|earlier| earlier != held.attempt) {
            self.messages = MessageEvents::default();
        }
        let mut segments = held.event.name.split('|');
        let mode = segments.next().unwrap_or_default();
        let namespace = Vec::from_iter(segments.map(str::to_owned));
        // A lone server makes this event as a run is queued, which may be long before its turn.
        if mode == "metadata" {
            self.whole_namespaces.insert(Vec::new());
            return Vec::new();
        }
        self.add(mode, &namespace, &held.event.data);

        let mut events = Vec::new();
        if !std::mem::replace(&mut self.is_running, true) {
            events.push((0, self.lifecycle(&[], GraphStatus::Running, None)));
        }
        events.extend((1..).zip(self.output.drain(..)));
        let number = |(index, mut event): (i64, ProtocolEvent)| {
            event.time = held.time;
            event.seq = (held.serial > 0).then(|| held.serial * SEQS_PER_EVENT + index.min(SEQS_PER_EVENT - 2));
            if event.id.is_empty() {
                event.id = format!("{}.{index}@{}", held.id, self.run);
            }
            event
        };
        events.into_iter().map(number).collect()
    }

    fn add(&mut self, mode: &str, namespace: &[String], data: &Json) {
        match mode {
            "checkpoint-ids" => {
                self.enter(namespace);
                self.output.push(ProtocolEvent::new("checkpoints", namespace, data.clone()));
            }
            "values" => self.add_values(namespace, data),
            "updates" => self.add_updates(namespace, data),
            "messages" if (0..=namespace.len()).any(|length| self.whole_namespaces.contains(&namespace[..length])) => {
                self.messages.add(namespace, data, &mut self.output);
            }
            "tools" => self.output.push(ProtocolEvent::new("tools", namespace, tool_event(data))),
            "custom" => {
                let is_named = text_at(data, "name").is_some()
                    && data.entries().is_some_and(|entries| entries.len() == 2 && entries.contains_key("payload"));
                let data = if is_named { data.clone() } else { Json::of(&Custom { payload: data }) };
                self.output.push(ProtocolEvent::new("custom", namespace, data));
            }
            "tasks" => {
                if let Ok(result) = data.to() {
                    self.end_task(namespace, &result);
                }
                self.output.push(ProtocolEvent::new("tasks", namespace, data.clone()));
            }
            END => {
                if let Ok(ending) = data.to() {
                    self.end_run(&ending);
                }
            }
            _ => {}
        }
    }

    /// A graph is at the start of a step.
    fn enter(&mut self, namespace: &[String]) {
        if !self.whole_namespaces.contains(&[][..]) {
            self.whole_namespaces.insert(namespace.to_vec());
        }
        if !namespace.is_empty() && self.subgraphs.insert(namespace.to_vec()) {
            self.output.push(self.lifecycle(namespace, GraphStatus::Started, None));
        }
    }

    fn add_values(&mut self, namespace: &[String], values: &Json) {
        let Some(questions) = values.get(INTERRUPT) else {
            self.enter(namespace);
            return self.output.push(ProtocolEvent::new("values", namespace, values.clone()));
        };
        let mut entries = values.entries().unwrap_or_default();
        entries.shift_remove(INTERRUPT);
        self.output.push(ProtocolEvent::new("values", namespace, Json::of(&entries)));
        self.ask(&questions);
    }

    fn add_updates(&mut self, namespace: &[String], updates: &Json) {
        for (node, delta) in updates.entries().unwrap_or_default() {
            if node == INTERRUPT {
                self.ask(&delta);
                continue;
            }
            let values = if delta.is_null() { Json::empty_object() } else { delta };
            let data = Json::of(&NodeUpdate { node: &node, values });
            self.output.push(ProtocolEvent { node: Some(node), ..ProtocolEvent::new("updates", namespace, data) });
        }
    }

    fn ask(&mut self, questions: &Json) {
        for Question { id, value, deadline } in questions.to::<Vec<_>>().unwrap_or_default() {
            if !self.asked.insert(id.clone()) {
                continue;
            }
            let asked =
                InputRequested { interrupt_id: &id, payload: &value, value: &value, deadline: deadline.as_deref() };
            let id = format!("synth:{}:input:{id}", self.run);
            self.output.push(ProtocolEvent { id, ..ProtocolEvent::new("input.requested", &[], Json::of(&asked)) });
        }
    }

    fn end_task(&mut self, namespace: &[String], result: &TaskResult) {
        let error = result.error.as_deref();
        self.messages.end_task(&result.id, error, &mut self.output);
        let subgraph = [namespace, &[format!("{}:{}", result.name, result.id)]].concat();
        if self.subgraphs.swap_remove(&subgraph) {
            let status = match error {
                Some(_) => GraphStatus::Failed,
                None if result.interrupts.is_empty() => GraphStatus::Completed,
                None => GraphStatus::Interrupted,
            };
            self.output.push(self.lifecycle(&subgraph, status, error));
        }
    }

    fn end_run(&mut self, RunEnding { status, error, interrupts }: &RunEnding) {
        let is_cancelled = *status == GraphStatus::Interrupted && interrupts.text() == "[]";
        self.messages.end_all(error.as_deref().or(is_cancelled.then_some("the run was cancelled")), &mut self.output);
        let mut subgraphs = std::mem::take(&mut self.subgraphs);
        subgraphs.sort_by(|a, b| b.len().cmp(&a.len()));
        for subgraph in subgraphs {
            self.output.push(self.lifecycle(&subgraph, *status, error.as_deref()));
        }
        self.ask(interrupts);
        self.output.push(self.lifecycle(&[], *status, error.as_deref()));
    }

    fn lifecycle(&self, namespace: &[String], event: GraphStatus, error: Option<&str>) -> ProtocolEvent {
        let graph_name = match namespace.last() {
            Some(task) => task.rsplit_once(':').map_or(task.as_str(), |(node, _)| node),
            None => &self.graph,
        };
        // The JavaScript SDK tells the run from an id of this form.
        let status = Json::of(&event).string().unwrap_or_default();
        let id = format!("synth:{}:lc|{}|{status}", self.run, namespace.join("|"));
        let data = Json::of(&Lifecycle { event, graph_name, error });
        ProtocolEvent { id, ..ProtocolEvent::new("lifecycle", namespace, data) }
    }
}

/// The mode `tools` has the protocol's form already in a Python program, and JavaScript's in any other graph.
fn tool_event(data: &Json) -> Json {
    let entries = data.entries().unwrap_or_default();
    let field = |name: &str| entries.get(name).cloned().unwrap_or_else(Json::null);
    let text = |name| Json::of(&field(name).string().unwrap_or_else(|| field(name).to_string()));
    let (event, fields) = match field("event").string().as_deref() {
        Some("on_tool_start") => ("tool-started", vec![("tool_name", field("name")), ("input", field("input"))]),
        Some("on_tool_event") => ("tool-output-delta", vec![("delta", text("data"))]),
        Some("on_tool_end") => ("tool-finished", vec![("output", field("output"))]),
        Some("on_tool_error") => ("tool-error", vec![("message", text("error"))]),
        _ => return data.clone(),
    };
    let common = [("event", Json::of(event)), ("tool_call_id", field("toolCallId"))];
    Json::of(&IndexMap::<_, _>::from_iter(common.into_iter().chain(fields)))
}
