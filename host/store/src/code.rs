//! Stored plugins: those that unfinished tasks are pinned to, and those that were swapped in.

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

/// The code, grants and files that a task began with, and must finish with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pin {
    pub code: StoredCode,
    pub function: Name,
    #[serde(rename = "powers")]
    pub stored_grants: StoredGrants,
    /// The digest of the archive of its granted files, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<Digest>,
}

/// All that has been swapped in one graph.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Swaps {
    /// By node. A subgraph's node is named as `subgraph/node`.
    pub nodes: BTreeMap<String, NodeSwaps>,
    pub revoked: BTreeSet<Digest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeSwaps {
    /// Oldest first, each with when it was uploaded, in milliseconds since 1970.
    pub uploads: Vec<(StoredCode, i64)>,
    /// The upload that is in use, and the origin (a digest of the sources) of the graph file's plugin at the time.
    /// The upload stops being used once that origin changes, since the graph file's plugin is then the newer.
    pub active: Option<(Digest, Digest)>,
}

impl From<&Code> for StoredCode {
    fn from(code: &Code) -> Self {
        Self {
            digest: code.digest(),
            component: code.component.digest,
            script: code.script.as_ref().map(|script| script.digest),
        }
    }
}
