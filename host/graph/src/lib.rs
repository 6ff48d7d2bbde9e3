//! Osier's rules, free of I/O: the graph file, state and its reducers, routing and scheduling.

mod failure;
mod grants;
pub mod json;
mod memory;
mod plugin;
mod usage;

pub use failure::{Failure, FailureKind, suggest};
pub use grants::{Grants, HttpGrant, Limits, MemoryGrant, Model, Template, TemplateError};
pub use json::{Json, JsonError, JsonType};
pub use memory::{MemoryItem, MemoryQuery, MemoryWrite};
pub use plugin::{Blob, Code, Digest, Source};
pub use usage::Usage;
