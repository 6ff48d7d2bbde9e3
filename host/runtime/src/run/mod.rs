//! One run: from taking a thread's lease to giving it back.
//!
//! A [`Frame`] is one graph in motion, the top one or a subgraph task. Its `driver` takes tasks from the
//! scheduler and writes checkpoints; each `task` runs a plugin through its `host`, or a `subgraph` in a frame of its own.

mod cache;
mod call;
mod driver;
mod frame;
mod host;
mod subgraph;
mod task;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use frame::Frame;
use osier_graph::{Failure, FailureKind, Function, Json};
use osier_store::{Address, Lease, Note, Op, Pending, Receipt, Spent, Status, Stop, Store, Thread, ThreadKey};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::request::Control;
use crate::thread::{Notes, Tip};
use crate::{Error, EventSender, Runtime, ThreadState};

/// A run that is ready to go.
pub(crate) struct Launch {
    pub thread: Thread,
    /// Where the thread stands once `ops` are written.
    pub tip: Tip,
    pub notes: Notes,
    pub ops: Vec<Op>,
    pub spent: Spent,
    /// Questions that stay as they are, without their tasks running.
    pub unanswered: Vec<Pending>,
    pub control: Control,
}

/// What every frame and task of a run shares.
struct Shared {
    runtime: Runtime,
    store: Store,
    lease: Lease,
    thread: ThreadKey,
    context: Json,
    events: Option<EventSender>,
    unanswered: HashMap<Address, Pending>,
    tasks: Allowance,
    model_calls: Allowance,
    /// Wakes the tasks that wait for an earlier step.
    progress: Notify,
    /// For the latest result put in the cache, which a lookup sees only once it is on disk.
    cached: Mutex<Option<Receipt>>,
}

/// One part of a run's budget.
struct Allowance {
    name: &'static str,
    limit: Option<u64>,
    used: AtomicU64,
}

/// Why tasks have no result. With nothing in it, they were only told to stop.
#[derive(Default)]
struct Stall {
    failure: Option<Failure>,
    pending: Vec<Pending>,
    breakpoints: Vec<Address>,
}

impl Runtime {
    pub(crate) async fn launch(&self, launch: Launch) -> Result<ThreadState, Error> {
        let Launch { thread, mut tip, notes, ops, spent, unanswered, control } = launch;
        let first_turn = tip.position.turn;
        let (machine, notes) = frame::machine(&tip, notes, tip.graph.max_steps.saturating_sub(spent.steps))?;
        let run = Arc::new(Shared::new(self, self.store()?, &thread, &tip, control.events, spent, unanswered)?);
        run.lease.write(ops);

        let frame = Frame::top(run.clone(), &tip, machine, &control.cancel);
        let mut stop = Stop::default();
        let mut held = Vec::new();
        if let Err(stall) = driver::drive(&frame, &mut tip, notes, &mut |_| {}).await {
            stop.error =
                stall.failure.clone().or_else(|| (stall.is_empty() || control.cancel.is_cancelled()).then(cancelled));
            stop.status = if stop.error.is_some() { Status::Failed } else { Status::Paused };
            stop.reduced = frame.custom_values();
            stop.pending = stall.pending;
            // Noted only with the stop that reports them, so that a crash never skips a breakpoint.
            held.extend(stall.breakpoints.into_iter().map(|address| Op::Note(address, Note::Held)));
        }
        let steps = spent.steps + tip.position.turn - first_turn;
        stop.spent = Spent { steps, tasks: run.tasks.used(), model_calls: run.model_calls.used() };
        let notes = frame.results(&tip);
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
        runtime: &Runtime,
        store: &Store,
        thread: &Thread,
        tip: &Tip,
        events: Option<EventSender>,
        spent: Spent,
        unanswered: Vec<Pending>,
    ) -> Result<Self, Failure> {
        let budget = runtime.graph().budget;
        Ok(Self {
            runtime: runtime.clone(),
            lease: store.lease(thread)?,
            store: store.clone(),
            thread: thread.key,
            context: tip.context.clone(),
            events,
            unanswered: unanswered.into_iter().map(|pending| (pending.address, pending)).collect(),
            tasks: Allowance { name: "tasks", limit: budget.tasks, used: spent.tasks.into() },
            model_calls: Allowance { name: "model_calls", limit: budget.model_calls, used: spent.model_calls.into() },
            progress: Notify::new(),
            cached: Mutex::default(),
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

impl Allowance {
    fn charge(&self, amount: u64) -> Result<(), Failure> {
        let within = |used: u64| Some(used + amount).filter(|&used| self.limit.is_none_or(|limit| used <= limit));
        self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within).map(drop).map_err(|_| {
            let (name, limit) = (self.name, self.limit.unwrap_or_default());
            FailureKind::Limit.because(format!(
                "the run would pass its budget of {limit} {} (`budget.{name}`)",
                name.replace('_', " ")
            ))
        })
    }

    fn refund(&self, amount: u64) {
        self.used.fetch_sub(amount, Ordering::Relaxed);
    }

    fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }
}

impl Stall {
    fn is_empty(&self) -> bool {
        self.failure.is_none() && self.pending.is_empty() && self.breakpoints.is_empty()
    }

    fn absorb(&mut self, later: Self) {
        self.failure = self.failure.take().or(later.failure);
        self.pending.extend(later.pending);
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
