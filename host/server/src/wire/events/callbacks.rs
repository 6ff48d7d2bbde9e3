//! The mode `events`, which has what LangChain's `astream_events` makes of its callbacks.
//!
//! The graph, its nodes, tools and the `chat` capability are reported from the runtime's events. A program's models
//! and custom events are reported by its adapter, and only their place in the run is added here.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use osier::{Event, EventDetail, EventKind, Json, TaskKey, ThreadState, ToolEvent, ToolStage};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::chunk::chunk;
use super::mode::{Output, StreamMode};
use super::origin::{StreamedRun, TaskMetadata};
use super::tasks::starting_tasks;
use super::tools::shown_value;
use crate::wire::checkpoint::namespace;
use crate::wire::merged;
use crate::wire::messages::{delta_out, message_out, values_out};

pub struct CallbackEvents<'a> {
    run: StreamedRun<'a>,
    has_begun: bool,
    /// The input of each task that has started and not ended.
    tasks: HashMap<TaskKey, Json>,
    /// The arguments of each such call of a tool, by its id here.
    tools: HashMap<String, Json>,
    /// The ids of such replies.
    replies: HashSet<String>,
}

/// One of LangChain's runs: the graph, a task, or a call of a model or tool.
#[derive(Serialize)]
struct Runnable {
    name: String,
    run_id: String,
    tags: Vec<String>,
    metadata: Json,
    /// Outermost first.
    parent_ids: Vec<String>,
}

#[derive(Serialize)]
struct CallbackEvent<'a> {
    event: &'a str,
    data: &'a Json,
    #[serde(flatten)]
    source: &'a Runnable,
}

/// What an adapter reports.
#[derive(Deserialize)]
struct LibraryEvent {
    event: String,
    name: String,
    run_id: String,
    tags: Vec<String>,
    data: Json,
}

impl<'a> CallbackEvents<'a> {
    pub fn new(run: StreamedRun<'a>) -> Self {
        Self { run, has_begun: false, tasks: HashMap::new(), tools: HashMap::new(), replies: HashSet::new() }
    }

    pub fn add(&mut self, output: &mut Output<'_>, event: &Event) {
        self.begin(output);
        if let Some(snapshot) = &event.state {
            for (task, input) in starting_tasks(snapshot).filter(|(task, _)| !task.node.starts_with("__")) {
                if self.tasks.insert(task.key, input.clone()).is_none() {
                    let source = self.task(event, event.step + 1, &task.node, task.key);
                    source.send(output, "on_chain_start", [("input", input)]);
                }
            }
            return;
        }
        if matches!(event.kind, EventKind::Custom | EventKind::Log | EventKind::Interrupt)
            || event.node.starts_with("__")
        {
            return;
        }
        // No checkpoint lists a child task, and an early task is listed only once it is under way.
        if let Entry::Vacant(entry) = self.tasks.entry(event.task) {
            entry.insert(Json::null());
            self.task(event, event.step, &event.node, event.task).send(output, "on_chain_start", []);
        }
        match (event.kind, event.detail.as_deref(), &event.chunk) {
            (EventKind::Update, ..) => self.end_task(output, event),
            (_, Some(EventDetail::Tool(tool)), _) => self.add_tool(output, event, tool),
            (EventKind::Library, _, Some(report)) => {
                let Ok(LibraryEvent { event: kind, name, run_id, tags, data }) = report.message.to() else { return };
                Runnable { tags, ..self.call(event, name, run_id) }.send_data(output, &kind, &data);
            }
            (EventKind::Token | EventKind::Reply, _, None) => self.add_reply_piece(output, event),
            _ => {}
        }
    }

    pub fn finish(&mut self, output: &mut Output<'_>, state: &ThreadState) {
        self.begin(output);
        if state.error.is_none() {
            self.graph().send(output, "on_chain_end", [("output", values_out(&state.state.output()))]);
        }
    }

    fn begin(&mut self, output: &mut Output<'_>) {
        if !std::mem::replace(&mut self.has_begun, true) {
            let input = self.run.request.input.clone().unwrap_or_else(Json::null);
            self.graph().send(output, "on_chain_start", [("input", input)]);
        }
    }

    fn end_task(&mut self, output: &mut Output<'_>, event: &Event) {
        let input = self.tasks.remove(&event.task).unwrap_or_else(Json::null);
        let delta = delta_out(self.run.graph_of(event), &event.data);
        let source = self.task(event, event.step, &event.node, event.task);
        source.send(output, "on_chain_stream", [("chunk", delta.clone())]);
        source.send(output, "on_chain_end", [("output", delta), ("input", input)]);
    }

    fn add_tool(&mut self, output: &mut Output<'_>, event: &Event, tool: &ToolEvent) {
        let source = self.call(event, tool.name.clone(), format!("{}-{}", event.task, tool.call_id));
        let value = shown_value(tool);
        let mut input = || self.tools.remove(&source.run_id).unwrap_or_else(Json::null);
        match tool.stage {
            ToolStage::Started => {
                self.tools.insert(source.run_id.clone(), value.clone());
                source.send(output, "on_tool_start", [("input", value)]);
            }
            ToolStage::Output => {}
            ToolStage::Ended => source.send(output, "on_tool_end", [("output", value), ("input", input())]),
            ToolStage::Failed => {
                let data = [("error", value), ("input", input()), ("tool_call_id", Json::of(&tool.call_id))];
                source.send(output, "on_tool_error", data);
            }
        }
    }

    fn add_reply_piece(&mut self, output: &mut Output<'_>, event: &Event) {
        let id = event.task.reply_id(&self.run.run.id, event.reply);
        let mut source = self.call(event, "chat".to_owned(), id.clone());
        if self.replies.insert(id.clone()) {
            source.send(output, "on_chat_model_start", []);
        }
        let Some(EventDetail::ReplyEnded(whole)) = event.detail.as_deref() else {
            return source.send(output, "on_chat_model_stream", [("chunk", chunk(&id, event))]);
        };
        self.replies.remove(&id);
        // Clients that count tokens look here for the model that used them.
        if let Some(name) = whole.as_ref().and_then(|whole| whole.get("model_name")) {
            source.metadata = merged(&source.metadata, &Json::of(&IndexMap::from([("ls_model_name", name)])));
        }
        source.send(output, "on_chat_model_stream", [("chunk", chunk(&id, event))]);
        let named = json!({"role": "assistant", "id": id}).into();
        let whole = merged(whole.as_ref().unwrap_or(&named), &named);
        source.send(output, "on_chat_model_end", [("output", message_out(&whole))]);
    }

    fn graph(&self) -> Runnable {
        let (name, run_id) = (self.run.run.graph.to_string(), self.run.run.id.to_string());
        Runnable { name, run_id, tags: Vec::new(), metadata: self.run.metadata(None), parent_ids: Vec::new() }
    }

    /// A task of the graph that `event` is from.
    fn task(&self, event: &Event, step: u64, node: &osier::graph::Name, key: TaskKey) -> Runnable {
        let namespace = namespace(event.path.iter().zip(&event.within).chain([(node, &key)]));
        Runnable {
            name: node.to_string(),
            run_id: key.to_string(),
            tags: vec![format!("graph:step:{step}")],
            metadata: self.run.metadata(Some(TaskMetadata::new(step, node, &namespace))),
            parent_ids: self.ids(&event.within),
        }
    }

    /// Something that the event's task has called.
    fn call(&self, event: &Event, name: String, run_id: String) -> Runnable {
        let parent_ids = self.ids(event.within.iter().chain([&event.task]));
        Runnable { name, run_id, tags: Vec::new(), metadata: self.run.metadata_of(event), parent_ids }
    }

    /// The run's id, and then those of `tasks`.
    fn ids<'t>(&self, tasks: impl IntoIterator<Item = &'t TaskKey>) -> Vec<String> {
        [self.run.run.id.to_string()].into_iter().chain(tasks.into_iter().map(TaskKey::to_string)).collect()
    }
}

impl Runnable {
    fn send<const N: usize>(&self, output: &mut Output<'_>, event: &str, data: [(&str, Json); N]) {
        self.send_data(output, event, &Json::of(&IndexMap::from(data)));
    }

    fn send_data(&self, output: &mut Output<'_>, event: &str, data: &Json) {
        output.add(StreamMode::Events, "", || Json::of(&CallbackEvent { event, data, source: self }));
    }
}
