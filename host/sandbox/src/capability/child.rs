//! `call`: running another node as a child task.
//!
//! The host runs the child, which has a journal of its own. So a call that was cut short is simply started again, and
//! the caller's journal holds only that it began, whether the child sent an unsafe request, and its reply.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::FutureExt as _;
use osier_graph::{FailureKind, Json};
use serde::Deserialize;

use super::context::Reservation;
use super::definition::{GrantCheck, request_digest};
use super::handle::{CallHandle, ReplyPiece};
use super::registry::AnyCapability;
use crate::journal::{CallPlan, CallReply, Position, Question, ReplyForm};
use crate::task::{Abort, CallFuture, ChildCall, ChildEnd, ChildFuture, ChildReturn, RunningTask, Sleep};
use crate::text::clip;

pub const NAME: &str = "call";

pub struct CallNode;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    node: String,
    #[serde(default = "Json::null")]
    input: Json,
}

impl AnyCapability for CallNode {
    fn grant(&self) -> GrantCheck {
        GrantCheck::OwnKey("calls")
    }

    fn start(self: Arc<Self>, _: &str, task: &Arc<RunningTask>, request: &Json) -> Result<CallHandle, Abort> {
        let Request { node, input } = match request.to() {
            Ok(request) => request,
            Err(why) => return CallHandle::refused(FailureKind::Node.because(format!("bad `{NAME}` request: {why}"))),
        };
        // What the child reads is not among the caller's own reads, by which a cached result is found.
        task.is_cacheable.store(false, Relaxed);
        let summary = format!("{NAME} {}", clip(&node, 100));
        let (id, plan) = task.journal.lock().plan(request_digest(NAME, (&node, input.canonical())), true);
        let place = task.children.lock().add(&node);
        if let Some(handle) = CallHandle::repeated(task, id) {
            return Ok(handle.of_child(place));
        }
        if let CallPlan::Replay { order, reply } = plan {
            task.host().called(summary, true);
            return Ok(CallHandle::finished(task, id, [deliver(task, place, order, reply)]).of_child(place));
        }

        if let Err(denial) = task.host().check_call(&node) {
            return CallHandle::refused(denial);
        }
        task.calls.lock().check_caught_up()?;
        if !task.host().is_current() {
            return Err(Abort::Blocked);
        }
        task.journal.lock().check_size()?;
        let description = format!("a call to `{node}` with {}", input.preview(100));
        match plan {
            CallPlan::Diverged(unmatched, sent) => {
                return Err(Abort::Paused(Question::diverged(id, &description, ReplyForm::Json, unmatched, &sent)));
            }
            CallPlan::Live => task.host().record(task.journal.lock().record_child(id)),
            CallPlan::Unknown | CallPlan::Replay { .. } => {}
        }
        task.host().called(summary, false);
        let earlier_writes = task.children.lock().received_writes();
        run_child(task, place, ChildCall { id, node, input, description, earlier_writes })
    }
}

/// `place` is the child's among those of the task.
fn run_child(task: &Arc<RunningTask>, place: usize, call: ChildCall) -> Result<CallHandle, Abort> {
    let id = call.id;
    let mut input_bytes = Reservation::new(task);
    input_bytes.add_in_flight(call.input.text().len())?;
    let child = task.spec.host.clone().start_child(call)?;
    task.children.lock().running += 1;

    let (sender, handle) = CallHandle::live(task, id);
    let caller = task.clone();
    let future = Box::pin(async move {
        let returned = follow(&caller, place, child).await?;
        drop(input_bytes);
        // If it stopped, the guest goes on until it has nothing else to wait for.
        let Some(ChildReturn { reply, record }) = returned else { return Ok(()) };
        let mut journal = caller.journal.lock();
        let (order, entries) = journal.reply(id, reply.clone());
        record(entries);
        journal.check_size()?;
        drop(journal);
        caller.charge_host_bytes()?;
        sender.send(deliver(&caller, place, order, reply));
        Ok(())
    });
    task.new_calls.lock().push(CallFuture { must_finish: true, future });
    Ok(handle.of_child(place))
}

/// Waits for a child's reply. One that pauses or sleeps may go on for as long as its caller has other work.
async fn follow(caller: &RunningTask, place: usize, mut child: ChildFuture) -> Result<Option<ChildReturn>, Abort> {
    loop {
        let end = child.await;
        caller.children.lock().end(place, matches!(end, ChildEnd::Returned(_)));
        let (restarted, asleep) = match end {
            ChildEnd::Returned(returned) => return Ok(Some(returned)),
            ChildEnd::Stopped => return Ok(None),
            ChildEnd::Paused(restarted) => (restarted, None),
            ChildEnd::Asleep(until, restarted) => (restarted, Some(caller.sleeps.add(Sleep { until, is_child: true }))),
        };
        let stuck = |has_ended| poll_fn(move |cx| caller.children.lock().poll_stuck(has_ended, cx));
        tokio::select! {
            biased;
            () = stuck(false), if asleep.is_none() => return Ok(None),
            () = caller.interest.ended().then(|_| stuck(true)) => return Ok(None),
            restarted = restarted => child = restarted?,
        }
        caller.children.lock().running += 1;
    }
}

fn deliver(task: &RunningTask, place: usize, order: u64, reply: CallReply) -> ReplyPiece {
    if let Some(usage) = reply.usage {
        task.host().used(usage);
    }
    task.children.lock().set_writes(place, reply.writes);
    ReplyPiece { position: Position::of_reply(order), value: reply.value, is_last: true }
}
