//! The statements that write the catalog.

use osier_graph::{Failure, FailureKind, Json};
use rusqlite::{OptionalExtension, params};

use super::{Appender, Done, encode};
use crate::{Before, Change, Stage, Standing, Status, Thread, Ticket};

impl Appender<'_> {
    /// Makes a change, or says why it was refused.
    pub(super) fn change(&self, change: &Change) -> rusqlite::Result<Option<Failure>> {
        let refused = |name: &str, why: &str| Ok(Some(FailureKind::Input.because(format!("thread `{name}` {why}"))));
        match change {
            Change::Create { name, graph, .. } if !self.create(name, graph.as_deref())? => {
                return refused(name, "exists already");
            }
            Change::Create { name, graph, metadata } | Change::Label { name, graph, metadata } => {
                if !self.label(name, graph.as_deref(), metadata)? {
                    return refused(name, "does not exist");
                }
            }
            Change::Copy { from, to } => self.copy(from, to)?,
            Change::Accept(ticket) => {
                self.create(&ticket.thread, Some(&ticket.graph))?;
                let sql = "UPDATE threads SET intended = ?2 WHERE name = ?1 AND graph = ''";
                self.run(sql, [&ticket.thread, &ticket.graph])?;
                let (body, crc) = encode(ticket)?;
                let sql = "INSERT OR IGNORE INTO runs (thread, id, stage, updated, body, crc) VALUES (?, ?, 'pending', ?, ?, ?)";
                self.run(sql, params![ticket.thread, ticket.id, self.now, body, crc])?;
            }
            Change::Begin(ticket, stage, before) => self.begin(ticket, *stage, before)?,
            Change::End(ticket, ending) => {
                let sql = "UPDATE runs SET stage = ?3, updated = ?4, ending = ?5 WHERE thread = ?1 AND id = ?2";
                self.run(
                    sql,
                    params![ticket.thread, ticket.id, ending.stage().to_string(), self.now, encode(ending)?.0],
                )?;
            }
            Change::Forget(ticket) => self.forget(ticket)?,
            Change::RollBack(ticket) => self.roll_back(ticket).and_then(|()| self.forget(ticket))?,
        }
        Ok(None)
    }

    /// Turns the thread that was made ahead of its first run, if there is one, into `thread`.
    pub(super) fn adopt(&self, thread: &Thread, owner: &str) -> rusqlite::Result<bool> {
        let sql = "UPDATE OR IGNORE threads SET key = ?1, graph = ?2, version = 1, owner = ?4, status = 'running'
                   WHERE name = ?3 AND graph = ''";
        Ok(self.count(sql, params![self.thread, thread.graph, thread.name, owner])? == 1)
    }

    /// Removes what the catalog has of the leased thread.
    pub(super) fn unlist(&self) -> Done {
        self.run("DELETE FROM runs WHERE thread = (SELECT name FROM threads WHERE key = ?)", [self.thread])?;
        self.run("DELETE FROM labels WHERE thread = (SELECT name FROM threads WHERE key = ?)", [self.thread])
    }

    fn create(&self, name: &str, graph: Option<&str>) -> rusqlite::Result<bool> {
        let sql = "INSERT INTO threads (key, graph, name, head, last, version, status, created, updated, intended)
                   SELECT ?1, '', ?2, 0, 0, 1, 'done', ?3, ?3, ?4 WHERE NOT EXISTS (SELECT 1 FROM threads WHERE name = ?2)";
        Ok(self.count(sql, params![self.unused_key()?, name, self.now, graph])? == 1)
    }

    fn unused_key(&self) -> rusqlite::Result<i64> {
        loop {
            let key = Thread::new("", "").key.0;
            if !self.transaction.prepare_cached("SELECT 1 FROM threads WHERE key = ?")?.exists([key])? {
                return Ok(key);
            }
        }
    }

    fn label(&self, name: &str, graph: Option<&str>, metadata: &Json) -> rusqlite::Result<bool> {
        let mut select = self.transaction.prepare_cached("SELECT metadata, created FROM threads WHERE name = ?")?;
        let Some((stored, created)) = select.query_row([name], |row| <(String, i64)>::try_from(row)).optional()? else {
            return Ok(false);
        };
        let mut entries = Json::parse(&stored).ok().and_then(|stored| stored.entries()).unwrap_or_default();
        for (label, value) in metadata.entries().unwrap_or_default() {
            self.run(
                "INSERT OR REPLACE INTO labels VALUES (?, ?, ?, ?)",
                params![name, label, value.canonical(), created],
            )?;
            entries.insert(label, value);
        }
        let sql = "UPDATE threads SET metadata = ?2, intended = coalesce(?3, intended), updated = ?4 WHERE name = ?1";
        self.run(sql, params![name, Json::of(&entries).text(), graph, self.now]).map(|()| true)
    }

    fn copy(&self, from: &Thread, to: &str) -> Done {
        let keys = [self.unused_key()?, from.key.0];
        let sql =
            "INSERT INTO threads SELECT ?1, graph, ?3, head, last, 1, NULL, replace(status, 'running', 'cancelled'),
                   ?4, ?4, stop, crc, intended, metadata FROM threads WHERE key = ?2";
        self.run(sql, params![keys[0], keys[1], to, self.now])?;
        self.run(
            "INSERT INTO labels SELECT ?1, label, value, ?3 FROM labels WHERE thread = ?2",
            params![to, from.name, self.now],
        )?;
        [
            "INSERT INTO checkpoints SELECT ?1, id, parent, leg, turn, body, crc FROM checkpoints WHERE thread = ?2",
            "INSERT INTO uses SELECT ?1, digest FROM uses WHERE thread = ?2",
            "INSERT INTO snapshots SELECT ?1, id, body, crc FROM snapshots WHERE thread = ?2",
            "INSERT INTO notes SELECT NULL, ?1, leg, turn, slot, is_result, body, crc FROM notes WHERE thread = ?2 ORDER BY seq",
        ]
        .into_iter()
        .try_for_each(|sql| self.run(sql, keys))
    }

    fn begin(&self, ticket: &Ticket, stage: Stage, before: &Before) -> Done {
        // Only a run that goes on with an open step adds to notes that were there before it.
        let is_open = before.head.0 > 0 && before.stop.as_ref().is_none_or(|stop| stop.status != Status::Done);
        let sql = "INSERT INTO runs (thread, id, stage, updated, body, crc, before, last_note) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7,
                       CASE WHEN ?8 THEN (SELECT coalesce(max(seq), 0) FROM notes WHERE thread = ?9 AND NOT is_result) END)
                   ON CONFLICT (thread, id) DO UPDATE SET stage = ?3, updated = ?4, before = coalesce(before, ?7),
                       last_note = iif(before IS NULL, excluded.last_note, last_note)";
        let ((body, crc), (before, _), stage) = (encode(ticket)?, encode(before)?, stage.to_string());
        self.run(sql, params![ticket.thread, ticket.id, stage, self.now, body, crc, before, is_open, self.thread])
    }

    fn forget(&self, ticket: &Ticket) -> Done {
        self.run("DELETE FROM runs WHERE thread = ? AND id = ?", [&ticket.thread, &ticket.id])
    }

    /// Checkpoint ids are not given out again, so nothing that remembers one can take a later one for it.
    fn roll_back(&self, ticket: &Ticket) -> Done {
        let sql = "SELECT key, before, last_note FROM runs JOIN threads ON name = thread AND graph = ?3
                   WHERE thread = ?1 AND id = ?2 AND before IS NOT NULL";
        let read = |row: &rusqlite::Row<'_>| <(i64, String, Option<i64>)>::try_from(row);
        let found = self.transaction.query_row(sql, [&ticket.thread, &ticket.id, &ticket.graph], read).optional()?;
        let Some((key, before, last_note)) = found else { return Ok(()) };
        let Before { head, last, stop } =
            serde_json::from_str(&before).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
        self.run("DELETE FROM checkpoints WHERE thread = ? AND id > ?", [key, last.0])?;
        self.run("DELETE FROM snapshots WHERE thread = ? AND id > ?", [key, last.0])?;
        let sql = "DELETE FROM notes WHERE thread = ?1 AND (?2 = 0 OR leg > ?2 OR seq > ?3)";
        self.run(sql, params![key, last.0, last_note])?;
        if head.0 == 0 {
            let sql = "UPDATE threads SET intended = graph, graph = '', head = 0, last = 0, version = version + 1,
                       status = 'done', stop = NULL, crc = NULL WHERE key = ?";
            return self.run(sql, [key]);
        }
        let status = Standing::of(stop.as_ref()).name();
        let (stop, crc) = stop.as_ref().map(encode).transpose()?.unzip();
        let sql =
            "UPDATE threads SET head = ?2, version = version + 1, status = ?3, stop = ?4, crc = ?5 WHERE key = ?1";
        self.run(sql, params![key, head.0, status, stop, crc])
    }
}
