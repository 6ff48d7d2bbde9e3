//! Why a run was not accepted, or has no result.

use osier::{Failure, FailureKind};

use crate::runs::MAX_SCHEDULED;

#[derive(Clone, Debug, thiserror::Error)]
pub enum RunError {
    #[error("{lack}, with {in_flight} runs in flight")]
    Full { in_flight: usize, lack: Lack },
    #[error("the server is stopping and takes no more runs")]
    Stopping,
    /// The run was accepted, and this process will not finish it.
    #[error("the server is stopping; the run is kept, and will go on when the server starts again")]
    Postponed,
    #[error("no graph called `{0:.100}` is being served")]
    NoGraph(String),
    #[error("there is no thread `{0}`")]
    NoThread(String),
    /// The run has no input, and its thread has no state to go on from.
    #[error("a thread's first run needs an input")]
    NeedsInput,
    /// The run's [`BusyPolicy`](crate::BusyPolicy) refused to wait.
    #[error("thread `{0}` already has a run")]
    ThreadBusy(String),
    #[error("thread `{thread}` belongs to the graph `{graph}`; use a new thread for another")]
    OtherGraph { thread: String, graph: String },
    /// A run with the id that was asked for has been accepted before.
    #[error("run `{0}` exists already")]
    Exists(String),
    #[error("thread `{0}` already has {MAX_SCHEDULED} scheduled runs, which is the limit")]
    TooManyScheduled(String),
    /// The run has a webhook, and its graph and user have this many waiting already.
    #[error("{0} webhooks have yet to be delivered, which is the limit")]
    TooManyWebhooks(u32),
    /// The run is unfinished, and this process does not serve its graph.
    #[error("the run is not in flight; it will go on when the server next starts")]
    NotInFlight,
    #[error(transparent)]
    Failed(#[from] Failure),
}

/// Why there is no room for a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Lack {
    #[error("the server is full")]
    Room,
    #[error("the server is nearly full and keeps the rest for other graphs and users")]
    Share,
    #[error("the server is near its memory bound")]
    Memory,
}

/// The failure of work that panicked.
pub(crate) fn panicked() -> Failure {
    FailureKind::Store.because("the run crashed; the log of the process that ran it says where")
}

/// Ends the stream of a client that has missed events.
pub(crate) fn fell_behind() -> Failure {
    FailureKind::Limit
        .because("this stream has fallen too far behind its run; read the thread's state, or join the run anew")
}
