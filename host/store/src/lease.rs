//! One run's sole right to write one thread.
//!
//! Each commit of a lease advances the thread's version, and succeeds only if nothing else has advanced it. So a
//! lease that has lost its thread, in whatever way, writes nothing more.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use osier_graph::{Failure, FailureKind, Name};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::backend::random;
use crate::claims::Claim;
use crate::writer::{Queue, WriterRequest};
use crate::{CheckpointId, Op, RunEnd, Store, Thread};

/// How far a run may get ahead of the disk.
const MAX_UNWRITTEN_BYTES: u64 = 8 << 20;
/// A confirmation that took longer is repeated, since the process may have been frozen and lost its thread meanwhile.
const MAX_CONFIRMATION_TIME: Duration = Duration::from_secs(1);
const MAX_CONFIRMATIONS: usize = 3;

/// Queues writes to a thread, which commit in order. Dropping it frees the thread, with no record of how the run ended.
pub struct Lease {
    /// Keeps the writer alive.
    store: Store,
    queue: Arc<Queue>,
    state: Arc<LeaseState>,
    /// The highest checkpoint id that has been given out.
    last_id: AtomicI64,
    is_released: AtomicBool,
}

/// What a lease and the writer share.
///
/// A *position* is the total weight, in about bytes, of the lease's commands up to some point.
pub(crate) struct LeaseState {
    /// As it was read. `None` for a lease on no thread.
    pub thread: Option<Arc<Thread>>,
    /// Whose part of each commit it uses, within its graph's.
    pub user: OnceLock<Option<Name>>,
    /// A random number, stored with each commit, that tells this lease's commits from any other's.
    pub token: i64,
    /// How many of its batches have been committed.
    pub commits: AtomicI64,
    /// The position of the end of what has been queued.
    pub queued: AtomicU64,
    /// The position of the end of what is on disk. After a failure nothing more is written, so the log has no gaps.
    pub written: watch::Sender<Result<u64, Failure>>,
    /// Dropped once the release has been committed, or has failed.
    pub claim: Mutex<Option<Claim>>,
    /// Whether it writes for a run that can be rolled back, and so must keep copies of the older rows that it deletes.
    pub saves_deleted_rows: AtomicBool,
}

/// A way to wait until the writes that were queued before it was made are on disk.
#[derive(Clone)]
pub struct Receipt {
    queue: Arc<Queue>,
    state: Arc<LeaseState>,
    position: u64,
}

impl Lease {
    pub(crate) fn new(store: &Store, claim: Option<Claim>) -> Result<Self, Failure> {
        let thread = claim.as_ref().map(|claim| claim.thread.clone());
        let last_id = AtomicI64::new(thread.as_ref().map_or(0, |thread| thread.last.0));
        let state = Arc::new(LeaseState {
            thread,
            user: OnceLock::new(),
            token: random(),
            commits: AtomicI64::new(0),
            queued: AtomicU64::new(0),
            written: watch::Sender::new(Ok(0)),
            claim: Mutex::new(claim),
            saves_deleted_rows: AtomicBool::new(false),
        });
        let queue = store.writer()?.queue.clone();
        Ok(Self { store: store.clone(), queue, state, last_id, is_released: AtomicBool::new(false) })
    }

    /// Names the user whose share of the writer it uses. Only the first call counts.
    pub fn set_user(&self, user: Option<Name>) {
        self.state.user.get_or_init(|| user);
    }

    pub fn next_id(&self) -> CheckpointId {
        CheckpointId(self.last_id.fetch_add(1, Ordering::Relaxed) + 1)
    }

    /// Queues `ops`, which commit together and after all that was queued before them.
    pub fn write(&self, ops: impl IntoIterator<Item = Op>) {
        let to_command = |op: Op| {
            if let Op::Checkpoint(checkpoint) = &op {
                self.last_id.fetch_max(checkpoint.id.0, Ordering::Relaxed);
            }
            WriterRequest::Op(op)
        };
        // The first call takes the thread in the database, even if it has nothing to write.
        let first = if self.has_queued() { None } else { Some(WriterRequest::Confirm) };
        self.queue.push(&self.state, first.into_iter().chain(ops.into_iter().map(to_command)));
    }

    /// A receipt for all that has been queued so far.
    pub fn receipt(&self) -> Receipt {
        let position = self.state.queued.load(Ordering::Acquire);
        Receipt { queue: self.queue.clone(), state: self.state.clone(), position }
    }

    /// Waits until all that has been queued is on disk.
    pub async fn flush(&self) -> Result<(), Failure> {
        self.receipt().on_disk().await
    }

    /// As `flush`, and fails unless the thread is still this lease's. An effect begins only after this.
    pub async fn confirm(&self) -> Result<(), Failure> {
        // On one machine, a process that is alive never loses its thread.
        if !self.store.is_shared() {
            return self.flush().await;
        }
        for _ in 0..MAX_CONFIRMATIONS {
            let began = Instant::now();
            self.queue.push(&self.state, [WriterRequest::Confirm]);
            self.flush().await?;
            if began.elapsed() < MAX_CONFIRMATION_TIME {
                break;
            }
        }
        Ok(())
    }

    /// Waits if the run is far ahead of the disk, and fails if one of its writes has failed.
    pub async fn pace(&self) -> Result<(), Failure> {
        let written = self.state.written.borrow().clone()?;
        if self.state.queued.load(Ordering::Acquire) - written > MAX_UNWRITTEN_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    /// Commits `ops` together with how the run ended, and frees the thread.
    pub async fn release(&self, ops: Vec<Op>, end: Option<RunEnd>) -> Result<(), Failure> {
        self.is_released.store(true, Ordering::Relaxed);
        self.queue.push(
            &self.state,
            ops.into_iter().map(WriterRequest::Op).chain([WriterRequest::Release(end.map(Box::new))]),
        );
        let outcome = self.flush().await;
        // After an earlier failure, `flush` returns before the writer has seen the release.
        self.state.claim.lock().take();
        outcome
    }

    fn has_queued(&self) -> bool {
        self.state.queued.load(Ordering::Acquire) > 0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.has_queued() {
            self.state.claim.lock().take();
        } else if !*self.is_released.get_mut() {
            self.queue.push(&self.state, [WriterRequest::Release(None)]);
            self.queue.hurry();
        }
    }
}

impl Receipt {
    pub async fn on_disk(&self) -> Result<(), Failure> {
        let is_decided = |written: &Result<u64, Failure>| match written {
            Ok(position) => *position >= self.position,
            Err(_) => true,
        };
        let mut written = self.state.written.subscribe();
        if !is_decided(&written.borrow()) {
            self.queue.hurry();
        }
        let written = written.wait_for(is_decided).await.map_err(|closed| FailureKind::Store.because(closed))?;
        match &*written {
            Ok(_) => Ok(()),
            Err(failure) => Err(failure.clone()),
        }
    }
}
