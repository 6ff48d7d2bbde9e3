//! The `store.index` of a `langgraph.json`, which becomes a graph file's `[memory.index]`.

use serde::Deserialize;
use serde_json::Value;

pub const KEY_VARIABLE: &str = "OPENAI_API_KEY";
const PROVIDER_PREFIX: &str = "openai:";

#[derive(Deserialize)]
pub struct StoreIndex {
    embed: String,
    pub dims: Option<u32>,
    pub fields: Option<Vec<String>>,
}

impl StoreIndex {
    /// `None` unless it names one of OpenAI's models. It may also name another provider's, or a function.
    pub fn parse(index: &Value) -> Option<Self> {
        Self::deserialize(index).ok().filter(|index| index.embed.starts_with(PROVIDER_PREFIX))
    }

    pub fn model(&self) -> &str {
        &self.embed[PROVIDER_PREFIX.len()..]
    }
}
