//! `schedule = "eager"`. The slow node waits at a gate, so these tests order events and read no clock.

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
