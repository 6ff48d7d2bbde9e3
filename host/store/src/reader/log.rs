//! Reading a thread's checkpoints and task events.

use std::ops::RangeInclusive;

use osier_graph::Failure;
use osier_graph::schedule::{TaskHash, TaskId};

use super::Reader;
use crate::backend::{Damaged, Row, Value, values};
use crate::{Checkpoint, CheckpointId, ChildResult, ScopeId, ScopedTaskId, TaskEvent, ThreadKey};

/// How much a page of checkpoints may hold, unless it has only one.
const MAX_PAGE_BYTES: i64 = 8 << 20;

impl Reader {
    pub fn checkpoint(&self, thread: ThreadKey, id: CheckpointId) -> Result<Option<Checkpoint>, Failure> {
        let sql = "SELECT body, crc, id FROM checkpoints WHERE thread = ? AND id = ?";
        self.row(sql, values![thread.0, id.0], |row| checkpoint(thread, row))
    }

    /// Gives `visit` every checkpoint of a thread, oldest first, holding one at a time. It must not read the store.
    pub fn for_each_checkpoint(
        &self,
        thread: ThreadKey,
        visit: impl FnMut(Checkpoint) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let sql = "SELECT body, crc, id FROM checkpoints WHERE thread = ? ORDER BY id";
        self.for_each_row(sql, values![thread.0], |row| checkpoint(thread, row), visit)
    }

    /// The id, parent and scope of every checkpoint of a thread, oldest first. No body is read.
    pub fn links(&self, thread: ThreadKey) -> Result<Vec<(CheckpointId, Option<CheckpointId>, ScopeId)>, Failure> {
        self.rows("SELECT id, parent, leg FROM checkpoints WHERE thread = ? ORDER BY id", values![thread.0], |row| {
            Ok((CheckpointId(row.integer(0)?), row.maybe_integer(1).map(CheckpointId), ScopeId(row.integer(2)?)))
        })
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
        self.checkpoint_page("", values![thread.0, before.0], thread, limit)
    }

    /// As [`Reader::checkpoints_before`], with only those of one `subgraph` or, without one, of the top graph.
    pub fn graph_checkpoints_before(
        &self,
        thread: ThreadKey,
        subgraph: Option<ScopeId>,
        before: CheckpointId,
        limit: u32,
    ) -> Result<Vec<Checkpoint>, Failure> {
        match subgraph {
            Some(scope) => {
                self.checkpoint_page("AND leg < 0 AND leg = ?", values![thread.0, before.0, scope.0], thread, limit)
            }
            None => self.checkpoint_page("AND leg >= 0", values![thread.0, before.0], thread, limit),
        }
    }

    /// The sizes are read first, so that no more than a page's bytes is ever loaded. `bound` has the thread's key, the
    /// id that the page comes before, and the values of `filter`.
    fn checkpoint_page(
        &self,
        filter: &str,
        bound: &[Value<'static>],
        thread: ThreadKey,
        limit: u32,
    ) -> Result<Vec<Checkpoint>, Failure> {
        let rows = format!("FROM checkpoints WHERE thread = ? AND id < ? {filter} ORDER BY id DESC LIMIT ?");
        let sizes = format!("SELECT octet_length(body) {rows}");
        let mut count = 0_i64;
        let mut bytes = 0;
        for size in self.rows(&sizes, &[bound, values![limit]].concat(), |row| row.integer(0))? {
            bytes += size;
            if count > 0 && bytes > MAX_PAGE_BYTES {
                break;
            }
            count += 1;
        }
        let bodies = format!("SELECT body, crc, id {rows}");
        self.rows(&bodies, &[bound, values![count]].concat(), |row| checkpoint(thread, row))
    }

    pub fn checkpoint_id_before(&self, thread: ThreadKey, id: CheckpointId) -> Result<Option<CheckpointId>, Failure> {
        let sql = "SELECT id FROM checkpoints WHERE thread = ? AND id < ? ORDER BY id DESC LIMIT 1";
        self.row(sql, values![thread.0, id.0], |row| row.integer(0).map(CheckpointId))
    }

    /// The oldest checkpoint whose parent is `id`.
    pub fn first_child(&self, thread: ThreadKey, id: CheckpointId) -> Result<Option<CheckpointId>, Failure> {
        let sql = "SELECT id FROM checkpoints WHERE thread = ?1 AND id > ?2 AND parent = ?2 ORDER BY id LIMIT 1";
        self.row(sql, values![thread.0, id.0], |row| row.integer(0).map(CheckpointId))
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
        self.task_events_where(thread, scope, step_index..=i64::MAX as u64, |_, _| true)
    }

    /// The wanted events of one step. Any other is dropped as soon as it has been read.
    pub fn task_events_of_step(
        &self,
        thread: ThreadKey,
        scope: ScopeId,
        step_index: u64,
        is_wanted: impl Fn(TaskId, &TaskEvent) -> bool,
    ) -> Result<Vec<(TaskId, TaskEvent)>, Failure> {
        self.task_events_where(thread, scope, step_index..=step_index, is_wanted)
    }

    /// What one task has done, in the order stored.
    pub fn events_of_task(&self, thread: ThreadKey, id: ScopedTaskId) -> Result<Vec<(TaskId, TaskEvent)>, Failure> {
        let sql = "SELECT body, crc, turn, slot FROM notes
                   WHERE thread = ? AND leg = ? AND turn = ? AND slot = ? ORDER BY seq";
        self.rows(sql, values![thread.0, id.scope.0, id.task.step_index, id.task.hash.0], task_event)
    }

    /// The events of one step, without its journals, which may be large.
    pub fn task_outcomes(
        &self,
        thread: ThreadKey,
        scope: ScopeId,
        step_index: u64,
    ) -> Result<Vec<(TaskId, TaskEvent)>, Failure> {
        self.task_events_of_step(thread, scope, step_index, |_, event| !matches!(event, TaskEvent::Journal(_)))
    }

    fn task_events_where(
        &self,
        thread: ThreadKey,
        scope: ScopeId,
        steps: RangeInclusive<u64>,
        is_wanted: impl Fn(TaskId, &TaskEvent) -> bool,
    ) -> Result<Vec<(TaskId, TaskEvent)>, Failure> {
        let sql = "SELECT body, crc, turn, slot FROM notes
                   WHERE thread = ? AND leg = ? AND turn BETWEEN ? AND ? ORDER BY seq";
        let mut events = Vec::new();
        self.for_each_row(
            sql,
            values![thread.0, scope.0, *steps.start(), *steps.end()],
            task_event,
            |(task, event)| {
                if is_wanted(task, &event) {
                    events.push((task, event));
                }
                Ok(())
            },
        )?;
        Ok(events)
    }

    /// How each child task of a thread ended, in that order. No journal is decoded.
    pub fn child_results(&self, thread: ThreadKey) -> Result<Vec<(ScopedTaskId, ChildResult)>, Failure> {
        let sql = r#"SELECT body, crc, turn, slot, leg FROM notes
                     WHERE thread = ? AND substr(body, 1, 11) = '{"returned"' ORDER BY seq"#;
        let events = self.rows(sql, values![thread.0], |row| Ok((ScopeId(row.integer(4)?), task_event(row)?)))?;
        let results = events.into_iter().filter_map(|(scope, (task, event))| match event {
            TaskEvent::Returned(result) => Some((ScopedTaskId { scope, task }, *result)),
            _ => None,
        });
        Ok(results.collect())
    }

    /// The steps of a thread that have task events.
    pub fn steps_with_events(&self, thread: ThreadKey) -> Result<Vec<(ScopeId, u64)>, Failure> {
        let sql = "SELECT DISTINCT leg, turn FROM notes WHERE thread = ?";
        self.rows(sql, values![thread.0], |row| Ok((ScopeId(row.integer(0)?), row.integer(1)? as u64)))
    }
}

fn task_event(row: &dyn Row) -> Result<(TaskId, TaskEvent), Damaged> {
    let task = TaskId { step_index: row.integer(2)? as u64, hash: TaskHash(row.integer(3)? as u64) };
    Ok((task, row.decode(|| "the journal or result of a task after the last checkpoint".to_owned())?))
}

pub(super) fn checkpoint(thread: ThreadKey, row: &dyn Row) -> Result<Checkpoint, Damaged> {
    let id = CheckpointId(row.integer(2)?);
    row.decode(|| format!("checkpoint {}", thread.label(id)))
}
