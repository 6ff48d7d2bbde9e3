//! The graph file as it is written, before any name is resolved.
//!
//! The JSON Schema is generated from these types, so their doc comments are what an editor shows.

use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::crons::{CronTable, WebhooksTable};
use super::forms::{Form, Never, Spanned};
use super::values::{Data, ReducerName, Size, Time};
use crate::{Budget, Expiry, KeyScope, McpProtocol, ModelApi, Pause, Schedule};

pub type Text = Spanned<String>;
/// One name or a list of them.
pub type Names = Spanned<Form<String, Never, Vec<Text>>>;
/// A name, or a list of names or of route entries.
pub type Start = Spanned<Form<String, Never, Vec<Spanned<Form<String, Arm>>>>>;

/// A graph: its state, its nodes and the edges between them. Paths are relative to this file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Osier graph")]
pub struct File {
    /// The name that threads are stored under, and the assistant's id when served. By default the file's name.
    pub name: Option<String>,
    /// What the graph does, for clients that list assistants.
    pub description: Option<String>,
    /// Takes the state, nodes and edges from code, such as a LangGraph program's `"app.py#graph"`.
    pub from: Option<Text>,
    /// What runs first: a node, a list of nodes, or route entries.
    pub start: Start,
    /// The state's keys. Each names its reducer, as `key = "reducer"` or in a table.
    #[serde(default)]
    pub state: IndexMap<Text, Spanned<Form<ReducerName, Key>>>,
    /// The nodes, by name.
    pub nodes: IndexMap<Text, Node>,
    /// Models, by the names that `allow.models` lists. Subgraphs inherit them.
    #[serde(default)]
    pub models: IndexMap<String, Model>,
    /// MCP servers, by the names that `allow.mcp` and `"mcp:NAME"` use. Subgraphs inherit them.
    #[serde(default)]
    pub mcp: IndexMap<Text, McpServer>,
    /// How the memory that threads share is searched. Subgraphs inherit it.
    #[serde(default)]
    pub memory: Memory,
    /// The grants of every node that is built from source, for each kind that the node's own `allow` leaves out.
    #[serde(default)]
    pub allow: Allow,
    /// Environment variables for every node, those of subgraphs included. Nodes see the values, so not for secrets.
    #[serde(default)]
    pub env: IndexMap<Text, Text>,
    /// The file that `${VARIABLE}` is looked up in, after the process's environment. By default `".env"`.
    /// Only the top graph's is read.
    #[expect(dead_code, reason = "it is read ahead of the rest of the file")]
    pub env_file: Option<Text>,
    /// What one task may use, for each limit that its node leaves out.
    pub limits: Option<Limits>,
    /// The keys that a run accepts. By default every key.
    pub input: Option<Names>,
    /// The keys that a run's result shows. By default every key.
    pub output: Option<Names>,
    /// The most steps in one run. By default 10,000.
    pub max_steps: Option<NonZeroU64>,
    /// The most tasks at once, those of subgraphs included. By default 1,024 for each graph.
    pub max_concurrency: Option<NonZeroUsize>,
    /// The most that one run may use, subgraphs included. Only the top graph has one.
    #[serde(default)]
    pub budget: Budget,
    /// How long a server keeps threads and checkpoints. By default for ever. Only the top graph has one.
    pub retention: Option<Spanned<Retention>>,
    /// Runs that a server starts on a schedule, by name. Only the top graph has them.
    #[serde(default)]
    pub crons: IndexMap<Text, CronTable>,
    /// Where a server may report the ends of runs. By default nowhere. Only the top graph has this.
    pub webhooks: Option<Spanned<WebhooksTable>>,
    /// Whether a failure cancels the other tasks of its step.
    #[serde(default)]
    pub fail_fast: bool,
    /// When a task may start. States and history are the same either way.
    #[serde(default)]
    pub schedule: Schedule,
}

/// The parts of a graph file with `from` that decide what its plugin sees while it describes the rest.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Head {
    pub trusted: Option<Spanned<bool>>,
    pub models: IndexMap<String, Model>,
    pub mcp: IndexMap<Text, McpServer>,
    pub allow: Allow,
    pub env: IndexMap<Text, Text>,
    pub nodes: IndexMap<String, NodeHead>,
    pub webhooks: Option<WebhooksTable>,
}

#[derive(Deserialize)]
pub struct NodeHead {
    pub trusted: Option<Spanned<bool>>,
    pub allow: Option<Allow>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retention {
    /// How long after its last change a thread expires, such as `"30d"`.
    pub ttl: Option<Time>,
    /// What happens to a thread that expires.
    pub strategy: Option<Expiry>,
    /// How many checkpoints of each branch of each thread stay.
    pub checkpoints: Option<NonZeroUsize>,
}

/// A state key, in full.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(extend("required" = ["reducer"]))]
pub struct Key {
    /// How a write is folded into the key's value.
    pub reducer: Option<Spanned<ReducerName>>,
    /// `false` builds a custom reducer's script as that of an untrusted node.
    pub trusted: Option<Spanned<bool>>,
    /// The starting value, in place of the reducer's own.
    pub default: Option<Spanned<Data>>,
    /// A JSON Schema for the key's whole value.
    pub schema: Option<Spanned<Data>>,
    /// How long the value lasts.
    pub scope: KeyScope,
    /// Permits a write that begins with all that its node read of the key, which is otherwise taken for resent history.
    pub allow_repeats: bool,
    /// The key's former name, so that stored threads carry its value over.
    pub renamed_from: Option<Text>,
}

/// A node reads state and returns a delta.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("not" = {"required": ["next", "route"]}))]
pub struct Node {
    /// `file.js#fn`, `.ts` or `.py`; a Cargo project; a `.wasm`; `oci://...`; `std:name`; or another graph file.
    #[schemars(extend("examples" = ["std:agent", "std:approve", "std:chat", "std:handoff", "std:http", "std:javascript", "std:python", "std:trim-messages"]))]
    pub run: Text,
    /// In a description, a subgraph in place of `run`.
    #[schemars(skip)]
    pub graph: Option<Box<File>>,
    /// In a description, the function that chooses in place of `next` where the node's own has not run.
    #[schemars(skip)]
    pub router: Option<Text>,
    /// `false` gives a script the defaults of a prebuilt component, and builds it from its own folder alone.
    pub trusted: Option<Spanned<bool>>,
    /// The keys that it may read. By default every key, but an untrusted node must state them.
    pub reads: Option<Names>,
    /// The keys that it may write. By default every key, but an untrusted node must state them.
    pub writes: Option<Names>,
    /// The nodes that follow, in parallel. With no `next` or `route`, the branch ends.
    pub next: Option<Names>,
    /// Conditional edges, in place of `next`. The first match wins, and the last entry has no `when`.
    pub route: Option<Spanned<Vec<Spanned<Arm>>>>,
    /// The nodes that it may choose with `ctx.goto` and `ctx.send`, or `"*"` for any. When it chooses, `next` and `route` are skipped.
    pub goto: Option<Names>,
    /// The tools that it may call, each a node with a `tool` table, or `"mcp:NAME"` for those of an MCP server.
    pub tools: Option<Names>,
    /// The nodes that it may run as child tasks with `ctx.call`, besides its `tools`.
    pub calls: Option<Names>,
    /// Makes the node a tool. It returns to the node that lists it in `tools`, unless `next`, `route` or `goto` hands off to another.
    pub tool: Option<Spanned<Tool>>,
    /// Whether it waits for every branch that can still reach it, and runs once. By default true where edges meet.
    pub join: Option<bool>,
    /// Lists of nodes. It runs each time that all the nodes of one list have run.
    pub wait_for: Option<Vec<Vec<Text>>>,
    /// Whether, once it is reached, it waits for a step in which no other node is. Fan-out tasks do not count.
    #[serde(default)]
    pub defer: bool,
    /// A breakpoint.
    pub pause: Option<Pause>,
    /// Runs a failed task again, after a wait that doubles each time.
    pub retry: Option<Retry>,
    /// The node that runs in place of its edges when it fails, with `{error, kind, node, input}` as `ctx.input`.
    pub on_error: Option<Text>,
    /// Reuses a result while the plugin, config, input, context and values read are the same.
    pub cache: Option<Spanned<Form<Never, Cache, Never, bool>>>,
    /// What it sees as `ctx.config`.
    pub config: Option<Spanned<Data>>,
    /// Its environment variables, which may use `${VARIABLE}`. It sees the values, so not for secrets.
    #[serde(default)]
    pub env: IndexMap<Text, Text>,
    /// What it may reach. It has no sockets.
    pub allow: Option<Spanned<Allow>>,
    /// What one task may use.
    pub limits: Option<Spanned<Limits>>,
    /// The node's former name, so that threads that were about to run it go on.
    pub renamed_from: Option<Text>,
}

/// One entry of a route.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arm {
    /// A CEL condition on `state.KEY`, `context` and `input`. Without one, the entry always matches.
    pub when: Option<Text>,
    /// A node, a list of nodes, or `"end"`.
    pub to: Names,
    /// A CEL list, such as `state.documents`. Each item becomes a task that sees it as `ctx.input`.
    pub each: Option<Text>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    /// What the model is told about the tool. Only a subgraph with a `description` and some ready-made nodes have a default.
    pub description: Option<String>,
    /// A JSON Schema that the arguments must pass. The tool sees them as `ctx.input`.
    pub schema: Option<Spanned<Data>>,
    /// Whether the agent pauses for approval before each call.
    #[serde(default)]
    pub approve: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    /// How many in all, the first included.
    pub attempts: NonZeroU32,
    /// The first wait. By default `"200ms"`.
    pub backoff: Option<Time>,
    /// The longest wait. By default `"30s"`.
    pub max_backoff: Option<Time>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cache {
    /// How long a result is reused, such as `"1h"`. By default for ever.
    pub ttl: Option<Time>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Allow {
    /// The URLs that it may send requests to, with those below them. `"https://*.example.com"` and `"*"` are wildcards.
    pub http: Option<Vec<Spanned<Form<String, HttpGrant>>>>,
    /// The `[models]` that it may call. The host holds their keys.
    pub models: Option<Vec<Text>>,
    /// The `[mcp]` servers whose tools it may call. `"mcp:NAME"` in its `tools` or `calls` grants one too.
    pub mcp: Option<Names>,
    /// The memory namespaces that it may use, with those below them. `"*"` is all of them.
    pub memory: Option<Vec<Spanned<Form<String, MemoryGrant>>>>,
    /// The files and folders that it may read, relative to this file. They are read when the graph is loaded.
    pub files: Option<Vec<Text>>,
    /// Whether an untrusted node sees the run's context. A trusted one always does.
    pub context: bool,
    /// The keys that an untrusted node may overwrite, or whose stored messages it may replace or remove.
    pub rewrite: Option<Names>,
    /// The roles besides `assistant` and `tool` whose messages an untrusted node may write: `"user"`, `"system"`, which
    /// covers `developer`, or a role of your own. `"*"` is all of them.
    pub roles: Option<Names>,
    /// The embedding program's own capabilities that it may call: their names, or a table of settings for each.
    pub capabilities: Option<CapabilityGrants>,
}

pub type CapabilityGrants = Spanned<Form<String, IndexMap<String, Spanned<Data>>, Vec<String>>>;

/// An HTTP grant, in full.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpGrant {
    /// An origin and, if need be, whole path segments. It may use `${VARIABLE}` and `${VARIABLE:-fallback}`.
    pub url: String,
    /// Headers that the host adds and the node cannot read, such as `Authorization = "Bearer ${KEY}"`.
    #[serde(default)]
    pub headers: IndexMap<String, Text>,
    /// Whether the name may resolve to a private or loopback address.
    #[serde(default)]
    pub private: bool,
    /// Whether an unsafe request whose outcome is unknown is sent again without asking.
    #[serde(default)]
    pub idempotent: bool,
    /// Whether requests here change nothing, as with a model or a search, so that a POST is repeated as freely as a GET.
    #[serde(default)]
    pub safe: bool,
    /// Variables for which the node gets a placeholder. The host puts in the real value, in a request's headers and query.
    #[serde(default)]
    pub secrets: Vec<Text>,
    /// Whether the host puts those values in the body too. Never set it for a model, which could be asked to repeat them.
    #[serde(default)]
    pub secrets_in_body: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Memory {
    /// Embeds values as they are stored, so that a search can have a `query`.
    pub index: Option<MemoryIndex>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MemoryIndex {
    /// The entry of `[models]` that embeds. Nodes need no grant of it.
    pub model: Text,
    /// The parts of a value to embed, such as `"text"` or `"chapters[*].title"`. By default `"$"`, the whole value.
    pub fields: Option<Vec<Text>>,
    /// The length that the model's vectors must have. By default any.
    pub dims: Option<NonZeroUsize>,
}

/// A memory grant, in full.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MemoryGrant {
    /// Such as `"notes"`, or `"users/{context.user}"`, which takes a segment from the run's context.
    pub namespace: String,
    /// Whether `put` and `delete` are refused.
    #[serde(default)]
    pub read_only: bool,
    /// Whether all of a server's users see the same values here. By default each has their own.
    #[serde(default)]
    pub shared: bool,
}

/// A model at an endpoint. `url`, `model`, `key` and `headers` may use `${VARIABLE}` and `${VARIABLE:-fallback}`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Model {
    /// The API that the endpoint speaks. By default `"chat"`.
    #[serde(default)]
    pub api: ModelApi,
    /// The API's base URL, such as `"https://api.openai.com/v1"`.
    pub url: Text,
    /// The model's name at that endpoint.
    pub model: Text,
    /// The API key, best given as `"${VARIABLE}"`. Nodes never see it.
    pub key: Option<Text>,
    /// Sent with each request, such as `{ api-key = "${AZURE_KEY}" }`. Nodes never see them.
    #[serde(default)]
    pub headers: IndexMap<String, Text>,
    /// Defaults for the fields of a chat request, such as `temperature`. `tools` are added to the request's own.
    #[serde(default)]
    pub options: IndexMap<Text, Data>,
    /// Shared by all runs in the process. A request over the limit waits.
    pub rate_limit: Option<RateLimit>,
    /// The models to ask, in order, when this one is unavailable or its context window is too small.
    pub fallback: Option<Names>,
}

/// An MCP server, with a `command` or a `url`. Those and `args`, `env`, `cwd` and `headers` may use `${VARIABLE}`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpServer {
    /// A program that speaks MCP over stdio, with its arguments. It runs outside the sandbox, and no shell reads it.
    pub command: Option<Names>,
    /// Further arguments of `command`.
    pub args: Option<Vec<Text>>,
    /// The command's environment, beyond `PATH`, `HOME` and a few like them. Nodes never see it.
    #[serde(default)]
    pub env: IndexMap<Text, Text>,
    /// The folder that the command runs in. By default this file's.
    pub cwd: Option<Text>,
    /// A Streamable HTTP endpoint, such as `"https://example.com/mcp"`.
    pub url: Option<Text>,
    /// Sent with each request, such as `Authorization = "Bearer ${KEY}"`. Nodes never see them.
    #[serde(default)]
    pub headers: IndexMap<String, Text>,
    /// Whether the name in `url` may resolve to a private or loopback address.
    #[serde(default)]
    pub private: bool,
    /// The only tools that nodes may see and call. By default all of the server's.
    pub tools: Option<Names>,
    /// The tools whose calls wait for a person's approval, or `true` for all.
    pub approve: Option<McpTools>,
    /// The tools that change nothing, or `true` for all. A retry of the task calls them again.
    pub safe: Option<McpTools>,
    /// The tools that are called again without asking if an outcome is lost, or `true` for all.
    pub idempotent: Option<McpTools>,
    /// The longest wait for the server to start, list its tools or answer a call. By default `"60s"`.
    pub timeout: Option<Time>,
    /// Whether calls may overlap. By default true.
    pub parallel: Option<bool>,
    /// Which version of MCP to speak. By default `"auto"`.
    #[serde(default)]
    pub protocol: McpProtocol,
}

pub type McpTools = Spanned<Form<String, Never, Vec<Text>, bool>>;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RateLimit {
    /// How many requests may begin in any one period.
    pub requests: NonZeroU32,
    /// The length of the period, such as `"1m"`.
    pub per: Time,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// All of the instance's memories and tables. By default `"256MiB"`.
    pub memory: Option<Size>,
    /// Processor time, without waits. By default `"10s"`.
    pub cpu: Option<Time>,
    /// The whole task, except while it queues. By default `"10m"`.
    pub timeout: Option<Time>,
}

pub fn listed(names: Names) -> Vec<Text> {
    let span = names.span();
    match names.into_inner() {
        Form::Text(name) => vec![Spanned::new(span, name)],
        Form::List(names) => names,
    }
}
