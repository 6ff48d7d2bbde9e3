//! Osier's message, which has the shape that chat APIs use: `{"role", "content", "id", "tool_calls", "tool_call_id"}`.
//!
//! LangChain's forms may be written too: `type` in place of `role`, a tool call as `{id, name, args}`, a string for
//! what the user says, and a `[role, content]` pair. Fields that the host does not know are kept exactly.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize, Serializer};

use crate::state::Reducer;
use crate::{Graph, Json, JsonType};

/// The `type` of an item that removes a message and is not one itself.
const REMOVE: &str = "remove";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Message {
    pub fields: IndexMap<String, Json>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MessageRole {
    System,
    Developer,
    User,
    Assistant,
    Tool,
    Other(String),
}

/// One of a message's `tool_calls`. It is serialised in the chat APIs' form.
#[derive(Clone, Debug)]
pub struct FunctionCall {
    pub id: Option<Json>,
    pub name: Option<Json>,
    /// Text that should be a JSON object, but is whatever the model wrote.
    pub arguments: String,
}

/// A piece of a tool call that a model is writing. A call's first piece has its id and name, and no other has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolCallPiece {
    /// Which of the reply's calls it is part of, from 0.
    pub index: usize,
    pub id: Option<String>,
    pub name: Option<String>,
    /// The next part of the arguments' text.
    pub arguments: String,
}

/// The fields that reducers look at. Reading them does not copy the content.
#[derive(Deserialize)]
pub(crate) struct MessageHeader {
    pub id: Option<String>,
    pub role: Option<String>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
}

impl Message {
    pub fn new(role: &MessageRole, content: Json) -> Self {
        let mut message = Self { fields: IndexMap::new() };
        message.set("role", role.name());
        message.set("content", &content);
        message
    }

    /// `None` if `value` is not an object.
    pub fn parse(value: &Json) -> Option<Self> {
        value.entries().map(|fields| Self { fields })
    }

    /// A string as the user's message, or `[role, content]` as that role's. `None` for anything else.
    pub fn from_shorthand(value: &Json) -> Option<Self> {
        match value.kind() {
            JsonType::String => Some(Self::new(&MessageRole::User, value.clone())),
            JsonType::List => {
                let [role, content] = value.items()?.try_into().ok()?;
                Some(Self::new(&MessageRole::named(&role.string()?), content))
            }
            _ => None,
        }
    }

    pub fn to_json(&self) -> Json {
        Json::of(self)
    }

    /// A field, if it is a string.
    pub fn text(&self, name: &str) -> Option<String> {
        self.fields.get(name)?.string()
    }

    pub fn set(&mut self, name: &str, value: &(impl Serialize + ?Sized)) {
        self.fields.insert(name.to_owned(), Json::of(value));
    }

    /// From `role` or, without one, from `type`. A removal has none.
    pub fn role(&self) -> Option<MessageRole> {
        let name = self.text("role").or_else(|| self.text("type"))?;
        (name != REMOVE).then(|| MessageRole::named(&name))
    }

    /// The content as a string or a list of parts. Other data, such as a tool's result, becomes its JSON text.
    pub fn sendable_content(&self) -> Option<Json> {
        let content = self.fields.get("content")?;
        match content.kind() {
            JsonType::Null => None,
            JsonType::String | JsonType::List => Some(content.clone()),
            JsonType::Boolean | JsonType::Number | JsonType::Object => Some(Json::of(content.text())),
        }
    }

    /// Each as it was written. [`FunctionCall::parse`] reads one.
    pub fn tool_calls(&self) -> Vec<Json> {
        self.fields.get("tool_calls").and_then(Json::items).unwrap_or_default()
    }

    /// Rewrites LangChain's forms as the chat APIs', and drops an empty list of tool calls.
    pub fn normalize(&mut self) {
        if let Some(role) = self.role() {
            self.fields.shift_remove("type");
            self.set("role", role.name());
        }
        let mut calls = self.tool_calls();
        for call in calls.iter_mut().filter(|call| call.get("args").is_some()) {
            if let Some(parsed) = FunctionCall::parse(call) {
                *call = Json::of(&parsed);
            }
        }
        if calls.is_empty() {
            self.fields.shift_remove("tool_calls");
        } else {
            self.set("tool_calls", &calls);
        }
    }
}

/// The messages of a write, which is one message or a list of them, each as it was written.
///
/// A list of a well-known role and some content is one message, and not two of the user's.
pub fn written_messages(write: &Json) -> Vec<Json> {
    let items = write.listed();
    let [role, content] = &items[..] else { return items };
    let is_role = role.string().is_some_and(|name| !matches!(MessageRole::named(&name), MessageRole::Other(_)));
    let is_parts = || content.items().is_some_and(|parts| parts.iter().all(|part| part.kind() == JsonType::Object));
    if is_role && (content.kind() == JsonType::String || is_parts()) { vec![write.clone()] } else { items }
}

/// `message` as an object, if it is a string or a pair.
pub fn expand_shorthand(message: &Json) -> Json {
    Message::from_shorthand(message).map_or_else(|| message.clone(), |expanded| expanded.to_json())
}

impl MessageRole {
    /// Takes a role's name, or LangChain's type for it.
    pub fn named(name: &str) -> Self {
        match name {
            "system" => Self::System,
            "developer" => Self::Developer,
            "user" | "human" => Self::User,
            "assistant" | "ai" => Self::Assistant,
            "tool" => Self::Tool,
            other => Self::Other(other.to_owned()),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::System => "system",
            Self::Developer => "developer",
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
            Self::Other(name) => name,
        }
    }
}

impl FunctionCall {
    /// Reads `{id, function: {name, arguments}}` or `{id, name, args}`.
    pub fn parse(call: &Json) -> Option<Self> {
        let (name, arguments) = match call.get("args") {
            Some(args) => (call.get("name"), args),
            None => {
                let function = call.get("function")?;
                (function.get("name"), function.get("arguments").unwrap_or_else(Json::empty_object))
            }
        };
        Some(Self { id: call.get("id"), name, arguments: arguments.string().unwrap_or_else(|| arguments.to_string()) })
    }

    /// The arguments, if they are a JSON object.
    pub fn parsed_arguments(&self) -> Option<Json> {
        Json::parse(&self.arguments).ok().filter(|arguments| arguments.kind() == JsonType::Object)
    }
}

impl Serialize for FunctionCall {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(tag = "type", rename = "function")]
        struct Tagged<'a> {
            id: &'a Option<Json>,
            function: NameAndArguments<'a>,
        }

        #[derive(Serialize)]
        struct NameAndArguments<'a> {
            name: &'a Option<Json>,
            arguments: &'a str,
        }

        let function = NameAndArguments { name: &self.name, arguments: &self.arguments };
        Tagged { id: &self.id, function }.serialize(serializer)
    }
}

impl MessageHeader {
    pub fn of(message: &Json) -> Result<Self, String> {
        if message.kind() != JsonType::Object {
            return Err(format!(
                "expected a message: {{\"role\", \"content\"}}, [role, content] or text; got {}",
                message.kind()
            ));
        }
        message.to().map_err(|_| "a message's `id`, `role` and `type` are strings, each given once".to_owned())
    }

    /// Any `role` is taken as it is, but a `type` must be one of LangChain's.
    pub fn role(&self) -> Option<String> {
        if self.role.is_some() {
            return self.role.clone();
        }
        let kind = self.kind.as_deref().filter(|kind| matches!(*kind, "human" | "ai" | "tool" | "system"))?;
        Some(MessageRole::named(kind).name().to_owned())
    }

    pub fn is_removal(&self) -> bool {
        self.kind.as_deref() == Some(REMOVE)
    }
}

impl Graph {
    /// Whether `key` has the `messages` reducer.
    pub fn holds_messages(&self, key: &str) -> bool {
        self.keys.get(key).is_some_and(|key| key.reducer == Reducer::Messages)
    }
}
