//! The lock files beside a SQLite store, which show who is writing it and who is serving it.
//!
//! The system drops a file lock however its process ends, so a killed run's thread is free at once.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::backend::{Owner, StoreError, StoreErrorKind};

pub(super) struct LockFiles {
    /// Has a file for each owner that is writing.
    owners: PathBuf,
    server: PathBuf,
}

/// Shows that an owner is alive, until it is dropped.
pub(super) struct OwnerLock {
    path: PathBuf,
    _file: File,
}

impl LockFiles {
    /// `store` must be canonical, so that every process finds the same files.
    pub fn beside(store: &Path) -> Self {
        let mut owners = store.to_owned();
        owners.as_mut_os_string().push("-locks");
        Self { owners, server: store.with_added_extension("server") }
    }

    pub fn lock_owner(&self, owner: Owner) -> Result<OwnerLock, StoreError> {
        self.create_owner_lock(owner).map_err(|error| {
            StoreError::new(
                StoreErrorKind::Unreachable,
                format!("{} cannot be written: {error}", self.owners.display()),
            )
        })
    }

    pub fn is_alive(&self, owner: Owner) -> bool {
        is_locked(&self.file_of(owner))
    }

    pub fn is_served(&self) -> bool {
        is_locked(&self.server)
    }

    /// The locked file, or `None` if another server has it.
    pub fn lock_server(&self) -> Result<Option<File>, StoreError> {
        let unusable = |error| {
            StoreError::new(StoreErrorKind::Rejected, format!("{} cannot be locked: {error}", self.server.display()))
        };
        let file = File::create(&self.server).map_err(unusable)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(unusable(error)),
        }
    }

    /// Also removes the files of owners that have died.
    fn create_owner_lock(&self, owner: Owner) -> io::Result<OwnerLock> {
        fs::create_dir_all(&self.owners)?;
        // One process at a time does this, so that none removes a file that another is about to lock.
        let gate = File::create(self.owners.join("gate"))?;
        gate.lock()?;
        for entry in fs::read_dir(&self.owners)? {
            let path = entry?.path();
            if !is_locked(&path) {
                remove(&path);
            }
        }
        let path = self.file_of(owner);
        let file = File::create_new(&path)?;
        file.lock()?;
        Ok(OwnerLock { path, _file: file })
    }

    fn file_of(&self, owner: Owner) -> PathBuf {
        self.owners.join(format!("{:016x}", owner.0))
    }
}

impl Drop for OwnerLock {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

/// A file that is left behind does no harm, since it is not locked.
fn remove(path: &Path) {
    if let Err(error) = fs::remove_file(path) {
        tracing::debug!("the lock file {} was not removed: {error}", path.display());
    }
}

/// A file that is there and cannot be opened counts as locked.
fn is_locked(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}
