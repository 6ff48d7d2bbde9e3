//! Converts one message from the forms that nodes and LangChain use to that of the chat completions API.
//!
//! A request's digest is made from the result, so the result must stay the same between releases.

use osier_graph::{Json, JsonType};
use osier_sandbox::ReadError;

use super::json::{Fields as _, JsonObject, object, tagged};
use crate::parse::bad_request;

/// Fields that Osier and LangChain add to a message, and that have no bearing on the reply.
const BOOKKEEPING: [&str; 8] = [
    "finish_reason",
    "id",
    "type",
    "additional_kwargs",
    "response_metadata",
    "usage_metadata",
    "invalid_tool_calls",
    "artifact",
];

pub fn normalized(mut message: JsonObject) -> Result<JsonObject, ReadError> {
    let role = ["role", "type"].iter().find_map(|name| message.get(*name)?.string());
    let role = role.ok_or_else(|| not_a_message(&Json::of(&message)))?;
    let role = match role.as_str() {
        "human" => "user",
        "ai" => "assistant",
        role => role,
    };
    // LangChain's messages carry it here.
    if let Some(data) = message.field("additional_kwargs").field("provider_data") {
        message.entry("provider_data".to_owned()).or_insert(data);
    }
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
    let mut call = tagged("function", &object!("name": name, "arguments": args.text()));
    call.insert("id".into(), id);
    Json::of(&call)
}

pub fn invalid(why: &str) -> ReadError {
    ReadError::Failed(bad_request("chat", why))
}

pub fn not_a_message(given: &Json) -> ReadError {
    invalid(&format!(
        "a message is an object with a `role`, a [role, content] pair or text, unlike {}",
        given.preview(80)
    ))
}
