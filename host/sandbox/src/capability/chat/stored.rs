//! `{"stored": KEY, "last": N}` among a request's messages, which stands for that key's conversation.
//!
//! The host reads it for the node, so a long conversation costs the guest neither time nor memory.

use std::collections::BTreeSet;

use osier_graph::Json;
use serde::Deserialize;

use super::request::{Object, bad, message};
use crate::capability::read;
use crate::task::ReadError;

/// Reads the last items of a key, as the task itself would.
pub type Tail<'a> = &'a dyn Fn(&str, u32) -> Result<String, ReadError>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reference {
    stored: String,
    last: Option<u32>,
}

pub fn is_reference(item: &Object) -> bool {
    item.contains_key("stored") && !item.contains_key("role")
}

pub fn messages(reference: &Object, tail: Tail<'_>) -> Result<Vec<Object>, ReadError> {
    let Reference { stored: key, last } = read("chat", &Json::of(reference)).map_err(ReadError::Failed)?;
    let last = last.unwrap_or(u32::MAX);
    let mut reach = last;
    loop {
        let items: Vec<Object> = serde_json::from_str(&tail(&key, reach)?)
            .map_err(|_| bad(&format!("the key `{key}` does not hold messages")))?;
        let mut messages: Vec<Object> = items.into_iter().map(message).collect::<Result<_, _>>()?;
        if messages.is_empty() {
            return Err(bad(&format!("there are no messages to send from the key `{key}`")));
        }
        // A result is sent with its call, even one from before the last N.
        let first = messages.len().saturating_sub(last as usize);
        match messages[..=first].iter().rposition(|message| !is_result(message)) {
            None if messages.len() == reach as usize => reach = reach.saturating_mul(2),
            start => return Ok(paired(messages.split_off(start.unwrap_or(0)))),
        }
    }
}

/// Endpoints refuse a result without its call, and a call without its result, which an abandoned run leaves.
fn paired(messages: Vec<Object>) -> Vec<Object> {
    let (mut paired, mut asked, mut unanswered) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for message in messages {
        if is_result(&message) {
            let Some(id) = message.get("tool_call_id").and_then(Json::string).filter(|id| asked.contains(id)) else {
                continue;
            };
            unanswered.remove(&id);
        } else {
            let calls = message.get("tool_calls").and_then(Json::items).unwrap_or_default();
            asked = calls.iter().filter_map(|call| call.get("id")?.string()).collect();
            paired.extend(std::mem::replace(&mut unanswered, asked.clone()).into_iter().map(given_up));
        }
        paired.push(message);
    }
    paired.extend(unanswered.into_iter().map(given_up));
    paired
}

fn is_result(message: &Object) -> bool {
    message["role"].text() == r#""tool""#
}

fn given_up(id: String) -> Object {
    let fields = [("role", "tool"), ("tool_call_id", &id), ("content", "The call was not completed.")];
    fields.into_iter().map(|(name, value)| (name.to_owned(), Json::of(value))).collect()
}
