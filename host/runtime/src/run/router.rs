//! A described node's `router`: the function that chooses what follows where the node's own has not run.

use std::sync::Arc;

use osier_graph::route::Target;
use osier_graph::schedule::{PlannedTask, StepPlan};
use osier_graph::state::Write;
use osier_graph::{Failure, Function, NodeId};
use osier_sandbox::cpu;
use osier_store::Pin;

use super::call::{DetachedTask, detach, failure_of};
use super::code::TaskCode;
use super::host::TaskHost;
use super::{StopReason, task};
use crate::plugins::PluginRegistry;
use crate::request::Control;
use crate::thread::{LoadedCheckpoint, TaskRecord};

/// Runs `router` within the task of `host`, on the state with `writes`. `None` if it chooses nothing.
pub(super) async fn choose(
    host: &Arc<TaskHost>,
    router: &Function,
    writes: &[Write],
    pin: Option<Box<Pin>>,
) -> Result<Option<Vec<Target>>, StopReason> {
    let code = Arc::new(TaskCode::choose(host, router, pin).await?);
    host.begin_attempt(code.clone());
    host.read_after(writes);
    let (output, _) = task::invoke(host, &code).await?;
    Ok(output.choices)
}

/// Runs the router of `node` outside any thread. `edited` already has the edit that is made as that node.
pub(crate) async fn choose_after_edit(
    plugins: &Arc<PluginRegistry>,
    thread: &str,
    mut edited: LoadedCheckpoint,
    node: NodeId,
) -> Result<Option<Vec<Target>>, Failure> {
    let graph = edited.graph.clone();
    let node = graph.node(node);
    let Some(router) = &node.router else { return Ok(None) };
    let tasks = vec![PlannedTask { node: node.name.clone(), sent: None }];
    edited.plan = StepPlan { step_index: edited.plan.step_index, tasks, ..StepPlan::default() };
    edited.header.carried.clear();
    let task = DetachedTask { checkpoint: edited, record: TaskRecord::default(), dry_run_plugin: None };
    let (frame, ready, _) = detach(plugins, thread, task, Control::default())?;
    let host = TaskHost::new(frame, &ready, &[])?;
    let router = router.clone();
    let chosen = cpu::share(&plugins.tenant(None), async move { choose(&host, &router, &[], None).await }).await;
    chosen.map_err(|reason| failure_of(reason, &node.name).at(&node.name))
}
