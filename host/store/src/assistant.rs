//! Stored assistants: named settings for runs of a graph, with every version that they have had.

use osier_graph::Json;
use serde::{Deserialize, Serialize};

use crate::Op;

/// Times are milliseconds since 1970.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assistant {
    pub id: String,
    pub user: Option<String>,
    /// Chosen anew at each change, so that a change can say which state it follows.
    pub revision: i64,
    pub created: i64,
    pub updated: i64,
    /// The highest number among its versions.
    pub last_version: u32,
    pub current: AssistantVersion,
}

/// It never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AssistantVersion {
    pub number: u32,
    pub created: i64,
    pub graph: String,
    pub name: String,
    pub description: Option<String>,
    /// Whether every user finds the assistant while this version is current.
    pub is_shared: bool,
    /// An object, by whose entries it can be found.
    pub metadata: Json,
    /// The store does not look inside this, or `context`.
    pub config: Json,
    pub context: Json,
}

/// Either refuses its whole commit as `busy` unless the stored revision is `follows`.
pub enum AssistantOp {
    /// Stores the assistant, and its current version if that is new. It is refused as `input` if it would give an
    /// assistant that has crons another graph.
    Put { assistant: Box<Assistant>, follows: Option<i64> },
    /// Deletes its versions and its crons too.
    Delete { id: String, follows: i64 },
}

/// Finds the assistants that match each field that is set.
#[derive(Clone, Default)]
pub struct AssistantFilter {
    /// Their own, and the shared ones.
    pub user: Option<String>,
    pub graph: Option<String>,
    /// A part of the name, in any case.
    pub name: Option<String>,
    pub metadata: Vec<(String, Json)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AssistantOrder {
    /// Those of the filter's user, or else of no user, and then the rest. Each group is ordered as by `Created`.
    OwnFirst,
    Id,
    Graph,
    Name,
    Created,
    Updated,
}

impl AssistantOp {
    pub(crate) fn id(&self) -> &str {
        match self {
            Self::Put { assistant, .. } => &assistant.id,
            Self::Delete { id, .. } => id,
        }
    }
}

impl From<AssistantOp> for Op {
    fn from(op: AssistantOp) -> Self {
        Self::Assistant(op)
    }
}
