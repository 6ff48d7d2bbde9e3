//! The statements that write timers, and that make runs dormant and wake them.

use super::Commit;
use crate::backend::{StoreError, values};
use crate::reader::dispatch;
use crate::{QueuedRun, RUN_TIMER, Timer, TimerOp};

/// The place of a scheduled run in a cluster's queue, which is behind every run that may start.
pub(super) const SCHEDULED_PLACE: i64 = 1 << 62;

impl Commit<'_> {
    pub(super) fn write_timer_op(&self, op: &TimerOp) -> Result<(), StoreError> {
        match op {
            TimerOp::Set(timer) => self.set_timer(timer),
            TimerOp::Clear { kind, id, due } => self.send(
                "DELETE FROM timers WHERE kind = ? AND id = ? AND due = coalesce(?, due)",
                values![kind, id, *due],
            ),
        }
    }

    /// Gives a run that is about to be accepted its timer. One that is stored already may have fired, and gets none.
    pub(super) fn schedule_run(&self, run: &QueuedRun, due: i64) -> Result<(), StoreError> {
        if self.connection.any("SELECT 1 FROM runs WHERE thread = ? AND id = ?", values![&run.thread, &run.id])? {
            return Ok(());
        }
        self.set_timer(&Timer::of_run(run, due))
    }

    pub(super) fn park_run(&self, run: &QueuedRun, due: i64) -> Result<(), StoreError> {
        let sql = "SELECT wakes_early FROM runs WHERE thread = ? AND id = ? AND ending IS NULL";
        let Some(wakes_early) = self.connection.row(sql, values![&run.thread, &run.id], |row| row.integer(0))? else {
            return Ok(());
        };
        if self.connection.dialect().has_dispatches {
            // A run that was cancelled as it parked is dispatched again at once, to be closed.
            let is_cancelled = run.attempt.is_some()
                && dispatch(self.connection, &run.id)?.is_some_and(|dispatch| dispatch.cancel.is_some());
            let sql = "UPDATE dispatches SET parked_by = attempt, is_dormant = ? WHERE run = ?";
            self.send(sql, values![!is_cancelled, &run.id])?;
            if is_cancelled {
                return Ok(());
            }
            // The runs behind it may wait for days, and must not keep other graphs and users out for that long.
            let sql = "UPDATE dispatches SET has_woken = 1 WHERE thread = ? AND closed IS NULL AND has_woken = 0";
            self.send(sql, values![&run.thread])?;
        }
        // The process did not die, so the attempt does not count as a crash.
        let sql = "UPDATE runs SET attempts = 0, solo_attempts = 0 WHERE thread = ? AND id = ?";
        self.send(sql, values![&run.thread, &run.id])?;
        self.set_timer(&Timer::of_run(run, if wakes_early == 1 { self.now } else { due }))
    }

    /// Does nothing unless the run is dormant. A scheduled one goes behind its thread's other runs.
    pub(super) fn wake_run(&self, thread: &str, id: &str) -> Result<(), StoreError> {
        let sql = "UPDATE runs SET wakes_early = 0, position = CASE stage
                       WHEN 'pending' THEN (SELECT max(position) + 1 FROM runs WHERE thread = ?1) ELSE position
                   END
                   WHERE thread = ?1 AND id = ?2 AND EXISTS (SELECT 1 FROM timers WHERE kind = ?3 AND timers.id = ?2)";
        self.send(sql, values![thread, id, RUN_TIMER])?;
        self.send("DELETE FROM timers WHERE kind = ? AND id = ?", values![RUN_TIMER, id])?;
        if !self.connection.dialect().has_dispatches {
            return Ok(());
        }
        let sql = "UPDATE dispatches SET is_dormant = 0, has_woken = 1, place = CASE WHEN place < ?3 THEN place ELSE (
                       SELECT coalesce(max(place), 0) + 1 FROM dispatches WHERE thread = ?1 AND closed IS NULL AND place < ?3
                   ) END WHERE run = ?2 AND is_dormant = 1";
        self.send(sql, values![thread, id, SCHEDULED_PLACE])
    }

    /// Makes the timer of the thread's parked run due. A run that has yet to park is marked, and is due as it parks.
    pub(super) fn wake_early(&self, thread: &str) -> Result<(), StoreError> {
        let begun = "thread = ?1 AND ending IS NULL AND stage <> 'pending'";
        self.send(&format!("UPDATE runs SET wakes_early = 1 WHERE {begun}"), values![thread])?;
        let sql = format!(
            "UPDATE timers SET due = ?3 WHERE kind = ?2 AND due > ?3 AND id IN (SELECT id FROM runs WHERE {begun})"
        );
        self.send(&sql, values![thread, RUN_TIMER, self.now])
    }

    pub(super) fn set_timer(&self, timer: &Timer) -> Result<(), StoreError> {
        let Timer { kind, id, graph, user, thread, due, data } = timer;
        let sql =
            "INSERT INTO timers (kind, id, graph, thread, due, data, user_name) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                   ON CONFLICT (kind, id) DO UPDATE SET graph = ?3, thread = ?4, due = ?5, data = ?6, user_name = ?7";
        self.send(
            sql,
            values![kind, id, graph, thread.as_deref(), *due, data.text(), user.as_deref().unwrap_or_default()],
        )
    }
}
