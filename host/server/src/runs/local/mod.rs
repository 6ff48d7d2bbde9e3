//! Runs that this process carries out itself.
//!
//! The [`Board`] holds only those that are queued or running, and the streams of some that have just ended, so a
//! paused thread costs no memory.

mod board;
mod feed;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use axum::http::StatusCode;
pub use board::Board;
use feed::Feed;
use futures::{FutureExt, StreamExt};
use osier::catalog::{Ending, QueuedRun, Stage, now_ms};
use osier::{CancellationToken, Failure, FailureKind, Json};
use tokio::sync::watch;

use super::execute::{Outlet, Work, failure_of};
use super::{HEARTBEAT, Parts, RunHandle, crashed};
use crate::app::App;
use crate::error::{ApiError, Result};
use crate::wire::events::Part;
use crate::wire::run::{RunRequest, Strategy, result};

const RECORD_PAUSE: Duration = Duration::from_secs(1);

struct Job {
    ticket: Arc<QueuedRun>,
    request: RunRequest,
    /// A run that is only waited for has none, and so pays nothing for events.
    feed: Option<Feed>,
    cancel: CancellationToken,
    has_started: AtomicBool,
    rolls_back: AtomicBool,
    phase: watch::Sender<Phase>,
}

#[derive(Clone)]
enum Phase {
    Admitted,
    /// It is on disk.
    Accepted,
    /// With its result, or why it has none from this process.
    Over(Result<Json>),
}

impl Job {
    fn new(ticket: Arc<QueuedRun>, request: RunRequest, is_streamed: bool, phase: Phase) -> Arc<Self> {
        let (feed, phase) = (is_streamed.then(Feed::new), watch::Sender::new(phase));
        let (cancel, has_started, rolls_back) = Default::default();
        Arc::new(Self { ticket, request, feed, cancel, has_started, rolls_back, phase })
    }

    async fn carry_out(self: Arc<Self>, app: Arc<App>, board: Board, stage: Stage, ahead: Vec<Arc<Self>>) {
        // Whatever happens, the runs behind this one must get their turn.
        let result = AssertUnwindSafe(self.see_through(&app, stage, ahead)).catch_unwind().await;
        let result = result.unwrap_or_else(|_| Err(crashed()));
        let end = |result| {
            self.phase.send_replace(Phase::Over(result));
            self.feed.iter().for_each(Feed::close);
        };
        if let Err(refusal @ ApiError { status: StatusCode::INTERNAL_SERVER_ERROR, .. }) = &result {
            let failure = FailureKind::Store.because(&refusal.detail);
            if let Some(feed) = &self.feed {
                feed.push(Part::error(&failure)).await;
            }
            end(result.clone());
            app.closing.run_until_cancelled(self.record_failure(&app, failure)).await;
        }
        let result_bytes = result.as_ref().map_or(0, |result| result.text().len());
        // Only a client that has been told where the run is can come back for it.
        let is_known = self.feed.is_some() || now_ms() - self.ticket.created >= HEARTBEAT.as_millis() as i64;
        board.remove(&self, is_known.then(|| self.feed.as_ref().map_or(0, Feed::bytes) + result_bytes));
        end(result);
    }

    /// Its client has been told that the run failed, so the next start must not find it open and carry it out.
    async fn record_failure(&self, app: &App, failure: Failure) {
        let ending = Ending { checkpoint: None, error: Some(failure) };
        while app.catalog.end(&self.ticket, ending.clone()).await.is_err() {
            tokio::time::sleep(RECORD_PAUSE).await;
        }
        self.drop_temporary_thread(app).await.ok();
    }

    async fn drop_temporary_thread(&self, app: &App) -> Result<()> {
        if self.ticket.temporary {
            app.catalog.delete(&app.thread(&self.ticket.thread)?).await?;
        }
        Ok(())
    }

    async fn see_through(&self, app: &App, stage: Stage, ahead: Vec<Arc<Self>>) -> Result<Json> {
        let Self { ticket, request, cancel, .. } = self;
        let work = Work { app, ticket, request, cancel, outlet: self.feed.as_ref() };
        // A run that starts at once and is only waited for is recorded by its own first commit.
        if matches!(*self.phase.borrow(), Phase::Admitted) && (self.feed.is_some() || !ahead.is_empty()) {
            app.catalog.accept(ticket).await?;
            self.phase.send_replace(Phase::Accepted);
        }
        work.send(|| Part::metadata(ticket)).await;
        self.wait_for_turn(app, ahead).await?;
        self.has_started.store(!cancel.is_cancelled(), Ordering::Relaxed);

        let outcome = work.run_when_free(stage).await;
        work.conclude(failure_of(&outcome), outcome.is_ok()).await?;
        if outcome.is_err() {
            self.drop_temporary_thread(app).await?;
        }
        if self.rolls_back.load(Ordering::Relaxed) {
            app.catalog.roll_back(ticket).await?;
        }
        Ok(result(outcome.as_ref().ok(), failure_of(&outcome)))
    }

    /// Returns once the runs ahead have ended or this one is cancelled. It stays pending if the server stops first.
    async fn wait_for_turn(&self, app: &App, ahead: Vec<Arc<Self>>) -> Result<()> {
        if let strategy @ (Strategy::Interrupt | Strategy::Rollback) = self.request.strategy {
            ahead.iter().rev().for_each(|other| other.stop(strategy == Strategy::Rollback));
        }
        for other in ahead {
            tokio::select! {
                biased;
                () = self.cancel.cancelled() => break,
                () = app.closing.cancelled() => {
                    let detail = "the server is stopping; the run is kept, and will go on when the server starts again";
                    return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, detail));
                }
                _ = other.end() => {}
            }
        }
        Ok(())
    }

    fn stop(&self, roll_back: bool) {
        self.rolls_back.fetch_or(roll_back, Ordering::Relaxed);
        self.cancel.cancel();
    }

    async fn end(&self) -> Result<Json> {
        match self.reach(|phase| matches!(phase, Phase::Over(_))).await {
            Phase::Over(result) => result,
            _ => Err(ApiError::internal("the run was lost")),
        }
    }

    async fn reach(&self, is_there: impl FnMut(&Phase) -> bool) -> Phase {
        self.phase.subscribe().wait_for(is_there).await.map_or(Phase::Admitted, |phase| phase.clone())
    }
}

#[async_trait]
impl RunHandle for Job {
    fn thread(&self) -> &str {
        &self.ticket.thread
    }

    fn id(&self) -> &str {
        &self.ticket.id
    }

    fn is_temporary(&self) -> bool {
        self.ticket.temporary
    }

    fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Relaxed)
    }

    fn is_over(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Over(_))
    }

    async fn accepted(&self) -> Result<()> {
        match self.reach(|phase| !matches!(phase, Phase::Admitted)).await {
            Phase::Over(Err(refusal)) if refusal.status != StatusCode::SERVICE_UNAVAILABLE => Err(refusal),
            _ => Ok(()),
        }
    }

    fn parts(&self, last_id: Option<&str>) -> Option<Parts> {
        Some(self.feed.as_ref()?.after(last_id).boxed())
    }

    async fn result(&self, _: &Arc<App>) -> Result<Json> {
        self.end().await
    }

    async fn cancel(&self, _: &Arc<App>, roll_back: bool) -> Result<()> {
        self.stop(roll_back);
        Ok(())
    }
}
