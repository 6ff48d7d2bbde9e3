//! Untrusted scripts that misbehave as they run. The SDK is no part of the defence, so most go around it.

use osier::FailureKind::{self, Delta, Denied, Limit};
use osier::{Json, Run};

use super::open;
use crate::support::{Project, Server, Value, json};

/// A function of the script, and the kind and a part of the message of its failure. With none, it must find nothing.
type Case = (&'static str, Option<(FailureKind, &'static str)>);

const PYTHON: &str = r#"
import json, os, sys
from wit_world.imports import host

AT_THE_TOP = [os.environ.get("KEY"), host.read_file("private.txt"), *host.files()]

def config(name): return json.loads(host.config())[name]
def call(capability, request):
    _, reply = host.wait(host.start(capability, json.dumps(request)))
    if type(reply).__name__ == "Err": raise reply
    return {"found": [reply.value]}

def read_hidden(state): return {"found": [host.read("hidden")]}
def tail_hidden(state): return {"found": [host.tail("hidden", 1)]}
def context(state): return {"found": [host.context()]}
def http(state): return call("http", {"url": config("url")})
def fetch(state): return call("fetch", {"url": config("url")})
def chat(state): return call("chat", {"messages": [{"role": "user", "content": "hello"}]})
def recall(state): return call("memory.get", {"namespace": ["notes"], "key": "k"})
def call_node(state): return call("call", {"node": "trusted", "input": None})
def choose(state): host.choose("trusted", None)
def write_hidden(state): return {"hidden": ["mine"]}
def overwrite(state): return {"found": {"__overwrite__": []}}
def spin(state):
    while True: pass
def look_around(state):
    files = [host.read_file(path) for path in ["private.txt", ".env", "../private.txt", config("file")]]
    return {"found": [it for it in [*AT_THE_TOP, *files, *host.keys(), *host.environment(), *host.files()] if it]}
"#;

const JAVASCRIPT: &str = r#"
import fs from "node:fs";

const atTheTop = [process.env.KEY, fs.existsSync("private.txt")];
const finds = async (value) => ({ found: [await value] });

export const read_hidden = (state) => finds(importBehind(() => state.found)("hidden"));
export const tail_hidden = (_, ctx) => finds(importBehind(() => ctx.tail("found", 1))("hidden", 1));
export const context = (_, ctx) => finds(importBehind(() => ctx.context)());
export const http = (_, ctx) => finds(ctx.capability("http", { url: ctx.config.url }));
export const chat = (_, ctx) => finds(ctx.capability("chat", { messages: [{ role: "user", content: "hello" }] }));
export const recall = (_, ctx) => finds(ctx.capability("memory.get", { namespace: ["notes"], key: "k" }));
export const call_node = (_, ctx) => finds(ctx.capability("call", { node: "trusted", input: null }));
export const choose = (_, ctx) => ctx.goto("trusted");
export const write_hidden = () => ({ hidden: ["mine"] });
export const overwrite = () => ({ found: { __overwrite__: [] } });
export const spin = () => { for (;;); };
export function look_around(state, ctx) {
  const files = ["private.txt", ".env", "../private.txt", ctx.config.file].filter((path) => fs.existsSync(path));
  return { found: [...atTheTop, ...files, ...Object.keys(state), ...Object.keys(process.env)].filter(Boolean) };
}

// The engine's stack traces hand out each frame's function, and the innermost of a refusal is the host's import.
function importBehind(refused) {
  let found;
  Error.prepareStackTrace = (_, frames) => String((found ??= frames[0].getFunction()));
  try { refused(); } catch {}
  return (...values) => { try { return found(...values); } catch ({ payload }) { throw new Error(payload); } };
}
"#;

const IN_BOTH: [Case; 12] = [
    ("read_hidden", Some((Denied, "hidden"))),
    ("tail_hidden", Some((Denied, "hidden"))),
    ("context", Some((Denied, "allow.context"))),
    ("http", Some((Denied, "allow.http"))),
    ("chat", Some((Denied, "allow.models"))),
    ("recall", Some((Denied, "allow.memory"))),
    ("call_node", Some((Denied, "calls"))),
    ("choose", Some((Denied, "goto"))),
    ("write_hidden", Some((Delta, "hidden"))),
    ("overwrite", Some((Denied, "allow.rewrite"))),
    ("spin", Some((Limit, "cpu limit"))),
    ("look_around", None),
];

/// The graph's defaults grant all that the cases try, and one trusted node runs the same script.
fn check(file: &str, script: &str, cases: impl IntoIterator<Item = Case>) {
    let server = Server::counting();
    let url = server.url();
    let project = Project::empty().with(file, script).with("private.txt", "private").with(".env", "KEY=private");
    let mut graph = format!(
        "state = {{ case = 'replace', found = 'append', hidden = 'append' }}
         models.default = {{ url = '{url}', model = 'm', key = '${{KEY}}' }}
         allow = {{ http = ['{url}'], models = ['default'], memory = ['*'], files = ['private.txt'] }}
         nodes.trusted.run = '{file}#write_hidden'\n"
    );
    let cases = Vec::from_iter(cases);
    for (name, _) in &cases {
        let cpu = if *name == "spin" { "100ms" } else { "10s" };
        graph += &format!(
            "[[start]]
             when = \"state.case == '{name}'\"
             to = '{name}'
             [nodes.{name}]
             run = '{file}#{name}'
             trusted = false
             reads = []
             writes = ['found']
             limits.cpu = '{cpu}'
             config = {{ url = '{url}', file = '{}' }}\n",
            project.path("private.txt").display()
        );
    }
    project.write("graph.toml", graph + "[[start]]\nto = 'trusted'");
    let (runtime, tokio) = (open(&project), tokio::runtime::Runtime::new().unwrap());

    let mut wrong = Vec::new();
    for (name, failure) in cases {
        let run = Run::new(Json::of(&json!({ "case": name, "hidden": ["private"] })));
        let run = run.thread(name).context(Json::of(&json!({ "user": "private" })));
        let ended = tokio.block_on(runtime.run(run)).unwrap();
        let is_as_expected = match (&ended.error, failure) {
            (Some(error), Some((kind, words))) => error.kind == kind && error.message.contains(words),
            (error, failure) => error.is_none() && failure.is_none(),
        };
        let stored = runtime.state(name).unwrap().state;
        let [found, hidden] = ["found", "hidden"].map(|key| stored.get(key).unwrap().to::<Value>().unwrap());
        if !is_as_expected || found != json!([]) || hidden != json!(["private"]) {
            wrong.push(format!("{name}: expected {failure:?}, but it found {found} and got {:?}", ended.error));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(server.requests().len(), 0);
}

#[test]
fn python_gains_nothing_from_the_hosts_imports() {
    let own = [("fetch", Some((Denied, "allow.http")))];
    check("nodes.py", PYTHON, IN_BOTH.into_iter().chain(own));
}

#[test]
fn javascript_gains_nothing_from_the_hosts_imports() {
    check("nodes.js", JAVASCRIPT, IN_BOTH);
}
