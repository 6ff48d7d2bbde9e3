//! Keeps the folder of compiled code within a size. Each edit of a node adds a file to it.
//!
//! A process that has a file mapped keeps it, and one that finds it gone compiles it again.

use std::cmp::Reverse;
use std::fs;
use std::path::Path;

pub const MAX_BYTES: u64 = 2 << 30;

/// Removes the compiled files that do not fit in `max_bytes`, those longest unused first. The latest always stays.
pub fn evict(folder: &Path, max_bytes: u64) {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let compiled = paths.filter(|path| path.extension() == Some("cwasm".as_ref()));
    let mut files = Vec::from_iter(compiled.filter_map(|path| Some((path.metadata().ok()?, path))));
    // Loading a file reads it, which updates its access time. Without access times, the oldest goes first.
    files.sort_by_key(|(file, _)| Reverse(file.accessed().ok().max(file.modified().ok())));
    let mut total = 0;
    for (place, (file, path)) in files.iter().enumerate() {
        total += file.len();
        if total > max_bytes
            && place > 0
            && let Err(error) = fs::remove_file(path)
        {
            tracing::debug!(path = %path.display(), %error, "compiled code could not be evicted");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{File, FileTimes};
    use std::time::{Duration, UNIX_EPOCH};

    use super::evict;

    #[test]
    fn what_has_gone_longest_unused_goes_first() {
        let folder = tempfile::tempdir().unwrap();
        let files = [("read.cwasm", 1, 4), ("stale.cwasm", 2, 2), ("new.cwasm", 3, 0), ("being-written", 0, 0)];
        for (name, written, read) in files {
            let written = UNIX_EPOCH + Duration::from_secs(written);
            let read = UNIX_EPOCH + Duration::from_secs(read);
            let file = File::create(folder.path().join(name)).unwrap();
            file.set_len(10).unwrap();
            file.set_times(FileTimes::new().set_modified(written).set_accessed(read)).unwrap();
        }
        for (max_bytes, stay) in [(30, [true; 4]), (29, [true, false, true, true]), (1, [true, false, false, true])] {
            evict(folder.path(), max_bytes);
            assert_eq!(files.map(|(name, ..)| folder.path().join(name).exists()), stay, "{max_bytes}");
        }
    }
}
