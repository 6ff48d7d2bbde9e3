//! Osier's rules, free of I/O: the graph file, state and its reducers, routing and scheduling.

pub mod approval;
pub mod code;
mod cron;
mod draw;
mod endpoint;
mod environment;
mod failure;
mod file;
mod grants;
pub mod json;
mod links;
pub mod log_targets;
mod mcp;
mod memory;
pub mod message;
mod model;
mod plugin;
mod retention;
pub mod route;
pub mod schedule;
mod shares;
pub mod state;
mod stored_grants;
mod tenant;
mod tool;
mod topology;
mod usage;
mod user_memory;

pub use cron::{CronSchedule, DeclaredCron, Webhooks, parse_time};
pub use endpoint::{Model, ModelApi, RateLimit};
pub use environment::{Environment, GrantedFile, GrantedFiles, HostVariables, placeholder, unpack_files};
pub use failure::{Failure, FailureKind, is_misspelling, suggest};
pub use file::{Files, GraphError, Wiring, json_schema};
pub use grants::{Grants, HttpGrant, Limits, MemoryGrant, Template, TemplateError, Wildcard};
pub use json::{Json, JsonError, JsonType};
pub use links::Link;
pub use mcp::{McpCommand, McpProtocol, McpServer, McpServers, McpTransport, ToolSet};
pub use memory::{
    Embeddings, FieldPath, IndexedFields, MemoryFilter, MemoryIndex, MemoryItem, MemoryQuery, MemoryWrite,
};
pub use model::{
    Body, Budget, ByName, Cache, Function, Graph, Key, KeyScope, KeySet, Name, Node, NodeId, Pause, Retry, Schedule,
};
pub use plugin::{Blob, Code, Digest, Source};
pub use retention::{Expiry, Retention, Ttl};
pub use shares::{Holding, Shares};
pub use stored_grants::StoredGrants;
pub use tenant::Tenant;
pub use tool::{Tool, ToolCall};
pub use usage::Usage;
pub use user_memory::UserMemory;
