//! Reducers, and what parallel writes fold to.

use crate::support::*;

/// One key, whose writes come from the input alone.
fn keyed(declaration: &str) -> Project {
    Project::new(&format!("start = 'idle'\nstate.k = {declaration}\nnodes.idle = {{}}"), "export function idle() {}")
}

#[track_caller]
fn check(declaration: &str, writes: Value, expected: Value) {
    let project = keyed(declaration);
    let live = items(&writes).iter().map(|write| project.run(json!({ "k": write })).done()).collect::<Vec<_>>();
    assert_eq!(live.last().unwrap()["k"], expected, "{declaration}");
    assert_eq!(project.state()["k"], expected, "{declaration}, from the store");
}

#[test]
fn each_reducer_folds_as_documented() {
    check("'replace'", json!([1, { "a": 2 }]), json!({ "a": 2 }));
    check("'append'", json!([[1, 2], [2, [3]]]), json!([1, 2, 2, [3]]));
    check("'union'", json!([[1, 2, 1], [2, 3]]), json!([1, 2, 3]));
    check("'merge'", json!([{ "a": { "x": 1 }, "b": 1 }, { "a": { "y": 2 } }]), json!({ "a": { "y": 2 }, "b": 1 }));
    check("'sum'", json!([2, -0.5]), json!(1.5));
    check("'min'", json!([2, 1, 3]), json!(1));
    check("'max'", json!([-2, -1, -3]), json!(-1));
}

#[test]
fn keys_start_empty_unset_or_at_their_default() {
    let project = Project::new(
        r#"start = "look"
           state = { r = "replace", a = "append", m = "merge", s = "sum", lo = "min", seen = "replace",
                     d = { reducer = "sum", default = 10 } }
           nodes.look = {}"#,
        "export const look = ({ r, a, m, s, lo, d }) => ({ seen: [r ?? 'unset', a, m, s, lo ?? 'unset', d], d: 1 });",
    );
    let seen = json!(["unset", [], {}, 0, "unset", 10]);
    assert_eq!(project.run("{}").done(), json!({ "a": [], "m": {}, "s": 0, "seen": seen, "d": 11 }));
}

#[test]
fn an_overwrite_bypasses_the_reducer_and_wins_its_step() {
    check("'sum'", json!([5, { "__overwrite__": 1 }, 1]), json!(2));
    let project = Project::new(
        "start = ['a', 'b', 'c']\nstate.log = 'append'\nnodes = { a = {}, b = {}, c = {} }",
        r#"export const a = () => ({ log: ["a"] }), c = () => ({ log: ["c"] });
           export const b = () => ({ log: { __overwrite__: ["b"] } });"#,
    );
    assert_eq!(project.run(json!({ "log": ["old"] })).done()["log"], json!(["b"]));
}

#[test]
fn a_known_message_id_replaces_in_place() {
    let message = |id, content| json!({ "role": "user", "content": content, "id": id });
    let project = keyed("'messages'");
    project.run(json!({ "k": [message("q-17", "Wednesday"), message("q-18", "Thanks")] })).done();
    project.update(json!({ "k": message("q-17", "Friday") })).done();
    assert_eq!(project.state()["k"], json!([message("q-17", "Friday"), message("q-18", "Thanks")]));

    let removed = project.update(json!({ "k": { "type": "remove", "id": "q-17" } })).done();
    assert_eq!(pluck(&removed["k"], "id"), json!(["q-18"]));
    let cleared = json!([{ "type": "remove", "id": "__remove_all__" }, message("new", "Hello")]);
    assert_eq!(pluck(&project.update(json!({ "k": cleared })).done()["k"], "id"), json!(["new"]));
}

#[test]
fn two_turns_that_both_say_yes_are_two_messages() {
    let project = keyed("'messages'");
    project.run(json!({ "k": { "role": "user", "content": "yes" } })).done();
    let live = project.run(json!({ "k": { "type": "human", "content": "yes" } })).done();
    assert_eq!(pluck(&live["k"], "content"), json!(["yes", "yes"]));
    assert_ne!(text(&live["k"][0]["id"]), text(&live["k"][1]["id"]));
    assert_eq!(project.state(), live, "the ids are stored");
}

#[test]
fn parallel_writers_of_different_keys_both_land_and_see_the_start_of_the_step() {
    let project = Project::new(
        "start = ['b', 'c']\nstate = { intent = 'replace', product = 'replace' }\nnodes = { b = {}, c = {} }",
        r#"export const b = () => ({ intent: "refund" });
           export async function c(state, ctx) { await ctx.sleep(30); return { product: `kettle, ${state.intent}` }; }"#,
    );
    let state = project.run(json!({ "intent": "unknown" })).done();
    assert_eq!(state, json!({ "intent": "refund", "product": "kettle, unknown" }));
}

#[test]
fn a_conflict_names_the_key_and_both_writers_and_leaves_the_thread_usable() {
    let project = Project::new(
        "start = ['bravo', 'charlie']\nstate = { count = 'replace', quiet = 'replace' }\nnodes = { bravo = {}, charlie = {} }",
        "export const bravo = () => ({ count: 1 }), charlie = (state) => (state.quiet ? {} : { count: 2 });",
    );
    project.run(json!({ "count": 0 })).failed("conflict", &["count", "bravo", "charlie"]);
    assert_eq!(project.state(), json!({ "count": 0 }));
    assert_eq!(project.run(json!({ "quiet": true })).done()["count"], 1);
}

#[test]
fn parallel_appends_fold_by_name_whatever_the_finishing_order() {
    let names = ["B", "Z", "a", "a10", "a2", "b", "z", "é"];
    let node = |name: &&str| format!("nodes.'{name}' = {{ run = 'nodes.js#add', config.name = '{name}' }}\n");
    let project = Project::new(
        &format!("start = {names:?}\nstate.log = 'append'\n{}", names.iter().rev().map(node).collect::<String>()),
        "export async function add(_, ctx) { await ctx.sleep(Math.random() * 40); return { log: [ctx.config.name] }; }",
    );
    for project in (0..5).map(|thread| project.on(thread)) {
        assert_eq!(project.run("{}").done()["log"], json!(names));
        assert_eq!(project.state()["log"], json!(names));
    }
}

#[test]
fn a_run_scoped_key_starts_afresh_with_each_input_but_not_on_resume() {
    let project = Project::new(
        r#"start = "a"
           state = { log = { reducer = "append", scope = "run", default = ["-"] }, turns = "sum" }
           nodes = { a = { next = "b" }, b = { pause = "before" } }"#,
        LOGGERS,
    );
    for turn in 1..=2 {
        project.run(json!({ "turns": 1, "log": [turn] })).paused();
        assert_eq!(project.resume().done(), json!({ "log": ["-", turn, "a", "b"], "turns": turn }));
    }
}

#[test]
fn input_and_output_narrow_what_goes_in_and_comes_out() {
    let project = Project::new(
        r#"start = "a"
           input = ["question"]
           output = ["answer"]
           state = { question = "replace", scratch = "replace", answer = "replace" }
           nodes.a = {}"#,
        "export const a = (state) => ({ scratch: 1, answer: `${state.question}!` });",
    );
    project.run(json!({ "answer": "mine" })).refused("input", &["answer"]);
    assert_eq!(project.run(json!({ "question": "hi" })).done(), json!({ "answer": "hi!" }));
}

#[test]
fn tail_count_config_and_context_reach_the_node() {
    let project = Project::new(
        "start = 'a'\nstate = { log = 'append', seen = 'replace' }\nnodes.a = { config.tone = 'warm', pause = 'before' }",
        r#"export const a = (_, ctx) =>
             ({ seen: [ctx.tail("log", 2), ctx.tail("log", 9).length, ctx.count("log"), ctx.config, ctx.context] });"#,
    );
    project.exec("run", &["--input", r#"{"log": [1, 2, 3]}"#, "--context", r#"{"user": "u7"}"#]).paused();
    assert_eq!(project.resume().done()["seen"], json!([[2, 3], 3, 3, { "tone": "warm" }, { "user": "u7" }]));
}

#[test]
fn threads_share_nothing_and_neither_do_tasks() {
    let project = Project::new(
        r#"start = "a"
           state.log = "append"
           nodes = { a = { next = "b" }, b = { run = "nodes.js#a" } }"#,
        "let calls = 0; export const a = () => ({ log: [++calls] });",
    );
    for thread in ["one", "o'; DROP TABLE threads; -- 线程"] {
        assert_eq!(project.on(thread).run("{}").done()["log"], json!([1, 1]));
    }
}
