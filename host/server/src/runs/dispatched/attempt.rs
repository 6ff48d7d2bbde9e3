//! One attempt at a dispatched run. It goes on from wherever the last one got to.

use std::sync::Arc;

use futures::StreamExt;
use osier::catalog::{Dispatch, Report, RunRecord, Ticket, Topic};
use osier::{CancellationToken, Failure, FailureKind, Json, Status};

use super::Cluster;
use crate::app::App;
use crate::error::Refusal;
use crate::runs::execute::{Outlet, Work, failure_of};
use crate::runs::{is_open, stored_result};
use crate::wire::events::Part;
use crate::wire::run::{RunRequest, result};

impl Cluster {
    /// A failure of the store leaves the run for the next attempt, unless `may_give_up`.
    pub async fn attempt(&self, app: &Arc<App>, run: &str, number: i64, may_give_up: bool) -> Result<(), Failure> {
        let Some(dispatch) = self.lines.find(run)? else { return Ok(()) };
        if !dispatch.is_closed {
            let report = self.lines.take(dispatch.attempt(number)).await?;
            // Read only now, when no earlier attempt can change it.
            let result = match app.catalog.run(&dispatch.thread, run)? {
                Some(record) if is_open(record.stage) => {
                    let ticket = Arc::new(Ticket { attempt: Some(number), ..(*record.ticket).clone() });
                    self.carry_out(app, &dispatch, RunRecord { ticket, ..record }, &report, may_give_up).await?
                }
                // The last attempt was cut short after the run's end, and perhaps before the end of its stream.
                Some(record) => {
                    let result =
                        stored_result(app, record).await.or_else(|it| may_give_up.then(Json::empty_object).ok_or(it));
                    let result = result.map_err(failure)?;
                    if dispatch.streams {
                        report.push(Part::last(result.clone())).await;
                    }
                    Some(result)
                }
                None => None,
            };
            report.close(result).await?;
        }
        self.advance(&dispatch.thread).await
    }

    /// Returns the run's result, unless its last checkpoint will do for that.
    async fn carry_out(
        &self,
        app: &App,
        dispatch: &Dispatch,
        RunRecord { ticket, stage, .. }: RunRecord,
        report: &Report,
        may_give_up: bool,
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
        let of_store = failure.filter(|failure| failure.kind == FailureKind::Store);
        if let Some(failure) = of_store.filter(|_| !may_give_up) {
            return Err(failure.clone());
        }
        work.conclude(failure, outcome.is_ok() && of_store.is_none()).await?;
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

fn failure(refusal: Refusal) -> Failure {
    FailureKind::Store.because(refusal.detail)
}
