//! Messages, which are stored as chat APIs have them and go over the wire as LangChain has them.

use indexmap::IndexMap;
use osier::graph::state::Reducer;
use osier::graph::{Graph, JsonType};
use osier::{Json, Values};

use super::{NOTHING, object};

const OVERWRITE: &str = "__overwrite__";
/// Each role, with LangChain's type for it.
const TYPES: [(&str, &str); 5] =
    [("user", "human"), ("assistant", "ai"), ("system", "system"), ("tool", "tool"), ("developer", "system")];

pub fn holds_messages(graph: &Graph, key: &str) -> bool {
    graph.keys.get(key).is_some_and(|key| key.reducer == Reducer::Messages)
}

pub fn values_out(values: &Values) -> Json {
    convert(values.graph(), values.iter(), message_out)
}

pub fn delta_out(graph: &Graph, delta: &Json) -> Json {
    delta.entries().map_or_else(|| delta.clone(), |entries| convert(graph, entries, message_out))
}

pub fn delta_in(graph: &Graph, delta: &Json) -> Json {
    delta.entries().map_or_else(|| delta.clone(), |entries| convert(graph, entries, message_in))
}

fn convert<K: AsRef<str> + serde::Serialize + Eq + std::hash::Hash>(
    graph: &Graph,
    entries: impl IntoIterator<Item = (K, Json)>,
    message: fn(&Json) -> Json,
) -> Json {
    let entry = |(key, value): (K, Json)| {
        let value = if holds_messages(graph, key.as_ref()) { write(&value, message) } else { value };
        (key, value)
    };
    Json::of(&entries.into_iter().map(entry).collect::<IndexMap<_, _>>())
}

fn write(value: &Json, message: fn(&Json) -> Json) -> Json {
    match (value.get(OVERWRITE), value.items()) {
        (Some(all), _) => object! {"__overwrite__": write(&all, message)},
        (None, Some(items)) => Json::of(&Vec::from_iter(items.iter().map(message))),
        (None, None) => Json::of(&[message(value)]),
    }
}

fn message_out(message: &Json) -> Json {
    let Some(mut fields) = message.entries() else { return message.clone() };
    let Some(role) = fields.get("role").and_then(Json::string) else { return message.clone() };
    let kind = TYPES.iter().find(|(known, _)| *known == role).map_or("chat", |(_, kind)| kind);
    if !matches!(&*role, "developer") && kind != "chat" {
        fields.shift_remove("role");
    }
    let content = match fields.get("content").filter(|content| !content.is_null()) {
        Some(content) if matches!(content.kind(), JsonType::String | JsonType::List) => content.clone(),
        data => Json::of(data.map_or("", Json::text)),
    };
    fields.extend([("type".to_owned(), Json::of(kind)), ("content".to_owned(), content)]);
    for name in ["additional_kwargs", "response_metadata"] {
        fields.entry(name.to_owned()).or_insert_with(Json::empty_object);
    }
    fields.entry("name".to_owned()).or_insert_with(Json::null);
    if kind == "ai" {
        let calls = fields.get("tool_calls").and_then(Json::items).unwrap_or_default();
        let (valid, invalid): (Vec<_>, Vec<_>) =
            calls.iter().map(call_out).partition(|call| call.get("error").is_none());
        fields.insert("tool_calls".to_owned(), Json::of(&valid));
        fields.insert("invalid_tool_calls".to_owned(), Json::of(&invalid));
    } else if kind == "tool" {
        fields.entry("status".to_owned()).or_insert_with(|| Json::of("success"));
    }
    Json::of(&fields)
}

fn call_out(call: &Json) -> Json {
    let Some(function) = call.get("function") else { return call.clone() };
    let (id, name) = (call.get("id"), function.get("name"));
    let text = function.get("arguments").map_or("{}".to_owned(), |it| it.string().unwrap_or_else(|| it.to_string()));
    match Json::parse(&text).ok().filter(|args| args.kind() == JsonType::Object) {
        Some(args) => object! {"name": name, "args": args, "id": id, "type": "tool_call"},
        None => object! {
            "name": name, "args": text, "id": id, "type": "invalid_tool_call", "error": "the arguments are not a JSON object",
        },
    }
}

/// Takes each form that LangChain does: an object, a serialised class, `[role, content]`, or a user's text.
fn message_in(message: &Json) -> Json {
    let message = match (message.kind(), message.items().as_deref(), message.get("lc").and(message.get("kwargs"))) {
        (JsonType::String, ..) => object! {"role": "user", "content": message},
        (_, Some([role, content]), _) => object! {"role": role, "content": content},
        (_, _, Some(fields)) => {
            let class = message.get("id").and_then(|id| id.items()?.pop()?.string()).unwrap_or_default();
            super::merged(&fields, &object! {"type": class.split("Message").next().map(str::to_lowercase)})
        }
        _ => message.clone(),
    };
    let Some(mut fields) = message.entries() else { return message };
    let given = ["role", "type"].iter().find_map(|name| fields.get(*name)?.string());
    let Some(given) = given.filter(|given| given != "remove") else { return message };
    let role = TYPES.iter().find(|(_, kind)| *kind == given).map_or(&*given, |(role, _)| role);
    let calls = ["tool_calls", "invalid_tool_calls"].iter().filter_map(|name| fields.shift_remove(*name)?.items());
    let calls: Vec<_> = calls.flatten().map(call_in).collect();
    fields.insert("tool_calls".to_owned(), Json::of(&calls));
    fields.retain(|name, value| name == "content" || !(name == "type" || matches!(value.text(), "null" | "{}" | "[]")));
    fields.insert("role".to_owned(), Json::of(role));
    Json::of(&fields)
}

fn call_in(call: Json) -> Json {
    let Some(args) = call.get("args") else { return call };
    let function = object! {"name": call.get("name"), "arguments": args.string().unwrap_or_else(|| args.to_string())};
    object! {"id": call.get("id"), "type": "function", "function": function}
}

/// A piece of a reply. The last has no text, and has the tool calls of the `whole` message.
pub fn chunk(id: &str, content: &Json, whole: Option<&Json>) -> Json {
    let calls = whole.and_then(|whole| whole.get("tool_calls")?.items()).unwrap_or_default();
    let piece = |(index, call): (usize, &Json)| {
        let args = call.get("args").map(|args| args.to_string());
        object! {"name": call.get("name"), "args": args, "id": call.get("id"), "index": index, "type": "tool_call_chunk"}
    };
    object! {
        "type": "AIMessageChunk", "id": id, "content": content, "name": (),
        "additional_kwargs": Json::empty_object(), "response_metadata": Json::empty_object(),
        "tool_call_chunks": Vec::from_iter(calls.iter().enumerate().map(piece)),
        "tool_calls": calls, "invalid_tool_calls": NOTHING, "chunk_position": whole.map(|_| "last"),
    }
}
