//! One attempt at a run, and the changes that it makes to the run's record.

use std::sync::Arc;

use osier::{CancellationToken, Failure, FailureKind, Json, RunRecorder};
use osier_store::{CancelMode, Op, QueuedRun, RunOp, RunOutcome, Stage, Thread, ThreadBefore};
use parking_lot::Mutex;

use crate::deadlines::deadline_ahead_of;

pub(crate) struct RunAttempt {
    pub run: Arc<QueuedRun>,
    /// The request of a run that is not stored yet. Its first write stores it, so a short run takes one commit.
    pub unstored_request: Option<Json>,
    pub cancellation: Arc<Cancellation>,
    /// Whether a failure of the store leaves the run open for another attempt.
    pub may_retry: bool,
    /// Whether its clients follow it through the store. If so it is closed or parked only after its stream has been written.
    pub is_remote: bool,
    /// See [`Lifecycle::is_recoverable`](crate::lifecycle::Lifecycle::is_recoverable).
    pub is_recoverable: bool,
    pub protocol: Arc<dyn crate::Protocol>,
}

/// How a run is told to stop.
#[derive(Default)]
pub(crate) struct Cancellation {
    pub token: CancellationToken,
    state: Mutex<CancellationState>,
}

#[derive(Default)]
struct CancellationState {
    mode: Option<CancelMode>,
    is_closed: bool,
}

impl RunAttempt {
    /// The op that stores the run, unless it is known to be stored.
    pub fn accept_op(&self) -> Option<Op> {
        let request = self.unstored_request.clone()?;
        Some(RunOp::Accept { run: self.run.clone(), request }.into())
    }

    /// The ops that record a failure which came before the run could write its thread, or which kept it from doing so.
    pub fn failure_ops(&self, failure: &Failure) -> Vec<Op> {
        let mut ops = Vec::from_iter(self.accept_op().filter(|_| self.is_recoverable));
        ops.extend(self.end_ops(RunOutcome { checkpoint: None, error: Some(failure.clone()) }));
        ops
    }

    pub fn close_op(&self, result: Option<Json>) -> Op {
        let roll_back = self.cancellation.close() == Some(CancelMode::RollBack);
        RunOp::Close { run: self.run.clone(), roll_back, result }.into()
    }

    pub fn park_op(&self, due: i64) -> Op {
        RunOp::Park { run: self.run.clone(), due }.into()
    }

    pub fn retries_after(&self, failure: &Failure) -> bool {
        self.may_retry && failure.kind == FailureKind::Store
    }

    fn end_ops(&self, outcome: RunOutcome) -> Vec<Op> {
        let mut ops = Vec::from_iter(self.accept_op().filter(|_| !self.is_recoverable));
        ops.push(RunOp::End { run: self.run.clone(), outcome }.into());
        if !self.is_remote {
            ops.push(self.close_op(None));
        }
        ops
    }
}

impl RunRecorder for RunAttempt {
    fn run_id(&self) -> &str {
        &self.run.id
    }

    fn begin(&self, thread: &Thread, stage: Stage) -> Option<Op> {
        if !self.is_recoverable {
            return None;
        }
        let before = Box::new(ThreadBefore::of(thread).with_deadline(deadline_ahead_of(&self.run, thread)));
        Some(RunOp::Begin { run: self.run.clone(), request: self.unstored_request.clone(), stage, before }.into())
    }

    fn park(&self, until: i64) -> Vec<Op> {
        if self.is_remote { Vec::new() } else { vec![self.park_op(until)] }
    }

    fn keep_values(&self, values: &dyn Fn() -> osier::Values) -> Option<Op> {
        self.run.webhook.as_ref()?;
        let values = self.protocol.webhook_values(&values());
        Some(osier_store::WebhookOp::KeepValues { run: self.run.id.clone(), values }.into())
    }

    fn end(&self, outcome: RunOutcome) -> Vec<Op> {
        match &outcome.error {
            Some(failure) if self.retries_after(failure) => Vec::new(),
            _ => self.end_ops(outcome),
        }
    }
}

impl Cancellation {
    /// False if it is too late, because the run is being closed.
    pub fn cancel(&self, mode: CancelMode) -> bool {
        let mut state = self.state.lock();
        state.mode = state.mode.max(Some(mode));
        self.token.cancel();
        !state.is_closed
    }

    /// For a run whose closing was not committed, and which will be tried again.
    pub fn reopen(&self) {
        self.state.lock().is_closed = false;
    }

    /// Returns the strongest request so far. Any later one is too late.
    fn close(&self) -> Option<CancelMode> {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.mode
    }
}

pub(crate) fn cancelled_before_start() -> Failure {
    FailureKind::Cancelled.because("the run was cancelled before it began")
}

pub(crate) fn cancelled_in_sleep() -> Failure {
    FailureKind::Cancelled.because("the run was cancelled while it slept; resume the thread to go on")
}
