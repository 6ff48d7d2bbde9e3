//! Running one node alone, to try it.

use std::sync::Arc;

use osier_graph::schedule::{PlannedTask, ReadyTask, StepPlan, TaskHash};
use osier_graph::state::{Occasion, Write, delta_json};
use osier_graph::{Failure, FailureKind, Json, Node, ToolCall};
use osier_sandbox::Plugin;
use osier_store::{BudgetUsed, Location, Store, Thread};

use super::host::TaskHost;
use super::{Frame, RunContext, StopReason, cancelled, task};
use crate::plugins::PluginRegistry;
use crate::request::Control;
use crate::thread::{INPUT, LoadedCheckpoint, OpenStep, TaskRecord, ThreadDraft, checked_context, starting_values};
use crate::{Call, Error, Interrupt};

/// One task to run outside any thread.
pub(super) struct DetachedTask {
    /// Its plan has this task alone.
    pub checkpoint: LoadedCheckpoint,
    pub record: TaskRecord,
    /// The plugin to try in place of the node's own, in a dry run.
    pub dry_run_plugin: Option<Plugin>,
}

pub(crate) async fn call(plugins: &Arc<PluginRegistry>, request: Call) -> Result<Json, Error> {
    let Call { node, state, input, context, control } = request;
    // This also takes up a swap of the whole graph.
    plugins.build_reducers().await?;
    let graph = plugins.latest().graph.clone();
    let node = graph.node(graph.named(&node)?);
    let not_an_object = || FailureKind::Input.because(format!("the state must be an object, not {}", state.kind()));
    let values = state.entries().ok_or_else(not_an_object)?;
    match node.function() {
        Some(own) if own.graph.is_none() && node.calls.is_empty() => {
            plugins.build_missing(&|_, function| std::ptr::eq(function, own)).await?
        }
        _ => plugins.build_all().await?,
    }

    let mut checkpoint = LoadedCheckpoint::empty(graph.clone());
    {
        // Only the state that this draft makes is wanted. Its ops are never written.
        let reducers = plugins.reducers();
        let draft = ThreadDraft::after(&Thread::new(&graph.name, "call"), &reducers);
        draft.set_up(&mut checkpoint, Occasion::NewInput)?;
        let writes = starting_values(&checkpoint, values)?;
        draft.write(&mut checkpoint, INPUT, &writes)?;
    }
    checkpoint.header.context = checked_context(context)?;
    let sent = fan_out_item(node, input).map(|item| (TaskHash::START, item));
    checkpoint.plan = StepPlan { tasks: vec![PlannedTask { node: node.name.clone(), sent }], ..StepPlan::default() };

    let task = DetachedTask { checkpoint, record: TaskRecord::default(), dry_run_plugin: None };
    if node.code.is_some() {
        return Ok(run_program(plugins, task, control).await?);
    }
    Ok(graph.shown(delta_json(&run_detached(plugins, task, control).await?)))
}

/// A tool gets the caller's `input` as the arguments of a call.
fn fan_out_item(node: &Node, input: Option<Json>) -> Option<Json> {
    if node.tool.is_none() {
        return input;
    }
    let arguments = input.unwrap_or_else(Json::empty_object).to_string();
    Some(Json::of(&ToolCall { caller: node.name.clone(), id: "call".to_owned(), arguments }))
}

/// Runs the task on a store in memory, and returns its writes.
pub(super) async fn run_detached(
    plugins: &Arc<PluginRegistry>,
    task: DetachedTask,
    control: Control,
) -> Result<Vec<Write>, Failure> {
    let (frame, ready, record) = detach(plugins, "detached", task, control)?;
    let (node, tenant) = (&frame.graph.node(ready.node).name.clone(), frame.run.tenant.clone());
    match osier_sandbox::cpu::share(&tenant, async move { task::run(&frame, &ready, record).await }).await {
        Ok(result) => match result.error {
            Some(failure) => Err(failure.at(node)),
            None => Ok(result.writes),
        },
        Err(reason) => Err(failure_of(reason, node)),
    }
}

/// As [`run_detached`], for a node that runs code. It returns the program's result.
async fn run_program(plugins: &Arc<PluginRegistry>, task: DetachedTask, control: Control) -> Result<Json, Failure> {
    let (frame, ready, record) = detach(plugins, "detached", task, control)?;
    let host = TaskHost::showing_result(frame, &ready)?;
    let node = &host.node().name;
    let output = task::run_attempts(&host, record).await.map_err(|reason| failure_of(reason, node))?;
    output.value.ok_or_else(|| output.result.error.unwrap_or_else(cancelled).at(node))
}

/// A frame for the task alone, on a store in memory.
pub(super) fn detach(
    plugins: &Arc<PluginRegistry>,
    thread: &str,
    task: DetachedTask,
    control: Control,
) -> Result<(Arc<Frame>, ReadyTask, TaskRecord), Failure> {
    let store = Store::open(&Location::Memory)?;
    let thread = Thread::new(&task.checkpoint.graph.name, thread);
    let max_steps = task.checkpoint.graph.max_steps;
    let mut step = OpenStep::new(task.checkpoint).start(max_steps)?;
    let mut run = RunContext::new(&store, &thread, plugins.clone(), &step, BudgetUsed::default())?;
    run.events = control.events;
    run.dry_run_plugin = task.dry_run_plugin;

    step.scheduler.pass_breakpoint();
    let ready = step.scheduler.start_next(false).ok_or_else(cancelled)?;
    let frame = Frame::new(Arc::new(run), plugins.latest(), step.scheduler, &step.header, None, &control.cancel);
    Ok((Arc::new(frame), ready, task.record))
}

pub(super) fn failure_of(reason: StopReason, node: &str) -> Failure {
    if let Some(failure) = reason.failure {
        return failure;
    }
    let Some(question) = reason.questions.first() else { return cancelled() };
    let question = Interrupt::from(question).value;
    FailureKind::Node.because(format!("it paused to ask {question}; run it in a thread to answer")).at(node)
}
