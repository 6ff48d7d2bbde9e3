//! Freeing space.

use std::collections::{BTreeSet, HashSet};

use osier_graph::{Failure, FailureKind};
use osier_store::{Checkpoint, Op, Pruning, Reader, ScopedTaskId, Thread};
use serde::Serialize;

use super::{Tree, locate};
use crate::{Error, Runtime};

/// What [`Runtime::prune`] did.
#[derive(Debug, Default, Serialize)]
pub struct Pruned {
    pub threads: usize,
    pub checkpoints: usize,
    /// Threads that were left as they are, because a run was writing them.
    pub busy: Vec<String>,
}

impl Runtime {
    /// Keeps the last `keep` checkpoints of each branch of each thread, with all that resuming needs,
    /// and gives the rest of the space back.
    pub async fn prune(&self, keep: usize) -> Result<Pruned, Error> {
        if keep == 0 {
            return Err(FailureKind::Input
                .because("at least one checkpoint must be kept; `delete` removes a thread")
                .into());
        }
        let mut pruned = Pruned::default();
        if !self.has_store() {
            return Ok(pruned);
        }
        for Thread { name, .. } in self.store()?.read(|reader| reader.threads(&self.graph().name))? {
            match self.prune_thread(&name, keep).await {
                Ok(0) => {}
                Ok(count) => (pruned.threads, pruned.checkpoints) = (pruned.threads + 1, pruned.checkpoints + count),
                Err(Failure { kind: FailureKind::Busy, .. }) => pruned.busy.push(name),
                Err(failure) => return Err(failure.into()),
            }
        }
        self.store()?.shrink(true).await?;
        Ok(pruned)
    }

    /// Removes a thread with all of its history, and gives the space back.
    pub async fn delete(&self, thread: &str) -> Result<(), Error> {
        let thread = self.read_thread(thread, |_, thread| Ok(thread))?;
        self.store()?.lease(&thread)?.release(vec![Op::Delete, Op::Sweep], None).await?;
        Ok(self.store()?.shrink(false).await?)
    }

    async fn prune_thread(&self, name: &str, keep: usize) -> Result<usize, Failure> {
        let (thread, pruning) =
            self.read_thread(name, |reader, thread| Ok((thread.clone(), self.plan(reader, &thread, keep)?)))?;
        let count = pruning.delete.len();
        if count > 0 {
            self.store()?.lease(&thread)?.release(vec![Op::Prune(pruning)], thread.stop.clone()).await?;
        }
        Ok(count)
    }

    fn plan(&self, reader: &Reader, thread: &Thread, keep: usize) -> Result<Pruning, Failure> {
        let (tree, all) = Tree::read_ends(reader, thread.key, thread.head, keep)?;
        let mut kept: BTreeSet<_> =
            tree.leaves().flat_map(|leaf| tree.with_inner_steps(&tree.line(leaf, keep))).map(|it| it.id).collect();
        // Tasks that began ahead of an open step have notes too, and those that are subgraphs have checkpoints.
        let head = &tree.checkpoints[&thread.head];
        let mut open_scopes = HashSet::from([head.scope]);
        for checkpoint in tree.checkpoints.values() {
            let is_open = |task: &ScopedTaskId| {
                open_scopes.contains(&task.scope)
                    && (task.scope != head.scope || task.task.step_index >= head.next.step_index)
            };
            if checkpoint.within.as_ref().is_some_and(|within| is_open(&within.task)) {
                open_scopes.insert(checkpoint.scope);
                kept.insert(checkpoint.id);
            }
        }
        let (mut roots, mut kept_steps) = (Vec::new(), HashSet::new());
        for checkpoint in kept.iter().map(|id| &tree.checkpoints[id]) {
            kept_steps.insert((checkpoint.scope, checkpoint.next.step_index));
            if let Some(parent) = checkpoint.parent.filter(|parent| !kept.contains(parent)) {
                let before = locate(reader, &self.0.graph, thread.key, parent)?.swap_remove(0);
                let setup = [before.state.snapshot(), checkpoint.setup.clone()].concat();
                let context = checkpoint.context.clone().or(Some(before.context));
                roots.push(Checkpoint { parent: None, setup, context, ..checkpoint.clone() });
            }
        }
        let mut steps = reader.noted_steps(thread.key)?;
        steps.retain(|&(scope, step_index)| {
            !(kept_steps.contains(&(scope, step_index))
                || (open_scopes.contains(&scope) && (scope != head.scope || step_index > head.next.step_index)))
        });
        Ok(Pruning {
            delete: all.into_iter().filter(|id| !kept.contains(id)).collect(),
            roots,
            steps,
            is_done: head.next.tasks.is_empty(),
        })
    }
}
