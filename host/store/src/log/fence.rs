//! Deciding which batches may be written: those whose attempt is their run's latest, and whose thread is as they left it.

use std::sync::atomic::Ordering;

use osier_graph::FailureKind;

use super::{Commit, Outcome};
use crate::engine::{Connection, Done, Fault, Value, encode, values};
use crate::hold::busy;
use crate::lease::LeaseState;
use crate::writer::Batch;
use crate::{Op, Standing, Thread};

impl Commit<'_> {
    /// `None` for each batch that is to be written, whose thread's row has then been updated.
    ///
    /// Each check is sent for all the batches before any answer is read, so the round trips do not grow with their number.
    pub(super) fn admit(&self, batches: &[Batch]) -> Result<Vec<Option<Outcome>>, Fault> {
        let mut verdicts: Vec<_> = batches.iter().map(|batch| batch.failure().map(Err)).collect();
        for index in self.failing(batches, &verdicts, Self::check_attempt)? {
            verdicts[index] = Some(Err(FailureKind::Store.because("the run has been handed to another worker")));
        }
        for index in self.failing(batches, &verdicts, Self::advance_thread)? {
            verdicts[index] = Some(self.why_not(&batches[index])?);
        }
        Ok(verdicts)
    }

    /// The undecided batches for which `send` sent statements, none of which found a row.
    fn failing(
        &self,
        batches: &[Batch],
        verdicts: &[Option<Outcome>],
        send: fn(&Self, &Batch) -> Result<usize, Fault>,
    ) -> Result<Vec<usize>, Fault> {
        let mut senders = Vec::new();
        for (index, batch) in batches.iter().enumerate().filter(|(index, _)| verdicts[*index].is_none()) {
            senders.extend(std::iter::repeat_n(index, send(self, batch)?));
        }
        if senders.is_empty() {
            return Ok(senders);
        }
        let counts = self.connection.settle()?;
        let answers = Vec::from_iter(senders.iter().zip(&counts[counts.len() - senders.len()..]));
        let by_batch = answers.chunk_by(|one, next| one.0 == next.0);
        Ok(by_batch
            .filter(|answers| answers.iter().all(|answer| *answer.1 == 0))
            .map(|answers| *answers[0].0)
            .collect())
    }

    fn check_attempt(&self, batch: &Batch) -> Result<usize, Fault> {
        let Some((run, attempt)) = batch.ops().find_map(Op::attempt) else { return Ok(0) };
        self.send("SELECT 1 FROM dispatches WHERE run = ? AND attempt = ?", values![run, attempt]).map(|()| 1)
    }

    /// Claims, moves on or releases a thread, in one write of its row.
    fn advance_thread(&self, batch: &Batch) -> Result<usize, Fault> {
        let Some(thread) = &batch.lease_state.thread else { return Ok(0) };
        let (mut head, mut last) = (None, None);
        for op in batch.ops() {
            if let Op::Checkpoint(checkpoint) = op {
                head = checkpoint.within.is_none().then_some(checkpoint.id.0).or(head);
                last = last.max(Some(checkpoint.id.0));
            }
        }
        let owner = batch.release().is_none().then_some(self.owner.0);
        let (stop, version) = (batch.release().flatten(), version(batch, thread));
        let (status, (stop, crc)) = (Standing::of(stop).name(), stop.map(encode).transpose()?.unzip());
        let (key, token, Thread { graph, name, .. }) = (thread.key.0, batch.lease_state.token, &**thread);
        let row = values![key, version, owner, status, stop, crc, head, last, self.now, token, graph, name];
        if version == 0 {
            return self.store_thread(row).map(|()| 2);
        }
        let sql = "UPDATE threads SET version = ?2 + 1, owner = ?3, status = ?4, stop = ?5, crc = ?6, head = coalesce(?7, head),
                       last = CASE WHEN ?8 > last THEN ?8 ELSE last END, updated = CASE WHEN ?8 > 0 THEN ?9 ELSE updated END,
                       lease = ?10
                   WHERE key = ?1 AND version = ?2";
        self.send(sql, &row[..10]).map(|()| 1)
    }

    /// Takes over the row that was made ahead of the thread's first run or, if there is none, makes one.
    fn store_thread(&self, row: &[Value<'_>]) -> Done {
        let sql = "UPDATE threads SET key = ?1, version = ?2 + 1, owner = ?3, status = ?4, stop = ?5, crc = ?6,
                       head = coalesce(?7, 0), last = coalesce(?8, 0), updated = ?9, lease = ?10, graph = ?11
                   WHERE name = ?12 AND graph = '' AND NOT EXISTS (SELECT 1 FROM threads WHERE key = ?1)
                       AND NOT EXISTS (SELECT 1 FROM threads WHERE name = ?12 AND graph = ?11)";
        self.send(sql, row)?;
        let sql = "INSERT INTO threads (key, version, owner, status, stop, crc, head, last, created, updated, lease, graph, name)
                   VALUES (?1, ?2 + 1, ?3, ?4, ?5, ?6, coalesce(?7, 0), coalesce(?8, 0), ?9, ?9, ?10, ?11, ?12)
                   ON CONFLICT DO NOTHING";
        self.send(sql, row)
    }

    /// Why a thread is not at the version that its lease expects.
    fn why_not(&self, batch: &Batch) -> Result<Outcome, Fault> {
        let Some(thread) = &batch.lease_state.thread else { return Ok(Ok(())) };
        let (sql, version) =
            ("SELECT 1 FROM threads WHERE key = ? AND version = ? AND lease = ?", version(batch, thread));
        Ok(
            if self.is_in_doubt
                && self.connection.any(sql, values![thread.key.0, version + 1, batch.lease_state.token])?
            {
                Ok(())
            } else if version == thread.version {
                Err(busy(&thread.name))
            } else {
                let name = &thread.name;
                Err(FailureKind::Store
                    .because(format!("thread `{name}` was taken over by another run, so this one stopped")))
            },
        )
    }
}

/// Frees the thread of a lease that failed, unless it has been leased since.
pub(crate) fn disown(connection: &(dyn Connection + 'static), lease_state: &LeaseState) -> Done {
    let Some(thread) = &lease_state.thread else { return Ok(()) };
    connection
        .any("UPDATE threads SET owner = NULL WHERE key = ? AND lease = ?", values![thread.key.0, lease_state.token])
        .map(drop)
}

fn version(batch: &Batch, thread: &Thread) -> i64 {
    thread.version + batch.lease_state.commits.load(Ordering::Relaxed)
}
