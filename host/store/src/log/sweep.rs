//! The statements that delete threads, and whatever has expired or is no longer used.
//!
//! Each deletes a bounded piece, so that no commit holds up other runs for long or needs much room on a full disk.
//! A thread's own row goes at once. Its key then stays in `dropped_threads` until the rest of its rows have gone.

use super::Commit;
use crate::backend::{StoreError, values};

const PIECE_ROWS: u32 = 500;
/// The tables in which one thread may have very many rows, each with the columns that tell those apart.
const LONG_TABLES: [(&str, &str); 4] =
    [("checkpoints", "id"), ("snapshots", "id"), ("notes", "leg, turn, seq"), ("cache", "call, shape, input")];
/// The tables whose rows expire, each with its key.
const EXPIRING_TABLES: [(&str, &str); 3] =
    [("memory", "namespace, key"), ("memory_vectors", "namespace, key"), ("cache", "call, shape, input")];
const UNUSED_FILES: &str = "FROM files WHERE NOT EXISTS (SELECT 1 FROM uses WHERE digest = files.digest)";

/// A query that finds a row if a sweep has anything to delete at the time `?1`.
pub(crate) fn garbage_query() -> String {
    let expired = EXPIRING_TABLES.map(|(table, _)| format!("EXISTS (SELECT 1 FROM {table} WHERE expires <= ?1)"));
    let expired = expired.join(" OR ");
    format!("SELECT 1 WHERE {expired} OR EXISTS (SELECT 1 FROM dropped_threads) OR EXISTS (SELECT 1 {UNUSED_FILES})")
}

impl Commit<'_> {
    /// Deletes a thread, and the first piece of its log.
    pub(super) fn drop_thread(&self, thread: i64) -> Result<(), StoreError> {
        self.delete_streams(thread)?;
        self.delete_thread_row(thread)?;
        self.send("INSERT INTO dropped_threads VALUES (?) ON CONFLICT DO NOTHING", values![thread])?;
        self.delete_piece_of_log(thread)
    }

    /// As [`Commit::drop_thread`], unless the thread has changed since `updated`, or has a cron or a run that has not ended.
    pub(super) fn expire_thread(&self, thread: i64, updated: i64) -> Result<(), StoreError> {
        let sql = "SELECT 1 FROM threads WHERE key = ? AND updated = ?
                   AND NOT EXISTS (SELECT 1 FROM runs WHERE thread = name AND ending IS NULL)
                   AND NOT EXISTS (SELECT 1 FROM crons WHERE thread = name)";
        if self.connection.any(sql, values![thread, updated])? { self.drop_thread(thread) } else { Ok(()) }
    }

    /// Deletes one piece of each kind of garbage.
    pub(super) fn sweep(&self) -> Result<(), StoreError> {
        let dropped = self.connection.row("SELECT thread FROM dropped_threads LIMIT 1", &[], |row| row.integer(0))?;
        if let Some(thread) = dropped {
            self.delete_piece_of_log(thread)?;
        }
        for (table, key) in EXPIRING_TABLES {
            let piece = format!("SELECT {key} FROM {table} WHERE expires <= ?1 LIMIT {PIECE_ROWS}");
            self.send(&format!("DELETE FROM {table} WHERE ({key}) IN ({piece}) AND expires <= ?1"), values![self.now])?;
        }
        self.send(&format!("DELETE {UNUSED_FILES}"), &[])
    }

    fn delete_piece_of_log(&self, thread: i64) -> Result<(), StoreError> {
        let mut is_left = false;
        for (table, key) in LONG_TABLES {
            let piece = format!("SELECT {key} FROM {table} WHERE thread = ?1 LIMIT {PIECE_ROWS}");
            self.send(&format!("DELETE FROM {table} WHERE thread = ?1 AND ({key}) IN ({piece})"), values![thread])?;
            is_left |=
                self.connection.any(&format!("SELECT 1 FROM {table} WHERE thread = ? LIMIT 1"), values![thread])?;
        }
        if !is_left {
            self.delete_log(thread)?;
            self.send("DELETE FROM dropped_threads WHERE thread = ?", values![thread])?;
        }
        Ok(())
    }
}
