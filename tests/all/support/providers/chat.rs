//! Chat completions, with OpenAI's rules and those that vLLM, Ollama and Mistral add.

use std::collections::HashSet;

use super::{Checked, Turn, check_arguments, check_fields, is_identifier, list, pieces, signature, string};
use crate::support::{Value, json};

const FIELDS: &str = "model messages stream stream_options tools tool_choice parallel_tool_calls response_format \
                      temperature top_p stop max_tokens max_completion_tokens reasoning_effort";

pub fn check(body: &Value) -> Checked {
    check_fields(body, FIELDS)?;
    rule!(!list(&body["messages"]).is_empty(), "`messages` is empty");
    rule!(body["tools"].is_null() || !list(&body["tools"]).is_empty(), "`tools` is empty");
    rule!(body["tool_choice"].is_null() || !body["tools"].is_null(), "`tool_choice` needs `tools`");
    for tool in list(&body["tools"]) {
        rule!(is_identifier(string(&tool["function"]["name"]), 64), "invalid tool: {tool}");
    }
    let mut ids = HashSet::new();
    let mut open = HashSet::new();
    for message in list(&body["messages"]) {
        let role = string(&message["role"]);
        rule!(role == "tool" || open.is_empty(), "the tool calls {open:?} have no response messages");
        let calls = list(&message["tool_calls"]);
        match role {
            "tool" => {
                check_fields(message, "role content tool_call_id name")?;
                rule!(open.remove(string(&message["tool_call_id"])), "a result answers no open call: {message}");
            }
            "assistant" => {
                check_fields(message, "role content tool_calls name reasoning_content")?;
                rule!(message["tool_calls"].is_null() || !calls.is_empty(), "`tool_calls` is empty");
                rule!(message["content"] != "", "an assistant's content is empty");
            }
            "system" | "developer" | "user" => check_fields(message, "role content name")?,
            _ => return Err(format!("unknown role in {message}")),
        }
        rule!(message["name"].is_null() || is_identifier(string(&message["name"]), 64), "invalid name in {message}");
        let content = &message["content"];
        rule!(content.is_string() || !list(content).is_empty() || !calls.is_empty(), "no content in {message}");
        for part in list(content) {
            check_part(part, role)?;
        }
        for call in calls {
            check_fields(call, "id type function extra_content")?;
            let id = string(&call["id"]);
            rule!(!id.is_empty(), "no id in {call}");
            rule!(ids.insert(id) && open.insert(id), "the id `{id}` is repeated");
            rule!(is_identifier(string(&call["function"]["name"]), 64), "invalid name in {call}");
            check_arguments(&call["function"]["arguments"])?;
        }
    }
    rule!(open.is_empty(), "the tool calls {open:?} have no response messages");
    Ok(())
}

fn check_part(part: &Value, role: &str) -> Checked {
    let kind = string(&part["type"]);
    check_fields(part, &format!("type {kind}"))?;
    let is_valid = match kind {
        "text" => part["text"].is_string(),
        _ if role != "user" => false,
        "image_url" => ["data:image/", "http"].iter().any(|start| string(&part[kind]["url"]).starts_with(start)),
        "file" => {
            string(&part[kind]["file_data"]).starts_with("data:application/pdf;") && part[kind]["filename"].is_string()
        }
        "input_audio" => matches!(string(&part[kind]["format"]), "wav" | "mp3"),
        _ => false,
    };
    rule!(is_valid, "invalid part for the role {role}: {part}");
    Ok(())
}

pub fn events(turn: &Turn) -> Vec<Value> {
    let mut deltas = vec![json!({"role": "assistant", "content": ""})];
    deltas.extend(pieces(&turn.reasoning).map(|text| json!({"reasoning_content": text})));
    deltas.extend(pieces(&turn.text).map(|text| json!({"content": text})));
    for (index, (.., arguments)) in turn.calls.iter().enumerate() {
        let mut start = call(turn, index);
        start["index"] = index.into();
        start["function"]["arguments"] = "".into();
        deltas.push(json!({"tool_calls": [start]}));
        deltas.extend(
            pieces(arguments).map(|it| json!({"tool_calls": [{"index": index, "function": {"arguments": it}}]})),
        );
    }
    let choices = deltas.into_iter().map(|delta| json!([{"index": 0, "delta": delta, "finish_reason": null}]));
    let ending = [json!([{"index": 0, "delta": {}, "finish_reason": finish_reason(turn)}]), json!([])];
    choices.chain(ending).map(|choices| envelope("chat.completion.chunk", choices)).collect()
}

pub fn whole(turn: &Turn) -> Value {
    let calls: Vec<_> = (0..turn.calls.len()).map(|index| call(turn, index)).collect();
    let message =
        json!({"role": "assistant", "content": turn.text, "reasoning_content": turn.reasoning, "tool_calls": calls});
    envelope("chat.completion", json!([{"index": 0, "message": message, "finish_reason": finish_reason(turn)}]))
}

/// After reasoning, the first call is signed as Gemini's are.
fn call(turn: &Turn, index: usize) -> Value {
    let (id, name, arguments) = &turn.calls[index];
    let mut call = json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
    if index == 0 && !turn.reasoning.is_empty() {
        call["extra_content"] = json!({"google": {"thought_signature": signature(&turn.reasoning)}});
    }
    call
}

fn envelope(kind: &str, choices: Value) -> Value {
    let usage = json!({"prompt_tokens": 7, "completion_tokens": 5, "total_tokens": 12, "prompt_tokens_details": {"cached_tokens": 4}});
    let usage = choices[0]["delta"].is_null().then_some(usage);
    json!({"id": "chatcmpl-1", "object": kind, "created": 1, "model": "scripted", "choices": choices, "usage": usage})
}

fn finish_reason(turn: &Turn) -> &'static str {
    match (turn.is_cut, turn.calls.is_empty()) {
        (true, _) => "length",
        (false, true) => "stop",
        (false, false) => "tool_calls",
    }
}
