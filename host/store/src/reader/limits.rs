//! Bounding the reads that are made for a client, and stopping them when it has gone.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use osier_graph::{Failure, FailureKind};
use tokio::task::JoinError;
use tokio_util::sync::CancellationToken;

thread_local!(static CURRENT: RefCell<Option<ReadLimits>> = const { RefCell::new(None) });

/// A byte limit and a cancellation token, for all the reads that one piece of blocking work makes.
///
/// They apply through a thread-local, so the layers between a request and the store need not pass them on.
/// Clones share the count of bytes.
#[derive(Clone)]
pub struct ReadLimits {
    pub(super) cancel: CancellationToken,
    max_bytes: usize,
    pub(super) bytes: Arc<AtomicUsize>,
}

/// Puts the earlier limits back, after a panic too.
struct Restore(Option<ReadLimits>);

/// Runs `work` on a thread that may block. Its reads of the store are cancelled if this future is dropped.
pub async fn spawn_reads<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, JoinError> {
    let cancel = CancellationToken::new();
    let _cancel_on_drop = cancel.clone().drop_guard();
    let limits = ReadLimits::new(cancel, usize::MAX);
    tokio::task::spawn_blocking(move || limits.apply(work)).await
}

impl ReadLimits {
    pub fn new(cancel: CancellationToken, max_bytes: usize) -> Self {
        Self { cancel, max_bytes, bytes: Arc::default() }
    }

    /// Runs `work`. Each [`Store::read`](crate::Store::read) that it makes on this thread fails as `cancelled` once
    /// the token is cancelled, even within a statement, and as `limit` once the rows read pass `max_bytes` in all.
    pub fn apply<T>(&self, work: impl FnOnce() -> T) -> T {
        let _restore = Restore(CURRENT.replace(Some(self.clone())));
        work()
    }

    /// Whether a read has failed because of `max_bytes`.
    pub fn is_exceeded(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) > self.max_bytes
    }

    pub(super) fn current() -> Option<Self> {
        CURRENT.with_borrow(Clone::clone)
    }

    pub(super) fn check_cancelled(&self) -> Result<(), Failure> {
        if self.cancel.is_cancelled() {
            return Err(FailureKind::Cancelled.because("the read was stopped, since its caller has gone"));
        }
        Ok(())
    }

    pub(super) fn charge(&self, bytes: usize) -> Result<(), Failure> {
        self.check_cancelled()?;
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        if self.is_exceeded() {
            let limit = super::show_bytes(self.max_bytes);
            return Err(FailureKind::Limit
                .because(format!("the read size limit was passed ({limit} from the store)"))
                .under("read size"));
        }
        Ok(())
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}
