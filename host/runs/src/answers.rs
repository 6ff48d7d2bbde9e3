//! Answers to a thread that is busy.
//!
//! An answer is an ordinary queued run, and so is safe once it is accepted. The run ahead of it takes it from the
//! queue if it has that question open, and marks it as taken in the commit that journals it. When the answer's own
//! turn comes, it resumes the thread as usual or, if it was taken, only reports where the thread stands.

use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use osier::{AnswerQueue, Failure, QueuedAnswers, RunRecorder, Status, ThreadState};
use osier_store::{QuestionOp, QueuedRun, RunOp, RunOutcome, Stage, Topic, now_ms};
use tokio::sync::broadcast::error::RecvError;

use crate::error::panicked;
use crate::execute::{EventSink, Execution};
use crate::queue::Submission;
use crate::records::blocking;
use crate::{RunError, RunHandle, RunPurpose, RunRecords, Runs};

/// How far down its thread's queue a run looks for answers.
const MAX_RUNS_SEARCHED: u32 = 256;

/// The answers that are queued behind `run`.
pub(crate) struct AnswersBehind {
    pub records: RunRecords,
    pub run: Arc<QueuedRun>,
}

#[async_trait]
impl AnswerQueue for AnswersBehind {
    async fn waiting(&self) -> Result<Vec<QueuedAnswers>, Failure> {
        let (records, run) = (self.records.clone(), self.run.clone());
        blocking(move || records.queued_answers(&run.graph, &run.thread)).await
    }

    fn changes(&self) -> BoxStream<'static, ()> {
        if let Some(signals) = self.records.store.signals() {
            return signals.changes(&Topic::Answers(self.run.thread.clone())).boxed();
        }
        let state = (self.records.answered_threads.subscribe(), self.run.clone());
        let changes = stream::unfold(state, |(mut threads, run)| async {
            loop {
                match threads.recv().await {
                    Ok(thread) if *thread != *run.thread => {}
                    Ok(_) | Err(RecvError::Lagged(_)) => return Some(((), (threads, run))),
                    Err(RecvError::Closed) => return None,
                }
            }
        });
        changes.boxed()
    }
}

impl Runs {
    /// Queues an answer for a thread that is busy, and has the run ahead look for it.
    pub(crate) async fn push_answer(&self, mut submission: Submission) -> Result<Arc<dyn RunHandle>, RunError> {
        let thread = submission.run.thread.clone();
        let runtime = self.records().runtime(&submission.run.graph)?;
        // Its own turn may be days away, so a late answer is told now.
        let answers = submission.decoded.plan(runtime.graph())?.answers;
        let name = thread.clone();
        let check = move || {
            let ids = Vec::from_iter(answers.iter().filter_map(|(id, _)| id.as_deref()));
            runtime.check_not_timed_out(&name, &ids).map_err(|error| error.failure())
        };
        blocking(check).await?;

        submission.ops.push(RunOp::WakeEarly { thread: thread.clone() }.into());
        submission.ops.push(QuestionOp::SignalAnswers(thread.clone()).into());
        let runs = self.clone();
        // A task of its own, so that a client that leaves cannot stop it half way.
        let push = tokio::spawn(async move {
            let handle = runs.queue().push(submission).await?;
            handle.accepted().await?;
            // There is no receiver unless a run has an open question.
            _ = runs.records().answered_threads.send(thread.as_str().into());
            runs.lifecycle.report(runs.announce_timers_of(thread).await);
            Ok(handle)
        });
        push.await.map_err(|_| panicked())?
    }
}

impl RunRecords {
    /// The answers at the front of a thread's queue. One behind another kind of run is for what that run leads to.
    pub(crate) fn queued_answers(&self, graph: &str, thread: &str) -> Result<Vec<QueuedAnswers>, Failure> {
        let runtime = self.runtime(graph)?;
        let mut queued = Vec::new();
        for id in self.store.read(|reader| reader.runs_yet_to_begin(thread, MAX_RUNS_SEARCHED))? {
            let Some(record) = self.get(thread, &id)? else { continue };
            if record.run.not_before.is_some() {
                continue;
            }
            let Ok(request) = self.protocol.decode(&record.request) else { break };
            match request.purpose() {
                RunPurpose::Answer => {}
                RunPurpose::TimeOut => continue,
                RunPurpose::Other => break,
            }
            let Ok(plan) = request.plan(runtime.graph()) else { break };
            let given_at = record.run.created;
            queued.push(QueuedAnswers { run: id, answers: plan.answers, given_at, context: plan.context });
        }
        Ok(queued)
    }
}

impl Execution<'_> {
    /// Ends a run that has nothing left to do, and returns its thread's state. `None` if it has work.
    pub async fn end_if_needless(&self, sink: Option<&impl EventSink>) -> Result<Option<ThreadState>, Failure> {
        let purpose = self.request.purpose();
        let may_be_taken = purpose == RunPurpose::Answer && self.attempt.unstored_request.is_none();
        if self.stage != Stage::Pending || !(may_be_taken || purpose == RunPurpose::TimeOut) {
            return Ok(None);
        }
        let (records, run) = (self.records.clone(), self.attempt.run.clone());
        let state = blocking(move || {
            if may_be_taken && !records.store.read(|reader| reader.are_answers_taken(&run.thread, &run.id))? {
                return Ok::<_, Failure>(None);
            }
            let state = records.runtime(&run.graph)?.state(&run.thread).map_err(|error| error.failure())?;
            Ok((may_be_taken || !is_overdue(&state, now_ms().max(run.created))).then_some(state))
        });
        let Some(state) = state.await? else { return Ok(None) };

        let outcome = RunOutcome { checkpoint: Some(state.checkpoint.clone()), error: state.error.clone() };
        let ops = self.attempt.accept_op().into_iter().chain(self.attempt.end(outcome));
        let values = self.attempt.keep_values(&|| state.state.output());
        self.records.store.commit(ops.chain(values).collect()).await?;
        if let Some(sink) = sink.filter(|_| state.error.is_none()) {
            let protocol = &self.records.protocol;
            sink.push(protocol.result_event(protocol.result(Some(&state), None))).await;
        }
        Ok(Some(state))
    }
}

/// Whether a thread is paused on a question whose deadline is not after `now`.
fn is_overdue(state: &ThreadState, now: i64) -> bool {
    state.status == Status::Paused && state.interrupts.iter().any(|asked| asked.deadline.is_some_and(|at| at <= now))
}
