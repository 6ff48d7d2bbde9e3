//! The queue of a lone server, which carries out its runs itself.
//!
//! Only the runs in flight are in memory, with the streams and results of some that have just ended, so a paused thread
//! costs nothing. A run that has to wait leaves its request in the store until its turn, and one that waits
//! for a timer is not in memory at all (`dormant.rs`).

mod buffer;
mod dormant;
mod run;
mod timers;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use dormant::DormantRuns;
use osier::Failure;
use osier::resources::Pool;
use osier_store::{BusyPolicy, QueuedRun, RUN_TIMER, Signals, Timer, Topic};
use parking_lot::Mutex;
use run::{LocalRun, RunSource};
pub(crate) use timers::fire_forever;

use crate::admission::{Admission, MemoryRoom};
use crate::lifecycle::{AttemptStart, Lifecycle};
use crate::queue::{RunQueue, Submission};
use crate::records::blocking;
use crate::{RunError, RunHandle};

/// How many ended or parked runs keep their streams and results for a client that comes back, and how much those may hold.
const MAX_RECENT: usize = 512;
const MAX_RECENT_BYTES: usize = 64 << 20;

pub(crate) struct LocalQueue {
    lifecycle: Arc<Lifecycle>,
    /// For each graph, a permit for each run that may be working after its timer woke it. Its users share them.
    woken: HashMap<String, Arc<Pool>>,
    signals: Signals,
    state: Mutex<LocalQueueState>,
}

#[derive(Default)]
struct LocalQueueState {
    /// Each thread's runs in flight, by their position in the order of arrival.
    threads: HashMap<String, BTreeMap<i64, Arc<LocalRun>>>,
    /// The runs in flight and the recent ones.
    by_id: HashMap<String, Arc<LocalRun>>,
    admission: Admission,
    /// The highest position given out. A new run has the same position in the store.
    last_position: i64,
    /// The recent runs, oldest first, each with the bytes that it holds.
    recent: VecDeque<(Arc<LocalRun>, usize)>,
    recent_bytes: usize,
    dormant: DormantRuns,
}

/// What recovery keeps of a stored run.
struct OpenRun {
    run: QueuedRun,
    request_bytes: usize,
    on_busy: BusyPolicy,
}

impl LocalQueue {
    pub fn new(lifecycle: Arc<Lifecycle>, max_runs: usize) -> Self {
        let permits = || Pool::new(max_runs.max(1));
        let woken = lifecycle.records.graphs.keys().map(|graph| (graph.clone(), permits())).collect();
        let state = LocalQueueState { admission: Admission::new(max_runs, &lifecycle.records), ..Default::default() };
        Self { lifecycle, woken, signals: Signals::in_process(), state: Mutex::new(state) }
    }

    pub async fn drain(&self) {
        let runs = self.state.lock().runs(None);
        for run in runs {
            run.at_rest().await;
        }
    }

    /// Loads the open runs that are not dormant, one at a time. Those of other graphs wait for a server that has theirs.
    fn load_open_runs(&self) -> Result<Vec<OpenRun>, Failure> {
        let records = &self.lifecycle.records;
        let has_dormant = records.store.read(|reader| reader.count_timers(RUN_TIMER))? > 0;
        self.state.lock().dormant.may_exist = has_dormant;
        let mut open = Vec::new();
        for (thread, id) in records.store.read(|reader| reader.awake_runs())? {
            let Some(record) = records.get(&thread, &id)? else { continue };
            if !records.graphs.contains_key(&record.run.graph) {
                continue;
            }
            // A request that cannot be decoded fails when its turn comes.
            let decoded = records.protocol.decode(&record.request).ok();
            // A scheduled run's policy was for the runs that it found when it was accepted, not for those ahead of it now.
            let decoded = decoded.filter(|_| record.run.not_before.is_none());
            let on_busy = decoded.map_or(BusyPolicy::Wait, |request| request.on_busy());
            open.push(OpenRun { run: record.run, request_bytes: record.request.text().len(), on_busy });
        }
        Ok(open)
    }

    /// Takes a run out of its queue. With `kept_bytes`, the size of its stream and result, it can be found for a while.
    fn remove(&self, run: &Arc<LocalRun>, kept_bytes: Option<usize>) {
        let state = &mut *self.state.lock();
        let QueuedRun { id, thread, .. } = &*run.run;
        if let Some(queue) = state.threads.get_mut(thread) {
            queue.remove(&run.position());
            wake_first(queue);
        }
        state.unload_if_dormant(thread);
        state.vacate(run);
        match kept_bytes {
            Some(bytes) => state.keep_recent(run, bytes),
            None => _ = state.by_id.remove(id),
        }
    }

    /// Cancels the runs ahead of `run` if its policy says so. It must be stored by then, or a crash could lose them all.
    fn cancel_ahead(self: &Arc<Self>, run: &LocalRun, on_busy: BusyPolicy) {
        let BusyPolicy::Cancel(mode) = on_busy else { return };
        let mut state = self.state.lock();
        let Some(queue) = state.threads.get(&run.run.thread) else { return };
        // After a restart, a run that was scheduled later than this one is ahead of it in memory, but not in the store.
        let is_later = |other: &LocalRun| other.is_scheduled() && other.run.position > run.run.position;
        let ahead: Vec<_> =
            queue.range(..run.position()).map(|(_, it)| it.clone()).filter(|it| !is_later(it)).collect();
        // Last first, so that none begins because the one ahead of it has ended.
        for ahead in ahead.iter().rev() {
            ahead.cancellation.cancel(mode);
            self.activate(&mut state, ahead, None);
        }
    }

    fn wake_followers(&self, thread: &str) {
        self.signals.wake(&Topic::Thread(thread.to_owned()));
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
            let (run, is_first) = self.with_queue(&run.thread.clone(), |state| {
                state.last_position = run.position.unwrap_or_default().max(state.last_position + 1);
                let run = LocalRun::new(&self, run, state.last_position, request_bytes, true);
                let is_first = state.add(&run);
                (run, is_first)
            })?;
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
        let Submission { mut run, request, decoded, is_streamed, last_stored_position, ops } = submission;
        let request_bytes = request.text().len();
        let on_busy = decoded.on_busy();
        let memory = MemoryRoom::of(&self.lifecycle.records, &run)?;
        let (run, is_alone) = self.with_queue(&run.thread.clone(), |state| {
            if state.by_id.contains_key(&run.id) {
                return Err(RunError::Exists(run.id));
            }
            state.admission.check(&run, request_bytes, memory)?;
            let first = state.threads.get(&run.thread).and_then(BTreeMap::first_key_value);
            if let Some((_, first)) = first {
                if first.run.graph != run.graph {
                    return Err(RunError::OtherGraph { thread: run.thread, graph: first.run.graph.clone() });
                }
                if on_busy == BusyPolicy::Refuse {
                    return Err(RunError::ThreadBusy(run.thread));
                }
            }
            let is_alone = first.is_none();
            // The position is fixed here, under the lock, because the runs' first commits may come in any order.
            state.last_position = state.last_position.max(last_stored_position) + 1;
            run.position = Some(state.last_position);
            let run = LocalRun::new(&self, run, state.last_position, request_bytes, is_streamed);
            if run.run.not_before.is_some() {
                run.schedule();
            }
            state.add(&run);
            Ok((run, is_alone))
        })??;
        let decoded = (is_alone && !run.is_scheduled()).then_some(decoded);
        tokio::spawn(run.clone().drive(self.clone(), RunSource::Submitted { request, decoded, on_busy, ops }));
        Ok(run)
    }

    async fn wake(self: Arc<Self>, timer: &Timer) -> Result<(), Failure> {
        self.wake_run(timer).await
    }

    /// The loop that fires them finds them in the store.
    fn announce_timers(self: Arc<Self>, _: Vec<Timer>) {}

    fn find(self: Arc<Self>, thread: &str, id: &str) -> Result<Option<Arc<dyn RunHandle>>, Failure> {
        let found = self.with_queue(thread, |state| state.by_id.get(id).cloned())?;
        Ok(found.filter(|found| found.run.thread == thread).map(|run| run as Arc<dyn RunHandle>))
    }

    fn list(self: Arc<Self>, thread: &str) -> Result<Vec<Arc<dyn RunHandle>>, Failure> {
        let queue = self.with_queue(thread, |state| state.runs(Some(thread)))?;
        Ok(queue.into_iter().map(|run| run as Arc<dyn RunHandle>).collect())
    }

    fn list_all(self: Arc<Self>, user: Option<&str>) -> Result<Vec<Arc<dyn RunHandle>>, Failure> {
        let mut threads = BTreeSet::new();
        let in_memory = self.state.lock().runs(None);
        for run in in_memory {
            if user.is_none() || run.run.user.as_deref() == user {
                threads.insert(run.run.thread.clone());
            }
        }
        threads.extend(self.lifecycle.records.store.read(|reader| reader.threads_with_dormant_runs(user))?);
        let mut runs = Vec::new();
        for thread in &threads {
            runs.extend(self.clone().list(thread)?);
        }
        Ok(runs)
    }

    fn is_busy(self: Arc<Self>, thread: &str) -> Result<bool, Failure> {
        self.with_queue(thread, |state| state.threads.contains_key(thread))
    }

    fn last_serials(self: Arc<Self>, thread: &str) -> Result<Vec<(String, i64)>, Failure> {
        let runs = self.with_queue(thread, |state| {
            let recent = state.recent.iter().map(|(run, _)| run).filter(|run| run.run.thread == thread);
            BTreeMap::from_iter(recent.cloned().chain(state.runs(Some(thread))).map(|run| (run.position(), run)))
        })?;
        Ok(runs.values().filter_map(|run| Some((run.run.id.clone(), run.last_serial()?))).collect())
    }

    fn signals(&self) -> &Signals {
        &self.signals
    }

    fn announce_edit(self: Arc<Self>, thread: &str) {
        self.wake_followers(thread);
    }

    fn count(&self) -> Result<usize, Failure> {
        Ok(self.state.lock().admission.in_flight())
    }
}

impl LocalQueueState {
    /// Puts a run at the end of its thread's queue, and returns whether it may start at once.
    fn add(&mut self, run: &Arc<LocalRun>) -> bool {
        self.occupy(run);
        self.by_id.insert(run.run.id.clone(), run.clone());
        let queue = self.threads.entry(run.run.thread.clone()).or_default();
        queue.insert(run.position(), run.clone());
        wake_first(queue).is_some_and(|first| Arc::ptr_eq(first, run))
    }

    /// Counts a run as in flight.
    fn occupy(&mut self, run: &LocalRun) {
        self.admission.add(&run.run, run.request_bytes, run.has_woken());
    }

    fn vacate(&mut self, run: &LocalRun) {
        self.admission.remove(&run.run, run.request_bytes, run.has_woken());
    }

    /// Keeps a run that has ended or parked, whose stream and result take `bytes`, in place of the oldest.
    fn keep_recent(&mut self, run: &Arc<LocalRun>, bytes: usize) {
        self.recent.push_back((run.clone(), bytes));
        self.recent_bytes += bytes;
        while self.recent.len() > MAX_RECENT || self.recent_bytes > MAX_RECENT_BYTES {
            let Some((oldest, bytes)) = self.recent.pop_front() else { break };
            self.recent_bytes -= bytes;
            if !self.threads.get(&oldest.run.thread).is_some_and(|queue| queue.contains_key(&oldest.position())) {
                self.by_id.remove(&oldest.run.id);
            }
        }
    }

    fn runs(&self, thread: Option<&str>) -> Vec<Arc<LocalRun>> {
        match thread {
            Some(thread) => self.threads.get(thread).into_iter().flat_map(BTreeMap::values).cloned().collect(),
            None => self.threads.values().flat_map(BTreeMap::values).cloned().collect(),
        }
    }
}

/// Gives the turn to the run whose turn it is, and returns that run.
fn wake_first(queue: &BTreeMap<i64, Arc<LocalRun>>) -> Option<&Arc<LocalRun>> {
    let first = queue.values().find(|run| !run.is_over() && !run.is_scheduled())?;
    first.give_turn();
    Some(first)
}
