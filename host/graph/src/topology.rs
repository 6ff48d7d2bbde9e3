//! What the edges alone decide: which nodes are joins, and what each join waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use fixedbitset::FixedBitSet;
use indexmap::{IndexMap, IndexSet};
use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;

use crate::route::Edges;
use crate::{Name, Node, NodeId};

#[derive(Debug)]
pub(crate) struct Topology {
    /// Each join's surroundings take a walk of the graph to find, so they are found only when it has to wait.
    pub joins: BTreeMap<NodeId, OnceLock<Join>>,
    pub reachable: FixedBitSet,
    forward: Links,
    arriving: Links,
}

#[derive(Debug)]
pub(crate) struct Join {
    /// The nodes that forward edges lead to from the join.
    later: FixedBitSet,
    /// The nodes that can reach the join other than by way of a later join.
    waits_for: FixedBitSet,
}

type Links = Vec<Vec<usize>>;

impl Topology {
    pub fn of(start: &Edges, nodes: &IndexMap<Name, Node>) -> Self {
        let distinct =
            |ids: &mut dyn Iterator<Item = NodeId>| Vec::from_iter(ids.map(|id| id.0).collect::<IndexSet<_>>());
        let leads_to =
            |node: &Node| distinct(&mut node.edges.destinations().chain(node.goto.clone()).chain(node.on_error));
        // The start is one more vertex, so that its edges count towards joins like any other.
        let mut edges: Links = nodes.values().map(leads_to).collect();
        edges.push(distinct(&mut start.destinations()));
        let reachable = spread(&edges, nodes.len(), |_| true);
        let forward = without_loop_closers(&edges, nodes.len());
        let (arriving, arriving_forward) = (reversed(&edges), reversed(&forward));

        let is_join = |id: usize| {
            let count =
                |links: &Links| links[id].iter().filter(|&&from| from == nodes.len() || reachable[from]).count();
            let forward = count(&arriving_forward);
            nodes[id].join.unwrap_or(forward > 1 || count(&arriving) - forward > 1)
        };
        let joins = (0..nodes.len()).filter(|&id| is_join(id)).map(|id| (NodeId(id), OnceLock::new())).collect();
        Self { joins, reachable, forward, arriving }
    }

    /// Whether `join`, once reached, waits while `other` is unfinished.
    pub fn waits(&self, join: NodeId, other: NodeId) -> bool {
        self.join(join).is_some_and(|join| join.waits_for[other.0])
    }

    /// Which of the `waiting` joins run in a step that already has tasks of the `running` nodes.
    pub fn released(&self, waiting: &BTreeSet<NodeId>, running: &BTreeSet<NodeId>) -> Vec<NodeId> {
        let mut waiters = DiGraph::<NodeId, ()>::new();
        let places: Vec<_> = waiting.iter().map(|&join| waiters.add_node(join)).collect();
        for &a in &places {
            for &b in &places {
                if a != b && self.waits(waiters[a], waiters[b]) {
                    waiters.add_edge(a, b, ());
                }
            }
        }
        // A join that waits for nothing is a group of one. Of joins that wait only on each other, one goes.
        let free = tarjan_scc(&waiters).into_iter().filter(|group| {
            let on_a_task = |&member: &_| running.iter().any(|&task| self.waits(waiters[member], task));
            let on_another_group = |&member: &_| waiters.neighbors(member).any(|other| !group.contains(&other));
            !group.iter().any(|member| on_a_task(member) || on_another_group(member))
        });
        free.filter_map(|group| self.first(&Vec::from_iter(group.iter().map(|&member| waiters[member])))).collect()
    }

    /// The first by name, among the `joins` that are not later than another of them.
    fn first(&self, joins: &[NodeId]) -> Option<NodeId> {
        let is_later = |id: NodeId, than: NodeId| id != than && self.join(than).is_some_and(|it| it.later[id.0]);
        joins.iter().copied().filter(|&id| !joins.iter().any(|&other| is_later(id, other))).min()
    }

    fn join(&self, id: NodeId) -> Option<&Join> {
        Some(self.joins.get(&id)?.get_or_init(|| {
            let later = spread(&self.forward, id.0, |_| true);
            let is_later_join = |from: usize| later[from] && self.joins.contains_key(&NodeId(from));
            Join { waits_for: spread(&self.arriving, id.0, |from| !is_later_join(from)), later }
        }))
    }
}

/// All that is one or more links away from `from`, entering only the vertices that `allowed` lets in.
fn spread(links: &Links, from: usize, allowed: impl Fn(usize) -> bool) -> FixedBitSet {
    let mut found = FixedBitSet::with_capacity(links.len());
    let mut frontier = vec![from];
    while let Some(vertex) = frontier.pop() {
        frontier.extend(links[vertex].iter().filter(|&&next| allowed(next) && !found.put(next)));
    }
    found
}

fn reversed(links: &Links) -> Links {
    let mut reversed = vec![Vec::new(); links.len()];
    for (from, targets) in links.iter().enumerate() {
        targets.iter().for_each(|&to| reversed[to].push(from));
    }
    reversed
}

/// An edge closes a loop if a depth-first walk from `start` finds it leading back to where the walk has come from.
///
/// The walk keeps its own stack, since a chain of nodes can be longer than the thread's.
fn without_loop_closers(edges: &Links, start: usize) -> Links {
    let mut forward = vec![Vec::new(); edges.len()];
    let mut visited = FixedBitSet::with_capacity(edges.len());
    let mut on_path = visited.clone();
    for root in [start].into_iter().chain(0..start) {
        let mut path = Vec::from_iter((!visited.put(root)).then(|| (root, edges[root].iter())));
        while let Some((from, rest)) = path.last_mut() {
            on_path.insert(*from);
            match rest.next() {
                Some(&to) if on_path[to] => {}
                Some(&to) => {
                    forward[*from].push(to);
                    path.extend((!visited.put(to)).then(|| (to, edges[to].iter())));
                }
                None => {
                    on_path.remove(*from);
                    path.pop();
                }
            }
        }
    }
    forward
}
