//! Edits, graph changes and refusals that meet a subgraph under way.

use crate::support::*;

const NODES: &str = r#"
    export const propose = (_, ctx) => ctx.config.delta;
    export const ask = (state, ctx) => (ctx.interrupt(state.day), { booked: state.day });
    export const collect = (current = [], write) => [...current, write];"#;

/// A subgraph that writes `delta`, then asks about `day` and books it.
fn booking(day: &str, delta: &str) -> Project {
    let state = format!("state = {{ day = {day}, booked = 'replace' }}");
    let child = format!(
        "start = 'propose'\n{state}\nnodes = {{ propose = {{ next = 'ask', config.delta = {delta} }}, ask = {{}} }}"
    );
    Project::new(&format!("start = 'sub'\n{state}\nnodes.sub.run = 'child.toml'"), NODES)
        .with_graph("child.toml", &child)
}

fn change_both_files(project: &Project, old: &str, new: &str) {
    for file in ["graph.toml", "child.toml"] {
        let mut graph: toml::Table = std::fs::read_to_string(project.path(file)).unwrap().parse().unwrap();
        let state = graph["state"].as_table_mut().unwrap();
        state.remove(old);
        state.extend(new.parse::<toml::Table>().unwrap());
        project.write(file, graph.to_string());
    }
}

#[test]
fn an_edit_reaches_a_paused_subgraph_whatever_it_has_written() {
    for (day, delta, edited) in [
        ("'replace'", "{}", json!("Fri")),
        ("'replace'", "{ day = 'Thu' }", json!("Fri")),
        ("'nodes.js#collect'", "{}", json!(["Wed", "Fri"])),
    ] {
        let project = booking(day, delta);
        project.run(json!({ "day": "Wed" })).paused();
        project.update(json!({ "day": "Fri" })).ok();
        assert_eq!(pluck(&project.answer(true).paused(), "value"), json!([edited]));
        assert_eq!(project.answer(true).done(), json!({ "day": edited, "booked": edited }));
    }
}

#[test]
fn an_inner_checkpoint_stays_as_it_was_after_an_edit() {
    let project = booking("'sum'", "{ day = 5 }");
    project.run(json!({ "day": 10 })).paused();
    let inner = project.checkpoint_after("propose");
    project.update(json!({ "day": 1000 })).ok();
    assert_eq!(project.state_at(&inner)["day"], 15);
    project.answer(true).paused();
    assert_eq!(project.answer(true).done(), json!({ "day": 1015, "booked": 1015 }));
}

#[test]
fn a_subgraphs_writes_follow_a_renamed_key() {
    let project = booking("'append'", "{ day = ['Thu'] }");
    project.run(json!({ "day": ["Wed"] })).paused();
    change_both_files(&project, "day", "days = { reducer = 'append', renamed_from = 'day' }");
    project.edit("nodes.js", "state.day", "state.days");
    // The paused task is on its old code, which reads the old name.
    project.answer(true).failed("node", &["day"]);
    assert_eq!(project.resume().done(), json!({ "days": ["Wed", "Thu"], "booked": ["Wed", "Thu"] }));
}

#[test]
fn a_subgraph_whose_result_was_refused_runs_again() {
    let child = "start = 'propose'\nstate = { a = 'replace', b = 'replace' }\nnodes.propose.config.delta.a = 1";
    let graph =
        "start = ['x', 'y']\nstate = { a = 'replace', b = 'replace' }\nnodes = { x.run = 'x.toml', y.run = 'y.toml' }";
    let project = Project::new(graph, NODES).with_graph("x.toml", child).with_graph("y.toml", child);
    project.run("{}").failed("conflict", &["`a`"]);
    project.write_graph("y.toml", &child.replace("delta.a", "delta.b"));
    assert_eq!(project.resume().done(), json!({ "a": 1, "b": 1 }));
}

#[test]
fn a_breakpoint_inside_holds_after_the_last_node_and_beside_a_failure() {
    let graph = "start = ['sub', 'fail']\nstate.log = 'append'\nnodes = { sub.run = 'child.toml', fail = {} }";
    let nodes = format!("{LOGGERS} export const fail = () => {{ throw new Error('down'); }};");
    let child = "start = 'a'\nstate.log = 'append'\nnodes.a.pause = 'after'";
    let project = Project::new(graph, &nodes).with_graph("child.toml", child);
    project.run("{}").failed("node", &["down"]);
    project.edit("nodes.js", "throw new Error('down');", "");
    assert_eq!(project.resume().paused(), json!([]));
    assert_eq!(project.resume().done()["log"], json!(["a"]));
}

#[test]
fn a_new_key_leaves_a_paused_step_as_it_was() {
    let nodes = format!("{LOGGERS} export const ask = (state, ctx) => (ctx.interrupt(state.log), {{ log: ['ask'] }});");
    let graph = "start = ['ask', 'b']\nnodes = { ask = {}, b = {} }\nstate.log = 'append'";
    let project = Project::new(graph, &nodes);
    project.run("{}").paused();
    project.write_graph("graph.toml", &format!("{graph}\nstate.extra = 'sum'"));
    assert_eq!(project.answer(true).done()["log"], json!(["ask", "b"]));
}
