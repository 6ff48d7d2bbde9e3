//! The capabilities that every Osier host has.
//!
//! Each implements [`osier_sandbox::capability::Capability`], as an embedder's own does, and checks its
//! own key of the node's `allow` table. Their requests and replies are listed in `wit/node.wit`.
//!
//! Secrets stay in this crate: the graph holds only `${NAME}`, which is expanded when a request is sent,
//! and removed from whatever comes back.

mod approval;
mod charset;
mod chat;
mod embed;
mod http;
mod mcp;
mod memory;
mod model_span;
mod network;
mod parse;
mod secrets;
mod sleep;
mod webhook;

use std::sync::Arc;

use osier_sandbox::ChildWorker;
use osier_sandbox::capability::{Capabilities, wasi_http};

pub use crate::embed::MemoryEmbedder;
use crate::http::{Http, HttpInterface};
pub use crate::mcp::McpConnections;
use crate::memory::{Memory, MemoryOperation};
use crate::network::Network;
pub use crate::webhook::{WebhookError, WebhookSender, WebhookTarget};

/// The built-in capabilities, but for those of [`McpConnections`]. They share one pool of connections, and check schemas in `worker`.
pub fn built_in(worker: ChildWorker) -> Capabilities {
    let network = Arc::new(Network::default());
    let http = |interface| Http { network: network.clone(), interface };
    let mut capabilities = Capabilities::default();
    capabilities
        .register_child_calls()
        .register_timed_questions()
        .register("http", http(HttpInterface::Sdk))
        .register("fetch", http(HttpInterface::Fetch))
        .register(wasi_http::NAME, http(HttpInterface::Wasi))
        .register(approval::NAME, approval::ApprovalRules)
        .register("embed", embed::Embed { network: network.clone() })
        .register("chat", chat::Chat { network: network.clone(), worker });
    for wait in [sleep::Sleep::Durable, sleep::Sleep::Timer] {
        capabilities.register(wait.name(), wait);
    }
    for operation in MemoryOperation::ALL {
        capabilities.register(operation.name(), Memory { operation, network: network.clone() });
    }
    capabilities
}
