//! The scheduler: a pure state machine that says which tasks may start, and closes steps.
//!
//! Its owner takes tasks from [`Scheduler::start_next`], runs them, reports each with [`Scheduler::finish`] or
//! [`Scheduler::stall`], and calls [`Scheduler::close`] once the current step is complete.
//!
//! Every step is planned and folded by `close`, under either schedule. `eager` only starts a later step's task early
//! once that step is certain to have it, and `close` then adopts the task. That is why the two schedules agree.

mod eager;
mod evaluator;
mod handoffs;
mod plan;
mod step;
mod waits;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

pub use evaluator::RouteEvaluator;
pub use plan::{PlannedTask, StepPlan, TaskHash, TaskId, TaskResult, mix};
use step::{ScheduledStep, ScheduledTask, TaskProgress};

use crate::route::PARENT;
use crate::state::{Cell, EvalError, Folded, Reducers, State, TaskDelta, Write, clear_step_keys, fold};
use crate::{Failure, Graph, Json, Name, NodeId, Pause, Schedule};

pub struct Scheduler {
    graph: Arc<Graph>,
    /// As the current step began.
    state: State,
    /// Of the current step.
    plan: StepPlan,
    /// The current step, and then what is known so far of the ones after it.
    steps: VecDeque<ScheduledStep>,
    /// Results from before a resume, which their tasks take instead of running.
    kept: HashMap<TaskId, TaskResult>,
    /// The first step index that `max_steps` rules out.
    horizon: u64,
    at_breakpoint: bool,
}

/// A task to run.
#[derive(Clone, Debug)]
pub struct ReadyTask {
    pub id: TaskId,
    pub node: NodeId,
    pub input: Option<Json>,
}

/// Why a step cannot close. The `tasks` named have lost their results.
#[derive(Debug)]
pub struct StepRefused {
    pub tasks: Vec<TaskId>,
    pub failure: Failure,
}

impl Scheduler {
    /// Takes up a run at the step `plan`, and may close `max_steps` steps. `kept` has the results of earlier runs.
    pub fn new(
        graph: Arc<Graph>,
        state: State,
        plan: StepPlan,
        kept: HashMap<TaskId, TaskResult>,
        max_steps: u64,
    ) -> Result<Self, Failure> {
        let targets = kept.values().flat_map(|result| &result.targets).map(|target| &target.node);
        for node in targets.filter(|node| ***node != *PARENT).chain(&plan.waiting) {
            plan::resolve(&graph, node)?;
        }
        let horizon = plan.step_index.saturating_add(max_steps);
        let mut scheduler = Self { graph, state, plan, steps: VecDeque::new(), kept, horizon, at_breakpoint: false };
        scheduler.open_planned_step()?;
        Ok(scheduler)
    }

    pub fn graph(&self) -> &Arc<Graph> {
        &self.graph
    }

    /// The state as the current step began.
    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn plan(&self) -> &StepPlan {
        &self.plan
    }

    pub fn step_index(&self) -> u64 {
        self.plan.step_index
    }

    /// How many tasks the current step has. With none, the run is over.
    pub fn width(&self) -> usize {
        self.steps[0].tasks.len()
    }

    /// How many of the current step's tasks have no result.
    pub fn unfinished(&self) -> usize {
        self.steps[0].unfinished.values().sum()
    }

    /// Whether every task of the current step has finished, paused or failed.
    pub fn is_settled(&self) -> bool {
        self.steps[0].unsettled == 0
    }

    /// The first step index that `max_steps` rules out.
    pub fn horizon(&self) -> u64 {
        self.horizon
    }

    pub fn is_past_max_steps(&self) -> bool {
        self.plan.step_index >= self.horizon
    }

    /// Whether a breakpoint holds the current step. No task starts until [`Scheduler::pass_breakpoint`].
    pub fn is_at_breakpoint(&self) -> bool {
        self.at_breakpoint
    }

    /// Puts a breakpoint on the current step, none of whose tasks has started.
    pub fn set_breakpoint(&mut self) {
        self.plan.pause = true;
        self.at_breakpoint = true;
    }

    pub fn pass_breakpoint(&mut self) {
        self.at_breakpoint = false;
        self.look_ahead();
    }

    /// The next task that may start: of the current step or, if `allow_early`, of a later one.
    pub fn start_next(&mut self, allow_early: bool) -> Option<ReadyTask> {
        if self.at_breakpoint || self.is_past_max_steps() {
            return None;
        }
        let step_count = if allow_early { self.steps.len() } else { 1 };
        for (step, step_index) in self.steps.iter_mut().zip(self.plan.step_index..).take(step_count) {
            if let Some((hash, task)) = step.start_next() {
                return Some(ReadyTask { id: TaskId { step_index, hash }, node: task.node, input: task.input.clone() });
            }
        }
        None
    }

    pub fn finish(&mut self, id: TaskId, result: TaskResult) {
        let ahead = self.steps_ahead(id.step_index);
        self.steps[ahead].settle(&self.graph, id.hash, TaskProgress::Finished(result));
        self.note_competing_handoff(ahead, id.hash);
        self.look_ahead();
    }

    /// Records that a task paused or failed. Its step cannot close until it is restarted, or the run is resumed.
    pub fn stall(&mut self, id: TaskId) {
        let ahead = self.steps_ahead(id.step_index);
        self.steps[ahead].settle(&self.graph, id.hash, TaskProgress::Stalled);
    }

    /// Lets a task that has stalled start again, as when its question has been answered.
    pub fn restart(&mut self, id: TaskId) {
        let ahead = self.steps_ahead(id.step_index);
        self.steps[ahead].restart(id.hash);
    }

    /// A key's value as step `step_index` begins.
    pub fn read(&mut self, step_index: u64, key: &str, reducers: &Reducers<'_>) -> Result<Option<Cell>, EvalError> {
        match self.steps_ahead(step_index) {
            0 => Ok(self.state.get(key).cloned()),
            ahead => self.read_ahead(ahead, key, reducers),
        }
    }

    /// The results that the current step has so far, in fold order.
    pub fn results(&self) -> impl Iterator<Item = (TaskHash, &TaskResult)> {
        self.steps[0].finished().map(|(hash, _, result)| (hash, result))
    }

    /// Folds the results that the current step has so far, and leaves the state as it is.
    ///
    /// If some cannot be folded together, their tasks lose them and are marked as stalled.
    pub fn fold_finished(&mut self, reducers: &Reducers<'_>) -> Result<Folded, StepRefused> {
        let (hashes, writers): (Vec<TaskHash>, Vec<TaskDelta<'_>>) =
            self.steps[0].finished().map(|(hash, task, result)| (hash, task.writer(&self.graph, result))).unzip();
        let rejected = match fold(&self.graph, &writers, None, |key| self.state.get(key).cloned(), reducers) {
            Ok(folded) => return Ok(folded),
            Err(rejected) => rejected,
        };
        let failure = match rejected.writers.first() {
            Some(&first) => rejected.failure.at(writers[first].node),
            None => rejected.failure,
        };
        Err(self.refuse(rejected.writers.iter().map(|&index| hashes[index]).collect(), failure))
    }

    /// Folds the current step, all of whose tasks have finished, and opens the next.
    ///
    /// Returns each task's node and result in fold order, with the writes in the form that replays them.
    pub fn close(&mut self, reducers: &Reducers<'_>) -> Result<Vec<(Name, TaskResult)>, StepRefused> {
        let folded = self.fold_finished(reducers)?;
        let senders = self.results().map(|(hash, result)| (hash, &result.targets[..]));
        let mut next = match StepPlan::plan(&self.graph, self.plan.step_index + 1, &self.plan, senders) {
            Ok(next) => next,
            Err(failure) => return Err(self.refuse(self.fan_out_senders(), failure)),
        };
        for (key, cell) in folded.cells {
            self.state.set(key, cell);
        }

        let step = self.steps.pop_front().unwrap_or_default();
        let mut results = Vec::with_capacity(step.tasks.len());
        for (task, writes) in step.tasks.into_values().zip(folded.writes) {
            let node = self.graph.node(task.node);
            next.pause |= node.pauses(Pause::After);
            if let TaskProgress::Finished(result) = task.progress
                && (!result.applied || !writes.is_empty())
            {
                results.push((node.name.clone(), TaskResult { writes, ..result }));
            }
        }
        self.plan = next;
        self.open_planned_step().map_err(|failure| StepRefused { tasks: Vec::new(), failure })?;
        Ok(results)
    }

    /// Unsets the step-scoped keys that the step which has just closed did not write, and returns those changes.
    pub fn clear_step_keys<'a>(&mut self, written: impl Iterator<Item = &'a Write>) -> Vec<Write> {
        clear_step_keys(&self.graph, &mut self.state, written)
    }

    /// The finished tasks that send fan-out tasks. Planning fails only when those are too many together.
    fn fan_out_senders(&self) -> Vec<TaskHash> {
        let sends = |result: &TaskResult| !result.applied && result.targets.iter().any(|target| target.input.is_some());
        self.results().filter(|(_, result)| sends(result)).map(|(hash, _)| hash).collect()
    }

    fn refuse(&mut self, hashes: Vec<TaskHash>, failure: Failure) -> StepRefused {
        let mut tasks = Vec::new();
        for hash in hashes {
            self.steps[0].discard_result(hash);
            tasks.push(TaskId { step_index: self.plan.step_index, hash });
        }
        StepRefused { tasks, failure }
    }

    /// Makes the step that `plan` describes the current one, adopting the tasks that began early.
    fn open_planned_step(&mut self) -> Result<(), Failure> {
        let mut early = self.steps.pop_front().map(|step| step.tasks).unwrap_or_default();
        self.steps.push_front(ScheduledStep::with_capacity(self.plan.tasks.len()));
        self.at_breakpoint = self.plan.pause;
        for index in 0..self.plan.tasks.len() {
            let planned = &self.plan.tasks[index];
            let hash = planned.hash();
            let node = plan::resolve(&self.graph, &planned.node)?;
            self.at_breakpoint |= self.graph.node(node).pauses(Pause::Before);
            let task = match early.swap_remove(&hash) {
                Some(task) => task,
                None => ScheduledTask::new(node, planned.sent.as_ref().map(|(_, input)| input.clone()), None),
            };
            self.add(0, hash, task);
        }
        debug_assert!(early.is_empty(), "a task started early that the plan does not hold");
        self.look_ahead();
        Ok(())
    }

    /// Adds a task to the step `ahead` of the current one. If an earlier run finished it, it takes that result.
    fn add(&mut self, ahead: usize, hash: TaskHash, mut task: ScheduledTask) {
        if !self.kept.is_empty()
            && let Some(result) = self.kept.remove(&TaskId { step_index: self.plan.step_index + ahead as u64, hash })
        {
            task.progress = TaskProgress::Finished(result);
        }
        let is_finished = matches!(task.progress, TaskProgress::Finished(_));
        self.steps[ahead].add(&self.graph, hash, task);
        if is_finished {
            self.note_competing_handoff(ahead, hash);
        }
    }

    fn steps_ahead(&self, step_index: u64) -> usize {
        (step_index - self.plan.step_index) as usize
    }

    fn look_ahead(&mut self) {
        if self.graph.schedule == Schedule::Eager && !self.at_breakpoint {
            self.add_certain_tasks();
        }
    }
}
