//! `std:python` and `std:javascript`, given programs that mean well. See `untrusted::programs` for the others.

use osier::{Call, Json, Runtime};

use crate::examples::example;
use crate::support::model::{MODELS, calls, says, scripted, sent, user};
use crate::support::{Process, Project, Reply, Server, Value, assert_mentions, json, pluck, text};

const GRAPH: &str = r#"
    start = "py"
    state = { messages = "messages", notes = "append" }
    nodes.py = { run = "std:python", calls = ["add", "echo", "fail", "post", "pay"], allow.files = ["data"] }
    nodes.js = { run = "std:javascript", calls = ["add", "echo", "fail", "post", "pay"], allow.files = ["data"] }
    nodes.echo = {}
    nodes.fail = {}
    nodes.post = { allow.http = ["${SERVER}"] }
    nodes.pay = { allow.http = ["${SERVER}"], tool = { description = "Pays.", approve = true } }

    [nodes.add.tool]
    description = "Adds."
    schema = { type = "object", required = ["from"], properties = { step.type = "number", from.type = "number" } }"#;

const NODES: &str = r#"
    import { post as send } from "./server.js";
    export const add = (state, { input }) => input.from + (input.step ?? 1);
    export const echo = (state, ctx) => ({ got: ctx.input });
    export const fail = () => { console.log("private"); throw new Error("no luck"); };
    export const post = (state, ctx) => send(ctx, `/${ctx.input}`, "");
    export const pay = (state, ctx) => send(ctx, "/pay", "");"#;

/// Its `post` and `pay` work once it is given a server.
fn project() -> Project {
    Project::new(GRAPH, NODES).with("data/a.txt", "granted").with("server.js", "export const post = null;")
}

/// The project with an agent in front of the node `tool`.
fn with_agent(project: Project, tool: &str, model: &Server) -> Project {
    let agent = format!("nodes.agent = {{ run = 'std:agent', tools = ['{tool}'], allow.models = ['default'] }}");
    project
        .write_graph("graph.toml", &(GRAPH.replace(r#"start = "py""#, &format!("start = 'agent'\n{agent}")) + MODELS));
    project.with_model(model)
}

fn writes(tool: &str, code: &str) -> Reply {
    calls(&[(tool, &json!({ "code": code }).to_string())])
}

pub async fn run(runtime: &Runtime, node: &str, code: &str) -> Value {
    let call = Call::new(node, Json::empty_object()).input(Json::of(&json!({ "code": code })));
    runtime.call(call).await.unwrap().to().unwrap()
}

async fn check_values(node: &str, cases: &[(&str, Value)]) {
    let project = project();
    let runtime = project.runtime();
    for (code, value) in cases {
        let result = run(&runtime, node, code).await;
        assert_eq!((&result["value"], &result["error"]), (value, &Value::Null), "{code}");
    }
}

#[tokio::test]
async fn a_python_program_gives_the_value_of_its_last_expression() {
    let cases = [
        ("", json!(null)),
        ("x = 2\nx * 21  # the answer\n\n# done", json!(42)),
        ("max(\n1,\n2\n)", json!(2)),
        ("x = 1; x + 1", json!(2)),
        ("x = '''\n1'''", json!(null)),
        ("x = 1 + \\\n2", json!(null)),
        ("x = 1\r\nx", json!(1)),
        ("if True:\n    5", json!(null)),
        // Nothing else would show that the host has stopped doing this, since it only saves time.
        ("import json, sys\nsys._is_immortal(json.loads), sys._is_immortal([])", json!([true, false])),
        ("__name__, {1}, b'a'", json!("('__main__', {1}, b'a')")),
        (
            "import dataclasses, pickle\n@dataclasses.dataclass\nclass P:\n  x: 'int'\npickle.loads(pickle.dumps(P(1)))",
            json!({"x": 1}),
        ),
        ("import asyncio\nx = await asyncio.sleep(0, 1)\nawait asyncio.sleep(0, x + 1)", json!(2)),
        ("import sys\nsys.exit(0)\n1", json!(null)),
        ("import sys\nsys.stdout.reconfigure(encoding='utf-8')", json!(null)),
        ("import os\nos.listdir(), open('data/a.txt').read()", json!([["data", "tmp"], "granted"])),
        ("import sqlite3\nsqlite3.connect(':memory:').execute('select 1').fetchall()", json!([[1]])),
        (
            "import sys\nwas = 'plistlib' in sys.modules\nimport plistlib\nwas, plistlib.loads(plistlib.dumps(1))",
            json!([false, 1]),
        ),
        ("add(1), add(1, 2), add(from_=1, step=5), add(**{'from': 7})", json!([2, 3, 6, 8])),
        ("echo([1]), echo(a=1), echo()", json!([{"got": [1]}, {"got": {"a": 1}}, {"got": {}}])),
        ("[call.result() for call in [add.start(n) for n in range(3)]]", json!([1, 2, 3])),
        ("import asyncio\nawait asyncio.gather(add.start(1), add.start(2))", json!([2, 3])),
        ("try:\n  fail()\nexcept ToolError as error:\n  why = str(error)\nwhy.endswith(': no luck')", json!(true)),
    ];
    check_values("py", &cases).await;
}

#[tokio::test]
async fn a_javascript_program_gives_the_value_of_its_last_expression() {
    let cases = [
        ("", json!(null)),
        ("const x = 2\nx * 21 // the answer", json!(42)),
        ("if (true) return 1; 2", json!(1)),
        ("#!/usr/bin/env node\n1", json!(1)),
        ("const a = 1, b = 2\n{ a, b }", json!({"a": 1, "b": 2})),
        ("const a = 1; {\"a\": a, b: await add({ from: a })};", json!({"a": 1, "b": 2})),
        ("{\n  rows: [\n    { a: 1 },\n    { a: 2 },\n  ],\n} // done", json!({"rows": [{"a": 1}, {"a": 2}]})),
        ("const a = 1\nif (a)\n{ a }", json!(null)),
        ("{ let a = 1; a }", json!(null)),
        ("{ if (state) { state } }", json!(null)),
        ("add({ from: 1 }).then(() => process.exit(0)).catch(() => process.exit(1))", json!(null)),
        ("new Set([1])", json!("Set [1]")),
        ("(1234.5).toLocaleString('en-US')", json!("1,234.5")),
        (
            "import fs, { readdirSync as list } from 'node:fs'\n;[list('data'), fs.readFileSync('data/a.txt', 'utf8')]",
            json!([["a.txt"], "granted"]),
        ),
        ("[require('path').basename('a/b'), (await import('node:path')).extname('a.c')]", json!(["b", ".c"])),
        ("await Promise.all([add({ from: 1 }), echo([1]), echo()])", json!([2, {"got": [1]}, {"got": {}}])),
        ("\nnew Error().stack", json!("    at line 2: new Error().stack")),
        ("const add = 1; add", json!(1)),
        (
            "await fail().catch((error) => error instanceof ToolError && error.message.endsWith(': no luck'))",
            json!(true),
        ),
    ];
    check_values("js", &cases).await;
}

/// The body of an `async` function each.
const ASYNC_PROGRAMS: [&str; 14] = [
    "const f = async (a, b = 2) => ({ sum: a + await b })\nconst g = async x => x\nreturn [await f(1), await g(2)]",
    "let n = 1\nawait null\nn++\nawait\n  null\nreturn -await n + await await 3 * 2",
    "async function f(a) { var a = a + arguments.length; return n => a + n }\nreturn (await f(1, 0))(1)",
    "return await (async function fact(n) { return n ? n * await fact(n - 1) : 1 })(4)",
    "const o = { n: 1, async m() { return (async () => this.n + arguments[0])() }, async ['c']() { return 5 } }\nreturn [await o.m(2), await o.c()]",
    "class A { async m() { return this.n } }\nclass B extends A { n = 1\n static async s() { return 3 }\n async m() { return 1 + await (async () => super.m())() }\n async #p() { return 4 }\n p = async () => this.#p() }\nreturn [await new B().m(), await B.s(), await new B().p()]",
    "try { await (async ({ a }) => { throw a })({ a: 1 }) } catch (e) { try { await Promise.reject(2) } catch (f) { return [e, f] } }",
    "async function* g() { const sent = yield await 1; yield* [sent]; yield* h(); return 9 }\nasync function* h() { yield 3 }\nconst it = g()\nreturn [await it.next(), await it.next(2), await it.next(), await it.next()]",
    "const all = []\nouter: for await (const [a, b] of [Promise.resolve([1, 2]), [3, 4], [5, 6]]) { if (a === 1) continue outer; all.push(a + b); break }\nreturn all",
    "const log = []\nasync function* g() { try { yield 1; yield 2 } finally { await null; log.push('closed') } }\nlet x\nfor await (x of g()) break\nawait new Promise((r) => setTimeout(r, 1))\nreturn [x, log]",
    "const log = []\nconst f = async (n) => { log.push(n); await null; log.push(n + 10) }\nawait Promise.all([f(1), f(2)])\nreturn log",
    "switch (await 1) { case await 1: return `a${await 2}b${'await async'}` }",
    "return Promise.all([1, 2].map(async function (n) { return n * this.by }, { by: 3 }))",
    "const o = { async *g() { for await (const n of [1, 2]) yield n * 2 } }\nconst all = []\nfor await (const n of o.g()) all.push(n)\nreturn all",
];

#[tokio::test]
async fn rewritten_async_functions_give_what_node_gives() {
    let project = Project::empty();
    let script = "const run = (code) => new (async () => {}).constructor(code)();
                  Promise.all(JSON.parse(process.argv[1]).map(run)).then((all) => console.log(JSON.stringify(all)))";
    let expected = Process::start(project.program("node").args(["-e", script, &json!(ASYNC_PROGRAMS).to_string()]));
    let expected: Vec<Value> = serde_json::from_value(expected.finish().ok()).unwrap();
    assert_eq!(expected.len(), ASYNC_PROGRAMS.len());
    check_values("js", &Vec::from_iter(ASYNC_PROGRAMS.into_iter().zip(expected))).await;
}

#[tokio::test]
async fn an_error_has_the_programs_own_lines_and_comes_with_the_output() {
    let project = project();
    let runtime = project.runtime();
    let python = "import json\nprint('a', end='')\nprint('b')\ndef f():\n    json.loads('{')\nf()";
    let result = run(&runtime, "py", python).await;
    let frames = Vec::from_iter(text(&result["error"]).lines().filter(|line| line.starts_with("  File")));
    assert_eq!(frames, [r#"  File "<code>", line 6, in <module>"#, r#"  File "<code>", line 5, in f"#]);
    assert_mentions(text(&result["error"]), &["json.loads('{')", "JSONDecodeError: Expecting property name"]);
    assert_eq!(result["output"], "ab\n");

    let javascript = "console.log('ab')\nasync function f() {\n  await null\n  null.x\n}\nawait f()";
    let error = "TypeError: cannot read property 'x' of null\n    at line 4: null.x";
    assert_eq!(run(&runtime, "js", javascript).await, json!({"output": "ab\n", "error": error}));

    let pieces = "process.stdout.write('a'); process.stderr.write(Buffer.from('b')); console.log('c'); process.exit()";
    assert_eq!(run(&runtime, "js", pieces).await, json!({"output": "abc\n"}));

    let cases: [(_, _, &[&str]); 18] = [
        ("py", "x = 1\nx +* 2", &["line 2", "SyntaxError"]),
        ("py", "\nadd(step=1)", &["line 2", "ToolError: `add` failed", "bad arguments"]),
        ("py", "add(1, from_=2)", &["multiple values for argument 'from_'"]),
        ("py", "import sys\nsys.exit(3)", &["SystemExit: 3"]),
        ("py", "import pandas", &["No module named 'pandas'", "`config.packages`"]),
        ("py", "import ctypes", &["`ctypes` cannot work in WebAssembly"]),
        ("py", "import subprocess\nsubprocess.run('ls')", &["cannot start programs"]),
        ("py", "import fcntl", &["`fcntl` is not available in WebAssembly"]),
        ("py", "import multiprocessing\nmultiprocessing.Pool(2)", &["cannot start processes"]),
        ("py", "import threading\nthreading.Thread().start()", &["cannot start threads", "`name.start(...)`"]),
        ("js", "try { process.exit(2) } catch {}; 1", &["exited with the status 2"]),
        ("js", "\nprocess.exit(3)", &["exited with the status 3", "at line 2"]),
        ("js", "1\n{ a: 1, b: }", &["SyntaxError", "at line 2"]),
        ("js", "throw 5n", &["Uncaught 5n"]),
        ("js", "1\nlet = = 2", &["SyntaxError", "at line 2"]),
        ("js", "\nawait add({})", &["ToolError: `add` failed", "bad arguments", "at line 2"]),
        ("js", "import 'lodash'", &["cannot find the module `lodash`"]),
        ("js", "(async () => { await add({ from: 1 }); throw new Error('late') })(); 1", &["late"]),
    ];
    for (node, code, words) in cases {
        let result = run(&runtime, node, code).await;
        assert_mentions(result["error"].as_str().unwrap_or_else(|| panic!("{code}: {result}")), words);
    }
}

#[test]
fn calls_overlap() {
    // Neither request is answered until both have come.
    let both = std::sync::Barrier::new(2);
    let server = Server::new(move |request| {
        both.wait();
        Reply::ok(&request.path)
    });
    let project = project().with_server(&server);
    let python = "[call.result() for call in [post.start('a'), post.start('b')]]";
    for (node, code) in [("py", python), ("js", "await Promise.all([post('a'), post('b')])")] {
        let result = project.osier(&["call", ".", node, "--json", "--input", &json!({ "code": code }).to_string()]);
        assert_eq!(result.ok(), json!({"output": "", "value": ["/a", "/b"]}));
    }
}

#[test]
fn an_approval_in_a_program_pauses_it_and_nothing_is_repeated() {
    let python =
        "print(post('before'))\nprint(pay())\ntry:\n  pay()\nexcept ToolError as e:\n  print(e)\npost('after')";
    let javascript = "console.log(await post('before'))\nconsole.log(await pay())\n\
                      await pay().catch((e) => console.log(e.message))\nawait post('after')";
    for (node, code, signature) in [
        ("py", python, "add(from_: float, step: float = ...)"),
        ("js", javascript, "add({from: number, step?: number})"),
    ] {
        let server = Server::new(|request| Reply::ok(&request.path));
        let model = scripted([writes(node, code), says("Paid once.")]);
        let project = with_agent(project().with_server(&server), node, &model);
        let first = project.exec("run", &["--stream", "--input", &user("Pay.").to_string()]);
        assert_eq!(first.paused()[0]["value"]["tool"], "pay");
        assert_eq!((server.requests().len(), first.events("log")), (1, json!([])));
        project.answer(true).paused();
        project.answer(r#""too much""#).done();

        let paths = Vec::from_iter(server.requests().into_iter().map(|request| request.path));
        assert_eq!(paths, ["/before", "/pay", "/after"]);
        let requests = model.requests();
        let lines = Vec::from_iter(text(&sent(&requests[1])[2]["content"]).lines().map(str::to_owned));
        assert_eq!([&lines[0], &lines[1], &lines[3]], ["/before", "/pay", "Result: /after"], "{lines:?}");
        assert_mentions(&lines[2], &["declined", "too much"]);
        let offered = &requests[0].json()["tools"][0]["function"];
        assert_eq!(offered["parameters"]["required"], json!(["code"]));
        assert_mentions(text(&offered["description"]), &[signature, "Adds.", "echo(input)", "files and folders: data"]);
    }
}

#[test]
fn a_model_is_shown_little_and_a_tool_table_overrides_the_defaults() {
    let model = scripted([writes("py", "print('a' * 9000 + 'z')\n'b' * 9000"), writes("py", "1 / 0"), says("Done.")]);
    let project = with_agent(project(), "py", &model);
    let own = "run = \"std:python\"\nconfig.max_output = 100\ntool = { description = 'Computes.', approve = true }";
    project.edit("graph.toml", "run = \"std:python\"", own);
    assert_eq!(project.run(user("Go.")).paused()[0]["value"]["tool"], "py");
    project.answer(true).paused();
    let messages = &project.answer(true).done()["messages"];
    assert!(text(&messages[2]["content"]).len() < 300);
    assert_mentions(text(&messages[2]["content"]), &["aaa\n[8902 bytes are left out]\naaa", "az\nResult: bbb"]);
    assert_eq!(pluck(messages, "status"), json!([null, null, null, null, "error", null]));
    let description = model.requests()[0].json()["tools"][0]["function"]["description"].take();
    assert!(text(&description).starts_with("Computes.\n\n") && text(&description).contains("add(from_"));
}

const STEPS: &str = r#"
    start = "py"
    state = { program = "replace", result = "replace", n = "sum", seen = "replace" }
    env = { SHARED = "1" }
    nodes.caller = { calls = ["js"], writes = ["seen"] }
    nodes.js = { run = "std:javascript" }
    nodes.double = {}

    [nodes.py]
    run = "std:python"
    reads = ["n"]
    writes = ["n"]
    calls = ["double"]
    env = { OWN = "2" }
    allow.context = true
    config = { from = "program", to = "result" }
    next = "caller""#;

#[test]
fn it_is_a_plain_node_and_a_callee_also_once_built() {
    let nodes = r#"export const double = (state, ctx) => ctx.input * 2;
                   export const caller = async (state, ctx) => ({ seen: await ctx.call("js", { code: "console.log(1); 2" }) });"#;
    let project = Project::new(STEPS, nodes);
    project.osier(&["build", "."]).exits(0);
    let program = "import os\nprint(dict(os.environ), ctx.context)\n{'n': double(state['n']), 'seen': 0}";
    for graph in [".", "dist"] {
        let input = json!({"program": program, "n": 5}).to_string();
        let state = project.osier(&["run", graph, "--json", "--input", &input, "--context", r#"{"a": 1}"#]).done();
        assert_eq!(state["result"], json!({"output": "{'OWN': '2'} {'a': 1}\n", "value": {"n": 10, "seen": 0}}));
        assert_eq!((&state["n"], &state["seen"]), (&json!(15), &json!({"output": "1\n", "value": 2})));
    }
    assert_mentions(text(&project.run("{}").done()["result"]["error"]), &["there is no program"]);

    project.edit("graph.toml", r#"to = "result""#, "");
    let failed = project.on("u").exec("run", &["--stream", "--input", r#"{"program": "print('a')\n1 / 0"}"#]);
    failed.failed("node", &["line 2", "ZeroDivisionError"]);
    assert_eq!(pluck(&failed.events("log"), "data"), json!(["a"]));
}

#[test]
fn what_tools_wrote_is_stored_however_the_program_ends() {
    let graph = r#"
        start = ["py", "js"]
        state = { python = "replace", javascript = "replace", results = "append", notes = "append" }
        nodes.py = { run = "std:python", calls = ["note"], config = { from = "python", to = "results" } }
        nodes.js = { run = "std:javascript", calls = ["note"], config = { from = "javascript", to = "results" } }
        nodes.note = { writes = ["notes"], tool.description = "Notes." }"#;
    let project = Project::new(graph, "export const note = (state, { input }) => ({ notes: [input.text] });");
    let cases = [
        ("1 / 0", "null.x"),
        ("bytearray(1 << 30)", "new ArrayBuffer(1 << 30)"),
        ("import os; os._exit(1)", "Promise.reject(new Error('unhandled')); 1"),
    ];
    for (thread, (python, javascript)) in cases.into_iter().enumerate() {
        let input = json!({
            "python": format!("note(text='a')\n{python}"),
            "javascript": format!("await note({{ text: 'a' }});\n{javascript}"),
        });
        let state = project.on(thread.to_string()).run(input).done();
        assert!(state["results"][0]["error"].is_string() && state["results"][1]["error"].is_string(), "{state}");
        assert_eq!(state["notes"], json!(["a", "a"]), "{python}");
    }
}

#[test]
fn a_called_program_writes_its_keys() {
    let graph = r#"
        start = "caller"
        state.total = "sum"
        nodes.caller.calls = ["js"]
        nodes.js = { run = "std:javascript", writes = ["total"] }"#;
    let caller = "export async function caller(state, ctx) { await ctx.call('js', { code: '{ total: 2 }' }); }";
    assert_eq!(Project::new(graph, caller).run(json!({})).done(), json!({ "total": 2 }));
}

#[test]
fn a_value_that_would_write_a_key_must_be_json() {
    for (run, bad, other) in [
        ("std:python", "{'total': float('nan')}", "{'other': float('nan')}"),
        ("std:javascript", "{ total: NaN }", "{ other: NaN }"),
    ] {
        let node = format!("nodes.a = {{ run = '{run}', writes = ['total'], config.from = 'code' }}");
        let graph = format!("start = 'a'\nstate = {{ code = 'replace', total = 'replace' }}\n{node}");
        let project = Project::empty().with("graph.toml", graph);
        project.run(json!({ "code": other })).done();
        project.run(json!({ "code": bad })).failed("node", &["NaN", "JSON cannot hold"]);
    }
}

#[test]
fn a_python_node_can_name_packages() {
    let graph = "start = 'py'\nnodes.py = { run = 'std:python', config.packages = ['humanize==4.12.3'] }";
    let input = json!({"code": "import humanize\nhumanize.intcomma(1234)"}).to_string();
    let result = Project::empty().with("graph.toml", graph).osier(&["call", ".", "py", "--json", "--input", &input]);
    assert_eq!(result.ok()["value"], "1,234");
}

#[test]
fn bad_settings_are_refused_by_name() {
    let cases = [
        ("run = 'std:python', config.too = 'a'", "unknown field `too`"),
        ("run = 'std:python', config.to = 'missing'", "unknown state key `missing`"),
        ("run = 'std:python', config.to = 'messages'", "is no message"),
        ("run = 'std:python', config.to = 'n'", "a `sum` key cannot take a result"),
        ("run = 'std:python', config.packages = ['--index-url=x']", "is not one such as"),
        ("run = 'std:javascript', config.packages = ['a']", "cannot have `packages`"),
        ("run = 'std:python', trusted = true", "cannot be trusted"),
        ("run = 'std:python', tools = ['a-b']", "list them in `calls`"),
        ("run = 'std:python', tool.schema.type = 'object'", "has no `tool.schema`"),
        ("run = 'std:python', calls = ['a-b', 'a_b']", "would both be `a_b`"),
    ];
    for (node, words) in cases {
        let others = "nodes.a-b.run = 'std:http'\nnodes.a_b.run = 'std:http'";
        let graph =
            format!("start = 'a'\nstate = {{ messages = 'messages', n = 'sum' }}\nnodes.a = {{ {node} }}\n{others}");
        Project::empty().with("graph.toml", graph).osier(&["check", "."]).exits(2).mentions(&[words]);
    }
}

#[test]
fn the_analyst_computes_from_its_file_and_credits_only_what_is_approved() {
    let program = r#"
import csv
for row in csv.DictReader(open("orders.csv")):
    if int(row["delivery_days"]) > 7 and row["customer"] == "Dune Hotel":
        amount = int(row["quantity"]) * float(row["unit_price"]) * credit_rate(row["customer"])
        try:
            issue_credit(order=int(row["order"]), amount=amount)
            print(row["order"], amount)
        except ToolError:
            print(row["order"], "declined")"#;
    let model = scripted([writes("python", program), says("One of the two was credited.")]);
    let project = example("analyst").with_model(&model);
    let asked = project.run(user("Credit Dune Hotel for its late orders.")).paused();
    assert_eq!(asked[0]["value"]["action_requests"][0]["args"], json!({"order": 1021, "amount": 9.0}));
    project.answer(false).paused();
    assert_eq!(project.answer(true).done()["credits"], json!([{"order": 1027, "amount": 42.0}]));
    assert_eq!(sent(&model.requests()[1])[3]["content"], "1021 declined\n1027 42.0");

    let input = r#"{"code": "len(open(\"orders.csv\").readlines()), credit_rate(\"Elm School\")"}"#;
    assert_eq!(project.osier(&["call", ".", "python", "--json", "--input", input]).ok()["value"], json!([31, 0.2]));
}

#[test]
fn a_sub_agents_model_is_shown_the_same_bounded_text() {
    let graph = "start = 'boss'
                 state.messages = 'messages'
                 allow.models = ['default']
                 nodes.boss = { run = 'std:agent', tools = ['helper'] }
                 nodes.helper = { run = 'std:agent', tools = ['py'], tool.description = 'Helps.' }
                 nodes.py = { run = 'std:python', config.max_output = 4 }";
    let delegate = calls(&[("helper", r#"{"task": "Count."}"#)]);
    let model = scripted([delegate, writes("py", "'a' * 9000"), says("Many."), says("Done.")]);
    Project::empty().with("graph.toml", graph.to_owned() + MODELS).with_model(&model).run(user("Go.")).done();
    assert_eq!(sent(&model.requests()[2])[2]["content"], "Result: aa\n[8996 bytes are left out]\naa");
}
