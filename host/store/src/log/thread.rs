//! The statements that write a thread's log.

use std::collections::BTreeSet;
use std::time::Duration;

use osier_graph::Digest;

use super::rows::Rows;
use super::{Commit, Outcome};
use crate::backend::{StoreError, Topic, Value, encode, values};
use crate::lease::LeaseState;
use crate::writer::Batch;
use crate::{Cached, Checkpoint, Op, Pruning, QueueOp, RunOp, ScopedTaskId, Snapshot, TaskEvent};

const INSERT_CHECKPOINTS: &str = "INSERT INTO checkpoints VALUES";
const INSERT_TASK_EVENTS: &str = "INSERT INTO notes (thread, leg, turn, slot, is_result, body, crc, version) VALUES";

/// The thread that a batch writes. Both numbers are 0 if its lease has none.
#[derive(Clone, Copy, Default)]
struct WrittenThread {
    key: i64,
    /// The thread's version when the lease was taken, which marks the rows that the lease adds.
    version: i64,
}

impl Commit<'_> {
    /// Only a batch's crons and its first op can be refused, so a refused batch writes nothing.
    pub(super) fn append(&mut self, batch: &Batch) -> Result<Outcome, StoreError> {
        if let Err(refusal) = self.check_crons(batch)? {
            return Ok(Err(refusal));
        }
        let lease = &*batch.lease_state;
        let thread = match &lease.thread {
            Some(thread) => WrittenThread { key: thread.key.0, version: thread.version },
            None => WrittenThread::default(),
        };
        let mut ops = batch.needed().peekable();
        // A run's beginning decides whether deleted rows are saved, so it is written before anything is deleted.
        if let Some(Op::Run(begin)) = ops.next_if(|op| matches!(op, Op::Run(RunOp::Begin { .. }))) {
            self.write_run_op(lease, begin)?;
        }
        self.delete_results_of_closed_steps(batch)?;

        let mut checkpoints = Rows::new(self.connection, INSERT_CHECKPOINTS, "");
        let mut task_events = Rows::new(self.connection, INSERT_TASK_EVENTS, "");
        let mut stream_events = Rows::new(self.connection, "INSERT INTO parts VALUES", "ON CONFLICT DO NOTHING");
        for op in ops {
            match op {
                Op::Checkpoint(checkpoint) => checkpoints.add(checkpoint_row(thread.key, checkpoint)?)?,
                Op::TaskEvent(task, event) => task_events.add(task_event_row(thread, task, event)?)?,
                Op::Queue(QueueOp::AddEvent { run, number, event }) => {
                    let (body, crc) = encode(event)?;
                    let id = Value::from(&run.id);
                    stream_events.add([
                        id,
                        run.attempt.into(),
                        (*number).into(),
                        self.now.into(),
                        body.into(),
                        crc.into(),
                    ])?;
                    self.topics.insert(Topic::Progress(run.id.clone()));
                    if *number == 1 {
                        self.topics.insert(Topic::Thread(run.thread.clone()));
                    }
                }
                Op::DropResults { task: None, .. } => {}
                _ => {
                    checkpoints.flush()?;
                    task_events.flush()?;
                    if let Err(refusal) = self.write_op(lease, thread, op)? {
                        return Ok(Err(refusal));
                    }
                }
            }
        }
        checkpoints.flush()?;
        task_events.flush()?;
        stream_events.flush()?;
        Ok(Ok(()))
    }

    /// Takes one statement for each range of consecutive steps. It can come before the batch's inserts, because
    /// [`Batch::needed`] leaves out the results that the batch itself would delete.
    fn delete_results_of_closed_steps(&self, batch: &Batch) -> Result<(), StoreError> {
        let mut steps = BTreeSet::new();
        for op in batch.ops() {
            if let Op::DropResults { scope, step_index, task: None } = op {
                steps.insert((scope.0, *step_index));
            }
        }
        let steps = Vec::from_iter(steps);
        for range in steps.chunk_by(|step, next| *next == (step.0, step.1 + 1)) {
            let (scope, first) = range[0];
            let (_, last) = range[range.len() - 1];
            self.delete_results(
                &batch.lease_state,
                "leg = ?2 AND turn BETWEEN ?3 AND ?4",
                values![scope, first, last],
            )?;
        }
        Ok(())
    }

    fn write_op(&mut self, lease: &LeaseState, thread: WrittenThread, op: &Op) -> Result<Outcome, StoreError> {
        match op {
            Op::Catalog(op) => return self.write_catalog_op(op),
            Op::Queue(op) => return self.write_queue_op(op),
            Op::Run(op) => self.write_run_op(lease, op)?,
            Op::Webhook(op) => return self.write_webhook_op(op),
            Op::Assistant(op) => return self.write_assistant_op(op),
            Op::Cron(op) => self.write_cron_op(op)?,
            Op::Timer(op) => self.write_timer_op(op)?,
            Op::Question(op) => self.write_question_op(lease, op)?,
            Op::Snapshot { at, state, context } => {
                let (body, crc) = encode(&Snapshot { state: state.snapshot(), context: context.clone() })?;
                self.send("INSERT INTO snapshots VALUES (?, ?, ?, ?)", values![thread.key, at.0, body, crc])?;
            }
            Op::DropResults { scope, step_index, task: Some(task) } => {
                let filter = "leg = ?2 AND turn = ?3 AND slot = ?4";
                self.delete_results(lease, filter, values![scope.0, *step_index, task.hash.0])?;
            }
            Op::DropScope(scope) => self.delete_scope(lease, *scope)?,
            Op::Keep(code) => self.keep(thread.key, thread.version, code)?,
            Op::KeepFiles(environment) => {
                if let Some(digest) = environment.archive_digest() {
                    self.keep_file(thread.key, thread.version, digest, || Ok(environment.archive()))?;
                }
            }
            Op::KeepReply(digest, reply) => {
                self.keep_file(thread.key, thread.version, *digest, || Ok(reply.text().into()))?;
            }
            Op::Remember(write) => self.remember(write)?,
            Op::RefreshMemory { namespace, key } => self.refresh_memory(namespace, key)?,
            Op::Cache(cached) => self.cache(thread.key, cached)?,
            Op::Prune(pruning) => self.prune(thread.key, pruning)?,
            Op::Delete => self.drop_thread(thread.key)?,
            Op::Expire { updated } => self.expire_thread(thread.key, *updated)?,
            Op::Sweep => self.sweep()?,
            Op::Probe => {
                let unused_key = crate::backend::random();
                self.send("INSERT INTO dropped_threads (thread) VALUES (?)", values![unused_key])?;
                self.send("DELETE FROM dropped_threads WHERE thread = ?", values![unused_key])?;
            }
            // `append` writes these in bulk.
            Op::Checkpoint(_) | Op::TaskEvent(..) | Op::DropResults { task: None, .. } => {}
        }
        Ok(Ok(()))
    }

    pub(super) fn delete_thread(&self, thread: i64) -> Result<(), StoreError> {
        self.delete_log(thread)?;
        self.delete_thread_row(thread)
    }

    /// Deletes a thread's own row, and those that are filed under its name.
    pub(super) fn delete_thread_row(&self, thread: i64) -> Result<(), StoreError> {
        self.delete_crons_of(thread)?;
        for table in ["runs", "timers", "labels", "thread_ttls"] {
            let sql = format!("DELETE FROM {table} WHERE thread = (SELECT name FROM threads WHERE key = ?)");
            self.send(&sql, values![thread])?;
        }
        self.send("DELETE FROM threads WHERE key = ?", values![thread])
    }

    /// Deletes every row that is filed under a thread's key.
    pub(super) fn delete_log(&self, thread: i64) -> Result<(), StoreError> {
        for table in
            ["checkpoints", "snapshots", "notes", "cache", "uses", "questions", "deleted_notes", "deleted_checkpoints"]
        {
            self.send(&format!("DELETE FROM {table} WHERE thread = ?"), values![thread])?;
        }
        Ok(())
    }

    fn cache(&self, thread: i64, cached: &Cached) -> Result<(), StoreError> {
        let (body, crc) = encode(&cached.result)?;
        let reads = cached.reads.text();
        let expires = self.expiry(cached.ttl);
        let sql = "INSERT INTO cache VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
                   ON CONFLICT (call, shape, input) DO UPDATE SET thread = ?5, expires = ?6, body = ?7, crc = ?8";
        self.send(sql, values![cached.call, Digest::of(reads), reads, cached.values, thread, expires, body, crc])
    }

    fn prune(&self, thread: i64, pruning: &Pruning) -> Result<(), StoreError> {
        let mut ids = BTreeSet::from_iter(pruning.delete.iter().map(|id| id.0));
        ids.extend(pruning.roots.iter().map(|root| root.id.0));
        let ids = Vec::from_iter(ids);
        for range in ids.chunk_by(|id, next| *next == id + 1) {
            let bounds = values![thread, range[0], range[range.len() - 1]];
            self.send("DELETE FROM checkpoints WHERE thread = ? AND id BETWEEN ? AND ?", bounds)?;
            self.send("DELETE FROM snapshots WHERE thread = ? AND id BETWEEN ? AND ?", bounds)?;
        }
        let mut roots = Rows::new(self.connection, INSERT_CHECKPOINTS, "");
        for root in &pruning.roots {
            roots.add(checkpoint_row(thread, root)?)?;
        }
        roots.flush()?;
        for (scope, step_index) in &pruning.steps {
            let sql = "DELETE FROM notes WHERE thread = ? AND leg = ? AND turn = ?";
            self.send(sql, values![thread, scope.0, *step_index])?;
        }
        for run in &pruning.runs {
            let sql = "DELETE FROM runs WHERE thread = (SELECT name FROM threads WHERE key = ?) AND id = ?";
            self.send(sql, values![thread, run])?;
        }
        if pruning.is_done {
            self.send("DELETE FROM uses WHERE thread = ?", values![thread])?;
        }
        // No run can be rolled back past this write, so the rows that were saved for one can go too.
        for table in ["cache", "deleted_notes", "deleted_checkpoints"] {
            self.send(&format!("DELETE FROM {table} WHERE thread = ?"), values![thread])?;
        }
        Ok(())
    }

    pub(super) fn expiry(&self, ttl: Option<Duration>) -> Option<i64> {
        ttl.map(|ttl| self.now.saturating_add(ttl.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

fn checkpoint_row(thread: i64, checkpoint: &Checkpoint) -> Result<[Value<'static>; 7], StoreError> {
    let (body, crc) = encode(checkpoint)?;
    Ok([
        thread.into(),
        checkpoint.id.0.into(),
        checkpoint.parent.map(|id| id.0).into(),
        checkpoint.scope.0.into(),
        checkpoint.next.step_index.into(),
        body.into(),
        crc.into(),
    ])
}

fn task_event_row(
    thread: WrittenThread,
    task: &ScopedTaskId,
    event: &TaskEvent,
) -> Result<[Value<'static>; 8], StoreError> {
    let (body, crc) = encode(event)?;
    Ok([
        thread.key.into(),
        task.scope.0.into(),
        task.task.step_index.into(),
        task.task.hash.0.into(),
        matches!(event, TaskEvent::Finished(_)).into(),
        body.into(),
        crc.into(),
        thread.version.into(),
    ])
}
