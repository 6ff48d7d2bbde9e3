//! Making a SQLite store's tables, and bringing them up to date.

use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use super::{BUSY_TIMEOUT, classify};
use crate::backend::{StoreError, due_migrations};

/// "OSIR", which tells a store from any other SQLite file.
const APPLICATION_ID: i64 = 0x4F53_4952;
/// A store's format is the number of these that it has had.
const MIGRATIONS: &[&str] = &[include_str!("1.sql"), include_str!("2.sql")];

/// Nothing is written unless the database is empty, or a store of an earlier format that no server is using.
pub(super) fn migrate(
    connection: &mut Connection,
    store: &str,
    is_served: impl Fn() -> bool,
) -> Result<(), StoreError> {
    let failed = |error| classify(store, &error);
    let mut format = format_of(connection).map_err(failed)?;
    if !due_migrations(MIGRATIONS, format).is_empty() {
        format = upgrade(connection, store, is_served).map_err(failed)?;
    }
    match format {
        Some(format) if format == MIGRATIONS.len() as i64 => Ok(()),
        Some(1..) if !due_migrations(MIGRATIONS, format).is_empty() => Err(StoreError::served_by_older(store)),
        Some(format) => Err(StoreError::too_new(store, format, MIGRATIONS.len())),
        None => Err(StoreError::left_alone(store, "is not an Osier store, but some other SQLite database")),
    }
}

pub(super) fn switch_to_wal(connection: &Connection, store: &str) -> rusqlite::Result<()> {
    let mode: String = retry_while_busy(|| connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0)))?;
    if mode != "wal" {
        tracing::warn!(
            "the store {store} cannot use a write-ahead log, so its readers and writers wait for each other"
        );
    }
    Ok(())
}

/// Returns the format that the store then has.
fn upgrade(connection: &mut Connection, store: &str, is_served: impl Fn() -> bool) -> rusqlite::Result<Option<i64>> {
    // This takes effect only if it comes before the first write.
    retry_while_busy(|| connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL"))?;
    switch_to_wal(connection, store)?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have migrated it while this one waited for the lock.
    let format = format_of(&transaction)?;
    if format != Some(0) && is_served() {
        return Ok(format);
    }
    let due = due_migrations(MIGRATIONS, format);
    for migration in due {
        transaction.execute_batch(migration)?;
    }
    if !due.is_empty() {
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
    }
    transaction.commit()?;
    format_of(connection)
}

/// An empty database is of format 0, and another program's has none.
pub(super) fn format_of(connection: &Connection) -> rusqlite::Result<Option<i64>> {
    let query = "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
    Ok(match connection.query_row(query, [], |row| <(i64, i64, i64)>::try_from(row))? {
        (0, 0, 0) => Some(0),
        (APPLICATION_ID, format, _) => Some(format),
        _ => None,
    })
}

/// For the statements that ignore the busy timeout when another process is making the same store.
fn retry_while_busy<T>(statement: impl Fn() -> rusqlite::Result<T>) -> rusqlite::Result<T> {
    let began = Instant::now();
    loop {
        let outcome = statement();
        let is_busy = outcome.as_ref().is_err_and(|error| error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy));
        if !is_busy || began.elapsed() > BUSY_TIMEOUT {
            return outcome;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}
