//! Attempting a run of a cluster.

use std::sync::Arc;

use futures::StreamExt;
use osier::{Failure, FailureKind, Json};
use osier_store::{Dispatch, Lease, QueueOp, QueuedRun, Topic};

use super::{ClusterQueue, JOB_SEPARATOR};
use crate::attempt::{Cancellation, RunAttempt};
use crate::execute::EventSink;
use crate::lifecycle::AttemptStart;
use crate::{Runs, StreamEvent};

/// What a [`Dispatcher`](crate::Dispatcher) calls in a process that carries out runs. Clones share it.
#[derive(Clone)]
pub struct Worker {
    pub(super) runs: Runs,
    pub(super) queue: Arc<ClusterQueue>,
}

/// Writes one attempt's events to the store. Its writes fail once a later attempt has taken the run.
struct StoredStream {
    run: Arc<QueuedRun>,
    lease: Lease,
}

impl Worker {
    pub(crate) fn start(runs: Runs, queue: Arc<ClusterQueue>) -> Self {
        queue.lifecycle.spawn_until_closing(queue.clone().follow_swaps());
        Self { runs, queue }
    }

    /// The dispatcher's queues that this worker can take runs from: one for each graph.
    pub fn queues(&self) -> Vec<String> {
        self.queue.lifecycle.records.graphs.keys().map(|graph| self.queue.task_queue(graph)).collect()
    }

    /// Takes a run from any earlier attempt and carries it on until it ends or parks. If this fails or is dropped, make
    /// another.
    ///
    /// `number` is above 1, and higher than that of any earlier attempt. With `may_give_up`, a failure of the store
    /// ends the run as any other failure does.
    pub async fn attempt(&self, job: &str, number: i64, may_give_up: bool) -> Result<(), Failure> {
        let lifecycle = &self.queue.lifecycle;
        let outcome = lifecycle.abandoning.run_until_cancelled(self.queue.attempt(job, number, may_give_up)).await;
        let outcome = outcome.unwrap_or_else(|| Err(FailureKind::Cancelled.because("the worker is stopping")));
        lifecycle.report(outcome.clone());
        outcome
    }
}

impl ClusterQueue {
    pub(super) async fn attempt(&self, job: &str, number: i64, may_give_up: bool) -> Result<(), Failure> {
        let id = job.rsplit_once(JOB_SEPARATOR).map_or(job, |(id, _)| id);
        let Some(dispatch) = self.read_dispatch(id).await? else { return Ok(()) };
        if !dispatch.is_closed && !dispatch.is_dormant && super::job(&dispatch) == job {
            let _running = self.worker_runs.begin(&self.lifecycle.records, &dispatch.run).await?;
            self.take_and_close(&dispatch, number, may_give_up).await?;
        }
        self.dispatch_first(&dispatch.run.thread).await?;
        if dispatch.run.webhook.is_some() {
            let id = dispatch.run.id.clone();
            let timer =
                self.lifecycle.records.read(move |reader| reader.timer(osier_store::WEBHOOK_TIMER, &id)).await?;
            self.dispatch_timers(timer.as_slice()).await?;
        }
        self.dispatch_timers_of(&dispatch.run.thread).await
    }

    async fn take_and_close(&self, dispatch: &Dispatch, number: i64, may_give_up: bool) -> Result<(), Failure> {
        let lifecycle = &self.lifecycle;
        let run = Arc::new(QueuedRun { attempt: Some(number), ..(*dispatch.run).clone() });
        // The run's record is read only after this, when no earlier attempt can change it.
        self.commit(QueueOp::Take(run.clone())).await?;

        let cancellation = Arc::new(Cancellation::default());
        if let Some(mode) = dispatch.cancel {
            cancellation.cancel(mode);
        }
        let attempt = Arc::new(RunAttempt {
            run: run.clone(),
            unstored_request: None,
            cancellation: cancellation.clone(),
            may_retry: !may_give_up && dispatch.cancel.is_none(),
            is_remote: true,
            is_recoverable: true,
            protocol: lifecycle.records.protocol.clone(),
        });
        let stream = StoredStream { run: run.clone(), lease: self.store().threadless_lease()? };
        let sink = dispatch.is_streamed.then_some(&stream);
        if !dispatch.is_taken
            && dispatch.parked_by == 0
            && let Some(sink) = sink
        {
            sink.push(lifecycle.records.protocol.start_event(&run)).await;
        }
        let start = if dispatch.is_taken { lifecycle.retry(&run).await? } else { AttemptStart::Queued };
        tokio::select! {
            outcome = lifecycle.attempt(&attempt, start, sink, Some(&stream.lease)) => outcome.map(drop),
            never = self.watch_for_cancel(&run.id, &cancellation) => never,
        }
    }

    /// Passes on a cancellation that was asked of any server. It never returns.
    async fn watch_for_cancel<T>(&self, id: &str, cancellation: &Cancellation) -> T {
        let mut changes = self.signals.changes(&Topic::Stop(id.to_owned()));
        while !cancellation.token.is_cancelled() && changes.next().await.is_some() {
            match self.read_dispatch(id).await {
                Ok(Some(Dispatch { cancel: Some(mode), .. })) => _ = cancellation.cancel(mode),
                Ok(_) => {}
                Err(failure) => tracing::warn!(run = id, %failure, "cannot tell whether a run was cancelled"),
            }
        }
        std::future::pending().await
    }
}

impl EventSink for StoredStream {
    async fn push(&self, event: StreamEvent) {
        let number = self.lease.next_id().0;
        self.lease.write([QueueOp::AddEvent { run: self.run.clone(), number, event: Json::of(&event) }.into()]);
        // The run goes on regardless. Closing it goes through the same lease, and so fails too.
        if let Err(failure) = self.lease.pace().await {
            tracing::debug!(run = self.run.id, %failure, "an event was not stored");
        }
    }
}
