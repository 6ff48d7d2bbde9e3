//! The statements that write.

mod catalog;

use std::path::Path;
use std::time::Duration;

use osier_graph::{Failure, MemoryWrite};
use rusqlite::{Params, Transaction, TransactionBehavior, params};
use serde::Serialize;

use super::{Database, failure};
use crate::lease::Tenancy;
use crate::writer::{Batch, Job};
use crate::{Checkpoint, CheckpointId, Note, Op, Pruning, Snapshot, Standing, Stop, now_ms};

pub(crate) struct Log(Database);

impl Log {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        Database::open(path).map(Self)
    }

    /// Writes all of `batches` or none, leaving out those whose lease has failed.
    pub fn commit(&mut self, batches: &[Batch]) -> Result<(), Failure> {
        let mut write = || {
            let transaction = self.0.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for batch in batches {
                let thread = batch.tenancy.thread.key.0;
                Appender { transaction: &transaction, thread, now: now_ms() }.batch(batch)?;
            }
            transaction.commit()
        };
        write().map_err(|error| failure(&self.0.path, &error))
    }
}

struct Appender<'a> {
    transaction: &'a Transaction<'a>,
    thread: i64,
    now: i64,
}

type Done = rusqlite::Result<()>;

impl Appender<'_> {
    fn batch(&self, batch: &Batch) -> Done {
        let (mut head, mut last) = (None, None);
        for job in batch.needed() {
            match job {
                Job::Claim if !self.claim(&batch.tenancy)? => {
                    batch.fail(crate::owner::busy(&batch.tenancy.thread.name))
                }
                Job::Claim => {}
                Job::Release(stop) => self.release(&batch.tenancy, stop.as_deref().filter(|_| !batch.has_failed()))?,
                Job::Op(_) if batch.has_failed() => {}
                Job::Op(op) => {
                    if let Op::Checkpoint(checkpoint) = op {
                        head = checkpoint.within.is_none().then_some(checkpoint.id.0).or(head);
                        last = last.max(Some(checkpoint.id.0));
                    }
                    self.op(batch, op)?;
                }
            }
        }
        if last.is_none() {
            return Ok(());
        }
        let sql = "UPDATE threads SET head = coalesce(?2, head), last = max(last, ?3), updated = ?4 WHERE key = ?1";
        self.run(sql, params![self.thread, head, last, self.now])
    }

    /// Succeeds only if nobody has leased the thread since it was read.
    fn claim(&self, Tenancy { thread, owner, .. }: &Tenancy) -> rusqlite::Result<bool> {
        let changed = if thread.version == 0 && self.adopt(thread, owner)? {
            Ok(1)
        } else if thread.version == 0 {
            let sql =
                "INSERT OR IGNORE INTO threads (key, graph, name, head, last, version, owner, status, created, updated)
                       VALUES (?1, ?2, ?3, 0, 0, 1, ?4, 'running', ?5, ?5)";
            self.count(sql, params![self.thread, thread.graph, thread.name, owner, thread.created])
        } else {
            let sql =
                "UPDATE threads SET version = version + 1, owner = ?2, status = 'running', stop = NULL, crc = NULL
                       WHERE key = ?1 AND version = ?3 AND last = ?4";
            self.count(sql, params![self.thread, owner, thread.version, thread.last.0])
        };
        Ok(changed? == 1)
    }

    /// Counts as a new version too, so that what was read during the lease cannot be claimed from.
    fn release(&self, tenancy: &Tenancy, stop: Option<&Stop>) -> Done {
        let status = Standing::of(stop).name();
        let (stop, crc) = stop.map(encode).transpose()?.unzip();
        let sql = "UPDATE threads SET version = version + 1, owner = NULL, status = ?4, stop = ?5, crc = ?6
                   WHERE key = ?1 AND owner = ?2 AND version = ?3 + 1";
        self.run(sql, params![self.thread, tenancy.owner, tenancy.thread.version, status, stop, crc])
    }

    fn op(&self, batch: &Batch, op: &Op) -> Done {
        let thread = self.thread;
        match op {
            Op::Checkpoint(checkpoint) => self.checkpoint(checkpoint),
            Op::Snapshot { at, state, context } => {
                let (body, crc) = encode(&Snapshot { state: state.snapshot(), context: context.clone() })?;
                self.run("INSERT INTO snapshots VALUES (?, ?, ?, ?)", params![thread, at.0, body, crc])
            }
            Op::Note(address, note) => {
                let ((body, crc), is_result) = (encode(note)?, matches!(note, Note::Finished(_)));
                let (turn, slot) = (address.task.turn as i64, address.task.slot.0 as i64);
                let values = params![thread, address.leg.0, turn, slot, is_result, body, crc];
                self.run("INSERT INTO notes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values)
            }
            Op::DropResults { leg, turn, task } => {
                let sql = "DELETE FROM notes WHERE thread = ? AND leg = ? AND turn = ? AND is_result AND slot = coalesce(?, slot)";
                self.run(sql, params![thread, leg.0, *turn as i64, task.map(|task| task.slot.0 as i64)])
            }
            Op::DropLeg(leg) => {
                self.run("DELETE FROM notes WHERE thread = ? AND leg = ? AND is_result", [thread, leg.0])?;
                self.run("DELETE FROM checkpoints WHERE thread = ? AND leg = ? AND leg < 0", [thread, leg.0])
            }
            Op::Keep(code) => super::code::keep(self.transaction, thread, code),
            Op::Remember(write) => self.remember(write),
            Op::Cache(cached) => {
                let ((body, crc), expires) = (encode(&cached.result)?, self.expiry(cached.ttl));
                let values = params![cached.call.0, cached.reads.text(), cached.values.0, thread, expires, body, crc];
                self.run("INSERT OR REPLACE INTO cache VALUES (?, ?, ?, ?, ?, ?, ?)", values)
            }
            Op::Catalog(change) => self.change(change).map(|refusal| refusal.into_iter().for_each(|it| batch.fail(it))),
            Op::Prune(pruning) => self.prune(pruning),
            Op::Sweep => super::sweep(self.transaction),
            Op::Delete => {
                self.unlist()?;
                for table in ["checkpoints", "snapshots", "notes", "cache", "uses"] {
                    self.run(&format!("DELETE FROM {table} WHERE thread = ?"), [thread])?;
                }
                self.run("DELETE FROM threads WHERE key = ?", [thread])
            }
        }
    }

    fn checkpoint(&self, checkpoint: &Checkpoint) -> Done {
        let (body, crc) = encode(checkpoint)?;
        let (parent, turn) = (checkpoint.parent.map(|id| id.0), checkpoint.next.turn as i64);
        let values = params![self.thread, checkpoint.id.0, parent, checkpoint.leg.0, turn, body, crc];
        self.run("INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?)", values)
    }

    fn remember(&self, MemoryWrite { namespace, key, value, ttl }: &MemoryWrite) -> Done {
        let Some(value) = value else {
            return self.run("DELETE FROM memory WHERE namespace = ? AND key = ?", [namespace, key]);
        };
        let (body, crc) = encode(value)?;
        self.run(
            "INSERT INTO memory VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6)
             ON CONFLICT DO UPDATE SET expires = ?3, body = ?4, crc = ?5, updated = ?6",
            params![namespace, key, self.expiry(*ttl), body, crc, self.now],
        )
    }

    fn prune(&self, pruning: &Pruning) -> Done {
        let thread = self.thread;
        for CheckpointId(id) in pruning.delete.iter().chain(pruning.roots.iter().map(|root| &root.id)) {
            self.run("DELETE FROM checkpoints WHERE thread = ? AND id = ?", [thread, *id])?;
            self.run("DELETE FROM snapshots WHERE thread = ? AND id = ?", [thread, *id])?;
        }
        pruning.roots.iter().try_for_each(|root| self.checkpoint(root))?;
        for (leg, turn) in &pruning.steps {
            self.run("DELETE FROM notes WHERE thread = ? AND leg = ? AND turn = ?", [thread, leg.0, *turn as i64])?;
        }
        self.run("DELETE FROM uses WHERE thread = ? AND ?", params![thread, pruning.is_done])?;
        self.run("DELETE FROM cache WHERE thread = ?", [thread])
    }

    fn expiry(&self, ttl: Option<Duration>) -> Option<i64> {
        ttl.map(|ttl| self.now.saturating_add(ttl.as_millis().try_into().unwrap_or(i64::MAX)))
    }

    fn run(&self, sql: &str, values: impl Params) -> Done {
        self.count(sql, values).map(drop)
    }

    fn count(&self, sql: &str, values: impl Params) -> rusqlite::Result<usize> {
        self.transaction.prepare_cached(sql)?.execute(values)
    }
}

pub(super) fn encode(value: &impl Serialize) -> rusqlite::Result<(String, u32)> {
    let body = serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
    let crc = crc32fast::hash(body.as_bytes());
    Ok((body, crc))
}
