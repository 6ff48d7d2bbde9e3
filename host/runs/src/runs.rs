//! The crate's entry point: accepting, finding and cancelling runs, and starting and stopping.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use osier::catalog::{Catalog, check_name};
use osier::{CancellationToken, Failure, FailureKind, Json, Runtime};
use osier_store::{BusyPolicy, CancelMode, Op, QueuedRun, RunOp, Stage, now_ms};

use crate::cluster::ClusterQueue;
use crate::deadlines::Deadlines;
use crate::lifecycle::Lifecycle;
use crate::local::{LocalQueue, fire_forever};
use crate::queue::{RunQueue, Submission};
use crate::records::blocking;
use crate::{DecodedRequest, Dispatcher, Protocol, RunError, RunHandle, RunPurpose, RunRecords, Worker};

/// How many cancelled runs are waited for at once.
const MAX_CONCURRENT_WAITS: usize = 8;
/// How many runs are cancelled at once. A dormant one takes memory until it is closed.
const MAX_CONCURRENT_CANCELS: usize = 1_024;
/// The most scheduled runs of one thread. A lone server loads them all whenever it needs the thread's queue.
pub(crate) const MAX_SCHEDULED: u32 = 1_000;
/// How many of a graph's webhooks may be undelivered before runs that would add to them are refused.
const MAX_WEBHOOKS_OF_USER: u32 = 1_000;
const MAX_WEBHOOKS_OF_OPERATOR: u32 = 10_000;

pub struct RunsConfig {
    pub graphs: Vec<Runtime>,
    pub protocol: Arc<dyn Protocol>,
    /// With one, [`Worker`]s carry out the runs, and the store must be one that several machines can share.
    pub dispatcher: Option<Arc<dyn Dispatcher>>,
    /// The most runs that may be queued or running.
    pub max_runs: usize,
    /// Once this is cancelled, no run is accepted and no queued run starts.
    pub closing: CancellationToken,
    pub on_end: EndObserver,
}

pub type EndObserver = Box<dyn Fn(EndedRun<'_>) + Send + Sync>;

/// A run that has ended in this process.
pub struct EndedRun<'a> {
    pub run: &'a QueuedRun,
    pub stage: Stage,
    pub failure: Option<&'a Failure>,
    /// From when the run was accepted, or was due.
    pub took: Duration,
}

pub struct NewRun {
    pub graph: String,
    pub thread: RunThread,
    /// What is stored. [`Protocol::decode`] must make of it the same as `decoded`.
    pub request: Json,
    pub decoded: Box<dyn DecodedRequest>,
    /// A run that is only waited for makes no events, and so pays nothing for them.
    pub is_streamed: bool,
    /// Who asks. A new thread becomes theirs, and another's is refused as if there were none. Without a user, the run
    /// is that of its thread's owner.
    pub user: Option<String>,
    /// It joins its thread's queue at this time, in milliseconds since 1970, and until then is dormant.
    pub not_before: Option<i64>,
    /// The run's id, and the name of a new thread. If it has been used, the run is refused as [`RunError::Exists`].
    pub id: Option<String>,
    /// What commits together with its acceptance.
    pub ops: Vec<Op>,
}

impl NewRun {
    /// A run that is streamed, and starts as soon as it can.
    pub fn new(graph: String, thread: RunThread, request: Json, decoded: Box<dyn DecodedRequest>) -> Self {
        Self {
            graph,
            thread,
            request,
            decoded,
            is_streamed: true,
            user: None,
            not_before: None,
            id: None,
            ops: Vec::new(),
        }
    }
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
    pub(crate) lifecycle: Arc<Lifecycle>,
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
        let RunsConfig { graphs, protocol, dispatcher, max_runs, closing, on_end } = config;
        let graphs: HashMap<_, _> = graphs.into_iter().map(|runtime| (runtime.graph().name.clone(), runtime)).collect();
        let records = RunRecords::new(catalog.store().clone(), graphs, protocol);
        let lifecycle = Arc::new(Lifecycle::new(records, on_end, closing, catalog.has_lock()));
        let queue_kind = match dispatcher {
            Some(dispatcher) => {
                QueueKind::Cluster(Arc::new(ClusterQueue::new(lifecycle.clone(), dispatcher, max_runs)?))
            }
            None => QueueKind::Local(Arc::new(LocalQueue::new(lifecycle.clone(), max_runs))),
        };
        let runs = Self { lifecycle, queue_kind };
        runs.on_timer(osier_store::DEADLINE_TIMER, Arc::new(Deadlines));
        Ok(runs)
    }

    /// Takes up the runs that were left unfinished, and returns how many. A server calls it once, before any `submit`.
    pub async fn recover(&self) -> Result<usize, Failure> {
        if !self.lifecycle.is_recoverable {
            return Ok(0);
        }
        let recovered = self.queue().recover().await?;
        if let QueueKind::Local(_) = self.queue_kind {
            self.lifecycle.spawn_until_closing(fire_forever(self.clone()));
        }
        Ok(recovered)
    }

    /// Makes this process a worker. `None` without a dispatcher.
    pub fn worker(&self) -> Option<Worker> {
        match &self.queue_kind {
            QueueKind::Cluster(queue) => Some(Worker::start(self.clone(), queue.clone())),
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
        let NewRun { graph, thread, request, decoded, is_streamed, user, not_before, id, ops } = new;
        self.records().check_served(&graph)?;
        let must_be_stored = decoded.on_busy() != BusyPolicy::Refuse || not_before.is_some() || !ops.is_empty();
        if !self.lifecycle.is_recoverable && must_be_stored {
            return Err(FailureKind::Input.because("only the server that holds a store can queue runs in it").into());
        }
        let found = match &thread {
            RunThread::Existing(name) => self.check_thread(name, &graph, user.as_deref(), false).await?,
            RunThread::Named(name) => self.check_thread(name, &graph, user.as_deref(), true).await?,
            RunThread::New | RunThread::Temporary => FoundThread::default(),
        };
        if !found.will_have_state && !decoded.has_input() {
            return Err(RunError::NeedsInput);
        }
        let run = QueuedRun {
            id: id.clone().unwrap_or_else(new_id),
            is_temporary: matches!(thread, RunThread::Temporary),
            thread: match thread {
                RunThread::Existing(name) | RunThread::Named(name) => name,
                RunThread::New | RunThread::Temporary => id.clone().unwrap_or_else(new_id),
            },
            graph,
            created: now_ms(),
            position: None,
            attempt: None,
            user: user.or(found.user),
            not_before,
            webhook: decoded.webhook().map(str::to_owned),
        };
        if id.is_some() && self.is_stored(&run.thread, &run.id).await? {
            return Err(RunError::Exists(run.id));
        }
        if not_before.is_some() && found.last_run_position > 0 {
            let thread = run.thread.clone();
            let timers = self.records().read(move |reader| reader.timers_of_thread(&thread, MAX_SCHEDULED)).await?;
            if timers.len() == MAX_SCHEDULED as usize {
                return Err(RunError::TooManyScheduled(run.thread));
            }
        }
        if run.webhook.is_some() {
            self.check_webhooks(&run).await?;
        }
        let last_stored_position = found.last_run_position;
        let is_live_answer = found.is_busy && not_before.is_none() && decoded.purpose() == RunPurpose::Answer;
        let submission = Submission { run, request, decoded, is_streamed, last_stored_position, ops };
        if is_live_answer { Box::pin(self.push_answer(submission)).await } else { self.queue().push(submission).await }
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

    /// A thread's runs in flight and its dormant ones, in order.
    pub async fn in_flight(&self, thread: &str) -> Result<Vec<Arc<dyn RunHandle>>, Failure> {
        let thread = thread.to_owned();
        self.query(move |queue| queue.list(&thread)).await
    }

    /// As [`Runs::in_flight`], for all the threads of one user or, with none, of the store.
    pub async fn all_in_flight(&self, user: Option<&str>) -> Result<Vec<Arc<dyn RunHandle>>, Failure> {
        let (queue, user) = (self.queue(), user.map(str::to_owned));
        blocking(move || queue.list_all(user.as_deref())).await
    }

    /// How many runs are in flight.
    pub async fn count(&self) -> Result<usize, Failure> {
        self.query(|queue| queue.count()).await
    }

    /// How many runs this process is carrying out.
    pub fn count_running(&self) -> usize {
        Arc::strong_count(&self.lifecycle.running) - 1
    }

    /// How many runs in flight have yet to start, or to go on after a sleep.
    pub async fn count_waiting(&self) -> Result<usize, Failure> {
        match self.queue_kind {
            QueueKind::Local(_) => Ok(self.count().await?.saturating_sub(self.count_running())),
            QueueKind::Cluster(_) => Ok(self.records().read(|reader| reader.count_untaken()).await? as usize),
        }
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
        for runs in runs.rchunks(MAX_CONCURRENT_CANCELS) {
            for run in runs.iter().rev() {
                reached += usize::from(run.cancel(mode).await?);
            }
            let waits: Vec<_> = runs.iter().map(|run| run.closed()).collect();
            stream::iter(waits).buffer_unordered(MAX_CONCURRENT_WAITS).try_collect::<()>().await?;
        }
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
        self.lifecycle.timer_handlers.clear();
        self.lifecycle.abandon_attempts().await?;
        match self.queue_kind {
            QueueKind::Local(_) if self.lifecycle.is_recoverable => {
                Ok(self.records().read(|reader| reader.count_open_runs()).await? as usize)
            }
            QueueKind::Local(_) | QueueKind::Cluster(_) => Ok(0),
        }
    }

    /// Refuses a thread that cannot take a run of `graph`.
    async fn check_thread(
        &self,
        name: &str,
        graph: &str,
        user: Option<&str>,
        may_create: bool,
    ) -> Result<FoundThread, RunError> {
        check_name(name)?;
        // The queue is checked before the store, so that a run that ends in between is found in one of them.
        let is_busy = self.is_busy(name).await?;
        // A few index lookups cost less than moving to another thread would.
        let (graphs, last_run_position, stored_owner) = self.records().store.read(|reader| {
            Ok((reader.graphs_of_thread(name)?, reader.last_run_position(name)?, reader.owner_of(name)?))
        })?;
        let thread_user = match stored_owner {
            Some(owner) => owner.user.as_deref().map(str::to_owned),
            // A new thread is stored by its first run's first write.
            None if is_busy => self.in_flight(name).await?.first().and_then(|first| first.run().user.clone()),
            None => user.map(str::to_owned),
        };
        if user.is_some() && thread_user.as_deref() != user {
            return Err(RunError::NoThread(name.to_owned()));
        }
        if graphs.is_empty() && !may_create && !is_busy {
            return Err(RunError::NoThread(name.to_owned()));
        }
        // The command line can give several graphs a thread of one name. A served graph's is the one that clients see.
        let owner = graphs.into_iter().flatten().max_by_key(|owner| self.records().graphs.contains_key(owner));
        match owner {
            Some(owner) if owner != graph => Err(RunError::OtherGraph { thread: name.to_owned(), graph: owner }),
            owner => Ok(FoundThread {
                is_busy,
                will_have_state: is_busy || owner.is_some(),
                last_run_position,
                user: thread_user,
            }),
        }
    }

    async fn check_webhooks(&self, run: &QueuedRun) -> Result<(), RunError> {
        let limit = if run.user.is_some() { MAX_WEBHOOKS_OF_USER } else { MAX_WEBHOOKS_OF_OPERATOR };
        let (graph, user) = (run.graph.clone(), run.user.clone());
        let count = self.records().read(move |reader| reader.count_webhooks(&graph, user.as_deref())).await?;
        if count < limit.into() { Ok(()) } else { Err(RunError::TooManyWebhooks(limit)) }
    }

    async fn is_stored(&self, thread: &str, id: &str) -> Result<bool, Failure> {
        let key = (thread.to_owned(), id.to_owned());
        self.records().read(move |reader| Ok(reader.run_progress(&key.0, &key.1)?.is_some())).await
    }

    pub(crate) fn queue(&self) -> Arc<dyn RunQueue> {
        match &self.queue_kind {
            QueueKind::Local(queue) => queue.clone(),
            QueueKind::Cluster(queue) => queue.clone(),
        }
    }

    /// Asks the queue something, on another thread if it has to read the store.
    pub(crate) async fn query<T: Send + 'static>(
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
    is_busy: bool,
    /// Whether it has a checkpoint, or a run ahead that will give it one.
    will_have_state: bool,
    last_run_position: i64,
    /// Whose it is.
    user: Option<String>,
}

/// The time in front only keeps new rows together in the store's indexes. Nothing is ordered by it.
fn new_id() -> String {
    uuid::Uuid::now_v7().to_string()
}
