//! All of a thread's checkpoints, and the branches that they form.

use std::collections::{BTreeMap, HashMap, HashSet};

use indexmap::IndexSet;
use osier_graph::schedule::{TaskHash, TaskId};
use osier_graph::{Failure, Json};
use osier_store::{Checkpoint, CheckpointId, Reader, ScopeId, ScopedTaskId, ThreadKey};

pub(crate) struct Tree {
    pub checkpoints: BTreeMap<CheckpointId, Checkpoint>,
    inner_heads: HashMap<ScopeId, CheckpointId>,
    /// The subgraph tasks that were called, which a plan may not list, by the scope and index of their step.
    called: HashMap<(ScopeId, u64), IndexSet<TaskHash>>,
}

impl Tree {
    pub fn read(reader: &Reader, thread: ThreadKey, head: CheckpointId) -> Result<Self, Failure> {
        let mut checkpoints = Vec::new();
        reader.for_each_checkpoint(thread, |checkpoint| {
            checkpoints.push(checkpoint);
            Ok(())
        })?;
        let tree = Self::of(checkpoints);
        let parents = tree.checkpoints.values().filter_map(|checkpoint| checkpoint.parent);
        check_present(reader, thread, parents.chain([head]), &tree.checkpoints)?;
        Ok(tree)
    }

    /// Reads no further back than it takes to have the head, every subgraph, and the last `length` checkpoints of
    /// each branch. The checkpoints are kept without their values. Also returns the ids of all the thread's checkpoints.
    pub fn read_ends(
        reader: &Reader,
        thread: ThreadKey,
        head: CheckpointId,
        length: usize,
    ) -> Result<(Self, Vec<CheckpointId>), Failure> {
        let links = reader.links(thread)?;
        let parents: BTreeMap<_, _> = links.iter().map(|&(id, parent, _)| (id, parent)).collect();
        check_present(reader, thread, parents.values().flatten().copied().chain([head]), &parents)?;
        let with_children: HashSet<_> = parents.values().flatten().collect();
        let mut oldest_needed = head;
        for &(id, _, scope) in &links {
            if scope.is_subgraph() {
                oldest_needed = oldest_needed.min(id);
            } else if !with_children.contains(&id) {
                let branch = std::iter::successors(Some(id), |id| parents[id]).take(length.min(links.len()));
                oldest_needed = branch.fold(oldest_needed, Ord::min);
            }
        }

        let wanted = parents.range(oldest_needed..).count();
        let mut ends: Vec<Checkpoint> = Vec::new();
        while ends.len() < wanted {
            let before = ends.last().map_or(CheckpointId(i64::MAX), |oldest| oldest.id);
            let page = reader.checkpoints_before(thread, before, (wanted - ends.len()).min(1_000) as u32)?;
            if page.is_empty() {
                break;
            }
            ends.extend(page.into_iter().map(without_values));
        }
        Ok((Self::of(ends), parents.into_keys().collect()))
    }

    fn of(checkpoints: Vec<Checkpoint>) -> Self {
        let checkpoints: BTreeMap<_, _> = checkpoints.into_iter().map(|it| (it.id, it)).collect();
        let inner = checkpoints.values().filter(|checkpoint| checkpoint.within.is_some());
        let mut called: HashMap<_, IndexSet<_>> = HashMap::new();
        for within in inner.clone().flat_map(|checkpoint| &checkpoint.within).filter(|within| within.is_called) {
            let ScopedTaskId { scope, task } = within.task;
            called.entry((scope, task.step_index)).or_default().insert(task.hash);
        }
        Self { inner_heads: inner.map(|checkpoint| (checkpoint.scope, checkpoint.id)).collect(), called, checkpoints }
    }

    /// At most `length` checkpoints that lead to `end`, oldest first.
    pub fn lineage(&self, end: CheckpointId, length: usize) -> Vec<&Checkpoint> {
        let parent = |checkpoint: &&Checkpoint| self.checkpoints.get(&checkpoint.parent?);
        let mut lineage: Vec<_> = std::iter::successors(self.checkpoints.get(&end), parent).take(length).collect();
        lineage.reverse();
        lineage
    }

    /// A lineage, with the steps of each subgraph before the checkpoint that closes its task.
    pub fn with_inner_steps<'a>(&'a self, lineage: &[&'a Checkpoint]) -> Vec<&'a Checkpoint> {
        let mut all = Vec::new();
        for (index, &checkpoint) in lineage.iter().enumerate() {
            all.push(checkpoint);
            // After an edit or a fork, the next checkpoint starts the same step, and its subgraphs are listed there.
            let is_step_superseded = lineage.get(index + 1).is_some_and(|after| match after.cause {
                osier_store::Cause::Input => false,
                _ => after.scope != checkpoint.scope || after.next.step_index == checkpoint.next.step_index,
            });
            if is_step_superseded || self.inner_heads.is_empty() {
                continue;
            }
            let step_index = checkpoint.next.step_index;
            let mut tasks: IndexSet<_> = checkpoint.next.tasks.iter().map(|task| task.hash()).collect();
            tasks.extend(self.called.get(&(checkpoint.scope, step_index)).into_iter().flatten());
            for hash in tasks {
                let task_id = ScopedTaskId { scope: checkpoint.scope, task: TaskId { step_index, hash } };
                if let Some(&head) = self.inner_heads.get(&task_id.inner_scope()) {
                    all.extend(self.with_inner_steps(&self.lineage(head, usize::MAX)));
                }
            }
        }
        all
    }

    /// The last checkpoint of each branch of the top graph.
    pub fn leaves(&self) -> impl Iterator<Item = CheckpointId> {
        let parents: HashSet<_> = self.checkpoints.values().filter_map(|checkpoint| checkpoint.parent).collect();
        self.checkpoints.values().filter(move |it| it.within.is_none() && !parents.contains(&it.id)).map(|it| it.id)
    }
}

/// The ids of `head` and of the checkpoints that led to it. No checkpoint's body is read.
pub(crate) fn branch_ids(
    reader: &Reader,
    thread: ThreadKey,
    head: CheckpointId,
) -> Result<HashSet<CheckpointId>, Failure> {
    let parents: BTreeMap<_, _> = reader.links(thread)?.into_iter().map(|(id, parent, _)| (id, parent)).collect();
    check_present(reader, thread, parents.values().flatten().copied().chain([head]), &parents)?;
    Ok(std::iter::successors(Some(head), |id| parents[id]).take(parents.len()).collect())
}

/// What the shape of the tree needs of a checkpoint.
fn without_values(mut checkpoint: Checkpoint) -> Checkpoint {
    for (_, item) in checkpoint.next.tasks.iter_mut().filter_map(|task| task.sent.as_mut()) {
        *item = Json::null();
    }
    Checkpoint { context: None, setup: Vec::new(), writes: Vec::new(), carried: Vec::new(), ..checkpoint }
}

fn check_present<T>(
    reader: &Reader,
    thread: ThreadKey,
    mut named: impl Iterator<Item = CheckpointId>,
    stored: &BTreeMap<CheckpointId, T>,
) -> Result<(), Failure> {
    match named.find(|id| !stored.contains_key(id)) {
        Some(id) => Err(reader.damaged(&format!("checkpoint {} is missing", thread.label(id)))),
        None => Ok(()),
    }
}
