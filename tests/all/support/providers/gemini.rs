//! The Gemini API, with the rules of Gemini 3 for signatures and those of earlier models for JSON replies.

use super::{Checked, Turn, check_fields, is_identifier, list, parsed_arguments, pieces, signature, string};
use crate::support::{Value, json};

const CONFIG_FIELDS: &str =
    "temperature topP topK maxOutputTokens stopSequences responseMimeType responseJsonSchema thinkingConfig";

pub fn check(body: &Value) -> Checked {
    check_fields(body, "contents systemInstruction tools toolConfig generationConfig safetySettings cachedContent")?;
    let config = &body["generationConfig"];
    if !config.is_null() {
        check_fields(config, CONFIG_FIELDS)?;
    }
    rule!(
        config["responseMimeType"].is_null() || body["tools"].is_null(),
        "function calling with JSON is not possible"
    );
    rule!(body["toolConfig"].is_null() || !body["tools"].is_null(), "a function calling config needs declarations");
    for tool in list(&body["tools"]) {
        check_fields(tool, "functionDeclarations googleSearch codeExecution")?;
        for declaration in list(&tool["functionDeclarations"]) {
            check_fields(declaration, "name description parametersJsonSchema")?;
            check_name(declaration)?;
        }
    }
    let contents = list(&body["contents"]);
    rule!(contents.first().is_some_and(|first| first["role"] == "user"), "the first turn must be the user's");
    rule!(contents[contents.len() - 1]["role"] == "user", "the last turn must be the user's");
    let is_prompt = |content: &Value| content["role"] == "user" && content["parts"][0]["functionResponse"].is_null();
    let last_prompt = contents.iter().rposition(is_prompt).unwrap_or(0);
    let mut open = Vec::new();
    for (index, content) in contents.iter().enumerate() {
        check_fields(content, "role parts")?;
        let parts = list(&content["parts"]);
        rule!(!parts.is_empty(), "`parts` must not be empty");
        parts.iter().try_for_each(|part| check_part(part, string(&content["role"])))?;
        let with = |kind: &'static str| parts.iter().filter(move |part| !part[kind].is_null());
        let names = |kind| with(kind).map(|part| (&part[kind]["name"], &part[kind]["id"])).collect::<Vec<_>>();
        rule!(names("functionResponse") == open, "the responses must be those of the calls {open:?}, unlike {content}");
        rule!(open.is_empty() || open.len() == parts.len(), "a turn of responses has other parts: {content}");
        open = names("functionCall");
        if let Some(first) = with("functionCall").next() {
            rule!(contents[index - 1]["role"] == "user", "a function call turn must come right after a user turn");
            let is_signed = first["thoughtSignature"].is_string();
            rule!(is_signed || index < last_prompt, "function call is missing a thought_signature");
        }
    }
    Ok(())
}

fn check_part(part: &Value, role: &str) -> Checked {
    match role {
        "user" => check_fields(part, "text inlineData fileData functionResponse")?,
        "model" => check_fields(
            part,
            "text thought thoughtSignature functionCall inlineData executableCode codeExecutionResult",
        )?,
        _ => return Err(format!("unknown role {role}")),
    }
    let signed = part["thoughtSignature"].as_str();
    let is_valid = signed.is_none_or(|it| it.starts_with("sig0") || it == "skip_thought_signature_validator");
    rule!(is_valid, "corrupted thought signature");
    rule!(part["text"] != "" || signed.is_some(), "unable to submit request because it has an empty text parameter");
    for (kind, payload) in [("functionCall", "args"), ("functionResponse", "response")] {
        if let Some(function) = part.get(kind) {
            check_fields(function, &format!("id name {payload}"))?;
            check_name(function)?;
            rule!(function[payload].is_object(), "`{payload}` is not an object in {part}");
        }
    }
    if let Some(data) = part.get("inlineData") {
        check_fields(data, "mimeType data")?;
    }
    Ok(())
}

fn check_name(function: &Value) -> Checked {
    let name = string(&function["name"]);
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
    rule!(starts_well && is_identifier(name, 64), "invalid function name in {function}");
    Ok(())
}

pub fn events(turn: &Turn) -> Vec<Value> {
    let chunk = |part| json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "index": 0}]});
    let mut events: Vec<_> = parts(turn).into_iter().map(chunk).collect();
    events.push(ending(turn, vec![json!({"text": ""})]));
    events
}

pub fn whole(turn: &Turn) -> Value {
    ending(turn, parts(turn))
}

/// The signature is on the first call or, with no call, on an empty last part.
fn parts(turn: &Turn) -> Vec<Value> {
    let mut parts: Vec<_> = pieces(&turn.reasoning).map(|text| json!({"text": text, "thought": true})).collect();
    parts.extend(pieces(&turn.text).map(|text| json!({"text": text})));
    let signed = parts.len();
    for (id, name, arguments) in &turn.calls {
        let part = parts.push_mut(json!({"functionCall": {"name": name, "args": parsed_arguments(arguments)}}));
        if !id.is_empty() {
            part["functionCall"]["id"] = id.as_str().into();
        }
    }
    if !turn.reasoning.is_empty() {
        if turn.calls.is_empty() {
            parts.push(json!({"text": ""}));
        }
        parts[signed]["thoughtSignature"] = signature(&turn.reasoning).into();
    }
    parts
}

fn ending(turn: &Turn, parts: Vec<Value>) -> Value {
    let reason = if turn.is_cut { "MAX_TOKENS" } else { "STOP" };
    json!({
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason, "index": 0}],
        "modelVersion": "scripted",
        "usageMetadata": {"promptTokenCount": 7, "cachedContentTokenCount": 4, "candidatesTokenCount": 5, "totalTokenCount": 12},
    })
}
