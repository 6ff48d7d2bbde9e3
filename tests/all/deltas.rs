//! The checks that a delta must pass before anything is stored, and JSON's exact passage through the host.

use crate::support::*;

const GRAPH: &str = r#"
    start = "classify"
    nodes.classify = { writes = ["sentiment", "documents", "messages", "ticks", "any"] }
    [state]
    sentiment = { reducer = "replace", schema = { enum = ["positive", "negative"] } }
    documents = "append"
    messages = "messages"
    ticks = { reducer = "append", allow_repeats = true }
    any = "replace"
    verdict = "replace""#;

/// `body` begins on line 2.
fn node(body: &str) -> String {
    format!("export function classify(state, ctx) {{\n{body}\n}}")
}

fn input() -> Value {
    let messages = ["one", "two", "three"].map(|content| json!({ "role": "user", "content": content, "id": content }));
    json!({ "documents": [1, 2, 3], "messages": messages, "ticks": [0] })
}

#[track_caller]
fn fails(body: &str, kind: &str, words: &[&str]) -> Project {
    let project = Project::new(GRAPH, &node(body));
    assert_eq!(project.run(input()).failed(kind, words)["node"], "classify");
    assert_eq!(project.state(), input(), "nothing is stored");
    project
}

#[track_caller]
fn passes(body: &str) -> Value {
    Project::new(GRAPH, &node(body)).run(input()).done()
}

#[test]
fn changing_state_fails_at_that_line() {
    fails("state.sentiment = 'negative';\nreturn state;", "node", &["delta", "nodes.js:2"]);
    fails("\nstate.documents.push(4);\nreturn state;", "node", &["delta", "nodes.js:3"]);
    fails("state.messages[0].content = 'edited';", "node", &["delta", "nodes.js:2"]);
    fails("return state;", "node", &["delta"]);
}

#[test]
fn a_misspelt_key_gets_a_suggestion() {
    fails("return { sentimnet: 'negative' };", "delta", &["sentimnet", "sentiment"]);
    fails("return { any: state.documnets };", "node", &["documnets", "documents"]);
}

#[test]
fn a_delta_is_stored_whole_or_not_at_all() {
    fails("return { documents: [4], verdict: 1 };", "delta", &["verdict", "writes"]);
    fails("return { documents: [4], sentiment: 'meh' };", "delta", &["sentiment", "meh"]);
    fails("return [{ documents: [4] }];", "delta", &["object"]);
}

#[test]
fn a_null_append_fails_and_resumes_once_the_node_is_fixed() {
    let project = fails("return { documents: null };", "delta", &["documents", "list"]);
    assert_eq!(project.inspect()["error"]["kind"], "delta");
    assert_eq!(pluck(&project.history(), "step"), json!([0]));
    project.edit("nodes.js", "null", "[4]");
    assert_eq!(project.resume().done()["documents"], json!([1, 2, 3, 4]));
}

#[test]
fn resent_history_is_never_stored_twice() {
    let state = passes("return { messages: [...state.messages, { role: 'assistant', content: 'four' }] };");
    assert_eq!(pluck(&state["messages"], "content"), json!(["one", "two", "three", "four"]));
    fails("return { documents: [...state.documents, 4] };", "delta", &["documents", "allow_repeats"]);
    fails("return { documents: [...ctx.tail('documents', 2), 4] };", "delta", &["documents", "allow_repeats"]);
    let without_ids = "return { messages: state.messages.map(({ role, content }) => ({ role, content })) };";
    fails(without_ids, "delta", &["messages", "allow_repeats"]);
}

#[test]
fn honest_repeats_are_let_through() {
    assert_eq!(passes("return { ticks: [...state.ticks, 1] };")["ticks"], json!([0, 0, 1]));
    assert_eq!(passes("return { documents: [1, 2, 3] };")["documents"], json!([1, 2, 3, 1, 2, 3]));
}

#[test]
fn a_node_reads_only_its_reads() {
    let project = Project::new(
        "start = 'a'\nstate = { open = 'replace', hidden = 'replace' }\nnodes.a.reads = ['open']",
        "export const a = (state) => ({ open: state.hidden });",
    );
    project.run(json!({ "open": 1, "hidden": 2 })).exits(1).mentions(&["hidden", "reads"]);
    assert_eq!(project.state()["open"], 1);
}

#[test]
fn what_json_cannot_hold_gets_a_clear_error() {
    fails("return { any: NaN };", "node", &["NaN"]);
    fails(r"return { any: '\ud800' };", "node", &["surrogate"]);
    let project = Project::new(GRAPH, &node(""));
    project.run(r#"{"any": "\ud800"}"#).refused("input", &["surrogate"]);
    project.run(r#"{"any": NaN}"#).refused("input", &["JSON"]);
    project.run(format!(r#"{{"any": {}{}}}"#, "[".repeat(200), "]".repeat(200))).refused("input", &["100"]);
}

#[test]
fn json_survives_rust_js_and_a_restart_exactly() {
    const EXACT: &str = r#"{"z":9007199254740993,"big":1267650600228229401496703205376,"nul":"a\u0000b","text":"🌿 柳树","a":[0.1,-7]}"#;
    let project = Project::new(
        &format!(
            r#"start = "rust"
               state = {{ given = "replace", copied = "replace", last = "replace", kind = "replace" }}
               nodes.rust = {{ run = {}, next = "js" }}
               nodes.js = {{ pause = "before" }}"#,
            rust_node("copy")
        ),
        "export const js = (state) => ({ last: state.copied, kind: typeof state.copied.z });",
    );
    project.run(format!(r#"{{"given": {EXACT}}}"#)).paused();
    assert_eq!(project.resume().exits(0).exact(&["state", "kind"]), r#""bigint""#);
    let stored = project.exec("state", &[]);
    for key in ["given", "copied", "last"] {
        assert_eq!(stored.exact(&["state", key]), EXACT, "{key}");
    }
}
