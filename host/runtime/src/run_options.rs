//! What one run asks for beyond its graph file.

use std::sync::Arc;

use osier_graph::schedule::StepPlan;
use osier_graph::{Failure, FailureKind, Name};
use osier_store::{CheckpointId, Op, RunEnd, RunOutcome, Stage, TaskWrites, Thread};

use crate::AnswerQueue;

/// Breakpoints and the step limit apply to the top graph, and to this run alone.
#[derive(Clone, Default)]
pub struct RunOptions {
    pub pause_before: Vec<Name>,
    pub pause_after: Vec<Name>,
    pub max_steps: Option<u64>,
    /// Whose run it is. A new thread becomes theirs, and another's is refused. Without one, it is its thread's owner's.
    /// The users of a graph have equal parts of its share of the host.
    pub user: Option<Name>,
    /// When a queue accepted the run, in milliseconds since 1970. Its answers count as given then.
    pub accepted_at: Option<i64>,
    /// Where the run looks for answers while some of its tasks ask and others work.
    pub answers: Option<Arc<dyn AnswerQueue>>,
    /// Whether the run returns when all its tasks are asleep, with [`wakes_at`](crate::ThreadState::wakes_at) set, for
    /// its caller to resume it then. Otherwise it waits.
    pub may_park: bool,
    pub recorder: Option<Arc<dyn RunRecorder>>,
}

/// Lets a run queue commit its record of a run together with the thread's own writes, so that the two always agree.
pub trait RunRecorder: Send + Sync {
    fn run_id(&self) -> &str;

    /// The op to write before any other. `thread` is as it was before.
    fn begin(&self, thread: &Thread, stage: Stage) -> Option<Op>;

    /// The ops to write in place of those of `end`, if the run parks until this time.
    fn park(&self, _until: i64) -> Vec<Op> {
        Vec::new()
    }

    /// The ops to write after all others.
    fn end(&self, outcome: RunOutcome) -> Vec<Op>;

    /// An op that follows those of `end`, for a recorder that needs the run's last state.
    fn keep_values(&self, _values: &dyn Fn() -> crate::Values) -> Option<Op> {
        None
    }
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
        !next.tasks.is_empty() && self.pause_after.iter().any(|node| writes.iter().any(|task| task.node == *node))
    }

    pub(crate) fn check_steps(&self, taken: u64) -> Result<(), Failure> {
        match self.max_steps {
            Some(limit) if taken >= limit => Err(FailureKind::Limit
                .because(format!("the run has taken the {limit} steps that it was allowed; resume it to go on"))
                .under("max_steps")),
            _ => Ok(()),
        }
    }

    pub(crate) fn run_id(&self) -> Option<&str> {
        self.recorder.as_ref().map(|recorder| recorder.run_id())
    }

    pub(crate) fn begin(&self, thread: &Thread) -> Option<Op> {
        self.recorder.as_ref().and_then(|recorder| recorder.begin(thread, Stage::Running))
    }

    pub(crate) fn end(&self, thread: &Thread, head: Option<CheckpointId>, end: &RunEnd) -> Vec<Op> {
        let Some(recorder) = &self.recorder else { return Vec::new() };
        if let Some(sleep) = &end.sleep {
            return recorder.park(sleep.until);
        }
        recorder.end(RunOutcome { checkpoint: head.map(|head| thread.key.label(head)), error: end.error.clone() })
    }
}
