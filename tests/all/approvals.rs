//! Tool calls that wait for a person.

use crate::agent::{project, results};
use crate::support::model::{PATH, calls, says, scripted, sent, user};
use crate::support::{Project, Server, Value, assert_mentions, items, json, pluck, text};

const SUM: (&str, &str) = ("add", r#"{"a": 1, "b": 2}"#);

fn with_approved_sums(model: &Server) -> Project {
    let project = project(model, model);
    project.edit("graph.toml", r#"tool.description = "Adds.""#, "tool.description = 'Adds.'\ntool.approve = true");
    project
}

#[test]
fn several_calls_are_asked_about_and_decided_at_once() {
    for schedule in ["barrier", "eager"] {
        let model = scripted([calls(&[SUM, ("buy", r#"{"result": {"spent": 4}}"#), SUM, SUM, SUM, SUM]), says("Done")]);
        let project = with_approved_sums(&model);
        project.edit("graph.toml", "start =", &format!("schedule = '{schedule}'\nstart ="));
        let asked = project.run(user("Add")).paused()[0]["value"].take();
        let request = json!({"name": "add", "args": {"a": 1, "b": 2}, "description": "Adds."});
        let allowed = json!(["approve", "edit", "reject"]);
        assert_eq!(asked["action_requests"], json!(vec![request; 5]));
        assert_eq!(
            asked["review_configs"],
            json!(vec![json!({"action_name": "add", "allowed_decisions": allowed}); 5])
        );
        assert_eq!(asked["actionRequests"], asked["action_requests"]);
        let config = &asked["reviewConfigs"][4];
        assert_eq!((text(&config["actionName"]), &config["allowedDecisions"]), ("add", &allowed));
        let waiting = project.state();
        assert_eq!((items(&waiting["messages"][1]["tool_calls"]).len(), &waiting["spent"]), (6, &json!(0)));

        let decisions = json!([
            {"type": "approve"},
            // As a chat UI sends what was typed into a box.
            {"type": "edit", "edited_action": {"name": "add", "args": {"a": "40", "b": 2}}},
            {"type": "edit", "editedAction": {"name": "buy", "args": {"result": "5"}}},
            {"type": "reject", "message": "enough"},
            {"type": "respond", "message": "three"},
        ]);
        let state = project.answer(json!({ "decisions": decisions })).done();
        assert_eq!(
            results(&model),
            ["3", r#"{"spent":4}"#, "42", "5", "A person declined this call, saying: enough", "three"]
        );
        let ran = pluck(&state["messages"][1]["tool_calls"], "function");
        assert_eq!((text(&ran[2]["arguments"]), text(&ran[3]["name"])), (r#"{"a":40,"b":2}"#, "buy"));
        assert_eq!((items(&state["messages"]).len(), model.count(PATH), &state["log"]), (9, 2, &json!(["after"])));
    }
}

#[test]
fn a_plain_answer_decides_one_call_and_only_a_yes_runs_the_tool() {
    let days = [r#"{"day": "Monday"}"#, r#"{"day": "Friday"}"#, r#"{"day": "Sunday"}"#];
    let (model, server) = (scripted([calls(&days.map(|day| ("book", day))), says("Booked")]), Server::counting());
    let project = project(&model, &server);
    let asked = project.run(user("Book")).paused();
    assert_eq!(
        ["question", "tool", "arguments"].map(|it| text(&asked[0]["value"][it])),
        ["Allow book?", "book", days[0]]
    );
    assert_eq!(project.answer(false).paused()[0]["value"]["arguments"], days[1]);
    assert_eq!(project.answer(true).paused()[0]["value"]["arguments"], days[2]);
    assert_eq!(server.count("/book"), 0);
    project.answer(r#""we are closed""#).done();

    let [booking] = &server.requests()[..] else { panic!("there was not exactly one booking") };
    assert_eq!(booking.json(), json!({"day": "Friday"}));
    assert_eq!(
        results(&model),
        ["A person declined this call.", "1", "A person declined this call, saying: we are closed"]
    );
    assert_eq!(model.count(PATH), 2);
}

#[test]
fn an_approval_can_edit_the_arguments_and_one_that_is_not_understood_asks_again() {
    let model = scripted([calls(&[("add", r#"{"a": 1, "b": 2}"#); 3]), says("Done")]);
    let project = with_approved_sums(&model);
    project.run(user("Add")).paused();
    for (answer, problem) in [
        (json!(7), "not a boolean"),
        (json!({"approved": true, "args": {"a": 5}}), "`args`"),
        (json!({"arguments": {"a": 5}}), "`approved`"),
        (json!({"approved": true, "arguments": "{a"}), "`arguments`"),
        (json!({"decisions": [{"type": "approve"}]}), "a list of 3"),
        (json!({"decisions": [true, true, true], "approved": false}), "`approved`"),
        (json!({"decisions": [true, true, {"type": "accept"}]}), "`type`"),
        (json!({"type": "approve", "edited_action": {"args": {}}}), "`edited_action`"),
        (json!({"type": "edit", "edited_action": {"name": "add"}}), "`args`"),
        (json!({"type": "edit", "edited_action": {"name": "after", "args": {}}}), "no tool named"),
    ] {
        let asked = project.answer(answer).paused();
        assert_eq!(asked[0]["value"]["tool"], "add");
        assert_mentions(text(&asked[0]["value"]["problem"]), &["not understood", problem]);
        assert_mentions(text(&asked[0]["value"]["action_requests"][0]["description"]), &[problem]);
    }
    let edited = r#"{"a":9007199254740993,"b":9007199254740994}"#;
    let asked = project.answer(format!(r#"{{"approved": true, "arguments": {edited}}}"#)).paused();
    assert_eq!(asked[0]["value"].get("problem"), None);
    project.answer(json!({"approved": true, "arguments": r#"{"a": 5}"#})).paused();
    let state = project.answer(json!({"reason": "enough"})).done();

    let ran = pluck(&pluck(&state["messages"][1]["tool_calls"], "function"), "arguments");
    assert_eq!(ran, json!([edited, r#"{"a": 5}"#, r#"{"a": 1, "b": 2}"#]));
    let results = results(&model);
    assert_eq!(results[0], "18014398509481987");
    assert_mentions(&results[1], &["bad arguments", r#""b""#]);
    assert_eq!(results[2], "A person declined this call, saying: enough");
}

#[test]
fn an_abandoned_approval_books_nothing() {
    let (model, server) = (scripted([calls(&[("book", "{}")]), says("Very well")]), Server::counting());
    let project = project(&model, &server);
    project.run(user("Book")).paused();
    let state = project.exec("run", &["--abandon", "--input", &user("Never mind").to_string()]).done();
    assert_eq!(pluck(&state["messages"], "content"), json!(["Book", "", "Never mind", "Very well"]));
    assert_eq!(results(&model), ["The call was not completed."]);
    assert_eq!(server.count("/book"), 0);
}

#[test]
fn nobody_is_asked_about_a_call_that_cannot_run() {
    let model = scripted([calls(&[("add", r#"{"a": 1,"#), ("add", "[]"), ("add", r#"{"a": 1e999}"#)]), says("Sorry")]);
    with_approved_sums(&model).run(user("Add")).done();
    assert_eq!(results(&model), ["The call has bad arguments: they are not a JSON object."; 3]);
}

#[test]
fn removing_a_call_does_not_bring_back_an_abandoned_one_with_the_same_id() {
    let model = scripted([calls(&[SUM]), calls(&[SUM]), says("Done")]);
    let project = with_approved_sums(&model);
    project.run(user("Add")).paused();
    project.exec("run", &["--abandon", "--input", &user("Again").to_string()]).paused();
    let proposal = items(&project.state()["messages"]).last().unwrap()["id"].clone();
    project.update(json!({"messages": {"type": "remove", "id": proposal}})).exits(0);
    let state = project.answer(true).done();
    assert!(!items(&pluck(&state["messages"], "content")).contains(&json!("3")), "{state}");
}

#[test]
fn an_edit_of_the_thread_changes_what_is_asked_and_what_runs() {
    let model = Server::new(|request| if items(&sent(request)).len() == 1 { calls(&[SUM]) } else { says("Done") });
    let project = with_approved_sums(&model);
    let edited = |thread: &str, edit: fn(&Value) -> Value| {
        let project = project.on(thread);
        project.run(user("Add")).paused();
        project.update(json!({"messages": edit(&project.state()["messages"][1]["id"])})).exits(0);
        project
    };

    let changed = edited(
        "changed",
        |id| json!({"type": "ai", "id": id, "content": "", "tool_calls": [{"id": "call-0", "name": "add", "args": {"a": 5, "b": 5}}]}),
    );
    assert_eq!(changed.answer(true).paused()[0]["value"]["action_requests"][0]["args"], json!({"a": 5, "b": 5}));
    changed.answer(true).done();
    assert_eq!(results(&model), ["10"]);

    let renamed = edited(
        "renamed",
        |id| json!({"type": "ai", "id": id, "content": "", "tool_calls": [{"id": "other", "name": "add", "args": {"a": 6, "b": 5}}]}),
    );
    renamed.answer(true).paused();
    renamed.answer(true).done();
    assert_eq!(results(&model), ["11"]);

    edited("answered", |_| json!({"role": "tool", "tool_call_id": "call-0", "content": "seven"})).resume().done();
    assert_eq!(results(&model), ["seven"]);

    edited("followed", |_| json!({"role": "user", "content": "Please"})).answer(true).done();
    assert_eq!(results(&model), ["3"]);

    let removed = edited("removed", |id| json!([{"type": "remove", "id": id}, {"role": "user", "content": "Or not"}]));
    assert_eq!(pluck(&removed.resume().done()["messages"], "content"), json!(["Add", "Or not", "Done"]));
}

#[test]
fn a_client_sees_the_proposed_call_and_resumes_with_decisions() {
    let model = scripted([calls(&[SUM]), says("Done")]);
    let project = with_approved_sums(&model);
    let server = project.serve(&["."]);
    let run = |field: &str, value: Value| {
        let body = json!({"assistant_id": "graph", "if_not_exists": "create", field: value});
        server.request("POST", "/threads/t/runs/wait", &body)
    };
    let paused = run("input", user("Add"));
    let asked = &paused["__interrupt__"][0]["value"]["action_requests"][0];
    assert_eq!(paused["messages"][1]["tool_calls"][0]["args"], asked["args"]);
    let done = run("command", json!({"resume": {"decisions": [{"type": "approve"}]}}));
    assert_eq!(pluck(&done["messages"], "content"), json!(["Add", "", "3", "Done"]));
}

#[test]
fn the_command_line_lists_each_waiting_call_once() {
    let model = scripted([calls(&[SUM, ("book", r#"{"day": "Monday"}"#)])]);
    let project = with_approved_sums(&model);
    project.run(user("Add")).paused();
    let shown = || project.osier(&["state", ".", "--thread", "t"]).to_string();
    let both = shown();
    assert_mentions(&both, &[r#"1. add {"a":1,"b":2}"#, r#"2. book {"day":"Monday"}"#, r#"{"decisions": [...]}"#]);
    project.answer(true).paused();
    let last = shown();
    assert_mentions(&last, &["question: Allow book?", r#"arguments: {"day": "Monday"}"#]);
    assert!(!both.contains("review_configs") && !last.contains("decisions"), "{both}{last}");
}

/// Release 0.1.0 asked within the task that called the model, and stored the reply afterwards.
#[test]
fn a_task_that_paused_on_the_earlier_agent_finishes_and_hands_over() {
    let earlier = r#"
        export async function agent(_, ctx) {
          const unknown = Object.keys(ctx.config).find((name) => name !== "tools" && name !== "node");
          if (unknown) throw new Error(`unknown setting ${unknown}`);
          const reply = await ctx.chat({ messages: [{ stored: "messages" }] });
          const [{ id, function: called }] = reply.tool_calls;
          const question = { question: `Allow ${called.name}?`, tool: called.name, arguments: called.arguments };
          if (ctx.interrupt(question)) ctx.send(called.name, { id, arguments: called.arguments });
          return { messages: [reply] };
        }"#;
    let model = scripted([calls(&[SUM]), says("Done")]);
    let project = with_approved_sums(&model).with("earlier.js", earlier);
    project.edit("graph.toml", "std:agent", "earlier.js#agent");
    project.run(user("Add")).paused();
    project.edit("graph.toml", "earlier.js#agent", "std:agent");
    assert_eq!(pluck(&project.answer(true).done()["messages"], "content"), json!(["Add", "", "3", "Done"]));
}
