//! A task's long sleep, and what is kept of the task if it is released from one.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use osier_graph::schedule::{TaskHash, TaskId};
use osier_sandbox::{LONG_SLEEP, sleep_until};
use osier_store::{Op, RunEnd, RunSleep, ScopedTaskId, TaskEvent, TaskSleep, now_ms};
use parking_lot::Mutex;

use super::activity::earliest;
use super::host::TaskHost;
use super::{Frame, RunContext, StopReason};
use crate::thread::{deadline_of, first_deadline};

/// The tasks that were released from a sleep or wait for a deadline, and those that lead to them, until they start again.
#[derive(Default)]
pub(super) struct Sleepers {
    /// False while there has been none, so that the tasks of other runs take no lock.
    is_used: AtomicBool,
    tasks: Mutex<HashMap<ScopedTaskId, TaskSleep>>,
}

impl Sleepers {
    pub fn extend(&self, tasks: impl IntoIterator<Item = (ScopedTaskId, TaskSleep)>) {
        self.tasks.lock().extend(tasks);
        self.is_used.store(true, Ordering::Release);
    }

    pub fn take(&self, task: ScopedTaskId) -> Option<TaskSleep> {
        if self.is_used.load(Ordering::Acquire) { self.tasks.lock().remove(&task) } else { None }
    }

    /// What is kept of them if the run pauses.
    pub fn failed_attempts(&self) -> Vec<(ScopedTaskId, u32)> {
        let tasks = self.tasks.lock();
        tasks.iter().map(|(task, sleep)| (*task, sleep.failures)).filter(|(_, failures)| *failures > 0).collect()
    }

    pub fn keep_failures(&self, task: ScopedTaskId, failures: u32) {
        self.extend([(task, TaskSleep { failures, ..TaskSleep::default() })]);
    }
}

impl RunContext {
    /// What a run that stopped with `end` needs in order to go on at `wakes_at`, or at a question's deadline.
    pub fn park(&self, wakes_at: i64, end: &RunEnd, steps: u64) -> RunSleep {
        let times = end.pending.iter().filter_map(deadline_of).chain(self.activity.take_first_due());
        let tasks = self.sleepers.tasks.lock().drain().collect();
        RunSleep { until: times.fold(wakes_at, i64::min), steps, tasks }
    }
}

/// Goes on with what an earlier start of the task left, which may be the rest of its sleep.
pub(super) async fn go_on(host: &TaskHost, sleep: TaskSleep) -> Result<(), StopReason> {
    host.restore(sleep);
    wait(host, sleep.until, StopReason::default()).await.inspect_err(|reason| keep(host, reason))
}

/// Waits before a task's next attempt.
pub(super) async fn back_off(host: &TaskHost, delay: Duration) -> Result<(), StopReason> {
    if delay < LONG_SLEEP {
        return host.frame.until_cancelled(Box::pin(tokio::time::sleep(delay))).await;
    }
    let until = now_ms().saturating_add(delay.as_millis().try_into().unwrap_or(i64::MAX));
    begin(host, until, StopReason::default()).await.inspect_err(|reason| keep(host, reason))
}

/// Sleeps until `until`, or until one of the questions of the task's `children` is settled.
pub(super) async fn begin(host: &TaskHost, until: i64, children: StopReason) -> Result<(), StopReason> {
    host.run().lease.write([Op::TaskEvent(top_step(&host.frame, host.id.step_index), TaskEvent::Asleep(until))]);
    wait(host, until, children).await
}

/// Keeps what the task needs for its next start, if it stops because it or a task below it is asleep, or waits
/// for a deadline.
pub(super) fn keep(host: &TaskHost, reason: &StopReason) {
    let Some(wakes_at) = reason.wakes_at else {
        // It may go on with nobody's help. If its count started again, timeouts and retries could alternate for ever.
        if host.failures() > 0 && first_deadline(&reason.questions).is_some() {
            host.run().sleepers.keep_failures(host.scoped_id(), host.failures());
        }
        return;
    };
    // Otherwise it has to start in order to pass an answer down, or to reach tasks that know their own times.
    let only_sleeps = !reason.is_pause() && !host.node().is_subgraph();
    let sleep = TaskSleep { until: if only_sleeps { wakes_at } else { 0 }, ..host.to_sleep() };
    host.run().sleepers.extend([(host.scoped_id(), sleep)]);
}

async fn wait(host: &TaskHost, until: i64, children: StopReason) -> Result<(), StopReason> {
    let frame = &host.frame;
    let run = host.run();
    if !children.questions.is_empty() {
        run.questions.offer(&run.lease, &children.questions);
    }
    let wakes_at = tokio::select! {
        biased;
        () = frame.cancel.cancelled() => None,
        () = sleep_until(until) => return Ok(()),
        () = run.questions.until_any_settled(&children.questions) => return Ok(()),
        // It began early, and the step before it will not close.
        () = frame.stopping.cancelled() => None,
        () = host.activity().sleep(until) => earliest(children.wakes_at, Some(until)),
    };
    Err(StopReason { wakes_at, ..children })
}

/// Stands for the step of the top graph that a task of `frame` runs in.
fn top_step(frame: &Frame, step_index: u64) -> ScopedTaskId {
    match &frame.parent {
        Some(parent) => top_step(&parent.frame, parent.step_index),
        None => frame.scoped(TaskId { step_index, hash: TaskHash::START }),
    }
}
