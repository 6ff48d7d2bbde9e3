//! An untrusted script in JavaScript or TypeScript.
//!
//! esbuild's bundler cannot be kept within a folder: even with a plugin, it reads the disk for a source map's comment and
//! for an import with a computed name. So each module is only transformed, from standard input, in which mode esbuild has
//! no file system. The results are joined here.

mod imports;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use indexmap::IndexSet;
use osier_graph::{Blob, Code, Digest};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::bundle::Bundle;
use super::source_map::SectionedMap;
use super::{REWRITE_FLAGS, SDK, bare_esbuild, features, intl};
use crate::cache::{blocking, write_atomically};
use crate::untrusted::{Folder, extension};
use crate::{Builder, Script, component, tool};

const MAX_TIME: Duration = Duration::from_secs(60);
const MAX_MEMORY_BYTES: u64 = 1 << 30;
/// Of all the modules once they are transformed, with their source maps.
const MAX_OUTPUT_BYTES: usize = 64 << 20;

/// So that many uploads at once take no more memory than two.
static BUILDS: Semaphore = Semaphore::const_new(2);

/// The cache's folder of results. They go by the script's content, and a trusted build's go by its path, elsewhere.
const RESULTS: &str = "untrusted-scripts";

const FLAGS: [&str; 6] = [
    "--format=cjs",
    "--charset=utf8",
    "--legal-comments=none",
    "--supported:import-meta=false",
    "--sourcemap=inline",
    "--sources-content=false",
];
const MAP_COMMENT: &str = "//# sourceMappingURL=data:application/json;base64,";
const RUN_MODULES: &str = include_str!("untrusted/run-modules.js");

/// Takes each file that `source`, the text of the module `name`, may import.
pub fn take_imports(folder: &mut Folder<'_>, name: &str, source: &str) -> Result<()> {
    for import in imports::possible_in(source) {
        for candidate in imports::candidates(name, import) {
            if folder.take(&candidate)? {
                break;
            }
        }
    }
    Ok(())
}

pub async fn build(builder: &Builder, script: &Script) -> Result<Code> {
    let tools = super::set_up(builder).await.context("cannot set up JavaScript")?;
    let component = component::interpreter(&builder.cache, &tools).await?;
    let key = Digest::of(serde_json::to_vec(&(&SDK.name, FLAGS, RUN_MODULES, script))?).hex();
    let recorded = fs::read_to_string(builder.cache.path(RESULTS).join(&key)).ok();
    if let Some(script) = recorded.and_then(|digest| builder.cache.get(digest.parse().ok()?)) {
        return Ok(Code { component, script: Some(script) });
    }
    let script = build_script(builder, &tools, script).await?;
    let (record, digest) = (builder.cache.folder(RESULTS)?.join(key), script.digest);
    blocking(move || write_atomically(&record, digest.to_string().as_bytes())).await?;
    Ok(Code { component, script: Some(script) })
}

async fn build_script(builder: &Builder, tools: &Path, script: &Script) -> Result<Blob> {
    let _building = BUILDS.acquire().await?;
    let mut bundle = within_time_limit(bundle(tools, script)).await?;
    let scratch = builder.cache.scratch()?;
    if intl::is_used(&bundle) {
        // This comes first, so that its time is not counted as the script's.
        intl::set_up(builder, tools).await.context("cannot set up `Intl`")?;
        let code = scratch.path().join("code.js");
        fs::write(&code, &bundle.code)?;
        bundle.own_files.push(code);
    }
    within_time_limit(super::encode(builder, tools, &bundle)).await
}

async fn within_time_limit<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(MAX_TIME, work).await;
    outcome.map_err(|_| anyhow!("its build passes the time limit of {} s", MAX_TIME.as_secs()))?
}

/// Joins the modules that the script imports. An import of anything else fails when it runs, in the sandbox.
async fn bundle(tools: &Path, script: &Script) -> Result<Bundle> {
    let mut code = "'use strict';var __exports = __runModules([\n".to_owned();
    let mut line_count = 1;
    let mut output_bytes = 0;
    let mut source_map = SectionedMap::default();
    let mut built_ins = BTreeSet::new();
    let mut modules = IndexSet::from([script.main.clone()]);
    let mut index = 0;
    while let Some(name) = modules.get_index(index).cloned() {
        index += 1;
        let output = transform(tools, &name, &script.files[&name]).await?;
        output_bytes += output.len();
        ensure!(output_bytes <= MAX_OUTPUT_BYTES, "it compiles past the size limit of {} MiB", MAX_OUTPUT_BYTES >> 20);
        let (body, map) = split_map(&output)?;

        let mut targets = BTreeMap::<&str, Value>::new();
        for import in imports::required_by(body) {
            let mut files = imports::candidates(&name, import).into_iter();
            if let Some(file) = files.find(|file| script.files.contains_key(file)) {
                targets.insert(import, modules.insert_full(file).0.into());
            } else if let Some(module) = features::modules().find(|it| *it == import.trim_start_matches("node:")) {
                built_ins.insert(module);
                targets.insert(import, module.into());
            }
        }
        if let Some(map) = map {
            source_map.add_module(&map, line_count + 1, &name)?;
        }
        // Only a whole program may begin with `#!`.
        let comment = if body.starts_with("#!") { "//" } else { "" };
        let entry = format!("[{}, function (exports, require, module) {{\n{comment}{body}\n}}],\n", json!(targets));
        line_count += entry.matches('\n').count();
        code.push_str(&entry);
    }
    code.push_str("], require);\n");
    code.push_str(RUN_MODULES);
    let source_map = serde_json::to_vec(&source_map)?;
    Ok(Bundle { code, source_map, built_ins, own_files: Vec::new(), inputs: Vec::new() })
}

/// The module `name` as CommonJS.
async fn transform(tools: &Path, name: &str, source: &str) -> Result<String> {
    let loader = match extension(name) {
        "ts" | "mts" | "cts" => "--loader=ts",
        "json" => "--loader=json",
        "txt" => "--loader=text",
        _ => "--loader=js",
    };
    let mut esbuild = bare_esbuild(tools)?;
    esbuild.env_clear().env("GOMAXPROCS", "2").args(REWRITE_FLAGS).args(FLAGS).arg(loader);
    let output = tool::run_limited(&mut esbuild, source.as_bytes(), MAX_MEMORY_BYTES).await;
    let output = output.map_err(|error| anyhow!(reword(&error.to_string(), name)))?;
    Ok(super::generators::mend(str::from_utf8(&output).context("it is not UTF-8")?))
}

fn reword(errors: &str, name: &str) -> String {
    // Go reports a lack of memory, or of stack, at length and in several ways.
    if !errors.contains("[ERROR]") && errors.contains("goroutine") {
        return format!("`{name}` passes the compiler's memory limit of {} GiB", MAX_MEMORY_BYTES >> 30);
    }
    let no_await = "✘ [ERROR] an untrusted script can use `await` only in a function";
    let lines = errors.lines().map(|line| if line.contains("[ERROR] Top-level await") { no_await } else { line });
    Vec::from_iter(lines).join("\n").replace("<stdin>", name)
}

/// esbuild's output without its last line, and the source map that is on that line. Data has none.
fn split_map(output: &str) -> Result<(&str, Option<Vec<u8>>)> {
    let (body, last_line) = output.trim_end().rsplit_once('\n').unwrap_or(("", output.trim_end()));
    match last_line.strip_prefix(MAP_COMMENT) {
        Some(map) => Ok((body, Some(BASE64_STANDARD.decode(map)?))),
        None => Ok((output, None)),
    }
}
