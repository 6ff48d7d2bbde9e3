//! `schedule = "eager"` changes when tasks run, and nothing else.

use std::collections::HashMap;

use osier_graph::schedule::{ReadyTask, Scheduler};
use osier_graph::state::{EvalError, View};
use osier_graph::{FailureKind, Graph, Json};

use crate::simulation::{End, Tally, attempt, begin, random_graph, random_task, simulate};
use crate::support::load;

const GRAPHS: u64 = 3_000;
const ORDERS: u64 = 3;

#[test]
fn every_order_under_either_schedule_gives_one_history() {
    let (mut barrier, mut eager) = (Tally::default(), Tally::default());
    let (mut done, mut conflicts, mut stalls, mut pauses) = (0, 0, 0, 0);
    for seed in 0..GRAPHS {
        let text = random_graph(seed);
        let code = |graph: &Graph, task: &ReadyTask, view: &View<'_>| random_task(seed, graph, task, view);
        let expected = simulate(&load(&text), &code, seed, &mut barrier);
        let graph = load(&format!("schedule = 'eager'\n{text}"));
        for order in seed * ORDERS..(seed + 1) * ORDERS {
            let history = simulate(&graph, &code, order, &mut eager);
            assert!(history == expected, "seed {seed}, order {order}:\n{text}\n{history:#?}\n{expected:#?}");
        }
        pauses += expected.pauses.len();
        match expected.end {
            End::Done => done += 1,
            End::Stalled(_) => stalls += 1,
            End::Refused(failure) if failure.kind == FailureKind::Conflict => conflicts += 1,
            End::Refused(_) | End::OutOfSteps => {}
        }
    }

    // Agreement means little unless the runs went through the hard cases.
    let reach = format!("{eager:?}, {done} done, {conflicts} conflicts, {stalls} stalls, {pauses} pauses");
    println!("{reach}");
    assert_eq!((barrier.started_early, barrier.blocked), (0, 0));
    assert!(eager.finished_early > eager.started / 20 && eager.blocked > 1_000 && eager.longest_lead >= 5, "{reach}");
    assert!(done > GRAPHS / 3 && conflicts > 30 && stalls > 30 && pauses > 100, "{reach}");
}

/// Runs all that can run while `slow` does not finish. A node reads the keys in its `config.reads`, and writes none.
#[track_caller]
fn check(nodes: &str, expected: &str) {
    let nodes: String = nodes.lines().map(|line| line.replacen("= {", "= { run = 'n.js',", 1) + "\n").collect();
    let state = "x = 'sum'\ny = 'sum'";
    let graph = load(&format!("schedule = 'eager'\nstart = ['a', 'slow']\n[state]\n{state}\n[nodes]\n{nodes}"));
    let code = |graph: &Graph, task: &ReadyTask, view: &View<'_>| {
        let reads = graph.node(task.node).config.get("reads").and_then(|key| key.string());
        reads.map(|key| view(&key)).transpose()?;
        Ok((Json::null(), None))
    };
    let (state, first) = begin(&graph);
    let mut scheduler = Scheduler::new(graph.clone(), state, first, HashMap::new(), 5).unwrap();
    let mut ran = Vec::new();
    while let Some(task) = scheduler.start_next(true) {
        let name = &graph.node(task.node).name;
        match attempt(&graph, &mut scheduler, &code, &task) {
            _ if &**name == "slow" => {}
            Err(EvalError::Blocked) => ran.push(format!("({name})")),
            finished => {
                scheduler.finish(task.id, finished.unwrap());
                ran.push(name.to_string());
            }
        }
    }
    assert_eq!(ran.join(" "), expected, "blocked tasks are in brackets");
}

#[test]
fn a_fast_branch_does_not_wait_for_a_slow_one() {
    check("a = { next = 'b' }\nb = { next = 'c' }\nc = { writes = [] }\nslow = { writes = [] }", "a b c");
    check("a = { route = [{ to = 'b', each = '[1, 2]' }] }\nb = { next = 'c' }\nc = { }\nslow = { }", "a b b c");
}

#[test]
fn a_read_blocks_only_on_what_an_earlier_step_may_write() {
    let fast = "a = { next = 'b' }\nb = { next = 'c' }\nc = { config.reads = 'x' }";
    check(&format!("{fast}\nslow = {{ writes = ['y'] }}"), "a b c");
    check(&format!("{fast}\nslow = {{ writes = ['x'] }}"), "a b (c)");
    check(&format!("{fast}\nslow = {{ }}"), "a b (c)");
    // `s2` is a step ahead of `c`, and `s3` would run beside it.
    check(&format!("{fast}\nslow = {{ writes = [], next = 's2' }}\ns2 = {{ writes = ['x'] }}"), "a b (c)");
    let far = "slow = { writes = [], next = 's2' }\ns2 = { writes = [], next = 's3' }\ns3 = { writes = ['x'] }";
    check(&format!("{fast}\n{far}"), "a b c");
}

#[test]
fn a_route_blocks_like_a_read() {
    let fast =
        "a = { next = 'b' }\nb = { route = [{ when = 'state.x > 0 || true', to = 'c' }, { to = 'end' }] }\nc = { }";
    check(&format!("{fast}\nslow = {{ writes = ['y'] }}"), "a b c");
    check(&format!("{fast}\nslow = {{ writes = ['x'] }}"), "a (b)");
}

#[test]
fn nothing_starts_past_a_join_a_breakpoint_or_max_steps() {
    check("a = { next = 'b' }\nb = { next = 'join' }\nslow = { next = 'join' }\njoin = { }", "a b");
    check("a = { next = 'b' }\nb = { next = 'c' }\nc = { pause = 'before' }\nslow = { }", "a b");
    check("a = { next = 'b' }\nb = { }\nslow = { pause = 'after' }", "a");
    check("a = { next = 'a' }\nslow = { }", "a a a a a");
}
