//! The chunks of a reply.

use indexmap::IndexMap;
use osier_graph::{Json, JsonType};
use serde::Deserialize;

use super::tool_calls::{PartialCalls, ToolCallDelta};
use crate::chat::api::Decoder;
use crate::chat::call_stream::CallSoFar;
use crate::chat::json::{EditObject as _, Fields as _, JsonObject, ShortList};
use crate::chat::provider_data::StoredPiece;
use crate::chat::reply::{Completion, TokenCounts};
use crate::chat::stream::StreamError;

/// Servers differ in what they leave out, so every field is optional.
#[derive(Deserialize)]
struct Chunk {
    choices: Option<ShortList<Choice>>,
    usage: Option<Json>,
    model: Option<Json>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    message: Option<Delta>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Delta {
    content: Option<Json>,
    refusal: Option<String>,
    tool_calls: Option<ShortList<ToolCallDelta>>,
    /// DeepSeek's and llama.cpp's name.
    reasoning_content: Option<String>,
    /// The name in Ollama, vLLM and OpenRouter.
    reasoning: Option<String>,
    /// OpenRouter's signed or encrypted reasoning.
    reasoning_details: Option<ShortList<Json>>,
    extra_content: Option<Json>,
}

#[derive(Default)]
pub struct ChatDecoder {
    /// Some servers follow the deltas with the whole message, which must not be added to them.
    has_begun: bool,
    calls: PartialCalls,
    /// The field in which the reasoning came, and so in which it goes back.
    reasoning_field: Option<&'static str>,
    reasoning_details: Vec<ReasoningDetail>,
    extra_content: Option<Json>,
}

#[derive(Default)]
struct ReasoningDetail {
    fields: JsonObject,
    /// The fields whose text comes in fragments.
    texts: IndexMap<&'static str, String>,
}

impl Decoder for ChatDecoder {
    fn event(&mut self, event: &Json, completion: &mut Completion) -> Result<(), StreamError> {
        let chunk: Chunk = event.to()?;
        completion.name_model(chunk.model.and_then(|name| name.string()));
        if chunk.usage.is_some() {
            completion.usage = Some(token_counts(&chunk.usage));
        }
        let Some(choice) = chunk.choices.and_then(|choices| choices.0.into_iter().next()) else { return Ok(()) };
        match (choice.delta, choice.message) {
            (Some(delta), _) => self.add(delta, false, completion)?,
            (None, Some(message)) if !self.has_begun => self.add(message, true, completion)?,
            _ => {}
        }
        self.has_begun = true;
        completion.finish(choice.finish_reason.unwrap_or_default());
        Ok(())
    }

    fn body(&mut self, body: &Json, completion: &mut Completion) -> Result<(), StreamError> {
        self.event(body, completion)?;
        // A body that parses was not cut off on its way.
        let has_message = body.list_at("choices")?.first().is_some_and(|choice| choice.field("message").is_some());
        if has_message && completion.finish_reason.is_none() {
            completion.finish("stop".to_owned());
        }
        Ok(())
    }

    fn open_call(&self, index: usize) -> Option<CallSoFar<'_>> {
        self.calls.so_far(index)
    }

    fn finish(&mut self, completion: &mut Completion) -> Result<(), StreamError> {
        let mut fields = JsonObject::new();
        if let Some(name) = self.reasoning_field {
            fields.set(name, &completion.reasoning);
        }
        if !self.reasoning_details.is_empty() {
            let details: Vec<_> = self.reasoning_details.drain(..).map(ReasoningDetail::into_json).collect();
            fields.set("reasoning_details", &details);
        }
        if let Some(extra) = &self.extra_content {
            fields.set("extra_content", extra);
        }
        if !fields.is_empty() {
            completion.pieces.push(StoredPiece::Reasoning(Json::of(&fields)));
        }
        Ok(self.calls.finish(completion)?)
    }
}

impl ChatDecoder {
    fn add(&mut self, delta: Delta, is_whole: bool, completion: &mut Completion) -> Result<(), StreamError> {
        completion.add_refusal(&delta.refusal.unwrap_or_default());
        // A server that has both fields puts the same text in each.
        let reasoning = [("reasoning_content", delta.reasoning_content), ("reasoning", delta.reasoning)];
        if let Some((name, text)) =
            reasoning.into_iter().find_map(|(name, text)| Some((name, text.filter(|it| !it.is_empty())?)))
        {
            self.reasoning_field = Some(name);
            completion.add_reasoning(&text);
        }
        for detail in delta.reasoning_details.into_iter().flat_map(|details| details.0) {
            completion.count(detail.text().len());
            self.add_reasoning_detail(&detail);
        }
        if let Some(extra) = delta.extra_content {
            completion.count(extra.text().len());
            self.extra_content = Some(extra);
        }
        if let Some(content) = delta.content {
            add_content(&content, completion)?;
        }
        for call in delta.tool_calls.into_iter().flat_map(|calls| calls.0) {
            self.calls.add(call, is_whole, completion)?;
        }
        Ok(())
    }

    fn add_reasoning_detail(&mut self, fragment: &Json) {
        let continues = |last: &ReasoningDetail| {
            last.fields.pick(&["type", "index"]) == fragment.pick(&["type", "index"])
                && fragment.field("data").is_none()
        };
        if !self.reasoning_details.last().is_some_and(continues) {
            self.reasoning_details.push(ReasoningDetail::default());
        }
        let Some(detail) = self.reasoning_details.last_mut() else { return };
        detail.fields.extend(fragment.pick(&["type", "index", "id", "format", "data"]));
        for name in ["text", "summary", "signature"] {
            if let Some(text) = fragment.string_at(name) {
                detail.texts.entry(name).or_default().push_str(&text);
            }
        }
    }
}

impl ReasoningDetail {
    fn into_json(mut self) -> JsonObject {
        for (name, text) in &self.texts {
            self.fields.set(name, text);
        }
        self.fields
    }
}

/// Mistral sends a list of parts in place of text.
fn add_content(content: &Json, completion: &mut Completion) -> Result<(), StreamError> {
    if content.kind() != JsonType::List {
        completion.add_token(content.to()?);
        return Ok(());
    }
    let text_of = |part: &Json| part.string().or_else(|| part.string_at("text")).unwrap_or_default();
    for part in content.to::<ShortList<Json>>()?.0 {
        match part.field("thinking") {
            Some(thinking) if thinking.kind() == JsonType::List => {
                completion.add_reasoning(&part.list_at("thinking")?.iter().map(text_of).collect::<String>());
            }
            Some(thinking) => completion.add_reasoning(&text_of(&thinking)),
            None => completion.add_token(text_of(&part)),
        }
    }
    Ok(())
}

fn token_counts(usage: &Option<Json>) -> TokenCounts {
    let input = usage.field("prompt_tokens_details");
    TokenCounts {
        input_tokens: usage.count_at("prompt_tokens").unwrap_or(0),
        output_tokens: usage.count_at("completion_tokens").unwrap_or(0),
        cached_tokens: input.count_at("cached_tokens").unwrap_or(0),
        cache_write_tokens: input.count_at("cache_write_tokens").unwrap_or(0),
        reasoning_tokens: usage.field("completion_tokens_details").count_at("reasoning_tokens").unwrap_or(0),
    }
}
