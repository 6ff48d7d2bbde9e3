//! The records of accepted runs.
//!
//! A run's record changes in the same transaction as its thread. So after a crash it says exactly whether the run has
//! yet to begin, must be resumed, or has ended.

use std::fmt;
use std::sync::Arc;

use osier_graph::{Failure, FailureKind, Json};
use serde::{Deserialize, Serialize};

use crate::{CheckpointId, Op, RunEnd, Thread};

/// An accepted run, without its request, which may be large.
#[derive(Clone, Debug)]
pub struct QueuedRun {
    pub id: String,
    pub thread: String,
    pub graph: String,
    /// Whether the thread is deleted when the run is closed.
    pub is_temporary: bool,
    /// Milliseconds since 1970. It is only shown; order comes from `position`.
    pub created: i64,
    /// Where a new run goes among its thread's runs. With `None`, the store puts it last.
    pub position: Option<i64>,
    /// Set by a worker. Its writes are accepted only while this is the latest attempt at the run.
    pub attempt: Option<i64>,
    /// Whom it runs for.
    pub user: Option<String>,
    /// When it was scheduled to join its thread's queue, in milliseconds since 1970.
    pub not_before: Option<i64>,
    /// The URL that is told of its end.
    pub webhook: Option<String>,
}

/// The `body` of a run's row.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredRun {
    pub id: String,
    pub thread: String,
    pub graph: String,
    pub request: Json,
    pub temporary: bool,
    pub created: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub webhook: Option<String>,
}

/// How far a run has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Pending,
    /// The state edit that comes with it has been made, and nothing has run yet.
    Edited,
    Running,
    /// Its thread is done or paused.
    Finished,
    Failed,
    Cancelled,
}

#[derive(Clone, Debug)]
pub struct RunRecord {
    pub run: QueuedRun,
    /// As the client sent it. The store does not look inside.
    pub request: Json,
    pub stage: Stage,
    /// Milliseconds since 1970.
    pub updated: i64,
    pub outcome: RunOutcome,
}

/// Where a run is among those of its thread.
#[derive(Clone, Debug)]
pub struct RunPlace {
    pub id: String,
    pub position: i64,
    /// Milliseconds since 1970.
    pub updated: i64,
    pub has_ended: bool,
}

/// What can be known of a run without loading its request.
#[derive(Clone, Debug)]
pub struct RunProgress {
    pub stage: Stage,
    pub outcome: RunOutcome,
    pub attempts: AttemptCount,
    /// A number that changes whenever its thread gains a checkpoint or a task's result.
    pub mark: i64,
    pub request_bytes: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunOutcome {
    /// Where the run left its thread, unless it never began.
    pub checkpoint: Option<String>,
    pub error: Option<Failure>,
}

/// The attempts at a run that began and were never seen to stop, because their process died.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AttemptCount {
    pub total: u32,
    /// How many of the latest ran apart from the other runs that may have crashed the process.
    pub solo: u32,
    /// The run's [`RunProgress::mark`] when the latest began.
    pub mark: i64,
}

/// A thread's row as it was before a run, for rolling that run back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ThreadBefore {
    pub(crate) head: CheckpointId,
    pub(crate) last: CheckpointId,
    #[serde(rename = "stop")]
    pub(crate) end: Option<RunEnd>,
    /// Format 1 did not record it.
    pub(crate) updated: Option<i64>,
    /// When the first of its questions times out, if a rollback is to set the timer for that again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) deadline: Option<i64>,
}

/// One change to a run's record. Each may be repeated without harm.
pub enum RunOp {
    /// Records the run as pending, and creates its thread, unless they exist.
    Accept {
        run: Arc<QueuedRun>,
        request: Json,
    },
    /// Must be the first op of a lease on the run's thread. With a `request`, it also records a run that is new.
    Begin {
        run: Arc<QueuedRun>,
        request: Option<Json>,
        stage: Stage,
        before: Box<ThreadBefore>,
    },
    CountAttempts {
        run: Arc<QueuedRun>,
        attempts: AttemptCount,
    },
    /// Makes a run that has begun dormant until `due`.
    Park {
        run: Arc<QueuedRun>,
        due: i64,
    },
    /// Clears a dormant run's timer. A scheduled run goes behind its thread's other runs.
    Wake {
        thread: String,
        id: String,
    },
    /// Makes the thread's parked run due now. If that run is still working, it is due as soon as it parks.
    WakeEarly {
        thread: String,
    },
    /// Has no effect on a run that has already ended.
    End {
        run: Arc<QueuedRun>,
        outcome: RunOutcome,
    },
    /// The last change for a run. Deletes a temporary thread, or else rolls the run back if `roll_back` or its
    /// [`Dispatch`](crate::Dispatch) asks for that. A dispatched run leaves its queue, and keeps `result` for its clients.
    Close {
        run: Arc<QueuedRun>,
        roll_back: bool,
        result: Option<Json>,
    },
    /// Deletes the record, and leaves the thread as it is.
    Forget {
        thread: String,
        id: String,
    },
}

impl QueuedRun {
    pub(crate) fn stored_with(&self, request: &Json) -> StoredRun {
        StoredRun {
            id: self.id.clone(),
            thread: self.thread.clone(),
            graph: self.graph.clone(),
            request: request.clone(),
            temporary: self.is_temporary,
            created: self.created,
            user: self.user.clone(),
            not_before: self.not_before,
            webhook: self.webhook.clone(),
        }
    }
}

impl StoredRun {
    /// The run and its request.
    pub fn into_run(self, position: i64) -> (QueuedRun, Json) {
        let Self { id, thread, graph, request, temporary: is_temporary, created, user, not_before, webhook } = self;
        let position = Some(position);
        (
            QueuedRun { id, thread, graph, is_temporary, created, position, attempt: None, user, not_before, webhook },
            request,
        )
    }
}

impl Stage {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Failed | Self::Cancelled)
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl RunOutcome {
    pub fn stage(&self) -> Stage {
        match &self.error {
            None => Stage::Finished,
            Some(error) if error.kind == FailureKind::Cancelled => Stage::Cancelled,
            Some(_) => Stage::Failed,
        }
    }
}

impl ThreadBefore {
    pub fn of(thread: &Thread) -> Self {
        let (end, updated) = (thread.end.clone(), Some(thread.updated));
        Self { head: thread.head, last: thread.last, end, updated, deadline: None }
    }

    pub fn with_deadline(self, deadline: Option<i64>) -> Self {
        Self { deadline, ..self }
    }
}

impl RunOp {
    pub(crate) fn run(&self) -> Option<&QueuedRun> {
        match self {
            Self::Accept { run, .. }
            | Self::Begin { run, .. }
            | Self::CountAttempts { run, .. }
            | Self::Park { run, .. }
            | Self::End { run, .. }
            | Self::Close { run, .. } => Some(run),
            Self::Wake { .. } | Self::WakeEarly { .. } | Self::Forget { .. } => None,
        }
    }

    pub(crate) fn thread(&self) -> Option<&str> {
        match self {
            Self::Wake { thread, .. } | Self::WakeEarly { thread } | Self::Forget { thread, .. } => Some(thread),
            _ => self.run().map(|run| run.thread.as_str()),
        }
    }
}

impl From<RunOp> for Op {
    fn from(op: RunOp) -> Self {
        Self::Run(op)
    }
}
