//! Putting a thread back as it was before a run.
//!
//! A run changes three things. It adds rows, which are found by their checkpoint id or their `version`. It changes the
//! thread's own row, which its record keeps as a [`ThreadBefore`]. And if it starts on an open step, it may delete that
//! step's results and its subgraphs' checkpoints. Those are copied to `deleted_notes` and `deleted_checkpoints` as they
//! go, and stay there until the run is closed. A run that starts on a finished thread copies nothing.

use std::sync::atomic::Ordering;

use super::Commit;
use crate::backend::{StoreError, Value, encode, values};
use crate::lease::LeaseState;
use crate::{QueuedRun, ScopeId, ThreadBefore, ThreadKey, Timer, status_column};

impl Commit<'_> {
    /// Deletes the results that `filter` matches. It may use `?2` to `?4`, which are `values`.
    pub(super) fn delete_results(
        &self,
        lease: &LeaseState,
        filter: &str,
        values: &[Value<'_>],
    ) -> Result<(), StoreError> {
        let Some(thread) = &lease.thread else { return Ok(()) };
        let rows = format!("FROM notes WHERE thread = ?1 AND is_result = 1 AND {filter}");
        let mut values = [&[thread.key.0.into()], values].concat();
        let filter_len = values.len();
        if lease.saves_deleted_rows.load(Ordering::Relaxed) {
            values.push(thread.version.into());
            let version = values.len();
            let sql = format!(
                "INSERT INTO deleted_notes SELECT seq, thread, leg, turn, slot, is_result, body, crc, version, ?{version}
                 {rows} AND version < ?{version}"
            );
            self.send(&sql, &values)?;
        }
        self.send(&format!("DELETE {rows}"), &values[..filter_len])
    }

    /// Deletes the results and checkpoints of a subgraph task.
    pub(super) fn delete_scope(&self, lease: &LeaseState, scope: ScopeId) -> Result<(), StoreError> {
        let Some(thread) = &lease.thread else { return Ok(()) };
        self.delete_results(lease, "leg = ?2", values![scope.0])?;
        if lease.saves_deleted_rows.load(Ordering::Relaxed) {
            let sql = "INSERT INTO deleted_checkpoints SELECT thread, id, parent, leg, turn, body, crc, ?4
                       FROM checkpoints WHERE thread = ?1 AND leg = ?2 AND leg < 0 AND id <= ?3";
            self.send(sql, values![thread.key.0, scope.0, thread.last.0, thread.version])?;
        }
        self.send("DELETE FROM checkpoints WHERE thread = ? AND leg = ? AND leg < 0", values![thread.key.0, scope.0])
    }

    /// Drops the copies of deleted rows as a run is closed. One that never began leaves them to the run ahead of it.
    pub(super) fn discard_deleted_rows(&self, thread: &str, run: &str) -> Result<(), StoreError> {
        let key = "SELECT key FROM threads JOIN runs ON runs.thread = name
                   WHERE name = ? AND runs.id = ? AND runs.lease IS NOT NULL";
        for table in ["deleted_notes", "deleted_checkpoints"] {
            self.send(&format!("DELETE FROM {table} WHERE thread IN ({key})"), values![thread, run])?;
        }
        Ok(())
    }

    /// Forgets a run and undoes its writes. It stays if anything else has written its thread since, because that
    /// would be lost with it.
    pub(super) fn roll_back(&self, run: &QueuedRun) -> Result<(), StoreError> {
        self.send("DELETE FROM runs WHERE thread = ? AND id = ? AND lease IS NULL", values![&run.thread, &run.id])?;
        let sql =
            "SELECT key, before, first_version FROM runs JOIN threads ON name = thread AND threads.lease = runs.lease
                   WHERE graph = ? AND thread = ? AND id = ?";
        let found = self.connection.row(sql, values![&run.graph, &run.thread, &run.id], |row| {
            Ok((row.integer(0)?, row.json::<ThreadBefore>(1, "the record of a run")?, row.maybe_integer(2)))
        })?;
        let Some((key, Some(before), Some(first_version))) = found else { return Ok(()) };
        if before.head.0 == 0 {
            self.empty_thread(key, &before)?;
        } else {
            self.restore_checkpoints(key, &before, first_version)?;
            self.restore_task_events(key, first_version)?;
            self.send("DELETE FROM uses WHERE thread = ? AND version >= ?", values![key, first_version])?;
            self.restore_thread_row(key, &before)?;
            if let Some(deadline) = before.deadline {
                // Not in the past, since a cluster would take it for the timer that has fired already.
                let due = deadline.max(self.now);
                self.set_timer(&Timer::of_deadline(ThreadKey(key), &run.graph, &run.thread, run.user.as_deref(), due))?;
            }
            self.discard_deleted_rows(&run.thread, &run.id)?;
        }
        self.forget_run(&run.thread, &run.id)
    }

    fn restore_thread_row(&self, key: i64, before: &ThreadBefore) -> Result<(), StoreError> {
        // `last` stays, so that no checkpoint id is given out twice and no cache confuses two checkpoints.
        let status = status_column(before.end.as_ref());
        let (stop, crc) = before.end.as_ref().map(encode).transpose()?.unzip();
        let sql =
            "UPDATE threads SET head = ?, version = version + 1, owner = NULL, lease = NULL, status = ?, stop = ?,
                       crc = ?, updated = coalesce(?, updated)
                   WHERE key = ?";
        self.send(sql, values![before.head.0, status, stop, crc, before.updated, key])
    }

    /// Undoes a thread's first run. The next run gives the thread a new key, so nothing may stay under this one.
    fn empty_thread(&self, key: i64, before: &ThreadBefore) -> Result<(), StoreError> {
        self.delete_log(key)?;
        let sql = "UPDATE threads SET intended = graph, graph = '', head = 0, last = 0, version = version + 1,
                       owner = NULL, lease = NULL, status = 'done', stop = NULL, crc = NULL, updated = coalesce(?, updated)
                   WHERE key = ?";
        self.send(sql, values![before.updated, key])
    }

    fn restore_checkpoints(&self, key: i64, before: &ThreadBefore, first_version: i64) -> Result<(), StoreError> {
        self.send("DELETE FROM checkpoints WHERE thread = ? AND id > ?", values![key, before.last.0])?;
        self.send("DELETE FROM snapshots WHERE thread = ? AND id > ?", values![key, before.last.0])?;
        let sql = "INSERT INTO checkpoints SELECT thread, id, parent, leg, turn, body, crc FROM deleted_checkpoints
                   WHERE thread = ? AND id <= ? AND deleted_at >= ?";
        self.send(sql, values![key, before.last.0, first_version])
    }

    /// A deleted event cannot have its `seq` back, since SQLite may have reused it. To keep the order, all the events
    /// of its scope are taken out and inserted again with it.
    fn restore_task_events(&self, key: i64, first_version: i64) -> Result<(), StoreError> {
        let values = values![key, first_version];
        self.send("DELETE FROM notes WHERE thread = ? AND version >= ?", values)?;
        self.send("DELETE FROM deleted_notes WHERE thread = ?1 AND (version >= ?2 OR deleted_at < ?2)", values)?;
        let neighbours = "FROM notes WHERE thread = ?1 AND leg IN (SELECT leg FROM deleted_notes WHERE thread = ?1)";
        let columns = "thread, leg, turn, slot, is_result, body, crc, version";
        self.send(&format!("INSERT INTO deleted_notes SELECT seq, {columns}, ?2 {neighbours}"), values)?;
        self.send(&format!("DELETE {neighbours}"), values![key])?;
        let sql =
            format!("INSERT INTO notes ({columns}) SELECT {columns} FROM deleted_notes WHERE thread = ? ORDER BY seq");
        self.send(&sql, values![key])
    }
}
