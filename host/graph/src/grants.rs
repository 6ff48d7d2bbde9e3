//! What the graph file lets a node reach and use.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use crate::{Environment, HostVariables, Json, McpServers, MemoryIndex, Model};

/// A node's `allow` and `env` tables.
#[derive(Clone, Default, PartialEq)]
pub struct Grants {
    pub http: Vec<HttpGrant>,
    /// For a resumed task, the HTTP grants that it began with. A request needs one of these as well as one of `http`.
    pub pinned_http: Option<Vec<HttpGrant>>,
    /// The `[models]` that the node may call, by name.
    pub models: IndexMap<String, Model>,
    /// The `[mcp]` servers whose tools the node may list and call.
    pub mcp: McpServers,
    /// Further servers, whose tools it may only list.
    pub mcp_listed: McpServers,
    pub memory: Vec<MemoryGrant>,
    /// How the graph embeds what is put in memory, and what is searched for.
    pub memory_index: Option<Arc<MemoryIndex>>,
    /// Whether the node sees the run's context.
    pub context: bool,
    /// The keys whose reducer an untrusted node may bypass, or whose stored messages it may change.
    pub rewrite: Vec<String>,
    /// The roles besides `assistant` and `tool` whose messages an untrusted node may write.
    pub roles: Vec<String>,
    /// The embedding program's capabilities that the node may call, each with the settings of its grant.
    pub capabilities: IndexMap<String, Json>,
    /// The files and folders that the node may read, as paths from the graph's folder.
    pub files: Vec<String>,
    pub env: IndexMap<String, Template>,
    /// What the node sees of `env`, `files` and its secrets.
    pub environment: Arc<Environment>,
    /// What the templates here are expanded from. The node never sees it.
    pub host_variables: HostVariables,
}

/// The key of a cached result includes this text. The fields that store format 1 lacked appear only when they are set,
/// so that the results which it cached are still found.
impl fmt::Debug for Grants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { http, models, memory, context, rewrite, capabilities, environment, .. } = self;
        let mut text = f.debug_struct("Grants");
        text.field("http", http).field("models", models).field("memory", memory);
        text.field("context", context).field("rewrite", rewrite);
        if !capabilities.is_empty() {
            text.field("capabilities", capabilities);
        }
        for (name, servers) in [("mcp", &self.mcp), ("mcp_listed", &self.mcp_listed)] {
            if !servers.is_empty() {
                text.field(name, servers);
            }
        }
        if let Some(digest) = environment.digest() {
            text.field("environment", &digest);
        }
        text.finish()
    }
}

impl Grants {
    /// The entry of `roles` that covers every role.
    pub const ALL_ROLES: &str = "*";

    /// The variables that these grants need and the host lacks, in order.
    pub fn unset_variables(&self) -> BTreeSet<&str> {
        let of_http = self.http.iter().flat_map(|grant| grant.headers.values().chain([&grant.url]));
        let index = self.memory_index.iter().filter(|_| !self.memory.is_empty());
        let of_models = self.models.values().chain(index.map(|index| &index.model)).flat_map(Model::templates);
        let of_mcp = self.mcp.values().flat_map(|server| server.transport.templates());
        let templates = of_http.chain(of_models).chain(of_mcp).chain(self.env.values());
        let required = templates.flat_map(Template::variables).filter(|(_, fallback)| fallback.is_none());
        let secrets = self.http.iter().flat_map(|grant| grant.secrets.iter().map(String::as_str));
        required.map(|(name, _)| name).chain(secrets).filter(|name| self.host_variables.get(name).is_none()).collect()
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct HttpGrant {
    /// The origin and leading path segments that a request must have. See also [`HttpGrant::wildcard`].
    pub url: Template,
    /// Added by the host. The node can neither read nor override them.
    pub headers: IndexMap<String, Template>,
    /// Whether the name may resolve to a private or loopback address.
    pub private: bool,
    /// Whether a request of unknown outcome may be sent again without asking.
    pub idempotent: bool,
    /// Whether its requests change nothing, whatever their method.
    pub safe: bool,
    /// The variables whose values replace their placeholders in a request's headers and query.
    pub secrets: Vec<String>,
    /// Whether they do in its body too.
    pub secrets_in_body: bool,
}

/// What the `*` in a grant's URL stands for.
#[derive(Debug, PartialEq)]
pub enum Wildcard {
    AnyUrl,
    /// Any name below the domain of this URL, which is the grant's without its `*.`.
    Subdomains(Template),
}

impl HttpGrant {
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: Template(url.into()), ..Self::default() }
    }

    /// Only a `*` in the graph file counts, and never one in a variable.
    pub fn wildcard(&self) -> Option<Wildcard> {
        if self.url.0 == "*" {
            return Some(Wildcard::AnyUrl);
        }
        let (scheme, domain) = self.url.0.split_once("://*.")?;
        matches!(scheme, "http" | "https").then(|| Wildcard::Subdomains(Template(format!("{scheme}://{domain}"))))
    }
}

/// As for [`Grants`].
impl fmt::Debug for HttpGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { url, headers, private, idempotent, safe, secrets, secrets_in_body } = self;
        let mut text = f.debug_struct("HttpGrant");
        text.field("url", url).field("headers", headers).field("private", private).field("idempotent", idempotent);
        if *safe {
            text.field("safe", safe);
        }
        if !secrets.is_empty() {
            text.field("secrets", secrets).field("secrets_in_body", secrets_in_body);
        }
        text.finish()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemoryGrant {
    /// Leading `/`-separated segments. A segment `{context.user}` stands for that value of the run's context.
    pub namespace: String,
    pub read_only: bool,
    /// Whether a user's run sees the operator's namespace of this name, and not one of the user's own.
    pub shared: bool,
}

impl MemoryGrant {
    /// The `namespace` that covers every other.
    pub const ALL: &str = "*";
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
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
            let (name, fallback) = name_and_fallback(variable);
            let value = lookup(name).filter(|value| !value.is_empty()).or(fallback.map(str::to_owned));
            expanded += before;
            expanded += &value.ok_or_else(|| TemplateError::Unset(name.to_owned()))?;
            rest = after;
        }
        Ok(expanded + rest)
    }

    /// The name and fallback of each variable in it.
    pub fn variables(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.split("${").skip(1).filter_map(|rest| Some(name_and_fallback(rest.split_once('}')?.0)))
    }
}

fn name_and_fallback(variable: &str) -> (&str, Option<&str>) {
    match variable.split_once(":-") {
        Some((name, fallback)) => (name, Some(fallback)),
        None => (variable, None),
    }
}
