//! What the queues of a lone server and of a cluster have in common.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use osier::{Failure, Json};
use osier_store::{CancelMode, Op, QueuedRun, Signals, Timer};

use crate::{DecodedRequest, RunError, StreamEvent};

/// A run's events. It ends after any failure.
pub type EventStream = BoxStream<'static, Result<HeldEvent, Failure>>;

/// An event that is kept for a run's clients.
#[derive(Debug)]
pub struct HeldEvent {
    /// What a client may come back with.
    pub id: String,
    /// Rises through the events of all a thread's runs, and is the same for every client. It is below 2^47.
    pub serial: i64,
    /// Changes where a worker was lost. The next makes the events of the unfinished tasks again.
    pub attempt: i64,
    /// Milliseconds since 1970.
    pub time: i64,
    pub event: StreamEvent,
}

/// One run that is in flight or has just ended.
#[async_trait]
pub trait RunHandle: Send + Sync {
    fn run(&self) -> &QueuedRun;

    fn has_started(&self) -> bool;

    fn is_over(&self) -> bool;

    /// The events after the one with this id, or else from the oldest that is kept. `None` if it is not streamed.
    fn events(&self, last_id: Option<&str>) -> Option<EventStream>;

    /// Tells the run to stop, without waiting for that. False if it is too late, because the run has been closed.
    async fn cancel(&self, mode: CancelMode) -> Result<bool, Failure>;

    /// Waits until the run is on disk, if it is streamed or had to queue. Any other is stored by its first commit.
    async fn accepted(&self) -> Result<(), RunError>;

    /// Waits until the run is closed, without loading its result.
    async fn closed(&self) -> Result<(), RunError>;

    async fn result(&self) -> Result<Json, RunError>;
}

/// A run that has passed the checks that every queue needs.
pub(crate) struct Submission {
    pub run: QueuedRun,
    pub request: Json,
    pub decoded: Box<dyn DecodedRequest>,
    pub is_streamed: bool,
    /// The position of the last run of its thread that the store had when it was checked.
    pub last_stored_position: i64,
    /// What commits with its acceptance.
    pub ops: Vec<Op>,
}

/// The runs in flight, in a queue for each thread. The methods that are not `async` may block on the store.
#[async_trait]
pub(crate) trait RunQueue: Send + Sync {
    /// Takes up the runs that were accepted earlier and have not ended, and returns how many there were.
    async fn recover(self: Arc<Self>) -> Result<usize, Failure>;

    /// Accepts a run. It goes on even if this future is dropped.
    async fn push(self: Arc<Self>, submission: Submission) -> Result<Arc<dyn RunHandle>, RunError>;

    /// Fires the timer of a dormant run.
    async fn wake(self: Arc<Self>, timer: &Timer) -> Result<(), Failure>;

    /// Sees to it, in the background, that timers which have just been stored fire on time.
    fn announce_timers(self: Arc<Self>, timers: Vec<Timer>);

    fn find(self: Arc<Self>, thread: &str, id: &str) -> Result<Option<Arc<dyn RunHandle>>, Failure>;

    /// A thread's runs, in order.
    fn list(self: Arc<Self>, thread: &str) -> Result<Vec<Arc<dyn RunHandle>>, Failure>;

    /// The runs of one user or of all, each thread's in order.
    fn list_all(self: Arc<Self>, user: Option<&str>) -> Result<Vec<Arc<dyn RunHandle>>, Failure>;

    fn is_busy(self: Arc<Self>, thread: &str) -> Result<bool, Failure>;

    /// The runs of a thread that hold events, in order, each with the serial of its last.
    fn last_serials(self: Arc<Self>, thread: &str) -> Result<Vec<(String, i64)>, Failure>;

    /// Where [`Topic::Thread`](osier_store::Topic::Thread) is signalled.
    fn signals(&self) -> &Signals;

    /// Gives that signal, in the background.
    fn announce_edit(self: Arc<Self>, thread: &str);

    /// Dormant runs are not counted.
    fn count(&self) -> Result<usize, Failure>;
}
