//! One attempt at a dispatched run. It goes on from wherever the last one got to.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::{FutureExt, StreamExt};
use osier::catalog::{Dispatch, Ending, QueuedRun, Report, RunRecord, Topic};
use osier::{CancellationToken, Failure, FailureKind, Json, Status};

use super::Cluster;
use crate::app::App;
use crate::error::ApiError;
use crate::runs::execute::{Outlet, Work, failure_of};
use crate::runs::{crashed, is_open, stored_result};
use crate::wire::events::Part;
use crate::wire::run::{RunRequest, result};

impl Cluster {
    /// A failure of the store or of this worker leaves the run for the next attempt, unless `may_give_up`.
    pub async fn attempt(&self, app: &Arc<App>, run: &str, number: i64, may_give_up: bool) -> Result<(), Failure> {
        let Some(dispatch) = self.lines.find(run)? else { return Ok(()) };
        if !dispatch.is_closed {
            let report = self.lines.take(dispatch.attempt(number)).await?;
            // Read only now, when no earlier attempt can change it.
            let record = app.catalog.run(&dispatch.thread, run).map(|record| record.map(|it| attempted(it, number)));
            let ticket = record.iter().flatten().next().map(|record| record.ticket.clone());
            let finish = AssertUnwindSafe(async { self.finish(app, &dispatch, record?, &report).await }).catch_unwind();
            let result = match finish.await.unwrap_or_else(|_| Err(failure(crashed()))) {
                Err(failure) if may_give_up || dispatch.halt.is_some() => {
                    if let Some(ticket) = &ticket {
                        app.catalog.end(ticket, Ending { checkpoint: None, error: Some(failure.clone()) }).await?;
                    }
                    report.push(Part::error(&failure)).await;
                    Some(result(None, Some(&failure)))
                }
                result => result?,
            };
            report.close(result).await?;
        }
        self.advance(&dispatch.thread).await
    }

    /// Returns the run's result, unless its last checkpoint will do for that.
    async fn finish(
        &self,
        app: &Arc<App>,
        dispatch: &Dispatch,
        record: Option<RunRecord>,
        report: &Report,
    ) -> Result<Option<Json>, Failure> {
        let Some(record) = record else { return Ok(None) };
        if is_open(record.stage) {
            return self.carry_out(app, dispatch, record, report).await;
        }
        // The last attempt was cut short after the run's end, and perhaps before the end of its stream.
        let result = stored_result(app, record).await.map_err(failure)?;
        if dispatch.streams {
            report.push(Part::last(result.clone())).await;
        }
        Ok(Some(result))
    }

    async fn carry_out(
        &self,
        app: &App,
        dispatch: &Dispatch,
        RunRecord { ticket, stage, .. }: RunRecord,
        report: &Report,
    ) -> Result<Option<Json>, Failure> {
        let (request, cancel) = (RunRequest::parse(&ticket.request).map_err(failure)?, CancellationToken::new());
        let work = Work {
            app,
            ticket: &ticket,
            request: &request,
            cancel: &cancel,
            outlet: dispatch.streams.then_some(report),
        };
        if dispatch.halt.is_some() {
            cancel.cancel();
        }
        if !dispatch.is_taken {
            work.send(|| Part::metadata(&ticket)).await;
        }
        let run = async {
            // So a run that comes after a swap has the new code, however late the swap's signal is.
            if !cancel.is_cancelled() {
                app.graph(&ticket.graph).map_err(failure)?.refresh_swaps().await?;
            }
            work.run_when_free(stage).await
        };
        let outcome = tokio::select! {
            biased;
            never = self.obey(&ticket.id, &cancel) => never,
            outcome = run => outcome,
        };
        let failure = failure_of(&outcome);
        if let Some(failure) = failure.filter(|failure| failure.kind == FailureKind::Store) {
            return Err(failure.clone());
        }
        work.conclude(failure, outcome.is_ok()).await?;
        let is_in_thread = !ticket.temporary && outcome.as_ref().is_ok_and(|state| state.status == Status::Done);
        Ok((!is_in_thread).then(|| result(outcome.as_ref().ok(), failure)))
    }

    /// Cancels once any server has told the run to stop. It looks once before it first waits, and never returns.
    async fn obey<T>(&self, run: &str, cancel: &CancellationToken) -> T {
        let mut changes = self.lines.changes(&Topic::Stop(run.to_owned()));
        while !self.lines.find(run).is_ok_and(|run| run.is_some_and(|run| run.halt.is_some())) {
            changes.next().await;
        }
        cancel.cancel();
        std::future::pending().await
    }
}

impl Outlet for Report {
    /// If the store fails the run goes on, and it is the closing that fails.
    async fn push(&self, part: Part) {
        self.add(Json::of(&part)).await.ok();
    }
}

fn attempted(record: RunRecord, number: i64) -> RunRecord {
    RunRecord { ticket: Arc::new(QueuedRun { attempt: Some(number), ..(*record.ticket).clone() }), ..record }
}

fn failure(refusal: ApiError) -> Failure {
    FailureKind::Store.because(refusal.detail)
}
