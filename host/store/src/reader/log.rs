//! Reading a thread's checkpoints and notes.

use osier_graph::Failure;
use osier_graph::schedule::{TaskHash, TaskId};

use super::Reader;
use crate::engine::{Damaged, Row, values};
use crate::{Checkpoint, CheckpointId, Lineage, ScopeId, TaskEvent, ThreadKey};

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

    /// The id, parent and leg of every checkpoint of a thread, oldest first. No body is read.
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

    /// All that it takes to rebuild the state at `id`.
    pub fn lineage(&self, thread: ThreadKey, id: CheckpointId) -> Result<Lineage, Failure> {
        let sql = "WITH RECURSIVE line (body, crc, id, parent) AS (
                       SELECT body, crc, id, parent FROM checkpoints WHERE thread = ?1 AND id = ?2
                       UNION ALL
                       SELECT c.body, c.crc, c.id, c.parent FROM line JOIN checkpoints c ON c.thread = ?1 AND c.id = line.parent
                       WHERE line.parent < line.id AND NOT EXISTS (SELECT 1 FROM snapshots WHERE thread = ?1 AND id = line.id)
                   ) SELECT body, crc, id FROM line";
        let mut checkpoints = self.rows(sql, values![thread.0, id.0], |row| checkpoint(thread, row))?;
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
        match (self.row(sql, values![thread.0, first.0], |row| row.decode(name))?, wanted) {
            (None, Some(parent)) => Err(missing(parent)),
            (snapshot, _) => Ok(Lineage { snapshot, checkpoints }),
        }
    }

    /// A leg's latest checkpoint or, given a `step_index`, the latest from which that step starts.
    pub fn latest(
        &self,
        thread: ThreadKey,
        scope: ScopeId,
        step_index: Option<u64>,
    ) -> Result<Option<CheckpointId>, Failure> {
        // A leg of the top graph is named after its first checkpoint; the others have an index.
        let narrowed = if scope.0 < 0 { "leg < 0" } else { "id >= ?2" };
        let sql = format!(
            "SELECT id FROM checkpoints WHERE thread = ?1 AND leg = ?2 AND {narrowed} AND turn = coalesce(?3, turn)
             ORDER BY id DESC LIMIT 1"
        );
        self.row(&sql, values![thread.0, scope.0, step_index.map(|step_index| step_index as i64)], |row| {
            row.integer(0).map(CheckpointId)
        })
    }

    /// The last checkpoint before `id` from which step `step_index` of a leg starts or, if the step began early, the first.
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

    /// What the tasks of a leg have done from step `step_index` on, in the order noted.
    pub fn notes(
        &self,
        thread: ThreadKey,
        scope: ScopeId,
        step_index: u64,
    ) -> Result<Vec<(TaskId, TaskEvent)>, Failure> {
        self.notes_between(thread, scope, step_index as i64, i64::MAX)
    }

    pub fn notes_of_step(
        &self,
        thread: ThreadKey,
        scope: ScopeId,
        step_index: u64,
    ) -> Result<Vec<(TaskId, TaskEvent)>, Failure> {
        self.notes_between(thread, scope, step_index as i64, step_index as i64)
    }

    fn notes_between(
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

    /// The steps of a thread that have notes.
    pub fn noted_steps(&self, thread: ThreadKey) -> Result<Vec<(ScopeId, u64)>, Failure> {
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

fn checkpoint(thread: ThreadKey, row: &dyn Row) -> Result<Checkpoint, Damaged> {
    let id = CheckpointId(row.integer(2)?);
    row.decode(|| format!("checkpoint {}", thread.label(id)))
}
