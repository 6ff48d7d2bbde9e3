//! Tools that hand the conversation to another agent.

use crate::agent::results;
use crate::support::model::{MODELS, PATH, calls, says, scripted, sent, user};
use crate::support::{Project, Server, assert_mentions, json, pluck};

const GRAPH: &str = r#"
    start = [{ when = "state.agent == 'billing'", to = "billing" }, { to = "triage" }]
    state = { messages = "messages", agent = { reducer = "replace", default = "" }, log = "append" }
    allow.models = ["default"]

    [nodes]
    triage = { run = "std:agent", tools = ["to_billing", "to_sales", "pick", "echo", "finish"], config.name_to = "agent", next = "after" }
    billing = { run = "std:agent", tools = ["to_triage"], config.name_to = "agent" }
    sales = { run = "std:agent" }
    after = {}
    to_billing = { run = "std:handoff", next = "billing" }
    to_sales = { run = "std:handoff", next = "sales", config.message = "Over to sales." }
    to_triage = { run = "std:handoff", next = "triage" }
    pick = { goto = ["billing", "sales"], tool.description = "Picks." }
    echo = { tool.description = "Echoes." }
    finish = { run = "nodes.js#echo", next = "end", tool = { description = "Ends.", schema.required = ["text"] } }"#;

const NODES: &str = r#"
    export const after = () => ({ log: ["after"] });
    export function pick(_, ctx) {
      if (ctx.input.to) ctx.goto(ctx.input.to);
      return "picked";
    }
    export function echo(_, ctx) {
      ctx.goto("end");
      return ctx.input.text;
    }"#;

const HANDED_OVER: &str = "The conversation has been handed over.";
const ECHO: (&str, &str) = ("echo", r#"{"text": "hi"}"#);

fn project(model: &Server) -> Project {
    Project::new(&format!("{GRAPH}{MODELS}"), NODES).with_model(model)
}

#[test]
fn every_call_gets_its_result_and_one_agent_goes_on() {
    let pick = |arguments| ("pick", arguments);
    let (billing, sales) = (pick(r#"{"to": "billing"}"#), pick(r#"{"to": "sales"}"#));
    let cases: [(&[_], _, &[&str]); 8] = [
        (&[ECHO, ("to_billing", ""), ECHO], "echo to_billing echo | billing", &["hi", HANDED_OVER, "hi"]),
        (&[("to_sales", ""), ("to_billing", "")], "to_sales | sales", &["Over to sales.", "to_sales comes first"]),
        (&[ECHO, sales, billing], "echo pick pick | sales", &["hi", "picked", "an earlier call of the same reply"]),
        (&[pick("{}"), ("to_billing", "")], "pick to_billing | billing", &["picked", HANDED_OVER]),
        (&[pick("{}"), ECHO], "pick echo | triage | after", &["picked", "hi"]),
        (&[pick(r#"{"to": "after"}"#)], "pick | triage | after", &["not in the node's `goto`"]),
        (&[pick(r#"{"to": ["billing", "sales"]}"#)], "pick | triage | after", &["to one node"]),
        (&[("finish", "{}")], "finish | triage | after", &["bad arguments"]),
    ];
    for schedule in ["barrier", "eager"] {
        let model = scripted(cases.iter().flat_map(|(made, ..)| [calls(made), says("Hello")]));
        let project = Project::new(&format!("schedule = '{schedule}'{GRAPH}{MODELS}"), NODES).with_model(&model);
        for (thread, (_, steps, told)) in cases.iter().enumerate() {
            let project = project.on(thread);
            project.run(user("Help")).done();
            assert_eq!(project.steps(), format!("triage | {steps}"));
            assert_eq!(results(&model).len(), told.len());
            results(&model).iter().zip(*told).for_each(|(result, words)| assert_mentions(result, &[words]));
        }
    }
}

#[test]
fn a_tool_can_end_the_run_with_its_result() {
    let model = scripted([calls(&[ECHO, ("finish", r#"{"text": "Bye"}"#)])]);
    let state = project(&model).run(user("Help")).done();
    assert_eq!((pluck(&state["messages"], "content"), &state["log"]), (json!(["Help", "", "hi", "Bye"]), &json!([])));
}

#[test]
fn the_next_turn_reaches_the_agent_that_holds_the_conversation() {
    let model = scripted([
        calls(&[("to_billing", "")]),
        says("Billing"),
        calls(&[("to_triage", "")]),
        says("Triage"),
        says("Again"),
    ]);
    let project = project(&model);
    assert_eq!(project.run(user("One")).done()["agent"], "billing");
    assert_eq!(project.run(user("Two")).done()["agent"], "triage");
    project.run(user("Three")).done();
    assert_eq!(
        project.steps(),
        "triage | to_billing | billing | billing | to_triage | triage | after | triage | after"
    );
    assert_eq!(pluck(&sent(&model.requests()[1]), "role"), json!(["user", "assistant", "tool"]));
    assert_eq!(model.requests()[0].json()["tools"][0]["function"]["description"], "Hand the conversation to billing.");
}

#[test]
fn a_handoff_can_need_approval() {
    for (answer, steps) in [(true, "to_billing echo | billing"), (false, "echo | triage | after")] {
        let model = scripted([calls(&[("to_billing", ""), ECHO]), says("Hello")]);
        let project = project(&model);
        project.edit("graph.toml", r#"next = "billing""#, "next = 'billing'\ntool.approve = true");
        project.run(user("Help")).paused();
        project.answer(answer).done();
        assert_eq!(project.steps(), format!("triage | triage | {steps}"));
    }
}

#[test]
fn a_handoff_outlasts_the_pause_of_another_call_and_an_edit_during_it() {
    let model = scripted([calls(&[ECHO, ("to_billing", "")]), says("Hello")]);
    let project = project(&model);
    project.edit("nodes.js", "return ctx.input.text", "return ctx.interrupt('Well?')");
    project.run(user("Help")).paused();
    project.update(json!({"log": ["edited"]})).ok();
    assert_eq!(project.answer(r#""Yes""#).done()["agent"], "billing");
    assert_eq!((model.count(PATH), results(&model)), (2, vec!["Yes".to_owned(), HANDED_OVER.to_owned()]));
}

#[test]
fn handoffs_are_drawn() {
    let project = Project::new(&format!("{GRAPH}{MODELS}"), NODES);
    project.osier(&["draw", "."]).exits(0).mentions(&[
        r#"to_billing -.->|"hand off"| billing"#,
        r#"pick -.->|"hand off"| sales"#,
        r#"finish -.->|"hand off"| __end"#,
        "echo -.-> triage",
    ]);
}

#[test]
fn mistakes_with_handoffs_are_errors_in_the_graph_file() {
    let sub_agent = r#"sales = { run = "std:agent" }
        clerk = { run = "std:agent", tools = "pick", tool.description = "Works." }"#;
    let cases: [(_, _, &[&str]); 6] = [
        (r#", next = "billing""#, "", &["`std:handoff` needs `next`"]),
        (r#"next = "billing""#, r#"next = ["billing", "sales"]"#, &["to one node"]),
        (r#"next = "end""#, r#"route = [{ to = "sales", each = "[1]" }]"#, &["to one node"]),
        (r#"next = "billing""#, r#"next = "echo""#, &["`echo` is a tool"]),
        (r#"next = "billing""#, r#"next = "end""#, &["needs a `description`"]),
        (r#"sales = { run = "std:agent" }"#, sub_agent, &["`pick` hands off", "sub-agent"]),
    ];
    for (old, new, words) in cases {
        let project = Project::new(&format!("{GRAPH}{MODELS}").replacen(old, new, 1), NODES);
        project.osier(&["check", ".", "--no-build"]).exits(2).mentions(&["graph.toml:"]).mentions(words);
    }
}
