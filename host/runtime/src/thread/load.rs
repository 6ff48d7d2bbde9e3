//! Loading a checkpoint, which for a subgraph's means loading the graphs around it too.

use std::sync::Arc;

use osier_graph::state::{Cell, State};
use osier_graph::{Body, Failure, FailureKind, Graph, Node};
use osier_store::{CheckpointId, Reader, SubgraphOrigin, Thread, ThreadKey};

use super::{LoadedCheckpoint, Threads};

/// A checkpoint that a caller named, with those of the graphs around it.
pub(crate) struct CheckpointChain {
    /// Outermost first. There is one unless the checkpoint is a subgraph's.
    pub checkpoints: Vec<LoadedCheckpoint>,
    /// Whether this is where the thread stands now. Going on from anywhere else forks it.
    pub is_current: bool,
}

impl CheckpointChain {
    pub fn innermost(&self) -> &LoadedCheckpoint {
        self.checkpoints.last().expect("a chain has the top graph")
    }

    pub fn into_top(mut self) -> LoadedCheckpoint {
        self.checkpoints.swap_remove(0)
    }
}

impl Threads {
    pub fn load_head(&self, reader: &Reader, thread: &Thread) -> Result<LoadedCheckpoint, Failure> {
        match self.heads.get(thread) {
            Some(cached) => Ok(LoadedCheckpoint { graph: self.graph().clone(), ..cached }),
            None => LoadedCheckpoint::empty(self.graph().clone()).replay(reader, thread.key, thread.head, |_| {}),
        }
    }

    /// Loads the checkpoint with this label or, with none, the head.
    pub fn load(&self, reader: &Reader, thread: &Thread, label: Option<&str>) -> Result<CheckpointChain, Failure> {
        let Some(label) = label else {
            return Ok(CheckpointChain { checkpoints: vec![self.load_head(reader, thread)?], is_current: true });
        };
        let id = match thread.key.parse_label(label) {
            Some(id) if reader.scope_of(thread.key, id)?.is_some() => id,
            _ => {
                let name = &thread.name;
                let problem =
                    format!("thread `{name}` has no checkpoint `{label}`; its history lists those that it has");
                return Err(FailureKind::Input.because(problem));
            }
        };
        let checkpoints = load_chain(reader, self.graph(), thread.key, id)?;
        let mut is_current = checkpoints[0].header.id == Some(thread.head);
        for inner in &checkpoints[1..] {
            let is_open = !inner.plan.tasks.is_empty();
            is_current &= is_open && reader.latest(thread.key, inner.header.scope, None)? == inner.header.id;
        }
        Ok(CheckpointChain { checkpoints, is_current })
    }
}

/// The checkpoint `id`, after those of the graphs around it if it is a subgraph's.
pub(crate) fn load_chain(
    reader: &Reader,
    top: &Arc<Graph>,
    thread: ThreadKey,
    id: CheckpointId,
) -> Result<Vec<LoadedCheckpoint>, Failure> {
    let within = match reader.scope_of(thread, id)? {
        Some(scope) if scope.is_subgraph() => reader.checkpoint(thread, id)?.and_then(|stored| stored.within),
        _ => None,
    };
    let Some(within) = within else {
        return Ok(vec![LoadedCheckpoint::empty(top.clone()).replay(reader, thread, id, |_| {})?]);
    };

    // A subgraph's head builds on its parent's latest state, with any edits. Its earlier checkpoints build on the
    // parent's state as it was when they were written.
    let outer_scope = within.task.scope;
    let outer_step = within.task.task.step_index;
    let outer_id = if reader.latest(thread, within.task.inner_scope(), None)? == Some(id) {
        reader.latest(thread, outer_scope, Some(outer_step))?
    } else {
        reader.step_start(thread, outer_scope, outer_step, id)?
    };
    let outer_id = outer_id.ok_or_else(|| unusable(thread, id, "whose own step is not stored"))?;
    let mut chain = load_chain(reader, top, thread, outer_id)?;
    chain.push(load_subgraph(reader, thread, &chain[chain.len() - 1], within, id)?);
    Ok(chain)
}

/// The checkpoint `id` of the subgraph task `within`, which follows the checkpoint `outer`.
pub(crate) fn load_subgraph(
    reader: &Reader,
    thread: ThreadKey,
    outer: &LoadedCheckpoint,
    within: SubgraphOrigin,
    id: CheckpointId,
) -> Result<LoadedCheckpoint, Failure> {
    let subgraph = within.path.last().and_then(|name| subgraph_node(&outer.graph, name));
    let (node, child) = subgraph.ok_or_else(|| unusable(thread, id, "that the graph no longer has"))?;
    let inherited =
        inherited_state(&outer.graph, node, within.is_called, |key| Ok::<_, Failure>(outer.state.get(key).cloned()))?;
    let mut inner =
        LoadedCheckpoint::empty_subgraph(child.clone(), inherited, within).replay(reader, thread, id, |_| {})?;
    inner.header.context = outer.header.context.clone();
    Ok(inner)
}

fn unusable(thread: ThreadKey, id: CheckpointId, why: &str) -> Failure {
    FailureKind::Input.because(format!("checkpoint {} is inside a subgraph {why}", thread.label(id)))
}

/// The node that stored history knows as `name`, with its subgraph, if it has one.
pub(crate) fn subgraph_node<'a>(graph: &'a Graph, name: &str) -> Option<(&'a Node, &'a Arc<Graph>)> {
    let node = graph.node(graph.successor_of(name)?);
    match &node.body {
        Body::Subgraph(child) => Some((node, child)),
        Body::Plugin(_) => None,
    }
}

/// What a subgraph takes from its parent's state. The values are shared and are not stored again, so entering a
/// subgraph costs the same whatever their size. One that is called takes nothing.
pub(crate) fn inherited_state<E>(
    parent: &Graph,
    node: &Node,
    is_called: bool,
    read: impl Fn(&str) -> Result<Option<Cell>, E>,
) -> Result<State, E> {
    let mut state = State::default();
    for key in parent.key_names(&node.reads).filter(|_| !is_called) {
        if let Some(cell) = read(key)? {
            state.set(key.clone(), cell);
        }
    }
    Ok(state)
}
