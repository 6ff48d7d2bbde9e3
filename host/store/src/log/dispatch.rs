//! The statements that write a cluster's run queue.

use osier_graph::{FailureKind, Json};

use super::timer::SCHEDULED_PLACE;
use super::{Commit, Outcome};
use crate::backend::{StoreError, Topic, values};
use crate::reader::{dispatch, first_in_queue};
use crate::{BusyPolicy, CancelMode, Dispatch, QueueOp, QueuedRun, RUN_TIMER};

impl Commit<'_> {
    pub(super) fn write_queue_op(&mut self, op: &QueueOp) -> Result<Outcome, StoreError> {
        match op {
            QueueOp::Push { run, request, is_streamed, on_busy } => self.push(run, request, *is_streamed, *on_busy),
            QueueOp::Take(run) => self.take(run),
            QueueOp::Cancel(run, mode) => self.cancel(run, *mode),
            QueueOp::Expire(time) => {
                self.send("DELETE FROM parts WHERE time < ?", values![*time])?;
                self.send("DELETE FROM dispatches WHERE closed < ?", values![*time])?;
                Ok(Ok(()))
            }
            QueueOp::SignalEdit(thread) => {
                self.topics.insert(Topic::Thread(thread.clone()));
                Ok(Ok(()))
            }
            // `append` inserts these in bulk.
            QueueOp::AddEvent { .. } => Ok(Ok(())),
        }
    }

    /// Takes a run out of its queue, and returns it as it was. `None` if it had already left.
    pub(super) fn close_dispatch(
        &mut self,
        run: &QueuedRun,
        result: Option<&Json>,
    ) -> Result<Option<Dispatch>, StoreError> {
        self.topics.extend([Topic::Progress(run.id.clone()), Topic::Thread(run.thread.clone())]);
        let open = dispatch(self.connection, &run.id)?.filter(|dispatch| !dispatch.is_closed);
        if open.is_some() {
            let sql = "UPDATE dispatches SET closed = ?, result = ? WHERE run = ?";
            self.send(sql, values![self.now, result.map(Json::text), &run.id])?;
        }
        Ok(open)
    }

    /// Deletes the events and results that are kept for the runs of a thread that is being deleted.
    pub(super) fn delete_streams(&self, thread: i64) -> Result<(), StoreError> {
        if !self.connection.dialect().has_dispatches {
            return Ok(());
        }
        let runs = "(SELECT id FROM runs JOIN threads ON name = thread WHERE key = ?)";
        self.send(&format!("DELETE FROM parts WHERE run IN {runs}"), values![thread])?;
        // A dormant run loses its timer with the thread, so nothing would ever close it.
        let sql = format!("DELETE FROM dispatches WHERE (closed IS NOT NULL OR is_dormant = 1) AND run IN {runs}");
        self.send(&sql, values![thread])
    }

    fn push(
        &mut self,
        run: &QueuedRun,
        request: &Json,
        is_streamed: bool,
        on_busy: BusyPolicy,
    ) -> Result<Outcome, StoreError> {
        let QueuedRun { id, thread, graph, .. } = run;
        if dispatch(self.connection, id)?.is_some() {
            return Ok(Ok(()));
        }
        if let Some(first) = first_in_queue(self.connection, thread)? {
            if first.run.graph != *graph {
                let problem = format!("thread `{thread}` has a run of the graph `{}`", first.run.graph);
                return Ok(Err(FailureKind::Conflict.because(problem)));
            }
            match on_busy {
                BusyPolicy::Wait => {}
                BusyPolicy::Refuse => {
                    return Ok(Err(FailureKind::Busy.because(format!("thread `{thread}` already has a run"))));
                }
                BusyPolicy::Cancel(mode) => {
                    // Only the first can be running. The others find out when they are taken.
                    self.topics.insert(Topic::Stop(first.run.id.clone()));
                    let sql = "UPDATE dispatches SET halt = ?2 WHERE thread = ?1 AND closed IS NULL AND halt < ?2";
                    self.send(sql, values![thread, mode as i64])?;
                    let sql = "SELECT run FROM dispatches WHERE thread = ? AND closed IS NULL AND is_dormant = 1";
                    for dormant in self.connection.rows(sql, values![thread], |row| row.text(0))? {
                        self.wake_run(thread, &dormant)?;
                    }
                }
            }
        }
        self.accept_run(run, request)?;
        // The timer is looked up, since a run that a lone server left may have parked, or may have been woken.
        let sql = "WITH timer AS (SELECT stage FROM timers JOIN runs USING (thread, id) WHERE kind = ?8 AND id = ?1)
                   INSERT INTO dispatches
                       (run, thread, graph, streams, attempt, halt, created, is_temporary, user_name, webhook, is_dormant, place)
                   SELECT ?1, ?2, ?3, ?4, 0, 0, ?5, ?6, ?7, ?10, (SELECT count(*) FROM timer),
                       CASE WHEN (SELECT stage FROM timer) = 'pending' THEN ?9 ELSE coalesce(max(place), 0) + 1 END
                   FROM dispatches WHERE thread = ?2 AND closed IS NULL AND place < ?9";
        let user = run.user.as_deref();
        self.send(
            sql,
            values![
                id,
                thread,
                graph,
                is_streamed,
                run.created,
                run.is_temporary,
                user,
                RUN_TIMER,
                SCHEDULED_PLACE,
                run.webhook.as_deref()
            ],
        )?;
        Ok(Ok(()))
    }

    fn take(&self, run: &QueuedRun) -> Result<Outcome, StoreError> {
        let sql =
            "UPDATE dispatches SET attempt = ?2 WHERE run = ?1 AND attempt < ?2 AND closed IS NULL AND is_dormant = 0";
        if !self.connection.any(sql, values![&run.id, run.attempt])? {
            return Ok(Err(FailureKind::Busy.because("the run is over or dormant, or a later attempt has taken it")));
        }
        // The version goes up by two, so that the old lease cannot mistake this for its own commit whose answer was lost.
        let sql = "UPDATE threads SET version = version + 2, owner = NULL WHERE name = ?1 AND graph = ?2
                   AND owner IS NOT NULL AND lease = (SELECT lease FROM runs WHERE thread = ?1 AND id = ?3)";
        self.send(sql, values![&run.thread, &run.graph, &run.id])?;
        Ok(Ok(()))
    }

    fn cancel(&mut self, run: &QueuedRun, mode: CancelMode) -> Result<Outcome, StoreError> {
        let sql =
            "UPDATE dispatches SET halt = CASE WHEN halt < ?2 THEN ?2 ELSE halt END WHERE run = ?1 AND closed IS NULL";
        if !self.connection.any(sql, values![&run.id, mode as i64])? {
            return Ok(Err(FailureKind::Input.because("the run is over")));
        }
        self.wake_run(&run.thread, &run.id)?;
        self.topics.insert(Topic::Stop(run.id.clone()));
        Ok(Ok(()))
    }
}
