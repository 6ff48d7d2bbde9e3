//! Adds chunks up to a message, for the mode `messages`.
//!
//! That mode sends the whole message again with each piece, which would cost the square of its length. So a long
//! message is sent less often.

use std::time::{Duration, Instant};

use indexmap::IndexMap;
use osier::Json;
use serde_json::{Map, Value, json};

use super::partial_json::close_object;
use crate::wire::messages::LangChainCall;

/// Up to this size a message is sent with every piece.
const SHORT_BYTES: usize = 2048;
/// A longer one is sent once it has grown by this part of its size, or this long after it was last sent.
const GROWTH: usize = 16;
const INTERVAL: Duration = Duration::from_millis(100);

/// The fields that say which block or call a piece belongs to, and that pieces may repeat.
const LABELS: [&str; 5] = ["id", "index", "type", "name", "call_id"];

#[derive(Default)]
pub struct PartialMessage {
    fields: Map<String, Value>,
    has_ended: bool,
    /// Roughly what has been added since it was last sent, if anything has.
    unsent_bytes: Option<usize>,
    /// When it was last sent, and its size then.
    sent: Option<(Instant, usize)>,
}

impl PartialMessage {
    pub fn add(&mut self, chunk: &Json) {
        let unsent_bytes = self.unsent_bytes.get_or_insert(0);
        for (name, text) in chunk.entries().unwrap_or_default() {
            let Ok(value) = text.to::<Value>() else { continue };
            match name.as_str() {
                "type" | "tool_calls" | "invalid_tool_calls" => {}
                "chunk_position" => self.has_ended |= value == "last",
                "content" | "additional_kwargs" | "tool_call_chunks" | "usage_metadata" => {
                    // Those that are empty take two bytes.
                    *unsent_bytes += if value.is_null() { 0 } else { text.text().len().saturating_sub(2) };
                    merge(self.fields.entry(name).or_insert(Value::Null), value);
                }
                _ => overwrite(self.fields.entry(name).or_insert(Value::Null), value),
            }
        }
    }

    pub fn has_unsent(&self) -> bool {
        self.unsent_bytes.is_some()
    }

    pub fn is_due(&self) -> bool {
        let Some((time, bytes)) = self.sent else { return true };
        let has_grown = self.unsent_bytes.unwrap_or(0) >= bytes / GROWTH;
        self.has_ended || bytes < SHORT_BYTES || has_grown || time.elapsed() >= INTERVAL
    }

    /// The message so far, which then counts as sent.
    pub fn send(&mut self) -> Json {
        let mut message = IndexMap::from([("type", Json::of("ai"))]);
        let shown = self.fields.iter().filter(|(name, _)| *name != "tool_call_chunks");
        message.extend(shown.map(|(name, value)| (name.as_str(), Json::of(value))));
        let (mut valid, mut invalid) = (Vec::new(), Vec::new());
        for call in self.fields.get("tool_call_chunks").and_then(Value::as_array).into_iter().flatten() {
            let (id, name) = (Some(Json::of(&call["id"])), Some(Json::of(&call["name"])));
            let arguments = call["args"].as_str().unwrap_or_default();
            match close_object(arguments) {
                Some(arguments) => valid.push(LangChainCall::new(id, name, arguments)),
                None => invalid.push(LangChainCall::invalid(id, name, arguments)),
            }
        }
        message.extend([("tool_calls", Json::of(&valid)), ("invalid_tool_calls", Json::of(&invalid))]);
        let message = Json::of(&message);
        self.unsent_bytes = None;
        self.sent = Some((Instant::now(), message.text().len()));
        message
    }
}

/// Texts are joined and counts added. An item of a list continues the earlier one that has its `index`.
fn merge(whole: &mut Value, piece: Value) {
    match (whole, piece) {
        (_, Value::Null) => {}
        (Value::String(whole), Value::String(piece)) => *whole += &piece,
        (Value::Number(whole), Value::Number(piece)) => {
            let sum = whole.as_u64().zip(piece.as_u64()).map(|(whole, piece)| whole.saturating_add(piece));
            *whole = sum.map_or(piece, Into::into);
        }
        (Value::Object(whole), Value::Object(piece)) => {
            for (name, value) in piece {
                let is_label = LABELS.contains(&name.as_str());
                let known = whole.entry(name).or_insert(Value::Null);
                if !is_label || known.is_null() || *known == "" {
                    merge(known, value);
                }
            }
        }
        (Value::Array(whole), Value::Array(piece)) => {
            for item in piece {
                match whole.iter_mut().rfind(|earlier| continues(earlier, &item)) {
                    Some(earlier) => merge(earlier, item),
                    None => whole.push(item),
                }
            }
        }
        // Content is text in some pieces and a list of blocks in others.
        (Value::Array(whole), Value::String(text)) => whole.extend(text_block(&text)),
        (whole, Value::Array(piece)) if whole.is_string() => {
            *whole = text_block(whole.as_str().unwrap_or_default()).into_iter().collect();
            merge(whole, Value::Array(piece));
        }
        (whole, piece) => *whole = piece,
    }
}

fn continues(earlier: &Value, item: &Value) -> bool {
    let has_id = |value: &Value| value["id"].as_str().is_some_and(|id| !id.is_empty());
    let is_another = has_id(earlier) && has_id(item) && earlier["id"] != item["id"];
    !item["index"].is_null() && earlier["index"] == item["index"] && !is_another
}

fn text_block(text: &str) -> Option<Value> {
    (!text.is_empty()).then(|| json!({"type": "text", "text": text}))
}

fn overwrite(whole: &mut Value, piece: Value) {
    match (whole, piece) {
        (_, Value::Null) => {}
        (Value::Object(whole), Value::Object(piece)) => whole.extend(piece.into_iter().filter(|(_, it)| !it.is_null())),
        (whole, piece) => *whole = piece,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_calls_and_counts_add_up() {
        let mut message = PartialMessage::default();
        for chunk in [
            json!({"id": "m", "content": "", "usage_metadata": {"input_tokens": 7}, "response_metadata": {"model": "a"}}),
            json!({"content": [{"type": "text", "text": "Hel", "index": 0}]}),
            json!({"content": [{"type": "text", "text": "lo", "index": 0}], "usage_metadata": null}),
            json!({"content": "", "tool_call_chunks": [{"index": 1, "id": "a", "name": "f", "args": "{\"n\": "}]}),
            json!({"tool_call_chunks": [{"index": 1, "id": null, "name": "f", "args": "[1, \"t"}]}),
            json!({"tool_call_chunks": [{"index": 1, "id": "b", "name": "g", "args": "no"}]}),
            json!({"id": "m", "usage_metadata": {"input_tokens": 1}, "response_metadata": {"model": "a", "end": 1}}),
        ] {
            message.add(&chunk.into());
        }
        let whole: Value = message.send().to().unwrap();
        assert_eq!(whole["content"], json!([{"type": "text", "text": "Hello", "index": 0}]));
        assert_eq!(
            whole["tool_calls"],
            json!([{"name": "f", "args": {"n": [1, "t"]}, "id": "a", "type": "tool_call"}])
        );
        assert_eq!(whole["invalid_tool_calls"][0]["args"], "no");
        assert_eq!((&whole["id"], &whole["usage_metadata"]), (&json!("m"), &json!({"input_tokens": 8})));
        assert_eq!(whole["response_metadata"], json!({"model": "a", "end": 1}));
    }
}
