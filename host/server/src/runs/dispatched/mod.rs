//! Runs that workers carry out.
//!
//! No server keeps anything about them, so any server can answer for any run. The first run of each thread's line is
//! handed to a [`Dispatcher`], and whoever closes it hands on the next.

mod attempt;
mod remote;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use osier::Failure;
use osier::catalog::{BusyPolicy, CancelMode, Dispatch, Lines, QueuedRun, Topic, now_ms};
use remote::Remote;

use super::{RunHandle, Runs, full};
use crate::Notice;
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::wire::run::{RunRequest, Strategy};

/// How often a server looks for runs whose dispatch was cut short.
const ROUND: Duration = Duration::from_secs(15);
/// How long the parts of a stream, and a closed run's result, are held for a client that comes back.
const KEPT: Duration = Duration::from_secs(600);

/// Gets runs to workers.
#[async_trait]
pub trait Dispatcher: Send + Sync {
    /// Has the workers of `queue` [attempt](crate::Worker::attempt) a run, one at a time, until one succeeds.
    /// Does nothing if that is under way already.
    async fn dispatch(&self, queue: &str, run: &str) -> Result<(), Failure>;
}

#[derive(Clone)]
pub struct Cluster {
    lines: Lines,
    dispatcher: Arc<dyn Dispatcher>,
    store_id: Arc<str>,
    max_runs: usize,
}

impl Cluster {
    pub fn new(lines: Lines, dispatcher: Arc<dyn Dispatcher>, max_runs: usize) -> Result<Self, Failure> {
        Ok(Self { store_id: lines.store_id()?.into(), lines, dispatcher, max_runs })
    }

    /// Named after the store too, so that a worker of another store never takes a run that it cannot find.
    pub fn queue(&self, graph: &str) -> String {
        format!("osier-{}-{graph}", self.store_id)
    }

    /// Takes up each swap that is made through any server, until the process stops.
    pub async fn follow_swaps(self, app: Arc<App>) {
        let mut changes = self.lines.changes(&Topic::Swaps);
        while changes.next().await.is_some() {
            for runtime in app.graphs() {
                app.warn(runtime.refresh_swaps().await);
            }
        }
    }

    async fn dispatch(&self, run: &Dispatch) -> Result<(), Failure> {
        self.dispatcher.dispatch(&self.queue(&run.graph), &run.run).await
    }

    /// Of a run that enters a line and one that leaves it, the later sees the other. So each line's first is dispatched.
    async fn advance(&self, thread: &str) -> Result<(), Failure> {
        match self.lines.open(Some(thread))?.first().filter(|first| !first.is_taken) {
            Some(first) => self.dispatch(first).await,
            None => Ok(()),
        }
    }

    /// Makes up for a process that died between a commit and a dispatch, and for a dispatcher that was away or forgot.
    async fn make_rounds(self, app: Arc<App>) {
        let ago = |time: Duration| now_ms() - time.as_millis() as i64;
        let mut before = i64::MAX;
        loop {
            let round = async {
                self.lines.expire(ago(KEPT)).await?;
                for first in self.lines.firsts(before)? {
                    self.dispatch(&first).await?;
                }
                Ok(())
            };
            app.warn(round.await);
            tokio::time::sleep(ROUND).await;
            before = ago(ROUND / 3);
        }
    }

    fn remote(&self, dispatch: Dispatch) -> Arc<dyn RunHandle> {
        Arc::new(Remote { cluster: self.clone(), dispatch })
    }
}

#[async_trait]
impl Runs for Cluster {
    async fn start(&self, app: &Arc<App>) -> Result<(), Failure> {
        // A server that had the store to itself may have left some, which are in no line.
        let mut left = 0;
        for record in app.catalog.open_runs()? {
            if self.lines.find(&record.ticket.id)?.is_none() {
                self.lines.enter(record.ticket, true, BusyPolicy::Wait).await?;
                left += 1;
            }
        }
        if left > 0 {
            (app.config.notify)(Notice::Recovered(left));
        }
        app.keep_running(self.clone().make_rounds(app.clone()));
        app.keep_running(self.clone().follow_swaps(app.clone()));
        Ok(())
    }

    fn check_room(&self, _: usize) -> Result<()> {
        let count = self.count()?;
        if count < self.max_runs { Ok(()) } else { Err(full(count)) }
    }

    async fn admit(
        &self,
        app: &Arc<App>,
        ticket: Arc<QueuedRun>,
        request: RunRequest,
        streams: bool,
    ) -> Result<Arc<dyn RunHandle>> {
        let entrance = match request.strategy {
            Strategy::Enqueue => BusyPolicy::Wait,
            Strategy::Reject => BusyPolicy::Alone,
            Strategy::Interrupt => BusyPolicy::Halt(CancelMode::Stop),
            Strategy::Rollback => BusyPolicy::Halt(CancelMode::RollBack),
        };
        let flight = self.remote(Dispatch::new(&ticket, streams));
        let (answer, answered) = tokio::sync::oneshot::channel();
        let (cluster, app) = (self.clone(), app.clone());
        // The run is accepted once it is stored, so the client does not wait for the dispatcher.
        tokio::spawn(async move {
            answer.send(cluster.lines.enter(ticket.clone(), streams, entrance).await).ok();
            app.warn(cluster.advance(&ticket.thread).await);
        });
        answered.await.map_err(ApiError::internal)??;
        Ok(flight)
    }

    fn find(&self, thread: &str, id: &str) -> Result<Option<Arc<dyn RunHandle>>> {
        Ok(self.lines.find(id)?.filter(|run| run.thread == thread).map(|run| self.remote(run)))
    }

    fn line(&self, thread: Option<&str>) -> Result<Vec<Arc<dyn RunHandle>>> {
        Ok(self.lines.open(thread)?.into_iter().map(|run| self.remote(run)).collect())
    }

    fn count(&self) -> Result<usize> {
        Ok(self.lines.count()? as usize)
    }

    async fn drain(&self) {}

    fn left(&self, _: &App) -> Result<usize, Failure> {
        Ok(0)
    }
}
