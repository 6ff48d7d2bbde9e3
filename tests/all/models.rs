//! `ctx.chat`, against a scripted endpoint.

use std::time::{Duration, Instant};

use crate::support::model::{KEY, MODELS, PATH, begins, calls, says, scripted, sent};
use crate::support::{Gate, Project, Reply, Server, Value, items, json, pluck, rust_node};

const ASK: &str = r#"
    const ask = (ctx, content = "hello", more = {}) => ctx.chat({ messages: [{ role: "user", content }], ...more });"#;
const ONCE: &str = "export const a = async (_, ctx) => ({ log: [(await ask(ctx)).content] });";

/// A graph whose node `a` may call `model`.
fn project(model: &Server, nodes: &str) -> Project {
    let graph = r#"
        start = "a"
        state = { log = "append" }
        [nodes.a]
        run = "nodes.js#a"
        allow.models = ["default"]"#;
    Project::new(&format!("{graph}{MODELS}"), &format!("{ASK}{nodes}")).with_model(model)
}

fn usage(project: &Project) -> Vec<Value> {
    let history = project.history();
    items(&history).iter().flat_map(|entry| items(&entry["writes"])).filter_map(|it| it.get("usage")).cloned().collect()
}

#[test]
fn tokens_stream_and_the_host_adds_the_key_in_each_language() {
    for run in [r#""nodes.js#a""#.to_owned(), r#""nodes.py#a""#.to_owned(), rust_node("greet")] {
        let model = scripted([says("Grüß dich, 世界")]);
        let python =
            "def a(state, ctx):\n  return {'log': [ctx.chat([{'role': 'user', 'content': 'hello'}])['content']]}";
        let project = project(&model, ONCE).with("nodes.py", python);
        project.edit("graph.toml", r#""nodes.js#a""#, &run);
        let run = project.stream("{}").finish();
        assert_eq!(run.done()["log"], json!(["Grüß dich, 世界"]));
        assert_eq!(pluck(&run.events("token"), "data"), json!(["Grüß ", "dich, ", "世界"]));

        let [request] = &model.requests_to(PATH)[..] else { panic!("the model was not asked exactly once") };
        assert_eq!(request.header("authorization"), Some(&*format!("Bearer {KEY}")));
        assert_eq!(request.json()["model"], "scripted");
        assert_eq!(sent(request), json!([{"role": "user", "content": "hello"}]));
    }
}

#[test]
fn interleaved_fragments_become_whole_tool_calls() {
    let (find, order) = (r#"{"q": "crème \"brûlée\" 🍮"}"#, r#"{"id": 9007199254740993}"#);
    let model = scripted([calls(&[("find", find), ("time", ""), ("order", order)])]);
    let nodes = r#"export const a = async (_, ctx) =>
        ({ log: (await ask(ctx, "hello", { tools: [{ name: "find" }] })).tool_calls });"#;
    let log = project(&model, nodes).run("{}").done()["log"].take();
    assert_eq!(pluck(&log, "id"), json!(["call-0", "call-1", "call-2"]));
    assert_eq!(pluck(&pluck(&log, "function"), "name"), json!(["find", "time", "order"]));
    assert_eq!(pluck(&pluck(&log, "function"), "arguments"), json!([find, "{}", order]));
    assert_eq!(model.requests()[0].json()["tools"], json!([{"type": "function", "function": {"name": "find"}}]));
}

#[test]
fn a_429_is_tried_again_no_sooner_than_it_says() {
    let first = std::sync::OnceLock::new();
    let model = Server::new(move |_| {
        let is_early = first.get_or_init(Instant::now).elapsed() < Duration::from_secs(1);
        if is_early { Reply::status(429, "slow down").header("retry-after", "1") } else { says("hi") }
    });
    assert_eq!(project(&model, ONCE).run("{}").done()["log"], json!(["hi"]));
    assert_eq!(model.count(PATH), 2);
}

#[test]
fn a_wait_of_an_hour_fails_the_task_and_a_resume_asks_again() {
    let model = scripted([Reply::status(429, "out of credit").header("retry-after", "3600"), says("hi")]);
    let project = project(&model, ONCE);
    project.run("{}").failed("node", &["429", "out of credit"]);
    assert_eq!(project.resume().done()["log"], json!(["hi"]));
}

#[test]
fn a_500_is_tried_again_but_not_for_ever() {
    let model = scripted([Reply::status(500, ""), Reply::status(502, "<html>"), says("hi")]);
    assert_eq!(project(&model, ONCE).run("{}").done()["log"], json!(["hi"]));

    let model = Server::new(|_| Reply::status(500, r#"{"error": "no GPU"}"#).header("retry-after", "0"));
    project(&model, ONCE).run("{}").failed("node", &["model `default`", "500", "no GPU"]);
    assert_eq!(model.count(PATH), 5);
}

#[test]
fn a_stream_that_ends_or_breaks_early_is_never_a_short_answer() {
    let gate = Gate::default();
    let model = scripted([begins("It is "), begins("It is ").breaks_at(&gate), says("It is 42")]);
    let project = project(&model, ONCE);
    project.run("{}").failed("node", &["cut off"]);

    let mut run = project.start("resume", &["--stream"]);
    run.event("token", "a");
    gate.open();
    run.finish().failed("node", &["cut off"]);
    assert_eq!(project.state()["log"], json!([]));
    assert_eq!(project.resume().done()["log"], json!(["It is 42"]));
}

#[test]
fn after_a_cancel_the_tokens_shown_can_be_read_as_partial() {
    let model = scripted([begins("Once upon ").breaks_at(&Gate::default()), says("The end")]);
    let project = project(&model, ONCE);
    let mut run = project.stream("{}");
    while run.event("token", "a")["data"] != "upon " {}
    run.ctrl_c();
    let cancelled = run.finish();
    cancelled.failed("cancelled", &[]);
    for result in [cancelled.json(), project.inspect()] {
        assert_eq!(result["partial"], json!([{"node": "a", "path": [], "text": "Once upon "}]));
        assert_eq!(result["state"]["log"], json!([]));
    }
    assert_eq!(project.resume().done()["log"], json!(["The end"]));
    assert_eq!(project.inspect().get("partial"), None);
}

#[test]
fn across_a_pause_and_a_crash_each_completion_is_asked_for_and_counted_once() {
    let model = scripted([says("one"), says("two"), says("three")]);
    let (server, gate) = Server::gated();
    let nodes = r#"
        import { get } from "./server.js";
        export async function a(_, ctx) {
          const replies = [await ask(ctx)];
          ctx.interrupt("go on?");
          replies.push(await ask(ctx));
          await get(ctx, "/gate");
          replies.push(await ask(ctx));
          return { log: replies.map((reply) => reply.content) };
        }"#;
    let project = project(&model, nodes).with_server(&server);
    project.edit("graph.toml", "allow.models", "allow.http = [\"${SERVER}\"]\nallow.models");
    project.run("{}").paused();
    let run = project.start("resume", &["--answer", "true"]);
    server.wait_for("/gate", 1);
    run.kill();
    gate.open();

    let resumed = project.exec("resume", &["--stream"]);
    assert_eq!(resumed.done()["log"], json!(["one", "two", "three"]));
    assert_eq!(pluck(&resumed.events("token"), "data"), json!(["three"]));
    assert_eq!(model.count(PATH), 3);
    assert_eq!(usage(&project), [json!({"input_tokens": 9, "output_tokens": 15})]);
}

#[test]
fn stored_messages_are_a_read_like_any_other() {
    let model = scripted([says("Wednesday it is"), says("Friday it is")]);
    let nodes = r#"export async function a(_, ctx) {
        const reply = await ctx.chat({ messages: [{ role: "system", content: "Agree" }, { stored: "log", last: 1 }] });
        ctx.interrupt(reply.content);
    }"#;
    let project = project(&model, nodes);
    let said = |content| json!({"log": [{"type": "human", "content": content}]});
    project.run(said("Wednesday")).paused();
    project.resume().paused();
    project.update(said("Friday")).ok();
    assert_eq!(project.resume().paused()[0]["value"], "Friday it is");
    let expected = json!([{"role": "system", "content": "Agree"}, {"role": "user", "content": "Friday"}]);
    assert_eq!(sent(&model.requests()[1]), expected);

    project.on(1).run(json!({"log": [7]})).failed("node", &["`log` does not hold messages"]);
    project.edit("nodes.js", r#"role: "system", content: "Agree""#, r#"stored: "log""#);
    project.on(2).run(said("Monday")).failed("node", &["only one"]);
    project.edit("graph.toml", "allow.models", "reads = []\nallow.models");
    project.on(3).run(said("Monday")).failed("denied", &["`log`", "`reads`"]);
    assert_eq!(model.count(PATH), 2);
}

#[test]
fn an_eager_task_waits_for_the_stored_messages_that_it_sends() {
    let (model, (server, gate)) = (scripted([says("hi")]), Server::gated());
    let nodes = r#"
        import { get } from "./server.js";
        export const fast = () => ({});
        export const slow = async (_, ctx) => ({ log: [{ role: "user", content: await get(ctx, "/gate") }] });
        export async function a(_, ctx) {
          ctx.emit("begun");
          await ctx.chat({ messages: [{ stored: "log" }] });
        }"#;
    let project = project(&model, nodes).with_server(&server);
    let branches = r#"schedule = "eager"
        start = ["fast", "slow"]
        nodes.fast = { run = "nodes.js#fast", writes = [], next = "a" }
        nodes.slow = { run = "nodes.js#slow", allow.http = ["${SERVER}"] }"#;
    project.edit("graph.toml", r#"start = "a""#, branches);
    let mut run = project.stream("{}");
    run.event("custom", "a");
    gate.open();
    run.finish().done();
    assert_eq!(sent(&model.requests()[0]), json!([{"role": "user", "content": "1"}]));
}

#[test]
fn history_shows_each_tasks_usage() {
    let model = Server::new(|_| says("hi"));
    let project = project(&model, ONCE);
    project.run("{}").done();
    project.run("{}").done();
    assert_eq!(usage(&project), vec![json!({"input_tokens": 3, "output_tokens": 5}); 2]);
    project.osier(&["history", ".", "--thread", "t"]).exits(0).mentions(&["tokens"]);
}

#[test]
fn the_budget_holds_across_a_pause_and_cannot_be_caught() {
    let model = Server::new(|_| says("hi"));
    let nodes = r#"export async function a(_, ctx) {
        await ask(ctx, "one");
        ctx.interrupt("go on?");
        for (const content of ["two", "three"]) await ask(ctx, content).catch(() => {});
    }"#;
    let project = project(&model, nodes);
    project.edit("graph.toml", "start =", "budget.model_calls = 2\nstart =");
    project.run("{}").paused();
    project.answer(true).failed("limit", &["budget.model_calls", "2"]);
    assert_eq!(model.count(PATH), 2);
    project.run("{}").paused();
    assert_eq!(model.count(PATH), 3);
}

#[test]
fn a_schema_is_sent_and_a_reply_that_is_not_json_is_an_error() {
    let model = scripted([says("Sure! Here it is"), says(r#"{"stars": 4}"#)]);
    let nodes = r#"export const a = async (_, ctx) =>
        ({ log: [JSON.parse((await ask(ctx, "rate it", { schema: { type: "object" } })).content)] });"#;
    let project = project(&model, nodes);
    project.run("{}").failed("node", &["was asked for JSON", "Sure!"]);
    assert_eq!(project.resume().done()["log"], json!([{"stars": 4}]));
    let format = json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": {"type": "object"}}});
    assert_eq!(model.requests()[0].json()["response_format"], format);
}

#[test]
fn each_bad_setting_is_named_and_nothing_is_sent() {
    let model = scripted([]);
    let with = |name, value: &str| project(&model, ONCE).with_env(name, value).run("{}");
    with("MODEL_KEY", "").failed("node", &["models.default.key", "`MODEL_KEY` is not set"]);
    with("MODEL_KEY", "two\nlines").failed("node", &["models.default.key", "a header cannot carry"]);
    with("MODEL_URL", model.url().trim_start_matches("http://")).failed("node", &["models.default.url", "not a URL"]);

    let ungranted = project(&model, ONCE);
    ungranted.edit("graph.toml", r#"allow.models = ["default"]"#, "");
    ungranted.run("{}").failed("denied", &["`default`", "allow.models"]);
    assert_eq!(model.requests().len(), 0);
}

#[test]
fn each_bad_reply_is_named_and_is_not_tried_again() {
    let refusal = |status, message| Reply::status(status, json!({"error": {"message": message}}));
    let cases: [(Reply, &[&str]); 8] = [
        (refusal(401, "bad key"), &["401", "check its `key`"]),
        (refusal(400, "the context is too long"), &["400", "the context is too long"]),
        (Reply::status(404, "Not Found"), &["404", "check its `url`"]),
        (Reply::status(307, "").header("location", "/elsewhere"), &["307", "check its `url`"]),
        (Reply::hang_up(), &["cannot be reached", "check its `url`"]),
        (Reply::ok("<html>Welcome</html>"), &["malformed reply", "check its `url`"]),
        (Reply::ok("data: {oops\n\n"), &["malformed reply", "{oops"]),
        (Reply::ok("data: {\"error\": {\"message\": \"overloaded\"}}\n\n"), &["overloaded"]),
    ];
    for (reply, words) in cases {
        let model = scripted([reply]);
        project(&model, ONCE).run("{}").mentions(&["model `default`", model.url()]).failed("node", words);
        assert_eq!(model.requests().len(), 1, "{words:?}");
    }
}

#[test]
fn the_key_is_nowhere_even_when_the_endpoint_echoes_it() {
    let (start, end) = KEY.split_at(9);
    let split = |content| json!({"choices": [{"delta": {"content": content}, "finish_reason": "stop"}]});
    let model = scripted([
        Reply::ok(format!("data: {}\n\ndata: {}\n\n", split(start), split(end))),
        calls(&[(KEY, &json!({ "key": KEY }).to_string())]),
        Reply::status(401, json!({"error": {"message": format!("bad key {KEY}")}})),
        Reply::ok(format!("data: {KEY}\n\n")),
        begins(&format!("it is {KEY} and")),
    ]);
    let nodes = r#"export async function a(state, ctx) {
        const seen = [{ ...state }, ctx.config, ctx.context, ctx.input, globalThis.process?.env ?? null];
        for (let n = 0; n < 4; n++) seen.push(await ask(ctx).catch((error) => `${error}\n${error.stack}`));
        console.log(JSON.stringify(seen));
        ctx.emit(seen);
        ctx.interrupt(seen);
        await ask(ctx);
    }"#;
    let project = project(&model, nodes);
    let mut outcomes = vec![project.stream("{}").finish()];
    assert_eq!(outcomes[0].paused().to_string().matches("[redacted]").count(), 5);
    outcomes.push(project.exec("resume", &["--answer", "true", "--stream"]));
    outcomes[1].failed("node", &["cut off"]);
    outcomes.extend(["state", "history"].map(|verb| project.exec(verb, &[])));
    outcomes.extend(["check", "threads", "draw"].map(|verb| project.osier(&[verb, "."])));

    let mut places: Vec<_> = outcomes.iter().map(ToString::to_string).collect();
    places.extend(model.requests().into_iter().map(|request| request.body));
    places.push(String::from_utf8_lossy(&project.stored_bytes()).into_owned());
    assert!(places.last().unwrap().contains("[redacted]"), "the store's text cannot be searched");
    for place in places {
        assert!(!place.contains(start) && !place.contains(end), "the key is in:\n{place}");
    }
    assert!(model.requests().iter().all(|request| request.header("authorization").unwrap().ends_with(KEY)));
}
