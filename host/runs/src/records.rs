//! Reading runs from the store, whether or not they are in flight.

use std::collections::HashMap;
use std::sync::Arc;

use osier::{Failure, FailureKind, Json, Runtime, ThreadState};
use osier_store::{QueuedRun, Reader, RunOutcome, RunRecord, Stage, Store};
use tokio::sync::{Semaphore, broadcast};

use crate::error::panicked;
use crate::{Protocol, RunError, StreamEvent};

/// Each read takes a thread, of about 2 MB, and a thousand runs may wake or be cancelled at once.
const MAX_READS_AT_ONCE: usize = 16;

/// The stored runs. Its public methods block on the store, and each loads at most one request or result.
#[derive(Clone)]
pub struct RunRecords {
    pub(crate) store: Store,
    pub(crate) graphs: Arc<HashMap<String, Runtime>>,
    pub(crate) protocol: Arc<dyn Protocol>,
    /// Names each busy thread for which an answer has been queued, where the store has no signals.
    pub(crate) answered_threads: broadcast::Sender<Arc<str>>,
    reads: Arc<Semaphore>,
}

impl RunRecords {
    pub(crate) fn new(store: Store, graphs: HashMap<String, Runtime>, protocol: Arc<dyn Protocol>) -> Self {
        let answered_threads = broadcast::Sender::new(256);
        let reads = Arc::new(Semaphore::new(MAX_READS_AT_ONCE));
        Self { store, graphs: Arc::new(graphs), protocol, answered_threads, reads }
    }

    pub fn get(&self, thread: &str, id: &str) -> Result<Option<RunRecord>, Failure> {
        self.store.read(|reader| reader.run(thread, id))
    }

    /// The last of a thread's runs to have had its turn.
    pub fn latest_begun(&self, thread: &str) -> Result<Option<RunRecord>, Failure> {
        let place = self.store.read(|reader| reader.latest_begun_run(thread))?;
        place.map_or(Ok(None), |place| self.get(thread, &place.id))
    }

    /// The ids of a thread's runs, newest first. With no `stages`, those at any stage.
    pub fn ids(&self, thread: &str, stages: &[Stage], limit: u32, offset: u32) -> Result<Vec<String>, Failure> {
        self.store.read(|reader| reader.run_ids(thread, stages, limit, offset))
    }

    /// The result of a run that has ended, rebuilt from the checkpoint that it left. `None` if there is no such run.
    pub fn result(&self, thread: &str, id: &str) -> Result<Option<Json>, RunError> {
        let Some(RunRecord { run, stage, outcome, .. }) = self.get(thread, id)? else { return Ok(None) };
        if !stage.has_ended() {
            return Err(RunError::NotInFlight);
        }
        self.check_served(&run.graph)?;
        let state = self.final_state(&run, &outcome)?;
        Ok(Some(self.protocol.result(state.as_ref(), outcome.error.as_ref())))
    }

    /// What stands in for the stream of a run that has ended: its start, its result and its end.
    pub fn summary(&self, RunRecord { run, stage, outcome, .. }: &RunRecord) -> Result<Vec<StreamEvent>, RunError> {
        if !stage.has_ended() {
            return Err(RunError::NotInFlight);
        }
        self.check_served(&run.graph)?;
        let state = self.final_state(run, outcome)?;
        let (state, failure) = (state.as_ref(), outcome.error.as_ref());
        let mut events = vec![self.protocol.start_event(run)];
        if state.is_some() || *stage == Stage::Failed {
            events.push(self.protocol.result_event(self.protocol.result(state, failure)));
        }
        events.extend(self.protocol.end_event(state, failure));
        Ok(events)
    }

    pub(crate) fn final_state(&self, run: &QueuedRun, outcome: &RunOutcome) -> Result<Option<ThreadState>, Failure> {
        let Some(checkpoint) = &outcome.checkpoint else { return Ok(None) };
        let state = self.runtime(&run.graph)?.state_at(&run.thread, checkpoint);
        state.map(Some).map_err(|error| error.failure())
    }

    /// The latest version of a served graph.
    pub(crate) fn runtime(&self, graph: &str) -> Result<Runtime, Failure> {
        self.check_served(graph).map_err(|error| FailureKind::Graph.because(error))?;
        Ok(self.graphs[graph].latest())
    }

    pub(crate) fn check_served(&self, graph: &str) -> Result<(), RunError> {
        if self.graphs.contains_key(graph) { Ok(()) } else { Err(RunError::NoGraph(graph.to_owned())) }
    }

    /// Reads the store without blocking an async worker.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl Fn(&Reader) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let _turn = self.reads.acquire().await;
        let store = self.store.clone();
        blocking(move || store.read(query)).await
    }
}

/// Runs `work` on a thread that may block. Its reads of the store are cancelled if this future is dropped.
pub(crate) async fn blocking<T, E>(work: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T, E>
where
    T: Send + 'static,
    E: From<Failure> + Send + 'static,
{
    match osier_store::spawn_reads(work).await {
        Ok(outcome) => outcome,
        Err(_) => Err(panicked().into()),
    }
}
