//! Where a thread stands.

use std::fmt;
use std::sync::Arc;

use osier_graph::state::{Cell, Folded, Reducer, State, Write, Writer, fold};
use osier_graph::{Failure, FailureKind, Graph, Json, Name};
use osier_sandbox::Question;
use osier_store::{PartialReply, PendingQuestion, RunEnd, Status, Thread};
use serde::{Serialize, Serializer};

use crate::thread::{Notes, Tip};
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
        self.inspect(thread, None)
    }

    /// Where a thread stood at one of its checkpoints.
    pub fn state_at(&self, thread: &str, checkpoint: &str) -> Result<ThreadState, Error> {
        self.inspect(thread, Some(checkpoint))
    }

    /// The graph's threads, oldest first.
    pub fn threads(&self) -> Result<Vec<ThreadSummary>, Error> {
        if !self.has_store() {
            return Ok(Vec::new());
        }
        let summary = |thread: Thread| {
            let RunEnd { status, error, pending, .. } = self.stop_of(&thread)?;
            let (checkpoint, interrupts) = (thread.key.label(thread.head), pending.iter().map(Into::into).collect());
            let Thread { name, created, updated, .. } = thread;
            Ok(ThreadSummary { thread: name, status, checkpoint, created, updated, interrupts, error })
        };
        self.store()?.read(|reader| reader.threads(&self.graph().name))?.into_iter().map(summary).collect()
    }

    fn inspect(&self, thread: &str, checkpoint: Option<&str>) -> Result<ThreadState, Error> {
        let mut state = self.read_thread(thread, |reader, thread| {
            let (tips, is_current) = self.tips_at(reader, &thread, checkpoint)?;
            let tip = &tips[tips.len() - 1];
            if is_current {
                let mut stop = self.stop_of(&thread)?;
                stop.reduced.retain(|_| tips.len() == 1);
                return Ok(ThreadState::new(&thread, tip, &Notes::read(reader, thread.key, tip)?, stop));
            }
            let status = if tip.position.tasks.is_empty() { Status::Done } else { Status::Paused };
            Ok(ThreadState::new(&thread, tip, &Notes::carried(tip), RunEnd { status, ..RunEnd::default() }))
        })?;
        state.state.every_key = true;
        Ok(state)
    }

    pub(super) fn stop_of(&self, thread: &Thread) -> Result<RunEnd, Failure> {
        Ok(match &thread.stop {
            Some(stop) => stop.clone(),
            None if self.store()?.is_busy(thread) => RunEnd { status: Status::Running, ..RunEnd::default() },
            None => cut_short(),
        })
    }
}

/// The stop of a run that never wrote one.
pub(crate) fn cut_short() -> RunEnd {
    let error =
        FailureKind::Cancelled.because("the run was cut short before it could finish; resume the thread to go on");
    RunEnd { status: Status::Failed, error: Some(error), ..RunEnd::default() }
}

/// Folds the finished tasks of a stopped step. `reduced` stands in for their writes to custom reducers, which would
/// need a plugin. A run that was killed left none, and those writes are then left out.
pub(super) fn fold_siblings(tip: &Tip, notes: &Notes, reduced: &[Write]) -> Option<Folded> {
    let mut reduced = reduced.iter();
    let mut foldable = |write: &Write| match write.reducer {
        Reducer::Custom => reduced.next().cloned(),
        _ => Some(write.clone()),
    };
    let writers = notes.writers(tip);
    let writes: Vec<Vec<_>> = writers.iter().map(|it| it.writes.iter().filter_map(&mut foldable).collect()).collect();
    let writers: Vec<_> =
        writers.into_iter().zip(&writes).map(|(writer, writes)| Writer { node: writer.node, writes }).collect();
    fold(&tip.graph, &writers, None, |key| tip.state.get(key).cloned(), &|_, _, write| Ok(write.clone())).ok()
}

/// The state at `tip`, with the writes of finished siblings.
pub(super) fn with_siblings(tip: &Tip, notes: &Notes, reduced: &[Write]) -> State {
    let mut state = tip.state.clone();
    let cells = fold_siblings(tip, notes, reduced).into_iter().flat_map(|folded| folded.cells);
    cells.for_each(|(key, cell)| state.set(key, cell));
    state
}

impl ThreadState {
    pub(crate) fn new(thread: &Thread, tip: &Tip, notes: &Notes, stop: RunEnd) -> Self {
        let state = with_siblings(tip, notes, &stop.reduced);
        let unfinished =
            tip.position.tasks.iter().filter(|task| !notes.results.contains_key(&tip.address(task.hash()).task));
        Self {
            thread: thread.name.clone(),
            status: stop.status,
            checkpoint: thread.key.label(tip.head.unwrap_or_default()),
            state: Values { graph: tip.graph.clone(), state, every_key: false },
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

    fn cells(&self) -> impl Iterator<Item = (&Name, &Cell)> {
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
