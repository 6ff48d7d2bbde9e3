//! Bundles a script and its packages with esbuild.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{esbuild, features, source_map};
use crate::cache::read;
use crate::{Builder, tool};

const FLAGS: [&str; 9] = [
    "--format=iife",
    "--global-name=__exports",
    "--banner:js='use strict';",
    "--legal-comments=none",
    "--platform=browser",
    "--conditions=worker,module",
    // For a browser, esbuild would put "development" in its place.
    "--define:process.env.NODE_ENV=process.env.NODE_ENV",
    "--sourcemap=external",
    "--sources-content=false",
];

pub struct Bundle {
    pub code: String,
    /// In the form that the SDK reads.
    pub source_map: Vec<u8>,
    /// The modules of Node.js that it imports and that features provide, without `node:`.
    pub built_ins: BTreeSet<&'static str>,
    /// The author's files, as opposed to those of packages.
    pub own_files: Vec<PathBuf>,
    /// Every file whose change would alter it.
    pub inputs: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Metafile {
    inputs: BTreeMap<PathBuf, IgnoredAny>,
}

impl Bundle {
    pub async fn build(builder: &Builder, tools: &Path, file: &Path) -> Result<Self> {
        let folder = file.parent().context("it is not a file")?;
        let scratch = builder.cache.scratch()?;
        let out = fs::canonicalize(scratch.path())?;
        let mut built_ins = run_esbuild(tools, file, folder, &out).await?;
        let code = String::from_utf8(read(&out.join("code.js"))?).context("its bundle is not UTF-8 text")?;
        // esbuild leaves out an import that it cannot find, with no error, if the code handles the failure.
        built_ins.extend(features::modules().filter(|module| code.contains(&format!("__require(\"node:{module}\")"))));

        let Metafile { inputs } = serde_json::from_slice(&read(&out.join("meta.json"))?)?;
        let own_inputs = inputs.keys().filter(|input| !input.iter().any(|part| part == "node_modules"));
        // esbuild also lists inputs that are not files, such as `data:` URLs.
        let own_files: Vec<_> = own_inputs.map(|input| folder.join(input)).filter(|path| path.is_file()).collect();
        // Packages are read as Node.js reads them, since some have Latin-1 in their comments.
        for file in &own_files {
            // esbuild would silently put U+FFFD in place of what is not UTF-8.
            ensure!(str::from_utf8(&read(file)?).is_ok(), "{} is not UTF-8 text; save it as UTF-8", file.display());
        }
        let settings =
            folder.ancestors().flat_map(|above| ["package.json", "tsconfig.json"].map(|name| above.join(name)));
        let inputs = inputs.keys().map(|input| folder.join(input)).chain(settings).collect();
        let source_map = source_map::convert(&read(&out.join("code.js.map"))?, &out, folder)?;
        Ok(Self { code, source_map, built_ins, own_files, inputs })
    }
}

/// Writes the bundle into `out`, and returns the built-in modules that were left out of it.
///
/// A module is left out only once esbuild has failed to find it. So an installed package of the same name is preferred,
/// and so is what a package says to use in a browser.
async fn run_esbuild(tools: &Path, file: &Path, folder: &Path, out: &Path) -> Result<BTreeSet<&'static str>> {
    let flag = |name: &str, output: &str| OsString::from_iter([name.as_ref(), out.join(output).as_os_str()]);
    let mut external = BTreeMap::new();
    loop {
        let mut command = esbuild(tools)?;
        command.current_dir(folder).arg(file).args([flag("--outfile=", "code.js"), flag("--metafile=", "meta.json")]);
        command.args(FLAGS).args(external.keys().map(|name| format!("--external:{name}")));
        let Err(error) = tool::run(&mut command).await else {
            return Ok(external.into_values().collect());
        };
        let errors = error.to_string();
        let count_before = external.len();
        for module in features::modules() {
            for name in [module.to_owned(), format!("node:{module}")] {
                if errors.contains(&format!("Could not resolve \"{name}\"")) {
                    external.insert(name, module);
                }
            }
        }
        if external.len() == count_before {
            bail!(reword(&errors));
        }
    }
}

/// Replaces esbuild's advice about its own flags with what a node's author can do.
fn reword(errors: &str) -> String {
    let mut modules: Vec<_> = features::modules().collect();
    modules.sort_unstable();
    let no_built_in = format!(
        "  A node has no sockets or processes, and of Node.js's built-in modules only these: {}. Use `fetch` for \
         requests, or a package that also runs in a browser.",
        modules.join(", ")
    );
    let advice = [
        ("but is built into node", no_built_in.as_str()),
        ("as external to exclude it", "  If it is an npm package, run `npm install` for it beside the script."),
        (r#"Unexpected "\xff""#, "✘ [ERROR] this file is not UTF-8 text; save it as UTF-8"),
        ("Top-level await", "✘ [ERROR] `await` works only inside a node's function, not at the top level"),
    ];
    let mut lines = Vec::new();
    for line in errors.lines() {
        match advice.iter().find(|(phrase, _)| line.contains(phrase)) {
            Some((_, advice)) => lines.push(*advice),
            None => lines.push(line),
        }
    }
    lines.join("\n")
}
