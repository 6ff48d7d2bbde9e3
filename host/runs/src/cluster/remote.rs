//! Following and cancelling a run that a worker has, through the store.

use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use osier::{Failure, FailureKind, Json};
use osier_store::{CancelMode, Dispatch, EventId, QueueOp, QueuedRun, Reader, StoredEvent, Topic};

use super::ClusterQueue;
use crate::error::{fell_behind, panicked};
use crate::records::blocking;
use crate::{EventStream, HeldEvent, RunError, RunHandle, RunRecords};

/// How many reads in a row may fail, as when the database restarts, before a client is told.
const MAX_FAILED_READS: usize = 3;

pub(super) struct RemoteRun {
    pub queue: Arc<ClusterQueue>,
    /// As it was when it was found.
    pub dispatch: Dispatch,
}

/// Reads a run again each time that it may have changed.
struct RunWatcher {
    records: RunRecords,
    id: Arc<str>,
    changes: BoxStream<'static, ()>,
}

struct StreamReader {
    watcher: RunWatcher,
    last_seen: Option<EventId>,
    has_ended: bool,
}

impl RemoteRun {
    fn watcher(&self) -> RunWatcher {
        let id = &self.dispatch.run.id;
        let changes = self.queue.signals.changes(&Topic::Progress(id.clone())).boxed();
        RunWatcher { records: self.queue.lifecycle.records.clone(), id: id.as_str().into(), changes }
    }
}

#[async_trait]
impl RunHandle for RemoteRun {
    fn run(&self) -> &QueuedRun {
        &self.dispatch.run
    }

    fn has_started(&self) -> bool {
        self.dispatch.is_taken || self.dispatch.parked_by > 0
    }

    fn is_over(&self) -> bool {
        self.dispatch.is_closed
    }

    fn events(&self, last_id: Option<&str>) -> Option<EventStream> {
        if !self.dispatch.is_streamed {
            return None;
        }
        let reader = StreamReader { watcher: self.watcher(), last_seen: last_id.and_then(parse_id), has_ended: false };
        let pages = stream::unfold(reader, |mut reader| async move {
            if reader.has_ended {
                return None;
            }
            Some((stream::iter(reader.next_page().await), reader))
        });
        Some(pages.flatten().boxed())
    }

    async fn cancel(&self, mode: CancelMode) -> Result<bool, Failure> {
        let queue = self.queue.clone();
        let job = super::job(&self.dispatch);
        let Dispatch { run, is_taken, parked_by, .. } = self.dispatch.clone();
        // A task of its own, so that a client that leaves cannot stop it between taking the run and closing it.
        let cancel = tokio::spawn(async move {
            match queue.commit(QueueOp::Cancel(run.clone(), mode)).await {
                Ok(()) => {}
                Err(Failure { kind: FailureKind::Input, .. }) => return Ok(false),
                Err(failure) => return Err(failure),
            }
            // A queued or dormant run need not wait for its turn, or for a worker, only to end. This attempt's number is
            // lower than any that a worker may yet have, so it takes only a run that no worker has.
            if !is_taken && let Err(failure) = queue.attempt(&job, parked_by + 1, false).await {
                tracing::debug!(run = run.id, %failure, "a cancelled run is left for a worker to close");
            }
            // It may have parked since it was found, and then no worker has it.
            queue.lifecycle.report(queue.dispatch_first(&run.thread).await);
            Ok(true)
        });
        cancel.await.map_err(|_| panicked())?
    }

    async fn accepted(&self) -> Result<(), RunError> {
        Ok(())
    }

    async fn closed(&self) -> Result<(), RunError> {
        Ok(self.watcher().until(|reader, id| Ok((!is_open(reader, id)?).then_some(()))).await?)
    }

    async fn result(&self) -> Result<Json, RunError> {
        self.closed().await?;
        let records = self.queue.lifecycle.records.clone();
        let run = self.dispatch.run.clone();
        blocking(move || {
            if let Some(result) = records.store.read(|reader| reader.dispatch_result(&run.id))? {
                return Ok(result);
            }
            // It has no record if it was rolled back, or its thread was deleted.
            Ok(records.result(&run.thread, &run.id)?.unwrap_or_else(|| records.protocol.result(None, None)))
        })
        .await
    }
}

impl RunWatcher {
    async fn until<T: Send + 'static>(
        &mut self,
        query: impl Fn(&Reader, &str) -> Result<Option<T>, Failure> + Copy + Send + 'static,
    ) -> Result<T, Failure> {
        let mut failed_reads = 0;
        loop {
            let id = self.id.clone();
            match self.records.read(move |reader| query(reader, &id)).await {
                Ok(Some(found)) => return Ok(found),
                Ok(None) => failed_reads = 0,
                Err(failure) if failed_reads == MAX_FAILED_READS => return Err(failure),
                Err(failure) => {
                    tracing::debug!(run = &*self.id, %failure, "a run will be read again");
                    failed_reads += 1;
                }
            }
            self.changes.next().await;
        }
    }
}

impl StreamReader {
    async fn next_page(&mut self) -> Vec<Result<HeldEvent, Failure>> {
        let mut page = Vec::new();
        if let Err(failure) = self.read_page(&mut page).await {
            page.push(Err(failure));
            self.has_ended = true;
        }
        page
    }

    async fn read_page(&mut self, page: &mut Vec<Result<HeldEvent, Failure>>) -> Result<(), Failure> {
        let after = self.last_seen.unwrap_or_default();
        let query = move |reader: &Reader, id: &str| {
            let events = reader.run_events(id, after)?;
            let must_wait = events.is_empty() && is_open(reader, id)?;
            Ok((!must_wait).then_some(events))
        };
        let events = self.watcher.until(query).await?;
        self.has_ended = events.is_empty();
        for StoredEvent { id, serial, time, body } in events {
            let previous = EventId { number: id.number - 1, ..id };
            if id.number > 1 && self.last_seen.is_some_and(|seen| seen != previous) {
                return Err(fell_behind());
            }
            let event = body.to().map_err(|_| FailureKind::Store.because("an event of this stream is damaged"))?;
            let EventId { attempt, number } = id;
            page.push(Ok(HeldEvent { id: format!("{attempt}-{number}"), serial, attempt, time, event }));
            self.last_seen = Some(id);
        }
        Ok(())
    }
}

fn is_open(reader: &Reader, id: &str) -> Result<bool, Failure> {
    Ok(reader.dispatch(id)?.is_some_and(|dispatch| !dispatch.is_closed))
}

fn parse_id(id: &str) -> Option<EventId> {
    let (attempt, number) = id.split_once('-')?;
    Some(EventId { attempt: attempt.parse().ok()?, number: number.parse().ok()? })
}
