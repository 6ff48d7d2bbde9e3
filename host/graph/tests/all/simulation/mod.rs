//! Drives the scheduler as the runtime does, with a seed in place of the clock.

mod random;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use osier_graph::route::Target;
use osier_graph::schedule::{ReadyTask, RouteEvaluator, Scheduler, StepPlan, TaskHash, TaskId, TaskResult, mix};
use osier_graph::state::{Author, EvalError, State, View, check_delta};
use osier_graph::{Failure, Graph, Json, Name, Node, ToolCall};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub use random::{random_graph, random_task};

use crate::support::{Thread, last_three, shown};

/// A task's delta, and the targets that it chose if it did.
pub type Returned = (Json, Option<Vec<Target>>);
/// What stands for the nodes' code.
pub type Code<'a> = dyn Fn(&Graph, &ReadyTask, &View<'_>) -> Result<Returned, EvalError> + 'a;

/// All that a user could see of a run.
#[derive(Debug, PartialEq)]
pub struct History {
    pub first: StepPlan,
    pub steps: Vec<Step>,
    /// The turns that a breakpoint held.
    pub pauses: Vec<u64>,
    pub end: End,
}

#[derive(Debug, PartialEq)]
pub struct Step {
    pub tasks: Vec<(Name, TaskResult)>,
    pub state: String,
    pub next: StepPlan,
}

#[derive(Debug, PartialEq)]
pub enum End {
    Done,
    OutOfSteps,
    /// A task failed. These are the writes of its finished siblings, or why those do not fold.
    Stalled(Result<String, Failure>),
    Refused(Failure),
}

/// How much of the scheduler a run exercised.
#[derive(Debug, Default)]
pub struct Tally {
    pub started: usize,
    pub started_early: usize,
    pub finished_early: usize,
    pub blocked: usize,
    pub longest_lead: u64,
}

/// Runs `graph` to its end. `order` decides when each task starts and finishes, and when the process is killed.
pub fn simulate(graph: &Arc<Graph>, code: &Code<'_>, order: u64, tally: &mut Tally) -> History {
    let (state, first) = begin(graph);
    let history = History { first: first.clone(), steps: Vec::new(), pauses: Vec::new(), end: End::Done };
    let scheduler = Scheduler::new(graph.clone(), state, first.clone(), HashMap::new(), graph.max_steps).unwrap();
    let (rng, running, kept) = (StdRng::seed_from_u64(order), Vec::new(), HashMap::new());
    let mut run = Run { graph, code, scheduler, rng, order, running, kept, history, tally };
    for _ in 0..1_000_000 {
        if let Some(end) = run.advance() {
            return History { end, ..run.history };
        }
    }
    panic!("the run hangs at turn {}, in order {order}, of\n{}", run.scheduler.step_index(), graph.text);
}

/// The state and position in which a run of `graph` with an empty input begins.
pub fn begin(graph: &Arc<Graph>) -> (State, StepPlan) {
    let (state, null) = (Thread::new(graph.clone()).state, Json::null());
    let evaluator = RouteEvaluator { graph, view: &state.view(), reducers: &last_three, context: &null, input: &null };
    let targets = evaluator.follow(&graph.start, &[]).unwrap_or_default();
    (state.clone(), StepPlan::plan(graph, 0, &StepPlan::default(), [(TaskHash::START, &targets[..])]).unwrap())
}

/// Runs a task as far as it gets, and judges what it returns.
pub fn attempt(
    graph: &Graph,
    scheduler: &mut Scheduler,
    code: &Code<'_>,
    task: &ReadyTask,
) -> Result<TaskResult, EvalError> {
    let (scheduler, node): (_, &Node) = (Mutex::new(scheduler), graph.node(task.node));
    let view = |key: &str| scheduler.lock().unwrap().read(task.id.step_index, key, &last_three);
    let (context, input) = (Json::null(), task.input.clone().unwrap_or_else(Json::null));
    let evaluator = RouteEvaluator { graph, view: &view, reducers: &last_three, context: &context, input: &input };
    let judged = code(graph, task, &view).and_then(|(delta, choices)| {
        let writes =
            check_delta(graph, Author::Task { node, seen: &[], earlier: None }, &delta, &view, &mut String::new)?;
        evaluator.accept(node, writes, choices)
    });
    if let Some(call) = node.tool.as_ref().and(input.to::<ToolCall>().ok()) {
        let id = format!("{:?}", task.id);
        return match judged {
            Ok(finished) => Ok(call.answer(node, Ok(&Json::null()), id, finished)),
            Err(EvalError::Failed(failure)) => Ok(call.answer(node, Err(&failure), id, TaskResult::default())),
            blocked => blocked,
        };
    }
    match judged {
        Err(EvalError::Failed(failure)) => evaluator.recover(node, &failure).ok_or(EvalError::Failed(failure)),
        other => other,
    }
}

struct Run<'a> {
    graph: &'a Arc<Graph>,
    code: &'a Code<'a>,
    scheduler: Scheduler,
    rng: StdRng,
    order: u64,
    running: Vec<Running>,
    /// The results that outlive the process.
    kept: HashMap<TaskId, TaskResult>,
    history: History,
    tally: &'a mut Tally,
}

struct Running {
    task: ReadyTask,
    blocked: bool,
}

impl Run<'_> {
    fn advance(&mut self) -> Option<End> {
        let step_index = self.scheduler.step_index();
        if self.scheduler.width() == 0 {
            assert!(self.running.is_empty(), "a task outlives the run of\n{}", self.graph.text);
            return Some(End::Done);
        }
        if self.scheduler.is_past_max_steps() {
            assert!(self.running.is_empty(), "a task began past `max_steps` in\n{}", self.graph.text);
            return Some(End::OutOfSteps);
        }
        if self.scheduler.is_at_breakpoint() {
            let held = self.running.is_empty() && self.scheduler.start_next(true).is_none();
            assert!(held, "a task began past a breakpoint in\n{}", self.graph.text);
            if self.history.pauses.last() != Some(&step_index) {
                self.history.pauses.push(step_index);
            }
            self.scheduler.pass_breakpoint();
        }
        match self.rng.random_range(0..200) {
            0 if self.order % 3 == 2 => self.kill_and_resume(),
            1..25 if self.scheduler.is_settled() => return self.close(),
            25..120 => self.start_one(),
            _ => self.finish_one(),
        }
        None
    }

    fn start_one(&mut self) {
        let Some(task) = self.scheduler.start_next(self.rng.random_bool(0.9)) else { return };
        assert!(!self.kept.contains_key(&task.id), "a finished task runs again in\n{}", self.graph.text);
        let lead = task.id.step_index - self.scheduler.step_index();
        self.tally.started += 1;
        self.tally.started_early += usize::from(lead > 0);
        self.tally.longest_lead = self.tally.longest_lead.max(lead);
        self.running.push(Running { task, blocked: false });
    }

    fn finish_one(&mut self) {
        let place = self.rng.random_range(0..self.running.len().max(1));
        let Some(Running { task, blocked: false }) = self.running.get(place) else { return };
        // A third of the nodes are slow, so that other branches get well ahead.
        let is_slow = mix(self.order, TaskHash::of(&self.graph.node(task.node).name).0).is_multiple_of(3);
        if is_slow && self.rng.random_bool(0.9) {
            return;
        }
        let (id, is_early) = (task.id, task.id.step_index > self.scheduler.step_index());
        match attempt(self.graph, &mut self.scheduler, self.code, task) {
            Err(EvalError::Blocked) => {
                assert!(is_early, "a task of the current step blocks in\n{}", self.graph.text);
                self.tally.blocked += 1;
                self.running[place].blocked = true;
                return;
            }
            Err(EvalError::Failed(_)) => self.scheduler.stall(id),
            Ok(finished) => {
                self.tally.finished_early += usize::from(is_early);
                self.kept.insert(id, finished.clone());
                self.scheduler.finish(id, finished);
            }
        }
        self.running.swap_remove(place);
        self.wake();
    }

    fn close(&mut self) -> Option<End> {
        if self.scheduler.unfinished() > 0 {
            let folded = self.scheduler.fold_finished(&last_three);
            let writes = folded.map(|folded| Json::of(&folded.writes).to_string());
            return Some(End::Stalled(writes.map_err(|refused| refused.failure)));
        }
        match self.scheduler.close(&last_three) {
            Ok(tasks) => {
                let state = shown(self.scheduler.state());
                self.history.steps.push(Step { tasks, state, next: self.scheduler.plan().clone() });
                self.wake();
                None
            }
            Err(refused) => Some(End::Refused(refused.failure)),
        }
    }

    fn wake(&mut self) {
        self.running.iter_mut().for_each(|running| running.blocked = false);
    }

    /// Starts again from what a store would hold.
    fn kill_and_resume(&mut self) {
        let position = self.history.steps.last().map_or(&self.history.first, |step| &step.next);
        let position: StepPlan = Json::of(position).to().unwrap();
        let kept = self.kept.iter().filter(|(id, _)| id.step_index >= position.step_index);
        let kept = kept.map(|(id, finished)| (*id, Json::of(finished).to().unwrap())).collect();
        let (state, steps_left) = (self.scheduler.state().clone(), self.graph.max_steps - position.step_index);
        self.scheduler = Scheduler::new(self.graph.clone(), state, position, kept, steps_left).unwrap();
        self.running.clear();
    }
}
