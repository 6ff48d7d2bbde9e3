//! What the graph file lets a node reach and use.

use std::fmt;
use std::time::Duration;

use indexmap::IndexMap;

use crate::Json;

/// A node's `allow` table.
#[derive(Clone, Default, PartialEq)]
pub struct Grants {
    pub http: Vec<HttpGrant>,
    /// The `[models]` that the node may call, by name.
    pub models: IndexMap<String, Model>,
    pub memory: Vec<MemoryGrant>,
    /// Whether the node sees the run's context.
    pub context: bool,
    /// The keys whose reducer an untrusted node may bypass, or whose stored messages it may change.
    pub rewrite: Vec<String>,
    /// The embedding program's capabilities that the node may call, each with the settings of its grant.
    pub capabilities: IndexMap<String, Json>,
}

/// The key of a cached result includes this text. `capabilities` appears only when there are some, so
/// that results which were cached in store format 1 are still found.
impl fmt::Debug for Grants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { http, models, memory, context, rewrite, capabilities } = self;
        let mut text = f.debug_struct("Grants");
        text.field("http", http).field("models", models).field("memory", memory);
        text.field("context", context).field("rewrite", rewrite);
        if !capabilities.is_empty() {
            text.field("capabilities", capabilities);
        }
        text.finish()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct HttpGrant {
    /// The origin and leading path segments that a request must have.
    pub url: Template,
    /// Added by the host. The node can neither read nor override them.
    pub headers: IndexMap<String, Template>,
    /// Whether the name may resolve to a private or loopback address.
    pub private: bool,
    /// Whether a request of unknown outcome may be sent again without asking.
    pub idempotent: bool,
}

/// An OpenAI-compatible endpoint.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub url: Template,
    pub model: Template,
    pub key: Option<Template>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemoryGrant {
    /// Leading `/`-separated segments. A segment `{context.user}` stands for that value of the run's context.
    pub namespace: String,
    pub read_only: bool,
}

/// A node's `limits` table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Bytes, over all of the instance's memories and tables.
    pub memory: u64,
    /// Time spent running guest code.
    pub cpu: Duration,
    /// Time from start to end, waits included.
    pub timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: 256 << 20, cpu: Duration::from_secs(10), timeout: Duration::from_secs(600) }
    }
}

/// Text with `${NAME}` or `${NAME:-fallback}` in it.
///
/// It is expanded only where it is used, so a graph holds no secret and can be stored or shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(pub String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("the environment variable `{0}` is not set")]
    Unset(String),
    #[error("a `${{` is never closed")]
    Unclosed,
}

impl Template {
    /// Fills in each variable from `lookup`. An empty one counts as unset.
    pub fn expand(&self, mut lookup: impl FnMut(&str) -> Option<String>) -> Result<String, TemplateError> {
        let mut expanded = String::new();
        let mut rest = self.0.as_str();
        while let Some((before, after)) = rest.split_once("${") {
            let (variable, after) = after.split_once('}').ok_or(TemplateError::Unclosed)?;
            let (name, fallback) = match variable.split_once(":-") {
                Some((name, fallback)) => (name, Some(fallback)),
                None => (variable, None),
            };
            let value = lookup(name).filter(|value| !value.is_empty()).or(fallback.map(str::to_owned));
            expanded += before;
            expanded += &value.ok_or_else(|| TemplateError::Unset(name.to_owned()))?;
            rest = after;
        }
        Ok(expanded + rest)
    }
}
