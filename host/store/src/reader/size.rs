//! How much a store holds.

use osier_graph::Failure;

use super::Reader;
use crate::ThreadKey;
use crate::backend::values;

/// What a thread's log holds, without indexes.
#[derive(Clone, Copy, Debug)]
pub struct ThreadSize {
    pub checkpoints: RowsSize,
    pub snapshots: RowsSize,
    pub task_events: RowsSize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RowsSize {
    pub count: i64,
    pub bytes: i64,
}

impl Reader {
    pub(crate) fn has_threads(&self) -> Result<bool, Failure> {
        Ok(self.connection.any("SELECT 1 FROM threads LIMIT 1", &[])?)
    }

    pub fn thread_size(&self, thread: ThreadKey) -> Result<ThreadSize, Failure> {
        let size = |table: &str| {
            let bytes = "CAST(coalesce(sum(octet_length(body)), 0) AS BIGINT)";
            let sql = format!("SELECT count(*), {bytes} FROM {table} WHERE thread = ?");
            self.row(&sql, values![thread.0], |row| Ok(RowsSize { count: row.integer(0)?, bytes: row.integer(1)? }))
                .map(Option::unwrap_or_default)
        };
        Ok(ThreadSize { checkpoints: size("checkpoints")?, snapshots: size("snapshots")?, task_events: size("notes")? })
    }

    /// What the tables and indexes take on disk, without the write-ahead log.
    pub fn size_in_bytes(&self) -> Result<i64, Failure> {
        self.number(self.connection.dialect().size, &[])
    }
}
