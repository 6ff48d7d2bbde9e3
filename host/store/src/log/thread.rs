//! The statements that write a thread's log.

use std::collections::BTreeSet;
use std::time::Duration;

use osier_graph::{Digest, MemoryWrite};

use super::rows::Rows;
use super::{Commit, Outcome};
use crate::engine::{Done, Fault, Topic, Value, encode, values};
use crate::lease::LeaseState;
use crate::writer::Batch;
use crate::{Cached, Checkpoint, CheckpointId, Op, Pruning, QueueOp, Snapshot, TaskEvent};

const ADD_CHECKPOINTS: &str = "INSERT INTO checkpoints VALUES";

impl Commit<'_> {
    /// Only a batch's first op can be refused, so a refused batch writes nothing.
    pub(super) fn append(&mut self, batch: &Batch) -> Result<Outcome, Fault> {
        let thread = batch.lease_state.thread.as_ref().map_or(0, |thread| thread.key.0);
        let version = batch.lease_state.thread.as_ref().map_or(0, |thread| thread.version);
        // A run's beginning decides whether the rows that the batch deletes are saved, so it comes first.
        if let Some(Op::Catalog(crate::CatalogOp::Begin(run, stage, before))) = batch.ops().next() {
            self.begin_run(&batch.lease_state, run, *stage, before)?;
        }
        self.drop_results(batch)?;
        let mut checkpoints = Rows::new(self.connection, ADD_CHECKPOINTS, "");
        let mut notes = Rows::new(
            self.connection,
            "INSERT INTO notes (thread, leg, turn, slot, is_result, body, crc, version) VALUES",
            "",
        );
        let mut parts = Rows::new(self.connection, "INSERT INTO parts VALUES", "ON CONFLICT DO NOTHING");
        for op in batch.needed() {
            match op {
                Op::Checkpoint(checkpoint) => checkpoints.add(checkpoint_row(thread, checkpoint)?)?,
                Op::TaskEvent(address, note) => {
                    let ((body, crc), is_result) = (encode(note)?, matches!(note, TaskEvent::Finished(_)));
                    let (scope, step_index, hash) =
                        (address.scope.0.into(), address.task.step_index.into(), address.task.hash.0.into());
                    notes.add([
                        thread.into(),
                        scope,
                        step_index,
                        hash,
                        is_result.into(),
                        body.into(),
                        crc.into(),
                        version.into(),
                    ])?;
                }
                Op::Dispatch(QueueOp::Part(attempt, number, part)) => {
                    let ((body, crc), run) = (encode(part)?, (&attempt.run).into());
                    parts.add([
                        run,
                        attempt.number.into(),
                        (*number).into(),
                        self.now.into(),
                        body.into(),
                        crc.into(),
                    ])?;
                    self.topics.insert(Topic::Progress(attempt.run.clone()));
                }
                Op::DropResults { task: None, .. } => {}
                _ => {
                    checkpoints.flush().and_then(|()| notes.flush())?;
                    if let refusal @ Err(_) = self.op(&batch.lease_state, thread, op)? {
                        return Ok(refusal);
                    }
                }
            }
        }
        checkpoints.flush().and_then(|()| notes.flush()).and_then(|()| parts.flush()).map(Ok)
    }

    /// Drops the results of all the steps that the batch closes, a stretch of steps at a time. That can come
    /// first, since the batch's own earlier results are never written.
    fn drop_results(&self, batch: &Batch) -> Done {
        let step = |op: &Op| {
            if let Op::DropResults { scope, step_index, task: None } = op { Some((scope.0, *step_index)) } else { None }
        };
        let steps = Vec::from_iter(batch.ops().filter_map(step).collect::<BTreeSet<_>>());
        steps.chunk_by(|one, next| *next == (one.0, one.1 + 1)).try_for_each(|stretch| {
            let bounds = values![stretch[0].0, stretch[0].1, stretch[stretch.len() - 1].1];
            self.delete_results(&batch.lease_state, "leg = ?2 AND turn BETWEEN ?3 AND ?4", bounds)
        })
    }

    fn op(&mut self, lease_state: &LeaseState, thread: i64, op: &Op) -> Result<Outcome, Fault> {
        match op {
            Op::Catalog(change) => return self.change(change),
            Op::Dispatch(step) => return self.dispatch(step),
            Op::Snapshot { at, state, context } => {
                let (body, crc) = encode(&Snapshot { state: state.snapshot(), context: context.clone() })?;
                self.send("INSERT INTO snapshots VALUES (?, ?, ?, ?)", values![thread, at.0, body, crc])
            }
            Op::DropResults { scope, step_index, task: Some(task) } => self.delete_results(
                lease_state,
                "leg = ?2 AND turn = ?3 AND slot = ?4",
                values![scope.0, *step_index, task.hash.0],
            ),
            Op::DropScope(scope) => self.delete_scope(lease_state, *scope),
            Op::Keep(code) => self.keep(thread, lease_state.thread.as_ref().map_or(0, |thread| thread.version), code),
            Op::Remember(write) => self.remember(write),
            Op::Cache(cached) => self.cache(thread, cached),
            Op::Prune(pruning) => self.prune(thread, pruning),
            Op::Delete => self.forget_streams(thread).and_then(|()| self.delete(thread)),
            Op::Sweep => {
                self.send("DELETE FROM memory WHERE expires <= ?", values![self.now])?;
                self.send("DELETE FROM files WHERE NOT EXISTS (SELECT 1 FROM uses WHERE digest = files.digest)", &[])
            }
            // These are written in bulk.
            Op::Checkpoint(_) | Op::TaskEvent(..) | Op::DropResults { task: None, .. } => Ok(()),
        }
        .map(Ok)
    }

    pub(super) fn delete(&self, thread: i64) -> Done {
        for table in ["runs", "labels"] {
            let sql = format!("DELETE FROM {table} WHERE thread = (SELECT name FROM threads WHERE key = ?)");
            self.send(&sql, values![thread])?;
        }
        self.delete_log(thread)?;
        self.send("DELETE FROM threads WHERE key = ?", values![thread])
    }

    /// Deletes every row that is filed under a thread's key.
    pub(super) fn delete_log(&self, thread: i64) -> Done {
        for table in ["checkpoints", "snapshots", "notes", "cache", "uses", "deleted_notes", "deleted_checkpoints"] {
            self.send(&format!("DELETE FROM {table} WHERE thread = ?"), values![thread])?;
        }
        Ok(())
    }

    fn remember(&self, MemoryWrite { namespace, key, value, ttl }: &MemoryWrite) -> Done {
        let (namespace, key) = (namespace.as_bytes(), key.as_bytes());
        let Some(value) = value else {
            return self.send("DELETE FROM memory WHERE namespace = ? AND key = ?", values![namespace, key]);
        };
        let (body, crc) = encode(value)?;
        let sql = "INSERT INTO memory VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6)
                   ON CONFLICT (namespace, key) DO UPDATE SET expires = ?3, body = ?4, crc = ?5, updated = ?6";
        self.send(sql, values![namespace, key, self.expiry(*ttl), body, crc, self.now])
    }

    fn cache(&self, thread: i64, Cached { call, reads, values, result, ttl }: &Cached) -> Done {
        let ((body, crc), reads) = (encode(result)?, reads.text());
        let sql = "INSERT INTO cache VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
                   ON CONFLICT (call, shape, input) DO UPDATE SET thread = ?5, expires = ?6, body = ?7, crc = ?8";
        self.send(sql, values![*call, Digest::of(reads), reads, *values, thread, self.expiry(*ttl), body, crc])
    }

    fn prune(&self, thread: i64, pruning: &Pruning) -> Done {
        let ids = pruning.delete.iter().chain(pruning.roots.iter().map(|root| &root.id));
        let ids = Vec::from_iter(ids.map(|CheckpointId(id)| *id).collect::<BTreeSet<_>>());
        for stretch in ids.chunk_by(|one, next| *next == one + 1) {
            let bounds = values![thread, stretch[0], stretch[stretch.len() - 1]];
            self.send("DELETE FROM checkpoints WHERE thread = ? AND id BETWEEN ? AND ?", bounds)?;
            self.send("DELETE FROM snapshots WHERE thread = ? AND id BETWEEN ? AND ?", bounds)?;
        }
        let mut roots = Rows::new(self.connection, ADD_CHECKPOINTS, "");
        pruning.roots.iter().try_for_each(|root| roots.add(checkpoint_row(thread, root)?))?;
        roots.flush()?;
        for (scope, step_index) in &pruning.steps {
            self.send(
                "DELETE FROM notes WHERE thread = ? AND leg = ? AND turn = ?",
                values![thread, scope.0, *step_index],
            )?;
        }
        if pruning.is_done {
            self.send("DELETE FROM uses WHERE thread = ?", values![thread])?;
        }
        self.send("DELETE FROM cache WHERE thread = ?", values![thread])
    }

    fn expiry(&self, ttl: Option<Duration>) -> Option<i64> {
        ttl.map(|ttl| self.now.saturating_add(ttl.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

fn checkpoint_row(thread: i64, checkpoint: &Checkpoint) -> Result<[Value<'static>; 7], Fault> {
    let (Checkpoint { id, parent, scope, next, .. }, (body, crc)) = (checkpoint, encode(checkpoint)?);
    Ok([
        thread.into(),
        id.0.into(),
        parent.map(|id| id.0).into(),
        scope.0.into(),
        next.step_index.into(),
        body.into(),
        crc.into(),
    ])
}
