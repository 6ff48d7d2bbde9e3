//! One attempt at a run, from when it is first in its queue until it is closed.
//!
//! A lone server and a worker both come through here.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use osier::{CancellationToken, Failure, FailureKind, Json, RunRecorder, Status, ThreadState};
use osier_store::{
    AttemptCount, Lease, QueuedRun, Reader, RunEnd, RunOp, RunOutcome, RunProgress, Stage, Store, now_ms,
};
use tokio::sync::{RwLock, Semaphore, SemaphorePermit};

use crate::attempt::{RunAttempt, cancelled_before_start, cancelled_in_sleep};
use crate::crashes::{CrashRetry, Suspects, Turn};
use crate::error::panicked;
use crate::execute::{EventSink, Execution};
use crate::records::blocking;
use crate::timers::TimerHandlers;
use crate::{DecodedRequest, EndObserver, EndedRun, RunRecords};

/// How much of the requests that were loaded from the store may be in use at once. A run holds a few copies of its own.
const LOADED_REQUEST_BYTES: usize = 32 << 20;
/// A smaller request is not charged, so that it never waits behind a large one.
const FREE_REQUEST_BYTES: usize = 64 << 10;

pub(crate) struct Lifecycle {
    pub records: RunRecords,
    on_end: EndObserver,
    /// Has one more owner for each attempt in progress.
    pub running: Arc<()>,
    /// Cancelled once the process takes no more runs.
    pub closing: CancellationToken,
    /// Cancelled once the process no longer waits for its attempts.
    pub abandoning: CancellationToken,
    /// False in a process without the store's lock. Its runs are stored only as they end, since the server that has the
    /// lock would take an open one for its own. So they cannot wait in a queue, be rolled back or outlive the process.
    pub is_recoverable: bool,
    pub timer_handlers: TimerHandlers,
    suspects: Suspects,
    request_budget: Semaphore,
    /// Each attempt holds this shared, so that [`Lifecycle::abandon_attempts`] can wait for them all.
    attempts: RwLock<()>,
}

/// What an attempt starts from.
pub(crate) enum AttemptStart {
    /// A run that has not had to wait, and so still has its request.
    New(Box<dyn DecodedRequest>),
    /// A stored run, and the first attempt at it.
    Queued,
    CrashRetry(CrashRetry),
}

pub(crate) enum AttemptEnd {
    /// With the run's result, unless it is remote and its clients can read that from the thread.
    Closed(Option<Json>),
    /// The run's timer is on disk.
    Dormant,
}

/// How an attempt left its run.
enum Conclusion {
    /// The runtime ran it, and recorded its end with the thread's last writes.
    Ran(Box<ThreadState>),
    /// It failed or was cancelled outside the runtime, so its end has yet to be recorded.
    Failed(Failure),
    /// An earlier attempt ended it, and died before closing it.
    AlreadyEnded(Json),
    /// Its record has been deleted, with its thread.
    Gone,
}

impl Lifecycle {
    pub fn new(records: RunRecords, on_end: EndObserver, closing: CancellationToken, is_recoverable: bool) -> Self {
        Self {
            records,
            on_end,
            running: Arc::default(),
            closing,
            abandoning: CancellationToken::new(),
            is_recoverable,
            timer_handlers: TimerHandlers::default(),
            suspects: Suspects::default(),
            request_budget: Semaphore::new(LOADED_REQUEST_BYTES),
            attempts: RwLock::new(()),
        }
    }

    /// How to start a run that an earlier process may have attempted. If it is suspected of crashing that process,
    /// this also queues it with the other suspects: see `crashes.rs`.
    pub async fn retry(&self, run: &Arc<QueuedRun>) -> Result<AttemptStart, Failure> {
        Ok(match self.progress(run).await? {
            Some(progress) if !progress.stage.has_ended() => AttemptStart::CrashRetry(self.suspects.decide(&progress)),
            _ => AttemptStart::Queued,
        })
    }

    /// Takes a run to its end and closes it. `lease` is the lease that a remote run's events are written through.
    ///
    /// The run may park instead. If this fails or is dropped, the run may still be open.
    pub async fn attempt(
        &self,
        attempt: &Arc<RunAttempt>,
        start: AttemptStart,
        sink: Option<&impl EventSink>,
        lease: Option<&Lease>,
    ) -> Result<AttemptEnd, Failure> {
        let _in_progress = (self.attempts.read().await, self.running.clone());
        let mut clean_stop = ClearCountOnDrop { store: &self.records.store, run: Some(&attempt.run) };
        let outcome = tokio::select! {
            biased;
            outcome = AssertUnwindSafe(self.carry_out(attempt, start, sink)).catch_unwind() => outcome,
            never = self.clear_count_on_closing(&attempt.run) => never,
        };
        let conclusion = match outcome {
            Ok(Ok(conclusion)) => conclusion,
            Ok(Err(failure)) => Box::pin(self.fail_sleeping_thread(attempt, failure)).await?,
            Err(_) => Conclusion::Failed(panicked()),
        };
        if let Conclusion::Ran(state) = &conclusion
            && let Some(due) = state.wakes_at
        {
            clean_stop.run = None;
            if let Some(lease) = lease {
                lease.release(vec![attempt.park_op(due)], None).await?;
            }
            return Ok(AttemptEnd::Dormant);
        }
        let result = self.end(attempt, conclusion, sink).await?;
        clean_stop.run = None;
        if let Some(lease) = lease {
            lease.release(vec![attempt.close_op(result.clone())], None).await?;
        }
        Ok(AttemptEnd::Closed(result))
    }

    /// Stops this process's attempts, and records that it was not a crash that stopped them.
    pub async fn abandon_attempts(&self) -> Result<(), Failure> {
        self.abandoning.cancel();
        drop(self.attempts.write().await);
        self.records.store.commit(Vec::new()).await
    }

    /// Runs `work` in the background until the process begins to stop.
    pub fn spawn_until_closing(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(work));
    }

    /// Tells the operator of a failure that no client sees.
    pub fn report(&self, outcome: Result<(), Failure>) {
        if let Err(failure) = outcome {
            // Only the store's and the dispatcher's messages are sure to quote no state.
            let error = (failure.kind == FailureKind::Store).then_some(&failure.message);
            tracing::warn!(kind = %failure.kind, error, "work in the background failed, and will be tried again");
        }
    }

    /// Tells the observer of a run's end, whether or not the store has taken it.
    pub fn ended(&self, run: &QueuedRun, failure: Option<&Failure>) {
        let stage = RunOutcome { checkpoint: None, error: failure.cloned() }.stage();
        let took = Duration::from_millis((now_ms() - run.not_before.unwrap_or(run.created)).max(0) as u64);
        (self.on_end)(EndedRun { run, stage, failure, took });
    }

    async fn carry_out(
        &self,
        attempt: &Arc<RunAttempt>,
        start: AttemptStart,
        sink: Option<&impl EventSink>,
    ) -> Result<Conclusion, Failure> {
        let retry = match start {
            AttemptStart::New(request) => return self.execute(attempt, &*request, Stage::Pending, sink).await,
            AttemptStart::Queued => None,
            AttemptStart::CrashRetry(retry) => Some(retry),
        };
        let run = &attempt.run;
        let Some(progress) = self.progress(run).await? else { return Ok(Conclusion::Gone) };
        if progress.stage.has_ended() {
            return self.stored_result(run, progress.outcome).await.map(Conclusion::AlreadyEnded);
        }
        let (count, turn) = match retry {
            None => (None, None),
            Some(CrashRetry::Again { count, turn }) => (Some(count), turn),
            Some(CrashRetry::GiveUp(failure)) => {
                let (graph, thread) = (&run.graph, &run.thread);
                tracing::error!(
                    graph,
                    thread,
                    run = run.id,
                    "a run is given up, since the process died in each attempt"
                );
                self.fail_thread(run, &failure).await?;
                return Err(failure);
            }
        };

        // Wait for the turn before reserving memory, or a waiting suspect could hold what the one ahead of it needs.
        let wait = async {
            if let Some(turn) = &turn {
                turn.begin().await;
            }
            self.reserve_memory(progress.request_bytes).await
        };
        let cancel = &attempt.cancellation.token;
        let Some(_reserved) = cancel.run_until_cancelled(wait).await else { return Err(cancelled_before_start()) };
        if let Some(count) = count {
            self.store_count(run, count).await?;
        }
        let work = async {
            let Some(request) = self.load_request(run).await? else { return Ok(Conclusion::Gone) };
            self.execute(attempt, &*request, progress.stage, sink).await
        };
        tokio::select! {
            conclusion = work => conclusion,
            never = self.hold_turn(run, turn.zip(count)) => never,
        }
    }

    async fn execute(
        &self,
        attempt: &Arc<RunAttempt>,
        request: &dyn DecodedRequest,
        stage: Stage,
        sink: Option<&impl EventSink>,
    ) -> Result<Conclusion, Failure> {
        let execution = Execution { records: &self.records, attempt, request, stage };
        Ok(Conclusion::Ran(Box::new(execution.run_when_free(sink).await?)))
    }

    /// Records the run's end unless that is done, finishes its stream, and returns its result.
    async fn end(
        &self,
        attempt: &RunAttempt,
        conclusion: Conclusion,
        sink: Option<&impl EventSink>,
    ) -> Result<Option<Json>, Failure> {
        let protocol = &self.records.protocol;
        let run = &*attempt.run;
        let (state, failure) = match &conclusion {
            Conclusion::Ran(state) => (Some(&**state), state.error.as_ref()),
            Conclusion::Failed(failure) => (None, Some(failure)),
            Conclusion::AlreadyEnded(result) => {
                // That attempt may also have died before the end of its stream.
                if let Some(sink) = sink {
                    sink.push(protocol.result_event(result.clone())).await;
                }
                return Ok(Some(result.clone()));
            }
            Conclusion::Gone => return Ok(None),
        };
        if let Some(failure) = failure {
            if attempt.retries_after(failure) {
                return Err(failure.clone());
            }
            if state.is_none() {
                self.records.store.commit(attempt.failure_ops(failure)).await?;
            }
            if failure.kind != FailureKind::Cancelled
                && let Some(sink) = sink
            {
                sink.push(protocol.error_event(failure)).await;
            }
        }
        if let Some(sink) = sink
            && let Some(event) = protocol.end_event(state, failure)
        {
            sink.push(event).await;
        }
        self.ended(run, failure);

        let is_in_thread = !run.is_temporary && state.is_some_and(|state| state.status == Status::Done);
        if attempt.is_remote && is_in_thread {
            return Ok(None);
        }
        Ok(Some(protocol.result(state, failure)))
    }

    /// Lets the next suspect start once this one has survived its share of the round. It never returns.
    async fn hold_turn<T>(&self, run: &Arc<QueuedRun>, turn: Option<(Turn, AttemptCount)>) -> T {
        if let Some((turn, count)) = turn {
            turn.expired().await;
            self.report(self.store_count(run, AttemptCount { solo: 0, ..count }).await);
        }
        std::future::pending().await
    }

    /// A process that is killed after it was told to stop has not crashed. This never returns.
    async fn clear_count_on_closing<T>(&self, run: &Arc<QueuedRun>) -> T {
        self.closing.cancelled().await;
        clear_count(&self.records.store, run);
        std::future::pending().await
    }

    /// Gives the failure to a thread that would otherwise read as merely cut short.
    async fn fail_thread(&self, run: &Arc<QueuedRun>, failure: &Failure) -> Result<(), Failure> {
        let run = run.clone();
        let thread = self.records.read(move |reader| reader.thread(&run.graph, &run.thread)).await?;
        let store = &self.records.store;
        let Some(thread) = thread.filter(|thread| thread.end.is_none() && !store.is_busy(thread)) else {
            return Ok(());
        };
        let end = RunEnd { status: Status::Failed, error: Some(failure.clone()), ..RunEnd::default() };
        store.lease(&thread)?.release(Vec::new(), Some(end)).await
    }

    /// Ends a run that had parked, and was cancelled or failed before it could go on. Its thread must stop reading as
    /// asleep, through a lease of the run's own so that the run can still be rolled back.
    async fn fail_sleeping_thread(&self, attempt: &RunAttempt, failure: Failure) -> Result<Conclusion, Failure> {
        if attempt.unstored_request.is_some() || attempt.retries_after(&failure) {
            return Ok(Conclusion::Failed(failure));
        }
        let run = attempt.run.clone();
        let read = move |reader: &Reader| {
            let has_begun = reader.run_progress(&run.thread, &run.id)?.is_some_and(|it| it.stage == Stage::Running);
            if has_begun { reader.thread(&run.graph, &run.thread) } else { Ok(None) }
        };
        let thread = self.records.read(read).await?;
        let Some((end, thread)) = thread.and_then(|it| Some((it.end.clone().filter(|end| end.sleep.is_some())?, it)))
        else {
            return Ok(Conclusion::Failed(failure));
        };
        let error = if failure.kind == FailureKind::Cancelled { cancelled_in_sleep() } else { failure };
        let outcome = RunOutcome { checkpoint: Some(thread.key.label(thread.head)), error: Some(error.clone()) };
        // Read first, since closing the run may roll it back or delete its thread.
        let (records, run, left) = (self.records.clone(), attempt.run.clone(), outcome.clone());
        let state = blocking(move || records.final_state(&run, &left)).await;

        let mut ops = Vec::from_iter(attempt.begin(&thread, Stage::Running));
        ops.extend(attempt.end(outcome));
        if let Ok(Some(state)) = &state {
            ops.extend(attempt.keep_values(&|| state.state.output()));
        }
        let end = RunEnd { status: Status::Failed, error: Some(error.clone()), sleep: None, wiring: None, ..end };
        self.records.store.lease(&thread)?.release(ops, Some(end)).await?;
        Ok(match state {
            Ok(Some(state)) => Conclusion::Ran(Box::new(ThreadState {
                status: Status::Failed,
                error: Some(error),
                wakes_at: None,
                ..state
            })),
            _ => Conclusion::Failed(error),
        })
    }

    async fn store_count(&self, run: &Arc<QueuedRun>, attempts: AttemptCount) -> Result<(), Failure> {
        self.records.store.commit(vec![RunOp::CountAttempts { run: run.clone(), attempts }.into()]).await
    }

    async fn reserve_memory(&self, request_bytes: usize) -> Option<SemaphorePermit<'_>> {
        if request_bytes <= FREE_REQUEST_BYTES {
            return None;
        }
        let permits = self.request_budget.acquire_many(request_bytes.min(LOADED_REQUEST_BYTES) as u32);
        Some(permits.await.expect("the semaphore is never closed"))
    }

    async fn progress(&self, run: &Arc<QueuedRun>) -> Result<Option<RunProgress>, Failure> {
        let run = run.clone();
        self.records.read(move |reader| reader.run_progress(&run.thread, &run.id)).await
    }

    async fn load_request(&self, run: &Arc<QueuedRun>) -> Result<Option<Box<dyn DecodedRequest>>, Failure> {
        let records = self.records.clone();
        let run = run.clone();
        blocking(move || match records.get(&run.thread, &run.id)? {
            Some(record) => records.protocol.decode(&record.request).map(Some),
            None => Ok(None),
        })
        .await
    }

    async fn stored_result(&self, run: &Arc<QueuedRun>, outcome: RunOutcome) -> Result<Json, Failure> {
        let records = self.records.clone();
        let run = run.clone();
        blocking(move || {
            let state = records.final_state(&run, &outcome)?;
            Ok(records.protocol.result(state.as_ref(), outcome.error.as_ref()))
        })
        .await
    }
}

/// Clears a run's count of attempts when its attempt stops without ending it, since the process did not die.
struct ClearCountOnDrop<'a> {
    store: &'a Store,
    run: Option<&'a Arc<QueuedRun>>,
}

impl Drop for ClearCountOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(run) = self.run {
            clear_count(self.store, run);
        }
    }
}

fn clear_count(store: &Store, run: &Arc<QueuedRun>) {
    match store.threadless_lease() {
        Ok(lease) => lease.write([RunOp::CountAttempts { run: run.clone(), attempts: AttemptCount::default() }.into()]),
        Err(failure) => tracing::warn!(run = run.id, %failure, "a stopped attempt stays counted as a crash"),
    }
}
