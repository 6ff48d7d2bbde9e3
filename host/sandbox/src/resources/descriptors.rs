//! The process's file descriptors, which outside calls and a server's clients share.

use std::sync::{Arc, LazyLock};

use rustix::process::{Resource, getrlimit};

use super::pool::Pool;

/// For the store, builds and MCP servers: this many, and a sixteenth of the limit.
const KEPT_BACK: usize = 64;
const FEWEST: usize = 16;

/// One for each connection that may be open. The limit on open files is read when this is first called.
pub fn descriptors() -> &'static Arc<Pool> {
    static POOL: LazyLock<Arc<Pool>> = LazyLock::new(|| {
        let limit = getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
        let limit = limit.unwrap_or(usize::MAX);
        Pool::new((limit - limit / 16).saturating_sub(KEPT_BACK).max(FEWEST))
    });
    &POOL
}
