//! One graph in motion: what its driver and its tasks share.

use std::sync::Arc;

use futures::future::BoxFuture;
use osier_graph::schedule::{Scheduler, TaskHash, TaskId};
use osier_graph::state::{Cell, EvalError, Reducer, Write};
use osier_graph::{Graph, Json, Name, Wiring};
use osier_store::{RunEnd, ScopeId, ScopedTaskId, Status};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::host::ParentCall;
use super::sharing::SchedulerLock;
use super::{RunContext, StopReason};
use crate::graph_version::GraphVersion;
use crate::thread::{CheckpointHeader, OpenStep, TaskRecords};
use crate::{Event, EventKind, RunOptions, TaskKey, ThreadState};

pub(super) struct Frame {
    pub run: Arc<RunContext>,
    /// The version that `graph` comes from. `graph` may be a subgraph of it, and may have a paused run's edges.
    pub version: Arc<GraphVersion>,
    pub graph: Arc<Graph>,
    /// The only owner of the state, the step index and the results of the open step.
    pub scheduler: SchedulerLock,
    /// What earlier runs stored of the tasks that have yet to start, children included.
    pub records: Mutex<TaskRecords>,
    pub scope: ScopeId,
    /// The subgraph nodes that lead here, outermost first.
    pub path: Vec<Name>,
    /// What a task without a fan-out item sees as `ctx.input`: in a subgraph, the input of the parent's task.
    pub input: Json,
    /// Set for a subgraph.
    pub parent: Option<ParentTask>,
    /// Ends every task at once.
    pub cancel: CancellationToken,
    /// Ends only the tasks that wait for an earlier step, because that step will not close.
    pub stopping: CancellationToken,
    /// What to add to a step index to get the number that history and events show.
    step_offset: u64,
    /// The first step index that the graph's or the run's `max_steps` rules out.
    step_limit: u64,
    /// Enforces `max_concurrency`.
    concurrency: Option<Semaphore>,
}

/// The task that a subgraph's frame runs for.
#[derive(Clone)]
pub(super) struct ParentTask {
    pub frame: Arc<Frame>,
    pub step_index: u64,
    pub input: Json,
    /// The subgraph tasks and callers that lead here, outermost first.
    pub origin: Vec<(Name, TaskKey)>,
    /// Set if another task called the subgraph.
    pub call: Option<Arc<ParentCall>>,
}

impl Frame {
    /// `cancel` is the caller's token or, for a subgraph, that of the frame around it.
    pub fn new(
        run: Arc<RunContext>,
        version: Arc<GraphVersion>,
        scheduler: Scheduler,
        header: &CheckpointHeader,
        parent: Option<ParentTask>,
        cancel: &CancellationToken,
    ) -> Self {
        let graph = scheduler.graph().clone();
        let run_limit = match run.options.max_steps {
            Some(steps) if parent.is_none() => run.first_step_index.saturating_add(steps),
            _ => u64::MAX,
        };
        Self {
            step_limit: scheduler.horizon().min(run_limit),
            run,
            version,
            scope: header.scope,
            path: header.within.as_ref().map_or(Vec::new(), |within| within.path.clone()),
            input: parent.as_ref().map_or_else(Json::null, |parent| parent.input.clone()),
            cancel: cancel.child_token(),
            stopping: parent.as_ref().map_or_else(CancellationToken::new, |parent| parent.frame.stopping.child_token()),
            parent,
            step_offset: (header.step + 1).wrapping_sub(scheduler.step_index()),
            concurrency: graph.max_concurrency.map(|limit| Semaphore::new(limit.min(Semaphore::MAX_PERMITS))),
            scheduler: SchedulerLock::new(scheduler),
            records: Mutex::default(),
            graph,
        }
    }

    pub fn scoped(&self, task: TaskId) -> ScopedTaskId {
        ScopedTaskId { scope: self.scope, task }
    }

    /// The number that history and events show for a step.
    pub fn step_number(&self, step_index: u64) -> u64 {
        self.step_offset.wrapping_add(step_index)
    }

    /// How many steps may still run, counting this one.
    pub fn steps_left(&self, step_index: u64) -> u64 {
        self.step_limit.saturating_sub(step_index)
    }

    /// The edges of the whole run, which it keeps through pauses and reloads.
    pub fn wiring(&self) -> Arc<Wiring> {
        match &self.parent {
            Some(parent) => parent.frame.wiring(),
            None => self.version.wiring_of(&self.graph),
        }
    }

    /// A key's value as the step `step_index` begins.
    pub fn read(&self, step_index: u64, key: &str) -> Result<Option<Cell>, EvalError> {
        self.scheduler.lock().read(step_index, key, &self.run.plugins.reducers())
    }

    /// Whether every step before `step_index` has closed, here and in the graphs around.
    pub fn is_current(&self, step_index: u64) -> bool {
        if self.scheduler.lock().step_index() != step_index {
            return false;
        }
        self.parent.as_ref().is_none_or(|parent| parent.frame.is_current(parent.step_index))
    }

    /// Calls `attempt` again after each piece of progress, until it is no longer blocked by an earlier step.
    pub async fn retry_while_blocked<T>(
        &self,
        mut attempt: impl FnMut() -> Result<T, EvalError>,
    ) -> Result<T, StopReason> {
        // The activity is looked at only once the task is blocked, which then tries again before it waits.
        let mut seen = u64::MAX;
        loop {
            let progress = self.run.progress.notified();
            match attempt() {
                Ok(value) => return Ok(value),
                Err(EvalError::Failed(failure)) => return Err(failure.into()),
                Err(EvalError::Blocked) if seen != self.activity().progress() => seen = self.activity().progress(),
                Err(EvalError::Blocked) => {
                    let _waiting = self.activity().blocked(seen);
                    tokio::select! {
                        () = progress => {}
                        () = self.stopping.cancelled() => return Err(StopReason::default()),
                        () = self.cancel.cancelled() => return Err(StopReason::default()),
                    }
                }
            }
        }
    }

    /// Runs `work` unless the frame is cancelled first. Callers pin it, so that this future holds no second copy.
    pub async fn until_cancelled<T>(&self, work: impl Future<Output = T> + Unpin) -> Result<T, StopReason> {
        if self.cancel.is_cancelled() {
            return Err(StopReason::default());
        }
        tokio::select! {
            biased;
            value = work => Ok(value),
            () = self.cancel.cancelled() => Err(StopReason::default()),
        }
    }

    /// Waits for a permit under the `max_concurrency` of this graph and of each around it.
    ///
    /// A task that runs for a `call` may take its caller's place instead, so a caller never starves its children.
    pub async fn acquire_permits<'a>(&'a self, call: Option<&'a ParentCall>) -> Vec<SemaphorePermit<'a>> {
        let mut permits = Vec::new();
        let mut next = Some((self, call));
        while let Some((frame, call)) = next {
            if let Some(call) = call {
                permits.extend(frame.acquire_permits_or_borrow(call).await);
                break;
            }
            if let Some(concurrency) = &frame.concurrency {
                permits.extend(concurrency.acquire().await);
            }
            next = frame.parent.as_ref().map(|parent| (&*parent.frame, parent.call.as_deref()));
        }
        permits
    }

    fn acquire_permits_or_borrow<'a>(&'a self, call: &'a ParentCall) -> BoxFuture<'a, Vec<SemaphorePermit<'a>>> {
        Box::pin(async {
            tokio::select! {
                biased;
                lent = call.lent_permit.acquire() => Vec::from_iter(lent),
                permits = self.acquire_permits(None) => permits,
            }
        })
    }

    /// The call that this subgraph, or the nearest around it, runs for.
    pub fn enclosing_call(&self) -> Option<&Arc<ParentCall>> {
        let parent = self.parent.as_ref()?;
        parent.call.as_ref().or_else(|| parent.frame.enclosing_call())
    }

    /// That of the child task that the frame runs in, or else the run's.
    pub fn activity(&self) -> &Activity {
        self.enclosing_call().map_or(&self.run.activity, |call| &call.activity)
    }

    /// The subgraph tasks and callers that lead here, outermost first.
    pub fn origin(&self) -> &[(Name, TaskKey)] {
        self.parent.as_ref().map_or(&[], |parent| &parent.origin)
    }

    /// The run's options, if they have breakpoints or a step limit. Those apply to the top graph only.
    pub fn stopping_options(&self) -> Option<&RunOptions> {
        (self.parent.is_none() && self.run.options.may_stop()).then_some(&self.run.options)
    }

    /// The event, if anyone is listening for its kind.
    pub fn event(&self, kind: EventKind, node: &Name, task: TaskId, data: impl FnOnce() -> Json) -> Option<Event> {
        self.event_from(self.origin(), kind, node, task, data)
    }

    /// As [`Frame::event`], for a task that `origin` leads to.
    pub fn event_from(
        &self,
        origin: &[(Name, TaskKey)],
        kind: EventKind,
        node: &Name,
        task: TaskId,
        data: impl FnOnce() -> Json,
    ) -> Option<Event> {
        if !self.run.has_listener(kind) {
            return None;
        }
        let (path, within) = origin.iter().cloned().unzip();
        Some(Event {
            kind,
            node: node.clone(),
            path,
            step: self.step_number(task.step_index),
            data: data(),
            reply: 0,
            task: self.scoped(task).into(),
            within,
            state: None,
            chunk: None,
            detail: None,
        })
    }

    /// An event about stored data reaches its reader only once all that has been queued so far is on disk.
    pub fn send(&self, event: Option<Event>) {
        if let Some(event) = event
            && let Some(events) = &self.run.events
        {
            let is_about_stored_data = matches!(event.kind, EventKind::Update | EventKind::Checkpoint);
            events.send(event, is_about_stored_data.then(|| self.run.lease.receipt()));
        }
    }

    /// Tells whoever is listening that the graph has reached the checkpoint `header`, which has been queued.
    pub fn send_checkpoint_event(&self, header: &CheckpointHeader) {
        if !self.run.has_listener(EventKind::Checkpoint) {
            return;
        }
        let step = OpenStep::of_scheduler(&self.scheduler.lock(), header.clone());
        let within = self.origin().to_vec();
        let running = RunEnd { status: Status::Running, ..RunEnd::default() };
        let state = ThreadState { within, ..ThreadState::new(&self.run.thread_name, self.run.thread, &step, running) };
        let task = step.checkpoint.task_id(TaskHash::START).task;
        let event = self.event(EventKind::Checkpoint, &Name::default(), task, Json::null);
        self.send(event.map(|event| Event { state: Some(Box::new(state)), step: header.step, ..event }));
    }

    /// What custom reducers make of the finished tasks' writes, in fold order.
    pub fn custom_reducer_writes(&self) -> Vec<Write> {
        if self.graph.keys.values().all(|key| key.custom.is_none()) {
            return Vec::new();
        }
        match self.scheduler.lock().fold_finished(&self.run.plugins.reducers()) {
            Ok(folded) => {
                folded.writes.into_iter().flatten().filter(|write| write.reducer == Reducer::Custom).collect()
            }
            Err(refused) => {
                tracing::debug!(kind = %refused.failure.kind, "the finished tasks of a stopped step do not fold");
                Vec::new()
            }
        }
    }
}
