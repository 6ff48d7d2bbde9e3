//! History, edits and forks.

use crate::support::*;

fn chain() -> Project {
    Project::new(
        r#"start = "a"
           state = { log = "append", skip = "replace" }
           nodes.a.route = [{ when = "has(state.skip)", to = "c" }, { to = "b" }]
           nodes.b = { pause = "before", next = "c" }
           nodes.c = {}"#,
        LOGGERS,
    )
}

#[test]
fn history_lists_each_delta_and_counts_steps_across_runs() {
    let project = chain();
    project.run(json!({ "skip": true })).done();
    project.run(json!({ "log": ["again"] })).done();
    let history = project.history();
    assert_eq!(pluck(&history, "step"), json!([0, 1, 2, 3, 4, 5]));
    assert_eq!(pluck(&history, "next"), json!([["a"], ["c"], [], ["a"], ["c"], []]));
    assert_eq!(history[0]["parent"], json!(null));
    assert_eq!(items(&pluck(&history, "parent"))[1..], items(&pluck(&history, "checkpoint"))[..5]);
    assert_eq!(pluck(&history[3]["writes"], "delta"), json!([{ "log": ["again"] }]));
    assert_eq!(pluck(&history[4]["writes"], "delta"), json!([{ "log": ["a"] }]));
    assert_eq!(project.state_at(&history[3]["checkpoint"])["log"], json!(["a", "c", "again"]));
}

#[test]
fn an_update_goes_through_the_reducers_and_keeps_what_runs_next() {
    let project = chain();
    project.run("{}").paused();
    assert_eq!(project.update(json!({ "log": ["edit"], "skip": true })).ok()["next"], json!(["b"]));
    assert_eq!(project.resume().done()["log"], json!(["a", "edit", "b", "c"]));
}

#[test]
fn an_update_as_a_node_follows_that_nodes_edges() {
    let project = chain();
    project.run("{}").paused();
    let update = project.exec("update", &["--as-node", "a", "--delta", r#"{"skip": true}"#]);
    assert_eq!(update.ok()["next"], json!(["c"]));
    assert_eq!(project.resume().done()["log"], json!(["a", "c"]));
}

#[test]
fn a_bad_update_or_checkpoint_changes_nothing() {
    let project = chain();
    project.run("{}").paused();
    let foreign = project.on("other").run("{}").ok()["checkpoint"].take();
    let before = (project.inspect(), project.history());
    project.update(json!({ "lgo": [] })).refused("input", &["lgo", "log"]);
    project.update(json!({ "log": 1 })).refused("input", &["log", "list"]);
    project.exec("update", &["--as-node", "z", "--delta", "{}"]).refused("input", &["z"]);
    project.fork(&json!("nonesuch")).refused("input", &["nonesuch"]);
    project.fork(&foreign).refused("input", &[text(&foreign)]);
    assert_eq!((project.inspect(), project.history()), before);
}

#[test]
fn branches_keep_their_own_writes() {
    let project = Project::new("start = 'idle'\nstate.log = 'append'\nnodes.idle = {}", "export function idle() {}");
    let one = project.run(json!({ "log": [1] })).ok()["checkpoint"].take();
    let two = project.update(json!({ "log": [2] })).ok()["checkpoint"].take();
    project.exec("update", &["--checkpoint", text(&one), "--delta", r#"{"log": [3]}"#]).done();

    assert_eq!(project.state_at(&two)["log"], json!([1, 2]));
    assert_eq!(project.state()["log"], json!([1, 3]));
    assert!(!items(&pluck(&project.history(), "checkpoint")).contains(&two));
    assert!(items(&pluck(&project.exec("history", &["--all"]).ok(), "checkpoint")).contains(&two));
    assert_eq!(project.run(json!({ "log": [4] })).done()["log"], json!([1, 3, 4]));
}

#[test]
fn a_fork_runs_on_from_its_checkpoint_with_todays_code() {
    let project = chain();
    let first = project.run(json!({ "skip": true })).ok()["checkpoint"].take();
    project.edit("nodes.js", r#"logs("c")"#, r#"logs("new c")"#);
    assert_eq!(project.fork(&project.checkpoint_after("a")).done()["log"], json!(["a", "new c"]));
    assert_eq!(pluck(&project.history(), "cause"), json!(["input", "step", "fork", "step"]));
    assert_eq!(project.state_at(&first)["log"], json!(["a", "c"]));
}

#[test]
fn a_fork_can_answer_its_question_differently() {
    let nodes = "export const ask = (_, ctx) => ({ log: [ctx.interrupt('which?')] });";
    let project = Project::new("start = 'ask'\nstate.log = 'append'\nnodes.ask = {}", nodes);
    let asked_at = project.run("{}").json()["checkpoint"].clone();
    assert_eq!(project.answer(1).done()["log"], json!([1]));
    assert_eq!(project.exec("resume", &["--checkpoint", text(&asked_at), "--answer", "2"]).done()["log"], json!([2]));

    project.edit("nodes.js", "which?", "how many?");
    let asked = project.exec("resume", &["--checkpoint", text(&asked_at), "--answer", "3"]).paused();
    assert_eq!(pluck(&asked, "value"), json!(["how many?"]));
}
