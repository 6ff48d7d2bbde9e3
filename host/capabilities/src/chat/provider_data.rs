//! A message's `provider_data`: what its endpoint sent beside the text and the calls, and wants back.
//!
//! It lists the reply's pieces in order. Text and calls are only referred to, so the message stays the one place that
//! holds them, and an edit to it reaches the endpoint.

use osier_graph::Json;
use serde::{Deserialize, Serialize};

use super::json::JsonObject;

#[derive(Serialize, Deserialize)]
pub struct ProviderData {
    /// The id of the only endpoint that is sent it.
    pub endpoint: String,
    pub pieces: Vec<StoredPiece>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StoredPiece {
    /// The next so many bytes of `content`, with the other fields of their block.
    Text(usize, JsonObject),
    /// The tool call with this id, with its other fields.
    Call(String, JsonObject),
    /// Reasoning, which endpoints take only if something follows it.
    Reasoning(Json),
    /// Any other block, such as the call or result of a tool that the provider ran.
    Native(Json),
}

impl StoredPiece {
    /// Whether the message would be sent back the same without it.
    pub fn is_plain(&self) -> bool {
        matches!(self, Self::Text(_, fields) | Self::Call(_, fields) if fields.is_empty())
    }
}
