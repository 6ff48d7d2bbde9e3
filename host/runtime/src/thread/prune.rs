//! Freeing space.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use futures::future::join_all;
use osier_graph::{Failure, FailureKind};
use osier_store::{Checkpoint, CheckpointId, IdleThreads, Op, Pruning, Reader, ScopeId, Status, Store, Thread, now_ms};
use serde::Serialize;

use super::{Threads, Tree, load_chain};
use crate::blocking::off_worker;

/// How many thread names are read at a time.
const PAGE: u32 = 1_000;

/// What [`Runtime::prune`](crate::Runtime::prune) did.
#[derive(Debug, Default, Serialize)]
pub struct Pruned {
    pub threads: usize,
    pub checkpoints: usize,
    /// Threads that were left as they are, because a run was writing them.
    pub busy: Vec<String>,
}

pub(crate) async fn prune(threads: &Threads, keep: usize) -> Result<Pruned, Failure> {
    if keep == 0 {
        return Err(FailureKind::Input.because("at least one checkpoint must be kept; `delete` removes a thread"));
    }
    let mut pruned = Pruned::default();
    let Some(store) = threads.store.existing()? else { return Ok(pruned) };
    let _room = store.make_room();
    let mut after = String::new();
    loop {
        let names = store.read(|reader| reader.thread_names_after(&threads.graph().name, &after, PAGE))?;
        let Some(last) = names.last() else { break };
        after.clone_from(last);
        for name in names {
            match prune_thread(threads, name.clone(), keep).await {
                Ok(0) => {}
                Ok(count) => {
                    pruned.threads += 1;
                    pruned.checkpoints += count;
                }
                Err(Failure { kind: FailureKind::Busy, .. }) => pruned.busy.push(name),
                Err(failure) => return Err(failure),
            }
        }
    }
    store.sweep().await?;
    store.shrink(true)?;
    Ok(pruned)
}

pub(crate) async fn delete(threads: &Threads, name: &str) -> Result<(), Failure> {
    let thread = threads.read(name, |_, thread| Ok(thread))?;
    let store = threads.store.get()?;
    store.check_no_dormant_run(name)?;
    let _room = store.make_room();
    store.lease(&thread)?.release(vec![Op::Delete, Op::Sweep], None).await?;
    store.sweep().await?;
    store.shrink(false)
}

pub(crate) async fn delete_older_than(threads: &Threads, age: Duration) -> Result<usize, Failure> {
    let Some(store) = threads.store.existing()? else { return Ok(0) };
    let before = now_ms().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX));
    let _room = store.make_room();
    let mut deleted = 0;
    let mut after = None;
    loop {
        let graph = &threads.graph().name;
        let query = IdleThreads {
            graph,
            updated: i64::MIN..=before,
            after: after.as_ref(),
            with_own_ttl: true,
            longer_than: None,
        };
        let mut page = store.read(|reader| reader.idle_threads(&query))?;
        let done = page.iter().filter(|thread| thread.end.as_ref().is_some_and(|end| end.status == Status::Done));
        // Together, so that they share commits.
        for outcome in join_all(done.map(|thread| expire_thread(store, thread))).await {
            deleted += usize::from(outcome?);
        }
        after = page.pop();
        if after.is_none() {
            break;
        }
    }
    store.sweep().await?;
    store.shrink(true)?;
    Ok(deleted)
}

/// Deletes a thread, unless it has a run or has changed since it was read. Returns whether it did.
pub(crate) async fn expire_thread(store: &Store, thread: &Thread) -> Result<bool, Failure> {
    if store.is_busy(thread)
        || store.read(|reader| Ok(reader.has_open_run(&thread.name)? || reader.has_cron(&thread.name)?))?
    {
        return Ok(false);
    }
    let expire =
        async { store.lease(thread)?.release(vec![Op::Expire { updated: thread.updated }], thread.end.clone()).await };
    match expire.await {
        Ok(()) => Ok(true),
        Err(Failure { kind: FailureKind::Busy, .. }) => Ok(false),
        Err(failure) => Err(failure),
    }
}

/// Returns how many checkpoints were deleted.
pub(crate) async fn prune_thread(threads: &Threads, name: String, keep: usize) -> Result<usize, Failure> {
    let store = threads.store.get()?;
    let threads = threads.clone();
    let planned = off_worker(move || {
        threads.store.get()?.read(|reader| {
            // It may have been deleted since it was listed.
            let Some(thread) = reader.thread(&threads.graph().name, &name)? else { return Ok(None) };
            let pruning = plan_pruning(&threads, reader, &thread, keep)?;
            Ok(Some((thread, pruning)))
        })
    });
    let Some((thread, pruning)) = planned.await? else { return Ok(0) };
    let count = pruning.delete.len();
    if count > 0 || !pruning.runs.is_empty() {
        store.lease(&thread)?.release(vec![Op::Prune(pruning)], thread.end.clone()).await?;
    }
    Ok(count)
}

fn plan_pruning(threads: &Threads, reader: &Reader, thread: &Thread, keep: usize) -> Result<Pruning, Failure> {
    let (tree, all_ids) = Tree::read_ends(reader, thread.key, thread.head, keep)?;
    let mut kept = BTreeSet::new();
    for leaf in tree.leaves() {
        kept.extend(tree.with_inner_steps(&tree.lineage(leaf, keep)).iter().map(|checkpoint| checkpoint.id));
    }

    // A resume needs the head's step and any later ones that began early, with all that their subgraphs have done.
    let head = &tree.checkpoints[&thread.head];
    let mut open_subgraphs = HashSet::new();
    let is_open = |open_subgraphs: &HashSet<ScopeId>, scope: ScopeId, step_index: u64| {
        open_subgraphs.contains(&scope) || (scope == head.scope && step_index >= head.next.step_index)
    };
    for checkpoint in tree.checkpoints.values() {
        if let Some(within) = &checkpoint.within
            && is_open(&open_subgraphs, within.task.scope, within.task.task.step_index)
        {
            open_subgraphs.insert(checkpoint.scope);
            kept.insert(checkpoint.id);
        }
    }

    let mut roots = Vec::new();
    let mut kept_steps = HashSet::new();
    for id in &kept {
        let checkpoint = &tree.checkpoints[id];
        kept_steps.insert((checkpoint.scope, checkpoint.next.step_index));
        if let Some(parent) = checkpoint.parent
            && !kept.contains(&parent)
        {
            roots.push(as_root(threads, reader, thread, *id, parent)?);
        }
    }
    let mut steps = reader.steps_with_events(thread.key)?;
    steps.retain(|&(scope, index)| !kept_steps.contains(&(scope, index)) && !is_open(&open_subgraphs, scope, index));
    Ok(Pruning {
        delete: all_ids.into_iter().filter(|id| !kept.contains(id)).collect(),
        roots,
        steps,
        runs: old_runs(reader, thread, &kept)?,
        is_done: head.next.tasks.is_empty(),
    })
}

/// The runs whose last checkpoint is not kept, with those before them that never began.
fn old_runs(reader: &Reader, thread: &Thread, kept: &BTreeSet<CheckpointId>) -> Result<Vec<String>, Failure> {
    let mut old = Vec::new();
    let mut never_began = Vec::new();
    for (id, outcome) in reader.ended_runs(&thread.name)? {
        // A checkpoint of another graph's thread of this name has a label that does not parse.
        match outcome.checkpoint.map(|label| thread.key.parse_label(&label)) {
            None => never_began.push(id),
            Some(Some(checkpoint)) if !kept.contains(&checkpoint) => old.extend(never_began.drain(..).chain([id])),
            Some(_) => {}
        }
    }
    Ok(old)
}

/// The checkpoint `id` without its parent, holding instead the state and context that the parent had.
fn as_root(
    threads: &Threads,
    reader: &Reader,
    thread: &Thread,
    id: CheckpointId,
    parent: CheckpointId,
) -> Result<Checkpoint, Failure> {
    let missing = || reader.damaged(&format!("checkpoint {} is missing", thread.key.label(id)));
    let mut root = reader.checkpoint(thread.key, id)?.ok_or_else(missing)?;
    let before = load_chain(reader, threads.graph(), thread.key, parent)?.swap_remove(0);
    root.parent = None;
    root.setup.splice(0..0, before.state.snapshot());
    root.context.get_or_insert(before.header.context);
    Ok(root)
}
