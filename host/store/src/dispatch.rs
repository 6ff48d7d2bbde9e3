//! The run queue of a cluster, which its servers and workers share through the store.
//!
//! Handing a run to a worker, and to another if that one is lost, is a dispatcher's job. The store has the order of
//! each thread's runs, which attempt may write for each, whether it has been cancelled, and its stream's events.

use std::sync::Arc;

use osier_graph::Json;

use crate::{Op, QueuedRun};

/// A run that is in its thread's queue, or has recently left it.
#[derive(Clone, Debug)]
pub struct Dispatch {
    pub run: Arc<QueuedRun>,
    pub is_streamed: bool,
    /// Whether any attempt at it has begun since it last parked.
    pub is_taken: bool,
    /// The attempt that last parked it, or 0.
    pub parked_by: i64,
    /// Whether it waits for its timer.
    pub is_dormant: bool,
    pub cancel: Option<CancelMode>,
    pub is_closed: bool,
}

/// The numbers are stored. A higher one overrides a lower.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CancelMode {
    /// What the run had finished stays.
    Stop = 1,
    /// The run is forgotten, and its thread goes back to where it was.
    RollBack = 2,
}

/// What a new run does if its thread already has runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BusyPolicy {
    Wait,
    Refuse,
    /// It cancels them, and waits for them to stop.
    Cancel(CancelMode),
}

/// Where an event is in a run's stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventId {
    pub attempt: i64,
    /// Counts from 1 in each attempt.
    pub number: i64,
}

/// One event of a run's stream.
pub struct StoredEvent {
    pub id: EventId,
    /// Rises with each event that any run stores.
    pub serial: i64,
    /// Milliseconds since 1970.
    pub time: i64,
    pub body: Json,
}

/// One change to the queue. Each may be repeated without harm.
pub enum QueueOp {
    /// Accepts a run at the end of its thread's queue. Fails as `busy` if `on_busy` refuses to wait, and as `conflict`
    /// if the runs ahead are of another graph.
    Push {
        run: Arc<QueuedRun>,
        request: Json,
        is_streamed: bool,
        on_busy: BusyPolicy,
    },
    /// Makes the run's `attempt` the only one that may write for it, and frees the thread from any earlier one.
    /// Fails as `busy` if the run is closed or dormant, or a later attempt has taken it.
    Take(Arc<QueuedRun>),
    /// Also wakes a dormant run, so that it can be closed. Fails as `input` if the run is closed.
    Cancel(Arc<QueuedRun>, CancelMode),
    AddEvent {
        run: Arc<QueuedRun>,
        number: i64,
        event: Json,
    },
    /// Drops the events, and the closed runs, from before this time.
    Expire(i64),
    /// Wakes those who follow the thread of this name.
    SignalEdit(String),
}

impl QueueOp {
    pub(crate) fn thread(&self) -> Option<&str> {
        match self {
            Self::Push { run, .. } | Self::Take(run) | Self::Cancel(run, _) | Self::AddEvent { run, .. } => {
                Some(&run.thread)
            }
            Self::Expire(_) | Self::SignalEdit(_) => None,
        }
    }
}

impl From<QueueOp> for Op {
    fn from(op: QueueOp) -> Self {
        Self::Queue(op)
    }
}
