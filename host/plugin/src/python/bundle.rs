//! Gathers a script, and the modules and packages that it may import, in the form that the SDK's `load` takes.
//!
//! Every word of an import line is tried as the name of a module. That may bundle too much, but it needs no
//! Python to run, and it also finds `import_module("name")`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use walkdir::{DirEntry, WalkDir};

use super::packages::Packages;
use crate::cache::{read, utf8_path};

/// The folder in which the SDK looks for installed packages.
const PACKAGES: &str = "site-packages/";
const MAX_BYTES: u64 = 64 << 20;
const NATIVE: [&str; 4] = ["so", "pyd", "dylib", "dll"];

/// Adds to `inputs` each path that it looks at beside the script.
pub fn make(script: &Path, packages: Option<&Packages>, inputs: &mut Vec<PathBuf>) -> Result<Vec<u8>> {
    let folder = script.parent().context("it is not a file")?;
    let mut bundle = Bundle::default();
    // The interpreter has its own `osier`; one beside the script is for editors.
    bundle.seen_modules.insert("osier".to_owned());
    bundle.add_file(folder, script, "")?;
    inputs.push(script.to_owned());
    while let Some(name) = bundle.pending_modules.pop() {
        inputs.extend(bundle.add_module(folder, &name, "")?);
        if let Some(packages) = packages {
            bundle.add_module(&packages.folder, &name, PACKAGES)?;
        }
    }
    if let Some(packages) = packages {
        // Packages look up their own versions.
        for entry in WalkDir::new(&packages.folder).max_depth(2) {
            let entry = entry?;
            if entry.file_name() == "METADATA" {
                bundle.add_file(&packages.folder, entry.path(), PACKAGES)?;
            }
        }
    }

    let header = BundleHeader {
        main: &relative_name(folder, script)?,
        files: bundle.files.iter().map(|(name, bytes)| (name.as_str(), bytes.len())).collect(),
        native_modules: packages.map(|packages| packages.native_modules.clone()).unwrap_or_default(),
    };
    let mut encoded = serde_json::to_vec(&header)?;
    encoded.push(b'\n');
    for bytes in bundle.files.values() {
        encoded.extend_from_slice(bytes);
    }
    Ok(encoded)
}

/// The first line of a bundle. The bytes of the files follow it, in the same order.
#[derive(Serialize)]
struct BundleHeader<'a> {
    main: &'a str,
    /// The size of each file.
    files: BTreeMap<&'a str, usize>,
    native_modules: BTreeMap<String, String>,
}

#[derive(Default)]
struct Bundle {
    files: BTreeMap<String, Vec<u8>>,
    total_bytes: u64,
    seen_modules: BTreeSet<String>,
    /// Names that have been seen but not yet looked for.
    pending_modules: Vec<String>,
}

impl Bundle {
    /// Adds the module or whole package `name`, if `root` has one. Returns the paths that it looked at.
    fn add_module(&mut self, root: &Path, name: &str, prefix: &str) -> Result<Vec<PathBuf>> {
        let module = root.join(format!("{name}.py"));
        let package = root.join(name);
        let mut looked_at = vec![module.clone(), package.clone()];
        if module.is_file() {
            self.add_file(root, &module, prefix)?;
        }
        if !package.is_dir() {
            return Ok(looked_at);
        }
        // A folder of the author's that is not a package may hold anything, so only its modules are taken.
        let with_data = prefix == PACKAGES || package.join("__init__.py").is_file();
        for entry in WalkDir::new(package).follow_links(true).min_depth(1).into_iter().filter_entry(is_source) {
            let entry = match entry {
                Ok(entry) => entry,
                // The folder may only share its name with a word on an import line, so this is not fatal.
                Err(error) => {
                    tracing::warn!(%error, "leaving a path that cannot be read out of a Python bundle");
                    continue;
                }
            };
            if entry.file_type().is_file() {
                if !with_data && !is_module(entry.path()) {
                    continue;
                }
                self.add_file(root, entry.path(), prefix)?;
            }
            looked_at.push(entry.into_path());
        }
        Ok(looked_at)
    }

    fn add_file(&mut self, root: &Path, path: &Path, prefix: &str) -> Result<()> {
        self.total_bytes = self.total_bytes.saturating_add(path.metadata()?.len());
        ensure!(
            self.total_bytes <= MAX_BYTES,
            "what it imports passes the size limit of {} MiB at {}",
            MAX_BYTES >> 20,
            path.display()
        );
        let bytes = read(path)?;
        if is_module(path) {
            // A module may declare another encoding. It is bundled as it is, and only its UTF-8 parts are searched.
            let searchable: Vec<&str> = bytes.utf8_chunks().map(|chunk| chunk.valid()).collect();
            for name in possible_imports(&searchable.join(" ")) {
                if self.seen_modules.insert(name.to_owned()) {
                    self.pending_modules.push(name.to_owned());
                }
            }
        }
        self.files.insert(format!("{prefix}{}", relative_name(root, path)?), bytes);
        Ok(())
    }
}

/// `path` from `root`, with `/` between its parts on every platform.
fn relative_name(root: &Path, path: &Path) -> Result<String> {
    Ok(utf8_path(path.strip_prefix(root)?)?.replace(MAIN_SEPARATOR, "/"))
}

fn is_module(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py")
}

fn is_source(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let is_native = entry.path().extension().is_some_and(|found| NATIVE.iter().any(|native| found == *native));
    !is_native && !name.as_encoded_bytes().starts_with(b".") && name != "__pycache__"
}

/// The words that may name a top-level module.
fn possible_imports(source: &str) -> Vec<&str> {
    let mut names = Vec::new();
    let mut is_continued = false;
    for line in source.lines() {
        if is_continued || words(line).any(|word| ["import", "import_module", "__import__"].contains(&word)) {
            // `zoneinfo` has no zones of its own, and imports them from `tzdata` by a computed name.
            names.extend(words(line).map(|word| if word == "zoneinfo" { "tzdata" } else { word }));
            is_continued = line.ends_with('\\');
        }
    }
    names
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}
