//! Timers: things to do at a time, which cost no memory until then.
//!
//! A run that has a timer is *dormant*. Either it is *scheduled*, and joins its thread's queue when it is due, or it
//! has *parked*, because all that is left of it is asleep, and keeps its place at the front.

use osier_graph::Json;

use crate::{Op, QueuedRun, ThreadKey};

/// The kind of a dormant run's timer, whose id is the run's. Only a [`RunOp`](crate::RunOp) sets or clears one.
pub const RUN_TIMER: &str = "run";
/// The kind of the timer that is due when a paused thread's first question times out. Its id is the thread's key.
pub const DEADLINE_TIMER: &str = "question";

#[derive(Clone, Debug)]
pub struct Timer {
    /// Says what is done when it fires.
    pub kind: String,
    /// Unique within its kind.
    pub id: String,
    /// Only a process that has this graph fires it.
    pub graph: String,
    /// Whose it is. The operator's have none.
    pub user: Option<String>,
    /// The thread with which it is deleted.
    pub thread: Option<String>,
    /// Milliseconds since 1970.
    pub due: i64,
    /// The store does not look inside.
    pub data: Json,
}

/// One change to a timer. Each may be repeated without harm.
pub enum TimerOp {
    /// Replaces any timer of the same kind and id.
    Set(Timer),
    /// With a `due`, it leaves a timer that has since been set to another time.
    Clear { kind: String, id: String, due: Option<i64> },
}

/// A dormant run, without its request.
#[derive(Clone, Debug)]
pub struct DormantRun {
    pub run: QueuedRun,
    /// False if it is scheduled, and has yet to begin.
    pub is_parked: bool,
    pub request_bytes: usize,
}

impl Timer {
    pub fn of_deadline(key: ThreadKey, graph: &str, thread: &str, user: Option<&str>, due: i64) -> Self {
        Self {
            kind: DEADLINE_TIMER.to_owned(),
            id: key.0.to_string(),
            graph: graph.to_owned(),
            user: user.map(str::to_owned),
            thread: Some(thread.to_owned()),
            due,
            data: Json::null(),
        }
    }

    pub(crate) fn of_run(run: &QueuedRun, due: i64) -> Self {
        Self {
            kind: RUN_TIMER.to_owned(),
            id: run.id.clone(),
            graph: run.graph.clone(),
            user: run.user.clone(),
            thread: Some(run.thread.clone()),
            due,
            data: Json::of(&run.stored_with(&Json::null())),
        }
    }
}

impl From<TimerOp> for Op {
    fn from(op: TimerOp) -> Self {
        Self::Timer(op)
    }
}
