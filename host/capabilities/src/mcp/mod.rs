//! `mcp` and `mcp.tools`: the tools of the servers in a graph file's `[mcp]`.
//!
//! `call` and `list` are the two capabilities, and `exchange` makes one call. Both find their server through `grant`,
//! and share its `connection` through the `pool`. The protocol is `rmcp`'s, over a child `process` or over `http`.
//! A server's questions are matched to calls by `routing`, and put to a person by `elicitation`.
//!
//! Nothing that a server says of its own tools decides whether a call is allowed, approved or repeated.

mod call;
mod connection;
mod elicitation;
mod error;
mod exchange;
mod grant;
mod http;
mod list;
mod parked;
mod pool;
mod process;
mod reply_bytes;
mod routing;

use std::sync::Arc;

use osier_graph::Graph;
use osier_sandbox::capability::Capabilities;

use self::pool::Pool;

/// The connections to MCP servers that one engine's tasks share.
#[derive(Default)]
pub struct McpConnections(Arc<Pool>);

impl McpConnections {
    /// Adds the capabilities that use these connections.
    pub fn register(&self, capabilities: &mut Capabilities) {
        capabilities.register(list::NAME, list::ListTools { pool: self.0.clone() });
        capabilities.register(call::NAME, call::CallTool { pool: self.0.clone(), parked: Arc::default() });
    }

    /// After a reload, closes the servers that the graph has changed or removed, once the calls on them have ended.
    pub fn close_replaced(&self, old: &Graph, new: &Graph) {
        self.0.close_replaced(old, new);
    }
}
