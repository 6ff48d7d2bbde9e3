//! Prebuilt components and untrusted scripts, which are trusted with nothing.

mod cases;
mod fetch;
mod files;
mod grants;
mod limits;
mod loading;
mod misbehaving;
mod neighbours;
mod programs;
mod script_builds;
mod script_tasks;
mod scripts;
mod terminal;
mod wasi;

use std::fs;
use std::sync::LazyLock;

use osier::{Options, Runtime};

use crate::support::{Project, repository};

/// The keys that the Rust fixture uses.
const STATE: &str = r#"state = { text = "replace", delta = "replace", hidden = "append", found = "append", count = "sum", messages = "messages" }"#;

/// The Rust fixture, as `osier build` writes it.
static STRANGER: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let run = toml::Value::from(format!("{}#count", repository("tests/fixtures/misbehaving").display()));
    let project = Project::empty().with("graph.toml", format!("start = 'a'\nnodes.a.run = {run}"));
    project.osier(&["build", "."]).exits(0);
    let mut files = fs::read_dir(project.path("dist")).unwrap().map(|entry| entry.unwrap().path());
    fs::read(files.find(|file| file.extension() == Some("wasm".as_ref())).unwrap()).unwrap()
});

/// A graph whose one node, `a`, is a function of the Rust fixture, with these further `settings`.
fn stranger(function: &str, settings: &str) -> Project {
    let node = format!(
        "run = 'node.wasm#{function}'
         reads = ['text', 'delta']
         writes = ['text', 'found', 'count', 'messages']
         {settings}"
    );
    Project::empty()
        .with("node.wasm", &*STRANGER)
        .with("graph.toml", format!("start = 'a'\n{STATE}\n[nodes.a]\n{node}"))
}

/// A component whose core module has these `fields`, and whose `run` has this `body`.
fn component(fields: &str, body: &str) -> Vec<u8> {
    let template = include_str!("../../../host/sandbox/tests/all/node.wat");
    wat::parse_str(template.replace(";; FIELDS", fields).replacen(";; BODY", body, 1)).unwrap()
}

/// A graph whose one node, `a`, is `wasm`, with these further `settings`.
fn prebuilt(wasm: &[u8], settings: &str) -> Project {
    let graph = format!("start = 'a'\n[nodes.a]\nrun = 'node.wasm'\nreads = []\nwrites = []\n{settings}");
    Project::empty().with("node.wasm", wasm).with("graph.toml", graph)
}

/// The project's graph, in this process.
fn open(project: &Project) -> Runtime {
    let compiler = Some(env!("CARGO_BIN_EXE_osier").into());
    Runtime::open_with(project.root(), Options { compiler, ..project.options() }).unwrap()
}
