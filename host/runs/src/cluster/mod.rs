//! The queue of a cluster, whose runs are carried out by workers.
//!
//! It is all in the store, so any server can answer for any run. The first run of each thread's queue is handed to a
//! [`Dispatcher`], and whoever closes that run hands on the next.

mod remote;
mod timers;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use osier::{Failure, FailureKind};
use osier_store::{BusyPolicy, Dispatch, QueueOp, QueuedRun, Reader, RunOp, Signals, Store, Timer, Topic, now_ms};
use remote::RemoteRun;
pub use worker::Worker;

use crate::admission::{Admission, MemoryRoom, WorkerRuns};
use crate::error::panicked;
use crate::lifecycle::Lifecycle;
use crate::queue::{RunQueue, Submission};
use crate::{RunError, RunHandle};

/// How often a server looks for runs whose dispatch was lost.
const SWEEP_INTERVAL: Duration = Duration::from_secs(15);
/// A run that is newer than this is still being dispatched by the server that accepted it.
const DISPATCH_TIME: Duration = Duration::from_secs(5);
/// How long a stream's events, and a closed run's result, are kept for a client that comes back.
const RETENTION: Duration = Duration::from_secs(600);
const JOB_SEPARATOR: char = '~';

/// Gets runs to workers.
#[async_trait]
pub trait Dispatcher: Send + Sync {
    /// Has the workers of `queue` [attempt](Worker::attempt) the run that `job` names, one at a time, until one succeeds.
    /// Does nothing if that is under way already.
    async fn dispatch(&self, queue: &str, job: &str) -> Result<(), Failure>;

    /// Has a worker of `queue` [fire](Worker::fire) `job` after `delay`. Does nothing if that is under way already.
    async fn dispatch_timer(&self, queue: &str, job: &str, delay: Duration) -> Result<(), Failure>;

    /// Fails if it cannot be reached.
    async fn check(&self) -> Result<(), Failure>;
}

pub(crate) struct ClusterQueue {
    lifecycle: Arc<Lifecycle>,
    dispatcher: Arc<dyn Dispatcher>,
    signals: Signals,
    store_id: String,
    max_runs: usize,
    worker_runs: WorkerRuns,
}

impl ClusterQueue {
    pub fn new(lifecycle: Arc<Lifecycle>, dispatcher: Arc<dyn Dispatcher>, max_runs: usize) -> Result<Self, Failure> {
        let store = &lifecycle.records.store;
        let problem = "servers and workers must share a Postgres store; give one with --store or OSIER_STORE";
        let signals = store.signals().ok_or_else(|| FailureKind::Input.because(problem))?;
        let store_id = store.read(Reader::id)?;
        Ok(Self { lifecycle, dispatcher, signals, store_id, max_runs, worker_runs: WorkerRuns::default() })
    }

    fn store(&self) -> &Store {
        &self.lifecycle.records.store
    }

    async fn commit(&self, op: QueueOp) -> Result<(), Failure> {
        self.store().commit(vec![op.into()]).await
    }

    async fn read_dispatch(&self, id: &str) -> Result<Option<Dispatch>, Failure> {
        let id = id.to_owned();
        self.lifecycle.records.read(move |reader| reader.dispatch(&id)).await
    }

    async fn read_first(&self, thread: &str) -> Result<Option<Dispatch>, Failure> {
        let thread = thread.to_owned();
        self.lifecycle.records.read(move |reader| reader.first_in_queue(&thread)).await
    }

    /// The dispatcher's queue for a graph. It names the store too, so that no worker gets a run that it cannot find.
    fn task_queue(&self, graph: &str) -> String {
        format!("osier-{}-{graph}", self.store_id)
    }

    async fn dispatch(&self, dispatch: &Dispatch) -> Result<(), Failure> {
        self.dispatcher.dispatch(&self.task_queue(&dispatch.run.graph), &job(dispatch)).await
    }

    /// Called after every commit that adds a run to a queue or closes one. If two of those race, the read that follows
    /// the later commit sees both, so the first run of a queue is always dispatched by someone.
    async fn dispatch_first(&self, thread: &str) -> Result<(), Failure> {
        match self.read_first(thread).await? {
            Some(first) if !first.is_taken && !first.is_dormant => self.dispatch(&first).await,
            _ => Ok(()),
        }
    }

    /// Makes up for a process that died between a commit and its dispatch, and for a dispatcher that lost its data.
    async fn sweep_forever(self: Arc<Self>) {
        let mut min_age = Duration::ZERO;
        loop {
            self.lifecycle.report(self.sweep(min_age).await);
            tokio::time::sleep(SWEEP_INTERVAL).await;
            min_age = DISPATCH_TIME;
        }
    }

    async fn sweep(&self, min_age: Duration) -> Result<(), Failure> {
        self.commit(QueueOp::Expire(now_ms() - RETENTION.as_millis() as i64)).await?;
        for first in self.lifecycle.records.read(Reader::first_in_each_queue).await? {
            // A run from the future was accepted by a clock that is ahead, and may be of any age.
            if Duration::from_millis(now_ms().abs_diff(first.run.created)) >= min_age {
                self.dispatch(&first).await?;
            }
        }
        Ok(())
    }

    /// Applies each swap that is made through any server to the runs under way here.
    async fn follow_swaps(self: Arc<Self>) {
        let mut changes = self.signals.changes(&Topic::Swaps);
        while changes.next().await.is_some() {
            for runtime in self.lifecycle.records.graphs.values() {
                self.lifecycle.report(runtime.refresh_swaps().await);
            }
        }
    }

    fn handle(self: &Arc<Self>, dispatch: Dispatch) -> Arc<dyn RunHandle> {
        Arc::new(RemoteRun { queue: self.clone(), dispatch })
    }

    /// Says why the store refused to queue a run.
    async fn explain_refusal(&self, run: &QueuedRun, refusal: Failure) -> RunError {
        let thread = run.thread.clone();
        match refusal.kind {
            FailureKind::Busy => RunError::ThreadBusy(thread),
            FailureKind::Conflict => match self.read_first(&thread).await {
                Ok(Some(first)) => RunError::OtherGraph { thread, graph: first.run.graph.clone() },
                Ok(None) => RunError::ThreadBusy(thread),
                Err(failure) => failure.into(),
            },
            _ => refusal.into(),
        }
    }
}

#[async_trait]
impl RunQueue for ClusterQueue {
    /// The dispatcher retries a cluster's own runs. Those that a lone server left are in no queue yet.
    async fn recover(self: Arc<Self>) -> Result<usize, Failure> {
        let records = &self.lifecycle.records;
        let mut recovered = 0;
        for (thread, id) in records.read(Reader::undispatched_runs).await? {
            let Some(record) = records.read(move |reader| reader.run(&thread, &id)).await? else { continue };
            let run = Arc::new(record.run);
            self.commit(QueueOp::Push { run, request: record.request, is_streamed: true, on_busy: BusyPolicy::Wait })
                .await?;
            recovered += 1;
        }
        self.lifecycle.spawn_until_closing(self.clone().sweep_forever());
        self.lifecycle.spawn_until_closing(self.clone().sweep_timers_forever());
        self.lifecycle.spawn_until_closing(self.clone().follow_swaps());
        Ok(recovered)
    }

    async fn push(self: Arc<Self>, submission: Submission) -> Result<Arc<dyn RunHandle>, RunError> {
        let Submission { run, request, decoded, is_streamed, ops, .. } = submission;
        // Runs that arrive at the same instant may all fit.
        let mut admission = Admission::new(self.max_runs, &self.lifecycle.records);
        for (tenant, runs, woken) in self.lifecycle.records.read(Reader::count_queued_by_tenant).await? {
            admission.add_stored(&tenant, runs as usize, woken as usize);
        }
        admission.check(&run, 0, MemoryRoom::ELSEWHERE)?;
        let run = Arc::new(run);
        let push = QueueOp::Push { run: run.clone(), request, is_streamed, on_busy: decoded.on_busy() };
        let is_dormant = run.not_before.is_some();
        let may_set_timers = is_dormant || !ops.is_empty();
        let ops = [push.into()].into_iter().chain(ops).collect();
        let (sender, stored) = tokio::sync::oneshot::channel();
        let queue = self.clone();
        let thread = run.thread.clone();
        // The run is accepted once it is stored, so the client does not wait for the dispatcher.
        tokio::spawn(async move {
            if sender.send(queue.store().commit(ops).await).is_err() {
                tracing::debug!("a client left while its run was being stored");
            }
            queue.lifecycle.report(queue.dispatch_first(&thread).await);
            if may_set_timers {
                queue.lifecycle.report(queue.dispatch_timers_of(&thread).await);
            }
        });
        if let Err(refusal) = stored.await.map_err(|_| panicked())? {
            return Err(self.explain_refusal(&run, refusal).await);
        }
        Ok(self.handle(Dispatch {
            run,
            is_streamed,
            is_taken: false,
            parked_by: 0,
            is_dormant,
            cancel: None,
            is_closed: false,
        }))
    }

    async fn wake(self: Arc<Self>, timer: &Timer) -> Result<(), Failure> {
        let thread = timer.thread.clone().unwrap_or_default();
        self.store().commit(vec![RunOp::Wake { thread: thread.clone(), id: timer.id.clone() }.into()]).await?;
        self.dispatch_first(&thread).await
    }

    fn announce_timers(self: Arc<Self>, timers: Vec<Timer>) {
        tokio::spawn(async move { self.lifecycle.report(self.dispatch_timers(&timers).await) });
    }

    fn find(self: Arc<Self>, thread: &str, id: &str) -> Result<Option<Arc<dyn RunHandle>>, Failure> {
        let found = self.store().read(|reader| reader.dispatch(id))?;
        Ok(found.filter(|found| found.run.thread == thread).map(|found| self.handle(found)))
    }

    fn list(self: Arc<Self>, thread: &str) -> Result<Vec<Arc<dyn RunHandle>>, Failure> {
        let queued = self.store().read(|reader| reader.queued(thread))?;
        Ok(queued.into_iter().map(|dispatch| self.handle(dispatch)).collect())
    }

    fn list_all(self: Arc<Self>, user: Option<&str>) -> Result<Vec<Arc<dyn RunHandle>>, Failure> {
        let queued = self.store().read(|reader| reader.all_queued(user))?;
        Ok(queued.into_iter().map(|dispatch| self.handle(dispatch)).collect())
    }

    fn is_busy(self: Arc<Self>, thread: &str) -> Result<bool, Failure> {
        Ok(self.store().read(|reader| reader.first_in_queue(thread))?.is_some())
    }

    fn last_serials(self: Arc<Self>, thread: &str) -> Result<Vec<(String, i64)>, Failure> {
        self.store().read(|reader| reader.last_serials(thread))
    }

    fn signals(&self) -> &Signals {
        &self.signals
    }

    fn announce_edit(self: Arc<Self>, thread: &str) {
        let signal = QueueOp::SignalEdit(thread.to_owned());
        tokio::spawn(async move { self.lifecycle.report(self.commit(signal).await) });
    }

    fn count(&self) -> Result<usize, Failure> {
        Ok(self.store().read(Reader::count_queued)? as usize)
    }
}

/// What the dispatcher knows a run by. A run that has woken is a new job, since the one that parked it may not be over.
fn job(dispatch: &Dispatch) -> String {
    match dispatch.parked_by {
        0 => dispatch.run.id.clone(),
        attempt => format!("{}{JOB_SEPARATOR}{attempt}", dispatch.run.id),
    }
}
