//! Editing a thread's state.

use std::sync::Arc;

use osier_graph::route::Target;
use osier_graph::schedule::{StepPlan, TaskHash, TaskId};
use osier_graph::state::{Author, Occasion, clear_step_keys};
use osier_graph::{Failure, Json, Node, NodeId};
use osier_store::{
    Cause, Checkpoint, CheckpointId, Op, PendingQuestion, Reader, RunEnd, ScopedTaskId, Stage, Status, Thread,
};

use super::owner::{new_thread, with_owner};
use super::pass_down::pass_down;
use super::start::checked_writes;
use super::{
    CheckpointChain, LoadedCheckpoint, NewCheckpoint, OpenStep, ThreadDraft, Threads, UPDATE, check_limits, check_name,
};
use crate::inspect::cut_short;
use crate::run::choose_after_edit;
use crate::{ThreadState, Update};

/// An edit that has been checked and is ready to write.
struct PlannedEdit {
    thread: Thread,
    /// The top graph, as it will be after `ops`.
    head: LoadedCheckpoint,
    ops: Vec<Op>,
    end: RunEnd,
}

enum EditPlan {
    Ready(Box<PlannedEdit>),
    /// It is made as a node whose router must first say what follows, on the `edited` state.
    NeedsRouter {
        last: CheckpointId,
        edited: Box<LoadedCheckpoint>,
        node: NodeId,
    },
}

/// What a router chose. It holds while the thread's `last` checkpoint is the same.
struct Routed {
    last: CheckpointId,
    choices: Option<Vec<Target>>,
}

pub(crate) async fn update(threads: Threads, request: Update) -> Result<ThreadState, Failure> {
    check_limits("delta", &request.delta)?;
    let name = request.thread.clone();
    let store = threads.store_with(&name)?;
    let is_at_head = request.checkpoint.is_none();
    let request = Arc::new(request);
    let mut routed = None;
    let edit = loop {
        let request = request.clone();
        let read = move |threads: &Threads, reader: &Reader, name: &str, thread: Option<Thread>| {
            let thread = thread.ok_or_else(|| threads.unknown_thread(reader, name))?;
            plan_edit(threads, reader, thread, &request, routed.as_ref())
        };
        match threads.read_and_fold(name.clone(), is_at_head, None, read).await? {
            EditPlan::Ready(edit) => break edit,
            EditPlan::NeedsRouter { last, edited, node } => {
                let choices = choose_after_edit(&threads.plugins, &name, *edited, node).await?;
                routed = Some(Routed { last, choices });
            }
        }
    };

    store.lease(&edit.thread)?.release(edit.ops, Some(edit.end)).await?;
    threads.heads.insert(edit.thread.key, edit.head);
    crate::inspect::thread_state(&threads, &name, None, false)
}

/// Stores a new thread with its starting values.
pub(crate) async fn create(threads: &Threads, name: &str) -> Result<(), Failure> {
    check_name(name)?;
    let thread = threads.store.get()?.read(|reader| new_thread(reader, &threads.graph().name, name, None))?;
    let reducers = threads.plugins.reducers();
    let mut draft = ThreadDraft::after(&thread, &reducers);
    let mut current = LoadedCheckpoint::empty(threads.graph().clone());
    let setup = draft.set_up(&mut current, Occasion::NewInput)?;
    let context = thread.user.is_some().then(|| with_owner(Json::empty_object(), &thread));
    draft.append(
        &mut current,
        NewCheckpoint { setup, context, ..NewCheckpoint::new(Cause::Input, StepPlan::default()) },
    );
    threads.store.get()?.lease(&thread)?.release(draft.ops, Some(RunEnd::default())).await
}

fn plan_edit(
    threads: &Threads,
    reader: &Reader,
    thread: Thread,
    request: &Update,
    routed: Option<&Routed>,
) -> Result<EditPlan, Failure> {
    threads.store.get()?.check_free(&thread)?;
    let reducers = threads.plugins.reducers();
    let mut draft = ThreadDraft::after(&thread, &reducers);
    if let Some(recorder) = &request.recorder {
        draft.ops.extend(recorder.begin(&thread, Stage::Edited));
    }
    let mut chain = threads.load(reader, &thread, request.checkpoint.as_deref())?;
    let edited_id = chain.innermost().header.id;
    if !chain.is_current {
        draft.fork(&mut chain.checkpoints);
    } else if request.as_node.is_some()
        && let Some(wiring) = thread.end.as_ref().and_then(|end| end.wiring.as_ref())
    {
        // The node's edges decide what runs next, and a paused run keeps the edges that it began with.
        chain.checkpoints[0].graph = threads.version.wired_as(wiring);
    }

    let edited = chain.checkpoints.pop().expect("a chain has the top graph");
    let mut step = OpenStep::load(reader, thread.key, edited)?;
    step.add_events(draft.task_events(step.checkpoint.header.scope));
    step.discard_early_work(reader, thread.key, &mut draft)?;
    let as_node = match (&request.as_node, edited_id) {
        (Some(node), _) => Some(step.checkpoint.graph.named(node)?),
        // An edit that is part of a run goes with that run's answers, so it leaves the step open.
        (None, Some(id)) if request.recorder.is_none() && !step.has_begun() => {
            last_routed_node(reader, &thread, id, &step.checkpoint)?
        }
        (None, _) => None,
    };
    let unedited = step.checkpoint.clone();
    step.fold_finished(&mut draft)?;
    step.fit_to_graph(&mut draft)?;
    let writes = checked_writes(&step.checkpoint, Author::Update, &request.delta)?;
    if let Some(id) = as_node {
        let graph = step.checkpoint.graph.clone();
        let node = graph.node(id);
        let written = draft.write(&mut step.checkpoint, &node.name, &writes)?;
        let cleared = clear_step_keys(&graph, &mut step.checkpoint.state, writes.iter());
        let choices = match routed.filter(|routed| routed.last == thread.last) {
            None if node.router.is_some() => {
                return Ok(EditPlan::NeedsRouter { last: thread.last, edited: Box::new(step.checkpoint), node: id });
            }
            routed => routed.and_then(|routed| routed.choices.clone()),
        };
        let next = plan_after(node, choices, request.as_node.is_none(), &step.checkpoint, &draft)?;
        let new = NewCheckpoint { setup: cleared, writes: vec![written], ..NewCheckpoint::new(Cause::Update, next) };
        draft.append(&mut step.checkpoint, new);
        // The thread now shows as paused here, so a breakpoint here would only stop it a second time.
        draft.skip_breakpoint(&step.checkpoint);
    } else {
        let written = draft.write(&mut step.checkpoint, UPDATE, &writes)?;
        let new = NewCheckpoint::before_same_step(Cause::Update, &step.checkpoint);
        draft.append(&mut step.checkpoint, NewCheckpoint { writes: vec![written], ..new });
        pass_down(reader, thread.key, &unedited, &step, &writes, &mut draft)?;
    }
    chain.checkpoints.push(step.checkpoint);

    let end = end_after_edit(&thread, &chain, as_node.is_some());
    Ok(EditPlan::Ready(Box::new(PlannedEdit { thread, head: chain.into_top(), ops: draft.ops, end })))
}

/// The node that alone wrote the checkpoint `id`, if it has a router. What follows it may depend on what is edited.
fn last_routed_node(
    reader: &Reader,
    thread: &Thread,
    id: CheckpointId,
    current: &LoadedCheckpoint,
) -> Result<Option<NodeId>, Failure> {
    let graph = &current.graph;
    if graph.from.is_none() {
        return Ok(None);
    }
    let Some(checkpoint) = reader.checkpoint(thread.key, id)? else { return Ok(None) };
    let [only] = &checkpoint.writes[..] else { return Ok(None) };
    let Some(node) = graph.successor_of(&only.node).filter(|&id| graph.node(id).router.is_some()) else {
        return Ok(None);
    };
    // What a task chose as it left its subgraph is not the router's to choose again.
    if graph.node(node).is_subgraph() && has_exit(reader, thread, &checkpoint)? {
        return Ok(None);
    }
    Ok(Some(node))
}

/// Whether a task left a subgraph of the step that `closed` ended.
fn has_exit(reader: &Reader, thread: &Thread, closed: &Checkpoint) -> Result<bool, Failure> {
    let load = |id: Option<CheckpointId>| id.map_or(Ok(None), |id| reader.checkpoint(thread.key, id));
    let Some(before) = load(closed.parent)? else { return Ok(false) };
    for planned in &before.next.tasks {
        let task = TaskId { step_index: before.next.step_index, hash: planned.hash() };
        let scope = ScopedTaskId { scope: before.scope, task }.inner_scope();
        if load(reader.latest(thread.key, scope, None)?)?.is_some_and(|last| !last.next.exits.is_empty()) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The step that follows if `node` were the open step's one task, beside any that had finished.
fn plan_after(
    node: &Node,
    choices: Option<Vec<Target>>,
    has_just_run: bool,
    current: &LoadedCheckpoint,
    draft: &ThreadDraft<'_>,
) -> Result<StepPlan, Failure> {
    let mut targets = match choices {
        Some(targets) => targets,
        None => draft.follow(current, &node.edges, &current.header.context, &Json::null())?,
    };
    if !has_just_run {
        targets.extend(Target::arrivals(&current.graph, node));
    }
    // A node whose wait is over stays planned, since nothing would reach it again.
    for task in current.plan.tasks.iter().filter(|task| task.sent.is_none() && task.node != node.name) {
        let has_waited = |node: &Node| node.defer || !node.wait_for.is_empty();
        let is_finished = current.header.carried.iter().any(|(hash, _)| *hash == task.hash());
        if !is_finished && current.graph.nodes.get(&task.node).is_some_and(has_waited) {
            targets.push(Target::new(task.node.clone(), None));
        }
    }

    let own_hash = TaskHash::of(&node.name);
    let siblings = current.header.carried.iter().filter(|(hash, _)| *hash != own_hash);
    let senders = siblings.map(|(hash, result)| (*hash, &result.targets[..])).chain([(own_hash, &targets[..])]);
    let mut before = current.plan.clone();
    before.waiting.retain(|join| *join != node.name);
    StepPlan::plan(&current.graph, before.step_index + 1, &before, senders)
}

/// The thread's status and questions after an edit of the innermost checkpoint of `chain`.
fn end_after_edit(thread: &Thread, chain: &CheckpointChain, has_closed_step: bool) -> RunEnd {
    let status = if chain.checkpoints[0].plan.tasks.is_empty() { Status::Done } else { Status::Paused };
    if !chain.is_current {
        return RunEnd { status, ..RunEnd::default() };
    }
    let subgraph = chain.innermost().header.within.as_ref();
    let Some(last_end) = &thread.end else {
        return if has_closed_step {
            RunEnd { status, ..RunEnd::default() }
        } else {
            RunEnd { edited: true, ..cut_short(thread) }
        };
    };
    if !has_closed_step {
        let mut end = RunEnd { edited: true, ..last_end.clone() };
        // The top graph's finished tasks have now been folded, so their reduced values are no longer needed.
        if subgraph.is_none() {
            end.reduced.clear();
        }
        return end;
    }
    let mut end = RunEnd { status, wiring: last_end.wiring.clone(), ..RunEnd::default() };
    if let Some(subgraph) = subgraph {
        // Only the subgraph's step was closed. The questions of tasks outside that subgraph still wait.
        let is_closed = |question: &PendingQuestion| {
            let is_deeper = question.path.len() > subgraph.path.len() && question.path.starts_with(&subgraph.path);
            question.task_id.scope == chain.innermost().header.scope || is_deeper
        };
        end.pending = last_end.pending.iter().filter(|question| !is_closed(question)).cloned().collect();
        end.edited = true;
    }
    end
}
