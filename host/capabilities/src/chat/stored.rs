//! `{"stored": KEY, "last": N}` among a request's messages, which stands for that key's conversation.
//!
//! The host reads it for the node, so a long conversation costs the guest neither time nor memory.

use std::collections::BTreeSet;

use osier_graph::Json;
use osier_sandbox::ReadError;
use serde::Deserialize;

use super::conversation::NOT_COMPLETED;
use super::json::JsonObject;
use super::message::{invalid, normalized};
use crate::parse::parse_request;

/// Reads the last items of a key, as the task itself would.
pub type ReadTail<'a> = &'a dyn Fn(&str, u32) -> Result<String, ReadError>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredMessages {
    stored: String,
    last: Option<u32>,
}

pub fn is_reference(item: &JsonObject) -> bool {
    item.contains_key("stored") && !item.contains_key("role")
}

pub fn messages(reference: &JsonObject, tail: ReadTail<'_>) -> Result<Vec<JsonObject>, ReadError> {
    let StoredMessages { stored: key, last } = parse_request("chat", &Json::of(reference))?;
    let last = last.unwrap_or(u32::MAX);
    let mut reach = last;
    loop {
        let items: Vec<JsonObject> = serde_json::from_str(&tail(&key, reach)?)
            .map_err(|_| invalid(&format!("the key `{key}` does not hold messages")))?;
        let mut messages: Vec<JsonObject> = items.into_iter().map(normalized).collect::<Result<_, _>>()?;
        if messages.is_empty() {
            return Err(invalid(&format!("there are no messages to send from the key `{key}`")));
        }
        // If the last N messages begin with a tool result, reach further back for its call.
        let first = messages.len().saturating_sub(last as usize);
        match messages[..=first].iter().rposition(|message| !is_result(message)) {
            None if messages.len() == reach as usize => reach = reach.saturating_mul(2),
            start => return Ok(messages.split_off(start.unwrap_or(0))),
        }
    }
}

/// Drops each tool result that has no call, and adds a result to each call that has none.
///
/// Journals hold digests of the messages in this form. What is sent is made by `conversation`.
pub fn paired(messages: Vec<JsonObject>) -> Vec<JsonObject> {
    let mut paired = Vec::new();
    let mut asked = BTreeSet::new();
    let mut unanswered = BTreeSet::new();
    for message in messages {
        if is_result(&message) {
            let Some(id) = message.get("tool_call_id").and_then(Json::string).filter(|id| asked.contains(id)) else {
                continue;
            };
            unanswered.remove(&id);
        } else {
            let calls = message.get("tool_calls").and_then(Json::items).unwrap_or_default();
            asked = calls.iter().filter_map(|call| call.get("id")?.string()).collect();
            paired.extend(std::mem::replace(&mut unanswered, asked.clone()).into_iter().map(placeholder_result));
        }
        paired.push(message);
    }
    paired.extend(unanswered.into_iter().map(placeholder_result));
    paired
}

fn is_result(message: &JsonObject) -> bool {
    message["role"].text() == r#""tool""#
}

fn placeholder_result(id: String) -> JsonObject {
    let fields = [("role", "tool"), ("tool_call_id", &id), ("content", NOT_COMPLETED)];
    fields.into_iter().map(|(name, value)| (name.to_owned(), Json::of(value))).collect()
}
