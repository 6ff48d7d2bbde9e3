//! One task, through all of its attempts.

use std::sync::Arc;

use osier_graph::schedule::{Finished, Judge, Start, mix};
use osier_graph::state::{Author, Halt, check_delta};
use osier_graph::{Body, Failure, FailureKind, Function, Json, Node, ToolCall};
use osier_sandbox::{Outcome, Plugin, Task};
use osier_store::Pending;

use super::host::{Returned, TaskHost};
use super::{Frame, Stall, cache, subgraph};
use crate::thread::new_id;

/// What earlier runs stored of a task.
#[derive(Default)]
pub(super) struct Past {
    pub journal: Vec<Json>,
    pub entered: bool,
}

pub(super) async fn run(frame: &Arc<Frame>, start: &Start, past: Past) -> Result<Finished, Stall> {
    if let Some(pending) = frame.run.unanswered.get(&frame.address(start.id)) {
        return Err(Stall { pending: vec![pending.clone()], ..Stall::default() });
    }
    let host = Arc::new(TaskHost::new(frame.clone(), start, &past.journal)?);
    let (node, mut failures) = (host.node(), 0);
    loop {
        let attempt = match &node.body {
            Body::Subgraph(child) => subgraph::attempt(&host, child, past.entered || failures > 0).await,
            Body::Plugin(function) => attempt(&host, function).await,
        };
        let (failure, stall) = match attempt {
            Err(Stall { failure: Some(failure), pending, breakpoints }) => {
                (failure, Stall { failure: None, pending, breakpoints })
            }
            other => return other,
        };
        // These are not the node's doing. Nor is a failure handled while a question inside it waits.
        if matches!(failure.kind, FailureKind::Store | FailureKind::Busy) || !stall.is_empty() {
            return Err(Stall { failure: Some(failure), ..stall });
        }
        host.mark_failed();
        failures += 1;
        if failures < node.retry.attempts {
            frame.cancellable(tokio::time::sleep(node.retry.delay(failures, rand::random()))).await?;
            continue;
        }
        let recovered = match &host.call {
            Some(call) => Some(call.answer(node, Err(&failure), new_id(), Finished::default())),
            None => host.judge(|judge| judge.recover(node, &failure)),
        };
        return match recovered {
            Some(recovered) => Ok(Finished { plugin: host.plugin_digest(), usage: host.usage(), ..recovered }),
            None => Err(blame(failure, node).into()),
        };
    }
}

fn blame(failure: Failure, node: &Node) -> Failure {
    match failure.node {
        Some(_) => Failure { message: format!("subgraph `{}`: {}", node.name, failure.message), ..failure },
        None => failure.at(&node.name),
    }
}

async fn attempt(host: &Arc<TaskHost>, function: &Function) -> Result<Finished, Stall> {
    let (frame, node) = (&host.frame, host.node());
    let plugin = frame.run.runtime.0.plugins.get(function)?;
    let cached = match node.cache {
        Some(_) => Box::pin(cache::look_up(host, &plugin, function)).await?,
        None => None,
    };
    let (returned, is_worth_caching) = match cached {
        Some(returned) => (returned, false),
        None => execute(host, &plugin, function).await?,
    };
    let finished = frame.unblocked(|| host.judge(|judge| accept(judge, host, &returned))).await?;
    if is_worth_caching && let Some(cache) = node.cache {
        cache::keep(host, &plugin, function, &returned, cache);
    }
    Ok(Finished { plugin: Some(plugin.digest()), usage: host.usage(), ..finished })
}

fn accept(judge: &Judge<'_>, host: &TaskHost, returned: &Returned) -> Result<Finished, Halt> {
    let node = host.node();
    let delta =
        if host.call.is_some() { &ToolCall::delta(judge.graph, node, &returned.delta) } else { &returned.delta };
    let author = Author::Task { node, seen: &returned.seen() };
    let writes = check_delta(judge.graph, author, delta, judge.view, &mut new_id)?;
    let finished = judge.accept(node, writes, returned.choices.clone())?;
    Ok(match &host.call {
        Some(call) => call.answer(node, Ok(&returned.delta), new_id(), finished),
        None => finished,
    })
}

/// Runs the plugin to its end. A task that must wait for an earlier step gives up its instance, and
/// later starts again from its journal, so it holds nothing while it waits.
async fn execute(host: &Arc<TaskHost>, plugin: &Plugin, function: &Function) -> Result<(Returned, bool), Stall> {
    let (frame, node) = (&host.frame, host.node());
    let (_, sandbox) = frame.run.runtime.0.plugins.tools()?;
    loop {
        let task = Task {
            function: function.name.clone(),
            input: host.plugin_input()?,
            config: node.config.clone(),
            context: frame.run.context.clone(),
            grants: node.grants.clone(),
            limits: node.limits,
            journal: host.begin_run(),
            host: host.clone(),
        };
        let outcome = frame.cancellable(async {
            let _slots = frame.take_slots().await;
            sandbox.run(plugin, task).await
        });
        match outcome.await? {
            Outcome::Done { delta, cacheable } => return Ok((host.returned(delta), cacheable)),
            Outcome::Failed(failure) => return Err(failure.into()),
            Outcome::Blocked => frame.unblocked(|| host.check_unblocked()).await?,
            Outcome::Paused(question) => {
                let address = frame.address(host.id);
                let id = format!(
                    "{:016x}",
                    mix(mix(address.inner_leg().0 as u64, frame.run.thread.0 as u64), question.id())
                );
                let (node, path, question) = (node.name.clone(), frame.path.clone(), Json::of(&question));
                return Err(Stall { pending: vec![Pending { id, node, path, address, question }], ..Stall::default() });
            }
        }
    }
}
