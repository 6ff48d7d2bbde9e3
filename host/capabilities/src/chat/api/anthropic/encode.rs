//! The body of a request.

use osier_graph::Json;

use super::schema;
use crate::chat::api::{Query, ToolChoice, append, function_of, parameters_of};
use crate::chat::content::{Content, Media, MediaSource, PDF, Part, PartBody};
use crate::chat::conversation::{self, Call, Piece, Turn, is_identifier, split_instructions, start_of_tool_loop};
use crate::chat::json::{EditObject as _, Fields as _, JsonObject, object, tagged};
use crate::chat::structured::ReplyFormat;

/// The API requires a cap. This one comes on top of any budget for thinking.
const DEFAULT_MAX_TOKENS: u64 = 8192;
const MAX_CACHE_MARKS: usize = 4;
const CACHE_CONTROL: &str = "cache_control";
/// Parts that only this API has.
const NATIVE_PARTS: [&str; 3] = ["search_result", "container_upload", "document"];

pub fn encode(query: &Query<'_>) -> JsonObject {
    // A gateway may pass on another model's ids, and still hold requests to this API's rule.
    let target = conversation::Target { accepts_own_ids: false, ..query.target(is_identifier) };
    let turns = conversation::turns(query.messages, &target);
    let (instructions, turns) = split_instructions(turns, query.is_continuation);
    let mut system: Vec<JsonObject> = instructions.iter().flat_map(|content| blocks(content, false)).collect();
    let mut tools: Vec<JsonObject> = query.tools.iter().map(tool).collect();
    let mut messages = Vec::new();
    for turn in &turns {
        match turn {
            Turn::Prompt(prompt) => append(&mut messages, "user", blocks(&prompt.content, true)),
            Turn::Assistant(turn) => {
                append(&mut messages, "assistant", turn.pieces().into_iter().filter_map(reply_block).collect());
                append(&mut messages, "user", turn.calls.iter().map(result_block).collect());
            }
        }
    }

    let mut body = query.portable_fields();
    let native_format = match query.format {
        ReplyFormat::Schema(schema) => schema::restricted(schema),
        _ => None,
    };
    match native_format {
        Some(schema) => {
            body.set_default_in("output_config", "format", &object!("type": "json_schema", "schema": schema))
        }
        None => system.extend(query.format.instruction().map(|text| tagged("text", &text))),
    }
    set_tool_choice(&mut body, query);
    set_thinking(&mut body, &turns);
    if let Some(stop) = body.shift_remove("stop") {
        body.set("stop_sequences", &stop.listed());
    }
    let budget = body.field("thinking").count_at("budget_tokens").unwrap_or(0);
    body.set("max_tokens", &query.cap().unwrap_or_else(|| Json::of(&DEFAULT_MAX_TOKENS.saturating_add(budget))));

    if query.caches_prompt {
        // One mark covers what every conversation shares, and one covers this conversation so far.
        let last_block = messages.iter_mut().rfind(|(role, _)| *role == "user").and_then(|(_, it)| it.last_mut());
        for block in system.last_mut().or(tools.last_mut()).into_iter().chain(last_block) {
            block.entry(CACHE_CONTROL.to_owned()).or_insert_with(|| Json::of(&object!("type": "ephemeral")));
        }
    }
    // Marks on stored messages add up, turn by turn. The latest cover the most.
    let all = tools.iter_mut().chain(&mut system).chain(messages.iter_mut().flat_map(|(_, blocks)| blocks));
    let allowed = MAX_CACHE_MARKS - usize::from(body.contains_key(CACHE_CONTROL));
    for block in all.filter(|block| block.contains_key(CACHE_CONTROL)).rev().skip(allowed) {
        block.shift_remove(CACHE_CONTROL);
    }

    let messages: Vec<_> = messages.iter().map(|(role, blocks)| object!("role": role, "content": blocks)).collect();
    body.extend(object!("model": query.model, "messages": messages, "stream": true));
    for (name, list) in [("system", system), ("tools", tools)] {
        if !list.is_empty() {
            body.set(name, &list);
        }
    }
    body
}

fn set_tool_choice(body: &mut JsonObject, query: &Query<'_>) {
    match query.tool_choice() {
        Some(ToolChoice::Auto) => body.set("tool_choice", &object!("type": "auto")),
        Some(ToolChoice::None) => body.set("tool_choice", &object!("type": "none")),
        Some(ToolChoice::Required) => body.set("tool_choice", &object!("type": "any")),
        Some(ToolChoice::Function(name)) => body.set("tool_choice", &object!("type": "tool", "name": name)),
        Some(ToolChoice::Native(choice)) => body.set("tool_choice", &choice),
        None => {}
    }
    let is_serial = body.shift_remove("parallel_tool_calls").is_some_and(|allowed| allowed.text() == "false");
    if is_serial && body.field("tool_choice").type_name() != "none" {
        body.set_default_in("tool_choice", "type", "auto");
        body.set_default_in("tool_choice", "disable_parallel_tool_use", &true);
    }
}

fn set_thinking(body: &mut JsonObject, turns: &[Turn]) {
    match body.shift_remove("reasoning_effort") {
        Some(effort) if effort.string().as_deref() == Some("none") => {
            body.set_default_in("thinking", "type", "disabled")
        }
        Some(effort) => {
            body.set_default_in("thinking", "type", "adaptive");
            body.set_default_in("output_config", "effort", &effort);
        }
        None => {}
    }
    // With a budget for thinking, a tool loop must have begun with a thinking block. One that another model began has none.
    if let Some(Turn::Assistant(first)) = turns.get(start_of_tool_loop(turns))
        && body.field("thinking").type_name() == "enabled"
        && !matches!(first.pieces().first(), Some(Piece::Reasoning(_)))
    {
        body.shift_remove("thinking");
    }
}

fn tool(tool: &Json) -> JsonObject {
    let Some(function) = function_of(tool) else { return tool.entries().unwrap_or_default() };
    let mut converted = function.pick(&["name", "description", "strict", CACHE_CONTROL]);
    converted.extend(tool.pick(&[CACHE_CONTROL]));
    converted.set("input_schema", &parameters_of(&function));
    converted
}

fn reply_block(piece: Piece<'_>) -> Option<JsonObject> {
    match piece {
        Piece::Text(text, _) if text.trim().is_empty() => None,
        Piece::Text(text, fields) => Some(tagged("text", &text).into_iter().chain(fields).collect()),
        Piece::Call(call, mut fields) => {
            fields.extend(object!("type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments));
            Some(fields)
        }
        Piece::Reasoning(block) | Piece::Native(block) => block.entries(),
    }
}

fn result_block(call: &Call) -> JsonObject {
    let mut block = object!("type": "tool_result", "tool_use_id": call.id);
    let mut content = blocks(&call.result.content, true);
    for part in &mut content {
        block.extend(part.shift_remove_entry(CACHE_CONTROL));
    }
    if !content.is_empty() {
        block.set("content", &content);
    } else if call.result.is_error {
        // The API refuses an error that has no content.
        block.set("content", "The call failed.");
    }
    if call.result.is_error {
        block.set("is_error", &true);
    }
    block
}

fn blocks(content: &Content, takes_media: bool) -> Vec<JsonObject> {
    let block = |part: &Part| {
        let converted = match &part.body {
            PartBody::Media(given) if takes_media => media(given),
            PartBody::Other(other) if takes_media && NATIVE_PARTS.contains(&other.type_name().as_str()) => {
                other.entries()
            }
            _ => None,
        };
        let mut block = converted.unwrap_or_else(|| tagged("text", &part.text()));
        if let Some(control) = &part.cache_control {
            block.set(CACHE_CONTROL, control);
        }
        block
    };
    content.parts.iter().filter(|part| !part.is_blank()).map(block).collect()
}

fn media(media: &Media) -> Option<JsonObject> {
    let source = match &media.source {
        MediaSource::Base64(data) => object!("type": "base64", "media_type": media.mime_type, "data": data),
        MediaSource::Url(url) => object!("type": "url", "url": url),
        MediaSource::FileId(id) => object!("type": "file", "file_id": id),
    };
    if media.is_common_image() {
        return Some(object!("type": "image", "source": source));
    }
    let mut document = object!("type": "document", "source": source);
    if let Some(title) = &media.filename {
        document.set("title", title);
    }
    (media.mime_type == PDF).then_some(document)
}
