//! Turns what a node asks of a model into a chat completion body. Values that need no change pass as text.

use osier_graph::Json;
use osier_sandbox::ReadError;

use super::message::{JsonObject, invalid, not_a_message, object, tagged, to_endpoint_form};
use super::stored::{self, ReadTail};

/// The body, whose `model` is still the graph's name for it.
pub fn body(request: &Json, tail: ReadTail<'_>) -> Result<JsonObject, ReadError> {
    let mut body = request.entries().ok_or_else(|| invalid("expected an object with `messages`"))?;
    body.retain(|name, value| !value.is_null() && name != "stream" && name != "stream_options");
    let given = body.get("messages").and_then(Json::items).filter(|messages| !messages.is_empty());
    let given = given.ok_or_else(|| invalid("`messages` is a list of one or more messages"))?;
    body.insert("messages".into(), Json::of(&messages(&given, tail)?));
    if let Some(tools) = body.shift_remove("tools") {
        let tools: Vec<Json> =
            tools.items().ok_or_else(|| invalid("`tools` is a list"))?.into_iter().map(tool).collect();
        if !tools.is_empty() {
            body.insert("tools".into(), Json::of(&tools));
        }
    }
    if let Some(schema) = body.shift_remove("schema") {
        let format = tagged("json_schema", &object([("name", Json::of("reply")), ("schema", schema)]));
        body.insert("response_format".into(), Json::of(&format));
    }
    if body.get("n").is_some_and(|n| n.text() != "1") {
        return Err(invalid("`n` must be 1, since the reply is one message"));
    }
    Ok(body)
}

/// What a body asks the reply's content to be.
pub enum ReplyFormat {
    Text,
    Json,
    Schema(Json),
}

impl ReplyFormat {
    pub fn of(body: &JsonObject) -> Self {
        let Some(format) = body.get("response_format") else { return Self::Text };
        match format.get("type").and_then(|kind| kind.string()).as_deref() {
            Some("json_schema") => {
                format.get("json_schema").and_then(|it| it.get("schema")).map_or(Self::Json, Self::Schema)
            }
            Some("json_object") => Self::Json,
            _ => Self::Text,
        }
    }
}

fn messages(given: &[Json], tail: ReadTail<'_>) -> Result<Vec<JsonObject>, ReadError> {
    let mut messages = Vec::new();
    // `tail` is used at most once, so that a short request cannot make the host copy a long conversation many times.
    let mut tail = Some(tail);
    for item in given {
        let item = item.entries().ok_or_else(|| not_a_message(item))?;
        if stored::is_reference(&item) {
            let tail = tail.take().ok_or_else(|| invalid("only one of the `messages` may be `stored`"))?;
            messages.extend(stored::messages(&item, tail)?);
        } else {
            messages.push(to_endpoint_form(item)?);
        }
    }
    Ok(messages)
}

/// Accepts a bare `{name, description, parameters}`.
fn tool(tool: Json) -> Json {
    if tool.get("type").is_some() { tool } else { Json::of(&tagged("function", &tool)) }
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
                {"role": "assistant", "content": "so", "finish_reason": "length"},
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
                {"role": "assistant", "content": "so"},
                {"role": "tool", "tool_call_id": "c", "content": r#"{"y":2}"#},
            ],
            "tools": [{"type": "function", "function": {"name": "f"}}],
            "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": {"type": "object"}}},
        });
        let body = body(&request.into(), &|_, _| Err(ReadError::Blocked)).unwrap();
        assert!(matches!(ReplyFormat::of(&body), ReplyFormat::Schema(_)));
        assert_eq!(Json::of(&body).to::<Value>().unwrap(), expected);
    }
}
