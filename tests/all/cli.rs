//! The command line as people use it: their files, their mistakes and their terminals.

use std::fs;
use std::process::Stdio;

use crate::support::*;

const GRAPH: &str = r#"start = "greet"

[state]
name = "replace"
greeting = "replace"

[nodes.greet]
run = "nodes.js#greet"
"#;

const NODES: &str = "export function greet(state) {\n  return { greeting: `Hello, ${state.name}` };\n}\n";

fn greeter() -> Project {
    Project::new(GRAPH, NODES)
}

#[test]
fn output_is_for_people_unless_json_is_asked_for() {
    let project = greeter();
    let run = project.osier(&["run", "graph.toml", "--thread", "t", "--input", r#"{"name": "Zoë"}"#]);
    assert_mentions(&run.exits(0).stdout, &["greeting", "Hello, Zoë"]);
    assert_mentions(&project.osier(&["history", ".", "--thread", "t"]).exits(0).stdout, &["greet", "Hello, Zoë"]);
    assert_mentions(&project.osier(&["threads", "."]).exits(0).stdout, &["done"]);

    let state = json!({ "name": "Zoë", "greeting": "Hello, Zoë" });
    let checkpoint = project.checkpoint_after("greet");
    assert_eq!(
        project.inspect(),
        json!({ "thread": "t", "status": "done", "checkpoint": checkpoint, "state": state, "next": [], "interrupts": [], "error": null })
    );
}

#[test]
fn a_run_without_a_thread_gets_a_new_one_and_threads_lists_them() {
    let project = greeter();
    assert_eq!(project.osier(&["threads", ".", "--json"]).ok(), json!([]));
    let [first, second] = [(); 2].map(|()| project.osier(&["run", ".", "--json"]).ok()["thread"].take());
    project.write("nodes.js", "export function greet() { throw new Error('hoarse'); }");
    project.run("{}").failed("node", &["hoarse"]);

    let threads = project.osier(&["threads", ".", "--json"]).ok();
    let status = |name: &Value| &items(&threads).iter().find(|thread| thread["thread"] == *name).unwrap()["status"];
    assert_eq!(items(&threads).len(), 3);
    assert_eq!([status(&first), status(&second), status(&json!("t"))], ["done", "done", "failed"]);
}

#[test]
fn input_can_come_from_stdin() {
    let project = greeter();
    let mut run = Process::start(project.command(&["run", ".", "--input", "-", "--json"]).stdin(Stdio::piped()));
    run.type_in(r#"{"name": "pipe"}"#);
    assert_eq!(run.finish().done()["greeting"], "Hello, pipe");
}

#[test]
fn paths_are_relative_to_the_graph_and_no_compiled_code_lands_beside_it() {
    let (project, elsewhere) = (greeter().in_sqlite(), Project::empty().in_sqlite());
    elsewhere.osier(&["run", project.root().to_str().unwrap(), "--thread", "t", "--json"]).done();
    assert_eq!(project.steps(), "greet");
    assert_eq!(fs::read_dir(elsewhere.root()).unwrap().count(), 0);
    assert_eq!(fs::read_dir(project.root()).unwrap().count(), 3);
    assert!(project.stored_bytes().len() < 500_000);
}

#[test]
fn bad_input_exits_2_and_leaves_the_thread_as_it_was() {
    let project = greeter().with("latin1.json", b"{\"name\": \"Zo\xEB\"}");
    project.run(json!({ "name": "first" })).done();
    let before = project.inspect();
    project.run("{name: 1}").refused("input", &["JSON"]);
    project.run("[]").refused("input", &["object"]);
    project.run(json!({ "nmae": 1 })).refused("input", &["nmae", "name"]);
    project.run("@missing.json").refused("input", &["missing.json"]);
    project.run("@latin1.json").refused("input", &["UTF-8"]);
    project.write("huge.json", json!({ "name": "x".repeat(17 << 20) }).to_string());
    project.run("@huge.json").exits(2).mentions(&["16 MiB"]);
    assert_eq!(project.inspect(), before);
}

#[test]
fn bad_calls_exit_2() {
    let project = greeter();
    for verb in ["state", "history", "resume"] {
        project.on("nonesuch").exec(verb, &[]).refused("input", &["nonesuch"]);
    }
    project.osier(&["run", "nowhere", "--json"]).refused("graph", &["nowhere"]);
    project.osier(&["run", ".", "--no-such-flag"]).exits(2).mentions(&["--no-such-flag"]);
    project.osier(&["state", "."]).exits(2).mentions(&["--thread"]);
    assert!(!project.store_path().exists(), "looking makes no store");
}

#[test]
fn check_points_at_the_line_and_suggests_the_nearest_name() {
    greeter().osier(&["check", "."]).exits(0);
    for (right, wrong, words) in [
        (r#"start = "greet""#, r#"start = "gret""#, ["graph.toml:1:", "`greet`"]),
        (r#"name = "replace""#, r#"name = "replase""#, ["graph.toml:4:", "`replace`"]),
        ("run =", "nxet = 'end'\nrun =", ["graph.toml:8:", "`next`"]),
        ("run =", "route = [{ when = 'true', to = 'end' }]\nrun =", ["graph.toml:8:", "`when`"]),
        ("nodes.js", "nodez.js", ["graph.toml:8:", "nodez.js"]),
    ] {
        let project = greeter();
        project.edit("graph.toml", right, wrong);
        project.osier(&["check", "."]).exits(2).mentions(&words);
        project.run("{}").refused("graph", &[words[1]]);
    }
}

#[test]
fn a_plugin_that_cannot_serve_is_refused_before_anything_runs() {
    let project = greeter().with("nodes.js", "export const great = () => ({});");
    project.run("{}").refused("graph", &["greet", "great"]);
    project.write("nodes.js", "\nexport function greet( {");
    project.run("{}").refused("graph", &["nodes.js:2"]);

    project.write("core.wasm", wat::parse_str("(module)").unwrap());
    project.edit("graph.toml", r#""nodes.js#greet""#, "'core.wasm'\nreads = []\nwrites = []");
    project.run("{}").refused("graph", &["core WebAssembly module", "component"]);
    assert_eq!(project.osier(&["threads", ".", "--json"]).ok(), json!([]));
}

#[test]
fn draw_shows_conditions_and_subgraphs() {
    let project = Project::new(
        r#"start = "a"
           state.log = "append"
           nodes.a.route = [{ when = "size(state.log) == 1", to = "review" }, { to = "end" }]
           nodes.review.run = "child.toml""#,
        LOGGERS,
    )
    .with_graph("child.toml", "start = 'proofread'\nnodes.proofread.run = 'nodes.js#b'");
    let drawing = project.osier(&["draw", "."]);
    assert!(drawing.exits(0).stdout.starts_with("flowchart"), "{drawing}");
    assert_mentions(&drawing.stdout, &["size(state.log) == 1", "subgraph", "review", "proofread"]);
}

#[test]
fn control_codes_from_a_node_never_reach_the_terminal() {
    let project = greeter().with(
        "nodes.js",
        r#"const title = "\x1b]0;title\x07";
           export function greet(state, ctx) {
             console.log(title);
             ctx.emit(title);
             if (ctx.interrupt(title)) throw new Error(title);
           }"#,
    );
    let input = json!({ "name": "\u{1b}]0;title\u{7}" }).to_string();
    let commands: [&[&str]; 4] =
        [&["run", "--stream", "--input", &input], &["resume", "--answer", "true"], &["state"], &["history"]];
    for command in commands {
        let printed = project.osier(&[&command[..1], &[".", "--thread", "t"], &command[1..]].concat()).to_string();
        assert!(printed.contains("title") && !printed.contains(['\u{1b}', '\u{7}']), "{printed:?}");
    }
}

/// `osier run` under a pseudo-terminal, which has asked its first question.
fn at_a_terminal() -> (Project, Process) {
    let project = greeter().with(
        "nodes.js",
        "export const greet = (_, ctx) => ({ name: ctx.interrupt('Your name?'), greeting: ctx.interrupt('And more?') });",
    );
    let mut terminal = project.program("python3");
    terminal.args(["-c", "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"]);
    terminal.args([env!("CARGO_BIN_EXE_osier"), "run", ".", "--thread", "t"]).stdin(Stdio::piped());
    let mut run = Process::start(&mut terminal);
    while !run.line().unwrap().contains("Your name?") {}
    (project, run)
}

#[test]
fn at_a_terminal_answers_are_typed_as_text_or_json() {
    let (project, mut run) = at_a_terminal();
    run.type_in("Zoë Smith\n");
    while !run.line().unwrap().contains("And more?") {}
    run.type_in("{\"warm\": true}\n");
    run.finish().exits(0);
    assert_eq!(project.state(), json!({ "name": "Zoë Smith", "greeting": { "warm": true } }));
}

#[test]
fn leaving_the_prompt_leaves_the_thread_paused() {
    let [ctrl_c, ctrl_d] = ["\u{3}", "\u{4}"];
    for key in [ctrl_c, ctrl_d] {
        let (project, mut run) = at_a_terminal();
        run.type_in(key);
        run.finish();
        assert_eq!(pluck(&project.exec("state", &[]).paused(), "value"), json!(["Your name?"]));
    }
}
