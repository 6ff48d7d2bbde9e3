//! Where a run could hold a thread for long without running a guest, and how it gives way there.

use std::time::Duration;

use osier_graph::schedule::Scheduler;
use osier_graph::{Json, Node};
use osier_sandbox::cpu;
use parking_lot::{Mutex, MutexGuard};

use super::Frame;

/// Routes and schemas cannot yield, and take longer the more data they get. From this much on they run in the pool.
pub(crate) const LARGE_BYTES: usize = 32 << 10;
/// The scheduler's own work is shorter than this, so a longer wait is most likely for a reducer.
const USUAL_WAIT: Duration = Duration::from_micros(500);

/// A scheduler's lock. Custom reducers run under it, so whoever waits long for it first gives up its worker or turn.
pub(super) struct SchedulerLock(Mutex<Scheduler>);

impl SchedulerLock {
    pub fn new(scheduler: Scheduler) -> Self {
        Self(Mutex::new(scheduler))
    }

    pub fn lock(&self) -> MutexGuard<'_, Scheduler> {
        self.0.try_lock_for(USUAL_WAIT).unwrap_or_else(|| cpu::wait(|| self.0.lock()))
    }
}

impl Frame {
    /// Moves to the pool if checking a task's `delta` or following its routes may be long.
    pub(super) async fn before_accepting(&self, node: &Node, input: &Json, delta: &Json) {
        let has_expressions = node.edges.0.iter().any(|arm| arm.when.is_some() || arm.each.is_some());
        let bytes = delta.text().len() + input.text().len() + self.run.context.text().len();
        if bytes >= LARGE_BYTES || ((has_expressions || self.graph.schemas.is_some()) && self.has_large_state()) {
            cpu::move_to_pool().await;
        }
    }

    /// Moves to the pool if checking the folded values against their schemas may be long.
    pub(super) async fn before_folding(&self) {
        if self.graph.schemas.is_some() && self.has_large_state() {
            cpu::move_to_pool().await;
        }
    }

    fn has_large_state(&self) -> bool {
        self.scheduler.lock().state().bytes() >= LARGE_BYTES
    }
}
