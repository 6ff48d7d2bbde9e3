//! One attempt at a run, from when it is first in its queue until it is closed.
//!
//! A lone server and a worker both come through here.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use osier::{CancellationToken, Failure, FailureKind, Json, Status, ThreadState};
use osier_store::{AttemptCount, Lease, QueuedRun, RunEnd, RunOp, RunOutcome, RunProgress, Stage, Store, now_ms};
use tokio::sync::{RwLock, Semaphore, SemaphorePermit};

use crate::attempt::{RunAttempt, cancelled_before_start};
use crate::crashes::{CrashRetry, Suspects, Turn};
use crate::error::panicked;
use crate::execute::{EventSink, Execution};
use crate::records::blocking;
use crate::{DecodedRequest, RunNotice, RunRecords};

/// How much of the requests that were loaded from the store may be in use at once. A run holds a few copies of its own.
const LOADED_REQUEST_BYTES: usize = 32 << 20;
/// A smaller request is not charged, so that it never waits behind a large one.
const FREE_REQUEST_BYTES: usize = 64 << 10;

pub(crate) struct Lifecycle {
    pub records: RunRecords,
    pub notify: Box<dyn Fn(RunNotice<'_>) + Send + Sync>,
    /// Cancelled once the process takes no more runs.
    pub closing: CancellationToken,
    /// Cancelled once the process no longer waits for its attempts.
    pub abandoning: CancellationToken,
    /// False in a process without the store's lock. Its runs are stored only as they end, since the server that has the
    /// lock would take an open one for its own. So they cannot wait in a queue, be rolled back or outlive the process.
    pub is_recoverable: bool,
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
    pub fn new(
        records: RunRecords,
        notify: Box<dyn Fn(RunNotice<'_>) + Send + Sync>,
        closing: CancellationToken,
        is_recoverable: bool,
    ) -> Self {
        Self {
            records,
            notify,
            closing,
            abandoning: CancellationToken::new(),
            is_recoverable,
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
    /// Returns the run's result, unless it is remote and its clients can read that from the thread. If this fails or is
    /// dropped, the run may still be open.
    pub async fn attempt(
        &self,
        attempt: &Arc<RunAttempt>,
        start: AttemptStart,
        sink: Option<&impl EventSink>,
        lease: Option<&Lease>,
    ) -> Result<Option<Json>, Failure> {
        let _in_progress = self.attempts.read().await;
        let mut clean_stop = ClearCountOnDrop { store: &self.records.store, run: Some(&attempt.run) };
        let outcome = tokio::select! {
            biased;
            outcome = AssertUnwindSafe(self.carry_out(attempt, start, sink)).catch_unwind() => outcome,
            never = self.clear_count_on_closing(&attempt.run) => never,
        };
        let conclusion = match outcome {
            Ok(Ok(conclusion)) => conclusion,
            Ok(Err(failure)) => Conclusion::Failed(failure),
            Err(_) => Conclusion::Failed(panicked()),
        };
        let result = self.end(attempt, conclusion, sink).await?;
        clean_stop.run = None;
        if let Some(lease) = lease {
            lease.release(vec![attempt.close_op(result.clone())], None).await?;
        }
        Ok(result)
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
            (self.notify)(RunNotice::Retrying(&failure));
        }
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
                (self.notify)(RunNotice::GaveUp { run, failure: &failure });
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
        let stage = RunOutcome { checkpoint: None, error: failure.cloned() }.stage();
        let took = Duration::from_millis((now_ms() - run.created).max(0) as u64);
        (self.notify)(RunNotice::Ended { run, stage, took });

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
