//! `explain`: who wrote a key, and what each write did.

use crate::support::*;

#[test]
fn shows_which_node_replaced_a_value_and_what_was_dropped() {
    let project = Project::new(
        "start = 'retrieve'\nstate.documents = 'replace'\nnodes = { retrieve = { next = 'rerank' }, rerank = {} }",
        r#"export const retrieve = () => ({ documents: ["returns", "warranty", "shipping"] });
           export const rerank = () => ({ documents: ["shipping"] });"#,
    );
    project.run("{}").done();
    let writes = project.explain("documents");
    assert_eq!(pluck(&writes, "node"), json!(["retrieve", "rerank"]));
    let rerank = &writes[1];
    assert_eq!(rerank["reducer"], "replace");
    assert_eq!(rerank["replaced"], json!([{ "old": ["returns", "warranty", "shipping"], "new": ["shipping"] }]));
    assert_eq!(rerank["dropped"], json!(["returns", "warranty"]));
    let step = &project.history()[2];
    assert_eq!(rerank["checkpoint"], step["checkpoint"]);
    assert_eq!(text(&rerank["plugin"]), text(&step["writes"][0]["plugin"]));

    let for_people = project.osier(&["explain", ".", "--thread", "t", "documents"]);
    for_people.exits(0).mentions(&["retrieve", "rerank", "dropped", "warranty"]);
    project.exec("explain", &["documnets"]).refused("input", &["documents"]);
}

#[test]
fn tells_messages_apart_by_id_and_role() {
    let project = Project::new(
        "start = 'reply'\nstate.messages = 'messages'\nnodes.reply = {}",
        "export const reply = () => ({ messages: { role: 'assistant', content: 'Booked', id: 'r-1' } });",
    );
    let ask = |day| json!({ "role": "user", "content": day, "id": "q-17" });
    project.run(json!({ "messages": ask("Wednesday") })).done();
    project.update(json!({ "messages": [ask("Friday"), { "type": "remove", "id": "r-1" }] })).done();

    let writes = project.explain("messages");
    assert_eq!(pluck(&writes, "node"), json!(["__input__", "reply", "__update__"]));
    assert_eq!(writes[0]["added"], json!([ask("Wednesday")]));
    assert_eq!(writes[2]["replaced"], json!([{ "old": ask("Wednesday"), "new": ask("Friday") }]));
    assert_eq!(pluck(&writes[2]["dropped"], "id"), json!(["r-1"]));
    project.osier(&["explain", ".", "--thread", "t", "messages"]).exits(0).mentions(&[
        "q-17",
        "user",
        "r-1",
        "assistant",
    ]);
}

#[test]
fn shows_what_a_union_ignored_and_what_a_new_run_reset() {
    let graph = "start = 'a'\nstate.log = { reducer = 'union', scope = 'run' }\nnodes.a = {}";
    let project = Project::new(graph, LOGGERS);
    project.run(json!({ "log": ["a", "x"] })).done();
    project.run("{}").done();
    let writes = project.explain("log");
    assert_eq!(pluck(&writes, "added"), json!([["a", "x"], [], [], ["a"]]));
    assert_eq!(pluck(&writes, "dropped"), json!([[], [], ["a", "x"], []]));
}
