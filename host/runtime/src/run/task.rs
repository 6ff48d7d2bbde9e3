//! One task, through all of its attempts.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use osier_graph::code::ProgramResult;
use osier_graph::schedule::{ReadyTask, RouteEvaluator, TaskResult, mix};
use osier_graph::state::{Author, EvalError, Write, check_child_writes, check_delta, compose, find_conflict};
use osier_graph::{Body, Failure, FailureKind, Function, Json, Node, StoredGrants, ToolCall};
use osier_sandbox::{JournalEntry, Question, Task, TaskOutcome};
use osier_store::{Op, PendingQuestion, Pin, StoppedAttempt, TaskEvent};

use super::code::TaskCode;
use super::host::{PluginOutput, TaskHost};
use super::telemetry::{self, Handling};
use super::trace::TaskTrace;
use super::{Frame, StopReason, cache, earliest, has_lost_store, sleep, subgraph};
use crate::thread::{TaskRecord, new_message_id};

pub(super) struct TaskOutput {
    pub result: TaskResult,
    /// What a child task gives its caller.
    pub value: Option<Json>,
}

/// Runs a task of a step's plan until it has a result, pauses, is cancelled, or has failed as often as `retry` allows.
pub(super) async fn run(frame: &Arc<Frame>, ready: &ReadyTask, record: TaskRecord) -> Result<TaskResult, StopReason> {
    let record = frame.run.current_record(frame.scoped(ready.id), record).await?;
    let host = TaskHost::new(frame.clone(), ready, &record.journal)?;
    Ok(run_attempts(&host, record).await?.result)
}

pub(super) async fn run_attempts(host: &Arc<TaskHost>, mut record: TaskRecord) -> Result<TaskOutput, StopReason> {
    let frame = &host.frame;
    let node = host.node();
    // A caller runs even so, since its children may have been answered, and must ask again if they have not.
    if let Some(question) = frame.run.questions.unchanged(host.scoped_id())
        && !host.journal_entries().iter().any(JournalEntry::is_child)
    {
        return Err(StopReason::question(question));
    }
    if let Some(sleep) = frame.run.sleepers.take(host.scoped_id()) {
        Box::pin(sleep::go_on(host, sleep)).await?;
    }
    host.report_tool_start();
    loop {
        let began = Instant::now();
        let attempt = match &node.body {
            Body::Subgraph(child) => {
                subgraph::attempt(host, child, record.has_entered || host.failures() > 0, record.pin.take()).await
            }
            // A failure unpins the task, so only the first attempt has the pin.
            Body::Plugin(function) => attempt_plugin(host, function, record.pin.take()).await,
        };
        telemetry::attempt_ended(host, began);
        let mut reason = match attempt {
            Ok(mut output) => {
                output.result.trace = Some(host.take_trace());
                host.report_tool_end(Ok(&output));
                return Ok(output);
            }
            Err(reason) => reason,
        };
        if reason.failure.is_none() {
            sleep::keep(host, &reason);
        }
        reason.partial_replies.extend(host.partial_replies());
        // A subgraph can fail in one task while another waits for an answer. That failure is not handled yet.
        let is_pause = reason.is_pause();
        let Some(failure) = reason.failure.take_if(|failure| !is_pause && !has_lost_store(failure)) else {
            store_stopped_attempt(host, &reason);
            return Err(reason);
        };

        host.mark_failed();
        if let Some(delay) = host.retry_delay() {
            telemetry::attempt_failed(host, &failure, Handling::Retried);
            store_stopped_attempt(host, &failure.into());
            Box::pin(sleep::back_off(host, delay)).await?;
            *host.trace.lock() = TaskTrace::default();
            continue;
        }
        host.report_tool_end(Err(&failure));
        if let Some(result) = recover(host, &failure) {
            telemetry::attempt_failed(host, &failure, Handling::Handled);
            return Ok(TaskOutput { result, value: None });
        }
        telemetry::attempt_failed(host, &failure, Handling::Raised);
        reason.failure = Some(attribute(failure, node));
        store_stopped_attempt(host, &reason);
        return Err(reason);
    }
}

/// The result of a failed task, if something takes the failure over: a tool's caller, or the node's `on_error`.
/// A child's failure is its call's reply instead.
fn recover(host: &TaskHost, failure: &Failure) -> Option<TaskResult> {
    let result = match &host.tool_call {
        Some(call) => call.answer(host.node(), Err(failure), new_message_id(), TaskResult::default()),
        None if host.parent_call.is_some() => return None,
        None => host.with_evaluator(|evaluator| evaluator.recover(host.node(), failure))?,
    };
    Some(TaskResult { plugin: host.plugin_digest(), usage: host.usage(), trace: Some(host.take_trace()), ..result })
}

/// Stores the trace of an attempt that left no result, for people to look at.
fn store_stopped_attempt(host: &TaskHost, reason: &StopReason) {
    let attempt = StoppedAttempt {
        is_paused: reason.is_pause() || (reason.wakes_at.is_some() && reason.failure.is_none()),
        plugin: host.plugin_digest(),
        usage: host.usage(),
        error: reason.failure.clone(),
        trace: host.take_trace(),
    };
    host.run().lease.write([Op::TaskEvent(host.scoped_id(), TaskEvent::Stopped(Box::new(attempt)))]);
}

/// Names `node` in the failure: as the node that failed or, if one inside it did, as the subgraph around that.
fn attribute(failure: Failure, node: &Node) -> Failure {
    match failure.node {
        Some(_) => Failure { message: format!("subgraph `{}`: {}", node.name, failure.message), ..failure },
        None => failure.at(&node.name),
    }
}

async fn attempt_plugin(
    host: &Arc<TaskHost>,
    function: &Function,
    pin: Option<Box<Pin>>,
) -> Result<TaskOutput, StopReason> {
    let cache_setting = host.node().cache;
    let code = Arc::new(TaskCode::choose(host, function, pin).await?);
    host.begin_attempt(code.clone());
    let cached = match cache_setting {
        Some(_) => Box::pin(cache::look_up(host, &code)).await?,
        None => None,
    };
    let (output, should_cache) = match cached {
        Some(output) => {
            host.trace.lock().cached = true;
            (output, false)
        }
        None => invoke(host, &code).await?,
    };
    host.frame.before_accepting(host.node(), host.input(), &output.delta).await;
    let accept = || host.with_evaluator(|evaluator| accept(evaluator, host, code.pinned_grants.as_ref(), &output));
    let result = host.frame.retry_while_blocked(accept).await?;
    if should_cache && let Some(setting) = cache_setting {
        cache::store(host, &code, &output, setting);
    }
    let result = TaskResult { plugin: Some(code.plugin.digest()), usage: host.usage(), ..result };
    Ok(TaskOutput { result, value: Some(host.result_for_caller(output.delta)) })
}

/// Checks what the task returned, and finds what follows it. `pinned_grants` are those that it began with.
pub(super) fn accept(
    evaluator: &RouteEvaluator<'_>,
    host: &TaskHost,
    pinned_grants: Option<&StoredGrants>,
    output: &PluginOutput,
) -> Result<TaskResult, EvalError> {
    let node = host.node();
    // What a node returns to a caller is no delta, except for a tool's or a program's entries for its `writes`.
    let delta = match (host.caller(), &node.tool, &node.code) {
        (_, _, Some(code)) => &ProgramResult::of(&output.delta).delta(evaluator.graph, node, code),
        (Some(_), None, None) => &Json::empty_object(),
        (Some(_), Some(_), None) => &ToolCall::delta(evaluator.graph, node, &output.delta),
        (None, _, None) => &output.delta,
    };
    let author = Author::Task { node, seen: &output.seen(), earlier: pinned_grants };
    let writes = check_delta(evaluator.graph, author, delta, evaluator.view, &mut new_message_id)?;
    let writes = after_children(check_child_writes(evaluator.graph, &output.child_writes)?, writes)?;
    if host.parent_call.is_some() {
        evaluator.check_folding(&writes)?;
        return Ok(TaskResult { writes, ..TaskResult::default() });
    }
    let result = evaluator.accept(node, writes, output.choices.clone())?;
    Ok(match &host.tool_call {
        Some(call) => call.answer(node, Ok(&output.delta), new_message_id(), result),
        None => result,
    })
}

/// The writes of a task's children and its `own`, as one delta.
fn after_children(children: Vec<Write>, own: Vec<Write>) -> Result<Vec<Write>, Failure> {
    if children.is_empty() {
        return Ok(own);
    }
    if let Some(key) = find_conflict(&children, &own) {
        return Err(FailureKind::Conflict.because(format!(
            "conflict on `{key}`: the node sets it, and a tool that it called wrote it. Let only one of them write it"
        )));
    }
    compose(children.into_iter().chain(own)).map_err(|why| FailureKind::Delta.because(why))
}

/// Runs the plugin to its end, and says whether its output may be cached.
///
/// A task that must wait for an earlier step gives up its instance, and later starts again from its journal. So does
/// one that is in a long sleep, or waits for its children while instances are short. None holds anything scarce.
pub(super) async fn invoke(host: &Arc<TaskHost>, code: &TaskCode) -> Result<(PluginOutput, bool), StopReason> {
    let frame = &host.frame;
    let sandbox = frame.run.plugins.loader.sandbox()?;
    loop {
        let input = host.plugin_input()?;
        let outcome = {
            let invocation = pin!(async {
                let waiting_since = Instant::now();
                let permits = frame.acquire_permits(host.parent_call.as_deref()).await;
                if !permits.is_empty() {
                    host.trace.lock().waited(waiting_since);
                }
                let task = Task {
                    function: code.function.clone(),
                    input,
                    config: host.node().config.clone(),
                    context: frame.run.context.clone(),
                    grants: code.grants.clone(),
                    limits: host.node().limits,
                    tenant: frame.run.tenant.clone(),
                    journal: host.begin_invocation(),
                    host: host.clone(),
                };
                sandbox.run(&code.plugin, task).await
            });
            frame.until_cancelled(invocation).await
        };
        let children = host.join_children().await;
        let wakes_at = earliest(host.take_wake_time(), children.as_ref().and_then(|children| children.wakes_at));
        if let Some(until) = wakes_at
            && matches!(outcome, Ok(TaskOutcome::Suspended | TaskOutcome::Done { .. }))
            && children.as_ref().is_none_or(|children| children.failure.is_none())
        {
            let waiting_since = Instant::now();
            let slept = Box::pin(sleep::begin(host, until, children.unwrap_or_default())).await;
            host.trace.lock().waited(waiting_since);
            slept?;
            continue;
        }
        let outcome = match (outcome, children) {
            (outcome, None) => outcome?,
            (Ok(TaskOutcome::Paused(question)), Some(children)) => {
                let mut reason = StopReason::question(store_question(host, &question));
                reason.merge(children);
                return Err(reason);
            }
            // Its children's questions are asked again if a retry makes the same calls.
            (Ok(failed @ TaskOutcome::Failed(_)), Some(children))
                if children.is_pause() || children.wakes_at.is_some() =>
            {
                let ids = HashSet::<_>::from_iter(children.questions.iter().map(|question| &question.id));
                frame.run.questions.withdraw(&frame.run.lease, |question| ids.contains(&question.id));
                failed
            }
            (_, Some(children)) => return Err(children),
        };
        match host.program_outcome(outcome) {
            TaskOutcome::Suspended => {}
            TaskOutcome::Done { delta, cacheable, child_writes } => {
                // An adapter reads the task's details for every node, whether or not the node's code looks at them.
                let may_depend_on_task = host.has_read_task_info() && frame.graph.from.is_none();
                return Ok((host.output(delta, child_writes), cacheable && !may_depend_on_task));
            }
            TaskOutcome::Failed(failure) => return Err(failure.into()),
            TaskOutcome::Paused(question) => return Err(StopReason::question(store_question(host, &question))),
            TaskOutcome::Blocked => {
                let waiting_since = Instant::now();
                let unblocked = frame.retry_while_blocked(|| host.check_unblocked()).await;
                host.trace.lock().waited(waiting_since);
                unblocked?;
            }
        }
    }
}

pub(super) fn store_question(host: &TaskHost, question: &Question) -> PendingQuestion {
    let task = host.scoped_id();
    // The id stays the same for as long as the task asks the same, so a client's answer still fits after a replay.
    let id = mix(mix(task.inner_scope().0 as u64, host.run().thread.0 as u64), question.id());
    let pending = PendingQuestion {
        id: format!("{id:016x}"),
        node: host.node().name.clone(),
        path: host.path(),
        task_id: task,
        step: host.frame.step_number(host.id.step_index),
        question: Json::of(question),
        called_from: host.outermost_caller(),
    };
    host.store_event(TaskEvent::Asked(pending.clone()));
    pending
}
