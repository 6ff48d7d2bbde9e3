//! Where writes wait for the writer, and how long they wait.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::rounds::Rounds;
use super::{Batch, WriterRequest};
use crate::lease::LeaseState;

/// How long writes that nobody waits for gather before they commit. A short run thus syncs the disk once.
const LINGER: Duration = Duration::from_millis(5);
/// The same, while only tasks' results are queued. If their step closes meanwhile, they are never written.
const RESULTS_LINGER: Duration = Duration::from_millis(50);
/// How often an idle writer is woken to check its connection.
const IDLE_CHECK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<QueueState>,
    changed: Condvar,
}

#[derive(Default)]
struct QueueState {
    batches: Vec<Batch>,
    /// The index of each lease's batch, by [`address_of`] the lease.
    index_by_lease: foldhash::HashMap<usize, usize>,
    rounds: Rounds,
    has_more_than_results: bool,
    /// Whether someone is waiting for what is queued to be on disk.
    is_awaited: bool,
    is_closed: bool,
}

impl Queue {
    pub fn push(&self, lease_state: &Arc<LeaseState>, commands: impl IntoIterator<Item = WriterRequest>) {
        let state = &mut *self.state.lock();
        let was_empty = state.batches.is_empty();
        let had_more_than_results = state.has_more_than_results;
        for (number, command) in commands.into_iter().enumerate() {
            let index = *state.index_by_lease.entry(address_of(lease_state)).or_insert_with(|| {
                state.batches.push(Batch::new(lease_state.clone()));
                state.batches.len() - 1
            });
            state.has_more_than_results |= !command.is_result();
            let end = state.batches[index].push(command, number == 0);
            lease_state.queued.store(end, Ordering::Release);
        }
        if was_empty != state.batches.is_empty() || had_more_than_results != state.has_more_than_results {
            self.changed.notify_one();
        }
    }

    pub fn bytes(&self) -> u64 {
        self.state.lock().batches.iter().map(Batch::bytes).sum()
    }

    /// Has what is queued committed at once.
    pub fn hurry(&self) {
        let mut state = self.state.lock();
        state.is_awaited = !state.batches.is_empty();
        self.changed.notify_one();
    }

    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_one();
    }

    /// Waits for batches to commit. Empty if none came within [`IDLE_CHECK`], and `None` once the queue is closed.
    pub(super) fn take(&self) -> Option<Vec<Batch>> {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| state.batches.is_empty() && !state.is_closed, IDLE_CHECK);
        if state.batches.is_empty() {
            return if state.is_closed { None } else { Some(Vec::new()) };
        }
        let has_only_results = |state: &mut QueueState| state.may_linger() && !state.has_more_than_results;
        self.changed.wait_while_for(&mut state, has_only_results, RESULTS_LINGER);
        self.changed.wait_while_for(&mut state, |state| state.may_linger(), LINGER);

        let state = &mut *state;
        let mut taken = state.rounds.take(&mut state.batches);
        let is_behind = !state.batches.is_empty();
        if state.may_linger() && !is_behind {
            state.batches.extend(taken.iter_mut().filter_map(Batch::split_off_trailing_results));
        }
        state.index_by_lease = state.batches.iter().map(|batch| address_of(&batch.lease_state)).zip(0..).collect();
        // What did not fit has lingered already.
        state.is_awaited = is_behind;
        state.has_more_than_results = is_behind;
        Some(taken)
    }
}

impl QueueState {
    fn may_linger(&self) -> bool {
        !self.is_awaited && !self.is_closed
    }
}

fn address_of(lease_state: &Arc<LeaseState>) -> usize {
    Arc::as_ptr(lease_state).addr()
}
