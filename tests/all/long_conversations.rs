//! Holding a conversation to a token budget, and summarizing what is left out.

use crate::agent::{project, streamed};
use crate::support::model::{calls, says, scripted, sent, user};
use crate::support::{Project, Reply, Request, Server, Value, assert_mentions, items, json, pluck, text};

fn agent(model: &Server, config: &str) -> Project {
    let project = project(model, model);
    project.edit("graph.toml", r#"next = "after""#, &format!("config = {config}"));
    project
}

/// A text that counts as 100 tokens in a message, and begins with `label`.
fn long(label: &str) -> String {
    format!("{label:.<384}")
}

/// Messages `0` to `count - 1` of 100 tokens each, of which the even ones are the user's.
fn conversation(count: usize) -> Value {
    let message = |n: usize| json!({"role": (["user", "assistant"][n % 2]), "content": long(&n.to_string())});
    json!({"messages": (0..count).map(message).collect::<Value>()})
}

/// What each message of a request begins with.
fn labels(request: &Request) -> Vec<String> {
    let label = |content: &Value| content.as_str().unwrap_or("call").trim_end_matches('.').to_owned();
    items(&pluck(&sent(request), "content")).iter().map(label).collect()
}

fn asks_for_summary(request: &Request) -> bool {
    request.json().get("tools").is_none()
}

/// Says `Summary N` when it is asked for one, where N counts all requests.
fn summarizer() -> Server {
    Server::new(|it| if asks_for_summary(it) { says(&format!("Summary {}", it.nth)) } else { says(&long("reply")) })
}

#[test]
fn the_latest_whole_turns_that_fit_are_sent() {
    for (config, expected) in [
        ("{ history_tokens = 900 }", "012345678"),
        ("{ history_tokens = 899 }", "2345678"),
        ("{ history_tokens = 450 }", "678"),
        ("{ history_tokens = 900, history = 4 }", "678"),
        ("{ history_tokens = 1 }", "8"),
    ] {
        let model = scripted([says("Done")]);
        let state = agent(&model, config).run(conversation(9)).done();
        assert_eq!((labels(&model.requests()[0]).concat().as_str(), items(&state["messages"]).len()), (expected, 10));
    }
}

#[test]
fn other_scripts_count_for_more_and_an_image_is_not_counted_as_text() {
    let image =
        json!([{"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{}", "A".repeat(40_000))}}]);
    for (content, sent_count) in [(json!("字".repeat(2000)), 1), (image, 3)] {
        let model = scripted([says("Done")]);
        let mut input = conversation(3);
        input["messages"][0]["content"] = content;
        agent(&model, "{ history_tokens = 1500 }").run(input).done();
        assert_eq!(items(&sent(&model.requests()[0])).len(), sent_count);
    }
}

#[test]
fn a_turn_that_is_too_long_keeps_its_request_and_whole_calls() {
    let buy = |label| json!({"result": long(label)}).to_string();
    let pair = |first, second| calls(&[("buy", &buy(first)), ("buy", &buy(second))]);
    let model = scripted([pair("a", "b"), pair("c", "d"), says("Done")]);
    agent(&model, "{ history_tokens = 600 }").run(user("Buy")).done();
    assert_eq!(labels(&model.requests()[2]), ["Buy", "call", "c", "d"]);
}

#[test]
fn what_is_left_out_is_summarized_once_and_not_streamed() {
    let model = summarizer();
    let project = agent(&model, "{ history_tokens = 800, summarize = true, system = 'Be brief' }");
    let outcome = project.stream(conversation(9)).finish();
    assert_eq!((streamed(&outcome), items(&outcome.done()["messages"]).len()), (long("reply"), 10));
    for label in ["next", "later", "last"] {
        project.run(user(&long(label))).done();
    }

    let requests = model.requests();
    assert_eq!(requests.iter().map(asks_for_summary).collect::<Vec<_>>(), [true, false, false, false, true, false]);
    let transcript = |request: &Request| text(&sent(request)[1]["content"]).to_owned();
    assert_mentions(&transcript(&requests[0]), &["user: 0.", "assistant: 5."]);
    let told = "Summary of the conversation so far:\nSummary 1";
    assert_eq!(labels(&requests[1]), ["Be brief", told, "Understood", "6", "7", "8"]);
    assert_eq!(labels(&requests[3])[..6], labels(&requests[1]));
    let second = transcript(&requests[4]);
    assert_mentions(&second, &["Summary 1", "user: 6.", "user: next."]);
    assert!(!second.contains("assistant: 5.") && !second.contains("later"), "{second}");
    assert_eq!(labels(&requests[5])[3..], ["later", "reply", "last"]);
}

#[test]
fn a_large_backlog_is_summarized_in_pieces_and_a_wordy_summary_is_cut() {
    let model = Server::new(|it| if asks_for_summary(it) { says(&"wordy".repeat(2000)) } else { says("Done") });
    let config = "{ history_tokens = 2000, summarize = { prompt = 'Shorten', options.temperature = 0 } }";
    agent(&model, config).run(conversation(61)).done();
    let requests = model.requests();
    let (last, summaries) = requests.split_last().unwrap();
    assert_eq!(summaries.len(), 3);
    for request in summaries {
        assert!(request.body.len() < 13_000 && request.json()["temperature"] == 0, "{}", request.body);
        assert_mentions(text(&sent(request)[0]["content"]), &["Shorten"]);
    }
    assert!(labels(last)[0].len() <= 4000 && sent(last).to_string().len() < 8500);
}

#[test]
fn only_the_end_of_a_long_conversation_is_read() {
    for config in ["{ history_tokens = 800 }", "{ history_tokens = 800, summarize = true }"] {
        let model = summarizer();
        let project = agent(&model, config);
        let mut input = conversation(41);
        project.run(&input).done();
        // More than the node's memory could hold, in place of the first message.
        input["messages"][0]["id"] = project.state()["messages"][0]["id"].take();
        input["messages"][0]["content"] = "x".repeat(9 << 20).into();
        project.write("edit.json", json!({"messages": input["messages"][0]}).to_string());
        project.update("@edit.json").exits(0);
        project.edit("graph.toml", "config =", "limits.memory = '12MiB'\nconfig =");
        project.run(user("More")).done();
    }
}

#[test]
fn the_budget_is_halved_for_an_endpoint_that_finds_a_request_too_long() {
    let too_long = json!({"error": {"code": "context_length_exceeded", "message": "too long"}});
    let model = Server::new(move |it| if labels(it).len() > 3 { Reply::status(400, &too_long) } else { says("Done") });
    agent(&model, "{ history_tokens = 1400 }").run(conversation(21)).done();
    assert_eq!(model.requests().iter().map(|it| labels(it).len()).collect::<Vec<_>>(), [13, 7, 3]);
    agent(&model, "{ history_tokens = 9000 }").run(conversation(21)).exits(1).mentions(&["context_length_exceeded"]);
}
