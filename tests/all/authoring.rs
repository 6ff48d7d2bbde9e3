//! `osier new`, `osier call` and `osier build`.

use crate::conformance::RUST;
use crate::support::{Project, Server, json};

/// `source` is the file with the project's nodes.
fn a_new_project_runs_at_once(language: &str, source: &str) {
    let project = Project::empty();
    project.osier(&["new", "my graph", "--lang", language]).exits(0).mentions(&["osier run 'my graph'"]);
    let run = || project.osier(&["run", "my graph", "--json", "--input", r#"{"name": "Ada"}"#]).done();
    assert_eq!(run(), json!({ "name": "Ada", "greeting": "Hello, Ada!", "words": 2 }));

    project.edit(&format!("my graph/{source}"), "world", "stranger");
    let delta = project.osier(&["call", "my graph", "greet", "--json"]).ok();
    assert_eq!(delta, json!({ "greeting": "Hello, stranger!" }));
    project.osier(&["new", "my graph", "--lang", language]).exits(2).mentions(&["not empty"]);
}

#[test]
fn new_javascript() {
    a_new_project_runs_at_once("js", "nodes.js");
}

#[test]
fn new_typescript() {
    a_new_project_runs_at_once("ts", "nodes.ts");
}

#[test]
fn new_python() {
    a_new_project_runs_at_once("python", "nodes.py");
}

#[test]
fn new_rust() {
    a_new_project_runs_at_once("rust", "nodes/src/lib.rs");
}

#[test]
fn call_runs_one_node_with_its_grants_and_checks_and_stores_nothing() {
    let server = Server::counting();
    let project = Project::new(
        r#"start = "look"
           state = { n = "sum", out = "replace" }
           nodes.look = { allow.http = ["${SERVER}"], config.tone = "warm", next = ["stray", "ask"] }
           nodes.stray.writes = ["n"]
           nodes.ask = {}"#,
        "import { get } from './server.js';
         export async function look(state, ctx) {
           console.log('looking');
           return { n: 1, out: [state.n, ctx.input, ctx.config.tone, ctx.context.user, await get(ctx, '/')] };
         }
         export const stray = () => ({ out: 1 });
         export const ask = (_, ctx) => ctx.interrupt('sure?');",
    )
    .with_server(&server);
    let call = |args: &[&str]| project.osier(&[&["call", ".", "--json"], args].concat());

    let looked = call(&["look", "--state", r#"{"n": 41}"#, "--input", "-1", "--context", r#"{"user": "ada"}"#]);
    assert_eq!(looked.mentions(&["looking"]).ok(), json!({ "n": 1, "out": [41, -1, "warm", "ada", "1"] }));
    call(&["stray"]).failed("delta", &["`out`", "writes"]);
    call(&["ask"]).failed("node", &["sure?"]);
    call(&["loko"]).refused("input", &["`look`"]);
    call(&["look", "--state", r#"{"otu": 1}"#]).refused("input", &["`otu`"]);
    assert!(!project.store_path().exists());
}

#[test]
fn a_built_graph_runs_with_no_source_cache_or_toolchain() {
    let graph = format!(
        r#"start = "greet"
           state = {{ given = "replace", out = {}, log = "append" }}
           nodes.greet = {{ run = "nodes.ts#greet", next = "inner" }}
           nodes.inner = {{ run = "inner/graph.toml", next = "copy" }}
           nodes.copy.run = {}"#,
        RUST.function("longest"),
        RUST.function("copy")
    );
    let inner = r#"start = "shout"
                   state = { given = "replace", log = "append", loudest = "nodes.py#louder" }
                   nodes.shout.run = "nodes.py#shout""#;
    let greet = "import { hello } from './words';
                 export const greet = (_: unknown, ctx: any) =>
                   ({ given: hello + ctx.context.user, out: 'short', log: { __overwrite__: ['greeted'] } });";
    let shout = "import marks
def shout(state, ctx): return {'given': state['given'].upper() + marks.BANG, 'log': ['shouted'], 'loudest': 1}
def louder(current, write): return max(current or 0, write)";
    let source = Project::empty().with("graph.toml", graph).with("inner/graph.toml", inner);
    let source = source.with("nodes.ts", greet).with("words.ts", "export const hello = 'hello, ';");
    let source = source.with("inner/nodes.py", shout).with("inner/marks.py", "BANG = '!'");

    let cache = tempfile::tempdir().unwrap();
    let shipped = Project::empty().with_env("PATH", "").with_env("OSIER_CACHE_DIR", cache.path().to_str().unwrap());
    source.osier(&["build", ".", "--out", shipped.root().to_str().unwrap()]).exits(0);
    source.osier(&["build", ".", "--out", "."]).exits(2).mentions(&["not made by `osier build`"]);
    drop(source);

    let state = shipped.exec("run", &["--input", r#"{"log": ["old"]}"#, "--context", r#"{"user": "ada"}"#]).done();
    assert_eq!(state, json!({ "given": "HELLO, ADA!", "out": "HELLO, ADA!", "log": ["greeted", "shouted"] }));
}

#[test]
fn a_missing_toolchain_is_named() {
    for (language, words) in [("ts", "Node.js"), ("python", "Python 3"), ("rust", "rustup")] {
        let cache = tempfile::tempdir().unwrap();
        let project = Project::empty().with_env("PATH", "").with_env("OSIER_CACHE_DIR", cache.path().to_str().unwrap());
        project.osier(&["new", ".", "--lang", language]).exits(0);
        project.run("{}").refused("graph", &["PATH", words]);
    }
}
