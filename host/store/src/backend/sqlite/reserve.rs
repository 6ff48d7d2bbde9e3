//! Disk space that is set aside beside a store, so that there is room to delete from it once the disk is full.
//!
//! Deleting writes to the write-ahead log first, and even opening a store makes a file.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

/// Room for an unfinished checkpoint, and for one piece of a deletion.
const BYTES: u64 = 16 << 20;
const LEFT_FREE_BYTES: u64 = 1 << 20;

pub(super) struct Reserve(PathBuf);

impl Reserve {
    pub fn beside(store: &Path) -> Self {
        let mut path = store.to_owned();
        path.as_mut_os_string().push("-reserve");
        Self(path)
    }

    /// Takes the space, or as much of it as leaves the store room to go on.
    pub fn fill(&self) {
        if let Err(error) = self.try_fill() {
            tracing::debug!("no space was set aside in {}: {error}", self.0.display());
        }
    }

    /// Gives the space up if the disk is nearly full, and returns whether it is.
    pub fn release_if_needed(&self) -> bool {
        let is_full = self.free_bytes().is_ok_and(|free| free < BYTES);
        if is_full && let Err(error) = std::fs::remove_file(&self.0) {
            tracing::debug!("no space was freed in {}: {error}", self.0.display());
        }
        is_full
    }

    pub fn is_disk_full(&self) -> bool {
        self.free_bytes().is_ok_and(|free| free < LEFT_FREE_BYTES / 4)
    }

    /// The file has blocks and no length, so copying its folder copies nothing of it.
    fn try_fill(&self) -> io::Result<()> {
        let file = File::options().append(true).create(true).open(&self.0)?;
        let bytes = BYTES.min(self.free_bytes()?.saturating_sub(LEFT_FREE_BYTES));
        if bytes > 0 {
            fallocate(file, FallocateFlags::KEEP_SIZE, 0, bytes)?;
        }
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let disk = statvfs(self.0.parent().unwrap_or(&self.0))?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}
