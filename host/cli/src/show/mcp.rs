//! What `check` says of MCP servers.

use osier::graph::{McpServer, McpTransport, ToolSet};
use serde::Serialize;

/// A server as the graph file writes it, so that a secret shows as the name of its variable.
#[derive(PartialEq, Eq, Hash, Serialize)]
pub struct ServerReport {
    name: String,
    #[serde(flatten)]
    address: Address,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
enum Address {
    Command { command: Vec<String>, sandboxed: bool },
    Url { url: String },
}

impl ServerReport {
    pub fn of(name: &str, server: &McpServer) -> Self {
        let address = match &server.transport {
            McpTransport::Command(command) => {
                Address::Command { command: command.words().map(|word| word.0.clone()).collect(), sandboxed: false }
            }
            McpTransport::Url { url, .. } => Address::Url { url: url.0.clone() },
        };
        Self { name: name.to_owned(), address }
    }

    pub fn line(&self) -> String {
        let name = &self.name;
        match &self.address {
            Address::Command { command, .. } => {
                let is_plain = |word: &str| !word.is_empty() && !word.contains(char::is_whitespace);
                let words = command.iter().map(|word| if is_plain(word) { word.clone() } else { format!("{word:?}") });
                let command = Vec::from_iter(words).join(" ");
                format!("The MCP server `{name}` runs outside the sandbox, with your privileges: {command}\n")
            }
            Address::Url { url } => format!("The MCP server `{name}` is at {url}\n"),
        }
    }
}

/// A node's grant of a server, for its list of what it reaches.
pub fn reach(name: &str, server: &McpServer) -> String {
    let mut notes = Vec::new();
    match &server.tools {
        ToolSet::All => {}
        ToolSet::Only(tools) if tools.is_empty() => notes.push("no tool".to_owned()),
        ToolSet::Only(tools) => notes.push(format!("only {}", tools.join(", "))),
    }
    match &server.approve {
        ToolSet::All => notes.push("approve each call".to_owned()),
        ToolSet::Only(tools) if tools.is_empty() => {}
        ToolSet::Only(tools) => notes.push(format!("approve {}", tools.join(", "))),
    }
    if notes.is_empty() { format!("mcp {name}") } else { format!("mcp {name} ({})", notes.join("; ")) }
}
