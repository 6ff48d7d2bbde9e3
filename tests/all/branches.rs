//! Routes, joins and fan-out.

use crate::support::*;

/// Runs a graph of logging nodes, and compares the nodes of each step.
#[track_caller]
fn check(graph: &str, steps: &str) {
    let project = Project::new(&format!("state.log = 'append'\n{graph}"), LOGGERS);
    let state = project.run("{}").done();
    assert_eq!(project.steps(), steps);
    assert_eq!(state["log"], json!(steps.split_whitespace().filter(|word| *word != "|").collect::<Vec<_>>()));
}

#[test]
fn uneven_branches_meet_once_and_the_join_sees_both() {
    let project = Project::new(
        r#"start = ["a", "b"]
           state = { log = "append", seen = "append" }
           nodes = { a.next = "merge", b.next = "c", c.next = "merge", merge = {} }"#,
        &format!("{LOGGERS} export const merge = (state) => ({{ seen: [state.log] }});"),
    );
    assert_eq!(project.run("{}").done()["seen"], json!([["a", "b", "c"]]));
}

#[test]
fn a_join_does_not_wait_for_a_skipped_branch() {
    check(
        r#"start = "a"
           nodes.a.route = [{ when = "'x' in state.log", to = "b" }, { when = "'a' in state.log", to = "c" }, { to = "b" }]
           nodes.b.next = "d"
           nodes.c.next = "d"
           nodes.d = {}"#,
        "a | c | d",
    );
}

#[test]
fn branches_of_branches_meet_once() {
    check(
        "start = 'a'
         nodes = { a.next = ['b', 'c'], b.next = ['d', 'e'], c.next = 'f', d.next = 'f', e.next = 'f', f = {} }",
        "a | b c | d e | f",
    );
}

#[test]
fn an_outer_join_runs_once_a_round_after_the_inner_one() {
    let project = Project::new(
        r#"start = "s"
           state.rounds = "sum"
           [nodes]
           s.next = ["x", "y"]
           x.next = "outer"
           y.next = ["p", "q"]
           p.next = "inner"
           q.next = "inner"
           inner.next = "outer"
           outer.route = [{ when = "state.rounds < 2", to = "s" }, { to = "end" }]"#,
        "const s = () => {}; export { s, s as x, s as y, s as p, s as q, s as inner };
         export const outer = () => ({ rounds: 1 });",
    );
    project.run("{}").done();
    assert_eq!(project.steps(), ["s | x y | p q | inner | outer"; 2].join(" | "));
}

#[test]
fn a_join_waits_for_a_looping_branch() {
    check(
        r#"start = ["a", "b"]
           nodes.a.next = "c"
           nodes.b.route = [{ when = "size(state.log) < 4", to = "b" }, { to = "c" }]
           nodes.c = {}"#,
        "a b | b | b | c",
    );
}

#[test]
fn with_join_off_a_node_runs_each_time_it_is_reached() {
    check("start = ['a', 'b']\nnodes = { a.next = 'd', b.next = 'c', c.next = 'd', d.join = false }", "a b | c d | d");
}

#[test]
fn a_route_sees_its_own_delta_and_not_its_siblings() {
    check(
        r#"start = ["a", "b"]
           nodes.a = {}
           nodes.b.route = [{ when = "state.log == ['b']", to = ["c", "d"] }, { to = "end" }]
           nodes.c = {}
           nodes.d = {}"#,
        "a b | c d",
    );
}

#[test]
fn start_routes_see_the_input_and_the_context() {
    let project = Project::new(
        r#"start = [{ when = "context.plan == 'pro'", to = "a" }, { when = "size(state.log) > 0", to = "b" }, { to = "end" }]
           state.log = "append"
           nodes = { a = {}, b = {} }"#,
        LOGGERS,
    );
    let run = |thread, plan, log: Value| {
        let (context, input) = (json!({ "plan": plan }).to_string(), json!({ "log": log }).to_string());
        project.on(thread).exec("run", &["--context", &context, "--input", &input]).done()["log"].take()
    };
    assert_eq!(run(1, "pro", json!([])), json!(["a"]));
    assert_eq!(run(2, "free", json!([0])), json!([0, "b"]));
    assert_eq!(run(3, "free", json!([])), json!([]));
}

#[test]
fn a_route_that_cannot_be_evaluated_fails_the_run_and_is_quoted() {
    let project = Project::new(
        r#"start = "a"
           state = { log = "append", score = "replace" }
           nodes.a.route = [{ when = "state.score > 3", to = "a" }, { to = "end" }]"#,
        LOGGERS,
    );
    assert_eq!(project.run("{}").failed("graph", &["state.score > 3"])["node"], "a");
    project.update(json!({ "score": 1 })).exits(0);
    assert_eq!(project.resume().done()["log"], json!(["a"]));
}

fn map_reduce() -> Project {
    Project::new(
        r#"start = [{ to = "square", each = "state.numbers" }]
           state = { numbers = "replace", squares = "append", totals = "append" }
           nodes = { square.next = "reduce", reduce = {} }"#,
        r#"export async function square(_, ctx) {
             await ctx.sleep(Math.random() * 20);
             return { squares: [ctx.input ** 2] };
           }
           export const reduce = (state) => ({ totals: [state.squares.reduce((x, y) => x + y, 0)] });"#,
    )
}

#[test]
fn a_fan_out_folds_in_the_order_sent_and_reduces_once() {
    let numbers: Vec<u64> = (0..300).map(|n| n * 7 % 100).collect();
    let squares: Vec<u64> = numbers.iter().map(|n| n * n).collect();
    let state = map_reduce().run(json!({ "numbers": numbers })).done();
    assert_eq!(state["squares"], json!(squares));
    assert_eq!(state["totals"], json!([squares.iter().sum::<u64>()]));
}

#[test]
fn a_fan_out_over_nothing_still_reduces_once() {
    assert_eq!(map_reduce().run(json!({ "numbers": [] })).done()["totals"], json!([0]));
}

#[test]
fn a_fan_out_past_the_limit_is_refused() {
    let project = map_reduce().with("input.json", json!({ "numbers": vec![0; 100_001] }).to_string());
    project.run("@input.json").refused("input", &["fan-out", "100000"]);
}

fn choosing(choice: &str) -> Outcome {
    Project::new(
        r#"start = "choose"
           state.log = "append"
           nodes = { choose = { goto = ["b", "echo"], next = "a" }, a = {}, b = {}, echo = {} }"#,
        &format!(
            "{LOGGERS} export const echo = (_, ctx) => ({{ log: [ctx.input] }});
             export function choose(_, ctx) {{ {choice} }}"
        ),
    )
    .run("{}")
}

#[test]
fn goto_and_send_replace_a_nodes_edges() {
    assert_eq!(choosing("").done()["log"], json!(["a"]));
    assert_eq!(choosing("ctx.goto('b');").done()["log"], json!(["b"]));
    assert_eq!(choosing("ctx.send('echo', 2); ctx.send('echo', 1); ctx.goto('b');").done()["log"], json!(["b", 2, 1]));
}

#[test]
fn a_node_chooses_only_from_its_goto_list() {
    for choice in ["ctx.goto('a');", "ctx.send('a', 1);"] {
        choosing(choice).exits(1).mentions(&["`a`", "goto"]);
    }
}
