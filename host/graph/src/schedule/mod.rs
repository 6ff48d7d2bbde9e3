//! The scheduler: a pure state machine that says which tasks may start, and closes steps.
//!
//! Its owner takes tasks from [`Scheduler::start_next`], runs them, reports each with [`Scheduler::finish`] or
//! [`Scheduler::stall`], and calls [`Scheduler::close`] once the current step is complete.
//!
//! Every step is planned and folded by `close`, under either schedule. All that `eager` adds is to start
//! tasks that the plan is already certain to hold, which `close` then adopts. That is why the two agree.

mod eager;
mod evaluator;
mod position;
mod step;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

pub use evaluator::RouteEvaluator;
pub use position::{PlannedTask, StepPlan, TaskHash, TaskId, TaskResult, mix};
use step::{Status, Step, Task};

use crate::state::{Cell, EvalError, Reducers, State, Writer, fold};
use crate::{Failure, Graph, Json, Name, NodeId, Pause, Schedule};

pub struct Scheduler {
    graph: Arc<Graph>,
    /// As the current step began.
    state: State,
    step_index: u64,
    waiting: Vec<Name>,
    /// The current step, and then what is known so far of the ones after it.
    steps: VecDeque<Step>,
    /// Results from before a resume, which their tasks take instead of running.
    kept: HashMap<TaskId, TaskResult>,
    /// The first turn that `max_steps` rules out.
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

/// A closed step.
pub struct ClosedStep {
    /// In fold order, each with the writes that replay it.
    pub tasks: Vec<(Name, TaskResult)>,
    pub next: StepPlan,
}

/// Why a step cannot close. The `tasks` named have lost their results.
#[derive(Debug)]
pub struct StepRefused {
    pub tasks: Vec<TaskId>,
    pub failure: Failure,
}

impl Scheduler {
    /// Takes up a run at `position`, with leave to close `max_steps` more steps.
    pub fn new(
        graph: Arc<Graph>,
        state: State,
        position: &StepPlan,
        kept: HashMap<TaskId, TaskResult>,
        max_steps: u64,
    ) -> Result<Self, Failure> {
        let (step_index, steps) = (position.step_index, VecDeque::new());
        let horizon = step_index.saturating_add(max_steps);
        let mut scheduler =
            Self { graph, state, step_index, waiting: Vec::new(), steps, kept, horizon, at_breakpoint: false };
        let targets = scheduler.kept.values().flat_map(|finished| &finished.targets).map(|target| &target.node);
        for node in targets.chain(&position.waiting) {
            position::resolve(&scheduler.graph, node)?;
        }
        scheduler.open(position)?;
        Ok(scheduler)
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn step_index(&self) -> u64 {
        self.step_index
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

    pub fn is_past_max_steps(&self) -> bool {
        self.step_index >= self.horizon
    }

    /// Whether a breakpoint holds the current step. No task starts until [`Scheduler::pass_breakpoint`].
    pub fn is_at_breakpoint(&self) -> bool {
        self.at_breakpoint
    }

    pub fn pass_breakpoint(&mut self) {
        self.at_breakpoint = false;
        self.look_ahead();
    }

    /// The next task that may start: of the current step or, if `early`, of a later one.
    pub fn start_next(&mut self, early: bool) -> Option<ReadyTask> {
        if self.at_breakpoint || self.is_past_max_steps() {
            return None;
        }
        let steps = self.steps.iter_mut().zip(self.step_index..).take(if early { usize::MAX } else { 1 });
        steps.into_iter().find_map(|(step, step_index)| {
            let (hash, task) = step.start_next()?;
            Some(ReadyTask { id: TaskId { step_index, hash }, node: task.node, input: task.input.clone() })
        })
    }

    pub fn finish(&mut self, id: TaskId, finished: TaskResult) {
        let ahead = self.ahead(id.step_index);
        self.steps[ahead].settle(&self.graph, id.hash, Status::Finished(finished));
        self.look_ahead();
    }

    /// Notes that a task paused or failed. Its step cannot close until the run is resumed.
    pub fn stall(&mut self, id: TaskId) {
        let ahead = self.ahead(id.step_index);
        self.steps[ahead].settle(&self.graph, id.hash, Status::Stalled);
    }

    /// A key's value as step `step_index` begins.
    pub fn read(&mut self, step_index: u64, key: &str, reducers: &Reducers<'_>) -> Result<Option<Cell>, EvalError> {
        match self.ahead(step_index) {
            0 => Ok(self.state.get(key).cloned()),
            ahead => self.read_ahead(ahead, key, reducers),
        }
    }

    /// Folds the results that the current step has so far, and leaves the state as it is.
    ///
    /// Results that cannot stand together are taken from their tasks.
    pub fn fold_finished(&mut self, reducers: &Reducers<'_>) -> Result<crate::state::Folded, StepRefused> {
        let (slots, writers): (Vec<TaskHash>, Vec<Writer<'_>>) =
            self.steps[0].finished().map(|(hash, task, finished)| (hash, task.writer(&self.graph, finished))).unzip();
        let rejected = match fold(&self.graph, &writers, None, |key| self.state.get(key).cloned(), reducers) {
            Ok(folded) => return Ok(folded),
            Err(rejected) => rejected,
        };
        let failure = match rejected.writers.first() {
            Some(&first) => rejected.failure.at(writers[first].node),
            None => rejected.failure,
        };
        let tasks: Vec<_> =
            rejected.writers.iter().map(|&place| TaskId { step_index: self.step_index, hash: slots[place] }).collect();
        tasks.iter().for_each(|id| self.steps[0].revoke(id.hash));
        Err(StepRefused { tasks, failure })
    }

    /// Folds the current step, all of whose tasks have finished, and opens the next.
    pub fn close(&mut self, reducers: &Reducers<'_>) -> Result<ClosedStep, StepRefused> {
        let folded = self.fold_finished(reducers)?;
        let whole_step = |failure| StepRefused { tasks: Vec::new(), failure };
        let senders = self.steps[0].finished().map(|(hash, _, finished)| (hash, &finished.targets[..]));
        let next = StepPlan::plan(&self.graph, self.step_index + 1, &self.waiting, senders);
        let mut next = next.map_err(|failure| self.revoke_senders(failure))?;
        folded.cells.into_iter().for_each(|(key, cell)| self.state.set(key, cell));

        let step = self.steps.pop_front().unwrap_or_default();
        let mut tasks = Vec::with_capacity(step.tasks.len());
        for (task, writes) in step.tasks.into_values().zip(folded.writes) {
            let node = self.graph.node(task.node);
            next.pause |= node.pause == Some(Pause::After);
            if let Status::Finished(finished @ TaskResult { applied: false, .. }) = task.status {
                tasks.push((node.name.clone(), TaskResult { writes, ..finished }));
            }
        }
        self.open(&next).map_err(whole_step)?;
        Ok(ClosedStep { tasks, next })
    }

    fn revoke_senders(&mut self, failure: Failure) -> StepRefused {
        let senders =
            self.results().filter(|(_, it)| !it.applied && it.targets.iter().any(|target| target.input.is_some()));
        let tasks: Vec<_> = senders.map(|(hash, _)| TaskId { step_index: self.step_index, hash }).collect();
        tasks.iter().for_each(|id| self.steps[0].revoke(id.hash));
        StepRefused { tasks, failure }
    }

    /// The results that the current step has so far, in fold order.
    pub fn results(&self) -> impl Iterator<Item = (TaskHash, &TaskResult)> {
        self.steps[0].finished().map(|(hash, _, finished)| (hash, finished))
    }

    /// Makes `position` the current step, adopting the tasks that began early.
    fn open(&mut self, position: &StepPlan) -> Result<(), Failure> {
        let mut early = self.steps.pop_front().map(|step| step.tasks).unwrap_or_default();
        self.steps.push_front(Step::with_room(position.tasks.len()));
        (self.step_index, self.waiting, self.at_breakpoint) =
            (position.step_index, position.waiting.clone(), position.pause);
        for planned in &position.tasks {
            let (hash, node) = (planned.hash(), position::resolve(&self.graph, &planned.node)?);
            self.at_breakpoint |= self.graph.node(node).pause == Some(Pause::Before);
            let new = || Task::new(node, planned.sent.as_ref().map(|(_, input)| input.clone()), None);
            self.add(0, hash, early.swap_remove(&hash).unwrap_or_else(new));
        }
        debug_assert!(early.is_empty(), "a task started early that the plan does not hold");
        self.look_ahead();
        Ok(())
    }

    fn add(&mut self, ahead: usize, hash: TaskHash, mut task: Task) {
        if !self.kept.is_empty()
            && let Some(finished) = self.kept.remove(&TaskId { step_index: self.step_index + ahead as u64, hash })
        {
            task.status = Status::Finished(finished);
        }
        self.steps[ahead].add(&self.graph, hash, task);
    }

    fn ahead(&self, step_index: u64) -> usize {
        (step_index - self.step_index) as usize
    }

    fn look_ahead(&mut self) {
        if self.graph.schedule == Schedule::Eager && !self.at_breakpoint {
            self.start_what_is_certain();
        }
    }
}
