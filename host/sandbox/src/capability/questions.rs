//! How a call pauses its task to ask a person, and goes on after the answer.

use std::sync::atomic::Ordering::Relaxed;

use osier_graph::Json;

use crate::journal::{CallId, Question};
use crate::task::RunningTask;

/// The questions of one call. Their answers belong to that call alone, and are kept until it has a reply.
///
/// A resumed task starts the call again. It must then ask the same questions in the same order, and gets the answers.
#[derive(Clone, Copy)]
pub struct Questions<'a> {
    pub(super) task: &'a RunningTask,
    pub(super) call: CallId,
}

/// A question that has no answer yet. Handing it back to the host pauses the task.
pub struct Unanswered(pub(super) Question);

impl Questions<'_> {
    pub fn ask(&self, question: Json) -> Result<Json, Unanswered> {
        self.task.is_cacheable.store(false, Relaxed);
        self.task.journal.lock().answer_for(self.call, question).map_err(Unanswered)
    }

    /// Stores how far the call has come, for [`Questions::progress`] in later runs of the task.
    ///
    /// `is_settled` says that all which was sent has been answered, so that an unsafe call goes on without asking a person.
    pub fn save_progress(&self, progress: Json, is_settled: bool) {
        let entries = self.task.journal.lock().record_progress(self.call, progress, is_settled);
        self.task.host().record(entries);
    }

    /// What an earlier run of the task last saved.
    pub fn progress(&self) -> Option<Json> {
        self.task.journal.lock().progress(self.call)
    }

    /// As [`CallContext::idempotency_key`](super::CallContext::idempotency_key).
    pub fn idempotency_key(&self) -> String {
        self.task.journal.lock().idempotency_key(self.call)
    }
}
