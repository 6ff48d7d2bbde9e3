//! Changes to threads that need no lease: creating, labelling and copying them.

use osier_graph::{Json, Ttl};

use crate::{Op, Thread};

/// Fails as `input` if the thread that is to be created exists, or the one to be labelled does not.
pub enum CatalogOp {
    /// Creates a thread that has no checkpoint yet.
    Create {
        name: String,
        user: Option<String>,
        graph: Option<String>,
        metadata: Json,
    },
    /// Sets entries of a thread's metadata, and the graph that it is meant for.
    Label {
        name: String,
        graph: Option<String>,
        metadata: Json,
    },
    /// Gives a thread that has just been created or labelled a TTL of its own.
    SetTtl {
        name: String,
        ttl: Ttl,
    },
    /// Has a sweep look at the thread's TTL again at the time `due`, if that is still `ttl`.
    PutOffTtl {
        name: String,
        ttl: Ttl,
        due: i64,
    },
    Copy {
        from: Box<Thread>,
        to: String,
    },
}

impl CatalogOp {
    pub fn thread(&self) -> &str {
        match self {
            Self::Create { name, .. }
            | Self::Label { name, .. }
            | Self::SetTtl { name, .. }
            | Self::PutOffTtl { name, .. } => name,
            Self::Copy { from, .. } => &from.name,
        }
    }
}

impl From<CatalogOp> for Op {
    fn from(op: CatalogOp) -> Self {
        Self::Catalog(op)
    }
}
