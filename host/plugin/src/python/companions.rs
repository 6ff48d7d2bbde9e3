//! Osier's own modules that go into a bundle beside the package that they are for.
//!
//! They are not in the interpreter, so other scripts pay nothing for them and a change to one links nothing again.
//! Their imports are not followed: they work with whichever packages the script has.

use std::sync::LazyLock;

use crate::embedded::{FileSet, files_under};

const LANGGRAPH: &str = "plugins/python/osier_langgraph/";
/// Has a folder for each package that needs changes to work in a node.
const PATCHES: &str = "plugins/python/osier_patches/";

pub static ALL: LazyLock<FileSet> = LazyLock::new(|| FileSet::new("python-companions", &[LANGGRAPH, PATCHES]));

/// The files for the packages that pass `is_bundled`, each with its path among the installed packages.
pub fn of(is_bundled: impl Fn(&str) -> bool) -> Vec<(String, &'static [u8])> {
    let mut files = Vec::new();
    if is_bundled("langgraph") {
        files.extend(files_under(LANGGRAPH).map(|(name, bytes)| (format!("osier_langgraph/{name}"), bytes)));
    }
    for (name, bytes) in files_under(PATCHES) {
        if name.split_once('/').is_some_and(|(package, _)| is_bundled(package)) {
            files.push((format!("osier_patches/{name}"), bytes));
        }
    }
    files
}
