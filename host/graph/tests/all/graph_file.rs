//! Reading graph files, and what is said about bad ones. `INSTA_UPDATE=always` rewrites the snapshots.

use std::time::Duration;

use miette::{GraphicalReportHandler, GraphicalTheme};
use osier_graph::{GraphError, Source};

use crate::support::{load, load_files, try_load};

/// A graph that uses most of what a file can say.
pub const FULL: &str = r#"name = "avis é"
start = [{ when = "size(state.log) > 0", to = ["a", "b"] }, { to = "a" }]
input = ["log"]
max_steps = 20
budget = { tasks = 9, model_calls = 2 }

[state]
log = { reducer = "append", scope = "run", default = [1], schema = { items = { type = "integer" } } }
chat = "messages"

[nodes.a]
run = "n.js#first"
route = [{ when = """
  state.log.exists(x, x > 1)""", to = "b", each = "state.log" }, { to = "end" }]
retry = { attempts = 3, backoff = "1s" }
on_error = "b"
cache = { ttl = "1h" }

[nodes.b]
run = "n.wasm"
reads = ["log"]
writes = "chat"
goto = ["a"]
pause = "before"
config = { z = 1, a = [0.5, true] }
allow = { models = ["default"], http = [{ url = "https://api.example.com", headers = { K = "${KEY}" } }] }
limits = { memory = "64MiB", cpu = "2s" }

[models.default]
url = "${MODEL_URL:-https://models.example.com}"
model = "small"
"#;

fn rendered(error: &GraphError) -> String {
    let handler = GraphicalReportHandler::new_themed(GraphicalTheme::none()).with_context_lines(1).with_width(120);
    let mut text = String::new();
    handler.render_report(&mut text, error).unwrap();
    text
}

/// What is said about [`FULL`] with each edit, a pair of old and new text, made in turn.
#[track_caller]
fn errors(edits: &[(&str, &str)]) -> String {
    let error = |&(old, new): &(&str, &str)| rendered(&try_load(&FULL.replacen(old, new, 1)).expect_err(new));
    Vec::from_iter(edits.iter().map(error)).join("\n")
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for text in [FULL.to_owned(), format!("\u{feff}{FULL}"), format!("\u{feff}{}", FULL.replace('\n', "\r\n"))] {
        let graph = load(&text);
        let (a, b) = (&graph.nodes["a"], &graph.nodes["b"]);
        assert_eq!((&*graph.name, graph.max_steps, graph.budget.tasks), ("avis é", 20, Some(9)));
        assert_eq!((a.retry.attempts, a.on_error), (3, graph.node_id("b")));
        assert_eq!((b.limits.memory, b.limits.cpu), (64 << 20, Duration::from_secs(2)));
        assert_eq!(b.config.text(), r#"{"z":1,"a":[0.5,true]}"#);
        assert!(a.is_trusted() && !b.is_trusted());
        let error = try_load(&text.replace("on_error = \"b\"", "on_error = \"c\"")).unwrap_err();
        assert_eq!(error.to_string(), "graph.toml:16: unknown node `c`");
        assert!(!format!("{error:?}").contains("${KEY}"), "{error:?}");
    }
}

#[test]
fn paths_are_relative_to_the_file_that_names_them() {
    let parent = "start = 'a'\nnodes.a.run = 'sub é'";
    let child = "start = 'a'\nnodes.a.run = 'my nodes.py#f'";
    let files = [("top/graph.toml", parent), ("top/sub é/graph.toml", child), ("top/sub é/my nodes.py", "")];
    let graph = load_files(&files).unwrap();
    let osier_graph::Body::Subgraph(child) = &graph.nodes["a"].body else { panic!("`a` is not a subgraph") };
    assert_eq!(child.nodes["a"].function().unwrap().source, Source::Python(files[2].0.into()));
}

#[test]
fn unknown_names() {
    let said = errors(&[
        ("max_steps", "max_step"),
        ("on_error", "onerror"),
        ("scope", "scoep"),
        ("\"append\"", "\"apend\""),
        ("\"messages\"", "\"add\""),
        ("\"before\"", "\"befor\""),
        ("[\"a\", \"b\"]", "[\"a\", \"bb\"]"),
        ("\"end\"", "\"END\""),
        ("reads = [\"log\"]", "reads = [\"logs\"]"),
        ("[\"default\"]", "[\"defualt\"]"),
        ("n.js#first", "missing.js#first"),
    ]);
    insta::assert_snapshot!(said);
}

#[test]
fn bad_routes() {
    let said = errors(&[
        (", { to = \"a\" }", ""),
        ("{ to = \"a\" }", "{ to = \"a\" }, { to = \"b\" }"),
        ("{ to = \"a\" }", "\"a\""),
        ("{ to = \"end\" }", "{ to = \"end\", each = \"[1]\" }"),
        ("on_error = \"b\"", "next = \"b\""),
        ("size(state.log) > 0", "size(state.log) >"),
        ("size(state.log) > 0", "size(state.lgo) > 0"),
        ("size(state.log) > 0", "size(log) > 0"),
        ("size(state.log) > 0", "size(state) > 0"),
    ]);
    insta::assert_snapshot!(said);
}

#[test]
fn bad_values() {
    let said = errors(&[
        ("[state]", "[state"),
        ("max_steps = 20", "max_steps = 0"),
        ("reducer = \"append\", ", ""),
        ("default = [1]", "default = [\"one\"]"),
        ("\"integer\"", "\"whole\""),
        ("run = \"n.js#first\"\n", ""),
        ("reads = [\"log\"]\n", ""),
        ("goto = [\"a\"]", "goto = true"),
        ("0.5", "nan"),
        ("\"64MiB\"", "\"lots\""),
        ("\"2s\"", "2"),
        ("https://api.example.com", "*.example.com"),
        ("${KEY}", "${KEY"),
        ("chat =", "__chat ="),
    ]);
    insta::assert_snapshot!(said);
}

#[test]
fn bad_subgraphs() {
    let parent = "start = 'a'\nstate.k = 'append'\nnodes.a.run = 'child.toml'";
    let child = |text| rendered(&load_files(&[("graph.toml", parent), ("child.toml", text)]).unwrap_err());
    let children = [
        "start = 'b'\nstate.k = 'replace'\nnodes.b.run = 'n.js'",
        "start = 'c'\nnodes.b.run = 'n.js'",
        "start = 'b'\nnodes.b.run = 'graph.toml'",
    ];
    insta::assert_snapshot!(children.map(child).join("\n"));
}
