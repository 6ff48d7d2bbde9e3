//! Runs, from their acceptance to their end.
//!
//! The store's catalog is the truth about a run. The [`Board`] holds only those that are queued or running, and
//! the streams of some that have just ended, so a paused thread costs no memory.

mod board;
mod execute;
mod feed;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::http::StatusCode;
pub use board::Board;
pub use feed::Feed;
use osier::catalog::{RunRecord, Stage, Ticket, now_ms};
use osier::{CancellationToken, Failure, Json};
use tokio::sync::watch;

use crate::Notice;
use crate::app::App;
use crate::error::{Refusal, Result};
use crate::wire::run::{RunRequest, breakpoints};

/// A wait that lasts longer gets its headers, which say where to come back to, and then blank lines until the result.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

pub struct Job {
    pub ticket: Arc<Ticket>,
    pub request: RunRequest,
    /// A run that is only waited for has none, and so pays nothing for events.
    pub feed: Option<Feed>,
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

/// Puts a run on the board and sets it going. It goes on whatever becomes of the request.
pub fn submit(app: &Arc<App>, thread: Option<String>, body: Json, is_streamed: bool) -> Result<Arc<Job>> {
    if app.closing.is_cancelled() {
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping and takes no more runs"));
    }
    app.board.check_room(body.text().len()).inspect_err(|_| _ = app.metrics.overloads.inc())?;
    let request = RunRequest::parse(&body)?;
    let runtime = app.graph(&request.graph)?;
    breakpoints(runtime.graph(), &request.pause_before).and(breakpoints(runtime.graph(), &request.pause_after))?;
    let has_state = thread.as_ref().map_or(Ok(false), |name| check_thread(app, name, &request))?;
    if !has_state && request.input.is_none() {
        return Err(Refusal::invalid("a thread's first run needs an `input`, which may be `{}`"));
    }
    let new_id = || uuid::Uuid::now_v7().to_string();
    let ticket = Ticket {
        id: new_id(),
        temporary: thread.is_none() && !request.keeps_thread,
        thread: thread.unwrap_or_else(new_id),
        graph: request.graph.clone(),
        request: body,
        created: now_ms(),
        attempt: None,
    };
    let job = Job::new(Arc::new(ticket), request, is_streamed, Phase::Admitted);
    let ahead = app.board.admit(&job)?;
    tokio::spawn(execute::carry_out(app.clone(), job.clone(), Stage::Pending, ahead));
    Ok(job)
}

/// Refuses a thread that cannot take the run, and says whether it will have any state to go on from.
fn check_thread(app: &App, name: &str, request: &RunRequest) -> Result<bool> {
    osier::catalog::check_name(name)?;
    let is_busy = app.board.is_busy(name);
    match app.find_thread(name)?.map(|thread| thread.graph.filter(|_| thread.has_begun)) {
        None if !request.creates_thread && !is_busy => Err(Refusal::no_thread(name)),
        Some(Some(graph)) if graph != request.graph => Err(board::other_graph(name, &graph)),
        graph => Ok(is_busy || graph.flatten().is_some()),
    }
}

/// Sets going the runs that an earlier process accepted and did not end. Those of other graphs wait for theirs.
pub fn recover(app: &Arc<App>) -> Result<(), Failure> {
    let mut jobs = Vec::new();
    for RunRecord { ticket, stage, .. } in app.catalog.open_runs()? {
        if let (Ok(request), Ok(_)) = (RunRequest::parse(&ticket.request), app.graph(&ticket.graph)) {
            let job = Job::new(ticket, request, true, Phase::Accepted);
            jobs.push((app.board.restore(&job), job, stage));
        }
    }
    if !jobs.is_empty() {
        (app.config.notify)(Notice::Recovered(jobs.len()));
    }
    for (ahead, job, stage) in jobs {
        tokio::spawn(execute::carry_out(app.clone(), job, stage, ahead));
    }
    Ok(())
}

impl Job {
    fn new(ticket: Arc<Ticket>, request: RunRequest, is_streamed: bool, phase: Phase) -> Arc<Self> {
        let (feed, phase) = (is_streamed.then(Feed::new), watch::Sender::new(phase));
        let (cancel, has_started, rolls_back) = Default::default();
        Arc::new(Self { ticket, request, feed, cancel, has_started, rolls_back, phase })
    }

    pub fn cancel(&self, roll_back: bool) {
        self.rolls_back.fetch_or(roll_back, Ordering::Relaxed);
        self.cancel.cancel();
    }

    pub fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Relaxed)
    }

    pub fn is_over(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Over(_))
    }

    /// Waits until the run would survive a crash.
    pub async fn accepted(&self) -> Result<()> {
        match self.reach(|phase| !matches!(phase, Phase::Admitted)).await {
            Phase::Over(Err(refusal)) if refusal.status != StatusCode::SERVICE_UNAVAILABLE => Err(refusal),
            _ => Ok(()),
        }
    }

    pub async fn result(&self) -> Result<Json> {
        match self.reach(|phase| matches!(phase, Phase::Over(_))).await {
            Phase::Over(result) => result,
            _ => Err(Refusal::internal("the run was lost")),
        }
    }

    async fn reach(&self, is_there: impl FnMut(&Phase) -> bool) -> Phase {
        self.phase.subscribe().wait_for(is_there).await.map_or(Phase::Admitted, |phase| phase.clone())
    }
}
