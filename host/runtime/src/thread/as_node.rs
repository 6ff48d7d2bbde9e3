//! Closing a step with edits that stand in for its tasks.

use indexmap::IndexMap;
use osier_graph::route::{END, START, Target};
use osier_graph::schedule::{StepPlan, TaskHash};
use osier_graph::state::{Author, Occasion, TaskDelta, clear_step_keys};
use osier_graph::{Failure, Graph, Json, Node, NodeId};
use osier_store::Cause;

use super::{LoadedCheckpoint, NewCheckpoint, ThreadDraft, UPDATE, checked_writes};

/// What an edit is made as. Only nodes share a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StandIn {
    Node(NodeId),
    /// The node that ran last, whose router chooses again.
    LastRun(NodeId),
    Start,
    End,
}

pub(super) struct EditAs<'a> {
    pub stand_in: StandIn,
    pub delta: &'a Json,
    /// What runs next, besides where the edges lead.
    pub goto: Vec<Target>,
}

/// A node whose router must say what follows, on the `edited` state.
pub(super) struct RouterCall {
    pub edited: LoadedCheckpoint,
    pub node: NodeId,
}

impl StandIn {
    pub fn named(graph: &Graph, name: &str) -> Result<Self, Failure> {
        match name {
            START => Ok(Self::Start),
            END => Ok(Self::End),
            _ => graph.named(name).map(Self::Node),
        }
    }

    fn node(self, graph: &Graph) -> Option<NodeId> {
        match self {
            Self::Node(id) | Self::LastRun(id) => Some(id),
            Self::Start => graph.node_id(START),
            Self::End => None,
        }
    }
}

/// Adds the checkpoint that follows `current` if `edits` were the open step's tasks, beside any that had finished.
///
/// If that needs routers and there are no `choices` yet, it returns them instead, and `current` must be dropped.
pub(super) fn close_step(
    current: &mut LoadedCheckpoint,
    edits: &[EditAs<'_>],
    choices: Option<&[Option<Vec<Target>>]>,
    draft: &mut ThreadDraft<'_>,
) -> Result<Vec<RouterCall>, Failure> {
    let graph = current.graph.clone();
    let mut setup = Vec::new();
    if edits[0].stand_in == StandIn::Start && current.header.within.is_none() {
        setup = draft.set_up(current, Occasion::NewInput)?;
    }
    let writes = edits.iter().map(|edit| checked_writes(current, Author::Update, edit.delta));
    let writes = writes.collect::<Result<Vec<_>, _>>()?;
    let author = |edit: &EditAs<'_>| edit.stand_in.node(&graph).map_or(UPDATE, |id| &graph.node(id).name);
    let writers =
        Vec::from_iter(edits.iter().zip(&writes).map(|(edit, writes)| TaskDelta { node: author(edit), writes }));
    let unedited = (edits.len() > 1).then(|| current.clone());
    let written = draft.write_together(current, &writers)?;
    setup.extend(clear_step_keys(&graph, &mut current.state, writes.iter().flatten()));

    let mut choices = choices.map(|choices| choices.iter());
    let mut calls = Vec::new();
    let mut senders: IndexMap<TaskHash, Vec<Target>> = IndexMap::new();
    for (edit, writer) in edits.iter().zip(&writers) {
        // As a task's do, its edges see its own writes and not its siblings'.
        let mut edited = unedited.as_ref().unwrap_or(current).clone();
        if unedited.is_some() {
            draft.write(&mut edited, writer.node, writer.writes)?;
            clear_step_keys(&graph, &mut edited.state, writer.writes.iter());
        }
        let routed_node = edit.stand_in.node(&graph).filter(|&id| graph.node(id).router.is_some());
        let chosen = match (routed_node, &mut choices) {
            (None, _) => None,
            (Some(_), Some(choices)) => choices.next().cloned().flatten(),
            (Some(node), None) => {
                calls.push(RouterCall { edited, node });
                continue;
            }
        };
        senders.entry(TaskHash::of(writer.node)).or_default().extend(targets_of(edit, chosen, &edited, draft)?);
    }
    if calls.is_empty() {
        let next = plan_after(edits[0].stand_in, senders, current)?;
        draft.append(current, NewCheckpoint { setup, writes: written, ..NewCheckpoint::new(Cause::Update, next) });
    }
    Ok(calls)
}

/// Where `edit` leads, on the `edited` state. What a router has `chosen` takes the place of the edges.
fn targets_of(
    edit: &EditAs<'_>,
    chosen: Option<Vec<Target>>,
    edited: &LoadedCheckpoint,
    draft: &ThreadDraft<'_>,
) -> Result<Vec<Target>, Failure> {
    let graph = &edited.graph;
    let node = edit.stand_in.node(graph).map(|id| graph.node(id));
    let follow = |edges| draft.follow(edited, edges, &edited.header.context, &Json::null());
    let mut targets = match (chosen, node) {
        (Some(targets), _) => targets,
        (None, Some(node)) => follow(&node.edges)?,
        (None, None) if edit.stand_in == StandIn::Start => follow(&graph.start)?,
        (None, None) => Vec::new(),
    };
    if let StandIn::Node(id) = edit.stand_in {
        targets.extend(Target::arrivals(graph, graph.node(id)));
    }
    targets.extend(edit.goto.iter().cloned());
    Ok(targets)
}

/// The step that follows `current`. `senders` has the edits' targets, by the hash of what each is made as.
fn plan_after(
    stand_in: StandIn,
    mut senders: IndexMap<TaskHash, Vec<Target>>,
    current: &LoadedCheckpoint,
) -> Result<StepPlan, Failure> {
    let mut before = current.plan.clone();
    let mut siblings = Vec::new();
    match stand_in {
        // A join waits only within its run.
        StandIn::Start => before.waiting.clear(),
        StandIn::End => before = StepPlan { waiting: Vec::new(), deferred: Vec::new(), ..before },
        StandIn::Node(_) | StandIn::LastRun(_) => {
            before.waiting.retain(|join| !senders.contains_key(&TaskHash::of(join)));
            siblings.extend(current.header.carried.iter().filter(|(hash, _)| !senders.contains_key(hash)));
            let released = released_nodes(current, |hash| senders.contains_key(&hash));
            senders[0].extend(released);
        }
    }
    let siblings = siblings.into_iter().map(|(hash, result)| (*hash, &result.targets[..]));
    let all = siblings.chain(senders.iter().map(|(hash, targets)| (*hash, &targets[..])));
    StepPlan::plan(&current.graph, before.step_index + 1, &before, all)
}

/// The unfinished nodes of the open step whose wait is over. They stay planned, since nothing would reach them again.
fn released_nodes(current: &LoadedCheckpoint, is_edited: impl Fn(TaskHash) -> bool) -> Vec<Target> {
    let has_waited = |node: &Node| node.defer || !node.wait_for.is_empty();
    let mut released = Vec::new();
    for task in current.plan.tasks.iter().filter(|task| task.sent.is_none() && !is_edited(task.hash())) {
        let is_finished = current.header.carried.iter().any(|(hash, _)| *hash == task.hash());
        if !is_finished && current.graph.nodes.get(&task.node).is_some_and(has_waited) {
            released.push(Target::new(task.node.clone(), None));
        }
    }
    released
}
