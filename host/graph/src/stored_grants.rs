//! What a task was allowed when it began, so that its old code gains nothing from a later graph.

use serde::{Deserialize, Serialize};

use crate::{Grants, Graph, HttpGrant, MemoryGrant, Name, Node, Template};

/// A node's grants without their secrets, so that they can be stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredGrants {
    pub reads: Vec<Name>,
    pub writes: Vec<Name>,
    /// `None` for a trusted node, which may rewrite whatever it may write.
    pub rewrite: Option<Vec<String>>,
    /// Each grant's URL, `private` and `idempotent`.
    http: Vec<(String, bool, bool)>,
    models: Vec<String>,
    /// Each grant's namespace and `read_only`.
    memory: Vec<(String, bool)>,
    context: bool,
}

impl StoredGrants {
    pub fn of(graph: &Graph, node: &Node) -> Self {
        let grants = &node.grants;
        Self {
            reads: graph.key_names(&node.reads).cloned().collect(),
            writes: graph.key_names(&node.writes).cloned().collect(),
            rewrite: (!node.is_trusted()).then(|| grants.rewrite.clone()),
            http: grants.http.iter().map(|grant| (grant.url.0.clone(), grant.private, grant.idempotent)).collect(),
            models: grants.models.keys().cloned().collect(),
            memory: grants.memory.iter().map(|grant| (grant.namespace.clone(), grant.read_only)).collect(),
            context: grants.context,
        }
    }

    /// What both these and the `current` grants allow, with the current secrets.
    pub fn narrow(&self, current: &Grants) -> Grants {
        let mut grants = Grants { context: self.context && current.context, ..current.clone() };
        grants.models.retain(|name, _| self.models.contains(name));
        let http = |grant: &HttpGrant, (url, private, idempotent): &(String, bool, bool)| {
            let (private, idempotent) = (*private && grant.private, *idempotent && grant.idempotent);
            Some(HttpGrant { url: Template(narrower(url, &grant.url.0)?), private, idempotent, ..grant.clone() })
        };
        grants.http = current.http.iter().flat_map(|new| self.http.iter().filter_map(|old| http(new, old))).collect();
        let memory = |grant: &MemoryGrant, (namespace, read_only): &(String, bool)| {
            Some(MemoryGrant {
                namespace: narrower(namespace, &grant.namespace)?,
                read_only: *read_only || grant.read_only,
            })
        };
        grants.memory =
            current.memory.iter().flat_map(|new| self.memory.iter().filter_map(|old| memory(new, old))).collect();
        grants
    }
}

/// Of two `/`-separated prefixes, the one that lies within the other.
fn narrower(a: &str, b: &str) -> Option<String> {
    let within = |inner: &str, outer: &str| {
        let rest = inner.strip_prefix(outer.trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || (rest.starts_with('/') && !rest.contains("..")))
    };
    [(a, b), (b, a)].into_iter().find(|(inner, outer)| within(inner, outer)).map(|(inner, _)| inner.to_owned())
}
