//! The wrapper that runs each slice of a future either inline or in the pool.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use osier_graph::Tenant;
use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tracing::Span;

use super::credit::Account;
use super::fair_queue::Lane;
use super::pool::{Job, POOL, Pool, SliceEnd, Turn};
use super::slice::{Slice, is_in_slice};

/// How long dropping the wrapper waits for a slice under way, which may still need the runtime.
const DROP_PATIENCE: Duration = Duration::from_millis(5);

/// Runs `future` on `tenant`'s share of the processors. Within another such future it is part of that one.
pub fn share<T: Send + 'static>(tenant: &Tenant, future: impl Future<Output = T> + Send + 'static) -> Shared<T> {
    Shared::new(&POOL, tenant, Box::pin(future))
}

/// The future of [`share`]. Dropping it drops the inner future, at the latest when its current slice ends.
#[must_use]
pub struct Shared<T> {
    pool: &'static Pool,
    account: Arc<Account>,
    /// `None` while `job` has it.
    future: Option<BoxFuture<'static, T>>,
    /// Made when the future first goes to the pool.
    job: Option<Arc<PooledFuture<T>>>,
    is_long: bool,
}

struct PooledFuture<T> {
    pool: &'static Pool,
    account: Arc<Account>,
    runtime: Handle,
    span: Span,
    state: Mutex<JobState<T>>,
    slice_ended: Condvar,
}

struct JobState<T> {
    stage: Stage<T>,
    /// Wakes the wrapper.
    waker: Waker,
}

enum Stage<T> {
    /// The wrapper has the future, or is gone.
    Absent,
    Queued(BoxFuture<'static, T>),
    Running {
        is_woken: bool,
    },
    /// It waits for something other than a turn. Once it is woken, the wrapper decides where it goes on.
    Waiting(BoxFuture<'static, T>),
    Ended(thread::Result<T>),
}

impl<T: Send + 'static> Shared<T> {
    pub(super) fn new(pool: &'static Pool, tenant: &Tenant, future: BoxFuture<'static, T>) -> Self {
        Self { pool, account: Account::of(tenant), future: Some(future), job: None, is_long: false }
    }

    /// Has even the first slice run in the pool.
    pub fn in_pool(mut self) -> Self {
        self.is_long = true;
        self
    }

    fn poll_inline(&mut self, mut future: BoxFuture<'static, T>, now: Instant, cx: &mut Context<'_>) -> Poll<T> {
        let slice = Slice::new(self.pool, self.account.clone(), now, None);
        let (polled, slice) = slice.run(|| catch_unwind(AssertUnwindSafe(|| future.as_mut().poll(cx))));
        if let Some(turn) = &slice.turn {
            self.pool.end(turn);
        }
        self.is_long = slice.is_long;
        self.future = Some(future);
        polled.unwrap_or_else(|panic| resume_unwind(panic))
    }

    fn submit(&mut self, future: BoxFuture<'static, T>, waker: &Waker) {
        let job = self.job.get_or_insert_with(|| {
            Arc::new(PooledFuture {
                pool: self.pool,
                account: self.account.clone(),
                runtime: Handle::current(),
                span: Span::current(),
                state: Mutex::new(JobState { stage: Stage::Absent, waker: Waker::noop().clone() }),
                slice_ended: Condvar::new(),
            })
        });
        *job.state.lock() = JobState { stage: Stage::Queued(future), waker: waker.clone() };
        self.is_long = false;
        self.pool.submit(&self.account, Lane::Woken, job.clone());
    }
}

impl<T: Send + 'static> Future for Shared<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let mut future = match self.future.take() {
            Some(future) => future,
            None => {
                let mut state = self.job.as_ref().expect("the job has the future").state.lock();
                state.waker.clone_from(cx.waker());
                match std::mem::replace(&mut state.stage, Stage::Absent) {
                    Stage::Waiting(future) => future,
                    Stage::Ended(result) => return Poll::Ready(result.unwrap_or_else(|panic| resume_unwind(panic))),
                    // The wake-up may have come through a waker from an inline slice.
                    Stage::Running { .. } => {
                        state.stage = Stage::Running { is_woken: true };
                        return Poll::Pending;
                    }
                    stage @ (Stage::Queued(_) | Stage::Absent) => {
                        state.stage = stage;
                        return Poll::Pending;
                    }
                }
            }
        };
        if is_in_slice() {
            let polled = future.as_mut().poll(cx);
            self.future = Some(future);
            return polled;
        }
        let now = Instant::now();
        if !self.is_long && self.account.credit.allows(now) {
            return self.poll_inline(future, now, cx);
        }
        self.submit(future, cx.waker());
        Poll::Pending
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        let Some(job) = &self.job else { return };
        let mut state = job.state.lock();
        let stage = std::mem::replace(&mut state.stage, Stage::Absent);
        if matches!(stage, Stage::Running { .. }) {
            job.slice_ended.wait_for(&mut state, DROP_PATIENCE);
        }
        // Dropping the future may wake this job, which takes the lock.
        drop(state);
        drop(stage);
    }
}

impl<T: Send + 'static> Job for PooledFuture<T> {
    fn run(self: Arc<Self>, turn: Turn) -> SliceEnd {
        let mut state = self.state.lock();
        let Stage::Queued(mut future) = std::mem::replace(&mut state.stage, Stage::Absent) else {
            return SliceEnd { turn, again: None };
        };
        state.stage = Stage::Running { is_woken: false };
        drop(state);

        let _runtime = self.runtime.enter();
        let waker = Waker::from(self.clone());
        let poll = || self.span.in_scope(|| future.as_mut().poll(&mut Context::from_waker(&waker)));
        let slice = Slice::new(self.pool, self.account.clone(), Instant::now(), Some(turn));
        let (polled, slice) = slice.run(|| catch_unwind(AssertUnwindSafe(poll)));
        let turn = slice.turn.expect("a slice in the pool always has a turn, or stands in for one");
        let stage = match polled {
            Ok(Poll::Pending) => Stage::Waiting(future),
            Ok(Poll::Ready(value)) => end(future, Ok(value)),
            Err(panic) => end(future, Err(panic)),
        };
        let is_ready = self.put_back(stage);
        SliceEnd { turn, again: is_ready.then(|| self.clone() as Arc<dyn Job>) }
    }
}

/// Drops the future first, so that whoever gets its result finds all that it held released.
fn end<T>(future: BoxFuture<'static, T>, result: thread::Result<T>) -> Stage<T> {
    Stage::Ended(catch_unwind(AssertUnwindSafe(|| drop(future))).and(result))
}

impl<T> PooledFuture<T> {
    /// Stores what a slice left. Returns whether the future is ready for another.
    fn put_back(&self, stage: Stage<T>) -> bool {
        let mut state = self.state.lock();
        match (&state.stage, stage) {
            (Stage::Running { is_woken: true }, Stage::Waiting(future)) => {
                state.stage = Stage::Queued(future);
                return true;
            }
            (Stage::Running { .. }, stage @ Stage::Waiting(_)) => state.stage = stage,
            (Stage::Running { .. }, ended) => {
                state.stage = ended;
                let waker = state.waker.clone();
                drop(state);
                waker.wake();
            }
            (_, abandoned) => {
                drop(state);
                // The panic has been printed, and nobody is left to be told.
                _ = catch_unwind(AssertUnwindSafe(|| drop(abandoned)));
                self.slice_ended.notify_one();
            }
        }
        false
    }
}

impl<T> Wake for PooledFuture<T> {
    fn wake(self: Arc<Self>) {
        let mut state = self.state.lock();
        match &mut state.stage {
            Stage::Running { is_woken } => *is_woken = true,
            Stage::Queued(_) | Stage::Ended(_) => {}
            Stage::Waiting(_) | Stage::Absent => {
                let waker = state.waker.clone();
                drop(state);
                waker.wake();
            }
        }
    }
}
