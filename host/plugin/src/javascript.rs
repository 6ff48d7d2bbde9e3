//! JavaScript and TypeScript: esbuild makes the bundle, and QuickJS with the SDK is the interpreter.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use osier_graph::{Blob, Code};
use percent_encoding::percent_decode_str;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use wasm_encoder::ComponentSectionId;

use crate::cache::read;
use crate::embedded::Tree;
use crate::record::{Built, remember};
use crate::{Builder, component, tool};

static SDK: LazyLock<Tree> = LazyLock::new(|| Tree::new("js", &["wit/", "plugins/js/"]));
static STD: LazyLock<Tree> = LazyLock::new(|| Tree::new("std", &["plugins/std/", "plugins/js/src/json.ts"]));

const NEEDS_NODE: &str = "JavaScript and TypeScript nodes are built with Node.js 20 or later and its npm, \
                          which you can get from https://nodejs.org";

/// The SDK runs promise jobs itself, so nothing may be left to the engine's own `async`.
const ESBUILD_FLAGS: [&str; 7] = [
    "--bundle",
    "--target=es2024",
    "--supported:async-await=false",
    "--supported:async-generator=false",
    "--supported:for-await=false",
    "--log-level=error",
    "--color=false",
];

pub async fn build(builder: &Builder, file: &Path) -> Result<Code> {
    remember(&builder.cache, &SDK.name, file, |real| async move {
        let tools = set_up(builder).await.context("cannot set up JavaScript")?;
        let (script, inputs) =
            bundle(builder, &tools, &real).await.with_context(|| format!("cannot build {}", file.display()))?;
        let code = Code { component: component::interpreter(&builder.cache, &tools).await?, script: Some(script) };
        Ok(Built { code, inputs })
    })
    .await
}

pub async fn build_std(builder: &Builder) -> Result<Code> {
    let root = builder.cache.once(&STD.name, |root| async move { STD.unpack(&root) }).await?;
    build(builder, &root.join("plugins/std/index.ts")).await
}

/// Installs the tools and builds the interpreter.
async fn set_up(builder: &Builder) -> Result<PathBuf> {
    let fill = |root: PathBuf| async move {
        let (node, npm) = (tool::find(&["node"], NEEDS_NODE)?, tool::find(&["npm"], NEEDS_NODE)?);
        builder.report("setting up JavaScript (first use only)");
        SDK.unpack(&root)?;
        let sdk = root.join("plugins/js");
        tool::run(Command::new(npm).current_dir(&sdk).args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"]))
            .await?;
        let flags = ["src/interpreter.ts", "--format=esm", "--external:osier:*", "--outfile=interpreter.js"];
        tool::run(esbuild(&root)?.current_dir(&sdk).args(flags).arg("--platform=neutral")).await?;
        let mut componentize = Command::new(node);
        componentize.current_dir(&sdk).arg("node_modules/componentize-qjs/cli.mjs");
        componentize.args(["--sync", "--wit=../../wit", "--world=interpreter", "--js=interpreter.js"]);
        tool::run(componentize.arg("--output").arg(root.join(component::UNLINKED))).await?;
        component::link_interpreter(root, unwrap).await
    };
    builder.cache.once(&SDK.name, fill).await
}

/// componentize-qjs puts the interpreter beside a stub with a memory of its own, which every task would pay for.
fn unwrap(wrapped: &[u8]) -> Result<&[u8]> {
    let inner = component::sections(wrapped).find(|section| section.id == u8::from(ComponentSectionId::Component));
    Ok(inner.context("componentize-qjs made no interpreter")?.data)
}

/// The native program, which starts in a tenth of the time of its Node.js wrapper.
fn esbuild(tools: &Path) -> Result<Command> {
    let packages = fs::read_dir(tools.join("plugins/js/node_modules/@esbuild")).into_iter().flatten().flatten();
    let mut programs = packages.flat_map(|package| ["bin/esbuild", "esbuild.exe"].map(|at| package.path().join(at)));
    let mut command = Command::new(programs.find(|path| path.exists()).context("npm did not install esbuild")?);
    command.args(ESBUILD_FLAGS);
    Ok(command)
}

#[derive(Deserialize)]
struct Metafile {
    inputs: BTreeMap<PathBuf, IgnoredAny>,
}

#[derive(Serialize, Deserialize)]
struct SourceMap {
    version: u32,
    /// Relative URLs as esbuild writes them, and paths as the SDK shows them.
    sources: Vec<String>,
    mappings: String,
    names: Vec<String>,
}

/// The script, in the form that the SDK's `load` takes, and the files that went into it.
async fn bundle(builder: &Builder, tools: &Path, file: &Path) -> Result<(Blob, Vec<PathBuf>)> {
    let folder = file.parent().context("it is not a file")?;
    let scratch = builder.cache.scratch()?;
    let out = fs::canonicalize(scratch.path())?;
    let flag = |name: &str, output: &str| OsString::from_iter([name.as_ref(), out.join(output).as_os_str()]);
    let mut command = esbuild(tools)?;
    command.current_dir(folder).arg(file).args([flag("--outfile=", "code.js"), flag("--metafile=", "meta.json")]);
    command.args(["--format=iife", "--global-name=__exports", "--banner:js='use strict';", "--legal-comments=none"]);
    command.args([
        "--platform=browser",
        "--conditions=worker,module",
        "--sourcemap=external",
        "--sources-content=false",
    ]);
    tool::run(&mut command).await.map_err(|error| anyhow!(reword(&error.to_string())))?;

    // Named from the script's folder, files read well in errors and the digest is the same anywhere.
    let mut map: SourceMap = serde_json::from_slice(&read(&out.join("code.js.map"))?)?;
    for source in &mut map.sources {
        let path = path_clean::clean(out.join(&*percent_decode_str(source).decode_utf8_lossy()));
        *source = pathdiff::diff_paths(&path, folder).unwrap_or(path).display().to_string();
    }
    let script = [serde_json::to_vec(&map)?, read(&out.join("code.js"))?].join(&b'\n');

    let Metafile { inputs } = serde_json::from_slice(&read(&out.join("meta.json"))?)?;
    let is_authors = |input: &&PathBuf| !input.iter().any(|part| part == "node_modules");
    inputs.keys().filter(is_authors).try_for_each(|input| check_text(&folder.join(input)))?;
    let settings = folder.ancestors().flat_map(|above| ["package.json", "tsconfig.json"].map(|name| above.join(name)));
    Ok((builder.cache.put(&script)?, inputs.keys().map(|input| folder.join(input)).chain(settings).collect()))
}

/// esbuild would silently put U+FFFD in place of what is not UTF-8.
fn check_text(file: &Path) -> Result<()> {
    let is_garbled = fs::read_to_string(file).is_err_and(|error| error.kind() == ErrorKind::InvalidData);
    ensure!(!is_garbled, "{} is not UTF-8 text; save it as UTF-8", file.display());
    Ok(())
}

/// Replaces esbuild's advice about its own flags with what a node's author can do.
fn reword(errors: &str) -> String {
    const ADVICE: [(&str, &str); 4] = [
        (
            "but is built into node",
            "  A node has no Node.js built-in modules: it has no files, sockets or processes. Use `ctx.http` for \
             requests, `ctx.config` for settings, `import` for JSON and text files, or a pure JavaScript package.",
        ),
        ("as external to exclude it", "  If it is an npm package, run `npm install` for it beside the script."),
        (r#"Unexpected "\xff""#, "✘ [ERROR] this file is not UTF-8 text; save it as UTF-8"),
        ("Top-level await", "✘ [ERROR] `await` works only inside a node's function, not at the top level"),
    ];
    let advise = |line| ADVICE.iter().find(|(mark, _)| str::contains(line, mark)).map_or(line, |(_, advice)| advice);
    errors.lines().map(advise).collect::<Vec<_>>().join("\n")
}
