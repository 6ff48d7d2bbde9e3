//! Custom reducers, and graphs whose reducers change under a stored thread.

use std::fs;

use crate::support::*;

fn top_two() -> Project {
    Project::new(
        r#"start = ["a", "b"]
           state.best = "reducers.js#top"
           nodes = { a = {}, b = {} }"#,
        "export const a = () => ({ best: 5 }), b = () => ({ best: 9 });",
    )
    .with(
        "reducers.js",
        r#"export function top(current = [], write) {
             if (typeof write !== "number") throw new Error("scores are numbers");
             return [...current, write].sort((x, y) => y - x).slice(0, 2);
           }"#,
    )
}

#[test]
fn a_custom_reducer_folds_inputs_parallel_writes_and_updates() {
    let project = top_two();
    assert_eq!(project.run(json!({ "best": 7 })).done()["best"], json!([9, 7]));
    assert_eq!(project.update(json!({ "best": 8 })).done()["best"], json!([9, 8]));
    assert_eq!(project.update(json!({ "best": { "__overwrite__": [] } })).done()["best"], json!([]));
}

#[test]
fn history_opens_without_the_reducers_plugin() {
    let project = top_two();
    project.run(json!({ "best": 7 })).done();
    fs::remove_file(project.path("reducers.js")).unwrap();
    fs::remove_file(project.path("nodes.js")).unwrap();
    assert_eq!(project.state()["best"], json!([9, 7]));
    assert_eq!(project.state_at(&project.history()[0]["checkpoint"])["best"], json!([7]));
    assert_eq!(project.explain("best")[2]["dropped"], json!([5]));
}

#[test]
fn finished_siblings_custom_writes_are_explained_while_their_step_is_paused() {
    let project = top_two();
    project.write_graph(
        "graph.toml",
        r#"start = ["a", "b", "c"]
           state.best = "reducers.js#top"
           nodes = { a = {}, b = {}, c = {} }"#,
    );
    project.edit("nodes.js", ";", ", c = (_, ctx) => { ctx.interrupt('Go on?'); };");
    project.run(json!({ "best": 7 })).paused();
    assert_eq!(project.state()["best"], json!([9, 7]));
    let open = project.explain("best");
    assert_eq!(pluck(&open, "node"), json!(["__input__", "a", "b"]));
    assert_eq!(pluck(&open, "dropped"), json!([[], [], [5]]));
    assert_eq!(open[2]["checkpoint"], json!(null));

    project.answer(true).done();
    assert_eq!(pluck(&project.explain("best"), "added"), pluck(&open, "added"));
}

#[test]
fn a_sliding_window_stores_what_enters_it() {
    let stored = |width: usize| {
        let project = Project::new(
            r#"start = "a"
               state = { n = "sum", window = "nodes.js#slide" }
               nodes.a.route = [{ when = "state.n < 200", to = "a" }, { to = "end" }]"#,
            &format!(
                "export const a = (state) => ({{ n: 1, window: `item ${{state.n}} `.repeat(20) }});
                 export const slide = (items = [], item) => [...items, item].slice(-{width});"
            ),
        );
        project.run("{}").done();
        let window = project.state()["window"].take();
        assert_eq!((items(&window).len(), text(&window[0])), (width, &*format!("item {} ", 200 - width).repeat(20)));
        project.stored_bytes().len()
    };
    let (narrow, wide) = (stored(2), stored(100));
    assert!(wide < 2 * narrow, "{wide} bytes with 100 items in the window, and {narrow} with 2");
}

#[test]
fn a_reducer_that_throws_fails_the_writer_and_leaves_the_thread_usable() {
    let project = top_two();
    project.edit("nodes.js", "9", "'nine'");
    assert_eq!(project.run("{}").failed("delta", &["best", "scores are numbers"])["node"], "b");
    project.edit("nodes.js", "'nine'", "9");
    assert_eq!(project.resume().done()["best"], json!([9, 5]));
}

#[test]
fn a_reducer_can_be_written_in_rust() {
    let graph = format!("start = 'a'\nstate.word = {}\nnodes.a = {{}}", rust_node("longest"));
    let project = Project::new(&graph, "export const a = () => ({ word: 'four' });");
    assert_eq!(project.run(json!({ "word": "to" })).done()["word"], "four");
    assert_eq!(project.run(json!({ "word": "longer" })).done()["word"], "longer");
}

fn logging(state: &str) -> String {
    format!("start = 'a'\nstate = {{ {state} }}\nnodes.a = {{}}")
}

#[test]
fn stored_history_keeps_its_meaning_when_a_reducer_changes() {
    let project = Project::new(&logging("log = 'replace'"), LOGGERS);
    project.run(json!({ "log": ["gone"] })).done();
    let old = project.inspect()["checkpoint"].take();

    project.write_graph("graph.toml", &logging("log = 'append'"));
    assert_eq!(project.state()["log"], json!(["a"]));
    assert_eq!(project.run(json!({ "log": ["kept"] })).done()["log"], json!(["a", "kept", "a"]));
    assert_eq!(project.state()["log"], json!(["a", "kept", "a"]));
    assert_eq!(project.state_at(&old)["log"], json!(["a"]));
}

#[test]
fn state_that_does_not_fit_the_new_graph_is_named() {
    let project = Project::new(&logging("log = 'append', title = 'replace'"), LOGGERS);
    project.run(json!({ "title": "Willows" })).done();
    project.write_graph("graph.toml", &logging("log = 'append', title = 'sum'"));
    project.run("{}").refused("graph", &["title"]);

    let renamed = "log = 'append', heading = { reducer = 'replace', renamed_from = 'title' }";
    project.write_graph("graph.toml", &logging(renamed));
    assert_eq!(project.run("{}").done(), json!({ "log": ["a", "a"], "heading": "Willows" }));
}

#[test]
fn a_reducer_draws_other_numbers_for_each_write_and_the_same_for_the_same_one() {
    let nodes = "export const a = () => ({ ids: 1 }), draw = (ids = []) => [...ids, crypto.randomUUID()];";
    let project = Project::new("start = 'a'\nstate.ids = 'nodes.js#draw'\nnodes.a = {}", nodes);
    let ids = project.run(json!({ "ids": 1 })).done()["ids"].take();
    assert_ne!(ids[0], ids[1]);
    assert_eq!(project.on("other").run(json!({ "ids": 1 })).done()["ids"], ids);
}
