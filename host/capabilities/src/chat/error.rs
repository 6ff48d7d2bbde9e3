//! How a model's endpoint failed, in a form that a node can test.

use osier_graph::{Failure, FailureKind, Json};

use super::json::Fields as _;

pub const CONTEXT_LENGTH_EXCEEDED: &str = "context_length_exceeded";

/// How OpenAI, Anthropic, Gemini, vLLM and llama.cpp say that a prompt is too long.
const OVERFLOW_PHRASES: [&str; 6] = [
    "maximum context length",
    "exceeds the context window",
    "prompt is too long",
    "exceed context limit",
    "exceeds the maximum number of tokens",
    "exceeds the available context size",
];
const MAX_CODE_BYTES: usize = 64;

#[derive(Debug)]
pub struct ModelError {
    /// The HTTP status, if the endpoint refused the request.
    pub status: Option<u16>,
    pub code: String,
    /// It names the model, and holds no secret.
    pub message: String,
    /// Whether the endpoint is down or busy, as opposed to the request or the settings being wrong.
    pub is_outage: bool,
}

/// The `error` of a response or an event. It may hold a secret.
#[derive(Debug, Default)]
pub struct ReportedError {
    pub code: Option<String>,
    pub message: String,
}

impl ModelError {
    /// Whether another model might answer the same request.
    pub fn allows_fallback(&self) -> bool {
        self.is_outage || self.code == CONTEXT_LENGTH_EXCEEDED
    }
}

/// The SDKs read the status and the code from the end of the message, as `wit/node.wit` describes.
impl From<ModelError> for Failure {
    fn from(error: ModelError) -> Self {
        let status = error.status.map(|status| format!("status {status}, ")).unwrap_or_default();
        FailureKind::Node.because(format_args!("{} [{status}code {}]", error.message, error.code))
    }
}

impl ReportedError {
    /// Endpoints give an error as a string or as an object, and name its kind in one of three fields.
    pub fn of(error: &Json) -> Self {
        let message = error.string_at("message").or_else(|| error.string()).unwrap_or_else(|| error.to_string());
        let is_name = |code: &String| {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
            (1..=MAX_CODE_BYTES).contains(&code.len()) && code.bytes().all(is_allowed)
        };
        let code = if OVERFLOW_PHRASES.iter().any(|phrase| message.contains(phrase)) {
            Some(CONTEXT_LENGTH_EXCEEDED.to_owned())
        } else {
            ["code", "status", "type"].into_iter().filter_map(|name| error.string_at(name)).find(is_name)
        };
        Self { code, message }
    }

    /// Reads the body of a response whose status is an error.
    pub fn in_body(text: &str) -> Self {
        let Ok(body) = Json::parse(text) else { return Self::of(&Json::of(text.trim())) };
        // Gemini may wrap it in a list.
        let body = body.items().and_then(|items| items.into_iter().next()).unwrap_or(body);
        Self::of(&body.field("error").unwrap_or(body))
    }
}
