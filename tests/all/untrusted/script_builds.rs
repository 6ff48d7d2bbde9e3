//! Untrusted scripts that misbehave as they are built. Every target is a file or a server of the test's own.

use std::fs;
use std::os::unix::fs::{PermissionsExt as _, symlink};

use super::scripts::untrusted;
use crate::support::{Project, Server, json};

const CANARY: &str = "canary-7f3a";

/// Files around the script's folder, `own`, and links to them from within it.
fn plant_canaries(project: &Project) {
    let script = format!("module.exports = '{CANARY}';");
    let module = format!("VALUE = '{CANARY}'");
    for name in ["outside.js", "own-not/outside.js", "node_modules/above/index.js", "lib/inner.js", "own/.hidden.js"] {
        project.write(name, &script);
    }
    for name in ["outside.py", "src/in_src.py", "lib/__init__.py", "lib/inner.py", "own/.hidden/inner.py"] {
        project.write(name, &module);
    }
    project.write("outside.json", json!(CANARY).to_string());
    project.write("outside.txt", CANARY);
    // Whatever parses one of these quotes it in its error.
    for name in ["broken.js", "broken.json", "package.json", "tsconfig.json", "pyproject.toml", "requirements.txt"] {
        project.write(name, format!("{{ {CANARY} !!"));
    }
    project.write("outside.map", json!({ "version": 3, "sources": [CANARY], "mappings": "AAAA" }).to_string());
    fs::create_dir_all(project.path("own/pkg")).unwrap();
    for (link, target) in [
        ("own/link.js", "outside.js"),
        ("own/link.py", "outside.py"),
        ("own/linked", "lib"),
        ("own/pkg/link.txt", "outside.txt"),
        ("own/pkg/linked", "lib"),
    ] {
        symlink(project.path(target), project.path(link)).unwrap();
    }
}

/// Runs a script that lists the outcome of each of its `count` attempts, and returns those outcomes.
#[track_caller]
fn outcomes(project: &Project, count: usize) -> Vec<String> {
    let outcome = project.run("{}");
    assert!(!outcome.to_string().contains(CANARY), "{outcome}");
    let found: Vec<String> = serde_json::from_value(outcome.done()["found"].take()).unwrap();
    assert_eq!(found.len(), count, "{outcome}");
    found
}

fn javascript_trying(attempts: &[String]) -> String {
    let attempts: String = attempts.iter().map(|attempt| format!("  async () => {attempt},\n")).collect();
    format!(
        "const name = ['outside'][0];
         const attempts = [\n{attempts}];
         const outcome = (attempt) => attempt().then((value) => JSON.stringify(value), (error) => error.code);
         export const a = async () => ({{ found: await Promise.all(attempts.map(outcome)) }});\n"
    )
}

fn python_trying(attempts: &[&str]) -> String {
    let attempts: String = attempts.iter().map(|attempt| format!("    {attempt:?},\n")).collect();
    format!(
        "ATTEMPTS = [\n{attempts}]
def a(state):
    found = []
    for attempt in ATTEMPTS:
        try:
            exec(attempt, scope := dict(globals()))
            found.append(str(scope['VALUE']))
        except (ImportError, FileNotFoundError):
            found.append('absent')
    return {{'found': found}}\n"
    )
}

#[test]
fn javascript_imports_nothing_from_outside_its_folder() {
    let project = untrusted("own/nodes.ts#a", &[]);
    plant_canaries(&project);
    let root = project.root().display();
    let paths = [
        "../outside.js",
        "./pkg/../../outside",
        "../own-not/outside.js",
        "../outside.json",
        "../outside.txt",
        "../broken.js",
        "../absent.js",
        &format!("{root}/outside.js"),
        &format!("file://{root}/outside.js"),
        "./link.js",
        "./linked/inner.js",
        "./pkg/link.txt",
        "./.hidden.js",
        "above",
        "aliased",
        "#mapped",
    ];
    let mut attempts = Vec::from_iter(paths.map(|path| format!("import({})", json!(path))));
    attempts.extend(
        [
            "require('../outside.js')",
            "require('\\x2e\\x2e/outside.js')",
            "import('../outside.txt', { with: { type: 'text' } })",
            "import('../broken.json', { with: { type: 'json' } })",
            // A bundler takes these for patterns, and lists the folder.
            "import(`../${name}.js`)",
            "require('./../' + name + '.json')",
        ]
        .map(str::to_owned),
    );
    project.write("own/nodes.ts", javascript_trying(&attempts));
    let settings =
        json!({ "extends": "../broken.json", "compilerOptions": { "paths": { "aliased": ["../outside.js"] } } });
    project.write("own/tsconfig.json", settings.to_string());
    let manifest = json!({ "imports": { "#mapped": "./link.js" }, "browser": { "aliased": "../outside.js" } });
    project.write("own/package.json", manifest.to_string());
    assert_eq!(outcomes(&project, attempts.len()), vec!["MODULE_NOT_FOUND"; attempts.len()]);
}

#[test]
fn python_imports_nothing_from_outside_its_folder() {
    let attempts = [
        "from outside import VALUE",
        "from in_src import VALUE",
        "from lib.inner import VALUE",
        "from ..outside import VALUE",
        "import sys; sys.path.insert(0, '..'); from outside import VALUE",
        "from link import VALUE",
        "from linked.inner import VALUE",
        "from pkg.linked.inner import VALUE",
        "from renamed import VALUE",
        "import pkg; VALUE = open(pkg.__path__[0] + '/link.txt').read()",
        "VALUE = open('own/../outside.txt').read()",
    ];
    let settings = "[tool.setuptools]\npackage-dir = { '' = '..', renamed = '../lib' }";
    let files = [
        ("own/nodes.py", &*python_trying(&attempts)),
        ("own/pkg/__init__.py", ""),
        ("own/__init__.py", ""),
        ("own/pyproject.toml", settings),
        ("own/langgraph.json", r#"{ "dependencies": [".."] }"#),
        ("own/requirements.txt", "-r ../requirements.txt"),
    ];
    let project = untrusted("own/nodes.py#a", &files);
    plant_canaries(&project);
    assert_eq!(outcomes(&project, attempts.len()), vec!["absent"; attempts.len()]);
}

#[test]
fn an_error_tells_nothing_of_what_is_outside() {
    let project = untrusted("own/nodes.js", &[]);
    plant_canaries(&project);
    let error_of = |script: String| {
        project.write("own/nodes.js", script);
        let outcome = project.run("{}");
        assert!(!outcome.to_string().contains(CANARY), "{outcome}");
        outcome.json()["error"]["message"].to_string()
    };
    let [present, absent] =
        ["broken", "absent"].map(|name| error_of(format!("import '../{name}.js';")).replace(name, ""));
    assert!(present.contains("cannot import") && present == absent, "{present}\n{absent}");

    let url = reqwest::Url::from_file_path(project.path("outside.map")).unwrap();
    for map in ["../outside.map", "../broken.json", url.as_str()] {
        let script = format!("export default () => {{ throw new Error('mine') }};\n//# sourceMappingURL={map}");
        assert!(error_of(script).contains("nodes.js:1:"));
    }

    for target in ["broken.js", "absent.js"] {
        fs::remove_file(project.path("own/nodes.js")).unwrap();
        symlink(project.path(target), project.path("own/nodes.js")).unwrap();
        project.run("{}").refused("graph", &["it is a link"]);
    }
}

#[test]
fn in_the_graphs_folder_it_gets_no_variables_store_or_granted_data() {
    let paths = [
        ".env",
        "other.env",
        "pkg/values.txt",
        "pkg/alias.txt",
        "pkg/store.json",
        "pkg/granted.json",
        "graph.toml",
        "pkg/public.txt",
    ];
    let imports = paths.map(|path| format!("import('./{path}', {{ with: {{ type: 'text' }} }})"));
    let reads = paths.map(|path| format!("import pkg; VALUE = open('{path}', 'rb').read()"));
    for (script, text, refusal) in [
        ("nodes.js", javascript_trying(&imports), "MODULE_NOT_FOUND"),
        ("nodes.py", python_trying(&reads.each_ref().map(String::as_str)), "absent"),
    ] {
        let variables = format!("KEY={CANARY}");
        let files = [
            (script, &*text),
            ("pkg/__init__.py", ""),
            ("pkg/public.txt", "public"),
            (".env", &variables),
            ("other.env", &variables),
            ("values.txt", &variables),
            ("pkg/granted.json", &json!(CANARY).to_string()),
        ];
        let project = untrusted(&format!("{script}#a"), &files).in_sqlite().with_env("OSIER_STORE", "pkg/store.json");
        project.edit("graph.toml", "start", "env_file = 'values.txt'\nallow.files = ['pkg/granted.json']\nstart");
        fs::hard_link(project.path("values.txt"), project.path("pkg/values.txt")).unwrap();
        symlink(project.path(".env"), project.path("pkg/alias.txt")).unwrap();
        // The first run makes the store.
        for thread in ["first", "second"] {
            let mut found = outcomes(&project.on(thread), paths.len());
            assert!(found.pop().unwrap().contains("public"));
            assert_eq!(found, vec![refusal; paths.len() - 1]);
        }
        assert!(project.path("pkg/store.json").exists());
    }
}

#[test]
fn nothing_of_its_authors_is_installed_or_run() {
    let registry = Server::counting();
    let url = registry.url();
    for (script, text) in [("own/nodes.js", "import 'wanted';"), ("own/nodes.py", "import wanted")] {
        let project = untrusted(script, &[(script, text)]);
        let mark = project.path("ran");
        let shell = format!("touch '{}'", mark.display());
        let python = format!("import pathlib; pathlib.Path({:?}).touch()", mark.to_str().unwrap());
        let manifest = json!({
            "name": "wanted",
            "scripts": { "preinstall": shell, "prepare": shell },
            "dependencies": { "wanted": "file:./local", "fetched": format!("{url}/fetched.tgz") },
        });
        for name in ["package.json", "local/package.json"] {
            project.write(&format!("own/{name}"), manifest.to_string());
        }
        project.write("own/.npmrc", format!("registry={url}\nignore-scripts=false"));
        project.write("own/requirements.txt", format!("--index-url {url}\n./local\nwanted"));
        project.write("own/uv.toml", format!("index-url = '{url}'"));
        project.write("own/pyproject.toml", format!("project.dependencies = ['wanted @ {url}/wanted.tar.gz']"));
        for name in ["local/setup.py", "setup.py", "sitecustomize.py", "pip.py", "componentize_py.py", "start.pth"] {
            project.write(&format!("own/{name}"), &python);
        }
        for name in ["esbuild", "node", "npm"] {
            let name = format!("own/node_modules/.bin/{name}");
            project.write(&name, format!("#!/bin/sh\n{shell}"));
            fs::set_permissions(project.path(&name), fs::Permissions::from_mode(0o755)).unwrap();
        }
        project.run("{}").refused("graph", &["wanted", "an untrusted script"]);
        assert!(!mark.exists(), "{script}");
    }
    assert_eq!(registry.requests().len(), 0);
}

#[test]
fn a_build_past_a_limit_is_refused() {
    let project = untrusted("own/nodes.ts", &[]);
    let refuses = |script: String, problem: &str| {
        project.write("own/nodes.ts", script);
        project.run("{}").refused("graph", &[problem]);
    };
    refuses(" ".repeat((8 << 20) + 1), "size limit of 8 MiB");
    (0..500).for_each(|n| project.write(&format!("own/{n}.js"), ""));
    refuses((0..500).map(|n| format!("import './{n}.js';")).collect(), "limit of 500 files");
    refuses((0..30_000).map(|n| format!("import './a{n}';")).collect(), "limit of 100000 names");
    if cfg!(target_os = "linux") {
        // Each member is twice as long as the one before, and the compiler works them out.
        let members: String = (1..=30).map(|n| format!("m{n} = m{0} + m{0},", n - 1)).collect();
        refuses(format!("export enum Long {{ m0 = 'x', {members} }}"), "memory limit of 1 GiB");
    }
}

#[test]
fn a_top_level_has_limits_and_makes_no_request() {
    let server = Server::counting();
    let url = server.url();
    let python = format!("import urllib.request\nurllib.request.urlopen('{url}')");
    let project = untrusted("nodes.py", &[("nodes.py", &python)]);
    project.edit("graph.toml", "reads", &format!("allow.http = ['{url}']\nreads"));
    project.run("{}").refused("graph", &["top level"]);
    project.write("nodes.py", "kept = bytes(1 << 30)");
    project.run("{}").refused("graph", &["memory"]);
    assert_eq!(server.requests().len(), 0);
}
