//! Doing what is left of a run's request, through the runtime.

use std::sync::Arc;
use std::time::Duration;

use osier::{EventSender, Failure, FailureKind, Json, Resume, Run, RunOptions, Runtime, ThreadState, Update};
use osier_store::{BusyPolicy, Stage};

use crate::answers::AnswersBehind;
use crate::attempt::{RunAttempt, cancelled_before_start};
use crate::{DecodedRequest, RunRecords, StreamEvent};

/// How often to try a thread that something outside the queue is writing, such as the command line.
const BUSY_PAUSE: Duration = Duration::from_millis(50);

/// Where a run's stream goes.
pub(crate) trait EventSink: Sync {
    /// Waits if the stream's readers, or the store, are far behind.
    fn push(&self, event: StreamEvent) -> impl Future<Output = ()> + Send;
}

pub(crate) struct Execution<'a> {
    pub records: &'a RunRecords,
    pub attempt: &'a Arc<RunAttempt>,
    pub request: &'a dyn DecodedRequest,
    /// How far this or an earlier attempt has got.
    pub stage: Stage,
}

impl Execution<'_> {
    /// A run that begins and then fails gives a state with an error. `Err` means that its end is not recorded.
    pub async fn run_when_free(mut self, sink: Option<&impl EventSink>) -> Result<ThreadState, Failure> {
        let cancel = &self.attempt.cancellation.token;
        let mut has_waited = false;
        while !cancel.is_cancelled() {
            if let Some(state) = self.end_if_needless(sink).await? {
                return Ok(state);
            }
            let runtime = self.records.runtime(&self.attempt.run.graph)?;
            // Boxed, since these futures are large and would be copied with each one around them.
            let outcome = match sink {
                Some(sink) => Box::pin(self.run_streamed(&runtime, sink)).await,
                None => Box::pin(self.run(&runtime, None)).await,
            };
            let is_busy = matches!(outcome, Err(Failure { kind: FailureKind::Busy, .. }));
            let may_wait = self.request.on_busy() != BusyPolicy::Refuse || self.stage != Stage::Pending;
            if !is_busy || (!may_wait && self.has_other_run().await?) {
                return outcome;
            }
            self.attempt.cancellation.reopen();
            // The wait may be long, and the client is given the run's id meanwhile.
            if may_wait
                && !has_waited
                && let Some(accept) = self.attempt.accept_op()
            {
                self.records.store.commit(vec![accept]).await?;
            }
            has_waited = may_wait;
            cancel.run_until_cancelled(tokio::time::sleep(BUSY_PAUSE)).await;
        }
        Err(cancelled_before_start())
    }

    /// False if the thread was busy only for one commit, as when a sweep prunes it. That is no reason to refuse a run.
    async fn has_other_run(&self) -> Result<bool, Failure> {
        let run = self.attempt.run.clone();
        let thread = self.records.read(move |reader| reader.thread(&run.graph, &run.thread)).await?;
        Ok(thread.is_none_or(|thread| thread.end.is_none() && self.records.store.is_busy(&thread)))
    }

    async fn run_streamed(&mut self, runtime: &Runtime, sink: &impl EventSink) -> Result<ThreadState, Failure> {
        let mut encoder = self.request.encoder(&self.attempt.run, runtime.graph());
        let (sender, mut events) = osier::events();
        let sender = sender.only_these(encoder.kinds());
        let relay = async {
            while let Some(event) = events.next().await {
                for encoded in encoder.encode(&event) {
                    sink.push(encoded).await;
                }
            }
        };
        let (outcome, ()) = tokio::join!(self.run(runtime, Some(sender)), relay);
        let state = outcome?;
        if state.wakes_at.is_none() {
            for encoded in encoder.finish(&state) {
                sink.push(encoded).await;
            }
        }
        Ok(state)
    }

    async fn run(&mut self, runtime: &Runtime, events: Option<EventSender>) -> Result<ThreadState, Failure> {
        let mut instructions = self.request.plan(runtime.graph())?;
        let thread = &self.attempt.run.thread;
        let cancel = self.attempt.cancellation.token.clone();
        let options = RunOptions {
            user: self.attempt.run.user.as_deref().map(Into::into),
            may_park: self.attempt.is_recoverable,
            pause_before: instructions.pause_before,
            pause_after: instructions.pause_after,
            max_steps: instructions.max_steps,
            accepted_at: Some(self.attempt.run.created),
            answers: Some(Arc::new(AnswersBehind { records: self.records.clone(), run: self.attempt.run.clone() })),
            recorder: Some(self.attempt.clone()),
        };
        // Leave out what an earlier attempt has already written.
        if self.stage != Stage::Pending {
            instructions.input = None;
            instructions.edit = None;
            instructions.goto.clear();
            instructions.checkpoint = None;
        }
        if self.stage == Stage::Running {
            instructions.answers.clear();
        }

        if let Some(input) = instructions.input {
            let mut run = Run::new(input).thread(thread).abandon(true).options(options).cancel_on(cancel);
            if let Some(checkpoint) = instructions.checkpoint {
                run = run.checkpoint(checkpoint);
            }
            if let Some(context) = instructions.context {
                run = run.context(context);
            }
            if let Some(events) = events {
                run = run.events(events);
            }
            return runtime.run(run).await.map_err(|error| error.failure());
        }

        if instructions.edit.is_some() || !instructions.goto.is_empty() {
            let edit = instructions.edit.unwrap_or_else(Json::empty_object);
            let mut update = Update::new(thread, edit).recorder(self.attempt.clone());
            if !instructions.goto.is_empty() {
                update = update.or_create(self.attempt.run.user.as_deref());
            }
            for target in instructions.goto {
                update = update.goto(&target.node, target.input);
            }
            if let Some(checkpoint) = instructions.checkpoint.take() {
                update = update.checkpoint(checkpoint);
            }
            runtime.update(update).await.map_err(|error| error.failure())?;
            self.stage = Stage::Edited;
        }

        let mut resume = Resume::new(thread).options(options).cancel_on(cancel);
        for (question, answer) in instructions.answers {
            resume = match question {
                Some(question) => resume.answer_to(question, answer),
                None => resume.answer(answer),
            };
        }
        if let Some(checkpoint) = instructions.checkpoint {
            resume = resume.checkpoint(checkpoint);
        }
        if let Some(context) = instructions.context {
            resume = resume.context(context);
        }
        if let Some(events) = events {
            resume = resume.events(events);
        }
        runtime.resume(resume).await.map_err(|error| error.failure())
    }
}
