//! Reads what a node asks of a model. Values that need no change pass as text.

use osier_graph::{Digest, Failure, Json, JsonType};
use osier_sandbox::ReadError;
use osier_sandbox::capability::request_digest;
use serde::de::IgnoredAny;

use super::api::CAPS;
use super::json::{EditObject as _, Fields as _, JsonObject, object, tagged};
use super::message::{invalid, normalized, not_a_message};
use super::stored::{self, ReadTail};
use super::structured::ReplyFormat;
use crate::parse::bad_request;

const DEFAULT_SCHEMA_RETRIES: u8 = 2;
const MAX_SCHEMA_RETRIES: u8 = 10;

pub struct ChatRequest {
    /// The graph's name for it.
    pub model: Option<Json>,
    pub messages: Vec<JsonObject>,
    pub digest: Digest,
    /// The other fields, in the terms of the chat completions API.
    fields: JsonObject,
}

/// A request's fields, with one model's `options` where it has none.
pub struct Settings {
    pub tools: Vec<Json>,
    pub format: ReplyFormat,
    pub schema_retries: u8,
    pub shows_tokens: bool,
    pub caches_prompt: bool,
    /// Those that are for the endpoint.
    pub fields: JsonObject,
}

impl ChatRequest {
    pub fn parse(request: &Json, tail: ReadTail<'_>) -> Result<Self, ReadError> {
        let mut fields = request.entries().ok_or_else(|| invalid("expected an object with `messages`"))?;
        let stream = fields.shift_remove_entry("stream").filter(|(_, value)| !value.is_null());
        fields.retain(|name, value| !value.is_null() && name != "stream_options");
        let given = fields.get("messages").and_then(Json::items).filter(|messages| !messages.is_empty());
        let given = given.ok_or_else(|| invalid("`messages` is a list of one or more messages"))?;
        let (messages, digested) = messages(&given, tail)?;
        fields.set("messages", &digested);
        if let Some(tools) = fields.shift_remove("tools") {
            let tools: Vec<Json> =
                tools.items().ok_or_else(|| invalid("`tools` is a list"))?.into_iter().map(tagged_tool).collect();
            if !tools.is_empty() {
                fields.set("tools", &tools);
            }
        }
        if let Some(schema) = fields.shift_remove("schema") {
            fields.set("response_format", &tagged("json_schema", &object!("name": "reply", "schema": schema)));
        }
        if fields.get("n").is_some_and(|n| n.text() != "1") {
            return Err(invalid("`n` must be 1, since the reply is one message"));
        }
        // Gateways take it as other models to ask, which the node may not have been granted.
        if fields.contains_key("models") {
            return Err(invalid("`models` can only be in a model's `options`, in the graph file"));
        }
        // Journals hold this digest, so what goes into it must stay the same between releases.
        let digest = request_digest("chat", &fields);
        fields.shift_remove("messages");
        fields.extend(stream);
        Ok(Self { model: fields.shift_remove("model"), messages, digest, fields })
    }

    /// About how large the body will be.
    pub fn bytes(&self) -> usize {
        let all = self.messages.iter().flatten().chain(&self.fields);
        all.map(|(name, value)| name.len() + value.text().len()).sum()
    }

    /// About how much more the parts and calls take while they are converted. A small one grows many times over.
    pub fn conversion_bytes(&self) -> usize {
        const ITEM_BYTES: usize = 512;
        let lists = self.messages.iter().flat_map(|message| ["content", "tool_calls"].map(|name| message.get(name)));
        let lists = lists.flatten().filter(|list| list.kind() == JsonType::List);
        lists.map(|list| list.to::<Vec<IgnoredAny>>().map_or(0, |items| items.len() * ITEM_BYTES)).sum()
    }

    pub fn settings(&self, options: &JsonObject) -> Result<Settings, Failure> {
        let mut fields = options.clone();
        if CAPS.iter().any(|cap| self.fields.contains_key(*cap)) {
            fields.retain(|name, _| !CAPS.contains(&name.as_str()));
        }
        fields.extend(self.fields.clone());
        fields.shift_remove("tools");
        let mut tools = self.fields.field("tools").map(|tools| tools.listed()).unwrap_or_default();
        tools.extend(options.field("tools").iter().flat_map(Json::listed).map(tagged_tool));
        if tools.is_empty() {
            fields.retain(|name, _| name != "tool_choice" && name != "parallel_tool_calls");
        }
        let shows_tokens = match fields.shift_remove("stream") {
            Some(given) => given.to().map_err(|_| bad_request("chat", "`stream` is true or false"))?,
            None => true,
        };
        // Some gateways have a `cache` of their own, which is an object.
        let caches_prompt = fields.is_true("cache");
        fields.retain(|name, value| name != "cache" || value.kind() != JsonType::Boolean);
        let schema_retries = match fields.shift_remove("schema_retries") {
            Some(given) => given.to().ok().filter(|retries| *retries <= MAX_SCHEMA_RETRIES).ok_or_else(|| {
                bad_request("chat", &format!("`schema_retries` is a whole number from 0 to {MAX_SCHEMA_RETRIES}"))
            })?,
            None => DEFAULT_SCHEMA_RETRIES,
        };
        let tools = tools.into_iter().map(untagged_if_native).collect();
        Ok(Settings { tools, format: ReplyFormat::of(&fields), schema_retries, shows_tokens, caches_prompt, fields })
    }
}

/// The messages, and the form of them that the digest covers.
fn messages(given: &[Json], tail: ReadTail<'_>) -> Result<(Vec<JsonObject>, Vec<JsonObject>), ReadError> {
    let mut messages = Vec::new();
    let mut digested = Vec::new();
    // `tail` is used at most once, so that a short request cannot make the host copy a long conversation many times.
    let mut tail = Some(tail);
    for item in given {
        let item = osier_graph::message::expand_shorthand(item).entries().ok_or_else(|| not_a_message(item))?;
        if stored::is_reference(&item) {
            let tail = tail.take().ok_or_else(|| invalid("only one of the `messages` may be `stored`"))?;
            let stored = stored::messages(&item, tail)?;
            digested.extend(stored::paired(stored.clone()));
            messages.extend(stored);
        } else {
            digested.push(messages.push_mut(normalized(item)?).clone());
        }
    }
    for message in &mut digested {
        message.shift_remove("status");
    }
    Ok((messages, digested))
}

/// Accepts a bare `{name, description, parameters}`.
fn tagged_tool(tool: Json) -> Json {
    if tool.get("type").is_some() { tool } else { Json::of(&tagged("function", &tool)) }
}

/// Gemini's own tools, such as `{googleSearch: {}}`, have neither a type nor a name.
fn untagged_if_native(tool: Json) -> Json {
    tool.field("function").filter(|function| function.field("name").is_none()).unwrap_or(tool)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_digest_is_that_of_the_body_which_the_first_release_sent() {
        let request = json!({
            "messages": [
                {"id": "m1", "type": "human", "content": "hi", "additional_kwargs": {}, "name": null},
                {"type": "ai", "content": null, "tool_calls": [{"id": "c", "name": "f", "args": {"x": 1}}]},
                {"role": "assistant", "content": "so", "finish_reason": "length"},
                {"role": "tool", "tool_call_id": "c", "content": {"y": 2}, "tool_calls": [], "status": "error"},
            ],
            "tools": [{"name": "f"}],
            "schema": {"type": "object"},
            "stream": false,
        });
        let call = json!({"type": "function", "function": {"name": "f", "arguments": r#"{"x":1}"#}, "id": "c"});
        let expected = json!({
            "messages": [
                {"content": "hi", "role": "user"},
                {"content": null, "role": "assistant", "tool_calls": [call]},
                {"role": "assistant", "content": "so"},
                {"role": "tool", "tool_call_id": "c", "content": r#"{"y":2}"#},
            ],
            "tools": [{"type": "function", "function": {"name": "f"}}],
            "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": {"type": "object"}}},
        });
        let request = ChatRequest::parse(&request.into(), &|_, _| Err(ReadError::Blocked)).unwrap();
        assert_eq!(request.digest, request_digest("chat", expected));
    }
}
