//! Reading the files that `allow.files` names.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use osier_graph::{GrantedFile, GrantedFiles};
use walkdir::WalkDir;

const MAX_MIB: u64 = 64;
const MAX_FILES: usize = 10_000;

/// The files at or under `path`, without any that is hidden, holds variables or belongs to a store.
pub(super) fn read(folder: &Path, path: &str, env_file: &Path) -> io::Result<GrantedFiles> {
    let never = || io::Error::other("a node never gets a hidden file or folder, a `.env` or a store");
    if is_hidden(Path::new(path)) {
        return Err(never());
    }
    let folder = Path::new(".").join(folder).canonicalize()?;
    let env_file = env_file.canonicalize().ok();
    let mut files = GrantedFiles::new();
    let mut bytes_left = MAX_MIB << 20;
    let walk = WalkDir::new(folder.join(path).components().as_path()).follow_links(true).into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(Path::new(entry.file_name()))) {
        let entry = entry?;
        let name = entry.path().strip_prefix(&folder).ok().and_then(Path::to_str);
        let name =
            name.ok_or_else(|| io::Error::other(format!("{} has a name that is not UTF-8", entry.path().display())))?;
        let target = entry.path().canonicalize()?;
        let Ok(within) = target.strip_prefix(&folder) else {
            return Err(io::Error::other(format!("`{name}` is a link to outside the graph's folder")));
        };
        if !entry.file_type().is_file() {
            continue;
        }
        let has_variables = within.extension().is_some_and(|it| it == "env") || env_file.as_ref() == Some(&target);
        if is_hidden(within) || has_variables || osier_store::is_store_file(&target) {
            if entry.depth() == 0 {
                return Err(never());
            }
            continue;
        }
        let mut content = Vec::new();
        File::open(&target)?.take(bytes_left + 1).read_to_end(&mut content)?;
        if content.len() as u64 > bytes_left || files.len() == MAX_FILES {
            return Err(io::Error::other(format!("it is past the limit of {MAX_MIB} MiB or {MAX_FILES} files")));
        }
        if is_copy_of_store(&content) {
            continue;
        }
        bytes_left -= content.len() as u64;
        files.insert(name.to_owned(), GrantedFile::new(content));
    }
    Ok(files)
}

/// By SQLite's header, which has the application's id at byte 68.
fn is_copy_of_store(content: &[u8]) -> bool {
    content.starts_with(b"SQLite format 3\0") && content.get(68..72) == Some(b"OSIR")
}

/// A name that begins with `..` is not hidden: a mounted Kubernetes volume keeps its files in such a folder.
fn is_hidden(path: &Path) -> bool {
    path.iter().map(|name| name.as_encoded_bytes()).any(|name| name.starts_with(b".") && !name.starts_with(b".."))
}
