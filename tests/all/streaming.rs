//! `--stream`, and readers that lag, leave or press Ctrl-C.

use std::io::{BufRead, BufReader};

use crate::support::*;

#[test]
fn events_come_in_order_and_end_with_the_result() {
    let project = Project::new(
        "start = 'a'\nstate.n = 'sum'\nnodes.a = {}",
        "export function a(_, ctx) { ctx.emit({ half: true }); console.log('hello'); return { n: 1 }; }",
    );
    let outcome = project.stream("{}").finish();
    let event = |kind, data| json!({ "event": kind, "node": "a", "path": [], "step": 1, "data": data });
    let expected =
        [event("custom", json!({ "half": true })), event("log", json!("hello")), event("update", json!({ "n": 1 }))];
    assert_eq!(outcome.values()[..3], expected);
    assert_eq!((outcome.stdout.lines().count(), &outcome.json()["event"]), (4, &json!("result")));
    assert_eq!(outcome.done()["n"], 1);
}

#[test]
fn a_fast_tasks_update_streams_while_its_sibling_works_and_is_already_stored() {
    let (server, gate) = Server::gated();
    let project = Project::new(
        "start = ['a', 'slow']\nstate.log = 'append'\nnodes = { a.next = 'b', b = {}, slow.allow.http = ['${SERVER}'] }",
        &format!("import {{ get }} from './server.js'; {LOGGERS} export async function slow(_, ctx) {{ await get(ctx, '/gate'); }}"),
    )
    .with_server(&server);
    let mut run = project.stream("{}");
    run.event("update", "a");
    run.kill();
    assert_eq!(project.state()["log"], json!(["a"]));
    gate.open();
    assert_eq!(pluck(&project.exec("resume", &["--stream"]).events("update"), "node"), json!(["slow", "b"]));
}

const ROUNDS: usize = 300;

/// Prints far more than a pipe holds.
fn chatty() -> Project {
    Project::new(
        &format!(
            "start = 'talk'\nstate.n = 'sum'
             nodes.talk.route = [{{ when = 'state.n < {ROUNDS}', to = 'talk' }}, {{ to = 'end' }}]"
        ),
        "export function talk(state, ctx) { ctx.emit([state.n, 'x'.repeat(4000)]); return { n: 1 }; }",
    )
}

#[test]
fn a_slow_reader_misses_nothing_and_blocks_no_other_thread() {
    let project = chatty();
    let mut run = project.stream("{}");
    run.event("custom", "talk");
    assert_eq!(project.on("other").run("{}").done()["n"], ROUNDS);

    let outcome = run.finish();
    let rounds: Vec<_> = items(&outcome.events("custom")).iter().map(|event| event["data"][0].clone()).collect();
    assert_eq!(rounds, (0..ROUNDS).collect::<Vec<_>>());
    assert_eq!(pluck(&outcome.events("update"), "step"), json!((1..=ROUNDS).collect::<Vec<_>>()));
    assert_eq!(outcome.done()["n"], ROUNDS);
}

#[test]
fn a_vanished_reader_leaves_the_thread_sound() {
    let project = chatty();
    let mut run = project.command(&["run", ".", "--thread", "t", "--stream", "--json"]).spawn().unwrap();
    BufReader::new(run.stdout.take().unwrap()).lines().find(|line| line.as_ref().unwrap().contains("update"));
    let stderr = String::from_utf8(run.wait_with_output().unwrap().stderr).unwrap();
    assert!(!stderr.contains("panicked"), "{stderr}");
    assert_eq!(project.resume().done()["n"], ROUNDS);
    assert_eq!(items(&project.history()).len(), ROUNDS + 1);
}

#[test]
fn ctrl_c_stops_a_waiting_or_spinning_node_which_then_writes_nothing() {
    for forever in ["await ctx.sleep(3_600_000);", "for (;;);"] {
        let project = Project::new(
            "start = 'talk'\nstate.log = 'append'\nnodes.talk.limits = { cpu = '2h', timeout = '2h' }",
            &format!(
                "export async function talk(state, ctx) {{
                   for (let chunk = 0; chunk < 5; chunk++) ctx.emit(chunk);
                   if (!state.log.length) {{ {forever} }}
                   return {{ log: ['said'] }};
                 }}"
            ),
        );
        let mut run = project.stream("{}");
        while run.event("custom", "talk")["data"] != 4 {}
        run.ctrl_c();
        run.finish().failed("cancelled", &[]);
        assert_eq!(project.state()["log"], json!([]));
        assert_eq!(project.run(json!({ "log": ["next"] })).done()["log"], json!(["next", "said"]));
    }
}

#[test]
fn ctrl_c_stops_a_run_whose_reader_has_stalled() {
    let project = chatty();
    project.edit("graph.toml", &format!("state.n < {ROUNDS}"), "true");
    let mut run = project.stream("{}");
    run.event("update", "talk");
    run.ctrl_c();
    eventually("the run lets go of the thread", || project.inspect()["status"] != "running");
    run.finish().failed("cancelled", &[]);
}
