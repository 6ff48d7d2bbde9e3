//! The requests of HTTP libraries: placeholders, wildcards, models and streamed replies.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::stranger;
use crate::support::{Gate, Outcome, Project, Reply, Server, Value, items, json};

const KEY: &str = "hunter2/hunter2";
const PLACEHOLDER: &str = "osier-secret-KEY-placeholder";

fn fetching(server: &Server, settings: &str) -> Project {
    let project = stranger("fetch", settings).with(".env", format!("KEY={KEY}")).with_server(server);
    project.edit("graph.toml", "reads = ['text', 'delta']", "reads = ['text', 'delta', 'found']");
    project.edit("graph.toml", "writes = ['text',", "writes = ['delta', 'text',");
    project
}

fn fetch(project: &Project, request: Value, then: &str) -> Outcome {
    project.run(json!({ "delta": request, "text": then }))
}

fn body(state: &Value) -> String {
    items(&state["delta"]).iter().filter_map(|piece| piece["body"].as_str()).collect()
}

#[track_caller]
fn assert_has_no_key(project: &Project, outcome: &Outcome) {
    let stored = String::from_utf8_lossy(&project.stored_bytes()).into_owned();
    assert!(!stored.contains("hunter2") && !outcome.to_string().contains("hunter2"), "{outcome}");
}

#[test]
fn a_placeholder_becomes_its_secret_only_where_the_grant_says() {
    let server = Server::new(|request| Reply::ok(format!("{} {:?}", request.path, request.headers)));
    let grants = "allow.http = ['${SERVER}', { url = '${SERVER}/api', secrets = ['KEY'] },
        { url = '${SERVER}/login', secrets = ['KEY'], secrets_in_body = true }]";
    let project = fetching(&server, grants);
    let basic = "Basic b3NpZXItc2VjcmV0LUtFWS1wbGFjZWhvbGRlcjo=";
    let post = |path: &str| {
        let url = format!("{}{path}?key={PLACEHOLDER}", server.url());
        let headers = json!({ "x-key": format!("is {PLACEHOLDER}"), "authorization": basic });
        let outcome =
            fetch(&project, json!({ "url": url, "method": "POST", "headers": headers, "body": [PLACEHOLDER] }), "");
        assert!(!body(&outcome.done()).contains("aHVudGVy"), "{outcome}");
        assert_has_no_key(&project, &outcome);
        let sent = server.requests().pop().unwrap();
        json!([sent.path, sent.header("x-key"), sent.header("authorization"), sent.json()])
    };
    let filled = |path, body| json!([path, format!("is {KEY}"), "Basic aHVudGVyMi9odW50ZXIyOg==", [body]]);
    assert_eq!(post("/api"), filled("/api?key=hunter2%2Fhunter2", PLACEHOLDER));
    assert_eq!(post("/login"), filled("/login?key=hunter2%2Fhunter2", KEY));
    assert_eq!(
        post("/other"),
        json!([format!("/other?key={PLACEHOLDER}"), format!("is {PLACEHOLDER}"), basic, [PLACEHOLDER]])
    );
}

#[test]
fn a_resumed_task_sends_a_secret_to_the_same_urls_as_before() {
    let server = Server::counting();
    let [secret, plain] = ["{ url = '${SERVER}PATH', secrets = ['KEY'] }", "'${SERVER}PATH'"];
    for (broad, narrow, expected) in [(secret, plain, PLACEHOLDER), (plain, secret, KEY)] {
        let grants = format!("allow.http = [{}, {}]", broad.replace("PATH", ""), narrow.replace("PATH", "/a"));
        let project = fetching(&server, &grants);
        let request = json!({ "url": format!("{}/a", server.url()), "headers": { "x-key": PLACEHOLDER } });
        fetch(&project, request, "ask first").paused();
        project.answer(true).done();
        assert_eq!(server.requests().pop().unwrap().header("x-key"), Some(expected));
    }
}

#[test]
fn the_question_about_a_lost_request_shows_its_placeholder() {
    let server = Server::new(|_| Reply::hang_up());
    let project = fetching(&server, "allow.http = [{ url = '${SERVER}', secrets = ['KEY'] }]");
    let outcome =
        fetch(&project, json!({ "url": format!("{}?key={PLACEHOLDER}", server.url()), "method": "POST" }), "");
    outcome.mentions(&["unknown-outcome", PLACEHOLDER]).paused();
    assert_has_no_key(&project, &outcome);
    assert_eq!(body(&project.answer(r#"{"response": "paid"}"#).done()), "paid");
}

#[test]
fn a_wildcard_reaches_no_private_address_and_carries_no_secret() {
    let server = Server::counting();
    let project = fetching(&server, "allow.http = ['*']");
    let line = format!("allow.http = [\"{}\"]", server.url());
    fetch(&project, json!({ "url": server.url() }), "").failed("denied", &["public addresses only", &line]);
    let by_name = server.url().replace("127.0.0.1", "localhost");
    fetch(&project, json!({ "url": by_name }), "").failed("denied", &["private address"]);
    assert!(server.requests().is_empty());

    for (grant, problem) in [
        ("{ url = '*', secrets = ['KEY'] }", "any server"),
        ("{ url = '*', headers.x = 'y' }", "any server"),
        ("{ url = 'https://*.example.com', private = true }", "only public"),
        ("'https://*.com'", "does not name a domain"),
        ("'https://a.*.example.com'", "not an http or https URL"),
    ] {
        fetching(&server, &format!("allow.http = [{grant}]")).run("{}").refused("graph", &[problem]);
    }
}

#[test]
fn a_redirect_is_given_to_the_node_and_is_not_followed() {
    let elsewhere = Server::counting();
    let target = elsewhere.url().to_owned();
    let server = Server::new(move |_| Reply::status(307, "").header("location", &target));
    let project = fetching(&server, "allow.http = ['${SERVER}']");
    let location = fetch(&project, json!({ "url": server.url() }), "").done()["delta"][0]["headers"]["location"].take();
    fetch(&project, json!({ "url": location }), "").failed("denied", &["is not granted"]);
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn what_a_library_changes_between_tries_does_not_make_a_new_request() {
    let server = Server::counting();
    let project = fetching(&server, "allow.http = ['${SERVER}']");
    let headers = json!({
        "content-type": "multipart/form-data; boundary=RANDOM",
        "idempotency-key": "RANDOM",
        "x-stainless-retry-count": "RANDOM",
    });
    let request =
        json!({ "url": server.url(), "method": "POST", "headers": headers, "body": "--RANDOM\r\n1\r\n--RANDOM--" });
    fetch(&project, request.clone(), "ask").paused();
    project.update(r#"{"found": [1]}"#).ok();
    assert_eq!(body(&project.answer(true).done()), "1");

    let changed = project.on("changed");
    fetch(&changed, json!({ "url": server.url(), "method": "POST", "body": "RANDOM" }), "ask").paused();
    changed.update(r#"{"found": [1]}"#).ok();
    assert_eq!(changed.answer(true).paused()[0]["value"]["reason"], "changed-request");
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_stream_arrives_as_it_is_sent_and_is_replayed_whole() {
    for then in ["ask", "ask early"] {
        let gate = Gate::default();
        let held = gate.clone();
        let server = Server::new(move |_| Reply::ok("key: hunter2").continues_at(&held, "/hunter2 é"));
        let project = fetching(&server, "allow.http = [{ url = '${SERVER}', secrets = ['KEY'] }]");
        let mut run = project.stream(json!({ "delta": { "url": server.url(), "method": "POST" }, "text": then }));
        run.event("custom", "a");
        gate.open();
        run.finish().paused();
        let resumed = project.answer(true);
        assert_eq!(body(&resumed.done()), format!("key: {PLACEHOLDER} é"));
        assert_eq!(server.requests().len(), 1);
        assert_has_no_key(&project, &resumed);
    }
}

#[test]
fn a_stream_that_breaks_stalls_or_is_cancelled_ends() {
    let gate = Gate::default();
    let held = gate.clone();
    let server = Server::new(move |_| Reply::ok("part").breaks_at(&held));
    let project = fetching(&server, "allow.http = ['${SERVER}']\nlimits.timeout = '8s'");
    let request = json!({ "url": server.url(), "method": "POST" });
    assert_eq!(fetch(&project, request.clone(), "cancel").done()["delta"][0]["status"], 200);
    let stalled = fetch(&project, json!({ "url": server.url(), "read_timeout": 500 }), "").done();
    assert_eq!((body(&stalled).as_str(), &stalled["delta"][2]["error"]["code"]), ("part", &json!("timeout")));

    let mut run = project.stream(json!({ "delta": request, "text": "" }));
    run.event("custom", "a");
    run.event("custom", "a");
    gate.open();
    assert_eq!(run.finish().done()["delta"][2]["error"]["code"], "network");
}

#[test]
fn a_retry_treats_a_stream_that_broke_as_lost() {
    let gate = Gate::default();
    let held = gate.clone();
    let is_first = AtomicBool::new(true);
    let server = Server::new(move |_| {
        if is_first.swap(false, Relaxed) { Reply::ok("part").breaks_at(&held) } else { Reply::ok("whole") }
    });
    let project = fetching(&server, "allow.http = ['${SERVER}']");
    let mut run = project.stream(json!({ "delta": { "url": server.url(), "method": "POST" }, "text": "fail" }));
    run.event("custom", "a");
    gate.open();
    run.finish().failed("node", &["on purpose"]);
    assert_eq!(project.resume().paused()[0]["value"]["reason"], "unknown-outcome");
    project.answer(r#""retry""#).failed("node", &["on purpose"]);
    assert_eq!(server.requests().len(), 2);
}

const MODEL: &str = "allow.models = ['default']
    [models.default]
    url = '${SERVER}/v1'
    model = 'small'
    key = '${KEY}'
    [budget]
    model_calls = 1";

#[test]
fn a_models_grant_covers_asking_that_model_and_nothing_else() {
    let usage = "data: {\"message\":{\"usage\":{\"input_tokens\":7}}}\n\ndata: {\"usage\":{\"output_tokens\":3}}\n\n";
    let server = Server::new(move |_| Reply::ok(usage));
    let project = fetching(&server, MODEL);
    let ask = |path: &str, headers: Value, body: &str| {
        fetch(
            &project,
            json!({ "url": format!("{}{path}", server.url()), "method": "POST", "headers": headers, "body": body }),
            "",
        )
    };
    let small = r#"{"model": "small"}"#;
    for (path, headers, body) in [
        ("/v1/chat/completions", json!({}), r#"{"model": "large"}"#),
        ("/v1/chat/completions", json!({}), r#"{"model": "small", "model": "large"}"#),
        ("/v1/chat/completions", json!({}), r#"{"model": "small", "Model": "large"}"#),
        ("/v1/chat/completions?model=large", json!({}), small),
        ("/v1/chat/completions", json!({ "x-http-method-override": "GET" }), small),
        ("/v1/chat/completions/1", json!({}), small),
        ("/v1/files", json!({}), small),
        ("/embeddings", json!({}), small),
    ] {
        ask(path, headers, body).failed("denied", &["`allow.models` covers only"]);
    }
    assert!(server.requests().is_empty());

    ask("/v1/embeddings", json!({ "authorization": "Bearer mine" }), small).done();
    let outcome = ask("/v1/messages", json!({ "x-api-key": PLACEHOLDER }), small);
    outcome.done();
    let [embedding, message] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    assert_eq!(embedding.header("authorization"), Some(&*format!("Bearer {KEY}")));
    assert_eq!((message.header("x-api-key"), message.header("authorization")), (Some(KEY), None));
    let history = project.history();
    assert_eq!(items(&history).last().unwrap()["writes"][0]["usage"], json!({ "input_tokens": 7, "output_tokens": 3 }));
    assert_has_no_key(&project, &outcome);
}

#[test]
fn a_completion_gets_the_headers_of_an_http_grant_but_no_secret_in_its_body() {
    let server = Server::counting();
    let grant = "allow.http = [{ url = '${SERVER}', headers.x-team = 'a', secrets = ['KEY'], secrets_in_body = true }]";
    let project = fetching(&server, &format!("{grant}\n{MODEL}"));
    let url = format!("{}/v1/responses", server.url());
    let body = json!({ "model": "small", "input": PLACEHOLDER });
    fetch(&project, json!({ "url": url, "method": "POST", "headers": { "x-key": PLACEHOLDER }, "body": body }), "")
        .done();
    let sent = server.requests().pop().unwrap();
    assert_eq!((sent.header("x-team"), sent.header("x-key"), sent.json()), (Some("a"), Some(KEY), body));
}

#[test]
fn a_completion_counts_against_the_budget_and_is_asked_again_after_a_crash() {
    let gate = Gate::default();
    let held = gate.clone();
    let server = Server::new(move |_| Reply::ok("Hel").continues_at(&held, "lo"));
    let request =
        json!({ "url": format!("{}/v1/responses", server.url()), "method": "POST", "body": { "model": "small" } });
    let project = fetching(&server, MODEL);
    let mut run = project.stream(json!({ "delta": request }));
    run.event("custom", "a");
    run.event("custom", "a");
    run.kill();
    gate.open();
    assert_eq!((body(&project.resume().done()).as_str(), server.requests().len()), ("Hello", 2));

    let retried = fetching(&server, &format!("retry = {{ attempts = 2, backoff = '1ms' }}\n{MODEL}"));
    fetch(&retried, request, "fail").failed("limit", &["model_calls"]);
}
