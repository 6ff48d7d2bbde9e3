use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse as _, Response};
use osier_graph::{Model, Template, Usage};
use osier_sandbox::LiveEvent;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{Bench, CALL, SECRET, done, failed, serve};

type Requests = Arc<Mutex<Vec<(HeaderMap, Value)>>>;

/// A bench whose one model gives these responses in turn.
async fn scripted(responses: impl IntoIterator<Item = Response>) -> (Bench, Requests) {
    let (responses, requests) = (Arc::new(Mutex::new(VecDeque::from_iter(responses))), Requests::default());
    let seen = requests.clone();
    let respond = move |headers, axum::Json(body)| {
        seen.lock().push((headers, body));
        std::future::ready(responses.lock().pop_front().unwrap())
    };
    let origin = serve(axum::Router::new().route("/v1/chat/completions", axum::routing::post(respond))).await;
    let (url, key) = (Template(format!("{origin}/v1/")), Some(Template(SECRET.0.into())));
    let mut bench = Bench::new();
    bench.grants.models.insert("small".into(), Model { url, model: Template("smol".into()), key, ..Model::default() });
    (bench, requests)
}

fn stream(deltas: &[Value], finish: bool) -> Response {
    let mut events: Vec<_> = deltas.iter().map(|delta| json!({"choices": [{"delta": delta}]}).to_string()).collect();
    if finish {
        events.push(json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}).to_string());
        events.push(json!({"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 5}}).to_string());
        events.push("[DONE]".into());
    }
    events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>().into_response()
}

fn tokens(bench: &Bench) -> Vec<String> {
    let text = |event: &LiveEvent| if let LiveEvent::Token { text, .. } = event { Some(text.clone()) } else { None };
    bench.run.events.lock().iter().filter_map(text).collect()
}

fn hello() -> Value {
    json!({"messages": [{"id": "m", "role": "user", "content": "hello"}]})
}

#[tokio::test]
async fn fragments_become_one_message_that_is_paid_for_once() {
    let piece = |index, id: Option<&str>, name: Option<&str>, arguments| json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]});
    let deltas = [
        json!({"role": "assistant", "content": "Let me"}),
        json!({"content": " look"}),
        piece(0, Some("a"), Some("find"), "{\"q\""),
        piece(1, Some("b"), Some("time"), ""),
        piece(0, None, None, ":1}"),
    ];
    let (bench, requests) = scripted([stream(&deltas, true)]).await;
    let call =
        |id, name, arguments| json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
    let calls = [call("a", "find", "{\"q\":1}"), call("b", "time", "{}")];
    let usage = json!({"input_tokens": 3, "output_tokens": 5});
    for _ in 0..2 {
        let message = done(bench.run(CALL, "chat", &hello()).await);
        assert_eq!(
            message,
            json!({"role": "assistant", "content": "Let me look", "tool_calls": calls, "finish_reason": "stop", "usage": usage})
        );
    }
    assert_eq!(tokens(&bench), ["Let me", " look"]);
    assert_eq!(*bench.run.usage.lock(), Usage { input_tokens: 6, output_tokens: 10 });
    let [(headers, body)] = &requests.lock().clone()[..] else { panic!("it was not sent exactly once") };
    assert_eq!(headers["authorization"], format!("Bearer {}", SECRET.1));
    assert_eq!((&body["model"], &body["messages"]), (&json!("smol"), &json!([{"role": "user", "content": "hello"}])));
}

#[tokio::test]
async fn a_busy_endpoint_is_tried_again_when_it_says() {
    let busy = (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")], "slow down").into_response();
    let broken = StatusCode::INTERNAL_SERVER_ERROR.into_response();
    let (bench, _) = scripted([busy, broken, stream(&[json!({"content": "hi"})], true)]).await;
    let began = Instant::now();
    assert_eq!(done(bench.run(CALL, "chat", &hello()).await)["content"], "hi");
    assert!(began.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn each_failure_says_which_it_is() {
    let echo = json!({"error": {"message": format!("bad key {}", SECRET.1)}}).to_string();
    let cases = [
        ((StatusCode::UNAUTHORIZED, echo).into_response(), "401 Unauthorized (bad key [redacted]); check its `key`"),
        (StatusCode::NOT_FOUND.into_response(), "404 Not Found; check its `url`"),
        (stream(&[json!({"content": "The answer is"})], false), "was cut off"),
        ("data: {oops\n\n".into_response(), "malformed reply"),
        ("<html>".into_response(), "not a stream of events"),
    ];
    let (responses, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let (bench, _) = scripted(responses).await;
    for expected in expected {
        bench.new_task();
        let failure = failed(bench.run(CALL, "chat", &hello()).await);
        assert!(failure.starts_with("node: model `small` at http://") && failure.contains(expected), "{failure}");
    }
    let other = json!({"model": "large", "messages": hello()["messages"]});
    assert!(failed(bench.run(CALL, "chat", &other).await).starts_with("denied: the model `large` is not granted"));
}

#[tokio::test]
async fn a_key_that_is_echoed_in_pieces_is_not_shown() {
    let (start, end) = SECRET.1.split_at(4);
    let deltas = ["it is ", start, end, "!"].map(|token| json!({"content": token}));
    let (bench, _) = scripted([stream(&deltas, true)]).await;
    assert_eq!(done(bench.run(CALL, "chat", &hello()).await)["content"], "it is [redacted]!");
    assert_eq!(tokens(&bench), ["it is ", "[redacted]", "!"]);
}

fn finished(content: &str, reason: &str) -> Response {
    let chunk = json!({"choices": [{"delta": {"content": content}, "finish_reason": reason}]});
    format!("data: {chunk}\n\n").into_response()
}

/// A body that starts with `start`, and then repeats `piece` for as long as it is read.
fn endless(start: &'static str, piece: String) -> Body {
    let pieces = std::iter::once(Bytes::from(start)).chain(std::iter::repeat(Bytes::from(piece)));
    Body::from_stream(futures::stream::iter(pieces.map(Ok::<_, std::io::Error>)))
}

#[tokio::test]
async fn the_finish_reason_reaches_the_node_and_never_the_endpoint() {
    let (bench, requests) = scripted([finished("Once upon", "length"), finished("a time", "stop")]).await;
    let message = done(bench.run(CALL, "chat", &hello()).await);
    assert_eq!(message, json!({"role": "assistant", "content": "Once upon", "finish_reason": "length"}));
    done(bench.run(CALL, "chat", &json!({"messages": [message]})).await);
    assert_eq!(requests.lock()[1].1["messages"], json!([{"role": "assistant", "content": "Once upon"}]));
}

#[tokio::test]
async fn a_reply_must_fit_the_requests_schema() {
    let requires_a = json!({"$ref": "#/$defs/reply", "$defs": {"reply": {"type": "object", "required": ["a"]}}});
    let cases = [
        (&requires_a, r#"{"a": "x"}"#, "stop", None),
        (&requires_a, r#"{"b": "x"}"#, "stop", Some(r#"misses the request's `schema`: the schema rejects it: "a" is"#)),
        (&json!({"type": "integer"}), "12", "length", Some("ending with `length`")),
        (&json!({"type": "integer"}), "12", "MAX_TOKENS", Some("ending with `length`")),
        (&json!({"type": "integer"}), "12", "sensitive", Some("ending with `sensitive`")),
        (&json!({"type": "whole"}), "12", "stop", Some("not a valid JSON Schema")),
    ];
    for (schema, content, reason, problem) in cases {
        let (bench, _) = scripted([finished(content, reason)]).await;
        let request = json!({"messages": hello()["messages"], "schema": schema, "schema_retries": 0});
        let outcome = bench.run(CALL, "chat", &request).await;
        match problem {
            None => assert_eq!(done(outcome)["content"], content),
            Some(problem) => assert!(failed(outcome).contains(problem), "{problem}"),
        }
    }
}

#[tokio::test]
async fn a_reply_without_end_stops_at_a_named_limit() {
    let filler = "x".repeat(1 << 16);
    let event = |delta: Value| format!("data: {}\n\n", json!({"choices": [{"delta": delta}]}));
    let many_calls = (0..2000).map(|index| event(json!({"tool_calls": [{"index": index}]}))).collect();
    let cases = [
        (
            StatusCode::BAD_REQUEST,
            endless("", filler.clone()),
            "400 Bad Request (its body passed the model error body limit",
        ),
        (StatusCode::OK, endless("data: ", filler.clone()), "limit: passed the body size limit of 16 MiB"),
        (StatusCode::OK, endless(": ", filler.clone()), "limit: passed the body size limit of 16 MiB"),
        (StatusCode::OK, endless("", event(json!({"refusal": filler}))), "limit: passed the body size limit of 16 MiB"),
        (
            StatusCode::OK,
            endless("", format!("event: {filler}\n\n")),
            "limit: passed the model stream limit of 256 MiB",
        ),
        (StatusCode::OK, endless("", many_calls), "limit: passed the tool call limit"),
    ];
    for (status, body, expected) in cases {
        let (bench, _) = scripted([(status, body).into_response()]).await;
        let failure = failed(bench.run(CALL, "chat", &hello()).await);
        assert!(failure.contains(expected), "{failure}");
    }
}

#[tokio::test]
async fn a_request_of_very_many_small_parts_is_not_converted() {
    let (bench, requests) = scripted([]).await;
    let request = json!({"messages": [{"role": "user", "content": vec!["a"; 600_000]}]});
    let failure = failed(bench.run(CALL, "chat", &request).await);
    assert!(failure.contains("calls in flight") && requests.lock().is_empty(), "{failure}");
}

#[tokio::test]
async fn bytes_that_are_not_utf8_are_never_replaced() {
    let latin1 = [("content-type", "text/plain; charset=iso-8859-1")];
    let cases = [
        ((StatusCode::BAD_REQUEST, latin1, &b"caf\xe9"[..]).into_response(), "(café)"),
        ((StatusCode::BAD_REQUEST, &b"caf\xe9"[..]).into_response(), r"(caf\xe9)"),
        (b"data: {\"choices\":[{\"delta\":{\"content\":\"caf\xe9\"}}]}\n\n".into_response(), "malformed reply"),
    ];
    for (response, expected) in cases {
        let (bench, _) = scripted([response]).await;
        let failure = failed(bench.run(CALL, "chat", &hello()).await);
        assert!(failure.contains(expected), "{failure}");
    }
}
