//! A task that is a graph. It runs in a frame of its own, and hands its deltas to its parent as one.
//!
//! One that is called, or is a tool, has none of its parent's state, and gives its output as its result.

use std::collections::HashSet;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use indexmap::IndexMap;
use osier_graph::route::{Exit, Target};
use osier_graph::schedule::TaskResult;
use osier_graph::state::{
    Author, EndedSubgraph, EvalError, Occasion, Reducer, State, Write, check_delta, check_writes, compose,
};
use osier_graph::{Failure, FailureKind, Graph, Json, Name, suggest};
use osier_store::{Cause, Checkpoint, CheckpointId, Op, Pin, Reader, SubgraphOrigin, TaskEvent, TaskWrites, ThreadKey};

use super::frame::ParentTask;
use super::host::{self, PluginOutput, TaskHost};
use super::task::{self, TaskOutput};
use super::{Driver, StopReason, router};
use crate::blocking::in_place;
use crate::thread::{
    LoadedCheckpoint, OpenStep, ThreadDraft, check_limits, checked_writes, discard_subgraph, inherited_state,
    new_message_id, starting_values,
};

/// The output is not composed early while it is smaller than this.
const MIN_COMPOSED_BYTES: usize = 1 << 20;

/// Boxed, since graphs nest. `has_entered` says that the store may already hold some of the task's steps.
pub(super) fn attempt<'a>(
    host: &'a Arc<TaskHost>,
    child: &'a Arc<Graph>,
    has_entered: bool,
    router_pin: Option<Box<Pin>>,
) -> BoxFuture<'a, Result<TaskOutput, StopReason>> {
    async move {
        let frame = &host.frame;
        let run = &frame.run;
        let is_called = host.caller().is_some();
        let read = |key: &str| frame.read(host.id.step_index, key);
        let inherited =
            frame.retry_while_blocked(|| inherited_state(&frame.graph, host.node(), is_called, read)).await?;
        if has_entered {
            run.lease.flush().await?;
        }
        let (step, mut output) = enter(host, child, inherited, has_entered)?;
        let parent = ParentTask {
            frame: frame.clone(),
            step_index: host.id.step_index,
            input: inner_input(host, child)?,
            origin: host.origin_within(),
            call: host.parent_call.clone(),
        };
        let mut driver = Driver::subgraph(parent, step.start(child.max_steps)?);
        driver
            .run(&mut |writes| {
                if !is_called {
                    output.add(writes)
                }
            })
            .await?;

        let ended = driver.into_open_step().checkpoint;
        let accepted = if is_called {
            return_to_caller(host, &ended).await
        } else {
            hand_to_parent(host, &ended, output, router_pin).await.map(|result| TaskOutput { result, value: None })
        };
        if accepted.as_ref().is_err_and(|reason| reason.failure.is_some()) {
            // Entering it again would only produce the same refused output, so a retry must start it afresh.
            run.lease.flush().await?;
            run.lease.write(run.store.read(|reader| {
                let mut ops = Vec::new();
                discard_subgraph(reader, run.thread, frame.scoped(host.id), &mut ops)?;
                Ok(ops)
            })?);
        }
        accepted
    }
    .boxed()
}

/// The subgraph's writes to the keys that it shares with its parent.
struct SubgraphOutput<'a> {
    parent: &'a Graph,
    child: &'a Graph,
    writes: Vec<Write>,
    /// What its first checkpoint set up, and the keys that its input wrote.
    setup: Vec<Write>,
    sent: Vec<Name>,
    bytes: usize,
    /// The size at which `writes` are next composed.
    compose_at: usize,
}

impl<'a> SubgraphOutput<'a> {
    fn new(parent: &'a Graph, child: &'a Graph) -> Self {
        Self {
            parent,
            child,
            writes: Vec::new(),
            setup: Vec::new(),
            sent: Vec::new(),
            bytes: 0,
            compose_at: MIN_COMPOSED_BYTES,
        }
    }

    fn add_checkpoint(&mut self, checkpoint: &Checkpoint) {
        // An input holds the task's fan-out item, which is not something that the subgraph wrote.
        if checkpoint.cause == Cause::Input {
            self.setup.clone_from(&checkpoint.setup);
            self.sent = checkpoint.writes.iter().flat_map(|task| &task.delta).map(|write| write.key.clone()).collect();
        } else {
            self.add(&checkpoint.writes);
        }
    }

    fn add(&mut self, tasks: &[TaskWrites]) {
        for write in tasks.iter().flat_map(|task| &task.delta) {
            if let Some(key) = self.child.key_successor_of(&write.key)
                && self.parent.keys.contains_key(key)
                && self.child.has_key(&self.child.output, key)
            {
                self.bytes += weight(write);
                self.writes.push(Write { key: key.clone(), ..write.clone() });
            }
        }
        // Composing each time that the size doubles keeps a long loop from holding every value that it ever replaced.
        if self.bytes >= self.compose_at {
            // Writes that do not compose stay as they are, and are reported when the subgraph ends.
            if let Ok(composed) = compose(self.writes.iter().cloned()) {
                self.bytes = composed.iter().map(weight).sum();
                self.writes = composed;
            }
            self.compose_at = MIN_COMPOSED_BYTES.max(2 * self.bytes);
        }
    }
}

fn weight(write: &Write) -> usize {
    size_of::<Write>() + write.value.text().len()
}

/// What the subgraph's own tasks see as their input, unless they are sent one.
fn inner_input(host: &TaskHost, child: &Graph) -> Result<Json, Failure> {
    if child.is_nested { Ok(Json::null()) } else { host.plugin_input() }
}

/// The values that a caller gives the subgraph's input keys.
fn called_with(host: &TaskHost, child: &Graph) -> Result<Json, Failure> {
    let input = host.plugin_input()?;
    if let Some(tool) = &host.node().tool {
        return Ok(tool.subgraph_input(child, input));
    }
    let Some(entries) = input.entries().or_else(|| input.is_null().then(IndexMap::new)) else {
        return Err(FailureKind::Input.because(format!("a subgraph is called with an object, not {}", input.kind())));
    };
    if let Some(key) = entries.keys().find(|key| !child.has_key(&child.input, key)) {
        let advice = suggest(key, child.key_names(&child.input).map(|name| &**name));
        return Err(FailureKind::Input.because(format!("the subgraph has no input key `{key:.100}`; {advice}")));
    }
    Ok(input)
}

/// Treats the output of a subgraph that was called as a function's return value.
async fn return_to_caller(host: &TaskHost, ended: &LoadedCheckpoint) -> Result<TaskOutput, StopReason> {
    let child = &ended.graph;
    let entry = |key| Some((key, child.shown(ended.state.get(key)?.json())));
    let mut value =
        Json::of(&IndexMap::<&str, _>::from_iter(child.key_names(&child.output).map(|key| &**key).filter_map(entry)));
    if let Some(tool) = &host.node().tool {
        value = tool.subgraph_result(child, value);
    }
    check_limits("subgraph's result", &value)?;
    let output = PluginOutput { delta: value, choices: None, reads: Vec::new(), child_writes: Vec::new() };
    let accept = || host.with_evaluator(|evaluator| task::accept(evaluator, host, None, &output));
    let result = host.frame.retry_while_blocked(accept).await?;
    Ok(TaskOutput { result, value: Some(output.delta) })
}

/// The task's result, from the subgraph's last checkpoint and its `output`.
async fn hand_to_parent(
    host: &Arc<TaskHost>,
    ended: &LoadedCheckpoint,
    mut output: SubgraphOutput<'_>,
    router_pin: Option<Box<Pin>>,
) -> Result<TaskResult, StopReason> {
    let frame = &host.frame;
    let node = host.node();
    output.writes = compose(output.writes).map_err(|why| FailureKind::Delta.because(why))?;
    let (writes, exit_targets) = if ended.graph.is_nested {
        frame.retry_while_blocked(|| described_output(host, ended, &output)).await?
    } else {
        check_writes(&frame.graph, node, &output.writes)?;
        (output.writes, Vec::new())
    };
    let choices = match &node.router {
        Some(router) => Box::pin(router::choose(host, router, &writes, router_pin)).await?,
        None => None,
    };
    let accept = || host.with_evaluator(|evaluator| evaluator.accept(node, writes.clone(), choices.clone()));
    let mut result = frame.retry_while_blocked(accept).await?;
    result.targets.splice(..0, exit_targets);
    Ok(result)
}

/// What a described subgraph writes to its parent, and what the tasks that left it chose there.
fn described_output(
    host: &TaskHost,
    ended: &LoadedCheckpoint,
    output: &SubgraphOutput<'_>,
) -> Result<(Vec<Write>, Vec<Target>), EvalError> {
    let parent = &host.frame.graph;
    let node = host.node();
    let view = |key: &str| host.frame.read(host.id.step_index, key);
    let author = Author::Task { node, seen: &[], earlier: None };
    let check = |delta: &Json| check_delta(parent, author, delta, &view, &mut new_message_id);
    if ended.plan.exits.is_empty() {
        let SubgraphOutput { setup, sent, writes, .. } = output;
        let ended = EndedSubgraph { graph: &ended.graph, state: &ended.state, setup, sent, writes };
        return Ok((check(&ended.delta(parent, node, &view)?)?, Vec::new()));
    }

    let mut writes = Vec::new();
    let mut targets = Vec::new();
    for exit in &ended.plan.exits {
        let exit: Exit =
            exit.to().map_err(|_| FailureKind::Store.because("a subgraph's exit is not in the stored format"))?;
        writes.extend(check(&exit.delta_for(parent, &view)?)?);
        for chosen in exit.goto {
            targets.extend(host::target(parent, node, &chosen.node, chosen.input)?);
        }
    }
    Ok((compose(writes).map_err(|why| FailureKind::Delta.because(why))?, targets))
}

/// Finds where the subgraph stands, on the parent's state as it is now, or else starts it.
/// Also returns what it has written for its parent so far.
fn enter<'a>(
    host: &'a TaskHost,
    child: &'a Arc<Graph>,
    inherited: State,
    has_entered: bool,
) -> Result<(OpenStep, SubgraphOutput<'a>), Failure> {
    let frame = &host.frame;
    let run = &frame.run;
    let path = [&frame.path[..], std::slice::from_ref(&host.node().name)].concat();
    let within = SubgraphOrigin { task: frame.scoped(host.id), path, is_called: host.caller().is_some() };
    let empty = LoadedCheckpoint::empty_subgraph(child.clone(), inherited, within);
    let reducers = run.plugins.reducers();
    let new_draft = || ThreadDraft::new(&reducers, || run.lease.next_id()).in_run(run.options.run_id());

    let (step, mut output, draft) = if has_entered {
        let replay = |reader: &Reader| {
            let mut draft = new_draft();
            let mut output = SubgraphOutput::new(&frame.graph, child);
            let step = match reader.latest(run.thread, empty.header.scope, None)? {
                Some(head) => reenter(reader, run.thread, empty.clone(), head, &mut output, &mut draft)?,
                None => {
                    // Its checkpoints were discarded, but its tasks' journals were kept.
                    let mut step = begin(host, empty.clone(), &mut draft)?;
                    step.add_events(reader.task_events(run.thread, empty.header.scope, 0)?);
                    step
                }
            };
            Ok((step, output, draft))
        };
        in_place(|| run.store.read(replay))?
    } else {
        let mut draft = new_draft();
        (begin(host, empty, &mut draft)?, SubgraphOutput::new(&frame.graph, child), draft)
    };
    for checkpoint in draft.checkpoints() {
        output.add_checkpoint(checkpoint);
    }
    run.lease.write(draft.ops);
    Ok((step, output))
}

/// Replays the subgraph's stored checkpoints up to `head`, and reopens the step after that.
fn reenter(
    reader: &Reader,
    thread: ThreadKey,
    mut empty: LoadedCheckpoint,
    head: CheckpointId,
    output: &mut SubgraphOutput<'_>,
    draft: &mut ThreadDraft<'_>,
) -> Result<OpenStep, Failure> {
    restore_old_key_names(reader, thread, head, &mut empty)?;
    let loaded = empty.replay(reader, thread, head, |checkpoint| output.add_checkpoint(checkpoint))?;
    OpenStep::reopen(reader, thread, loaded, draft)
}

/// An inherited key may have been renamed since the subgraph wrote to it. This gives it its old name back, so that
/// those writes replay onto its value. Reopening the step then renames it again.
fn restore_old_key_names(
    reader: &Reader,
    thread: ThreadKey,
    head: CheckpointId,
    empty: &mut LoadedCheckpoint,
) -> Result<(), Failure> {
    let old_name = |name: &Name| empty.graph.keys.get(name).and_then(|key| key.renamed_from.as_ref());
    if empty.state.iter().all(|(name, _)| old_name(name).is_none()) {
        return Ok(());
    }
    let mut written = HashSet::new();
    for checkpoint in reader.lineage(thread, head)? {
        written.extend(checkpoint?.all_writes().map(|write| write.key.clone()));
    }
    let mut state = State::default();
    for (name, cell) in empty.state.iter() {
        let stored_name = old_name(name).filter(|old| written.contains(*old)).unwrap_or(name);
        state.set(stored_name.clone(), cell.clone());
    }
    empty.state = state;
    Ok(())
}

/// Adds the subgraph's first checkpoint, whose input is the task's fan-out item.
fn begin(host: &TaskHost, mut current: LoadedCheckpoint, draft: &mut ThreadDraft<'_>) -> Result<OpenStep, Failure> {
    let frame = &host.frame;
    let id = frame.scoped(host.id);
    if !frame.is_current(host.id.step_index) {
        draft.ops.push(Op::TaskEvent(id, TaskEvent::BeganEarly(frame.graph.digest)));
    }
    draft.ops.push(Op::TaskEvent(id, TaskEvent::Entered));

    let item = match host.caller() {
        Some(_) => Some(called_with(host, &current.graph)?),
        None => host.item.clone().filter(|input| !frame.graph.is_error_report(host.node(), input)),
    };
    let mut values = item.as_ref().and_then(Json::entries).unwrap_or_default();
    values.retain(|key, _| current.graph.has_key(&current.graph.input, key));
    let is_item_alone = item.is_some() && current.graph.is_nested;
    let mut setup =
        if is_item_alone { keep_only_what_was_sent(host, &mut current.state, &mut values) } else { Vec::new() };
    // A custom reducer's changes are stored as patches, which apply only to the exact value that they were made on.
    // So these keys are copied, where the others are read from the parent again.
    let custom = current.state.iter().filter(|(_, cell)| cell.reducer() == Reducer::Custom);
    setup.extend(custom.map(|(key, cell)| Write::overwrite(key.clone(), Reducer::Custom, cell.json())));
    setup.extend(draft.set_up(&mut current, Occasion::SameRun)?);

    let input = if is_item_alone {
        checked_writes(&current, Author::Input, &Json::of(&values))
    } else {
        starting_values(&current, values)
    };
    let given = if host.caller().is_some() { "input" } else { "fan-out item" };
    let input =
        input.map_err(|failure| FailureKind::Delta.because(format!("its {given} does not suit it: {failure}")))?;
    let item = inner_input(host, &current.graph)?;
    draft.begin(&mut current, setup, &input, &frame.run.context, &item)?;
    Ok(OpenStep::new(current))
}

/// Unsets the `inherited` keys, and returns those writes. A key that the `item` has with its parent's very value stays
/// inherited instead, and is taken out of the item, so that the parent does not get that value back.
fn keep_only_what_was_sent(host: &TaskHost, inherited: &mut State, item: &mut IndexMap<String, Json>) -> Vec<Write> {
    let parent = &host.frame.graph;
    let mut unsets = Vec::new();
    for key in parent.key_names(&host.node().reads) {
        let both = inherited.get(key).zip(item.get(&**key));
        if both.is_some_and(|(cell, sent)| cell.json().canonical() == sent.canonical()) {
            item.shift_remove(&**key);
        } else {
            let unset = Write::unset(key.clone(), parent.keys[key].reducer);
            inherited.apply(&unset).expect("any key can be unset");
            unsets.push(unset);
        }
    }
    unsets
}
