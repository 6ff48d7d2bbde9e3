//! Converting between Osier's messages and LangChain's, which clients send and expect.

use indexmap::IndexMap;
use osier::graph::Graph;
use osier::graph::message::{FunctionCall, Message, MessageRole, written_messages};
use osier::{Json, Values};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::reply_fields;

const OVERWRITE: &str = "__overwrite__";

/// A state's values, or `{}`. Messages are converted one at a time as they are written, so the state is not copied.
#[derive(Default)]
pub struct WireValues<'a>(pub Option<&'a Values>);

struct WireMessages(Vec<Json>);

#[derive(Serialize)]
pub struct LangChainCall {
    name: Option<Json>,
    args: Json,
    id: Option<Json>,
    #[serde(rename = "type")]
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'static str>,
}

impl LangChainCall {
    pub fn new(id: Option<Json>, name: Option<Json>, args: Json) -> Self {
        Self { name, args, id, kind: "tool_call", error: None }
    }

    pub fn invalid(id: Option<Json>, name: Option<Json>, arguments: &str) -> Self {
        let error = Some("the arguments are not a JSON object");
        Self { name, args: Json::of(arguments), id, kind: "invalid_tool_call", error }
    }
}

impl Serialize for WireValues<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if let Some(values) = self.0 {
            for (key, cell) in values.cells() {
                if values.graph().holds_messages(key) {
                    let messages = values.tail(key, usize::MAX).unwrap_or_else(|| vec![cell.json()]);
                    map.serialize_entry(key, &WireMessages(messages))?;
                } else if values.graph().from.is_some() {
                    map.serialize_entry(key, &values.get(key))?;
                } else {
                    map.serialize_entry(key, cell)?;
                }
            }
        }
        map.end()
    }
}

impl Serialize for WireMessages {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(message_out))
    }
}

pub fn values_out(values: &Values) -> Json {
    Json::of(&WireValues(Some(values)))
}

/// One key of [`values_out`].
pub fn value_out(values: &Values, key: &str) -> Option<Json> {
    let value = values.get(key)?;
    Some(if values.graph().holds_messages(key) { Json::of(&WireMessages(value.listed())) } else { value })
}

pub fn delta_out(graph: &Graph, delta: &Json) -> Json {
    convert_delta(graph, delta, message_out)
}

pub fn delta_in(graph: &Graph, delta: &Json) -> Json {
    convert_delta(graph, delta, message_in)
}

fn convert_delta(graph: &Graph, delta: &Json, convert: fn(&Json) -> Json) -> Json {
    let Some(mut entries) = delta.entries() else { return delta.clone() };
    for (key, write) in &mut entries {
        if graph.holds_messages(key) {
            *write = convert_write(write, convert);
        }
    }
    Json::of(&entries)
}

fn convert_write(write: &Json, convert: fn(&Json) -> Json) -> Json {
    match write.get(OVERWRITE) {
        Some(all) => Json::of(&IndexMap::from([(OVERWRITE, convert_write(&all, convert))])),
        None => Json::of(&Vec::from_iter(written_messages(write).iter().map(convert))),
    }
}

pub fn message_out(stored: &Json) -> Json {
    let Some(mut message) = Message::parse(stored) else { return stored.clone() };
    let Some(role) = message.role() else { return stored.clone() };
    let kind = match role {
        MessageRole::User => "human",
        MessageRole::Assistant => "ai",
        MessageRole::System | MessageRole::Developer => "system",
        MessageRole::Tool => "tool",
        MessageRole::Other(_) => "chat",
    };
    // The role is kept if LangChain's `type` does not imply it.
    if !matches!(role, MessageRole::Developer | MessageRole::Other(_)) {
        message.fields.shift_remove("role");
    }
    message.set("type", kind);
    let content = message.sendable_content().unwrap_or_else(|| Json::of(""));
    message.fields.insert("content".to_owned(), content);
    for name in ["additional_kwargs", "response_metadata"] {
        message.fields.entry(name.to_owned()).or_insert_with(Json::empty_object);
    }
    message.fields.entry("name".to_owned()).or_insert_with(Json::null);
    match role {
        MessageRole::Assistant => {
            let (valid, invalid): (Vec<_>, Vec<_>) =
                message.tool_calls().iter().map(call_out).partition(|call| call.get("error").is_none());
            message.set("tool_calls", &valid);
            message.set("invalid_tool_calls", &invalid);
            reply_fields::nest(&mut message);
        }
        MessageRole::Tool if !message.fields.contains_key("status") => message.set("status", "success"),
        _ => {}
    }
    message.to_json()
}

fn call_out(stored: &Json) -> Json {
    let Some(call) = FunctionCall::parse(stored) else { return stored.clone() };
    let parsed = call.parsed_arguments();
    let FunctionCall { id, name, arguments } = call;
    Json::of(&match parsed {
        Some(args) => LangChainCall::new(id, name, args),
        None => LangChainCall::invalid(id, name, &arguments),
    })
}

/// What is not a message is left as it is, for the reducer to take as a removal or to refuse.
fn message_in(sent: &Json) -> Json {
    let Some(mut message) = parse_any_form(sent) else { return sent.clone() };
    if message.role().is_none() {
        return message.to_json();
    }
    let mut calls = message.tool_calls();
    if let Some(invalid) = message.fields.shift_remove("invalid_tool_calls") {
        calls.extend(invalid.items().unwrap_or_default());
        message.set("tool_calls", &calls);
    }
    message.normalize();
    reply_fields::lift(&mut message);
    message.fields.retain(|name, value| name == "content" || !matches!(value.text(), "null" | "{}" | "[]"));
    message.to_json()
}

/// Takes each form that LangChain does: a user's text, `[role, content]`, an object, or a serialised class.
fn parse_any_form(sent: &Json) -> Option<Message> {
    let message = Message::parse(sent).or_else(|| Message::from_shorthand(sent))?;
    let Some(fields) = message.fields.get("kwargs").filter(|_| message.fields.contains_key("lc")) else {
        return Some(message);
    };
    let class = message.fields.get("id").and_then(|path| path.items()?.pop()?.string()).unwrap_or_default();
    let mut message = Message::parse(fields)?;
    message.set("type", &class.split("Message").next().map(str::to_lowercase));
    Some(message)
}
