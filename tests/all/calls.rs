//! `ctx.call`: nodes and subgraphs that run as child tasks.

use crate::support::*;

/// `main` runs `body`, and stores what that returns as `out`. `nodes` has the settings of the nodes that it may call.
pub fn calling(settings: &str, nodes: &str, body: &str, functions: &str) -> Project {
    let callees: toml::Table = nodes.parse().unwrap();
    let calls = json!(Vec::from_iter(callees.keys()));
    Project::new(
        &format!(
            "{settings}\nstart = 'main'\nstate = {{ out = 'replace', day = 'replace', log = 'append' }}\n\
             [nodes]\nmain.calls = {calls}\n{nodes}"
        ),
        &format!(
            "const caught = (call) => call.catch((error) => error.message);
             export const main = async (state, ctx) => ({{ out: await (async () => {{ {body} }})() }});
             {functions}"
        ),
    )
}

#[test]
fn a_call_gives_what_the_node_returns_and_writes_none_of_it() {
    let project = calling(
        "",
        "double = { config.by = 2, next = 'b' }\nb = {}",
        "return [await ctx.call('double', 21), await ctx.call('b'), ctx.caller];",
        &format!("{LOGGERS} export const double = (state, ctx) => [ctx.input * ctx.config.by, state.day, ctx.caller];"),
    );
    let state = project.run(json!({ "day": "Monday" })).done();
    assert_eq!(state, json!({ "out": [[42, "Monday", "main"], { "log": ["b"] }, null], "day": "Monday", "log": [] }));
    assert_eq!(project.steps(), "main");
}

#[test]
fn python_and_rust_nodes_call_and_are_called() {
    let project = Project::new(
        &format!(
            "start = 'first'\nstate.out = 'replace'\n[nodes]\n\
             first = {{ run = 'nodes.py#first', calls = ['relay', 'echo'] }}\n\
             relay = {{ run = {}, calls = ['echo'] }}\necho.run = 'nodes.py#echo'",
            rust_node("relay")
        ),
        "",
    )
    .with(
        "nodes.py",
        "def first(state, ctx):\n    \
             together = ctx.wait(ctx.start.call('echo', n) for n in (1, 2))\n    \
             return {'out': [ctx.call('relay', 'é'), together]}\n\
         def echo(state, ctx):\n    return [ctx.caller, ctx.input]\n",
    );
    assert_eq!(project.run("{}").done()["out"], json!([["first", ["relay", "é"]], [["first", 1], ["first", 2]]]));
}

#[test]
fn calls_overlap() {
    let (server, gate) = Server::gated();
    let project = calling(
        "",
        "wait.allow.http = ['${SERVER}']",
        "return (await Promise.all([1, 1, 2].map((n) => ctx.call('wait', n)))).length;",
        "import { get } from './server.js'; export const wait = (_, ctx) => get(ctx, '/gate');",
    )
    .with_server(&server);
    let run = project.stream("{}");
    server.wait_for("/gate", 3);
    gate.open();
    assert_eq!(run.finish().done()["out"], 3);
}

#[test]
fn a_child_has_its_own_grants_and_limits_and_its_caller_handles_its_failure() {
    let server = Server::counting();
    let project = calling(
        "",
        "fetch.allow.http = ['${SERVER}']\nblind.reads = []\nspin.limits.cpu = '50ms'\nleave.goto = ['fetch']",
        "const calls = ['fetch', 'blind', 'spin', 'leave', 'main', 'fetc'].map((node) => caught(ctx.call(node)));
         return Promise.all([...calls, caught(get(ctx, '/'))]);",
        "import { get } from './server.js';
         export const fetch = (_, ctx) => get(ctx, '/');
         export const blind = (_, ctx) => (console.log('private'), ctx.count('log'));
         export function spin() { for (;;); }
         export const leave = (_, ctx) => ctx.goto('fetch');",
    )
    .with_server(&server);
    let out = project.run("{}").done()["out"].take();
    let expected: [&[&str]; 7] = [
        &["1"],
        &["`blind` failed", "`reads`"],
        &["`spin` failed", "cpu"],
        &["`leave` failed", "returns to its caller"],
        &["`main` is not in the node's `calls`"],
        &["`fetch`"],
        &["allow.http"],
    ];
    for (message, words) in items(&out).iter().zip(expected) {
        assert_mentions(text(message), words);
    }
    assert!(!out.to_string().contains("private"), "a child's log reached its caller: {out}");
}

#[test]
fn time_spent_in_a_child_is_not_the_callers() {
    let project = calling(
        "",
        "slow = {}",
        "return ctx.call('slow');",
        "export const slow = (_, ctx) => ctx.sleep(2500).then(() => 1);",
    );
    project.edit("graph.toml", "[nodes.main]", "[nodes.main]\nlimits.timeout = '2s'");
    assert_eq!(project.run("{}").done()["out"], 1);
}

#[test]
fn children_count_against_the_budget_across_a_pause() {
    let project = |tasks| {
        calling(
            &format!("budget.tasks = {tasks}"),
            "one = {}\nask = {}",
            "return [await ctx.call('one'), await ctx.call('ask'), await ctx.call('one')];",
            "export const one = () => 1, ask = (_, ctx) => ctx.interrupt('ok?');",
        )
    };
    let (enough, short) = (project(4), project(3));
    enough.run("{}").paused();
    assert_eq!(enough.answer(2).done()["out"], json!([1, 2, 1]));
    short.run("{}").paused();
    short.answer(2).failed("limit", &["budget.tasks"]);
}

#[test]
fn recursion_stops_at_the_depth_limit() {
    let project = calling(
        "",
        "down.calls = ['down']",
        "return [await ctx.call('down', 15), await caught(ctx.call('down', 16))];",
        "export const down = async (_, ctx) => ctx.input && 1 + (await ctx.call('down', ctx.input - 1));",
    );
    let out = project.run("{}").done()["out"].take();
    assert_eq!(out[0], 15);
    assert_mentions(text(&out[1]), &["nested past the limit of 16"]);
}

#[test]
fn max_concurrency_holds_for_children_and_a_caller_does_not_starve_them() {
    let in_flight = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let server = Server::new(move |_| {
        let at_once = in_flight.fetch_add(1, std::sync::atomic::Ordering::SeqCst) + 1;
        std::thread::sleep(std::time::Duration::from_millis(20));
        in_flight.fetch_sub(1, std::sync::atomic::Ordering::SeqCst);
        Reply::ok(at_once)
    });
    let project = calling(
        "max_concurrency = 1",
        "middle.calls = ['leaf']\nleaf.allow.http = ['${SERVER}']\ninner.run = 'inner.toml'",
        "return Promise.all([ctx.call('middle'), ctx.call('leaf'), ctx.call('inner')]);",
        "import { get } from './server.js';
         export const middle = (_, ctx) => Promise.all([ctx.call('leaf'), ctx.call('leaf')]);
         export const leaf = (_, ctx) => get(ctx, '/');
         export const relay = async (_, ctx) => ({ got: await ctx.call('leaf') });",
    )
    .with_graph(
        "inner.toml",
        "start = 'relay'\nstate.got = 'replace'\nnodes = { relay.calls = 'leaf', leaf.allow.http = ['${SERVER}'] }",
    )
    .with_server(&server);
    assert_eq!(project.run("{}").done()["out"], json!([["1", "1"], "1", { "got": "1" }]));
}

/// Three levels of a thousand callers need more instances than there are.
#[test]
fn callers_give_up_their_instances_when_those_are_short() {
    let project = Project::new(
        &format!(
            "start = [{{ to = 'top', each = 'state.items' }}]\nstate = {{ items = 'replace', n = 'sum' }}\n[nodes]\n\
             top = {{ run = {chain}, calls = 'middle', config.callee = 'middle' }}\n\
             middle = {{ run = {chain}, calls = 'lower', config.callee = 'lower' }}\n\
             lower = {{ run = {chain}, calls = 'leaf', config.callee = 'leaf' }}\nleaf.run = {chain}",
            chain = rust_node("chain")
        ),
        "",
    );
    assert_eq!(project.run(json!({ "items": vec![0; 1000] })).done()["n"], 4000);
}

/// Twenty callers of 230 MB hold all the memory that guests may have, and each child needs as much again.
#[test]
fn callers_give_up_their_memory_when_that_is_short() {
    let project = Project::new(
        &format!(
            "start = [{{ to = 'top', each = 'state.items' }}]\nstate = {{ items = 'replace', n = 'sum' }}\n[nodes]\n\
             top = {{ run = {chain}, calls = 'leaf', config = {{ callee = 'leaf', megabytes = 230 }} }}\n\
             leaf = {{ run = {chain}, config.megabytes = 230 }}",
            chain = rust_node("chain")
        ),
        "",
    );
    assert_eq!(project.with_env("OSIER_MAX_MEMORY", "4GiB").run(json!({ "items": vec![0; 20] })).done()["n"], 40);
}

#[test]
fn a_called_subgraph_has_its_own_state_and_its_steps_show_in_history() {
    let project = calling(
        "",
        "inner.run = 'inner.toml'",
        "return [await ctx.call('inner', { log: ['given'] }), await caught(ctx.call('inner', { lgo: [] })),
                 await caught(ctx.call('inner', 7))];",
        &format!("{LOGGERS} export const peek = (state) => ({{ log: [state.day ?? 'no day'], own: 1 }});"),
    )
    .with_graph(
        "inner.toml",
        "start = 'a'\noutput = 'log'\nstate = { log = 'append', day = 'replace', own = 'sum' }\n\
         nodes = { a.next = 'peek', peek = {} }",
    );
    let state = project.run(json!({ "day": "Monday", "log": ["outer"] })).done();
    assert_eq!((&state["out"][0], &state["log"]), (&json!({ "log": ["given", "a", "no day"] }), &json!(["outer"])));
    assert_mentions(text(&state["out"][1]), &["no input key `lgo`", "`log`"]);
    assert_mentions(text(&state["out"][2]), &["an object"]);
    assert_eq!(project.state_at(&project.checkpoint_after("a")), json!({ "log": ["given", "a"], "own": 0 }));
}

#[test]
fn a_tools_writes_reach_the_state_and_later_calls_in_the_order_of_the_calls() {
    let project = calling(
        "",
        "note = { writes = ['log'], tool.description = 'Notes' }",
        "await Promise.all([ctx.call('note', { wait: 80 }), ctx.call('note', { wait: 0 })]);
         return [await ctx.call('note', { wait: 1 }), state.log];",
        "export const note = async (state, ctx) => (await ctx.sleep(ctx.input.wait), { log: [ctx.input.wait], saw: state.log });",
    );
    let state = project.run("{}").done();
    assert_eq!(state, json!({ "out": [{ "log": [1], "saw": [80, 0] }, []], "log": [80, 0, 1] }));
}

#[test]
fn overlapping_calls_that_set_one_key_conflict_and_consecutive_ones_do_not() {
    let project = |body| {
        let functions = "export const bump = (state) => ({ day: state.day + 1 });";
        calling("", "bump = { writes = ['day'], tool.description = 'Bumps' }", body, functions)
    };
    let input = json!({ "day": 0 });
    assert_eq!(project("await ctx.call('bump'); await ctx.call('bump'); return 0;").run(&input).done()["day"], 2);
    project("return Promise.all([ctx.call('bump'), ctx.call('bump')]);")
        .run(&input)
        .failed("conflict", &["`day`", "overlapping calls to `bump`"]);
    let both = project("return ctx.call('bump');");
    both.edit("nodes.js", "({ out:", "({ day: 9, out:");
    both.run(&input).failed("conflict", &["`day`", "a tool that it called"]);
}

#[test]
fn calls_show_in_streams_and_history() {
    let project = calling(
        "",
        "middle.calls = ['leaf']\nleaf = {}",
        "return ctx.call('middle', 1);",
        "export const middle = async (_, ctx) => [await ctx.call('leaf', 2), await caught(ctx.call('leaf', 0))];
         export function leaf(_, ctx) { ctx.emit(ctx.input); if (!ctx.input) throw new Error('zero'); return 3; }",
    );
    let outcome = project.stream("{}").finish();
    assert_eq!(pluck(&outcome.events("custom"), "path"), json!([["main", "middle"], ["main", "middle"]]));
    let updates = outcome.events("update");
    assert_eq!(pluck(&updates, "node"), json!(["leaf", "middle", "main"]));
    assert_eq!(pluck(&updates, "path"), json!([["main", "middle"], ["main"], []]));

    let calls = project.history()[1]["calls"].take();
    assert_eq!((pluck(&calls, "caller"), pluck(&calls, "node")), (json!(["main"]), json!(["middle"])));
    let inner = &calls[0]["calls"];
    assert_eq!((pluck(inner, "input"), pluck(inner, "result")), (json!([2, 0]), json!([3, null])));
    assert_mentions(text(&inner[1]["error"]["message"]), &["zero", "nodes.js"]);
    project.osier(&["history", ".", "--thread", "t"]).mentions(&["middle called leaf with 2, which returned 3"]);
}

#[test]
fn a_subgraph_that_is_a_tool_shares_no_key_with_its_parent() {
    let project =
        calling("", "inner = { run = 'inner.toml', tool.description = 'Logs' }", "return ctx.call('inner');", LOGGERS)
            .with_graph("inner.toml", "start = 'a'\nstate.log = 'replace'\nnodes.a = {}");
    assert_eq!(project.run(json!({ "log": [1] })).done(), json!({ "out": { "log": ["a"] }, "log": [1] }));
    project.edit("graph.toml", "[nodes.inner]", "[nodes.inner]\nreads = ['log']");
    project.run("{}").refused("graph", &["takes no `reads`"]);
}

#[test]
fn check_and_draw_show_calls_and_bad_lists_are_refused() {
    let project = calling("", "a = {}", "return 1;", LOGGERS);
    let checked = project.osier(&["check", "."]);
    assert!(!checked.exits(0).mentions(&["calls a"]).to_string().contains("warning"), "{checked}");
    project.osier(&["draw", "."]).exits(0).mentions(&["call"]);
    for (nodes, words) in [
        ("a.calls = ['aa']", &["unknown node `aa`"][..]),
        ("a.calls = ['main', 'main']", &["twice"]),
        ("a = { run = 'std:agent', calls = ['main'] }", &["`std:agent` has no use for `calls`", "`tools`"]),
        ("a.pause = 'before'", &["`pause`", "`approve`"]),
        ("a = { tool.description = 'Leaves', next = 'main' }", &["hands off"]),
    ] {
        calling("", nodes, "return 1;", LOGGERS).run("{}").refused("graph", words);
    }
}
