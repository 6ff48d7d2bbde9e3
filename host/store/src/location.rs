//! Where a store is.

use std::path::{Path, PathBuf};

/// Where a store is. Make one from a path, a `postgres://` URL or `":memory:"`, with `.into()`.
///
/// It has no `Debug`, since a URL may hold a password.
#[derive(Clone)]
pub enum Location {
    /// A SQLite file.
    File(PathBuf),
    /// A Postgres database.
    Url(String),
    /// This process's memory. Each time it is opened it is a new, empty store, which is gone once it is closed.
    Memory,
}

impl Location {
    /// The store of the graphs in `folder`, unless they are given another.
    pub fn default_in(folder: &Path) -> Self {
        Self::File(folder.join(".osier").join("osier.db"))
    }

    /// Whether opening it would certainly make a new store.
    pub fn is_vacant(&self) -> bool {
        match self {
            Self::File(path) => !path.exists(),
            Self::Url(_) => false,
            Self::Memory => true,
        }
    }
}

/// Whether a path is that of a SQLite store which has been written, or of a file that goes with one.
///
/// The file is not opened. Closing it again would drop the locks that this process has on it.
pub fn is_store_file(path: &Path) -> bool {
    let has_locks = |path: &str| Path::new(&format!("{path}-locks")).exists();
    let is_lock = path.parent().is_some_and(|folder| {
        folder.as_os_str().as_encoded_bytes().ends_with(b"-locks") && folder.join("gate").exists()
    });
    let is_part = |path: &str| {
        ["", "-wal", "-shm", "-journal", "-reserve", ".server"]
            .iter()
            .any(|suffix| path.strip_suffix(suffix).is_some_and(has_locks))
    };
    is_lock || path.to_str().is_some_and(is_part)
}

impl<P: AsRef<Path>> From<P> for Location {
    fn from(place: P) -> Self {
        match place.as_ref().to_str() {
            Some(":memory:") => Self::Memory,
            // libpq's `key=value` form counts as a URL, so that it is refused and no file is named after a password.
            Some(url) if url.contains("://") || url.contains("password=") || url.starts_with("host=") => {
                Self::Url(url.to_owned())
            }
            _ => Self::File(place.as_ref().to_owned()),
        }
    }
}
