//! A child task: a node that another has called with `ctx.call`.
//!
//! It is a task of its caller's step that no plan lists. Its id follows from its caller's and from the call, so it
//! finds its journal, its answers and its subgraph's checkpoints as any task does.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use osier_graph::approval::{self, Action, Approval, Decision, EditableTools};
use osier_graph::schedule::{ReadyTask, TaskHash, TaskId, TaskResult, mix};
use osier_graph::{Failure, FailureKind, Json, NodeId, Tool};
use osier_sandbox::capability::{CallReply, Retention};
use osier_sandbox::{ChildReturn, Journal, JournalEntry};
use osier_store::{ChildResult, Op, TaskEvent};

use super::host::{ParentCall, TaskHost};
use super::task::{self, TaskOutput};
use super::{Frame, StopReason, has_lost_store};
use crate::EventKind;

/// What becomes of a call once its arguments have been checked and, if need be, approved.
enum Review {
    Run(Json),
    /// The arguments are bad.
    Refuse(Failure),
    /// A person has declined the call, or answered in the tool's place.
    Reply(Result<Json, Failure>),
}

/// Runs the child until it returns or fails, which its caller is told, or else stops. Boxed, since calls nest.
pub(super) fn run(
    frame: Arc<Frame>,
    call: Arc<ParentCall>,
    node: NodeId,
    input: Json,
) -> BoxFuture<'static, Result<ChildReturn, StopReason>> {
    async move {
        let caller = call.caller_id.task;
        let id = TaskId { hash: TaskHash(mix(caller.hash.0, call.id.number())), ..caller };
        let record = frame.records.lock().take(id);
        let record = frame.run.current_record(frame.scoped(id), record).await?;
        let new_host = |input| {
            TaskHost::of_child(
                frame.clone(),
                &ReadyTask { id, node, input: Some(input) },
                &record.journal,
                call.clone(),
            )
        };
        let mut host = new_host(input)?;
        let outcome = match review(&host) {
            Ok(Review::Reply(reply)) => return Ok(returned(host, reply, TaskResult::default(), None)),
            Ok(Review::Refuse(failure)) => Err(failure.into()),
            Ok(Review::Run(input)) => {
                if input != *host.input() {
                    host = new_host(input)?;
                }
                task::run_attempts(&host, record).await
            }
            Err(reason) => Err(reason),
        };
        let mut reason = match outcome {
            Ok(TaskOutput { result, value }) => {
                let value = value.unwrap_or_else(Json::null);
                return Ok(returned(host, Ok(value), result, None));
            }
            Err(reason) => reason,
        };
        let is_pause = reason.is_pause();
        let Some(failure) = reason.failure.take_if(|failure| !is_pause && !has_lost_store(failure)) else {
            // A resume charges for the child again.
            frame.run.tasks.refund(1);
            host.keep_record();
            if !reason.questions.is_empty() || reason.wakes_at.is_some() {
                frame.run.questions.mark_paused(host.scoped_id());
            }
            return Err(reason);
        };
        let result = TaskResult { plugin: host.plugin_digest(), usage: host.usage(), ..TaskResult::default() };
        let reply = Err(for_caller(&host, &failure));
        Ok(returned(host, reply, result, Some(failure)))
    }
    .boxed()
}

/// Applies a tool's rules. The host does this, since the caller may be code that a model wrote.
fn review(host: &TaskHost) -> Result<Review, StopReason> {
    let Some(tool) = &host.node().tool else { return Ok(Review::Run(host.input().clone())) };
    let check = |arguments: &str| match tool.checked_arguments(arguments) {
        Ok(arguments) => Review::Run(arguments),
        Err(failure) => Review::Refuse(failure),
    };
    let checked = check(if host.input().is_null() { "{}" } else { host.input().text() });
    let arguments = match &checked {
        // A call that has been asked about keeps its answer, even if the tool no longer needs approval.
        Review::Run(arguments) if tool.approve || !host.journal_entries().is_empty() => arguments,
        _ => return Ok(checked),
    };
    let Some(action) = Action::tool_call(&host.node().name, &tool.description, arguments.text()) else {
        if !tool.approve {
            return Ok(checked);
        }
        let failure = FailureKind::Input.because("the call has bad arguments: they are not an object");
        return Ok(Review::Refuse(failure));
    };
    Ok(match ask_approval(host, tool, action)? {
        Decision::Approve => checked,
        Decision::Edit { arguments, .. } => check(&arguments),
        Decision::Respond { message } => Review::Reply(Ok(Json::of(&message))),
        Decision::Reject { reason } => {
            Review::Reply(Err(FailureKind::Denied.because(approval::declined(reason.as_deref()))))
        }
    })
}

fn ask_approval(host: &TaskHost, tool: &Tool, action: Action) -> Result<Decision, StopReason> {
    let editable = EditableTools::from([(action.name.clone(), tool.schema.json.clone())]);
    let mut approval = Approval::new(vec![action], Some(editable));
    let mut journal = Journal::open(host.journal_entries());
    let mut was_asked = false;
    while let Some(question) = approval.question() {
        match journal.answer(question) {
            Ok(answer) => {
                approval.answer(&answer);
                was_asked = true;
            }
            Err(_) if !tool.approve && !was_asked => return Ok(Decision::Approve),
            Err(question) => return Err(StopReason::question(task::store_question(host, &question))),
        }
    }
    Ok(approval.into_decisions().remove(0))
}

/// The failure as the caller gets it. The rest of its message is the child's stack and log, which are for a person.
fn for_caller(host: &TaskHost, failure: &Failure) -> Failure {
    // A caller cannot handle a failure of the kind `limit`, and this limit was not its own.
    let kind = if failure.kind == FailureKind::Limit { FailureKind::Node } else { failure.kind };
    let name = &host.node().name;
    let line = failure.message.lines().next().unwrap_or_default();
    let without_name = |what| line.strip_prefix(&format!("{what} `{name}`: "));
    let reason = without_name("node").or_else(|| without_name("subgraph")).unwrap_or(line);
    kind.because(format!("`{name}` failed: {reason}"))
}

/// `failure` is the whole of what `value` tells the caller in short.
fn returned(
    host: Arc<TaskHost>,
    value: Result<Json, Failure>,
    result: TaskResult,
    failure: Option<Failure>,
) -> ChildReturn {
    let has_effects = host.node().is_subgraph() || host.journal_entries().iter().any(JournalEntry::is_effect);
    let retention = match value {
        Ok(_) if has_effects => Retention::Always,
        Ok(_) => Retention::BeforeEffect,
        Err(_) => Retention::Never,
    };
    let TaskResult { writes, plugin, usage, trace, .. } = result;
    let call = host.parent_call.clone().expect("a child has a call");
    let stored = ChildResult {
        caller: call.caller_id.task.hash,
        caller_node: call.caller_name.clone(),
        node: host.node().name.clone(),
        input: host.input().clone(),
        result: value.clone().map_err(|brief| failure.unwrap_or(brief)),
        plugin,
        usage,
        trace,
    };
    let reply = CallReply { usage, writes, ..CallReply::of(value, retention) };
    let record = move |entries| {
        let Some(caller) = call.caller.upgrade() else { return };
        let update = stored.result.as_ref().ok().and_then(|value| host.event(EventKind::Update, || value.clone()));
        let mut ops = Vec::from_iter(caller.journal_ops(entries));
        ops.push(Op::TaskEvent(host.scoped_id(), TaskEvent::Returned(Box::new(stored))));
        // If its caller is retried and calls again, the child must do its work anew and not replay it.
        match retention {
            Retention::BeforeEffect => ops.extend(host.close_journal()),
            Retention::Never => host.keep_record(),
            Retention::Always => {}
        }
        host.run().lease.write(ops);
        host.frame.send(update);
    };
    ChildReturn { reply, record: Box::new(record) }
}
