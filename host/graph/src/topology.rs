//! What the edges alone decide: which nodes are joins, and what each join waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use fixedbitset::FixedBitSet;
use indexmap::IndexSet;

use crate::route::Edges;
use crate::{ByName, Node, NodeId};

#[derive(Debug)]
pub(crate) struct Topology {
    /// Finding what a join waits for takes a walk of the graph, so it is done only when the join first waits.
    pub joins: BTreeMap<NodeId, OnceLock<JoinReach>>,
    /// By edges or by calls.
    pub reachable: FixedBitSet,
    /// The edges that do not close a loop.
    forward: Adjacency,
    /// All edges, reversed.
    arriving: Adjacency,
}

#[derive(Debug)]
pub(crate) struct JoinReach {
    /// The nodes that forward edges lead to from the join.
    later: FixedBitSet,
    /// The nodes that can reach the join other than by way of a later join.
    waits_for: FixedBitSet,
}

/// Joins that all wait on each other, and all that any of them waits for.
struct JoinCycle {
    members: FixedBitSet,
    waits_for: FixedBitSet,
}

/// For each node, by index, the nodes that it has an edge to.
type Adjacency = Vec<Vec<usize>>;

impl Topology {
    pub fn of(start: &Edges, nodes: &ByName<Node>) -> Self {
        let distinct =
            |ids: &mut dyn Iterator<Item = NodeId>| Vec::from_iter(ids.map(|id| id.0).collect::<IndexSet<_>>());
        let leads_to = |node: &Node| distinct(&mut node.successors());
        // The start is one more vertex, so that its edges count towards joins like any other.
        let mut edges: Adjacency = nodes.values().map(leads_to).collect();
        edges.push(distinct(&mut start.destinations()));
        let reachable = reachable_from(&edges, nodes.len(), |_| true);
        let forward = without_loop_closers(&edges, nodes.len());
        let arriving = reversed(&edges);
        let arriving_forward = reversed(&forward);
        let mut with_calls = edges.clone();
        for (targets, node) in with_calls.iter_mut().zip(nodes.values()) {
            targets.extend(node.calls.iter().map(|id| id.0));
        }

        let is_join = |id: usize| {
            let count =
                |links: &Adjacency| links[id].iter().filter(|&&from| from == nodes.len() || reachable[from]).count();
            let forward = count(&arriving_forward);
            let has_own_rule = nodes[id].defer || !nodes[id].wait_for.is_empty();
            !has_own_rule && nodes[id].join.unwrap_or(forward > 1 || count(&arriving) - forward > 1)
        };
        let joins = (0..nodes.len()).filter(|&id| is_join(id)).map(|id| (NodeId(id), OnceLock::new())).collect();
        Self { joins, reachable: reachable_from(&with_calls, nodes.len(), |_| true), forward, arriving }
    }

    pub fn set<'a>(&self, nodes: impl IntoIterator<Item = &'a NodeId>) -> FixedBitSet {
        let mut set = FixedBitSet::with_capacity(self.forward.len());
        set.extend(nodes.into_iter().map(|id| id.0));
        set
    }

    /// Whether `join`, once reached, waits while the `others` are unfinished.
    pub fn waits(&self, join: NodeId, others: &FixedBitSet) -> bool {
        !others.is_clear() && !self.join(join.0).waits_for.is_disjoint(others)
    }

    /// Which of the `waiting` joins run in a step that already has tasks of the `running` nodes.
    ///
    /// Joins in a loop can wait for each other. From each such cycle that waits for nothing outside itself, one join is
    /// released. The cycles are strongly connected components, found by Gabow's path-based algorithm. It takes all of
    /// a join's edges at once, as a bit set, since there can be an edge between each pair of joins.
    pub fn released(&self, waiting: &BTreeSet<NodeId>, running: &BTreeSet<NodeId>) -> Vec<NodeId> {
        if waiting.len() == 1 && running.is_empty() {
            return waiting.iter().copied().collect();
        }
        // Whatever waits for a node in `holding` goes on waiting.
        let mut holding = self.set(running);
        let mut undecided = self.set(waiting);
        let mut released = Vec::new();
        while let Some(root) = undecided.minimum() {
            let mut path = vec![self.group_of(root)];
            let mut on_path = self.set(&[NodeId(root)]);
            while let Some(mut group) = path.pop().filter(|group| group.waits_for.is_disjoint(&holding)) {
                let mut outside = group.waits_for.clone();
                outside.intersect_with(&undecided);
                outside.difference_with(&group.members);
                let Some(next) = outside.minimum() else {
                    released.extend(self.first(group.members));
                    break;
                };
                if !on_path.put(next) {
                    path.extend([group, self.group_of(next)]);
                    continue;
                }
                while let Some(earlier) = path.pop_if(|_| !group.members[next]) {
                    group.members |= earlier.members;
                    group.waits_for |= earlier.waits_for;
                }
                path.push(group);
            }
            undecided.difference_with(&on_path);
            holding |= on_path;
        }
        released
    }

    fn group_of(&self, join: usize) -> JoinCycle {
        JoinCycle { members: self.set(&[NodeId(join)]), waits_for: self.join(join).waits_for.clone() }
    }

    /// The first by name, among the `joins` that are not later than another of them.
    fn first(&self, joins: FixedBitSet) -> Option<NodeId> {
        let mut earliest = joins.clone();
        for join in joins.ones() {
            earliest.difference_with(&self.join(join).later);
        }
        earliest.minimum().map(NodeId)
    }

    fn join(&self, id: usize) -> &JoinReach {
        self.joins[&NodeId(id)].get_or_init(|| {
            let later = reachable_from(&self.forward, id, |_| true);
            let is_later_join = |from: usize| later[from] && self.joins.contains_key(&NodeId(from));
            JoinReach { waits_for: reachable_from(&self.arriving, id, |from| !is_later_join(from)), later }
        })
    }
}

/// All that is one or more links away from `from`, entering only the vertices that `allowed` lets in.
fn reachable_from(links: &Adjacency, from: usize, allowed: impl Fn(usize) -> bool) -> FixedBitSet {
    let mut found = FixedBitSet::with_capacity(links.len());
    let mut frontier = vec![from];
    while let Some(vertex) = frontier.pop() {
        frontier.extend(links[vertex].iter().filter(|&&next| allowed(next) && !found.put(next)));
    }
    found
}

fn reversed(links: &Adjacency) -> Adjacency {
    let mut reversed = vec![Vec::new(); links.len()];
    for (from, targets) in links.iter().enumerate() {
        for &to in targets {
            reversed[to].push(from);
        }
    }
    reversed
}

/// An edge closes a loop if a depth-first walk from `start` finds it leading back to where the walk has come from.
///
/// The walk keeps its own stack, since a chain of nodes can be longer than the thread's.
fn without_loop_closers(edges: &Adjacency, start: usize) -> Adjacency {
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
