//! Bringing answers and deadlines to the open questions of a run, and telling its stream of them.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use osier_graph::{Failure, Json};
use osier_store::{PendingQuestion, QuestionOp, now_ms};
use tokio::time::{Instant, sleep, sleep_until};

use super::RunContext;
use super::questions::Delivery;
use crate::blocking::in_place;
use crate::thread::no_such_question;
use crate::{Event, EventKind, Interrupt, QueuedAnswers};

/// A run that pauses within this time reports its questions once, all together, as it ends.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(200);
/// How long a run waits before it reads the clock and its queue again, whatever it has been told.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// An [`Answerer`](crate::Answerer)'s way to a run.
#[derive(Clone)]
pub(crate) struct LiveQuestions(pub(super) Weak<RunContext>);

impl LiveQuestions {
    pub async fn answer(&self, id: &str, answer: Json) -> Result<bool, Failure> {
        let Some(run) = self.0.upgrade() else { return Ok(false) };
        match run.questions.deliver(&run.lease, &[(Some(id.to_owned()), answer)], now_ms(), None)? {
            Delivery::Taken => run.lease.flush().await.map(|()| true),
            Delivery::Closed => Ok(false),
            Delivery::Unmatched(open) => {
                run.lease.flush().await?;
                let open = Vec::from_iter(&open);
                Err(in_place(|| run.store.read(|reader| no_such_question(reader, run.thread, &open, Some(id))))?)
            }
        }
    }
}

impl RunContext {
    /// Runs `work`, and meanwhile attends to the questions that its tasks offer.
    pub async fn attending<T>(self: &Arc<Self>, work: impl Future<Output = T> + Unpin) -> T {
        if self.questions.is_used() {
            Box::pin(self.settle_questions()).await;
        }
        let attend = self.questions.offered.notified().then(|()| Box::pin(self.attend()));
        tokio::select! {
            biased;
            value = work => value,
            never = attend => never,
        }
    }

    /// Whether the run's queue holds answers that its questions have been closed to.
    pub async fn has_missed_answers(&self) -> bool {
        let queued = self.queued_answers().await;
        queued.iter().any(|queued| self.questions.would_take(&queued.answers, queued.given_at))
    }

    async fn attend<T>(&self) -> T {
        let mut changes: BoxStream<'static, ()> = match &self.options.answers {
            Some(queue) => queue.changes(),
            None => stream::pending().boxed(),
        };
        let mut announce_at = Some(Instant::now() + ANNOUNCE_AFTER);
        loop {
            // What was offered is shown to clients only once it is on disk. If that fails, so does the run.
            if let Err(failure) = self.lease.flush().await {
                tracing::debug!(%failure, "a run's questions were not stored");
            }
            let deadline = self.settle_questions().await;
            let left = deadline.map_or(LONGEST_WAIT, |at| Duration::from_millis((at - now_ms()).max(0) as u64));
            tokio::select! {
                () = self.questions.offered.notified() => {
                    announce_at.get_or_insert(Instant::now() + ANNOUNCE_AFTER);
                }
                () = sleep_until(announce_at.unwrap_or_else(Instant::now)), if announce_at.is_some() => {
                    announce_at = None;
                    self.announce_questions();
                }
                Some(()) = changes.next() => {}
                () = sleep(left.min(LONGEST_WAIT)) => {}
            }
        }
    }

    /// Takes the queued answers that fit, and then times out what is overdue. Returns the next deadline.
    async fn settle_questions(&self) -> Option<i64> {
        // Read first, so that an answer which was queued before a deadline is seen before that deadline is.
        let now = now_ms().max(self.options.accepted_at.unwrap_or(0));
        for QueuedAnswers { run, answers, given_at, .. } in self.queued_answers().await {
            let taken = QuestionOp::TakeAnswers(run).into();
            match self.questions.deliver(&self.lease, &answers, given_at, Some(taken)) {
                Ok(Delivery::Taken) => {}
                // Its run is refused when its turn comes, or fits a question that has yet to be asked.
                _ if answers.iter().all(|(id, _)| id.is_some()) => {}
                // Answers that name no question go to the questions in order.
                _ => break,
            }
        }
        self.questions.time_out(&self.lease, now).unwrap_or_else(|failure| {
            tracing::warn!(thread = self.thread_name, kind = %failure.kind, "a question cannot be timed out");
            None
        })
    }

    async fn queued_answers(&self) -> Vec<QueuedAnswers> {
        let Some(queue) = self.options.answers.as_ref().filter(|_| self.questions.has_open()) else {
            return Vec::new();
        };
        // The answers that this run has already taken must read as taken.
        let waiting = async { self.lease.flush().await.and(queue.waiting().await) }.await;
        let mut waiting = waiting.unwrap_or_else(|failure| {
            tracing::warn!(thread = self.thread_name, kind = %failure.kind, "queued answers cannot be read, and must wait");
            Vec::new()
        });
        // The host sets `user` for a thread that has one, whatever a client sends.
        let of_client = |context: &Json| {
            let mut entries = context.entries().unwrap_or_default();
            entries.retain(|name, _| name != "user" || self.tenant.user.is_none());
            Json::of(&entries).canonical()
        };
        let changes_context = |queued: &QueuedAnswers| {
            queued.context.as_ref().is_some_and(|context| of_client(context) != of_client(&self.context))
        };
        waiting.truncate(waiting.iter().position(changes_context).unwrap_or(waiting.len()));
        waiting
    }

    pub(super) fn announce_questions(&self) {
        let questions = self.questions.take_unannounced();
        let Some(events) = self.events.as_ref().filter(|events| events.wants(EventKind::Interrupt)) else { return };
        for question in questions {
            events.send(self.event_of(&question), Some(self.lease.receipt()));
        }
    }

    fn event_of(&self, question: &PendingQuestion) -> Event {
        let interrupt = Interrupt::from(question);
        Event {
            kind: EventKind::Interrupt,
            data: Json::of(&interrupt),
            node: interrupt.node,
            path: interrupt.path,
            step: question.step,
            reply: 0,
            task: interrupt.task,
            within: Vec::new(),
            state: None,
            chunk: None,
            detail: None,
        }
    }
}
