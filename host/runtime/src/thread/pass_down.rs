//! Bringing an edit into the subgraphs that are under way, so that their tasks too run on the new state.

use std::collections::HashSet;

use osier_graph::state::{Action, Reducer, Write};
use osier_graph::{Body, Failure, Name};
use osier_store::{Cause, Checkpoint, Reader, ThreadKey};

use super::{Draft, Entry, Notes, Tip, UPDATE, inherit};

impl Draft<'_> {
    /// `outer` is as it was before `edit`.
    pub(super) fn pass_down(
        &mut self,
        reader: &Reader,
        thread: ThreadKey,
        outer: &Tip,
        notes: &Notes,
        edit: &[Write],
    ) -> Result<(), Failure> {
        for task in &outer.position.tasks {
            let address = outer.address(task.hash());
            let is_under_way = notes.entered.contains(&address.task) && !notes.results.contains_key(&address.task);
            let node = outer.graph.successor_of(&task.node).map(|id| outer.graph.node(id)).filter(|_| is_under_way);
            let Some((node, Body::Subgraph(child))) = node.map(|node| (node, &node.body)) else { continue };
            let Some(head) = reader.latest(thread, address.inner_scope(), None)? else { continue };
            let lineage = reader.lineage(thread, head)?;
            let from_item = keys_written(lineage.checkpoints.iter().filter(|it| it.cause == Cause::Input));
            let is_shared =
                |write: &&Write| outer.graph.has_key(&node.reads, &write.key) && !from_item.contains(&write.key);
            let shared: Vec<Write> = edit.iter().filter(is_shared).cloned().collect();
            if shared.is_empty() {
                continue;
            }

            let mut own = keys_written(lineage.checkpoints.iter());
            let inherited = inherit(&outer.graph, node, |key| Ok::<_, Failure>(outer.state.get(key).cloned()))?;
            let mut tip = Tip::empty(child.clone(), inherited, None).replay(reader, thread, lineage)?;
            let mut notes = Notes::read(reader, thread, &tip)?;
            own.extend(notes.finished(&tip).flat_map(|(_, finished)| &finished.writes).map(|write| write.key.clone()));
            self.fold_finished(&mut tip, &mut notes)?;
            let before = tip.clone();
            let mut written = self.write(&mut tip, UPDATE, &shared)?;

            // Whole values, since the subgraph is rebuilt on a parent's state that will already hold the edit.
            let value = |write: &Write| {
                Some(Write::overwrite(write.key.clone(), write.reducer, tip.state.get(&write.key)?.json()))
            };
            let setup = shared.iter().filter_map(value).collect();
            // What the subgraph wrote earlier reaches the parent later, and must not undo the edit. So where
            // making the edit twice is the same as making it once, it is handed up again after that.
            written.delta.retain(|write| own.contains(&write.key) && is_idempotent(write));
            let writes = Vec::from_iter(Some(written).filter(|written| !written.delta.is_empty()));
            let entry = Entry { setup, writes, ..Entry::in_place(Cause::Update, &tip) };
            self.push(&mut tip, entry);
            self.pass_down(reader, thread, &before, &notes, &shared)?;
        }
        Ok(())
    }
}

fn keys_written<'a>(checkpoints: impl Iterator<Item = &'a Checkpoint>) -> HashSet<Name> {
    checkpoints.flat_map(|it| &it.writes).flat_map(|written| &written.delta).map(|write| write.key.clone()).collect()
}

fn is_idempotent(write: &Write) -> bool {
    write.action == Action::Overwrite || matches!(write.reducer, Reducer::Replace | Reducer::Merge | Reducer::Messages)
}
