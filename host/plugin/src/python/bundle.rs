//! Gathers a script, and the modules and packages that it may import, in the form that the SDK's `load` takes.
//!
//! Every word of an import line is tried as the name of a module. That errs towards too many, needs no
//! Python to run, and also finds `import_module("name")`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use walkdir::{DirEntry, WalkDir};

use crate::cache::read;

/// The folder in which the SDK looks for installed packages.
const PACKAGES: &str = "site-packages/";
const MAX_BYTES: usize = 64 << 20;
const NATIVE: [&str; 4] = ["so", "pyd", "dylib", "dll"];

/// Adds to `inputs` each place that it looks beside the script.
pub fn make(script: &Path, installed: Option<&Path>, inputs: &mut Vec<PathBuf>) -> Result<Vec<u8>> {
    let (folder, main) = script.parent().zip(script.file_name()).context("it is not a file")?;
    let mut bundle = Bundle::default();
    // The interpreter has its own `osier`; one beside the script is for editors.
    bundle.seen.insert("osier".to_owned());
    bundle.add_file(folder, script, "")?;
    inputs.push(script.to_owned());
    while let Some(name) = bundle.wanted.pop() {
        inputs.extend(bundle.add_module(folder, &name, "")?);
        if let Some(installed) = installed {
            bundle.add_module(installed, &name, PACKAGES)?;
        }
    }
    if let Some(installed) = installed {
        // Packages look up their own versions.
        let entries = WalkDir::new(installed).max_depth(2).into_iter().flatten();
        for metadata in entries.filter(|entry| entry.file_name() == "METADATA") {
            bundle.add_file(installed, metadata.path(), PACKAGES)?;
        }
    }
    let sizes: BTreeMap<_, _> = bundle.files.iter().map(|(name, bytes)| (name, bytes.len())).collect();
    let mut script = format!("{}\n", json!({ "main": main.to_string_lossy(), "files": sizes })).into_bytes();
    bundle.files.values().for_each(|bytes| script.extend_from_slice(bytes));
    Ok(script)
}

#[derive(Default)]
struct Bundle {
    files: BTreeMap<String, Vec<u8>>,
    bytes: usize,
    seen: BTreeSet<String>,
    /// Names that are yet to be looked for.
    wanted: Vec<String>,
}

impl Bundle {
    /// Adds the module or whole package `name`, if `root` has one. Returns the paths that it looked at.
    fn add_module(&mut self, root: &Path, name: &str, prefix: &str) -> Result<Vec<PathBuf>> {
        let (module, package) = (root.join(format!("{name}.py")), root.join(name));
        if module.is_file() {
            self.add_file(root, &module, prefix)?;
        }
        // A folder of the author's that is no package may hold anything, so only its modules are taken.
        let with_data = prefix == PACKAGES || package.join("__init__.py").is_file();
        let mut looked_at = vec![module, package.clone()];
        for entry in WalkDir::new(package).follow_links(true).min_depth(1).into_iter().filter_entry(is_source).flatten()
        {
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
        let size = usize::try_from(path.metadata()?.len())?;
        self.bytes = self.bytes.saturating_add(size);
        ensure!(
            self.bytes <= MAX_BYTES,
            "what it imports passes the size limit of {} MiB at {}",
            MAX_BYTES >> 20,
            path.display()
        );
        let bytes = read(path)?;
        if is_module(path) {
            let source = String::from_utf8_lossy(&bytes);
            self.wanted.extend(imported(&source).map(str::to_owned).filter(|name| self.seen.insert(name.clone())));
        }
        let name = path.strip_prefix(root)?.to_string_lossy().replace('\\', "/");
        self.files.insert(format!("{prefix}{name}"), bytes);
        Ok(())
    }
}

fn is_module(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py")
}

fn is_source(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_native = name.rsplit_once('.').is_some_and(|(_, extension)| NATIVE.contains(&extension));
    !is_native && !name.starts_with('.') && name != "__pycache__"
}

/// The words that may name a top-level module.
fn imported(source: &str) -> impl Iterator<Item = &str> {
    let mut continued = false;
    let lines = source.lines().filter(move |line| {
        let counts = continued || words(line).any(|word| ["import", "import_module", "__import__"].contains(&word));
        continued = counts && line.ends_with('\\');
        counts
    });
    // `zoneinfo` has no zones of its own, and imports them by a computed name.
    lines.flat_map(words).map(|word| if word == "zoneinfo" { "tzdata" } else { word })
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}
