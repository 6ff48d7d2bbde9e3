//! What a task was allowed when it began, so that its old code gains nothing from a later graph.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Digest, Grants, Graph, HttpGrant, Json, McpServers, MemoryGrant, Name, Node, ToolSet};

/// A node's grants without their secrets, so that they can be stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredGrants {
    pub reads: Vec<Name>,
    pub writes: Vec<Name>,
    /// `None` for a trusted node, which may rewrite whatever it may write.
    pub rewrite: Option<Vec<String>>,
    /// `None` for a trusted node, and in store format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub roles: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Name>,
    /// Each grant's URL, `private` and `idempotent`.
    http: Vec<(String, bool, bool)>,
    models: Vec<String>,
    /// Each grant's namespace and `read_only`.
    memory: Vec<(String, bool)>,
    /// Those of the namespaces that are `shared`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shared_memory: Vec<String>,
    context: bool,
    /// Each capability's name, and a digest of its settings, which may hold a secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    capabilities: Vec<(String, Digest)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    mcp: Vec<StoredServer>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    mcp_listed: Vec<StoredServer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct StoredServer {
    name: String,
    tools: ToolSet,
    /// Kept so that a call which waits for approval still heeds the answer if the graph no longer asks for one.
    approve: ToolSet,
}

impl StoredGrants {
    pub fn of(graph: &Graph, node: &Node) -> Self {
        let grants = &node.grants;
        Self {
            reads: graph.key_names(&node.reads).cloned().collect(),
            writes: graph.key_names(&node.writes).cloned().collect(),
            rewrite: (!node.is_trusted()).then(|| grants.rewrite.clone()),
            roles: (!node.is_trusted()).then(|| grants.roles.clone()),
            calls: node.calls.iter().map(|&id| graph.node(id).name.clone()).collect(),
            http: grants.http.iter().map(|grant| (grant.url.0.clone(), grant.private, grant.idempotent)).collect(),
            models: grants.models.keys().cloned().collect(),
            memory: grants.memory.iter().map(|grant| (grant.namespace.clone(), grant.read_only)).collect(),
            shared_memory: grants.memory.iter().filter(|it| it.shared).map(|it| it.namespace.clone()).collect(),
            context: grants.context,
            capabilities: grants.capabilities.iter().map(|(name, settings)| fingerprint(name, settings)).collect(),
            mcp: stored_servers(&grants.mcp),
            mcp_listed: stored_servers(&grants.mcp_listed),
        }
    }

    /// What both these and the `current` grants allow, with the current secrets.
    pub fn narrow(&self, current: &Grants) -> Grants {
        let mut grants = Grants { context: self.context && current.context, ..current.clone() };
        grants.models.retain(|name, _| self.models.contains(name));
        // Only a capability understands its settings, so there is no telling whether changed ones allow more.
        grants.capabilities.retain(|name, settings| self.capabilities.contains(&fingerprint(name, settings)));
        narrow_servers(&mut grants.mcp, &self.mcp);
        narrow_servers(&mut grants.mcp_listed, &self.mcp_listed);
        let restore = |(url, private, idempotent): &(String, bool, bool)| HttpGrant {
            private: *private,
            idempotent: *idempotent,
            ..HttpGrant::new(url)
        };
        grants.pinned_http = Some(self.http.iter().map(restore).collect());
        grants.memory.clear();
        for grant in &current.memory {
            for (namespace, read_only) in &self.memory {
                let shared = grant.shared && self.shared_memory.contains(namespace);
                if let Some(namespace) = narrower(namespace, &grant.namespace) {
                    grants.memory.push(MemoryGrant { namespace, read_only: *read_only || grant.read_only, shared });
                }
            }
        }
        grants
    }
}

fn stored_servers(servers: &McpServers) -> Vec<StoredServer> {
    let stored = servers.iter().map(|(name, server)| StoredServer {
        name: name.clone(),
        tools: server.tools.clone(),
        approve: server.approve.clone(),
    });
    stored.collect()
}

fn narrow_servers(current: &mut McpServers, stored: &[StoredServer]) {
    current.retain(|name, server| {
        let Some(stored) = stored.iter().find(|stored| stored.name == *name) else { return false };
        let server = Arc::make_mut(server);
        server.tools = stored.tools.intersection(&server.tools);
        // A tool that is no longer granted may be gone from the server, and its name would then count as a typo.
        server.approve = server.approve.union(&stored.approve.intersection(&server.tools));
        true
    });
}

fn fingerprint(capability: &str, settings: &Json) -> (String, Digest) {
    (capability.to_owned(), Digest::of(settings.canonical()))
}

/// Whichever of two `/`-separated prefixes lies within the other, if either does.
fn narrower(a: &str, b: &str) -> Option<String> {
    let within = |inner: &str, outer: &str| {
        let rest = inner.strip_prefix(outer.trim_end_matches('/'));
        outer == MemoryGrant::ALL
            || rest.is_some_and(|rest| rest.is_empty() || (rest.starts_with('/') && !rest.contains("..")))
    };
    if within(a, b) {
        Some(a.to_owned())
    } else if within(b, a) {
        Some(b.to_owned())
    } else {
        None
    }
}
