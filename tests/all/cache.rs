//! `cache`: when a node's result is reused, and when it must not be.

use crate::support::*;

/// A cached node whose result says how many times it has really run.
fn cached(server: &Server, cache: &str, first: &str) -> Project {
    Project::new(
        &format!(
            r#"start = "look"
               state = {{ query = "replace", unread = "replace", runs = "replace" }}
               nodes.look = {{ cache = {cache}, config.edition = 1, allow.http = ["${{SERVER}}"] }}"#
        ),
        &format!(
            r#"import {{ get, post }} from "./server.js";
               export async function look(state, ctx) {{ {first}; return {{ runs: Number(await get(ctx, "/runs")) }}; }}"#
        ),
    )
    .with_server(server)
}

fn runs(outcome: Outcome) -> Value {
    outcome.done()["runs"].take()
}

#[test]
fn a_result_is_reused_until_something_that_it_depends_on_changes() {
    let server = Server::counting();
    let project = cached(&server, "true", "ctx.emit(state.query)");
    let input = json!({ "query": "willow" });
    assert_eq!(runs(project.run(&input)), 1);
    assert_eq!(runs(project.on("other").run(json!({ "query": "willow", "unread": 1 }))), 1);
    assert_eq!(runs(project.run(json!({ "query": "oak" }))), 2);
    assert_eq!(runs(project.run(&input)), 1);
    assert_eq!(
        runs(project.on("guest").exec("run", &["--input", &input.to_string(), "--context", r#"{"user": 2}"#])),
        3
    );
    project.edit("graph.toml", "edition = 1", "edition = 2");
    assert_eq!(runs(project.run(&input)), 4);
    project.edit("nodes.js", "ctx.emit(state.query)", "ctx.emit([state.query])");
    assert_eq!(runs(project.run(&input)), 5);
}

#[test]
fn a_result_expires_with_its_ttl() {
    for (ttl, second) in [("1ms", 2), ("1h", 1)] {
        let server = Server::counting();
        let project = cached(&server, &format!("{{ ttl = '{ttl}' }}"), "");
        project.run("{}").done();
        std::thread::sleep(std::time::Duration::from_millis(2));
        assert_eq!(runs(project.run("{}")), second, "{ttl}");
    }
}

#[test]
fn a_task_that_posted_is_never_reused() {
    let server = Server::counting();
    let project = cached(&server, "true", "await post(ctx, '/pay')");
    assert_eq!([runs(project.run("{}")), runs(project.run("{}"))], [1, 2]);
}

#[test]
fn a_task_that_paused_is_never_reused() {
    let server = Server::counting();
    let project = cached(&server, "true", "ctx.interrupt('ok?')");
    for expected in 1..=2 {
        project.run("{}").paused();
        assert_eq!(runs(project.answer(true)), expected);
    }
}
