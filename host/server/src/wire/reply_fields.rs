//! The fields of a model's reply, in the places where LangChain has them.
//!
//! LangChain's message classes drop any field of their own that they do not know, but keep `additional_kwargs` and
//! `response_metadata` whole. So a client that sends a message back loses nothing.

use osier::Json;
use osier::graph::message::Message;
use serde_json::{Value, json};

/// Osier's name for a field, then the object that holds it in LangChain's form, and its name there.
const NESTED: [(&str, &str, &str); 5] = [
    ("provider_data", "additional_kwargs", "provider_data"),
    ("reasoning", "additional_kwargs", "reasoning_content"),
    ("attachments", "additional_kwargs", "attachments"),
    ("finish_reason", "response_metadata", "finish_reason"),
    ("model_name", "response_metadata", "model_name"),
];

/// Osier's name for a count, then the object that holds it in `usage_metadata`, and its name there.
const TOKEN_DETAILS: [(&str, &str, &str); 3] = [
    ("cached_tokens", "input_token_details", "cache_read"),
    ("cache_write_tokens", "input_token_details", "cache_creation"),
    ("reasoning_tokens", "output_token_details", "reasoning"),
];

pub fn nest(message: &mut Message) {
    // The ready-made nodes store a reply's reason only if it is abnormal.
    if message.fields.contains_key("model_name") && !message.fields.contains_key("finish_reason") {
        message.set("finish_reason", if message.tool_calls().is_empty() { "stop" } else { "tool_calls" });
    }
    for (own, holder, name) in NESTED {
        let Some(value) = message.fields.get(own).cloned() else { continue };
        let mut entries = message.fields.get(holder).and_then(Json::entries).unwrap_or_default();
        entries.insert(name.to_owned(), value);
        message.set(holder, &entries);
        // `finish_reason` is in both places, since Osier's own clients read it at the top.
        if own != "finish_reason" {
            message.fields.shift_remove(own);
        }
    }
    if let Some(metadata) = message.fields.get("usage").and_then(usage_metadata) {
        message.fields.shift_remove("usage");
        message.set("usage_metadata", &metadata);
    }
}

/// Moves back what the next request to the model needs. The other fields stay where a LangChain program expects them.
pub fn lift(message: &mut Message) {
    let Some(mut entries) = message.fields.get("additional_kwargs").and_then(Json::entries) else { return };
    if let Some(data) = entries.shift_remove("provider_data") {
        message.set("provider_data", &data);
        message.set("additional_kwargs", &entries);
    }
}

fn usage_metadata(usage: &Json) -> Option<Value> {
    let count = |name| usage.get(name)?.to::<u64>().ok();
    let (input, output) = (count("input_tokens")?, count("output_tokens")?);
    let mut metadata =
        json!({"input_tokens": input, "output_tokens": output, "total_tokens": input.saturating_add(output)});
    for (own, holder, name) in TOKEN_DETAILS {
        if let Some(count) = count(own) {
            metadata[holder][name] = count.into();
        }
    }
    Some(metadata)
}
