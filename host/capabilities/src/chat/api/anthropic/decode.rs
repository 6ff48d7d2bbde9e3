//! The events of a reply.

use std::collections::BTreeMap;

use osier_graph::Json;

use crate::chat::api::{Decoder, PAUSE_TURN};
use crate::chat::call_stream::CallSoFar;
use crate::chat::json::{EditObject as _, Fields as _, JsonObject, object_or_empty};
use crate::chat::provider_data::StoredPiece;
use crate::chat::reply::{Completion, TokenCounts};
use crate::chat::stream::StreamError;

const COUNTS: [&str; 4] = ["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];

#[derive(Default)]
pub struct AnthropicDecoder {
    blocks: BTreeMap<u64, Block>,
    /// Each event gives some of the counts so far.
    usage: JsonObject,
    calls: Vec<CallBlock>,
}

/// A block that is a call of one of the node's tools.
struct CallBlock {
    index: u64,
    id: String,
    name: String,
    /// The arguments that it began with, which stand if no others follow.
    given: String,
}

#[derive(Default)]
struct Block {
    /// The block as it began.
    start: Option<Json>,
    text_bytes: usize,
    thinking: String,
    signature: String,
    input: String,
    citations: Vec<Json>,
    has_stopped: bool,
}

impl Decoder for AnthropicDecoder {
    fn event(&mut self, event: &Json, completion: &mut Completion) -> Result<(), StreamError> {
        let index = event.count_at("index").unwrap_or(0);
        match event.type_name().as_str() {
            "message_start" => {
                let message = event.field("message");
                self.usage.extend(message.field("usage").pick(&COUNTS));
                completion.name_model(message.string_at("model"));
            }
            "content_block_stop" => {
                self.blocks.entry(index).and_modify(|block| block.has_stopped = true);
            }
            "content_block_start" => self.start_block(index, event.field("content_block"), completion)?,
            "content_block_delta" => {
                let Some(block) = self.blocks.get_mut(&index) else {
                    return Err(StreamError::Malformed(format!("the block {index} has a delta and no start")));
                };
                block.add(&event.field("delta"), completion);
            }
            "message_delta" => {
                self.usage.extend(event.field("usage").pick(&COUNTS));
                completion.finish(event.field("delta").string_at("stop_reason").unwrap_or_default());
            }
            _ => {}
        }
        Ok(())
    }

    fn body(&mut self, body: &Json, completion: &mut Completion) -> Result<(), StreamError> {
        for (index, block) in (0..).zip(body.list_at("content")?) {
            self.start_block(index, Some(block), completion)?;
        }
        completion.name_model(body.string_at("model"));
        self.usage = body.field("usage").pick(&COUNTS);
        completion.finish(body.string_at("stop_reason").unwrap_or_default());
        Ok(())
    }

    fn open_call(&self, index: usize) -> Option<CallSoFar<'_>> {
        let CallBlock { index, id, name, given } = self.calls.get(index)?;
        let block = self.blocks.get(index)?;
        let arguments = if block.has_stopped && block.input.is_empty() { given } else { &block.input };
        Some(CallSoFar { id, name, arguments, is_complete: block.has_stopped && !arguments.is_empty() })
    }

    fn finish(&mut self, completion: &mut Completion) -> Result<(), StreamError> {
        let is_cut = !completion.is_whole() && completion.finish_reason.as_deref() != Some(PAUSE_TURN);
        for block in std::mem::take(&mut self.blocks).into_values() {
            block.finish(is_cut, completion)?;
        }
        if !self.usage.is_empty() {
            let [input, output_tokens, cached_tokens, cache_write_tokens] =
                COUNTS.map(|name| self.usage.count_at(name).unwrap_or(0));
            let input_tokens = input.saturating_add(cached_tokens).saturating_add(cache_write_tokens);
            completion.usage = Some(TokenCounts {
                input_tokens,
                output_tokens,
                cached_tokens,
                cache_write_tokens,
                reasoning_tokens: 0,
            });
        }
        Ok(())
    }
}

impl AnthropicDecoder {
    fn start_block(&mut self, index: u64, start: Option<Json>, completion: &mut Completion) -> Result<(), StreamError> {
        completion.count(size_of::<Block>() + start.as_ref().map_or(0, |start| start.text().len()));
        let mut block =
            Block { citations: start.field("citations").map(|it| it.listed()).unwrap_or_default(), ..Block::default() };
        if matches!(start.type_name().as_str(), "text" | "thinking") {
            block.add(&start, completion);
        }
        if start.type_name() == "tool_use" {
            let text = |name| start.string_at(name).unwrap_or_default();
            let given = start.field("input").map(|input| input.to_string()).unwrap_or_default();
            self.calls.push(CallBlock { index, id: text("id"), name: text("name"), given });
        }
        if self.blocks.insert(index, Block { start, ..block }).is_some() {
            return Err(StreamError::Malformed(format!("the block {index} starts twice")));
        }
        Ok(())
    }
}

impl Block {
    fn add(&mut self, delta: &Option<Json>, completion: &mut Completion) {
        if let Some(text) = delta.string_at("text") {
            self.text_bytes += text.len();
            completion.add_token(text);
        }
        if let Some(text) = delta.string_at("thinking") {
            completion.add_reasoning(&text);
            self.thinking += &text;
        }
        for (name, kept) in [("signature", &mut self.signature), ("partial_json", &mut self.input)] {
            if let Some(text) = delta.string_at(name) {
                completion.count(text.len());
                *kept += &text;
            }
        }
        if let Some(citation) = delta.field("citation") {
            completion.count(citation.text().len());
            self.citations.push(citation);
        }
    }

    /// Of a reply that was cut, unsigned thinking and the provider's own tool calls are left out, since either may be
    /// unfinished and would then be refused.
    fn finish(self, is_cut: bool, completion: &mut Completion) -> Result<(), StreamError> {
        let mut fields = self.start.as_ref().and_then(Json::entries).unwrap_or_default();
        let piece = match self.start.type_name().as_str() {
            "text" => {
                let mut fields = JsonObject::new();
                if !self.citations.is_empty() && !is_cut {
                    fields.set("citations", &self.citations);
                }
                StoredPiece::Text(self.text_bytes, fields)
            }
            "tool_use" => {
                let given = fields.field("input").map(|input| input.to_string()).unwrap_or_default();
                let arguments = if self.input.is_empty() { given } else { self.input };
                let text = |name| fields.string_at(name).unwrap_or_default();
                return Ok(completion.add_call(text("id"), text("name"), arguments, fields.pick(&["caller"]))?);
            }
            "thinking" if is_cut && self.signature.is_empty() => return Ok(()),
            "thinking" => {
                fields.set("thinking", &self.thinking);
                fields.set("signature", &self.signature);
                StoredPiece::Reasoning(Json::of(&fields))
            }
            "redacted_thinking" => StoredPiece::Reasoning(Json::of(&fields)),
            _ if is_cut => return Ok(()),
            _ => {
                if !self.input.is_empty() {
                    fields.set("input", &object_or_empty(&self.input));
                }
                StoredPiece::Native(Json::of(&fields))
            }
        };
        completion.pieces.push(piece);
        Ok(())
    }
}
