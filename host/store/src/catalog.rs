//! What a server keeps beside the log: the metadata of threads, and the runs that it has accepted.
//!
//! A run's record moves on in the same transaction as the thread's own writes. So after a crash it says
//! exactly whether the run is still to begin, is to be resumed, or is over.

use std::sync::Arc;

use osier_graph::{Digest, Failure, FailureKind, Json, MemoryItem};
use serde::{Deserialize, Serialize};

use crate::{CheckpointId, Op, Status, Stop, Thread};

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

/// A run that a server has been asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    /// Sorts after those of earlier runs.
    pub id: String,
    pub thread: String,
    pub graph: String,
    /// In the server's own form.
    pub request: Json,
    /// Whether the thread is deleted as the run ends.
    pub temporary: bool,
    /// Milliseconds since 1970.
    pub created: i64,
    /// Set for a worker, whose writes hold only while this is the latest attempt at the run.
    #[serde(skip)]
    pub attempt: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Pending,
    /// The edit that comes with it has been made, and nothing more.
    Edited,
    Running,
    /// Its thread is done or paused.
    Finished,
    Failed,
    Cancelled,
}

#[derive(Clone, Debug)]
pub struct RunRecord {
    pub ticket: Arc<Ticket>,
    pub stage: Stage,
    pub updated: i64,
    pub ending: Ending,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ending {
    /// Where the run left its thread, unless it never began.
    pub checkpoint: Option<String>,
    pub error: Option<Failure>,
}

/// How a thread stood before a run, for rolling that run back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Before {
    pub(crate) head: CheckpointId,
    pub(crate) last: CheckpointId,
    pub(crate) stop: Option<Stop>,
}

pub struct DatedMemory {
    pub item: MemoryItem,
    pub created: i64,
    pub updated: i64,
}

/// One change to the catalog. Those that name a thread fail as `input` if it is not as they need it.
pub enum Change {
    /// Makes a thread that has no checkpoint yet.
    Create {
        name: String,
        graph: Option<String>,
        metadata: Json,
    },
    /// Sets entries of a thread's metadata, and the graph that it is meant for.
    Label {
        name: String,
        graph: Option<String>,
        metadata: Json,
    },
    Copy {
        from: Box<Thread>,
        to: String,
    },
    /// Records a run as pending, and makes its thread, unless they are there.
    Accept(Arc<Ticket>),
    Begin(Arc<Ticket>, Stage, Box<Before>),
    End(Arc<Ticket>, Ending),
    Forget(Arc<Ticket>),
    /// Forgets the latest run of a thread, and all that it wrote there.
    RollBack(Arc<Ticket>),
}

impl Standing {
    pub fn of(stop: Option<&Stop>) -> Self {
        match stop.map_or(Status::Running, |stop| stop.status) {
            Status::Done => Self::Done,
            Status::Paused => Self::Paused,
            Status::Running => Self::Running,
            Status::Failed if stop.is_some_and(|stop| is_cancel(stop.error.as_ref())) => Self::Cancelled,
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

impl Ending {
    pub fn stage(&self) -> Stage {
        match &self.error {
            None => Stage::Finished,
            error if is_cancel(error.as_ref()) => Stage::Cancelled,
            Some(_) => Stage::Failed,
        }
    }
}

fn is_cancel(error: Option<&Failure>) -> bool {
    error.is_some_and(|error| error.kind == FailureKind::Cancelled)
}

impl std::fmt::Display for Stage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Change {
    pub(crate) fn ticket(&self) -> Option<&Ticket> {
        match self {
            Self::Accept(it) | Self::Begin(it, ..) | Self::End(it, _) | Self::Forget(it) | Self::RollBack(it) => {
                Some(it)
            }
            Self::Create { .. } | Self::Label { .. } | Self::Copy { .. } => None,
        }
    }

    pub(crate) fn thread(&self) -> Option<&str> {
        match self {
            Self::Create { name, .. } | Self::Label { name, .. } => Some(name),
            Self::Copy { from, .. } => Some(&from.name),
            _ => self.ticket().map(|ticket| &*ticket.thread),
        }
    }

    pub fn begin(ticket: Arc<Ticket>, stage: Stage, thread: &Thread) -> Self {
        Self::Begin(ticket, stage, Box::new(Before { head: thread.head, last: thread.last, stop: thread.stop.clone() }))
    }
}

impl From<Change> for Op {
    fn from(change: Change) -> Self {
        Self::Catalog(change)
    }
}

/// What an entry of a thread's metadata is indexed by.
pub(crate) fn entry_digest(label: &str, value: &Json) -> Digest {
    Digest::of(format!("{}:{}", Json::of(label), value.canonical()))
}

/// Why a run that will not wait is refused.
pub fn has_a_run(thread: &str) -> Failure {
    FailureKind::Busy
        .because(format!("thread `{thread}` already has a run; wait for it, or choose another `multitask_strategy`"))
}

pub fn other_graph(thread: &str, graph: &str) -> Failure {
    FailureKind::Busy.because(format!("thread `{thread}` belongs to the graph `{graph}`; use a new thread for another"))
}
