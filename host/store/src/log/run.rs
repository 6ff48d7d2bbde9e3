//! The statements that write the records of runs.

use std::sync::atomic::Ordering;

use osier_graph::Json;

use super::Commit;
use crate::backend::{StoreError, encode, values};
use crate::lease::LeaseState;
use crate::{CancelMode, QueuedRun, RunOp, Stage, Status, ThreadBefore};

/// The position `?6` or, if that is null, the one after the last run of the thread `?1`.
const POSITION: &str = "coalesce(?6, (SELECT coalesce(max(position), 0) + 1 FROM runs WHERE thread = ?1))";

impl Commit<'_> {
    pub(super) fn write_run_op(&mut self, lease: &LeaseState, op: &RunOp) -> Result<(), StoreError> {
        match op {
            RunOp::Accept { run, request } => self.accept_run(run, request),
            RunOp::Begin { run, request, stage, before } => {
                self.begin_run(lease, run, request.as_ref(), *stage, before)
            }
            RunOp::CountAttempts { run, attempts } => {
                let sql =
                    "UPDATE runs SET attempts = ?, solo_attempts = ?, attempted_at = ? WHERE thread = ? AND id = ?";
                self.send(sql, values![attempts.total, attempts.solo, attempts.mark, &run.thread, &run.id])
            }
            RunOp::Park { run, due } => self.park_run(run, *due),
            RunOp::Wake { thread, id } => self.wake_run(thread, id),
            RunOp::WakeEarly { thread } => self.wake_early(thread),
            RunOp::End { run, outcome } => {
                let sql =
                    "UPDATE runs SET stage = ?, updated = ?, ending = ? WHERE thread = ? AND id = ? AND ending IS NULL";
                let (ending, _) = encode(outcome)?;
                self.add_webhook(run, &ending)?;
                self.send(sql, values![outcome.stage().to_string(), self.now, ending, &run.thread, &run.id])
            }
            RunOp::Close { run, roll_back, result } => self.close_run(lease, run, *roll_back, result.as_ref()),
            RunOp::Forget { thread, id } => self.forget_run(thread, id),
        }
    }

    pub(super) fn accept_run(&self, run: &QueuedRun, request: &Json) -> Result<(), StoreError> {
        if let Some(due) = run.not_before {
            self.schedule_run(run, due)?;
        }
        self.create_thread(&run.thread, Some(&run.graph), run.user.as_deref())?;
        self.send("UPDATE threads SET intended = ? WHERE name = ? AND graph = ''", values![&run.graph, &run.thread])?;
        let sql = format!(
            "INSERT INTO runs (thread, id, stage, updated, body, crc, position)
             VALUES (?1, ?2, 'pending', ?3, ?4, ?5, {POSITION}) ON CONFLICT DO NOTHING"
        );
        let (body, crc) = encode(&run.stored_with(request))?;
        self.send(&sql, values![&run.thread, &run.id, self.now, body, crc, run.position])
    }

    /// A run that is resumed keeps the point that it rolls back to, unless something else has written the thread since.
    fn begin_run(
        &self,
        lease: &LeaseState,
        run: &QueuedRun,
        request: Option<&Json>,
        stage: Stage,
        before: &ThreadBefore,
    ) -> Result<(), StoreError> {
        let Some(thread) = &lease.thread else { return Ok(()) };
        let has_open_step = before.head.0 > 0 && before.end.as_ref().is_none_or(|end| end.status != Status::Done);
        lease.saves_deleted_rows.store(has_open_step, Ordering::Relaxed);

        let (before, _) = encode(before)?;
        let stage = stage.to_string();
        if let Some(request) = request {
            let sql = format!(
                "INSERT INTO runs (thread, id, updated, body, crc, position, stage, before, lease, first_version, attempts)
                 VALUES (?1, ?2, ?3, ?4, ?5, {POSITION}, ?7, ?8, ?9, ?10, 1) ON CONFLICT DO NOTHING"
            );
            let (body, crc) = encode(&run.stored_with(request))?;
            let row = values![
                &run.thread,
                &run.id,
                self.now,
                body,
                crc,
                run.position,
                &stage,
                &before,
                lease.token,
                thread.version
            ];
            self.send(&sql, row)?;
        }
        // This matches nothing if the row has just been inserted.
        let sql = "UPDATE runs SET stage = ?3, updated = ?4, lease = ?5,
                       attempts = CASE WHEN attempts = 0 THEN 1 ELSE attempts END,
                       before = CASE WHEN lease = ?6 THEN before ELSE ?7 END,
                       first_version = CASE WHEN lease = ?6 THEN first_version ELSE ?8 END
                   WHERE thread = ?1 AND id = ?2 AND (lease IS NULL OR lease <> ?5)";
        self.send(
            sql,
            values![&run.thread, &run.id, stage, self.now, lease.token, thread.lease, before, thread.version],
        )
    }

    fn close_run(
        &mut self,
        lease: &LeaseState,
        run: &QueuedRun,
        mut roll_back: bool,
        result: Option<&Json>,
    ) -> Result<(), StoreError> {
        if run.attempt.is_some() {
            let Some(dispatch) = self.close_dispatch(run, result)? else { return Ok(()) };
            roll_back |= dispatch.cancel == Some(CancelMode::RollBack);
        }
        if run.is_temporary {
            let sql = "SELECT key FROM threads WHERE name = ?";
            let key = match &lease.thread {
                Some(thread) => Some(thread.key.0),
                None => self.connection.row(sql, values![&run.thread], |row| row.integer(0))?,
            };
            return key.map_or(Ok(()), |key| self.delete_thread(key));
        }
        if roll_back {
            self.roll_back(run)?;
        }
        // A run's own lease knows whether rows may have been saved, which spares most runs these statements.
        if lease.thread.is_none() || lease.saves_deleted_rows.load(Ordering::Relaxed) {
            self.discard_deleted_rows(&run.thread, &run.id)?;
        }
        Ok(())
    }

    pub(super) fn forget_run(&self, thread: &str, id: &str) -> Result<(), StoreError> {
        self.send("DELETE FROM runs WHERE thread = ? AND id = ?", values![thread, id])
    }
}
