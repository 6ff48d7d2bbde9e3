//! `ctx.chat`, against a scripted endpoint.

use std::time::{Duration, Instant};

use crate::support::model::{KEY, MODELS, PATH, begins, calls, ends, says, scripted, sent};
use crate::support::{Gate, Project, Reply, Server, Value, assert_mentions, items, json, pluck, rust_node, text};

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

const RATE: &str = r#"export const a = async (_, ctx) =>
    ({ log: [await ask(ctx, "rate it", { schema: { type: "object", required: ["stars"] } })] });"#;

#[test]
fn a_reply_that_misses_its_schema_is_asked_for_again_with_the_error() {
    let wrapped = "<think>Four, I think.</think>\n```json\n{\"stars\": 4}\n```";
    let model = scripted([says("Sure! Here it is"), says(r#"{"stras": 4}"#), says(wrapped)]);
    let reply = project(&model, RATE).run("{}").done()["log"][0].take();
    assert_eq!(reply["content"], r#"{"stars": 4}"#);
    assert_eq!(reply["usage"], json!({"input_tokens": 9, "output_tokens": 15}));
    let last = &model.requests()[2];
    assert_eq!(last.json()["response_format"]["json_schema"]["schema"]["required"], json!(["stars"]));
    assert_eq!(pluck(&sent(last), "role"), json!(["user", "assistant", "user", "assistant", "user"]));
    assert_mentions(text(&sent(last)[4]["content"]), &[r#""stars" is a required property"#]);
}

#[test]
fn asking_again_is_bounded_and_counts_against_the_budget() {
    let model = Server::new(|_| says("Sure!"));
    let project = project(&model, RATE);
    project.on(1).run("{}").failed("node", &["was asked for JSON", "Sure!", "[code invalid_output]"]);
    assert_eq!(model.count(PATH), 3);
    project.edit("nodes.js", "{ schema:", "{ schema_retries: 5, schema:");
    project.edit("graph.toml", "start =", "budget.model_calls = 4\nstart =");
    project.on(2).run("{}").failed("limit", &["budget.model_calls"]);
    assert_eq!(model.count(PATH), 7);
}

#[test]
fn an_error_has_a_status_and_a_code_in_each_language() {
    let js = "export const a = (_, ctx) => ask(ctx).catch((error) => ({ log: [error.status ?? null, error.code] }));";
    let python = "from osier import ModelError
def a(state, ctx):
  try:
    ctx.chat([{'role': 'user', 'content': 'hello'}])
  except ModelError as error:
    return {'log': [error.status, error.code]}";
    for run in [r#""nodes.js#a""#.to_owned(), r#""nodes.py#a""#.to_owned(), rust_node("name_model_error")] {
        let error = json!({"error": {"message": "long [code other]", "code": "context_length_exceeded"}});
        let model = scripted([Reply::status(400, error), begins("It is ")]);
        let project = project(&model, js).with("nodes.py", python);
        project.edit("graph.toml", r#""nodes.js#a""#, &run);
        project.run("{}").done();
        assert_eq!(project.run("{}").done()["log"], json!([400, "context_length_exceeded", null, "broken_stream"]));
    }
}

#[test]
fn texts_are_embedded_in_each_language() {
    let js = r#"export const a = async (_, ctx) => ({ log: await ctx.embed(["tea", "cake"], { dimensions: 2 }) });"#;
    let python = "async def a(state, ctx):\n  return {'log': await ctx.embed(['tea', 'cake'], dimensions=2)}";
    for run in [r#""nodes.js#a""#.to_owned(), r#""nodes.py#a""#.to_owned(), rust_node("embed")] {
        let data = json!([{"index": 0, "embedding": [0.5, 0.25]}, {"index": 1, "embedding": [-0.5, 0.75]}]);
        let model = scripted([Reply::ok(json!({ "data": data }))]);
        let project = project(&model, js).with("nodes.py", python);
        project.edit("graph.toml", r#""nodes.js#a""#, &run);
        assert_eq!(project.run("{}").done()["log"], json!([[0.5, 0.25], [-0.5, 0.75]]));
        let asked = model.requests_to("/v1/embeddings")[0].json();
        assert_eq!((&asked["input"], &asked["dimensions"]), (&json!(["tea", "cake"]), &json!(2)));
    }
}

#[test]
fn each_providers_error_gives_its_code() {
    let overflow = "context_length_exceeded";
    let cases = [
        (
            json!({"type": "error", "error": {"type": "invalid_request_error", "message": "prompt is too long: 9 > 8"}}),
            overflow,
        ),
        (
            json!({"error": {"code": 400, "type": "exceed_context_size_error", "message": "request exceeds the available context size"}}),
            overflow,
        ),
        (
            json!({"object": "error", "message": "This model's maximum context length is 8 tokens", "code": 400}),
            overflow,
        ),
        (json!([{"error": {"code": 400, "status": "INVALID_ARGUMENT", "message": "no"}}]), "INVALID_ARGUMENT"),
        (json!({"error": {"code": "a] [b", "message": "no"}}), "http_error"),
    ];
    for (body, code) in cases {
        let model = scripted([Reply::status(400, body)]);
        project(&model, ONCE).run("{}").failed("node", &[&format!("[status 400, code {code}]")]);
    }
}

#[test]
fn a_408_or_a_409_is_tried_again_after_its_milliseconds() {
    let wait = |status| Reply::status(status, "").header("retry-after-ms", "10").header("retry-after", "3600");
    let model = scripted([wait(408), wait(409), says("hi")]);
    assert_eq!(project(&model, ONCE).run("{}").done()["log"], json!(["hi"]));
}

#[test]
fn content_may_come_as_a_list_of_parts() {
    let parts =
        json!([{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}, {"type": "text", "text": "hi"}]);
    let model = scripted([ends("stop", json!({ "content": parts }))]);
    let nodes = "export const a = async (_, ctx) => ({ log: [await ask(ctx)] });";
    let reply = json!({"role": "assistant", "content": "hi", "reasoning": "hm", "finish_reason": "stop"});
    assert_eq!(project(&model, nodes).run("{}").done()["log"], json!([reply]));
}

#[test]
fn a_servers_quirks_are_learnt_from_its_refusals() {
    let model = Server::new(|request| {
        let (body, messages) = (request.json(), sent(request));
        let rules = [
            (!body["stream_options"].is_null(), "Unrecognized request argument supplied: stream_options"),
            (
                !body["max_tokens"].is_null(),
                "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
            ),
            (messages[1]["reasoning_content"].is_null(), "Missing `reasoning_content` field in the assistant message"),
            (messages[1]["tool_calls"][0]["extra_content"].is_null(), "Function call is missing a thought_signature"),
            (
                text(&messages[2]["tool_call_id"]).len() != 9,
                "Tool call id was c but must be a-z, A-Z, 0-9, with a length of 9.",
            ),
            (messages[3]["role"] == "user", "Unexpected role 'user' after role 'tool'"),
        ];
        let broken = rules.into_iter().find(|(is_broken, _)| *is_broken);
        broken.map_or_else(|| says("hi"), |(_, message)| Reply::status(400, json!({"error": {"message": message}})))
    });
    let nodes = r#"export async function a(_, ctx) {
        const user = { role: "user", content: "hello" };
        const messages = [user, { role: "assistant", tool_calls: [{ id: "c", name: "f", args: {} }] }, user];
        for (const max_tokens of [8, 9]) await ctx.chat({ messages, max_tokens });
    }"#;
    project(&model, nodes).run("{}").done();
    assert_eq!(model.count(PATH), 8);
    assert_eq!(model.requests()[7].json()["max_completion_tokens"], 9);
}

/// The events of a served run of `nodes`, whose `log` holds messages.
fn streamed_messages(model: &Server, nodes: &str) -> Vec<Value> {
    let project = project(model, nodes);
    project.edit("graph.toml", r#""append""#, r#""messages""#);
    let served = project.serve(&["."]);
    let assistant = served.request("POST", "/assistants/search", &json!({}))[0]["assistant_id"].take();
    served.stream(&json!({"assistant_id": assistant, "input": {}, "stream_mode": ["messages-tuple", "values"]}))
}

#[test]
fn each_completion_streams_as_its_own_message_unless_it_is_hidden() {
    let model = Server::new(|request| says(&format!("about {}", text(&sent(request)[0]["content"]))));
    let nodes = r#"export async function a(_, ctx) {
        const [tea, cake] = await Promise.all([ask(ctx, "tea"), ask(ctx, "cake")]);
        return { log: [cake, await ask(ctx, "tea leaves", { stream: false }), tea] };
    }"#;
    let events = streamed_messages(&model, nodes);
    let stored = &events.last().unwrap()["log"];
    assert_eq!(pluck(stored, "content"), json!(["about cake", "about tea leaves", "about tea"]));
    let chunks =
        |id: &Value| Value::from_iter(events.iter().filter(|it| it[0]["id"] == *id).map(|it| it[0]["content"].clone()));
    let expected = json!([["about ", "cake", ""], ["about tea leaves"], ["about ", "tea", ""]]);
    assert_eq!(Value::from_iter(items(stored).iter().map(|message| chunks(&message["id"]))), expected);
}

#[test]
fn a_rewritten_reply_keeps_the_id_that_it_streamed_under() {
    let model = scripted([says("about tea")]);
    let nodes =
        r#"export const a = async (_, ctx) => ({ log: [{ ...(await ask(ctx, "tea")), content: "Withheld" }] });"#;
    let events = streamed_messages(&model, nodes);
    let streamed = events.iter().find(|event| event[0]["content"] == "about ").unwrap();
    assert_eq!(events.last().unwrap()["log"][0]["id"], streamed[0]["id"]);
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
