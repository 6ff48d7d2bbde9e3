//! Child tasks through pauses, failures, edits and swaps: nothing that they did happens twice.

use crate::calls::calling;
use crate::support::*;

const NODES: &str = "pay.allow.http = ['${SERVER}']
    look.allow.http = ['${SERVER}']
    ask = {}
    book = { calls = ['pay', 'ask'] }
    refund = { allow.http = ['${SERVER}'], tool = { description = 'Refunds', approve = true, schema = { type = 'object', \
               properties.amount.type = 'integer', required = ['amount'] } } }";

fn acting(server: &Server, body: &str) -> Project {
    let functions = "import { get, post } from './server.js';
        export const pay = (_, ctx) => post(ctx, '/pay', ctx.input);
        export const look = (_, ctx) => get(ctx, '/look');
        export const ask = (_, ctx) => ctx.interrupt(ctx.input);
        export const book = async (_, ctx) => [await ctx.call('pay', ctx.input), await ctx.call('ask', 'booked?')];
        export const refund = async (_, ctx) => (await post(ctx, '/refund', ctx.input), ctx.input.amount);";
    calling("", NODES, body, functions).with_server(server)
}

#[test]
fn a_pause_two_calls_deep_resumes_with_nothing_repeated() {
    let server = Server::counting();
    let project = acting(&server, "return [await ctx.call('look'), await ctx.call('book', crypto.randomUUID())];");
    let asked = project.run("{}").paused();
    assert_eq!((pluck(&asked, "node"), pluck(&asked, "path")), (json!(["ask"]), json!([["main", "book"]])));
    assert_eq!(pluck(&project.history()[0]["open_calls"], "node"), json!(["look", "pay"]));
    project.osier(&["prune", ".", "--keep", "1"]).exits(0);
    assert_eq!(project.resume().paused(), asked);
    assert_eq!(project.answer(json!("yes")).done()["out"], json!(["1", ["1", "yes"]]));
    assert_eq!((server.count("/look"), server.count("/pay")), (1, 1));
}

#[test]
fn the_questions_of_a_caller_and_its_children_are_answered_one_at_a_time() {
    let server = Server::counting();
    let body = "const calls = [ctx.call('ask', 'a'), ctx.call('book', 1), ctx.call('ask', 'a')];
                return [ctx.interrupt('own'), ...(await Promise.all(calls))];";
    let project = acting(&server, body);
    let mut pending = project.run("{}").paused();
    assert_eq!(pluck(&pending, "value"), json!(["own", "a", "booked?", "a"]));
    for index in [3, 2, 1] {
        let rest = project.answer_to(&pending[index], index).paused();
        pending.as_array_mut().unwrap().pop();
        assert_eq!(rest, pending);
    }
    assert_eq!(project.answer(0).done()["out"], json!([0, 1, ["1", 2], 3]));
    assert_eq!(server.count("/pay"), 1);
}

#[test]
fn the_host_checks_a_tools_arguments_and_asks_for_its_approval() {
    let server = Server::counting();
    let project = acting(&server, "return caught(ctx.call('refund', state.day));");
    let ask = |thread| {
        let asked = project.on(thread).run(json!({ "day": { "amount": 5 } })).paused();
        assert_eq!(asked[0]["value"]["action_requests"][0]["args"], json!({ "amount": 5 }));
        project.on(thread)
    };
    let bad = project.run(json!({ "day": { "amount": "all" } })).done();
    assert_mentions(text(&bad["out"]), &["bad arguments", "amount"]);
    let declined = ask("no").answer(json!({ "approved": false, "reason": "too much" })).done();
    assert_eq!(declined["out"], "A person declined this call, saying: too much");
    let badly_edited = ask("bad").answer(json!({ "approved": true, "arguments": {} })).done();
    assert_mentions(text(&badly_edited["out"]), &["bad arguments"]);
    assert_eq!(server.count("/refund"), 0);

    let edited = ask("edit");
    assert_mentions(text(&edited.answer(json!([1])).paused()[0]["value"]["problem"]), &["not understood"]);
    assert_eq!(edited.answer(json!({ "approved": true, "arguments": { "amount": 2 } })).done()["out"], 2);
    assert_eq!(ask("yes").answer(true).done()["out"], 5);
    assert_eq!(server.count("/refund"), 2);
}

#[test]
fn a_no_holds_even_if_the_tool_stops_needing_approval_meanwhile() {
    let server = Server::counting();
    let project = acting(&server, "return caught(ctx.call('refund', { amount: 5 }));");
    project.run("{}").paused();
    project.edit("graph.toml", "approve = true", "approve = false");
    assert_eq!(project.answer(false).done()["out"], "A person declined this call.");
    assert_eq!((project.on("later").run("{}").done()["out"].take(), server.count("/refund")), (json!(5), 1));
}

#[test]
fn a_node_cannot_send_to_a_tool_past_its_approval() {
    let project = Project::new(
        "start = 'main'\nstate = { messages = 'messages', ask = 'replace' }\n[nodes]\nmain.tools = ['pay']\n\
         pay.tool = { description = 'Pays', approve = true }",
        r#"export const pay = () => "paid";
           export function main(state, ctx) {
             if (state.messages.length) return;
             if (state.ask) ctx.interrupt(state.ask);
             ctx.send("pay", { id: "1", arguments: '{"amount": 5}' });
           }"#,
    );
    project.run("{}").failed("denied", &["`pay` needs approval"]);
    let asking = |amount| json!({ "question": "Allow pay?", "tool": "pay", "arguments": json!({ "amount": amount }).to_string() });
    let mut two_faced = asking(5);
    two_faced["action_requests"] = json!([{ "name": "pay", "args": { "amount": 1 } }]);
    let edit = json!({ "approved": true, "arguments": { "amount": 1 } });
    let cases = [
        (json!("Nice day?"), json!(true)),
        (asking(1), json!(true)),
        (asking(5), json!(false)),
        (asking(5), edit),
        (two_faced, json!(true)),
    ];
    for (thread, (question, answer)) in cases.into_iter().enumerate() {
        project.on(thread).run(json!({ "ask": question })).paused();
        project.on(thread).answer(answer).failed("denied", &["`pay` needs approval"]);
    }
    project.on("yes").run(json!({ "ask": asking(5) })).paused();
    let state = project.on("yes").answer(json!({ "approved": true, "by": "the owner" })).done();
    assert_eq!(state["messages"][0]["content"], "paid");
}

#[test]
fn a_caller_that_is_retried_repeats_only_the_children_that_had_no_effect() {
    let server = Server::counting();
    let body = "const got = [await ctx.call('pay'), await ctx.call('look')];
                if (got[1] < 4) throw new Error('not yet');
                return got;";
    let project = acting(&server, body);
    project.edit("graph.toml", "[nodes.main]", "[nodes.main]\nretry = { attempts = 2, backoff = '1ms' }");
    project.run("{}").failed("node", &["not yet"]);
    assert_eq!(project.resume().done()["out"], json!(["1", "4"]));
    assert_eq!(server.count("/pay"), 1);
}

#[test]
fn a_child_that_failed_goes_on_from_its_journal_on_new_code() {
    let server = Server::counting();
    let project = acting(&server, "return ctx.call('pay', 1);");
    project.edit("graph.toml", "[nodes.main]", "[nodes.main]\nretry = { attempts = 2, backoff = '1ms' }");
    project.edit("nodes.js", "'/pay', ctx.input)", "'/pay', ctx.input).then((paid) => paid.no.such)");
    project.run("{}").failed("node", &["`pay` failed: TypeError"]);
    project.edit("nodes.js", "paid.no.such", "paid");
    assert_eq!(project.resume().done()["out"], "1");
    assert_eq!(server.count("/pay"), 1);
}

#[test]
fn a_different_call_after_one_that_had_an_effect_waits_for_a_decision() {
    let server = Server::counting();
    let project = acting(&server, "return ctx.call('book', state.day);");
    project.run(json!({ "day": "Monday" })).paused();
    project.update(json!({ "day": "Friday" })).exits(0);
    let asked = &project.resume().paused()[0]["value"];
    assert_eq!(asked["reason"], "changed-request");
    assert_mentions(text(&asked["message"]), &["Monday", "Friday"]);
    assert_eq!(server.count("/pay"), 1);
    project.answer(json!("retry")).paused();
    assert_eq!(project.answer(true).done()["out"], json!(["2", true]));
}

#[test]
fn a_different_call_after_one_that_had_no_effect_just_runs() {
    let project = acting(&Server::counting(), "return ctx.call('ask', state.day);");
    project.run(json!({ "day": "Monday" })).paused();
    project.update(json!({ "day": "Friday" })).exits(0);
    assert_eq!(pluck(&project.resume().paused(), "value"), json!(["Friday"]));
}

#[test]
fn a_paused_caller_gains_no_callee_from_a_later_graph_and_loses_those_that_it_drops() {
    let server = Server::counting();
    let body = "ctx.interrupt('go?'); return Promise.all(['pay', 'look'].map((node) => caught(ctx.call(node))));";
    let project = acting(&server, body);
    project.edit("graph.toml", r#""look", "#, "");
    project.run("{}").paused();
    project.edit("graph.toml", r#""pay", "#, "'look', ");
    for message in items(&project.answer(true).done()["out"]) {
        assert_mentions(text(message), &["is not in the node's `calls`"]);
    }
    assert!(server.requests().is_empty());
}

#[test]
fn what_a_tool_wrote_before_a_pause_follows_its_key_or_is_refused() {
    let project = calling(
        "",
        "note = { writes = ['log'], tool.description = 'Notes' }\nlook = {}",
        "await ctx.call('note'); ctx.interrupt('go?'); return ctx.call('look');",
        "export const note = () => ({ log: ['noted'] }), look = (state) => state.notes;",
    );
    for thread in ["renamed", "narrowed", "removed"] {
        project.on(thread).run("{}").paused();
    }
    project.edit("graph.toml", r#"["log"]"#, "['notes']");
    project.edit("graph.toml", r#"log = "append""#, "notes = { reducer = 'append', renamed_from = 'log' }");
    assert_eq!(project.on("renamed").answer(true).done(), json!({ "out": ["noted"], "notes": ["noted"] }));

    project.edit("graph.toml", "renamed_from", "schema.items.type = 'integer', renamed_from");
    project.on("narrowed").answer(true).failed("graph", &["wrote `notes`", "integer"]);
    project.edit("graph.toml", ", renamed_from = 'log'", "");
    project.on("removed").answer(true).failed("graph", &["wrote `log`", "no longer declared"]);
}

#[test]
fn a_called_subgraph_pauses_fails_and_forks_inside() {
    let server = Server::counting();
    let project = calling(
        "",
        "inner.run = 'inner.toml'",
        "return ctx.call('inner');",
        "import { post } from './server.js';
         export const pay = async (_, ctx) => ({ log: [await post(ctx, '/pay')] });
         export const ask = (_, ctx) => ({ log: [ctx.interrupt('ok?').bug.here] });",
    )
    .with_graph(
        "inner.toml",
        "start = 'pay'\nstate.log = 'append'\nnodes = { pay = { next = 'ask', allow.http = ['${SERVER}'] }, ask = {} }",
    )
    .with_server(&server);
    assert_eq!(pluck(&project.run(json!({ "log": ["outer"] })).paused(), "path"), json!([["main", "inner"]]));
    project.update(json!({ "log": ["edit"] })).exits(0);
    project.answer(1).failed("node", &["`inner` failed: node `ask`"]);
    project.edit("nodes.js", ".bug.here", "");
    assert_eq!(project.resume().done()["out"], json!({ "log": ["1", 1] }));

    project.fork(&project.checkpoint_after("pay")).paused();
    assert_eq!(project.answer(2).done()["out"], json!({ "log": ["1", 2] }));
    assert_eq!(server.count("/pay"), 1);
}

#[test]
fn cancelling_a_run_stops_its_children_and_a_resume_goes_on() {
    let (server, gate) = Server::gated();
    let project = acting(&server, "return [await ctx.call('pay'), await ctx.call('look')];");
    project.edit("nodes.js", "/look", "/gate");
    let run = project.stream("{}");
    server.wait_for("/gate", 1);
    run.ctrl_c();
    assert_eq!(run.finish().json()["error"]["kind"], "cancelled");
    gate.open();
    project.resume().done();
    assert_eq!(server.count("/pay"), 1);
}
