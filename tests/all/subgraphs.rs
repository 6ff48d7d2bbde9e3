//! Graphs as nodes: what crosses the boundary, and pauses, history and forks at depth.

use crate::support::*;

/// A parent that runs `child.toml` between `a` and `f`.
fn nested(state: &str, child: &str, nodes: &str) -> Project {
    let edges = "start = 'a'\nnodes = { a.next = 'child', child = { run = 'child.toml', next = 'f' }, f = {} }";
    Project::new(&format!("state = {{ log = 'append', {state} }}\n{edges}"), &format!("{LOGGERS}\n{nodes}"))
        .with_graph("child.toml", child)
}

fn three_deep(grandchild: &str) -> Project {
    let child =
        "start = 'c'\nstate.log = 'append'\nnodes = { c.next = 'grandchild', grandchild.run = 'grandchild.toml' }";
    nested(
        "",
        child,
        &format!("import {{ get, post }} from './server.js';\nexport async function g(_, ctx) {{ {grandchild} }}"),
    )
    .with_graph("grandchild.toml", "start = 'g'\nstate.log = 'append'\nnodes.g.allow.http = ['${SERVER}']")
}

#[test]
fn nested_graphs_never_duplicate_items_and_their_steps_show_in_history() {
    let project = three_deep("return { log: ['g'] };").with_server(&Server::counting());
    assert_eq!(project.run(json!({ "log": ["p"] })).done()["log"], json!(["p", "a", "c", "g", "f"]));
    assert_eq!(project.steps(), "a | child | f");
    let history = project.history();
    let path_of = |node| &items(&history).iter().find(|entry| entry["writes"][0]["node"] == node).unwrap()["path"];
    assert_eq!([path_of("c"), path_of("g")], [&json!(["child"]), &json!(["child", "grandchild"])]);
    assert_eq!(project.state_at(&project.checkpoint_after("g"))["log"], json!(["p", "a", "c", "g"]));
}

#[test]
fn a_subgraphs_writes_fold_in_order_as_from_one_writer() {
    let project = nested(
        "title = 'replace'",
        "start = 'first'\nstate = { log = 'append', title = 'replace' }\nnodes = { first.next = 'second', second = {} }",
        r#"export const first = () => ({ title: "draft", log: { __overwrite__: [] } });
           export const second = () => ({ title: "final", log: ["x"] });"#,
    );
    assert_eq!(project.run("{}").done(), json!({ "log": ["x", "f"], "title": "final" }));
}

#[test]
fn only_shared_keys_cross_and_input_and_output_narrow_them() {
    let project = nested(
        "given = 'replace', withheld = 'replace', result = 'replace'",
        r#"start = "work"
           input = ["given"]
           output = ["result"]
           state = { given = "replace", withheld = "replace", result = "replace", own = "replace" }
           nodes.work = {}"#,
        "export const work = (state) => ({ result: [state.given, state.withheld ?? null], given: 0, own: 0 });",
    );
    let state = project.run(json!({ "given": 1, "withheld": 2 })).done();
    assert_eq!(state, json!({ "log": ["a", "f"], "given": 1, "withheld": 2, "result": [1, null] }));
}

#[test]
fn a_mismatched_reducer_and_a_graph_inside_itself_are_refused() {
    nested("", "start = 'c'\nstate.log = 'union'\nnodes.c = {}", "").run("{}").refused("graph", &["log", "union"]);
    nested("", "start = 'up'\nnodes.up.run = 'graph.toml'", "").run("{}").refused("graph", &["contain itself"]);
}

#[test]
fn a_post_before_an_inner_pause_is_sent_once() {
    let server = Server::counting();
    let project = three_deep("return { log: [await post(ctx, '/pay'), ctx.interrupt('ok?')] };").with_server(&server);
    assert_eq!(pluck(&project.run("{}").paused(), "node"), json!(["g"]));
    project.osier(&["prune", ".", "--keep", "1"]).exits(0);
    assert_eq!(project.answer(true).done()["log"], json!(["a", "c", "1", true, "f"]));
    assert_eq!(server.count("/pay"), 1);
}

#[test]
fn an_inner_failure_names_the_inner_node_and_resumes_there() {
    let server = Server::counting();
    let project = three_deep("await post(ctx, '/pay'); throw new Error('a bug');").with_server(&server);
    assert_eq!(project.run("{}").failed("node", &["a bug"])["node"], "g");
    project.edit("nodes.js", "throw new Error('a bug');", "return { log: ['g'] };");
    project.edit("nodes.js", r#"logs("c")"#, r#"logs("c again")"#);
    assert_eq!(project.resume().done()["log"], json!(["a", "c", "g", "f"]));
    assert_eq!(server.count("/pay"), 1);
}

#[test]
fn an_inner_breakpoint_pauses_the_whole_thread() {
    let project = nested("", "start = 'b'\nstate.log = 'append'\nnodes = { b.next = 'c', c.pause = 'before' }", "");
    assert_eq!(project.run("{}").paused(), json!([]));
    assert_eq!(project.resume().done()["log"], json!(["a", "b", "c", "f"]));
}

#[test]
fn an_edit_during_an_inner_pause_reaches_the_inner_task() {
    let project = nested(
        "day = 'replace'",
        "start = 'b'\nstate = { log = 'append', day = 'replace' }\nnodes = { b.next = 'ask', ask = {} }",
        "export const ask = (state, ctx) => ({ log: [ctx.interrupt(state.day) && state.day] });",
    );
    project.run(json!({ "day": "Wednesday" })).paused();
    project.update(json!({ "day": "Friday" })).paused();
    assert_eq!(project.answer(true).paused()[0]["value"], "Friday");
    assert_eq!(project.answer(true).done()["log"], json!(["a", "b", "Friday", "f"]));
}

#[test]
fn a_fork_from_an_inner_checkpoint_runs_the_rest_anew() {
    let server = Server::counting();
    let project = three_deep("return { log: [await post(ctx, '/pay')] };").with_server(&server);
    let first = project.run("{}").ok()["checkpoint"].take();
    project.edit("nodes.js", r#"logs("c")"#, r#"logs("c again")"#);
    assert_eq!(project.fork(&project.checkpoint_after("c")).done()["log"], json!(["a", "c", "2", "f"]));
    assert_eq!(project.state_at(&first)["log"], json!(["a", "c", "1", "f"]));
}

#[test]
fn fanned_out_subgraphs_take_their_item_as_state_and_pause_apart() {
    let project = Project::new(
        r#"start = [{ to = "child", each = "[{'city': 'Oslo'}, {'city': 'Lima'}]" }]
           state.log = "append"
           nodes.child.run = "child.toml""#,
        "export const visit = (state, ctx) => ({ log: [`${state.city} ${ctx.interrupt(state.city)}`] });",
    )
    .with_graph("child.toml", "start = 'visit'\nstate = { log = 'append', city = 'replace' }\nnodes.visit = {}");
    let interrupts = project.run("{}").paused();
    assert_eq!(pluck(&interrupts, "value"), json!(["Oslo", "Lima"]));
    project.answer_to(&interrupts[1], 2).paused();
    assert_eq!(project.answer_to(&interrupts[0], 1).done(), json!({ "log": ["Oslo 1", "Lima 2"] }));
}

#[test]
fn a_grandchilds_events_arrive_live_once_each_with_their_path() {
    let (server, gate) = Server::gated();
    let project = three_deep("[1, 2, 3].forEach((n) => ctx.emit(n)); await get(ctx, '/gate');").with_server(&server);
    let mut run = project.stream("{}");
    for _ in 0..3 {
        assert_eq!(run.event("custom", "g")["path"], json!(["child", "grandchild"]));
    }
    gate.open();
    assert_eq!(pluck(&run.finish().events("custom"), "data"), json!([1, 2, 3]));
}

#[test]
fn an_inner_loop_counts_against_the_runs_budget() {
    let project = nested("", "start = 'c'\nstate.log = 'append'\nnodes.c.next = 'c'", "");
    project.edit("graph.toml", "start =", "budget.tasks = 20\nstart =");
    project.run("{}").failed("limit", &["budget"]);
}

#[test]
fn a_failed_subgraph_goes_to_its_nodes_handler() {
    let project = Project::new(
        "start = 'child'\nstate.log = 'append'\nnodes = { child = { run = 'child.toml', on_error = 'a' }, a = {} }",
        &format!("{LOGGERS} export function crash() {{ throw new Error('a bug'); }}"),
    )
    .with_graph("child.toml", "start = 'c'\nstate.log = 'append'\nnodes = { c.next = 'crash', crash = {} }");
    assert_eq!(project.run("{}").done()["log"], json!(["a"]), "a failed task writes nothing");
}

#[test]
fn an_update_as_the_subgraphs_node_skips_the_rest_of_it() {
    let project = nested("", "start = 'b'\nstate.log = 'append'\nnodes.b.pause = 'before'", "");
    project.run("{}").paused();
    project.exec("update", &["--as-node", "child", "--delta", r#"{"log": ["by hand"]}"#]).exits(0);
    assert_eq!(project.resume().done()["log"], json!(["a", "by hand", "f"]));
}

#[test]
fn a_subgraph_that_handles_an_error_keeps_the_parents_values() {
    let state = "state = { error = 'replace', input = 'append', seen = 'replace' }";
    let project = Project::new(
        &format!("start = 'fail'\n{state}\nnodes.fail.on_error = 'handler'\nnodes.handler.run = 'handler.toml'"),
        "export function fail() { throw new Error('broke'); }
         export const look = (state, ctx) => ({ seen: [state.error, state.input, ctx.input.node] });",
    )
    .with_graph("handler.toml", &format!("start = 'look'\n{state}\nnodes.look = {{}}"));
    assert_eq!(project.run(json!({ "error": "mine", "input": [1] })).done()["seen"], json!(["mine", [1], "fail"]));
}
