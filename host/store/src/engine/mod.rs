//! All that the store needs of a database.

mod postgres;
mod signals;
mod sqlite;
mod value;

use std::fmt::Display;
use std::sync::Arc;

use osier_graph::{Failure, FailureKind};
pub use signals::{Signals, Topic};
use tokio::runtime::{Handle, RuntimeFlavor};
pub(crate) use value::{Damaged, Row, Value, encode, values};

use crate::Location;

/// For a transaction that fails only by a [`Trouble::Clash`] or [`Trouble::Lost`].
pub(crate) const MAX_TRIES: usize = 5;

pub(crate) trait Engine: Send + Sync {
    /// How messages name the store.
    fn name(&self) -> &str;

    /// A connection from the pool, which it goes back to when it is dropped.
    fn reader(&self) -> Result<Box<dyn Connection>, Fault>;

    /// A connection of its own. For as long as it lasts, others see that `owner` is alive.
    fn writer(&self, owner: Owner) -> Result<Box<dyn Connection>, Fault>;

    fn shrink(&self, thorough: bool) -> Result<(), Fault>;

    /// `Some` if other machines may share the store.
    fn signals(&self) -> Option<Signals>;
}

/// Statements mark their values as SQLite does, with `?` or `?1`.
pub(crate) trait Connection: Send {
    fn name(&self) -> &str;

    fn dialect(&self) -> &'static Dialect;

    /// Begins a statement. It may end, and fail, as late as the next `settle` or `scan`.
    fn send(&self, sql: &str, values: &[Value<'_>]) -> Done;

    /// Waits for the statements that were sent since the last call, and says how many rows each changed or found.
    fn settle(&self) -> Result<Vec<u64>, Fault>;

    /// Gives `visit` each row of a query.
    fn scan(&self, sql: &str, values: &[Value<'_>], visit: &mut dyn FnMut(&dyn Row) -> Result<(), Damaged>) -> Done;

    /// Ends the transaction, if there is one, without its writes.
    fn roll_back(&self) -> Done;

    /// Keeps out, until this transaction ends, any other that locks one of the same things.
    fn lock(&self, locks: &[Lock<'_>]) -> Done;

    /// Wakes those who wait on `topics`, unless the connection is lost first.
    fn signal(&self, topics: &[Topic]);

    fn is_alive(&self, owner: Owner) -> Result<bool, Fault>;

    /// Takes a role for as long as the connection lasts, or gives it up. False if another's rules it out.
    fn set_role(&self, role: Option<Role>) -> Result<bool, Fault>;

    fn is_lost(&self) -> bool;
}

pub(crate) struct Dialect {
    pub begin_read: &'static str,
    pub begin_write: &'static str,
    /// What follows `IN` for a [`Value::List`].
    pub list: &'static str,
    /// What to put before a column to keep a query from using its index, where the planner needs telling.
    pub unindexed: &'static str,
    /// Whether it has the tables for dispatched runs.
    pub has_dispatches: bool,
}

/// One process that writes.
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

pub(crate) enum Lock<'a> {
    Thread(&'a str),
    Swaps(&'a str),
    /// A value in memory or in the cache, by a hash of its key.
    Value(u32),
    /// Any number may add to the stored plugins at once, but not while those are swept.
    Files {
        is_shared: bool,
    },
}

pub(crate) type Done = Result<(), Fault>;

pub(crate) struct Fault {
    pub trouble: Trouble,
    pub failure: Failure,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trouble {
    /// The same statements would fail again.
    Refused,
    /// Another transaction was in the way.
    Clash,
    /// The connection broke, so a commit may or may not have held.
    Lost,
    Unreachable,
}

pub(crate) fn open(location: &Location) -> Result<Arc<dyn Engine>, Failure> {
    Ok(match location {
        Location::File(path) => Arc::new(sqlite::Sqlite::open(path)?),
        Location::Url(url) => Arc::new(postgres::Postgres::open(url)?),
    })
}

/// Why a store of a later format is not opened.
fn too_new(store: &str, format: i64, known: usize) -> Fault {
    let why = format!("is a store of format {format}, which needs a newer Osier than this one (format {known})");
    left_alone(store, why)
}

fn left_alone(store: &str, why: impl Display) -> Fault {
    Fault::new(Trouble::Refused, format!("{store} {why}; it was left as it is"))
}

impl dyn Engine {
    /// Runs `work`, which waits on the database. If that is across a network, the thread's other tasks move off first.
    pub fn blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        let has_threads = || Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
        if self.signals().is_some() && has_threads() { tokio::task::block_in_place(work) } else { work() }
    }
}

impl dyn Connection {
    pub fn rows<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        read: impl Fn(&dyn Row) -> Result<T, Damaged>,
    ) -> Result<Vec<T>, Fault> {
        let mut all = Vec::new();
        self.scan(sql, values, &mut |row| read(row).map(|one| all.push(one)))?;
        Ok(all)
    }

    pub fn row<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        read: impl Fn(&dyn Row) -> Result<T, Damaged>,
    ) -> Result<Option<T>, Fault> {
        Ok(self.rows(sql, values, read)?.pop())
    }

    /// Whether a statement changed or found any row.
    pub fn any(&self, sql: &str, values: &[Value<'_>]) -> Result<bool, Fault> {
        self.send(sql, values)?;
        Ok(self.settle()?.pop() > Some(0))
    }

    pub fn commit(&self) -> Done {
        self.any("COMMIT", &[]).map(drop)
    }
}

pub(crate) fn random() -> i64 {
    uuid::Uuid::new_v4().as_u64_pair().1 as i64
}

impl Fault {
    pub fn new(trouble: Trouble, message: impl Display) -> Self {
        Self { trouble, failure: FailureKind::Store.because(message) }
    }

    pub fn damaged(store: &str, what: impl Display) -> Self {
        Self::new(Trouble::Refused, format!("the store {store} is damaged: {what}"))
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self { trouble: Trouble::Refused, failure }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        fault.failure
    }
}
