//! Adds the script, and the author's modules that it may import, to a bundle.
//!
//! Beside the script, every word of an import line is tried as the name of a module, which may bundle too much but
//! also finds names that are passed around. The project's other folders come after the installed packages and the
//! standard library, and are searched only for what is really imported.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::bundle::{Bundle, Contents, is_module, list_files, relative_name, source_text};
use super::packages::Packages;
use super::roots::Roots;
use super::statements::words;
use crate::cache::read;

struct Gatherer<'a> {
    bundle: Bundle,
    graph_dir: &'a Path,
    inputs: &'a mut Vec<PathBuf>,
    /// The top-level modules that are in the bundle.
    found: BTreeSet<String>,
    guesses: BTreeSet<String>,
}

/// Also returns the words that may name a module. Both paths are canonical. Adds what it looks at to `inputs`.
pub fn gather(
    script: &Path,
    graph_dir: &Path,
    packages: Option<&Packages>,
    inputs: &mut Vec<PathBuf>,
) -> Result<(Bundle, BTreeSet<String>)> {
    let script_dir = script.parent().context("it is not a file")?;
    let is_installed = |name: &str| packages.is_some_and(|packages| packages.has(name));
    let roots = Roots::of(script_dir, graph_dir, inputs)?;
    let package = roots.package_of(script, &source_text(&read(script)?), is_installed);
    let main = match &package {
        Some(package) => format!("{}/{}", package.name, relative_name(&package.folder, script)?),
        None => relative_name(script_dir, script)?,
    };
    // The interpreter has its own `osier`; one beside the script is for editors.
    let found = BTreeSet::from(["osier".to_owned()]);
    let bundle = Bundle::new(main.clone());
    let mut gatherer = Gatherer { bundle, graph_dir, inputs, found, guesses: BTreeSet::new() };
    gatherer.add_file(main, script)?;
    if let Some(package) = &package {
        gatherer.add_module(&package.name, &package.folder)?;
    }

    let mut tried_beside = BTreeSet::new();
    let mut tried_elsewhere = BTreeSet::new();
    loop {
        let count = gatherer.found.len();
        let imported = gatherer.bundle.imported_by("");
        // A package's modules are not top-level ones, so they shadow nothing.
        if package.is_none() {
            for name in &imported | &gatherer.guesses {
                if tried_beside.insert(name.clone()) {
                    gatherer.add_module(&name, &script_dir.join(&name))?;
                }
            }
        }
        for name in imported.into_iter().filter(|name| !is_installed(name) && tried_elsewhere.insert(name.clone())) {
            for place in roots.places(&name).chain([script_dir.join(&name)]) {
                if gatherer.add_module(&name, &place)? {
                    gatherer.bundle.appended.insert(name.clone());
                }
            }
        }
        if gatherer.found.len() == count {
            return Ok((gatherer.bundle, gatherer.guesses));
        }
    }
}

impl Gatherer<'_> {
    /// Adds the module or whole package at `stem` as `name`, unless that name is taken. Returns whether it did.
    fn add_module(&mut self, name: &str, stem: &Path) -> Result<bool> {
        if self.found.contains(name) {
            return Ok(false);
        }
        // The graph's own folder has the project's settings and stores, which are no package's data.
        let contents = if self.graph_dir.starts_with(stem) { Contents::Modules } else { Contents::PackageData };
        let files = list_files(name, stem, contents, self.inputs)?;
        if !files.iter().any(|file| is_module(&file.path)) {
            return Ok(false);
        }
        for file in files {
            self.add_file(file.name, &file.path)?;
        }
        // What is outside the graph's folder has no path from it, and goes by its name.
        let place = if stem.starts_with(self.graph_dir) { relative_name(self.graph_dir, stem)? } else { String::new() };
        let place = if place.is_empty() { name.to_owned() } else { place };
        self.bundle.places.insert(format!("{name}.py"), format!("{place}.py"));
        self.bundle.places.insert(name.to_owned(), place);
        Ok(self.found.insert(name.to_owned()))
    }

    fn add_file(&mut self, name: String, path: &Path) -> Result<()> {
        self.inputs.push(path.to_owned());
        let bytes = self.bundle.add_file(name, path)?;
        if is_module(path) {
            self.guesses.extend(possible_imports(&source_text(bytes)).into_iter().map(str::to_owned));
        }
        Ok(())
    }
}

/// The words that may name a top-level module.
pub fn possible_imports(source: &str) -> Vec<&str> {
    let mut names = Vec::new();
    let mut is_continued = false;
    for line in source.lines() {
        if is_continued || words(line).any(|word| ["import", "import_module", "__import__"].contains(&word)) {
            names.extend(words(line));
            is_continued = line.ends_with('\\');
        }
    }
    names
}
