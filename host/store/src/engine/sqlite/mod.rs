//! The store as a SQLite file.

mod connection;
mod presence;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use connection::SqliteConnection;
use parking_lot::Mutex;
use presence::Presence;
use rusqlite::{ErrorCode, OpenFlags, TransactionBehavior, ffi};

use super::{Connection, Done, Engine, Fault, Owner, Signals, Trouble, left_alone, too_new};

/// "OSIR", which tells a store from any other SQLite file.
const APPLICATION_ID: i64 = 0x4F53_4952;
/// A store's format is the number of these that it has had.
const MIGRATIONS: [&str; 2] = [include_str!("1.sql"), include_str!("2.sql")];
/// How long to wait for another process's transaction, which may be the repacking of a large file.
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) struct Sqlite(Arc<Shared>);

struct Shared {
    path: PathBuf,
    name: String,
    /// The folder of every writer's [`Presence`].
    locks: PathBuf,
    idle: Mutex<Vec<rusqlite::Connection>>,
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self, Fault> {
        let name = path.display().to_string();
        let unusable = |error| Fault::new(Trouble::Refused, format!("the store {name} cannot be opened: {error}"));
        std::fs::create_dir_all(path.parent().unwrap_or(path)).map_err(unusable)?;
        // Made absolute so that SQLite takes no name for one of its special ones.
        let first = connect(&std::path::absolute(path).map_err(unusable)?, &name)?;
        // Every process must find the same lock files, by whatever path it came.
        let path = path.canonicalize().map_err(unusable)?;
        let mut locks = path.clone();
        locks.as_mut_os_string().push("-locks");
        Ok(Self(Arc::new(Shared { path, name, locks, idle: Mutex::new(vec![first]) })))
    }

    fn connection(&self) -> Result<rusqlite::Connection, Fault> {
        let idle = self.0.idle.lock().pop();
        idle.map_or_else(|| connect(&self.0.path, &self.0.name), Ok)
    }
}

impl Engine for Sqlite {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn reader(&self) -> Result<Box<dyn Connection>, Fault> {
        Ok(Box::new(SqliteConnection::new(self.0.clone(), self.connection()?, None)))
    }

    fn writer(&self, owner: Owner) -> Result<Box<dyn Connection>, Fault> {
        let locks = &self.0.locks;
        let presence = Presence::announce(locks, owner).map_err(|error| {
            Fault::new(Trouble::Unreachable, format!("{} cannot be written: {error}", locks.display()))
        })?;
        Ok(Box::new(SqliteConnection::new(self.0.clone(), self.connection()?, Some(presence))))
    }

    /// The file is written anew if little of it is left, and otherwise only its free pages are moved out.
    fn shrink(&self, _: bool) -> Done {
        let connection = self.reader()?;
        let sql = "SELECT 1 FROM pragma_freelist_count, pragma_page_count WHERE freelist_count * 2 > page_count";
        connection.send(if connection.any(sql, &[])? { "VACUUM" } else { "PRAGMA incremental_vacuum" }, &[])?;
        connection.send("PRAGMA wal_checkpoint(TRUNCATE)", &[])
    }

    fn signals(&self) -> Option<Signals> {
        None
    }
}

/// Nothing is written to a file until it is known to be empty, or a store of no later format.
fn connect(path: &Path, name: &str) -> Result<rusqlite::Connection, Fault> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = rusqlite::Connection::open_with_flags(path, flags).map_err(|error| fault(name, &error))?;
    match migrate(&mut connection).map_err(|error| fault(name, &error))? {
        Some(format) if format == MIGRATIONS.len() as i64 => Ok(connection),
        Some(format) => Err(too_new(name, format, MIGRATIONS.len())),
        None => Err(left_alone(name, "is not an Osier store, but some other SQLite database")),
    }
}

/// Brings the file up to date, and returns its format if it is a store.
fn migrate(connection: &mut rusqlite::Connection) -> rusqlite::Result<Option<i64>> {
    let due = |format: Option<i64>| MIGRATIONS.get(usize::try_from(format?).ok()?..).filter(|due| !due.is_empty());
    connection.busy_timeout(PATIENCE)?;
    connection.set_prepared_statement_cache_capacity(96);
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = FAST; PRAGMA journal_size_limit = 8388608",
    )?;
    let format = format_of(connection)?;
    if due(format).is_none() {
        return Ok(format);
    }
    switch_to_wal(connection)?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if let Some(migrations) = due(format_of(&transaction)?) {
        migrations.iter().try_for_each(|migration| transaction.execute_batch(migration))?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
    }
    transaction.commit()?;
    format_of(connection)
}

/// An empty file is of format 0.
fn format_of(connection: &rusqlite::Connection) -> rusqlite::Result<Option<i64>> {
    let query = "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
    Ok(match connection.query_row(query, [], |row| <(i64, i64, i64)>::try_from(row))? {
        (0, 0, 0) => Some(0),
        (APPLICATION_ID, format, _) => Some(format),
        _ => None,
    })
}

/// SQLite does not wait here for another process that is making the same store, so this does.
fn switch_to_wal(connection: &rusqlite::Connection) -> rusqlite::Result<()> {
    let began = Instant::now();
    loop {
        match connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL") {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && began.elapsed() < PATIENCE => {
                std::thread::sleep(Duration::from_millis(2));
            }
            outcome => return outcome,
        }
    }
}

fn fault(store: &str, error: &rusqlite::Error) -> Fault {
    let is_clash = error.sqlite_error().is_some_and(|it| it.extended_code.get() == ffi::SQLITE_CONSTRAINT_PRIMARYKEY);
    let message = match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => return left_alone(store, "is not an Osier store"),
        Some(ErrorCode::DatabaseCorrupt) => {
            return left_alone(&format!("the store {store}"), format!("is damaged ({error})"));
        }
        Some(ErrorCode::DiskFull) => {
            format!("the disk that holds the store {store} is full; free some space and resume")
        }
        _ => format!("the store {store} failed: {error}"),
    };
    Fault::new(if is_clash { Trouble::Clash } else { Trouble::Refused }, message)
}
