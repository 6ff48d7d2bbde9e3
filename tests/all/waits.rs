//! `wait_for`, `defer`, `goto = "*"` and keys that last one step.

use crate::support::*;

fn project(graph: &str) -> Project {
    Project::new(&format!("state.log = 'append'\n{graph}"), LOGGERS)
}

#[test]
fn a_node_runs_each_time_that_all_of_a_list_have_run() {
    let graph = "start = ['a', 'b']\nnodes = { a = {}, b.next = 'c', c = {}, d.wait_for = [['a', 'c'], ['a', 'b']] }";
    let project = project(graph);
    project.run(json!({})).done();
    assert_eq!(project.steps(), "a b | c d | d");
}

#[test]
fn a_list_that_is_not_complete_waits_into_the_next_run() {
    let project = project(
        "start = [{ when = 'size(state.log) == 0', to = 'a' }, { to = 'b' }]
         nodes = { a = {}, b = {}, c.wait_for = [['a', 'b']] }",
    );
    assert_eq!(project.run(json!({})).done()["log"], json!(["a"]));
    assert_eq!(project.run(json!({})).done()["log"], json!(["a", "b", "c"]));
    assert_eq!(project.run(json!({})).done()["log"], json!(["a", "b", "c", "b"]));
}

#[test]
fn a_deferred_node_waits_for_branches_that_never_reach_it_and_through_a_pause() {
    let project =
        project("start = ['a', 'b']\nnodes = { a.next = 'd', b.next = 'c', c.pause = 'both', d.defer = true }");
    project.run(json!({})).paused();
    project.resume().paused();
    project.resume().done();
    assert_eq!(project.steps(), "a b | c | d");
}

#[test]
fn a_node_may_be_let_go_anywhere_that_exists() {
    let nodes = "export const a = (state, ctx) => ctx.goto(state.to), b = () => ({ to: 'done' });";
    let project = Project::new("start = 'a'\nstate.to = 'replace'\nnodes = { a.goto = '*', b = {} }", nodes);
    assert_eq!(project.run(json!({ "to": "b" })).done()["to"], "done");
    project.run(json!({ "to": "bb" })).failed("node", &["no node `bb`", "did you mean `b`"]);
}

#[test]
fn a_key_whose_scope_is_a_step_holds_only_the_last_steps_writes() {
    let graph = "start = 'a'
        state = { log = 'append', last = { reducer = 'append', scope = 'step' } }
        nodes = { a.next = 'b', b.next = 'c', c = { next = 'd', pause = 'after' }, d = {} }";
    let nodes = "const see = (state) => [state.last ?? 'unset'];
        export const a = () => ({ last: [1] }), b = (state) => ({ log: see(state), last: [2] }),
          c = (state) => ({ log: see(state) }), d = c;";
    let project = Project::new(graph, nodes);
    project.run(json!({})).paused();
    assert_eq!(project.state_at(&project.checkpoint_after("b"))["last"], json!([2]));
    assert_eq!(project.resume().done(), json!({ "log": [[1], [2], "unset"] }));
}

#[test]
fn the_eager_schedule_is_refused_where_it_cannot_look_ahead() {
    let project = project("start = 'a'\nschedule = 'eager'\nnodes = { a.next = 'b', b.defer = true }");
    project.run(json!({})).refused("graph", &["eager", "defer"]);
}

#[test]
fn a_join_waits_for_a_deferred_node_before_it() {
    let project =
        project("start = ['a', 'b']\nnodes = { a.next = 'd', b.next = 'e', d = { defer = true, next = 'e' }, e = {} }");
    project.run(json!({})).done();
    assert_eq!(project.steps(), "a b | d | e");
}

#[test]
fn a_step_scoped_key_is_seen_by_the_start_and_keeps_a_steps_writes_through_an_edit() {
    let graph = "start = [{ when = 'has(state.k)', to = ['a', 'b'] }, { to = 'end' }]
        state = { n = 'sum', k = { reducer = 'append', scope = 'step' } }
        nodes = { a = {}, b = {} }";
    let nodes = "export const a = (_, ctx) => ({ k: [ctx.interrupt('?')] }), b = () => ({ k: ['b'] });";
    let project = Project::new(graph, nodes);
    project.run(json!({ "k": [0] })).paused();
    project.update(json!({ "n": 1 })).ok();
    assert_eq!(project.answer(json!("a")).done()["k"], json!(["a", "b"]));
    assert_eq!(project.state()["k"], json!(["a", "b"]));
}

#[test]
fn a_subgraph_cannot_clear_its_parents_key_by_giving_it_a_steps_scope() {
    let child = "start = 'a'\nstate.log = { reducer = 'append', scope = 'step' }\nnodes.a = {}";
    let project = project("start = 'c'\nnodes.c.run = 'child.toml'").with_graph("child.toml", child);
    project.run(json!({})).refused("graph", &["`log`", "in only one"]);
}
