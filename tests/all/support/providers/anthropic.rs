//! Anthropic's Messages API.

use std::collections::HashSet;

use super::{Checked, Turn, check_fields, is_identifier, list, parsed_arguments, pieces, signature, string};
use crate::support::{Value, json};

const FIELDS: &str = "model max_tokens messages system stream tools tool_choice thinking output_config stop_sequences \
                      temperature top_p top_k metadata";

pub fn check(body: &Value) -> Checked {
    check_fields(body, FIELDS)?;
    let budget = body["thinking"]["budget_tokens"].as_u64().unwrap_or(0);
    rule!(body["max_tokens"].as_u64() > Some(budget), "`max_tokens` is required, and is more than `budget_tokens`");
    rule!(body["tool_choice"].is_null() || !body["tools"].is_null(), "`tool_choice` needs `tools`");
    rule!(body.to_string().matches("\"cache_control\"").count() <= 4, "at most 4 blocks may have `cache_control`");
    for tool in list(&body["tools"]).iter().filter(|tool| tool["type"].is_null()) {
        check_fields(tool, "name description input_schema strict cache_control")?;
        rule!(
            is_identifier(string(&tool["name"]), 128) && tool["input_schema"]["type"] == "object",
            "invalid tool: {tool}"
        );
    }
    check_output_schema(&body["output_config"]["format"]["schema"])?;
    for block in list(&body["system"]) {
        rule!(block["type"] == "text", "the system prompt is only text");
        check_block(block, "user")?;
    }
    let messages = list(&body["messages"]);
    rule!(messages.first().is_some_and(|first| first["role"] == "user"), "the first message must be the user's");
    let last = &messages[messages.len() - 1];
    let is_paused = list(&last["content"]).iter().any(|block| block["type"] == "server_tool_use");
    rule!(last["role"] == "user" || is_paused, "this model does not support prefill");
    check_messages(messages)?;

    let is_prompt = |message: &Value| {
        message["role"] == "user" && list(&message["content"]).iter().any(|it| it["type"] != "tool_result")
    };
    let first_reply = messages.iter().rposition(is_prompt).and_then(|prompt| messages.get(prompt + 1));
    let has_thought = first_reply.is_none_or(|reply| string(&reply["content"][0]["type"]).ends_with("thinking"));
    rule!(body["thinking"]["type"] != "enabled" || has_thought, "expected `thinking` or `redacted_thinking` first");
    Ok(())
}

fn check_messages(messages: &[Value]) -> Checked {
    let mut ids = HashSet::new();
    let mut open = HashSet::new();
    for (index, message) in messages.iter().enumerate() {
        check_fields(message, "role content")?;
        let role = string(&message["role"]);
        rule!(role == ["user", "assistant"][index % 2], "roles must alternate, unlike at {message}");
        let blocks = list(&message["content"]);
        rule!(!blocks.is_empty() || !string(&message["content"]).is_empty(), "a message has empty content");
        let (results, rest) = blocks.split_at(blocks.iter().take_while(|it| it["type"] == "tool_result").count());
        for result in results {
            check_fields(result, "type tool_use_id content is_error cache_control")?;
            rule!(open.remove(string(&result["tool_use_id"])), "unexpected `tool_use_id` in {result}");
            rule!(result["is_error"] != true || !result["content"].is_null(), "an error's content cannot be empty");
            list(&result["content"]).iter().try_for_each(|block| check_block(block, "user"))?;
        }
        rule!(open.is_empty(), "`tool_use` ids {open:?} have no `tool_result` blocks immediately after");
        for block in rest {
            check_block(block, role)?;
            if block["type"] == "tool_use" {
                rule!(
                    ids.insert(string(&block["id"])) && open.insert(string(&block["id"])),
                    "`tool_use` ids must be unique"
                );
            }
        }
        rule!(rest.last().is_none_or(|last| last["type"] != "thinking"), "the final block cannot be `thinking`");
    }
    Ok(())
}

fn check_block(block: &Value, role: &str) -> Checked {
    let source = &block["source"];
    let has_type = |types: &[&str]| source["type"] == "url" || types.contains(&string(&source["media_type"]));
    let (fields, is_valid) = match (string(&block["type"]), role) {
        ("text", _) => ("text citations cache_control", !string(&block["text"]).trim().is_empty()),
        ("image", "user") => {
            ("source cache_control", has_type(&["image/png", "image/jpeg", "image/gif", "image/webp"]))
        }
        ("document", "user") => ("source title cache_control", has_type(&["application/pdf"])),
        ("thinking", "assistant") => {
            ("thinking signature", block["signature"] == signature(string(&block["thinking"])))
        }
        ("redacted_thinking", "assistant") => ("data", true),
        ("tool_use" | "server_tool_use", "assistant") => {
            let is_named =
                is_identifier(string(&block["id"]), usize::MAX) && is_identifier(string(&block["name"]), 200);
            ("id name input", is_named && block["input"].is_object())
        }
        ("web_search_tool_result", "assistant") => ("tool_use_id content", true),
        _ => ("", false),
    };
    rule!(is_valid, "invalid block for the role {role}: {block}");
    check_fields(block, &format!("type {fields}"))
}

fn check_output_schema(schema: &Value) -> Checked {
    if schema.is_null() {
        return Ok(());
    }
    check_fields(
        schema,
        "type title description properties required additionalProperties items enum const anyOf allOf",
    )?;
    rule!(
        schema["type"] != "object" || schema["additionalProperties"] == false,
        "`additionalProperties` must be false"
    );
    let properties = schema["properties"].as_object().into_iter().flat_map(|properties| properties.values());
    properties.chain([&schema["items"]]).try_for_each(check_output_schema)
}

pub fn events(turn: &Turn) -> Vec<Value> {
    let mut start = whole(&Turn::default());
    start["stop_reason"] = Value::Null;
    start["usage"]["output_tokens"] = 1.into();
    let mut events = vec![json!({"type": "message_start", "message": start}), json!({"type": "ping"})];
    let message = whole(turn);
    let mut calls = turn.calls.iter();
    for (index, block) in list(&message["content"]).iter().enumerate() {
        let (start, deltas): (_, Vec<_>) = match string(&block["type"]) {
            "thinking" => {
                let thoughts = pieces(&turn.reasoning).map(|it| json!({"type": "thinking_delta", "thinking": it}));
                let signed = json!({"type": "signature_delta", "signature": block["signature"]});
                (json!({"type": "thinking", "thinking": "", "signature": ""}), thoughts.chain([signed]).collect())
            }
            "text" => (
                json!({"type": "text", "text": ""}),
                pieces(&turn.text).map(|it| json!({"type": "text_delta", "text": it})).collect(),
            ),
            _ => {
                let (id, name, arguments) = calls.next().unwrap();
                let deltas = pieces(arguments).map(|it| json!({"type": "input_json_delta", "partial_json": it}));
                (json!({"type": "tool_use", "id": id, "name": name, "input": {}}), deltas.collect())
            }
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events
            .extend(deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let ending = json!({"stop_reason": message["stop_reason"], "stop_sequence": null});
    events.push(json!({"type": "message_delta", "delta": ending, "usage": {"output_tokens": 5}}));
    events.push(json!({"type": "message_stop"}));
    events
}

pub fn whole(turn: &Turn) -> Value {
    let mut blocks = Vec::new();
    if !turn.reasoning.is_empty() {
        blocks.push(json!({"type": "thinking", "thinking": turn.reasoning, "signature": signature(&turn.reasoning)}));
    }
    if !turn.text.is_empty() {
        blocks.push(json!({"type": "text", "text": turn.text}));
    }
    for (id, name, arguments) in &turn.calls {
        blocks.push(json!({"type": "tool_use", "id": id, "name": name, "input": parsed_arguments(arguments)}));
    }
    let reason = match (turn.is_cut, turn.calls.is_empty()) {
        (true, _) => "max_tokens",
        (false, true) => "end_turn",
        (false, false) => "tool_use",
    };
    json!({
        "id": "msg_1", "type": "message", "role": "assistant", "model": "scripted", "content": blocks,
        "stop_reason": reason, "stop_sequence": null,
        "usage": {"input_tokens": 3, "cache_read_input_tokens": 4, "output_tokens": 5},
    })
}
