//! One run of a lone server, and the task that takes it through its queue.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::StreamExt;
use osier::resources::Permit;
use osier::{Failure, Json};
use osier_store::{BusyPolicy, CancelMode, DormantRun, Op, QueuedRun, RunOp};
use tokio::sync::{Notify, watch};

use super::LocalQueue;
use super::buffer::EventBuffer;
use crate::attempt::{Cancellation, RunAttempt};
use crate::execute::EventSink;
use crate::lifecycle::{AttemptEnd, AttemptStart, Lifecycle};
use crate::{DecodedRequest, EventStream, RunError, RunHandle};

/// A run that is not streamed keeps its result only if it took this long. A quicker one's client is still connected.
const KEPT_AFTER: Duration = Duration::from_millis(500);
/// How often to try to record a failure while the store is away.
const RECORD_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct LocalRun {
    pub run: Arc<QueuedRun>,
    queue: Weak<LocalQueue>,
    /// Orders it in its thread's queue.
    position: AtomicI64,
    /// Whether it has yet to come due, and until then holds up no other run.
    is_scheduled: AtomicBool,
    pub request_bytes: usize,
    pub cancellation: Arc<Cancellation>,
    events: Option<EventBuffer>,
    turn: Notify,
    has_started: AtomicBool,
    has_woken: AtomicBool,
    phase: watch::Sender<RunPhase>,
}

pub(super) enum RunSource {
    /// `decoded` is kept only for a run that can start at once.
    Submitted {
        request: Json,
        decoded: Option<Box<dyn DecodedRequest>>,
        on_busy: BusyPolicy,
        ops: Vec<Op>,
    },
    Recovered(AttemptStart),
    /// It was dormant, and its timer is still in the store. It holds the permit for as long as it is awake.
    Woken(Option<Permit>),
}

#[derive(Clone)]
enum RunPhase {
    Submitted,
    /// It is on disk, or will be with its first commit.
    Accepted,
    /// It waits for its timer, and has no task.
    Dormant,
    /// With its result, or the reason why this process has none.
    Over(Result<Json, RunError>),
}

impl LocalRun {
    pub fn new(
        queue: &Arc<LocalQueue>,
        run: QueuedRun,
        position: i64,
        request_bytes: usize,
        is_streamed: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            run: Arc::new(run),
            queue: Arc::downgrade(queue),
            position: AtomicI64::new(position),
            is_scheduled: AtomicBool::new(false),
            request_bytes,
            cancellation: Arc::default(),
            events: is_streamed.then(EventBuffer::new),
            turn: Notify::new(),
            has_started: AtomicBool::new(false),
            has_woken: AtomicBool::new(false),
            phase: watch::Sender::new(RunPhase::Submitted),
        })
    }

    pub fn dormant(queue: &Arc<LocalQueue>, DormantRun { run, is_parked, request_bytes }: DormantRun) -> Arc<Self> {
        let run = Self::new(queue, run, 0, request_bytes, true);
        run.is_scheduled.store(!is_parked, Ordering::Relaxed);
        run.has_started.store(is_parked, Ordering::Relaxed);
        run.make_dormant();
        run
    }

    pub fn position(&self) -> i64 {
        self.position.load(Ordering::Relaxed)
    }

    /// This, the schedule and whether it is dormant change only under the queue's lock.
    pub fn set_position(&self, position: i64) {
        self.position.store(position, Ordering::Relaxed);
    }

    pub fn is_scheduled(&self) -> bool {
        self.is_scheduled.load(Ordering::Relaxed)
    }

    pub fn schedule(&self) {
        self.is_scheduled.store(true, Ordering::Relaxed);
    }

    /// Returns whether it was scheduled, which it no longer is.
    pub fn take_schedule(&self) -> bool {
        self.is_scheduled.swap(false, Ordering::Relaxed)
    }

    pub fn is_dormant(&self) -> bool {
        matches!(*self.phase.borrow(), RunPhase::Dormant)
    }

    pub fn make_dormant(&self) {
        self.phase.send_replace(RunPhase::Dormant);
    }

    pub fn wake(&self) {
        self.count_as_woken();
        self.phase.send_replace(RunPhase::Accepted);
    }

    pub fn count_as_woken(&self) {
        self.has_woken.store(true, Ordering::Relaxed);
    }

    pub fn has_woken(&self) -> bool {
        self.has_woken.load(Ordering::Relaxed)
    }

    pub fn is_streamed(&self) -> bool {
        self.events.is_some()
    }

    pub fn stream_bytes(&self) -> usize {
        self.events.as_ref().map_or(0, EventBuffer::bytes)
    }

    pub fn last_serial(&self) -> Option<i64> {
        self.events.as_ref()?.last_serial()
    }

    pub fn give_turn(&self) {
        self.turn.notify_one();
    }

    /// Waits until it is over or dormant.
    pub async fn at_rest(&self) {
        self.reach(|phase| matches!(phase, RunPhase::Over(_) | RunPhase::Dormant)).await;
    }

    pub async fn drive(self: Arc<Self>, queue: Arc<LocalQueue>, mut source: RunSource) {
        let lifecycle = &queue.lifecycle;
        let began = Instant::now();
        let mut attempt = self.attempt(lifecycle, None);
        let may_be_refused = matches!(&source, RunSource::Submitted { ops, .. } if !ops.is_empty());
        let result = loop {
            let work = self.carry_out(&queue, source, &mut attempt);
            match lifecycle.abandoning.run_until_cancelled(work).await.unwrap_or(Err(RunError::Postponed)) {
                Ok(AttemptEnd::Dormant) if queue.make_dormant(&self) => return,
                Ok(AttemptEnd::Dormant) => source = RunSource::Woken(None),
                Ok(AttemptEnd::Closed(result)) => {
                    break Ok(result.unwrap_or_else(|| lifecycle.records.protocol.result(None, None)));
                }
                Err(error) => break Err(error),
            }
        };

        // A run must not be recorded without the ops that were to commit with it.
        if may_be_refused && matches!(*self.phase.borrow(), RunPhase::Submitted) {
            queue.remove(&self, None);
            return self.finish(result);
        }
        if let Err(RunError::Failed(failure)) = &result {
            lifecycle.ended(&self.run, Some(failure));
            // The store would not take the run's end. Its client is told that it failed, so the next start must not
            // find it open and carry it out. The thread stays busy until that is on disk.
            if let Some(events) = &self.events {
                let protocol = &lifecycle.records.protocol;
                for event in [protocol.error_event(failure)].into_iter().chain(protocol.end_event(None, Some(failure)))
                {
                    events.push(event).await;
                }
            }
            self.finish(result.clone());
            queue.wake_followers(&self.run.thread);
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
        queue.wake_followers(&self.run.thread);
    }

    /// Updates `attempt` as the run gets stored, so that the caller can record a failure through it.
    async fn carry_out(
        &self,
        queue: &Arc<LocalQueue>,
        source: RunSource,
        attempt: &mut Arc<RunAttempt>,
    ) -> Result<AttemptEnd, RunError> {
        let lifecycle = &queue.lifecycle;
        let mut _permit = None;
        let gets_timer = self.is_scheduled() && matches!(source, RunSource::Submitted { .. });
        let start = match source {
            RunSource::Recovered(start) => start,
            RunSource::Woken(permit) => {
                _permit = permit;
                *attempt = self.attempt(lifecycle, None);
                self.clear_timer(lifecycle).await?;
                AttemptStart::Queued
            }
            RunSource::Submitted { request, decoded, on_busy, ops } => {
                *attempt = self.attempt(lifecycle, Some(request));
                // A run that starts at once and is only waited for is stored by its own first commit.
                if lifecycle.is_recoverable && (self.events.is_some() || decoded.is_none() || !ops.is_empty()) {
                    lifecycle.records.store.commit(attempt.accept_op().into_iter().chain(ops).collect()).await?;
                    *attempt = self.attempt(lifecycle, None);
                    queue.cancel_ahead(self, on_busy);
                }
                decoded.map_or(AttemptStart::Queued, AttemptStart::New)
            }
        };
        self.phase.send_replace(RunPhase::Accepted);
        if let Some(events) = self.events.as_ref().filter(|events| events.bytes() == 0) {
            events.push(lifecycle.records.protocol.start_event(&self.run)).await;
        }
        // Even one that has been cancelled already, since it is waking that clears the timer.
        if gets_timer {
            return Ok(AttemptEnd::Dormant);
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
        if self.is_streamed() {
            queue.wake_followers(&self.run.thread);
        }
        Ok(lifecycle.attempt(attempt, start, self.events.as_ref(), None).await?)
    }

    /// Trouble with the store delays a run that is waking, and does not fail it.
    async fn clear_timer(&self, lifecycle: &Lifecycle) -> Result<(), RunError> {
        loop {
            let wake = RunOp::Wake { thread: self.run.thread.clone(), id: self.run.id.clone() };
            let outcome = lifecycle.records.store.commit(vec![wake.into()]).await;
            if outcome.is_ok() || self.cancellation.token.is_cancelled() {
                return Ok(outcome?);
            }
            lifecycle.report(outcome);
            lifecycle.closing.run_until_cancelled(tokio::time::sleep(RECORD_PAUSE)).await.ok_or(RunError::Postponed)?;
        }
    }

    /// Ends once the run is dormant and the server is stopping, so that this process will do no more for it.
    fn postponed(&self) -> impl Future<Output = ()> + use<> {
        let queue = self.queue.clone();
        let mut phase = self.phase.subscribe();
        async move {
            while phase.wait_for(|phase| matches!(phase, RunPhase::Dormant)).await.is_ok() {
                let Some(closing) = queue.upgrade().map(|queue| queue.lifecycle.closing.clone()) else { return };
                if closing.run_until_cancelled(phase.changed()).await.is_none() {
                    return;
                }
            }
            std::future::pending().await
        }
    }

    fn attempt(&self, lifecycle: &Lifecycle, unstored_request: Option<Json>) -> Arc<RunAttempt> {
        let cancellation = self.cancellation.clone();
        Arc::new(RunAttempt {
            run: self.run.clone(),
            protocol: lifecycle.records.protocol.clone(),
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
        Some(self.events.as_ref()?.read_after(last_id).take_until(self.postponed()).boxed())
    }

    async fn cancel(&self, mode: CancelMode) -> Result<bool, Failure> {
        let is_in_time = self.cancellation.cancel(mode);
        if is_in_time && let Some(queue) = self.queue.upgrade() {
            queue.with_queue(&self.run.thread, |state| {
                if let Some(run) = state.by_id.get(&self.run.id).cloned() {
                    queue.activate(state, &run, None);
                }
            })?;
        }
        Ok(is_in_time)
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
        tokio::select! {
            biased;
            RunPhase::Over(result) = self.reach(|phase| matches!(phase, RunPhase::Over(_))) => result,
            () = self.postponed() => Err(RunError::Postponed),
        }
    }
}
