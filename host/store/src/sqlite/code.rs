//! The statements for stored plugins. Each file is kept once, for as long as a thread or a swap uses it.

use std::path::Path;

use osier_graph::{Code, Digest, Failure};
use rusqlite::{Connection, params};

use super::log::encode;
use super::reader::decode;
use super::{Database, Reader, failure};
use crate::Swaps;

/// Stands for the swaps where `uses` names a thread.
const SWAPS: i64 = 0;

pub(super) fn keep(connection: &Connection, user: i64, code: &Code) -> rusqlite::Result<()> {
    for blob in [&code.component].into_iter().chain(&code.script) {
        if !connection.prepare_cached("SELECT 1 FROM files WHERE digest = ?")?.exists([blob.digest.0])? {
            let bytes =
                std::fs::read(&blob.path).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
            connection.execute("INSERT INTO files VALUES (?, ?)", params![blob.digest.0, bytes])?;
        }
        connection.prepare_cached("INSERT OR IGNORE INTO uses VALUES (?, ?)")?.execute(params![user, blob.digest.0])?;
    }
    Ok(())
}

impl Reader {
    pub fn file(&self, digest: Digest) -> Result<Vec<u8>, Failure> {
        let bytes = self
            .rows("SELECT bytes FROM files WHERE digest = ?", [digest.0], |row| Ok(row.get::<_, Vec<u8>>(0)?))?
            .pop();
        bytes
            .filter(|bytes| Digest::of(bytes) == digest)
            .ok_or_else(|| self.damaged(&format!("the plugin {digest} is not whole")))
    }

    pub fn swaps(&self, graph: &str) -> Result<Swaps, Failure> {
        let name = || format!("the list of swaps of the graph `{graph}`");
        Ok(self
            .rows("SELECT body, crc FROM swaps WHERE graph = ?", [graph], |row| decode(row, name))?
            .pop()
            .unwrap_or_default())
    }
}

/// Changes a graph's swaps in a transaction of its own, storing `upload` with them.
pub(crate) fn edit_swaps(
    path: &Path,
    graph: &str,
    upload: Option<&Code>,
    edit: impl FnOnce(&mut Swaps) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let reader = Reader(Database::open(path)?);
    let connection = &reader.0.connection;
    connection.execute_batch("BEGIN IMMEDIATE").map_err(|error| failure(path, &error))?;
    let mut swaps = reader.swaps(graph)?;
    edit(&mut swaps)?;
    let write = || {
        upload.map_or(Ok(()), |code| keep(connection, SWAPS, code))?;
        let (body, crc) = encode(&swaps)?;
        connection.execute("INSERT OR REPLACE INTO swaps VALUES (?, ?, ?)", params![graph, body, crc])?;
        connection.execute_batch("COMMIT")
    };
    write().map_err(|error| failure(path, &error))
}
