//! Follows imports through a bundle, module by module.

use std::collections::BTreeSet;

use indexmap::IndexSet;

use super::bundle::{Bundle, PACKAGES};
use super::statements::{Certainty, Import};

/// The modules that importing `first` also imports, by statements that are at least as certain as `least`.
///
/// The result has names that the bundle lacks, such as those of native modules.
pub fn modules(bundle: &Bundle, first: impl IntoIterator<Item = String>, least: Certainty) -> BTreeSet<String> {
    let mut reached = BTreeSet::new();
    let mut opened_packages = BTreeSet::new();
    let mut pending: Vec<String> = first.into_iter().collect();
    while let Some(module) = pending.pop() {
        if !reached.insert(module.clone()) {
            continue;
        }
        pending.extend(module.rsplit_once('.').map(|(parent, _)| parent.to_owned()));
        let Some((file, statements)) = bundle.module(&module) else { continue };
        // What the author merely tries to import is still wanted, if it can be had.
        let is_wanted = least == Certainty::Sometimes && !file.starts_with(PACKAGES);
        let least_here = if is_wanted { Certainty::Optional } else { least };
        pending.extend(statements.imports.iter().filter(|import| import.certainty <= least_here).flat_map(targets));
        // A package that computes the names of modules may load any of its own.
        let package = top_level(&module);
        if statements.computes_imports && least >= Certainty::Sometimes && opened_packages.insert(package.to_owned()) {
            pending.extend(bundle.modules_in(package));
        }
    }
    reached
}

/// The module, and each name as though it were a submodule.
fn targets(import: &Import) -> impl Iterator<Item = String> {
    import.names.iter().map(|name| format!("{}.{name}", import.module)).chain([import.module.clone()])
}

pub fn top_level(module: &str) -> &str {
    module.split('.').next().unwrap_or_default()
}

/// The libraries that the author's modules import.
#[derive(Default)]
pub struct Libraries<'a> {
    pub imports: Vec<&'a Import>,
    /// The modules of packages that can be imported before the script runs without its noticing.
    pub early: IndexSet<&'a str>,
    visited: BTreeSet<&'a str>,
    pub has_environment_changed: bool,
}

impl<'a> Libraries<'a> {
    pub fn of(bundle: &'a Bundle) -> Self {
        let mut libraries = Self::default();
        let main = bundle.main_module();
        for (end, _) in main.match_indices('.') {
            libraries.visit(bundle, &main[..end]);
        }
        libraries.visit(bundle, &main);
        libraries
    }

    /// Goes through one of the author's modules, in the order in which its statements are written.
    fn visit(&mut self, bundle: &'a Bundle, module: &str) {
        let Some((file, statements)) = bundle.module(module) else { return };
        if file.starts_with(PACKAGES) || !self.visited.insert(file) {
            return;
        }
        for (index, import) in statements.imports.iter().enumerate() {
            self.has_environment_changed |= statements.imports_before_change == Some(index);
            if import.certainty == Certainty::Never {
                continue;
            }
            let parents = import.module.match_indices('.').map(|(end, _)| import.module[..end].to_owned());
            for target in parents.chain(targets(import)) {
                self.visit(bundle, &target);
            }
            if import.certainty >= Certainty::Sometimes && statements.changes_environment_later {
                continue;
            }
            let found = bundle.module(top_level(&import.module)).or_else(|| bundle.module(&import.module));
            let is_installed = found.map(|(file, _)| file.starts_with(PACKAGES));
            if is_installed != Some(false) {
                self.imports.push(import);
            }
            if is_installed == Some(true) && !self.has_environment_changed {
                self.early.insert(&import.module);
            }
        }
        self.has_environment_changed |= statements.imports_before_change.is_some();
    }
}
