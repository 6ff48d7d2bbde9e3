//! Runs esbuild on a script until it has found the flags that the script needs.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{bare_esbuild, esbuild, features, generators};
use crate::cache::{read, utf8_path};
use crate::embedded::write;
use crate::tool;

const FLAGS: [&str; 8] = [
    "--legal-comments=none",
    "--log-limit=40",
    "--platform=browser",
    "--conditions=worker,module",
    // For a browser, esbuild would put "development" in its place.
    "--define:process.env.NODE_ENV=process.env.NODE_ENV",
    "--supported:import-meta=false",
    "--sourcemap=external",
    "--sources-content=false",
];

const SCRIPT_FLAGS: [&str; 3] = ["--format=iife", "--global-name=__exports", "--banner:js='use strict';"];

/// A generated entry module assigns the script's exports to `__exports`.
const ENTRY_FLAGS: [&str; 2] = ["--format=iife", "--banner:js='use strict';var __exports;"];

/// esbuild keeps a top-level `await` only in a module, and only if it rewrites no other. So the module is written as
/// the body of an `async` function, which a second pass rewrites.
const AWAITING_FLAGS: [&str; 6] = [
    "--bundle",
    "--target=es2024",
    "--supported:dynamic-import=false",
    "--format=esm",
    "--banner:js='use strict';var __exports = (async () => {var __exports;",
    "--footer:js=return __exports})();",
];

/// Where generated modules go. A frame in a folder of this name does not count as the author's code.
const GENERATED: &str = "node_modules/osier";

/// LangGraph's checkpointers that need native code or sockets. A graph's own checkpointer is not used.
const CHECKPOINTERS: [&str; 2] = ["@langchain/langgraph-checkpoint-postgres", "@langchain/langgraph-checkpoint-sqlite"];
const CHECKPOINTER_STAND_IN: &str = include_str!("../../../../plugins/js/features/langgraph/checkpointers.js");

pub struct Bundler<'a> {
    tools: &'a Path,
    /// The script's folder, in which esbuild runs.
    folder: &'a Path,
    /// A folder for the output.
    out: &'a Path,
    /// Folders of packages to search after those above the script.
    pub package_folders: Vec<PathBuf>,
    /// The built-in modules that are left to features, by the names under which they are imported.
    pub built_ins: BTreeMap<String, &'static str>,
    /// The packages that are left out.
    pub left_out: BTreeSet<String>,
    pub has_top_level_await: bool,
}

pub enum Entry<'a> {
    Script(&'a Path),
    /// The code of a module that assigns to `__exports`. In it, `osier-scope/NAME` is the script's `@langchain/NAME`.
    Generated(&'a str),
}

pub struct Output {
    pub code: String,
    pub source_map: Vec<u8>,
    /// Each file that went into it, relative to the script's folder.
    pub inputs: BTreeMap<PathBuf, Input>,
}

#[derive(Deserialize)]
pub struct Input {
    pub imports: Vec<Import>,
}

#[derive(Deserialize)]
pub struct Import {
    /// What the importing file called it.
    pub original: Option<String>,
}

#[derive(Deserialize)]
struct Metafile {
    inputs: BTreeMap<PathBuf, Input>,
}

impl<'a> Bundler<'a> {
    pub fn new(tools: &'a Path, folder: &'a Path, out: &'a Path) -> Self {
        Self {
            tools,
            folder,
            out,
            package_folders: Vec::new(),
            built_ins: BTreeMap::new(),
            left_out: BTreeSet::new(),
            has_top_level_await: false,
        }
    }

    /// One for another entry, which finds the same packages and has learnt nothing else.
    pub fn fresh(&self) -> Self {
        Self { package_folders: self.package_folders.clone(), ..Self::new(self.tools, self.folder, self.out) }
    }

    /// Whether the script could import the package `name`.
    pub fn has_package(&self, name: &str) -> bool {
        let above = self.folder.ancestors().map(|above| above.join("node_modules"));
        above.chain(self.package_folders.iter().cloned()).any(|packages| packages.join(name).is_dir())
    }

    /// Writes a module that a generated entry can import as `./NAME`.
    pub fn generate(&self, name: &str, code: &str) -> Result<PathBuf> {
        let path = self.out.join(GENERATED).join(name);
        write(&path, code.as_bytes())?;
        Ok(path)
    }

    /// Bundles `entry`. The error is what esbuild printed.
    ///
    /// A built-in module is left out only once esbuild has failed to find it. So an installed package of the same name
    /// is preferred, and so is what a package says to use in a browser.
    pub async fn bundle(&mut self, entry: &Entry<'_>) -> Result<Output> {
        while let Err(error) = self.run_once(entry).await {
            if !self.learn_from(&error.to_string()) {
                return Err(error);
            }
        }
        let Metafile { inputs } = serde_json::from_slice(&read(&self.out.join("meta.json"))?)?;
        let code = String::from_utf8(read(&self.out.join("code.js"))?).context("its bundle is not UTF-8 text")?;
        Ok(Output { code: generators::mend(&code), source_map: read(&self.out.join("code.js.map"))?, inputs })
    }

    /// Returns whether another try could go differently.
    fn learn_from(&mut self, errors: &str) -> bool {
        let before = (self.built_ins.len(), self.has_top_level_await);
        for module in features::modules() {
            for name in [module.to_owned(), format!("node:{module}")] {
                if errors.contains(&format!("Could not resolve \"{name}\"")) {
                    self.built_ins.insert(name, module);
                }
            }
        }
        self.has_top_level_await |= errors.contains("Top-level await");
        before != (self.built_ins.len(), self.has_top_level_await)
    }

    async fn run_once(&self, entry: &Entry<'_>) -> Result<()> {
        let mut command = if self.has_top_level_await { bare_esbuild(self.tools)? } else { esbuild(self.tools)? };
        command.current_dir(self.folder).args(FLAGS).arg("--alias:osier-scope=@langchain");
        command.args([self.flag("--outfile=", "code.js"), self.flag("--metafile=", "meta.json")]);
        command.env("NODE_PATH", std::env::join_paths(&self.package_folders)?);
        let stand_in = self.generate("checkpointers.mjs", CHECKPOINTER_STAND_IN)?;
        for package in CHECKPOINTERS {
            command.arg(format!("--alias:{package}={}", utf8_path(&stand_in)?));
        }
        let file = match entry {
            Entry::Generated(code) => self.generate("entry.mjs", code)?,
            Entry::Script(file) if self.has_top_level_await => {
                let code = format!("import * as script from {};\n__exports = script;\n", string_literal(file)?);
                self.generate("entry.mjs", &code)?
            }
            Entry::Script(file) => file.to_path_buf(),
        };
        let external = self.built_ins.keys().chain(&self.left_out);
        if self.has_top_level_await {
            // A module would keep an `import` statement for each, which a function's body cannot have.
            for name in external {
                let code = format!("module.exports = require([{name:?}][0]);\n");
                let stub = self.generate(&format!("{}.cjs", name.replace([':', '/'], "-")), &code)?;
                command.arg(format!("--alias:{name}={}", utf8_path(&stub)?));
            }
            command.args(AWAITING_FLAGS);
        } else {
            command.args(external.map(|name| format!("--external:{name}")));
            command.args(if matches!(entry, Entry::Script(_)) { &SCRIPT_FLAGS[..] } else { &ENTRY_FLAGS[..] });
        }
        tool::run(command.arg(file)).await.map(drop)
    }

    /// Makes a bundle that has a top-level `await` ready to run. Any other is ready as it is.
    pub async fn finish(&self, mut output: Output) -> Result<Output> {
        if !self.has_top_level_await {
            return Ok(output);
        }
        let awaiting = self.out.join("awaiting.js");
        fs::write(&awaiting, output.code + "//# sourceMappingURL=awaiting.js.map\n")?;
        fs::write(self.out.join("awaiting.js.map"), &output.source_map)?;
        let mut command = bare_esbuild(self.tools)?;
        command.args(super::REWRITE_FLAGS).args(["--sourcemap=external", "--sources-content=false"]);
        tool::run(command.current_dir(self.out).arg(awaiting).arg(self.flag("--outfile=", "code.js"))).await?;
        output.code = generators::mend(&String::from_utf8(read(&self.out.join("code.js"))?)?);
        output.source_map = read(&self.out.join("code.js.map"))?;
        Ok(output)
    }

    fn flag(&self, name: &str, output: &str) -> OsString {
        OsString::from_iter([name.as_ref(), self.out.join(output).as_os_str()])
    }
}

/// A path as a JavaScript string.
pub fn string_literal(path: &Path) -> Result<String> {
    Ok(serde_json::to_string(utf8_path(path)?)?)
}
