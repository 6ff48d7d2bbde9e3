//! Telling whether the process that holds a thread is still alive.
//!
//! A process that writes keeps one file locked, and puts that file's name on the threads that it holds.
//! The system drops the lock however the process ends, so a killed run's thread is free at once.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use osier_graph::{Failure, FailureKind};
use parking_lot::Mutex;

use crate::Thread;

pub(crate) struct Owners {
    folder: PathBuf,
    name: String,
    lock: OnceLock<io::Result<File>>,
    /// By graph and name, since two runs may each have made a key for the same new thread.
    held: Mutex<HashSet<(String, String)>>,
}

/// This process's hold on one thread.
pub(crate) struct Hold {
    owners: Arc<Owners>,
    thread: (String, String),
}

impl Owners {
    pub fn beside(store: &Path) -> Self {
        let mut folder = store.as_os_str().to_owned();
        folder.push("-locks");
        let name = uuid::Uuid::new_v4().simple().to_string();
        Self { folder: folder.into(), name, lock: OnceLock::new(), held: Mutex::default() }
    }

    pub fn is_held(&self, thread: &Thread) -> bool {
        match &thread.owner {
            Some(owner) if *owner != self.name => is_locked(&self.folder.join(owner)),
            _ => self.held.lock().contains(&(thread.graph.clone(), thread.name.clone())),
        }
    }

    pub fn hold(self: &Arc<Self>, thread: &Thread) -> Result<Hold, Failure> {
        if let Err(error) = self.lock.get_or_init(|| self.lock_own_file()) {
            return Err(FailureKind::Store.because(format!("{} cannot be written: {error}", self.folder.display())));
        }
        let names = (thread.graph.clone(), thread.name.clone());
        if self.is_held(thread) || !self.held.lock().insert(names.clone()) {
            return Err(busy(&thread.name));
        }
        Ok(Hold { owners: self.clone(), thread: names })
    }

    fn lock_own_file(&self) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        // One process at a time sweeps and adds, so that none sweeps a file that is about to be locked.
        let gate = File::create(self.folder.join("gate"))?;
        gate.lock()?;
        for entry in fs::read_dir(&self.folder)?.flatten().filter(|entry| !is_locked(&entry.path())) {
            fs::remove_file(entry.path()).ok();
        }
        let file = File::create_new(self.folder.join(&self.name))?;
        file.lock()?;
        Ok(file)
    }
}

fn is_locked(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

pub(crate) fn busy(thread: &str) -> Failure {
    FailureKind::Busy.because(format!("thread `{thread}` is busy: another run is writing it. Try again when that ends"))
}

impl Hold {
    pub fn owner(&self) -> &str {
        &self.owners.name
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.owners.held.lock().remove(&self.thread);
    }
}

impl Drop for Owners {
    fn drop(&mut self) {
        if self.lock.get().is_some() {
            fs::remove_file(self.folder.join(&self.name)).ok();
        }
    }
}
