//! Reading a thread's checkpoints and task events.

use osier_graph::Failure;
use osier_graph::schedule::{TaskHash, TaskId};

use super::Reader;
use crate::engine::{Damaged, Row, values};
use crate::{Checkpoint, CheckpointId, ScopeId, TaskEvent, ThreadKey};

/// How much a page of checkpoints may hold, unless it has only one.
const MAX_PAGE_BYTES: i64 = 8 << 20;

impl Reader {
    pub fn checkpoint(&self, thread: ThreadKey, id: CheckpointId) -> Result<Option<Checkpoint>, Failure> {
        let sql = "SELECT body, crc, id FROM checkpoints WHERE thread = ? AND id = ?";
        self.row(sql, values![thread.0, id.0], |row| checkpoint(thread, row))
    }

    /// Every checkpoint of a thread, oldest first.
    pub fn checkpoints(&self, thread: ThreadKey) -> Result<Vec<Checkpoint>, Failure> {
        let sql = "SELECT body, crc, id FROM checkpoints WHERE thread = ? ORDER BY id";
        self.rows(sql, values![thread.0], |row| checkpoint(thread, row))
    }

    /// The id, parent and scope of every checkpoint of a thread, oldest first. No body is read.
    pub fn links(&self, thread: ThreadKey) -> Result<Vec<(CheckpointId, Option<CheckpointId>, ScopeId)>, Failure> {
        self.rows("SELECT id, parent, leg FROM checkpoints WHERE thread = ? ORDER BY id", values![thread.0], |row| {
            Ok((CheckpointId(row.integer(0)?), row.maybe_integer(1).map(CheckpointId), ScopeId(row.integer(2)?)))
        })
    }

    /// The latest checkpoints up to `end`, of every branch and subgraph, newest first.
    pub fn checkpoints_through(
        &self,
        thread: ThreadKey,
        end: CheckpointId,
        limit: i64,
    ) -> Result<Vec<Checkpoint>, Failure> {
        let sql = "SELECT body, crc, id FROM checkpoints WHERE thread = ? AND id <= ? ORDER BY id DESC LIMIT ?";
        self.rows(sql, values![thread.0, end.0, limit], |row| checkpoint(thread, row))
    }

    /// The latest checkpoints before `before`, of every branch and subgraph, newest first.
    ///
    /// There are fewer than `limit` if they are large, so only an empty page means that there are no more.
    pub fn checkpoints_before(
        &self,
        thread: ThreadKey,
        before: CheckpointId,
        limit: u32,
    ) -> Result<Vec<Checkpoint>, Failure> {
        let sql = "SELECT CAST(octet_length(body) AS BIGINT) FROM checkpoints WHERE thread = ? AND id < ?
                   ORDER BY id DESC LIMIT ?";
        let mut count = 0;
        let mut bytes = 0;
        for size in self.rows(sql, values![thread.0, before.0, limit], |row| row.integer(0))? {
            bytes += size;
            if count > 0 && bytes > MAX_PAGE_BYTES {
                break;
            }
            count += 1;
        }
        self.checkpoints_through(thread, CheckpointId(before.0 - 1), count)
    }

    /// The scope of a checkpoint, if the thread has it. Its body is not read.
    pub fn scope_of(&self, thread: ThreadKey, id: CheckpointId) -> Result<Option<ScopeId>, Failure> {
        let sql = "SELECT leg FROM checkpoints WHERE thread = ? AND id = ?";
        self.row(sql, values![thread.0, id.0], |row| row.integer(0).map(ScopeId))
    }

    /// The names of a graph's most recently updated threads, newest first.
    pub fn recent_thread_names(&self, graph: &str, limit: u32) -> Result<Vec<String>, Failure> {
        let unindexed = self.connection.dialect().unindexed;
        let sql = format!("SELECT name FROM threads WHERE {unindexed}graph = ? ORDER BY updated DESC LIMIT ?");
        self.rows(&sql, values![graph, limit], |row| row.text(0))
    }

    /// The names of a graph's threads that sort after `after`, in order.
    pub fn thread_names_after(&self, graph: &str, after: &str, limit: u32) -> Result<Vec<String>, Failure> {
        let sql = "SELECT name FROM threads WHERE name > ? AND graph = ? ORDER BY name LIMIT ?";
        self.rows(sql, values![after, graph, limit], |row| row.text(0))
    }

    /// A scope's latest checkpoint or, given a `step_index`, the latest from which that step starts.
    pub fn latest(
        &self,
        thread: ThreadKey,
        scope: ScopeId,
        step_index: Option<u64>,
    ) -> Result<Option<CheckpointId>, Failure> {
        // A scope of the top graph is named after its first checkpoint; the others have an index.
        let narrowed = if scope.is_subgraph() { "leg < 0" } else { "id >= ?2" };
        let sql = format!(
            "SELECT id FROM checkpoints WHERE thread = ?1 AND leg = ?2 AND {narrowed} AND turn = coalesce(?3, turn)
             ORDER BY id DESC LIMIT 1"
        );
        self.row(&sql, values![thread.0, scope.0, step_index.map(|step_index| step_index as i64)], |row| {
            row.integer(0).map(CheckpointId)
        })
    }

    /// The last checkpoint before `id` from which step `step_index` of a scope starts or, if the step began early, the first.
    pub fn step_start(
        &self,
        thread: ThreadKey,
        scope: ScopeId,
        step_index: u64,
        id: CheckpointId,
    ) -> Result<Option<CheckpointId>, Failure> {
        let sql = "SELECT id FROM checkpoints WHERE thread = ?1 AND leg = ?2 AND turn = ?3 ORDER BY id > ?4, abs(id - ?4) LIMIT 1";
        self.row(sql, values![thread.0, scope.0, step_index, id.0], |row| row.integer(0).map(CheckpointId))
    }

    /// What the tasks of a scope have done from step `step_index` on, in the order stored.
    pub fn task_events(
        &self,
        thread: ThreadKey,
        scope: ScopeId,
        step_index: u64,
    ) -> Result<Vec<(TaskId, TaskEvent)>, Failure> {
        self.task_events_between(thread, scope, step_index as i64, i64::MAX)
    }

    pub fn task_events_of_step(
        &self,
        thread: ThreadKey,
        scope: ScopeId,
        step_index: u64,
    ) -> Result<Vec<(TaskId, TaskEvent)>, Failure> {
        self.task_events_between(thread, scope, step_index as i64, step_index as i64)
    }

    fn task_events_between(
        &self,
        thread: ThreadKey,
        scope: ScopeId,
        first: i64,
        last: i64,
    ) -> Result<Vec<(TaskId, TaskEvent)>, Failure> {
        let sql = "SELECT body, crc, turn, slot FROM notes WHERE thread = ? AND leg = ? AND turn BETWEEN ? AND ? ORDER BY seq";
        self.rows(sql, values![thread.0, scope.0, first, last], |row| {
            let task = TaskId { step_index: row.integer(2)? as u64, hash: TaskHash(row.integer(3)? as u64) };
            Ok((task, row.decode(|| "the journal or result of a task after the last checkpoint".to_owned())?))
        })
    }

    /// The steps of a thread that have task events.
    pub fn steps_with_events(&self, thread: ThreadKey) -> Result<Vec<(ScopeId, u64)>, Failure> {
        let sql = "SELECT DISTINCT leg, turn FROM notes WHERE thread = ?";
        self.rows(sql, values![thread.0], |row| Ok((ScopeId(row.integer(0)?), row.integer(1)? as u64)))
    }

    /// The top graph's latest checkpoints before `before`, of every branch, newest first.
    pub fn page(&self, thread: ThreadKey, before: CheckpointId, limit: u32) -> Result<Vec<Checkpoint>, Failure> {
        let sql =
            "SELECT body, crc, id FROM checkpoints WHERE thread = ? AND id < ? AND leg >= 0 ORDER BY id DESC LIMIT ?";
        self.rows(sql, values![thread.0, before.0, limit], |row| checkpoint(thread, row))
    }
}

pub(super) fn checkpoint(thread: ThreadKey, row: &dyn Row) -> Result<Checkpoint, Damaged> {
    let id = CheckpointId(row.integer(2)?);
    row.decode(|| format!("checkpoint {}", thread.label(id)))
}
