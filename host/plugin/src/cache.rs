//! The cache folder. Files are written atomically, and slow work is done under a lock.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use osier_graph::{Blob, Digest};
use tempfile::TempDir;

/// Marks a folder of tools as complete.
const DONE: &str = ".done";

/// The largest file that is read into memory, and so the largest component.
pub const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub struct Cache {
    root: Arc<Path>,
}

impl Cache {
    pub fn new(root: PathBuf) -> Self {
        // Tools run in other folders, where a relative path would mean something else.
        Self { root: std::path::absolute(&root).unwrap_or(root).into() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// A folder of the cache, made if need be, that only this user can open.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let path = self.path(name);
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&path).with_context(|| {
            format!("cannot write to the cache folder {}; set OSIER_CACHE_DIR to another", self.root.display())
        })?;
        Ok(path)
    }

    pub fn scratch(&self) -> Result<TempDir> {
        Ok(TempDir::new_in(self.folder("scratch")?)?)
    }

    pub fn get(&self, digest: Digest) -> Option<Blob> {
        let path = self.path("blobs").join(digest.hex());
        path.is_file().then_some(Blob { digest, path })
    }

    pub fn put(&self, bytes: &[u8]) -> Result<Blob> {
        let digest = Digest::of(bytes);
        if let Some(blob) = self.get(digest) {
            return Ok(blob);
        }
        let path = self.folder("blobs")?.join(digest.hex());
        write_atomically(&path, bytes)?;
        Ok(Blob { digest, path })
    }

    /// Waits until no other task or process holds `name`, and holds it until the file is dropped.
    pub async fn lock(&self, name: &str) -> Result<File> {
        let file = File::create(self.folder("locks")?.join(name))?;
        blocking(move || {
            file.lock()?;
            Ok(file)
        })
        .await
    }

    /// The folder `name`, which `fill` sets up the first time. It is filled in place, since
    /// installers write their own path into what they install.
    pub async fn set_up_once<F>(&self, name: &str, fill: impl FnOnce(PathBuf) -> F) -> Result<PathBuf>
    where
        F: Future<Output = Result<()>>,
    {
        let folder = self.path("tools").join(name);
        if self.is_set_up(name) {
            return Ok(folder);
        }
        let _lock = self.lock(name).await?;
        // Another task or process may have set it up while this one waited for the lock.
        if self.is_set_up(name) {
            return Ok(folder);
        }
        // An earlier attempt may have been interrupted.
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fill(self.folder(&format!("tools/{name}"))?).await?;
        File::create(folder.join(DONE))?;
        Ok(folder)
    }

    pub fn is_set_up(&self, name: &str) -> bool {
        self.path("tools").join(name).join(DONE).exists()
    }
}

/// Replaces `path`, so that a reader sees either the old file or all of the new one.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        // Unlike the usual temporary file, this one gets the permissions of any other new file.
        let folder = path.parent().context("it has no folder")?;
        let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        file.write_all(bytes)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Reads a file of at most [`MAX_FILE_BYTES`].
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let read = || -> Result<Vec<u8>> {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        ensure!(size <= MAX_FILE_BYTES, "it is {size} bytes, past the size limit of {} MiB", MAX_FILE_BYTES >> 20);
        let mut bytes = Vec::with_capacity(usize::try_from(size)?);
        // The size says nothing about a pipe, or a file that is still growing.
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it passes the size limit of {} MiB", MAX_FILE_BYTES >> 20);
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Runs blocking work, such as disk access, off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// A path as text. One that is not UTF-8 is an error, since tools and build records cannot name it.
pub fn utf8_path(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("the path {path:?} is not UTF-8; rename it"))
}
