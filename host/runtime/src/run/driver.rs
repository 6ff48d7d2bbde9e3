//! Driving one frame: starting what the scheduler offers, and storing what comes of it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use osier_graph::schedule::{ReadyTask, StepRefused, TaskHash, TaskId, TaskResult};
use osier_graph::state::{State, delta_json};
use osier_graph::{FailureKind, Json, NodeId, Schedule};
use osier_sandbox::JournalEntry;
use osier_store::{Cause, Op, TaskEvent, TaskWrites};
use tokio::task::JoinSet;
use tracing::{Instrument, info_span};

use super::task::{self, Past};
use super::{Frame, Stall};
use crate::thread::{Entry, Notes, Tip, forget_subgraph};
use crate::{Event, EventKind};

/// How many tasks of the current step exist at once, so that a wide fan-out costs little memory.
const WINDOW: usize = 1_024;
/// The same for later steps. They are counted apart, since they may be waiting for the current one.
const EARLY_WINDOW: usize = 256;

type Ended = (TaskId, NodeId, Result<TaskResult, Stall>);

/// Runs steps until none is left, one cannot close, or the frame is superseded.
/// `observe` sees the writes of each that does.
pub(super) async fn drive(
    frame: &Arc<Frame>,
    tip: &mut Tip,
    notes: Notes,
    observe: &mut (dyn FnMut(&[TaskWrites]) + Send),
) -> Result<(), Stall> {
    // The machine holds the state meanwhile, and changes it in place while it is the only one that does.
    tip.state = State::default();
    let mut driver = Driver {
        frame,
        tip,
        notes,
        observe,
        tasks: JoinSet::new(),
        running: BTreeMap::new(),
        stalls: HashMap::new(),
        unnoted: None,
        revoked: HashSet::new(),
    };
    let outcome = match driver.steps().await {
        Ok(()) => Ok(()),
        Err(stall) => Err(driver.wind_down(stall).await),
    };
    tip.state = frame.scheduler.lock().state().clone();
    outcome
}

struct Driver<'a> {
    frame: &'a Arc<Frame>,
    tip: &'a mut Tip,
    notes: Notes,
    observe: &'a mut (dyn FnMut(&[TaskWrites]) + Send),
    tasks: JoinSet<Ended>,
    /// How many tasks of each turn are running.
    running: BTreeMap<u64, usize>,
    stalls: HashMap<TaskId, Stall>,
    /// Set when a step's only task has finished. Its result needs no note, since the checkpoint comes next;
    /// its update waits for that checkpoint.
    unnoted: Option<Option<Event>>,
    revoked: HashSet<TaskId>,
}

impl Driver<'_> {
    async fn steps(&mut self) -> Result<(), Stall> {
        self.frame.announce(self.tip);
        while let Some(width) = self.open()? {
            if let Some(terms) = self.frame.stopping_terms() {
                terms.check_steps(self.tip.position.step_index - self.frame.run.first_step_index)?;
            }
            self.frame.run.tasks.charge(width)?;
            let span = info_span!("step", step = self.tip.step + 1, tasks = width);
            let outcome = self.settle().instrument(span).await.and_then(|()| self.close());
            // A resume charges for the step again.
            outcome.inspect_err(|_| self.frame.run.tasks.refund(width))?;
            if self.frame.is_superseded() && self.tasks.is_empty() {
                break;
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// How many tasks the current step has, if it has any and may start.
    fn open(&mut self) -> Result<Option<u64>, Stall> {
        let mut scheduler = self.frame.scheduler.lock();
        // After a subgraph's last node there is still its parent to hold.
        if scheduler.width() == 0 && self.tip.within.is_none() {
            return Ok(None);
        }
        if scheduler.is_at_breakpoint()
            || self.frame.stopping_terms().is_some_and(|it| it.pauses_at(&self.tip.position))
        {
            if !self.notes.held.contains(&scheduler.step_index()) {
                return Err(Stall { breakpoints: vec![self.tip.address(TaskHash::START)], ..Stall::default() });
            }
            scheduler.pass_breakpoint();
        }
        if scheduler.width() == 0 {
            return Ok(None);
        }
        if scheduler.is_past_max_steps() {
            let (limit, next) = (self.frame.graph.max_steps, &self.tip.position.tasks[0].node);
            let problem = format!(
                "the run has taken {limit} steps (`max_steps`), and `{next}` is still to come. Check its routes, or raise the limit"
            );
            return Err(FailureKind::Limit.because(problem).into());
        }
        Ok(Some(scheduler.width() as u64))
    }

    /// Runs the current step's tasks until each has finished, paused or failed.
    async fn settle(&mut self) -> Result<(), Stall> {
        let (frame, step_index) = (self.frame, self.tip.position.step_index);
        if self.stalls.iter().any(|(id, stall)| id.step_index == step_index && stall.failure.is_some())
            && frame.graph.fail_fast
        {
            frame.cancel.cancel();
        }
        while !frame.scheduler.lock().is_settled() {
            frame.cancellable(pin!(frame.run.pace())).await??;
            let first = self.next_start();
            let second = first.as_ref().and_then(|_| self.next_start());
            let ended = match (first, second) {
                // A lone task runs right here, which saves two hand-overs between threads on each step of a chain.
                (Some((start, past)), None) if self.tasks.is_empty() => run(frame, start, past).await,
                (first, second) => {
                    let mut offered = first.into_iter().chain(second);
                    while let Some((start, past)) = offered.next().or_else(|| self.next_start()) {
                        let frame = frame.clone();
                        // Boxed as it starts, so that a task that waits its turn takes up little memory.
                        self.tasks.spawn(async move { Box::pin(run(&frame, start, past)).await }.in_current_span());
                    }
                    self.next_ended().await.ok_or_else(Stall::default)?
                }
            };
            self.take(ended);
        }
        if frame.scheduler.lock().unfinished() == 0 { Ok(()) } else { Err(Stall::default()) }
    }

    fn next_start(&mut self) -> Option<(ReadyTask, Past)> {
        let current = self.running.get(&self.tip.position.step_index).copied().unwrap_or(0);
        let early = self.running.values().sum::<usize>() - current;
        let may_be_early = early < EARLY_WINDOW && self.frame.stopping_terms().is_none();
        let start = (current < WINDOW).then(|| self.frame.scheduler.lock().start_next(may_be_early))??;
        *self.running.entry(start.id.step_index).or_default() += 1;
        let journal = self.notes.journals.remove(&start.id).unwrap_or_default();
        let pin = self.notes.pins.remove(&start.id).flatten();
        let past = Past { journal, pin, entered: self.notes.entered.contains(&start.id), trial: None };
        Some((start, past))
    }

    async fn next_ended(&mut self) -> Option<Ended> {
        match self.tasks.join_next().await? {
            Ok(ended) => Some(ended),
            Err(error) => error.try_into_panic().ok().map(|panic| std::panic::resume_unwind(panic)),
        }
    }

    fn take(&mut self, (id, node, outcome): Ended) {
        let (frame, is_current) = (self.frame, id.step_index == self.tip.position.step_index);
        self.running.entry(id.step_index).and_modify(|count| *count -= 1);
        match outcome {
            Ok(finished) => {
                let update =
                    frame.event(EventKind::Update, &frame.graph.node(node).name, id, || delta_json(&finished.writes));
                if is_current && self.tip.position.tasks.len() == 1 && !frame.stopping.is_cancelled() {
                    self.unnoted = Some(update);
                } else {
                    let early = (!is_current).then_some(TaskEvent::Early(frame.graph.digest));
                    let notes = early.into_iter().chain([TaskEvent::Finished(finished.clone())]);
                    frame.run.lease.write(notes.map(|note| Op::TaskEvent(frame.address(id), note)));
                    frame.send(update);
                }
                frame.scheduler.lock().finish(id, finished);
                self.wake_blocked();
            }
            Err(stall) => {
                if stall.failure.is_some() && is_current && frame.graph.fail_fast {
                    frame.cancel.cancel();
                }
                frame.scheduler.lock().stall(id);
                self.stalls.insert(id, stall);
            }
        }
    }

    fn close(&mut self) -> Result<(), Stall> {
        let (frame, step_index) = (self.frame, self.tip.position.step_index);
        let mut scheduler = frame.scheduler.lock();
        let mut closed = scheduler.close(&frame.runtime.reducers()).map_err(|refused| self.revoke(refused))?;
        let writes: Vec<_> = closed.tasks.into_iter().map(|(node, finished)| TaskWrites::new(node, finished)).collect();
        (self.observe)(&writes);
        closed.next.pause |= frame.stopping_terms().is_some_and(|terms| terms.pauses_after(&writes, &closed.next));
        let entry = Entry { writes, ..Entry::new(Cause::Step, closed.next) };
        let ops = self.tip.advance(frame.run.lease.next_id(), entry, scheduler.state());
        let unnoted = self.unnoted.take();
        frame.run.lease.write(ops.chain(unnoted.is_none().then_some(Op::DropResults {
            scope: frame.scope,
            step_index,
            task: None,
        })));
        drop(scheduler);
        frame.send(unnoted.flatten());
        frame.announce(self.tip);
        // Only now, so that a task that sees itself current and flushes finds this checkpoint queued.
        frame.step_index.store(step_index + 1, Ordering::Release);
        self.running.remove(&step_index);
        self.wake_blocked();
        Ok(())
    }

    fn wake_blocked(&self) {
        if self.frame.graph.schedule == Schedule::Eager {
            self.frame.run.progress.notify_waiters();
        }
    }

    fn revoke(&mut self, refused: StepRefused) -> Stall {
        self.revoked.extend(refused.tasks);
        refused.failure.into()
    }

    /// Lets running tasks end, keeps the results that can stand, and gathers why the step stopped.
    async fn wind_down(&mut self, mut why: Stall) -> Stall {
        let frame = self.frame;
        frame.stopping.cancel();
        if why.failure.as_ref().is_some_and(|failure| matches!(failure.kind, FailureKind::Store | FailureKind::Busy)) {
            frame.cancel.cancel();
        }
        while let Some(ended) = self.next_ended().await {
            self.take(ended);
        }
        for task in &self.tip.position.tasks {
            why.absorb(self.stalls.remove(&self.tip.address(task.hash()).task).unwrap_or_default());
        }
        loop {
            let Err(refused) = frame.scheduler.lock().fold_finished(&frame.runtime.reducers()) else { break };
            let is_last = refused.tasks.is_empty();
            why.absorb(self.revoke(refused));
            if is_last {
                break;
            }
        }
        if let Err(failure) = self.forget_revoked().await {
            why.absorb(failure.into());
        }
        why
    }

    /// A task whose result was refused has failed, and whatever began on the strength of it is void.
    async fn forget_revoked(&mut self) -> Result<(), osier_graph::Failure> {
        let (frame, run) = (self.frame, &self.frame.run);
        if self.revoked.is_empty() {
            return Ok(());
        }
        run.lease.flush().await?;
        let mut ops = run.store.read(|reader| Notes::default().forget_early(reader, run.thread, self.tip))?;
        let failed = Json::of(&[JournalEntry::failed()]);
        for &task in &self.revoked {
            ops.extend(run.store.read(|reader| forget_subgraph(reader, run.thread, frame.address(task)))?);
            ops.push(Op::DropResults { scope: frame.scope, step_index: task.step_index, task: Some(task) });
            ops.extend(
                [TaskEvent::Journal(failed.clone()), TaskEvent::Pinned(None)]
                    .map(|note| Op::TaskEvent(frame.address(task), note)),
            );
        }
        run.lease.write(ops);
        Ok(())
    }
}

async fn run(frame: &Arc<Frame>, start: ReadyTask, past: Past) -> Ended {
    let span = info_span!("task", node = &*frame.graph.node(start.node).name);
    (start.id, start.node, task::run(frame, &start, past).instrument(span).await)
}
