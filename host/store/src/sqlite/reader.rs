//! The statements that read. Every stored value is checked as it is read.

mod catalog;

use std::path::Path;

use osier_graph::schedule::{Slot, TaskId};
use osier_graph::{Digest, Failure, FailureKind, Json, MemoryItem, MemoryQuery};
use rusqlite::{Params, Row, params};
use serde::de::DeserializeOwned;

use super::{Database, failure};
use crate::{Checkpoint, CheckpointId, Leg, Lineage, Note, Thread, ThreadKey, now_ms};

pub struct Reader(pub(super) Database);

const THREAD_COLUMNS: &str = "stop, crc, key, graph, name, head, last, version, owner, created, updated";

/// Why a row could not be read.
pub(super) enum Fault {
    Sql(rusqlite::Error),
    /// Names the value.
    Damaged(String),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error)
    }
}

impl Reader {
    pub(crate) fn open(path: &Path) -> Result<Self, Failure> {
        Database::open(path).map(Self)
    }

    pub(crate) fn consistently<T>(&self, query: impl FnOnce(&Self) -> Result<T, Failure>) -> Result<T, Failure> {
        self.rows("BEGIN", [], |_| Ok(()))?;
        let result = query(self);
        let ended = self.rows("ROLLBACK", [], |_| Ok(()));
        result.and_then(|value| ended.map(|_| value))
    }

    pub fn thread(&self, graph: &str, name: &str) -> Result<Option<Thread>, Failure> {
        let sql = format!("SELECT {THREAD_COLUMNS} FROM threads WHERE name = ? AND graph = ?");
        Ok(self.rows(&sql, [name, graph], thread)?.pop())
    }

    /// Oldest first.
    pub fn threads(&self, graph: &str) -> Result<Vec<Thread>, Failure> {
        self.rows(
            &format!("SELECT {THREAD_COLUMNS} FROM threads WHERE graph = ? ORDER BY created, name"),
            [graph],
            thread,
        )
    }

    pub fn checkpoint(&self, thread: ThreadKey, id: CheckpointId) -> Result<Option<Checkpoint>, Failure> {
        let sql = "SELECT body, crc, id FROM checkpoints WHERE thread = ? AND id = ?";
        Ok(self.rows(sql, [thread.0, id.0], |row| checkpoint(thread, row))?.pop())
    }

    /// Every checkpoint of a thread, oldest first.
    pub fn checkpoints(&self, thread: ThreadKey) -> Result<Vec<Checkpoint>, Failure> {
        let sql = "SELECT body, crc, id FROM checkpoints WHERE thread = ? ORDER BY id";
        self.rows(sql, [thread.0], |row| checkpoint(thread, row))
    }

    /// The latest checkpoints up to `end`, of every branch and subgraph, newest first.
    pub fn checkpoints_through(
        &self,
        thread: ThreadKey,
        end: CheckpointId,
        limit: i64,
    ) -> Result<Vec<Checkpoint>, Failure> {
        let sql = "SELECT body, crc, id FROM checkpoints WHERE thread = ? AND id <= ? ORDER BY id DESC LIMIT ?";
        self.rows(sql, [thread.0, end.0, limit], |row| checkpoint(thread, row))
    }

    /// All that it takes to rebuild the state at `id`.
    pub fn lineage(&self, thread: ThreadKey, id: CheckpointId) -> Result<Lineage, Failure> {
        let sql = "WITH RECURSIVE line (body, crc, id, parent) AS (
                       SELECT body, crc, id, parent FROM checkpoints WHERE thread = ?1 AND id = ?2
                       UNION ALL
                       SELECT c.body, c.crc, c.id, c.parent FROM line JOIN checkpoints c ON c.thread = ?1 AND c.id = line.parent
                       WHERE line.parent < line.id AND NOT EXISTS (SELECT 1 FROM snapshots WHERE thread = ?1 AND id = line.id)
                   ) SELECT body, crc, id FROM line";
        let mut checkpoints = self.rows(sql, [thread.0, id.0], |row| checkpoint(thread, row))?;
        let missing = |id| self.damaged(&format!("checkpoint {} is missing", thread.label(id)));
        let mut wanted = Some(id);
        for checkpoint in &checkpoints {
            if wanted != Some(checkpoint.id) {
                return Err(missing(wanted.unwrap_or(id)));
            }
            wanted = checkpoint.parent;
        }
        checkpoints.reverse();
        let first = checkpoints.first().ok_or_else(|| missing(id))?.id;
        let sql = "SELECT body, crc FROM snapshots WHERE thread = ? AND id = ?";
        let name = || format!("the snapshot at checkpoint {}", thread.label(first));
        match (self.rows(sql, [thread.0, first.0], |row| decode(row, name))?.pop(), wanted) {
            (None, Some(parent)) => Err(missing(parent)),
            (snapshot, _) => Ok(Lineage { snapshot, checkpoints }),
        }
    }

    /// A leg's latest checkpoint or, given a `turn`, the latest from which that step starts.
    pub fn latest(&self, thread: ThreadKey, leg: Leg, turn: Option<u64>) -> Result<Option<CheckpointId>, Failure> {
        // A leg of the top graph is named after its first checkpoint; the others have an index.
        let narrowed = if leg.0 < 0 { "leg < 0" } else { "id >= ?2" };
        let sql = format!(
            "SELECT id FROM checkpoints WHERE thread = ?1 AND leg = ?2 AND {narrowed} AND turn = coalesce(?3, turn)
             ORDER BY id DESC LIMIT 1"
        );
        let values = params![thread.0, leg.0, turn.map(|turn| turn as i64)];
        Ok(self.rows(&sql, values, |row| Ok(CheckpointId(row.get(0)?)))?.pop())
    }

    /// The last checkpoint before `id` from which step `turn` of a leg starts or, if the step began early, the first.
    pub fn step_start(
        &self,
        thread: ThreadKey,
        leg: Leg,
        turn: u64,
        id: CheckpointId,
    ) -> Result<Option<CheckpointId>, Failure> {
        let sql = "SELECT id FROM checkpoints WHERE thread = ?1 AND leg = ?2 AND turn = ?3 ORDER BY id > ?4, abs(id - ?4) LIMIT 1";
        Ok(self.rows(sql, [thread.0, leg.0, turn as i64, id.0], |row| Ok(CheckpointId(row.get(0)?)))?.pop())
    }

    /// What the tasks of a leg have done from step `turn` on, in the order noted.
    pub fn notes(&self, thread: ThreadKey, leg: Leg, turn: u64) -> Result<Vec<(TaskId, Note)>, Failure> {
        self.notes_between(thread, leg, turn as i64, i64::MAX)
    }

    pub fn notes_of_step(&self, thread: ThreadKey, leg: Leg, turn: u64) -> Result<Vec<(TaskId, Note)>, Failure> {
        self.notes_between(thread, leg, turn as i64, turn as i64)
    }

    fn notes_between(
        &self,
        thread: ThreadKey,
        leg: Leg,
        first: i64,
        last: i64,
    ) -> Result<Vec<(TaskId, Note)>, Failure> {
        let sql = "SELECT body, crc, turn, slot FROM notes WHERE thread = ? AND leg = ? AND turn BETWEEN ? AND ? ORDER BY seq";
        self.rows(sql, [thread.0, leg.0, first, last], |row| {
            let task = TaskId { turn: row.get::<_, i64>(2)? as u64, slot: Slot(row.get::<_, i64>(3)? as u64) };
            Ok((task, decode(row, || "the journal or result of a task after the last checkpoint".to_owned())?))
        })
    }

    /// The steps of a thread that have notes.
    pub fn noted_steps(&self, thread: ThreadKey) -> Result<Vec<(Leg, u64)>, Failure> {
        let sql = "SELECT DISTINCT leg, turn FROM notes WHERE thread = ?";
        self.rows(sql, [thread.0], |row| Ok((Leg(row.get(0)?), row.get::<_, i64>(1)? as u64)))
    }

    /// The different sets of reads that cached results of `call` made.
    pub fn cached_reads(&self, call: Digest) -> Result<Vec<String>, Failure> {
        let sql = "SELECT reads FROM cache WHERE call = ? AND reads > ? ORDER BY reads LIMIT 1";
        let mut all: Vec<String> = Vec::new();
        // Seeking from one to the next skips the many results that share each.
        while let Some(next) =
            self.rows(sql, params![call.0, all.last().map_or("", |it| it)], |row| Ok(row.get(0)?))?.pop()
        {
            all.push(next);
        }
        Ok(all)
    }

    pub fn cached(&self, call: Digest, reads: &str, values: Digest) -> Result<Option<Json>, Failure> {
        let sql = "SELECT body, crc FROM cache WHERE call = ? AND reads = ? AND input = ? AND (expires IS NULL OR expires > ?)";
        let name = || "a cached result".to_owned();
        Ok(self.rows(sql, params![call.0, reads, values.0, now_ms()], |row| decode(row, name))?.pop())
    }

    /// In the order of namespace, then key.
    pub fn recall(&self, query: &MemoryQuery) -> Result<Vec<MemoryItem>, Failure> {
        let scope = match (&query.key, query.namespace.is_empty()) {
            (Some(_), _) => "namespace = ?1 AND key = ?2",
            (None, true) => "namespace >= ?1 AND key >= ?2",
            // `0` is the character after `/`.
            (None, false) => {
                "namespace >= ?1 AND namespace < ?1 || '0' AND (namespace = ?1 OR namespace >= ?1 || '/') AND key >= ?2"
            }
        };
        let sql = format!(
            "SELECT body, crc, namespace, key FROM memory WHERE {scope} AND (expires IS NULL OR expires > ?3) ORDER BY namespace, key"
        );
        let filter = query.filter.as_ref().and_then(Json::entries).unwrap_or_default();
        let filter: Vec<_> = filter.iter().map(|(name, wanted)| (name, wanted.canonical())).collect();
        let (mut found, mut to_skip) = (Vec::new(), query.offset);
        let values = params![query.namespace, query.key.as_ref().unwrap_or(&query.prefix), now_ms()];
        self.scan(&sql, values, |row| {
            let (namespace, key): (String, String) = (row.get(2)?, row.get(3)?);
            let value: Json = decode(row, || format!("the memory `{key}` in `{namespace}`"))?;
            let has = |(name, wanted): &(&String, String)| value.get(name).is_some_and(|it| it.canonical() == *wanted);
            if key.starts_with(&query.prefix) && filter.iter().all(has) && found.len() < query.limit as usize {
                match to_skip.checked_sub(1) {
                    Some(fewer) => to_skip = fewer,
                    None => found.push(MemoryItem { namespace, key, value }),
                }
            }
            Ok(found.len() < query.limit as usize)
        })?;
        Ok(found)
    }

    /// The failure for a stored value that cannot be right.
    pub fn damaged(&self, what: &str) -> Failure {
        FailureKind::Store.because(format!("the store {} is damaged: {what}", self.0.path.display()))
    }

    pub(super) fn rows<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl Fn(&Row<'_>) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Failure> {
        let mut all = Vec::new();
        self.scan(sql, values, |row| read(row).map(|one| all.push(one)).map(|()| true))?;
        Ok(all)
    }

    /// Gives `visit` each row, for as long as it returns true.
    fn scan(
        &self,
        sql: &str,
        values: impl Params,
        mut visit: impl FnMut(&Row<'_>) -> Result<bool, Fault>,
    ) -> Result<(), Failure> {
        let scan = || {
            let mut statement = self.0.connection.prepare_cached(sql)?;
            let mut rows = statement.query(values)?;
            while rows.next()?.map_or(Ok(false), &mut visit)? {}
            Ok(())
        };
        scan().map_err(|fault| match fault {
            Fault::Sql(error) => failure(&self.0.path, &error),
            Fault::Damaged(what) => self.damaged(&format!("{what} does not match its checksum")),
        })
    }
}

/// Reads a row's first two columns, which are a value and its checksum.
pub(super) fn decode<T: DeserializeOwned>(row: &Row<'_>, name: impl FnOnce() -> String) -> Result<T, Fault> {
    let body = row.get_ref(0)?.as_bytes().ok().filter(|body| row.get(1).ok() == Some(crc32fast::hash(body)));
    body.and_then(|body| serde_json::from_slice(body).ok()).ok_or_else(|| Fault::Damaged(name()))
}

fn checkpoint(thread: ThreadKey, row: &Row<'_>) -> Result<Checkpoint, Fault> {
    let id = CheckpointId(row.get(2)?);
    decode(row, || format!("checkpoint {}", thread.label(id)))
}

fn thread(row: &Row<'_>) -> Result<Thread, Fault> {
    let (key, name, head) = (ThreadKey(row.get(2)?), row.get::<_, String>(4)?, CheckpointId(row.get(5)?));
    let has_stop = row.get::<_, Option<i64>>(1)?.is_some();
    let stop =
        has_stop.then(|| decode(row, || format!("the status of thread `{name}` at checkpoint {}", key.label(head))));
    Ok(Thread {
        stop: stop.transpose()?,
        key,
        graph: row.get(3)?,
        name,
        head,
        last: CheckpointId(row.get(6)?),
        version: row.get(7)?,
        owner: row.get(8)?,
        created: row.get(9)?,
        updated: row.get(10)?,
    })
}
