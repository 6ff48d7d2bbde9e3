//! One task, through all of its attempts.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use osier_graph::schedule::{ReadyTask, RouteEvaluator, TaskResult, mix};
use osier_graph::state::{Author, EvalError, check_delta};
use osier_graph::{Body, Failure, FailureKind, Function, Json, Node, ToolCall};
use osier_sandbox::{Plugin, Task, TaskOutcome};
use osier_store::{Op, PendingQuestion, Pin, StoppedAttempt, TaskEvent};

use super::host::{Returned, TaskHost};
use super::pin::{self, Chosen};
use super::trace::Trace;
use super::{Frame, Stall, cache, subgraph};
use crate::thread::new_id;

/// What earlier runs stored of a task.
#[derive(Default)]
pub(super) struct Past {
    pub journal: Vec<Json>,
    pub pin: Option<Box<Pin>>,
    pub entered: bool,
    /// A plugin to try the task on, in place of its own.
    pub trial: Option<Plugin>,
}

pub(super) async fn run(frame: &Arc<Frame>, start: &ReadyTask, mut past: Past) -> Result<TaskResult, Stall> {
    if let Some(pending) = frame.run.unanswered.get(&frame.address(start.id)) {
        return Err(Stall { pending: vec![pending.clone()], ..Stall::default() });
    }
    let host = TaskHost::new(frame.clone(), start, &past.journal)?;
    let (node, mut failures) = (host.node(), 0);
    loop {
        let attempt = match &node.body {
            Body::Subgraph(child) => subgraph::attempt(&host, child, past.entered || failures > 0).await,
            Body::Plugin(function) => attempt(&host, function, &mut past).await,
        };
        let (failure, stall) = match attempt {
            Ok(finished) => return Ok(TaskResult { trace: Some(host.take_trace()), ..finished }),
            Err(mut stall) => {
                stall.partial.extend(host.partial());
                let Some(failure) = stall.failure.take() else { return Err(noted(&host, stall)) };
                (failure, stall)
            }
        };
        // These are not the node's doing. Nor is a failure handled while a question inside it waits.
        if matches!(failure.kind, FailureKind::Store | FailureKind::Busy) || !stall.is_empty() {
            return Err(noted(&host, Stall { failure: Some(failure), ..stall }));
        }
        host.mark_failed();
        failures += 1;
        if failures < node.retry.attempts && !host.is_trial() {
            noted(&host, failure.into());
            frame.cancellable(Box::pin(tokio::time::sleep(node.retry.delay(failures, rand::random())))).await?;
            *host.trace.lock() = Trace::default();
            continue;
        }
        let recovered = match &host.call {
            Some(call) => Some(call.answer(node, Err(&failure), new_id(), TaskResult::default())),
            None => host.evaluator(|evaluator| evaluator.recover(node, &failure)),
        };
        return match recovered {
            Some(recovered) => Ok(TaskResult {
                plugin: host.plugin_digest(),
                usage: host.usage(),
                trace: Some(host.take_trace()),
                ..recovered
            }),
            None => Err(noted(&host, Stall { failure: Some(blame(failure, node)), ..stall })),
        };
    }
}

/// Stores the trace of an attempt that ended in `stall`.
fn noted(host: &TaskHost, stall: Stall) -> Stall {
    let (is_paused, error) = (!(stall.pending.is_empty() && stall.breakpoints.is_empty()), stall.failure.clone());
    let stopped = StoppedAttempt {
        is_paused,
        plugin: host.plugin_digest(),
        usage: host.usage(),
        error,
        trace: host.take_trace(),
    };
    host.frame.run.lease.write([Op::TaskEvent(host.frame.address(host.id), TaskEvent::Stopped(Box::new(stopped)))]);
    stall
}

fn blame(failure: Failure, node: &Node) -> Failure {
    match failure.node {
        Some(_) => Failure { message: format!("subgraph `{}`: {}", node.name, failure.message), ..failure },
        None => failure.at(&node.name),
    }
}

async fn attempt(host: &Arc<TaskHost>, function: &Function, past: &mut Past) -> Result<TaskResult, Stall> {
    let (frame, node) = (&host.frame, host.node());
    let chosen = Arc::new(pin::choose(host, function, past).await?);
    host.begin_attempt(chosen.clone());
    let cached = match node.cache {
        Some(_) => Box::pin(cache::look_up(host, &chosen)).await?,
        None => None,
    };
    let (returned, is_worth_caching) = match cached {
        Some(returned) => {
            host.trace.lock().cached = true;
            (returned, false)
        }
        None => execute(host, &chosen).await?,
    };
    let finished = frame.unblocked(|| host.evaluator(|evaluator| accept(evaluator, host, &chosen, &returned))).await?;
    if is_worth_caching && let Some(cache) = node.cache {
        cache::keep(host, &chosen, &returned, cache);
    }
    Ok(TaskResult { plugin: Some(chosen.plugin.digest()), usage: host.usage(), ..finished })
}

fn accept(
    evaluator: &RouteEvaluator<'_>,
    host: &TaskHost,
    chosen: &Chosen,
    returned: &Returned,
) -> Result<TaskResult, EvalError> {
    let node = host.node();
    let delta =
        if host.call.is_some() { &ToolCall::delta(evaluator.graph, node, &returned.delta) } else { &returned.delta };
    let author = Author::Task { node, seen: &returned.seen(), earlier: chosen.earlier.as_ref() };
    let writes = check_delta(evaluator.graph, author, delta, evaluator.view, &mut new_id)?;
    let finished = evaluator.accept(node, writes, returned.choices.clone())?;
    Ok(match &host.call {
        Some(call) => call.answer(node, Ok(&returned.delta), new_id(), finished),
        None => finished,
    })
}

/// Runs the plugin to its end. A task that must wait for an earlier step gives up its instance, and
/// later starts again from its journal, so it holds nothing while it waits.
async fn execute(host: &Arc<TaskHost>, chosen: &Chosen) -> Result<(Returned, bool), Stall> {
    let (frame, node) = (&host.frame, host.node());
    let (_, sandbox) = frame.runtime.0.plugins.tools()?;
    loop {
        let input = host.plugin_input()?;
        let outcome = {
            let running = pin!(async {
                let since = Instant::now();
                let slots = frame.take_slots().await;
                if !slots.is_empty() {
                    host.trace.lock().waited(since);
                }
                let task = Task {
                    function: chosen.function.clone(),
                    input,
                    config: node.config.clone(),
                    context: frame.run.context.clone(),
                    grants: chosen.grants.clone(),
                    limits: node.limits,
                    journal: host.begin_run(),
                    host: host.clone(),
                };
                sandbox.run(&chosen.plugin, task).await
            });
            frame.cancellable(running).await?
        };
        match outcome {
            TaskOutcome::Done { delta, cacheable } => return Ok((host.returned(delta), cacheable)),
            TaskOutcome::Failed(failure) => return Err(failure.into()),
            TaskOutcome::Blocked => {
                let since = Instant::now();
                let unblocked = frame.unblocked(|| host.check_unblocked()).await;
                host.trace.lock().waited(since);
                unblocked?;
            }
            TaskOutcome::Paused(question) => {
                let address = frame.address(host.id);
                let id = format!(
                    "{:016x}",
                    mix(mix(address.inner_scope().0 as u64, frame.run.thread.0 as u64), question.id())
                );
                let (node, path, question) = (node.name.clone(), frame.path.clone(), Json::of(&question));
                let pending = PendingQuestion { id, node, path, address, question };
                host.note(TaskEvent::Asked(pending.clone()));
                return Err(Stall { pending: vec![pending], ..Stall::default() });
            }
        }
    }
}
