//! Gathers a script, and the modules and packages that it may import, in the form that the SDK's `load` takes.
//!
//! In the author's files, every word of an import line is tried as the name of a module, which may bundle too much
//! but also finds names that are passed around. A package is taken whole, with each package that it imports.
//!
//! Packages make a layer of their own, ahead of the author's files. The sandbox keeps an image of the interpreter
//! with that layer loaded, so an edit to the script does not import them again.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use walkdir::{DirEntry, WalkDir};

use super::companions;
use super::packages::Packages;
use super::reach::{Libraries, top_level};
use super::statements::{self, Certainty, Statements, words};
use crate::cache::{read, utf8_path};

/// The folder in which the SDK looks for installed packages.
pub const PACKAGES: &str = "site-packages/";
/// Begins a script of two layers. The offset of the second follows, in four bytes.
const LAYERED: &[u8] = b"\0layers\0";
const MAX_BYTES: u64 = 64 << 20;
const NATIVE: [&str; 4] = ["so", "pyd", "dylib", "dll"];

#[derive(Default)]
pub struct Bundle {
    main: String,
    files: BTreeMap<String, Vec<u8>>,
    /// For each file that is a module.
    statements: BTreeMap<String, Statements>,
    total_bytes: u64,
    seen_modules: BTreeSet<String>,
    /// Names that have been seen but not yet looked for.
    pending_modules: Vec<String>,
}

impl Bundle {
    /// Adds to `inputs` each path that it looks at beside the script.
    pub fn gather(script: &Path, packages: Option<&Packages>, inputs: &mut Vec<PathBuf>) -> Result<Self> {
        let folder = script.parent().context("it is not a file")?;
        let mut bundle = Self { main: relative_name(folder, script)?, ..Self::default() };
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
            for distribution in &packages.distributions {
                bundle.add_file(&packages.folder, &distribution.metadata(), PACKAGES)?;
            }
        }
        for (name, bytes) in companions::of(|package| bundle.has_package(package)) {
            bundle.files.insert(format!("{PACKAGES}{name}"), bytes.to_vec());
        }
        Ok(bundle)
    }

    fn has_package(&self, package: &str) -> bool {
        let folder = format!("{PACKAGES}{package}/");
        self.files.range(folder.clone()..).next().is_some_and(|(file, _)| file.starts_with(&folder))
    }

    pub fn main_module(&self) -> String {
        module_name(&self.main)
    }

    /// The file of the module `name`, and what is in it.
    pub fn module(&self, name: &str) -> Option<(&str, &Statements)> {
        let stem = name.replace('.', "/");
        // The script's own name may have dots in it.
        let main = (self.main.strip_suffix(".py") == Some(name)).then(|| self.main.clone());
        let files = ["", PACKAGES].map(|root| [format!("{root}{stem}/__init__.py"), format!("{root}{stem}.py")]);
        let (file, statements) =
            main.iter().chain(files.as_flattened()).find_map(|file| self.statements.get_key_value(file))?;
        Some((file, statements))
    }

    pub fn modules_in(&self, package: &str) -> impl Iterator<Item = String> {
        let folders = [format!("{package}/"), format!("{PACKAGES}{package}/")];
        let is_inside = move |file: &&String| folders.iter().any(|folder| file.starts_with(folder));
        self.statements.keys().filter(is_inside).map(|file| module_name(file))
    }

    /// `folder` is the script's, within the graph's. `left_out` says why each native module that is absent is so.
    pub fn encode(&self, folder: &str, left_out: &BTreeMap<String, String>) -> Result<Vec<u8>> {
        let (installed, own): (Vec<_>, Vec<_>) = self.files.iter().partition(|(name, _)| name.starts_with(PACKAGES));
        let libraries = Libraries::of(self);
        let mut encoded = Vec::with_capacity(usize::try_from(self.total_bytes)? + (1 << 20));
        if !installed.is_empty() {
            let imports: Vec<_> = libraries.early.iter().map(|module| json!([module, []])).collect();
            let own_modules: BTreeSet<_> = own.iter().filter_map(|(name, _)| name.split(['/', '.']).next()).collect();
            let header = json!({ "imports": imports, "own_modules": own_modules, "native_modules": left_out });
            encoded.extend_from_slice(LAYERED);
            encoded.extend_from_slice(&[0; 4]);
            append_layer(&mut encoded, header, &installed)?;
            let end = u32::try_from(encoded.len())?;
            encoded[LAYERED.len()..][..4].copy_from_slice(&end.to_le_bytes());
        }
        let imports: Vec<_> = libraries.imports.iter().map(|import| json!([import.module, import.names])).collect();
        append_layer(&mut encoded, json!({ "main": self.main, "folder": folder, "imports": imports }), &own)?;
        Ok(encoded)
    }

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
        let name = format!("{prefix}{}", relative_name(root, path)?);
        if is_module(path) {
            // A module may declare another encoding. It is bundled as it is, and only its UTF-8 parts are searched.
            let source = match str::from_utf8(&bytes) {
                Ok(source) => Cow::Borrowed(source),
                Err(_) => bytes.utf8_chunks().map(|chunk| chunk.valid()).collect::<Vec<_>>().join(" ").into(),
            };
            let folder = name[prefix.len()..].rsplit_once('/').map_or("", |(folder, _)| folder);
            let found = statements::scan(&source, &folder.replace('/', "."));
            let run = found.imports.iter().filter(|import| import.certainty != Certainty::Never);
            let guessed = if prefix.is_empty() { possible_imports(&source) } else { Vec::new() };
            for module in run.map(|import| top_level(&import.module)).chain(guessed) {
                // `zoneinfo` has no zones of its own, and imports them from `tzdata` by a computed name.
                let module = if module == "zoneinfo" { "tzdata" } else { module };
                if self.seen_modules.insert(module.to_owned()) {
                    self.pending_modules.push(module.to_owned());
                }
            }
            self.statements.insert(name.clone(), found);
        }
        self.files.insert(name, bytes);
        Ok(())
    }
}

/// A layer is a line of JSON that has the size of each file, and then their bytes in the same order.
fn append_layer(encoded: &mut Vec<u8>, mut header: Value, files: &[(&String, &Vec<u8>)]) -> Result<()> {
    header["files"] = files.iter().map(|(name, bytes)| json!([name, bytes.len()])).collect();
    serde_json::to_writer(&mut *encoded, &header)?;
    encoded.push(b'\n');
    for (_, bytes) in files {
        encoded.extend_from_slice(bytes);
    }
    Ok(())
}

fn module_name(file: &str) -> String {
    let stem = file.strip_prefix(PACKAGES).unwrap_or(file).trim_end_matches(".py");
    stem.trim_end_matches("/__init__").replace('/', ".")
}

/// `path` from `root`, with `/` between its parts on every platform.
pub fn relative_name(root: &Path, path: &Path) -> Result<String> {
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
            names.extend(words(line));
            is_continued = line.ends_with('\\');
        }
    }
    names
}
