//! Source files that ship inside the binary, so that nothing of Osier's has to be published or fetched.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use osier_graph::Digest;

/// Each file with its path from the root of the repository.
const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/embedded.rs"));

/// The files whose paths begin with `prefix`, each named by the rest of its path.
pub fn files_under(prefix: &str) -> impl Iterator<Item = (&'static str, &'static [u8])> {
    FILES.iter().filter_map(move |&(name, bytes)| Some((name.strip_prefix(prefix)?, bytes)))
}

/// Some of the embedded files, which keep their places relative to each other when unpacked.
pub struct FileSet {
    prefixes: &'static [&'static str],
    /// A folder name made of a label, Osier's version and a digest of the files.
    pub name: String,
}

impl FileSet {
    pub fn new(label: &str, prefixes: &'static [&'static str]) -> Self {
        let files = prefixes.iter().flat_map(|prefix| files_under(prefix));
        let digests: Vec<_> = files.flat_map(|(name, bytes)| [Digest::of(name).0, Digest::of(bytes).0]).collect();
        Self {
            prefixes,
            name: format!("{label}-{}-{}", env!("CARGO_PKG_VERSION"), short_hex(Digest::of(digests.as_flattened()))),
        }
    }

    pub fn unpack(&self, root: &Path) -> Result<()> {
        for prefix in self.prefixes {
            for (name, bytes) in files_under(prefix) {
                write(&root.join(format!("{prefix}{name}")), bytes)?;
            }
        }
        Ok(())
    }
}

/// The start of a digest, long enough to be unique among one user's folders.
pub fn short_hex(digest: Digest) -> String {
    digest.hex()[..16].to_owned()
}

/// Writes a file and the folders above it.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let context = || format!("cannot write {}", path.display());
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).with_context(context)?;
    }
    fs::write(path, bytes).with_context(context)
}
