//! The only code that reads an untrusted script's folder.
//!
//! It follows no link and takes no name with `..` in it, so it never looks at a path outside. A file that is refused is
//! treated as one that is absent.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::Read as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Script, check_name, is_module};

/// How many names may be looked for or listed, which bounds the time that gathering takes.
const MAX_LOOKUPS: usize = 100_000;

/// A script's folder, and the files that have been taken from it so far.
pub struct Folder<'a> {
    root: PathBuf,
    is_withheld: &'a dyn Fn(&Path) -> bool,
    script: Script,
    /// The modules whose imports are still to be followed.
    pending: Vec<String>,
    /// The names that have been looked for or listed.
    seen: HashSet<String>,
}

impl<'a> Folder<'a> {
    /// The folder of `file`, with that file taken.
    pub(super) fn around(file: &Path, is_withheld: &'a dyn Fn(&Path) -> bool) -> Result<Self> {
        let main = file.file_name().and_then(|name| name.to_str()).context("its name is not UTF-8")?;
        let root = Path::new(".").join(file).with_file_name("");
        let script = Script::empty(main)?;
        let mut folder = Self { root, is_withheld, script, pending: Vec::new(), seen: HashSet::new() };
        let is_link = fs::symlink_metadata(file)?.is_symlink();
        ensure!(!is_link, "it is a link, and an untrusted script's links are not followed");
        ensure!(folder.take(main)?, "it is not a plain file, or is the graph's file of variables or its store");
        Ok(folder)
    }

    pub(super) fn next_module(&mut self) -> Option<(String, String)> {
        let name = self.pending.pop()?;
        let text = self.script.files[&name].clone();
        Some((name, text))
    }

    pub(super) fn into_script(self) -> Script {
        self.script
    }

    /// Adds the file `name` to the script, if it is there and the script may have it. Returns whether the script has it.
    pub fn take(&mut self, name: &str) -> Result<bool> {
        if self.script.files.contains_key(name) {
            return Ok(true);
        }
        if !self.see(name.to_owned())? || self.script.check_file(name).is_err() {
            return Ok(false);
        }
        let path = self.root.join(name);
        let Some(found) = self.metadata(name).filter(|found| found.is_file() && !(self.is_withheld)(&path)) else {
            return Ok(false);
        };
        let file = File::open(&path).with_context(|| format!("cannot open `{name}`"))?;
        let opened = file.metadata()?;
        ensure!((opened.dev(), opened.ino()) == (found.dev(), found.ino()), "`{name}` was replaced as it was read");
        let mut content = Vec::new();
        file.take(Script::MAX_BYTES as u64 + 1).read_to_end(&mut content)?;
        self.script.add(name.to_owned(), content)?;
        if is_module(name) {
            self.pending.push(name.to_owned());
        }
        Ok(true)
    }

    /// The paths of what is in the folder `name`, in order. Empty if that is no folder, or was listed before.
    pub fn list(&mut self, name: &str) -> Result<Vec<String>> {
        let may_list = self.see(format!("{name}/"))? && check_name(name).is_ok();
        if !may_list || !self.metadata(name).is_some_and(|found| found.is_dir()) {
            return Ok(Vec::new());
        }
        let mut names = Vec::new();
        for entry in fs::read_dir(self.root.join(name)).with_context(|| format!("cannot list `{name}`"))? {
            names.extend(entry?.file_name().to_str().map(|inner| format!("{name}/{inner}")));
            ensure!(names.len() <= MAX_LOOKUPS, "`{name}` passes the limit of {MAX_LOOKUPS} names");
        }
        names.sort();
        Ok(names)
    }

    /// What is at `name`, if each part before the last is a real folder.
    fn metadata(&self, name: &str) -> Option<Metadata> {
        for (end, _) in name.match_indices('/') {
            fs::symlink_metadata(self.root.join(&name[..end])).ok().filter(Metadata::is_dir)?;
        }
        fs::symlink_metadata(self.root.join(name)).ok()
    }

    /// Returns whether `name` is new.
    fn see(&mut self, name: String) -> Result<bool> {
        ensure!(self.seen.len() < MAX_LOOKUPS, "finding its imports passes the limit of {MAX_LOOKUPS} names");
        Ok(self.seen.insert(name))
    }
}
