//! Bringing an edit into the subgraphs that are under way, so that their tasks too run on the new state.

use std::collections::HashSet;

use osier_graph::state::{Action, Reducer, Write};
use osier_graph::{Failure, Name};
use osier_store::{Cause, Reader, SubgraphOrigin, ThreadKey};

use super::{LoadedCheckpoint, NewCheckpoint, OpenStep, ThreadDraft, UPDATE, inherited_state, subgraph_node};

/// Applies `edit` inside each subgraph task of `step` that reads an edited key. `unedited` is the checkpoint that
/// `step` had before the edit, on which those subgraphs were built.
pub(super) fn pass_down(
    reader: &Reader,
    thread: ThreadKey,
    unedited: &LoadedCheckpoint,
    step: &OpenStep,
    edit: &[Write],
    draft: &mut ThreadDraft<'_>,
) -> Result<(), Failure> {
    for task in unedited.plan.tasks.iter().filter(|task| step.is_inside(task)) {
        let Some((node, child)) = subgraph_node(&unedited.graph, &task.node) else { continue };
        let is_shared = |key: &Name| {
            unedited.graph.has_key(&node.reads, key) && unedited.graph.keys[key].has_reducer_of(&child.keys[key])
        };
        let mut shared: Vec<Write> = edit.iter().filter(|write| is_shared(&write.key)).cloned().collect();
        if shared.is_empty() || node.tool.is_some() {
            continue;
        }
        let id = unedited.task_id(task.hash());
        let Some(head) = reader.latest(thread, id.inner_scope(), None)? else { continue };

        let inherited =
            inherited_state(&unedited.graph, node, false, |key| Ok::<_, Failure>(unedited.state.get(key).cloned()))?;
        // Replaying sets the real path.
        let empty = LoadedCheckpoint::empty_subgraph(
            child.clone(),
            inherited,
            SubgraphOrigin { task: id, path: Vec::new(), is_called: false },
        );
        let mut keys_from_item = HashSet::new();
        let mut keys_written = HashSet::new();
        let loaded = empty.replay(reader, thread, head, |checkpoint| {
            if checkpoint.cause == Cause::Input {
                let withheld = checkpoint.setup.iter().filter(|write| write.action == Action::Unset);
                keys_from_item.extend(withheld.map(|write| write.key.clone()));
            }
            for write in checkpoint.writes.iter().flat_map(|written| &written.delta) {
                keys_written.insert(write.key.clone());
                if checkpoint.cause == Cause::Input {
                    keys_from_item.insert(write.key.clone());
                }
            }
        })?;
        // A key that the subgraph got from its fan-out item, or that its item left out, is its own, and does not follow the parent's.
        shared.retain(|write| !keys_from_item.contains(&write.key));
        if !shared.is_empty() {
            edit_subgraph(reader, thread, OpenStep::load(reader, thread, loaded)?, &shared, keys_written, draft)?;
        }
    }
    Ok(())
}

/// `keys_written` are the keys that the subgraph's closed steps wrote.
fn edit_subgraph(
    reader: &Reader,
    thread: ThreadKey,
    mut step: OpenStep,
    edit: &[Write],
    mut keys_written: HashSet<Name>,
    draft: &mut ThreadDraft<'_>,
) -> Result<(), Failure> {
    keys_written.extend(step.finished().flat_map(|(_, result)| &result.writes).map(|write| write.key.clone()));
    step.fold_finished(draft)?;
    let unedited = step.checkpoint.clone();
    let mut written = draft.write(&mut step.checkpoint, UPDATE, edit)?;

    // The edited keys are stored as whole values. The subgraph is rebuilt on its parent's state, which will already
    // hold the edit, so replaying the edit as a delta would apply it twice.
    let mut new = NewCheckpoint::before_same_step(Cause::Update, &step.checkpoint);
    for write in edit {
        if let Some(cell) = step.checkpoint.state.get(&write.key) {
            new.setup.push(Write::overwrite(write.key.clone(), write.reducer, cell.json()));
        }
    }
    // The subgraph's earlier writes reach the parent when it ends, after the edit, and must not undo it. So the edit
    // is handed up again behind them, for the keys where applying it twice does no harm.
    written.delta.retain(|write| keys_written.contains(&write.key) && is_idempotent(write));
    if !written.delta.is_empty() {
        new.writes.push(written);
    }
    draft.append(&mut step.checkpoint, new);
    pass_down(reader, thread, &unedited, &step, edit, draft)
}

fn is_idempotent(write: &Write) -> bool {
    write.action == Action::Overwrite || matches!(write.reducer, Reducer::Replace | Reducer::Merge | Reducer::Messages)
}
