//! Osier's own modules that go into a bundle beside the package that they are for.
//!
//! They are not in the interpreter, so other scripts pay nothing for them and a change to one links nothing again.
//! Their imports are not followed: they work with whichever packages the script has.

use std::sync::LazyLock;

use crate::embedded::{FileSet, files_under};

const LANGGRAPH: &str = "plugins/python/osier_langgraph/";
/// Has a module for each package that needs changes to work in a node.
const PATCHES: &str = "plugins/python/osier_patches/";

/// The module whose import puts the model providers that a script is likely to use in its snapshot.
pub const PROVIDER_PRELOADER: &str = "osier_patches._providers";

pub static ALL: LazyLock<FileSet> = LazyLock::new(|| FileSet::new("python-companions", &[LANGGRAPH, PATCHES]));

/// The files for the packages that pass `is_bundled`, each with its path among the installed packages.
pub fn of(is_bundled: impl Fn(&str) -> bool) -> Vec<(String, &'static [u8])> {
    let mut files = Vec::new();
    if is_bundled("langgraph") {
        files.extend(files_under(LANGGRAPH).map(|(name, bytes)| (format!("osier_langgraph/{name}"), bytes)));
    }
    // The helpers that patches share begin with `_`.
    let is_for_bundle = |name: &str| name.strip_suffix(".py").is_some_and(&is_bundled);
    if is_bundled("langchain") || files_under(PATCHES).any(|(name, _)| is_for_bundle(name)) {
        let patches = files_under(PATCHES).filter(|(name, _)| name.starts_with('_') || is_for_bundle(name));
        files.extend(patches.map(|(name, bytes)| (format!("osier_patches/{name}"), bytes)));
    }
    files
}
