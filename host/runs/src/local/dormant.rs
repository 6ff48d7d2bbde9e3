//! The runs of a lone server that wait for a timer.
//!
//! A dormant run has no task and no place among the runs in flight. A thread's queue is in memory either whole or not
//! at all: it is dropped when all its runs are dormant, and loaded from the store whenever it is needed again.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use osier::Failure;
use osier::graph::Tenant;
use osier::resources::Permit;
use osier_store::{DormantRun, Timer};

use super::run::{LocalRun, RunSource};
use super::{LocalQueue, LocalQueueState, wake_first};
use crate::{RunHandle, timers};

/// How long a run that has woken counts as being fired, unless it ends or parks sooner. This bounds the rate of waking.
const WAKING_TIME: Duration = Duration::from_secs(1);
/// How long to wait for a run whose timer was found while it was still becoming dormant, or had just woken.
const CHANGING_TIME: Duration = Duration::from_millis(20);
const THREAD_GROUPS: usize = 256;

pub(super) struct DormantRuns {
    /// False for as long as the store is known to have none, which spares a query for each request.
    pub may_exist: bool,
    /// Those whose queues are not in memory, for as long as a client follows them.
    followed: HashMap<String, Weak<LocalRun>>,
    /// The size at which `followed` is next cleaned.
    clean_at: usize,
    /// How often a queue has left memory, for groups of threads. It shows whether a read of the store is out of date.
    departures: [u64; THREAD_GROUPS],
}

impl Default for DormantRuns {
    fn default() -> Self {
        Self { may_exist: false, followed: HashMap::new(), clean_at: 0, departures: [0; THREAD_GROUPS] }
    }
}

impl LocalQueue {
    /// Calls `work` with the thread's whole queue in memory. It may block on the store.
    pub(super) fn with_queue<T>(
        self: &Arc<Self>,
        thread: &str,
        work: impl FnOnce(&mut LocalQueueState) -> T,
    ) -> Result<T, Failure> {
        let mut state = self.state.lock();
        while state.dormant.may_exist && !state.threads.contains_key(thread) {
            let departures = state.dormant.departures[group(thread)];
            drop(state);
            let dormant = self.lifecycle.records.store.read(|reader| reader.dormant_runs(thread))?;
            state = self.state.lock();
            if state.dormant.departures[group(thread)] == departures && !state.threads.contains_key(thread) {
                self.load(&mut state, dormant);
                break;
            }
        }
        let value = work(&mut state);
        state.unload_if_dormant(thread);
        Ok(value)
    }

    /// Makes a run dormant, once its timer is on disk. False if it has been cancelled meanwhile, and must go on.
    pub(super) fn make_dormant(&self, run: &Arc<LocalRun>) -> bool {
        let mut state = self.state.lock();
        if run.cancellation.token.is_cancelled() {
            return false;
        }
        state.dormant.may_exist = true;
        run.make_dormant();
        state.vacate(run);
        // The runs behind a parked one may wait for days, and must not keep other graphs and users out for that long.
        if !run.is_scheduled() {
            for behind in state.runs(Some(&run.run.thread)).iter().filter(|behind| !behind.is_dormant()) {
                state.vacate(behind);
                behind.count_as_woken();
                state.occupy(behind);
            }
        }
        if run.is_streamed() {
            state.keep_recent(run, run.stream_bytes());
        }
        state.unload_if_dormant(&run.run.thread);
        true
    }

    /// Gives a run a task again, if it is dormant. Its queue must be in memory.
    pub(super) fn activate(
        self: &Arc<Self>,
        state: &mut LocalQueueState,
        run: &Arc<LocalRun>,
        mut permit: Option<Permit>,
    ) {
        if !run.is_dormant() {
            return;
        }
        run.wake();
        state.occupy(run);
        // One that has to queue would otherwise hold what the parked run ahead of it needs in order to wake.
        if !state.admit(run) {
            permit = None;
        }
        tokio::spawn(run.clone().drive(self.clone(), RunSource::Woken(permit)));
    }

    pub(super) async fn wake_run(self: &Arc<Self>, timer: &Timer) -> Result<(), Failure> {
        let permit = self.woken[&timer.graph].take(&Tenant::new(&timer.graph, timer.user.as_deref()), 1).await;
        let found = self.with_queue(timer.thread.as_deref().unwrap_or_default(), |state| {
            let run = state.by_id.get(&timer.id).filter(|run| !run.is_over())?.clone();
            let was_dormant = run.is_dormant();
            self.activate(state, &run, Some(permit));
            Some((run, was_dormant))
        })?;
        match found {
            Some((run, true)) => _ = tokio::time::timeout(WAKING_TIME, run.at_rest()).await,
            Some((_, false)) => tokio::time::sleep(CHANGING_TIME).await,
            None => self.lifecycle.records.store.commit(vec![timers::clear(timer).into()]).await?,
        }
        Ok(())
    }

    /// Those of other graphs wait for a server that has theirs.
    fn load(self: &Arc<Self>, state: &mut LocalQueueState, runs: Vec<DormantRun>) {
        for dormant in runs {
            if !self.lifecycle.records.graphs.contains_key(&dormant.run.graph) {
                continue;
            }
            let position = dormant.run.position.unwrap_or_default();
            let followed = state.dormant.followed.remove(&dormant.run.id).and_then(|run| run.upgrade());
            let run = followed.unwrap_or_else(|| LocalRun::dormant(self, dormant));
            run.set_position(position);
            state.last_position = state.last_position.max(position);
            state.by_id.insert(run.run.id.clone(), run.clone());
            let queue = state.threads.entry(run.run.thread.clone()).or_default();
            // Two runs that were stored at the same moment may have one position.
            while queue.contains_key(&run.position()) {
                run.set_position(run.position() + 1);
                state.last_position += 1;
            }
            queue.insert(run.position(), run);
        }
    }
}

impl LocalQueueState {
    /// Lets a run that has woken take its turn. A scheduled one goes to the end. Returns whether the turn is its own.
    pub(super) fn admit(&mut self, run: &Arc<LocalRun>) -> bool {
        let queue = self.threads.entry(run.run.thread.clone()).or_default();
        if run.take_schedule() {
            queue.remove(&run.position());
            self.last_position += 1;
            run.set_position(self.last_position);
            queue.insert(self.last_position, run.clone());
        }
        wake_first(queue).is_some_and(|first| Arc::ptr_eq(first, run))
    }

    /// Drops a thread's queue from memory if it is empty, or has only dormant runs.
    pub(super) fn unload_if_dormant(&mut self, thread: &str) {
        if !self.threads.get(thread).is_some_and(|queue| queue.values().all(|run| run.is_dormant())) {
            return;
        }
        let dormant = &mut self.dormant;
        dormant.departures[group(thread)] += 1;
        for run in self.threads.remove(thread).unwrap_or_default().into_values() {
            self.by_id.remove(&run.run.id);
            if Arc::strong_count(&run) > 1 {
                dormant.followed.insert(run.run.id.clone(), Arc::downgrade(&run));
            }
        }
        if dormant.followed.len() > dormant.clean_at {
            dormant.followed.retain(|_, run| run.strong_count() > 0);
            dormant.clean_at = 2 * dormant.followed.len();
        }
    }
}

fn group(thread: &str) -> usize {
    thread.bytes().fold(0, |hash: usize, byte| hash.wrapping_mul(31).wrapping_add(byte.into())) % THREAD_GROUPS
}
