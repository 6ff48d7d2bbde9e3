//! What the servers and workers of a cluster tell each other about their runs.

use std::sync::Arc;

use futures::Stream;
use osier_graph::{Failure, FailureKind, Json};
use osier_store::{
    BusyPolicy, CancelMode, Dispatch, Lease, PartId, QueueOp, QueuedRun, RunAttempt, Signals, Store, Topic,
};

use super::Catalog;

/// Each thread's line of runs, in a store that several machines share.
#[derive(Clone)]
pub struct Lines {
    store: Store,
    signals: Signals,
}

/// What one attempt at a run writes beside its thread. It fails once a later attempt has taken the run.
pub struct Report {
    attempt: Arc<RunAttempt>,
    ledger: Lease,
}

impl Catalog {
    pub fn lines(&self) -> Result<Lines, Failure> {
        let problem = "servers and workers must share a Postgres store; give one with --store or OSIER_STORE";
        let signals = self.store.signals().ok_or_else(|| FailureKind::Input.because(problem))?;
        Ok(Lines { store: self.store.clone(), signals })
    }
}

impl Lines {
    /// Tells this store from any other.
    pub fn store_id(&self) -> Result<String, Failure> {
        self.store.read(osier_store::Reader::id)
    }

    /// Accepts a run, at the end of its thread's line.
    pub async fn enter(&self, ticket: Arc<QueuedRun>, streams: bool, entrance: BusyPolicy) -> Result<(), Failure> {
        self.commit(QueueOp::Enter { ticket, streams, entrance }).await
    }

    pub async fn halt(&self, run: &Dispatch, halt: CancelMode) -> Result<(), Failure> {
        self.commit(QueueOp::Halt(Box::new(run.clone()), halt)).await
    }

    /// Shuts out every earlier attempt at the run. Fails as `busy` if it is closed, or has had a later one.
    pub async fn take(&self, attempt: RunAttempt) -> Result<Report, Failure> {
        self.commit(QueueOp::Take(attempt.clone())).await?;
        Ok(Report { attempt: Arc::new(attempt), ledger: self.store.ledger()? })
    }

    /// Drops the parts of streams, and the closed runs, from before `time`.
    pub async fn expire(&self, time: i64) -> Result<(), Failure> {
        self.commit(QueueOp::Expire(time)).await
    }

    pub fn find(&self, run: &str) -> Result<Option<Dispatch>, Failure> {
        self.store.read(|reader| reader.dispatch(run))
    }

    /// The runs that are not closed, of one thread or of all, each thread's in order.
    pub fn open(&self, thread: Option<&str>) -> Result<Vec<Dispatch>, Failure> {
        self.store.read(|reader| reader.line(thread))
    }

    /// The first run of each line, if it was accepted before `time`.
    pub fn firsts(&self, time: i64) -> Result<Vec<Dispatch>, Failure> {
        self.store.read(|reader| reader.first_in_lines(time))
    }

    pub fn count(&self) -> Result<i64, Failure> {
        self.store.read(osier_store::Reader::count_in_lines)
    }

    /// The next parts of a run's stream, and whether any more may yet be written.
    pub fn parts(&self, run: &str, after: PartId, limit: u32) -> Result<(Vec<(PartId, Json)>, bool), Failure> {
        self.store.read(|reader| {
            Ok((reader.parts(run, after, limit)?, reader.dispatch(run)?.is_some_and(|it| !it.is_closed)))
        })
    }

    /// Yields at once, and then whenever `topic` may have changed.
    pub fn changes(&self, topic: &Topic) -> impl Stream<Item = ()> + Send + Unpin + use<> {
        self.signals.changes(topic)
    }

    async fn commit(&self, step: QueueOp) -> Result<(), Failure> {
        self.store.commit(vec![step.into()]).await
    }
}

impl Report {
    /// Queues a part of the run's stream, and waits only if the store is far behind.
    pub async fn add(&self, part: Json) -> Result<(), Failure> {
        self.ledger.write([QueueOp::Part(self.attempt.clone(), self.ledger.next_id().0, part).into()]);
        self.ledger.pace().await
    }

    /// Takes the run, which has ended, out of its line. It is rolled back if that was asked, and a temporary
    /// thread is deleted.
    pub async fn close(self, result: Option<Json>) -> Result<(), Failure> {
        self.ledger.release(vec![QueueOp::Close(self.attempt, result).into()], None).await
    }
}
