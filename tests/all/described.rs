//! Graphs that a plugin describes. The Rust fixture reads its description from a granted file.

use std::fs;

use osier::{FailureKind, Run, Update, WHOLE_GRAPH};

use crate::support::*;

/// `settings` are more lines of the graph file.
fn project(description: Value, settings: &str) -> Project {
    let file = format!("from = {}\nallow.files = ['app.json']\n{settings}", rust_node("app"));
    Project::empty().with("graph.toml", file).with("app.json", description.to_string())
}

fn writes(delta: Value) -> Value {
    json!({ "run": "#scripted", "config": { "delta": delta } })
}

fn with(mut node: Value, key: &str, value: Value) -> Value {
    node[key] = value;
    node
}

/// A graph that runs one node, `inner`, and nothing else.
fn only(state: Value, inner: Value) -> Value {
    json!({ "start": "inner", "state": state, "nodes": { "inner": inner } })
}

fn two_steps() -> Value {
    json!({
        "start": "a",
        "state": { "log": "append", "best": "#longest", "none": { "reducer": "replace", "default": null } },
        "nodes": {
            "a": with(writes(json!({ "log": ["a"], "best": { "__writes__": ["long", "x"] } })), "next", json!("end")),
            "end": writes(json!({ "log": ["end"] })),
        },
    })
}

#[test]
fn every_command_works_on_a_described_graph() {
    let project = project(two_steps(), "nodes.end.pause = 'before'");
    project.run(json!({})).paused();
    project.update(json!({ "best": "longer" })).ok();
    assert_eq!(project.resume().done(), json!({ "log": ["a", "end"], "best": "longer", "none": null }));
    assert_eq!(project.steps(), "a | end");
    project.exec("explain", &["best"]).exits(0).mentions(&["longer"]);
    project.osier(&["check", "."]).exits(0);
    project.osier(&["draw", "."]).exits(0).mentions(&["a --> "]);
    assert_eq!(project.osier(&["call", ".", "end", "--json"]).ok(), json!({ "log": ["end"] }));

    project.osier(&["build", ".", "--out", "dist"]).exits(0);
    project.edit("dist/graph.toml", "pause = \"before\"", "");
    assert_eq!(project.osier(&["run", "dist", "--json"]).done()["best"], "long");
}

#[test]
fn a_description_grants_nothing_and_is_checked_as_a_file_is() {
    let node = |key, value| only(json!({}), with(writes(json!({})), key, value));
    let cases = [
        (with(two_steps(), "allow", json!({ "http": ["*"] })), "cannot have `allow`"),
        (with(two_steps(), "env_file", json!("/etc/passwd")), "cannot have `env_file`"),
        (with(two_steps(), "crons", json!({ "a": { "schedule": "* * * * *" } })), "cannot have `crons`"),
        (with(two_steps(), "webhooks", json!({ "allow": ["*"] })), "cannot have `webhooks`"),
        (node("allow", json!({ "memory": ["*"] })), "`inner` cannot have `allow`"),
        (node("route", json!([{ "to": "inner" }])), "cannot have `route`"),
        (with(two_steps(), "start", json!([{ "to": "a" }])), "a route in `start`"),
        (node("retry", json!({ "attempts": 101 })), "limit of 100 attempts"),
        (only(json!({ "k": { "reducer": "replace", "schema": {} } }), writes(json!({}))), "cannot have `schema`"),
        (node("limits", json!({ "cpu": "1h" })), "cannot have `limits`"),
        (only(json!({}), json!({ "graph": with(two_steps(), "env", json!({ "A": "${HOME}" })) })), "cannot have `env`"),
        (node("run", json!("std:http")), "only its own functions"),
        (node("run", json!("graph.toml")), "only its own functions"),
        (only(json!({ "k": "other.js#f" }), writes(json!({}))), "only its own functions"),
        (node("next", json!("nowhere")), "unknown node `nowhere`"),
        (node("nxet", json!("inner")), "did you mean `next`"),
        (json!([]), "not an object"),
    ];
    for (description, words) in cases {
        project(description, "").run(json!({})).refused("graph", &["graph.toml:1", words]);
    }
}

#[test]
fn a_mistake_in_the_file_points_at_its_own_line() {
    let cases = [
        ("nodes.ends.pause = 'before'", "did you mean `end`"),
        ("nodes.a.next = 'a'", "`next` cannot be set here"),
        ("nodes.'a/b'.pause = 'before'", "`a` is not a subgraph"),
        ("nodes.a.limits.cpu = 'long'", "not a duration"),
        ("state.log.reducer = 'sum'", "`reducer` cannot be set here"),
        ("start = 'a'", "comes from the code"),
    ];
    for (settings, words) in cases {
        project(two_steps(), settings).run(json!({})).refused("graph", &["graph.toml:3", words]);
    }
    let plain = Project::new("start = 'a'\nnodes.a.router = 'nodes.js#b'", LOGGERS);
    plain.run(json!({})).refused("graph", &["only a plugin's description"]);
}

#[test]
fn grants_hold_for_the_whole_graph_or_for_one_node_of_a_subgraph() {
    let server = Server::counting();
    let state = json!({ "urls": "replace", "log": "append" });
    let description = only(state.clone(), json!({ "graph": only(state, json!({ "run": "#gather" })) }));
    let input = json!({ "urls": [format!("{}/a", server.url())] });
    let run = |settings| project(description.clone(), settings).with_server(&server).run(&input);
    run("").failed("denied", &["allow.http"]);
    run("allow.http = ['${SERVER}']").done();
    run("nodes.inner.allow.http = ['${SERVER}']").done();
    run("nodes.'inner/inner'.allow.http = ['${SERVER}']").done();
    run("allow.http = ['${SERVER}']\nnodes.'inner/inner'.allow.http = []").failed("denied", &["allow.http"]);
}

#[test]
fn a_prebuilt_graph_stays_untrusted() {
    let project = project(only(json!({ "log": "append" }), writes(json!({ "log": { "__overwrite__": [] } }))), "");
    project.osier(&["build", ".", "--out", "dist"]).exits(0);
    project.osier(&["run", "dist", "--json"]).done();
    project.edit("dist/graph.toml", "rewrite = [\"log\"]", "");
    project.osier(&["run", "dist", "--json"]).failed("denied", &["allow.rewrite"]);

    project.write("outer.toml", "start = 'a'\nstate.log = 'append'\nnodes.a.run = 'dist/graph.toml'");
    project.osier(&["run", "outer.toml", "--json"]).refused("graph", &["must state `reads` and `writes`"]);
}

#[test]
fn a_subgraph_hands_up_what_is_new_whatever_its_reducers() {
    let parent = json!({ "log": "append", "n": "sum", "copy": "append", "messages": "messages", "note": "replace" });
    let child = json!({ "log": "append", "n": "sum", "copy": "replace", "messages": "messages", "note": "append" });
    let messages = json!([{ "type": "remove", "id": "1" }, { "id": "2", "role": "assistant", "content": "b" }]);
    let delta = json!({ "log": ["c"], "n": 1, "copy": ["p", "c"], "messages": messages, "note": ["c"] });
    let project = project(only(parent, json!({ "graph": only(child, writes(delta)) })), "");
    let input = json!({
        "log": ["p"], "n": 5, "copy": ["p"], "note": ["p"], "messages": [{ "id": "1", "role": "user", "content": "a" }],
    });
    let mut state = project.run(input).done();
    assert_eq!(pluck(&state["messages"].take(), "id"), json!(["1", "2"]));
    assert_eq!(state, json!({ "log": ["p", "c"], "n": 6, "copy": ["p", "c"], "messages": null, "note": ["p", "c"] }));
}

#[test]
fn a_subgraph_that_is_sent_an_item_has_nothing_else() {
    let state = json!({ "log": "append", "secret": "replace" });
    let child = only(state.clone(), json!({ "run": "#scripted", "config": { "ask": "go?", "echo": "secret" } }));
    let sender = json!({ "run": "#scripted", "goto": "child", "config": { "goto": [["child", { "log": ["item"] }]] } });
    let description = json!({ "start": "a", "state": state, "nodes": { "a": sender, "child": { "graph": child } } });
    let project = project(description, "");
    project.run(json!({ "log": ["p"], "secret": "s" })).paused();
    assert_eq!(project.answer(true).done()["log"], json!(["p", "item", null]));
}

#[test]
fn an_edit_while_a_subgraph_waits_is_not_doubled_and_unwritten_keys_stay() {
    let parent = json!({ "log": "append", "n": "sum", "own": "replace" });
    let asker = json!({ "run": "#scripted", "config": { "ask": "go?", "delta": { "log": ["p", "c"], "n": 1 } } });
    let child = only(json!({ "log": "replace", "n": "sum", "own": "append" }), asker);
    let child = json!({ "graph": with(child, "input", json!(["log", "n"])) });
    for choice in [json!(["child"]), json!(["child", { "log": ["p"], "n": 5 }])] {
        let sender = json!({ "run": "#scripted", "goto": "child", "config": { "goto": [choice] } });
        let project = project(json!({ "start": "a", "state": parent, "nodes": { "a": sender, "child": child } }), "");
        project.run(json!({ "log": ["p"], "n": 5, "own": ["mine"] })).paused();
        project.update(json!({ "log": ["e"], "n": 10 })).ok();
        assert_eq!(project.answer(true).done(), json!({ "log": ["p", "e", "c"], "n": 16, "own": ["mine"] }));
    }
}

#[test]
fn an_edit_keeps_the_nodes_that_the_last_router_did_not_choose() {
    let state = json!({ "log": "append", "to": "replace" });
    let exit = json!({ "run": "#scripted", "config": { "goto": [["__parent__", { "goto": [{ "node": "last" }] }]] } });
    let last = with(writes(json!({ "log": ["last"] })), "pause", json!("before"));
    let routed = |node| with(with(node, "router", json!("#follow_to")), "goto", json!("*"));
    let cases = [
        (routed(writes(json!({}))), with(last.clone(), "wait_for", json!([["a"]]))),
        (routed(json!({ "graph": only(state.clone(), exit) })), last),
    ];
    for (a, last) in cases {
        let project = project(json!({ "start": "a", "state": state, "nodes": { "a": a, "last": last } }), "");
        project.run(json!({ "to": "__end__" })).paused();
        project.update(json!({ "log": ["e"] })).ok();
        assert_eq!(project.resume().done()["log"], json!(["e", "last"]));
    }
}

#[test]
fn the_files_max_steps_holds_inside_a_subgraph() {
    let endless = only(json!({}), with(writes(json!({})), "next", json!("inner")));
    project(only(json!({}), json!({ "graph": endless })), "max_steps = 3").run(json!({})).failed("limit", &["3 steps"]);
}

#[test]
fn a_task_can_leave_its_subgraph_for_a_node_of_the_parent() {
    let state = json!({ "log": "append", "n": "sum" });
    let exit =
        json!({ "delta": { "log": ["p", "handed"], "n": 7 }, "whole": ["log", "n"], "goto": [{ "node": "chosen" }] });
    let leaver =
        json!({ "run": "#scripted", "config": { "delta": { "log": ["own"] }, "goto": [["__parent__", exit]] } });
    let nodes = json!({
        "child": { "graph": only(state.clone(), leaver.clone()), "next": "edge", "goto": "*" },
        "chosen": writes(json!({ "log": ["chosen"] })),
        "edge": writes(json!({ "log": ["edge"] })),
    });
    let nested = project(json!({ "start": "child", "state": state, "nodes": nodes }), "");
    let ended = nested.run(json!({ "log": ["p"], "n": 5 })).done();
    assert_eq!(ended, json!({ "log": ["p", "handed", "chosen", "edge"], "n": 7 }));
    project(only(state, leaver), "").run(json!({})).failed("node", &["no parent graph"]);
}

#[test]
fn a_router_chooses_after_a_subgraph_and_after_an_edit() {
    let state = json!({ "log": "append", "to": "replace" });
    let child = only(state.clone(), writes(json!({ "to": "left" })));
    let nodes = json!({
        "child": { "graph": child, "router": "#follow_to", "goto": ["left", "right"] },
        "left": with(writes(json!({ "log": ["left"] })), "pause", json!("before")),
        "right": writes(json!({ "log": ["right"] })),
    });
    let project = project(json!({ "start": "child", "state": state, "nodes": nodes }), "");
    project.run(json!({})).paused();
    assert_eq!(project.inspect()["next"], json!(["left"]));
    project.update(json!({ "to": "right" })).ok();
    assert_eq!(project.resume().done()["log"], json!(["right"]));

    project.exec("update", &["--delta", r#"{"to": "left"}"#, "--as-node", "child"]).ok();
    assert_eq!(project.inspect()["next"], json!(["left"]));
    project.update(json!({ "to": "lost" })).exits(1).mentions(&["`lost` is not in"]);
    assert_eq!(project.state()["to"], "left");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_as_the_start_or_as_several_nodes_asks_each_router() {
    let routed = || json!({ "run": "#follow_to", "router": "#follow_to", "goto": ["left", "right"] });
    let nodes = json!({
        "__start__": routed(),
        "other": routed(),
        "another": routed(),
        "left": with(writes(json!({})), "goto", json!(["other", "another"])),
        "right": with(writes(json!({})), "join", json!(false)),
    });
    let project = project(json!({ "start": "__start__", "state": { "to": "replace" }, "nodes": nodes }), "");
    project.run(json!({ "to": "right" })).done();
    project.exec("update", &["--delta", r#"{"to": "left"}"#, "--as-node", "__start__"]).ok();
    assert_eq!(project.inspect()["next"], json!(["left"]));

    // Neither router sees the other's write.
    let both = Update::new("t", json!({ "to": "right" })).as_node("other").and(json!({})).as_node("another");
    let edited = project.runtime().update(both).await.unwrap();
    assert_eq!((json!(edited.next), json!(edited.state)), (json!(["left", "right"]), json!({ "to": "right" })));
}

#[test]
fn a_typed_value_is_stored_whole_and_shown_plain() {
    let typed = json!({ "__type__": "set", "__value__": [1] });
    let nodes = json!({ "a": with(writes(json!({ "tags": typed })), "next", json!("b")), "b": { "run": "#scripted", "config": { "echo": "tags" } } });
    let project = project(json!({ "start": "a", "state": { "tags": "replace", "log": "append" }, "nodes": nodes }), "");
    let outcome = project.stream(json!({})).finish();
    assert_eq!(outcome.done(), json!({ "tags": [1], "log": [[1]] }));
    assert_eq!(outcome.events("update")[0]["data"], json!({ "tags": [1] }));
    assert_eq!(project.history()[2]["writes"][0]["delta"]["log"], json!([typed]));
}

/// A component that gives `description`, and whose nodes all log "swapped".
fn component(description: Value) -> Vec<u8> {
    let text = fs::read_to_string(repository("tests/fixtures/described.wat")).unwrap();
    let description = format!("{:1024}", description.to_string()).replace('"', "\\\"");
    wat::parse_str(text.replace("DESCRIPTION", &description)).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_whole_graph_is_swapped_as_one_and_rolled_back() {
    let project = project(two_steps(), "");
    let log = async |runtime: &osier::Runtime| {
        runtime.run(Run::new(json!({}))).await.unwrap().state.get("log").unwrap().to_string()
    };
    let runtime = project.runtime();
    let nodes = json!({ "x": { "run": "#x", "next": ["y", "z"] }, "y": { "run": "#y" }, "z": { "run": "#z" } });
    let description = json!({ "start": "x", "state": { "log": "append" }, "nodes": nodes });

    let greedy = component(with(description.clone(), "allow", json!({ "http": ["*"] })));
    assert_eq!(runtime.swap(WHOLE_GRAPH, &greedy).await.unwrap_err().failure().kind, FailureKind::Graph);
    assert_eq!(log(&runtime).await, r#"["a","end"]"#);

    runtime.swap(WHOLE_GRAPH, &component(description)).await.unwrap();
    assert_eq!(log(&runtime).await, r#"["swapped","swapped","swapped"]"#);
    assert_eq!(project.run(json!({})).done()["log"], json!(["swapped", "swapped", "swapped"]), "in a new process");

    assert_eq!(project.osier(&["call", ".", "z", "--json"]).ok(), json!({ "log": ["swapped"] }));

    runtime.roll_back(WHOLE_GRAPH, None).await.unwrap();
    assert_eq!(log(&runtime).await, r#"["a","end"]"#);
}

#[test]
fn variables_can_come_from_another_file_which_no_node_can_read() {
    let graph = "env_file = 'config/../config/keys.txt'\nlimits.cpu = '20s'\nstart = 'a'\nstate.log = 'append'
        nodes.a = { env.NAME = '${NAME}', allow.files = ['config'] }";
    let nodes =
        "import fs from 'node:fs'; export const a = () => ({ log: [process.env.NAME, fs.readdirSync('config')] });";
    let project = Project::new(graph, nodes).with("config/keys.txt", "NAME=Ada").with("config/other.txt", "");
    assert_eq!(project.run(json!({})).done()["log"], json!(["Ada", ["other.txt"]]));
    assert_eq!(project.runtime().graph().nodes["a"].limits.cpu.as_secs(), 20);
}

#[test]
fn variables_cannot_come_from_a_file_that_would_be_bundled_with_a_python_package() {
    let with_env_file = |path: &str| {
        let project =
            Project::new(&format!("env_file = '{path}'\nstart = 'a'\nnodes.a = {{}}"), "export const a = () => ({});");
        project.with("__init__.py", "").with("agent/__init__.py", "").with(path, "KEY=a").osier(&["run", "."])
    };
    with_env_file("agent/config/env.local").mentions(&["inside the Python package `agent`", ".env"]);
    for path in ["agent/.env.local", "agent/local.env", "env.local"] {
        with_env_file(path).exits(0);
    }
}
