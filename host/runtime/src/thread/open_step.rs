//! The step after a checkpoint, while some of its tasks have yet to finish.
//!
//! A checkpoint holds only closed steps. What the tasks of an open step have done is stored as task events, and
//! [`OpenStep`] is the one place that reads them back, checks them against the graph and discards those that no longer
//! hold. A resume, an edit, a subgraph task that is entered again and a run that moves to a reloaded graph all use it.
//!
//! Under the eager schedule there are also events of later steps, from tasks that began early.

use std::collections::{BTreeSet, HashMap, HashSet};

use osier_graph::schedule::{PlannedTask, Scheduler, TaskHash, TaskId, TaskResult};
use osier_graph::state::{Occasion, TaskDelta, Write, fold, setup};
use osier_graph::{Failure, FailureKind, Json, KeyScope};
use osier_store::{Cause, Op, Pin, Reader, ScopeId, ScopedTaskId, TaskEvent, TaskWrites, ThreadKey};

use super::{CheckpointHeader, LoadedCheckpoint, NewCheckpoint, ThreadDraft, new_message_id};

pub(crate) struct OpenStep {
    pub checkpoint: LoadedCheckpoint,
    /// Of the tasks that have finished, in this step or early in a later one.
    results: HashMap<TaskId, TaskResult>,
    records: TaskRecords,
    /// Whether a task began early under a graph that has changed since, so that it may have read the wrong state.
    has_outdated_early_work: bool,
    /// The ends of the long sleeps that its tasks have begun.
    pub wake_times: Vec<i64>,
}

/// What a run needs to know about the unfinished work of earlier runs.
#[derive(Default)]
pub(crate) struct TaskRecords {
    by_task: HashMap<TaskId, TaskRecord>,
    /// The indexes of the steps whose breakpoint a caller has been told of. A run goes past those.
    reported_breakpoints: HashSet<u64>,
}

/// What earlier runs stored of one task.
#[derive(Default)]
pub(crate) struct TaskRecord {
    /// Each item is a list of journal entries.
    pub journal: Vec<Json>,
    /// The code that it must finish on.
    pub pin: Option<Box<Pin>>,
    /// Whether it is a subgraph that may have checkpoints of its own.
    pub has_entered: bool,
}

/// An open step that is ready to run. The scheduler now owns its state, its plan and its results.
pub(crate) struct StartedStep {
    pub scheduler: Scheduler,
    pub header: CheckpointHeader,
    pub records: TaskRecords,
}

impl OpenStep {
    /// The step after `checkpoint`, with no work done but what the checkpoint itself carries.
    pub fn new(checkpoint: LoadedCheckpoint) -> Self {
        let mut step = Self {
            checkpoint,
            results: HashMap::new(),
            records: TaskRecords::default(),
            has_outdated_early_work: false,
            wake_times: Vec::new(),
        };
        step.add_carried_results();
        step
    }

    /// The step that `scheduler` is on, with the results that it has so far.
    pub fn of_scheduler(scheduler: &Scheduler, header: CheckpointHeader) -> Self {
        let mut step = Self::new(LoadedCheckpoint {
            graph: scheduler.graph().clone(),
            header,
            state: scheduler.state().clone(),
            plan: scheduler.plan().clone(),
        });
        for (hash, result) in scheduler.results() {
            step.results.insert(step.checkpoint.task_id(hash).task, result.clone());
        }
        step
    }

    /// The step after `checkpoint`, with all that its tasks have stored.
    pub fn load(reader: &Reader, thread: ThreadKey, checkpoint: LoadedCheckpoint) -> Result<Self, Failure> {
        let mut step = Self::new(checkpoint);
        let plan = &step.checkpoint.plan;
        if !plan.tasks.is_empty() || plan.pause {
            step.add_events(reader.task_events(thread, step.checkpoint.header.scope, plan.step_index)?);
        }
        Ok(step)
    }

    /// Loads a step only to look at it. Its journals, which may be large, are left out.
    pub fn load_without_journals(
        reader: &Reader,
        thread: ThreadKey,
        checkpoint: LoadedCheckpoint,
    ) -> Result<Self, Failure> {
        let mut step = Self::new(checkpoint);
        let plan = &step.checkpoint.plan;
        if !plan.tasks.is_empty() {
            step.add_events(reader.task_outcomes(thread, step.checkpoint.header.scope, plan.step_index)?);
        }
        Ok(step)
    }

    /// Loads a step in order to run it, on a graph that may have changed since it stopped.
    ///
    /// The events that `draft` is about to write count as stored, and whatever must change is added to it.
    pub fn reopen(
        reader: &Reader,
        thread: ThreadKey,
        checkpoint: LoadedCheckpoint,
        draft: &mut ThreadDraft<'_>,
    ) -> Result<Self, Failure> {
        let mut step = Self::load(reader, thread, checkpoint)?;
        step.add_events(draft.task_events(step.checkpoint.header.scope));
        if step.has_outdated_early_work {
            step.discard_early_work(reader, thread, draft)?;
        }
        step.fit_to_graph(draft)?;
        Ok(step)
    }

    pub fn add_events(&mut self, events: Vec<(TaskId, TaskEvent)>) {
        for (task, event) in events {
            match event {
                TaskEvent::Journal(_) | TaskEvent::Pinned(_) | TaskEvent::Entered => self.records.of(task).add(event),
                TaskEvent::Finished(result) => {
                    self.results.insert(task, result);
                }
                TaskEvent::Asleep(until) => self.wake_times.push(until),
                TaskEvent::BreakpointReported => {
                    self.records.reported_breakpoints.insert(task.step_index);
                }
                TaskEvent::BeganEarly(graph) => {
                    let is_still_early = task.step_index > self.checkpoint.plan.step_index;
                    self.has_outdated_early_work |= is_still_early && graph != self.checkpoint.graph.digest;
                }
                // A run needs none of these: a question and a child's reply are in journals too, and a stopped attempt
                // is for people.
                TaskEvent::Asked(_) | TaskEvent::TimedOut(_) | TaskEvent::Returned(_) | TaskEvent::Stopped(_) => {}
            }
        }
    }

    pub fn result(&self, task: &PlannedTask) -> Option<&TaskResult> {
        self.results.get(&self.checkpoint.task_id(task.hash()).task)
    }

    /// Whether any of its tasks has stored something.
    pub fn has_begun(&self) -> bool {
        !self.results.is_empty() || !self.records.by_task.is_empty()
    }

    /// Whether `task` is a subgraph that has begun and has not finished.
    pub fn is_inside(&self, task: &PlannedTask) -> bool {
        let record = self.records.by_task.get(&self.checkpoint.task_id(task.hash()).task);
        record.is_some_and(|record| record.has_entered) && self.result(task).is_none()
    }

    /// The step's finished tasks, in fold order.
    pub fn finished(&self) -> impl Iterator<Item = (&PlannedTask, &TaskResult)> {
        self.checkpoint.plan.tasks.iter().filter_map(|task| Some((task, self.result(task)?)))
    }

    pub fn take_record(&mut self, hash: TaskHash) -> TaskRecord {
        self.records.take(self.checkpoint.task_id(hash).task)
    }

    /// Discards what tasks did ahead of this step, since the state that they read is about to change.
    pub fn discard_early_work(
        &mut self,
        reader: &Reader,
        thread: ThreadKey,
        draft: &mut ThreadDraft<'_>,
    ) -> Result<(), Failure> {
        let step_index = self.checkpoint.plan.step_index;
        self.results.retain(|task, _| task.step_index <= step_index);
        for (task, record) in &mut self.records.by_task {
            record.has_entered &= task.step_index <= step_index;
        }
        self.has_outdated_early_work = false;
        discard_early_work(reader, thread, self.checkpoint.header.scope, step_index, &mut draft.ops)
    }

    /// Folds the finished tasks into the state, so that an edit or a new input comes after what the caller saw.
    pub fn fold_finished(&mut self, draft: &mut ThreadDraft<'_>) -> Result<(), Failure> {
        if self.finished().all(|(_, result)| result.applied) {
            return Ok(());
        }
        let LoadedCheckpoint { graph, state, plan, header } = &self.checkpoint;
        // A step-scoped key holds the writes of one whole step, so those are carried until the step closes.
        let lasts = |write: &Write| graph.keys.get(&write.key).is_none_or(|key| key.scope != KeyScope::Step);
        let (folded_now, carried_on): (Vec<Vec<_>>, Vec<Vec<_>>) =
            self.finished().map(|(_, result)| result.writes.iter().cloned().partition(lasts)).unzip();
        let writers: Vec<_> = self
            .finished()
            .zip(&folded_now)
            .map(|((task, _), writes)| TaskDelta { node: &task.node, writes })
            .collect();
        let folded = match fold(graph, &writers, None, |key| state.get(key).cloned(), draft.reducers) {
            Ok(folded) => folded,
            // The caller was never shown writes that conflict. They stay unfolded, and a resume reports them.
            Err(rejected) if rejected.failure.kind == FailureKind::Conflict => return Ok(()),
            Err(rejected) => {
                let why = rejected.failure;
                let problem = format!("the thread does not fit the graph: for a task that had finished, {why}");
                return Err(FailureKind::Graph.because(problem));
            }
        };
        let mut new = NewCheckpoint::new(Cause::Partial, plan.clone());
        for (((task, result), writes), carried_on) in self.finished().zip(folded.writes).zip(carried_on) {
            if !result.applied {
                new.writes.push(TaskWrites::new(task.node.clone(), TaskResult { writes, ..result.clone() }));
            }
            let targets = result.targets.clone();
            let carried = TaskResult { applied: true, writes: carried_on, targets, ..TaskResult::default() };
            new.carried.push((task.hash(), carried));
        }
        draft.ops.push(Op::DropResults { scope: header.scope, step_index: plan.step_index, task: None });
        for (key, cell) in folded.cells {
            self.checkpoint.state.set(key, cell);
        }
        draft.append(&mut self.checkpoint, new);
        self.add_carried_results();
        Ok(())
    }

    /// Carries the state over to the graph as it is now, if that has other keys or reducers.
    pub fn fit_to_graph(&mut self, draft: &mut ThreadDraft<'_>) -> Result<(), Failure> {
        let graph = &self.checkpoint.graph;
        let needs_setup = !setup(graph, &self.checkpoint.state, Occasion::SameRun, &mut new_message_id)?.is_empty();
        // A result that was written for a key's old name or reducer must be folded before the key changes.
        let is_outdated = |write: &Write| graph.keys.get(&write.key).is_none_or(|key| key.reducer != write.reducer);
        let has_outdated_result = self.finished().flat_map(|(_, result)| &result.writes).any(is_outdated);
        if has_outdated_result {
            self.fold_finished(draft)?;
        }
        if has_outdated_result || needs_setup {
            let setup = draft.set_up(&mut self.checkpoint, Occasion::SameRun)?;
            let new = NewCheckpoint { setup, ..NewCheckpoint::before_same_step(Cause::Update, &self.checkpoint) };
            draft.append(&mut self.checkpoint, new);
        }
        Ok(())
    }

    /// Hands the step to a scheduler that may close `max_steps` steps. Fails if the graph lacks a node that it needs.
    pub fn start(self, max_steps: u64) -> Result<StartedStep, Failure> {
        let LoadedCheckpoint { graph, header, state, plan } = self.checkpoint;
        let scheduler = Scheduler::new(graph, state, plan, self.results, max_steps)?;
        Ok(StartedStep { scheduler, header, records: self.records })
    }

    fn add_carried_results(&mut self) {
        for (hash, result) in &self.checkpoint.header.carried {
            self.results.insert(self.checkpoint.task_id(*hash).task, result.clone());
        }
    }
}

impl TaskRecord {
    pub fn load(reader: &Reader, thread: ThreadKey, task: ScopedTaskId) -> Result<Self, Failure> {
        let mut record = Self::default();
        for (_, event) in reader.events_of_task(thread, task)? {
            record.add(event);
        }
        Ok(record)
    }

    fn add(&mut self, event: TaskEvent) {
        match event {
            TaskEvent::Journal(entries) => self.journal.push(entries),
            TaskEvent::Pinned(pin) => self.pin = pin,
            TaskEvent::Entered => self.has_entered = true,
            _ => {}
        }
    }
}

impl TaskRecords {
    pub fn take(&mut self, task: TaskId) -> TaskRecord {
        // Most runs have no records, and then a task need not pay for hashing its id.
        if self.by_task.is_empty() {
            return TaskRecord::default();
        }
        self.by_task.remove(&task).unwrap_or_default()
    }

    pub fn insert(&mut self, task: TaskId, record: TaskRecord) {
        self.by_task.insert(task, record);
    }

    /// Drops what no task of a closed step took, such as the record of a child whose reply was replayed.
    pub fn forget_step(&mut self, step_index: u64) {
        if !self.by_task.is_empty() {
            self.by_task.retain(|task, _| task.step_index != step_index);
        }
    }

    pub fn is_breakpoint_reported(&self, step_index: u64) -> bool {
        self.reported_breakpoints.contains(&step_index)
    }

    fn of(&mut self, task: TaskId) -> &mut TaskRecord {
        self.by_task.entry(task).or_default()
    }
}

/// Adds the ops that discard the results and subgraph checkpoints of tasks after step `step_index`, in `scope` and in
/// the subgraphs that are under way in that step. Journals stay, so running the tasks again repeats no call.
pub(crate) fn discard_early_work(
    reader: &Reader,
    thread: ThreadKey,
    scope: ScopeId,
    step_index: u64,
    ops: &mut Vec<Op>,
) -> Result<(), Failure> {
    let mut early_steps = BTreeSet::new();
    for (task, event) in reader.task_events(thread, scope, step_index)? {
        let is_early = task.step_index > step_index;
        let task = ScopedTaskId { scope, task };
        match event {
            TaskEvent::Finished(_) if is_early => {
                early_steps.insert(task.task.step_index);
            }
            TaskEvent::Entered => match current_step_of_subgraph(reader, thread, task)? {
                Some(inner_step) if !is_early => {
                    discard_early_work(reader, thread, task.inner_scope(), inner_step, ops)?
                }
                _ => discard_subgraph(reader, thread, task, ops)?,
            },
            _ => {}
        }
    }
    ops.extend(early_steps.into_iter().map(|step_index| Op::DropResults { scope, step_index, task: None }));
    Ok(())
}

/// Adds the ops that make a subgraph task start again, on the current code. Its tasks' journals stay.
pub(crate) fn discard_subgraph(
    reader: &Reader,
    thread: ThreadKey,
    subgraph: ScopedTaskId,
    ops: &mut Vec<Op>,
) -> Result<(), Failure> {
    let scope = subgraph.inner_scope();
    for (task, event) in reader.task_events(thread, scope, 0)? {
        let task = ScopedTaskId { scope, task };
        match event {
            TaskEvent::Entered => discard_subgraph(reader, thread, task, ops)?,
            TaskEvent::Pinned(Some(_)) => ops.push(Op::TaskEvent(task, TaskEvent::Pinned(None))),
            _ => {}
        }
    }
    ops.push(Op::DropScope(scope));
    Ok(())
}

/// The index of the step that a subgraph task is on, if it has a checkpoint.
fn current_step_of_subgraph(reader: &Reader, thread: ThreadKey, task: ScopedTaskId) -> Result<Option<u64>, Failure> {
    let Some(head) = reader.latest(thread, task.inner_scope(), None)? else { return Ok(None) };
    Ok(reader.checkpoint(thread, head)?.map(|checkpoint| checkpoint.next.step_index))
}
