//! A cluster's timers. The store says what is due, and the dispatcher says when to look.
//!
//! The dispatcher is told of a timer when it is set, and again by each sweep once it is nearly due. So neither a lost
//! message nor a dispatcher that has lost its data loses one, and a sweep does not grow with the timers that are far off.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use osier::{Failure, FailureKind};
use osier_store::{Timer, now_ms};

use super::{ClusterQueue, SWEEP_INTERVAL, Worker};
use crate::timers::ANNOUNCED_TIMERS;

/// A timer that is this late is dispatched anew, in case the dispatcher's clock has not jumped as this one has.
const OVERDUE: Duration = Duration::from_secs(60);
const PAGE_TIMERS: u32 = 256;
const MAX_CONCURRENT_DISPATCHES: usize = 8;

impl ClusterQueue {
    /// Called after a commit that may have set timers of the thread.
    pub(super) async fn dispatch_timers_of(&self, thread: &str) -> Result<(), Failure> {
        let thread = thread.to_owned();
        let read = self.lifecycle.records.read(move |reader| reader.timers_of_thread(&thread, ANNOUNCED_TIMERS));
        self.dispatch_timers(&read.await?).await
    }

    pub(super) async fn dispatch_timers(&self, timers: &[Timer]) -> Result<(), Failure> {
        let dispatches: Vec<_> = timers.iter().map(|timer| self.dispatch_timer(timer)).collect();
        stream::iter(dispatches).buffer_unordered(MAX_CONCURRENT_DISPATCHES).try_collect().await
    }

    pub(super) async fn sweep_timers_forever(self: Arc<Self>) {
        loop {
            for graph in self.lifecycle.records.graphs.keys() {
                for kind in self.lifecycle.timer_handlers.kinds() {
                    self.lifecycle.report(self.sweep_timers(graph, &kind).await);
                }
            }
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }

    async fn sweep_timers(&self, graph: &str, kind: &str) -> Result<(), Failure> {
        let until = now_ms() + 2 * SWEEP_INTERVAL.as_millis() as i64;
        let mut last = None;
        loop {
            let (graph, kind) = (graph.to_owned(), kind.to_owned());
            let records = &self.lifecycle.records;
            let mut page =
                records.read(move |reader| reader.timers_due(&graph, &kind, until, last.as_ref(), PAGE_TIMERS)).await?;
            self.dispatch_timers(&page).await?;
            if page.len() < PAGE_TIMERS as usize {
                return Ok(());
            }
            last = page.pop();
        }
    }

    async fn dispatch_timer(&self, timer: &Timer) -> Result<(), Failure> {
        let Timer { kind, id, due, .. } = timer;
        let is_overdue = now_ms().saturating_sub(*due) > OVERDUE.as_millis() as i64;
        let job = format!("{}/{due}/{kind}/{id}", if is_overdue { "overdue" } else { "timer" });
        self.dispatcher.dispatch_timer(&self.task_queue(&timer.graph), &job, time_left(timer)).await
    }
}

impl Worker {
    /// Fires the timer that `job` names, if it is still set. If it is not yet due by this machine's clock, this
    /// returns how much longer to wait before calling again. If it fails, call it again.
    pub async fn fire(&self, job: &str) -> Result<Option<Duration>, Failure> {
        let outcome = self.try_fire(job).await;
        self.queue.lifecycle.report(outcome.clone().map(drop));
        outcome
    }

    async fn try_fire(&self, job: &str) -> Result<Option<Duration>, Failure> {
        let parts: Vec<_> = job.splitn(4, '/').map(str::to_owned).collect();
        let Ok([_, due, kind, id]) = <[String; 4]>::try_from(parts) else {
            return Err(FailureKind::Input.because(format!("`{job:.100}` names no timer")));
        };
        let records = &self.queue.lifecycle.records;
        let key = (kind, id);
        let read = || {
            let (kind, id) = key.clone();
            records.read(move |reader| reader.timer(&kind, &id))
        };
        let Some(timer) = read().await?.filter(|timer| timer.due.to_string() == due) else { return Ok(None) };
        let left = time_left(&timer);
        if !left.is_zero() {
            return Ok(Some(left));
        }
        self.runs.fire(&timer).await?;
        // Its handler may have set it again.
        let next = read().await?.filter(|next| next.due != timer.due);
        self.queue.dispatch_timers(next.as_slice()).await?;
        Ok(None)
    }
}

fn time_left(timer: &Timer) -> Duration {
    Duration::from_millis(timer.due.saturating_sub(now_ms()).max(0) as u64)
}
