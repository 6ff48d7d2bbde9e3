//! Agents and subgraphs as tools and callees, each with a conversation of its own.

use crate::agent::{results, streamed};
use crate::support::model::{MODELS, PATH, calls, says, scripted, sent, user};
use crate::support::{Project, Request, Server, Value, assert_mentions, items, json, pluck, text};

const GRAPH: &str = r#"
    start = "boss"
    state = { messages = "messages", spent = "sum", result = "replace" }
    allow.models = ["default"]

    [nodes.boss]
    run = "std:agent"
    tools = ["clerk"]

    [nodes.clerk]
    run = "std:agent"
    tools = ["add", "fetch", "book", "junior"]
    tool.description = "Does clerical work."

    [nodes.junior]
    run = "std:agent"
    tools = ["book"]
    tool.description = "Does simple work."

    [nodes.add]
    run = "nodes.js#add"
    tool.description = "Adds."
    tool.schema = { type = "object", required = ["a", "b"] }

    [nodes.fetch]
    run = "nodes.js#fetch"
    allow.http = ["${SERVER}"]
    tool.description = "Fetches."

    [nodes.book]
    run = "nodes.js#book"
    writes = ["spent"]
    allow.http = ["${SERVER}/book"]
    tool = { description = "Books.", approve = true, schema.properties.seats.type = "integer" }"#;

const NODES: &str = r#"
    import { get, post } from "./server.js";
    export function add(_, { input: { a, b } }) {
      if (a < 0) throw new Error("too small");
      return a + b;
    }
    export const fetch = (_, ctx) => get(ctx, "/gate");
    export async function book(_, ctx) {
      await post(ctx, "/book", ctx.input);
      return { spent: ctx.input.seats };
    }
    export const ask = async (_, ctx) => ({ result: await ctx.call("clerk", "Count") });"#;

const DELEGATE: (&str, &str) = ("clerk", r#"{"task": "Sum it"}"#);
const SUM: (&str, &str) = ("add", r#"{"a": 1, "b": 2}"#);
const CLERK: &str = r#"tool.description = "Does clerical work.""#;

fn project(model: &Server, server: &Server) -> Project {
    Project::new(&format!("{GRAPH}{MODELS}"), NODES).with_model(model).with_server(server)
}

fn with_clerk(model: &Server, settings: &str) -> Project {
    let project = project(model, model);
    project.edit("graph.toml", CLERK, &format!("{CLERK}\n{settings}"));
    project
}

fn contents(request: &Request) -> Value {
    pluck(&sent(request), "content")
}

#[test]
fn a_sub_agent_sees_only_its_task_and_its_caller_only_its_answer() {
    let big = ("add", r#"{"a": 9007199254740993, "b": 9007199254740994}"#);
    for schedule in ["barrier", "eager"] {
        let model = scripted([calls(&[DELEGATE]), calls(&[SUM, big]), says("It is 3"), says("All done")]);
        let project = with_clerk(&model, "config.system = 'Be exact'");
        project.edit("graph.toml", "start =", &format!("schedule = '{schedule}'\nstart ="));
        let outcome = project.stream(user("A secret")).finish();
        assert_eq!(pluck(&outcome.done()["messages"], "content"), json!(["A secret", "", "It is 3", "All done"]));
        assert_eq!(streamed(&outcome), "All done");
        assert_eq!(project.steps(), "boss | clerk | boss");

        let requests = model.requests();
        assert_eq!(requests[0].json()["tools"][0]["function"]["parameters"]["required"], json!(["task"]));
        assert_eq!(sent(&requests[1])[1], json!({"role": "user", "content": "Sum it"}));
        assert_eq!(pluck(&sent(&requests[2]), "role"), json!(["system", "user", "assistant", "tool", "tool"]));
        assert_eq!(items(&contents(&requests[2]))[3..], ["3", "18014398509481987"]);
    }
}

#[test]
fn its_calls_overlap_and_those_that_go_wrong_are_told_to_its_model() {
    let cases: [(_, &[&str]); 6] = [
        (("fetch", ""), &[]),
        (("fetch", "{}"), &[]),
        (("add", r#"{"a": -1, "b": 2}"#), &["`add` failed", "too small"]),
        (("add", r#"{"a": 1}"#), &["bad arguments", r#""b""#]),
        (("add", r#"{"a": 1,"#), &["bad arguments", "JSON"]),
        (("boss", "{}"), &["no tool named boss", "add, fetch"]),
    ];
    let model = scripted([calls(&[DELEGATE]), calls(&cases.map(|(call, _)| call)), says("Sorry"), says("Done")]);
    let (server, gate) = Server::gated();
    let project = project(&model, &server);
    let run = project.stream(user("Go"));
    server.wait_for("/gate", 2);
    gate.open();
    run.finish().done();
    let told = contents(&model.requests()[2]);
    assert_eq!(items(&told).len(), 2 + cases.len());
    for (result, (_, words)) in items(&told)[2..].iter().zip(cases) {
        assert_mentions(text(result), words);
    }
}

#[test]
fn an_approval_two_agents_down_pauses_the_thread_and_nothing_is_repeated() {
    let edit = json!({"type": "edit", "edited_action": {"name": "book", "args": {"seats": "5"}}});
    let cases = [
        (json!(true), r#"{"spent":2}"#, 2),
        (json!({ "decisions": [edit] }), r#"{"spent":5}"#, 5),
        (json!("Too dear"), "A person declined this call, saying: Too dear", 0),
    ];
    for (answer, told, spent) in cases {
        let model = scripted([
            calls(&[DELEGATE]),
            calls(&[SUM, ("junior", r#"{"task": "Book"}"#)]),
            calls(&[("book", r#"{"seats": 2}"#)]),
            says("From the junior"),
            says("From the clerk"),
            says("Done"),
        ]);
        let server = Server::counting();
        let project = project(&model, &server);
        let asked = project.run(user("Go")).paused();
        assert_eq!(asked[0]["value"]["action_requests"][0]["args"], json!({"seats": 2}));
        assert_mentions(text(&project.answer(7).paused()[0]["value"]["problem"]), &["not understood"]);
        assert_eq!((model.count(PATH), server.count("/book")), (3, 0));

        let state = project.answer(answer).done();
        assert_eq!(pluck(&state["messages"], "content"), json!(["Go", "", "From the clerk", "Done"]));
        assert_eq!((&state["spent"], server.count("/book")), (&json!(spent), usize::from(spent > 0)));
        assert_eq!(contents(&model.requests()[3])[2], told);
        assert_eq!(items(&contents(&model.requests()[4]))[2..], ["3", "From the junior"]);
    }
}

#[test]
fn a_sub_agent_that_does_not_answer_in_its_turns_fails_as_a_tool() {
    let model = scripted([calls(&[DELEGATE]), calls(&[SUM]), calls(&[("book", "{}")]), says("It gave up")]);
    with_clerk(&model, "config.max_turns = 2").run(user("Go")).done();
    assert_mentions(&results(&model)[0], &["The tool failed", "`max_turns` of 2"]);

    let project = project(&model, &model);
    project.edit("graph.toml", r#"tools = ["clerk"]"#, "config.max_turns = 2");
    project.run(user("Go")).failed("node", &["`max_turns` is only for"]);
}

#[test]
fn its_model_calls_count_against_the_budget_of_the_run() {
    let model = Server::new(|request| calls(&[if request.body.contains("clerical") { DELEGATE } else { SUM }]));
    let project = project(&model, &model);
    project.edit("graph.toml", "start =", "budget.model_calls = 4\nstart =");
    project.run(user("Go")).failed("limit", &["budget.model_calls"]);
    assert_eq!(model.count(PATH), 4);
}

#[test]
fn its_arguments_become_its_first_message_and_its_answer_may_be_structured() {
    let schema = "tool.schema.properties.city.type = 'string'\nconfig.options.schema.required = ['km']";
    let cases = [
        ("", r#"{"city":"Oslo"}"#, r#"{"km":7}"#, None),
        ("config.prompt = 'To {{input.city}}'", "To Oslo", r#"{"km":7}"#, None),
        ("config.to = 'result'\nwrites = 'result'", r#"{"city":"Oslo"}"#, r#"{"result":{"km":7}}"#, Some(7)),
    ];
    for (settings, first, result, stored) in cases {
        let model = scripted([calls(&[("clerk", r#"{"city": "Oslo"}"#)]), says(r#"{"km": 7}"#), says("Done")]);
        let state = with_clerk(&model, &format!("{schema}\n{settings}")).run(user("Go")).done();
        assert_eq!(contents(&model.requests()[1]), json!([first]));
        assert_eq!((results(&model)[0].as_str(), state["result"]["km"].as_u64()), (result, stored));
    }
}

#[test]
fn its_own_conversation_is_cut_or_summarized_as_a_threads_is() {
    let model = scripted([calls(&[DELEGATE]), calls(&[SUM]), calls(&[SUM, SUM]), says("3"), says("Done")]);
    with_clerk(&model, "config.history = 2").run(user("Go")).done();
    assert_eq!(pluck(&sent(&model.requests()[3]), "role"), json!(["user", "assistant", "tool", "tool"]));

    let long = json!({"task": "word ".repeat(100)}).to_string();
    let replies = [calls(&[("clerk", &long)]), calls(&[SUM]), says("In short"), calls(&[SUM]), says("3"), says("Done")];
    let model = scripted(replies);
    with_clerk(&model, "config.history_tokens = 100\nconfig.summarize = true").run(user("Go")).done();
    let last = &model.requests()[4];
    assert_mentions(text(&contents(last)[0]), &["In short"]);
    assert_eq!(pluck(&sent(last), "role"), json!(["user", "assistant", "tool", "assistant", "tool"]));
}

#[test]
fn an_agent_that_is_only_called_needs_no_messages_and_one_with_an_edge_is_both() {
    let graph = r#"
        start = "ask"
        state.result = "replace"
        allow.models = ["default"]
        nodes.ask.calls = ["clerk"]
        nodes.clerk = { run = "std:agent", tools = ["add"] }
        nodes.add.tool.description = "Adds.""#;
    let model = scripted([calls(&[SUM]), says("3"), says("4"), calls(&[SUM]), says("Hello")]);
    let project = Project::new(&format!("{graph}{MODELS}"), NODES).with_model(&model).with_server(&model);
    assert_eq!(project.run("{}").done(), json!({"result": "3"}));

    let graph = graph.replace("allow.models", "state.messages = 'messages'\nnodes.ask.next = 'clerk'\nallow.models");
    let project = Project::new(&format!("{graph}{MODELS}"), NODES).with_model(&model).with_server(&model);
    let state = project.run(user("Hi")).done();
    assert_eq!(
        (&state["result"], pluck(&state["messages"], "content")),
        (&json!("4"), json!(["Hi", "", "3", "Hello"]))
    );
    assert_eq!(contents(&model.requests()[2]), json!(["Count"]));
}

#[test]
fn a_subgraph_with_a_conversation_is_given_a_task_and_gives_its_last_message() {
    let inner = "description = 'Researches.'\nstart = 'expert'\nallow.models = ['default']\n\
                 nodes.expert = { run = 'std:agent', config.to = 'found' }\n\
                 state = { messages = 'messages', found = 'replace', depth.reducer = 'replace', depth.schema.type = 'integer' }";
    let cases = [
        ("output = 'messages'", r#"{"task": "Dig"}"#, json!(["task"]), "Gold"),
        (
            "input = ['messages', 'depth']",
            r#"{"task": "Dig", "depth": 2}"#,
            json!(["task", "depth"]),
            r#"{"messages":"Gold","found":"Gold","depth":2}"#,
        ),
    ];
    for (keys, arguments, properties, result) in cases {
        let graph = "start = 'boss'\nstate = { messages = 'messages', found = 'replace' }\n\
                     nodes.boss = { run = 'std:agent', tools = 'research', allow.models = ['default'] }\n\
                     nodes.research = { run = 'inner.toml', tool = {} }";
        let model = scripted([calls(&[("research", arguments)]), says("Gold"), says("Done")]);
        let project = Project::new(&format!("{graph}{MODELS}"), "").with_model(&model);
        project.write("inner.toml", format!("{keys}\n{inner}"));
        let state = project.run(user("A secret")).done();
        assert_eq!(pluck(&state["messages"], "content"), json!(["A secret", "", result, "Done"]));
        assert_eq!((state.get("found"), contents(&model.requests()[1])), (None, json!(["Dig"])));

        let offer = model.requests()[0].json()["tools"][0]["function"].take();
        let names = Vec::from_iter(offer["parameters"]["properties"].as_object().unwrap().keys());
        assert_eq!((text(&offer["description"]), json!(names)), ("Researches.", properties));
    }
}

#[test]
fn a_built_graph_keeps_its_sub_agents() {
    let model = scripted([calls(&[DELEGATE]), calls(&[SUM]), says("3"), says("Done")]);
    let shipped = Project::empty().with_model(&model).with_server(&model);
    project(&model, &model).osier(&["build", ".", "--out", shipped.root().to_str().unwrap()]).exits(0);
    assert_eq!(pluck(&shipped.run(user("Go")).done()["messages"], "content"), json!(["Go", "", "3", "Done"]));
    assert_eq!(model.requests()[0].json()["tools"][0]["function"]["parameters"]["required"], json!(["task"]));
}

#[test]
fn a_breakpoint_that_a_sub_agent_would_pass_is_an_error_in_the_graph_file() {
    let project = Project::new(&format!("{GRAPH}\npause = 'before'{MODELS}"), NODES);
    project.osier(&["check", ".", "--no-build"]).exits(2).mentions(&["`book` has a `pause`", "tool.approve"]);
}

#[test]
fn a_killed_sub_agent_goes_on_without_asking_again() {
    let model = scripted([calls(&[DELEGATE]), calls(&[SUM]), calls(&[("fetch", "")]), says("Found it"), says("Done")]);
    let (server, gate) = Server::gated();
    let project = project(&model, &server);
    project.edit("graph.toml", CLERK, &format!("{CLERK}\nconfig.options.stream = true"));
    let run = project.stream(user("Go"));
    server.wait_for("/gate", 1);
    run.kill();
    gate.open();
    let outcome = project.exec("resume", &["--stream"]);
    assert_eq!(pluck(&outcome.done()["messages"], "content"), json!(["Go", "", "Found it", "Done"]));
    assert_eq!(pluck(&outcome.events("token"), "node"), json!(["clerk", "clerk", "boss"]));
    assert_eq!(contents(&model.requests()[3])[2], "3");
}

#[test]
fn a_plain_subgraph_takes_its_input_keys_and_a_tool_of_any_code_may_have_tools() {
    let graph = "start = 'boss'\nstate = { messages = 'messages', total = 'replace' }\n[nodes]\n\
                 boss = { run = 'std:agent', tools = ['square', 'relay'], allow.models = ['default'] }\n\
                 square = { run = 'inner.toml', writes = 'total', tool.description = 'Squares.' }\n\
                 relay = { tools = 'square', tool.description = 'Relays.' }";
    let nodes = "export const square = ({ n }) => ({ total: n * n });\n\
                 export const relay = (_, ctx) => ctx.call('square', { n: 4 });";
    let wrong = [("square", r#"{"n": "3"}"#), ("square", r#"{"total": 1}"#)];
    let model = scripted([calls(&[("square", r#"{"n": 3}"#)]), calls(&wrong), calls(&[("relay", "")]), says("Done")]);
    let project = Project::new(&format!("{graph}{MODELS}"), nodes).with_model(&model).with_graph(
        "inner.toml",
        "start = 'square'\ninput = 'n'\noutput = 'total'\nnodes.square = {}\n\
         state = { n = { reducer = 'replace', schema.type = 'integer' }, total = 'replace' }",
    );
    assert_eq!(project.run(user("Go")).done()["total"], 16);
    let told = results(&model);
    assert_eq!([&told[0], &told[3]], [r#"{"total":9}"#, r#"{"total":16}"#]);
    told[1..3].iter().for_each(|result| assert_mentions(result, &["bad arguments"]));
}
