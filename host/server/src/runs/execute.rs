//! Carrying out one run, in a server or in a worker.

use std::sync::Arc;
use std::time::Duration;

use osier::catalog::{Ending, QueuedRun, Stage, now_ms};
use osier::{
    CancellationToken, EventSender, Failure, FailureKind, Json, Resume, Run, RunOptions, Runtime, ThreadState, Update,
};

use crate::app::App;
use crate::wire::events::{Part, Translator, kinds};
use crate::wire::messages::delta_in;
use crate::wire::run::{RunRequest, Strategy, breakpoints, status};

/// How often to try a thread that something other than the runs ahead is writing.
const BUSY_PAUSE: Duration = Duration::from_millis(50);

/// Where a run's stream goes.
pub(super) trait Outlet: Sync {
    fn push(&self, part: Part) -> impl Future<Output = ()> + Send;
}

pub(super) struct Work<'a, O> {
    pub app: &'a App,
    pub ticket: &'a Arc<QueuedRun>,
    pub request: &'a RunRequest,
    pub cancel: &'a CancellationToken,
    pub outlet: Option<&'a O>,
}

type Outcome = Result<ThreadState, Failure>;

pub(super) fn failure_of(outcome: &Outcome) -> Option<&Failure> {
    outcome.as_ref().map_or_else(Some, |state| state.error.as_ref())
}

impl<O: Outlet> Work<'_, O> {
    pub async fn send(&self, part: impl FnOnce() -> Part) {
        if let Some(outlet) = self.outlet {
            outlet.push(part()).await;
        }
    }

    pub async fn run_when_free(&self, mut stage: Stage) -> Outcome {
        while !self.cancel.is_cancelled() {
            let runtime = self.app.graph(&self.ticket.graph).map_err(|it| FailureKind::Graph.because(it.detail))?;
            // Boxed, since these futures are large and would be copied with each one around them.
            let outcome = match self.outlet {
                Some(outlet) => Box::pin(self.run_streamed(&runtime, &mut stage, outlet)).await,
                None => Box::pin(self.run(&runtime, &mut stage, None)).await,
            };
            let may_wait = self.request.strategy != Strategy::Reject || stage != Stage::Pending;
            if !(may_wait && matches!(outcome, Err(Failure { kind: FailureKind::Busy, .. }))) {
                return outcome;
            }
            self.cancel.run_until_cancelled(tokio::time::sleep(BUSY_PAUSE)).await;
        }
        Err(FailureKind::Cancelled.because("the run was cancelled before it began"))
    }

    /// Reports how the run ended. `is_recorded` says that it wrote that itself, with its thread's last writes.
    pub async fn conclude(&self, failure: Option<&Failure>, is_recorded: bool) -> Result<(), Failure> {
        let ending = Ending { checkpoint: None, error: failure.cloned() };
        let took = Duration::from_millis((now_ms() - self.ticket.created).max(0) as u64);
        let status = status(ending.stage());
        if !is_recorded {
            self.app.catalog.end(self.ticket, ending).await?;
        }
        if let Some(failure) = failure.filter(|failure| failure.kind != FailureKind::Cancelled) {
            self.send(|| Part::error(failure)).await;
        }
        self.app.metrics.ran(&self.ticket.graph, status, took);
        Ok(())
    }

    async fn run_streamed(&self, runtime: &Runtime, stage: &mut Stage, outlet: &O) -> Outcome {
        let (sender, mut events) = osier::events();
        let mut translator = Translator::new(self.ticket, self.request, runtime.graph());
        let relay = async {
            while let Some(event) = events.next().await {
                for part in translator.translate(&event) {
                    outlet.push(part).await;
                }
            }
        };
        let (outcome, ()) =
            tokio::join!(self.run(runtime, stage, Some(sender.only_these(kinds(&self.request.modes)))), relay);
        for part in outcome.as_ref().map_or(Vec::new(), |state| translator.conclude(state)) {
            outlet.push(part).await;
        }
        outcome
    }

    /// Does what is left of the request, given how far an earlier try or process got with it.
    async fn run(&self, runtime: &Runtime, stage: &mut Stage, events: Option<EventSender>) -> Outcome {
        let (Self { ticket, request, cancel, .. }, graph) = (self, runtime.graph());
        let terms = RunOptions {
            pause_before: breakpoints(graph, &request.pause_before)?,
            pause_after: breakpoints(graph, &request.pause_after)?,
            max_steps: request.max_steps,
            ticket: Some(Arc::clone(ticket)),
        };
        let checkpoint = |stage: Stage| request.checkpoint.iter().filter(move |_| stage == Stage::Pending);
        if let (Stage::Pending, Some(input)) = (*stage, &request.input) {
            let mut run = Run::new(delta_in(graph, input)).thread(&ticket.thread).abandon(true).terms(terms);
            run = request.context.clone().into_iter().fold(checkpoint(*stage).fold(run, Run::checkpoint), Run::context);
            run = events.into_iter().fold(run.cancel_on((*cancel).clone()), Run::events);
            return runtime.run(run).await.map_err(|error| error.failure());
        }
        if let (Stage::Pending, Some(edit)) = (*stage, &request.edit) {
            let update = Update::new(&ticket.thread, delta_in(graph, edit)).ticket(Arc::clone(ticket));
            runtime
                .update(checkpoint(*stage).fold(update, Update::checkpoint))
                .await
                .map_err(|error| error.failure())?;
            *stage = Stage::Edited;
        }
        let mut resume = checkpoint(*stage).fold(Resume::new(&ticket.thread).terms(terms), Resume::checkpoint);
        if let Some(answer) = request.answer.as_ref().filter(|_| *stage != Stage::Running) {
            resume = answered(resume, answer);
        }
        resume = request.context.clone().into_iter().fold(resume.cancel_on((*cancel).clone()), Resume::context);
        runtime.resume(events.into_iter().fold(resume, Resume::events)).await.map_err(|error| error.failure())
    }
}

/// An object whose keys all have the form of interrupt ids answers each. Anything else is the one answer.
fn answered(resume: Resume, answer: &Json) -> Resume {
    let is_id = |key: &String| key.len() == 16 && key.bytes().all(|byte| byte.is_ascii_hexdigit());
    match answer.entries().filter(|entries| !entries.is_empty() && entries.keys().all(is_id)) {
        Some(answers) => answers.into_iter().fold(resume, |resume, (id, answer)| resume.answer_to(id, answer)),
        None => resume.answer(answer.clone()),
    }
}
