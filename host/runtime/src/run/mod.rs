//! One run: from taking a thread's lease to giving it back.
//!
//! A [`Frame`] is one graph in motion: the top graph, or one subgraph task. Its [`Driver`] takes tasks from the
//! scheduler and writes a checkpoint after each step. A `task` runs either a plugin, which sees the run through its
//! `host`, or a `subgraph`, which gets a frame and a driver of its own. A plugin may call another node, which runs as
//! a `child` task. All of them share one [`RunContext`].

mod activity;
mod answering;
mod budget;
mod cache;
mod call;
mod child;
mod code;
mod context;
mod driver;
mod dry_run;
mod frame;
mod host;
mod questions;
mod reload;
mod reply;
mod router;
mod sharing;
mod sleep;
mod stored_journal;
mod subgraph;
mod task;
mod telemetry;
mod trace;

use std::pin::pin;
use std::sync::Arc;

use activity::{Activity, earliest};
pub(crate) use answering::LiveQuestions;
pub(crate) use call::call;
use context::RunContext;
use driver::Driver;
pub use dry_run::Replayed;
pub(crate) use dry_run::dry_run;
use frame::Frame;
use osier_graph::state::check_stored;
use osier_graph::{Failure, FailureKind};
use osier_store::{
    BudgetUsed, Op, PartialReply, PendingQuestion, RunEnd, RunSleep, ScopedTaskId, Status, TaskEvent, Thread,
};
pub(crate) use questions::Unanswered;
pub(crate) use router::choose_after_edit;
pub(crate) use sharing::LARGE_BYTES;
use tracing::Instrument;

use crate::ThreadState;
use crate::request::Control;
use crate::thread::{OpenStep, Threads, deadline_timer_op};

/// A request that has been checked against its thread. Nothing has been written yet.
pub(crate) struct PreparedRun {
    pub threads: Threads,
    pub plan: RunPlan,
    pub control: Control,
}

/// What a run writes first, and where it then starts.
pub(crate) struct RunPlan {
    /// As it was read.
    pub thread: Thread,
    pub ops: Vec<Op>,
    /// The thread's open step once `ops` are written.
    pub step: OpenStep,
    /// What the run had used before it paused.
    pub budget_used: BudgetUsed,
    pub unanswered: Unanswered,
    /// Set if the run had parked.
    pub sleep: Option<RunSleep>,
    pub failed_attempts: Vec<(ScopedTaskId, u32)>,
}

/// Why a task has no result, or a step cannot close. With nothing in it, the tasks were only told to stop.
#[derive(Default)]
struct StopReason {
    failure: Option<Failure>,
    questions: Vec<PendingQuestion>,
    breakpoints: Vec<ScopedTaskId>,
    partial_replies: Vec<PartialReply>,
    /// When the first of the tasks that were released from a sleep is due.
    wakes_at: Option<i64>,
}

/// Takes the thread's lease, runs steps until the graph is done or stops, and commits how it ended.
pub(crate) async fn execute(prepared: PreparedRun) -> Result<ThreadState, Failure> {
    let tenant = prepared.threads.plugins.tenant(prepared.plan.thread.user.clone());
    osier_sandbox::cpu::share(&tenant, run_to_end(prepared)).await
}

async fn run_to_end(prepared: PreparedRun) -> Result<ThreadState, Failure> {
    let PreparedRun { threads, plan, control } = prepared;
    check_schemas(&plan)?;
    let RunPlan { thread, ops, step, budget_used, unanswered, sleep, failed_attempts } = plan;
    let graph = step.checkpoint.graph.clone();
    let started = step.start(graph.max_steps.saturating_sub(budget_used.steps))?;

    let mut run = RunContext::new(threads.store.get()?, &thread, threads.plugins.clone(), &started, budget_used)?;
    run.events = control.events;
    run.tenant.user.clone_from(&thread.user);
    run.lease.set_user(run.tenant.user.clone());
    run.options = control.options;
    run.activity = Activity::releasing(run.options.may_park);
    let mut steps_before_sleep = 0;
    if let Some(sleep) = sleep {
        steps_before_sleep = sleep.steps;
        run.options.max_steps = run.options.max_steps.map(|steps| steps.saturating_sub(sleep.steps));
        run.sleepers.extend(sleep.tasks);
    }
    for (task, failures) in failed_attempts {
        run.sleepers.keep_failures(task, failures);
    }
    let run = Arc::new(run);
    run.lease.write(run.options.begin(&thread).into_iter().chain(ops));
    run.questions.take_over(&run.lease, unanswered);
    if let Some(answerer) = control.answerer {
        *answerer.0.lock() = Some(LiveQuestions(Arc::downgrade(&run)));
    }

    let span = telemetry::run_span(&run);
    let mut driver = Driver::top(run.clone(), threads.version.clone(), started, &control.cancel, budget_used.steps);
    let outcome = run.attending(pin!(driver.run(&mut |_| {}).instrument(span.clone()))).await;
    run.questions.set_closed(true);

    let mut end = RunEnd { schemas: graph.schemas, ..RunEnd::default() };
    let mut last_ops = Vec::new();
    if let Err(reason) = outcome {
        let is_cancelled = reason.is_empty() || control.cancel.is_cancelled();
        end.error = reason.failure.or_else(|| is_cancelled.then(cancelled));
        end.pending = reason.questions;
        end.pending.retain(|question| !run.questions.is_settled(question));
        end.partial = reason.partial_replies;
        end.reduced = driver.frame().custom_reducer_writes();
        if let Some(failure) = &end.error {
            telemetry::mark_failed(&span, failure);
            end.status = Status::Failed;
        } else if let Some(wakes_at) = reason.wakes_at.filter(|_| run.options.may_park) {
            end.status = Status::Running;
            end.wiring = Some(driver.frame().wiring());
            let steps = steps_before_sleep + driver.steps_taken() - budget_used.steps;
            let wakes_at = if Box::pin(run.has_missed_answers()).await { 0 } else { wakes_at };
            end.sleep = Some(run.park(wakes_at, &end, steps));
        } else {
            end.status = Status::Paused;
            end.failed_attempts = run.sleepers.failed_attempts();
            end.wiring = Some(driver.frame().wiring());
            // Stored in the same commit as the pause that reports them, so that a crash never skips a breakpoint.
            last_ops.extend(reason.breakpoints.into_iter().map(|id| Op::TaskEvent(id, TaskEvent::BreakpointReported)));
        }
    }
    end.spent =
        BudgetUsed { steps: driver.steps_taken(), tasks: run.tasks.used(), model_calls: run.model_calls.used() };
    let step = driver.into_open_step();
    last_ops.extend(run.questions.end_op().filter(|_| end.sleep.is_none()));
    last_ops.extend(deadline_timer_op(&thread, &end));
    last_ops.extend(run.options.end(&thread, step.checkpoint.header.id, &end));
    if let Some(recorder) = run.options.recorder.as_ref().filter(|_| end.sleep.is_none()) {
        last_ops.extend(
            recorder.keep_values(&|| ThreadState::new(&thread.name, thread.key, &step, end.clone()).state.output()),
        );
    }
    let released = run.lease.release(last_ops, Some(end.clone())).await;
    released.inspect_err(|failure| telemetry::mark_failed(&span, failure))?;

    let mut state = ThreadState::new(&thread.name, thread.key, &step, end);
    state.state = state.state.output();
    threads.heads.insert(thread.key, step.checkpoint);
    Ok(state)
}

/// Checks the state against the graph's schemas, unless the last run did and this one stays on its branch.
fn check_schemas(plan: &RunPlan) -> Result<(), Failure> {
    let checkpoint = &plan.step.checkpoint;
    let Some(schemas) = checkpoint.graph.schemas else { return Ok(()) };
    let first_written = plan.ops.iter().find_map(|op| match op {
        Op::Checkpoint(checkpoint) => Some(checkpoint),
        _ => None,
    });
    let stays_on_branch = first_written.is_none_or(|first| first.parent == Some(plan.thread.head));
    let was_checked = plan.thread.end.as_ref().is_some_and(|end| end.schemas == Some(schemas));
    if stays_on_branch && was_checked {
        return Ok(());
    }
    check_stored(&checkpoint.graph, &checkpoint.state)
}

impl StopReason {
    fn question(question: PendingQuestion) -> Self {
        Self { questions: vec![question], ..Self::default() }
    }

    fn is_empty(&self) -> bool {
        self.failure.is_none() && !self.is_pause() && self.wakes_at.is_none()
    }

    fn is_pause(&self) -> bool {
        !self.questions.is_empty() || !self.breakpoints.is_empty()
    }

    /// Adds the reason of a later task. The first failure is the one that is reported.
    fn merge(&mut self, later: Self) {
        self.failure = self.failure.take().or(later.failure);
        self.questions.extend(later.questions);
        self.partial_replies.extend(later.partial_replies);
        self.breakpoints.extend(later.breakpoints);
        self.wakes_at = earliest(self.wakes_at, later.wakes_at);
    }
}

impl From<Failure> for StopReason {
    fn from(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

/// Whether the run can no longer write its thread. That is not a node's doing, so `retry` and `on_error` do not apply.
fn has_lost_store(failure: &Failure) -> bool {
    matches!(failure.kind, FailureKind::Store | FailureKind::Busy)
}

fn cancelled() -> Failure {
    FailureKind::Cancelled.because("the run was cancelled; resume the thread to go on")
}
