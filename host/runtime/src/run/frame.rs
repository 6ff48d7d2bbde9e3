//! One graph in motion: what its driver and its tasks share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use osier_graph::schedule::{Scheduler, TaskHash, TaskId};
use osier_graph::state::{Cell, EvalError, Reducer, Write};
use osier_graph::{Failure, Graph, Json, Name};
use osier_store::{ScopeId, ScopedTaskId};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::{Shared, Stall};
use crate::thread::{Notes, Tip};
use crate::{Event, EventKind, RunOptions, Runtime, StateSnapshot, TaskKey};

pub(super) struct Frame {
    pub runtime: Runtime,
    pub run: Arc<Shared>,
    pub graph: Arc<Graph>,
    pub scope: ScopeId,
    pub path: Vec<Name>,
    /// What tasks that have no fan-out item of their own see as `ctx.input`: that of the subgraph's task.
    pub input: Json,
    pub scheduler: Mutex<Scheduler>,
    /// The machine's turn, for reading without its lock.
    pub step_index: AtomicU64,
    /// Ends every task at once.
    pub cancel: CancellationToken,
    /// Ends the tasks that wait for an earlier step, because that step will not close.
    pub stopping: CancellationToken,
    /// The frame around this one, and the turn of the task that this one is.
    outer: Option<(Arc<Frame>, u64)>,
    /// What to add to a task's turn to get the number of its step.
    first_step: u64,
    slots: Option<Semaphore>,
}

/// Makes the scheduler for `tip`, which takes the results out of `notes`.
pub(super) fn scheduler(tip: &Tip, mut notes: Notes, max_steps: u64) -> Result<(Scheduler, Notes), Failure> {
    let results = std::mem::take(&mut notes.results);
    Ok((Scheduler::new(tip.graph.clone(), tip.state.clone(), &tip.position, results, max_steps)?, notes))
}

impl Frame {
    pub fn top(
        runtime: Runtime,
        run: Arc<Shared>,
        tip: &Tip,
        scheduler: Scheduler,
        cancel: &CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self::new(runtime, run, tip, scheduler, cancel.child_token()))
    }

    pub fn inner(self: &Arc<Self>, step_index: u64, tip: &Tip, scheduler: Scheduler, input: Json) -> Arc<Self> {
        let frame = Self::new(self.runtime.clone(), self.run.clone(), tip, scheduler, self.cancel.child_token());
        Arc::new(Self {
            outer: Some((self.clone(), step_index)),
            stopping: self.stopping.child_token(),
            input,
            ..frame
        })
    }

    fn new(runtime: Runtime, run: Arc<Shared>, tip: &Tip, scheduler: Scheduler, cancel: CancellationToken) -> Self {
        Self {
            runtime,
            run,
            graph: tip.graph.clone(),
            scope: tip.scope,
            path: tip.within.as_ref().map_or(Vec::new(), |within| within.path.clone()),
            input: Json::null(),
            scheduler: Mutex::new(scheduler),
            step_index: tip.position.step_index.into(),
            cancel,
            stopping: CancellationToken::new(),
            outer: None,
            first_step: (tip.step + 1).wrapping_sub(tip.position.step_index),
            slots: tip.graph.max_concurrency.map(|slots| Semaphore::new(slots.min(Semaphore::MAX_PERMITS))),
        }
    }

    /// Whether the run should move to a reloaded graph before its next step.
    pub fn is_superseded(&self) -> bool {
        self.runtime.0.successor.get().is_some() && self.outer.is_none() && !self.run.stays.load(Ordering::Relaxed)
    }

    pub fn address(&self, task: TaskId) -> ScopedTaskId {
        ScopedTaskId { scope: self.scope, task }
    }

    pub fn read(&self, step_index: u64, key: &str) -> Result<Option<Cell>, EvalError> {
        self.scheduler.lock().read(step_index, key, &self.runtime.reducers())
    }

    /// Whether every step before `step_index` has committed, here and in the graphs around.
    pub fn is_current(&self, step_index: u64) -> bool {
        self.step_index.load(Ordering::Acquire) == step_index
            && self.outer.as_ref().is_none_or(|(outer, step_index)| outer.is_current(*step_index))
    }

    /// Tries `attempt` until it is no longer blocked by an earlier step.
    pub async fn unblocked<T>(&self, mut attempt: impl FnMut() -> Result<T, EvalError>) -> Result<T, Stall> {
        loop {
            let progress = self.run.progress.notified();
            match attempt() {
                Ok(value) => return Ok(value),
                Err(EvalError::Failed(failure)) => return Err(failure.into()),
                Err(EvalError::Blocked) => tokio::select! {
                    () = progress => {}
                    () = self.stopping.cancelled() => return Err(Stall::default()),
                    () = self.cancel.cancelled() => return Err(Stall::default()),
                },
            }
        }
    }

    /// Runs `work` unless the frame is cancelled first. It comes pinned, or it would be held twice over.
    pub async fn cancellable<T>(&self, work: impl Future<Output = T> + Unpin) -> Result<T, Stall> {
        if self.cancel.is_cancelled() {
            return Err(Stall::default());
        }
        tokio::select! {
            biased;
            value = work => Ok(value),
            () = self.cancel.cancelled() => Err(Stall::default()),
        }
    }

    /// Waits for a place under the `max_concurrency` of this graph and of each around it.
    pub async fn take_slots(&self) -> Vec<SemaphorePermit<'_>> {
        let (mut permits, mut frame) = (Vec::new(), Some(self));
        while let Some(Self { slots, outer, .. }) = frame {
            if let Some(slots) = slots {
                permits.extend(slots.acquire().await);
            }
            frame = outer.as_ref().map(|(outer, _)| &**outer);
        }
        permits
    }

    /// The event, if anyone is listening for its kind.
    pub fn event(&self, kind: EventKind, node: &Name, task: TaskId, data: impl FnOnce() -> Json) -> Option<Event> {
        self.run.events.as_ref().filter(|events| events.wants(kind))?;
        Some(Event {
            kind,
            node: node.clone(),
            path: self.path.clone(),
            step: self.first_step.wrapping_add(task.step_index),
            data: data(),
            task: self.address(task).into(),
            within: self.within(),
            moment: None,
        })
    }

    /// Tells whoever is listening that the graph is now at `tip`, whose checkpoint has been queued.
    pub fn announce(&self, tip: &Tip) {
        if self.run.events.as_ref().is_some_and(|events| events.wants(EventKind::Checkpoint)) {
            let within = self.path.iter().cloned().zip(self.within()).collect();
            let state = self.scheduler.lock().state().clone();
            let moment = Some(Box::new(StateSnapshot::of(self.run.thread, tip, state, within, &self.results(tip))));
            let event =
                self.event(EventKind::Checkpoint, &Name::default(), tip.address(TaskHash::START).task, Json::null);
            self.send(event.map(|event| Event { moment, step: tip.step, ..event }));
        }
    }

    fn within(&self) -> Vec<TaskKey> {
        self.outer.as_ref().map_or(Vec::new(), |(outer, _)| [outer.within(), vec![self.scope.into()]].concat())
    }

    /// The run's terms, where they stop this graph.
    pub fn stopping_terms(&self) -> Option<&RunOptions> {
        Some(&self.run.terms).filter(|terms| self.outer.is_none() && terms.may_stop())
    }

    pub fn send(&self, event: Option<Event>) {
        if let (Some(events), Some(event)) = (&self.run.events, event) {
            let receipt =
                matches!(event.kind, EventKind::Update | EventKind::Checkpoint).then(|| self.run.lease.receipt());
            events.send(event, receipt);
        }
    }

    /// The results that the stopped step keeps.
    pub fn results(&self, tip: &Tip) -> Notes {
        let scheduler = self.scheduler.lock();
        let results = scheduler.results().map(|(hash, finished)| (tip.address(hash).task, finished.clone()));
        Notes { results: results.collect(), ..Notes::default() }
    }

    /// Those results' writes to keys with custom reducers, in fold order, as the reducers left them.
    pub fn custom_writes(&self) -> Vec<Write> {
        if self.graph.keys.values().all(|key| key.custom.is_none()) {
            return Vec::new();
        }
        let writes = self.scheduler.lock().fold_finished(&self.runtime.reducers()).into_iter().flat_map(|it| it.writes);
        writes.flatten().filter(|write| write.reducer == Reducer::Custom).collect()
    }
}
