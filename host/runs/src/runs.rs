//! The crate's entry point: accepting, finding and cancelling runs, and starting and stopping.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use osier::catalog::{Catalog, check_name};
use osier::{CancellationToken, Failure, FailureKind, Json, Runtime};
use osier_store::{BusyPolicy, CancelMode, QueuedRun, RunOp, Stage, now_ms};

use crate::cluster::ClusterQueue;
use crate::lifecycle::Lifecycle;
use crate::local::LocalQueue;
use crate::queue::{RunQueue, Submission};
use crate::records::blocking;
use crate::{DecodedRequest, Dispatcher, Protocol, RunError, RunHandle, RunRecords, Worker};

/// How many cancelled runs are waited for at once.
const MAX_CONCURRENT_WAITS: usize = 8;

pub struct RunsConfig {
    pub graphs: Vec<Runtime>,
    pub protocol: Arc<dyn Protocol>,
    /// With one, [`Worker`]s carry out the runs, and the store must be one that several machines can share.
    pub dispatcher: Option<Arc<dyn Dispatcher>>,
    /// The most runs that may be queued or running.
    pub max_runs: usize,
    /// Once this is cancelled, no run is accepted and no queued run starts.
    pub closing: CancellationToken,
    pub notify: Box<dyn Fn(RunNotice<'_>) + Send + Sync>,
}

/// Something for the operator's log or metrics.
pub enum RunNotice<'a> {
    /// `took` counts from when the run was accepted.
    Ended { run: &'a QueuedRun, stage: Stage, took: Duration },
    /// The run is failed, because the process died during too many attempts at it.
    GaveUp { run: &'a QueuedRun, failure: &'a Failure },
    /// Something failed in the background, and will be tried again.
    Retrying(&'a Failure),
}

pub struct NewRun {
    pub graph: String,
    pub thread: RunThread,
    /// What is stored. [`Protocol::decode`] must make of it the same as `decoded`.
    pub request: Json,
    pub decoded: Box<dyn DecodedRequest>,
    /// A run that is only waited for makes no events, and so pays nothing for them.
    pub is_streamed: bool,
}

/// The thread that a new run is for.
pub enum RunThread {
    Existing(String),
    /// This thread, which is created if there is none.
    Named(String),
    New,
    /// A new thread, which is deleted when the run is closed.
    Temporary,
}

/// The runs of one server or worker. Clones share them.
#[derive(Clone)]
pub struct Runs {
    lifecycle: Arc<Lifecycle>,
    queue_kind: QueueKind,
}

#[derive(Clone)]
enum QueueKind {
    Local(Arc<LocalQueue>),
    Cluster(Arc<ClusterQueue>),
}

impl Runs {
    /// `catalog` holds the lock that keeps other servers off the store, and must outlive these runs. If it has none, a
    /// run ends with this process, and must be one that refuses a busy thread.
    pub fn new(catalog: &Catalog, config: RunsConfig) -> Result<Self, Failure> {
        let RunsConfig { graphs, protocol, dispatcher, max_runs, closing, notify } = config;
        let graphs: HashMap<_, _> = graphs.into_iter().map(|runtime| (runtime.graph().name.clone(), runtime)).collect();
        let records = RunRecords { store: catalog.store().clone(), graphs: Arc::new(graphs), protocol };
        let lifecycle = Arc::new(Lifecycle::new(records, notify, closing, catalog.has_lock()));
        let queue_kind = match dispatcher {
            Some(dispatcher) => {
                QueueKind::Cluster(Arc::new(ClusterQueue::new(lifecycle.clone(), dispatcher, max_runs)?))
            }
            None => QueueKind::Local(Arc::new(LocalQueue::new(lifecycle.clone(), max_runs))),
        };
        Ok(Self { lifecycle, queue_kind })
    }

    /// Takes up the runs that were left unfinished, and returns how many. A server calls it once, before any `submit`.
    pub async fn recover(&self) -> Result<usize, Failure> {
        if self.lifecycle.is_recoverable { self.queue().recover().await } else { Ok(0) }
    }

    /// Makes this process a worker. `None` without a dispatcher.
    pub fn worker(&self) -> Option<Worker> {
        match &self.queue_kind {
            QueueKind::Cluster(queue) => Some(Worker::start(queue.clone())),
            QueueKind::Local(_) => None,
        }
    }

    pub fn records(&self) -> &RunRecords {
        &self.lifecycle.records
    }

    /// Adds a run to its thread's queue. Once it is there, it goes on whatever becomes of the caller.
    pub async fn submit(&self, new: NewRun) -> Result<Arc<dyn RunHandle>, RunError> {
        if self.lifecycle.closing.is_cancelled() {
            return Err(RunError::Stopping);
        }
        let NewRun { graph, thread, request, decoded, is_streamed } = new;
        self.records().check_served(&graph)?;
        if !self.lifecycle.is_recoverable && decoded.on_busy() != BusyPolicy::Refuse {
            return Err(FailureKind::Input.because("only the server that holds a store can queue runs in it").into());
        }
        let found = match &thread {
            RunThread::Existing(name) => self.check_thread(name, &graph, false).await?,
            RunThread::Named(name) => self.check_thread(name, &graph, true).await?,
            RunThread::New | RunThread::Temporary => FoundThread::default(),
        };
        if !found.will_have_state && !decoded.has_input() {
            return Err(RunError::NeedsInput);
        }
        let run = QueuedRun {
            id: new_id(),
            is_temporary: matches!(thread, RunThread::Temporary),
            thread: match thread {
                RunThread::Existing(name) | RunThread::Named(name) => name,
                RunThread::New | RunThread::Temporary => new_id(),
            },
            graph,
            created: now_ms(),
            position: None,
            attempt: None,
        };
        let last_stored_position = found.last_run_position;
        self.queue().push(Submission { run, request, decoded, is_streamed, last_stored_position }).await
    }

    /// A run that is in flight, or that has just ended and has not been deleted.
    pub async fn find(&self, thread: &str, id: &str) -> Result<Option<Arc<dyn RunHandle>>, Failure> {
        let key = (thread.to_owned(), id.to_owned());
        let Some(handle) = self.query(move |queue| queue.find(&key.0, &key.1)).await? else { return Ok(None) };
        // A temporary run's record goes as it ends, and its client may still come back for the result.
        if handle.is_over() && !handle.run().is_temporary && !self.is_stored(thread, id).await? {
            return Ok(None);
        }
        Ok(Some(handle))
    }

    /// The runs in flight, of one thread or of all, each thread's in order.
    pub async fn in_flight(&self, thread: Option<&str>) -> Result<Vec<Arc<dyn RunHandle>>, Failure> {
        let thread = thread.map(str::to_owned);
        self.query(move |queue| queue.list(thread.as_deref())).await
    }

    /// How many runs are in flight.
    pub async fn count(&self) -> Result<usize, Failure> {
        self.query(|queue| queue.count()).await
    }

    /// Whether a thread has a run in flight.
    pub async fn is_busy(&self, thread: &str) -> Result<bool, Failure> {
        let thread = thread.to_owned();
        self.query(move |queue| queue.is_busy(&thread)).await
    }

    /// As [`Runs::is_busy`], for a caller that may block on the store.
    pub fn is_busy_blocking(&self, thread: &str) -> Result<bool, Failure> {
        self.queue().is_busy(thread)
    }

    /// Cancels runs and waits until they are closed, so that a restart cannot bring one back. Each thread's runs must
    /// be given in order. Returns how many were reached before they closed by themselves.
    pub async fn cancel(&self, runs: &[Arc<dyn RunHandle>], mode: CancelMode) -> Result<usize, RunError> {
        let mut reached = 0;
        // Last first, so that none begins because the one ahead of it has ended.
        for run in runs.iter().rev() {
            reached += usize::from(run.cancel(mode).await?);
        }
        let waits: Vec<_> = runs.iter().map(|run| run.closed()).collect();
        stream::iter(waits).buffer_unordered(MAX_CONCURRENT_WAITS).try_collect::<()>().await?;
        Ok(reached)
    }

    /// Deletes the record of a run that is not in flight. False if there is none.
    pub async fn forget(&self, thread: &str, id: &str) -> Result<bool, Failure> {
        if !self.is_stored(thread, id).await? {
            return Ok(false);
        }
        let forget = RunOp::Forget { thread: thread.to_owned(), id: id.to_owned() };
        self.records().store.commit(vec![forget.into()]).await?;
        Ok(true)
    }

    /// After `closing` has been cancelled, waits for the runs that this process is carrying out as a lone server.
    pub async fn drain(&self) {
        if let QueueKind::Local(queue) = &self.queue_kind {
            queue.drain().await;
        }
    }

    /// Stops the attempts that are still going on, which then do not count as crashes. Returns how many runs must wait
    /// for this server's next start.
    pub async fn stop(&self) -> Result<usize, Failure> {
        self.lifecycle.closing.cancel();
        self.lifecycle.abandon_attempts().await?;
        match self.queue_kind {
            QueueKind::Local(_) if self.lifecycle.is_recoverable => {
                Ok(self.records().read(|reader| reader.count_open_runs()).await? as usize)
            }
            QueueKind::Local(_) | QueueKind::Cluster(_) => Ok(0),
        }
    }

    /// Refuses a thread that cannot take a run of `graph`.
    async fn check_thread(&self, name: &str, graph: &str, may_create: bool) -> Result<FoundThread, RunError> {
        check_name(name)?;
        // The queue is checked before the store, so that a run that ends in between is found in one of them.
        let is_busy = self.is_busy(name).await?;
        // Two index lookups cost less than moving to another thread would.
        let (graphs, last_run_position) = self
            .records()
            .store
            .read(|reader| Ok((reader.graphs_of_thread(name)?, reader.last_run_position(name)?)))?;
        if graphs.is_empty() && !may_create && !is_busy {
            return Err(RunError::NoThread(name.to_owned()));
        }
        // The command line can give several graphs a thread of one name. A served graph's is the one that clients see.
        let owner = graphs.into_iter().flatten().max_by_key(|owner| self.records().graphs.contains_key(owner));
        match owner {
            Some(owner) if owner != graph => Err(RunError::OtherGraph { thread: name.to_owned(), graph: owner }),
            owner => Ok(FoundThread { will_have_state: is_busy || owner.is_some(), last_run_position }),
        }
    }

    async fn is_stored(&self, thread: &str, id: &str) -> Result<bool, Failure> {
        let key = (thread.to_owned(), id.to_owned());
        self.records().read(move |reader| Ok(reader.run_progress(&key.0, &key.1)?.is_some())).await
    }

    fn queue(&self) -> Arc<dyn RunQueue> {
        match &self.queue_kind {
            QueueKind::Local(queue) => queue.clone(),
            QueueKind::Cluster(queue) => queue.clone(),
        }
    }

    /// Asks the queue something, on another thread if it has to read the store.
    async fn query<T: Send + 'static>(
        &self,
        question: impl FnOnce(Arc<dyn RunQueue>) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let queue = self.queue();
        match self.queue_kind {
            QueueKind::Local(_) => question(queue),
            QueueKind::Cluster(_) => blocking(move || question(queue)).await,
        }
    }
}

#[derive(Default)]
struct FoundThread {
    /// Whether it has a checkpoint, or a run ahead that will give it one.
    will_have_state: bool,
    last_run_position: i64,
}

/// The time in front only keeps new rows together in the store's indexes. Nothing is ordered by it.
fn new_id() -> String {
    uuid::Uuid::now_v7().to_string()
}
