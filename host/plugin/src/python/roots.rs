//! Where the author's modules are, other than beside the script: what `sys.path` has once a project is installed.

use std::iter;
use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexSet;
use path_clean::clean;

use super::project::{LangGraphDependencies, PyProject};
use super::statements::{self, Import};

const INIT: &str = "__init__.py";

/// One of the author's top-level packages.
#[derive(Clone)]
pub struct OwnPackage {
    pub name: String,
    pub folder: PathBuf,
}

#[derive(Default)]
pub struct Roots {
    /// Packages that are known by name, which need not be that of their folder.
    named: Vec<OwnPackage>,
    folders: IndexSet<PathBuf>,
}

impl Roots {
    /// For the scripts in `script_dir`. Both paths are canonical. Adds the files that it looks for to `inputs`.
    pub fn of(script_dir: &Path, graph_dir: &Path, inputs: &mut Vec<PathBuf>) -> Result<Self> {
        let around: Vec<_> = script_dir.ancestors().take_while(|folder| folder.starts_with(graph_dir)).collect();
        let dependencies = LangGraphDependencies::read(graph_dir, inputs)?.unwrap_or_default().folders;
        let mut roots = Self::default();
        for folder in around.iter().copied().chain(dependencies.iter().map(PathBuf::as_path)) {
            if let Some(pyproject) = PyProject::read(folder, inputs)? {
                roots.add_project(folder, &pyproject);
            }
        }
        inputs.extend(around.iter().map(|folder| folder.join(INIT)));
        let outermost = around.iter().copied().take_while(|folder| is_package(folder)).last();
        // LangGraph makes a package of a dependency's folder that has modules at its top.
        for folder in outermost.into_iter().chain(dependencies.iter().map(PathBuf::as_path)) {
            roots.named.extend(is_package(folder).then(|| OwnPackage::at(folder)));
        }
        for folder in iter::once(graph_dir.to_owned()).chain(dependencies) {
            roots.folders.extend([folder.join("src"), folder]);
        }
        Ok(roots)
    }

    fn add_project(&mut self, folder: &Path, pyproject: &PyProject) {
        for (name, path) in pyproject.named_packages() {
            self.named.push(OwnPackage { name: name.to_owned(), folder: clean(folder.join(path)) });
        }
        let roots = pyproject.package_roots().into_iter().chain(["src", "."]);
        self.folders.extend(roots.map(|root| clean(folder.join(root))));
    }

    /// Each path, without `.py`, at which the top-level module `name` may be, the likeliest first.
    pub fn places(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        let named = self.named.iter().filter(move |package| package.name == name);
        named.map(|package| package.folder.clone()).chain(self.folders.iter().map(move |root| root.join(name)))
    }

    pub fn module_file(&self, module: &str) -> Option<PathBuf> {
        let (top, inner) = module.split_once('.').unwrap_or((module, ""));
        self.places(top).find_map(|place| file_of(&clean(place.join(inner.replace('.', "/")))))
    }

    /// The package as part of which `script` must be imported: one that it imports, by name or by a relative import.
    ///
    /// Any other script is a top-level module, and its folder's `__init__.py` does not run.
    pub fn package_of(&self, script: &Path, source: &str, is_installed: impl Fn(&str) -> bool) -> Option<OwnPackage> {
        let script_dir = script.parent()?;
        let below_roots = self.folders.iter().filter_map(|root| {
            let first = script_dir.strip_prefix(root).ok()?.components().next()?;
            Some(OwnPackage::at(&root.join(first))).filter(|package| !is_installed(&package.name))
        });
        let named = self.named.iter().filter(|package| script_dir.starts_with(&package.folder));
        let candidates: Vec<_> = named.cloned().chain(below_roots).collect();
        let found = statements::scan(source, "");
        let is_imported = |package: &&OwnPackage| found.imports.iter().any(|it| package.is_meant_by(it, script_dir));
        // `from .. import x` needs a package that begins at least one folder further up.
        let needed = found.relative_depth.checked_sub(1).and_then(|up| script_dir.ancestors().nth(up));
        let is_deep_enough = |package: &&OwnPackage| needed.is_none_or(|folder| folder.starts_with(&package.folder));
        let mut possible = candidates.iter().filter(is_deep_enough);
        if let Some(package) = possible.clone().find(is_imported) {
            return Some(package.clone());
        }
        let needed = needed?;
        Some(possible.next().cloned().unwrap_or_else(|| OwnPackage::at(needed)))
    }
}

impl OwnPackage {
    fn at(folder: &Path) -> Self {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        Self { name: name.replace(|character| !statements::is_in_word(character), "_"), folder: folder.to_owned() }
    }

    /// A module of the same name beside the script comes first, unless only this package has what is imported.
    fn is_meant_by(&self, import: &Import, script_dir: &Path) -> bool {
        let mut parts = import.module.split('.');
        if parts.next() != Some(&self.name) {
            return false;
        }
        let inner = parts.next().map_or(import.names.clone(), |first| vec![first.to_owned()]);
        let has_inner =
            |folder: &Path| inner.iter().map(|it| folder.join(it)).any(|it| it.is_dir() || file_of(&it).is_some());
        let beside = script_dir.join(&self.name);
        if has_inner(&beside) {
            return false;
        }
        has_inner(&self.folder) || (is_package(&self.folder) && file_of(&beside).is_none())
    }
}

pub fn is_package(folder: &Path) -> bool {
    folder.join(INIT).is_file()
}

/// The file of the module or package at `stem`.
fn file_of(stem: &Path) -> Option<PathBuf> {
    [stem.join(INIT), stem.with_added_extension("py")].into_iter().find(|file| file.is_file())
}
