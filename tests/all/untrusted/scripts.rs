//! `trusted = false`: what it means in a graph file, and that ordinary scripts work with it.

use std::fs;

use crate::support::{Project, Server, json, pluck, rust_node};

/// A graph whose one node, `a`, runs an untrusted script. The `files` are in the graph's folder.
pub(super) fn untrusted(run: &str, files: &[(&str, &str)]) -> Project {
    let graph = format!(
        "start = 'a'
         state = {{ found = 'append', hidden = 'append' }}
         [nodes.a]
         run = '{run}'
         trusted = false
         reads = []
         writes = ['found']\n"
    );
    files.iter().fold(Project::empty().with("graph.toml", graph), |project, (name, text)| project.with(name, text))
}

#[test]
fn trust_is_refused_where_it_cannot_hold() {
    let project = Project::empty()
        .with("n.js", "not JavaScript")
        .with("n.wasm", "")
        .with("sub.toml", "start = 'a'\nnodes.a.run = 'n.js'");
    let node = |settings: &str| format!("start = 'a'\n[nodes.a]\n{settings}");
    let key = |settings: &str| format!("start = 'a'\nnodes.a.run = 'n.js'\nstate.k = {{ {settings} }}");
    for (graph, problem) in [
        (node("run = 'n.js'\ntrusted = false"), "is untrusted, so it must state `reads` and `writes`"),
        (node(&format!("run = {}\ntrusted = false", rust_node("a"))), "a Cargo project cannot be untrusted"),
        (node("run = 'n.wasm'\ntrusted = true"), "`n.wasm` cannot be trusted"),
        (node("run = 'oci://example.com/n:1'\ntrusted = true"), "cannot be trusted"),
        (node("run = 'sub.toml'\ntrusted = false"), "a subgraph takes no `trusted`"),
        (node("run = 'absent.py'\ntrusted = false\nreads = []\nwrites = []"), "cannot read"),
        (key("reducer = 'sum', trusted = false"), "only for a key with a custom reducer"),
        // Refused before the script is built, which would be done with trust.
        ("from = 'n.js#graph'\ntrusted = false".to_owned(), "`trusted` cannot be set beside `from`"),
        ("from = 'n.js#graph'\nnodes.a.trusted = false".to_owned(), "`trusted` cannot be set beside `from`"),
    ] {
        project.write("graph.toml", graph);
        project.run("{}").refused("graph", &[problem]);
    }
}

#[test]
fn typescript_runs_with_its_modules_and_data_however_they_were_saved() {
    let main = "\u{feff}import { join } from 'node:path';\r
        import type { Ctx } from 'osier';\r
        import settings from './réglages.json' with { type: 'json' };\r
        import text from './my notes.txt';\r
        import { twice } from './lib/index.js';\r
        import old from './old.cjs';\r
        import word from './word.mjs';\r
        export const base: number = 20;\r
        export async function a(_: unknown, ctx: Ctx) {\r
          const { late } = await import('./lib/late');\r
          return { found: [settings.name, text, twice(), old.n, word, late, join('a', 'b'), typeof fetch] };\r
        }\r\n";
    let files = [
        ("de l’autre/mon nœud.ts", main),
        ("de l’autre/réglages.json", "\u{feff}{\"name\": \"é\"}"),
        ("de l’autre/my notes.txt", "\u{feff}one\r\ntwo"),
        ("de l’autre/lib/index.ts", "import { base } from '../mon nœud'; export const twice = () => base * 2;"),
        ("de l’autre/lib/late.js", "export const late = './not imported.js';"),
        ("de l’autre/lib/not imported.js", "not JavaScript"),
        ("de l’autre/old.cjs", "#!/usr/bin/env node\nmodule.exports = { n: 1 };"),
        ("de l’autre/word.mjs", "export { default } from './lib/word.mjs';"),
        ("de l’autre/lib/word.mjs", "import word from './inner.mjs'; export default word;"),
        ("de l’autre/lib/inner.mjs", "export default 'word';"),
    ];
    let project = untrusted("de l’autre/mon nœud.ts#a", &files);
    let expected = json!(["é", "one\r\ntwo", 40, 1, "word", "./not imported.js", "a/b", "function"]);
    assert_eq!(project.run("{}").done()["found"], expected);

    project.write("de l’autre/lib/index.ts", "\nexport function twice(): never {\n  throw new Error('no');\n}");
    project.on("raises").run("{}").failed("node", &["lib/index.ts:3:", "mon nœud.ts:11:"]);
    project.write("de l’autre/lib/index.ts", "export const = 1;");
    project.on("invalid").run("{}").refused("graph", &["lib/index.ts:1:"]);
    project.write("de l’autre/lib/index.ts", "await 1;");
    project.on("awaits").run("{}").refused("graph", &["`await` only in a function"]);
}

#[test]
fn python_runs_with_its_modules_and_packages_however_they_were_saved() {
    let main = "\u{feff}from importlib.resources import files\r
import décor\r
from pkg import inner\r
def a(state):\r
    import statistics\r
    data = (files('pkg') / 'data.txt').read_text()\r
    return {'found': [décor.NAME, inner.NAME, data, statistics.mean([1, 3]), __file__]}\r\n";
    let files = [
        ("de l’autre/mon nœud.py", main),
        ("de l’autre/décor.py", "\u{feff}NAME = 'é'\r\n"),
        ("de l’autre/pkg/__init__.py", ""),
        ("de l’autre/pkg/inner.py", "from .deep.last import NAME"),
        ("de l’autre/pkg/deep/last.py", "NAME = 'last'"),
        ("de l’autre/pkg/data.txt", "data"),
    ];
    let project = untrusted("de l’autre/mon nœud.py#a", &files);
    assert_eq!(project.run("{}").done()["found"], json!(["é", "last", "data", 2, "de l’autre/mon nœud.py"]));
    project.write("de l’autre/décor.py", b"NAME = '\xe9'");
    project.on("latin").run("{}").refused("graph", &["`décor.py` is not UTF-8 text"]);
}

/// One script for a trusted node, which has a secret, a variable and a file, and for an untrusted one.
fn shared(file: &str, script: &str, server: &Server) -> Project {
    let graph = format!(
        "start = 'trusted'
         state = {{ found = 'append', hidden = 'append' }}
         allow = {{ http = [{{ url = '{}', secrets = ['KEY'] }}], files = ['notes.txt'] }}
         nodes.trusted = {{ run = '{file}', env = {{ OWN = 'own' }}, next = 'untrusted' }}
         nodes.untrusted = {{ run = '{file}', trusted = false, reads = [], writes = ['found'] }}",
        server.url()
    );
    Project::empty().with("graph.toml", graph).with(file, script).with("notes.txt", "notes").with(".env", "KEY=hunter2")
}

#[test]
fn a_shared_script_shows_an_untrusted_node_nothing_of_a_trusted_one() {
    let javascript = "import fs from 'node:fs';
        const seen = [process.env.KEY ?? null, process.env.OWN ?? null, fs.existsSync('notes.txt')];
        export default () => ({ found: [seen] });";
    let python = "import os
seen = [os.environ.get('KEY'), os.environ.get('OWN'), os.path.exists('notes.txt')]
def node(state):
    return {'found': [seen]}";
    let server = Server::counting();
    let expected = json!([["osier-secret-KEY-placeholder", "own", true], [null, null, false]]);
    for (file, script) in [("nodes.js", javascript), ("nodes.py", python)] {
        assert_eq!(shared(file, script, &server).run("{}").done()["found"], expected, "{file}");
    }
}

#[test]
fn check_shows_it_and_a_build_keeps_it_untrusted() {
    let script = "export default (state) => ({ found: [Object.keys(state)] });";
    let project = shared("nodes.js", script, &Server::counting());
    project.edit("graph.toml", "run = 'nodes.js', env", "run = 'nodes.js', trusted = true, env");
    project.osier(&["check", "."]).exits(0).mentions(&["nodes.js (untrusted)"]);
    assert_eq!(pluck(&project.osier(&["check", ".", "--json"]).ok()["nodes"], "trusted"), json!([true, false]));

    project.osier(&["build", "."]).exits(0);
    let built: toml::Table = fs::read_to_string(project.path("dist/graph.toml")).unwrap().parse().unwrap();
    assert_eq!(built["nodes"]["untrusted"].get("allow"), None);
    let found = project.osier(&["run", "dist", "--json"]).done()["found"].take();
    assert_eq!(found, json!([["found", "hidden"], []]));
}

#[test]
fn a_trusted_build_is_never_taken_for_an_untrusted_one() {
    let script = "import { word } from '../outside.js'; export const a = () => ({ found: [word] });";
    let project = untrusted("own/nodes.js", &[("own/nodes.js", script), ("outside.js", "export const word = 'w';")]);
    for round in 0..2 {
        project.edit("graph.toml", "trusted = false", "trusted = true");
        assert_eq!(project.on(round).run("{}").done()["found"], json!(["w"]));
        project.edit("graph.toml", "trusted = true", "trusted = false");
        project.on("refused").run("{}").refused("graph", &["cannot import `../outside.js`"]);
    }
}

#[test]
fn a_reducer_can_be_untrusted() {
    let graph = "start = 'a'\nnodes.a = {}\nstate.most = { reducer = 'own/most.js', trusted = false }";
    let project = Project::new(graph, "export const a = () => ({ most: 2 });")
        .with("own/most.js", "export default (most, next) => Math.max(most ?? 0, next);");
    assert_eq!(project.run(json!({ "most": 3 })).done()["most"], 3);
    project.write("own/most.js", "export { a } from '../nodes.js';");
    project.run("{}").refused("graph", &["cannot import `../nodes.js`"]);
}
