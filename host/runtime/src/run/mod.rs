//! One run: from taking a thread's lease to giving it back.
//!
//! A [`Frame`] is one graph in motion, the top one or a subgraph task. Its `driver` takes tasks from the
//! scheduler and writes checkpoints; each `task` runs a plugin through its `host`, or a `subgraph` in a frame of its own.

mod budget;
mod cache;
mod call;
mod driver;
mod dry_run;
mod frame;
mod hand_over;
mod host;
mod pin;
mod reply;
mod subgraph;
mod task;
mod trace;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use budget::Allowance;
pub use dry_run::Replayed;
use frame::Frame;
use osier_graph::{Failure, FailureKind, Function, Json};
use osier_store::{
    BudgetUsed, Lease, Op, PartialReply, PendingQuestion, Receipt, RunEnd, ScopedTaskId, Status, Store, TaskEvent,
    Thread, ThreadKey,
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::Instrument;

use crate::request::Control;
use crate::thread::{Notes, Tip};
use crate::{Error, EventSender, RunOptions, Runtime, ThreadState};

/// A run that is ready to go.
pub(crate) struct Launch {
    pub thread: Thread,
    /// Where the thread stands once `ops` are written.
    pub tip: Tip,
    pub notes: Notes,
    pub ops: Vec<Op>,
    pub spent: BudgetUsed,
    /// Questions that stay as they are, without their tasks running.
    pub unanswered: Vec<PendingQuestion>,
    pub control: Control,
}

/// What every frame and task of a run shares.
struct Shared {
    store: Store,
    lease: Lease,
    thread: ThreadKey,
    context: Json,
    events: Option<EventSender>,
    terms: RunOptions,
    first_step_index: u64,
    unanswered: HashMap<ScopedTaskId, PendingQuestion>,
    tasks: Allowance,
    model_calls: Allowance,
    /// Wakes the tasks that wait for an earlier step.
    progress: Notify,
    /// For the latest result put in the cache, which a lookup sees only once it is on disk.
    cached: Mutex<Option<Receipt>>,
    /// Set once a reloaded graph has been found not to fit the run.
    stays: AtomicBool,
}

/// Why tasks have no result. With nothing in it, they were only told to stop.
#[derive(Default)]
struct Stall {
    failure: Option<Failure>,
    pending: Vec<PendingQuestion>,
    breakpoints: Vec<ScopedTaskId>,
    partial: Vec<PartialReply>,
}

impl Runtime {
    pub(crate) async fn launch(&self, launch: Launch) -> Result<ThreadState, Error> {
        let Launch { thread, mut tip, notes, ops, spent, unanswered, control } = launch;
        let (first_step_index, schemas) = (tip.position.step_index, tip.check_schemas(&thread, &ops)?);
        let (scheduler, notes) = frame::scheduler(&tip, notes, tip.graph.max_steps.saturating_sub(spent.steps))?;
        let run = Shared::new(self.store()?, &thread, &tip, control.events, spent, unanswered)?;
        let run = Arc::new(Shared { terms: control.terms, ..run });
        run.lease.write(run.terms.begin(&thread).into_iter().chain(ops));
        let id = run.terms.ticket.as_ref().map(|ticket| &ticket.id);
        let span = tracing::info_span!("run", graph = thread.graph, thread = thread.name, id);

        let mut frame = Frame::top(self.clone(), run.clone(), &tip, scheduler, &control.cancel);
        let mut outcome = driver::drive(&frame, &mut tip, notes, &mut |_| {}).instrument(span.clone()).await;
        // The driver stops early, between two steps, when the graph file has been reloaded.
        while outcome.is_ok() && !tip.position.tasks.is_empty() {
            run.lease.flush().await?;
            let steps_left =
                tip.graph.max_steps.saturating_sub(spent.steps + tip.position.step_index - first_step_index);
            let (runtime, (scheduler, notes)) = frame.runtime.hand_over(&run, &mut tip, steps_left)?;
            frame = Frame::top(runtime, run.clone(), &tip, scheduler, &control.cancel);
            outcome = driver::drive(&frame, &mut tip, notes, &mut |_| {}).instrument(span.clone()).await;
        }
        let mut stop = RunEnd { schemas, ..RunEnd::default() };
        let mut held = Vec::new();
        if let Err(stall) = outcome {
            stop.error =
                stall.failure.clone().or_else(|| (stall.is_empty() || control.cancel.is_cancelled()).then(cancelled));
            stop.status = if stop.error.is_some() { Status::Failed } else { Status::Paused };
            stop.reduced = frame.custom_writes();
            (stop.pending, stop.partial) = (stall.pending, stall.partial);
            let is_own = Arc::ptr_eq(&tip.graph, &frame.runtime.0.graph);
            let wiring = || if is_own { frame.runtime.wiring().clone() } else { Arc::new(tip.graph.wiring()) };
            stop.wiring = (stop.status == Status::Paused).then(wiring);
            // Noted only with the stop that reports them, so that a crash never skips a breakpoint.
            let reported = stall.breakpoints.into_iter().filter(|_| stop.status == Status::Paused);
            held.extend(reported.map(|address| Op::TaskEvent(address, TaskEvent::Held)));
        }
        let steps = spent.steps + tip.position.step_index - first_step_index;
        stop.spent = BudgetUsed { steps, tasks: run.tasks.used(), model_calls: run.model_calls.used() };
        let notes = frame.results(&tip);
        held.extend(run.terms.end(&thread, tip.head, &stop));
        run.lease.release(held, Some(stop.clone())).await?;

        let state = ThreadState::new(&thread, &tip, &notes, stop);
        self.0.tips.keep(thread.key, tip);
        Ok(state)
    }

    pub(crate) fn reducers(&self) -> impl Fn(&Function, Option<&Json>, &Json) -> Result<Json, Failure> + Sync {
        |function, current, write| self.0.plugins.reduce(function, current, write)
    }
}

impl Shared {
    fn new(
        store: &Store,
        thread: &Thread,
        tip: &Tip,
        events: Option<EventSender>,
        spent: BudgetUsed,
        unanswered: Vec<PendingQuestion>,
    ) -> Result<Self, Failure> {
        let budget = tip.graph.budget;
        Ok(Self {
            lease: store.lease(thread)?,
            store: store.clone(),
            thread: thread.key,
            context: tip.context.clone(),
            events,
            terms: RunOptions::default(),
            first_step_index: tip.position.step_index,
            unanswered: unanswered.into_iter().map(|pending| (pending.address, pending)).collect(),
            tasks: Allowance::new("tasks", budget.tasks, spent.tasks),
            model_calls: Allowance::new("model_calls", budget.model_calls, spent.model_calls),
            progress: Notify::new(),
            cached: Mutex::default(),
            stays: AtomicBool::new(false),
        })
    }

    /// Waits while the run is far ahead of its reader or of the disk.
    async fn pace(&self) -> Result<(), Failure> {
        if let Some(events) = &self.events {
            events.pace().await;
        }
        self.lease.pace().await
    }
}

impl Stall {
    fn is_empty(&self) -> bool {
        self.failure.is_none() && self.pending.is_empty() && self.breakpoints.is_empty()
    }

    fn absorb(&mut self, later: Self) {
        self.failure = self.failure.take().or(later.failure);
        self.pending.extend(later.pending);
        self.partial.extend(later.partial);
        self.breakpoints.extend(later.breakpoints);
    }
}

impl From<Failure> for Stall {
    fn from(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

fn cancelled() -> Failure {
    FailureKind::Cancelled.because("the run was cancelled; resume the thread to go on")
}
