//! The statements that write.

mod assistant;
mod catalog;
mod code;
mod cron;
mod dispatch;
mod fence;
mod memory;
mod question;
mod rollback;
mod rows;
mod run;
mod sweep;
mod thread;
mod timer;
mod webhook;

use std::collections::HashSet;

pub(crate) use code::edit_swaps;
pub(crate) use fence::disown;
use osier_graph::{Digest, Failure, FailureKind};
pub(crate) use rows::Rows;
pub(crate) use sweep::garbage_query;

use crate::backend::{Connection, Lock, Owner, StoreError, Topic, Value};
use crate::writer::Batch;
use crate::{Op, now_ms};

/// One transaction.
pub(crate) struct Commit<'a> {
    connection: &'a (dyn Connection + 'static),
    owner: Owner,
    /// Whether an earlier try at the same batches may have committed.
    is_in_doubt: bool,
    now: i64,
    /// The plugins' files that are known to be stored.
    files: HashSet<Digest>,
    topics: HashSet<Topic>,
}

/// Whether one batch was written or refused, in a transaction that itself succeeded.
type Outcome = Result<(), Failure>;

impl<'a> Commit<'a> {
    pub fn new(connection: &'a (dyn Connection + 'static), owner: Owner, is_in_doubt: bool) -> Self {
        Self { connection, owner, is_in_doubt, now: now_ms(), files: HashSet::new(), topics: HashSet::new() }
    }

    /// Writes the batches that are not refused, and returns the outcome that each will have once this is finished.
    pub fn write(&mut self, batches: &[Batch]) -> Result<Vec<Outcome>, StoreError> {
        self.begin(&batches.iter().flat_map(locks).collect::<Vec<_>>())?;
        let mut outcomes = Vec::new();
        for (batch, decided) in batches.iter().zip(self.admit(batches)?) {
            let outcome = match decided {
                Some(outcome) => outcome,
                None => self.append(batch)?,
            };
            outcomes.push(outcome.map_err(|refusal| self.explain(batch, refusal)));
        }
        Ok(outcomes)
    }

    fn begin(&self, locks: &[Lock<'_>]) -> Result<(), StoreError> {
        self.send(self.connection.dialect().begin_write, &[])?;
        self.connection.lock(locks)
    }

    pub fn finish(self) -> Result<(), StoreError> {
        self.connection.commit()?;
        self.connection.signal(&Vec::from_iter(self.topics));
        Ok(())
    }

    /// The failure to report for a refused batch. A retry can be refused because the first try did commit, as when
    /// it finds the thread that it created itself. So after a commit that is in doubt, the outcome is unknown.
    fn explain(&self, batch: &Batch, refusal: Failure) -> Failure {
        if let Some(earlier) = batch.failure() {
            return earlier;
        }
        if !self.is_in_doubt {
            return refusal;
        }
        let store = self.connection.name();
        FailureKind::Store
            .because(format!("the store {store} was cut off during a commit, so whether it was stored is unknown"))
    }

    fn send(&self, sql: &str, values: &[Value<'_>]) -> Result<(), StoreError> {
        self.connection.send(sql, values)
    }
}

/// The locks that keep other transactions from changing what this batch reads and then writes.
fn locks(batch: &Batch) -> Vec<Lock<'_>> {
    let leased = batch.lease_state.thread.as_ref().map(|thread| Lock::Thread(&thread.name));
    let of_ops = batch.ops().filter_map(|op| match op {
        Op::Catalog(op) => Some(Lock::Thread(op.thread())),
        Op::Run(op) => op.thread().map(Lock::Thread),
        Op::Queue(op) => op.thread().map(Lock::Thread),
        Op::Remember(write) => Some(Lock::Value(crc32fast::hash(write.key.as_bytes()))),
        Op::RefreshMemory { key, .. } => Some(Lock::Value(crc32fast::hash(key.as_bytes()))),
        Op::Cache(cached) => Some(Lock::Value(crc32fast::hash(&[cached.call.0, cached.values.0].concat()))),
        Op::Keep(_) | Op::KeepFiles(_) | Op::KeepReply(..) => Some(Lock::Files { is_shared: true }),
        Op::Assistant(op) => Some(assistant::lock(op.id())),
        Op::Webhook(op) => Some(Lock::Value(crc32fast::hash(op.run().as_bytes()))),
        Op::Sweep => Some(Lock::Files { is_shared: false }),
        _ => None,
    });
    let of_crons = batch.ops().flat_map(|op| if let Op::Cron(op) = op { cron::locks(op) } else { Vec::new() });
    leased.into_iter().chain(of_ops).chain(of_crons).collect()
}
