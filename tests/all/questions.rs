//! Questions with a deadline, and questions that are answered while other tasks of their run work.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use osier::{Answerer, EventKind, Interrupt, Json, Run, Status};

use crate::support::*;

const DAY: u64 = 86_400_000;

const NODES: &str = r#"
    export const timed = (state, ctx) => ({ log: [ctx.interrupt("sure?", state.options)] });
    export function catching(state, ctx) {
      try { return timed(state, ctx); } catch (error) { return { log: [error.message] }; }
    }
    export const calling = async (_, ctx) => ctx.call("timed");

    const tell = (ctx, path) => ctx.http({ url: `${ctx.context.url}/${path}`, method: "POST" });
    export async function ask(state, ctx) {
      await tell(ctx, "asking");
      const answer = ctx.interrupt("sure?");
      await tell(ctx, `told/${answer}`);
      return { log: [answer] };
    }
    export async function slow(_, ctx) {
      await ctx.http({ url: `${ctx.context.url}/gate` });
      return { log: ["slow"] };
    }
    export const quick = () => ({ log: [] });
    export const after = async (_, ctx) => void (await ctx.http({ url: `${ctx.context.url}/after` }));
    export const relay = (_, ctx) => ctx.call("ask");
    export async function both(_, ctx) {
      const asked = ctx.call(ctx.config.asks).then(async (it) => (await after(_, ctx), it));
      const replies = await Promise.all([asked, ctx.call("quick").then(() => ctx.call("slow"))]);
      return { log: replies.flatMap((reply) => reply.log) };
    }"#;

fn single(node: &str) -> Project {
    let graph = format!("start = '{node}'\nstate = {{ log = 'append', options = 'replace' }}\nnodes.{node} = {{}}");
    Project::new(&graph, NODES)
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

fn within(timeout: u64, default: Value) -> Value {
    json!({ "options": { "timeout": timeout, "default": default } })
}

#[test]
fn a_deadline_is_fixed_when_the_question_is_first_asked() {
    let project = single("timed");
    let before = now_ms();
    let asked = project.run(within(DAY, json!("no"))).paused();
    assert!((before + DAY..=now_ms() + DAY).contains(&asked[0]["deadline"].as_u64().unwrap()), "{asked}");
    assert_eq!(project.resume().paused(), asked);
    project.update(within(0, json!("no"))).exits(0);
    assert_eq!(project.resume().paused(), asked);
    project.osier(&["state", ".", "--thread", "t"]).mentions(&["until 20"]);
    assert_eq!(project.answer("true").done()["log"], json!([true]));
    assert!(!project.history().to_string().contains("timeouts"));
}

#[test]
fn the_next_resume_uses_the_default_and_a_late_answer_is_refused() {
    let project = single("timed");
    let asked = project.run(within(0, json!(null))).paused();
    project.answer("true").refused("input", &["timed out at", text(&asked[0]["id"])]);
    assert_eq!(project.resume().done()["log"], json!([null]));
    project.answer_to(&asked[0], "true").refused("input", &["timed out at", "went on"]);
    project.answer("true").refused("input", &["timed out at"]);
    assert_eq!(project.history()[1]["writes"][0]["timeouts"], json!([{ "question": "\"sure?\"", "default": "null" }]));
    project.osier(&["history", ".", "--thread", "t"]).mentions(&["timed out, and its default null was used"]);

    // A fork asks anew, so it can be answered however late it is.
    let start = project.history()[0]["checkpoint"].clone();
    let forked = project.exec("resume", &["--checkpoint", text(&start), "--answer", "true"]);
    assert_eq!(forked.done()["log"], json!([true]));
}

#[test]
fn without_a_default_a_timeout_is_an_error_and_a_retry_asks_again() {
    let input = json!({ "options": { "timeout": 0 } });
    let project = single("catching");
    project.run(&input).paused();
    assert_eq!(project.resume().done()["log"], json!(["the question \"sure?\" timed out after 0ns"]));

    let project = single("timed");
    project.run(&input).paused();
    project.resume().failed("node", &["timed out"]);
    project.update(json!({ "options": { "timeout": DAY } })).exits(0);
    project.resume().paused();
    assert_eq!(project.answer("1").done()["log"], json!([1]));
}

/// Otherwise a server would ask, time out and retry for ever.
#[test]
fn attempts_are_counted_across_timeouts() {
    let state = "state = { log = 'append', options = 'replace' }";
    let retry = "retry = { attempts = 3, backoff = '1ms' }";
    for nodes in [
        format!("start = 'timed'\nnodes.timed = {{ {retry} }}"),
        format!("start = 'inner'\nnodes.inner = {{ run = 'inner.toml', {retry} }}"),
        format!("start = 'calling'\nnodes = {{ calling = {{ calls = ['timed'], {retry} }}, timed = {{}} }}"),
    ] {
        let project = Project::new(&format!("{state}\n{nodes}"), NODES)
            .with_graph("inner.toml", &format!("{state}\nstart = 'timed'\nnodes.timed = {{}}"));
        project.run(json!({ "options": { "timeout": 0 } })).paused();
        project.resume().paused();
        project.resume().paused();
        project.resume().failed("node", &["timed out"]);
    }
}

#[test]
fn bad_options_are_named() {
    let project = single("timed");
    let cases = [
        (json!({ "default": 1 }), "needs a `timeout`"),
        (json!({ "timeout": -1 }), "not -1"),
        (json!({ "timeout": "1h" }), "number of milliseconds"),
        (json!({ "timeout": 1e18 }), "100 years"),
        (json!({ "timeout": 1, "defualt": 1 }), "defualt"),
    ];
    for (index, (options, says)) in cases.into_iter().enumerate() {
        project.on(index).run(json!({ "options": options })).failed("node", &[says]);
    }
}

#[test]
fn a_childs_timeout_shows_in_history() {
    let project = single("calling");
    project.edit(
        "graph.toml",
        "[nodes.calling]",
        "[nodes.timed]\nrun = 'nodes.js#timed'\n[nodes.calling]\ncalls = ['timed']",
    );
    project.run(within(0, json!(7))).paused();
    assert_eq!(project.resume().done()["log"], json!([7]));
    assert_eq!(project.history()[1]["calls"][0]["timeouts"][0]["default"], "7");
}

#[test]
fn python_and_rust_questions_time_out() {
    let python = "def ask(state, ctx):\n    return {'found': [ctx.interrupt('sure?', timeout=0, default=None)]}";
    for (run, default) in [("'nodes.py#ask'".to_owned(), json!(null)), (rust_node("ask_briefly"), json!("no"))] {
        let graph = format!("start = 'ask'\nstate.found = 'append'\nnodes.ask.run = {run}");
        let project = Project::empty().with("graph.toml", graph).with("nodes.py", python);
        assert!(project.run("{}").paused()[0]["deadline"].is_u64());
        assert_eq!(project.resume().done()["found"], json!([default]));
    }
}

/// A project in which `ask` asks while `slow` waits at the gate.
fn busy(head: &str, nodes: &str) -> (Project, Server, Gate) {
    let gate = Gate::default();
    let held = gate.clone();
    let server = Server::new(move |request| {
        if request.path == "/gate" {
            held.wait();
        }
        Reply::ok("")
    });
    let graph =
        |head: &str, nodes: &str| format!("{head}\nstate.log = 'append'\nallow.http = ['{}']\n{nodes}", server.url());
    let project = Project::new(&graph(head, nodes), NODES)
        .with_graph("asking.toml", &graph("start = 'ask'", "nodes.ask = {}"))
        .with_graph("both.toml", &graph("start = ['ask', 'slow']", "nodes = { ask = {}, slow = {} }"));
    (project, server, gate)
}

fn context(server: &Server) -> String {
    json!({ "url": server.url() }).to_string()
}

/// Answers through the library. Each of `reached` must be requested before the gate opens.
#[track_caller]
fn check_answered_at_once(head: &str, nodes: &str, reached: &[&str]) {
    let (project, server, gate) = busy(head, nodes);
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let (runtime, answerer) = (project.runtime(), Answerer::default());
    let (sender, mut events) = osier::events();
    let run = Run::new(Json::empty_object()).thread("t").context(Json::parse(&context(&server)).unwrap());
    let run = run.events(sender.only(EventKind::Interrupt)).answered_by(&answerer);
    let running = tokio.spawn(async move { runtime.run(run).await });

    let event = tokio.block_on(async { tokio::time::timeout(Duration::from_secs(300), events.next()).await });
    let asked: Interrupt = event.unwrap().expect("a question is announced").data.to().unwrap();
    let state = project.inspect();
    assert_eq!((&state["status"], pluck(&state["interrupts"], "id")), (&json!("running"), json!([asked.id])));
    server.wait_for("/gate", 1);
    let answer = |id| tokio.block_on(answerer.answer(id, Json::of("yes")));
    assert_mentions(&answer("0123").unwrap_err().to_string(), &["no pending question", &asked.id]);
    assert!(answer(&asked.id).unwrap());
    answer(&asked.id).unwrap_err();
    for path in reached {
        server.wait_for(path, 1);
    }

    gate.open();
    let state = tokio.block_on(running).unwrap().unwrap();
    assert_eq!((state.status, state.state.get("log")), (Status::Done, Some(Json::of(&["yes", "slow"]))));
    assert_eq!(["/asking", "/told/yes", "/gate"].map(|path| server.count(path)), [1, 1, 1]);
    assert!(!answer(&asked.id).unwrap());
}

#[test]
fn a_task_goes_on_while_its_sibling_works() {
    check_answered_at_once("start = ['ask', 'slow']", "nodes = { ask = {}, slow = {} }", &["/told/yes"]);
}

#[test]
fn under_eager_its_next_steps_go_on_too() {
    let nodes = "nodes = { ask = { next = 'after' }, slow = {}, after = {} }";
    check_answered_at_once("start = ['ask', 'slow']\nschedule = 'eager'", nodes, &["/told/yes", "/after"]);
}

#[test]
fn a_subgraphs_task_goes_on_while_others_work_inside_or_outside() {
    check_answered_at_once("start = 'inner'", "nodes.inner.run = 'both.toml'", &["/told/yes"]);
    let nodes = "nodes = { inner = { run = 'asking.toml' }, slow = {} }";
    check_answered_at_once("start = ['inner', 'slow']", nodes, &["/told/yes"]);
}

#[test]
fn a_child_and_its_caller_go_on_while_others_work() {
    let nodes = "nodes = { relay = { calls = ['ask'] }, slow = {}, ask = {} }";
    check_answered_at_once("start = ['relay', 'slow']", nodes, &["/told/yes"]);
    for (asks, more) in
        [("ask", "ask = {}"), ("relay", "relay.calls = ['ask']\nask = {}"), ("inner", "inner.run = 'asking.toml'")]
    {
        let both = format!("both = {{ calls = ['{asks}', 'quick', 'slow'], config.asks = '{asks}' }}");
        let nodes = format!("[nodes]\n{both}\nquick = {{}}\nslow = {{}}\n{more}");
        check_answered_at_once("start = 'both'", &nodes, &["/told/yes", "/after"]);
    }
}

#[test]
fn a_question_of_a_run_that_was_killed_can_be_answered() {
    let (project, server, gate) = busy("start = ['ask', 'slow']", "nodes = { ask = {}, slow = {} }");
    let mut run = project.start("run", &["--stream", "--context", &context(&server)]);
    let asked = run.event("interrupt", "ask");
    run.kill();
    gate.open();
    assert_eq!(project.inspect()["interrupts"], json!([asked["data"]]));
    assert_eq!(project.answer("\"yes\"").done()["log"], json!(["yes", "slow"]));
    assert_eq!(server.count("/asking"), 1);
}

#[test]
fn at_a_terminal_a_question_is_answered_while_the_run_works() {
    let (project, server, gate) = busy("start = ['ask', 'slow']", "nodes = { ask = {}, slow = {} }");
    let mut terminal = project.program("python3");
    terminal.args(["-c", "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"]);
    terminal.args([env!("CARGO_BIN_EXE_osier"), "run", ".", "--thread", "t", "--context", &context(&server)]);
    let mut run = Process::start(terminal.stdin(Stdio::piped()));
    while !run.line().expect("a question is asked").contains("sure?") {}
    run.type_in("yes\n");
    server.wait_for("/told/yes", 1);
    gate.open();
    run.finish().exits(0);
    assert_eq!(project.state()["log"], json!(["yes", "slow"]));
}
