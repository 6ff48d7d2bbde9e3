//! The checkpoints and task events that a call is about to write.

use osier_graph::route::{Edges, RouteInputs, Target};
use osier_graph::schedule::{StepPlan, TaskHash, TaskId, TaskResult};
use osier_graph::state::{EvalError, Occasion, Reducers, TaskDelta, Write, fold, setup};
use osier_graph::{Failure, FailureKind, Json};
use osier_store::{Cause, Checkpoint, CheckpointId, Op, ScopeId, SubgraphOrigin, TaskEvent, TaskWrites, Thread};

use super::{INPUT, LoadedCheckpoint, NewCheckpoint, new_message_id};

/// Each method changes a [`LoadedCheckpoint`] in memory, and collects the ops that would make the store agree.
pub(crate) struct ThreadDraft<'a> {
    pub ops: Vec<Op>,
    pub reducers: &'a Reducers<'a>,
    next_id: Box<dyn FnMut() -> CheckpointId + Send + 'a>,
    run: Option<&'a str>,
}

impl<'a> ThreadDraft<'a> {
    /// For a run, whose lease gives out checkpoint ids.
    pub fn new(reducers: &'a Reducers<'a>, next_id: impl FnMut() -> CheckpointId + Send + 'a) -> Self {
        Self { ops: Vec::new(), reducers, next_id: Box::new(next_id), run: None }
    }

    /// For a thread that is not yet leased.
    pub fn after(thread: &Thread, reducers: &'a Reducers<'a>) -> Self {
        let mut last = thread.last;
        Self::new(reducers, move || {
            last.0 += 1;
            last
        })
    }

    /// Marks its checkpoints as written by the queued run with this id.
    pub fn in_run(self, run: Option<&'a str>) -> Self {
        Self { run, ..self }
    }

    /// Adds a checkpoint after `current`, whose state already includes the new checkpoint's writes.
    pub fn append(&mut self, current: &mut LoadedCheckpoint, new: NewCheckpoint) {
        let id = (self.next_id)();
        if matches!(new.cause, Cause::Input | Cause::Fork) && current.header.within.is_none() {
            current.header.scope = ScopeId::beginning_at(id);
        }
        current.plan = new.next.clone();
        self.ops.extend(current.header.append(id, self.run, new, &current.state));
    }

    /// Applies the host's own writes (starting values, resets and renames) to the state, and returns them.
    pub fn set_up(&self, current: &mut LoadedCheckpoint, occasion: Occasion) -> Result<Vec<Write>, Failure> {
        let writes = setup(&current.graph, &current.state, occasion, &mut new_message_id)?;
        for write in &writes {
            current.state.apply(write).map_err(|why| FailureKind::Graph.because(why))?;
        }
        Ok(writes)
    }

    /// Folds a caller's checked `writes` into the state. History will name `node` as their author.
    pub fn write(&self, current: &mut LoadedCheckpoint, node: &str, writes: &[Write]) -> Result<TaskWrites, Failure> {
        Ok(self.write_together(current, &[TaskDelta { node, writes }])?.swap_remove(0))
    }

    /// As [`ThreadDraft::write`], for the writers of one step.
    pub fn write_together(
        &self,
        current: &mut LoadedCheckpoint,
        writers: &[TaskDelta<'_>],
    ) -> Result<Vec<TaskWrites>, Failure> {
        let folded = fold(&current.graph, writers, None, |key| current.state.get(key).cloned(), self.reducers);
        let folded = folded.map_err(|rejected| FailureKind::Input.because(rejected.failure))?;
        for (key, cell) in folded.cells {
            current.state.set(key, cell);
        }
        let results = folded.writes.into_iter().map(|writes| TaskResult { writes, ..TaskResult::default() });
        Ok(writers.iter().zip(results).map(|(writer, result)| TaskWrites::new(writer.node.into(), result)).collect())
    }

    /// Adds a scope's first checkpoint, which holds its input and the tasks that `start` leads to.
    ///
    /// `item` is the fan-out item of a subgraph's task, which its routes can read.
    pub fn begin(
        &mut self,
        current: &mut LoadedCheckpoint,
        setup: Vec<Write>,
        input: &[Write],
        context: &Json,
        item: &Json,
    ) -> Result<(), Failure> {
        let written = self.write(current, INPUT, input)?;
        let targets = self.follow(current, &current.graph.start, context, item)?;
        // A join waits only within its run. The other kinds of wait go on.
        let before = StepPlan { waiting: Vec::new(), ..std::mem::take(&mut current.plan) };
        let next = StepPlan::plan(&current.graph, 0, &before, [(TaskHash::START, &targets[..])])?;
        let mut new = NewCheckpoint { setup, writes: vec![written], ..NewCheckpoint::new(Cause::Input, next) };
        if current.header.within.is_none() && *context != current.header.context {
            new.context = Some(context.clone());
        }
        self.append(current, new);
        Ok(())
    }

    /// Where `edges` lead on the current state.
    pub fn follow(
        &self,
        current: &LoadedCheckpoint,
        edges: &Edges,
        context: &Json,
        input: &Json,
    ) -> Result<Vec<Target>, Failure> {
        let view = current.state.view();
        let inputs = RouteInputs { state: &view, context, input };
        edges.follow(&current.graph, &inputs).map_err(EvalError::into_failure)
    }

    /// Begins a new scope at each checkpoint of `chain`, so that the tasks after them find no journals and run anew.
    pub fn fork(&mut self, chain: &mut [LoadedCheckpoint]) {
        let mut outer: Option<&LoadedCheckpoint> = None;
        for current in chain {
            if let Some(outer) = outer
                && let Some(within) = current.header.within.take()
            {
                let task = outer.task_id(within.task.task.hash);
                self.ops.push(Op::TaskEvent(task, TaskEvent::Entered));
                current.header.scope = task.inner_scope();
                current.header.within = Some(SubgraphOrigin { task, ..within });
            }
            self.append(current, NewCheckpoint::before_same_step(Cause::Fork, current));
            // The caller chose to go on from here, so a breakpoint here must not stop the run.
            self.skip_breakpoint(current);
            outer = Some(current);
        }
    }

    /// Lets the next run go past a breakpoint on the step after `current`.
    pub fn skip_breakpoint(&mut self, current: &LoadedCheckpoint) {
        self.ops.push(Op::TaskEvent(current.task_id(TaskHash::START), TaskEvent::BreakpointReported));
    }

    /// The events that this draft adds to `scope`.
    pub fn task_events(&self, scope: ScopeId) -> Vec<(TaskId, TaskEvent)> {
        let mut events = Vec::new();
        for op in &self.ops {
            if let Op::TaskEvent(id, event) = op
                && id.scope == scope
            {
                events.push((id.task, event.clone()));
            }
        }
        events
    }

    /// The checkpoints that this draft adds, in order.
    pub fn checkpoints(&self) -> impl Iterator<Item = &Checkpoint> {
        self.ops.iter().filter_map(|op| match op {
            Op::Checkpoint(checkpoint) => Some(checkpoint),
            _ => None,
        })
    }
}
