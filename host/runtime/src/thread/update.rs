//! Editing a thread's state.

use osier_graph::schedule::{StepPlan, TaskHash};
use osier_graph::state::{Author, Occasion, Write};
use osier_graph::{Failure, Json};
use osier_store::{Cause, Op, PendingQuestion, Reader, RunEnd, Stage, Status, Thread};

use super::pass_down::pass_down;
use super::start::checked_writes;
use super::{
    CheckpointChain, LoadedCheckpoint, NewCheckpoint, OpenStep, ThreadDraft, Threads, UPDATE, check_limits, check_name,
};
use crate::inspect::cut_short;
use crate::{ThreadState, Update};

/// An edit that has been checked and is ready to write.
struct PlannedEdit {
    thread: Thread,
    /// The top graph, as it will be after `ops`.
    head: LoadedCheckpoint,
    ops: Vec<Op>,
    end: RunEnd,
}

pub(crate) async fn update(threads: Threads, request: Update) -> Result<ThreadState, Failure> {
    check_limits("delta", &request.delta)?;
    let name = request.thread.clone();
    let store = threads.store_with(&name)?;
    let is_at_head = request.checkpoint.is_none();
    let read = move |threads: &Threads, reader: &Reader, name: &str, thread: Option<Thread>| {
        let thread = thread.ok_or_else(|| threads.unknown_thread(reader, name))?;
        plan_edit(threads, reader, thread, &request)
    };
    let edit = threads.read_state(name.clone(), is_at_head, read).await?;
    store.lease(&edit.thread)?.release(edit.ops, Some(edit.end)).await?;
    threads.heads.insert(edit.thread.key, edit.head);
    crate::inspect::thread_state(&threads, &name, None, false)
}

/// Stores a new thread with its starting values.
pub(crate) async fn create(threads: &Threads, name: &str) -> Result<(), Failure> {
    check_name(name)?;
    let thread = Thread::new(&threads.graph().name, name);
    let reducers = threads.plugins.reducers();
    let mut draft = ThreadDraft::after(&thread, &reducers);
    let mut current = LoadedCheckpoint::empty(threads.graph().clone());
    let setup = draft.set_up(&mut current, Occasion::NewInput)?;
    draft.append(&mut current, NewCheckpoint { setup, ..NewCheckpoint::new(Cause::Input, StepPlan::default()) });
    threads.store.get()?.lease(&thread)?.release(draft.ops, Some(RunEnd::default())).await
}

fn plan_edit(threads: &Threads, reader: &Reader, thread: Thread, request: &Update) -> Result<PlannedEdit, Failure> {
    threads.store.get()?.check_free(&thread)?;
    let reducers = threads.plugins.reducers();
    let mut draft = ThreadDraft::after(&thread, &reducers);
    if let Some(recorder) = &request.recorder {
        draft.ops.push(recorder.begin(&thread, Stage::Edited));
    }
    let mut chain = threads.load(reader, &thread, request.checkpoint.as_deref())?;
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
    let unedited = step.checkpoint.clone();
    step.fold_finished(&mut draft)?;
    step.fit_to_graph(&mut draft)?;
    let writes = checked_writes(&step.checkpoint, Author::Update, &request.delta)?;
    if let Some(node) = &request.as_node {
        close_step_as(node, &writes, &mut step.checkpoint, &mut draft)?;
    } else {
        let written = draft.write(&mut step.checkpoint, UPDATE, &writes)?;
        let new = NewCheckpoint::before_same_step(Cause::Update, &step.checkpoint);
        draft.append(&mut step.checkpoint, NewCheckpoint { writes: vec![written], ..new });
        pass_down(reader, thread.key, &unedited, &step, &writes, &mut draft)?;
    }
    chain.checkpoints.push(step.checkpoint);

    let end = end_after_edit(&thread, &chain, request.as_node.is_some());
    Ok(PlannedEdit { thread, head: chain.into_top(), ops: draft.ops, end })
}

/// Closes the next step as if `node` were its one task, beside any that had finished.
fn close_step_as(
    node: &str,
    writes: &[Write],
    current: &mut LoadedCheckpoint,
    draft: &mut ThreadDraft<'_>,
) -> Result<(), Failure> {
    let graph = current.graph.clone();
    let edges = &graph.node(graph.named(node)?).edges;
    let written = draft.write(current, node, writes)?;
    let targets = draft.follow(current, edges, &current.header.context, &Json::null())?;

    let own_hash = TaskHash::of(node);
    let siblings = current.header.carried.iter().filter(|(hash, _)| *hash != own_hash);
    let senders = siblings.map(|(hash, result)| (*hash, &result.targets[..])).chain([(own_hash, &targets[..])]);
    let waiting: Vec<_> = current.plan.waiting.iter().filter(|join| ***join != *node).cloned().collect();
    let next = StepPlan::plan(&graph, current.plan.step_index + 1, &waiting, senders)?;
    draft.append(current, NewCheckpoint { writes: vec![written], ..NewCheckpoint::new(Cause::Update, next) });
    // The thread now shows as paused here, so a breakpoint here would only stop it a second time.
    draft.skip_breakpoint(current);
    Ok(())
}

/// The thread's status and questions after an edit of the innermost checkpoint of `chain`.
fn end_after_edit(thread: &Thread, chain: &CheckpointChain, has_closed_step: bool) -> RunEnd {
    let status = if chain.checkpoints[0].plan.tasks.is_empty() { Status::Done } else { Status::Paused };
    if !chain.is_current {
        return RunEnd { status, ..RunEnd::default() };
    }
    let subgraph = chain.innermost().header.within.as_ref();
    let Some(last_end) = &thread.end else {
        return if has_closed_step { RunEnd { status, ..RunEnd::default() } } else { cut_short() };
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
