//! The statements that write the catalog.

use osier_graph::{Digest, FailureKind, Json};

use super::{Commit, Outcome};
use crate::engine::{Done, Fault, encode, values};
use crate::lease::LeaseState;
use crate::listing::entry_digest;
use crate::{CatalogOp, QueuedRun, Stage, Status, Thread, ThreadBefore, ThreadKey};

impl Commit<'_> {
    pub(super) fn change(&self, change: &CatalogOp) -> Result<Outcome, Fault> {
        let refused = |name: &str, why: &str| Ok(Err(FailureKind::Input.because(format!("thread `{name}` {why}"))));
        match change {
            CatalogOp::Create { name, graph, metadata } => {
                self.create(name, graph.as_deref())?;
                if self.connection.settle()?.pop() == Some(0) {
                    return refused(name, "exists already");
                }
                self.label(name, graph.as_deref(), metadata).map(drop)
            }
            CatalogOp::Label { name, graph, metadata } => match self.label(name, graph.as_deref(), metadata)? {
                true => Ok(()),
                false => return refused(name, "does not exist"),
            },
            CatalogOp::Copy { from, to } => self.copy(from, to),
            CatalogOp::Accept(ticket) => self.accept(ticket),
            // Written before the rest of its batch.
            CatalogOp::Begin(..) => Ok(()),
            CatalogOp::End(ticket, ending) => {
                let sql =
                    "UPDATE runs SET stage = ?, updated = ?, ending = ? WHERE thread = ? AND id = ? AND ending IS NULL";
                self.send(
                    sql,
                    values![ending.stage().to_string(), self.now, encode(ending)?.0, &ticket.thread, &ticket.id],
                )
            }
            CatalogOp::Forget(ticket) => self.forget_run(ticket),
            CatalogOp::RollBack(ticket) => self.roll_back(ticket),
        }
        .map(Ok)
    }

    pub(super) fn accept(&self, ticket: &QueuedRun) -> Done {
        self.create(&ticket.thread, Some(&ticket.graph))?;
        self.send(
            "UPDATE threads SET intended = ? WHERE name = ? AND graph = ''",
            values![&ticket.graph, &ticket.thread],
        )?;
        let (body, crc) = encode(ticket)?;
        let sql = "INSERT INTO runs (thread, id, stage, updated, body, crc, position)
                   VALUES (?1, ?2, 'pending', ?3, ?4, ?5, (SELECT coalesce(max(position), 0) + 1 FROM runs WHERE thread = ?1))
                   ON CONFLICT DO NOTHING";
        self.send(sql, values![&ticket.thread, &ticket.id, self.now, body, crc])
    }

    fn create(&self, name: &str, graph: Option<&str>) -> Done {
        let sql = "INSERT INTO threads (key, graph, name, head, last, version, status, created, updated, intended)
                   SELECT ?1, '', ?2, 0, 0, 1, 'done', ?3, ?3, ?4 WHERE NOT EXISTS (SELECT 1 FROM threads WHERE name = ?2)";
        self.send(sql, values![ThreadKey::fresh().0, name, self.now, graph])
    }

    fn label(&self, name: &str, graph: Option<&str>, metadata: &Json) -> Result<bool, Fault> {
        let sql = "SELECT metadata, coalesce((SELECT min(since) FROM labels WHERE thread = ?1), created)
                   FROM threads WHERE name = ?1";
        let stored = self
            .connection
            .row(sql, values![name], |row| Ok((row.json::<Json>(0, "a thread's metadata")?, row.integer(1)?)))?;
        let Some((stored, created)) = stored else { return Ok(false) };
        let mut entries = stored.and_then(|stored| stored.entries()).unwrap_or_default();
        for (label, value) in metadata.entries().unwrap_or_default() {
            let sql = "INSERT INTO labels VALUES (?1, ?2, ?3, ?4) ON CONFLICT (thread, label) DO UPDATE SET entry = ?3";
            self.send(sql, values![name, Digest::of(&label), entry_digest(&label, &value), created])?;
            entries.insert(label, value);
        }
        let sql = "UPDATE threads SET metadata = ?, intended = coalesce(?, intended), updated = ? WHERE name = ?";
        self.send(sql, values![Json::of(&entries).text(), graph, self.now, name]).map(|()| true)
    }

    fn copy(&self, from: &Thread, to: &str) -> Done {
        // Its first run may have given it a graph, and a new key, since it was read.
        let sql = "SELECT key FROM threads WHERE name = ?1 AND (graph = ?2 OR ?2 = '')
                   AND NOT EXISTS (SELECT 1 FROM threads WHERE name = ?3)";
        let original = self.connection.row(sql, values![&from.name, &from.graph, to], |row| row.integer(0))?;
        let (copy, Some(original)) = (ThreadKey::fresh().0, original) else { return Ok(()) };
        let sql =
            "INSERT INTO threads SELECT ?1, graph, ?3, head, last, 1, NULL, replace(status, 'running', 'cancelled'),
                   ?4, ?4, stop, crc, intended, metadata, NULL FROM threads WHERE key = ?2";
        self.send(sql, values![copy, original, to, self.now])?;
        self.send(
            "INSERT INTO labels SELECT ?, label, entry, ? FROM labels WHERE thread = ?",
            values![to, self.now, &from.name],
        )?;
        [
            "INSERT INTO checkpoints SELECT ?, id, parent, leg, turn, body, crc FROM checkpoints WHERE thread = ?",
            "INSERT INTO uses (thread, digest) SELECT ?, digest FROM uses WHERE thread = ?",
            "INSERT INTO snapshots SELECT ?, id, body, crc FROM snapshots WHERE thread = ?",
            "INSERT INTO notes (thread, leg, turn, slot, is_result, body, crc)
             SELECT ?, leg, turn, slot, is_result, body, crc FROM notes WHERE thread = ? ORDER BY seq",
        ]
        .into_iter()
        .try_for_each(|sql| self.send(sql, values![copy, original]))
    }

    /// A run that goes on keeps what it first found, unless something else has written the thread since it did.
    pub(super) fn begin_run(&self, lease: &LeaseState, run: &QueuedRun, stage: Stage, before: &ThreadBefore) -> Done {
        let Some(thread) = &lease.thread else { return Ok(()) };
        let is_open = before.head.0 > 0 && before.stop.as_ref().is_none_or(|stop| stop.status != Status::Done);
        lease.saves_deleted_rows.store(is_open, std::sync::atomic::Ordering::Relaxed);
        let sql = "INSERT INTO runs (thread, id, stage, updated, body, crc, before, lease, first_version, position)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, (SELECT coalesce(max(position), 0) + 1 FROM runs WHERE thread = ?1))
                   ON CONFLICT (thread, id) DO UPDATE SET stage = ?3, updated = ?4, lease = ?8,
                       before = CASE WHEN runs.lease = ?10 THEN runs.before ELSE ?7 END,
                       first_version = CASE WHEN runs.lease = ?10 THEN runs.first_version ELSE ?9 END";
        let (body, crc) = encode(run)?;
        let (before, _) = encode(before)?;
        let stage = stage.to_string();
        self.send(
            sql,
            values![
                &run.thread,
                &run.id,
                stage,
                self.now,
                body,
                crc,
                before,
                lease.token,
                thread.version,
                thread.lease
            ],
        )
    }

    pub(super) fn forget_run(&self, run: &QueuedRun) -> Done {
        self.send("DELETE FROM runs WHERE thread = ? AND id = ?", values![&run.thread, &run.id])
    }
}
