//! Moving a frame to a reloaded graph, between two of its steps.
//!
//! New code needs none of this, since each task looks up its plugin. This is for the graph file itself: its grants,
//! limits, settings, keys, and which source each node runs.

use std::sync::Arc;

use osier_graph::{Failure, Graph, KeySet, Name};

use super::driver::WriteObserver;
use super::{Frame, has_lost_store};
use crate::graph_version::GraphVersion;
use crate::thread::{CheckpointHeader, LoadedCheckpoint, OpenStep, StartedStep, ThreadDraft, subgraph_node};

/// The frame's current step, on `version` and with the run's own edges. `None` if it does not fit that version.
pub(super) async fn reopen_step(
    frame: &Frame,
    version: &GraphVersion,
    head: &CheckpointHeader,
    steps_taken: u64,
    observe: &mut WriteObserver<'_>,
) -> Result<Option<StartedStep>, Failure> {
    let run = &frame.run;
    let Some(graph) = counterpart(frame, version.wired_as(&frame.wiring())) else {
        tracing::warn!(subgraph = ?frame.path, "a subgraph under way keeps its old graph file, since its keys changed");
        return Ok(None);
    };
    run.lease.flush().await?;
    let current = OpenStep::of_scheduler(&frame.scheduler.lock(), head.clone()).checkpoint;
    let current = LoadedCheckpoint { graph, ..current };
    let reducers = run.plugins.reducers();
    let reopened = run.store.read(|reader| {
        let mut draft = ThreadDraft::new(&reducers, || run.lease.next_id()).in_run(run.options.run_id());
        let step = OpenStep::reopen(reader, run.thread, current.clone(), &mut draft)?;
        Ok((step.start(current.graph.max_steps.saturating_sub(steps_taken))?, draft))
    });
    match reopened {
        Ok((step, draft)) => {
            for checkpoint in draft.checkpoints() {
                observe(&checkpoint.writes);
            }
            run.lease.write(draft.ops);
            Ok(Some(step))
        }
        Err(failure) if has_lost_store(&failure) => Err(failure),
        Err(failure) => {
            tracing::warn!(kind = %failure.kind, "a run keeps its old graph file, since it does not fit the new one");
            Ok(None)
        }
    }
}

/// The graph in `top` that stands where the frame's does.
///
/// The graph around a subgraph cannot move until the subgraph's task has ended. So a subgraph moves only if it still
/// has the same keys, and shares the same ones with its parent.
fn counterpart(frame: &Frame, top: Arc<Graph>) -> Option<Arc<Graph>> {
    let Some(parent) = &frame.parent else { return Some(top) };
    let (name, outer_path) = frame.path.split_last()?;
    let mut new_parent = &top;
    for outer in outer_path {
        new_parent = subgraph_node(new_parent, outer)?.1;
    }
    let (new_node, new_graph) = subgraph_node(new_parent, name)?;
    let old_parent = &parent.frame.graph;
    let (old_node, _) = subgraph_node(old_parent, name)?;

    let is_same = sorted_names(old_parent, &old_node.reads) == sorted_names(new_parent, &new_node.reads)
        && sorted_names(old_parent, &old_node.writes) == sorted_names(new_parent, &new_node.writes)
        && has_same_keys(&frame.graph, new_graph);
    is_same.then(|| new_graph.clone())
}

fn sorted_names<'a>(graph: &'a Graph, keys: &'a KeySet) -> Vec<&'a Name> {
    let mut names = Vec::from_iter(graph.key_names(keys));
    names.sort_unstable();
    names
}

fn has_same_keys(old: &Graph, new: &Graph) -> bool {
    old.keys.len() == new.keys.len()
        && old.keys.iter().all(|(name, key)| new.keys.get(name).is_some_and(|new_key| new_key.reducer == key.reducer))
}
