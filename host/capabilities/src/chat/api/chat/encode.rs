//! The body of a request.

use osier_graph::Json;

use crate::chat::api::Query;
use crate::chat::api::gemini::FOREIGN_SIGNATURE;
use crate::chat::content::{Content, Media, MediaSource, PDF, Part, PartBody};
use crate::chat::conversation::{AssistantTurn, Piece, Turn};
use crate::chat::json::{EditObject as _, Fields as _, JsonObject, object, tagged};
use crate::chat::quirks::{Quirk, Quirks};
use crate::chat::reply::MAX_ID_BYTES;

pub fn encode(query: &Query<'_>) -> JsonObject {
    let has = |quirk| query.quirks.contains(&quirk);
    let turns = if has(Quirk::NeedsShortIds) {
        query.turns(|id| id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()))
    } else {
        query.turns(|id| (1..=MAX_ID_BYTES).contains(&id.len()))
    };
    let mut messages = Vec::new();
    for turn in &turns {
        match turn {
            Turn::Prompt(prompt) => {
                let mut message =
                    object!("role": prompt.role, "content": content(&prompt.content, prompt.role == "user"));
                message.extend(prompt.fields.clone());
                add_prompt(&mut messages, message, query.quirks);
            }
            Turn::Assistant(turn) => add_assistant(&mut messages, turn, query.quirks),
        }
    }

    let mut body = query.fields.clone();
    body.extend(object!("model": query.model, "messages": messages, "stream": true));
    if !query.tools.is_empty() {
        body.set("tools", query.tools);
    }
    if !has(Quirk::NoStreamOptions) {
        body.set("stream_options", &object!("include_usage": true));
    }
    if has(Quirk::NoMaxTokens)
        && let Some(cap) = body.shift_remove("max_tokens")
    {
        body.set("max_completion_tokens", &cap);
    }
    body
}

fn add_prompt(messages: &mut Vec<JsonObject>, message: JsonObject, quirks: &Quirks) {
    let follows_tool = messages.last().is_some_and(|last| last.string_at("role").as_deref() == Some("tool"));
    if follows_tool && quirks.contains(&Quirk::NeedsReplyToTools) {
        messages.push(object!("role": "assistant", "content": "I have the results."));
    }
    messages.push(message);
}

fn add_assistant(messages: &mut Vec<JsonObject>, turn: &AssistantTurn, quirks: &Quirks) {
    let text = Some(&turn.text).filter(|text| !text.trim().is_empty());
    let mut message = object!("role": "assistant", "content": text);
    message.extend(turn.fields.clone());
    let mut calls = Vec::new();
    for piece in turn.pieces() {
        match piece {
            Piece::Call(call, mut fields) => {
                if calls.is_empty() && quirks.contains(&Quirk::NeedsSignatures) {
                    fields.set_default_in("extra_content", "google", &object!("thought_signature": FOREIGN_SIGNATURE));
                }
                let function = object!("name": call.name, "arguments": call.arguments.text());
                fields.extend(object!("id": call.id, "type": "function", "function": function));
                calls.push(fields);
            }
            Piece::Reasoning(fields) if !quirks.contains(&Quirk::NoReasoning) => {
                message.extend(fields.entries().unwrap_or_default());
            }
            _ => {}
        }
    }
    if !calls.is_empty() {
        message.set("tool_calls", &calls);
        if quirks.contains(&Quirk::NeedsReasoning) {
            message.entry("reasoning_content".to_owned()).or_insert_with(|| Json::of(""));
        }
    }
    messages.push(message);

    let mut media = Vec::new();
    for call in &turn.calls {
        let mut result = object!("role": "tool", "tool_call_id": call.id);
        if call.result.content.has_media() {
            let (text, parts) = call.result.content.split_media();
            media.extend(parts.into_iter().map(|given| part(given, true)));
            result.set("content", &text);
        } else {
            result.set("content", &content(&call.result.content, false));
        }
        result.extend(call.result.fields.clone());
        messages.push(result);
    }
    if !media.is_empty() {
        add_prompt(messages, object!("role": "user", "content": media), quirks);
    }
}

/// Only a user's message takes more than text.
fn content(content: &Content, takes_media: bool) -> Json {
    if !content.is_list || content.parts.is_empty() {
        return Json::of(&content.text());
    }
    Json::of(&content.parts.iter().map(|given| part(given, takes_media)).collect::<Vec<_>>())
}

fn part(part: &Part, takes_media: bool) -> JsonObject {
    let converted = match &part.body {
        PartBody::Media(given) if takes_media => media(given),
        // A part such as vLLM's `video_url` is in this API's own form if it has a field that is named for its type.
        PartBody::Other(other) if takes_media && other.get(&other.type_name()).is_some() => other.entries(),
        _ => None,
    };
    let mut converted = converted.unwrap_or_else(|| tagged("text", &part.text()));
    if let Some(control) = &part.cache_control {
        converted.set("cache_control", control);
    }
    converted
}

fn media(media: &Media) -> Option<JsonObject> {
    match (&media.source, media.mime_type.as_str()) {
        (MediaSource::FileId(id), _) => Some(tagged("file", &object!("file_id": id))),
        _ if media.is_common_image() => {
            let mut image = object!("url": media.url());
            image.extend(media.detail.clone().map(|detail| ("detail".to_owned(), detail)));
            Some(tagged("image_url", &image))
        }
        (MediaSource::Base64(_), PDF) => {
            Some(tagged("file", &object!("filename": media.pdf_name(), "file_data": media.url())))
        }
        (MediaSource::Base64(data), "audio/wav" | "audio/x-wav") => {
            Some(tagged("input_audio", &object!("data": data, "format": "wav")))
        }
        (MediaSource::Base64(data), "audio/mpeg" | "audio/mp3") => {
            Some(tagged("input_audio", &object!("data": data, "format": "mp3")))
        }
        _ => None,
    }
}
