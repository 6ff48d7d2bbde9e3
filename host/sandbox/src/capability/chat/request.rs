//! Turns what a node asks of a model into a chat completion body. Values that need no change pass as text.

use indexmap::IndexMap;
use osier_graph::{Json, JsonType};

use super::stored::{self, Tail};
use crate::capability::bad_request;
use crate::task::ReadError;

pub type Object = IndexMap<String, Json>;

/// What state and LangChain add to a message, and endpoints reject.
const BOOKKEEPING: [&str; 8] = [
    "id",
    "type",
    "additional_kwargs",
    "response_metadata",
    "usage_metadata",
    "invalid_tool_calls",
    "artifact",
    "status",
];

/// The body, whose `model` is still the graph's name for it.
pub fn body(request: &Json, tail: Tail<'_>) -> Result<Object, ReadError> {
    let mut body = request.entries().ok_or_else(|| bad("expected an object with `messages`"))?;
    body.retain(|name, value| !value.is_null() && name != "stream" && name != "stream_options");
    let given = body.get("messages").and_then(Json::items).filter(|messages| !messages.is_empty());
    let given = given.ok_or_else(|| bad("`messages` is a list of one or more messages"))?;
    body.insert("messages".into(), Json::of(&messages(&given, tail)?));
    if let Some(tools) = body.shift_remove("tools") {
        let tools: Vec<Json> = tools.items().ok_or_else(|| bad("`tools` is a list"))?.into_iter().map(tool).collect();
        if !tools.is_empty() {
            body.insert("tools".into(), Json::of(&tools));
        }
    }
    if let Some(schema) = body.shift_remove("schema") {
        let format = tagged("json_schema", &object([("name", Json::of("reply")), ("schema", schema)]));
        body.insert("response_format".into(), Json::of(&format));
    }
    if body.get("n").is_some_and(|n| n.text() != "1") {
        return Err(bad("`n` must be 1, since the reply is one message"));
    }
    Ok(body)
}

/// Whether the body asks for a reply in JSON.
pub fn wants_json(body: &Object) -> bool {
    let format = body.get("response_format").and_then(|format| format.get("type")?.string());
    matches!(format.as_deref(), Some("json_schema" | "json_object"))
}

pub fn bad(why: &str) -> ReadError {
    ReadError::Failed(bad_request("chat", why))
}

fn not_a_message(given: &Json) -> ReadError {
    bad(&format!("a message is an object with a `role`, unlike {}", given.preview(80)))
}

fn messages(given: &[Json], tail: Tail<'_>) -> Result<Vec<Object>, ReadError> {
    // Used once, so that a short request cannot make the host copy a long conversation many times.
    let (mut messages, mut tail) = (Vec::new(), Some(tail));
    for item in given {
        let item = item.entries().ok_or_else(|| not_a_message(item))?;
        if stored::is_reference(&item) {
            let tail = tail.take().ok_or_else(|| bad("only one of the `messages` may be `stored`"))?;
            messages.extend(stored::messages(&item, tail)?);
        } else {
            messages.push(message(item)?);
        }
    }
    Ok(messages)
}

pub fn message(mut message: Object) -> Result<Object, ReadError> {
    let role = ["role", "type"].iter().find_map(|name| message.get(*name)?.string());
    let role = role.ok_or_else(|| not_a_message(&Json::of(&message)))?;
    let role = match role.as_str() {
        "human" => "user",
        "ai" => "assistant",
        role => role,
    };
    message.retain(|name, value| !BOOKKEEPING.contains(&name.as_str()) && (name == "content" || !value.is_null()));
    message.insert("role".into(), Json::of(role));
    // A tool's result is often plain data, and endpoints take only text or a list of parts.
    let is_data =
        |content: &&mut Json| matches!(content.kind(), JsonType::Object | JsonType::Number | JsonType::Boolean);
    if let Some(content) = message.get_mut("content").filter(is_data) {
        *content = Json::of(content.text());
    }
    let calls = message.shift_remove("tool_calls").and_then(|calls| calls.items()).unwrap_or_default();
    if !calls.is_empty() {
        message.insert("tool_calls".into(), Json::of(&calls.into_iter().map(tool_call).collect::<Vec<_>>()));
    }
    Ok(message)
}

/// Accepts LangChain's `{id, name, args}`.
fn tool_call(call: Json) -> Json {
    let Some(args) = call.get("args") else { return call };
    let (Some(id), Some(name)) = (call.get("id"), call.get("name")) else { return call };
    let mut call = tagged("function", &object([("name", name), ("arguments", Json::of(args.text()))]));
    call.insert("id".into(), id);
    Json::of(&call)
}

/// Accepts a bare `{name, description, parameters}`.
fn tool(tool: Json) -> Json {
    if tool.get("type").is_some() { tool } else { Json::of(&tagged("function", &tool)) }
}

fn tagged(kind: &str, value: &Json) -> Object {
    Object::from([("type".into(), Json::of(kind)), (kind.into(), value.clone())])
}

fn object<const N: usize>(entries: [(&str, Json); N]) -> Json {
    Json::of(&IndexMap::from(entries))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn stored_and_langchain_messages_become_what_endpoints_take() {
        let request = json!({
            "messages": [
                {"id": "m1", "type": "human", "content": "hi", "additional_kwargs": {}, "name": null},
                {"type": "ai", "content": null, "tool_calls": [{"id": "c", "name": "f", "args": {"x": 1}}]},
                {"role": "tool", "tool_call_id": "c", "content": {"y": 2}, "tool_calls": []},
            ],
            "tools": [{"name": "f"}],
            "schema": {"type": "object"},
            "stream": false,
        });
        let call = json!({"id": "c", "type": "function", "function": {"name": "f", "arguments": r#"{"x":1}"#}});
        let expected = json!({
            "messages": [
                {"role": "user", "content": "hi"},
                {"role": "assistant", "content": null, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "c", "content": r#"{"y":2}"#},
            ],
            "tools": [{"type": "function", "function": {"name": "f"}}],
            "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": {"type": "object"}}},
        });
        let body = body(&request.into(), &|_, _| Err(ReadError::Blocked)).unwrap();
        assert!(wants_json(&body));
        assert_eq!(Json::of(&body).to::<Value>().unwrap(), expected);
    }
}
