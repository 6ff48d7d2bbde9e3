//! Fencing: deciding which batches may be written.
//!
//! A batch is written only if its thread is at the version that its lease expects and, on a worker, its attempt is
//! its run's latest. The statement that checks the version also advances it. That one statement takes a thread,
//! shuts out a lease that has lost one, and shows whether a commit whose answer was lost succeeded.

use std::sync::atomic::Ordering;

use osier_graph::FailureKind;

use super::{Commit, Outcome};
use crate::backend::{Connection, StoreError, Value, encode, values};
use crate::claims::busy;
use crate::lease::LeaseState;
use crate::writer::Batch;
use crate::{Op, Thread, status_column};

/// Sends the statements that check a batch, and returns how many. The batch passes if any of them finds a row.
type Check<'a> = fn(&Commit<'a>, &Batch) -> Result<usize, StoreError>;

impl<'a> Commit<'a> {
    /// The outcome of each batch that is not to be written. `None` for the others, whose threads' rows are updated.
    pub(super) fn admit(&self, batches: &[Batch]) -> Result<Vec<Option<Outcome>>, StoreError> {
        let mut outcomes: Vec<_> = batches.iter().map(|batch| batch.failure().map(Err)).collect();
        for index in self.failing(batches, &outcomes, Self::check_attempt)? {
            outcomes[index] = Some(Err(FailureKind::Store.because("the run has been handed to another worker")));
        }
        for index in self.failing(batches, &outcomes, Self::advance_thread)? {
            outcomes[index] = Some(self.explain_version_mismatch(&batches[index])?);
        }
        Ok(outcomes)
    }

    /// The indexes of the batches that have no outcome yet, and that fail `check`.
    ///
    /// All the statements are sent before any answer is read, so this takes one round trip.
    fn failing(
        &self,
        batches: &[Batch],
        outcomes: &[Option<Outcome>],
        check: Check<'a>,
    ) -> Result<Vec<usize>, StoreError> {
        let mut checked = Vec::new();
        for (index, batch) in batches.iter().enumerate() {
            let statements = if outcomes[index].is_none() { check(self, batch)? } else { 0 };
            if statements > 0 {
                checked.push((index, statements));
            }
        }
        if checked.is_empty() {
            return Ok(Vec::new());
        }
        // The counts begin with those of statements that were sent earlier, so they are read from the end.
        let mut row_counts = self.connection.settle()?.into_iter().rev();
        let mut failing = Vec::new();
        for (index, statements) in checked.into_iter().rev() {
            if row_counts.by_ref().take(statements).sum::<u64>() == 0 {
                failing.push(index);
            }
        }
        Ok(failing)
    }

    fn check_attempt(&self, batch: &Batch) -> Result<usize, StoreError> {
        let Some((run, attempt)) = batch.ops().find_map(Op::attempt) else { return Ok(0) };
        self.send("SELECT 1 FROM dispatches WHERE run = ? AND attempt = ?", values![run, attempt])?;
        Ok(1)
    }

    /// Writes the thread's row, if it is at the expected version.
    fn advance_thread(&self, batch: &Batch) -> Result<usize, StoreError> {
        let Some(thread) = &batch.lease_state.thread else { return Ok(0) };
        let mut head = None;
        let mut last = None;
        for op in batch.ops() {
            if let Op::Checkpoint(checkpoint) = op {
                last = last.max(Some(checkpoint.id.0));
                if checkpoint.within.is_none() {
                    head = Some(checkpoint.id.0);
                }
            }
        }
        let version = expected_version(batch, thread);
        let owner = if batch.is_last() { None } else { Some(self.owner.0) };
        let end = batch.run_end();
        let status = status_column(end);
        let (stop, crc) = end.map(encode).transpose()?.unzip();
        // A TTL counts from this time. So it moves with a run that only asks again or fails, but not with a sweep.
        let is_sweep = batch.ops().any(|op| matches!(op, Op::Prune(_) | Op::Expire { .. }));
        let updated = if is_sweep { None } else { Some(self.now) };
        let token = batch.lease_state.token;
        let Thread { key, graph, name, user, .. } = &**thread;
        let row =
            values![key.0, version, owner, status, stop, crc, head, last, updated, token, graph, name, user.as_deref()];
        if version == 0 {
            return self.store_new_thread(row);
        }
        let sql = "UPDATE threads SET version = ?2 + 1, owner = ?3, status = ?4, stop = ?5, crc = ?6, head = coalesce(?7, head),
                       last = CASE WHEN ?8 > last THEN ?8 ELSE last END, updated = coalesce(?9, updated), lease = ?10
                   WHERE key = ?1 AND version = ?2";
        self.send(sql, &row[..10])?;
        Ok(1)
    }

    /// Takes over the row that was made ahead of the thread's first run or, if there is none, inserts one.
    fn store_new_thread(&self, row: &[Value<'_>]) -> Result<usize, StoreError> {
        let sql = "UPDATE threads SET key = ?1, version = ?2 + 1, owner = ?3, status = ?4, stop = ?5, crc = ?6,
                       head = coalesce(?7, 0), last = coalesce(?8, 0), updated = ?9, lease = ?10, graph = ?11
                   WHERE name = ?12 AND graph = '' AND NOT EXISTS (SELECT 1 FROM threads WHERE key = ?1)
                       AND NOT EXISTS (SELECT 1 FROM threads WHERE name = ?12 AND graph = ?11)";
        self.send(sql, &row[..12])?;
        let sql = "INSERT INTO threads (key, version, owner, status, stop, crc, head, last, created, updated, lease, graph, name,
                       user_name)
                   VALUES (?1, ?2 + 1, ?3, ?4, ?5, ?6, coalesce(?7, 0), coalesce(?8, 0), ?9, ?9, ?10, ?11, ?12, ?13)
                   ON CONFLICT DO NOTHING";
        self.send(sql, row)?;
        Ok(2)
    }

    /// The outcome of a batch whose thread is not at the expected version. It is a success if that is because an
    /// earlier try at this very batch was committed.
    fn explain_version_mismatch(&self, batch: &Batch) -> Result<Outcome, StoreError> {
        let Some(thread) = &batch.lease_state.thread else { return Ok(Ok(())) };
        let version = expected_version(batch, thread);
        let sql = "SELECT 1 FROM threads WHERE key = ? AND version = ? AND lease = ?";
        if self.is_in_doubt && self.connection.any(sql, values![thread.key.0, version + 1, batch.lease_state.token])? {
            return Ok(Ok(()));
        }
        let name = &thread.name;
        if version == thread.version {
            return Ok(Err(busy(name)));
        }
        Ok(Err(
            FailureKind::Store.because(format!("thread `{name}` was taken over by another run, so this one stopped"))
        ))
    }
}

/// Frees the thread of a lease that failed, unless another lease has written it since.
pub(crate) fn disown(connection: &(dyn Connection + 'static), lease_state: &LeaseState) -> Result<(), StoreError> {
    let Some(thread) = &lease_state.thread else { return Ok(()) };
    let sql = "UPDATE threads SET owner = NULL WHERE key = ? AND lease = ?";
    connection.execute(sql, values![thread.key.0, lease_state.token])
}

fn expected_version(batch: &Batch, thread: &Thread) -> i64 {
    thread.version + batch.lease_state.commits.load(Ordering::Relaxed)
}
