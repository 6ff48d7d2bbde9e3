//! JavaScript and TypeScript: esbuild makes the bundle, and QuickJS with the SDK is the interpreter.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use osier_graph::{Blob, Code};
use percent_encoding::percent_decode_str;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use wasm_encoder::ComponentSectionId;

use crate::cache::{read, utf8_path};
use crate::embedded::FileSet;
use crate::record::{BuildOutput, cached_build};
use crate::{Builder, component, tool};

static SDK: LazyLock<FileSet> = LazyLock::new(|| FileSet::new("js", &["wit/", "plugins/js/"]));
static STD: LazyLock<FileSet> = LazyLock::new(|| FileSet::new("std", &["plugins/std/", "plugins/js/src/json.ts"]));

const NEEDS_NODE: &str = "JavaScript and TypeScript nodes are built with Node.js 20 or later and its npm, \
                          which you can get from https://nodejs.org";

/// The SDK runs promise jobs itself, so esbuild must rewrite every `async` construct to use the SDK's `Promise`.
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
    cached_build(&builder.cache, &SDK.name, file, |canonical| async move {
        let tools = set_up(builder).await.context("cannot set up JavaScript")?;
        let (script, inputs) =
            bundle(builder, &tools, &canonical).await.with_context(|| format!("cannot build {}", file.display()))?;
        let code = Code { component: component::interpreter(&builder.cache, &tools).await?, script: Some(script) };
        Ok(BuildOutput { code, inputs })
    })
    .await
}

pub async fn build_std(builder: &Builder) -> Result<Code> {
    let root = builder.cache.set_up_once(&STD.name, |root| async move { STD.unpack(&root) }).await?;
    build(builder, &root.join("plugins/std/index.ts")).await
}

/// Installs the tools and builds the interpreter.
async fn set_up(builder: &Builder) -> Result<PathBuf> {
    let fill = |root: PathBuf| async move {
        let node = tool::find(&["node"], NEEDS_NODE)?;
        let npm = tool::find(&["npm"], NEEDS_NODE)?;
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
        component::link_interpreter(root, inner_component).await
    };
    builder.cache.set_up_once(&SDK.name, fill).await
}

/// componentize-qjs puts the interpreter beside a stub with a memory of its own, which every task would pay for.
fn inner_component(wrapped: &[u8]) -> Result<&[u8]> {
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

    // Paths relative to the script's folder read well in errors, and keep the digest the same on every machine.
    let mut map: SourceMap = serde_json::from_slice(&read(&out.join("code.js.map"))?)?;
    for source in &mut map.sources {
        let decoded = percent_decode_str(source).decode_utf8();
        let path = path_clean::clean(out.join(&*decoded.with_context(|| format!("the path {source} is not UTF-8"))?));
        let relative = pathdiff::diff_paths(&path, folder).unwrap_or(path);
        *source = utf8_path(&relative)?.to_owned();
    }
    let script = [serde_json::to_vec(&map)?, read(&out.join("code.js"))?].join(&b'\n');

    let Metafile { inputs } = serde_json::from_slice(&read(&out.join("meta.json"))?)?;
    for input in inputs.keys() {
        // Packages are read as Node.js reads them, since some have Latin-1 in their comments.
        if !input.iter().any(|part| part == "node_modules") {
            check_utf8(&folder.join(input))?;
        }
    }
    let settings = folder.ancestors().flat_map(|above| ["package.json", "tsconfig.json"].map(|name| above.join(name)));
    Ok((builder.cache.put(&script)?, inputs.keys().map(|input| folder.join(input)).chain(settings).collect()))
}

/// esbuild would silently put U+FFFD in place of what is not UTF-8.
fn check_utf8(file: &Path) -> Result<()> {
    // esbuild also lists inputs that are not files, such as `data:` URLs.
    if file.is_file() {
        ensure!(str::from_utf8(&read(file)?).is_ok(), "{} is not UTF-8 text; save it as UTF-8", file.display());
    }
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
    let mut lines = Vec::new();
    for line in errors.lines() {
        match ADVICE.iter().find(|(phrase, _)| line.contains(phrase)) {
            Some((_, advice)) => lines.push(*advice),
            None => lines.push(line),
        }
    }
    lines.join("\n")
}
