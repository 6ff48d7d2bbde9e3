//! What one run asks for beyond its graph file.

use std::sync::Arc;

use osier_graph::schedule::StepPlan;
use osier_graph::{Failure, FailureKind, Name};
use osier_store::{CatalogOp, CheckpointId, Ending, Op, QueuedRun, RunEnd, Stage, TaskWrites, Thread};

/// Breakpoints and the step limit apply to the top graph, and to this run alone.
#[derive(Clone, Default)]
pub struct RunOptions {
    pub pause_before: Vec<Name>,
    pub pause_after: Vec<Name>,
    pub max_steps: Option<u64>,
    /// The run's entry in the [`Catalog`](crate::catalog::Catalog), which moves on with the thread's own writes.
    pub ticket: Option<Arc<QueuedRun>>,
}

impl RunOptions {
    /// Whether the run may stop where the scheduler does not expect it, so that no task may start early.
    pub(crate) fn may_stop(&self) -> bool {
        !self.pause_before.is_empty() || !self.pause_after.is_empty() || self.max_steps.is_some()
    }

    pub(crate) fn pauses_at(&self, next: &StepPlan) -> bool {
        self.may_stop() && (next.pause || next.tasks.iter().any(|task| self.pause_before.contains(&task.node)))
    }

    pub(crate) fn pauses_after(&self, writes: &[TaskWrites], next: &StepPlan) -> bool {
        !next.tasks.is_empty() && self.pause_after.iter().any(|node| writes.iter().any(|it| it.node == *node))
    }

    pub(crate) fn check_steps(&self, taken: u64) -> Result<(), Failure> {
        match self.max_steps {
            Some(limit) if taken >= limit => Err(FailureKind::Limit
                .because(format!("the run has taken the {limit} steps that it was allowed; resume it to go on"))),
            _ => Ok(()),
        }
    }

    pub(crate) fn begin(&self, thread: &Thread) -> Option<Op> {
        Some(CatalogOp::begin(self.ticket.clone()?, Stage::Running, thread).into())
    }

    pub(crate) fn end(&self, thread: &Thread, head: Option<CheckpointId>, stop: &RunEnd) -> Option<Op> {
        let ticket = self.ticket.clone()?;
        // A worker's run is closed apart from this, and is tried again if it was the store that failed.
        let is_dispatched = ticket.attempt.is_some();
        if is_dispatched && stop.error.as_ref().is_some_and(|error| error.kind == FailureKind::Store) {
            return None;
        }
        if ticket.temporary && !is_dispatched {
            return Some(Op::Delete);
        }
        let ending = Ending { checkpoint: head.map(|head| thread.key.label(head)), error: stop.error.clone() };
        Some(CatalogOp::End(ticket, ending).into())
    }
}
