//! The chunks of a reply, each of which has the form of a whole one.

use osier_graph::{Json, JsonType};

use crate::chat::api::Decoder;
use crate::chat::error::ReportedError;
use crate::chat::json::{Fields as _, ShortList};
use crate::chat::provider_data::StoredPiece;
use crate::chat::reply::{Completion, TokenCounts};
use crate::chat::stream::StreamError;

pub struct GeminiDecoder;

impl Decoder for GeminiDecoder {
    fn event(&mut self, chunk: &Json, completion: &mut Completion) -> Result<(), StreamError> {
        completion.name_model(chunk.string_at("modelVersion"));
        if let Some(usage) = chunk.field("usageMetadata") {
            let count = |name| usage.count_at(name).unwrap_or(0);
            completion.usage = Some(TokenCounts {
                input_tokens: count("promptTokenCount").saturating_add(count("toolUsePromptTokenCount")),
                output_tokens: count("candidatesTokenCount").saturating_add(count("thoughtsTokenCount")),
                cached_tokens: count("cachedContentTokenCount"),
                cache_write_tokens: 0,
                reasoning_tokens: count("thoughtsTokenCount"),
            });
        }
        if chunk.field("promptFeedback").field("blockReason").is_some() {
            completion.finish("content_filter".to_owned());
        }
        let candidate = chunk.list_at("candidates")?.into_iter().next();
        for part in candidate.field("content").list_at("parts")? {
            add_part(part, completion)?;
        }
        completion.finish(candidate.string_at("finishReason").unwrap_or_default());
        Ok(())
    }

    /// Where a proxy drops `alt=sse`, the body is a list of chunks.
    fn body(&mut self, body: &Json, completion: &mut Completion) -> Result<(), StreamError> {
        if body.kind() != JsonType::List {
            return self.event(body, completion);
        }
        for chunk in body.to::<ShortList<Json>>()?.0 {
            if let Some(error) = chunk.field("error") {
                return Err(StreamError::Reported(ReportedError::of(&error)));
            }
            self.event(&chunk, completion)?;
        }
        Ok(())
    }

    fn finish(&mut self, completion: &mut Completion) -> Result<(), StreamError> {
        completion.finish_with_calls();
        Ok(())
    }
}

fn add_part(part: Json, completion: &mut Completion) -> Result<(), StreamError> {
    let mut fields = part.pick(&["thoughtSignature"]);
    let text = part.string_at("text");
    if text.is_none() || !fields.is_empty() {
        completion.count(part.text().len());
    }
    if let Some(call) = part.field("functionCall") {
        fields.extend(call.pick(&["id"]));
        let arguments = call.field("args").map(|arguments| arguments.to_string()).unwrap_or_default();
        let text = |name| call.string_at(name).unwrap_or_default();
        completion.add_call(text("id"), text("name"), arguments, fields)?;
    } else if part.is_true("thought") {
        completion.add_reasoning(&text.unwrap_or_default());
        if !fields.is_empty() {
            completion.pieces.push(StoredPiece::Reasoning(part));
        }
    } else if let Some(text) = text {
        // A part with a signature must go back by itself.
        match completion.pieces.last_mut() {
            Some(StoredPiece::Text(bytes, earlier)) if earlier.is_empty() && fields.is_empty() => *bytes += text.len(),
            _ if text.is_empty() && fields.is_empty() => {}
            _ => completion.pieces.push(StoredPiece::Text(text.len(), fields)),
        }
        completion.add_token(text);
    } else if part.text() != "{}" {
        let data = part.field("inlineData");
        if let Some((mime_type, base64)) = data.string_at("mimeType").zip(data.string_at("data")) {
            completion.add_attachment(&mime_type, &base64);
        }
        completion.pieces.push(StoredPiece::Native(part));
    }
    Ok(())
}
