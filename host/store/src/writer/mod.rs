//! Group commit: one thread writes whatever every lease has queued, in one transaction at a time.
//!
//! A lease pushes [`WriterRequest`]s on the [`Queue`], where they gather in a [`Batch`] of its own. The writer takes a
//! fair part of the batches (`rounds.rs`), commits them together, and reports each one's outcome to its lease.

mod batch;
mod queue;
mod rounds;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

pub(crate) use batch::{Batch, WriterRequest};
use osier_graph::{Failure, FailureKind};
pub(crate) use queue::Queue;

use crate::backend::{MAX_TRIES, StoreErrorKind};
use crate::lease::LeaseState;
use crate::log::{Commit, disown};
use crate::write_connection::WriteConnection;

/// The most batches in one transaction. Each takes a lock, and a Postgres server has a limited number of those.
const MAX_BATCHES: usize = 128;

/// Dropping it commits what is queued, and ends the thread.
pub(crate) struct Writer {
    pub queue: Arc<Queue>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub fn start(write_connection: Arc<WriteConnection>) -> Result<Self, Failure> {
        let queue = Arc::new(Queue::default());
        let shared_queue = queue.clone();
        let thread = std::thread::Builder::new()
            .name("osier-store".into())
            .spawn(move || write_until_closed(&shared_queue, &write_connection))
            .map_err(|error| FailureKind::Store.because(format!("the store's writer cannot be started: {error}")))?;
        Ok(Self { queue, thread: Some(thread) })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.queue.close();
        if let Some(thread) = self.thread.take()
            && thread.join().is_err()
        {
            tracing::error!("the store's writer crashed");
        }
    }
}

fn write_until_closed(queue: &Queue, write_connection: &WriteConnection) {
    // Leases that ended after a failure. Their threads still name this process as owner.
    let mut failed: Vec<Arc<LeaseState>> = Vec::new();
    while let Some(mut batches) = queue.take() {
        // A transaction updates the rows of all leased threads first. Batches with no thread, such as one that copies
        // a thread, go last, so that they never see a row whose checkpoints are yet to be written.
        batches.sort_by_key(|batch| batch.lease_state.thread.is_none());
        write_connection.health.set_writing(batches.iter().map(Batch::bytes).sum());
        for group in batches.chunks(MAX_BATCHES) {
            commit(write_connection, group, false);
        }
        write_connection.health.set_writing(0);
        let is_idle = batches.is_empty();
        for batch in batches {
            if batch.is_last() && batch.failure().is_some() {
                failed.push(batch.lease_state);
            }
        }
        // An idle writer does this too, since it reconnects, and the connection is what shows that this process lives.
        if is_idle || !failed.is_empty() {
            free_threads(write_connection, &mut failed);
        }
    }
}

/// Clears the owner of each lease's thread, and keeps those leases for which that must be tried again.
fn free_threads(write_connection: &WriteConnection, leases: &mut Vec<Arc<LeaseState>>) {
    let outcome = write_connection.with(|connection| {
        leases.retain(|lease| match disown(connection, lease) {
            Ok(()) => false,
            Err(error) => {
                tracing::debug!("a failed run's thread was not freed: {}", error.failure.message);
                true
            }
        });
        Ok(())
    });
    if let Err(error) = outcome {
        tracing::debug!("the writer is not connected: {}", error.failure.message);
    }
}

/// Commits `batches` and reports their outcomes. `is_in_doubt` says that an earlier try may have committed them.
fn commit(write_connection: &WriteConnection, batches: &[Batch], mut is_in_doubt: bool) {
    for tries in 1.. {
        let began = Instant::now();
        let mut has_sent_commit = false;
        let attempt = write_connection.with(|connection| {
            let mut commit = Commit::new(connection, write_connection.owner, is_in_doubt);
            let outcomes = commit.write(batches)?;
            has_sent_commit = true;
            commit.finish()?;
            Ok(outcomes)
        });
        let error = match attempt {
            Ok(outcomes) => {
                write_connection.health.committed(began.elapsed());
                for (batch, outcome) in batches.iter().zip(outcomes) {
                    batch.report(outcome);
                }
                return;
            }
            Err(error) => error,
        };
        is_in_doubt |= has_sent_commit && error.kind == StoreErrorKind::ConnectionLost;
        match error.kind {
            StoreErrorKind::ConnectionLost | StoreErrorKind::Conflict if tries < MAX_TRIES => {
                tracing::debug!("trying a commit again: {}", error.failure.message);
            }
            // One lease's bad write must not fail the others, so each is tried alone.
            StoreErrorKind::Rejected | StoreErrorKind::Conflict if batches.len() > 1 => {
                for alone in batches.chunks(1) {
                    commit(write_connection, alone, is_in_doubt);
                }
                return;
            }
            _ => {
                write_connection.health.commit_failed(&error.failure);
                for batch in batches {
                    batch.report(Err(error.failure.clone()));
                }
                return;
            }
        }
    }
}
