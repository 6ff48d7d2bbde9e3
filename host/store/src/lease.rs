//! One run's sole right to write one thread.
//!
//! Each commit of a lease moves the thread's version on, and holds only if nothing else has. So a lease that has
//! lost its thread, however that came about, writes nothing more.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use osier_graph::{Failure, FailureKind};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::engine::random;
use crate::hold::Hold;
use crate::writer::{Job, Queue};
use crate::{CheckpointId, Op, RunEnd, Store, Thread};

/// How far a run may get ahead of the disk.
const MAX_UNWRITTEN_BYTES: u64 = 8 << 20;
/// A confirmation that took longer may have waited in a frozen process, while the thread was taken from it.
const FRESH: Duration = Duration::from_secs(1);
const MAX_CONFIRMATIONS: usize = 3;

pub struct Lease {
    /// Keeps the writer alive.
    store: Store,
    queue: Arc<Queue>,
    lease_state: Arc<LeaseState>,
    last: AtomicI64,
    released: AtomicBool,
}

/// What a lease and the writer share.
pub(crate) struct LeaseState {
    /// As it was read.
    pub thread: Option<Arc<Thread>>,
    /// Tells its writes from those of any other lease.
    pub token: i64,
    /// How many transactions have held its writes.
    pub commits: AtomicI64,
    /// The weight of all that has been queued, which only grows and so also marks a place in the queue.
    pub queued: AtomicU64,
    /// The weight of all that is on disk. After a failure nothing more is written, so the log has no gaps.
    pub written: watch::Sender<Result<u64, Failure>>,
    pub hold: Mutex<Option<Hold>>,
    /// Whether it writes for a run that can be rolled back, and so must keep copies of the older rows that it deletes.
    pub saves_deleted_rows: AtomicBool,
}

/// A promise that certain writes will be on disk.
#[derive(Clone)]
pub struct Receipt {
    queue: Arc<Queue>,
    lease_state: Arc<LeaseState>,
    place: u64,
}

impl Lease {
    pub(crate) fn new(store: &Store, hold: Option<Hold>) -> Result<Self, Failure> {
        let thread = hold.as_ref().map(|hold| hold.thread.clone());
        let last = AtomicI64::new(thread.as_ref().map_or(0, |thread| thread.last.0));
        let (commits, queued, released, saves_deleted_rows) = Default::default();
        let (written, hold) = (watch::Sender::new(Ok(0)), Mutex::new(hold));
        let lease_state =
            Arc::new(LeaseState { thread, token: random(), commits, queued, written, hold, saves_deleted_rows });
        Ok(Self { queue: store.writer()?.queue.clone(), store: store.clone(), lease_state, last, released })
    }

    pub fn next_id(&self) -> CheckpointId {
        CheckpointId(self.last.fetch_add(1, Ordering::Relaxed) + 1)
    }

    /// Queues `ops`, which commit together and after all that was queued before them.
    pub fn write(&self, ops: impl IntoIterator<Item = Op>) {
        let note_id = |op: &Op| {
            if let Op::Checkpoint(checkpoint) = op {
                self.last.fetch_max(checkpoint.id.0, Ordering::Relaxed);
            }
        };
        // The first call claims the thread, even if it has nothing to write.
        let claim = (self.lease_state.queued.load(Ordering::Acquire) == 0).then_some(Job::Confirm);
        self.queue.push(&self.lease_state, claim.into_iter().chain(ops.into_iter().inspect(note_id).map(Job::Op)));
    }

    /// A receipt for all that has been queued so far.
    pub fn receipt(&self) -> Receipt {
        let place = self.lease_state.queued.load(Ordering::Acquire);
        Receipt { queue: self.queue.clone(), lease_state: self.lease_state.clone(), place }
    }

    pub async fn flush(&self) -> Result<(), Failure> {
        self.receipt().on_disk().await
    }

    /// As `flush`, and fails unless the thread is still this lease's. An effect begins only after this.
    pub async fn confirm(&self) -> Result<(), Failure> {
        // On one machine a living holder never loses its thread.
        let rounds = if self.store.is_shared() { MAX_CONFIRMATIONS } else { 0 };
        for _ in 0..rounds {
            let began = Instant::now();
            self.queue.push(&self.lease_state, [Job::Confirm]);
            self.flush().await?;
            if began.elapsed() < FRESH {
                return Ok(());
            }
        }
        self.flush().await
    }

    /// Waits if the run is far ahead of the disk, and fails if its writes have.
    pub async fn pace(&self) -> Result<(), Failure> {
        let written = self.lease_state.written.borrow().clone()?;
        if self.lease_state.queued.load(Ordering::Acquire) - written > MAX_UNWRITTEN_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    /// Commits `ops` together with how the run ended, and frees the thread.
    pub async fn release(&self, ops: Vec<Op>, stop: Option<RunEnd>) -> Result<(), Failure> {
        self.released.store(true, Ordering::Relaxed);
        self.queue.push(&self.lease_state, ops.into_iter().map(Job::Op).chain([Job::Release(stop.map(Box::new))]));
        let outcome = self.flush().await;
        self.lease_state.hold.lock().take();
        outcome
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.lease_state.queued.load(Ordering::Acquire) == 0 {
            self.lease_state.hold.lock().take();
        } else if !*self.released.get_mut() {
            self.queue.push(&self.lease_state, [Job::Release(None)]);
            self.queue.hurry();
        }
    }
}

impl Receipt {
    pub async fn on_disk(&self) -> Result<(), Failure> {
        let is_known = |written: &Result<u64, Failure>| written.as_ref().map_or(true, |&written| written >= self.place);
        let mut written = self.lease_state.written.subscribe();
        if !is_known(&written.borrow()) {
            self.queue.hurry();
        }
        let written = written.wait_for(is_known).await.map_err(|closed| FailureKind::Store.because(closed))?;
        written.clone().map(drop)
    }
}
