//! The body of a request.

use osier_graph::Json;

use crate::chat::api::{Query, ToolChoice, function_of, parameters_of};
use crate::chat::content::{Content, Media, MediaSource, PDF, Part, PartBody};
use crate::chat::conversation::{AssistantTurn, Piece, Turn};
use crate::chat::json::{EditObject as _, Fields as _, JsonObject, object};
use crate::chat::quirks::Quirk;
use crate::chat::structured::ReplyFormat;

const MAX_ID_BYTES: usize = 64;
const ENCRYPTED_REASONING: &str = "reasoning.encrypted_content";

pub fn encode(query: &Query<'_>) -> JsonObject {
    let mut body = query.portable_fields();
    let is_stored = body.is_true("store");
    let mut input = Vec::new();
    for turn in query.turns(|id| (1..=MAX_ID_BYTES).contains(&id.len())) {
        match turn {
            Turn::Prompt(prompt) => {
                let role = if prompt.is_instruction() { &prompt.role } else { "user" };
                input.push(object!("type": "message", "role": role, "content": content(&prompt.content)));
            }
            Turn::Assistant(turn) => add_assistant(&mut input, &turn, is_stored),
        }
    }
    body.extend(object!("model": query.model, "input": input, "stream": true, "store": is_stored));

    let mut included = body.field("include").map(|names| names.listed()).unwrap_or_default();
    if !query.quirks.contains(&Quirk::NoEncryptedReasoning) && !included.contains(&Json::of(ENCRYPTED_REASONING)) {
        included.push(Json::of(ENCRYPTED_REASONING));
        body.set("include", &included);
    }
    if let Some(cap) = query.cap() {
        body.set("max_output_tokens", &cap);
    }
    if let Some(effort) = body.shift_remove("reasoning_effort") {
        body.set_default_in("reasoning", "effort", &effort);
    }
    if !query.tools.is_empty() {
        body.set("tools", &query.tools.iter().map(tool).collect::<Vec<_>>());
    }
    match query.tool_choice() {
        Some(ToolChoice::Auto) => body.set("tool_choice", "auto"),
        Some(ToolChoice::None) => body.set("tool_choice", "none"),
        Some(ToolChoice::Required) => body.set("tool_choice", "required"),
        Some(ToolChoice::Function(name)) => body.set("tool_choice", &object!("type": "function", "name": name)),
        Some(ToolChoice::Native(choice)) => body.set("tool_choice", &choice),
        None => {}
    }
    match query.format {
        ReplyFormat::Text => {}
        ReplyFormat::Json => body.set_default_in("text", "format", &object!("type": "json_object")),
        ReplyFormat::Schema(schema) => {
            let mut format = object!("type": "json_schema", "name": "reply", "schema": schema, "strict": false);
            format.extend(query.fields.field("response_format").field("json_schema").pick(&[
                "name",
                "description",
                "strict",
            ]));
            body.set_default_in("text", "format", &format);
        }
    }
    body
}

/// A tool is strict by default here, which would make each of its optional parameters required.
fn tool(tool: &Json) -> Json {
    let Some(function) = function_of(tool) else { return tool.clone() };
    let mut converted = object!("type": "function", "parameters": parameters_of(&function), "strict": false);
    converted.extend(function.pick(&["name", "description", "strict"]));
    Json::of(&converted)
}

fn add_assistant(input: &mut Vec<JsonObject>, turn: &AssistantTurn, is_stored: bool) {
    // Reasoning that is only an id refers to something that was not stored. The items that follow it then lose their
    // ids too, since the API would look for the reasoning that belongs with them.
    let is_usable = |item: &Json| is_stored || item.field("encrypted_content").or(item.field("content")).is_some();
    let pieces = turn.pieces();
    let keeps_ids = pieces.iter().all(|piece| !matches!(piece, Piece::Reasoning(item) if !is_usable(item)));
    for piece in pieces {
        let (mut item, mut fields) = match piece {
            Piece::Reasoning(_) if !keeps_ids => continue,
            Piece::Reasoning(item) | Piece::Native(item) => (item.entries().unwrap_or_default(), JsonObject::new()),
            Piece::Text(text, fields) if keeps_ids && fields.contains_key("id") => {
                let part = object!("type": "output_text", "text": text, "annotations": [(); 0]);
                (object!("type": "message", "role": "assistant", "status": "completed", "content": [part]), fields)
            }
            Piece::Text(text, fields) => (object!("type": "message", "role": "assistant", "content": text), fields),
            Piece::Call(call, fields) => {
                let arguments = call.arguments.text();
                (
                    object!("type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments),
                    fields,
                )
            }
        };
        if !keeps_ids {
            fields.shift_remove("id");
        }
        item.extend(fields);
        input.push(item);
    }
    for call in &turn.calls {
        input
            .push(object!("type": "function_call_output", "call_id": call.id, "output": content(&call.result.content)));
    }
}

fn content(content: &Content) -> Json {
    if !content.has_media() {
        return Json::of(&content.text());
    }
    let convert = |part: &Part| {
        let converted = if let PartBody::Media(given) = &part.body { media(given) } else { None };
        converted.unwrap_or_else(|| object!("type": "input_text", "text": part.text()))
    };
    Json::of(&content.parts.iter().map(convert).collect::<Vec<_>>())
}

fn media(media: &Media) -> Option<JsonObject> {
    if media.is_common_image() {
        let mut image = object!("type": "input_image", "detail": media.detail.clone().unwrap_or(Json::of("auto")));
        match &media.source {
            MediaSource::FileId(id) => image.set("file_id", id),
            _ => image.set("image_url", &media.url()),
        }
        return Some(image);
    }
    match &media.source {
        MediaSource::FileId(id) => Some(object!("type": "input_file", "file_id": id)),
        _ if media.mime_type != PDF => None,
        MediaSource::Url(url) => Some(object!("type": "input_file", "file_url": url)),
        MediaSource::Base64(_) => {
            Some(object!("type": "input_file", "filename": media.pdf_name(), "file_data": media.url()))
        }
    }
}
