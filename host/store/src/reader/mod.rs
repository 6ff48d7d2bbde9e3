//! The statements that read. Every stored value is checked as it is read.

mod catalog;
mod dispatch;
mod lineage;
mod log;
mod memory;
mod search;

use std::cell::Cell;
use std::collections::HashMap;

pub(crate) use dispatch::{dispatch, line};
pub use memory::DatedMemory;
use osier_graph::{Digest, Failure};

use crate::engine::{Connection, Damaged, Engine, Fault, Owner, Row, Value, values};
use crate::{CheckpointId, Swaps, Thread, ThreadKey};

const THREAD_COLUMNS: &str = "stop, crc, key, graph, name, head, last, version, owner, created, updated, threads.lease";

thread_local!(static IS_READING: Cell<bool> = const { Cell::new(false) });

/// One consistent view of a store.
pub struct Reader {
    connection: Box<dyn Connection>,
    owner: Owner,
}

impl Reader {
    pub(crate) fn new(engine: &dyn Engine, owner: Owner) -> Result<Self, Fault> {
        debug_assert!(!IS_READING.get(), "a read within a read");
        let connection = engine.reader()?;
        IS_READING.set(true);
        Ok(Self { connection, owner })
    }

    pub(crate) fn begin(&self) -> Result<(), Failure> {
        Ok(self.connection.send(self.connection.dialect().begin_read, &[])?)
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.connection.is_lost()
    }

    pub fn thread(&self, graph: &str, name: &str) -> Result<Option<Thread>, Failure> {
        let sql = format!("SELECT {THREAD_COLUMNS} FROM threads WHERE name = ? AND graph = ?");
        Ok(self.with_threads(&sql, values![name, graph], |_| Ok(()))?.pop().map(|(thread, ())| thread))
    }

    /// Oldest first.
    pub fn threads(&self, graph: &str) -> Result<Vec<Thread>, Failure> {
        let sql = format!("SELECT {THREAD_COLUMNS} FROM threads WHERE graph = ? ORDER BY created, name");
        Ok(self.with_threads(&sql, values![graph], |_| Ok(()))?.into_iter().map(|(thread, ())| thread).collect())
    }

    pub fn file(&self, digest: Digest) -> Result<Vec<u8>, Failure> {
        let read =
            |row: &dyn Row| Ok(row.maybe_bytes(0).filter(|bytes| Digest::of(bytes) == digest).map(<[u8]>::to_vec));
        let bytes = self.row("SELECT bytes FROM files WHERE digest = ?", values![digest], read)?;
        bytes.flatten().ok_or_else(|| self.damaged(&format!("the plugin {digest} is not whole")))
    }

    pub fn swaps(&self, graph: &str) -> Result<Swaps, Failure> {
        Ok(swaps(&*self.connection, graph)?)
    }

    /// The failure for a stored value that cannot be right.
    pub fn damaged(&self, what: &str) -> Failure {
        Fault::damaged(self.connection.name(), what).failure
    }

    /// Runs a query that begins with [`THREAD_COLUMNS`], and has `rest` read the others.
    fn with_threads<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        rest: impl Fn(&dyn Row) -> Result<T, Damaged>,
    ) -> Result<Vec<(Thread, T)>, Failure> {
        let rows = self.rows(sql, values, |row| Ok((thread(row)?, row.maybe_integer(8).map(Owner), rest(row)?)))?;
        let mut alive = HashMap::from([(self.owner, false)]);
        let mut threads = Vec::new();
        for (mut thread, owner, rest) in rows {
            if let Some(owner) = owner {
                thread.is_held_elsewhere =
                    alive.get(&owner).map_or_else(|| self.connection.is_alive(owner), |it| Ok(*it))?;
                alive.insert(owner, thread.is_held_elsewhere);
            }
            threads.push((thread, rest));
        }
        Ok(threads)
    }

    fn rows<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        read: impl Fn(&dyn Row) -> Result<T, Damaged>,
    ) -> Result<Vec<T>, Failure> {
        Ok(self.connection.rows(sql, values, read)?)
    }

    fn row<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        read: impl Fn(&dyn Row) -> Result<T, Damaged>,
    ) -> Result<Option<T>, Failure> {
        Ok(self.connection.row(sql, values, read)?)
    }

    fn number(&self, sql: &str, values: &[Value<'_>]) -> Result<i64, Failure> {
        Ok(self.row(sql, values, |row| row.integer(0))?.unwrap_or_default())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        IS_READING.set(false);
        self.connection.roll_back().ok();
    }
}

pub(crate) fn swaps(connection: &(dyn Connection + 'static), graph: &str) -> Result<Swaps, Fault> {
    let read = |row: &dyn Row| row.decode(|| format!("the list of swaps of the graph `{graph}`"));
    Ok(connection.row("SELECT body, crc FROM swaps WHERE graph = ?", values![graph], read)?.unwrap_or_default())
}

fn thread(row: &dyn Row) -> Result<Thread, Damaged> {
    let (key, name, head) = (ThreadKey(row.integer(2)?), row.text(4)?, CheckpointId(row.integer(5)?));
    let describe = || format!("the status of thread `{name}` at checkpoint {}", key.label(head));
    Ok(Thread {
        stop: row.maybe_integer(1).map(|_| row.decode(describe)).transpose()?,
        key,
        graph: row.text(3)?,
        name,
        head,
        last: CheckpointId(row.integer(6)?),
        version: row.integer(7)?,
        lease: row.maybe_integer(11),
        is_held_elsewhere: false,
        created: row.integer(9)?,
        updated: row.integer(10)?,
    })
}
