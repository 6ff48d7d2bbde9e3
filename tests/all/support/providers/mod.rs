//! Scripted endpoints of each API, which refuse a request that breaks their provider's documented rules.
//!
//! `tests/vendor_sdks/parse.py` shows that each vendor's own SDK reads their replies.

/// Fails the check with this message unless the condition holds.
macro_rules! rule {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}

mod anthropic;
mod chat;
mod gemini;
mod responses;

use std::hash::{DefaultHasher, Hash as _, Hasher as _};

use super::model::KEY;
use super::{Project, Reply, Request, Server, Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Chat,
    Anthropic,
    Responses,
    Gemini,
}

/// What the model does. Every turn counts as 7 tokens in, of which 4 are cached, and 5 out.
#[derive(Clone, Debug, Default)]
pub struct Turn {
    pub text: String,
    /// If there is any, it comes signed, as the provider signs it.
    pub reasoning: String,
    /// Each is an id, a name and the arguments' text.
    pub calls: Vec<(String, String, String)>,
    /// Whether it ends by reaching the cap on its length.
    pub is_cut: bool,
}

/// The text of the rule that a request breaks.
type Checked = Result<(), String>;

impl Api {
    pub const ALL: [Self; 4] = [Self::Chat, Self::Anthropic, Self::Responses, Self::Gemini];

    /// As the graph file has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Anthropic => "anthropic",
            Self::Responses => "responses",
            Self::Gemini => "gemini",
        }
    }

    /// Answers the nth request, from 1, with `script(n)`, or with a 400 if it breaks a rule.
    pub fn serve(self, script: impl Fn(usize) -> Turn + Send + Sync + 'static) -> Server {
        Server::new(move |request| self.refusal(request).unwrap_or_else(|| self.reply(&script(request.nth))))
    }

    /// The 400 for a request whose path, headers or body break a rule.
    pub fn refusal(self, request: &Request) -> Option<Reply> {
        let broken = self.check_head(request).and_then(|()| self.check(&request.json())).err()?;
        Some(Reply::status(400, json!({"error": {"type": "invalid_request_error", "message": broken}})))
    }

    pub fn check(self, body: &Value) -> Checked {
        match self {
            Self::Chat => chat::check(body),
            Self::Anthropic => anthropic::check(body),
            Self::Responses => responses::check(body),
            Self::Gemini => gemini::check(body),
        }
    }

    /// The turn as a stream of events.
    pub fn reply(self, turn: &Turn) -> Reply {
        let events = match self {
            Self::Chat => chat::events(turn),
            Self::Anthropic => anthropic::events(turn),
            Self::Responses => responses::events(turn),
            Self::Gemini => gemini::events(turn),
        };
        let ending = if self == Self::Chat { "data: [DONE]\n\n" } else { "" };
        Reply::ok(event_stream(&events) + ending).header("content-type", "text/event-stream")
    }

    /// The turn as one JSON body.
    pub fn whole_reply(self, turn: &Turn) -> Reply {
        let body = match self {
            Self::Chat => chat::whole(turn),
            Self::Anthropic => anthropic::whole(turn),
            Self::Responses => responses::whole(turn),
            Self::Gemini => gemini::whole(turn),
        };
        Reply::ok(body).header("content-type", "application/json")
    }

    fn check_head(self, request: &Request) -> Checked {
        let bearer = format!("Bearer {KEY}");
        let (path, header, key) = match self {
            Self::Chat => ("/v1/chat/completions", "authorization", &*bearer),
            Self::Anthropic => ("/v1/messages", "x-api-key", KEY),
            Self::Responses => ("/v1/responses", "authorization", &*bearer),
            Self::Gemini => ("/v1/models/scripted:streamGenerateContent?alt=sse", "x-goog-api-key", KEY),
        };
        rule!(request.path == path, "there is nothing at {}", request.path);
        // Anthropic takes a bearer token too, which is what its SDK sends.
        let has_bearer = self == Self::Anthropic && request.header("authorization") == Some(&bearer);
        rule!(request.header(header) == Some(key) || has_bearer, "the key is not in `{header}`");
        rule!(
            self != Self::Anthropic || request.header("anthropic-version").is_some(),
            "anthropic-version is required"
        );
        Ok(())
    }
}

impl Turn {
    pub fn says(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }

    #[must_use]
    pub fn calling(mut self, id: &str, name: &str, arguments: &str) -> Self {
        self.calls.push((id.to_owned(), name.to_owned(), arguments.to_owned()));
        self
    }

    #[must_use]
    pub fn after_thinking(self, reasoning: &str) -> Self {
        Self { reasoning: reasoning.to_owned(), ..self }
    }
}

impl Project {
    /// Points `[models.default]`, of a graph that has [`MODELS`](super::model::MODELS), at an endpoint of `api`.
    pub fn with_api(self, api: Api, model: &Server) -> Self {
        self.edit("graph.toml", "[models.default]", &format!("[models.default]\napi = '{}'", api.name()));
        self.with_model(model)
    }
}

/// Each event is named for its `type`, if it has one.
pub fn event_stream(events: &[Value]) -> String {
    let name = |event: &Value| event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
    events.iter().map(|event| format!("{}data: {event}\n\n", name(event))).collect()
}

/// Stands for the provider's signature of `reasoning`. It is valid base64.
pub fn signature(reasoning: &str) -> String {
    let mut hasher = DefaultHasher::new();
    reasoning.hash(&mut hasher);
    format!("sig0{:016x}", hasher.finish())
}

fn pieces(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(' ')
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The arguments as an API that parses them itself would give them.
fn parsed_arguments(text: &str) -> Value {
    serde_json::from_str(text).ok().filter(Value::is_object).unwrap_or(json!({}))
}

fn is_identifier(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// `allowed` is the names, with spaces between them.
fn check_fields(object: &Value, allowed: &str) -> Checked {
    let fields = object.as_object().ok_or(format!("expected an object, not {object}"))?;
    for name in fields.keys() {
        rule!(allowed.split(' ').any(|known| known == name), "unknown field `{name}` in {object}");
    }
    Ok(())
}

fn check_arguments(text: &Value) -> Checked {
    rule!(serde_json::from_str::<Value>(string(text)).is_ok_and(|it| it.is_object()), "invalid arguments: {text}");
    Ok(())
}
