//! The cache folder as a whole: where it is, its size, and emptying it.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use osier_graph::{Failure, FailureKind};
use walkdir::WalkDir;

/// The folders that Osier makes in the cache. The sandbox owns `compiled`.
const SUBFOLDERS: [&str; 7] = ["blobs", "cargo-target", "compiled", "locks", "records", "scratch", "tools"];

/// Where compiled code lives: `OSIER_CACHE_DIR`, or else `osier` in the user's cache folder.
pub fn cache_dir() -> Result<PathBuf, Failure> {
    let chosen = std::env::var_os("OSIER_CACHE_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    chosen
        .or_else(|| Some(dirs::cache_dir()?.join("osier")))
        .ok_or_else(|| FailureKind::Graph.because("this user has no cache folder; set OSIER_CACHE_DIR to one"))
}

/// The total size in bytes of the files in a cache folder.
pub fn cache_size(folder: &Path) -> u64 {
    let entries = SUBFOLDERS.iter().flat_map(|subfolder| WalkDir::new(folder.join(subfolder))).flatten();
    entries.filter_map(|entry| entry.metadata().ok()).filter(fs::Metadata::is_file).map(|file| file.len()).sum()
}

/// Empties a cache folder. One that holds anything else is refused, since its `tools` may not be Osier's either.
pub fn clear_cache(folder: &Path) -> Result<(), Failure> {
    let failure = |why: String| FailureKind::Input.because(format!("{} cannot be cleared: {why}", folder.display()));
    let entries: Vec<_> = match fs::read_dir(folder).and_then(Iterator::collect) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries.map_err(|error| failure(error.to_string()))?,
    };
    let mut names = entries.iter().map(fs::DirEntry::file_name);
    if let Some(name) = names.find(|name| !SUBFOLDERS.iter().any(|subfolder| name == subfolder)) {
        let name = name.display();
        return Err(failure(format!(
            "it holds `{name}`, which Osier did not make; give OSIER_CACHE_DIR its own folder"
        )));
    }
    entries.iter().try_for_each(|entry| fs::remove_dir_all(entry.path())).map_err(|error| failure(error.to_string()))
}
