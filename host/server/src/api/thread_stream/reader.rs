//! Reading the events of a thread's runs, one run after another.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use osier::{Failure, FailureKind};
use osier_runs::{EventStream, FollowFrom, HeldEvent, StreamEvent, ThreadFollower, now_ms};

use crate::app::App;
use crate::error::Result;
use crate::reads::Reads;
use crate::users::Caller;
use crate::wire::protocol::{end_event, is_end};

pub struct ThreadEvent {
    pub run: Arc<RunName>,
    /// One that stands in for events that are not held has the serial 0.
    pub held: HeldEvent,
}

pub struct RunName {
    pub id: String,
    pub graph: String,
}

struct ThreadReader {
    app: Arc<App>,
    reads: Reads,
    caller: Caller,
    thread: String,
    follower: ThreadFollower,
    current: Option<(Arc<RunName>, EventStream)>,
    summary: VecDeque<ThreadEvent>,
}

/// The events of the runs that `caller` may see. It ends after a failure, and between runs once the server is stopping.
pub async fn thread_events(
    app: Arc<App>,
    reads: Reads,
    caller: Caller,
    thread: String,
    from: FollowFrom,
) -> Result<impl Stream<Item = Result<ThreadEvent, Failure>>> {
    let follower = app.runs.follow_thread(&thread, from).await?;
    let reader = ThreadReader { app, reads, caller, thread, follower, current: None, summary: VecDeque::new() };
    Ok(stream::try_unfold(reader, async |mut reader| Ok(reader.next().await?.map(|event| (event, reader)))))
}

impl ThreadReader {
    async fn next(&mut self) -> Result<Option<ThreadEvent>, Failure> {
        loop {
            if let Some(event) = self.summary.pop_front() {
                return Ok(Some(event));
            }
            if let Some((run, mut events)) = self.current.take() {
                match events.next().await.transpose()? {
                    Some(held) => {
                        if is_end(&held.event) {
                            // The run leaves its queue first, so that a client that has this finds the thread idle.
                            events.next().await;
                        } else {
                            self.current = Some((run.clone(), events));
                        }
                        return Ok(Some(ThreadEvent { run, held }));
                    }
                    None if self.app.closing.is_cancelled() => return Ok(None),
                    None => self.finish_from_record(run).await?,
                }
                continue;
            }
            let Some(next) = self.app.closing.run_until_cancelled(self.follower.next()).await else { return Ok(None) };
            let next = next?;
            match next.stream {
                Some((run, _)) if !self.caller.may_see(run.user.as_deref()) => {}
                Some((run, events)) => {
                    self.current = Some((Arc::new(RunName { id: run.id, graph: run.graph }), events))
                }
                None => _ = self.summarize(next.id).await?,
            }
        }
    }

    /// Ends a stream whose last events were lost with the process that made them.
    async fn finish_from_record(&mut self, run: Arc<RunName>) -> Result<(), Failure> {
        if self.summarize(run.id.clone()).await? {
            self.summary.pop_front();
        } else {
            let rolled_back = FailureKind::Cancelled.because("the run was rolled back");
            self.summary.push_back(stand_in(&run, end_event(None, Some(&rolled_back)), now_ms()));
        }
        Ok(())
    }

    /// Queues the start, result and end of a run. False if the caller has no such run.
    async fn summarize(&mut self, id: String) -> Result<bool, Failure> {
        let (caller, thread) = (self.caller.clone(), self.thread.clone());
        let load = self.reads.load(move |app| {
            let records = app.runs.records();
            let record = records.get(&thread, &id)?.filter(|record| caller.may_see(record.run.user.as_deref()));
            let Some(record) = record else { return Ok(VecDeque::new()) };
            let run = Arc::new(RunName { id: id.clone(), graph: record.run.graph.clone() });
            Ok(records.summary(&record)?.into_iter().map(|event| stand_in(&run, event, record.updated)).collect())
        });
        self.summary = load.await.map_err(|error| FailureKind::Store.because(error.detail))?;
        Ok(!self.summary.is_empty())
    }
}

fn stand_in(run: &Arc<RunName>, event: StreamEvent, time: i64) -> ThreadEvent {
    ThreadEvent { run: run.clone(), held: HeldEvent { id: event.name.clone(), serial: 0, attempt: 0, time, event } }
}
