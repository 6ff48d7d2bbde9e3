//! Telling whether the process that holds a thread is still alive.
//!
//! A process that writes keeps one file locked. The system drops the lock however the process ends, so a killed
//! run's thread is free at once.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::engine::Owner;

pub(super) struct Presence {
    path: PathBuf,
    _lock: File,
}

impl Presence {
    pub fn announce(folder: &Path, owner: Owner) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        // One process at a time sweeps and adds, so that none sweeps a file that is about to be locked.
        let gate = File::create(folder.join("gate"))?;
        gate.lock()?;
        for entry in fs::read_dir(folder)?.flatten().filter(|entry| !is_locked(&entry.path())) {
            fs::remove_file(entry.path()).ok();
        }
        let path = file_of(folder, owner);
        let file = File::create_new(&path)?;
        file.lock()?;
        Ok(Self { path, _lock: file })
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

pub(super) fn is_alive(folder: &Path, owner: Owner) -> bool {
    is_locked(&file_of(folder, owner))
}

fn file_of(folder: &Path, owner: Owner) -> PathBuf {
    folder.join(format!("{:016x}", owner.0))
}

fn is_locked(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}
