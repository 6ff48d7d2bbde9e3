//! A thread at one checkpoint, with its state.

use std::collections::HashMap;

use osier_graph::state::{Folded, Reducer, TaskDelta, Write, fold};
use osier_graph::{Failure, Name};
use osier_store::{
    Cause, CheckpointId, PartialReply, PendingQuestion, Reader, RunEnd, ScopeId, Status, SubgraphOrigin, Thread,
    ThreadKey, now_ms,
};
use serde::Serialize;

use super::summary::run_end;
use super::tasks::tasks_of;
use super::{Interrupt, TaskKey, TaskState, Values};
use crate::thread::{LoadedCheckpoint, OpenStep, Threads, load_subgraph, subgraph_node};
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
    /// When the earliest long sleep of its run ends, in milliseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wakes_at: Option<i64>,
    /// The checkpoint before this one.
    #[serde(skip)]
    pub parent: Option<String>,
    /// `None` at a thread's origin: the empty state before its first input, from which a run can also start.
    #[serde(skip)]
    pub step: Option<u64>,
    #[serde(skip)]
    pub cause: Cause,
    /// Milliseconds since 1970.
    #[serde(skip)]
    pub time: i64,
    /// The id of the queued run that wrote the checkpoint, if one did.
    #[serde(skip)]
    pub run: Option<Name>,
    /// The subgraph tasks that lead here, outermost first.
    #[serde(skip)]
    pub within: Vec<(Name, TaskKey)>,
    /// Every task of the next step, finished or not.
    #[serde(skip)]
    pub tasks: Vec<TaskState>,
}

/// Loads one thread's states from one snapshot of the store.
pub(super) struct StateReader<'a> {
    pub threads: &'a Threads,
    pub reader: &'a Reader,
    pub thread: &'a Thread,
    /// Whether to load [`TaskState::subgraph`].
    pub with_subgraphs: bool,
}

impl Runtime {
    /// Where a thread stands now. Its state has every key, not only the graph's `output`.
    pub fn state(&self, thread: &str) -> Result<ThreadState, Error> {
        Ok(thread_state(&self.threads_view(), thread, None, false)?)
    }

    /// Where a thread stood at one of its checkpoints.
    pub fn state_at(&self, thread: &str, checkpoint: &str) -> Result<ThreadState, Error> {
        Ok(thread_state(&self.threads_view(), thread, Some(checkpoint), false)?)
    }

    /// As [`Runtime::state`] or [`Runtime::state_at`], with the state of each subgraph that is under way.
    pub fn state_with_subgraphs(&self, thread: &str, checkpoint: Option<&str>) -> Result<ThreadState, Error> {
        Ok(thread_state(&self.threads_view(), thread, checkpoint, true)?)
    }

    /// The latest checkpoint of the subgraph that `task` runs, if it has any and the subgraph nodes `path` lead to it.
    pub fn subgraph_checkpoint(&self, thread: &str, path: &[&str], task: TaskKey) -> Result<Option<String>, Error> {
        let scope = ScopeId(task.0);
        Ok(self.threads_view().read(thread, |reader, thread| {
            let Some(id) = reader.latest(thread.key, scope, None)? else { return Ok(None) };
            let within = reader.checkpoint(thread.key, id)?.and_then(|checkpoint| checkpoint.within);
            let is_at_path =
                within.is_some_and(|within| within.path.iter().map(|node| &**node).eq(path.iter().copied()));
            Ok(is_at_path.then(|| thread.key.label(id)))
        })?)
    }
}

pub(crate) fn thread_state(
    threads: &Threads,
    thread: &str,
    checkpoint: Option<&str>,
    with_subgraphs: bool,
) -> Result<ThreadState, Failure> {
    threads.read(thread, |reader, thread| {
        let states = StateReader { threads, reader, thread: &thread, with_subgraphs };
        if checkpoint.is_some_and(|label| is_origin(&thread, label)) {
            return Ok(states.origin());
        }
        let chain = threads.load(reader, &thread, checkpoint)?;
        if chain.is_current { states.current(&chain.checkpoints) } else { Ok(states.past(&chain.checkpoints)) }
    })
}

pub(crate) fn is_origin(thread: &Thread, label: &str) -> bool {
    thread.key.parse_label(label) == Some(CheckpointId::default())
}

/// Each `chain` has the checkpoints of the enclosing graphs, outermost first, and ends with the one that is wanted.
impl StateReader<'_> {
    pub fn origin(&self) -> ThreadState {
        let empty = LoadedCheckpoint::empty(self.threads.graph().clone());
        ThreadState { time: self.thread.created, ..self.past(&[empty]) }
    }

    /// A checkpoint that the thread has moved on from.
    pub fn past(&self, chain: &[LoadedCheckpoint]) -> ThreadState {
        let step = OpenStep::new(chain[chain.len() - 1].clone());
        let status = if step.checkpoint.plan.tasks.is_empty() { Status::Done } else { Status::Paused };
        self.state(chain, &step, RunEnd { status, ..RunEnd::default() })
    }

    /// A checkpoint at which the thread stands, with what the tasks after it have done.
    pub fn current(&self, chain: &[LoadedCheckpoint]) -> Result<ThreadState, Failure> {
        let key = self.thread.key;
        let step = OpenStep::load_without_journals(self.reader, key, chain[chain.len() - 1].clone())?;
        let mut end = run_end(self.threads.store.get()?, self.thread);
        // The reduced values are those of the top graph.
        if chain.len() > 1 {
            end.reduced.clear();
        }
        let subgraphs = self.with_subgraphs.then(|| SubgraphEnds::new(&end));
        let mut state = self.state(chain, &step, end);
        if let Some(ends) = subgraphs {
            self.add_subgraphs(&mut state, &step, &ends)?;
        }
        Ok(state)
    }

    fn add_subgraphs(&self, state: &mut ThreadState, step: &OpenStep, ends: &SubgraphEnds) -> Result<(), Failure> {
        let Self { reader, thread, .. } = *self;
        for (task, planned) in state.tasks.iter_mut().zip(&step.checkpoint.plan.tasks) {
            if task.is_finished || !step.is_inside(planned) {
                continue;
            }
            let id = step.checkpoint.task_id(planned.hash());
            let Some(head) = reader.latest(thread.key, id.inner_scope(), None)? else { continue };
            let mut within = state.within.clone();
            within.push((task.node.clone(), task.key));
            let path = within.iter().map(|(node, _)| node.clone()).collect();
            let is_called =
                subgraph_node(&step.checkpoint.graph, &task.node).is_some_and(|(node, _)| node.tool.is_some());
            let origin = SubgraphOrigin { task: id, path, is_called };
            let checkpoint = load_subgraph(reader, thread.key, &step.checkpoint, origin, head)?;
            let inner_step = OpenStep::load_without_journals(reader, thread.key, checkpoint)?;
            let end = ends.of(id.inner_scope());
            let mut subgraph = ThreadState { within, ..ThreadState::new(&thread.name, thread.key, &inner_step, end) };
            self.add_subgraphs(&mut subgraph, &inner_step, ends)?;
            task.set_subgraph(subgraph);
        }
        Ok(())
    }

    fn state(&self, chain: &[LoadedCheckpoint], step: &OpenStep, end: RunEnd) -> ThreadState {
        let within = chain.iter().filter_map(subgraph_task).collect();
        ThreadState { within, ..ThreadState::new(&self.thread.name, self.thread.key, step, end) }
    }
}

/// A run's end, split by scope so that each subgraph gets only its own questions.
struct SubgraphEnds {
    status: Status,
    error: Option<Failure>,
    questions: HashMap<ScopeId, Vec<PendingQuestion>>,
}

impl SubgraphEnds {
    fn new(end: &RunEnd) -> Self {
        let mut questions: HashMap<_, Vec<_>> = HashMap::new();
        for question in &end.pending {
            questions.entry(question.planned_task().scope).or_default().push(question.clone());
        }
        Self { status: end.status, error: end.error.clone(), questions }
    }

    fn of(&self, scope: ScopeId) -> RunEnd {
        let pending = self.questions.get(&scope).cloned().unwrap_or_default();
        RunEnd { status: self.status, error: self.error.clone(), pending, ..RunEnd::default() }
    }
}

/// The node and task that run the subgraph which this checkpoint is in.
fn subgraph_task(checkpoint: &LoadedCheckpoint) -> Option<(Name, TaskKey)> {
    let header = &checkpoint.header;
    Some((header.within.as_ref()?.path.last()?.clone(), header.scope.into()))
}

impl ThreadState {
    /// Has every key of the state. The caller sets `within` for a subgraph's step.
    pub(crate) fn new(name: &str, thread: ThreadKey, step: &OpenStep, end: RunEnd) -> Self {
        let LoadedCheckpoint { graph, header, state, .. } = &step.checkpoint;
        let mut state = state.clone();
        for (key, cell) in fold_siblings(step, &end.reduced).into_iter().flat_map(|folded| folded.cells) {
            state.set(key, cell);
        }
        let interrupts: Vec<_> = end.pending.iter().map(Interrupt::from).collect();
        let tasks = tasks_of(step, &end, &interrupts);
        let sleeps = step.wake_times.iter().copied().filter(|&time| end.status == Status::Running && time > now_ms());
        let follows_origin = header.id.is_some() && header.step == 0 && header.within.is_none();
        let parent = if follows_origin { Some(header.parent.unwrap_or_default()) } else { header.parent };
        Self {
            thread: name.to_owned(),
            status: end.status,
            checkpoint: thread.label(header.id.unwrap_or_default()),
            state: Values::new(graph.clone(), state),
            next: tasks.iter().filter(|task| !task.is_finished).map(|task| task.node.clone()).collect(),
            interrupts,
            error: end.error,
            partial: end.partial,
            wakes_at: end.sleep.map(|sleep| sleep.until).or(sleeps.min()),
            parent: parent.map(|id| thread.label(id)),
            step: header.id.map(|_| header.step),
            cause: header.cause,
            time: header.time,
            run: header.run.clone(),
            within: Vec::new(),
            tasks,
        }
    }
}

/// Folds the finished tasks of a stopped step, or gives `None` if their writes conflict.
///
/// `reduced` stands in for their writes to custom reducers, which would need a plugin. A run that was killed left
/// none, and those writes are then left out.
pub(super) fn fold_siblings(step: &OpenStep, reduced: &[Write]) -> Option<Folded> {
    let mut reduced = reduced.iter();
    let mut foldable = |write: &Write| match write.reducer {
        Reducer::Custom => reduced.next().cloned(),
        _ => Some(write.clone()),
    };
    let writes: Vec<Vec<_>> =
        step.finished().map(|(_, result)| result.writes.iter().filter_map(&mut foldable).collect()).collect();
    let writers: Vec<_> =
        step.finished().zip(&writes).map(|((task, _), writes)| TaskDelta { node: &task.node, writes }).collect();
    let LoadedCheckpoint { graph, state, .. } = &step.checkpoint;
    let folded = fold(graph, &writers, None, |key| state.get(key).cloned(), &|_, _, write| Ok(write.clone()));
    folded.inspect_err(|_| tracing::debug!("the finished tasks of a stopped step do not fold, and are not shown")).ok()
}
