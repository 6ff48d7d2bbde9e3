//! The statements that create, label and copy threads.

use osier_graph::{Digest, Expiry, FailureKind, Json};

use super::{Commit, Outcome};
use crate::backend::{StoreError, values};
use crate::listing::entry_digest;
use crate::{CatalogOp, Thread, ThreadKey};

impl Commit<'_> {
    pub(super) fn write_catalog_op(&self, op: &CatalogOp) -> Result<Outcome, StoreError> {
        let refusal = |why: &str| FailureKind::Input.because(format!("thread `{}` {why}", op.thread()));
        match op {
            CatalogOp::Create { name, user, graph, metadata } => {
                self.create_thread(name, graph.as_deref(), user.as_deref())?;
                if self.connection.settle()?.pop() == Some(0) {
                    return Ok(Err(refusal("exists already")));
                }
                self.label_thread(name, graph.as_deref(), metadata)?;
            }
            CatalogOp::Label { name, graph, metadata } => {
                if !self.label_thread(name, graph.as_deref(), metadata)? {
                    return Ok(Err(refusal("does not exist")));
                }
            }
            CatalogOp::SetTtl { name, ttl } => {
                let sql = "INSERT INTO thread_ttls VALUES (?1, ?2, ?3, ?4)
                           ON CONFLICT (thread) DO UPDATE SET ttl = ?2, keeps_latest = ?3, due = ?4";
                let keeps_latest = ttl.expiry == Expiry::KeepLatest;
                self.send(sql, values![name, ttl.milliseconds(), keeps_latest, ttl.deadline(self.now)])?;
            }
            CatalogOp::PutOffTtl { name, ttl, due } => {
                let sql = "UPDATE thread_ttls SET due = ? WHERE thread = ? AND ttl = ?";
                self.send(sql, values![*due, name, ttl.milliseconds()])?;
            }
            CatalogOp::Copy { from, to } => self.copy_thread(from, to)?,
        }
        Ok(Ok(()))
    }

    /// Does nothing if any graph has a thread of this name.
    pub(super) fn create_thread(&self, name: &str, graph: Option<&str>, user: Option<&str>) -> Result<(), StoreError> {
        let sql = "INSERT INTO threads (key, graph, name, head, last, version, status, created, updated, intended, user_name)
                   SELECT ?1, '', ?2, 0, 0, 1, 'done', ?3, ?3, ?4, ?5 WHERE NOT EXISTS (SELECT 1 FROM threads WHERE name = ?2)";
        self.send(sql, values![ThreadKey::fresh().0, name, self.now, graph, user])
    }

    /// Returns whether the thread exists.
    fn label_thread(&self, name: &str, graph: Option<&str>, metadata: &Json) -> Result<bool, StoreError> {
        // Searches rely on all the labels of one name having the same `since`, even if two graphs share the name.
        let sql = "SELECT metadata, coalesce((SELECT min(since) FROM labels WHERE thread = ?1), created)
                   FROM threads WHERE name = ?1";
        let stored = self
            .connection
            .row(sql, values![name], |row| Ok((row.json::<Json>(0, "a thread's metadata")?, row.integer(1)?)))?;
        let Some((stored, since)) = stored else { return Ok(false) };
        let mut entries = stored.and_then(|stored| stored.entries()).unwrap_or_default();
        for (label, value) in metadata.entries().unwrap_or_default() {
            let sql = "INSERT INTO labels VALUES (?1, ?2, ?3, ?4) ON CONFLICT (thread, label) DO UPDATE SET entry = ?3";
            self.send(sql, values![name, Digest::of(&label), entry_digest(&label, &value), since])?;
            entries.insert(label, value);
        }
        let sql = "UPDATE threads SET metadata = ?, intended = coalesce(?, intended), updated = ? WHERE name = ?";
        self.send(sql, values![Json::of(&entries).text(), graph, self.now, name])?;
        Ok(true)
    }

    fn copy_thread(&self, from: &Thread, to: &str) -> Result<(), StoreError> {
        // Its first run may have given it a graph, and a new key, since it was read.
        let sql = "SELECT key FROM threads WHERE name = ?1 AND (graph = ?2 OR ?2 = '')
                   AND NOT EXISTS (SELECT 1 FROM threads WHERE name = ?3)";
        let original = self.connection.row(sql, values![&from.name, &from.graph, to], |row| row.integer(0))?;
        let Some(original) = original else { return Ok(()) };
        let copy = ThreadKey::fresh().0;
        let sql =
            "INSERT INTO threads (key, graph, name, head, last, version, owner, status, created, updated, stop, crc, intended,
                   metadata, user_name)
             SELECT ?1, graph, ?3, head, last, 1, NULL, replace(status, 'running', 'cancelled'),
                   ?4, ?4, CASE status WHEN 'running' THEN NULL ELSE stop END,
                   CASE status WHEN 'running' THEN NULL ELSE crc END, intended, metadata, user_name FROM threads WHERE key = ?2";
        self.send(sql, values![copy, original, to, self.now])?;
        let sql = "INSERT INTO labels SELECT ?, label, entry, ? FROM labels WHERE thread = ?";
        self.send(sql, values![to, self.now, &from.name])?;
        // The copy's version starts again at 1, so its rows take the default `version` of 0.
        for sql in [
            "INSERT INTO checkpoints SELECT ?, id, parent, leg, turn, body, crc FROM checkpoints WHERE thread = ?",
            "INSERT INTO uses (thread, digest) SELECT ?, digest FROM uses WHERE thread = ?",
            "INSERT INTO snapshots SELECT ?, id, body, crc FROM snapshots WHERE thread = ?",
            "INSERT INTO notes (thread, leg, turn, slot, is_result, body, crc)
             SELECT ?, leg, turn, slot, is_result, body, crc FROM notes WHERE thread = ? ORDER BY seq",
        ] {
            self.send(sql, values![copy, original])?;
        }
        Ok(())
    }
}
