//! Thread statuses, and searching for threads.

use std::fmt;

use osier_graph::{Digest, Json};
use serde::{Deserialize, Serialize};

use crate::{RunEnd, Thread};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Done,
    Paused,
    Failed,
    Running,
}

/// A thread as a search finds it.
pub struct Listing {
    /// Its `graph` is empty until it has a checkpoint.
    pub thread: Thread,
    /// The graph that it belongs to or is meant for.
    pub graph: Option<String>,
    pub metadata: Json,
}

/// A thread's [`Status`] as searches know it, which tells a cancelled run from one that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Done,
    Paused,
    Failed,
    Cancelled,
    Running,
}

#[derive(Clone, Debug, Default)]
pub struct Search {
    /// The threads of other graphs are left out.
    pub graphs: Vec<String>,
    /// Whether threads that are not yet meant for any graph are found too.
    pub unassigned: bool,
    pub names: Option<Vec<String>>,
    /// Any of these or, if there are none, any at all.
    pub standings: Vec<Standing>,
    /// Entries that a thread's metadata must all have.
    pub metadata: Vec<(String, Json)>,
    pub order: Order,
    pub ascending: bool,
    pub limit: u32,
    pub offset: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Order {
    #[default]
    Created,
    Updated,
    Name,
    Standing,
}

impl Standing {
    pub fn of(stop: Option<&RunEnd>) -> Self {
        match stop.map_or(Status::Running, |stop| stop.status) {
            Status::Done => Self::Done,
            Status::Paused => Self::Paused,
            Status::Running => Self::Running,
            Status::Failed
                if stop
                    .and_then(|stop| stop.error.as_ref())
                    .is_some_and(|error| error.kind == osier_graph::FailureKind::Cancelled) =>
            {
                Self::Cancelled
            }
            Status::Failed => Self::Failed,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Paused => "paused",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Running => "running",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What an entry of a thread's metadata is indexed by.
pub(crate) fn entry_digest(label: &str, value: &Json) -> Digest {
    Digest::of(format!("{}:{}", Json::of(label), value.canonical()))
}
