//! `call`: running another node as a child task.
//!
//! The host runs the child, which has a journal of its own. So a call that was cut short is simply started again, and
//! the caller's journal holds only that it began, whether the child sent an unsafe request, and its reply.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::channel::mpsc;
use osier_graph::{FailureKind, Json};
use serde::Deserialize;

use super::context::Reservation;
use super::definition::{GrantCheck, request_digest};
use super::handle::{CallHandle, ReplyPiece};
use super::registry::AnyCapability;
use crate::journal::{CallPlan, CallReply, Position, Question, ReplyForm};
use crate::task::{Abort, CallFuture, ChildCall, ChildReturn, RunningTask};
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
        if let CallPlan::Replay { order, reply } = plan {
            task.host().called(summary, true);
            return Ok(CallHandle::finished([deliver(task, place, order, reply)]).of_child(place));
        }

        if let Err(denial) = task.host().check_call(&node) {
            return CallHandle::refused(denial);
        }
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

    let (sender, receiver) = mpsc::unbounded();
    let caller = task.clone();
    let future = Box::pin(async move {
        let returned = child.await;
        drop(input_bytes);
        caller.children.lock().running -= 1;
        // If it stopped, the guest goes on until it has nothing else to wait for.
        let Some(ChildReturn { reply, record }) = returned else { return Ok(()) };
        let mut journal = caller.journal.lock();
        let (order, entries) = journal.reply(id, reply.clone());
        record(entries);
        journal.check_size()?;
        // The receiver is gone if the guest has ended.
        _ = sender.unbounded_send(deliver(&caller, place, order, reply));
        Ok(())
    });
    task.new_calls.lock().push(CallFuture { must_finish: true, future });
    Ok(CallHandle::live(id, receiver).of_child(place))
}

fn deliver(task: &RunningTask, place: usize, order: u64, reply: CallReply) -> ReplyPiece {
    if let Some(usage) = reply.usage {
        task.host().used(usage);
    }
    task.children.lock().set_writes(place, reply.writes);
    ReplyPiece { position: Position::of_reply(order), value: reply.value, is_last: true }
}
