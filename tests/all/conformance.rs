//! One list of cases, which every SDK must pass. The nodes are in `tests/fixtures/conformance`.

use std::fs;
use std::sync::Barrier;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::support::{Project, Reply, Server, Value, assert_mentions, items, json, pluck, repository, text};

/// A plugin among the fixtures.
#[derive(Clone, Copy)]
pub struct Sdk(&'static str);

pub const RUST: Sdk = Sdk("rust");
pub const TYPESCRIPT: Sdk = Sdk("nodes.ts");
pub const PYTHON: Sdk = Sdk("nodes.py");

/// Makes a test of each case for each SDK, named as in `conformance::chat::python`.
macro_rules! conform {
    ($($case:ident),+; $sdks:tt) => { $(conform!($case $sdks);)+ };
    ($case:ident [$($name:ident = $sdk:expr),+]) => {
        mod $case {
            use super::*;
            $(#[test] fn $name() { $case($sdk) })+
        }
    };
}

conform!(
    reading_state, empty_deltas, nan, errors, input_config_and_context, tail_and_count, interrupt, emit_and_log, goto,
    send, memory, clock_and_randomness, reducers;
    [rust = RUST, typescript = TYPESCRIPT, python = PYTHON]
);
conform!(
    sleep, http, http_bytes, capability_by_name, overlapping_calls, failed_calls, chat;
    [rust = RUST, typescript = TYPESCRIPT, python = PYTHON, async_python = Sdk("async_nodes.py")]
);
// In Rust these mistakes do not compile.
conform!(read_only_state, lone_surrogates; [typescript = TYPESCRIPT, python = PYTHON]);

impl Sdk {
    /// One of its functions, as a TOML string.
    pub fn function(self, name: &str) -> String {
        let plugin = repository("tests/fixtures/conformance").join(self.0);
        toml::Value::from(format!("{}#{name}", plugin.display())).to_string()
    }

    /// A graph that starts at `function`. `rest` goes on from that node's table.
    fn node(self, function: &str, rest: &str) -> Project {
        let graph = format!(
            r#"start = "{function}"
               state = {{ given = "replace", out = "replace", log = "append", messages = "messages" }}
               {}
               {rest}"#,
            self.table(function)
        );
        Project::empty().with("graph.toml", graph)
    }

    fn table(self, function: &str) -> String {
        format!("[nodes.{function}]\nrun = {}", self.function(function))
    }

    fn online(self, function: &str, server: &Server) -> Project {
        self.node(function, &format!("allow.http = ['{}']", server.url()))
    }
}

fn reading_state(sdk: Sdk) {
    let read = |key| sdk.node("read", &format!("reads = ['given', 'out', 'log']\nconfig.key = '{key}'"));
    let input = json!({ "given": { "a": [1, null, "é"] } });
    for (key, value) in [("given", &input["given"]), ("out", &Value::Null), ("log", &json!([]))] {
        assert_eq!(read(key).run(&input).done()["out"], json!([value]), "{key}");
    }
    read("givne").run("{}").exits(1).mentions(&["`givne`", "`given`"]);
    read("messages").run("{}").exits(1).mentions(&["`messages`", "reads"]);
}

fn empty_deltas(sdk: Sdk) {
    assert_eq!(sdk.node("nothing", "").osier(&["call", ".", "nothing", "--json"]).ok(), json!({}));
}

fn read_only_state(sdk: Sdk) {
    for function in ["assign", "push", "return_state"] {
        let project = sdk.node(function, "");
        project.run(json!({ "given": 0 })).failed("node", &["return a delta"]);
        assert_eq!(project.state(), json!({ "given": 0, "log": [], "messages": [] }));
    }
}

fn nan(sdk: Sdk) {
    sdk.node("not_a_number", "").run("{}").failed("node", &["NaN", "JSON"]);
}

fn lone_surrogates(sdk: Sdk) {
    sdk.node("lone_surrogate", "").run("{}").failed("node", &["lone surrogate"]);
}

/// A throw, a raise or a panic is reported with its own file and line, and with what was printed before it.
fn errors(sdk: Sdk) {
    let plugin = repository("tests/fixtures/conformance").join(sdk.0);
    let file = if plugin.is_dir() { plugin.join("src/lib.rs") } else { plugin };
    let line = 1 + fs::read_to_string(&file).unwrap().lines().position(|line| line.contains("no water")).unwrap();
    let name = file.file_name().unwrap().display();
    let place = if sdk.0.ends_with(".py") { format!("{name}\", line {line},") } else { format!("{name}:{line}:") };

    let error = sdk.node("fail", "").run("{}").mentions(&["boiling"]).failed("node", &["no water", &place]);
    assert_eq!(error["node"], "fail");
}

fn input_config_and_context(sdk: Sdk) {
    assert_eq!(sdk.node("surroundings", "").run("{}").done()["log"], json!([[null, {}, {}]]));
    let state = sdk.node("surroundings", "config.tone = 'warm'").exec("run", &["--context", r#"{"user": 7}"#]).done();
    assert_eq!(state["log"], json!([[null, { "tone": "warm" }, { "user": 7 }]]));
}

fn tail_and_count(sdk: Sdk) {
    let ends = |key| sdk.node("ends", &format!("config.key = '{key}'"));
    assert_eq!(ends("log").run(json!({ "log": [1, 2, [3]] })).done()["out"], json!([3, [], [2, [3]], [1, 2, [3]]]));
    assert_eq!(ends("log").run("{}").done()["out"], json!([0, [], [], []]));
    ends("given").run(json!({ "given": "text" })).exits(1).mentions(&["`given`", "list"]);
    ends("lgo").run("{}").exits(1).mentions(&["`lgo`"]);
}

/// The node tries to catch its pauses, and emits an event if any of its code runs after one.
fn interrupt(sdk: Sdk) {
    let project = sdk.node("ask", "");
    let first = project.exec("run", &["--stream"]);
    assert_eq!(pluck(&first.paused(), "value"), json!([{ "question": 1 }]));
    assert_eq!(first.events("custom"), json!([]));
    assert_eq!(pluck(&project.answer("null").paused(), "value"), json!([null]));
    let last = project.exec("resume", &["--stream", "--answer", r#"{"ok": false}"#]);
    assert_eq!(last.done()["out"], json!([null, { "ok": false }]));
    assert_eq!(pluck(&last.events("custom"), "data"), json!(["went on"]));
}

fn emit_and_log(sdk: Sdk) {
    let events = json!([{ "done": 0.5 }, null, "柳"]);
    let outcome = sdk.node("announce", "").stream(json!({ "log": events })).finish();
    outcome.done();
    assert_eq!(pluck(&outcome.events("custom"), "data"), events);
    assert_eq!(pluck(&outcome.events("log"), "data"), json!(["café 2"]));
}

fn goto(sdk: Sdk) {
    let targets = ["a", "b", "c"].map(|name| format!("[nodes.{name}]\nrun = {}", sdk.function("nothing")));
    let project = sdk.node("choose", &format!("goto = ['a', 'b']\nnext = 'c'\n{}", targets.join("\n")));
    for (chosen, steps) in
        [(json!(["b"]), "choose | b"), (json!(["b", "a"]), "choose | a b"), (json!([]), "choose | c")]
    {
        project.on(steps).run(json!({ "log": chosen })).done();
        assert_eq!(project.on(steps).steps(), steps);
    }
    project.run(json!({ "log": ["c"] })).exits(1).mentions(&["`c`", "goto"]);
}

fn send(sdk: Sdk) {
    let project = sdk.node("scatter", &format!("goto = ['surroundings']\n{}", sdk.table("surroundings")));
    let sent = json!([{ "n": 2 }, null, null, "a"]);
    let state = project.run(json!({ "given": sent })).done();
    assert_eq!(items(&state["log"]).iter().map(|seen| seen[0].clone()).collect::<Value>(), sent);
}

fn sleep(sdk: Sdk) {
    let slept = sdk.node("nap", "").run("{}").done()["out"].as_f64().unwrap();
    assert!(slept >= 49.0, "it slept {slept} ms of 50");
}

fn http(sdk: Sdk) {
    let server = Server::new(|_| Reply::status(418, "théière").header("X-Pot", "brown"));
    let url = format!("{}/brew?cups=2", server.url());
    let request = json!({ "method": "PUT", "url": url, "headers": { "X-Leaf": "green" }, "body": "柳\n" });
    let response = &sdk.online("request", &server).run(json!({ "given": request })).done()["out"];
    assert_eq!((&response["status"], &response["body"]), (&json!(418), &json!("théière")));
    assert_eq!(response["headers"]["x-pot"], "brown");

    sdk.node("request", "").run(json!({ "given": request })).failed("denied", &["allow.http"]);
    let [seen] = &server.requests_to("/brew?cups=2")[..] else { panic!("{:?}", server.requests()) };
    assert_eq!((&*seen.method, seen.header("x-leaf"), &*seen.body), ("PUT", Some("green"), "柳\n"));
}

fn http_bytes(sdk: Sdk) {
    const PDF: &[u8] = b"%PDF\xff\xfe\x00\x80";
    const COOKIES: [&str; 2] = ["a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT", "b=2"];
    let server = Server::new(|request| {
        let reply = match &*request.path {
            "/pdf" => Reply::bytes(200, PDF),
            "/latin" => Reply::bytes(200, b"caf\xe9").header("content-type", "text/plain; charset=iso-8859-1"),
            _ => Reply::ok("é"),
        };
        reply.header("set-cookie", COOKIES[0]).header("set-cookie", COOKIES[1]).header("x-pot", "brown")
    });
    let url = |path| format!("{}{path}", server.url());
    for (path, bytes) in [("/pdf", PDF), ("/latin", b"caf\xe9"), ("/text", "é".as_bytes())] {
        let state = sdk.online("exchange_bytes", &server).run(json!({ "given": url(path) })).done();
        assert_eq!(state["out"], json!({ "bytes": bytes, "headers": [COOKIES, ["brown"], []] }), "{path}");
        assert_eq!(server.requests_to(path)[0].bytes, [255, 0, 1]);
    }
    let read_text = |path| sdk.online("gather", &server).run(json!({ "given": [url(path)] }));
    assert_eq!(read_text("/latin").done()["out"], json!(["café"]));
    read_text("/pdf").failed("node", &["body is not text", "bytes"]);
}

fn capability_by_name(sdk: Sdk) {
    let server = Server::counting();
    let call = |name| sdk.node("by_name", &format!("config.key = '{name}'\nallow.http = ['{}']", server.url()));
    assert_eq!(call("http").run(json!({ "given": { "url": server.url() } })).done()["out"]["body"], "1");
    call("weather").run(json!({ "given": 1 })).exits(1).mentions(&["weather"]);
}

fn overlapping_calls(sdk: Sdk) {
    // No request is answered until all three have come.
    let together = Barrier::new(3);
    let server = Server::new(move |request| {
        together.wait();
        Reply::ok(&request.path)
    });
    let paths = ["/a", "/b", "/c"];
    let urls = paths.map(|path| format!("{}{path}", server.url()));
    assert_eq!(sdk.online("gather", &server).run(json!({ "given": urls })).done()["out"], json!(paths));
}

fn failed_calls(sdk: Sdk) {
    let server = Server::new(|_| Reply::hang_up());
    let input = json!({ "given": server.url() });
    assert_mentions(text(&sdk.online("recover", &server).run(&input).done()["out"]), &["127.0.0.1"]);
    assert_mentions(text(&sdk.node("recover", "").run(&input).done()["out"]), &["allow.http"]);
}

fn chat(sdk: Sdk) {
    let model = Server::new(|_| {
        let choices = [
            json!({ "delta": { "content": "Bon" } }),
            json!({ "delta": { "content": "jour" }, "finish_reason": "stop" }),
        ];
        let events = choices.map(|choice| format!("data: {}\n\n", json!({ "choices": [choice] })));
        Reply::ok(events.concat()).header("content-type", "text/event-stream")
    });
    let models = format!("[models.small]\nurl = '{}'\nmodel = 'small-1'", model.url());
    let input = json!({ "messages": [{ "role": "user", "content": "Hi" }, { "role": "user", "content": "Salut" }] });

    let outcome = sdk.node("converse", &format!("allow.models = ['small']\n{models}")).stream(&input).finish();
    let said = &outcome.done()["messages"][2];
    assert_eq!((text(&said["role"]), text(&said["content"])), ("assistant", "Bonjour"));
    assert_eq!(pluck(&outcome.events("token"), "data"), json!(["Bon", "jour"]));
    let asked = model.requests()[0].json();
    assert_eq!((&asked["model"], &asked["temperature"]), (&json!("small-1"), &json!(0.5)));
    assert_eq!(pluck(&asked["messages"], "content"), json!(["Salut"]));

    sdk.node("converse", &models).run(&input).failed("denied", &["allow.models"]);
    assert_eq!(model.requests().len(), 1);
}

fn memory(sdk: Sdk) {
    let project = sdk.node("remember", "allow.memory = ['users']");
    project.on("writer").run("{}").done();
    project.edit("graph.toml", "remember", "recall");
    let item = |key, hot| json!({ "namespace": "users/ada", "key": key, "value": { "hot": hot } });
    let (soup, tea, tonic) = (item("soup", true), item("tea", true), item("tonic", false));
    assert_eq!(
        project.on("reader").run("{}").done()["out"],
        json!({ "tea": { "hot": true }, "toast": null, "found": [[soup, tea, tonic], [tea], [tea]] })
    );
    sdk.node("remember", "").run("{}").failed("denied", &["allow.memory"]);
}

/// Both are real on a first run, and repeat when the task resumes in another process.
fn clock_and_randomness(sdk: Sdk) {
    let now = || u64::try_from(SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis()).unwrap();
    let server = Server::counting();
    let (project, began) = (sdk.online("book", &server), now());
    for thread in ["first", "second"] {
        project.on(thread).run(json!({ "given": server.url() })).paused();
    }
    let replayed = project.on("first").answer(true).done()["out"].take();

    let [first, second] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    assert_eq!(first.header("content-type"), Some("application/json"));
    assert_eq!(replayed, first.json());
    assert_ne!(replayed["id"], second.json()["id"]);
    assert!((began..=now()).contains(&replayed["time"].as_u64().unwrap()), "{replayed}");
}

fn reducers(sdk: Sdk) {
    let project = sdk.node("copy", "");
    project.edit("graph.toml", r#"out = "replace""#, &format!("out = {}", sdk.function("longest")));
    for (given, longest) in [("oak", "oak"), ("willow", "willow"), ("ash", "willow")] {
        assert_eq!(project.run(json!({ "given": given })).done()["out"], longest);
    }
    project.run(json!({ "given": "" })).exits(1).mentions(&["`out`", "an empty word"]);
    assert_eq!(project.state()["out"], "willow");
}
