//! Carrying out one run.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use futures::FutureExt;
use osier::catalog::{Ending, Stage, now_ms};
use osier::{EventSender, Failure, FailureKind, Json, Resume, Run, Runtime, Terms, ThreadState, Update};

use super::{Feed, HEARTBEAT, Job, Phase};
use crate::app::App;
use crate::error::{Refusal, Result};
use crate::wire::events::{Part, Translator, kinds};
use crate::wire::messages::delta_in;
use crate::wire::run::{Strategy, breakpoints, result, status};

/// How often to try a thread that something other than a run of this server is writing.
const BUSY_PAUSE: Duration = Duration::from_millis(50);

pub(super) async fn carry_out(app: Arc<App>, job: Arc<Job>, stage: Stage, ahead: Vec<Arc<Job>>) {
    // Whatever happens, the runs behind this one must get their turn.
    let result = AssertUnwindSafe(see_through(&app, &job, stage, ahead)).catch_unwind().await;
    let result = result.unwrap_or_else(|_| Err(Refusal::internal("the run crashed; the server's log says where")));
    let result_bytes = result.as_ref().map_or(0, |result| result.text().len());
    // Only a client that has been told where the run is can come back for it.
    let is_known = job.feed.is_some() || now_ms() - job.ticket.created >= HEARTBEAT.as_millis() as i64;
    app.board.remove(&job, is_known.then(|| job.feed.as_ref().map_or(0, Feed::bytes) + result_bytes));
    job.phase.send_replace(Phase::Over(result));
    job.feed.iter().for_each(Feed::close);
}

async fn see_through(app: &App, job: &Job, stage: Stage, ahead: Vec<Arc<Job>>) -> Result<Json> {
    let (ticket, since) = (&job.ticket, Instant::now());
    // A run that starts at once and is only waited for is recorded by its own first commit.
    if matches!(*job.phase.borrow(), Phase::Admitted) && (job.feed.is_some() || !ahead.is_empty()) {
        app.catalog.accept(ticket).await?;
        job.phase.send_replace(Phase::Accepted);
    }
    send(job, || Part::metadata(ticket)).await;
    wait_for_turn(app, job, ahead).await?;

    let outcome = if job.cancel.is_cancelled() { Err(cancelled()) } else { run_when_free(app, job, stage).await };
    let ending =
        Ending { checkpoint: None, error: outcome.as_ref().map_or_else(|it| Some(it.clone()), |it| it.error.clone()) };
    if outcome.is_err() {
        app.catalog.end(ticket, ending.clone()).await?;
        if ticket.temporary {
            app.catalog.delete(&app.thread(&ticket.thread)?).await?;
        }
    }
    if job.rolls_back.load(Ordering::Relaxed) {
        app.catalog.roll_back(ticket).await?;
    }
    if let Some(failure) = ending.error.as_ref().filter(|failure| failure.kind != FailureKind::Cancelled) {
        send(job, || Part::error(failure)).await;
    }
    app.metrics.ran(&ticket.graph, status(ending.stage()), since.elapsed());
    Ok(result(outcome.as_ref().ok(), ending.error.as_ref()))
}

/// Returns once the runs ahead have ended or this one is cancelled. It stays pending if the server stops first.
async fn wait_for_turn(app: &App, job: &Job, ahead: Vec<Arc<Job>>) -> Result<()> {
    if let strategy @ (Strategy::Interrupt | Strategy::Rollback) = job.request.strategy {
        ahead.iter().rev().for_each(|other| other.cancel(strategy == Strategy::Rollback));
    }
    for other in ahead {
        tokio::select! {
            biased;
            () = job.cancel.cancelled() => break,
            () = app.closing.cancelled() => {
                let detail = "the server is stopping; the run is kept, and will go on when the server starts again";
                return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, detail));
            }
            _ = other.result() => {}
        }
    }
    Ok(())
}

async fn run_when_free(app: &App, job: &Job, mut stage: Stage) -> Result<ThreadState, Failure> {
    job.has_started.store(true, Ordering::Relaxed);
    loop {
        let runtime = app.graph(&job.ticket.graph).map_err(|refusal| FailureKind::Graph.because(refusal.detail))?;
        // Boxed, since these futures are large and would be copied with each one around them.
        let outcome = match &job.feed {
            Some(feed) => Box::pin(run_streamed(&runtime, job, &mut stage, feed)).await,
            None => Box::pin(run(&runtime, job, &mut stage, None)).await,
        };
        match outcome {
            Err(Failure { kind: FailureKind::Busy, .. }) if job.request.strategy != Strategy::Reject => {
                job.cancel.run_until_cancelled(tokio::time::sleep(BUSY_PAUSE)).await.ok_or_else(cancelled)?;
            }
            outcome => return outcome,
        }
    }
}

async fn run_streamed(runtime: &Runtime, job: &Job, stage: &mut Stage, feed: &Feed) -> Result<ThreadState, Failure> {
    let (sender, mut events) = osier::events();
    let mut translator = Translator::new(&job.ticket, &job.request, runtime.graph());
    let relay = async {
        while let Some(event) = events.next().await {
            for part in translator.translate(&event) {
                feed.push(part).await;
            }
        }
    };
    let (outcome, ()) =
        tokio::join!(run(runtime, job, stage, Some(sender.only_these(kinds(&job.request.modes)))), relay);
    for part in outcome.as_ref().map_or(Vec::new(), |state| translator.conclude(state)) {
        feed.push(part).await;
    }
    outcome
}

/// Does what is left of the request, given how far an earlier try or process got with it.
async fn run(
    runtime: &Runtime,
    job: &Job,
    stage: &mut Stage,
    events: Option<EventSender>,
) -> Result<ThreadState, Failure> {
    let (Job { ticket, request, cancel, .. }, graph) = (job, runtime.graph());
    let terms = Terms {
        pause_before: breakpoints(graph, &request.pause_before)?,
        pause_after: breakpoints(graph, &request.pause_after)?,
        max_steps: request.max_steps,
        ticket: Some(ticket.clone()),
    };
    let checkpoint = |stage: Stage| request.checkpoint.iter().filter(move |_| stage == Stage::Pending);
    if let (Stage::Pending, Some(input)) = (*stage, &request.input) {
        let mut run = Run::new(delta_in(graph, input)).thread(&ticket.thread).abandon(true).terms(terms);
        run = request.context.clone().into_iter().fold(checkpoint(*stage).fold(run, Run::checkpoint), Run::context);
        run = events.into_iter().fold(run.cancel_on(cancel.clone()), Run::events);
        return runtime.run(run).await.map_err(|error| error.failure());
    }
    if let (Stage::Pending, Some(edit)) = (*stage, &request.edit) {
        let update = Update::new(&ticket.thread, delta_in(graph, edit)).ticket(ticket.clone());
        runtime.update(checkpoint(*stage).fold(update, Update::checkpoint)).await.map_err(|error| error.failure())?;
        *stage = Stage::Edited;
    }
    let mut resume = checkpoint(*stage).fold(Resume::new(&ticket.thread).terms(terms), Resume::checkpoint);
    if let Some(answer) = request.answer.as_ref().filter(|_| *stage != Stage::Running) {
        resume = answered(resume, answer);
    }
    resume = request.context.clone().into_iter().fold(resume.cancel_on(cancel.clone()), Resume::context);
    runtime.resume(events.into_iter().fold(resume, Resume::events)).await.map_err(|error| error.failure())
}

/// An object whose keys all have the form of interrupt ids answers each. Anything else is the one answer.
fn answered(resume: Resume, answer: &Json) -> Resume {
    let is_id = |key: &String| key.len() == 16 && key.bytes().all(|byte| byte.is_ascii_hexdigit());
    match answer.entries().filter(|entries| !entries.is_empty() && entries.keys().all(is_id)) {
        Some(answers) => answers.into_iter().fold(resume, |resume, (id, answer)| resume.answer_to(id, answer)),
        None => resume.answer(answer.clone()),
    }
}

async fn send(job: &Job, part: impl FnOnce() -> Part) {
    if let Some(feed) = &job.feed {
        feed.push(part()).await;
    }
}

fn cancelled() -> Failure {
    FailureKind::Cancelled.because("the run was cancelled before it began")
}
