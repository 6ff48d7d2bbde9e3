//! A graph as a tool: its name and its schemas.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, stream};
use osier::Runtime;
use osier::graph::state::Reducer;
use osier::graph::{Digest, Graph, Key};
use parking_lot::Mutex;
use rmcp::model::{JsonObject, Tool};
use serde_json::{Value, json};

use super::ModelAnswers;
use crate::app::App;

pub const THREAD_ID: &str = "thread_id";
pub const RESUME: &str = "resume";
pub const ANSWERS: &str = "answers";
pub const QUESTIONS: &str = "questions";

const MAX_NAME_BYTES: usize = 128;
/// Graphs are polled, since a cluster's server also takes up swaps that were made through another.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Tools {
    app: Arc<App>,
    model_answers: ModelAnswers,
    latest: Arc<Mutex<Arc<ToolList>>>,
}

/// One tool for each served graph, in the same order.
#[derive(Default)]
pub struct ToolList {
    pub tools: Vec<Tool>,
    digests: Vec<Digest>,
}

impl Tools {
    pub fn new(app: Arc<App>, model_answers: ModelAnswers) -> Self {
        Self { app, model_answers, latest: Arc::default() }
    }

    pub fn list(&self) -> Arc<ToolList> {
        self.list_of(&self.app.graphs())
    }

    pub fn find(&self, name: &str) -> Option<(Tool, Runtime)> {
        let mut graphs = self.app.graphs();
        let list = self.list_of(&graphs);
        let index = list.tools.iter().position(|tool| tool.name == name)?;
        Some((list.tools[index].clone(), graphs.swap_remove(index)))
    }

    /// An item each time that the list changes, until the server stops.
    pub fn changes(&self) -> impl Stream<Item = ()> + Send + Sync + use<> {
        stream::unfold((self.clone(), self.list()), |(tools, seen)| async move {
            loop {
                tools.app.closing.run_until_cancelled(tokio::time::sleep(POLL_INTERVAL)).await?;
                let latest = tools.list();
                if !Arc::ptr_eq(&latest, &seen) && latest.tools != seen.tools {
                    return Some(((), (tools, latest)));
                }
            }
        })
    }

    fn list_of(&self, runtimes: &[Runtime]) -> Arc<ToolList> {
        let graphs = || runtimes.iter().map(Runtime::graph);
        let digests = Vec::from_iter(graphs().map(|graph| graph.digest));
        let mut latest = self.latest.lock();
        if latest.digests != digests {
            let names = tool_names(&Vec::from_iter(graphs().map(|graph| &*graph.name)));
            let tools = graphs().zip(names).map(|(graph, name)| tool(name, graph, self.model_answers)).collect();
            *latest = Arc::new(ToolList { tools, digests });
        }
        latest.clone()
    }
}

/// The name of one of Osier's own fields, with as many `_` in front as keep it apart from the graph's keys.
pub fn own_field(graph: &Graph, name: &str) -> String {
    let mut name = name.to_owned();
    while graph.keys.contains_key(&*name) {
        name.insert(0, '_');
    }
    name
}

/// Valid and distinct names. They are made as LangGraph's server makes them, and one that is valid already is kept.
fn tool_names(graphs: &[&str]) -> Vec<String> {
    let mut taken: HashSet<_> = graphs.iter().map(|name| (*name).to_owned()).collect();
    let mut names = Vec::new();
    for graph in graphs {
        let mut valid = Vec::from_iter(graph.split_whitespace()).join("_");
        valid.retain(|character| character.is_ascii_alphanumeric() || "_-.".contains(character));
        valid.truncate(MAX_NAME_BYTES);
        if valid.is_empty() {
            valid = "graph".to_owned();
        }
        let mut name = valid.clone();
        let mut number = 1;
        while name != *graph && !taken.insert(name.clone()) {
            number += 1;
            let suffix = format!("_{number}");
            name = format!("{valid:.*}{suffix}", MAX_NAME_BYTES - suffix.len());
        }
        names.push(name);
    }
    names
}

fn tool(name: String, graph: &Graph, model_answers: ModelAnswers) -> Tool {
    let description = graph.description.clone().unwrap_or_else(|| format!("Runs the graph {}.", graph.name));
    Tool::new(name, description, input_schema(graph, model_answers))
        .with_title(&graph.name)
        .with_raw_output_schema(Arc::new(output_schema(graph)))
}

/// No key is required, since a call that resumes a thread has none.
fn input_schema(graph: &Graph, model_answers: ModelAnswers) -> JsonObject {
    let mut properties = JsonObject::new();
    for name in graph.key_names(&graph.input) {
        properties.insert(name.to_string(), key_schema(name, &graph.keys[name], "The user's message."));
    }
    let mut add = |name, kind: &str, description: &str| {
        properties.insert(own_field(graph, name), json!({"type": kind, "description": description}));
    };
    add(THREAD_ID, "string", "From an earlier result, to go on in that thread. Leave it out to start a new one.");
    add(RESUME, "boolean", "True to go on from where that thread paused or failed, in place of giving new input.");
    if model_answers != ModelAnswers::None {
        add(ANSWERS, "object", "Answers to the questions that the thread paused on, by their ids.");
    }
    object_schema(properties)
}

fn output_schema(graph: &Graph) -> JsonObject {
    let mut properties = JsonObject::new();
    for name in graph.key_names(&graph.output) {
        properties.insert(name.to_string(), key_schema(name, &graph.keys[name], "The assistant's reply."));
    }
    let questions = json!({
        "type": "array", "items": {"type": "object"}, "description": "What the thread waits for, if it has paused.",
    });
    properties.insert(own_field(graph, THREAD_ID), json!({"type": "string"}));
    properties.insert(own_field(graph, QUESTIONS), questions);
    let mut schema = object_schema(properties);
    schema.insert("required".to_owned(), json!([own_field(graph, THREAD_ID)]));
    schema
}

fn object_schema(properties: JsonObject) -> JsonObject {
    JsonObject::from_iter([("type".to_owned(), "object".into()), ("properties".to_owned(), properties.into())])
}

/// A conversation goes in and out as one text, which `message` describes.
fn key_schema(name: &str, key: &Key, message: &str) -> Value {
    let stated = key.schema.as_ref().and_then(|schema| schema.json.as_object());
    match (key.reducer, stated) {
        (Reducer::Messages, _) => {
            let description = stated.and_then(|schema| schema.get("description")?.as_str());
            json!({"type": "string", "description": description.unwrap_or(message)})
        }
        (_, Some(stated)) => {
            let mut schema = Value::from(stated.clone());
            let segment = name.replace('~', "~0").replace('/', "~1");
            let segment = percent_encoding::utf8_percent_encode(&segment, percent_encoding::NON_ALPHANUMERIC);
            move_references(&mut schema, &format!("#/properties/{segment}"));
            schema
        }
        // Some model APIs refuse a list that has no `items`.
        (Reducer::Append | Reducer::Union, None) => json!({"type": "array", "items": {}}),
        (Reducer::Merge, None) => json!({"type": "object"}),
        (Reducer::Sum | Reducer::Min | Reducer::Max, None) => json!({"type": "number"}),
        (Reducer::Replace | Reducer::Custom, None) => json!({}),
    }
}

/// Keeps a schema's references to its own parts true once it stands at `root`.
fn move_references(schema: &mut Value, root: &str) {
    match schema {
        // References below an `$id` are relative to that.
        Value::Object(fields) if !fields.get("$id").is_some_and(Value::is_string) => {
            for (name, value) in fields {
                match value.as_str().and_then(|target| target.strip_prefix('#')) {
                    Some(path) if name == "$ref" && (path.is_empty() || path.starts_with('/')) => {
                        *value = format!("{root}{path}").into();
                    }
                    _ => move_references(value, root),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| move_references(item, root)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_valid_and_distinct() {
        let long = "x".repeat(200);
        let longer = format!("{long}y");
        let names = tool_names(&[" my  agent ", "my_agent", "a/b.c-d", "日本語", "中文", &long, &longer]);
        assert_eq!(names[..5], ["my_agent_2", "my_agent", "ab.c-d", "graph", "graph_2"]);
        assert_eq!(names[5..], [long[..128].to_owned(), format!("{}_2", &long[..126])]);
    }
}
