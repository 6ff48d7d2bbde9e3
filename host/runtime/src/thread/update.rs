//! Editing a thread's state, and what it runs next.

use std::sync::Arc;

use osier_graph::route::{END, START, Target};
use osier_graph::schedule::{StepPlan, TaskHash, TaskId};
use osier_graph::state::{Author, Occasion};
use osier_graph::{Failure, FailureKind, Graph, Json, NodeId};
use osier_store::{
    Cause, Checkpoint, CheckpointId, Op, PendingQuestion, Reader, RunEnd, ScopedTaskId, Stage, Status, Thread,
};

use super::as_node::{EditAs, RouterCall, StandIn, close_step};
use super::owner::{check_owner, new_thread, with_owner};
use super::pass_down::pass_down;
use super::start::checked_writes;
use super::{
    CheckpointChain, LoadedCheckpoint, NewCheckpoint, OpenStep, ThreadDraft, Threads, UPDATE, check_limits, check_name,
    check_not_parked,
};
use crate::inspect::{cut_short, is_origin};
use crate::request::Edit;
use crate::run::choose_after_edit;
use crate::{ThreadState, Update};

/// Each may run a router, on a state of its own.
const MAX_EDITS_IN_STEP: usize = 100;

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
    /// It is made as nodes whose routers must first say what follows.
    NeedsRouters {
        last: CheckpointId,
        calls: Vec<RouterCall>,
    },
}

/// What those routers chose, in order. It holds while the thread's `last` checkpoint is the same.
struct Routed {
    last: CheckpointId,
    choices: Vec<Option<Vec<Target>>>,
}

pub(crate) async fn update(threads: Threads, request: Update) -> Result<ThreadState, Failure> {
    check_request(&request)?;
    let name = request.thread.clone();
    let store = if request.may_create { threads.store.get()? } else { threads.store_with(&name)? };
    let is_at_head = request.checkpoint.is_none();
    let request = Arc::new(request);
    let mut routed = None;
    let edit = loop {
        let request = request.clone();
        let user = request.user.clone();
        let read = move |threads: &Threads, reader: &Reader, name: &str, thread: Option<Thread>| {
            let thread = match thread {
                Some(thread) => thread,
                None if request.may_create => new_thread(reader, &threads.graph().name, name, request.user.as_ref())?,
                None => return Err(threads.unknown_thread(reader, name)),
            };
            check_owner(&thread, request.user.as_ref())?;
            plan_edit(threads, reader, thread, &request, routed.as_ref())
        };
        match threads.read_and_fold(name.clone(), is_at_head, user, read).await? {
            EditPlan::Ready(edit) => break edit,
            EditPlan::NeedsRouters { last, calls } => {
                let mut choices = Vec::new();
                for RouterCall { edited, node } in calls {
                    choices.push(choose_after_edit(&threads.plugins, &name, edited, node).await?);
                }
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
    first_checkpoint(threads, &thread, &mut draft)?;
    threads.store.get()?.lease(&thread)?.release(draft.ops, Some(RunEnd::default())).await
}

/// Adds a checkpoint after the thread's origin, which has the starting values and nothing to run.
fn first_checkpoint(
    threads: &Threads,
    thread: &Thread,
    draft: &mut ThreadDraft<'_>,
) -> Result<LoadedCheckpoint, Failure> {
    let mut current = LoadedCheckpoint::empty(threads.graph().clone());
    let setup = draft.set_up(&mut current, Occasion::NewInput)?;
    let context = thread.user.is_some().then(|| with_owner(Json::empty_object(), thread));
    let new = NewCheckpoint { setup, context, ..NewCheckpoint::new(Cause::Input, StepPlan::default()) };
    draft.append(&mut current, new);
    Ok(current)
}

/// The checks that need no thread.
fn check_request(request: &Update) -> Result<(), Failure> {
    if request.may_create {
        check_name(&request.thread)?;
    }
    if request.edits.len() > MAX_EDITS_IN_STEP {
        return Err(FailureKind::Input.because(format!("one step takes at most {MAX_EDITS_IN_STEP} edits")));
    }
    for edit in &request.edits {
        check_limits("delta", &edit.delta)?;
        edit.goto.iter().flat_map(|target| &target.input).try_for_each(|input| check_limits("input", input))?;
        if request.edits.len() > 1 && matches!(edit.as_node.as_deref(), None | Some(START | END)) {
            let problem =
                format!("several edits of one step must each be made as a node, and not `{START}` or `{END}`");
            return Err(FailureKind::Input.because(problem));
        }
    }
    Ok(())
}

fn plan_edit(
    threads: &Threads,
    reader: &Reader,
    thread: Thread,
    request: &Update,
    routed: Option<&Routed>,
) -> Result<EditPlan, Failure> {
    threads.store.get()?.check_free(&thread)?;
    if request.recorder.is_none() {
        check_not_parked(reader, &thread)?;
    }
    let reducers = threads.plugins.reducers();
    let run = request.recorder.as_ref().map(|recorder| recorder.run_id());
    let mut draft = ThreadDraft::after(&thread, &reducers).in_run(run);
    if let Some(recorder) = &request.recorder {
        draft.ops.extend(recorder.begin(&thread, Stage::Edited));
    }
    let first = &request.edits[0];
    let label = request.checkpoint.as_deref();
    let mut edited_id = None;
    let mut chain = if label.map_or(thread.version == 0, |label| is_origin(&thread, label)) {
        CheckpointChain { checkpoints: vec![first_checkpoint(threads, &thread, &mut draft)?], is_current: false }
    } else {
        let mut chain = threads.load(reader, &thread, label)?;
        edited_id = chain.innermost().header.id;
        chain.is_current &= !request.forks;
        if !chain.is_current {
            draft.fork(&mut chain.checkpoints);
        }
        chain
    };
    // A node's edges decide what runs next, and a paused run keeps the edges that it began with.
    let starts_again = first.as_node.as_deref() == Some(START) && chain.checkpoints.len() == 1;
    let wiring = thread.end.as_ref().and_then(|end| end.wiring.clone()).filter(|_| chain.is_current && !starts_again);
    if let Some(wiring) = wiring.as_ref().filter(|_| first.as_node.is_some()) {
        chain.checkpoints[0].graph = threads.version.wired_as(wiring);
    }

    let edited = chain.checkpoints.pop().expect("a chain has the top graph");
    let mut step = OpenStep::load(reader, thread.key, edited)?;
    step.add_events(draft.task_events(step.checkpoint.header.scope));
    step.discard_early_work(reader, thread.key, &mut draft)?;
    let graph = step.checkpoint.graph.clone();
    let mut as_nodes = Vec::new();
    for edit in &request.edits {
        let stand_in = match (&edit.as_node, edited_id) {
            (Some(name), _) => Some(StandIn::named(&graph, name)?),
            (None, _) if !edit.goto.is_empty() => {
                edit.goto.iter().all(|target| *target.node == *END).then_some(StandIn::End)
            }
            // An edit that is part of a run goes with that run's answers, so it leaves the step open.
            (None, Some(id)) if request.recorder.is_none() && !request.forks && !step.has_begun() => {
                last_routed_node(reader, &thread, id, &step.checkpoint)?.map(StandIn::LastRun)
            }
            (None, _) => None,
        };
        if let Some(stand_in) = stand_in {
            as_nodes.push(EditAs { stand_in, delta: &edit.delta, goto: destinations(&graph, edit)? });
        }
    }
    let unedited = step.checkpoint.clone();
    step.fold_finished(&mut draft)?;
    step.fit_to_graph(&mut draft)?;
    let closes_step = !as_nodes.is_empty();
    let is_fork_alone = request.forks && first.goto.is_empty() && first.delta == Json::empty_object();
    if closes_step {
        let choices = routed.filter(|routed| routed.last == thread.last).map(|routed| &routed.choices[..]);
        let calls = close_step(&mut step.checkpoint, &as_nodes, choices, &mut draft)?;
        if !calls.is_empty() {
            return Ok(EditPlan::NeedsRouters { last: thread.last, calls });
        }
    } else if !is_fork_alone {
        let writes = checked_writes(&step.checkpoint, Author::Update, &first.delta)?;
        let written = draft.write(&mut step.checkpoint, UPDATE, &writes)?;
        let mut new = NewCheckpoint::before_same_step(Cause::Update, &step.checkpoint);
        // Each edit sends under a hash of its own, so that the tasks of two edits of one step are told apart.
        let sender = TaskHash::of(&format!("{UPDATE}{}", thread.last.0));
        new.next.add_tasks(&graph, sender, &destinations(&graph, first)?)?;
        draft.append(&mut step.checkpoint, NewCheckpoint { writes: vec![written], ..new });
        pass_down(reader, thread.key, &unedited, &step, &writes, &mut draft)?;
    }
    if closes_step || !first.goto.is_empty() {
        // The thread now shows as paused here, so a breakpoint here would only stop it a second time.
        draft.skip_breakpoint(&step.checkpoint);
    }
    chain.checkpoints.push(step.checkpoint);

    let mut end = end_after_edit(&thread, &chain, closes_step);
    end.wiring = wiring.filter(|_| end.status != Status::Done);
    Ok(EditPlan::Ready(Box::new(PlannedEdit { thread, head: chain.into_top(), ops: draft.ops, end })))
}

/// The nodes that `edit` goes to.
fn destinations(graph: &Graph, edit: &Edit) -> Result<Vec<Target>, Failure> {
    edit.goto.iter().try_for_each(|target| graph.check_destination(&target.node))?;
    Ok(edit.goto.iter().filter(|target| *target.node != *END).cloned().collect())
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
    if !has_closed_step && last_end.status == Status::Done && status == Status::Paused {
        // The edit gave a thread that was done more to run, for which it gets a new budget.
        return RunEnd { status, ..RunEnd::default() };
    }
    if !has_closed_step {
        let mut end = RunEnd { edited: true, ..last_end.clone() };
        // The top graph's finished tasks have now been folded, so their reduced values are no longer needed.
        if subgraph.is_none() {
            end.reduced.clear();
        }
        return end;
    }
    let mut end = RunEnd { status, ..RunEnd::default() };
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
