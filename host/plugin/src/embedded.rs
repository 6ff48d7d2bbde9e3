//! Source files that ship inside the binary, so that nothing of Osier's has to be published or fetched.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use osier_graph::Digest;

/// By path from the root of the repository.
const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/embedded.rs"));

/// The files whose paths begin with `prefix`, each named by the rest of its path.
pub fn under(prefix: &str) -> impl Iterator<Item = (&'static str, &'static [u8])> {
    FILES.iter().filter_map(move |&(name, bytes)| Some((name.strip_prefix(prefix)?, bytes)))
}

/// Some of the embedded files, which keep their places relative to each other when unpacked.
pub struct Tree {
    prefixes: &'static [&'static str],
    /// A label, this version and a digest of the files, fit to name a folder.
    pub name: String,
}

impl Tree {
    pub fn new(label: &str, prefixes: &'static [&'static str]) -> Self {
        let files = prefixes.iter().flat_map(|prefix| under(prefix));
        let digests: Vec<_> = files.flat_map(|(name, bytes)| [Digest::of(name).0, Digest::of(bytes).0]).collect();
        Self {
            prefixes,
            name: format!("{label}-{}-{}", env!("CARGO_PKG_VERSION"), short(Digest::of(digests.as_flattened()))),
        }
    }

    pub fn unpack(&self, root: &Path) -> Result<()> {
        for prefix in self.prefixes {
            for (name, bytes) in under(prefix) {
                write(&root.join(format!("{prefix}{name}")), bytes)?;
            }
        }
        Ok(())
    }
}

/// Enough of a digest to tell a user's folders apart.
pub fn short(digest: Digest) -> String {
    digest.hex()[..16].to_owned()
}

/// Writes a file and the folders above it.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let folders = path.parent().map_or(Ok(()), fs::create_dir_all);
    folders.and_then(|()| fs::write(path, bytes)).with_context(|| format!("cannot write {}", path.display()))
}
