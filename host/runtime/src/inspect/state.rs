//! Where a thread stands.

use std::fmt;
use std::sync::Arc;

use osier_graph::state::{Cell, Folded, Reducer, State, Write, Writer, fold};
use osier_graph::{Failure, FailureKind, Graph, Json, Name};
use osier_sandbox::Question;
use osier_store::{PartialReply, PendingQuestion, RunEnd, Status, Thread};
use serde::{Serialize, Serializer};

use crate::thread::{LoadedCheckpoint, OpenStep, Threads};
use crate::{Error, Runtime};

/// A thread at one checkpoint. As JSON it is what `osier run --json` prints.
#[derive(Clone, Debug, Serialize)]
pub struct ThreadState {
    pub thread: String,
    pub status: Status,
    pub checkpoint: String,
    /// With the writes of finished siblings, if a step has paused or failed.
    pub state: Values,
    /// The node of each task that is still to run.
    pub next: Vec<Name>,
    pub interrupts: Vec<Interrupt>,
    pub error: Option<Failure>,
    /// Replies that a model had begun when the run was cancelled or failed. They are in no state.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partial: Vec<PartialReply>,
}

/// The values of a graph's `output` keys. Each is turned into JSON only when it is asked for.
#[derive(Clone)]
pub struct Values {
    pub(super) graph: Arc<Graph>,
    pub(crate) state: State,
    pub(super) every_key: bool,
}

/// A question that a paused task is waiting to have answered.
#[derive(Clone, Debug, Serialize)]
pub struct Interrupt {
    pub id: String,
    pub node: Name,
    /// The subgraph nodes that lead to `node`, outermost first.
    pub path: Vec<Name>,
    pub value: Json,
    #[serde(skip)]
    pub task: crate::TaskKey,
}

#[derive(Clone, Debug, Serialize)]
pub struct ThreadSummary {
    pub thread: String,
    pub status: Status,
    pub checkpoint: String,
    /// Milliseconds since 1970.
    pub created: i64,
    pub updated: i64,
    pub interrupts: Vec<Interrupt>,
    pub error: Option<Failure>,
}

impl Runtime {
    /// Where a thread stands now. Its state has every key, not only the graph's `output`.
    pub fn state(&self, thread: &str) -> Result<ThreadState, Error> {
        Ok(thread_state(&self.threads_view(), thread, None)?)
    }

    /// Where a thread stood at one of its checkpoints.
    pub fn state_at(&self, thread: &str, checkpoint: &str) -> Result<ThreadState, Error> {
        Ok(thread_state(&self.threads_view(), thread, Some(checkpoint))?)
    }

    /// The graph's threads, oldest first.
    pub fn threads(&self) -> Result<Vec<ThreadSummary>, Error> {
        let threads = self.threads_view();
        let Some(store) = threads.store.existing()? else { return Ok(Vec::new()) };
        let summary = |thread: Thread| {
            let RunEnd { status, error, pending, .. } = stop_of(&threads, &thread)?;
            let (checkpoint, interrupts) = (thread.key.label(thread.head), pending.iter().map(Into::into).collect());
            let Thread { name, created, updated, .. } = thread;
            Ok(ThreadSummary { thread: name, status, checkpoint, created, updated, interrupts, error })
        };
        store.read(|reader| reader.threads(&self.graph().name))?.into_iter().map(summary).collect()
    }
}

pub(crate) fn thread_state(threads: &Threads, thread: &str, checkpoint: Option<&str>) -> Result<ThreadState, Failure> {
    let mut state = threads.read(thread, |reader, thread| {
        let chain = threads.load(reader, &thread, checkpoint)?;
        let loaded = chain.innermost().clone();
        if chain.is_current {
            let mut stop = stop_of(threads, &thread)?;
            stop.reduced.retain(|_| chain.checkpoints.len() == 1);
            return Ok(ThreadState::new(&thread, &OpenStep::load(reader, thread.key, loaded)?, stop));
        }
        let status = if loaded.plan.tasks.is_empty() { Status::Done } else { Status::Paused };
        Ok(ThreadState::new(&thread, &OpenStep::new(loaded), RunEnd { status, ..RunEnd::default() }))
    })?;
    state.state.every_key = true;
    Ok(state)
}

pub(super) fn stop_of(threads: &Threads, thread: &Thread) -> Result<RunEnd, Failure> {
    Ok(match &thread.stop {
        Some(stop) => stop.clone(),
        None if threads.store.get()?.is_busy(thread) => RunEnd { status: Status::Running, ..RunEnd::default() },
        None => cut_short(),
    })
}

/// The stop of a run that never wrote one.
pub(crate) fn cut_short() -> RunEnd {
    let error =
        FailureKind::Cancelled.because("the run was cut short before it could finish; resume the thread to go on");
    RunEnd { status: Status::Failed, error: Some(error), ..RunEnd::default() }
}

/// Folds the finished tasks of a stopped step. `reduced` stands in for their writes to custom reducers, which would
/// need a plugin. A run that was killed left none, and those writes are then left out.
pub(super) fn fold_siblings(step: &OpenStep, reduced: &[Write]) -> Option<Folded> {
    let mut reduced = reduced.iter();
    let mut foldable = |write: &Write| match write.reducer {
        Reducer::Custom => reduced.next().cloned(),
        _ => Some(write.clone()),
    };
    let writes: Vec<Vec<_>> =
        step.finished().map(|(_, result)| result.writes.iter().filter_map(&mut foldable).collect()).collect();
    let writers: Vec<_> =
        step.finished().zip(&writes).map(|((task, _), writes)| Writer { node: &task.node, writes }).collect();
    let LoadedCheckpoint { graph, state, .. } = &step.checkpoint;
    fold(graph, &writers, None, |key| state.get(key).cloned(), &|_, _, write| Ok(write.clone())).ok()
}

/// The state as `step` began, with the writes of its finished tasks.
pub(super) fn with_siblings(step: &OpenStep, reduced: &[Write]) -> State {
    let mut state = step.checkpoint.state.clone();
    let cells = fold_siblings(step, reduced).into_iter().flat_map(|folded| folded.cells);
    cells.for_each(|(key, cell)| state.set(key, cell));
    state
}

impl ThreadState {
    pub(crate) fn new(thread: &Thread, step: &OpenStep, stop: RunEnd) -> Self {
        let state = with_siblings(step, &stop.reduced);
        let unfinished = step.checkpoint.plan.tasks.iter().filter(|task| step.result(task).is_none());
        Self {
            thread: thread.name.clone(),
            status: stop.status,
            checkpoint: thread.key.label(step.checkpoint.header.id.unwrap_or_default()),
            state: Values { graph: step.checkpoint.graph.clone(), state, every_key: false },
            next: unfinished.map(|task| task.node.clone()).collect(),
            interrupts: stop.pending.iter().map(Into::into).collect(),
            error: stop.error,
            partial: stop.partial,
        }
    }
}

impl Values {
    /// A key's value, unless it is unset.
    pub fn get(&self, key: &str) -> Option<Json> {
        self.cell(key).map(Cell::json)
    }

    /// The last `n` items of a list, at the cost of those items.
    pub fn tail(&self, key: &str, n: usize) -> Option<Vec<Json>> {
        self.cell(key)?.tail(n)
    }

    /// How many items a list has.
    pub fn count(&self, key: &str) -> Option<usize> {
        self.cell(key)?.count()
    }

    /// The keys that have values, in the order declared.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, Json)> {
        self.cells().map(|(key, cell)| (key, cell.json()))
    }

    /// As [`Values::iter`], without copying any value.
    pub fn cells(&self) -> impl Iterator<Item = (&Name, &Cell)> {
        let undeclared = self.state.iter().map(|(key, _)| key).filter(|key| !self.graph.keys.contains_key(*key));
        self.graph.keys.keys().chain(undeclared).filter_map(|key| Some((key, self.cell(key)?)))
    }

    fn cell(&self, key: &str) -> Option<&Cell> {
        self.state.get(key).filter(|_| self.every_key || self.graph.has_key(&self.graph.output, key))
    }
}

impl Serialize for Values {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.cells())
    }
}

impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl From<&PendingQuestion> for Interrupt {
    fn from(pending: &PendingQuestion) -> Self {
        let value =
            pending.question.to::<Question>().map_or_else(|_| pending.question.clone(), |it| it.value().clone());
        Self {
            id: pending.id.clone(),
            node: pending.node.clone(),
            path: pending.path.clone(),
            value,
            task: pending.address.into(),
        }
    }
}
