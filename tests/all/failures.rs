//! Failing nodes, and the settings that bound a run: retries, handlers, budgets and concurrency.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use crate::support::*;

const NODES: &str = r#"import { get } from "./server.js";
    export async function flaky(_, ctx) {
      const attempt = Number(await get(ctx, "/attempt"));
      if (attempt < 3) throw new Error(`attempt ${attempt} broke`);
      return { log: ["flaky"] };
    }
    export const healthy = async (_, ctx) => ({ log: [`healthy ${await get(ctx, "/healthy")}`] });
    export const stuck = async (_, ctx) => ({ log: [await get(ctx, "/gate")] });
    export const handler = (_, ctx) => ({ log: [ctx.input] });
    export const after = () => ({ log: ["after"] });"#;

/// `ONLINE` stands for the grant of `server`.
fn project(server: &Server, graph: &str) -> Project {
    let graph = graph.replace("ONLINE", "allow.http = ['${SERVER}']");
    Project::new(&format!("state.log = 'append'\n{graph}"), NODES).with_server(server)
}

#[test]
fn a_thrown_error_comes_with_the_prints_node_file_and_line() {
    let project = Project::new(
        "start = 'brew'\nnodes.brew = {}",
        "export function brew() {\n  console.log('boiling');\n\n\n\n\n  throw new Error('no water');\n}",
    );
    project.osier(&["run", "."]).exits(1).mentions(&["boiling", "brew", "no water", "nodes.js:7"]);
}

#[test]
fn a_rust_panic_fails_only_its_task() {
    let project = Project::new(&format!("start = 'a'\nnodes.a.run = {}", rust_node("crash")), "");
    project.run("{}").mentions(&["out of kettles", "lib.rs"]).failed("node", &[]);
}

#[test]
fn siblings_of_a_failed_task_are_kept_and_only_it_runs_again() {
    let server = Server::counting();
    let project = project(&server, "start = ['flaky', 'healthy']\nnodes = { flaky.ONLINE, healthy.ONLINE }");
    project.run("{}").failed("node", &["attempt 1 broke"]);
    assert_eq!(project.state()["log"], json!(["healthy 1"]));
    project.resume().failed("node", &["attempt 2 broke"]);
    assert_eq!(project.resume().done()["log"], json!(["flaky", "healthy 1"]));
    assert_eq!(server.count("/healthy"), 1);
}

#[test]
fn retry_makes_as_many_attempts_as_it_is_given() {
    let run = |attempts| {
        let retry = format!("retry = {{ attempts = {attempts}, backoff = '1ms' }}");
        let server = Server::counting();
        let outcome = project(&server, &format!("start = 'flaky'\nnodes.flaky = {{ ONLINE, {retry} }}")).run("{}");
        (outcome, server.count("/attempt"))
    };
    let (too_few, made) = run(2);
    too_few.failed("node", &["attempt 2 broke"]);
    assert_eq!(made, 2);
    let (enough, made) = run(5);
    assert_eq!((&enough.done()["log"], made), (&json!(["flaky"]), 3));
}

#[test]
fn on_error_runs_in_place_of_the_edges_and_the_sibling_is_kept() {
    let server = Server::counting();
    let project = project(
        &server,
        r#"start = ["flaky", "healthy"]
           nodes.flaky = { ONLINE, next = "after", on_error = "handler", retry = { attempts = 2, backoff = "1ms" } }
           nodes.healthy.ONLINE
           nodes.handler = {}
           nodes.after = {}"#,
    );
    let log = project.run("{}").done()["log"].take();
    assert_eq!(items(&log).len(), 2, "{log}");
    assert_eq!((&log[0], &log[1]["node"], &log[1]["input"]), (&json!("healthy 1"), &json!("flaky"), &json!(null)));
    assert_mentions(&log[1]["error"].to_string(), &["attempt 2 broke"]);
}

#[test]
fn fail_fast_cancels_the_siblings() {
    let (server, gate) = Server::gated();
    let project =
        project(&server, "fail_fast = true\nstart = ['flaky', 'stuck']\nnodes = { flaky.ONLINE, stuck.ONLINE }");
    assert_eq!(project.run("{}").failed("node", &["attempt 1 broke"])["node"], "flaky");
    assert_eq!(project.inspect()["next"], json!(["flaky", "stuck"]));
    gate.open();
    project.resume().failed("node", &["attempt 2 broke"]);
    assert_eq!(items(&project.resume().done()["log"]).len(), 2);
}

#[test]
fn max_steps_and_the_task_budget_stop_an_endless_loop() {
    for (setting, name) in [("max_steps = 3", "max_steps"), ("budget.tasks = 3", "budget")] {
        let project =
            Project::new(&format!("{setting}\nstart = 'a'\nstate.log = 'append'\nnodes.a.next = 'a'"), LOGGERS);
        project.run("{}").failed("limit", &[name]);
        assert_eq!(project.steps(), "a | a | a");
        project.run("{}").failed("limit", &[name]);
        assert_eq!(items(&project.state()["log"]).len(), 6, "each run has its own allowance");
    }
}

#[test]
fn a_run_may_use_all_of_its_allowance() {
    let graph = "max_steps = 2\nbudget.tasks = 2\nstart = 'a'\nstate.log = 'append'\nnodes = { a.next = 'b', b = {} }";
    assert_eq!(Project::new(graph, LOGGERS).run("{}").done()["log"], json!(["a", "b"]));
}

#[test]
fn max_concurrency_is_reached_and_never_passed() {
    let (running, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    let server = Server::new(move |_| {
        seen.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
        eventually("three tasks run at once", || seen.load(SeqCst) >= 3);
        std::thread::sleep(Duration::from_millis(30));
        running.fetch_sub(1, SeqCst);
        Reply::ok("")
    });
    let graph = "max_concurrency = 3\nstart = [{ to = 'healthy', each = 'state.log' }]\nnodes.healthy.ONLINE";
    project(&server, graph).run(json!({ "log": vec![0; 12] })).done();
    assert_eq!((server.requests().len(), most.load(SeqCst)), (12, 3));
}

#[test]
fn a_nodes_limits_are_named_when_hit() {
    for (limit, value, body) in [
        ("cpu", "200ms", "for (;;);"),
        ("timeout", "200ms", "await new Promise((done) => setTimeout(done, 3_600_000));"),
        ("memory", "32MiB", "for (const kept = []; ; ) kept.push(new Uint8Array(1 << 20));"),
    ] {
        let graph = format!("start = 'a'\nnodes.a.limits.{limit} = '{value}'");
        let project = Project::new(&graph, &format!("export async function a(_, ctx) {{ {body} }}"));
        project.run("{}").failed("limit", &[limit]);
    }
}
