//! The events of a reply. Only its text is taken from the deltas, and all else from the finished items. The deltas of
//! its tool calls are only streamed.

use osier_graph::Json;

use crate::chat::api::Decoder;
use crate::chat::call_stream::CallSoFar;
use crate::chat::error::ReportedError;
use crate::chat::json::Fields as _;
use crate::chat::provider_data::StoredPiece;
use crate::chat::reply::{Completion, TokenCounts, check_call_count};
use crate::chat::stream::StreamError;

#[derive(Default)]
pub struct ResponsesDecoder {
    items: Vec<Json>,
    calls: Vec<OpenCall>,
}

struct OpenCall {
    output_index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    is_done: bool,
}

impl Decoder for ResponsesDecoder {
    fn event(&mut self, event: &Json, completion: &mut Completion) -> Result<(), StreamError> {
        match event.type_name().as_str() {
            "response.output_text.delta" => completion.add_token(event.string_at("delta").unwrap_or_default()),
            "response.output_item.added" if event.field("item").type_name() == "function_call" => {
                check_call_count(self.calls.len())?;
                completion.count(event.text().len());
                let text = |name| event.field("item").string_at(name).unwrap_or_default();
                self.calls.push(OpenCall {
                    output_index: event.count_at("output_index"),
                    id: text("call_id"),
                    name: text("name"),
                    arguments: String::new(),
                    is_done: false,
                });
            }
            "response.function_call_arguments.delta" => {
                if let Some((call, delta)) = self.call_of(event).zip(event.string_at("delta")) {
                    completion.count(delta.len());
                    call.arguments += &delta;
                }
            }
            "response.output_item.done" => {
                completion.count(event.text().len());
                if let Some((call, whole)) = self.call_of(event).zip(event.field("item").string_at("arguments")) {
                    call.arguments = if whole.trim().is_empty() { "{}".to_owned() } else { whole };
                    call.is_done = true;
                }
                self.items.extend(event.field("item"));
            }
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.body(&event.field("response").unwrap_or_else(Json::empty_object), completion)?;
            }
            "error" => return Err(StreamError::Reported(ReportedError::of(event))),
            _ => {}
        }
        Ok(())
    }

    fn body(&mut self, response: &Json, completion: &mut Completion) -> Result<(), StreamError> {
        if let Some(error) = response.field("error") {
            return Err(StreamError::Reported(ReportedError::of(&error)));
        }
        completion.name_model(response.string_at("model"));
        // Some servers list the items only at the end, and some only as they finish.
        let items = response.list_at("output")?;
        if items.len() > self.items.len() {
            completion.count(items[self.items.len()..].iter().map(|item| item.text().len()).sum());
            self.items = items;
        }
        completion.usage = response.field("usage").map(|usage| TokenCounts {
            input_tokens: usage.count_at("input_tokens").unwrap_or(0),
            output_tokens: usage.count_at("output_tokens").unwrap_or(0),
            cached_tokens: usage.field("input_tokens_details").count_at("cached_tokens").unwrap_or(0),
            cache_write_tokens: usage.field("input_tokens_details").count_at("cache_write_tokens").unwrap_or(0),
            reasoning_tokens: usage.field("output_tokens_details").count_at("reasoning_tokens").unwrap_or(0),
        });
        let reason = response.field("incomplete_details").string_at("reason");
        completion.finish(reason.or(response.string_at("status")).unwrap_or_default());
        Ok(())
    }

    fn open_call(&self, index: usize) -> Option<CallSoFar<'_>> {
        let OpenCall { id, name, arguments, is_done, .. } = self.calls.get(index)?;
        Some(CallSoFar { id, name, arguments, is_complete: *is_done })
    }

    fn finish(&mut self, completion: &mut Completion) -> Result<(), StreamError> {
        let mut content = String::new();
        for item in std::mem::take(&mut self.items) {
            let text = |name| item.string_at(name).unwrap_or_default();
            match item.type_name().as_str() {
                "message" => {
                    let start = content.len();
                    for part in item.list_at("content")? {
                        content += &part.string_at("text").unwrap_or_default();
                        completion.add_refusal(&part.string_at("refusal").unwrap_or_default());
                    }
                    completion.pieces.push(StoredPiece::Text(content.len() - start, item.pick(&["id", "phase"])));
                }
                "function_call" => {
                    completion.add_call(
                        text("call_id"),
                        text("name"),
                        text("arguments"),
                        item.pick(&["id", "namespace"]),
                    )?;
                }
                "reasoning" => {
                    for part in item.list_at("summary")?.into_iter().chain(item.list_at("content")?) {
                        let separator = if completion.reasoning.is_empty() { "" } else { "\n\n" };
                        completion.add_reasoning(&format!("{separator}{}", part.string_at("text").unwrap_or_default()));
                    }
                    let mut kept = item.pick(&["type", "id", "summary", "content", "encrypted_content"]);
                    kept.retain(|name, value| name != "content" || value.text() != "[]");
                    completion.pieces.push(StoredPiece::Reasoning(Json::of(&kept)));
                }
                // It could only be sent back by its id, and nothing is stored under that.
                "image_generation_call" => {
                    let format = item.string_at("output_format").unwrap_or("png".to_owned());
                    completion.add_attachment(&format!("image/{format}"), &text("result"));
                }
                _ => completion.pieces.push(StoredPiece::Native(item)),
            }
        }
        // What the deltas did not bring, as when there were none.
        if let Some(rest) = content.strip_prefix(&completion.content) {
            completion.add_token(rest.to_owned());
        }
        completion.finish_with_calls();
        Ok(())
    }
}

impl ResponsesDecoder {
    fn call_of(&mut self, event: &Json) -> Option<&mut OpenCall> {
        let index = event.count_at("output_index");
        self.calls.iter_mut().rfind(|call| call.output_index == index)
    }
}
