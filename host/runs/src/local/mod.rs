//! The queue of a lone server, which carries out its runs itself.
//!
//! Only the runs in flight are in memory, with the streams and results of some that have just ended, so a paused thread
//! costs nothing. A run that has to wait leaves its request in the store until its turn.

mod buffer;
mod run;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use osier::Failure;
use osier_store::{BusyPolicy, QueuedRun};
use parking_lot::Mutex;
use run::{LocalRun, RunSource};

use crate::lifecycle::{AttemptStart, Lifecycle};
use crate::queue::{RunQueue, Submission};
use crate::records::blocking;
use crate::{RunError, RunHandle};

/// The most that the requests of all runs in flight may add up to.
const MAX_REQUEST_BYTES: usize = 256 << 20;
/// How many ended runs keep their streams and results for a client that comes back, and how much those may hold.
const MAX_RECENT: usize = 512;
const MAX_RECENT_BYTES: usize = 64 << 20;

pub(crate) struct LocalQueue {
    lifecycle: Arc<Lifecycle>,
    max_runs: usize,
    state: Mutex<LocalQueueState>,
}

#[derive(Default)]
struct LocalQueueState {
    /// Each thread's runs in flight, by their position in the order of arrival.
    threads: HashMap<String, BTreeMap<i64, Arc<LocalRun>>>,
    /// The runs in flight and the recent ones.
    by_id: HashMap<String, Arc<LocalRun>>,
    in_flight: usize,
    request_bytes: usize,
    /// The highest position given out. A new run has the same position in the store.
    last_position: i64,
    /// The ids of the recent runs, oldest first, each with the bytes that it holds.
    recent: VecDeque<(String, usize)>,
    recent_bytes: usize,
}

/// What recovery keeps of a stored run.
struct OpenRun {
    run: QueuedRun,
    request_bytes: usize,
    on_busy: BusyPolicy,
}

impl LocalQueue {
    pub fn new(lifecycle: Arc<Lifecycle>, max_runs: usize) -> Self {
        Self { lifecycle, max_runs, state: Mutex::default() }
    }

    pub async fn drain(&self) {
        let runs = self.state.lock().runs(None);
        for run in runs {
            run.over().await;
        }
    }

    /// Loads the open runs one at a time. Those of other graphs wait for a server that has theirs.
    fn load_open_runs(&self) -> Result<Vec<OpenRun>, Failure> {
        let records = &self.lifecycle.records;
        let mut open = Vec::new();
        for (thread, id) in records.store.read(|reader| reader.open_runs())? {
            let Some(record) = records.get(&thread, &id)? else { continue };
            if !records.graphs.contains_key(&record.run.graph) {
                continue;
            }
            // A request that cannot be decoded fails when its turn comes.
            let on_busy =
                records.protocol.decode(&record.request).map_or(BusyPolicy::Wait, |request| request.on_busy());
            open.push(OpenRun { run: record.run, request_bytes: record.request.text().len(), on_busy });
        }
        Ok(open)
    }

    /// Takes a run out of its queue. With `kept_bytes`, the size of its stream and result, it can be found for a while.
    fn remove(&self, run: &LocalRun, kept_bytes: Option<usize>) {
        let state = &mut *self.state.lock();
        let QueuedRun { id, thread, .. } = &*run.run;
        if let Some(queue) = state.threads.get_mut(thread) {
            queue.remove(&run.position);
            wake_first(queue);
            if queue.is_empty() {
                state.threads.remove(thread);
            }
        }
        state.in_flight -= 1;
        state.request_bytes -= run.request_bytes;
        let Some(bytes) = kept_bytes else {
            state.by_id.remove(id);
            return;
        };
        state.recent.push_back((id.clone(), bytes));
        state.recent_bytes += bytes;
        while state.recent.len() > MAX_RECENT || state.recent_bytes > MAX_RECENT_BYTES {
            let Some((oldest, bytes)) = state.recent.pop_front() else { break };
            state.by_id.remove(&oldest);
            state.recent_bytes -= bytes;
        }
    }

    /// Cancels the runs ahead of `run` if its policy says so. It must be stored by then, or a crash could lose them all.
    fn cancel_ahead(&self, run: &LocalRun, on_busy: BusyPolicy) {
        let BusyPolicy::Cancel(mode) = on_busy else { return };
        let state = self.state.lock();
        let Some(queue) = state.threads.get(&run.run.thread) else { return };
        // Last first, so that none begins because the one ahead of it has ended.
        for (_, ahead) in queue.range(..run.position).rev() {
            ahead.cancellation.cancel(mode);
        }
    }

    /// Lets the next run start, while one that is over stays in the queue.
    fn pass_turn(&self, thread: &str) {
        if let Some(queue) = self.state.lock().threads.get(thread) {
            wake_first(queue);
        }
    }
}

#[async_trait]
impl RunQueue for LocalQueue {
    async fn recover(self: Arc<Self>) -> Result<usize, Failure> {
        let queue = self.clone();
        let mut recovered = Vec::new();
        for OpenRun { run, request_bytes, on_busy } in blocking(move || queue.load_open_runs()).await? {
            let (run, is_first) = {
                let mut state = self.state.lock();
                state.last_position += 1;
                let run = LocalRun::new(run, state.last_position, request_bytes, true);
                let is_first = state.add(&run);
                (run, is_first)
            };
            self.cancel_ahead(&run, on_busy);
            // Only the first run of a thread can have been attempted.
            let start = if is_first { self.lifecycle.retry(&run.run).await? } else { AttemptStart::Queued };
            recovered.push((run, start));
        }
        // None starts until all the suspects are known, so that they go in the right order.
        let count = recovered.len();
        for (run, start) in recovered {
            tokio::spawn(run.drive(self.clone(), RunSource::Recovered(start)));
        }
        Ok(count)
    }

    async fn push(self: Arc<Self>, submission: Submission) -> Result<Arc<dyn RunHandle>, RunError> {
        let Submission { mut run, request, decoded, is_streamed, last_stored_position } = submission;
        let request_bytes = request.text().len();
        let on_busy = decoded.on_busy();
        let mut state = self.state.lock();
        if state.in_flight >= self.max_runs || state.request_bytes + request_bytes > MAX_REQUEST_BYTES {
            return Err(RunError::Full { in_flight: state.in_flight });
        }
        if let Some((_, first)) = state.threads.get(&run.thread).and_then(BTreeMap::first_key_value) {
            if first.run.graph != run.graph {
                return Err(RunError::OtherGraph { thread: run.thread, graph: first.run.graph.clone() });
            }
            if on_busy == BusyPolicy::Refuse {
                return Err(RunError::ThreadBusy(run.thread));
            }
        }
        // The position is fixed here, under the lock, because the runs' first commits may come in any order.
        state.last_position = state.last_position.max(last_stored_position) + 1;
        run.position = Some(state.last_position);
        let run = LocalRun::new(run, state.last_position, request_bytes, is_streamed);
        let is_first = state.add(&run);
        drop(state);
        let decoded = is_first.then_some(decoded);
        tokio::spawn(run.clone().drive(self.clone(), RunSource::Submitted { request, decoded, on_busy }));
        Ok(run)
    }

    fn find(self: Arc<Self>, thread: &str, id: &str) -> Result<Option<Arc<dyn RunHandle>>, Failure> {
        let found = self.state.lock().by_id.get(id).filter(|found| found.run.thread == thread).cloned();
        Ok(found.map(|run| run as Arc<dyn RunHandle>))
    }

    fn list(self: Arc<Self>, thread: Option<&str>) -> Result<Vec<Arc<dyn RunHandle>>, Failure> {
        let runs = self.state.lock().runs(thread);
        Ok(runs.into_iter().map(|run| run as Arc<dyn RunHandle>).collect())
    }

    fn is_busy(&self, thread: &str) -> Result<bool, Failure> {
        Ok(self.state.lock().threads.contains_key(thread))
    }

    fn count(&self) -> Result<usize, Failure> {
        Ok(self.state.lock().in_flight)
    }
}

impl LocalQueueState {
    /// Puts a run at the end of its thread's queue, and returns whether it may start at once.
    fn add(&mut self, run: &Arc<LocalRun>) -> bool {
        self.in_flight += 1;
        self.request_bytes += run.request_bytes;
        self.by_id.insert(run.run.id.clone(), run.clone());
        let queue = self.threads.entry(run.run.thread.clone()).or_default();
        queue.insert(run.position, run.clone());
        wake_first(queue);
        queue.len() == 1
    }

    fn runs(&self, thread: Option<&str>) -> Vec<Arc<LocalRun>> {
        match thread {
            Some(thread) => self.threads.get(thread).into_iter().flat_map(BTreeMap::values).cloned().collect(),
            None => self.threads.values().flat_map(BTreeMap::values).cloned().collect(),
        }
    }
}

fn wake_first(queue: &BTreeMap<i64, Arc<LocalRun>>) {
    if let Some(first) = queue.values().find(|run| !run.is_over()) {
        first.give_turn();
    }
}
