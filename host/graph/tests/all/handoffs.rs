//! After an agent's tools, exactly one node goes on for it, under either schedule.

use std::collections::{HashMap, HashSet};

use osier_graph::route::Target;
use osier_graph::schedule::{ReadyTask, Scheduler, mix};
use osier_graph::state::{EvalError, View};
use osier_graph::{FailureKind, Graph, Json, ToolCall};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::simulation::{Returned, Tally, attempt, begin, random_graph, random_task, simulate};
use crate::support::load;

/// A random graph in which two nodes are agents. They share tools, of which some hand off.
fn graph_with_tools(seed: u64) -> String {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut text = random_graph(seed).replace("[state]\n", "[state]\nmessages = 'messages'\n");
    for agent in ["[nodes.a]\n", "[nodes.b]\n"] {
        text = text.replace(agent, &format!("{agent}tools = ['t0', 't1', 't2']\n"));
    }
    let routed = "route = [{ when = 'state.total % 2 == 0', to = 'b' }, { to = 'c' }]";
    let edges = ["", "", "next = 'a'", "next = 'c'", "next = 'end'", "goto = ['b', 'c']", routed];
    for tool in 0..3 {
        let (edges, writes) = (edges.choose(&mut rng).unwrap(), ["[]", "'left'", "'total'"].choose(&mut rng).unwrap());
        text += &format!("\n[nodes.t{tool}]\nrun = 'n.js'\ntool.description = ''\nwrites = {writes}\n{edges}\n");
    }
    text
}

fn call(graph: &Graph, task: &ReadyTask, tool: &str) -> Target {
    let call = ToolCall { caller: graph.node(task.node).name.clone(), id: String::new(), arguments: String::new() };
    Target::new(tool.into(), Some(Json::of(&call)))
}

fn task_with_tools(seed: u64, graph: &Graph, task: &ReadyTask, view: &View<'_>) -> Result<Returned, EvalError> {
    let node = graph.node(task.node);
    let mut rng = StdRng::seed_from_u64(mix(mix(seed, task.id.step_index), task.id.hash.0));
    if node.tool.is_some() && rng.random_bool(0.1) {
        return Err(FailureKind::Node.because("threw").into());
    }
    let (delta, mut choices) = random_task(seed, graph, task, view)?;
    let mut delta = delta.entries().unwrap();
    delta.shift_remove("messages");
    for target in choices.iter_mut().flatten().filter(|target| target.node.starts_with('t')) {
        *target = call(graph, task, &target.node);
    }
    Ok((Json::of(&delta), choices))
}

#[test]
fn every_order_under_either_schedule_gives_one_history_with_handoffs() {
    let (mut eager, mut handoffs, mut contests) = (Tally::default(), 0, 0);
    for seed in 0..400 {
        let text = graph_with_tools(seed);
        let code = |graph: &Graph, task: &ReadyTask, view: &View<'_>| task_with_tools(seed, graph, task, view);
        let expected = simulate(&load(&text), &code, seed, &mut Tally::default());
        let graph = load(&format!("schedule = 'eager'\n{text}"));
        for order in seed * 3..(seed + 1) * 3 {
            let history = simulate(&graph, &code, order, &mut eager);
            assert!(history == expected, "seed {seed}, order {order}:\n{text}\n{history:#?}\n{expected:#?}");
        }
        for step in &expected.steps {
            let targets = step.tasks.iter().flat_map(|(_, result)| &result.targets);
            let count = targets.filter(|target| target.is_replaced).count();
            let mut agents = HashSet::new();
            for (_, result) in &step.tasks {
                let handoff = result.targets.first().filter(|target| target.is_replaced);
                let has_lost = handoff.is_some_and(|agent| !agents.insert(&agent.node));
                let says_so = result.writes.iter().any(|write| write.value.text().contains("has not handed"));
                assert_eq!(says_so, has_lost, "seed {seed}: {result:?}");
            }
            (handoffs, contests) = (handoffs + count, contests + usize::from(count > 1));
        }
    }
    let reach = format!("{eager:?}, {handoffs} handoffs, {contests} contests");
    assert!(handoffs > 100 && contests > 20 && eager.finished_early > 200, "{reach}");
}

/// `agent` calls `tools` once, beside the node `other`. Gives the nodes that run while `slow` does not finish.
#[track_caller]
fn check(tools: &[&str], other: &str, expected: &str) {
    let graph = load(&format!(
        "schedule = 'eager'\nstart = ['agent', 'other']\nstate.messages = 'messages'\n[nodes]\n\
         agent = {{ run = 'n.js', tools = ['plain', 'to_x', 'to_y'], join = false }}\n\
         plain = {{ run = 'n.js', tool.description = '' }}\n\
         to_x = {{ run = 'n.js', tool.description = '', next = 'x' }}\n\
         to_y = {{ run = 'n.js', tool.description = '', next = 'y' }}\n\
         other = {{ run = 'n.js', next = '{other}' }}\nback = {{ run = 'n.js', next = 'agent' }}\n\
         slow.run = 'n.js'\nx.run = 'n.js'\ny.run = 'n.js'"
    ));
    let code = |graph: &Graph, task: &ReadyTask, _: &View<'_>| {
        let send = |tool: &&str| match *tool {
            "agent" => Target::new("agent".into(), Some(Json::null())),
            tool => call(graph, task, tool),
        };
        let choices = match (&*graph.node(task.node).name, task.id.step_index) {
            ("agent", 0) => Some(tools.iter().map(send).collect()),
            ("agent", 1) => Some(vec![Target::new("agent".into(), None)]),
            _ => None,
        };
        Ok((Json::null(), choices))
    };
    let (state, first) = begin(&graph);
    let mut scheduler = Scheduler::new(graph.clone(), state, first, HashMap::new(), 5).unwrap();
    let mut ran = Vec::new();
    while scheduler.width() > 0 {
        while let Some(task) = scheduler.start_next(true) {
            let name = &*graph.node(task.node).name;
            if name != "slow" {
                let result = attempt(&graph, &mut scheduler, &code, &task).unwrap();
                scheduler.finish(task.id, result);
                ran.extend((task.id.step_index == 2).then_some(name));
            }
        }
        if scheduler.unfinished() > 0 {
            break;
        }
        scheduler.close(&crate::support::last_three).unwrap();
    }
    assert_eq!(ran.join(" "), expected, "these ran in the step after the tools");
}

#[test]
fn the_first_handoff_replaces_the_returns_of_the_calls_and_no_other_edge() {
    check(&["plain", "plain"], "end", "agent");
    check(&["plain", "to_y", "to_x", "plain"], "end", "y");
    check(&["agent", "to_x"], "end", "x");
    check(&["to_x"], "back", "agent x");
}

#[test]
fn an_agent_runs_ahead_of_a_slow_branch_unless_a_call_hands_off() {
    check(&["plain"], "slow", "agent");
    check(&["plain", "to_x"], "slow", "");
}
