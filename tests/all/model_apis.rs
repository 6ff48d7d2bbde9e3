//! One message shape over each API, against endpoints that enforce their provider's rules.

use std::io::Write as _;
use std::process::Stdio;

use osier::{EventDetail, EventKind, Run};

use crate::support::model::{KEY, MODELS, scripted};
use crate::support::providers::{Api, Turn, event_stream, signature};
use crate::support::{Project, Reply, Server, Value, items, json, pluck, repository, text};

/// Sends the stored messages with the fields in `request`, and stores the reply.
const GRAPH: &str = r#"
    start = "a"
    state = { messages = "messages", request = "replace" }
    [nodes.a]
    run = "nodes.js#a"
    allow.models = ["default"]"#;
const NODES: &str = r#"export const a = async (state, ctx) =>
    ({ messages: [await ctx.chat({ messages: [{ stored: "messages" }], ...state.request })] });"#;
const BIG: &str = r#"{"id": 9007199254740993}"#;

fn project(api: Api, model: &Server) -> Project {
    Project::new(&format!("{GRAPH}{MODELS}"), NODES).with_api(api, model)
}

/// Adds `messages` to the thread, and returns the model's reply.
#[track_caller]
fn ask(project: &Project, messages: Value, request: Value) -> Value {
    let state = project.run(json!({"messages": messages, "request": request})).done();
    items(&state["messages"]).last().unwrap().clone()
}

fn user(content: impl Into<Value>) -> Value {
    json!({"role": "user", "content": content.into()})
}

fn result(call: &Value, content: impl Into<Value>) -> Value {
    json!({"role": "tool", "tool_call_id": call["id"], "content": content.into()})
}

fn tools() -> Value {
    json!({"tools": [{"name": "find", "description": "Finds.", "parameters": {"properties": {"q": {"type": "string"}}}}, {"name": "time"}]})
}

fn two_calls() -> Turn {
    Turn::says("Let me look")
        .after_thinking("I need tools")
        .calling("a", "find", r#"{"q": "tea pot"}"#)
        .calling("b", "time", "{}")
}

fn attachments() -> Value {
    json!([
        {"type": "text", "text": "What are these?"},
        {"type": "image", "mimeType": "image/png", "data": "UE5H", "metadata": {"name": "a.png"}},
        {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,SlBH"}},
        {"type": "image", "url": "https://example.com/b.webp"},
        {"type": "file", "mimeType": "application/pdf", "data": "UERG", "metadata": {"filename": "c.pdf"}},
        {"type": "file", "mime_type": "text/plain", "base64": "cGxhaW4gd29yZHM=", "filename": "d.txt"},
        {"type": "file", "mime_type": "application/zip", "base64": "WklQ", "filename": "e.zip"},
    ])
}

#[test]
fn a_reply_has_one_shape_and_its_reasoning_goes_back() {
    for (api, is_streamed) in Api::ALL.into_iter().flat_map(|api| [(api, true), (api, false)]) {
        let model = Server::new(move |request| {
            let turn = if request.nth == 1 { two_calls() } else { Turn { is_cut: true, ..Turn::says("It is") } };
            api.refusal(request).unwrap_or_else(|| if is_streamed { api.reply(&turn) } else { api.whole_reply(&turn) })
        });
        let project = project(api, &model);
        let run = project.stream(json!({"messages": user("tea?"), "request": tools()})).finish();
        let reply = run.done()["messages"][1].take();
        assert_eq!(items(&run.events("token")).iter().map(|it| text(&it["data"])).collect::<String>(), "Let me look");
        assert_eq!(
            [&reply["content"], &reply["reasoning"], &reply["finish_reason"]],
            ["Let me look", "I need tools", "tool_calls"]
        );
        assert_eq!(reply["usage"], json!({"input_tokens": 7, "output_tokens": 5, "cached_tokens": 4}), "{api:?}");
        assert_eq!(reply["model_name"], "scripted", "{api:?}");
        let calls = &reply["tool_calls"];
        assert_eq!(pluck(calls, "id"), json!(["a", "b"]));
        assert_eq!(text(&calls[0]["function"]["arguments"]).replace(": ", ":"), r#"{"q":"tea pot"}"#);

        let last = ask(&project, json!([result(&calls[1], "noon"), result(&calls[0], "shelf")]), tools());
        assert_eq!([&last["content"], &last["finish_reason"]], ["It is", "length"]);
        let sent = &model.requests()[1].body;
        assert!(sent.contains(&signature("I need tools")) && sent.find("shelf") < sent.find("noon"), "{sent}");
        assert!(api != Api::Chat || sent.contains(r#""reasoning_content":"I need tools""#), "{sent}");
    }
}

#[test]
fn tool_calls_stream_in_the_pieces_that_they_come_in() {
    let tokio = tokio::runtime::Runtime::new().unwrap();
    for api in Api::ALL {
        let model = api.serve(|_| two_calls());
        let variables = format!("MODEL_URL={}/v1\nMODEL_NAME=scripted\nMODEL_KEY={KEY}", model.url());
        let project = project(api, &model).with(".env", variables);
        let (sender, mut events) = osier::events();
        let run = Run::new(json!({"messages": user("tea?"), "request": tools()})).events(sender.only(EventKind::Reply));
        tokio.block_on(async { project.runtime().run(run).await.unwrap() });
        let mut pieces = Vec::new();
        while let Some(event) = tokio.block_on(events.next()) {
            pieces.push(match *event.detail.unwrap() {
                EventDetail::ToolCall(piece) => piece.id.unwrap_or(piece.arguments),
                EventDetail::ReplyEnded(message) => message.unwrap().get("finish_reason").unwrap().string().unwrap(),
                EventDetail::Tool(tool) => panic!("{tool:?}"),
            });
        }
        // Gemini sends each call whole.
        let arguments = if api == Api::Gemini { r#"{"q":"tea pot"}"# } else { r#"{"q": |"tea |pot"}"# };
        assert_eq!(pieces.join("|"), format!("a|{arguments}|b|{{}}|tool_calls"), "{api:?}");
    }
}

#[test]
fn opaque_fields_go_only_to_their_own_endpoint() {
    for api in Api::ALL {
        let own = api.serve(|_| two_calls().calling("c", "time", BIG));
        let first = project(api, &own);
        ask(&first, user("tea?"), tools());
        let messages = first.state()["messages"].take();
        for other_api in Api::ALL {
            let other = other_api.serve(|_| Turn::says("ok"));
            ask(&project(other_api, &other), messages.clone(), tools());
            let sent = &other.requests()[0].body;
            assert!(!sent.contains("sig0") && !sent.contains("I need tools"), "{api:?} to {other_api:?}: {sent}");
            assert!(sent.contains("tea pot") && sent.contains("9007199254740993"), "{sent}");
        }
    }
}

#[test]
fn opaque_fields_survive_a_client_that_keeps_only_langchains_fields() {
    for api in Api::ALL {
        let model = api.serve(|_| two_calls());
        let project = project(api, &model);
        let served = project.serve(&["."]);
        let assistant = served.request("POST", "/assistants/search", &json!({}))[0]["assistant_id"].take();
        let run = |messages: Value| {
            let body = json!({"assistant_id": assistant, "input": {"messages": messages, "request": tools()}});
            served.request("POST", "/runs/wait", &body)["messages"].take()
        };
        let mut messages = run(json!([user("tea?")]));
        let reply = messages[1].as_object_mut().unwrap();
        assert_eq!(reply["additional_kwargs"]["reasoning_content"], "I need tools");
        assert_eq!(reply["response_metadata"]["finish_reason"], "tool_calls");
        assert_eq!(reply["usage_metadata"]["input_token_details"], json!({"cache_read": 4}));
        reply.retain(|name, _| {
            ["type", "content", "tool_calls", "additional_kwargs", "usage_metadata"].contains(&&**name)
        });
        reply["tool_calls"][0]["args"] = json!({"q": "coffee"});
        assert_eq!(items(&run(messages)).len(), 3);
        let sent = &model.requests()[1].body;
        assert!(
            sent.contains(&signature("I need tools")) && sent.contains("coffee") && !sent.contains("tea pot"),
            "{sent}"
        );
    }
}

#[test]
fn any_conversation_is_sent_as_a_valid_one() {
    let call = |id: Value, name, arguments| json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
    let calling = |calls: Value| json!({"role": "assistant", "content": "", "tool_calls": calls});
    let answer = |id, content| json!({"role": "tool", "tool_call_id": id, "content": content});
    let messages = json!([
        answer("gone", "orphan"),
        calling(json!([call(json!("0"), "find", r#"{"n": 1,"#), call(json!("0"), "no such.tool", "[1]")])),
        answer("0", "first"),
        {"role": "system", "content": "Be brief."},
        user(""),
        answer("0", "second"),
        {"role": "assistant", "content": " "},
        {"role": "assistant", "content": null, "tool_calls": []},
        {"type": "ai", "content": [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "So"}], "example": false},
        calling(json!([call(json!("0"), "", ""), call(json!(null), "time", "{}"), call(json!("functions.time:3"), "time", "{}")])),
        {"role": "tool", "tool_call_id": "0", "content": [{"type": "car"}], "name": ""},
        {"role": "tool", "tool_call_id": "functions.time:3", "content": "", "status": "error"},
        {"role": "assistant", "content": "Done"},
    ]);
    for api in Api::ALL {
        let model = api.serve(|_| Turn::says("ok"));
        let project = project(api, &model);
        ask(&project.on(1), messages.clone(), json!({"tool_choice": "auto"}));
        ask(&project.on(2), user("unused"), json!({"messages": messages}));
        let [stored, given] = &model.requests()[..] else { panic!("it was not asked twice") };
        assert_eq!(stored.body, given.body);
        for (word, count) in
            [("orphan", 0), ("first", 1), ("second", 1), ("car", 1), ("not completed", 1), ("Be brief", 1)]
        {
            assert_eq!(stored.body.matches(word).count(), count, "{word} in {}", stored.body);
        }
        ask(&project.on(3), answer("gone", "orphan"), json!({}));
    }
}

#[test]
fn images_and_files_take_each_apis_form() {
    for api in Api::ALL {
        let model = api.serve(|_| Turn::default().calling("a", "find", "{}"));
        let project = project(api, &model);
        let reply = ask(&project, user(attachments()), tools());
        let screenshot = json!([{"type": "image", "mime_type": "image/gif", "base64": "R0lG"}]);
        ask(&project, result(&reply["tool_calls"][0], screenshot), tools());
        let sent = &model.requests()[1].body;
        for word in ["UE5H", "SlBH", "example.com/b.webp", "UERG", "plain words", "e.zip (application/zip)", "R0lG"] {
            assert_eq!(sent.matches(word).count(), 1, "{word} in {sent}");
        }
    }
}

#[test]
fn options_take_each_apis_names() {
    let schema = json!({"type": "object", "required": ["n"], "properties": {"n": {"type": "integer", "minimum": 1}}});
    let expected = [
        vec![
            ("/max_tokens", json!(50)),
            ("/tool_choice/function/name", json!("time")),
            ("/reasoning_effort", json!("low")),
        ],
        vec![
            ("/max_tokens", json!(50)),
            ("/tool_choice", json!({"type": "tool", "name": "time"})),
            ("/output_config/effort", json!("low")),
            (
                "/output_config/format/schema/properties/n",
                json!({"type": "integer", "description": r#"{"minimum":1}"#}),
            ),
            ("/system/0/cache_control/type", json!("ephemeral")),
            ("/messages/0/content/0/cache_control/type", json!("ephemeral")),
        ],
        vec![
            ("/max_output_tokens", json!(50)),
            ("/tool_choice", json!({"type": "function", "name": "time"})),
            ("/reasoning/effort", json!("low")),
            ("/text/format/schema", schema.clone()),
            ("/store", json!(false)),
        ],
        vec![
            ("/generationConfig/maxOutputTokens", json!(50)),
            ("/toolConfig/functionCallingConfig", json!({"mode": "ANY", "allowedFunctionNames": ["time"]})),
            ("/generationConfig/thinkingConfig/thinkingLevel", json!("LOW")),
            ("/systemInstruction/parts/0/text", json!("Be brief.")),
        ],
    ];
    for (api, expected) in Api::ALL.into_iter().zip(expected) {
        let model = api.serve(|_| Turn::says(r#"{"n": 2}"#));
        let request = json!({
            "tools": tools()["tools"], "tool_choice": {"type": "function", "function": {"name": "time"}},
            "schema": schema, "max_tokens": 50, "reasoning_effort": "low", "cache": true,
        });
        ask(&project(api, &model), json!([{"role": "system", "content": "Be brief."}, user("n?")]), request);
        let sent = model.requests()[0].json();
        for (pointer, value) in expected {
            assert_eq!(sent.pointer(pointer), Some(&value), "{pointer} in {sent}");
        }
    }
}

#[test]
fn anthropic_gets_at_most_four_cache_marks_and_no_budget_that_it_would_refuse() {
    let model = Api::Anthropic.serve(|_| Turn::says("ok"));
    let marked = |n| json!({"type": "text", "text": format!("part {n}"), "cache_control": {"type": "ephemeral"}});
    let foreign = json!({"role": "assistant", "tool_calls": [{"id": "a", "name": "time", "args": {}}]});
    let request = json!({"thinking": {"type": "enabled", "budget_tokens": 10000}});
    let project = project(Api::Anthropic, &model);
    ask(&project, json!([user(Value::from_iter((0..6).map(marked))), foreign]), request.clone());
    ask(&project, user("and now?"), request);
    let [first, second] = [0, 1].map(|n| model.requests()[n].json());
    let marks = pluck(&pluck(&first["messages"][0]["content"], "cache_control"), "type");
    assert_eq!(marks, json!([null, null, "ephemeral", "ephemeral", "ephemeral", "ephemeral"]));
    assert_eq!((&first["thinking"], &second["thinking"]["budget_tokens"]), (&Value::Null, &json!(10000)));
}

#[test]
fn a_providers_own_tool_runs_there_and_its_paused_turn_goes_on() {
    let block = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta = |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let end =
        |reason| json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 5}});
    let found =
        json!({"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [{"encrypted_content": "E"}]});
    let citation = json!({"type": "web_search_result_location", "encrypted_index": "I"});
    let paused = [
        block(0, json!({"type": "text", "text": "Searching. "})),
        block(1, json!({"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}})),
        delta(1, json!({"type": "input_json_delta", "partial_json": r#"{"query": "tea"}"#})),
        end("pause_turn"),
    ];
    let rest = [
        block(0, found.clone()),
        block(1, json!({"type": "text", "text": ""})),
        delta(1, json!({"type": "citations_delta", "citation": citation})),
        delta(1, json!({"type": "text_delta", "text": "It is green."})),
        end("end_turn"),
    ];
    let model = Server::new(move |request| {
        let events = if request.nth == 1 { &paused[..] } else { &rest };
        Api::Anthropic.refusal(request).unwrap_or(Reply::ok(event_stream(events)))
    });
    let project = project(Api::Anthropic, &model);
    project.edit(
        "graph.toml",
        "api =",
        "options.tools = [{ type = 'web_search_20250305', name = 'web_search' }]\napi =",
    );
    let reply = ask(&project, user("tea?"), tools());
    assert_eq!([&reply["content"], &reply["finish_reason"]], ["Searching. It is green.", "stop"]);
    assert_eq!((&reply["tool_calls"], &reply["usage"]["output_tokens"]), (&Value::Null, &json!(10)));
    ask(&project, user("thanks"), tools());

    let [first, second, third] = [0, 1, 2].map(|n| model.requests()[n].json());
    assert_eq!(pluck(&first["tools"], "name"), json!(["find", "time", "web_search"]));
    assert_eq!(pluck(&second["messages"], "role"), json!(["user", "assistant"]));
    let sent_back = json!([
        {"type": "text", "text": "Searching. "},
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tea"}},
        found,
        {"type": "text", "text": "It is green.", "citations": [citation]},
    ]);
    assert_eq!(third["messages"][1]["content"], sent_back);
}

#[test]
fn the_other_providers_own_tools_and_images_are_kept() {
    let code = json!({"executableCode": {"language": "PYTHON", "code": "plot()"}});
    let image = json!({"inlineData": {"mimeType": "image/png", "data": "UE5H"}});
    let gemini =
        json!({"candidates": [{"content": {"parts": [code, image, {"text": "Here"}]}, "finishReason": "STOP"}]});
    let search = json!({"type": "web_search_call", "id": "ws_1", "status": "completed"});
    let drawn = json!({"type": "image_generation_call", "id": "ig_1", "result": "UE5H"});
    let said = json!({"type": "message", "content": [{"type": "output_text", "text": "Here"}]});
    let responses = json!({"status": "completed", "output": [search, drawn, said]});
    let cases = [
        (Api::Gemini, json!({"codeExecution": {}}), gemini, "/contents/1/parts/0", code),
        (Api::Responses, json!({"type": "web_search"}), responses, "/input/1", search),
    ];
    for (api, tool, body, pointer, kept) in cases {
        let model = scripted([Reply::ok(body), api.reply(&Turn::says("ok"))]);
        let project = project(api, &model);
        let reply = ask(&project, user("plot"), json!({"tools": [tool]}));
        assert_eq!(reply["attachments"], json!([{"type": "image", "mime_type": "image/png", "base64": "UE5H"}]));
        ask(&project, user("thanks"), json!({"tools": [tool]}));
        let sent = model.requests()[1].json();
        assert_eq!((api.check(&sent), &sent["tools"], sent.pointer(pointer)), (Ok(()), &json!([tool]), Some(&kept)));
    }
}

#[test]
fn the_scripted_endpoints_refuse_what_their_providers_do() {
    let mistakes = [
        vec![("/messages/2/tool_call_id", json!("z")), ("/messages/1/tool_calls/0/function/arguments", json!("{"))],
        vec![("/messages/2/content/0/tool_use_id", json!("z")), ("/messages/1/content/0/thinking", json!("edited"))],
        vec![
            ("/input/5/call_id", json!("z")),
            ("/input/1/encrypted_content", Value::Null),
            ("/input/1/id", json!("rs")),
        ],
        vec![
            ("/contents/2/parts/0/functionResponse/name", json!("z")),
            ("/contents/1/parts/1/thoughtSignature", Value::Null),
        ],
    ];
    for (api, mistakes) in Api::ALL.into_iter().zip(mistakes) {
        let model = api.serve(|_| two_calls());
        let project = project(api, &model);
        ask(&project, user("tea?"), tools());
        ask(&project, json!([]), tools());
        for (pointer, value) in mistakes {
            let mut body = model.requests()[1].json();
            *body.pointer_mut(pointer).unwrap() = value;
            assert!(api.check(&body).is_err(), "{api:?} took a wrong {pointer}");
        }
    }
}

/// Needs the packages of `tests/vendor_sdks/requirements.txt`, which `scripts/test` installs.
#[test]
fn the_vendors_sdks_parse_the_scripted_replies_and_the_hosts_requests() {
    let models = Api::ALL.map(|api| api.serve(|_| two_calls()));
    let mut endpoints = Vec::new();
    for (api, model) in Api::ALL.into_iter().zip(&models) {
        let project = project(api, model);
        let reply = ask(&project, json!([{"role": "system", "content": "Be brief."}, user(attachments())]), tools());
        let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
        let request = json!({"tools": tools()["tools"], "tool_choice": "required", "schema": schema, "reasoning_effort": "low", "cache": true});
        ask(&project, result(&reply["tool_calls"][0], attachments()), request);
        let bodies: Vec<_> = model.requests().iter().map(|request| request.json()).collect();
        endpoints.push(json!({"api": api.name(), "url": model.url(), "key": KEY, "bodies": bodies}));
    }
    let mut python = std::process::Command::new("python3");
    python.arg(repository("tests/vendor_sdks/parse.py")).env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1");
    let mut python = python.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // If it has already failed, its own error says more than a broken pipe.
    _ = python.stdin.take().unwrap().write_all(json!(endpoints).to_string().as_bytes());
    let output = python.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let read: Vec<Value> =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect();
    assert_eq!(read, vec![json!(["Let me look", "I need tools", [["find", {"q": "tea pot"}], ["time", {}]], 5]); 4]);
}
