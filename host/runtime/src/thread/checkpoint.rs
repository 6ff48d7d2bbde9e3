//! A checkpoint in memory, with its whole state, and how the next checkpoint is made from it.

use std::sync::Arc;

use osier_graph::schedule::{StepPlan, TaskHash, TaskId, TaskResult};
use osier_graph::state::{State, Write};
use osier_graph::{Failure, Graph, Json, Name};
use osier_store::{
    Cause, Checkpoint, CheckpointId, Op, Reader, ScopeId, ScopedTaskId, SubgraphOrigin, TaskWrites, ThreadKey, now_ms,
};

/// A snapshot is taken when rebuilding the state would read this many times its size. Each snapshot thus follows
/// three times its bytes in deltas, which keeps the store linear, and a state that only grows never needs one.
const REPLAY_FACTOR: usize = 4;
/// A small state may replay this much more, about 50 small steps, so that it is not snapshotted every few steps.
const REPLAY_ALLOWANCE: usize = 16 << 10;

/// A graph or subgraph at one checkpoint.
#[derive(Clone)]
pub(crate) struct LoadedCheckpoint {
    pub graph: Arc<Graph>,
    pub header: CheckpointHeader,
    pub state: State,
    /// The step that comes next.
    pub plan: StepPlan,
}

/// A checkpoint without its state and plan. A run keeps only this, since its scheduler owns those two.
#[derive(Clone)]
pub(crate) struct CheckpointHeader {
    /// `None` before the first checkpoint.
    pub id: Option<CheckpointId>,
    pub parent: Option<CheckpointId>,
    pub cause: Cause,
    /// Milliseconds since 1970.
    pub time: i64,
    /// The queued run that wrote it.
    pub run: Option<Name>,
    /// How many checkpoints lead to it. Unlike a step index, this counts inputs and edits, and goes on across runs.
    pub step: u64,
    pub scope: ScopeId,
    /// The task whose subgraph this is.
    pub within: Option<SubgraphOrigin>,
    pub context: Json,
    /// Tasks of the next step that have finished, and whose writes the state already includes.
    pub carried: Vec<(TaskHash, TaskResult)>,
    /// How many bytes it takes to rebuild the state from the store.
    replay_bytes: usize,
}

/// The parts of a checkpoint that do not follow from its parent.
pub(crate) struct NewCheckpoint {
    pub cause: Cause,
    /// Set if the context changes.
    pub context: Option<Json>,
    pub setup: Vec<Write>,
    pub writes: Vec<TaskWrites>,
    pub next: StepPlan,
    pub carried: Vec<(TaskHash, TaskResult)>,
}

impl NewCheckpoint {
    pub fn new(cause: Cause, next: StepPlan) -> Self {
        Self { cause, context: None, setup: Vec::new(), writes: Vec::new(), next, carried: Vec::new() }
    }

    /// A checkpoint after `parent` that leaves what runs next as it is.
    pub fn before_same_step(cause: Cause, parent: &LoadedCheckpoint) -> Self {
        Self { carried: parent.header.carried.clone(), ..Self::new(cause, parent.plan.clone()) }
    }
}

impl LoadedCheckpoint {
    /// A thread before its first checkpoint.
    pub fn empty(graph: Arc<Graph>) -> Self {
        let header = CheckpointHeader {
            id: None,
            parent: None,
            cause: Cause::Input,
            time: 0,
            run: None,
            step: 0,
            scope: ScopeId(0),
            within: None,
            context: Json::empty_object(),
            carried: Vec::new(),
            replay_bytes: 0,
        };
        Self { graph, header, state: State::default(), plan: StepPlan::default() }
    }

    /// A subgraph task before its first checkpoint, with the state that it takes from its parent.
    pub fn empty_subgraph(graph: Arc<Graph>, inherited: State, within: SubgraphOrigin) -> Self {
        let mut empty = Self::empty(graph);
        empty.state = inherited;
        empty.header.scope = within.task.inner_scope();
        empty.header.within = Some(within);
        empty
    }

    /// Rebuilds the stored checkpoint `id` on top of this empty one. `visit` sees each checkpoint that is replayed.
    pub fn replay(
        mut self,
        reader: &Reader,
        thread: ThreadKey,
        id: CheckpointId,
        mut visit: impl FnMut(&Checkpoint),
    ) -> Result<Self, Failure> {
        let mut lineage = reader.lineage(thread, id)?;
        let mut snapshot = lineage.snapshot.take();
        for checkpoint in lineage {
            let checkpoint = checkpoint?;
            match snapshot.take() {
                Some(snapshot) => {
                    self.apply_stored(reader, thread, checkpoint.id, &snapshot.state)?;
                    self.header.context = snapshot.context;
                    self.header.replay_bytes = self.state.bytes();
                }
                None => self.apply_stored(reader, thread, checkpoint.id, checkpoint.all_writes())?,
            }
            visit(&checkpoint);
            self.header.move_to(&checkpoint);
            self.plan = checkpoint.next;
        }
        Ok(self)
    }

    /// Moves on to `child`, a stored checkpoint whose parent this is.
    pub fn replay_child(&mut self, reader: &Reader, thread: ThreadKey, child: &Checkpoint) -> Result<(), Failure> {
        self.apply_stored(reader, thread, child.id, child.all_writes())?;
        self.header.move_to(child);
        self.plan = child.next.clone();
        Ok(())
    }

    /// The id under which the events of a task of the next step are stored.
    pub fn task_id(&self, hash: TaskHash) -> ScopedTaskId {
        ScopedTaskId { scope: self.header.scope, task: TaskId { step_index: self.plan.step_index, hash } }
    }

    fn apply_stored<'a>(
        &mut self,
        reader: &Reader,
        thread: ThreadKey,
        id: CheckpointId,
        writes: impl IntoIterator<Item = &'a Write>,
    ) -> Result<(), Failure> {
        for write in writes {
            self.state
                .apply(write)
                .map_err(|why| reader.damaged(&format!("checkpoint {}: {why}", thread.label(id))))?;
        }
        Ok(())
    }
}

impl CheckpointHeader {
    /// Moves on to a new checkpoint, at which the state is `state`, and returns the ops that store it.
    pub fn append(
        &mut self,
        id: CheckpointId,
        run: Option<&str>,
        new: NewCheckpoint,
        state: &State,
    ) -> impl Iterator<Item = Op> + use<> {
        let checkpoint = Checkpoint {
            id,
            parent: self.id,
            scope: self.scope,
            step: if self.id.is_some() { self.step + 1 } else { 0 },
            cause: new.cause,
            time: now_ms(),
            run: run.map(Name::from),
            context: new.context,
            setup: new.setup,
            writes: new.writes,
            next: new.next,
            carried: new.carried,
            within: self.within.clone(),
        };
        self.move_to(&checkpoint);
        // A subgraph takes no snapshots: all of its deltas are read anyway, to be handed to its parent.
        let mut snapshot = None;
        if self.within.is_none() && self.replay_bytes > REPLAY_FACTOR * state.bytes() + REPLAY_ALLOWANCE {
            self.replay_bytes = state.bytes();
            snapshot = Some(Op::Snapshot { at: id, state: state.clone(), context: self.context.clone() });
        }
        [Op::Checkpoint(checkpoint)].into_iter().chain(snapshot)
    }

    fn move_to(&mut self, checkpoint: &Checkpoint) {
        self.id = Some(checkpoint.id);
        self.parent = checkpoint.parent;
        self.cause = checkpoint.cause;
        self.time = checkpoint.time;
        self.run.clone_from(&checkpoint.run);
        self.step = checkpoint.step;
        self.scope = checkpoint.scope;
        self.within.clone_from(&checkpoint.within);
        self.carried.clone_from(&checkpoint.carried);
        self.replay_bytes += checkpoint.weight();
        if let Some(context) = &checkpoint.context {
            self.context = context.clone();
        }
    }
}
