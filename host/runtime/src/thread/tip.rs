//! A graph's state and position at one checkpoint, and how it moves on to the next.

use std::sync::Arc;

use indexmap::IndexMap;
use osier_graph::schedule::{StepPlan, TaskHash, TaskId, TaskResult};
use osier_graph::state::{Cell, State, Write, check_stored};
use osier_graph::{Body, Digest, Failure, FailureKind, Graph, Json, Node};
use osier_store::{
    Cause, Checkpoint, CheckpointId, Lineage, Op, Reader, ScopeId, ScopedTaskId, SubgraphOrigin, TaskWrites, Thread,
    ThreadKey, now_ms,
};
use parking_lot::Mutex;

/// A snapshot is taken when rebuilding the state would read this many times its size. Each is thus paid for by
/// three times its bytes in deltas, which keeps the store linear, and a state that only grows never needs one.
const REPLAY_FACTOR: usize = 4;
/// What may be read besides: some 50 small steps, so that a fork or a look at any checkpoint replays no more.
const REPLAY_ALLOWANCE: usize = 16 << 10;

#[derive(Clone)]
pub(crate) struct Tip {
    pub graph: Arc<Graph>,
    /// `None` before the first checkpoint.
    pub head: Option<CheckpointId>,
    pub parent: Option<CheckpointId>,
    pub cause: Cause,
    pub time: i64,
    pub step: u64,
    pub scope: ScopeId,
    pub within: Option<SubgraphOrigin>,
    pub state: State,
    pub context: Json,
    pub position: StepPlan,
    pub carried: Vec<(TaskHash, TaskResult)>,
    /// How many bytes it takes to rebuild `state` from the store.
    pub replay: usize,
}

/// What a new checkpoint says of itself.
pub(crate) struct Entry {
    pub cause: Cause,
    pub context: Option<Json>,
    pub setup: Vec<Write>,
    pub writes: Vec<TaskWrites>,
    pub next: StepPlan,
    pub carried: Vec<(TaskHash, TaskResult)>,
}

impl Entry {
    pub fn new(cause: Cause, next: StepPlan) -> Self {
        Self { cause, context: None, setup: Vec::new(), writes: Vec::new(), next, carried: Vec::new() }
    }
}

impl Tip {
    pub fn empty(graph: Arc<Graph>, state: State, within: Option<SubgraphOrigin>) -> Self {
        let scope = within.as_ref().map_or(ScopeId(0), |within| within.task.inner_scope());
        let (context, position, carried) = (Json::empty_object(), StepPlan::default(), Vec::new());
        let (head, parent, cause) = (None, None, Cause::Input);
        Self {
            graph,
            head,
            parent,
            cause,
            time: 0,
            step: 0,
            scope,
            within,
            state,
            context,
            position,
            carried,
            replay: 0,
        }
    }

    /// Replays stored checkpoints on an empty tip.
    pub fn replay(mut self, reader: &Reader, thread: ThreadKey, lineage: Lineage) -> Result<Self, Failure> {
        let mut snapshot = lineage.snapshot;
        for checkpoint in lineage.checkpoints {
            let damaged = |why| reader.damaged(&format!("checkpoint {}: {why}", thread.label(checkpoint.id)));
            match snapshot.take() {
                Some(snapshot) => {
                    snapshot.state.iter().try_for_each(|write| self.state.apply(write)).map_err(damaged)?;
                    (self.context, self.replay) = (snapshot.context, self.state.bytes());
                }
                None => checkpoint.all_writes().try_for_each(|write| self.state.apply(write)).map_err(damaged)?,
            }
            self.move_to(&checkpoint);
        }
        Ok(self)
    }

    /// Makes the checkpoint after this one, at which the state is `state`.
    pub fn advance(&mut self, id: CheckpointId, entry: Entry, state: &State) -> impl Iterator<Item = Op> + use<> {
        let Entry { cause, context, setup, writes, next, carried } = entry;
        let (parent, step) = (self.head, if self.head.is_some() { self.step + 1 } else { 0 });
        let (scope, within, time) = (self.scope, self.within.clone(), now_ms());
        let checkpoint =
            Checkpoint { id, parent, scope, step, cause, time, context, setup, writes, next, carried, within };
        self.move_to(&checkpoint);
        // A subgraph's deltas are all read anyway, to be handed to its parent.
        let is_due = self.within.is_none() && self.replay > REPLAY_FACTOR * state.bytes() + REPLAY_ALLOWANCE;
        let snapshot = is_due.then(|| {
            self.replay = state.bytes();
            Op::Snapshot { at: id, state: state.clone(), context: self.context.clone() }
        });
        [Op::Checkpoint(checkpoint)].into_iter().chain(snapshot)
    }

    fn move_to(&mut self, checkpoint: &Checkpoint) {
        (self.head, self.step, self.scope) = (Some(checkpoint.id), checkpoint.step, checkpoint.scope);
        (self.parent, self.cause, self.time) = (checkpoint.parent, checkpoint.cause, checkpoint.time);
        self.within.clone_from(&checkpoint.within);
        self.position.clone_from(&checkpoint.next);
        self.carried.clone_from(&checkpoint.carried);
        self.replay += checkpoint.weight();
        if let Some(context) = &checkpoint.context {
            self.context = context.clone();
        }
    }

    /// Checks the state against the graph's schemas, unless the last run did and `ops` stay on its branch.
    pub fn check_schemas(&self, thread: &Thread, ops: &[Op]) -> Result<Option<Digest>, Failure> {
        let parent = ops.iter().find_map(|op| if let Op::Checkpoint(first) = op { Some(first.parent) } else { None });
        let passed = thread.stop.as_ref().filter(|_| parent.is_none_or(|parent| parent == Some(thread.head)));
        if self.graph.schemas.is_some() && self.graph.schemas != passed.and_then(|stop| stop.schemas) {
            check_stored(&self.graph, &self.state)?;
        }
        Ok(self.graph.schemas)
    }

    /// Where the notes of a task of the next step are filed.
    pub fn address(&self, hash: TaskHash) -> ScopedTaskId {
        ScopedTaskId { scope: self.scope, task: TaskId { step_index: self.position.step_index, hash } }
    }
}

/// What a subgraph takes from its parent's state. It is not stored again, so entering one costs the same whatever its size.
pub(crate) fn inherit<E>(
    parent: &Graph,
    node: &Node,
    read: impl Fn(&str) -> Result<Option<Cell>, E>,
) -> Result<State, E> {
    let mut state = State::default();
    for key in parent.key_names(&node.reads) {
        if let Some(cell) = read(key)? {
            state.set(key.clone(), cell);
        }
    }
    Ok(state)
}

/// The tip at checkpoint `id`, after those of the graphs around it if it is a subgraph's.
pub(crate) fn locate(
    reader: &Reader,
    root: &Arc<Graph>,
    thread: ThreadKey,
    id: CheckpointId,
) -> Result<Vec<Tip>, Failure> {
    let lineage = reader.lineage(thread, id)?;
    let Some(within) = lineage.checkpoints.last().and_then(|checkpoint| checkpoint.within.clone()) else {
        return Ok(vec![Tip::empty(root.clone(), State::default(), None).replay(reader, thread, lineage)?]);
    };
    let unusable =
        |why: &str| FailureKind::Input.because(format!("checkpoint {} is inside a subgraph {why}", thread.label(id)));
    // A subgraph's head goes on from its parent's latest state. Its earlier checkpoints stay as they were.
    let ScopedTaskId { scope, task } = within.task;
    let is_head = reader.latest(thread, within.task.inner_scope(), None)? == Some(id);
    let outer = if is_head {
        reader.latest(thread, scope, Some(task.step_index))?
    } else {
        reader.step_start(thread, scope, task.step_index, id)?
    };
    let mut tips = locate(reader, root, thread, outer.ok_or_else(|| unusable("whose own step is not stored"))?)?;
    let outer = &tips[tips.len() - 1];
    let node = within.path.last().and_then(|name| outer.graph.successor_of(name)).map(|id| outer.graph.node(id));
    let Some((node, Body::Subgraph(child))) = node.map(|node| (node, &node.body)) else {
        return Err(unusable("that the graph no longer has"));
    };
    let inherited = inherit(&outer.graph, node, |key| Ok::<_, Failure>(outer.state.get(key).cloned()))?;
    let tip = Tip::empty(child.clone(), inherited, Some(within)).replay(reader, thread, lineage)?;
    tips.push(Tip { context: outer.context.clone(), ..tip });
    Ok(tips)
}

/// The heads of recently run threads, so that a turn costs its delta and not a rebuild of the state.
#[derive(Default)]
pub(crate) struct Tips(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    tips: IndexMap<ThreadKey, Tip>,
    bytes: usize,
}

impl Tips {
    const MAX_THREADS: usize = 1_024;
    const MAX_BYTES: usize = 256 << 20;

    pub fn head(&self, reader: &Reader, root: &Arc<Graph>, thread: &Thread) -> Result<Tip, Failure> {
        // A checkpoint's state never changes, so a tip is good for as long as it is the head.
        if let Some(tip) = self.0.lock().tips.get(&thread.key).filter(|tip| tip.head == Some(thread.head)) {
            return Ok(Tip { graph: root.clone(), ..tip.clone() });
        }
        Ok(locate(reader, root, thread.key, thread.head)?.swap_remove(0))
    }

    /// Keeps a tip whose checkpoint is on disk.
    pub fn keep(&self, thread: ThreadKey, tip: Tip) {
        let recent = &mut *self.0.lock();
        recent.bytes -= recent.tips.swap_remove(&thread).map_or(0, |old| old.state.bytes());
        while !recent.tips.is_empty() && (recent.tips.len() >= Self::MAX_THREADS || recent.bytes > Self::MAX_BYTES) {
            let evicted = recent.tips.swap_remove_index(rand::random_range(..recent.tips.len()));
            recent.bytes -= evicted.map_or(0, |(_, tip)| tip.state.bytes());
        }
        recent.bytes += tip.state.bytes();
        recent.tips.insert(thread, tip);
    }
}
