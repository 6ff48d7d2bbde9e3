//! What only the library offers: graphs from text or a builder, and engines that several graphs share.

use osier::{Engine, FailureKind, GraphBuilder, GraphSource, NodeBuilder, Resume, Run, Runtime, Status};

use crate::support::*;

const NODES: &str = r#"
    export const add = (_, ctx) => ({ n: ctx.config.by });
    export const ask = (_, ctx) => ({ n: ctx.interrupt("how many?") });"#;

fn project() -> Project {
    Project::empty().with("nodes.js", NODES)
}

fn counter(project: &Project, name: &str, by: i64) -> GraphBuilder {
    let add = NodeBuilder::new("nodes.js#add").set("config.by", by).route("state.n < 6", ["add"]).otherwise(["ask"]);
    GraphBuilder::new(name)
        .folder(project.root())
        .key("n", "sum")
        .start(["add"])
        .node("add", add)
        .node("ask", NodeBuilder::new("nodes.js#ask"))
}

async fn paused_at(runtime: &Runtime, thread: &str) -> Value {
    let state = runtime.run(Run::new(json!({})).thread(thread)).await.unwrap();
    assert_eq!(state.status, Status::Paused);
    json!(state.state)["n"].take()
}

#[track_caller]
fn refusal(graph: impl Into<GraphSource>) -> String {
    let failure = Runtime::open(graph).err().expect("the graph is refused").failure();
    assert_eq!(failure.kind, FailureKind::Graph);
    failure.message
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thread_of_a_built_graph_goes_on_from_its_text_and_from_a_file() {
    let project = project();
    let built = Runtime::open_with(counter(&project, "counter", 2), project.options()).unwrap();
    assert_eq!(paused_at(&built, "from text").await, 6);
    assert_eq!(paused_at(&built, "t").await, 6);

    let text = built.graph().text.clone();
    let from_text = Runtime::open_with(GraphSource::text(text.clone(), project.root()), project.options()).unwrap();
    let done = from_text.resume(Resume::new("from text").answer(json!(1))).await.unwrap();
    assert_eq!(json!(done.state), json!({ "n": 7 }));
    project.write("graph.toml", &*text);
    assert_eq!(project.answer(3).done(), json!({ "n": 9 }));
}

#[test]
fn text_and_builders_are_checked_as_a_file_is() {
    let project = project();
    let graph = || counter(&project, "counter", 1);
    let misspelt = NodeBuilder::new("nodes.js#add").next(["aks"]);
    assert_mentions(&refusal(graph().node("more", misspelt)), &["unknown node `aks`", "did you mean `ask`"]);
    assert_mentions(&refusal(graph().set("max_step", 3)), &["unknown key `max_step`"]);
    assert_mentions(&refusal(graph().key("n", "max")), &["`state.n` is set twice"]);
    let null = NodeBuilder::new("nodes.js#add").set("config", json!({ "by": null }));
    assert_mentions(&refusal(graph().node("more", null)), &["node `more`", "`config`", "cannot hold"]);
    assert_mentions(&refusal(GraphSource::text("start = 'a'\nnodes.b.run = 'x.js'", ".")), &["graph:1", "`a`"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn graphs_on_one_engine_share_its_store_and_keep_their_threads_apart() {
    let project = project();
    let engine = Engine::new(project.options());
    let twos = engine.open(counter(&project, "twos", 2)).unwrap();
    let fives = engine.open(counter(&project, "fives", 5)).unwrap();
    assert_eq!(paused_at(&twos, "t").await, 6);
    assert_eq!(paused_at(&fives, "t").await, 10);
    assert_eq!(project.database.count("threads"), 2);

    let twin = engine.open(counter(&project, "twos", 3)).err().unwrap().failure();
    assert_mentions(&twin.message, &["both have the name `twos`"]);
    drop(twos);
    assert_eq!(engine.open(counter(&project, "twos", 3)).unwrap().state("t").unwrap().status, Status::Paused);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_handle_runs_the_reloaded_graph() {
    let project = project();
    let runtime = Runtime::open_with(counter(&project, "counter", 2), project.options()).unwrap();
    runtime.reload_from(counter(&project, "counter", 7)).await.unwrap();
    assert_eq!(paused_at(&runtime, "t").await, 7);
    assert!(runtime.reload_from(counter(&project, "renamed", 7)).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revocation_by_another_engine_holds_from_the_next_run_and_for_a_call() {
    let project = project();
    let open = || Runtime::open_with(counter(&project, "counter", 2), project.options()).unwrap();
    let running = open();
    paused_at(&running, "before").await;
    let other = open();
    other.revoke(other.versions("add").await.unwrap()[0].digest).await.unwrap();

    let failed = running.run(Run::new(json!({}))).await.unwrap().error.unwrap();
    assert_eq!(failed.kind, FailureKind::Denied);
    let refused = open().call(osier::Call::new("add", json!({}))).await.unwrap_err().failure();
    assert_mentions(&refused.message, &["revoked"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mistyped_thread_name_is_answered_without_loading_any_other_thread() {
    let project = project();
    let runtime = Runtime::open_with(counter(&project, "counter", 2), project.options()).unwrap();
    paused_at(&runtime, "invoice-17").await;
    // Loading this thread would now fail on its checksum.
    project.database.execute("UPDATE threads SET crc = 0");
    assert_mentions(&runtime.state("invoice-71").unwrap_err().to_string(), &["did you mean `invoice-17`?"]);
}
