//! What happens again, and what does not, when a task runs a second time.

use std::collections::HashSet;

use crate::support::*;

const GRANT: &str = r#"allow.http = ["${SERVER}"]"#;

/// One node, `act`, with `body` as its code and `settings` in its table.
fn acting(server: &Server, settings: &str, body: &str) -> Project {
    Project::new(
        &format!("start = 'act'\nstate = {{ log = 'append', day = 'replace' }}\n[nodes.act]\n{settings}"),
        &format!("import {{ get, post }} from './server.js';\nexport async function act(state, ctx) {{ {body} }}"),
    )
    .with_server(server)
}

fn idempotency_keys(server: &Server, path: &str) -> HashSet<String> {
    server.requests_to(path).iter().map(|request| request.header("idempotency-key").unwrap().to_owned()).collect()
}

#[test]
fn a_resumed_task_replays_all_of_its_journal() {
    let server = Server::counting();
    let body = r#"const seen = [await get(ctx, "/price"), await post(ctx, "/pay"), await post(ctx, "/pay")];
                  await ctx.sleep(5);
                  seen.push(Date.now(), Math.random(), crypto.randomUUID());
                  ctx.interrupt(seen);
                  return { log: [seen, await post(ctx, "/pay")] };"#;
    let project = acting(&server, GRANT, body);
    let seen = project.run("{}").paused()[0]["value"].take();
    assert_eq!(items(&seen)[..3], ["1", "1", "2"]);
    assert_eq!(project.answer(true).done()["log"], json!([seen, "3"]));
    assert_eq!((server.count("/price"), server.count("/pay")), (1, 3));
    assert_eq!(idempotency_keys(&server, "/pay").len(), 3);
}

#[test]
fn a_body_with_a_random_id_and_the_time_replays_and_is_new_on_each_fresh_run() {
    let server = Server::counting();
    let body = r#"await post(ctx, "/order", { id: crypto.randomUUID(), lot: Math.random(), time: Date.now() });
                  if (state.day) ctx.interrupt("keep it?");"#;
    let project = acting(&server, GRANT, body);
    project.run(json!({ "day": "Monday" })).paused();
    project.answer(true).done();
    for run in 1..100 {
        project.on(run % 10).run("{}").done();
    }
    let orders = server.requests();
    assert_eq!(orders.len(), 100);
    for field in ["id", "lot"] {
        assert_eq!(orders.iter().map(|order| order.json()[field].to_string()).collect::<HashSet<_>>().len(), 100);
    }
    assert_eq!(idempotency_keys(&server, "/order").len(), 100);
}

#[test]
fn a_rust_node_replays_too() {
    let server = Server::counting();
    let graph = format!(
        "start = 'book'\nstate = {{ url = 'replace', log = 'append' }}\nnodes.book = {{ run = {}, {GRANT} }}",
        rust_node("book")
    );
    let project = Project::new(&graph, "").with_server(&server);
    project.run(json!({ "url": server.url() })).paused();
    let state = project.answer(true).done();
    assert_eq!(server.count("/"), 1);
    assert_eq!(state["log"], json!([server.requests()[0].json(), true]));
}

#[test]
fn an_edit_during_the_pause_asks_again_and_books_the_new_day_once() {
    let server = Server::counting();
    let project = Project::new(
        &format!(
            "start = ['book', 'note']\nstate.messages = 'messages'\nnodes = {{ book = {{ {GRANT} }}, note = {{ {GRANT} }} }}"
        ),
        r#"import { get, post } from "./server.js";
           export async function book(state, ctx) {
             const day = state.messages[0].content;
             if (ctx.interrupt(day)) await post(ctx, "/book", day);
           }
           export const note = async (_, ctx) => ({ messages: { role: "system", content: await get(ctx, "/note") } });"#,
    )
    .with_server(&server);
    let ask = |day| json!({ "messages": { "role": "user", "content": day, "id": "q-17" } });
    assert_eq!(project.run(ask("Wednesday")).paused()[0]["value"], "Wednesday");
    project.update(ask("Friday")).paused();
    assert_eq!(project.answer(true).paused()[0]["value"], "Friday", "the answer was for Wednesday");
    assert_eq!(server.count("/book"), 0);

    assert_eq!(pluck(&project.answer(true).done()["messages"], "content"), json!(["Friday", "1"]));
    let calls: Vec<_> = server.requests().into_iter().map(|request| request.path + &request.body).collect();
    assert_eq!(calls, ["/note", "/bookFriday"]);
}

#[test]
fn an_edit_that_leaves_the_question_alone_keeps_the_journal() {
    let server = Server::counting();
    let project = acting(&server, GRANT, "await post(ctx, '/pay'); return { log: [ctx.interrupt('ok?'), state.day] };");
    project.run(json!({ "day": "Wednesday" })).paused();
    project.update(json!({ "day": "Friday" })).paused();
    assert_eq!(project.answer(true).done()["log"], json!([true, "Friday"]));
    assert_eq!(server.count("/pay"), 1);
}

#[test]
fn a_failed_task_keeps_its_answers_seed_and_posts_and_repeats_its_gets() {
    let server = Server::counting();
    let body = r#"const answer = ctx.interrupt("ok?");
                  const log = [answer, await get(ctx, "/price"), await post(ctx, "/pay", crypto.randomUUID())];
                  throw new Error("a bug");"#;
    let project = acting(&server, GRANT, body);
    project.run("{}").paused();
    project.answer(7).failed("node", &["a bug"]);
    project.edit("nodes.js", r#"throw new Error("a bug");"#, "return { log };");
    assert_eq!(project.resume().done()["log"], json!([7, "2", "1"]));
    assert_eq!(server.count("/pay"), 1);
}

#[test]
fn a_retry_repeats_only_the_posts_that_were_turned_away() {
    let server = Server::new(|request| match (request.path.as_str(), request.nth) {
        ("/busy", 1) => Reply::status(429, ""),
        ("/busy", 2) => Reply::status(503, ""),
        ("/broken", _) => Reply::status(500, "broken"),
        _ => Reply::ok("fine"),
    });
    let body = r#"const log = [await post(ctx, "/pay"), await post(ctx, "/broken"), await post(ctx, "/busy")];
                  if (!log[2]) throw new Error("turned away");
                  return { log };"#;
    let project = acting(&server, &format!("{GRANT}\nretry = {{ attempts = 3, backoff = '1ms' }}"), body);
    assert_eq!(project.run("{}").done()["log"], json!(["fine", "broken", "fine"]));
    assert_eq!(["/pay", "/broken", "/busy"].map(|path| server.count(path)), [1, 1, 3]);
}

fn hangs_up_once() -> Server {
    Server::new(|request| if request.nth == 1 { Reply::hang_up() } else { Reply::ok("paid") })
}

const PAY: &str = "return { log: [await post(ctx, '/pay', 'ten')] };";

fn undecided() -> (Server, Project) {
    let server = hangs_up_once();
    let project = acting(&server, GRANT, PAY);
    let interrupts = project.run("{}").paused();
    assert_mentions(&interrupts[0]["value"].to_string(), &["POST", "/pay", "retry"]);
    assert_eq!(project.resume().paused(), interrupts);
    assert_eq!(server.count("/pay"), 1);
    (server, project)
}

#[test]
fn an_unknown_outcome_is_sent_again_on_retry_with_the_same_key() {
    let (server, project) = undecided();
    project.answer(true).refused("input", &["retry", "fail", "response"]);
    assert_eq!(project.answer(json!("retry")).done()["log"], json!(["paid"]));
    assert_eq!((server.count("/pay"), idempotency_keys(&server, "/pay").len()), (2, 1));
}

#[test]
fn an_unknown_outcome_can_be_given_its_response() {
    let (server, project) = undecided();
    let state = project.answer(json!({ "response": { "status": 200, "body": "by hand" } })).done();
    assert_eq!((&state["log"], server.count("/pay")), (&json!(["by hand"]), 1));
}

#[test]
fn an_unknown_outcome_can_be_failed() {
    let (server, project) = undecided();
    project.answer(json!("fail")).failed("node", &[]);
    assert_eq!(server.count("/pay"), 1);
}

#[test]
fn an_idempotent_grant_retries_by_itself() {
    let server = hangs_up_once();
    let project = acting(&server, r#"allow.http = [{ url = "${SERVER}", idempotent = true }]"#, PAY);
    assert_eq!(project.run("{}").done()["log"], json!(["paid"]));
    assert_eq!((server.count("/pay"), idempotency_keys(&server, "/pay").len()), (2, 1));
}

#[test]
fn a_post_under_a_safe_grant_is_replayed_after_a_pause_and_repeated_after_a_failure() {
    let server = Server::counting();
    let body = "const reply = await post(ctx, '/ask', state.day); ctx.interrupt('ok?');
        if (reply === '2') throw new Error('a poor reply'); return { log: [reply] };";
    let project = acting(&server, r#"allow.http = [{ url = "${SERVER}", safe = true }]"#, body);
    project.run(json!({ "day": "Wednesday" })).paused();
    project.resume().paused();
    assert_eq!(server.count("/ask"), 1);
    project.update(json!({ "day": "Friday" })).ok();
    project.answer(true).failed("node", &["a poor reply"]);
    assert_eq!(project.resume().done()["log"], json!(["3"]));
}

#[test]
fn a_kill_while_a_post_is_out_asks_for_a_decision() {
    let (server, gate) = Server::gated();
    let project = acting(&server, GRANT, "return { log: [await get(ctx, '/price'), await post(ctx, '/gate')] };");
    let run = project.start("run", &[]);
    server.wait_for("/gate", 1);
    run.kill();
    gate.open();
    assert_eq!(project.inspect()["error"]["kind"], "cancelled");
    assert_mentions(&project.resume().paused().to_string(), &["/gate"]);
    assert_eq!(project.answer(json!("retry")).done()["log"], json!(["1", "2"]));
}

#[test]
fn a_post_that_differs_from_the_recorded_one_waits_for_a_decision() {
    let server = Server::counting();
    let project = acting(&server, GRANT, "await post(ctx, '/book', state.day); ctx.interrupt('ok?');");
    project.run(json!({ "day": "Wednesday" })).paused();
    project.update(json!({ "day": "Friday" })).paused();
    assert_mentions(&project.answer(true).paused().to_string(), &["/book", "retry"]);
    assert_eq!(server.count("/book"), 1);
    project.answer(json!("retry")).done();
    assert_eq!(server.requests().iter().map(|request| &request.body).collect::<Vec<_>>(), ["Wednesday", "Friday"]);
}

#[test]
fn a_forks_effects_run_anew() {
    let server = Server::counting();
    let project = acting(&server, GRANT, "return { log: [await post(ctx, '/pay'), ctx.interrupt('ok?')] };");
    project.run("{}").paused();
    project.answer(1).done();
    project.fork(&project.checkpoint_after("__input__")).paused();
    assert_eq!(project.answer(2).done()["log"], json!(["2", 2]));
    assert_eq!(idempotency_keys(&server, "/pay").len(), 2);
}

#[test]
fn a_chat_replays_after_a_pause_and_repeats_after_a_failure() {
    let server = Server::new(|request| {
        let chunk = json!({ "choices": [{ "index": 0, "delta": { "role": "assistant", "content": request.nth.to_string() }, "finish_reason": "stop" }] });
        Reply::ok(format!("data: {chunk}\n\ndata: [DONE]\n\n")).header("content-type", "text/event-stream")
    });
    let settings = "allow.models = ['default']\n[models.default]\nurl = '${SERVER}'\nmodel = 'small'";
    let body = r#"const { content } = await ctx.chat({ messages: [{ role: "user", content: "Hello" }] });
                  ctx.interrupt("ok?");
                  if (content === "1") throw new Error("a poor reply");
                  return { log: [content] };"#;
    let project = acting(&server, settings, body);
    project.run("{}").paused();
    project.answer(true).failed("node", &["a poor reply"]);
    assert_eq!(server.requests().len(), 1);
    assert_eq!(project.resume().done()["log"], json!(["2"]));
}

#[test]
fn a_failed_tasks_memory_write_is_not_repeated() {
    let body = r#"ctx.memory.put("notes", "owner", state.day);
                  if (state.day === "first" && !state.log.length) throw new Error("not yet");"#;
    let project = acting(&Server::counting(), "allow.memory = ['notes']", body);
    project.run(json!({ "day": "first" })).failed("node", &["not yet"]);
    project.on("other").run(json!({ "day": "second" })).done();
    project.update(json!({ "log": ["go"] }));
    project.resume().done();
    project.write("nodes.js", "export const act = (_, ctx) => ({ day: ctx.memory.get('notes', 'owner') });");
    assert_eq!(project.on("reader").run("{}").done()["day"], "second");
}
