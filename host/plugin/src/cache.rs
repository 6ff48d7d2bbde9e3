//! The cache folder. A file appears in it whole or not at all, and slow work is done under a lock.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use osier_graph::{Blob, Digest};
use tempfile::TempDir;

/// Marks a folder of tools as complete.
const DONE: &str = ".done";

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
        write_whole(&path, bytes)?;
        Ok(Blob { digest, path })
    }

    /// Waits until no other task or process holds `name`, and holds it until the file is dropped.
    pub async fn lock(&self, name: &str) -> Result<File> {
        let file = File::create(self.folder("locks")?.join(name))?;
        blocking(move || Ok(file.lock().map(|()| file)?)).await
    }

    /// The folder `name`, which `fill` sets up the first time. It is filled in place, since
    /// installers write their own path into what they install.
    pub async fn once<F>(&self, name: &str, fill: impl FnOnce(PathBuf) -> F) -> Result<PathBuf>
    where
        F: Future<Output = Result<()>>,
    {
        let folder = self.path("tools").join(name);
        if !self.is_set_up(name) {
            let _lock = self.lock(name).await?;
            if !self.is_set_up(name) {
                if folder.exists() {
                    fs::remove_dir_all(&folder)?;
                }
                fill(self.folder(&format!("tools/{name}"))?).await?;
                File::create(folder.join(DONE))?;
            }
        }
        Ok(folder)
    }

    pub fn is_set_up(&self, name: &str) -> bool {
        self.path("tools").join(name).join(DONE).exists()
    }
}

/// Replaces `path` in one step.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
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

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Runs work that waits on the disk away from the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
