//! When joins run: by example, and against a slow and literal reading of the rule.

use std::collections::BTreeSet;

use osier_graph::route::Target;
use osier_graph::schedule::{ReadyTask, StepPlan};
use osier_graph::state::View;
use osier_graph::{Graph, Json};

use crate::simulation::{End, Tally, random_graph, random_task, simulate};
use crate::support::load;

/// Each line of `nodes` is a node's name and keys. Every task adds one to `n`, so routes can count.
#[track_caller]
fn check(start: &str, nodes: &str, expected: &str) {
    let node = |line: &str| {
        let (name, keys) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
        format!("{name} = {{ run = 'n.js', {keys} }}\n")
    };
    let nodes: String = nodes.lines().map(node).collect();
    let code = |_: &Graph, _: &ReadyTask, _: &View<'_>| Ok((Json::parse(r#"{"n":1}"#).unwrap(), None));
    for (schedule, order) in ["barrier", "eager"].into_iter().flat_map(|it| (0..6).map(move |order| (it, order))) {
        let graph = load(&format!("schedule = '{schedule}'\nstart = {start}\nstate.n = 'sum'\n[nodes]\n{nodes}"));
        let history = simulate(&graph, &code, order, &mut Tally::default());
        let steps = history.steps.iter().map(|step| Vec::from_iter(step.tasks.iter().map(|it| &*it.0)).join(" "));
        assert_eq!((&*Vec::from_iter(steps).join(", "), history.end), (expected, End::Done), "{schedule}");
    }
}

#[test]
fn uneven_branches_meet_once() {
    let branches = "a next = 'merge'\n b next = 'b2'\n b2 next = 'merge'";
    check("['a', 'b']", &format!("{branches}\n merge"), "a b, b2, merge");
    check("['a', 'b']", &format!("{branches}\n merge join = false"), "a b, b2 merge, merge");
    check(
        "'a'",
        "a next = ['b', 'c']\n b next = ['d', 'e']\n c next = 'f'\n d next = 'f'\n e next = 'f'\n f",
        "a, b c, d e, f",
    );
}

#[test]
fn a_branch_that_is_not_taken_is_not_waited_for() {
    let start = "[{ when = 'state.n > 0', to = 'a' }, { to = 'b' }]";
    check(start, "a next = 'merge'\n b next = 'merge'\n merge", "b, merge");
    let turns_away = "b route = [{ when = 'false', to = 'merge' }, { to = 'c' }]\n c next = 'd'\n d";
    check("['a', 'b']", &format!("a next = 'merge'\n merge\n {turns_away}"), "a b, c merge, d");
}

#[test]
fn a_join_waits_out_a_looping_branch() {
    let looping = "b route = [{ when = 'state.n < 4', to = 'b' }, { to = 'merge' }]";
    check("['a', 'b']", &format!("a next = 'merge'\n merge\n {looping}"), "a b, b, b, merge");
}

#[test]
fn nested_joins_in_a_loop_run_once_a_round() {
    let nodes = "s next = ['x', 'y']
        x next = 'outer'
        y next = ['p', 'q']
        p next = 'inner'
        q next = 'inner'
        inner next = 'outer'
        outer route = [{ when = 'state.n < 10', to = 's' }, { to = 'end' }]";
    check("'s'", nodes, "s, x y, p q, inner, outer, s, x y, p q, inner, outer");
}

#[test]
fn branches_that_loop_back_meet_at_the_head() {
    let nodes = "head route = [{ when = 'state.n < 2', to = ['a', 'b'] }, { to = 'end' }]
        a next = 'head'
        b next = 'b2'
        b2 next = 'head'";
    check("'head'", nodes, "head, a b, b2, head");
}

#[test]
fn joins_that_wait_on_each_other_go_by_name() {
    // The names of the nodes before them run the other way, and must not count.
    let back = "route = [{ when = 'false', to = 's' }, { to = 'end' }], join = true";
    let nodes = format!("s next = ['a', 'z']\n z next = 'first'\n a next = 'second'\n first {back}\n second {back}");
    check("'s'", &nodes, "s, a z, first, second");
}

#[test]
fn a_fan_out_is_reduced_once_whatever_its_size() {
    let nodes = "map next = 'reduce'\n reduce";
    check("[{ to = 'map', each = '[1, 2, 3]' }]", nodes, "map map map, reduce");
    check("[{ to = 'map', each = '[]' }]", nodes, "reduce");
}

#[test]
fn fan_out_tasks_never_wait_and_fold_last() {
    let nodes = "a route = [{ to = 'map', each = '[1, 2]' }]\n b next = 'z'\n z next = 'map'\n map";
    check("['a', 'b']", nodes, "a b, z map map, map");
}

#[test]
fn hundreds_of_waiting_joins_go_one_by_one() {
    let names = Vec::from_iter((0..300).rev().map(|n| format!("j{n:03}")));
    let links = names.windows(2).map(|pair| format!("{} = {{ run = 'n.js', next = '{}' }}\n", pair[0], pair[1]));
    let nodes = format!("[nodes]\nj000.run = 'n.js'\n{}", String::from_iter(links));
    let code = |_: &Graph, _: &ReadyTask, _: &View<'_>| Ok((Json::empty_object(), None));
    for schedule in ["barrier", "eager"] {
        let graph = load(&format!("schedule = '{schedule}'\nstart = {names:?}\nstate.n = 'sum'\n{nodes}"));
        let history = simulate(&graph, &code, 0, &mut Tally::default());
        let steps = history.steps.iter().map(|step| Vec::from_iter(step.tasks.iter().map(|it| &*it.0)).join(" "));
        assert_eq!(Vec::from_iter(steps), names, "{schedule}");
    }
}

#[test]
fn random_runs_follow_the_rule() {
    let (mut waits, mut ties) = (0, 0);
    for seed in 0..3_000 {
        let graph = load(&random_graph(seed));
        let rule = Rule::of(&graph);
        let code = |graph: &Graph, task: &ReadyTask, view: &View<'_>| random_task(seed, graph, task, view);
        let history = simulate(&graph, &code, seed, &mut Tally::default());
        let mut before = &history.first;
        for step in &history.steps {
            let targets = Vec::from_iter(step.tasks.iter().flat_map(|(_, finished)| &finished.targets));
            let tasks = Vec::from_iter(step.next.tasks.iter().map(|task| &*task.node));
            let waiting = BTreeSet::from_iter(step.next.waiting.iter().map(|join| &**join));
            assert!(waiting.is_empty() || !tasks.is_empty(), "a join hangs: seed {seed}\n{}", graph.text);
            waits += waiting.len();
            ties += usize::from(waiting.iter().any(|a| waiting.iter().any(|b| a < b && rule.is_tie(a, b))));
            assert_eq!((tasks, waiting), rule.plan(before, &targets), "seed {seed}, after {before:?}\n{}", graph.text);
            before = &step.next;
        }
    }
    assert!(waits > 3_000 && ties > 30, "too few hard cases: {waits} waits, {ties} ties");
}

type Edge<'a> = (&'a str, &'a str);
const START: &str = "";

/// The rule for joins, by searching lists of edges.
struct Rule<'a> {
    edges: Vec<Edge<'a>>,
    forward: Vec<Edge<'a>>,
    joins: BTreeSet<&'a str>,
}

impl<'a> Rule<'a> {
    fn of(graph: &'a Graph) -> Self {
        let mut edges = Vec::from_iter(graph.start.destinations().map(|to| (START, &*graph.node(to).name)));
        for node in graph.nodes.values() {
            let targets = node.edges.destinations().chain(node.goto.clone()).chain(node.on_error);
            edges.extend(targets.map(|to| (&*node.name, &*graph.node(to).name)));
        }
        let live = reach(&edges, START, |_| true);
        edges.retain(|(from, _)| *from == START || live.contains(from));
        let mut forward = Vec::new();
        walk(&edges, &mut vec![START], &mut forward);

        let file: toml::Table = graph.text.parse().unwrap();
        let is_join = |node: &&str| {
            let arriving = BTreeSet::from_iter(edges.iter().filter(|edge| edge.1 == *node));
            let closing = arriving.iter().filter(|edge| !forward.contains(edge)).count();
            let stated = file["nodes"][*node].get("join").and_then(toml::Value::as_bool);
            stated.unwrap_or(closing >= 2 || arriving.len() - closing >= 2)
        };
        Self { joins: live.into_iter().filter(is_join).collect(), edges, forward }
    }

    fn is_later(&self, node: &str, than: &'a str) -> bool {
        reach(&self.forward, than, |_| true).contains(node)
    }

    fn waits_for(&self, join: &'a str, node: &'a str) -> bool {
        let is_open = |via: &str| !(self.joins.contains(via) && self.is_later(via, join));
        is_open(node) && reach(&self.edges, node, is_open).contains(join)
    }

    fn is_tie(&self, a: &'a str, b: &'a str) -> bool {
        self.waits_for(a, b) && self.waits_for(b, a)
    }

    /// The next step's tasks in fold order, and the joins that go on waiting.
    fn plan(&self, before: &'a StepPlan, targets: &[&'a Target]) -> (Vec<&'a str>, BTreeSet<&'a str>) {
        let sent = Vec::from_iter(targets.iter().filter(|it| it.input.is_some()).map(|it| &*it.node));
        let reached = targets.iter().filter(|it| it.input.is_none()).map(|it| &*it.node);
        let (mut waiting, mut tasks): (BTreeSet<_>, BTreeSet<_>) = reached.partition(|node| self.joins.contains(node));
        waiting.extend(before.waiting.iter().map(|join| &**join));

        let pairs = waiting.iter().flat_map(|&a| waiting.iter().map(move |&b| (a, b)));
        let waits = Vec::from_iter(pairs.filter(|&(a, b)| a == b || self.waits_for(a, b)));
        let goes = |join: &&'a str| {
            let group = reach(&waits, join, |_| true);
            let on_a_task = group.iter().any(|it| tasks.iter().chain(&sent).any(|task| self.waits_for(it, task)));
            let on_each_other = group.iter().all(|it| reach(&waits, it, |_| true).contains(join));
            let first = group.iter().find(|it| !group.iter().any(|other| self.is_later(it, other)));
            !on_a_task && on_each_other && first == Some(join)
        };
        let (released, waiting): (BTreeSet<_>, BTreeSet<_>) = waiting.iter().copied().partition(goes);
        tasks.extend(released);
        (tasks.into_iter().chain(sent).collect(), waiting)
    }
}

/// All that is one or more edges from `from`, through nodes that are open.
fn reach<'a>(edges: &[Edge<'a>], from: &str, is_open: impl Fn(&str) -> bool) -> BTreeSet<&'a str> {
    let mut found = BTreeSet::new();
    let is_new = |found: &BTreeSet<_>, (a, b): Edge<'a>| (a == from || found.contains(a)) && !found.contains(b);
    while let Some((_, to)) = edges.iter().find(|&&edge| is_new(&found, edge) && is_open(edge.1)) {
        found.insert(*to);
    }
    found
}

/// Collects the edges that do not lead back to the `path` of a depth-first walk.
fn walk<'a>(edges: &[Edge<'a>], path: &mut Vec<&'a str>, forward: &mut Vec<Edge<'a>>) {
    let here = path[path.len() - 1];
    for &(_, to) in edges.iter().filter(|edge| edge.0 == here) {
        let is_visited = forward.iter().any(|edge| edge.1 == to);
        if !path.contains(&to) {
            forward.push((here, to));
            if !is_visited {
                path.push(to);
                walk(edges, path, forward);
                path.pop();
            }
        }
    }
}
