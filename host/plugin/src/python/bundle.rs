//! A script with the modules and packages that it may import, in the form that the SDK's `load` takes.
//!
//! Packages make a layer of their own, ahead of the author's files. The sandbox keeps an image of the interpreter
//! with that layer loaded, so an edit to the script does not import them again.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use walkdir::{DirEntry, WalkDir};

use super::packages::Packages;
use super::reach::{Libraries, top_level};
use super::roots::is_package;
use super::statements::{self, Certainty, Statements};
use super::{companions, selection, sources};
use crate::cache::{read, utf8_path};

/// The folder in which the SDK looks for installed packages.
pub const PACKAGES: &str = "site-packages/";
pub const MAX_BYTES: u64 = 64 << 20;
/// Begins a script of two layers. The offset of the second follows, in four bytes.
const LAYERED: &[u8] = b"\0layers\0";
/// Native code, and files of variables, which may be secrets.
const SKIPPED_EXTENSIONS: [&str; 5] = ["so", "pyd", "dylib", "dll", "env"];

#[derive(Debug, thiserror::Error)]
#[error("what it imports passes the size limit of {} MiB at {}", MAX_BYTES >> 20, .0)]
pub struct TooLarge(pub String);

#[derive(Default)]
pub struct Bundle {
    main: String,
    files: BTreeMap<String, Vec<u8>>,
    /// For each file that is a module.
    statements: BTreeMap<String, Statements>,
    total_bytes: u64,
    /// For the author's top-level files and folders, their paths from the graph's folder.
    pub places: BTreeMap<String, String>,
    /// The author's top-level modules that do not shadow the standard library.
    pub appended: BTreeSet<String>,
    /// The packages that LangChain may import to make a model.
    pub providers: BTreeSet<String>,
    /// Installed packages that are absent, each with what to tell whoever imports it.
    pub left_out: BTreeMap<String, String>,
}

impl Bundle {
    /// Both paths are canonical. Adds to `inputs` each of the author's paths that it looks at.
    pub fn gather(
        script: &Path,
        graph_dir: &Path,
        packages: Option<&Packages>,
        inputs: &mut Vec<PathBuf>,
    ) -> Result<Self> {
        let (mut bundle, guesses) = sources::gather(script, graph_dir, packages, inputs)?;
        if let Some(packages) = packages {
            selection::add_packages(&mut bundle, packages, &guesses)?;
        }
        for (name, bytes) in companions::of(|package| bundle.has_package(package)) {
            bundle.files.insert(format!("{PACKAGES}{name}"), bytes.to_vec());
        }
        Ok(bundle)
    }

    pub fn new(main: String) -> Self {
        Self { main, ..Self::default() }
    }

    pub fn size(&self) -> u64 {
        self.total_bytes
    }

    fn has_package(&self, package: &str) -> bool {
        let folder = format!("{PACKAGES}{package}/");
        self.files.range(folder.clone()..).next().is_some_and(|(file, _)| file.starts_with(&folder))
    }

    pub fn main_module(&self) -> String {
        module_name(&self.main)
    }

    /// The modules from which all imports start.
    pub fn entry_modules(&self) -> impl Iterator<Item = String> {
        self.providers.iter().cloned().chain([self.main_module()])
    }

    pub fn text(&self, file: &str) -> Option<Cow<'_, str>> {
        self.files.get(file).map(|bytes| source_text(bytes))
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

    /// The top-level modules that the module or package at `stem` may import. An empty `stem` means every file.
    pub fn imported_by(&self, stem: &str) -> BTreeSet<String> {
        let modules = self.statements.iter().filter(|(file, _)| stem.is_empty() || belongs_to(file, stem));
        let imports = modules.flat_map(|(_, statements)| &statements.imports);
        let run = imports.filter(|import| import.certainty != Certainty::Never);
        run.map(|import| top_level(&import.module).to_owned()).collect()
    }

    /// `folder` is the script's, within the graph's. `left_out` says why each native module that is absent is so.
    pub fn encode(&self, folder: &str, left_out: &BTreeMap<String, String>) -> Result<Vec<u8>> {
        let (installed, own): (Vec<_>, Vec<_>) = self.files.iter().partition(|(name, _)| name.starts_with(PACKAGES));
        let libraries = Libraries::of(self);
        let preloader = (!self.providers.is_empty()).then(|| json!([companions::PROVIDER_PRELOADER, []]));
        let mut encoded = Vec::with_capacity(usize::try_from(self.total_bytes)? + (1 << 20));
        if !installed.is_empty() {
            let mut imports: Vec<_> = libraries.early.iter().map(|module| json!([module, []])).collect();
            imports.extend(preloader.clone().filter(|_| !libraries.has_environment_changed));
            let tops = own.iter().filter_map(|(name, _)| name.split(['/', '.']).next());
            let own_modules: BTreeSet<_> = tops.filter(|name| !self.appended.contains(*name)).collect();
            let absent: BTreeMap<_, _> = left_out.iter().chain(&self.left_out).collect();
            let header = json!({ "imports": imports, "own_modules": own_modules, "native_modules": absent });
            encoded.extend_from_slice(LAYERED);
            encoded.extend_from_slice(&[0; 4]);
            append_layer(&mut encoded, header, &installed)?;
            let end = u32::try_from(encoded.len())?;
            encoded[LAYERED.len()..][..4].copy_from_slice(&end.to_le_bytes());
        }
        let imports = libraries.imports.iter().map(|import| json!([import.module, import.names]));
        let header = json!({
            "main": self.main,
            "folder": folder,
            "places": self.places,
            "appended": self.appended,
            "imports": Vec::from_iter(imports.chain(preloader)),
        });
        append_layer(&mut encoded, header, &own)?;
        Ok(encoded)
    }

    /// Returns the file's bytes.
    pub fn add_file(&mut self, name: String, path: &Path) -> Result<&[u8]> {
        if self.files.contains_key(&name) {
            return Ok(&self.files[&name]);
        }
        let total_bytes = self.total_bytes.saturating_add(path.metadata()?.len());
        ensure!(total_bytes <= MAX_BYTES, TooLarge(path.display().to_string()));
        let bytes = read(path)?;
        self.total_bytes += bytes.len() as u64;
        if is_module(path) {
            let folder = name.strip_prefix(PACKAGES).unwrap_or(&name).rsplit_once('/').map_or("", |(folder, _)| folder);
            self.statements.insert(name.clone(), statements::scan(&source_text(&bytes), &folder.replace('/', ".")));
        }
        Ok(self.files.entry(name).or_insert(bytes))
    }

    /// Removes the module or package at `stem`.
    pub fn remove(&mut self, stem: &str) {
        for (file, bytes) in self.files.extract_if(.., |file, _| belongs_to(file, stem)) {
            self.total_bytes -= bytes.len() as u64;
            self.statements.remove(&file);
        }
    }
}

fn belongs_to(file: &str, stem: &str) -> bool {
    file.strip_prefix(stem).is_some_and(|rest| rest == ".py" || rest.starts_with('/'))
}

/// A module may declare another encoding. It is bundled as it is, and only its UTF-8 parts are searched.
pub fn source_text(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(source) => Cow::Borrowed(source),
        Err(_) => bytes.utf8_chunks().map(|chunk| chunk.valid()).collect::<Vec<_>>().join(" ").into(),
    }
}

/// Which of a folder's files are taken.
#[derive(Clone, Copy)]
pub enum Contents {
    Modules,
    /// Also the other files of packages. A folder of the author's that is not a package may hold anything.
    PackageData,
    Everything,
}

pub struct ListedFile {
    /// In the bundle.
    pub name: String,
    pub path: PathBuf,
    pub size: u64,
}

/// The files of the module or package at `stem`, which is `name` in the bundle. Adds what it looks at to `inputs`.
pub fn list_files(name: &str, stem: &Path, contents: Contents, inputs: &mut Vec<PathBuf>) -> Result<Vec<ListedFile>> {
    let mut files = Vec::new();
    let module = stem.with_added_extension("py");
    inputs.extend([module.clone(), stem.to_owned()]);
    if module.is_file() {
        files.push(ListedFile { name: format!("{name}.py"), size: module.metadata()?.len(), path: module });
    }
    if !stem.is_dir() {
        return Ok(files);
    }
    let is_taken = |path: &Path| match contents {
        Contents::Everything => true,
        _ if is_module(path) => true,
        Contents::Modules => false,
        Contents::PackageData => path.ancestors().skip(1).take_while(|it| it.starts_with(stem)).any(is_package),
    };
    for entry in WalkDir::new(stem).follow_links(true).min_depth(1).into_iter().filter_entry(is_source) {
        let entry = match entry {
            Ok(entry) => entry,
            // The folder may only share its name with a word on an import line, so this is not fatal.
            Err(error) => {
                tracing::warn!(%error, "leaving a path that cannot be read out of a Python bundle");
                continue;
            }
        };
        if !entry.file_type().is_file() {
            inputs.push(entry.into_path());
        } else if is_taken(entry.path()) {
            let name = format!("{name}/{}", relative_name(stem, entry.path())?);
            files.push(ListedFile { name, size: entry.metadata()?.len(), path: entry.into_path() });
        }
    }
    Ok(files)
}

/// A layer is a line of JSON that has the size of each file, and then their bytes in the same order.
pub fn append_layer(encoded: &mut Vec<u8>, mut header: Value, files: &[(&String, &impl AsRef<[u8]>)]) -> Result<()> {
    header["files"] = files.iter().map(|(name, bytes)| json!([name, bytes.as_ref().len()])).collect();
    serde_json::to_writer(&mut *encoded, &header)?;
    encoded.push(b'\n');
    for (_, bytes) in files {
        encoded.extend_from_slice(bytes.as_ref());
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

pub fn is_module(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py")
}

fn is_source(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let is_skipped = if entry.file_type().is_dir() {
        name == "__pycache__" || name == "node_modules" || entry.path().join("pyvenv.cfg").exists()
    } else {
        entry.path().extension().is_some_and(|found| SKIPPED_EXTENSIONS.iter().any(|skipped| found == *skipped))
    };
    !is_skipped && !name.as_encoded_bytes().starts_with(b".")
}
