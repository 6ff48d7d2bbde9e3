//! The store as a SQLite file. No SQL is written outside this module.

mod code;
mod log;
mod reader;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub(crate) use code::edit_swaps;
pub(crate) use log::Log;
use osier_graph::{Failure, FailureKind};
pub use reader::Reader;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

/// "OSIR", which tells a store from any other SQLite file.
const APPLICATION_ID: i64 = 0x4F53_4952;
const FORMAT: i64 = 1;
/// How long to wait for another process's transaction, which may be the repacking of a large file.
const PATIENCE: Duration = Duration::from_secs(120);

struct Database {
    connection: Connection,
    path: PathBuf,
}

impl Database {
    /// Nothing is written to a file until it is known to be empty or a store of this format.
    fn open(path: &Path) -> Result<Self, Failure> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        // Made absolute so that SQLite takes no name for one of its special ones.
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let connection = Connection::open_with_flags(absolute, flags).map_err(|error| failure(path, &error))?;
        let mut database = Self { connection, path: path.to_owned() };
        let refuse =
            |why: String| Err(FailureKind::Store.because(format!("{} {why}; it was left as it is", path.display())));
        match database.prepare().map_err(|error| failure(path, &error))? {
            (APPLICATION_ID, FORMAT) => Ok(database),
            (APPLICATION_ID, format) => refuse(format!(
                "is a store of format {format}, which needs a newer Osier than this one (format {FORMAT})"
            )),
            _ => refuse("is not an Osier store, but some other SQLite database".to_owned()),
        }
    }

    /// Gives an empty file its tables, and returns the file's application id and format.
    fn prepare(&mut self) -> rusqlite::Result<(i64, i64)> {
        let identify = |connection: &Connection| {
            let query =
                "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
            connection.query_row(query, [], |row| <(i64, i64, i64)>::try_from(row))
        };
        self.connection.busy_timeout(PATIENCE)?;
        self.connection.set_prepared_statement_cache_capacity(64);
        let mut identity = identify(&self.connection)?;
        if identity == (0, 0, 0) {
            self.switch_to_wal()?;
            let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            if identify(&transaction)? == (0, 0, 0) {
                transaction.execute_batch(include_str!("schema.sql"))?;
                transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
                transaction.pragma_update(None, "user_version", FORMAT)?;
            }
            identity = identify(&transaction)?;
            transaction.commit()?;
        }
        self.connection
            .execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = FAST; PRAGMA journal_size_limit = 8388608")?;
        Ok((identity.0, identity.1))
    }

    /// SQLite does not wait here for another process that is making the same store, so this does.
    fn switch_to_wal(&self) -> rusqlite::Result<()> {
        let began = Instant::now();
        loop {
            match self.connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL") {
                Err(error)
                    if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && began.elapsed() < PATIENCE =>
                {
                    std::thread::sleep(Duration::from_millis(2));
                }
                outcome => return outcome,
            }
        }
    }
}

fn failure(path: &Path, error: &rusqlite::Error) -> Failure {
    let path = path.display();
    FailureKind::Store.because(match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => format!("{path} is not an Osier store; it was left as it is"),
        Some(ErrorCode::DatabaseCorrupt) => format!("the store {path} is damaged ({error}); it was left as it is"),
        Some(ErrorCode::DiskFull) => {
            format!("the disk that holds the store {path} is full; free some space and resume")
        }
        _ => format!("the store {path} failed: {error}"),
    })
}

fn sweep(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute("DELETE FROM memory WHERE expires <= ?", [crate::now_ms()])?;
    connection.execute("DELETE FROM files WHERE digest NOT IN (SELECT digest FROM uses)", []).map(drop)
}

pub(crate) fn shrink(path: &Path, thorough: bool) -> Result<(), Failure> {
    let connection = Database::open(path)?.connection;
    let run = |sql: &str| connection.prepare(sql)?.query_map([], |_| Ok(()))?.collect::<rusqlite::Result<()>>();
    if thorough { sweep(&connection).and_then(|()| run("VACUUM")) } else { run("PRAGMA incremental_vacuum") }
        .and_then(|()| run("PRAGMA wal_checkpoint(TRUNCATE)"))
        .map_err(|error| failure(path, &error))
}
