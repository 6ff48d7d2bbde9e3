//! `std:agent` and its tools.

use crate::support::model::{MODELS, PATH, calls, ends, says, scripted, sent, user};
use crate::support::{Outcome, Project, Request, Server, assert_mentions, items, json, pluck, text};

const GRAPH: &str = r#"
    start = "agent"
    state = { messages = "messages", spent = "sum", log = "append", result = "replace" }

    [nodes.agent]
    run = "std:agent"
    tools = ["add", "fetch", "stray", "book", "buy"]
    allow.models = ["default"]
    next = "after"

    [nodes.after]
    run = "nodes.js#after"

    [nodes.add]
    run = "nodes.js#add"
    tool.description = "Adds."
    tool.schema = { type = "object", required = ["a", "b"], additionalProperties.type = "integer" }

    [nodes.fetch]
    run = "nodes.js#fetch"
    allow.http = ["${SERVER}"]
    tool.description = "Fetches."

    [nodes.stray]
    run = "nodes.js#fetch"
    tool.description = "Fetches, with no grant."

    [nodes.book]
    run = "nodes.js#book"
    allow.http = ["${SERVER}/book"]
    tool = { description = "Books.", approve = true }

    [nodes.buy]
    run = "nodes.js#buy"
    writes = ["spent"]
    tool.description = "Buys.""#;

const NODES: &str = r#"
    import { get, post } from "./server.js";
    export const after = () => ({ log: ["after"] });
    export function add(_, { input: { a, b } }) {
      if (a < 0) throw new Error("too small");
      return a + b;
    }
    export const fetch = (_, ctx) => get(ctx, ctx.input.path);
    export const book = (_, ctx) => post(ctx, "/book", ctx.input);
    export const buy = (_, ctx) => ctx.input.result;"#;

pub fn project(model: &Server, server: &Server) -> Project {
    Project::new(&format!("{GRAPH}{MODELS}"), NODES).with_model(model).with_server(server)
}

/// What the tools' messages in the model's last request say, in the order of their calls.
pub fn results(model: &Server) -> Vec<String> {
    let messages = sent(model.requests().last().unwrap());
    let results = items(&messages).iter().filter(|message| message["role"] == "tool");
    results.map(|message| text(&message["content"]).to_owned()).collect()
}

/// The text of the tokens that a run streamed.
pub fn streamed(outcome: &Outcome) -> String {
    items(&pluck(&outcome.events("token"), "data")).iter().map(text).collect()
}

#[test]
fn it_calls_tools_until_the_model_answers_and_then_follows_its_edges() {
    for schedule in ["barrier", "eager"] {
        let big = r#"{"a": 9007199254740993, "b": 9007199254740994}"#;
        let model = scripted([calls(&[("add", r#"{"a": 1, "b": 2}"#)]), calls(&[("add", big)]), says("Done")]);
        let project = project(&model, &model);
        project.edit("graph.toml", "start =", &format!("schedule = '{schedule}'\nstart ="));
        let messages = project.run(user("Add")).done()["messages"].take();
        assert_eq!(pluck(&messages, "content"), json!(["Add", "", "3", "", "18014398509481987", "Done"]));
        assert_eq!(project.steps(), "agent | add | agent | add | agent | after");
        assert_eq!(results(&model), ["3", "18014398509481987"]);

        let offered = pluck(&model.requests()[0].json()["tools"], "function");
        assert_eq!(pluck(&offered, "name"), json!(["add", "fetch", "stray", "book", "buy"]));
        assert_eq!(offered[0]["description"], "Adds.");
        assert_eq!(offered[0]["parameters"]["required"], json!(["a", "b"]));
    }
}

#[test]
fn tools_run_in_parallel_and_each_has_only_its_own_grants() {
    let gated = r#"{"path": "/gate"}"#;
    let model = scripted([calls(&[("fetch", gated), ("stray", gated), ("fetch", gated)]), says("Done")]);
    let (server, gate) = Server::gated();
    let project = project(&model, &server);
    let run = project.stream(user("Fetch"));
    server.wait_for("/gate", 2);
    gate.open();
    run.finish().done();
    assert_eq!(project.steps(), "agent | fetch stray fetch | agent | after");
    let mut results = results(&model);
    assert_mentions(&results.remove(1), &["The tool failed", "allow.http"]);
    results.sort();
    assert_eq!(results, ["1", "2"]);
    assert_eq!(server.count("/gate"), 2);
}

#[test]
fn a_call_that_goes_wrong_becomes_a_message_to_the_model() {
    let cases: [(_, &[&str]); 6] = [
        (("add", r#"{"a": -1, "b": 2}"#), &["The tool failed", "too small"]),
        (("add", r#"{"a": 1}"#), &["bad arguments", r#""b""#]),
        (("add", r#"{"a": 1, "b": "2"}"#), &["bad arguments", "integer"]),
        (("add", r#"{"a": 1,"#), &["bad arguments", "JSON"]),
        (("after", "{}"), &["no tool named after", "add, fetch"]),
        (("add", r#"{"a": 1, "b": 2}"#), &["3"]),
    ];
    let model = scripted([calls(&cases.map(|(call, _)| call)), says("Sorry")]);
    let project = project(&model, &model);
    project.edit("graph.toml", r#"next = "after""#, "join = false");
    project.run(user("Add")).done();
    assert_eq!((model.count(PATH), results(&model).len()), (2, cases.len()));
    for (result, (_, words)) in results(&model).iter().zip(cases) {
        assert_mentions(result, words);
        assert!(!result.contains('\n'), "{result}");
    }
}

#[test]
fn a_model_that_only_calls_unknown_tools_is_told_until_the_budget_ends() {
    let model = Server::new(|_| calls(&[("guess", "{}")]));
    let project = project(&model, &model);
    project.edit("graph.toml", "start =", "budget.model_calls = 3\nstart =");
    project.run(user("Go")).failed("limit", &["budget.model_calls"]);
    assert_eq!((project.steps().as_str(), results(&model).len()), ("agent | agent | agent", 2));
}

#[test]
fn a_call_in_a_cut_reply_is_never_run() {
    // Cut before its first argument, the call looks like a whole one that has none.
    let call = json!({"index": 0, "id": "a", "function": {"name": "book"}});
    let model = scripted([ends("length", json!({"tool_calls": [call]}))]);
    let project = project(&model, &model);
    project.edit("graph.toml", r#"next = "after""#, "config.options.max_tokens = 5");
    project.edit("graph.toml", "approve = true", "approve = false");
    project.run(user("Book")).failed("node", &["cut off in its tool calls"]);
    assert_eq!(model.count("/book"), 0);
}

#[test]
fn a_cancelled_call_can_be_resumed_or_given_up() {
    let gated = || calls(&[("fetch", r#"{"path": "/gate"}"#)]);
    let model = scripted([gated(), gated(), says("Very well"), says("Fetched")]);
    let (server, gate) = Server::gated();
    let project = project(&model, &server);
    for (count, thread) in [(1, "given up"), (2, "resumed")] {
        let run = project.on(thread).stream(user("Fetch"));
        server.wait_for("/gate", count);
        run.ctrl_c();
        run.finish().failed("cancelled", &[]);
    }
    gate.open();

    project.on("given up").exec("run", &["--abandon", "--input", &user("Never mind").to_string()]).done();
    assert_eq!(pluck(&sent(&model.requests()[2]), "role"), json!(["user", "assistant", "tool", "user"]));
    assert_eq!(results(&model), ["The call was not completed."]);
    project.on("resumed").resume().done();
    assert_eq!(results(&model), ["3"]);
}

const TOTAL: &str = r#"config.schema = { type = "object", required = ["total"] }"#;

#[test]
fn it_can_end_in_a_structured_output_which_is_asked_for_without_tools() {
    let sum = calls(&[("add", r#"{"a": 1, "b": 2}"#)]);
    let model = scripted([sum, says("It is 3"), says(r#"{"sum": 3}"#), says(r#"{"total": 9007199254740993}"#)]);
    let project = project(&model, &model);
    let settings = format!("{TOTAL}\nconfig.to = 'result'\nconfig.options.tool_choice = 'auto'");
    project.edit("graph.toml", r#"next = "after""#, &settings);
    let outcome = project.stream(user("Add")).finish();
    let state = outcome.done();
    assert_eq!(state["result"], json!({"total": 9_007_199_254_740_993_u64}));
    assert_eq!(pluck(&state["messages"], "content"), json!(["Add", "", "3", "It is 3"]));
    assert_eq!(streamed(&outcome), "It is 3");

    let requests: Vec<_> = model.requests().iter().map(Request::json).collect();
    let has = |field| requests.iter().map(|request| request.get(field).is_some()).collect::<Vec<_>>();
    assert_eq!(has("response_format"), [false, false, true, true]);
    assert_eq!(has("tools"), [true, true, false, false]);
    assert_eq!(has("tool_choice"), has("tools"));
}

#[test]
fn a_structured_output_without_a_key_is_the_last_message() {
    let model = scripted([says("It is 3"), says(r#"{"total":3}"#)]);
    let project = project(&model, &model);
    project.edit("graph.toml", r#"next = "after""#, TOTAL);
    let outcome = project.stream(user("Add")).finish();
    assert_eq!(pluck(&outcome.done()["messages"], "content"), json!(["Add", r#"{"total":3}"#]));
    assert_eq!(streamed(&outcome), r#"{"total":3}"#);
}

#[test]
fn a_schema_in_the_options_goes_with_the_tools_and_one_that_is_never_met_fails() {
    let sum = calls(&[("add", r#"{"a": 1, "b": 2}"#)]);
    let model = scripted([sum, says(r#"{"total": 3}"#), says("{}"), says("{}"), says("{}")]);
    let project = project(&model, &model);
    let settings = format!("{}\nconfig.to = 'result'", TOTAL.replace("config.", "config.options."));
    project.edit("graph.toml", r#"next = "after""#, &settings);
    assert_eq!(project.run(user("Add")).done()["result"], json!({"total": 3}));
    assert_eq!(model.count(PATH), 2);
    project.run(user("Again")).exits(1).mentions(&["schema", "total"]);
}

#[test]
fn the_context_picks_a_model_among_those_granted() {
    let model = Server::new(|_| says("Hi"));
    let project = project(&model, &model);
    let others = "[models.large]\nurl = '${MODEL_URL}'\nmodel = 'large'\n\
                  [models.barred]\nurl = '${MODEL_URL}'\nmodel = 'barred'\n[models.default]";
    project.edit("graph.toml", "[models.default]", others);
    let settings = "allow.models = ['default', 'large']\nconfig.model = '{{context.model:-default}}'";
    project.edit("graph.toml", r#"allow.models = ["default"]"#, settings);
    let run = |context| project.exec("run", &["--input", &user("Hi").to_string(), "--context", context]);
    run(r#"{"model": "large"}"#).done();
    run("{}").done();
    run(r#"{"model": "barred"}"#).failed("denied", &["`barred`", "allow.models"]);
    let asked: Vec<_> = model.requests().iter().map(|request| request.json()["model"].take()).collect();
    assert_eq!(asked, ["large", "scripted"]);
}

#[test]
fn tools_in_the_options_are_offered_beside_its_own() {
    let model = scripted([says("Done")]);
    let project = project(&model, &model);
    project.edit("graph.toml", r#"next = "after""#, "config.options.tools = [{ type = 'web_search' }]");
    project.run(user("Look")).done();
    let offered = pluck(&model.requests()[0].json()["tools"], "type");
    assert_eq!(items(&offered)[4..], ["function", "web_search"]);
}

#[test]
fn a_short_history_still_holds_the_last_calls_and_their_results() {
    let sum = ("add", r#"{"a": 1, "b": 2}"#);
    let model = scripted([calls(&[sum, sum, sum]), says("Done")]);
    let project = project(&model, &model);
    project.edit("graph.toml", r#"next = "after""#, "config.history = 2");
    project.run(user("Add")).done();
    assert_eq!(pluck(&sent(&model.requests()[1]), "role"), json!(["assistant", "tool", "tool", "tool"]));
}

#[test]
fn a_tool_writes_the_keys_in_its_writes_and_no_others() {
    let bought = r#"{"result": {"spent": 4, "log": ["x"], "messages": []}}"#;
    let model =
        scripted([calls(&[("buy", bought), ("buy", bought), ("buy", r#"{"result": {"spent": "x"}}"#)]), says("Ok")]);
    let state = project(&model, &model).run(user("Buy")).done();
    assert_eq!((&state["spent"], &state["log"]), (&json!(8), &json!(["after"])));
    assert_eq!(results(&model)[0], r#"{"spent":4,"log":["x"],"messages":[]}"#);
    assert_mentions(&results(&model)[2], &["The tool failed", "spent"]);
}

#[test]
fn a_shared_tool_returns_to_the_agent_that_called_it() {
    let sum = || calls(&[("add", r#"{"a": 1, "b": 2}"#)]);
    let model = scripted([sum(), says("One"), sum(), says("Two")]);
    let project = project(&model, &model);
    project.edit(
        "graph.toml",
        r#"run = "nodes.js#after""#,
        "run = 'std:agent'\ntools = 'add'\nallow.models = ['default']",
    );
    project.run(user("Add")).done();
    assert_eq!(project.steps(), "agent | add | agent | after | add | after");
}

#[test]
fn a_tool_can_be_called_alone() {
    let server = Server::counting();
    let project = project(&server, &server);
    let call = |input| project.osier(&["call", ".", "add", "--input", input, "--json"]);
    assert_eq!(call(r#"{"a": 1, "b": 2}"#).ok()["messages"][0]["content"], "3");
    call(r#"{"a": -1, "b": 2}"#).failed("node", &["too small", "nodes.js:5"]);
    call(r#"{"a": 1}"#).refused("input", &["bad arguments"]);
}

#[test]
fn mistakes_with_tools_are_errors_in_the_graph_file() {
    let cases: [(_, _, &[&str]); 12] = [
        (r#"["add","#, r#"["ad","#, &["unknown tool `ad`", "`add`"]),
        (r#"["add","#, r#"["after","#, &["unknown tool `after`"]),
        (r#"["add","#, r#"["add", "add","#, &["listed twice"]),
        (r#"next = "after""#, r#"next = "add""#, &["`add` is a tool", "`tools`"]),
        (r#"writes = ["spent"]"#, r#"on_error = "after""#, &["a tool has no `on_error`"]),
        (r#"messages = "messages""#, r#"messages = "append""#, &["the key `messages`"]),
        (r#"type = "object""#, r#"type = "thing""#, &["invalid schema"]),
        (r#"tool.description = "Adds.""#, "", &["description"]),
        ("[nodes.add]", "[nodes.'add up']", &["cannot name a tool"]),
        ("nodes.js#add", "std:chat", &["`prompt` and `to`"]),
        ("nodes.js#add", "std:trim-messages", &["cannot be a tool"]),
        (r#"run = "nodes.js#after""#, "run = 'inner.toml'\ntools = 'add'", &["`after` is a subgraph"]),
    ];
    for (old, new, words) in cases {
        let project = Project::new(&format!("{GRAPH}{MODELS}"), NODES);
        project.write_graph("inner.toml", "start = 'after'\nstate = {}\nnodes.after = {}");
        project.edit("graph.toml", old, new);
        project.osier(&["check", ".", "--no-build"]).exits(2).mentions(&["graph.toml:"]).mentions(words);
    }
}
