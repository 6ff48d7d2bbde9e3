//! Bundles a script and its packages with esbuild.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::bundler::{Bundler, Entry, Output};
use super::{features, langgraph, packages, providers, source_map};
use crate::Builder;
use crate::cache::{read, utf8_path};

/// How many of esbuild's errors are shown.
const MAX_ERRORS: usize = 6;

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

impl Bundle {
    pub async fn build(builder: &Builder, tools: &Path, file: &Path) -> Result<Self> {
        let folder = file.parent().context("it is not a file")?;
        let scratch = builder.cache.scratch()?;
        let out = fs::canonicalize(scratch.path())?;
        let mut bundler = Bundler::new(tools, folder, &out);
        let output = bundle_script(builder, &mut bundler, folder, file).await?;
        // What is outside the project is named as if it were inside, so that the digest is the same on every machine.
        let outside: Vec<_> = bundler.package_folders.iter().cloned().chain([out.join("node_modules")]).collect();
        let connected = langgraph::connect(&mut bundler, folder, file, output).await;
        let output = connected.map_err(|error| anyhow!(reword(&error.to_string())))?;
        let Output { mut code, source_map, inputs } = bundler.finish(output).await?;
        for packages in &outside {
            let relative = pathdiff::diff_paths(packages, folder).context("its packages have no relative path")?;
            code = code.replace(&utf8_path(&relative)?.replace('\\', "/"), "node_modules");
        }
        let mut built_ins: BTreeSet<_> = bundler.built_ins.into_values().collect();
        // esbuild leaves out an import that it cannot find, with no error, if the code handles the failure.
        built_ins.extend(features::modules().filter(|module| code.contains(&format!("__require(\"node:{module}\")"))));

        let own_inputs = inputs.keys().filter(|input| !input.iter().any(|part| part == "node_modules"));
        // esbuild also lists inputs that are not files, such as `data:` URLs.
        let own_files: Vec<_> = own_inputs.map(|input| folder.join(input)).filter(|path| path.is_file()).collect();
        // Packages are read as Node.js reads them, since some have Latin-1 in their comments.
        for file in &own_files {
            // esbuild would silently put U+FFFD in place of what is not UTF-8.
            ensure!(str::from_utf8(&read(file)?).is_ok(), "{} is not UTF-8 text; save it as UTF-8", file.display());
        }
        let inputs = inputs.keys().map(|input| folder.join(input));
        let inputs = inputs.filter(|input| !path_clean::clean(input).starts_with(&out));
        let inputs = inputs.chain(folder.ancestors().flat_map(settings_in)).collect();
        let source_map = source_map::convert(&source_map, &out, folder, &outside)?;
        Ok(Self { code, source_map, built_ins, own_files, inputs })
    }
}

/// What in a folder above the script decides how it is bundled, and which packages it finds.
fn settings_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let names =
        packages::FILES.into_iter().chain(["tsconfig.json", langgraph::PROJECT_FILE, "node_modules/@langchain"]);
    names.map(|name| folder.join(name))
}

/// Bundles the script by itself, installing its packages first if they are missing.
async fn bundle_script(builder: &Builder, bundler: &mut Bundler<'_>, folder: &Path, file: &Path) -> Result<Output> {
    loop {
        let errors = match bundler.bundle(&Entry::Script(file)).await {
            Ok(output) => return Ok(output),
            Err(error) => error.to_string(),
        };
        let project = packages::project_to_install(folder, &errors).filter(|_| bundler.package_folders.is_empty());
        if let Some(project) = project {
            if let Some(installer) = packages::other_installer(project) {
                bail!("its dependencies are not installed; run `{installer} install` in {}", project.display());
            }
            bundler.package_folders.push(packages::install(builder, project).await?.join("node_modules"));
        } else if !(errors.contains("but is built into node") && providers::leave_out_failing(bundler).await) {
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
    ];
    let mut lines = Vec::new();
    let mut count = 0;
    for line in errors.lines() {
        count += usize::from(line.contains("[ERROR]"));
        if count > MAX_ERRORS {
            lines.push("(more errors are left out)");
            break;
        }
        match advice.iter().find(|(phrase, _)| line.contains(phrase)) {
            Some((_, advice)) => lines.push(*advice),
            None => lines.push(line),
        }
    }
    lines.join("\n")
}
