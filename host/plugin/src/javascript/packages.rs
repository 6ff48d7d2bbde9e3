//! Installs a project's dependencies into the cache, for a project that has not installed them itself.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use osier_graph::Digest;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::npm;
use crate::cache::read;
use crate::embedded::short_hex;
use crate::{Builder, tool};

/// The files that say what to install. npm reads Yarn's lock file too, if it has none of its own.
pub const FILES: [&str; 3] = ["package.json", "package-lock.json", "yarn.lock"];

#[derive(Deserialize)]
struct Manifest {
    #[serde(default)]
    dependencies: BTreeMap<String, IgnoredAny>,
}

/// The folder of the nearest `package.json`, if it has no `node_modules` and lists a package that esbuild could not find.
pub fn project_to_install<'a>(folder: &'a Path, errors: &str) -> Option<&'a Path> {
    let project = folder.ancestors().find(|above| above.join("package.json").is_file())?;
    let manifest: Manifest = serde_json::from_slice(&read(&project.join("package.json")).ok()?).ok()?;
    let is_missing = |name| ["\"", "/"].iter().any(|end| errors.contains(&format!("Could not resolve \"{name}{end}")));
    (!project.join("node_modules").exists() && manifest.dependencies.keys().any(is_missing)).then_some(project)
}

/// Returns the folder that holds the `node_modules`. No package's install script runs, and the project is not changed.
pub async fn install(builder: &Builder, project: &Path) -> Result<PathBuf> {
    let mut files = BTreeMap::new();
    for name in FILES.into_iter().filter(|name| project.join(name).is_file()) {
        files.insert(name, read(&project.join(name))?);
    }
    let digests: Vec<_> = files.iter().flat_map(|(name, bytes)| [Digest::of(name).0, Digest::of(bytes).0]).collect();
    let name = format!("js-packages-{}", short_hex(Digest::of(digests.as_flattened())));
    let fill = |root: PathBuf| async move {
        builder.report("installing the dependencies of package.json");
        for (name, bytes) in &files {
            fs::write(root.join(name), bytes)?;
        }
        let mut command = npm(if files.contains_key("package-lock.json") { "ci" } else { "install" })?;
        if files.contains_key("yarn.lock") && !files.contains_key("package-lock.json") {
            // As in Yarn, peer dependencies are neither installed nor checked.
            command.arg("--legacy-peer-deps");
        }
        tool::run(command.arg("--omit=dev").current_dir(root)).await.map(drop)
    };
    let advice = || format!("cannot install its dependencies; run `npm install` in {}", project.display());
    Ok(fs::canonicalize(builder.cache.set_up_once(&name, fill).await.with_context(advice)?)?)
}

/// The program that the project is installed with, if npm cannot read its lock file.
pub fn other_installer(project: &Path) -> Option<&'static str> {
    let installers = [("pnpm-lock.yaml", "pnpm"), ("bun.lock", "bun"), ("bun.lockb", "bun"), (".yarnrc.yml", "yarn")];
    let found = installers.into_iter().find(|(file, _)| project.join(file).is_file());
    found.filter(|_| !project.join("package-lock.json").is_file()).map(|(_, installer)| installer)
}
