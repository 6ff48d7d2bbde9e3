//! One run of a lone server, and the task that takes it through its queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use osier::{Failure, Json};
use osier_store::{BusyPolicy, CancelMode, QueuedRun};
use tokio::sync::{Notify, watch};

use super::LocalQueue;
use super::buffer::EventBuffer;
use crate::attempt::{Cancellation, RunAttempt};
use crate::execute::EventSink;
use crate::lifecycle::{AttemptStart, Lifecycle};
use crate::{DecodedRequest, EventStream, RunError, RunHandle};

/// A run that is not streamed keeps its result only if it took this long. A quicker one's client is still connected.
const KEPT_AFTER: Duration = Duration::from_millis(500);
/// How often to try to record a failure while the store is away.
const RECORD_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct LocalRun {
    pub run: Arc<QueuedRun>,
    /// Orders it in its thread's queue.
    pub position: i64,
    pub request_bytes: usize,
    pub cancellation: Arc<Cancellation>,
    events: Option<EventBuffer>,
    turn: Notify,
    has_started: AtomicBool,
    phase: watch::Sender<RunPhase>,
}

pub(super) enum RunSource {
    /// `decoded` is kept only for a run that can start at once.
    Submitted {
        request: Json,
        decoded: Option<Box<dyn DecodedRequest>>,
        on_busy: BusyPolicy,
    },
    Recovered(AttemptStart),
}

#[derive(Clone)]
enum RunPhase {
    Submitted,
    /// It is on disk, or will be with its first commit.
    Accepted,
    /// With its result, or the reason why this process has none.
    Over(Result<Json, RunError>),
}

impl LocalRun {
    pub fn new(run: QueuedRun, position: i64, request_bytes: usize, is_streamed: bool) -> Arc<Self> {
        Arc::new(Self {
            run: Arc::new(run),
            position,
            request_bytes,
            cancellation: Arc::default(),
            events: is_streamed.then(EventBuffer::new),
            turn: Notify::new(),
            has_started: AtomicBool::new(false),
            phase: watch::Sender::new(RunPhase::Submitted),
        })
    }

    pub fn give_turn(&self) {
        self.turn.notify_one();
    }

    pub async fn over(&self) {
        self.reach(|phase| matches!(phase, RunPhase::Over(_))).await;
    }

    pub async fn drive(self: Arc<Self>, queue: Arc<LocalQueue>, source: RunSource) {
        let lifecycle = &queue.lifecycle;
        let began = Instant::now();
        let mut attempt = self.attempt(lifecycle, None);
        let work = self.carry_out(&queue, source, &mut attempt);
        let result = lifecycle.abandoning.run_until_cancelled(work).await.unwrap_or(Err(RunError::Postponed));

        if let Err(RunError::Failed(failure)) = &result {
            // The store would not take the run's end. Its client is told that it failed, so the next start must not
            // find it open and carry it out. The thread stays busy until that is on disk.
            if let Some(events) = &self.events {
                events.push(lifecycle.records.protocol.error_event(failure)).await;
            }
            self.finish(result.clone());
            queue.pass_turn(&self.run.thread);
            lifecycle.closing.run_until_cancelled(record_failure(lifecycle, &attempt, failure)).await;
        }
        let result_bytes = result.as_ref().map_or(0, |result| result.text().len());
        let kept_bytes = match &self.events {
            Some(events) => Some(events.bytes() + result_bytes),
            None if began.elapsed() >= KEPT_AFTER => Some(result_bytes),
            None => None,
        };
        // It leaves the queue first, so that a client that has the result finds the thread idle.
        queue.remove(&self, kept_bytes);
        self.finish(result);
    }

    /// Updates `attempt` as the run gets stored, so that the caller can record a failure through it.
    async fn carry_out(
        &self,
        queue: &LocalQueue,
        source: RunSource,
        attempt: &mut Arc<RunAttempt>,
    ) -> Result<Json, RunError> {
        let lifecycle = &queue.lifecycle;
        let start = match source {
            RunSource::Recovered(start) => start,
            RunSource::Submitted { request, decoded, on_busy } => {
                *attempt = self.attempt(lifecycle, Some(request));
                // A run that starts at once and is only waited for is stored by its own first commit.
                if lifecycle.is_recoverable && (self.events.is_some() || decoded.is_none()) {
                    lifecycle.records.store.commit(Vec::from_iter(attempt.accept_op())).await?;
                    *attempt = self.attempt(lifecycle, None);
                    queue.cancel_ahead(self, on_busy);
                }
                decoded.map_or(AttemptStart::Queued, AttemptStart::New)
            }
        };
        self.phase.send_replace(RunPhase::Accepted);
        if let Some(events) = &self.events {
            events.push(lifecycle.records.protocol.start_event(&self.run)).await;
        }
        // A cancelled run need not wait for its turn only to end.
        if matches!(start, AttemptStart::Queued) {
            tokio::select! {
                biased;
                () = self.cancellation.token.cancelled() => {}
                () = lifecycle.closing.cancelled() => return Err(RunError::Postponed),
                () = self.turn.notified() => {}
            }
        }
        self.has_started.store(!self.cancellation.token.is_cancelled(), Ordering::Relaxed);
        let result = lifecycle.attempt(attempt, start, self.events.as_ref(), None).await?;
        Ok(result.unwrap_or_else(|| lifecycle.records.protocol.result(None, None)))
    }

    fn attempt(&self, lifecycle: &Lifecycle, unstored_request: Option<Json>) -> Arc<RunAttempt> {
        let cancellation = self.cancellation.clone();
        Arc::new(RunAttempt {
            run: self.run.clone(),
            unstored_request,
            cancellation,
            may_retry: false,
            is_remote: false,
            is_recoverable: lifecycle.is_recoverable,
        })
    }

    fn finish(&self, result: Result<Json, RunError>) {
        self.phase.send_replace(RunPhase::Over(result));
        if let Some(events) = &self.events {
            events.close();
        }
    }

    async fn reach(&self, is_reached: impl FnMut(&RunPhase) -> bool) -> RunPhase {
        self.phase.subscribe().wait_for(is_reached).await.expect("this run holds the sender").clone()
    }
}

async fn record_failure(lifecycle: &Lifecycle, attempt: &RunAttempt, failure: &Failure) {
    while let Err(error) = lifecycle.records.store.commit(attempt.failure_ops(failure)).await {
        tracing::warn!(run = attempt.run.id, %error, "a run's failure cannot be recorded yet");
        tokio::time::sleep(RECORD_PAUSE).await;
    }
}

#[async_trait]
impl RunHandle for LocalRun {
    fn run(&self) -> &QueuedRun {
        &self.run
    }

    fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Relaxed)
    }

    fn is_over(&self) -> bool {
        matches!(*self.phase.borrow(), RunPhase::Over(_))
    }

    fn events(&self, last_id: Option<&str>) -> Option<EventStream> {
        Some(self.events.as_ref()?.read_after(last_id))
    }

    async fn cancel(&self, mode: CancelMode) -> Result<bool, Failure> {
        Ok(self.cancellation.cancel(mode))
    }

    async fn accepted(&self) -> Result<(), RunError> {
        match self.reach(|phase| !matches!(phase, RunPhase::Submitted)).await {
            RunPhase::Over(Err(error @ RunError::Failed(_))) => Err(error),
            _ => Ok(()),
        }
    }

    async fn closed(&self) -> Result<(), RunError> {
        self.result().await.map(drop)
    }

    async fn result(&self) -> Result<Json, RunError> {
        match self.reach(|phase| matches!(phase, RunPhase::Over(_))).await {
            RunPhase::Over(result) => result,
            RunPhase::Submitted | RunPhase::Accepted => unreachable!("the phase was waited for"),
        }
    }
}
