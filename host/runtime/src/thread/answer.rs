//! Settling a question: by an answer, or at its deadline.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use osier_graph::{Failure, FailureKind, Json, Name};
use osier_sandbox::Question;
use osier_store::{
    Op, PendingQuestion, Reader, RunEnd, Status, TaskEvent, Thread, ThreadKey, TimedOutQuestion, Timer, TimerOp,
};

use super::check_limits;
use crate::{Error, Runtime};

impl Runtime {
    /// Fails if any of the thread's questions with these ids has timed out.
    pub fn check_not_timed_out(&self, thread: &str, interrupts: &[&str]) -> Result<(), Error> {
        let threads = self.threads_view();
        Ok(threads.store.get()?.read(|reader| {
            let Some(thread) = reader.thread(&threads.graph().name, thread)? else { return Ok(()) };
            let pending = thread.end.as_ref().map_or(&thread.asking, |end| &end.pending);
            let pending = HashSet::<_>::from_iter(pending.iter().map(|question| &*question.id));
            let others = HashSet::<_>::from_iter(interrupts.iter().copied().filter(|id| !pending.contains(id)));
            if others.is_empty() {
                return Ok(());
            }
            let late = reader.timed_out_questions(thread.key)?.into_iter().rfind(|it| others.contains(&*it.id));
            late.map_or(Ok(()), |question| Err(FailureKind::Input.because(went_on(&question))))
        })?)
    }
}

/// The earliest deadline of `questions`, in milliseconds since 1970.
#[doc(hidden)]
pub fn first_deadline(questions: &[PendingQuestion]) -> Option<i64> {
    questions.iter().filter_map(deadline_of).min()
}

/// The op that keeps the thread's timer in step with how a run has ended. `thread` is as it was before that run.
pub(crate) fn deadline_timer_op(thread: &Thread, end: &RunEnd) -> Option<Op> {
    let timer = |due| Timer::of_deadline(thread.key, &thread.graph, &thread.name, thread.user.as_deref(), due);
    if end.status == Status::Paused
        && let Some(due) = first_deadline(&end.pending)
    {
        return Some(TimerOp::Set(timer(due)).into());
    }
    let due = first_deadline(&thread.end.as_ref()?.pending)?;
    let Timer { kind, id, .. } = timer(due);
    Some(TimerOp::Clear { kind, id, due: None }.into())
}

/// The place in `pending` of the question that an answer with this id, or with none, is for.
pub(crate) fn find_question(pending: &[&PendingQuestion], id: Option<&str>) -> Option<usize> {
    match id {
        Some(id) => pending.iter().position(|question| question.id == id),
        None => (pending.len() == 1).then_some(0),
    }
}

/// The op that adds `answer` to the journal of the task that asked. `given_at` is in milliseconds since 1970.
pub(crate) fn answer_op(pending: &PendingQuestion, answer: &Json, given_at: i64) -> Result<Op, Failure> {
    check_limits("answer", answer)?;
    let question = parse_question(pending)?;
    if let Some(deadline) = question.deadline().filter(|deadline| deadline.at <= given_at) {
        let problem = timed_out(&pending.id, &pending.node, deadline.at);
        return Err(FailureKind::Input.because(format!("{problem}; the thread goes on without an answer")));
    }
    Ok(Op::TaskEvent(pending.task_id, TaskEvent::Journal(Json::of(&[question.answer(answer.clone())?]))))
}

/// The ops that tell the task that asked that its `deadline` has passed.
pub(crate) fn timeout_ops(pending: &PendingQuestion, deadline: i64) -> Result<[Op; 2], Failure> {
    let entry = TaskEvent::Journal(Json::of(&[parse_question(pending)?.time_out()]));
    let record = TaskEvent::TimedOut(TimedOutQuestion { id: pending.id.clone(), node: pending.node.clone(), deadline });
    Ok([entry, record].map(|event| Op::TaskEvent(pending.task_id, event)))
}

/// When a question times out, in milliseconds since 1970.
pub(crate) fn deadline_of(pending: &PendingQuestion) -> Option<i64> {
    Some(parse_question(pending).ok()?.deadline()?.at)
}

/// Why [`find_question`] found none.
pub(crate) fn no_such_question(
    reader: &Reader,
    thread: ThreadKey,
    pending: &[&PendingQuestion],
    id: Option<&str>,
) -> Result<Failure, Failure> {
    let is_meant = |question: &TimedOutQuestion| id.map_or(pending.is_empty(), |id| question.id == id);
    if let Some(late) = reader.timed_out_questions(thread)?.into_iter().rfind(is_meant) {
        let start = if id.is_none() { "no question is waiting for an answer; " } else { "" };
        return Ok(FailureKind::Input.because(format!("{start}{}", went_on(&late))));
    }
    if pending.is_empty() {
        return Ok(FailureKind::Input.because("no question is waiting for an answer; resume without one"));
    }
    let listed: Vec<_> = pending.iter().map(|question| format!("{} (node `{}`)", question.id, question.node)).collect();
    let listed = listed.join(", ");
    Ok(FailureKind::Input.because(match id {
        Some(id) => format!("no pending question has the id `{id}`. Pending: {listed}"),
        None => format!("several questions are pending, so name one with `--interrupt`: {listed}"),
    }))
}

fn went_on(question: &TimedOutQuestion) -> String {
    format!("{}, and its task went on without an answer", timed_out(&question.id, &question.node, question.deadline))
}

fn timed_out(id: &str, node: &Name, deadline: i64) -> String {
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(deadline.max(0) as u64);
    format!("question {id} of the node `{node}` timed out at {}", humantime::format_rfc3339_seconds(time))
}

fn parse_question(pending: &PendingQuestion) -> Result<Question, Failure> {
    pending.question.to().map_err(|_| FailureKind::Store.because("a question is not in the stored format"))
}
