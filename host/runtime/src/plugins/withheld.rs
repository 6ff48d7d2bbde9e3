//! The files that an untrusted script's build may not read, even if they are in its folder.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use osier_graph::Graph;
use osier_plugin::Script;

/// A file's device and inode, which are the same under any of its names.
type FileId = (u64, u64);

/// Files of variables, stores, and the data that `allow.files` keeps for the nodes that it is granted to.
pub struct WithheldFiles {
    env_files: HashSet<FileId>,
    granted: HashSet<FileId>,
}

impl WithheldFiles {
    /// Each of `granted` is a file or a folder.
    pub fn new(env_files: &[PathBuf], granted: &[PathBuf]) -> Self {
        let ids = |paths: &[PathBuf]| paths.iter().filter_map(|path| file_id(path)).collect();
        Self { env_files: ids(env_files), granted: ids(granted) }
    }

    pub(crate) fn of(top: &Graph) -> Self {
        let mut granted = Vec::new();
        for graph in top.with_subgraphs() {
            let files = graph.granted_files.values().flat_map(|files| files.keys());
            granted.extend(files.map(|path| graph.folder().join(path)).filter(|path| Script::is_data(path)));
        }
        Self::new(std::slice::from_ref(&top.env_file), &granted)
    }

    pub fn contains(&self, path: &Path) -> bool {
        let Ok(path) = path.canonicalize() else { return true };
        let is_in = |ids: &HashSet<FileId>, path: &Path| file_id(path).is_some_and(|id| ids.contains(&id));
        let is_granted = Script::is_data(&path) && path.ancestors().any(|place| is_in(&self.granted, place));
        is_granted || is_in(&self.env_files, &path) || osier_store::is_store_file(&path)
    }
}

fn file_id(path: &Path) -> Option<FileId> {
    path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}
