//! JavaScript and TypeScript: esbuild makes the bundle, and QuickJS with the SDK is the interpreter.

mod bundle;
mod bundler;
mod features;
mod generators;
mod intl;
mod langgraph;
mod packages;
mod providers;
pub mod runner;
mod source_map;
pub mod untrusted;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use osier_graph::{Blob, Code};
use tokio::process::Command;
use wasm_encoder::ComponentSectionId;

use self::bundle::Bundle;
use crate::embedded::FileSet;
use crate::record::{BuildOutput, cached_build};
use crate::{Builder, component, tool};

/// The SDK's folder, within the repository and within the folder of tools.
const SDK_FOLDER: &str = "plugins/js";

static SDK: LazyLock<FileSet> = LazyLock::new(|| FileSet::new("js", &["wit/", "plugins/js/"]));
static STD: LazyLock<FileSet> = LazyLock::new(|| FileSet::new("std", &["plugins/std/", "plugins/js/src/json.ts"]));

const NEEDS_NODE: &str = "JavaScript and TypeScript nodes are built with Node.js 20 or later and its npm, \
                          which you can get from https://nodejs.org";

/// The SDK runs promise jobs itself, so esbuild must rewrite every `async` construct to use the SDK's `Promise`.
const REWRITE_FLAGS: [&str; 5] = [
    "--target=es2024",
    "--supported:async-await=false",
    "--supported:async-generator=false",
    "--supported:for-await=false",
    "--supported:dynamic-import=false",
];

pub async fn build(builder: &Builder, file: &Path) -> Result<Code> {
    cached_build(&builder.cache, &SDK.name, file, |canonical| async move {
        let tools = set_up(builder).await.context("cannot set up JavaScript")?;
        let (script, inputs) = build_script(builder, &tools, &canonical)
            .await
            .with_context(|| format!("cannot build {}", file.display()))?;
        let code = Code { component: component::interpreter(&builder.cache, &tools).await?, script: Some(script) };
        Ok(BuildOutput { code, inputs })
    })
    .await
}

pub async fn build_std(builder: &Builder) -> Result<Code> {
    let root = builder.cache.set_up_once(&STD.name, |root| async move { STD.unpack(&root) }).await?;
    build(builder, &root.join("plugins/std/index.ts")).await
}

/// The script, and the files that went into it.
async fn build_script(builder: &Builder, tools: &Path, file: &Path) -> Result<(Blob, Vec<PathBuf>)> {
    let bundle = Bundle::build(builder, tools, file).await?;
    Ok((encode(builder, tools, &bundle).await?, bundle.inputs))
}

/// `bundle` with the features that it names, in the form that the SDK's `load` takes.
async fn encode(builder: &Builder, tools: &Path, bundle: &Bundle) -> Result<Blob> {
    let mut features = features::code_for(&tools.join(SDK_FOLDER), bundle)?;
    if intl::is_used(bundle) {
        features.extend(intl::code_for(builder, tools, bundle).await?);
    }
    builder.cache.put(&[&bundle.source_map, &features, bundle.code.as_bytes()].join(&0))
}

/// Installs the tools and builds the interpreter.
async fn set_up(builder: &Builder) -> Result<PathBuf> {
    let fill = |root: PathBuf| async move {
        let node = tool::find(&["node"], NEEDS_NODE)?;
        let mut install = npm_install()?;
        builder.report("setting up JavaScript (first use only)");
        SDK.unpack(&root)?;
        let sdk = root.join(SDK_FOLDER);
        tool::run(install.current_dir(&sdk)).await?;
        features::build_all(esbuild(&root)?, &sdk).await?;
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

fn npm_install() -> Result<Command> {
    npm("ci")
}

/// A command of npm's that installs packages.
fn npm(verb: &str) -> Result<Command> {
    let mut command = Command::new(tool::find(&["npm"], NEEDS_NODE)?);
    command.args([verb, "--ignore-scripts", "--no-audit", "--no-fund"]);
    Ok(command)
}

/// componentize-qjs puts the interpreter beside a stub with a memory of its own, which every task would pay for.
fn inner_component(wrapped: &[u8]) -> Result<&[u8]> {
    let inner = component::sections(wrapped).find(|section| section.id == u8::from(ComponentSectionId::Component));
    Ok(inner.context("componentize-qjs made no interpreter")?.data)
}

/// esbuild, set to make a bundle that the interpreter can run.
fn esbuild(tools: &Path) -> Result<Command> {
    let mut command = bare_esbuild(tools)?;
    command.arg("--bundle").args(REWRITE_FLAGS);
    Ok(command)
}

/// The native program, which starts in a tenth of the time of its Node.js wrapper.
fn bare_esbuild(tools: &Path) -> Result<Command> {
    let packages = fs::read_dir(tools.join(SDK_FOLDER).join("node_modules/@esbuild")).into_iter().flatten().flatten();
    let mut programs = packages.flat_map(|package| ["bin/esbuild", "esbuild.exe"].map(|at| package.path().join(at)));
    let mut command = Command::new(programs.find(|path| path.exists()).context("npm did not install esbuild")?);
    command.args(["--log-level=error", "--color=false"]);
    Ok(command)
}
