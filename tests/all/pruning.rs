//! `prune` and `delete` return the space, and keep all that resuming needs.

use crate::support::*;

fn chatting() -> Project {
    Project::new(
        r#"start = "turn"
           state = { turns = "sum", limit = "replace", draft = "replace", log = "append" }
           nodes.turn.route = [{ when = "state.turns < state.limit", to = "turn" }, { to = "send" }]
           nodes.send.allow.http = ["${SERVER}"]"#,
        r#"import { post } from "./server.js";
           export const turn = (state) => ({ turns: 1, draft: `draft ${state.turns} `.repeat(50) });
           export const send = async (_, ctx) => ({ log: [await post(ctx, "/send"), ctx.interrupt("ok?")] });"#,
    )
}

/// Pauses the thread `kept`, and returns a measure of what the store has gained since. A paused task's code is
/// stored too, and must stay.
fn growth_beside_a_paused_thread(project: &Project) -> impl Fn() -> usize {
    project.on("kept").run(json!({ "limit": 1 })).paused();
    let fixed = project.stored_bytes().len();
    move || project.stored_bytes().len().saturating_sub(fixed)
}

#[test]
fn pruning_shrinks_the_file_and_paused_threads_and_forks_still_resume() {
    let server = Server::counting();
    let project = chatting().with_server(&server);
    let growth = growth_beside_a_paused_thread(&project);
    project.run(json!({ "limit": 1000 })).paused();
    let abandoned = project.answer(json!("first")).ok()["checkpoint"].take();
    project.fork(&project.history()[990]["checkpoint"]).paused();
    let (before, size) = ((project.inspect(), project.state_at(&abandoned)), growth());

    project.osier(&["prune", ".", "--keep", "10"]).exits(0);
    assert!(growth() < size / 10, "{size} became {}", growth());
    assert_eq!((project.inspect(), project.state_at(&abandoned)), before);
    assert_eq!(items(&project.history()).len(), 10);

    assert_eq!(project.answer(json!("second")).done()["log"], json!(["3", "second"]));
    project.fork(&project.history()[0]["checkpoint"]).paused();
    assert_eq!((&project.state()["turns"], server.count("/send")), (&json!(1000), 4));
}

#[test]
fn a_pruned_checkpoint_is_refused_and_so_is_keeping_none() {
    let server = Server::counting();
    let project = chatting().with_server(&server);
    project.run(json!({ "limit": 5 })).paused();
    let first = project.checkpoint_after("turn");
    project.osier(&["prune", ".", "--keep", "0"]).exits(2);
    project.osier(&["prune", ".", "--keep", "1"]).exits(0);
    project.fork(&first).refused("input", &[text(&first)]);
    assert_eq!(project.answer(true).done()["turns"], 5);
}

#[test]
fn deleting_a_thread_frees_its_space_and_its_name_and_spares_the_others() {
    let server = Server::counting();
    let project = chatting().with_server(&server);
    let growth = growth_beside_a_paused_thread(&project);
    project.run(json!({ "limit": 1000 })).paused();
    let size = growth();

    project.exec("delete", &[]).exits(0);
    assert!(growth() < size / 10, "{size} became {}", growth());
    assert_eq!(pluck(&project.osier(&["threads", ".", "--json"]).ok(), "thread"), json!(["kept"]));
    project.exec("delete", &[]).refused("input", &[]);

    assert_eq!(project.on("kept").answer(true).done()["log"], json!(["1", true]));
    project.run(json!({ "limit": 1 })).paused();
    assert_eq!(project.answer(true).done()["log"], json!(["3", true]));
}

#[test]
fn a_deleted_threads_text_is_gone_from_the_file() {
    let server = Server::counting();
    let project = chatting().with_server(&server);
    project.on("kept").run(json!({ "limit": 1, "log": ["a public remark"] })).exits(0);
    project.run(json!({ "limit": 1000, "log": ["a private remark"] })).exits(0);
    project.exec("delete", &[]).exits(0);
    let stored = String::from_utf8_lossy(&project.stored_bytes()).into_owned();
    assert!(stored.contains("a public remark") && !stored.contains("a private remark"));
}

#[test]
fn stored_code_goes_once_no_task_needs_it() {
    let server = Server::counting();
    let project = chatting().with_server(&server);
    project.run(json!({ "limit": 1 })).paused();
    project.answer(true).done();
    project.osier(&["prune", ".", "--keep", "1"]).exits(0);
    let pruned = project.stored_bytes().len();
    project.run("{}").paused();
    project.exec("delete", &[]).exits(0);
    let deleted = project.stored_bytes().len();
    assert!(pruned.max(deleted) < 300_000, "{pruned} bytes after pruning, {deleted} after deleting");
}
