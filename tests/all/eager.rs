//! `schedule = "eager"`. The slow node waits at a gate, so these tests order events and read no clock.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::*;

/// `a -> b -> c -> last` beside `slow`, which writes `report`.
fn racing(server: &Server, settings: &str, last: &str) -> Project {
    Project::new(
        &format!(
            r#"{settings}
               start = ["a", "slow"]
               state = {{ log = "append", report = "replace" }}
               [nodes]
               a = {{ writes = ["log"], next = "b" }}
               b = {{ writes = ["log"], next = "c" }}
               c = {{ writes = ["log"], next = "last" }}
               last = {{ writes = ["log"], allow.http = ["${{SERVER}}"] }}
               slow = {{ writes = ["report"], allow.http = ["${{SERVER}}"] }}"#
        ),
        &format!(
            r#"import {{ get, post }} from "./server.js"; {LOGGERS}
               export async function slow(_, ctx) {{
                 if ((await get(ctx, "/gate")) === "") throw new Error("no report");
                 return {{ report: "ready" }};
               }}
               export async function last(state, ctx) {{ ctx.emit("begun"); return {{ log: [{last}] }}; }}"#
        ),
    )
    .with_server(server)
}

const EAGER: &str = "schedule = 'eager'";

fn updated(outcome: &Outcome) -> Value {
    pluck(&outcome.events("update"), "node")
}

#[test]
fn a_fast_branch_runs_ahead_and_leaves_the_same_history() {
    let (server, gate) = Server::gated();
    let eager = racing(&server, EAGER, "state.log.length");
    let mut run = eager.stream("{}");
    run.event("update", "last");
    gate.open();
    let outcome = run.finish();
    assert_eq!(updated(&outcome), json!(["a", "b", "c", "last", "slow"]));

    let barrier = racing(&server, "", "state.log.length");
    assert_eq!(barrier.run("{}").done(), outcome.done());
    for field in ["step", "writes", "next"] {
        assert_eq!(pluck(&eager.history(), field), pluck(&barrier.history(), field));
    }
}

#[test]
fn a_read_of_what_an_earlier_step_may_write_waits_for_it() {
    let (server, gate) = Server::gated();
    let project = racing(&server, &format!("{EAGER}\nmax_concurrency = 2"), "state.report");
    let mut run = project.stream(json!({ "report": "stale" }));
    run.event("custom", "last");
    gate.open();
    assert_eq!(run.finish().done()["log"], json!(["a", "b", "c", "ready"]));
}

/// Fails `slow` once `last` has begun.
fn overtaken(last: &str) -> (Server, Project) {
    let gate = Gate::default();
    let waiting = gate.clone();
    let server = Server::new(move |request| match (request.path.as_str(), request.nth) {
        ("/gate", 1) => {
            waiting.wait();
            Reply::ok("")
        }
        _ => Reply::ok(request.nth),
    });
    let project = racing(&server, EAGER, last);
    let mut run = project.stream("{}");
    run.event("custom", "last");
    gate.open();
    run.finish().failed("node", &["no report"]);
    (server, project)
}

#[test]
fn a_post_is_not_sent_until_the_earlier_steps_commit() {
    let (server, project) = overtaken("await post(ctx, '/pay')");
    assert_eq!(server.count("/pay"), 0);
    assert_eq!(project.resume().done()["log"], json!(["a", "b", "c", "1"]));
    assert_eq!(project.steps(), "a slow | b | c | last");
}

#[test]
fn a_question_is_not_asked_until_the_earlier_steps_commit() {
    let (_server, project) = overtaken("ctx.interrupt('ok?')");
    assert_eq!(project.inspect()["interrupts"], json!([]));
    project.resume().paused();
    assert_eq!(project.answer(true).done()["log"], json!(["a", "b", "c", true]));
}

#[test]
fn check_says_when_missing_writes_defeat_it() {
    let project = racing(&Server::counting(), EAGER, "1");
    assert!(!project.osier(&["check", "."]).exits(0).to_string().contains("`writes`"));
    project.edit("graph.toml", r#"writes = ["report"]"#, "");
    project.osier(&["check", "."]).exits(0).mentions(&["slow", "`writes`"]);
}

#[test]
fn a_read_waits_for_what_an_earlier_step_may_write_through_its_calls() {
    let (server, gate) = Server::gated();
    let project = racing(&server, EAGER, "state.report");
    project.edit("graph.toml", r#"writes = ["report"]"#, "writes = ['report']\ntool.description = 'Reports'");
    project.edit("graph.toml", r#""slow"]"#, "'top']");
    let graph = std::fs::read_to_string(project.path("graph.toml")).unwrap();
    let callers = "[nodes.top]\nrun = 'callers.js#top'\nwrites = []\ncalls = 'middle'\n\
                   [nodes.middle]\nrun = 'callers.js#middle'\nwrites = []\ncalls = 'slow'";
    project.write("graph.toml", format!("{graph}\n{callers}"));
    project.write(
        "callers.js",
        "export const top = (_, ctx) => ctx.call('middle').then(() => ({})), middle = (_, ctx) => ctx.call('slow');",
    );
    let mut run = project.stream(json!({ "report": "stale" }));
    run.event("custom", "last");
    gate.open();
    assert_eq!(run.finish().done()["log"], json!(["a", "b", "c", "ready"]));
}

/// Each node sleeps, reads one key, and calls some of the helpers, which do the same. A tool appends to one key.
fn random_callers(random: &mut StdRng) -> String {
    const KEYS: [&str; 3] = ["x", "y", "z"];
    let mut graph = "start = ['n0', 'n1', 'n2']\nstate = { x = 'append', y = 'append', z = 'append' }\n".to_owned();
    for index in 0..12 {
        let [read, written] = [(); 2].map(|()| KEYS[random.random_range(0..3)]);
        let calls =
            Vec::from_iter((8.max(index + 1)..12).filter(|_| random.random_bool(0.3)).map(|it| format!("n{it}")));
        let (calls, wait) = (json!(calls), random.random_range(0..12));
        graph += &format!(
            "[nodes.n{index}]\nrun = 'nodes.js#work'\nwrites = ['{written}']\ncalls = {calls}\n\
             config = {{ read = '{read}', written = '{written}', wait = {wait}, calls = {calls} }}\n"
        );
        match index {
            0..=6 if random.random_bool(0.8) => {
                graph += &format!("next = 'n{}'\n", random.random_range(3.max(index + 1)..8))
            }
            8.. if random.random_bool(0.7) => graph += "tool.description = 'Works'\n",
            _ => {}
        }
    }
    graph
}

#[test]
fn random_graphs_with_nested_calls_give_the_same_history_under_both_schedules() {
    let project = Project::empty().with(
        "nodes.js",
        "export async function work(state, ctx) {
           const { read, written, wait, calls } = ctx.config;
           await ctx.sleep(wait);
           const seen = state[read].length;
           const overlapping = await Promise.all(calls.map((node) => ctx.call(node)));
           const again = calls.length ? await ctx.call(calls[0]) : null;
           return { [written]: [[ctx.node, seen, overlapping, again]] };
         }",
    );
    let mut random = StdRng::seed_from_u64(5);
    let mut calls = 0;
    for case in 0..20 {
        let graph = random_callers(&mut random);
        let [barrier, eager] = ["barrier", "eager"].map(|schedule| {
            project.write("graph.toml", format!("schedule = '{schedule}'\n{graph}"));
            let thread = project.on(format!("{schedule}-{case}"));
            let state = thread.run("{}").done();
            let history = thread.history();
            calls += items(&history).iter().filter(|entry| entry.get("calls").is_some()).count();
            (state, pluck(&history, "writes"), pluck(&history, "next"))
        });
        assert_eq!(eager, barrier, "{graph}");
    }
    assert!(calls > 40, "only {calls} steps made calls");
}
