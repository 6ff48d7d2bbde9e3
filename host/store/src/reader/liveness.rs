//! Deciding whether a thread whose row names an owner is still being written.
//!
//! The row comes from a snapshot, but the owner's lock can only be checked as it is now. If the lock is gone, the
//! owner may have crashed, or it may have finished since the snapshot. An owner commits before it lets go, so the
//! thread's version tells which: it has moved on if the owner finished.
//!
//! That version cannot be seen from within the snapshot. So such a thread first reads as running, and is noted as
//! doubtful. When the snapshot has ended, those threads are looked up, and if any was abandoned the read is repeated.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::backend::{Connection, Owner, StoreError, values};
use crate::claims::Claims;
use crate::{Thread, ThreadKey};

/// A thread's key and version.
type ThreadVersion = (ThreadKey, i64);

pub(super) struct Liveness {
    this_process: Owner,
    claims: Arc<Claims>,
    /// Whether each other owner was alive when it was first checked in this snapshot.
    alive: HashMap<Owner, bool>,
    doubtful: Vec<ThreadVersion>,
    abandoned: HashSet<ThreadVersion>,
}

impl Liveness {
    pub fn new(this_process: Owner, claims: Arc<Claims>) -> Self {
        Self { this_process, claims, alive: HashMap::new(), doubtful: Vec::new(), abandoned: HashSet::new() }
    }

    /// Whether `thread`, whose row names `owner`, is to read as running.
    pub fn is_running(
        &mut self,
        connection: &dyn Connection,
        thread: &Thread,
        owner: Owner,
    ) -> Result<bool, StoreError> {
        if self.is_held(connection, thread, owner)? {
            return Ok(true);
        }
        let version = (thread.key, thread.version);
        if self.abandoned.contains(&version) {
            return Ok(false);
        }
        self.doubtful.push(version);
        Ok(true)
    }

    /// Ends the snapshot if it had doubtful threads, and returns whether any of them turns out to be abandoned.
    pub fn finds_abandoned(&mut self, connection: &dyn Connection) -> Result<bool, StoreError> {
        if self.doubtful.is_empty() {
            return Ok(false);
        }
        connection.roll_back()?;
        self.alive.clear();
        for (key, version) in &self.doubtful {
            connection.send("SELECT 1 FROM threads WHERE key = ? AND version = ?", values![key.0, *version])?;
        }
        let mut is_any_abandoned = false;
        for (thread, rows_found) in self.doubtful.drain(..).zip(connection.settle()?) {
            if rows_found > 0 {
                self.abandoned.insert(thread);
                is_any_abandoned = true;
            }
        }
        Ok(is_any_abandoned)
    }

    fn is_held(&mut self, connection: &dyn Connection, thread: &Thread, owner: Owner) -> Result<bool, StoreError> {
        if owner == self.this_process {
            return Ok(self.claims.contains(thread));
        }
        if let Some(is_alive) = self.alive.get(&owner) {
            return Ok(*is_alive);
        }
        let is_alive = connection.is_alive(owner)?;
        self.alive.insert(owner, is_alive);
        Ok(is_alive)
    }
}
