//! Driving one frame: starting the tasks that the scheduler offers, and storing what comes of them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;

use osier_graph::schedule::{ReadyTask, StepRefused, TaskHash, TaskId, TaskResult};
use osier_graph::state::delta_json;
use osier_graph::{Failure, FailureKind, Json, NodeId, Schedule};
use osier_sandbox::resources::HostBytes;
use osier_sandbox::{JournalEntry, cpu};
use osier_store::{Cause, Op, TaskEvent, TaskWrites};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span};

use super::frame::ParentTask;
use super::{Frame, RunContext, StopReason, has_lost_store, reload, task};
use crate::graph_version::GraphVersion;
use crate::thread::{
    CheckpointHeader, NewCheckpoint, OpenStep, StartedStep, TaskRecord, TaskRecords, discard_early_work,
    discard_subgraph,
};
use crate::{Event, EventKind};

/// How many tasks of the current step exist at once, so that a wide fan-out costs little memory.
const MAX_CURRENT_TASKS: usize = 1_024;
/// The same for later steps. They are counted apart, since they may be waiting for the current one.
const MAX_EARLY_TASKS: usize = 256;

/// Sees the writes of each checkpoint that a driver adds.
pub(super) type WriteObserver<'a> = dyn FnMut(&[TaskWrites]) + Send + 'a;

pub(super) struct Driver {
    frame: Arc<Frame>,
    /// The checkpoint that the current step follows.
    head: CheckpointHeader,
    /// How many steps count against `max_steps`: those that this driver closed, and `steps_before` it started.
    steps_taken: u64,
    steps_before: u64,
    /// The number of the latest graph version that the frame has moved to, or was found not to fit.
    considered_version: u64,
    tasks: JoinSet<EndedTask>,
    /// How many tasks are running, by step index.
    running: BTreeMap<u64, usize>,
    stopped: HashMap<TaskId, StopReason>,
    /// Those of `stopped` whose questions have yet to be offered.
    unoffered: Vec<TaskId>,
    /// The tasks whose results could not be folded.
    refused: HashSet<TaskId>,
    /// Whether any result of the current step may be in the store as a task event.
    has_stored_results: bool,
    /// The update event of a step's only task. It waits for the checkpoint, which is what stores its result.
    deferred_update: Option<Event>,
    state_charge: HostBytes,
}

struct EndedTask {
    id: TaskId,
    node: NodeId,
    outcome: Result<TaskResult, StopReason>,
}

impl Driver {
    /// For the top graph. `steps_before` is how many steps the run took before it paused.
    pub fn top(
        run: Arc<RunContext>,
        version: Arc<GraphVersion>,
        step: StartedStep,
        cancel: &CancellationToken,
        steps_before: u64,
    ) -> Self {
        let frame = Frame::new(run, version, step.scheduler, &step.header, None, cancel);
        Self::new(frame, step.header, step.records, steps_before)
    }

    pub fn subgraph(parent: ParentTask, step: StartedStep) -> Self {
        let outer = parent.frame.clone();
        let version = outer.version.clone();
        let frame = Frame::new(outer.run.clone(), version, step.scheduler, &step.header, Some(parent), &outer.cancel);
        Self::new(frame, step.header, step.records, 0)
    }

    fn new(mut frame: Frame, head: CheckpointHeader, records: TaskRecords, steps_before: u64) -> Self {
        *frame.records.get_mut() = records;
        Self {
            considered_version: frame.version.number,
            frame: Arc::new(frame),
            head,
            steps_taken: steps_before,
            steps_before,
            tasks: JoinSet::new(),
            running: BTreeMap::new(),
            stopped: HashMap::new(),
            unoffered: Vec::new(),
            refused: HashSet::new(),
            has_stored_results: true,
            deferred_update: None,
            state_charge: HostBytes::default(),
        }
    }

    pub fn frame(&self) -> &Frame {
        &self.frame
    }

    pub fn steps_taken(&self) -> u64 {
        self.steps_taken
    }

    /// The step at which the frame stopped, which has no tasks if it is done.
    pub fn into_open_step(self) -> OpenStep {
        OpenStep::of_scheduler(&self.frame.scheduler.lock(), self.head)
    }

    /// Runs steps until none is left, or one cannot close.
    pub async fn run(&mut self, observe: &mut WriteObserver<'_>) -> Result<(), StopReason> {
        match self.run_steps(observe).await {
            Ok(()) => Ok(()),
            Err(reason) => Err(self.wind_down(reason).await),
        }
    }

    async fn run_steps(&mut self, observe: &mut WriteObserver<'_>) -> Result<(), StopReason> {
        self.frame.send_checkpoint_event(&self.head);
        while let Some(width) = self.begin_step()? {
            self.charge_state()?;
            self.frame.run.tasks.charge(width)?;
            let span = info_span!("step", step = self.head.step + 1, tasks = width);
            let outcome = match self.run_tasks().instrument(span).await {
                Ok(()) => {
                    self.frame.before_folding().await;
                    self.close_step(observe)
                }
                Err(reason) => Err(reason),
            };
            if let Err(reason) = outcome {
                // A resume charges for the step again.
                self.frame.run.tasks.refund(width);
                return Err(reason);
            }
            if self.considered_version != self.frame.run.plugins.latest_number() && self.tasks.is_empty() {
                Box::pin(self.follow_reload(observe)).await?;
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Checks that the current step may start, and returns how many tasks it has. `None` once the graph is done.
    fn begin_step(&mut self) -> Result<Option<u64>, StopReason> {
        let frame = &self.frame;
        let mut scheduler = frame.scheduler.lock();
        let is_done = scheduler.width() == 0;
        // A breakpoint after the top graph's last node has nothing to hold back. In a subgraph it holds the parent.
        if is_done && frame.parent.is_none() {
            return Ok(None);
        }
        let options = frame.stopping_options();
        if scheduler.is_at_breakpoint() || options.is_some_and(|options| options.pauses_at(scheduler.plan())) {
            let step_index = scheduler.step_index();
            if !frame.records.lock().is_breakpoint_reported(step_index) {
                let breakpoint = frame.scoped(TaskId { step_index, hash: TaskHash::START });
                return Err(StopReason { breakpoints: vec![breakpoint], ..StopReason::default() });
            }
            scheduler.pass_breakpoint();
        }
        if is_done {
            return Ok(None);
        }
        if scheduler.is_past_max_steps() {
            return Err(past_max_steps(frame.graph.max_steps, &scheduler.plan().tasks[0].node).into());
        }
        if let Some(options) = options {
            options.check_steps(self.steps_taken - self.steps_before)?;
        }
        Ok(Some(scheduler.width() as u64))
    }

    /// Runs the current step's tasks until each has finished, paused or failed. Later steps' may be left running.
    async fn run_tasks(&mut self) -> Result<(), StopReason> {
        let frame = self.frame.clone();
        if frame.graph.fail_fast && self.has_failed_early_task() {
            frame.cancel.cancel();
        }
        while self.has_work() {
            cpu::yield_if_due().await;
            frame.until_cancelled(pin!(frame.run.wait_for_backlog())).await??;
            let first = self.next_ready();
            let second = if first.is_some() { self.next_ready() } else { None };
            let ended = match (first, second) {
                // A lone task runs right here, which saves two switches between threads on each step of a chain.
                (Some((ready, record)), None) if self.tasks.is_empty() && self.stopped.is_empty() => {
                    run_task(&frame, ready, record).await
                }
                (first, second) => {
                    let mut offered = first.into_iter().chain(second);
                    while let Some((ready, record)) = offered.next().or_else(|| self.next_ready()) {
                        let frame = frame.clone();
                        // Boxed when it starts, so that a task that is still queued takes up little memory.
                        let task = async move { Box::pin(run_task(&frame, ready, record)).await };
                        self.frame.activity().spawned();
                        self.tasks.spawn(cpu::share(&self.frame.run.tenant, task.in_current_span()));
                    }
                    let Some(ended) = self.next_ended_unless_answered().await? else { continue };
                    ended
                }
            };
            self.record_ended(ended);
        }
        // `wind_down` collects the reasons of the tasks that stopped.
        if frame.scheduler.lock().unfinished() == 0 { Ok(()) } else { Err(StopReason::default()) }
    }

    /// Whether the current step has tasks to run or to wait for, those that have been answered included.
    fn has_work(&mut self) -> bool {
        self.restart_answered();
        let frame = self.frame.clone();
        let is_settled = || frame.scheduler.lock().is_settled();
        if !is_settled() {
            return true;
        }
        if frame.parent.is_some() || self.stopped.is_empty() || frame.scheduler.lock().unfinished() == 0 {
            return false;
        }
        // The run is about to stop. An answer that comes after this last look is left for a resume.
        frame.run.questions.set_closed(true);
        self.restart_answered();
        frame.run.questions.set_closed(is_settled());
        !is_settled()
    }

    /// Has the scheduler offer again each stopped task whose question has been answered or has timed out.
    fn restart_answered(&mut self) {
        let frame = &self.frame;
        let questions = &frame.run.questions;
        if !questions.has_settled() || frame.cancel.is_cancelled() {
            return;
        }
        let is_answered = |reason: &StopReason| reason.questions.iter().any(|question| questions.is_settled(question));
        for (id, _) in self.stopped.extract_if(|_, reason| is_answered(reason)) {
            frame.scheduler.lock().restart(id);
        }
    }

    /// The next task to end, or `None` if a question is settled first.
    async fn next_ended_unless_answered(&mut self) -> Result<Option<EndedTask>, StopReason> {
        if self.stopped.is_empty() {
            return self.next_ended().await.ok_or_else(StopReason::default).map(Some);
        }
        let run = self.frame.run.clone();
        let reasons = self.unoffered.drain(..).filter_map(|id| self.stopped.get(&id));
        run.questions.offer(&run.lease, reasons.flat_map(|reason| &reason.questions));
        let settled = run.questions.settled.notified();
        let waiting = self.stopped.len();
        self.restart_answered();
        if self.stopped.len() < waiting {
            return Ok(None);
        }
        tokio::select! {
            ended = self.next_ended() => ended.ok_or_else(StopReason::default).map(Some),
            () = settled => Ok(None),
        }
    }

    /// Whether a task of the step that has just become current had already begun, and failed.
    fn has_failed_early_task(&self) -> bool {
        let step_index = self.frame.scheduler.lock().step_index();
        self.stopped.iter().any(|(id, reason)| id.step_index == step_index && reason.failure.is_some())
    }

    fn next_ready(&mut self) -> Option<(ReadyTask, TaskRecord)> {
        let mut scheduler = self.frame.scheduler.lock();
        let current = self.running.get(&scheduler.step_index()).copied().unwrap_or(0);
        if current >= MAX_CURRENT_TASKS {
            return None;
        }
        let early = self.running.values().sum::<usize>() - current;
        let ready = scheduler.start_next(early < MAX_EARLY_TASKS && self.frame.stopping_options().is_none())?;
        *self.running.entry(ready.id.step_index).or_default() += 1;
        let record = self.frame.records.lock().take(ready.id);
        Some((ready, record))
    }

    async fn next_ended(&mut self) -> Option<EndedTask> {
        if self.tasks.is_empty() {
            return None;
        }
        let joining = self.frame.activity().joining();
        let joined = self.tasks.join_next().await?;
        drop(joining);
        self.frame.activity().joined();
        match joined {
            Ok(ended) => Some(ended),
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_) => None,
        }
    }

    fn record_ended(&mut self, EndedTask { id, node, outcome }: EndedTask) {
        let frame = &self.frame;
        self.running.entry(id.step_index).and_modify(|count| *count -= 1);
        let scheduler = frame.scheduler.lock();
        let is_current = id.step_index == scheduler.step_index();
        let is_only_task = is_current && scheduler.width() == 1;
        drop(scheduler);

        let result = match outcome {
            Ok(result) => result,
            Err(reason) => {
                if reason.failure.is_some() && is_current && frame.graph.fail_fast {
                    frame.cancel.cancel();
                }
                frame.scheduler.lock().stall(id);
                if !reason.questions.is_empty() {
                    frame.run.questions.mark_paused(frame.scoped(id));
                    self.unoffered.push(id);
                }
                self.stopped.insert(id, reason);
                return;
            }
        };
        let update = frame.event(EventKind::Update, &frame.graph.node(node).name, id, || {
            frame.graph.shown(delta_json(&result.writes))
        });
        if is_only_task && !frame.stopping.is_cancelled() {
            // The step's checkpoint comes next, so storing the result separately would be wasted.
            self.has_stored_results = false;
            self.deferred_update = update;
        } else {
            let early = (!is_current).then_some(TaskEvent::BeganEarly(frame.graph.digest));
            let events = early.into_iter().chain([TaskEvent::Finished(result.clone())]);
            frame.run.lease.write(events.map(|event| Op::TaskEvent(frame.scoped(id), event)));
            frame.send(update);
        }
        frame.scheduler.lock().finish(id, result);
        self.wake_blocked_tasks();
    }

    /// Folds the step's results and queues its checkpoint.
    fn close_step(&mut self, observe: &mut WriteObserver<'_>) -> Result<(), StopReason> {
        let frame = &self.frame;
        // The lock is held until the checkpoint is queued. A task that then sees its step as current, and flushes
        // before an outside call, thus waits for this checkpoint.
        let mut scheduler = frame.scheduler.lock();
        let step_index = scheduler.step_index();
        let results = match scheduler.close(&frame.run.plugins.reducers()) {
            Ok(results) => results,
            Err(StepRefused { tasks, failure }) => {
                self.refused.extend(tasks);
                return Err(failure.into());
            }
        };
        let writes: Vec<_> = results.into_iter().map(|(node, result)| TaskWrites::new(node, result)).collect();
        observe(&writes);
        if frame.stopping_options().is_some_and(|options| options.pauses_after(&writes, scheduler.plan())) {
            scheduler.set_breakpoint();
        }
        let setup = scheduler.clear_step_keys(writes.iter().flat_map(|task| &task.delta));
        let new = NewCheckpoint { setup, writes, ..NewCheckpoint::new(Cause::Step, scheduler.plan().clone()) };
        let ops = self.head.append(frame.run.lease.next_id(), frame.run.options.run_id(), new, scheduler.state());
        let drop_results = Op::DropResults { scope: frame.scope, step_index, task: None };
        frame.run.lease.write(ops.chain(self.has_stored_results.then_some(drop_results)));
        drop(scheduler);

        frame.send(self.deferred_update.take());
        frame.send_checkpoint_event(&self.head);
        self.has_stored_results = true;
        self.steps_taken += 1;
        self.running.remove(&step_index);
        frame.records.lock().forget_step(step_index);
        frame.run.questions.forget_step(&frame.run.lease, frame.scope, step_index);
        self.wake_blocked_tasks();
        Ok(())
    }

    /// Charges the run's tenant for the frame's state. A subgraph's mostly refers to its parent's, and is left out.
    fn charge_state(&mut self) -> Result<(), Failure> {
        let bytes = self.frame.scheduler.lock().state().bytes();
        if !self.state_charge.differs_from(bytes) || self.frame.parent.is_some() {
            return Ok(());
        }
        let run = &self.frame.run;
        self.state_charge.set(run.plugins.loader.sandbox()?.memory(), &run.tenant, bytes)
    }

    fn wake_blocked_tasks(&self) {
        if self.frame.graph.schedule == Schedule::Eager {
            self.frame.activity().unblock();
            self.frame.run.progress.notify_waiters();
        }
    }

    /// Moves to the latest version of the graph, if the frame's state fits it. No task is running.
    async fn follow_reload(&mut self, observe: &mut WriteObserver<'_>) -> Result<(), Failure> {
        let old = self.frame.clone();
        let version = old.run.plugins.latest();
        self.considered_version = version.number;
        if old.scheduler.lock().width() == 0 {
            return Ok(());
        }
        let Some(step) = reload::reopen_step(&old, &version, &self.head, self.steps_taken, observe).await? else {
            return Ok(());
        };
        let frame = Frame::new(old.run.clone(), version, step.scheduler, &step.header, old.parent.clone(), &old.cancel);
        *self =
            Self { steps_before: self.steps_before, ..Self::new(frame, step.header, step.records, self.steps_taken) };
        self.frame.send_checkpoint_event(&self.head);
        Ok(())
    }

    /// Lets running tasks end, keeps the results that can be folded, and collects why the step stopped.
    async fn wind_down(&mut self, mut reason: StopReason) -> StopReason {
        let frame = self.frame.clone();
        frame.stopping.cancel();
        if reason.failure.as_ref().is_some_and(has_lost_store) {
            frame.cancel.cancel();
        }
        while let Some(ended) = self.next_ended().await {
            self.record_ended(ended);
        }
        let step_index = self.collect_stop_reasons(&mut reason);
        if let Err(failure) = self.discard_refused_results(step_index).await {
            reason.merge(failure.into());
        }
        reason
    }

    /// Adds to `reason` the current step's stopped tasks, in fold order, and any results that conflict.
    /// Returns the step's index.
    fn collect_stop_reasons(&mut self, reason: &mut StopReason) -> u64 {
        let mut scheduler = self.frame.scheduler.lock();
        let step_index = scheduler.step_index();
        for task in &scheduler.plan().tasks {
            if let Some(stopped) = self.stopped.remove(&TaskId { step_index, hash: task.hash() }) {
                reason.merge(stopped);
            }
        }
        // Each refusal takes the results at fault away, so this ends once the rest fold.
        while let Err(StepRefused { tasks, failure }) = scheduler.fold_finished(&self.frame.run.plugins.reducers()) {
            reason.merge(failure.into());
            if tasks.is_empty() {
                break;
            }
            self.refused.extend(tasks);
        }
        step_index
    }

    /// Marks each task whose result was refused as failed. Early tasks may have read those results, so theirs go too.
    async fn discard_refused_results(&mut self, step_index: u64) -> Result<(), Failure> {
        if self.refused.is_empty() {
            return Ok(());
        }
        let frame = &self.frame;
        let run = &frame.run;
        run.lease.flush().await?;
        let ops = run.store.read(|reader| {
            let mut ops = Vec::new();
            discard_early_work(reader, run.thread, frame.scope, step_index, &mut ops)?;
            for &task in &self.refused {
                let id = frame.scoped(task);
                discard_subgraph(reader, run.thread, id, &mut ops)?;
                ops.push(Op::DropResults { scope: frame.scope, step_index: task.step_index, task: Some(task) });
                ops.push(Op::TaskEvent(id, TaskEvent::Journal(Json::of(&[JournalEntry::failed()]))));
                ops.push(Op::TaskEvent(id, TaskEvent::Pinned(None)));
            }
            Ok(ops)
        })?;
        run.lease.write(ops);
        Ok(())
    }
}

async fn run_task(frame: &Arc<Frame>, ready: ReadyTask, record: TaskRecord) -> EndedTask {
    let span = super::telemetry::task_span(&frame.graph.node(ready.node).name);
    let outcome = task::run(frame, &ready, record).instrument(span).await;
    EndedTask { id: ready.id, node: ready.node, outcome }
}

fn past_max_steps(limit: u64, next_node: &str) -> Failure {
    FailureKind::Limit
        .because(format!(
            "the run has taken {limit} steps (`max_steps`), and `{next_node}` is still to come. \
         Check its routes, or raise the limit"
        ))
        .under("max_steps")
}
