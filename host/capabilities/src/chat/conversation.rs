//! Makes a conversation that endpoints accept out of any list of messages.
//!
//! A result is held by its call, so neither can be sent without the other. The stored messages are never changed.

use std::collections::HashSet;

use osier_graph::message::FunctionCall;
use osier_graph::{Digest, Json};

use super::content::Content;
use super::json::{EditObject as _, Fields as _, JsonObject, object_or_empty};
use super::provider_data::{ProviderData, StoredPiece};

pub const NOT_COMPLETED: &str = "The call was not completed.";
const MAX_NAME_BYTES: usize = 64;
/// The fields of a message that are read here, or that mean nothing to an endpoint.
const NOT_PASSED_ON: [&str; 16] = [
    "role",
    "content",
    "tool_calls",
    "tool_call_id",
    "status",
    "provider_data",
    "reasoning",
    "attachments",
    "finish_reason",
    "usage",
    "model",
    "model_name",
    "example",
    "tool_call_chunks",
    "chunk_position",
    "metadata",
];

pub enum Turn {
    /// A message from the system, the user, or a role that only some servers know.
    Prompt(Prompt),
    Assistant(AssistantTurn),
}

pub struct Prompt {
    pub role: String,
    pub content: Content,
    /// The message's other fields, such as `name`. Only the chat completions API is sent them.
    pub fields: JsonObject,
}

pub struct AssistantTurn {
    pub text: String,
    pub calls: Vec<Call>,
    pub fields: JsonObject,
    /// Empty unless the message came from the endpoint that it is going to.
    stored_pieces: Vec<StoredPiece>,
}

pub struct Call {
    /// No other call in the conversation has it.
    pub id: String,
    stored_id: String,
    pub name: String,
    /// An object.
    pub arguments: Json,
    pub result: ToolResult,
    is_answered: bool,
}

pub struct ToolResult {
    pub content: Content,
    pub is_error: bool,
    pub fields: JsonObject,
}

/// A piece of an assistant's turn, with any fields that its endpoint gave it.
pub enum Piece<'a> {
    Text(&'a str, JsonObject),
    Call(&'a Call, JsonObject),
    Reasoning(&'a Json),
    Native(&'a Json),
}

/// What the endpoint that a conversation is for takes.
pub struct Target<'a> {
    pub endpoint_id: &'a str,
    pub accepts_id: fn(&str) -> bool,
    /// Whether it also takes any other id that it gave itself.
    pub accepts_own_ids: bool,
    /// The names of the request's tools, which are sent as they are.
    pub tool_names: Vec<String>,
}

/// Takes messages that have a `role`. The result has at least one turn.
pub fn turns(messages: &[JsonObject], target: &Target<'_>) -> Vec<Turn> {
    let mut turns = Vec::new();
    let mut used_ids = HashSet::new();
    // The place of each turn that made calls.
    let mut callers = Vec::new();
    for message in messages {
        let role = message.string_at("role").unwrap_or_default();
        match role.as_str() {
            "assistant" => {
                let turn = AssistantTurn::parse(message, target, &mut used_ids);
                if !turn.calls.is_empty() {
                    callers.push(turns.len());
                } else if turn.text.trim().is_empty() && !turn.has_native_pieces() {
                    continue;
                }
                turns.push(Turn::Assistant(turn));
            }
            "tool" => add_result(message, &mut turns, &callers),
            _ => {
                let mut prompt = Prompt::new(&role, Content::parse(message.get("content")));
                prompt.fields = other_fields(message);
                if prompt.content.is_blank() {
                    if prompt.is_instruction() {
                        continue;
                    }
                    prompt.content = Content::of_text("(empty)");
                }
                turns.push(Turn::Prompt(prompt));
            }
        }
    }
    if turns.is_empty() {
        turns.push(user_turn("Continue."));
    }
    turns
}

/// Takes out the system's messages, and makes the rest begin with the user and end with the user or a tool's result.
pub fn split_instructions(turns: Vec<Turn>, may_end_with_assistant: bool) -> (Vec<Content>, Vec<Turn>) {
    let mut instructions = Vec::new();
    let mut rest = Vec::new();
    for turn in turns {
        match turn {
            Turn::Prompt(prompt) if prompt.is_instruction() => instructions.push(prompt.content),
            turn => rest.push(turn),
        }
    }
    if matches!(rest.first(), Some(Turn::Assistant(_))) {
        rest.insert(0, user_turn("(The start of the conversation is left out.)"));
    }
    let is_answerable = match rest.last() {
        Some(Turn::Assistant(turn)) => may_end_with_assistant || !turn.calls.is_empty(),
        Some(Turn::Prompt(_)) => true,
        None => false,
    };
    if !is_answerable {
        rest.push(user_turn("Continue."));
    }
    (instructions, rest)
}

/// Where the turns begin that have followed the user's last message.
pub fn start_of_tool_loop(turns: &[Turn]) -> usize {
    let is_users = |turn: &Turn| matches!(turn, Turn::Prompt(prompt) if !prompt.is_instruction());
    turns.iter().rposition(is_users).map_or(0, |last| last + 1)
}

pub fn is_identifier(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_identifier_char)
}

fn is_identifier_char(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-')
}

fn user_turn(text: &str) -> Turn {
    Turn::Prompt(Prompt::new("user", Content::of_text(text)))
}

/// Gives the result to the latest call with its id, wherever that is, or drops it if there is none.
fn add_result(message: &JsonObject, turns: &mut [Turn], callers: &[usize]) {
    // With this bound, a conversation of nothing but orphans still takes linear time.
    const TURNS_SEARCHED: usize = 16;
    let id = message.string_at("tool_call_id").unwrap_or_default();
    for &place in callers.iter().rev().take(TURNS_SEARCHED) {
        let Turn::Assistant(AssistantTurn { calls, .. }) = &mut turns[place] else { continue };
        let open = calls.iter().position(|call| call.stored_id == id && !call.is_answered);
        if let Some(index) = open.or_else(|| calls.iter().rposition(|call| call.stored_id == id)) {
            calls[index].is_answered = true;
            calls[index].result = ToolResult {
                content: Content::parse_result(message.get("content")),
                is_error: message.string_at("status").as_deref() == Some("error"),
                fields: other_fields(message),
            };
            return;
        }
    }
}

fn other_fields(message: &JsonObject) -> JsonObject {
    let mut fields = message.clone();
    fields.retain(|name, _| !NOT_PASSED_ON.contains(&name.as_str()));
    if let Some(name) = fields.string_at("name") {
        fields.set("name", &valid_name(&name));
    }
    fields
}

/// A name that every API takes. A model that makes up a tool can call it anything.
fn valid_name(name: &str) -> String {
    let prefix = if name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') { "" } else { "_" };
    let letters = name.chars().map(|letter| if is_identifier_char(letter) { letter } else { '_' });
    prefix.chars().chain(letters).take(MAX_NAME_BYTES).collect()
}

/// Nine letters and digits, which every API takes. They depend only on earlier calls, so a cached prompt still matches.
fn new_id(used: &HashSet<String>) -> String {
    let mut digest = Digest::of(used.len().to_string());
    while used.contains(&digest.hex()[..9]) {
        digest = Digest::of(digest.0);
    }
    digest.hex()[..9].to_owned()
}

impl Prompt {
    fn new(role: &str, content: Content) -> Self {
        Self { role: role.to_owned(), content, fields: JsonObject::new() }
    }

    pub fn is_instruction(&self) -> bool {
        matches!(self.role.as_str(), "system" | "developer")
    }
}

impl AssistantTurn {
    fn parse(message: &JsonObject, target: &Target<'_>, used_ids: &mut HashSet<String>) -> Self {
        let data = message.get("provider_data").and_then(|data| data.to::<ProviderData>().ok());
        let own_pieces = data.filter(|data| data.endpoint == target.endpoint_id).map(|data| data.pieces);
        let mut calls = Vec::new();
        for call in message.get("tool_calls").and_then(Json::items).unwrap_or_default() {
            let Some(call) = FunctionCall::parse(&call) else { continue };
            let stored_id = call.id.and_then(|id| id.string()).unwrap_or_default();
            let is_own = own_pieces.is_some() && !stored_id.is_empty();
            let is_accepted = (target.accepts_id)(&stored_id) || (is_own && target.accepts_own_ids);
            let id = if is_accepted && !used_ids.contains(&stored_id) { stored_id.clone() } else { new_id(used_ids) };
            used_ids.insert(id.clone());
            let name = call.name.and_then(|name| name.string()).unwrap_or_default();
            calls.push(Call {
                id,
                stored_id,
                name: if target.tool_names.contains(&name) { name } else { valid_name(&name) },
                arguments: object_or_empty(&call.arguments),
                result: ToolResult {
                    content: Content::of_text(NOT_COMPLETED),
                    is_error: true,
                    fields: JsonObject::new(),
                },
                is_answered: false,
            });
        }
        Self {
            text: Content::parse(message.get("content")).text(),
            calls,
            fields: other_fields(message),
            stored_pieces: own_pieces.unwrap_or_default(),
        }
    }

    fn has_native_pieces(&self) -> bool {
        self.stored_pieces.iter().any(|piece| matches!(piece, StoredPiece::Native(_)))
    }

    /// The turn in the order in which its endpoint sent it. For any other endpoint, that is its text and then its calls.
    pub fn pieces(&self) -> Vec<Piece<'_>> {
        let mut pieces = Vec::new();
        let mut text = self.text.as_str();
        let mut calls: Vec<&Call> = self.calls.iter().collect();
        let last_text = self.stored_pieces.iter().rposition(|piece| matches!(piece, StoredPiece::Text(..)));
        for (index, piece) in self.stored_pieces.iter().enumerate() {
            match piece {
                // The text may have been edited, so the last of its pieces takes whatever is left.
                StoredPiece::Text(bytes, fields) => {
                    let split = text.split_at_checked(*bytes).filter(|_| Some(index) != last_text);
                    let (own, rest) = split.unwrap_or((text, ""));
                    text = rest;
                    if !own.trim().is_empty() || (*bytes == own.len() && !fields.is_empty()) {
                        pieces.push(Piece::Text(own, fields.clone()));
                    }
                }
                StoredPiece::Call(id, fields) => {
                    if let Some(index) = calls.iter().position(|call| call.stored_id == *id) {
                        pieces.push(Piece::Call(calls.remove(index), fields.clone()));
                    }
                }
                StoredPiece::Reasoning(block) => pieces.push(Piece::Reasoning(block)),
                StoredPiece::Native(block) => pieces.push(Piece::Native(block)),
            }
        }
        if !text.trim().is_empty() {
            let first_call = pieces.iter().position(|piece| matches!(piece, Piece::Call(..)));
            pieces.insert(first_call.unwrap_or(pieces.len()), Piece::Text(text, JsonObject::new()));
        }
        pieces.extend(calls.into_iter().map(|call| Piece::Call(call, JsonObject::new())));
        while matches!(pieces.last(), Some(Piece::Reasoning(_))) {
            pieces.pop();
        }
        pieces
    }
}
