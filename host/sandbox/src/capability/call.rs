//! The path of one outside call: replay it if the journal has its reply; otherwise check its grant,
//! make it, and record the reply.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use osier_graph::{Failure, FailureKind, Json};

use super::context::{CallContext, Reservation, TaskContext};
use super::definition::{CallInfo, CallOutcome, Capability, Effect, GrantCheck, Review};
use super::handle::{CallHandle, ReplyPiece};
use super::questions::{Questions, Unanswered};
use crate::journal::{CallPlan, CallReply, Position, Question, Retention};
use crate::resources::descriptors;
use crate::task::{Abort, CallFuture, ReadError, RunningTask, is_fatal};
use crate::text::clip;

const SUMMARY_BYTES: usize = 200;

/// Starts a call to `capability`, which is registered as `name`.
pub fn start<C: Capability>(
    capability: Arc<C>,
    name: &str,
    task: &Arc<RunningTask>,
    json: &Json,
) -> Result<CallHandle, Abort> {
    let context = TaskContext(task.clone());
    let mut request = match capability.parse(json, &context) {
        Ok(request) => request,
        Err(ReadError::Failed(failure)) => return CallHandle::refused(failure),
        Err(ReadError::Blocked) => return Err(Abort::Blocked),
    };
    let CallInfo { digest, mut effect, summary } = capability.describe(&request);
    let summary = clip(&summary, SUMMARY_BYTES).into_owned();
    let is_unsafe = matches!(effect, Effect::Unsafe { .. });
    let depends_on_order = is_unsafe || matches!(effect, Effect::MemoryRead | Effect::MemoryWrite);
    if depends_on_order {
        task.is_cacheable.store(false, Relaxed);
    }

    let (id, plan) = task.journal.lock().plan(digest, is_unsafe);
    if let Some(handle) = CallHandle::repeated(task, id) {
        return Ok(handle);
    }
    if let CallPlan::Replay { order, mut reply } = plan {
        task.host().called(summary, true);
        // The reply may rest on an answer to one of the call's own questions.
        if task.journal.lock().has_answers() {
            task.is_cacheable.store(false, Relaxed);
        }
        let earlier = std::mem::take(&mut reply.pieces).into_iter();
        let earlier = earlier.map(|(position, piece)| ReplyPiece { position, value: Ok(piece), is_last: false });
        return Ok(CallHandle::finished(task, id, earlier.chain([deliver(task, order, reply)])));
    }

    if C::GRANT == GrantCheck::ByName && !task.spec.grants.capabilities.contains_key(name) {
        let denial = format!("the capability `{name}` is not granted; add it to the node's `allow.capabilities`");
        return CallHandle::refused(FailureKind::Denied.because(denial).under("allow.capabilities"));
    }
    let mut permit = match capability.authorize(&request, &context) {
        Ok(permit) => permit,
        Err(failure) => return CallHandle::refused(failure),
    };
    task.calls.lock().check_caught_up()?;
    if depends_on_order && !task.host().is_current() {
        return Err(Abort::Blocked);
    }
    match capability.review(&mut request, &mut permit, Questions { task, call: id }) {
        Ok(Review::Unchanged) => {}
        Ok(Review::Edited) => effect = capability.describe(&request).effect,
        Ok(Review::Replied(reply)) => {
            let (order, entries) = task.journal.lock().reply(id, reply.clone());
            task.host().record(entries);
            return Ok(CallHandle::finished(task, id, [deliver(task, order, reply)]));
        }
        Err(Unanswered(question)) => return Err(task.pause(question)),
    }
    let mut request_bytes = Reservation::new(task);
    request_bytes.add_in_flight(json.text().len())?;
    task.journal.lock().check_size()?;
    if let Effect::Unsafe { description, reply_form } = &effect {
        match plan {
            CallPlan::Unknown if !capability.is_idempotent(&permit) => {
                return Err(Abort::Paused(Question::unknown(id, description, *reply_form)));
            }
            CallPlan::Diverged(unmatched, sent) => {
                return Err(Abort::Paused(Question::diverged(id, description, *reply_form, unmatched, &sent)));
            }
            _ => task.host().record(task.journal.lock().record_intent(id, description)),
        }
    }

    task.host().called(summary, false);
    let (sender, handle) = CallHandle::live(task, id);
    let must_finish = is_unsafe || matches!(effect, Effect::AwaitedRead | Effect::MemoryWrite);
    let future = Box::pin(async move {
        let _request_bytes = request_bytes;
        let call = CallContext::new(context, id, sender);
        let task = &call.task.0;
        if !matches!(effect, Effect::Wait | Effect::MemoryWrite) {
            task.host().flush().await?;
        }
        let perform = async {
            let _descriptor = if C::CONNECTS { Some(descriptors().take(&task.spec.tenant, 1).await) } else { None };
            capability.perform(request, permit, &call).await
        };
        let outcome = tokio::select! {
            biased;
            () = call.cancelled(), if !must_finish => return Ok(()),
            outcome = perform => outcome,
        };
        if let Some(piece) = record_outcome(&call, &effect, outcome)? {
            call.to_guest.send(piece);
        }
        Ok(())
    });
    task.new_calls.lock().push(CallFuture { must_finish, future });
    Ok(handle)
}

fn record_outcome(
    call: &CallContext,
    effect: &Effect,
    outcome: Result<CallOutcome, Failure>,
) -> Result<Option<ReplyPiece>, Abort> {
    let task = &call.task.0;
    let id = call.id;
    let (reply, write) = match (outcome, effect) {
        (Ok(CallOutcome::Abandoned), _) => return Ok(None),
        (Ok(CallOutcome::Paused(Unanswered(question))), _) => return Err(task.pause(question)),
        (Ok(CallOutcome::Replied(reply)), _) => (reply, None),
        (Ok(CallOutcome::WroteMemory(write, usage)), _) => {
            (CallReply { usage, ..CallReply::new(Json::null(), Retention::Always) }, Some(write))
        }
        (Ok(CallOutcome::Unknown), Effect::Unsafe { description, reply_form }) => {
            return Err(task.pause(Question::unknown(id, description, *reply_form)));
        }
        (Ok(CallOutcome::UnknownAs(description)), Effect::Unsafe { reply_form, .. }) => {
            return Err(task.pause(Question::unknown(id, &description, *reply_form)));
        }
        (Ok(CallOutcome::Unknown | CallOutcome::UnknownAs(_)), _) => {
            (CallReply::failed(FailureKind::Node.because("the call ended without a result"), Retention::Never), None)
        }
        (Err(failure), _) if is_fatal(&failure) => return Err(failure.into()),
        (Err(failure), _) => (CallReply::failed(failure, Retention::Never), None),
    };
    let mut journal = task.journal.lock();
    let (order, entries) = journal.reply(id, CallReply { pieces: call.take_pieces(), ..reply.clone() });
    match write {
        Some(write) => {
            journal.count_bytes(write.key.len() + write.value.as_ref().map_or(0, |value| value.text().len()));
            task.host().remember(write, entries);
        }
        None => task.host().record(entries),
    }
    // The size is checked last: an effect that happened must be recorded even if that passes the limit.
    journal.check_size()?;
    drop(journal);
    task.charge_host_bytes()?;
    Ok(Some(deliver(task, order, reply)))
}

fn deliver(task: &RunningTask, order: u64, reply: CallReply) -> ReplyPiece {
    if let Some(usage) = reply.usage {
        task.host().used(usage);
    }
    ReplyPiece { position: Position::of_reply(order), value: reply.value, is_last: true }
}
