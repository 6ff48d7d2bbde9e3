//! An entry of the graph file's `[models]`.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Json, Template};

/// A model at an endpoint.
#[derive(Clone, Default, PartialEq)]
pub struct Model {
    pub api: ModelApi,
    pub url: Template,
    pub model: Template,
    pub key: Option<Template>,
    pub headers: IndexMap<String, Template>,
    /// The fields that a chat request has unless it sets them itself.
    pub options: IndexMap<String, Json>,
    pub rate_limit: Option<RateLimit>,
    /// The models to try next, in order and by name. Their own fallbacks are in this list too, and not in theirs.
    pub fallback: IndexMap<String, Model>,
}

/// The API that an endpoint speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ModelApi {
    /// OpenAI's chat completions, which most other servers have too.
    #[default]
    Chat,
    /// Anthropic's Messages API.
    Anthropic,
    /// OpenAI's Responses API.
    Responses,
    /// Google's Gemini API.
    Gemini,
}

/// At most `requests` begin in any period of length `per`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RateLimit {
    pub requests: NonZeroU32,
    pub per: Duration,
}

impl Model {
    /// Each setting of this model and its fallbacks that may use a variable.
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let models = std::iter::once(self).chain(self.fallback.values());
        models.flat_map(|model| model.key.iter().chain([&model.url, &model.model]).chain(model.headers.values()))
    }
}

/// As for [`Grants`](crate::Grants). A rate limit has no bearing on a result, and is left out.
impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { api, url, model, key, headers, options, fallback, rate_limit: _ } = self;
        let mut text = f.debug_struct("Model");
        text.field("url", url).field("model", model).field("key", key);
        if *api != ModelApi::Chat || !headers.is_empty() || !options.is_empty() || !fallback.is_empty() {
            text.field("api", api).field("headers", headers).field("options", options).field("fallback", fallback);
        }
        text.finish()
    }
}
