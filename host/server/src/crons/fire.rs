//! What happens when a cron is due.

use std::sync::Arc;

use async_trait::async_trait;
use axum::http::StatusCode;
use osier::{Failure, FailureKind};
use osier_runs::{BusyPolicy, DecodedRequest, RunError, Runs, TimerHandler};
use osier_store::{Cron, Firing, Timer, now_ms};

use super::{next_firing, put_next_version};
use crate::app::App;
use crate::submit::{PreparedRun, claim_name};
use crate::wire::cron::run_body;

/// How long after its cron's `end_time` a firing that was due before then is still made.
const END_GRACE_MS: i64 = 60_000;

pub struct CronHandler(pub Arc<App>);

/// Why a firing has made no run.
enum NoRun {
    /// It makes none, for this reason.
    Skipped(&'static str),
    /// It will be tried again.
    Delayed(Failure),
}

#[async_trait]
impl TimerHandler for CronHandler {
    async fn fire(&self, _: &Runs, timer: &Timer) -> Result<(), Failure> {
        let app = &self.0;
        loop {
            let id = timer.id.clone();
            let cron = app.runs.records().read(move |reader| reader.cron(&id)).await?;
            let Some(mut cron) = cron.filter(|cron| cron.next == Some(timer.due)) else { return Ok(()) };
            cron.next = next_firing(&cron, now_ms().max(timer.due)).unwrap_or_else(|_| {
                tracing::error!(
                    cron = cron.id,
                    graph = cron.graph,
                    "a cron has stopped, since its schedule is not valid"
                );
                None
            });
            let reason = match start_run(app, cron.clone(), timer.due).await {
                Ok(()) => return Ok(()),
                Err(NoRun::Delayed(failure)) => return Err(failure),
                Err(NoRun::Skipped(reason)) => reason,
            };
            // If the run was refused because the cron has changed, so is this.
            match app.catalog.store().commit(vec![put_next_version(&mut cron)]).await {
                Ok(()) => {
                    tracing::warn!(
                        cron = cron.id,
                        graph = cron.graph,
                        user = cron.user,
                        reason,
                        "a firing was skipped"
                    );
                    return Ok(());
                }
                Err(Failure { kind: FailureKind::Busy, .. }) => {}
                Err(failure) => return Err(failure),
            }
        }
    }
}

/// Commits the run of the firing `due` together with `cron`, which has moved on to its next.
async fn start_run(app: &App, mut cron: Cron, due: i64) -> Result<(), NoRun> {
    if cron.end_time.is_some_and(|end| now_ms() > end.saturating_add(END_GRACE_MS)) {
        return Err(NoRun::Skipped("its end time has passed"));
    }
    let run =
        PreparedRun::exact(app, cron.user.as_deref(), run_body(&cron)).await.map_err(|error| match error.status {
            StatusCode::NOT_FOUND => NoRun::Skipped("its assistant is gone, or is no longer shared"),
            status if status.is_server_error() => NoRun::Delayed(FailureKind::Store.because(error.detail)),
            _ => NoRun::Skipped("its webhook or breakpoints do not fit the graph"),
        })?;
    if let (Some(_), Some(name)) = (&cron.name, &cron.thread) {
        claim_thread(app, name, &cron.graph).await?;
    }
    if let Some(last) = &cron.last {
        follow_last_run(app, last, run.request().on_busy(), cron.thread.is_some()).await?;
    }

    // It also names a new thread, so no user may be able to work it out and take that name first.
    let id = uuid::Uuid::now_v7().to_string();
    cron.last = Some(Firing { due, thread: cron.thread.clone().unwrap_or_else(|| id.clone()), run: id.clone() });
    let mut new = run.into_new_run(cron.thread.clone(), Some(id));
    new.ops.push(put_next_version(&mut cron));
    Ok(app.runs.submit(new).await?.accepted().await?)
}

/// Creates the thread of a graph file's cron first, so that its run cannot go to a user who takes that name.
async fn claim_thread(app: &App, name: &str, graph: &str) -> Result<(), NoRun> {
    claim_name(app, None, name, graph)
        .await
        .map_err(|error| NoRun::Delayed(FailureKind::Store.because(error.detail)))?;
    let thread = name.to_owned();
    let owner = app.runs.records().read(move |reader| reader.owner_of(&thread)).await.map_err(NoRun::Delayed)?;
    if owner.is_some_and(|owner| owner.user.is_some()) {
        Err(NoRun::Skipped("its thread belongs to a user"))
    } else {
        Ok(())
    }
}

/// Keeps a cron's runs from piling up. For runs on threads of their own, it also applies the strategy.
async fn follow_last_run(app: &App, last: &Firing, on_busy: BusyPolicy, shares_thread: bool) -> Result<(), NoRun> {
    let found = app.runs.find(&last.thread, &last.run).await.map_err(NoRun::Delayed)?;
    let Some(run) = found.filter(|run| !run.is_over()) else { return Ok(()) };
    match on_busy {
        BusyPolicy::Wait if !run.has_started() => Err(NoRun::Skipped("its last run has yet to start")),
        BusyPolicy::Refuse => Err(NoRun::Skipped("its last run is still going")),
        BusyPolicy::Cancel(mode) if !shares_thread => run.cancel(mode).await.map(drop).map_err(NoRun::Delayed),
        BusyPolicy::Wait | BusyPolicy::Cancel(_) => Ok(()),
    }
}

impl From<RunError> for NoRun {
    fn from(error: RunError) -> Self {
        match error {
            RunError::ThreadBusy(_) => Self::Skipped("its thread is busy"),
            RunError::NoThread(_) => Self::Skipped("its thread is gone"),
            RunError::OtherGraph { .. } => Self::Skipped("its thread belongs to another graph"),
            RunError::Failed(failure) if failure.kind == FailureKind::Store => Self::Delayed(failure),
            RunError::Failed(_) => Self::Skipped("its run was refused"),
            error => Self::Delayed(FailureKind::Busy.because(format!("a cron's run was not accepted: {error}"))),
        }
    }
}
