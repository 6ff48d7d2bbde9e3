//! What servers and workers tell each other about a run, through a store that they share.
//!
//! Handing a run to a worker, and to another if that one is lost, is a dispatcher's job. The store has the order of
//! each thread's runs, which attempt may write for each, whether it is to stop, and its stream.

use std::sync::Arc;

use osier_graph::Json;

use crate::{Op, QueuedRun};

/// A run that is in its thread's line, or has lately left it.
#[derive(Clone, Debug)]
pub struct Dispatch {
    pub run: String,
    pub thread: String,
    pub graph: String,
    pub streams: bool,
    pub is_temporary: bool,
    /// Whether a worker has taken it.
    pub is_taken: bool,
    pub halt: Option<CancelMode>,
    pub is_closed: bool,
    /// Its result, if its thread does not hold that.
    pub result: Option<Json>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CancelMode {
    Stop = 1,
    RollBack = 2,
}

/// What a new run does about those in its thread's line.
#[derive(Clone, Copy)]
pub enum BusyPolicy {
    Wait,
    /// It is refused, as `busy`, if there are any.
    Alone,
    Halt(CancelMode),
}

/// A part's attempt, and its number in that attempt's stream.
pub type PartId = (i64, i64);

pub enum QueueOp {
    /// Accepts a run, at the end of its thread's line. Fails as `busy` if that is another graph's.
    Enter {
        ticket: Arc<QueuedRun>,
        streams: bool,
        entrance: BusyPolicy,
    },
    /// Makes this attempt the only one that may write for a run, and frees the thread from any earlier one.
    /// Fails as `busy` if a later attempt has been made.
    Take(RunAttempt),
    Halt(Box<Dispatch>, CancelMode),
    Part(Arc<RunAttempt>, i64, Json),
    /// Takes a run that has ended out of its line. It is rolled back if that was asked, and a temporary thread is deleted.
    Close(Arc<RunAttempt>, Option<Json>),
    /// Drops the parts, and the closed runs, from before this time.
    Expire(i64),
}

/// One try at a run.
#[derive(Clone)]
pub struct RunAttempt {
    pub run: String,
    pub thread: String,
    pub graph: String,
    /// Above zero, and higher for a later one.
    pub number: i64,
}

impl Dispatch {
    /// A run that has just entered its line.
    pub fn new(ticket: &QueuedRun, streams: bool) -> Self {
        let (run, thread, graph) = (ticket.id.clone(), ticket.thread.clone(), ticket.graph.clone());
        let (is_temporary, is_taken, is_closed) = (ticket.temporary, false, false);
        Self { run, thread, graph, streams, is_temporary, is_taken, halt: None, is_closed, result: None }
    }

    pub fn attempt(&self, number: i64) -> RunAttempt {
        RunAttempt { run: self.run.clone(), thread: self.thread.clone(), graph: self.graph.clone(), number }
    }
}

impl QueueOp {
    pub(crate) fn thread(&self) -> Option<&str> {
        match self {
            Self::Enter { ticket, .. } => Some(&ticket.thread),
            Self::Take(attempt) => Some(&attempt.thread),
            Self::Halt(dispatch, _) => Some(&dispatch.thread),
            Self::Part(attempt, ..) | Self::Close(attempt, _) => Some(&attempt.thread),
            Self::Expire(_) => None,
        }
    }
}

impl From<QueueOp> for Op {
    fn from(step: QueueOp) -> Self {
        Self::Dispatch(step)
    }
}
