//! Where a store is.

use std::path::{Path, PathBuf};

/// A SQLite file, or a Postgres database. It has no `Debug`, since a URL may hold a password.
#[derive(Clone)]
pub enum Location {
    File(PathBuf),
    Url(String),
}

impl Location {
    /// Whether there is surely no store here yet.
    pub fn is_vacant(&self) -> bool {
        matches!(self, Self::File(path) if !path.exists())
    }
}

impl<P: AsRef<Path>> From<P> for Location {
    fn from(place: P) -> Self {
        match place.as_ref().to_str() {
            // libpq's other form is refused there, and so never becomes the name of a file.
            Some(url) if url.contains("://") || url.contains("password=") || url.starts_with("host=") => {
                Self::Url(url.to_owned())
            }
            _ => Self::File(place.as_ref().to_owned()),
        }
    }
}
