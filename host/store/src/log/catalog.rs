//! The statements that write the catalog.

use osier_graph::{Digest, FailureKind, Json};

use super::{Commit, Outcome};
use crate::engine::{Done, Fault, encode, values};
use crate::lease::LeaseState;
use crate::listing::entry_digest;
use crate::{Before, CatalogOp, QueuedRun, Stage, Standing, Status, Thread, ThreadKey};

impl Commit<'_> {
    pub(super) fn change(&self, lease_state: &LeaseState, change: &CatalogOp) -> Result<Outcome, Fault> {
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
            CatalogOp::Begin(ticket, stage, before) => self.begin_run(lease_state, ticket, *stage, before),
            CatalogOp::End(ticket, ending) => {
                let sql =
                    "UPDATE runs SET stage = ?, updated = ?, ending = ? WHERE thread = ? AND id = ? AND ending IS NULL";
                self.send(
                    sql,
                    values![ending.stage().to_string(), self.now, encode(ending)?.0, &ticket.thread, &ticket.id],
                )
            }
            CatalogOp::Forget(ticket) => self.forget(&ticket.thread, &ticket.id),
            CatalogOp::RollBack(ticket) => self.roll_back(&ticket.thread, &ticket.id, &ticket.graph),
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
        let sql = "INSERT INTO runs (thread, id, stage, updated, body, crc) VALUES (?, ?, 'pending', ?, ?, ?) ON CONFLICT DO NOTHING";
        self.send(sql, values![&ticket.thread, &ticket.id, self.now, body, crc])
    }

    fn create(&self, name: &str, graph: Option<&str>) -> Done {
        let sql = "INSERT INTO threads (key, graph, name, head, last, version, status, created, updated, intended)
                   SELECT ?1, '', ?2, 0, 0, 1, 'done', ?3, ?3, ?4 WHERE NOT EXISTS (SELECT 1 FROM threads WHERE name = ?2)";
        self.send(sql, values![ThreadKey::fresh().0, name, self.now, graph])
    }

    fn label(&self, name: &str, graph: Option<&str>, metadata: &Json) -> Result<bool, Fault> {
        let sql = "SELECT metadata, created FROM threads WHERE name = ?";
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
            "INSERT INTO uses SELECT ?, digest FROM uses WHERE thread = ?",
            "INSERT INTO snapshots SELECT ?, id, body, crc FROM snapshots WHERE thread = ?",
            "INSERT INTO notes (thread, leg, turn, slot, is_result, body, crc)
             SELECT ?, leg, turn, slot, is_result, body, crc FROM notes WHERE thread = ? ORDER BY seq",
        ]
        .into_iter()
        .try_for_each(|sql| self.send(sql, values![copy, original]))
    }

    /// A run that goes on keeps what it first found, unless something else has written the thread since it did.
    fn begin_run(&self, lease_state: &LeaseState, ticket: &QueuedRun, stage: Stage, before: &Before) -> Done {
        let (key, last_lease) =
            lease_state.thread.as_ref().map(|thread| (thread.key.0, thread.lease)).unwrap_or_default();
        // Only a run that goes on with an open step adds to notes that were there before it.
        let is_open = before.head.0 > 0 && before.stop.as_ref().is_none_or(|stop| stop.status != Status::Done);
        let sql = "INSERT INTO runs (thread, id, stage, updated, body, crc, before, lease, last_note)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8,
                       CASE WHEN ?9 = 1 THEN (SELECT coalesce(max(seq), 0) FROM notes WHERE thread = ?10 AND is_result = 0) END)
                   ON CONFLICT (thread, id) DO UPDATE SET stage = ?3, updated = ?4, lease = ?8,
                       before = CASE WHEN runs.lease = ?11 THEN runs.before ELSE ?7 END,
                       last_note = CASE WHEN runs.lease = ?11 THEN runs.last_note ELSE excluded.last_note END";
        let ((body, crc), (before, _), stage) = (encode(ticket)?, encode(before)?, stage.to_string());
        let (QueuedRun { thread, id, .. }, token) = (ticket, lease_state.token);
        self.send(sql, values![thread, id, stage, self.now, body, crc, before, token, is_open, key, last_lease])
    }

    fn forget(&self, thread: &str, run: &str) -> Done {
        self.send("DELETE FROM runs WHERE thread = ? AND id = ?", values![thread, run])
    }

    /// A run stays if anything else has written its thread since, as that would be lost with it.
    /// Checkpoint ids are not given out again, so nothing that remembers one can take a later one for it.
    pub(super) fn roll_back(&self, thread: &str, run: &str, graph: &str) -> Done {
        self.send("DELETE FROM runs WHERE thread = ? AND id = ? AND lease IS NULL", values![thread, run])?;
        let sql = "SELECT key, before, last_note FROM runs JOIN threads ON name = thread AND threads.lease = runs.lease
                   WHERE graph = ? AND thread = ? AND id = ?";
        let found = self.connection.row(sql, values![graph, thread, run], |row| {
            Ok((row.integer(0)?, row.json(1, "the record of a run")?, row.maybe_integer(2)))
        })?;
        let Some((key, Some(Before { head, last, stop }), last_note)) = found else { return Ok(()) };
        self.forget(thread, run)?;
        self.send("DELETE FROM checkpoints WHERE thread = ? AND id > ?", values![key, last.0])?;
        self.send("DELETE FROM snapshots WHERE thread = ? AND id > ?", values![key, last.0])?;
        self.send(
            "DELETE FROM notes WHERE thread = ?1 AND (?2 = 0 OR leg > ?2 OR seq > ?3)",
            values![key, last.0, last_note],
        )?;
        if head.0 == 0 {
            let sql = "UPDATE threads SET intended = graph, graph = '', head = 0, last = 0, version = version + 1,
                       owner = NULL, lease = NULL, status = 'done', stop = NULL, crc = NULL WHERE key = ?";
            return self.send(sql, values![key]);
        }
        let (status, (stop, crc)) =
            (Standing::of(stop.as_ref()).name(), stop.as_ref().map(encode).transpose()?.unzip());
        let sql =
            "UPDATE threads SET head = ?, version = version + 1, owner = NULL, lease = NULL, status = ?, stop = ?,
                   crc = ? WHERE key = ?";
        self.send(sql, values![head.0, status, stop, crc, key])
    }
}
