//! Puts the assistant's message together from the pieces of a stream.

use osier_graph::{Json, Usage};
use serde::Deserialize;
use serde_json::json;

use crate::secrets::Secrets;

/// One event. Endpoints differ in what they leave out, so all is optional.
#[derive(Deserialize)]
pub struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Tokens>,
    pub error: Option<Json>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct Delta {
    content: Option<String>,
    refusal: Option<String>,
    tool_calls: Option<Vec<CallPiece>>,
}

#[derive(Deserialize)]
struct CallPiece {
    index: Option<u64>,
    id: Option<String>,
    function: Option<FunctionPiece>,
}

#[derive(Default, Deserialize)]
struct FunctionPiece {
    name: Option<String>,
    arguments: Option<Json>,
}

#[derive(Deserialize)]
struct Tokens {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
}

#[derive(Default)]
pub struct Draft {
    pub content: String,
    pub refusal: String,
    pub finish_reason: Option<String>,
    pub usage: Option<Usage>,
    calls: Vec<ToolCall>,
    /// Tokens that are not yet shown, because they may be the start of a secret.
    withheld: Vec<String>,
}

#[derive(Default)]
struct ToolCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
}

impl Draft {
    /// Takes in a chunk, and returns how many bytes that added.
    pub fn add(&mut self, chunk: Chunk) -> usize {
        if let Some(Tokens { prompt_tokens, completion_tokens }) = chunk.usage {
            let (input_tokens, output_tokens) = (prompt_tokens.unwrap_or(0), completion_tokens.unwrap_or(0));
            self.usage = Some(Usage { input_tokens, output_tokens });
        }
        let Some(choice) = chunk.choices.and_then(|choices| choices.into_iter().next()) else { return 0 };
        self.finish_reason = choice.finish_reason.filter(|reason| !reason.is_empty()).or(self.finish_reason.take());
        let delta = choice.delta.unwrap_or_default();
        let (token, refusal) = (delta.content.unwrap_or_default(), delta.refusal.unwrap_or_default());
        let bytes = token.len() + refusal.len();
        self.refusal += &refusal;
        self.content += &token;
        self.withheld.extend(Some(token).filter(|token| !token.is_empty()));
        bytes + delta.tool_calls.into_iter().flatten().map(|piece| self.add_to_call(piece)).sum::<usize>()
    }

    fn add_to_call(&mut self, piece: CallPiece) -> usize {
        let id = piece.id.unwrap_or_default();
        // Some endpoints give every call the same index, or none, and mark a new call by its id alone.
        let known = self
            .calls
            .iter()
            .rposition(|call| call.index == piece.index && (id.is_empty() || call.id.is_empty() || call.id == id));
        let call = match known {
            Some(known) => &mut self.calls[known],
            None => self.calls.push_mut(ToolCall { index: piece.index, ..ToolCall::default() }),
        };
        let function = piece.function.unwrap_or_default();
        let name = function.name.filter(|name| *name != call.name).unwrap_or_default();
        let arguments = function.arguments.map(|text| text.string().unwrap_or_else(|| text.to_string()));
        let arguments = arguments.unwrap_or_default();
        call.name += &name;
        call.arguments += &arguments;
        let bytes = id.len() + name.len() + arguments.len();
        if call.id.is_empty() {
            call.id = id;
        }
        bytes
    }

    /// The tokens that can now be shown. After the `last` chunk, that is all of them.
    pub fn release(&mut self, secrets: &Secrets, last: bool) -> Vec<String> {
        if self.withheld.is_empty() || (!last && secrets.may_continue(&self.content)) {
            return Vec::new();
        }
        let tokens = std::mem::take(&mut self.withheld);
        let text = tokens.concat();
        let scrubbed = secrets.scrub(&text);
        if scrubbed == text { tokens } else { vec![scrubbed] }
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// The message. A tool call that came without an id gets one that begins with `id_prefix`.
    pub fn message(mut self, secrets: &Secrets, id_prefix: &str) -> Json {
        let mut message = json!({"role": "assistant", "content": secrets.scrub(&self.content)});
        self.calls.sort_by_key(|call| call.index);
        let calls = self.calls.iter().enumerate().map(|(n, call)| {
            let id = if call.id.is_empty() { format!("{id_prefix}_{n}") } else { secrets.scrub(&call.id) };
            let arguments = if call.arguments.is_empty() { "{}".to_owned() } else { secrets.scrub(&call.arguments) };
            json!({"id": id, "type": "function", "function": {"name": secrets.scrub(&call.name), "arguments": arguments}})
        });
        if self.has_calls() {
            message["tool_calls"] = calls.collect();
        }
        message.into()
    }
}
