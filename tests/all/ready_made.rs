//! The `std:` nodes, but for the agent.

use crate::support::model::{MODELS, ends, says, scripted, sent, user};
use crate::support::{Project, Reply, Server, Value, assert_mentions, items, json, pluck, text};

/// A graph of one node, with the given keys.
fn project(node: &str) -> Project {
    let graph = r#"
        start = "a"
        state = { messages = "messages", topic = "replace", result = "replace", approved = "replace" }
        [nodes.a]
    "#;
    Project::empty().with("graph.toml", format!("{graph}{node}{MODELS}"))
}

fn chat(model: &Server, config: &str) -> Project {
    project(&format!("run = 'std:chat'\nallow.models = ['default']\nconfig = {config}")).with_model(model)
}

fn http(server: &Server, config: &str) -> Project {
    let config = config.replace("SERVER", server.url());
    project(&format!("run = 'std:http'\nallow.http = ['${{SERVER}}/items']\nconfig = {config}")).with_server(server)
}

#[test]
fn chat_continues_the_latest_messages() {
    let model = scripted([says("Hello"), says("Fine")]);
    let project = chat(&model, r#"{ system = "Be {{ context.tone }}.", history = 2, options.temperature = 0.5 }"#);
    let say = |text| project.exec("run", &["--input", &user(text).to_string(), "--context", r#"{"tone": "kind"}"#]);
    say("Hi").done();
    assert_eq!(pluck(&say("And you?").done()["messages"], "content"), json!(["Hi", "Hello", "And you?", "Fine"]));
    let request = &model.requests()[1];
    assert_eq!(pluck(&sent(request), "content"), json!(["Be kind.", "Hello", "And you?"]));
    assert_eq!(request.json()["temperature"], 0.5);
}

#[test]
fn chat_fills_in_a_prompt_once_and_writes_text_or_parsed_json() {
    let model = scripted([says("Tea is good"), says(r#"{"id": 9007199254740993}"#)]);
    let state = chat(&model, r#"{ prompt = "On {{state.topic}}", to = "result" }"#)
        .run(json!({"topic": "{{context.secret}} $&"}))
        .done();
    assert_eq!((&state["result"], &state["messages"]), (&json!("Tea is good"), &json!([])));

    let project = chat(&model, r#"{ prompt = "On {{state.topic}}", to = "result", schema.type = "object" }"#);
    let big = json!({"id": 9_007_199_254_740_993_u64});
    assert_eq!(project.run(json!({ "topic": big })).done()["result"], big);

    let prompts: Vec<_> = model.requests().iter().map(|request| sent(request)[0]["content"].take()).collect();
    assert_eq!(prompts, ["On {{context.secret}} $&", r#"On {"id":9007199254740993}"#]);
    assert_eq!(model.requests()[1].json()["response_format"]["json_schema"]["schema"], json!({"type": "object"}));
}

#[test]
fn a_cut_or_filtered_reply_fails_unless_the_node_set_the_cap() {
    for node in ["std:chat", "std:agent"] {
        let run = |reason: &str, config| {
            let model = scripted([ends(reason, json!({"content": "Once upon"}))]);
            let project = chat(&model, config);
            project.edit("graph.toml", "std:chat", node);
            project.run(user("Tell a tale"))
        };
        let capped = "{ options.max_tokens = 2 }";
        run("length", "{}").failed("node", &["cut off", "options.max_tokens"]);
        run("content_filter", capped).failed("node", &["content filter"]);
        run("SAFETY", capped).failed("node", &["content filter"]);
        for reason in ["content_filter: OTHER", "model_context_window_exceeded"] {
            run(reason, capped).failed("node", &[reason]);
        }
        assert_eq!(run("END_TURN", "{}").done()["messages"][1].get("finish_reason"), None);
        assert_eq!(run("length", capped).done()["messages"][1]["finish_reason"], "length");
        assert_eq!(run("stop", capped).done()["messages"][1].get("finish_reason"), None);
    }
}

#[test]
fn a_bad_setting_is_named() {
    let model = scripted([]);
    chat(&model, "{ sytem = 'x' }").run(user("Hi")).failed("node", &["`sytem`", "system"]);
    chat(&model, "{ prompt = '{{topic}}' }").run("{}").failed("node", &["{{topic}}", "begins with state"]);
    chat(&model, "{ history = 'all' }").run(user("Hi")).failed("node", &["`history`"]);
    for (config, word) in [
        ("{ history_tokens = 0 }", "`history_tokens`"),
        ("{ summarize = true }", "needs `history_tokens`"),
        ("{ history_tokens = 9, summarize.modle = 'x' }", "`modle`"),
        ("{ history_tokens = 9, summarize = true, to = 'result' }", "`to`"),
        ("{ model = '{{context.model}}' }", "{{context.model}}"),
    ] {
        chat(&model, config).run(user("Hi")).failed("node", &[word]);
    }
    chat(&model, "{}").run("{}").failed("node", &["no messages"]);
    http(&model, "{}").run("{}").failed("node", &["`url`"]);
    project("run = 'std:trim-messages'\nconfig.keep = -1").run("{}").failed("node", &["`keep`"]);
    project("run = 'std:chta'").run("{}").refused("graph", &["chta", "chat"]);
    assert_eq!(model.requests().len(), 0);
}

#[test]
fn approve_takes_only_a_plain_yes() {
    let project = project("run = 'std:approve'\nconfig = { question = 'Send {{state.topic}}?', show = ['topic'] }");
    let yes = [json!(true), json!(" Yes "), json!({"approved": true})].map(|answer| (answer, true));
    let no = [json!(false), json!(null), json!("yes, but no"), json!({"approved": "no"})].map(|answer| (answer, false));
    for (answer, approved) in yes.into_iter().chain(no) {
        let asked = project.run(json!({"topic": "tea"})).paused();
        let asked = &asked[0]["value"];
        assert_eq!((text(&asked["question"]), &asked["state"]), ("Send tea?", &json!({"topic": "tea"})));
        assert_eq!(project.answer(&answer).done()["approved"], approved, "{answer}");
    }
}

#[test]
fn approve_asks_as_langchain_does_and_keeps_the_reason() {
    let project = project("run = 'std:approve'\nconfig = { show = ['topic'], reason_to = 'result' }");
    let asked = project.run(json!({"topic": "tea"})).paused()[0]["value"].take();
    assert_eq!(asked["action_requests"], json!([{"name": "a", "args": {"topic": "tea"}, "description": "Approve?"}]));
    assert_eq!(asked["review_configs"], json!([{"action_name": "a", "allowed_decisions": ["approve", "reject"]}]));
    project.answer(json!({"decisions": [{"type": "edit", "edited_action": {"args": {}}}]})).paused();
    let state = project.answer(json!({"decisions": [{"type": "reject", "message": "too late"}]})).done();
    assert_eq!((&state["approved"], text(&state["result"])), (&json!(false), "too late"));
    project.run("{}").paused();
    let state = project.answer(json!({"decisions": [{"type": "approve"}]})).done();
    assert_eq!((&state["approved"], &state["result"]), (&json!(true), &Value::Null));
}

#[test]
fn approve_asks_again_when_it_does_not_understand() {
    let project = project("run = 'std:approve'");
    project.run("{}").paused();
    for answer in [json!(1), json!({"aproved": true}), json!({"approved": true, "arguments": {}}), json!("{approved")] {
        assert_mentions(text(&project.answer(answer).paused()[0]["value"]["problem"]), &["not understood"]);
    }
    assert_eq!(project.answer(true).done()["approved"], true);
}

#[test]
fn http_keeps_a_value_within_its_part_of_the_url() {
    let server = Server::new(|_| Reply::ok(r#"{"id": 9007199254740993}"#).header("content-type", "application/json"));
    let project = http(&server, "{ url = 'SERVER/items/{{state.topic}}?q={{state.topic}}', to = 'result' }");
    assert_eq!(project.run(json!({"topic": "a/b&c=é"})).done()["result"]["id"], 9_007_199_254_740_993_u64);
    project.run(json!({"topic": ".."})).failed("node", &["cannot be put in a URL"]);
    http(&server, "{ url = 'SERVER/admin' }").run("{}").failed("denied", &["allow.http"]);
    let [request] = &server.requests()[..] else { panic!("the server was not asked exactly once") };
    assert_eq!((&*request.method, &*request.path), ("GET", "/items/a%2Fb%26c%3D%C3%A9?q=a%2Fb%26c%3D%C3%A9"));
}

#[test]
fn http_posts_a_body_with_its_types_and_fails_on_an_error_status() {
    let server = scripted([Reply::ok("stored"), Reply::status(422, "no such topic")]);
    let body = "{ whole = '{{state.topic}}', text = 'n is {{state.topic.n}}' }";
    let config =
        format!("{{ url = 'SERVER/items', body = {body}, headers.x-n = '{{{{state.topic.n}}}}', to = 'result' }}");
    let project = http(&server, &config);
    assert_eq!(project.run(json!({"topic": {"n": 1}})).done()["result"], "stored");
    let request = &server.requests()[0];
    assert_eq!((&*request.method, request.header("x-n")), ("POST", Some("1")));
    assert_eq!(request.json(), json!({"whole": {"n": 1}, "text": "n is 1"}));
    project.run("{}").failed("node", &["422", "no such topic"]);
}

#[test]
fn http_sends_and_stores_bytes_as_base64() {
    let server = Server::new(|request| Reply::bytes(if request.nth < 3 { 200 } else { 500 }, b"%PDF\xff"));
    let project = http(&server, "{ url = 'SERVER/items', body_base64 = '{{state.topic}}', to_base64 = 'result' }");
    assert_eq!(project.run(json!({"topic": "/wAB"})).done()["result"], "JVBERv8=");
    assert_eq!(server.requests()[0].bytes, [255, 0, 1]);
    project.run(json!({"topic": "?"})).failed("node", &["`body_base64`"]);

    let project = http(&server, "{ url = 'SERVER/items', to = 'result' }");
    project.on("text").run("{}").failed("node", &["not text", "`to_base64`"]);
    project.on("status").run("{}").failed("node", &["500"]);
}

#[test]
fn trim_messages_keeps_system_messages_and_no_result_without_its_call() {
    let roles = ["system", "user", "assistant", "tool", "tool", "assistant", "user"];
    let messages: Value = (0..).zip(roles).map(|(n, role)| json!({"role": role, "content": format!("{n}")})).collect();
    for (keep, expected) in [(9, "0123456"), (5, "023456"), (4, "056"), (1, "06"), (0, "0")] {
        let project = project(&format!("run = 'std:trim-messages'\nconfig.keep = {keep}"));
        let kept = pluck(&project.run(json!({ "messages": messages })).done()["messages"], "content");
        assert_eq!(items(&kept).iter().filter_map(Value::as_str).collect::<String>(), expected);
    }
}
