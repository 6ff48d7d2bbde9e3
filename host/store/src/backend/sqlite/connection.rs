//! Statements on a SQLite database. Each has ended by the time it is sent.

use std::cell::RefCell;
use std::fs::File;
use std::sync::Arc;

use osier_graph::Json;
use rusqlite::params_from_iter;
use rusqlite::types::{Assign, ValueRef};
use tokio_util::sync::CancellationToken;

use super::locks::OwnerLock;
use super::{Database, classify};
use crate::backend::{Connection, Dialect, Lock, Owner, Role, Row, StoreError, Topic, Value};

/// How many of SQLite's instructions run between checks for cancellation.
const CANCEL_CHECK_INSTRUCTIONS: i32 = 10_000;

const DIALECT: Dialect = Dialect {
    begin_read: "BEGIN",
    begin_write: "BEGIN IMMEDIATE",
    list: "(SELECT value FROM json_each(?))",
    unindexed: "+",
    // Without a `LIMIT`, SQLite drops a subquery's `ORDER BY`, and builds a table in place of merging.
    intersect: |select, count, order| format!("{} ORDER BY {order} LIMIT -1", vec![select; count].join(" INTERSECT ")),
    columns: "SELECT tables.name, columns.name, columns.type FROM sqlite_schema tables, pragma_table_info(tables.name) columns
              WHERE tables.type = 'table' AND tables.name NOT LIKE 'sqlite%' ORDER BY tables.name, cid",
    size: "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
    as_given: "",
    after_copy: None,
    has_dispatches: false,
};

pub(super) struct SqliteConnection {
    database: Arc<Database>,
    /// Taken only by `drop`.
    inner: Option<rusqlite::Connection>,
    is_cancellable: bool,
    /// How many rows each statement since the last `settle` changed or found.
    row_counts: RefCell<Vec<u64>>,
    server_lock: RefCell<Option<File>>,
    _owner_lock: Option<OwnerLock>,
}

impl SqliteConnection {
    pub fn reader(
        database: Arc<Database>,
        mut inner: rusqlite::Connection,
        cancel: Option<&CancellationToken>,
    ) -> Result<Self, StoreError> {
        if let Some(cancel) = cancel.cloned() {
            let handler = Some(move || cancel.is_cancelled());
            inner
                .progress_handler(CANCEL_CHECK_INSTRUCTIONS, handler)
                .map_err(|error| classify(&database.name, &error))?;
        }
        let mut connection = Self::writer(database, inner, None);
        connection.is_cancellable = cancel.is_some();
        Ok(connection)
    }

    pub fn writer(database: Arc<Database>, inner: rusqlite::Connection, owner_lock: Option<OwnerLock>) -> Self {
        Self {
            database,
            inner: Some(inner),
            is_cancellable: false,
            row_counts: RefCell::default(),
            server_lock: RefCell::default(),
            _owner_lock: owner_lock,
        }
    }

    fn inner(&self) -> &rusqlite::Connection {
        self.inner.as_ref().expect("it has not been dropped")
    }

    /// Returns the number of rows that were changed or found.
    fn run(
        &self,
        sql: &str,
        values: &[Value<'_>],
        mut visit: impl FnMut(&dyn Row) -> Result<(), StoreError>,
    ) -> Result<u64, StoreError> {
        let failed = |error| classify(self.name(), &error);
        let mut statement = self.inner().prepare_cached(sql).map_err(failed)?;
        let is_query = statement.column_count() > 0;
        let mut rows = statement.query(params_from_iter(values)).map_err(failed)?;
        let mut found = 0;
        while let Some(row) = rows.next().map_err(failed)? {
            visit(row)?;
            found += 1;
        }
        Ok(if is_query { found } else { self.inner().changes() })
    }
}

impl Connection for SqliteConnection {
    fn name(&self) -> &str {
        &self.database.name
    }

    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn send(&self, sql: &str, values: &[Value<'_>]) -> Result<(), StoreError> {
        let rows = self.run(sql, values, |_| Ok(()))?;
        self.row_counts.borrow_mut().push(rows);
        Ok(())
    }

    fn settle(&self) -> Result<Vec<u64>, StoreError> {
        Ok(self.row_counts.take())
    }

    fn scan(
        &self,
        sql: &str,
        values: &[Value<'_>],
        visit: &mut dyn FnMut(&dyn Row) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        self.run(sql, values, visit)?;
        Ok(())
    }

    fn roll_back(&self) -> Result<(), StoreError> {
        self.row_counts.take();
        if !self.inner().is_autocommit() {
            self.run("ROLLBACK", &[], |_| Ok(()))?;
        }
        Ok(())
    }

    /// A write transaction already has the whole database to itself.
    fn lock(&self, _: &[Lock<'_>]) -> Result<(), StoreError> {
        Ok(())
    }

    fn signal(&self, _: &[Topic]) {}

    fn is_alive(&self, owner: Owner) -> Result<bool, StoreError> {
        Ok(self.database.lock_files().is_some_and(|files| files.is_alive(owner)))
    }

    /// Every role is exclusive here, since a cluster cannot share a SQLite store.
    fn set_role(&self, role: Option<Role>) -> Result<bool, StoreError> {
        self.server_lock.take();
        let (Some(_), Some(files)) = (role, self.database.lock_files()) else { return Ok(true) };
        let Some(lock) = files.lock_server()? else { return Ok(false) };
        self.server_lock.replace(Some(lock));
        Ok(true)
    }

    fn is_lost(&self) -> bool {
        false
    }
}

impl Drop for SqliteConnection {
    fn drop(&mut self) {
        let Some(mut inner) = self.inner.take() else { return };
        if self.is_cancellable
            && let Err(error) = inner.progress_handler(0, None::<fn() -> bool>)
        {
            tracing::debug!("closing a connection that cannot be reset: {error}");
            return;
        }
        self.database.return_connection(inner);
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
        match self.get_ref(column) {
            Ok(ValueRef::Integer(number)) => Some(number),
            _ => None,
        }
    }

    fn maybe_bytes(&self, column: usize) -> Option<&[u8]> {
        match self.get_ref(column) {
            Ok(ValueRef::Text(bytes) | ValueRef::Blob(bytes)) => Some(bytes),
            _ => None,
        }
    }

    fn size(&self) -> usize {
        let columns = 0..self.as_ref().column_count();
        columns.map(|column| self.maybe_bytes(column).map_or(size_of::<i64>(), <[u8]>::len)).sum()
    }
}
