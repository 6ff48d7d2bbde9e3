//! The servers in a graph file's `[mcp]`, and what it says of their tools.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Template;

/// Servers, by their names in the graph file.
pub type McpServers = IndexMap<String, Arc<McpServer>>;

#[derive(Clone, Debug, PartialEq)]
pub struct McpServer {
    pub transport: McpTransport,
    /// The tools that nodes may see and call.
    pub tools: ToolSet,
    /// Those whose calls wait for a person's approval.
    pub approve: ToolSet,
    /// Those that change nothing.
    pub safe: ToolSet,
    /// Those that may be called again, without asking, if an outcome is lost.
    pub idempotent: ToolSet,
    /// The longest wait for the server to start, list its tools or answer a call.
    pub timeout: Duration,
    /// Whether calls may overlap.
    pub parallel: bool,
    pub protocol: McpProtocol,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum McpProtocol {
    /// The newest version that the server speaks.
    #[default]
    Auto,
    /// 2025-11-25 or older, in which a server can ask questions while a call is open.
    Legacy,
}

#[derive(Clone, Debug, PartialEq)]
pub enum McpTransport {
    Command(McpCommand),
    Url { url: Template, headers: IndexMap<String, Template>, private: bool },
}

/// A program that speaks MCP on its standard input and output.
#[derive(Clone, Debug, PartialEq)]
pub struct McpCommand {
    pub program: Template,
    pub args: Vec<Template>,
    pub env: IndexMap<String, Template>,
    /// The graph file's folder.
    pub folder: PathBuf,
    /// From `folder`.
    pub cwd: Option<Template>,
    /// Whether it names a path in `folder`, and so would mean something else in another.
    pub needs_folder: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolSet {
    All,
    Only(Vec<String>),
}

impl McpCommand {
    /// The variables of the host's own environment that every command gets. None of them is a secret.
    pub const INHERITED: [&str; 10] =
        ["HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];

    /// The program and its arguments, as they are written.
    pub fn words(&self) -> impl Iterator<Item = &Template> {
        [&self.program].into_iter().chain(&self.args)
    }
}

impl McpTransport {
    pub fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Command(command) => command.words().chain(command.env.values()).chain(&command.cwd).collect(),
            Self::Url { url, headers, .. } => headers.values().chain([url]).collect(),
        }
    }

    /// The variables whose values nodes must not see: those in `env`, in `headers` and in the query of `url`.
    pub fn secret_names(&self) -> Vec<String> {
        let templates: Vec<Template> = match self {
            Self::Command(command) => command.env.values().cloned().collect(),
            Self::Url { url, headers, .. } => {
                let query = url.0.split_once('?').map(|(_, query)| Template(query.to_owned()));
                headers.values().cloned().chain(query).collect()
            }
        };
        let names = templates.iter().flat_map(Template::variables).map(|(name, _)| name);
        names.filter(|name| !McpCommand::INHERITED.contains(name)).map(str::to_owned).collect()
    }
}

impl ToolSet {
    pub fn contains(&self, tool: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.iter().any(|name| name == tool),
        }
    }

    /// The tools that it names one by one.
    pub fn names(&self) -> &[String] {
        match self {
            Self::All => &[],
            Self::Only(names) => names,
        }
    }

    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        match self {
            Self::All => other.clone(),
            Self::Only(names) => Self::Only(names.iter().filter(|name| other.contains(name)).cloned().collect()),
        }
    }

    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        let (Self::Only(names), Self::Only(others)) = (self, other) else { return Self::All };
        Self::Only(names.iter().chain(others.iter().filter(|name| !self.contains(name))).cloned().collect())
    }
}
