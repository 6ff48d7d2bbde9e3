//! The scheduler: a pure state machine that says which tasks may start, and closes steps.
//!
//! Its owner takes tasks from [`Machine::start_next`], runs them, reports each with [`Machine::finish`] or
//! [`Machine::stall`], and calls [`Machine::close`] once the current step is complete.
//!
//! Every step is planned and folded by `close`, under either schedule. All that `eager` adds is to start
//! tasks that the plan is already certain to hold, which `close` then adopts. That is why the two agree.

mod eager;
mod judge;
mod position;
mod step;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

pub use judge::Judge;
pub use position::{Finished, Planned, Position, Slot, TaskId, mix};
use step::{Status, Step, Task};

use crate::state::{Cell, Halt, Reducers, State, Writer, fold};
use crate::{Failure, Graph, Json, Name, NodeId, Pause, Schedule};

pub struct Machine {
    graph: Arc<Graph>,
    /// As the current step began.
    state: State,
    turn: u64,
    waiting: Vec<Name>,
    /// The current step, and then what is known so far of the ones after it.
    steps: VecDeque<Step>,
    /// Results from before a resume, which their tasks take instead of running.
    kept: HashMap<TaskId, Finished>,
    /// The first turn that `max_steps` rules out.
    horizon: u64,
    at_breakpoint: bool,
}

/// A task to run.
#[derive(Clone, Debug)]
pub struct Start {
    pub id: TaskId,
    pub node: NodeId,
    pub input: Option<Json>,
}

/// A closed step.
pub struct Closed {
    /// In fold order, each with the writes that replay it.
    pub tasks: Vec<(Name, Finished)>,
    pub next: Position,
}

/// Why a step cannot close. The `tasks` named have lost their results.
#[derive(Debug)]
pub struct Refused {
    pub tasks: Vec<TaskId>,
    pub failure: Failure,
}

impl Machine {
    /// Takes up a run at `position`, with leave to close `max_steps` more steps.
    pub fn new(
        graph: Arc<Graph>,
        state: State,
        position: &Position,
        kept: HashMap<TaskId, Finished>,
        max_steps: u64,
    ) -> Result<Self, Failure> {
        let (turn, steps) = (position.turn, VecDeque::new());
        let horizon = turn.saturating_add(max_steps);
        let mut machine = Self { graph, state, turn, waiting: Vec::new(), steps, kept, horizon, at_breakpoint: false };
        let targets = machine.kept.values().flat_map(|finished| &finished.targets).map(|target| &target.node);
        for node in targets.chain(&position.waiting) {
            position::resolve(&machine.graph, node)?;
        }
        machine.open(position)?;
        Ok(machine)
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn turn(&self) -> u64 {
        self.turn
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
        self.turn >= self.horizon
    }

    /// Whether a breakpoint holds the current step. No task starts until [`Machine::pass_breakpoint`].
    pub fn is_at_breakpoint(&self) -> bool {
        self.at_breakpoint
    }

    pub fn pass_breakpoint(&mut self) {
        self.at_breakpoint = false;
        self.look_ahead();
    }

    /// The next task that may start: of the current step or, if `early`, of a later one.
    pub fn start_next(&mut self, early: bool) -> Option<Start> {
        if self.at_breakpoint || self.is_past_max_steps() {
            return None;
        }
        let steps = self.steps.iter_mut().zip(self.turn..).take(if early { usize::MAX } else { 1 });
        steps.into_iter().find_map(|(step, turn)| {
            let (slot, task) = step.start_next()?;
            Some(Start { id: TaskId { turn, slot }, node: task.node, input: task.input.clone() })
        })
    }

    pub fn finish(&mut self, id: TaskId, finished: Finished) {
        let ahead = self.ahead(id.turn);
        self.steps[ahead].settle(&self.graph, id.slot, Status::Finished(finished));
        self.look_ahead();
    }

    /// Notes that a task paused or failed. Its step cannot close until the run is resumed.
    pub fn stall(&mut self, id: TaskId) {
        let ahead = self.ahead(id.turn);
        self.steps[ahead].settle(&self.graph, id.slot, Status::Stalled);
    }

    /// A key's value as step `turn` begins.
    pub fn read(&mut self, turn: u64, key: &str, reducers: &Reducers<'_>) -> Result<Option<Cell>, Halt> {
        match self.ahead(turn) {
            0 => Ok(self.state.get(key).cloned()),
            ahead => self.read_ahead(ahead, key, reducers),
        }
    }

    /// Folds the results that the current step has so far, and leaves the state as it is.
    ///
    /// Results that cannot stand together are taken from their tasks.
    pub fn fold_finished(&mut self, reducers: &Reducers<'_>) -> Result<crate::state::Folded, Refused> {
        let (slots, writers): (Vec<Slot>, Vec<Writer<'_>>) =
            self.steps[0].finished().map(|(slot, task, finished)| (slot, task.writer(&self.graph, finished))).unzip();
        let rejected = match fold(&self.graph, &writers, None, |key| self.state.get(key).cloned(), reducers) {
            Ok(folded) => return Ok(folded),
            Err(rejected) => rejected,
        };
        let failure = match rejected.writers.first() {
            Some(&first) => rejected.failure.at(writers[first].node),
            None => rejected.failure,
        };
        let tasks: Vec<_> =
            rejected.writers.iter().map(|&place| TaskId { turn: self.turn, slot: slots[place] }).collect();
        tasks.iter().for_each(|id| self.steps[0].revoke(id.slot));
        Err(Refused { tasks, failure })
    }

    /// Folds the current step, all of whose tasks have finished, and opens the next.
    pub fn close(&mut self, reducers: &Reducers<'_>) -> Result<Closed, Refused> {
        let folded = self.fold_finished(reducers)?;
        let whole_step = |failure| Refused { tasks: Vec::new(), failure };
        let senders = self.steps[0].finished().map(|(slot, _, finished)| (slot, &finished.targets[..]));
        let next = Position::plan(&self.graph, self.turn + 1, &self.waiting, senders);
        let mut next = next.map_err(|failure| self.revoke_senders(failure))?;
        folded.cells.into_iter().for_each(|(key, cell)| self.state.set(key, cell));

        let step = self.steps.pop_front().unwrap_or_default();
        let mut tasks = Vec::with_capacity(step.tasks.len());
        for (task, writes) in step.tasks.into_values().zip(folded.writes) {
            let node = self.graph.node(task.node);
            next.pause |= node.pause == Some(Pause::After);
            if let Status::Finished(finished @ Finished { applied: false, .. }) = task.status {
                tasks.push((node.name.clone(), Finished { writes, ..finished }));
            }
        }
        self.open(&next).map_err(whole_step)?;
        Ok(Closed { tasks, next })
    }

    fn revoke_senders(&mut self, failure: Failure) -> Refused {
        let senders =
            self.results().filter(|(_, it)| !it.applied && it.targets.iter().any(|target| target.input.is_some()));
        let tasks: Vec<_> = senders.map(|(slot, _)| TaskId { turn: self.turn, slot }).collect();
        tasks.iter().for_each(|id| self.steps[0].revoke(id.slot));
        Refused { tasks, failure }
    }

    /// The results that the current step has so far, in fold order.
    pub fn results(&self) -> impl Iterator<Item = (Slot, &Finished)> {
        self.steps[0].finished().map(|(slot, _, finished)| (slot, finished))
    }

    /// Makes `position` the current step, adopting the tasks that began early.
    fn open(&mut self, position: &Position) -> Result<(), Failure> {
        let mut early = self.steps.pop_front().map(|step| step.tasks).unwrap_or_default();
        self.steps.push_front(Step::with_room(position.tasks.len()));
        (self.turn, self.waiting, self.at_breakpoint) = (position.turn, position.waiting.clone(), position.pause);
        for planned in &position.tasks {
            let (slot, node) = (planned.slot(), position::resolve(&self.graph, &planned.node)?);
            self.at_breakpoint |= self.graph.node(node).pause == Some(Pause::Before);
            let new = || Task::new(node, planned.sent.as_ref().map(|(_, input)| input.clone()), None);
            self.add(0, slot, early.swap_remove(&slot).unwrap_or_else(new));
        }
        debug_assert!(early.is_empty(), "a task started early that the plan does not hold");
        self.look_ahead();
        Ok(())
    }

    fn add(&mut self, ahead: usize, slot: Slot, mut task: Task) {
        if !self.kept.is_empty()
            && let Some(finished) = self.kept.remove(&TaskId { turn: self.turn + ahead as u64, slot })
        {
            task.status = Status::Finished(finished);
        }
        self.steps[ahead].add(&self.graph, slot, task);
    }

    fn ahead(&self, turn: u64) -> usize {
        (turn - self.turn) as usize
    }

    fn look_ahead(&mut self) {
        if self.graph.schedule == Schedule::Eager && !self.at_breakpoint {
            self.start_what_is_certain();
        }
    }
}
