//! What a server keeps beside the log: the metadata of threads, and the runs that it has accepted.
//!
//! A run's record moves on in the same transaction as the thread's own writes. So after a crash it says
//! exactly whether the run is still to begin, is to be resumed, or is over.

use std::sync::Arc;

use osier_graph::{Failure, FailureKind, Json};
use serde::{Deserialize, Serialize};

use crate::{CheckpointId, Op, RunEnd, Thread};

/// A run that a server has been asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueuedRun {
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
    pub ticket: Arc<QueuedRun>,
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
pub struct ThreadBefore {
    pub(crate) head: CheckpointId,
    pub(crate) last: CheckpointId,
    pub(crate) stop: Option<RunEnd>,
    /// Format 1 did not record it.
    pub(crate) updated: Option<i64>,
}

/// One change to the catalog. Those that name a thread fail as `input` if it is not as they need it.
pub enum CatalogOp {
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
    Accept(Arc<QueuedRun>),
    Begin(Arc<QueuedRun>, Stage, Box<ThreadBefore>),
    End(Arc<QueuedRun>, Ending),
    Forget(Arc<QueuedRun>),
    /// Forgets the latest run of a thread, and all that it wrote there.
    RollBack(Arc<QueuedRun>),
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

pub(crate) fn is_cancel(error: Option<&Failure>) -> bool {
    error.is_some_and(|error| error.kind == FailureKind::Cancelled)
}

impl std::fmt::Display for Stage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl CatalogOp {
    pub(crate) fn ticket(&self) -> Option<&QueuedRun> {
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

    pub fn begin(ticket: Arc<QueuedRun>, stage: Stage, thread: &Thread) -> Self {
        Self::Begin(ticket, stage, Box::new(ThreadBefore::of(thread)))
    }
}

impl From<CatalogOp> for Op {
    fn from(change: CatalogOp) -> Self {
        Self::Catalog(change)
    }
}

/// Why a run that will not wait is refused.
pub fn has_a_run(thread: &str) -> Failure {
    FailureKind::Busy
        .because(format!("thread `{thread}` already has a run; wait for it, or choose another `multitask_strategy`"))
}

pub fn other_graph(thread: &str, graph: &str) -> Failure {
    FailureKind::Busy.because(format!("thread `{thread}` belongs to the graph `{graph}`; use a new thread for another"))
}
