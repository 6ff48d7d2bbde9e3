//! From wasm to native code: reading a plugin's files, and the cache of what the worker compiled.

mod blob;
mod cache;
mod eviction;

pub use blob::{read_blob, read_component, run_blocking};
pub use cache::CodeCache;
