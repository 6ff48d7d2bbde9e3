//! How a store is doing, for a server's metrics and its readiness check.

use std::time::Duration;

use osier_graph::log_targets::TROUBLE;
use osier_graph::{Failure, FailureKind};
use parking_lot::Mutex;

use crate::{Op, Reader, Store};

/// The upper bounds of [`StoreStats::commits`], in seconds.
const COMMIT_BUCKETS: [f64; 10] = [0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, f64::MAX];

/// What this process has done with a store since it opened it.
#[derive(Clone)]
pub struct StoreStats {
    /// For each upper bound in seconds, how many commits took at most that, and longer than the bound before it.
    pub commits: [(f64, u64); COMMIT_BUCKETS.len()],
    pub commit_time: Duration,
    pub failed_commits: u64,
    pub failed_reads: u64,
    /// About how much is queued and not yet on disk.
    pub backlog_bytes: u64,
}

pub(crate) struct Health(Mutex<StoreStats>);

impl Health {
    pub fn new() -> Self {
        Self(Mutex::new(StoreStats {
            commits: COMMIT_BUCKETS.map(|bound| (bound, 0)),
            commit_time: Duration::ZERO,
            failed_commits: 0,
            failed_reads: 0,
            backlog_bytes: 0,
        }))
    }

    /// Notes how much the writer has taken from its queue.
    pub fn set_writing(&self, bytes: u64) {
        self.0.lock().backlog_bytes = bytes;
    }

    pub fn committed(&self, took: Duration) {
        let mut stats = self.0.lock();
        stats.commits[COMMIT_BUCKETS.partition_point(|bound| *bound < took.as_secs_f64())].1 += 1;
        stats.commit_time += took;
    }

    pub fn commit_failed(&self, failure: &Failure) {
        self.0.lock().failed_commits += 1;
        tracing::error!(target: TROUBLE, error = failure.message, "a write to the store failed");
    }

    /// A read that was cancelled, or was past a limit, is no fault of the store's.
    pub fn read_failed(&self, failure: &Failure) {
        if failure.kind == FailureKind::Store {
            self.0.lock().failed_reads += 1;
            tracing::error!(target: TROUBLE, error = failure.message, "a read of the store failed");
        }
    }
}

impl Store {
    pub fn stats(&self) -> StoreStats {
        let mut stats = self.0.write_connection.health.0.lock().clone();
        if let Some(Ok(writer)) = self.0.writer.get() {
            stats.backlog_bytes += writer.queue.bytes();
        }
        stats
    }

    /// Commits a write that changes nothing, in the same queue as those of runs.
    pub async fn check_writable(&self) -> Result<(), Failure> {
        // So small a write can still fit in the write-ahead log's file when a run's would not.
        if self.0.backend.is_disk_full() {
            let store = self.0.backend.name();
            return Err(FailureKind::Store.because(format!("the disk that holds the store {store} is full")));
        }
        self.commit(vec![Op::Probe]).await
    }

    pub fn check_readable(&self) -> Result<(), Failure> {
        self.read(Reader::has_threads).map(drop)
    }
}
