//! Assembles the assistant's message from the chunks of a stream.

use std::fmt;
use std::marker::PhantomData;

use osier_graph::{Failure, Json, Usage};
use osier_sandbox::limits::{SMALLEST_ITEM_BYTES, passed};
use serde::de::{Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::json;

use crate::secrets::Secrets;

/// The most tool calls in one reply, and the most items in any list of a chunk.
const MAX_TOOL_CALLS: usize = 1000;

/// The data of one event. Endpoints differ in what they leave out, so every field is optional.
#[derive(Deserialize)]
pub struct CompletionChunk {
    choices: Option<ShortList<ChunkChoice>>,
    usage: Option<TokenCounts>,
    pub error: Option<Json>,
}

#[derive(Deserialize)]
struct ChunkChoice {
    delta: Option<MessageDelta>,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct MessageDelta {
    content: Option<String>,
    refusal: Option<String>,
    tool_calls: Option<ShortList<ToolCallDelta>>,
}

#[derive(Deserialize)]
struct ToolCallDelta {
    index: Option<u64>,
    id: Option<String>,
    function: Option<FunctionDelta>,
}

#[derive(Default, Deserialize)]
struct FunctionDelta {
    name: Option<String>,
    arguments: Option<Json>,
}

#[derive(Deserialize)]
struct TokenCounts {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
}

/// A list of bounded length. Without the bound, `[{},{},…]` would take 30 times its size once parsed.
struct ShortList<T>(Vec<T>);

/// How the servers that imitate OpenAI's API say that a reply is whole.
const WHOLE: [&str; 10] =
    ["stop", "complete", "completed", "end", "end_turn", "eos", "eos_token", "normal", "stop_sequence", "stop_word"];
const WHOLE_WITH_CALLS: [&str; 4] = ["tool_calls", "function_call", "tool_call", "tool_use"];
const AT_CAP: [&str; 3] = ["length", "max_tokens", "max_output_tokens"];

/// OpenAI's name for the reason, if it has one. Any other reason, such as a filter's, means that the reply is not whole.
fn standard_reason(reason: String) -> String {
    let synonyms: [&[&str]; 3] = [&WHOLE, &WHOLE_WITH_CALLS, &AT_CAP];
    let known = synonyms.into_iter().find(|names| names.iter().any(|name| name.eq_ignore_ascii_case(&reason)));
    known.map_or(reason, |names| names[0].to_owned())
}

/// The reply so far.
#[derive(Default)]
pub struct Completion {
    pub content: String,
    pub refusal: String,
    pub finish_reason: Option<String>,
    pub usage: Option<Usage>,
    tool_calls: Vec<PartialToolCall>,
    /// Tokens that have not been streamed yet, because they may be the start of a secret.
    unsent_tokens: Vec<String>,
}

#[derive(Default)]
struct PartialToolCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
}

impl Completion {
    /// Adds a chunk, and returns how many more bytes the completion now holds.
    pub fn add(&mut self, chunk: CompletionChunk) -> Result<usize, Failure> {
        if let Some(counts) = chunk.usage {
            self.usage = Some(Usage {
                input_tokens: counts.prompt_tokens.unwrap_or(0),
                output_tokens: counts.completion_tokens.unwrap_or(0),
            });
        }
        let Some(choice) = chunk.choices.and_then(|choices| choices.0.into_iter().next()) else { return Ok(0) };
        let mut bytes = 0;
        if let Some(reason) = choice.finish_reason
            && !reason.is_empty()
        {
            bytes += reason.len();
            self.finish_reason = Some(standard_reason(reason));
        }
        let delta = choice.delta.unwrap_or_default();
        if let Some(refusal) = delta.refusal {
            bytes += refusal.len();
            self.refusal += &refusal;
        }
        if let Some(token) = delta.content
            && !token.is_empty()
        {
            bytes += token.len().max(SMALLEST_ITEM_BYTES);
            self.content += &token;
            self.unsent_tokens.push(token);
        }
        for call in delta.tool_calls.into_iter().flat_map(|calls| calls.0) {
            bytes += self.add_to_tool_call(call)?;
        }
        Ok(bytes)
    }

    fn add_to_tool_call(&mut self, delta: ToolCallDelta) -> Result<usize, Failure> {
        let id = delta.id.unwrap_or_default();
        // Some endpoints give every call the same index, or none, and mark a new call by its id alone.
        let continues = |call: &PartialToolCall| {
            call.index == delta.index && (id.is_empty() || call.id.is_empty() || call.id == id)
        };
        let call = match self.tool_calls.iter().rposition(continues) {
            Some(known) => &mut self.tool_calls[known],
            None if self.tool_calls.len() == MAX_TOOL_CALLS => {
                return Err(passed("tool call", format_args!("{MAX_TOOL_CALLS} calls per reply")));
            }
            None => self.tool_calls.push_mut(PartialToolCall { index: delta.index, ..PartialToolCall::default() }),
        };
        let mut bytes = 0;
        if call.id.is_empty() {
            bytes += id.len();
            call.id = id;
        }
        let function = delta.function.unwrap_or_default();
        // Some endpoints repeat the whole name in every chunk.
        if let Some(name) = function.name
            && name != call.name
        {
            bytes += name.len();
            call.name += &name;
        }
        if let Some(arguments) = function.arguments {
            let text = arguments.string().unwrap_or_else(|| arguments.to_string());
            bytes += text.len();
            call.arguments += &text;
        }
        Ok(bytes)
    }

    /// The tokens that have not been streamed yet. Those that spell a secret become one redacted token.
    pub fn take_tokens(&mut self, secrets: &Secrets) -> Vec<String> {
        let tokens = std::mem::take(&mut self.unsent_tokens);
        let text = tokens.concat();
        let scrubbed = secrets.scrub(&text);
        if scrubbed == text { tokens } else { vec![scrubbed] }
    }

    pub fn has_tool_calls(&self) -> bool {
        !self.tool_calls.is_empty()
    }

    /// The message for the node. A tool call that came without an id is given a random one.
    pub fn into_message(mut self, secrets: &Secrets) -> Json {
        let mut message = json!({"role": "assistant", "content": secrets.scrub(&self.content)});
        self.tool_calls.sort_by_key(|call| call.index);
        if self.has_tool_calls() {
            message["tool_calls"] = self.tool_calls.iter().map(|call| call.to_json(secrets)).collect();
        }
        message["finish_reason"] = secrets.scrub(&self.finish_reason.unwrap_or_default()).into();
        message.into()
    }
}

impl PartialToolCall {
    fn to_json(&self, secrets: &Secrets) -> serde_json::Value {
        let id =
            if self.id.is_empty() { format!("call_{:016x}", rand::random::<u64>()) } else { secrets.scrub(&self.id) };
        let arguments = if self.arguments.is_empty() { "{}".to_owned() } else { secrets.scrub(&self.arguments) };
        json!({"id": id, "type": "function", "function": {"name": secrets.scrub(&self.name), "arguments": arguments}})
    }
}

/// The text of an `error` field, which endpoints give as a string or as an object with a `message`.
pub fn error_text(error: &Json) -> String {
    error.get("message").as_ref().unwrap_or(error).string().unwrap_or_else(|| error.to_string())
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ShortList<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ShortListVisitor(PhantomData))
    }
}

struct ShortListVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ShortListVisitor<T> {
    type Value = ShortList<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut given: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = given.next_element()? {
            if items.len() == MAX_TOOL_CALLS {
                return Err(A::Error::custom(format_args!("a list is past the limit of {MAX_TOOL_CALLS} items")));
            }
            items.push(item);
        }
        Ok(ShortList(items))
    }
}
