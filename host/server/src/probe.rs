//! Asking the store or Temporal how it is, at a cost that does not grow with the number of those who want to know.

use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use osier::{Failure, FailureKind};
use parking_lot::Mutex;

/// How long an answer is used again.
const FRESH_FOR: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(2);

/// An outcome, and when it came.
type Answer<T> = Shared<BoxFuture<'static, (Result<T, Failure>, Instant)>>;

/// One question. It is never asked again while the last asking goes on, so a store that hangs gathers no backlog.
pub struct Probe<T>(Mutex<Option<Answer<T>>>);

impl<T> Default for Probe<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone + Send + Sync + 'static> Probe<T> {
    /// A recent answer, or else that of `question`, which is otherwise dropped unpolled.
    pub async fn ask(&self, question: impl Future<Output = Result<T, Failure>> + Send + 'static) -> Result<T, Failure> {
        let answer = {
            let mut latest = self.0.lock();
            latest.take_if(|answer| answer.peek().is_some_and(|(_, came)| came.elapsed() >= FRESH_FOR));
            let begin = || {
                let answer = question.map(|outcome| (outcome, Instant::now())).boxed().shared();
                tokio::spawn(answer.clone());
                answer
            };
            latest.get_or_insert_with(begin).clone()
        };
        match tokio::time::timeout(TIMEOUT, answer).await {
            Ok((outcome, _)) => outcome,
            Err(_) => Err(FailureKind::Store.because(format!("it gave no answer in {TIMEOUT:?}"))),
        }
    }
}

/// Runs a read of the store off the async workers.
pub async fn blocking<T: Send + 'static>(
    read: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(read).await.map_err(|_| FailureKind::Store.because("the read crashed"))?
}
