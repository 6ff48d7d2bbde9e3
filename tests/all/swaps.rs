//! Code and graphs that change under a thread.

use std::fs;

use osier::{FailureKind, Resume, Run, Runtime, Status};

use crate::support::*;

const GRAPH: &str = r#"
    start = "ask"
    state = { log = "append", secret = "replace" }
    nodes.ask = { run = "nodes.js#ask", next = "after", reads = ["log"] }
    nodes.after = { run = "nodes.js#after" }
    nodes.other = { run = "nodes.js#other" }"#;

const NODES: &str = r#"
    export function ask(state, ctx) {
      const answer = ctx.interrupt("sure?");
      if (answer === "throw") throw new Error("old fault");
      return { log: [answer === "peek" ? state.secret : "old ask"] };
    }
    export const after = () => ({ log: ["old after"] }), other = () => ({ log: ["other"] });"#;

fn paused() -> Project {
    let project = Project::new(GRAPH, NODES);
    project.run(json!({ "secret": "s" })).paused();
    project
}

#[test]
fn a_paused_task_ends_on_its_old_code_and_later_tasks_use_the_new() {
    let project = paused();
    project.edit("nodes.js", "old", "new");
    assert_eq!(project.answer(true).done()["log"], json!(["old ask", "new after"]));
    let plugins: Vec<_> =
        items(&project.history())[1..].iter().map(|step| step["writes"][0]["plugin"].clone()).collect();
    assert_ne!(plugins[0], plugins[1]);
}

#[test]
fn a_failed_task_resumes_on_the_new_code() {
    let project = paused();
    project.answer(json!("throw")).failed("node", &["old fault"]);
    project.edit("nodes.js", "throw new Error(\"old fault\")", "return { log: ['mended'] }");
    assert_eq!(project.resume().done()["log"], json!(["mended", "old after"]));
}

#[test]
fn old_code_gains_no_grant_from_a_new_graph() {
    let project = paused();
    project.edit("graph.toml", r#"reads = ["log"]"#, r#"reads = ["log", "secret"]"#);
    project.answer(json!("peek")).failed("denied", &["secret", "reads"]);
}

#[test]
fn old_code_keeps_only_the_urls_that_both_graphs_grant() {
    let server = Server::counting();
    let graph = |paths: &str| {
        format!("start = 'a'\nstate.log = 'append'\nnodes.a.allow.http = {}", paths.replace("'/", "'${SERVER}/"))
    };
    let nodes = r#"import { get } from "./server.js";
        export async function a(_, ctx) {
          ctx.interrupt("go?");
          const tries = ["/kept/x", "/kept/y", "/added", "/removed"].map((path) => get(ctx, path).then(() => path, () => null));
          return { log: (await Promise.all(tries)).filter(Boolean) };
        }"#;
    let project = Project::new(&graph("['/kept/x', '/removed']"), nodes).with_server(&server);
    project.run("{}").paused();
    project.write_graph("graph.toml", &graph("['/kept', '/added']"));
    assert_eq!(project.answer(true).done()["log"], json!(["/kept/x"]));
}

#[test]
fn a_paused_run_keeps_its_edges_and_gains_new_keys() {
    let project = paused();
    project.edit("graph.toml", r#"next = "after""#, r#"next = "other""#);
    project.edit("graph.toml", "log = ", "count = \"sum\", log = ");
    project.edit("nodes.js", r#"log: ["old after"]"#, r#"log: ["after"], count: 2"#);
    assert_eq!(project.answer(true).done(), json!({ "count": 2, "log": ["old ask", "after"], "secret": "s" }));
    project.on("new").run("{}").paused();
    assert_eq!(project.on("new").answer(true).done()["log"], json!(["old ask", "other"]));
}

#[test]
fn what_does_not_fit_is_named_and_renamed_from_carries_it_over() {
    let project = paused();
    project.edit("graph.toml", "secret = \"replace\"", "hidden = \"replace\"");
    project.answer(true).refused("graph", &["secret", "renamed_from"]);
    project.edit("graph.toml", "hidden = \"replace\"", "hidden = { reducer = \"replace\", renamed_from = \"secret\" }");
    project.edit("graph.toml", "start = \"ask\"", "start = \"query\"");
    project.edit("graph.toml", "nodes.ask = {", "nodes.query = {");
    project.answer(true).refused("graph", &["`ask`", "renamed_from"]);
    project.edit("graph.toml", "nodes.query = {", "nodes.query = { renamed_from = \"ask\",");
    assert_eq!(project.answer(true).done(), json!({ "log": ["old ask", "old after"], "hidden": "s" }));
}

/// `NODES` with "old" replaced, as a component.
fn component(word: &str) -> Vec<u8> {
    let project = Project::new(GRAPH, &NODES.replace("old", word));
    project.osier(&["build", "."]).exits(0);
    let mut files = fs::read_dir(project.path("dist")).unwrap().map(|file| file.unwrap().path());
    fs::read(files.find(|file| file.extension().unwrap() == "wasm").unwrap()).unwrap()
}

async fn answered(runtime: &Runtime, thread: &str) -> Value {
    let state = runtime.resume(Resume::new(thread).answer(json!(true))).await.unwrap();
    state.state.get("log").unwrap().to().unwrap()
}

async fn log_of_a_new_run(runtime: &Runtime) -> Value {
    answered(runtime, &runtime.run(Run::new(json!({}))).await.unwrap().thread).await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upload_serves_until_it_is_rolled_back_or_revoked() {
    let project = Project::new(GRAPH, NODES);
    let runtime = project.runtime();
    runtime.swap("ask", &component("second")).await.unwrap();
    let third = runtime.swap("ask", &component("third")).await.unwrap().digest;
    let core_module = wat::parse_str("(module)").unwrap();
    assert_eq!(runtime.swap("ask", &core_module).await.unwrap_err().failure().kind, FailureKind::Graph);
    assert_eq!(log_of_a_new_run(&runtime).await, json!(["third ask", "old after"]));

    project.run("{}").paused();
    runtime.revoke(third).await.unwrap();
    assert_eq!(answered(&runtime, "t").await, json!(["second ask", "old after"]));
    assert!(runtime.roll_back("ask", Some(third)).await.is_err());
    assert_eq!(runtime.roll_back("ask", None).await.unwrap().uploaded, None);
    assert_eq!(log_of_a_new_run(&project.runtime()).await, json!(["old ask", "old after"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dry_run_shows_which_deltas_would_differ() {
    let project = paused();
    project.answer(true).done();
    let (runtime, before) = (project.runtime(), project.history());
    assert!(!runtime.dry_run("ask", &component("old"), 10).await.unwrap()[0].differs);
    let replayed = runtime.dry_run("ask", &component("new"), 10).await.unwrap();
    assert_eq!(replayed.len(), 1);
    assert!(replayed[0].differs);
    assert_eq!(replayed[0].delta.as_ref().unwrap().text(), r#"{"log":["new ask"]}"#);
    assert_eq!(project.history(), before);
}

#[test]
fn a_run_under_way_takes_up_a_reload_and_keeps_its_edges() {
    let (server, gate) = Server::gated();
    let graph = format!(
        "start = 'a'\nstate = {{ log = 'append' }}\nnodes.a = {{ next = 'b', allow.http = ['{}'] }}\nnodes.b = {{}}",
        server.url()
    );
    let nodes = "import { get } from './server.js';
        export const a = async (_, ctx) => (await get(ctx, '/gate'), { log: ['old a'] }), b = () => ({ log: ['old b'] });";
    let project = Project::new(&graph, nodes).with_server(&server);
    let (runtime, tokio) = (project.runtime(), tokio::runtime::Runtime::new().unwrap());
    let first = runtime.clone();
    let running = tokio.spawn(async move { first.run(Run::new(json!({}))).await.unwrap() });
    server.wait_for("/gate", 1);

    project.write("nodes.js", "export const a = (");
    assert!(tokio.block_on(runtime.reload()).is_err());
    project.write_graph("graph.toml", &graph.replace("next = 'b', ", "").replace("log = ", "n = 'sum', log = "));
    project.write("nodes.js", "export const a = () => ({ log: ['new a'] }), b = () => ({ log: ['new b'], n: 1 });");
    let reloaded = tokio.block_on(runtime.reload()).unwrap();
    gate.open();

    let old = tokio.block_on(running).unwrap();
    assert_eq!((old.status, json!(old.state)), (Status::Done, json!({ "log": ["old a", "new b"], "n": 1 })));
    assert_eq!(
        json!(tokio.block_on(reloaded.run(Run::new(json!({})))).unwrap().state),
        json!({ "n": 0, "log": ["new a"] })
    );
}

#[test]
fn a_stored_value_must_pass_a_schema_that_is_added_later() {
    let project =
        Project::new("start = 'a'\nstate = { log = 'append', n = 'sum' }\nnodes.a.run = 'nodes.js#a'", LOGGERS);
    project.run(json!({ "log": [1] })).done();
    let old = project.checkpoint_after("a");
    project.edit("graph.toml", "'append'", "{ reducer = 'append', schema.items.type = 'string' }");
    project.edit("graph.toml", "'sum'", "{ reducer = 'sum', schema.minimum = 1 }");
    project.run("{}").refused("graph", &["does not fit", "`log`", "at /0"]);

    project.update(json!({ "log": { "__overwrite__": ["mended"] } })).done();
    assert_eq!(project.run("{}").done()["log"], json!(["mended", "a"]));
    project.fork(&old).refused("graph", &["`log`"]);
}
