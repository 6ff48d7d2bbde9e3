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

#[test]
fn pruning_shrinks_the_file_and_paused_threads_and_forks_still_resume() {
    let server = Server::counting();
    let project = chatting().with_server(&server);
    project.run(json!({ "limit": 1000 })).paused();
    let abandoned = project.answer(json!("first")).ok()["checkpoint"].take();
    project.fork(&project.history()[990]["checkpoint"]).paused();
    let (before, size) = ((project.inspect(), project.state_at(&abandoned)), project.stored_bytes().len());

    project.osier(&["prune", ".", "--keep", "10"]).exits(0);
    assert!(project.stored_bytes().len() < size / 4, "{size} became {}", project.stored_bytes().len());
    assert_eq!((project.inspect(), project.state_at(&abandoned)), before);
    assert_eq!(items(&project.history()).len(), 10);

    assert_eq!(project.answer(json!("second")).done()["log"], json!(["2", "second"]));
    project.fork(&project.history()[0]["checkpoint"]).paused();
    assert_eq!((&project.state()["turns"], server.count("/send")), (&json!(1000), 3));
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
    project.on("kept").run(json!({ "limit": 1 })).paused();
    project.run(json!({ "limit": 1000 })).paused();
    let size = project.stored_bytes().len();

    project.exec("delete", &[]).exits(0);
    let left = project.stored_bytes();
    assert!(left.len() < size / 4, "{size} became {}", left.len());
    assert_eq!(pluck(&project.osier(&["threads", ".", "--json"]).ok(), "thread"), json!(["kept"]));
    project.exec("delete", &[]).refused("input", &[]);

    assert_eq!(project.on("kept").answer(true).done()["log"], json!(["1", true]));
    project.run(json!({ "limit": 1 })).paused();
    assert_eq!(project.answer(true).done()["log"], json!(["3", true]));
}
