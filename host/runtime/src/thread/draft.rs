//! Checkpoints that a call is about to write.

use osier_graph::schedule::{TaskHash, TaskResult};
use osier_graph::state::{Occasion, Reducers, Write, Writer, fold, setup};
use osier_graph::{Failure, FailureKind};
use osier_store::{Cause, CheckpointId, Op, Reader, ScopeId, SubgraphOrigin, TaskEvent, TaskWrites, Thread};

use super::{Entry, Notes, Tip, locate, new_id};
use crate::Runtime;

pub(crate) struct Draft<'a> {
    pub ops: Vec<Op>,
    pub reducers: &'a Reducers<'a>,
    next_id: Box<dyn FnMut() -> CheckpointId + Send + 'a>,
}

impl<'a> Draft<'a> {
    pub fn new(reducers: &'a Reducers<'a>, next_id: impl FnMut() -> CheckpointId + Send + 'a) -> Self {
        Self { ops: Vec::new(), reducers, next_id: Box::new(next_id) }
    }

    /// For a thread that is not yet leased.
    pub fn after(thread: &Thread, reducers: &'a Reducers<'a>) -> Self {
        let mut last = thread.last;
        Self::new(reducers, move || {
            last.0 += 1;
            last
        })
    }

    /// Adds a checkpoint whose writes are already in the tip's state.
    pub fn push(&mut self, tip: &mut Tip, entry: Entry) {
        let id = (self.next_id)();
        if matches!(entry.cause, Cause::Input | Cause::Fork) && tip.within.is_none() {
            tip.scope = ScopeId::beginning_at(id);
        }
        let state = tip.state.clone();
        self.ops.extend(tip.advance(id, entry, &state));
    }

    /// Applies the host's own writes, which fit the state to the graph, and returns them.
    pub fn set_up(&self, tip: &mut Tip, occasion: Occasion) -> Result<Vec<Write>, Failure> {
        let writes = setup(&tip.graph, &tip.state, occasion, &mut new_id)?;
        writes.iter().try_for_each(|write| tip.state.apply(write)).map_err(|why| FailureKind::Graph.because(why))?;
        Ok(writes)
    }

    /// Folds a caller's checked `writes` into the tip's state.
    pub fn write(&self, tip: &mut Tip, node: &str, writes: &[Write]) -> Result<TaskWrites, Failure> {
        let writer = Writer { node, writes };
        let folded = fold(&tip.graph, &[writer], None, |key| tip.state.get(key).cloned(), self.reducers);
        let mut folded = folded.map_err(|rejected| FailureKind::Input.because(rejected.failure))?;
        folded.cells.into_iter().for_each(|(key, cell)| tip.state.set(key, cell));
        Ok(TaskWrites::new(node.into(), TaskResult { writes: folded.writes.swap_remove(0), ..TaskResult::default() }))
    }

    /// Folds the finished tasks of a stopped step, so that what comes next sees the state that the caller saw.
    pub fn fold_finished(&mut self, tip: &mut Tip, notes: &mut Notes) -> Result<(), Failure> {
        if notes.finished(tip).all(|(_, finished)| finished.applied) {
            return Ok(());
        }
        let folded = match fold(&tip.graph, &notes.writers(tip), None, |key| tip.state.get(key).cloned(), self.reducers)
        {
            Ok(folded) => folded,
            // These are left for the resume that will refuse them; the caller never saw them.
            Err(rejected) if rejected.failure.kind == FailureKind::Conflict => return Ok(()),
            Err(rejected) => {
                let problem =
                    format!("the thread does not fit the graph: for a task that had finished, {}", rejected.failure);
                return Err(FailureKind::Graph.because(problem));
            }
        };
        let mut entry = Entry::new(Cause::Partial, tip.position.clone());
        for ((task, finished), writes) in notes.finished(tip).zip(folded.writes) {
            if !finished.applied {
                entry.writes.push(TaskWrites::new(task.node.clone(), TaskResult { writes, ..finished.clone() }));
            }
            entry.carried.push((
                task.hash(),
                TaskResult { applied: true, targets: finished.targets.clone(), ..TaskResult::default() },
            ));
        }
        folded.cells.into_iter().for_each(|(key, cell)| tip.state.set(key, cell));
        self.ops.push(Op::DropResults { scope: tip.scope, step_index: tip.position.step_index, task: None });
        self.push(tip, entry);
        notes.results.extend(Notes::carried(tip).results);
        Ok(())
    }

    /// Carries a stopped run over to the graph as it is now, if that has other keys or reducers.
    pub fn fit(&mut self, tip: &mut Tip, notes: &mut Notes) -> Result<(), Failure> {
        let needed = setup(&tip.graph, &tip.state, Occasion::SameRun, &mut new_id)?;
        // A finished task's write that was made for another key or reducer must fold before that changes.
        let is_outdated = |write: &Write| tip.graph.keys.get(&write.key).is_none_or(|key| key.reducer != write.reducer);
        let has_outdated = notes.finished(tip).flat_map(|(_, finished)| &finished.writes).any(is_outdated);
        if has_outdated {
            self.fold_finished(tip, notes)?;
        }
        if has_outdated || !needed.is_empty() {
            let setup = self.set_up(tip, Occasion::SameRun)?;
            self.push(tip, Entry { setup, ..Entry::in_place(Cause::Update, tip) });
        }
        Ok(())
    }

    /// Begins a new leg at each of `tips`, so that the tasks after them run anew.
    pub fn fork(&mut self, tips: &mut [Tip]) {
        let mut outer: Option<&Tip> = None;
        for tip in tips {
            if let (Some(outer), Some(within)) = (outer, tip.within.take()) {
                let task = outer.address(within.task.task.hash);
                self.ops.push(Op::TaskEvent(task, TaskEvent::Entered));
                (tip.scope, tip.within) = (task.inner_scope(), Some(SubgraphOrigin { task, ..within }));
            }
            self.push(tip, Entry::in_place(Cause::Fork, tip));
            // Whoever asked to go on from here has seen any breakpoint that is here.
            self.ops.push(Op::TaskEvent(tip.address(TaskHash::START), TaskEvent::Held));
            outer = Some(tip);
        }
    }

    /// The notes after `tip`, as they will be once this draft is written.
    pub fn notes(&self, reader: &Reader, thread: &Thread, tip: &Tip) -> Result<Notes, Failure> {
        let mut notes = Notes::read(reader, thread.key, tip)?;
        for op in &self.ops {
            if let Op::TaskEvent(address, note) = op
                && address.scope == tip.scope
            {
                notes.add(tip, address.task, note.clone());
            }
        }
        Ok(notes)
    }
}

impl Entry {
    /// A checkpoint that leaves what runs next as it is.
    pub fn in_place(cause: Cause, tip: &Tip) -> Self {
        Self { carried: tip.carried.clone(), ..Self::new(cause, tip.position.clone()) }
    }
}

impl Runtime {
    /// The tips at `checkpoint` or at the head, outermost first, and whether they are where the thread stands now.
    pub(crate) fn tips_at(
        &self,
        reader: &Reader,
        thread: &Thread,
        checkpoint: Option<&str>,
    ) -> Result<(Vec<Tip>, bool), Failure> {
        let Some(label) = checkpoint else {
            return Ok((vec![self.0.tips.head(reader, &self.0.graph, thread)?], true));
        };
        let stored = thread.key.parse_label(label).map(|id| reader.checkpoint(thread.key, id)).transpose()?.flatten();
        let unknown =
            || format!("thread `{}` has no checkpoint `{label}`; its history lists those that it has", thread.name);
        let tips =
            locate(reader, &self.0.graph, thread.key, stored.ok_or_else(|| FailureKind::Input.because(unknown()))?.id)?;
        let mut is_current = tips[0].head == Some(thread.head);
        for inner in &tips[1..] {
            is_current &=
                !inner.position.tasks.is_empty() && reader.latest(thread.key, inner.scope, None)? == inner.head;
        }
        Ok((tips, is_current))
    }
}
