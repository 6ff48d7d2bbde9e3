//! The APIs that endpoints speak. Each has an encoder of requests and a decoder of replies, and neither does any I/O.

mod anthropic;
mod chat;
mod gemini;
mod responses;

use osier_graph::{Json, ModelApi};

use super::call_stream::CallSoFar;
use super::conversation::{self, Target, Turn};
use super::json::{Fields as _, JsonObject, object};
use super::quirks::Quirks;
use super::reply::Completion;
use super::stream::StreamError;
use super::structured::ReplyFormat;

/// The names of the cap on a reply's length.
pub const CAPS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
/// Anthropic's reason for a reply that goes on if it is sent back.
pub const PAUSE_TURN: &str = "pause_turn";

/// One request to one endpoint, in the terms of the chat completions API.
pub struct Query<'a> {
    pub endpoint_id: &'a str,
    /// The endpoint's name for the model.
    pub model: &'a str,
    pub messages: &'a [JsonObject],
    /// Each is `{type: "function", function}`, or else a tool that the provider runs, in the provider's own form.
    pub tools: &'a [Json],
    pub format: &'a ReplyFormat,
    /// The other fields. Those that the API has no other name for are sent as they are.
    pub fields: &'a JsonObject,
    pub caches_prompt: bool,
    /// Whether the last message is a paused reply, which the model is to go on with.
    pub is_continuation: bool,
    pub quirks: &'a Quirks,
}

/// Adds what an endpoint sends to a [`Completion`].
pub trait Decoder: Send {
    /// Takes the data of one event.
    fn event(&mut self, event: &Json, completion: &mut Completion) -> Result<(), StreamError>;
    /// Takes a response that is one JSON value, in place of all events.
    fn body(&mut self, body: &Json, completion: &mut Completion) -> Result<(), StreamError>;
    /// One of the tool calls that [`Self::finish`] will add, in the order in which they began, if it can be shown yet.
    fn open_call(&self, _index: usize) -> Option<CallSoFar<'_>> {
        None
    }
    /// Adds whatever had to wait for the end of the reply.
    fn finish(&mut self, completion: &mut Completion) -> Result<(), StreamError>;
}

/// A request's `tool_choice`.
enum ToolChoice {
    Auto,
    None,
    Required,
    Function(String),
    /// It is in the API's own form.
    Native(Json),
}

pub fn encode(api: ModelApi, query: &Query<'_>) -> JsonObject {
    match api {
        ModelApi::Chat => chat::encode(query),
        ModelApi::Anthropic => anthropic::encode(query),
        ModelApi::Responses => responses::encode(query),
        ModelApi::Gemini => gemini::encode(query),
    }
}

pub fn decoder(api: ModelApi) -> Box<dyn Decoder> {
    match api {
        ModelApi::Chat => Box::<chat::ChatDecoder>::default(),
        ModelApi::Anthropic => Box::<anthropic::AnthropicDecoder>::default(),
        ModelApi::Responses => Box::<responses::ResponsesDecoder>::default(),
        ModelApi::Gemini => Box::new(gemini::GeminiDecoder),
    }
}

impl Query<'_> {
    fn turns(&self, accepts_id: fn(&str) -> bool) -> Vec<Turn> {
        conversation::turns(self.messages, &self.target(accepts_id))
    }

    fn target(&self, accepts_id: fn(&str) -> bool) -> Target<'_> {
        let tool_names = self.tools.iter().filter_map(|tool| function_of(tool).string_at("name")).collect();
        Target { endpoint_id: self.endpoint_id, accepts_id, accepts_own_ids: true, tool_names }
    }

    /// The fields, without those that only the chat completions API has and that are read from `self`.
    fn portable_fields(&self) -> JsonObject {
        let mut fields = self.fields.clone();
        fields.retain(|name, _| !matches!(name.as_str(), "response_format" | "tool_choice" | "n"));
        fields.retain(|name, _| !CAPS.contains(&name.as_str()));
        fields
    }

    fn cap(&self) -> Option<Json> {
        CAPS.into_iter().find_map(|name| self.fields.field(name))
    }

    fn tool_choice(&self) -> Option<ToolChoice> {
        let choice = self.fields.field("tool_choice")?;
        Some(match (choice.string().as_deref(), choice.field("function").string_at("name")) {
            (Some("auto"), _) => ToolChoice::Auto,
            (Some("none"), _) => ToolChoice::None,
            (Some("required" | "any"), _) => ToolChoice::Required,
            (_, Some(name)) => ToolChoice::Function(name),
            _ => ToolChoice::Native(choice),
        })
    }
}

/// `{name, description, parameters}`, if the node runs the tool.
fn function_of(tool: &Json) -> Option<Json> {
    tool.field("function").filter(|_| tool.type_name() == "function")
}

/// A function's schema, which most APIs require to be there and to say that it is an object's.
fn parameters_of(function: &Json) -> JsonObject {
    let given = function.field("parameters").and_then(|schema| schema.entries());
    let mut schema = given.unwrap_or_else(|| object!("properties": JsonObject::new()));
    schema.entry("type".to_owned()).or_insert_with(|| Json::of("object"));
    schema
}

/// Adds to the last of `messages` if it has the same role, since some APIs require roles to alternate.
fn append(messages: &mut Vec<(&'static str, Vec<JsonObject>)>, role: &'static str, blocks: Vec<JsonObject>) {
    match messages.last_mut() {
        _ if blocks.is_empty() => {}
        Some((last, earlier)) if *last == role => earlier.extend(blocks),
        _ => messages.push((role, blocks)),
    }
}
