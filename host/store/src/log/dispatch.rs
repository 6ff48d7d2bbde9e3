//! The statements that move a dispatched run along. Each may be repeated without harm.

use osier_graph::{FailureKind, Json};

use super::{Commit, Outcome};
use crate::engine::{Done, Fault, Topic, values};
use crate::reader::{dispatch, line};
use crate::{BusyPolicy, CancelMode, QueueOp, QueuedRun, RunAttempt};

impl Commit<'_> {
    pub(super) fn dispatch(&mut self, step: &QueueOp) -> Result<Outcome, Fault> {
        match step {
            QueueOp::Enter { ticket, streams, entrance } => return self.enter(ticket, *streams, *entrance),
            QueueOp::Take(attempt) => return self.take(attempt),
            QueueOp::Halt(dispatch, halt) => self.halt(&dispatch.run, *halt),
            QueueOp::Close(attempt, result) => self.close(attempt, result.as_ref()),
            QueueOp::Expire(time) => {
                self.send("DELETE FROM parts WHERE time < ?", values![*time])?;
                self.send("DELETE FROM dispatches WHERE closed < ?", values![*time])
            }
            // These are written in bulk.
            QueueOp::Part(..) => Ok(()),
        }
        .map(Ok)
    }

    /// Drops what the closed runs of a thread that is being deleted still hold of it.
    pub(super) fn forget_streams(&self, thread: i64) -> Done {
        if !self.connection.dialect().has_dispatches {
            return Ok(());
        }
        let runs = "(SELECT id FROM runs JOIN threads ON name = thread WHERE key = ?)";
        self.send(&format!("DELETE FROM parts WHERE run IN {runs}"), values![thread])?;
        self.send(&format!("DELETE FROM dispatches WHERE closed IS NOT NULL AND run IN {runs}"), values![thread])
    }

    fn enter(&mut self, ticket: &QueuedRun, streams: bool, entrance: BusyPolicy) -> Result<Outcome, Fault> {
        let QueuedRun { id, thread, graph, .. } = ticket;
        if dispatch(self.connection, id)?.is_some() {
            return Ok(Ok(()));
        }
        let ahead = line(self.connection, Some(thread))?;
        match (ahead.first(), entrance) {
            (Some(first), _) if first.graph != *graph => return Ok(Err(crate::other_graph(thread, &first.graph))),
            (Some(_), BusyPolicy::Alone) => return Ok(Err(crate::has_a_run(thread))),
            (_, BusyPolicy::Halt(halt)) => ahead.iter().try_for_each(|other| self.halt(&other.run, halt))?,
            _ => {}
        }
        self.accept(ticket)?;
        let sql = "INSERT INTO dispatches SELECT ?1, ?2, ?3, coalesce(max(place), 0) + 1, ?4, 0, 0, ?5, ?6
                   FROM dispatches WHERE thread = ?2 AND closed IS NULL";
        self.send(sql, values![id, thread, graph, streams, self.now, ticket.temporary]).map(Ok)
    }

    fn take(&self, RunAttempt { run, thread, graph, number }: &RunAttempt) -> Result<Outcome, Fault> {
        let sql = "UPDATE dispatches SET attempt = ?2 WHERE run = ?1 AND attempt < ?2 AND closed IS NULL";
        if !self.connection.any(sql, values![run, *number])? {
            return Ok(Err(FailureKind::Busy.because("the run is over, or a later attempt has taken it")));
        }
        // By two, so that the lease cannot take this for a commit of its own whose answer was lost.
        let sql = "UPDATE threads SET version = version + 2, owner = NULL WHERE name = ?1 AND graph = ?2
                   AND owner IS NOT NULL AND lease = (SELECT lease FROM runs WHERE thread = ?1 AND id = ?3)";
        self.send(sql, values![thread, graph, run]).map(Ok)
    }

    fn halt(&mut self, run: &str, halt: CancelMode) -> Done {
        self.topics.insert(Topic::Stop(run.to_owned()));
        self.send("UPDATE dispatches SET halt = ?2 WHERE run = ?1 AND halt < ?2", values![run, halt as i64])
    }

    fn close(&mut self, RunAttempt { run: id, thread, graph, .. }: &RunAttempt, result: Option<&Json>) -> Done {
        self.topics.insert(Topic::Progress(id.clone()));
        let Some(open) = dispatch(self.connection, id)?.filter(|dispatch| !dispatch.is_closed) else { return Ok(()) };
        if open.is_temporary {
            let key =
                self.connection.row("SELECT key FROM threads WHERE name = ?", values![thread], |row| row.integer(0))?;
            key.map_or(Ok(()), |key| self.delete(key))?;
        } else if open.halt == Some(CancelMode::RollBack) {
            let (id, thread, graph) = (id.clone(), thread.clone(), graph.clone());
            let request = Json::null();
            self.roll_back(&QueuedRun { id, thread, graph, request, temporary: false, created: 0, attempt: None })?;
        }
        self.discard_deleted_rows(thread, id)?;
        self.send(
            "UPDATE dispatches SET closed = ?, result = ? WHERE run = ?",
            values![self.now, result.map(Json::text), id],
        )
    }
}
