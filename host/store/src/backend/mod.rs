//! What the store needs of a database, and the two databases that provide it.

mod error;
mod postgres;
mod signals;
mod sqlite;
mod value;

use std::sync::Arc;

pub(crate) use error::{StoreError, StoreErrorKind};
use osier_graph::Failure;
pub(crate) use postgres::Postgres;
pub use signals::{Signals, Topic};
pub(crate) use sqlite::write_snapshot;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio_util::sync::CancellationToken;
pub(crate) use value::{Damaged, Row, Value, encode, values};

use crate::Location;

/// How often a transaction is tried, if it fails by a conflict or a lost connection.
pub(crate) const MAX_TRIES: usize = 5;

pub(crate) trait Backend: Send + Sync {
    /// How messages name the store.
    fn name(&self) -> &str;

    /// A connection from the pool, to which it returns when it is dropped. `cancel` interrupts its statements.
    fn reader(&self, cancel: Option<&CancellationToken>) -> Result<Box<dyn Connection>, StoreError>;

    /// A connection outside the pool. For as long as it lasts, other processes see that `owner` is alive.
    fn writer(&self, owner: Owner) -> Result<Box<dyn Connection>, StoreError>;

    /// Frees the space of deleted rows. It never waits for a reader, since writers would wait behind it.
    fn shrink(&self, thorough: bool) -> Result<(), StoreError>;

    /// If the disk is nearly full, gives up the space that was set aside for that, and says so.
    fn release_reserve(&self) -> bool {
        false
    }

    /// Sets that space aside again, if it has been given up.
    fn restore_reserve(&self) {}

    /// False if that cannot be told from here.
    fn is_disk_full(&self) -> bool {
        false
    }

    /// Whether the database is across a network, where other machines may use it too.
    fn is_shared(&self) -> bool;

    /// `None` if the backend cannot wake other processes.
    fn signals(&self) -> Option<Signals>;
}

/// Statements mark their parameters as SQLite does, with `?` or `?1`.
pub(crate) trait Connection: Send {
    /// How messages name the store.
    fn name(&self) -> &str;

    fn dialect(&self) -> &'static Dialect;

    /// Sends a statement without waiting for it. Its error may come from the next `settle` or `scan`.
    fn send(&self, sql: &str, values: &[Value<'_>]) -> Result<(), StoreError>;

    /// Waits for the statements that were sent since the last call, and returns how many rows each changed or found.
    fn settle(&self) -> Result<Vec<u64>, StoreError>;

    /// Streams the rows of a query to `visit`, until it fails.
    fn scan(
        &self,
        sql: &str,
        values: &[Value<'_>],
        visit: &mut dyn FnMut(&dyn Row) -> Result<(), StoreError>,
    ) -> Result<(), StoreError>;

    /// Rolls back the transaction, if there is one.
    fn roll_back(&self) -> Result<(), StoreError>;

    /// Takes locks that are held until the transaction ends.
    fn lock(&self, locks: &[Lock<'_>]) -> Result<(), StoreError>;

    /// Wakes those who wait on `topics`. The signal is lost if the connection is.
    fn signal(&self, topics: &[Topic]);

    /// Whether `owner` has a writer connection now.
    fn is_alive(&self, owner: Owner) -> Result<bool, StoreError>;

    /// Takes a role for as long as the connection lasts, or gives it up. False if another process's role rules it out.
    fn set_role(&self, role: Option<Role>) -> Result<bool, StoreError>;

    /// Whether the connection has broken, so that trying again on another may work.
    fn is_lost(&self) -> bool;
}

/// The SQL in which the backends differ.
pub(crate) struct Dialect {
    pub begin_read: &'static str,
    pub begin_write: &'static str,
    /// A subquery for a [`Value::List`], with the one column `value`.
    pub list: &'static str,
    /// What to put before a column to keep a query from using its index, where the planner needs telling.
    pub unindexed: &'static str,
    /// Writes a query for the rows that `count` copies of `select` all have. Each copy has parameters of its own and
    /// reads `since, thread` from an index in `order`, so the backend can merge them and stop early.
    pub intersect: fn(select: &str, count: usize, order: &str) -> String,
    /// A query for the table, name and type of every column, in the order of the tables.
    pub columns: &'static str,
    /// A query for the bytes that the tables and indexes take.
    pub size: &'static str,
    /// What an `INSERT` says in order to give a value to a column that is otherwise generated.
    pub as_given: &'static str,
    /// Makes generated values follow those that a copy has given.
    pub after_copy: Option<&'static str>,
    /// Whether it has the tables for dispatched runs.
    pub has_dispatches: bool,
}

/// A random id for one process's use of a store. A thread's row names the owner that is writing it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Owner(pub i64);

/// Who carries out a store's accepted runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// One server, with no other.
    Sole,
    /// Any number of servers and workers.
    Member,
}

/// Something that a write transaction locks.
pub(crate) enum Lock<'a> {
    Thread(&'a str),
    /// The swaps of a graph.
    Swaps(&'a str),
    /// A value in memory or in the cache, by a hash of its key.
    Value(u32),
    /// The stored plugins. Adding one takes a shared lock, and deleting unused ones an exclusive lock.
    Files {
        is_shared: bool,
    },
}

pub(crate) fn open(location: &Location) -> Result<Arc<dyn Backend>, Failure> {
    Ok(match location {
        Location::File(path) => Arc::new(sqlite::Sqlite::open(path)?),
        Location::Url(url) => Arc::new(Postgres::open(url)?),
        Location::Memory => Arc::new(sqlite::Sqlite::in_memory()?),
    })
}

/// The migrations that a store of `format` has not had. `None` is the format of a database that is not a store.
fn due_migrations(migrations: &'static [&'static str], format: Option<i64>) -> &'static [&'static str] {
    let applied = format.and_then(|format| usize::try_from(format).ok());
    applied.and_then(|applied| migrations.get(applied..)).unwrap_or_default()
}

impl dyn Backend {
    /// Runs `work`, which waits on the database. If that is across a network, tokio first moves this thread's other
    /// tasks elsewhere.
    pub fn blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.is_shared()
            && Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread)
        {
            return tokio::task::block_in_place(work);
        }
        work()
    }
}

impl dyn Connection {
    pub fn rows<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        read: impl Fn(&dyn Row) -> Result<T, Damaged>,
    ) -> Result<Vec<T>, StoreError> {
        let mut rows = Vec::new();
        self.scan(sql, values, &mut |row| {
            rows.push(read(row).map_err(|Damaged(what)| StoreError::damaged(self.name(), what))?);
            Ok(())
        })?;
        Ok(rows)
    }

    pub fn row<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        read: impl Fn(&dyn Row) -> Result<T, Damaged>,
    ) -> Result<Option<T>, StoreError> {
        Ok(self.rows(sql, values, read)?.pop())
    }

    /// Runs a statement, and returns whether it changed or found any row.
    pub fn any(&self, sql: &str, values: &[Value<'_>]) -> Result<bool, StoreError> {
        self.send(sql, values)?;
        Ok(self.settle()?.pop().is_some_and(|rows| rows > 0))
    }

    /// Runs a statement, and waits for it and for all that were sent before it.
    pub fn execute(&self, sql: &str, values: &[Value<'_>]) -> Result<(), StoreError> {
        self.any(sql, values)?;
        Ok(())
    }

    pub fn commit(&self) -> Result<(), StoreError> {
        self.execute("COMMIT", &[])
    }
}

pub(crate) fn random() -> i64 {
    rand::random()
}
