//! The store as a SQLite database, in a file or in memory.
//!
//! Either way it is in WAL mode, so each reader has a snapshot, and readers and the writer never wait for each other.

mod connection;
mod locks;
mod memory_vfs;
mod reserve;
mod schema;
mod snapshot;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use connection::SqliteConnection;
use locks::LockFiles;
use parking_lot::Mutex;
use reserve::Reserve;
use rusqlite::{ErrorCode, OpenFlags, ffi};
pub(crate) use snapshot::write_snapshot;
use tokio_util::sync::CancellationToken;

use super::{Backend, Connection, Owner, Signals, StoreError, StoreErrorKind, random};

/// How long to wait for another process's write transaction, which may be the `VACUUM` of a large file.
const BUSY_TIMEOUT: Duration = Duration::from_secs(120);
/// Each connection has a page cache, so those that a burst of reads opened are not all kept.
const MAX_IDLE_CONNECTIONS: usize = 16;
/// How often, and how far apart, `shrink` tries to empty the write-ahead log while readers are using it.
const CHECKPOINT_TRIES: usize = 20;
const CHECKPOINT_PAUSE: Duration = Duration::from_millis(10);

const SETTINGS: &str = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = FAST;
    PRAGMA journal_size_limit = 8388608";

pub(super) struct Sqlite(Arc<Database>);

/// What the connections to one database share.
struct Database {
    path: PathBuf,
    /// How messages name it.
    name: String,
    storage: Storage,
    idle: Mutex<Vec<rusqlite::Connection>>,
    is_reserve_released: AtomicBool,
}

enum Storage {
    File(LockFiles),
    /// No other process can reach it, so it needs no lock files.
    Memory {
        /// A database in memory lasts for as long as a connection has it open.
        _keep_open: Mutex<rusqlite::Connection>,
    },
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let name = path.display().to_string();
        let unusable =
            |error| StoreError::new(StoreErrorKind::Rejected, format!("the store {name} cannot be opened: {error}"));
        std::fs::create_dir_all(path.parent().unwrap_or(path)).map_err(unusable)?;
        // SQLite gives a special meaning to some relative names, such as those that begin with `file:`.
        let absolute = std::path::absolute(path).map_err(unusable)?;
        let first = match connect(&absolute, &name, false) {
            Err(_) if Reserve::beside(&absolute).release_if_needed() => connect(&absolute, &name, false),
            connected => connected,
        }?;
        let path = path.canonicalize().map_err(unusable)?;
        let storage = Storage::File(LockFiles::beside(&path));
        Ok(Self(Arc::new(Database {
            path,
            name,
            storage,
            idle: Mutex::new(vec![first]),
            is_reserve_released: false.into(),
        })))
    }

    pub fn in_memory() -> Result<Self, StoreError> {
        let name = ":memory:".to_owned();
        let path = PathBuf::from(format!("{:016x}{:016x}", random(), random()));
        let storage = Storage::Memory { _keep_open: Mutex::new(connect(&path, &name, true)?) };
        Ok(Self(Arc::new(Database { path, name, storage, idle: Mutex::default(), is_reserve_released: false.into() })))
    }
}

impl Backend for Sqlite {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn reader(&self, cancel: Option<&CancellationToken>) -> Result<Box<dyn Connection>, StoreError> {
        Ok(Box::new(SqliteConnection::reader(self.0.clone(), self.0.take_connection()?, cancel)?))
    }

    fn writer(&self, owner: Owner) -> Result<Box<dyn Connection>, StoreError> {
        let owner_lock = self.0.lock_files().map(|files| files.lock_owner(owner)).transpose()?;
        let connection = self.0.take_connection()?;
        // A copy that `VACUUM INTO` made is a whole store, but has lost this setting.
        schema::switch_to_wal(&connection, &self.0.name).map_err(|error| classify(&self.0.name, &error))?;
        if !self.0.is_reserve_released.load(Ordering::Relaxed) {
            self.0.reserve().inspect(Reserve::fill);
        }
        Ok(Box::new(SqliteConnection::writer(self.0.clone(), connection, owner_lock)))
    }

    /// The database is written anew if most of it is free, and otherwise only its free pages are given back.
    fn shrink(&self, _: bool) -> Result<(), StoreError> {
        let connection = self.reader(None)?;
        let sql = "SELECT 1 FROM pragma_freelist_count, pragma_page_count WHERE freelist_count * 2 > page_count";
        let is_mostly_free = connection.any(sql, &[])?;
        if is_mostly_free && !self.0.is_reserve_released.load(Ordering::Relaxed) {
            connection.execute("VACUUM", &[])?;
        }
        // In pieces, since each page that is moved passes through the write-ahead log.
        let sql =
            "SELECT 1 FROM pragma_freelist_count, pragma_auto_vacuum WHERE freelist_count > 0 AND auto_vacuum = 2";
        while connection.any(sql, &[])? {
            connection.execute("PRAGMA incremental_vacuum(1000)", &[])?;
        }
        drop(connection);
        truncate_log(self.0.take_connection()?).map_err(|error| classify(&self.0.name, &error))
    }

    fn release_reserve(&self) -> bool {
        let is_released = self.0.reserve().is_some_and(|reserve| reserve.release_if_needed());
        self.0.is_reserve_released.fetch_or(is_released, Ordering::Relaxed);
        is_released
    }

    fn restore_reserve(&self) {
        if self.0.is_reserve_released.swap(false, Ordering::Relaxed) {
            self.0.reserve().inspect(Reserve::fill);
        }
    }

    fn is_disk_full(&self) -> bool {
        self.0.reserve().is_some_and(|reserve| reserve.is_disk_full())
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn signals(&self) -> Option<Signals> {
        None
    }
}

impl Database {
    fn lock_files(&self) -> Option<&LockFiles> {
        match &self.storage {
            Storage::File(files) => Some(files),
            Storage::Memory { .. } => None,
        }
    }

    fn reserve(&self) -> Option<Reserve> {
        self.lock_files().map(|_| Reserve::beside(&self.path))
    }

    fn take_connection(&self) -> Result<rusqlite::Connection, StoreError> {
        let idle = self.idle.lock().pop();
        match idle {
            Some(connection) => Ok(connection),
            None => connect(&self.path, &self.name, matches!(self.storage, Storage::Memory { .. })),
        }
    }

    fn return_connection(&self, connection: rusqlite::Connection) {
        let mut idle = self.idle.lock();
        if connection.is_autocommit() && idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(connection);
        }
    }
}

/// Opens a connection, and makes or migrates the store.
fn connect(path: &Path, name: &str, is_in_memory: bool) -> Result<rusqlite::Connection, StoreError> {
    let open = || {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = if is_in_memory {
            rusqlite::Connection::open_with_flags_and_vfs(path, flags, memory_vfs::name())?
        } else {
            rusqlite::Connection::open_with_flags(path, flags)?
        };
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(96);
        connection.execute_batch(SETTINGS)?;
        Ok(connection)
    };
    let mut connection = open().map_err(|error| classify(name, &error))?;
    let is_served = || !is_in_memory && path.canonicalize().is_ok_and(|path| LockFiles::beside(&path).is_served());
    schema::migrate(&mut connection, name, is_served)?;
    Ok(connection)
}

/// Moves the write-ahead log into the database, and empties it.
///
/// SQLite would hold the write lock while it waited for readers, so it is told not to wait. If a reader stays, as a
/// backup does, a later checkpoint gives the space back.
fn truncate_log(connection: rusqlite::Connection) -> rusqlite::Result<()> {
    connection.busy_timeout(Duration::ZERO)?;
    // This does the copying, and takes no write lock.
    connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?;
    for _ in 0..CHECKPOINT_TRIES {
        let is_busy: bool = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
        if !is_busy {
            return Ok(());
        }
        std::thread::sleep(CHECKPOINT_PAUSE);
    }
    tracing::debug!("the store's write-ahead log is in use, and was not emptied");
    Ok(())
}

fn classify(store: &str, error: &rusqlite::Error) -> StoreError {
    let message = match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => return StoreError::left_alone(store, "is not an Osier store"),
        Some(ErrorCode::DatabaseCorrupt) => {
            return StoreError::left_alone(&format!("the store {store}"), format!("is damaged ({error})"));
        }
        Some(ErrorCode::DiskFull) => {
            format!(
                "the disk that holds the store {store} is full; free some space, as with `osier delete`, and resume"
            )
        }
        _ => format!("the store {store} failed: {error}"),
    };
    let code = error.sqlite_error().map(|error| error.extended_code.get());
    let is_duplicate_key = code == Some(ffi::SQLITE_CONSTRAINT_PRIMARYKEY);
    StoreError::new(if is_duplicate_key { StoreErrorKind::Conflict } else { StoreErrorKind::Rejected }, message)
}
