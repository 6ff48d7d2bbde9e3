//! Answering a question while its run goes on with other work.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use osier_graph::{Failure, Json};
use parking_lot::Mutex;

use crate::Error;
use crate::run::LiveQuestions;

/// Answers the questions of a run that has not returned. Clones share it.
///
/// Give it to [`Run::answered_by`](crate::Run::answered_by), and look out for
/// [`EventKind::Interrupt`](crate::EventKind::Interrupt).
#[derive(Clone, Default)]
pub struct Answerer(pub(crate) Arc<Mutex<Option<LiveQuestions>>>);

/// The answers that a run queue holds for a thread that is busy.
#[async_trait]
pub trait AnswerQueue: Send + Sync {
    /// Those that no run has taken, in the order in which they came.
    async fn waiting(&self) -> Result<Vec<QueuedAnswers>, Failure>;

    /// Yields whenever there may be more.
    fn changes(&self) -> BoxStream<'static, ()>;
}

/// The answers of one queued run, which are taken all together or not at all.
pub struct QueuedAnswers {
    pub run: String,
    /// Each with the id of its question, which may be left out if only one is open.
    pub answers: Vec<(Option<String>, Json)>,
    /// Milliseconds since 1970.
    pub given_at: i64,
    /// The context that it asks for. If that is not the running run's, it waits for its own turn.
    pub context: Option<Json>,
}

impl Answerer {
    /// Answers the question with the id `interrupt`, and returns `true` once that is on disk. Its task goes on at once.
    ///
    /// `false` means that the run has ended or is about to. The answer is not stored, so resume the thread with it.
    pub async fn answer(&self, interrupt: &str, answer: impl Into<Json>) -> Result<bool, Error> {
        let Some(questions) = self.0.lock().clone() else { return Ok(false) };
        Ok(questions.answer(interrupt, answer.into()).await?)
    }
}
