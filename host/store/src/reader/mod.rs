//! The statements that read. Every stored value is checked as it is read.

mod assistant;
mod cache;
mod cron;
mod dispatch;
mod limits;
mod lineage;
mod liveness;
mod log;
mod memory;
mod namespaces;
mod question;
mod retention;
mod run;
mod search;
mod similarity;
mod size;
mod timer;
mod webhook;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering;

pub(crate) use dispatch::{dispatch, first_in_queue};
pub use limits::{ReadLimits, spawn_reads};
use liveness::Liveness;
pub use memory::{MAX_RECALL_BYTES, MemoryPage};
pub use namespaces::NamespaceQuery;
use osier_graph::{Digest, Failure};
pub use retention::IdleThreads;
pub use size::{RowsSize, ThreadSize};

use crate::backend::{Backend, Connection, Damaged, MAX_TRIES, Owner, Row, StoreError, Value, values};
use crate::claims::Claims;
use crate::{CheckpointId, Swaps, Thread, ThreadKey};

const THREAD_COLUMNS: &str =
    "stop, crc, key, graph, name, head, last, version, owner, created, updated, threads.lease, threads.user_name";

thread_local!(static IS_READING: Cell<bool> = const { Cell::new(false) });

/// One consistent view of a store.
pub struct Reader {
    connection: Box<dyn Connection>,
    limits: Option<ReadLimits>,
    liveness: RefCell<Liveness>,
}

/// Runs `query` in a read transaction, and again on another connection if that one is lost.
pub(crate) fn read<T>(
    backend: &dyn Backend,
    this_process: Owner,
    claims: &Arc<Claims>,
    query: impl Fn(&Reader) -> Result<T, Failure>,
) -> Result<T, Failure> {
    debug_assert!(!IS_READING.get(), "a read within a read");
    let limits = ReadLimits::current();
    let charged_before = limits.as_ref().map_or(0, |limits| limits.bytes.load(Ordering::Relaxed));
    let mut tries = 0;
    loop {
        let connection = backend.reader(limits.as_ref().map(|limits| &limits.cancel))?;
        let liveness = RefCell::new(Liveness::new(this_process, claims.clone()));
        let reader = Reader { connection, limits: limits.clone(), liveness };
        IS_READING.set(true);
        let failure = match reader.transact(&query, charged_before) {
            Ok(value) => return Ok(value),
            Err(failure) => failure,
        };
        // An interrupted statement fails in its backend's own words.
        reader.check_cancelled()?;
        tries += 1;
        if !reader.connection.is_lost() || tries == MAX_TRIES {
            return Err(failure);
        }
        tracing::debug!("repeating a read: {}", failure.message);
    }
}

impl Reader {
    pub fn thread(&self, graph: &str, name: &str) -> Result<Option<Thread>, Failure> {
        let sql = format!("SELECT {THREAD_COLUMNS} FROM threads WHERE name = ? AND graph = ?");
        let found = self.with_threads(&sql, values![name, graph], |_| Ok(()))?.pop();
        Ok(found.map(|(thread, ())| thread))
    }

    /// The bytes of a stored component, script or archive of granted files.
    pub fn file(&self, digest: Digest) -> Result<Vec<u8>, Failure> {
        let broken = || format!("the plugin or file {digest} is not whole");
        let read = |row: &dyn Row| match row.maybe_bytes(0) {
            Some(bytes) if Digest::of(bytes) == digest => Ok(bytes.to_vec()),
            _ => Err(Damaged(broken())),
        };
        // It is not charged to the read limits, which are for a client's data. Components have a limit of their own.
        let bytes = self.connection.row("SELECT bytes FROM files WHERE digest = ?", values![digest], read)?;
        bytes.ok_or_else(|| self.damaged(&broken()))
    }

    pub fn swaps(&self, graph: &str) -> Result<Swaps, Failure> {
        Ok(swaps(&*self.connection, graph)?)
    }

    /// The failure for a stored value that cannot be right.
    pub fn damaged(&self, what: &str) -> Failure {
        StoreError::damaged(self.connection.name(), what).failure
    }

    /// Fails as `cancelled` if the caller has gone. Long work that runs no statements should call this.
    pub fn check_cancelled(&self) -> Result<(), Failure> {
        match &self.limits {
            Some(limits) => limits.check_cancelled(),
            None => Ok(()),
        }
    }

    /// Runs `query`, and again if it took an abandoned thread for a running one. See [`liveness`].
    fn transact<T>(&self, query: impl Fn(&Self) -> Result<T, Failure>, charged_before: usize) -> Result<T, Failure> {
        loop {
            if let Some(limits) = &self.limits {
                limits.check_cancelled()?;
                // Only the last run's rows are kept, so only those count.
                limits.bytes.store(charged_before, Ordering::Relaxed);
            }
            self.connection.send(self.connection.dialect().begin_read, &[])?;
            let outcome = query(self);
            let is_over_limit = self.limits.as_ref().is_some_and(ReadLimits::is_exceeded);
            if is_over_limit || !self.liveness.borrow_mut().finds_abandoned(&*self.connection)? {
                return outcome;
            }
        }
    }

    fn charge(&self, bytes: usize) -> Result<(), Failure> {
        match &self.limits {
            Some(limits) => limits.charge(bytes),
            None => Ok(()),
        }
    }

    /// Runs a query whose columns begin with [`THREAD_COLUMNS`]. `read_rest` reads the others.
    fn with_threads<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        read_rest: impl Fn(&dyn Row) -> Result<T, Damaged>,
    ) -> Result<Vec<(Thread, T)>, Failure> {
        let rows = self.rows(sql, values, |row| Ok((read_thread(row)?, row.maybe_integer(8), read_rest(row)?)))?;
        let mut liveness = self.liveness.borrow_mut();
        let mut threads = Vec::with_capacity(rows.len());
        for (mut thread, owner, rest) in rows {
            if let Some(owner) = owner {
                thread.is_held_elsewhere = liveness.is_running(&*self.connection, &thread, Owner(owner))?;
            }
            thread.asking = self.open_questions(&thread)?;
            threads.push((thread, rest));
        }
        Ok(threads)
    }

    /// Charges each row to the read limits before `read` decodes it.
    fn for_each_row<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        read: impl Fn(&dyn Row) -> Result<T, Damaged>,
        mut visit: impl FnMut(T) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        Ok(self.connection.scan(sql, values, &mut |row| {
            if let Some(limits) = &self.limits {
                limits.charge(row.size())?;
            }
            Ok(visit(read(row).map_err(|Damaged(what)| self.damaged(&what))?)?)
        })?)
    }

    fn rows<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        read: impl Fn(&dyn Row) -> Result<T, Damaged>,
    ) -> Result<Vec<T>, Failure> {
        let mut rows = Vec::new();
        self.for_each_row(sql, values, read, |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    fn row<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        read: impl Fn(&dyn Row) -> Result<T, Damaged>,
    ) -> Result<Option<T>, Failure> {
        Ok(self.rows(sql, values, read)?.pop())
    }

    pub(crate) fn number(&self, sql: &str, values: &[Value<'_>]) -> Result<i64, Failure> {
        Ok(self.row(sql, values, |row| row.integer(0))?.unwrap_or_default())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        IS_READING.set(false);
        if let Err(error) = self.connection.roll_back() {
            tracing::debug!("a read transaction was not ended: {}", error.failure.message);
        }
    }
}

pub(crate) fn swaps(connection: &(dyn Connection + 'static), graph: &str) -> Result<Swaps, StoreError> {
    let read = |row: &dyn Row| row.decode(|| format!("the list of swaps of the graph `{graph}`"));
    Ok(connection.row("SELECT body, crc FROM swaps WHERE graph = ?", values![graph], read)?.unwrap_or_default())
}

fn read_thread(row: &dyn Row) -> Result<Thread, Damaged> {
    let key = ThreadKey(row.integer(2)?);
    let name = row.text(4)?;
    let head = CheckpointId(row.integer(5)?);
    let end = match row.maybe_integer(1) {
        Some(_) => Some(row.decode(|| format!("the status of thread `{name}` at checkpoint {}", key.label(head)))?),
        None => None,
    };
    Ok(Thread {
        end,
        key,
        graph: row.text(3)?,
        name,
        user: row.maybe_text(12).map(Into::into),
        head,
        last: CheckpointId(row.integer(6)?),
        version: row.integer(7)?,
        lease: row.maybe_integer(11),
        is_held_elsewhere: false,
        asking: Vec::new(),
        created: row.integer(9)?,
        updated: row.integer(10)?,
    })
}

fn show_bytes(bytes: usize) -> String {
    if bytes >= 1 << 20 { format!("{} MiB", bytes >> 20) } else { format!("{bytes} bytes") }
}
