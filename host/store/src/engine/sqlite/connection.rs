//! Statements on a SQLite file, each of which ends before the next is sent.

use std::cell::RefCell;
use std::fs::{File, TryLockError};
use std::sync::Arc;

use osier_graph::Json;
use rusqlite::params_from_iter;
use rusqlite::types::{Assign, ValueRef};

use super::presence::{self, Presence};
use super::{Shared, fault};
use crate::engine::{Connection, Damaged, Dialect, Done, Fault, Lock, Owner, Role, Row, Topic, Trouble, Value};

const DIALECT: Dialect = Dialect {
    begin_read: "BEGIN",
    begin_write: "BEGIN IMMEDIATE",
    list: "(SELECT value FROM json_each(?))",
    unindexed: "+",
    has_dispatches: false,
};

pub(super) struct SqliteConnection {
    store: Arc<Shared>,
    /// Taken only by `drop`.
    inner: Option<rusqlite::Connection>,
    counts: RefCell<Vec<u64>>,
    role: RefCell<Option<File>>,
    _presence: Option<Presence>,
}

impl SqliteConnection {
    pub fn new(store: Arc<Shared>, inner: rusqlite::Connection, presence: Option<Presence>) -> Self {
        Self { store, inner: Some(inner), counts: RefCell::default(), role: RefCell::default(), _presence: presence }
    }

    fn inner(&self) -> &rusqlite::Connection {
        self.inner.as_ref().expect("it has not been dropped")
    }

    /// Returns the number of rows that were changed or found.
    fn run(
        &self,
        sql: &str,
        values: &[Value<'_>],
        mut visit: impl FnMut(&dyn Row) -> Result<(), Damaged>,
    ) -> Result<u64, Fault> {
        let failed = |error| fault(self.name(), &error);
        let mut statement = self.inner().prepare_cached(sql).map_err(failed)?;
        let (is_query, mut found) = (statement.column_count() > 0, 0);
        let mut rows = statement.query(params_from_iter(values)).map_err(failed)?;
        while let Some(row) = rows.next().map_err(failed)? {
            visit(row).map_err(|Damaged(what)| Fault::damaged(self.name(), what))?;
            found += 1;
        }
        Ok(if is_query { found } else { self.inner().changes() })
    }
}

impl Connection for SqliteConnection {
    fn name(&self) -> &str {
        &self.store.name
    }

    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn send(&self, sql: &str, values: &[Value<'_>]) -> Done {
        self.run(sql, values, |_| Ok(())).map(|count| self.counts.borrow_mut().push(count))
    }

    fn settle(&self) -> Result<Vec<u64>, Fault> {
        Ok(self.counts.take())
    }

    fn scan(&self, sql: &str, values: &[Value<'_>], visit: &mut dyn FnMut(&dyn Row) -> Result<(), Damaged>) -> Done {
        self.run(sql, values, visit).map(drop)
    }

    fn roll_back(&self) -> Done {
        self.counts.take();
        if self.inner().is_autocommit() { Ok(()) } else { self.scan("ROLLBACK", &[], &mut |_| Ok(())) }
    }

    /// A transaction that writes has the whole file to itself.
    fn lock(&self, _: &[Lock<'_>]) -> Done {
        Ok(())
    }

    fn signal(&self, _: &[Topic]) {}

    fn is_alive(&self, owner: Owner) -> Result<bool, Fault> {
        Ok(presence::is_alive(&self.store.locks, owner))
    }

    fn set_role(&self, role: Option<Role>) -> Result<bool, Fault> {
        self.role.take();
        if role.is_none() {
            return Ok(true);
        }
        let path = self.store.path.with_added_extension("server");
        let unusable = |error| Fault::new(Trouble::Refused, format!("{} cannot be locked: {error}", path.display()));
        let file = File::create(&path).map_err(unusable)?;
        match file.try_lock() {
            Ok(()) => *self.role.borrow_mut() = Some(file),
            Err(TryLockError::WouldBlock) => return Ok(false),
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
        }
        Ok(true)
    }

    fn is_lost(&self) -> bool {
        false
    }
}

impl Drop for SqliteConnection {
    fn drop(&mut self) {
        self.store.idle.lock().extend(self.inner.take().filter(rusqlite::Connection::is_autocommit));
    }
}

impl rusqlite::ToSql for Value<'_> {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Integer(number) => number.to_sql(place),
            Self::Text(text) => text.to_sql(place),
            Self::Bytes(bytes) => bytes.to_sql(place),
            Self::List(texts) => Json::of(texts).text().to_sql(place),
        }
    }
}

impl Row for rusqlite::Row<'_> {
    fn maybe_integer(&self, column: usize) -> Option<i64> {
        self.get_ref(column).ok()?.as_i64().ok()
    }

    fn maybe_bytes(&self, column: usize) -> Option<&[u8]> {
        match self.get_ref(column).ok()? {
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(bytes),
            _ => None,
        }
    }
}
