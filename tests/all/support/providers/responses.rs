//! OpenAI's Responses API, for a request that has it store nothing.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Checked, Turn, check_arguments, check_fields, is_identifier, list, pieces, signature, string};
use crate::support::{Value, json};

const FIELDS: &str = "model input instructions stream store include tools tool_choice parallel_tool_calls text \
                      reasoning temperature top_p max_output_tokens";
/// In the id of an item that came with reasoning, before the number of its response.
const REASONED: &str = "_reasoned";

pub fn check(body: &Value) -> Checked {
    check_fields(body, FIELDS)?;
    rule!(body["tool_choice"].is_null() || !body["tools"].is_null(), "`tool_choice` needs `tools`");
    for tool in list(&body["tools"]).iter().filter(|tool| tool["type"] == "function") {
        check_fields(tool, "type name description parameters strict")?;
        rule!(
            is_identifier(string(&tool["name"]), 64) && tool["parameters"]["type"] == "object",
            "invalid tool: {tool}"
        );
    }
    let items = list(&body["input"]);
    rule!(!items.is_empty(), "`input` is empty");
    let mut ids = HashSet::new();
    let mut open = HashSet::new();
    for (index, item) in items.iter().enumerate() {
        let (id, call_id) = (string(&item["id"]), string(&item["call_id"]));
        rule!(id.is_empty() || ids.insert(id.to_owned()), "duplicate item found with id {id}");
        if let Some((_, response)) = id.split_once(REASONED) {
            rule!(ids.contains(&format!("rs_{response}")), "{id} was provided without its required 'reasoning' item");
        }
        match string(&item["type"]) {
            "message" => {
                check_fields(item, "type id role content status phase")?;
                check_content(&item["content"], string(&item["role"]))?;
            }
            "reasoning" => {
                check_fields(item, "type id summary content encrypted_content")?;
                let is_valid = item["encrypted_content"] == signature(string(&item["summary"][0]["text"]));
                rule!(is_valid, "item {id} not found: items are not persisted when `store` is false");
                let next = items.get(index + 1).unwrap_or(&Value::Null);
                let is_followed = next["role"] == "assistant" || string(&next["type"]).ends_with("_call");
                rule!(is_followed, "{id} was provided without its required following item");
            }
            "function_call" => {
                check_fields(item, "type id call_id name arguments status")?;
                rule!(!call_id.is_empty() && is_identifier(string(&item["name"]), 64), "invalid call: {item}");
                rule!(ids.insert(call_id.to_owned()) && open.insert(call_id), "the call id {call_id} is repeated");
                check_arguments(&item["arguments"])?;
            }
            "function_call_output" => {
                check_fields(item, "type call_id output")?;
                rule!(open.remove(call_id), "no tool call found for function call output with call_id {call_id}");
                check_content(&item["output"], "user")?;
            }
            "web_search_call" => {}
            _ => return Err(format!("unknown item: {item}")),
        }
    }
    rule!(open.is_empty(), "no tool output found for the function calls {open:?}");
    Ok(())
}

fn check_content(content: &Value, role: &str) -> Checked {
    rule!(matches!(role, "user" | "assistant" | "system" | "developer"), "unknown role {role}");
    rule!(content.is_string() || !list(content).is_empty(), "invalid content: {content}");
    for part in list(content) {
        let fields = match (string(&part["type"]), role) {
            ("output_text", "assistant") => "type text annotations",
            (_, "assistant") => return Err(format!("an assistant's part must be `output_text`, unlike {part}")),
            ("input_text", _) => "type text",
            ("input_image", _) if part["image_url"].is_string() => "type image_url detail",
            ("input_file", _) if part["file_url"].is_string() || part["filename"].is_string() => {
                "type filename file_data file_url"
            }
            _ => return Err(format!("invalid part: {part}")),
        };
        check_fields(part, fields)?;
    }
    Ok(())
}

pub fn events(turn: &Turn) -> Vec<Value> {
    let response = whole(turn);
    let mut begun = response.clone();
    begun["output"] = json!([]);
    begun["status"] = "in_progress".into();
    let mut events = vec![json!({"type": "response.created", "response": begun})];
    for (index, item) in list(&response["output"]).iter().enumerate() {
        let mut start = item.clone();
        let mut deltas = Vec::new();
        if item["type"] == "message" {
            start["content"] = json!([]);
            let part = json!({"type": "output_text", "text": "", "annotations": []});
            deltas.push(json!({"type": "response.content_part.added", "content_index": 0, "part": part}));
            let delta =
                |text| json!({"type": "response.output_text.delta", "content_index": 0, "delta": text, "logprobs": []});
            deltas.extend(pieces(&turn.text).map(delta));
        } else if item["type"] == "function_call" {
            start["arguments"] = "".into();
            let delta = |text| json!({"type": "response.function_call_arguments.delta", "delta": text});
            deltas.extend(pieces(string(&item["arguments"])).map(delta));
        }
        events.push(json!({"type": "response.output_item.added", "output_index": index, "item": start}));
        for mut delta in deltas {
            delta["output_index"] = index.into();
            delta["item_id"] = item["id"].clone();
            events.push(delta);
        }
        events.push(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
    }
    events.push(json!({"type": format!("response.{}", string(&response["status"])), "response": response}));
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    events
}

pub fn whole(turn: &Turn) -> Value {
    static RESPONSES: AtomicUsize = AtomicUsize::new(0);
    let number = RESPONSES.fetch_add(1, Ordering::Relaxed);
    let suffix = format!("{}{number}", if turn.reasoning.is_empty() { "_" } else { REASONED });
    let mut output = Vec::new();
    if !turn.reasoning.is_empty() {
        let (summary, encrypted) =
            (json!([{"type": "summary_text", "text": turn.reasoning}]), signature(&turn.reasoning));
        output.push(json!({"type": "reasoning", "id": format!("rs_{number}"), "summary": summary, "encrypted_content": encrypted}));
    }
    if !turn.text.is_empty() {
        let content = json!([{"type": "output_text", "text": turn.text, "annotations": []}]);
        let id = format!("msg{suffix}");
        output
            .push(json!({"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content}));
    }
    for (index, (call_id, name, arguments)) in turn.calls.iter().enumerate() {
        let id = format!("fc_{index}{suffix}");
        output
            .push(json!({"type": "function_call", "id": id, "call_id": call_id, "name": name, "arguments": arguments}));
    }
    json!({
        "id": format!("resp_{number}"), "object": "response", "created_at": 1, "model": "scripted", "output": output,
        "status": if turn.is_cut { "incomplete" } else { "completed" }, "error": null,
        "incomplete_details": turn.is_cut.then(|| json!({"reason": "max_output_tokens"})),
        "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
        "usage": {
            "input_tokens": 7, "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 0},
            "output_tokens": 5, "output_tokens_details": {"reasoning_tokens": 0}, "total_tokens": 12,
        },
    })
}
