//! One run's sole right to write one thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};

use osier_graph::{Failure, FailureKind};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::owner::Hold;
use crate::writer::{Job, Queue};
use crate::{CheckpointId, Op, Stop, Store, Thread};

/// How far a run may get ahead of the disk.
const MAX_UNWRITTEN_BYTES: u64 = 8 << 20;

pub struct Lease {
    /// Keeps the writer alive.
    _store: Store,
    queue: Arc<Queue>,
    tenancy: Arc<Tenancy>,
    last: AtomicI64,
    released: AtomicBool,
}

/// What a lease and the writer share.
pub(crate) struct Tenancy {
    pub thread: Thread,
    pub owner: String,
    /// The weight of all that has been queued, which only grows and so also marks a place in the queue.
    pub queued: AtomicU64,
    /// The weight of all that is on disk. After a failure nothing more is written, so the log has no gaps.
    pub written: watch::Sender<Result<u64, Failure>>,
    pub hold: Mutex<Option<Hold>>,
}

/// A promise that certain writes will be on disk.
#[derive(Clone)]
pub struct Receipt {
    queue: Arc<Queue>,
    tenancy: Arc<Tenancy>,
    place: u64,
}

impl Tenancy {
    fn new(thread: Thread, hold: Option<Hold>) -> Arc<Self> {
        let owner = hold.as_ref().map_or(String::new(), |hold| hold.owner().to_owned());
        let (queued, written) = (AtomicU64::new(0), watch::Sender::new(Ok(0)));
        Arc::new(Self { thread, owner, queued, written, hold: Mutex::new(hold) })
    }
}

impl Lease {
    pub(crate) fn new(store: Store, queue: Arc<Queue>, thread: &Thread, hold: Hold) -> Self {
        let tenancy = Tenancy::new(Thread { stop: None, ..thread.clone() }, Some(hold));
        Self { _store: store, queue, tenancy, last: AtomicI64::new(thread.last.0), released: AtomicBool::new(false) }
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
        self.push(ops.into_iter().inspect(note_id).map(Job::Op));
    }

    /// The claim goes with the first writes. Alone it could commit without them, and lose how the last run stopped.
    fn push(&self, jobs: impl Iterator<Item = Job>) {
        let claim = (self.tenancy.queued.load(Ordering::Acquire) == 0).then_some(Job::Claim);
        self.queue.push(&self.tenancy, claim.into_iter().chain(jobs));
    }

    /// A receipt for all that has been queued so far.
    pub fn receipt(&self) -> Receipt {
        let place = self.tenancy.queued.load(Ordering::Acquire);
        Receipt { queue: self.queue.clone(), tenancy: self.tenancy.clone(), place }
    }

    pub async fn flush(&self) -> Result<(), Failure> {
        self.receipt().on_disk().await
    }

    /// Waits if the run is far ahead of the disk, and fails if its writes have.
    pub async fn pace(&self) -> Result<(), Failure> {
        let written = self.tenancy.written.borrow().clone()?;
        if self.tenancy.queued.load(Ordering::Acquire) - written > MAX_UNWRITTEN_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    /// Commits `ops` together with how the run ended, and frees the thread.
    pub async fn release(&self, ops: Vec<Op>, stop: Option<Stop>) -> Result<(), Failure> {
        self.released.store(true, Ordering::Relaxed);
        self.push(ops.into_iter().map(Job::Op).chain([Job::Release(stop.map(Box::new))]));
        let outcome = self.flush().await;
        self.tenancy.hold.lock().take();
        outcome
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !*self.released.get_mut() {
            self.queue.push(&self.tenancy, [Job::Release(None)]);
            self.queue.hurry();
        }
    }
}

impl Receipt {
    pub(crate) fn without_lease(queue: Arc<Queue>, ops: Vec<Op>) -> Self {
        let tenancy = Tenancy::new(Thread::new("", ""), None);
        queue.push(&tenancy, ops.into_iter().map(Job::Op));
        Self { place: tenancy.queued.load(Ordering::Acquire), queue, tenancy }
    }

    pub async fn on_disk(&self) -> Result<(), Failure> {
        let is_known = |written: &Result<u64, Failure>| written.as_ref().map_or(true, |&written| written >= self.place);
        let mut written = self.tenancy.written.subscribe();
        if !is_known(&written.borrow()) {
            self.queue.hurry();
        }
        let written = written.wait_for(is_known).await.map_err(|closed| FailureKind::Store.because(closed))?;
        written.clone().map(drop)
    }
}
