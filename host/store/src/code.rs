//! Stored plugins: those that begun tasks will finish on, and those that were swapped in.

use std::collections::{BTreeMap, BTreeSet};

use osier_graph::{Code, Digest, Name, StoredGrants};
use serde::{Deserialize, Serialize};

/// A plugin, by the digests of its stored files.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredCode {
    pub digest: Digest,
    pub component: Digest,
    pub script: Option<Digest>,
}

/// What a task began with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pin {
    pub code: StoredCode,
    pub function: Name,
    #[serde(rename = "powers")]
    pub stored_grants: StoredGrants,
}

/// All that has been swapped in one graph.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Swaps {
    /// By node, after the names of the subgraphs around it and a `/` for each.
    pub nodes: BTreeMap<String, NodeSwaps>,
    pub revoked: BTreeSet<Digest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeSwaps {
    /// Oldest first, each with when it came, in milliseconds since 1970.
    pub uploads: Vec<(StoredCode, i64)>,
    /// The upload that serves, and the origin of the graph file's plugin that it took over from.
    /// Once the graph file's plugin changes, that is the newer of the two and serves again.
    pub active: Option<(Digest, Digest)>,
}

impl From<&Code> for StoredCode {
    fn from(code: &Code) -> Self {
        Self {
            digest: code.digest(),
            component: code.component.digest,
            script: code.script.as_ref().map(|it| it.digest),
        }
    }
}
