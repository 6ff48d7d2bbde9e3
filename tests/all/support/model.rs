//! A scripted OpenAI-compatible endpoint.

use std::collections::VecDeque;
use std::sync::Mutex;

use super::{Project, Reply, Request, Server, Value, json};

pub const PATH: &str = "/v1/chat/completions";
pub const KEY: &str = "sk-willow/7f3a+9c41e0";

/// The end of a graph file, which [`Project::with_model`] fills in.
pub const MODELS: &str = r#"
    [models.default]
    url = "${MODEL_URL}"
    model = "${MODEL_NAME}"
    key = "${MODEL_KEY}""#;

impl Project {
    pub fn with_model(self, model: &Server) -> Self {
        let url = format!("{}/v1", model.url());
        self.with_env("MODEL_URL", &url).with_env("MODEL_NAME", "scripted").with_env("MODEL_KEY", KEY)
    }
}

/// Gives these replies in turn, and refuses any request past them.
pub fn scripted(replies: impl IntoIterator<Item = Reply>) -> Server {
    let replies = Mutex::new(VecDeque::from_iter(replies));
    Server::new(move |_| replies.lock().unwrap().pop_front().unwrap_or(Reply::status(400, "the script has ended")))
}

/// A whole answer, a word at a time.
pub fn says(content: &str) -> Reply {
    answer(words(content))
}

/// The start of an answer, with no end.
pub fn begins(content: &str) -> Reply {
    stream(words(content).map(chunk))
}

/// Calls tools, each given as a name and its arguments' text. Their ids are `call-0` and on.
///
/// The arguments come a character at a time, with those of all calls interleaved.
pub fn calls(tools: &[(&str, &str)]) -> Reply {
    let mut pieces = Vec::new();
    for (index, (name, arguments)) in tools.iter().enumerate() {
        let id = format!("call-{index}");
        pieces.push((0, json!({"index": index, "id": id, "type": "function", "function": {"name": name}})));
        pieces.extend((1..).zip(arguments.chars().map(|it| json!({"index": index, "function": {"arguments": it}}))));
    }
    pieces.sort_by_key(|(place, _)| *place);
    answer(pieces.into_iter().map(|(_, piece)| json!({"tool_calls": [piece]})))
}

/// One piece of an answer, which then ends for `finish_reason`.
pub fn ends(finish_reason: &str, delta: Value) -> Reply {
    let event = json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]});
    stream([event.to_string(), "[DONE]".to_owned()].into_iter())
}

/// An input with one message.
pub fn user(content: &str) -> Value {
    json!({"messages": {"role": "user", "content": content}})
}

/// The messages that a request sent.
pub fn sent(request: &Request) -> Value {
    request.json()["messages"].take()
}

fn words(content: &str) -> impl Iterator<Item = Value> {
    content.split_inclusive(' ').map(|word| json!({ "content": word }))
}

fn chunk(delta: Value) -> String {
    json!({"choices": [{"index": 0, "delta": delta}]}).to_string()
}

/// Every answer counts as 3 tokens in and 5 out.
fn answer(deltas: impl Iterator<Item = Value>) -> Reply {
    let finish = json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]});
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 5}});
    stream(deltas.map(chunk).chain([finish.to_string(), usage.to_string(), "[DONE]".to_owned()]))
}

fn stream(events: impl Iterator<Item = String>) -> Reply {
    let body: String = events.map(|event| format!("data: {event}\n\n")).collect();
    Reply::ok(body).header("content-type", "text/event-stream")
}
