//! A model's reply, whichever API it came from, and the message that a node gets for it.

use std::collections::HashSet;
use std::ops::AddAssign;

use osier_graph::{Failure, Json, Usage};
use osier_sandbox::limits::{SMALLEST_ITEM_BYTES, passed};
use serde::Serialize;

use super::call_stream::CallSoFar;
use super::conversation::is_identifier;
use super::json::{EditObject as _, JsonObject, MAX_ITEMS, object};
use super::provider_data::{ProviderData, StoredPiece};
use crate::secrets::Secrets;

/// The names that endpoints have for each reason. The first is OpenAI's.
const REASONS: [&[&str]; 4] = [
    &["stop", "complete", "completed", "end", "end_turn", "eos", "eos_token", "normal", "stop_sequence", "stop_word"],
    &["tool_calls", "function_call", "tool_call", "tool_use"],
    &["length", "max_tokens", "max_output_tokens"],
    &["content_filter", "refusal", "safety", "recitation", "blocklist", "prohibited_content", "spii", "image_safety"],
];
/// The longest id of a tool call that every API takes.
pub const MAX_ID_BYTES: usize = 40;
const MAX_MODEL_NAME_BYTES: usize = 256;

/// The reply so far. It may hold a secret.
#[derive(Default)]
pub struct Completion {
    pub content: String,
    pub reasoning: String,
    pub refusal: String,
    pub finish_reason: Option<String>,
    pub usage: Option<TokenCounts>,
    pub attachments: Vec<JsonObject>,
    pub pieces: Vec<StoredPiece>,
    /// What the endpoint says answered.
    model_name: Option<String>,
    tool_calls: Vec<ToolCall>,
    call_ids: HashSet<String>,
    /// Tokens that have not been streamed yet, because they may be the start of a secret.
    unsent_tokens: Vec<String>,
    /// The bytes that the reply and its decoder have come to hold since they were last counted.
    uncounted_bytes: usize,
}

struct ToolCall {
    id: String,
    name: String,
    arguments: String,
}

/// The input includes the cached tokens, and the output includes the reasoning.
#[derive(Clone, Copy, Default, Serialize)]
pub struct TokenCounts {
    pub input_tokens: u64,
    pub output_tokens: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub cached_tokens: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub cache_write_tokens: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub reasoning_tokens: u64,
}

impl Completion {
    /// Adds to the content, and streams it.
    pub fn add_token(&mut self, token: String) {
        if !token.is_empty() {
            self.count(token.len());
            self.content += &token;
            self.unsent_tokens.push(token);
        }
    }

    pub fn add_reasoning(&mut self, text: &str) {
        self.uncounted_bytes += text.len();
        self.reasoning += text;
    }

    pub fn add_refusal(&mut self, text: &str) {
        self.uncounted_bytes += text.len();
        self.refusal += text;
    }

    /// Adds a whole call. One whose id is missing or already taken is given a random one.
    pub fn add_call(&mut self, id: String, name: String, arguments: String, fields: JsonObject) -> Result<(), Failure> {
        check_call_count(self.tool_calls.len())?;
        let is_usable = !id.is_empty() && !self.call_ids.contains(&id);
        let id = if is_usable { id } else { format!("call_{:016x}", rand::random::<u64>()) };
        let arguments = if arguments.trim().is_empty() { "{}".to_owned() } else { arguments };
        self.call_ids.insert(id.clone());
        self.pieces.push(StoredPiece::Call(id.clone(), fields));
        self.tool_calls.push(ToolCall { id, name, arguments });
        Ok(())
    }

    pub fn add_attachment(&mut self, mime_type: &str, base64: &str) {
        let kind = if mime_type.starts_with("image/") { "image" } else { "file" };
        self.attachments.push(object!("type": kind, "mime_type": mime_type, "base64": base64));
    }

    pub fn name_model(&mut self, name: Option<String>) {
        if let Some(name) = name.filter(|name| (1..=MAX_MODEL_NAME_BYTES).contains(&name.len())) {
            self.model_name = Some(name);
        }
    }

    /// Sets the reason, under OpenAI's name for it if it has one.
    pub fn finish(&mut self, reason: String) {
        if !reason.is_empty() {
            let known = REASONS.into_iter().find(|names| names.iter().any(|name| name.eq_ignore_ascii_case(&reason)));
            self.finish_reason = Some(known.map_or(reason, |names| names[0].to_owned()));
        }
    }

    /// As [`Self::finish`], for an API that gives the same reason with tool calls and without.
    pub fn finish_with_calls(&mut self) {
        if self.has_tool_calls() && self.is_whole() {
            self.finish("tool_calls".to_owned());
        }
    }

    /// Counts an item that is kept, against the task's limits.
    pub fn count(&mut self, bytes: usize) {
        self.uncounted_bytes += bytes.max(SMALLEST_ITEM_BYTES);
    }

    pub fn take_uncounted_bytes(&mut self) -> usize {
        std::mem::take(&mut self.uncounted_bytes)
    }

    /// The tokens that have not been streamed yet. Those that spell a secret become one redacted token.
    pub fn take_tokens(&mut self, secrets: &Secrets) -> Vec<String> {
        let tokens = std::mem::take(&mut self.unsent_tokens);
        let text = tokens.concat();
        let scrubbed = secrets.scrub(&text);
        if scrubbed == text { tokens } else { vec![scrubbed] }
    }

    pub fn calls(&self) -> impl Iterator<Item = CallSoFar<'_>> {
        self.tool_calls.iter().map(ToolCall::whole)
    }

    pub fn call(&self, index: usize) -> Option<CallSoFar<'_>> {
        self.tool_calls.get(index).map(ToolCall::whole)
    }

    pub fn has_tool_calls(&self) -> bool {
        !self.tool_calls.is_empty()
    }

    /// Any other reason, such as a filter's, means that the model did not get to its end.
    pub fn is_whole(&self) -> bool {
        matches!(self.finish_reason.as_deref(), Some("stop" | "tool_calls"))
    }

    /// The message for the node, without its `usage`.
    pub fn message(&self, endpoint_id: &str, secrets: &Secrets) -> JsonObject {
        let mut message = object!("role": "assistant", "content": secrets.scrub(&self.content));
        if self.has_tool_calls() {
            message.set("tool_calls", &self.tool_calls.iter().map(|call| call.to_json(secrets)).collect::<Vec<_>>());
        }
        if !self.reasoning.is_empty() {
            message.set("reasoning", &secrets.scrub(&self.reasoning));
        }
        let scrubbed = |value: Json| Json::parse(&secrets.scrub(value.text())).ok();
        if !self.attachments.is_empty() {
            message.set("attachments", &scrubbed(Json::of(&self.attachments)));
        }
        // An id that other endpoints would refuse is kept for this one, which may have put something in it.
        let has_odd_id = self.call_ids.iter().any(|id| id.len() > MAX_ID_BYTES || !is_identifier(id));
        if has_odd_id || !self.pieces.iter().all(StoredPiece::is_plain) {
            let data = ProviderData { endpoint: endpoint_id.to_owned(), pieces: self.pieces.clone() };
            message.set("provider_data", &scrubbed(Json::of(&data)));
        }
        message.set("finish_reason", &secrets.scrub(self.finish_reason.as_deref().unwrap_or_default()));
        if let Some(name) = &self.model_name {
            message.set("model_name", &secrets.scrub(name));
        }
        message
    }
}

/// Fails if a reply that has this many calls may have no more.
pub fn check_call_count(calls: usize) -> Result<(), Failure> {
    if calls < MAX_ITEMS { Ok(()) } else { Err(passed("tool call", format_args!("{MAX_ITEMS} calls per reply"))) }
}

impl ToolCall {
    fn whole(&self) -> CallSoFar<'_> {
        CallSoFar { id: &self.id, name: &self.name, arguments: &self.arguments, is_complete: true }
    }

    fn to_json(&self, secrets: &Secrets) -> JsonObject {
        let function = object!("name": secrets.scrub(&self.name), "arguments": secrets.scrub(&self.arguments));
        object!("id": secrets.scrub(&self.id), "type": "function", "function": function)
    }
}

impl AddAssign for TokenCounts {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
        self.reasoning_tokens = self.reasoning_tokens.saturating_add(other.reasoning_tokens);
    }
}

impl From<TokenCounts> for Usage {
    fn from(counts: TokenCounts) -> Self {
        Self { input_tokens: counts.input_tokens, output_tokens: counts.output_tokens }
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
