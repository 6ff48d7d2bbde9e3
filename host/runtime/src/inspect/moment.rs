//! A checkpoint with its state and the tasks that follow it.

use std::collections::HashMap;
use std::fmt;

use osier_graph::state::{State, delta_json};
use osier_graph::{Failure, FailureKind, Json, Name};
use osier_store::{Cause, Checkpoint, CheckpointId, Reader, RunEnd, ScopeId, ScopedTaskId, Thread, ThreadKey};

use super::state::{stop_of, with_siblings};
use super::{Interrupt, Values};
use crate::thread::{LoadedCheckpoint, OpenStep, Threads, load_chain};
use crate::{Error, Runtime};

/// Tells a task from every other of its thread, and stays the same when it is resumed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TaskKey(pub(crate) i64);

#[derive(Clone, Debug)]
pub struct StateSnapshot {
    pub checkpoint: String,
    pub parent: Option<String>,
    /// `None` at a thread's origin: the empty state before its first input, from which a run can also start.
    pub step: Option<u64>,
    pub cause: Cause,
    /// Milliseconds since 1970.
    pub time: i64,
    /// The subgraph tasks that lead here, outermost first.
    pub within: Vec<(Name, TaskKey)>,
    /// Every key, with the writes of finished siblings.
    pub state: Values,
    pub tasks: Vec<TaskState>,
}

#[derive(Clone, Debug)]
pub struct TaskState {
    pub key: TaskKey,
    pub node: Name,
    /// Its fan-out item.
    pub input: Option<Json>,
    /// Whether the moment's state already holds what it wrote.
    pub is_finished: bool,
    /// What it wrote, where that is known.
    pub delta: Option<Json>,
    pub error: Option<Failure>,
    /// Its own questions, and those of the tasks inside it.
    pub interrupts: Vec<Interrupt>,
    /// Where it stands, if it is a subgraph that has begun and has not finished.
    pub inner: Option<Box<StateSnapshot>>,
}

impl Runtime {
    /// A thread at a checkpoint or, with none, as it stands.
    pub fn moment(&self, thread: &str, checkpoint: Option<&str>) -> Result<StateSnapshot, Error> {
        let threads = self.threads_view();
        Ok(threads.read(thread, |reader, thread| {
            if checkpoint.is_some_and(|label| is_origin(&thread, label)) {
                return Ok(origin(&threads, &thread));
            }
            let chain = threads.load(reader, &thread, checkpoint)?;
            let within = chain.checkpoints.iter().filter_map(step_into).collect();
            if chain.is_current {
                current(&threads, reader, &thread, chain.innermost(), within, &stop_of(&threads, &thread)?)
            } else {
                Ok(past(thread.key, chain.innermost(), within))
            }
        })?)
    }

    /// The top graph's latest checkpoints before `before`, of every branch, newest first.
    pub fn moments(&self, thread: &str, before: Option<&str>, limit: u32) -> Result<Vec<StateSnapshot>, Error> {
        let threads = self.threads_view();
        Ok(threads.read(thread, |reader, thread| {
            let unknown = || FailureKind::Input.because(format!("thread `{}` has no such checkpoint", thread.name));
            let before = before.map(|label| thread.key.parse_label(label).ok_or_else(unknown)).transpose()?;
            let page = reader.page(thread.key, before.unwrap_or(CheckpointId(i64::MAX)), limit)?;
            let reaches_origin = page.len() < limit as usize && before != Some(CheckpointId::default());
            let mut moments = Vec::from_iter(reaches_origin.then(|| origin(&threads, &thread)));
            let mut known: HashMap<CheckpointId, (usize, LoadedCheckpoint)> = HashMap::new();
            for checkpoint in page.into_iter().rev() {
                let id = checkpoint.id;
                let loaded = match checkpoint.parent.and_then(|parent| known.get(&parent)) {
                    Some((place, parent)) => {
                        moments[*place].learn_deltas(&checkpoint);
                        let mut loaded = parent.clone();
                        loaded.replay_child(reader, thread.key, &checkpoint)?;
                        loaded
                    }
                    None => load_chain(reader, threads.graph(), thread.key, id)?.swap_remove(0),
                };
                moments.push(if id == thread.head {
                    current(&threads, reader, &thread, &loaded, Vec::new(), &stop_of(&threads, &thread)?)?
                } else {
                    past(thread.key, &loaded, Vec::new())
                });
                known.insert(id, (moments.len() - 1, loaded));
            }
            // The step after the page's latest checkpoint is closed by the one that the page comes before.
            if let Some(after) = before.map(|id| reader.checkpoint(thread.key, id)).transpose()?.flatten()
                && let Some((place, _)) = after.parent.and_then(|parent| known.get(&parent))
            {
                moments[*place].learn_deltas(&after);
            }
            moments.reverse();
            Ok(moments)
        })?)
    }
}

fn origin(threads: &Threads, thread: &Thread) -> StateSnapshot {
    let empty = LoadedCheckpoint::empty(threads.graph().clone());
    StateSnapshot { time: thread.created, ..past(thread.key, &empty, Vec::new()) }
}

fn past(thread: ThreadKey, loaded: &LoadedCheckpoint, within: Vec<(Name, TaskKey)>) -> StateSnapshot {
    StateSnapshot::of(thread, &OpenStep::new(loaded.clone()), loaded.state.clone(), within)
}

fn current(
    threads: &Threads,
    reader: &Reader,
    thread: &Thread,
    loaded: &LoadedCheckpoint,
    within: Vec<(Name, TaskKey)>,
    stop: &RunEnd,
) -> Result<StateSnapshot, Failure> {
    let step = OpenStep::load(reader, thread.key, loaded.clone())?;
    let state = with_siblings(&step, if within.is_empty() { &stop.reduced } else { &[] });
    let mut moment = StateSnapshot::of(thread.key, &step, state, within);
    let mut questions: HashMap<_, _> = stop.pending.iter().map(|pending| (pending.address, pending)).collect();
    for (task, planned) in moment.tasks.iter_mut().zip(&loaded.plan.tasks).filter(|(task, _)| !task.is_finished) {
        let address = loaded.task_id(planned.hash());
        task.interrupts.extend(questions.remove(&address).map(Interrupt::from));
        task.error = stop.error.clone().filter(|error| error.node.as_deref() == Some(&task.node));
        if step.is_inside(planned)
            && let Some(head) = reader.latest(thread.key, address.inner_scope(), None)?
        {
            let chain = load_chain(reader, threads.graph(), thread.key, head)?;
            let within = chain.iter().filter_map(step_into).collect();
            let inner = current(threads, reader, thread, &chain[chain.len() - 1], within, stop)?;
            task.interrupts.extend(inner.tasks.iter().flat_map(|task| task.interrupts.clone()));
            task.error = inner.tasks.iter().find_map(|task| task.error.clone()).or(task.error.take());
            task.inner = Some(Box::new(inner));
        }
    }
    Ok(moment)
}

pub(crate) fn is_origin(thread: &Thread, label: &str) -> bool {
    thread.key.parse_label(label) == Some(CheckpointId::default())
}

fn step_into(loaded: &LoadedCheckpoint) -> Option<(Name, TaskKey)> {
    Some((loaded.header.within.as_ref()?.path.last()?.clone(), loaded.header.scope.into()))
}

impl StateSnapshot {
    pub(crate) fn of(thread: ThreadKey, step: &OpenStep, state: State, within: Vec<(Name, TaskKey)>) -> Self {
        let tip = &step.checkpoint.header;
        let tasks = step.checkpoint.plan.tasks.iter().map(|planned| {
            let address = step.checkpoint.task_id(planned.hash());
            let delta = step.result(planned).map(|finished| delta_json(&finished.writes));
            TaskState {
                key: address.into(),
                node: planned.node.clone(),
                input: planned.sent.as_ref().map(|(_, input)| input.clone()),
                is_finished: delta.is_some(),
                delta,
                error: None,
                interrupts: Vec::new(),
                inner: None,
            }
        });
        let follows_origin = tip.id.is_some() && tip.step == 0 && within.is_empty();
        Self {
            checkpoint: thread.label(tip.id.unwrap_or_default()),
            parent: tip.parent.or(follows_origin.then(CheckpointId::default)).map(|id| thread.label(id)),
            step: tip.id.map(|_| tip.step),
            cause: tip.cause,
            time: tip.time,
            within,
            state: Values { graph: step.checkpoint.graph.clone(), state, every_key: true },
            tasks: tasks.collect(),
        }
    }

    /// Takes the tasks' deltas from the checkpoint that closed their step.
    fn learn_deltas(&mut self, after: &Checkpoint) {
        if after.cause == Cause::Step {
            for (task, written) in self.tasks.iter_mut().filter(|task| !task.is_finished).zip(&after.writes) {
                task.delta = Some(delta_json(&written.delta));
            }
        }
    }
}

impl Values {
    /// The graph or subgraph whose state this is.
    pub fn graph(&self) -> &osier_graph::Graph {
        &self.graph
    }

    /// The same, without the keys that the graph's `output` leaves out.
    #[must_use]
    pub fn output(&self) -> Self {
        Self { every_key: false, ..self.clone() }
    }
}

impl From<ScopedTaskId> for TaskKey {
    fn from(address: ScopedTaskId) -> Self {
        address.inner_scope().into()
    }
}

impl From<ScopeId> for TaskKey {
    fn from(scope: ScopeId) -> Self {
        Self(scope.0)
    }
}

impl fmt::Display for TaskKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
