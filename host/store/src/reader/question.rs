//! Reading questions, and the queued runs that may answer them.

use osier_graph::Failure;

use super::Reader;
use crate::backend::values;
use crate::{PendingQuestion, TaskEvent, Thread, ThreadKey, TimedOutQuestion};

impl Reader {
    /// What the thread's latest run has asked, if that has not ended.
    pub(super) fn open_questions(&self, thread: &Thread) -> Result<Vec<PendingQuestion>, Failure> {
        if thread.end.is_some() || thread.lease.is_none() {
            return Ok(Vec::new());
        }
        let sql = "SELECT body, crc FROM questions WHERE thread = ? AND lease = ? ORDER BY id";
        self.rows(sql, values![thread.key.0, thread.lease], |row| {
            row.decode(|| format!("a question of thread `{}`", thread.name))
        })
    }

    /// A thread's questions that have timed out, in that order. No journal is decoded.
    pub fn timed_out_questions(&self, thread: ThreadKey) -> Result<Vec<TimedOutQuestion>, Failure> {
        let sql =
            r#"SELECT body, crc FROM notes WHERE thread = ? AND substr(body, 1, 11) = '{"timedout"' ORDER BY seq"#;
        let events = self.rows(sql, values![thread.0], |row| row.decode(|| "a question that timed out".to_owned()))?;
        let questions = events.into_iter().filter_map(|event| match event {
            TaskEvent::TimedOut(question) => Some(question),
            _ => None,
        });
        Ok(questions.collect())
    }

    /// The ids of a thread's first `limit` runs that have not begun and still have their answers, if any, in order.
    pub fn runs_yet_to_begin(&self, thread: &str, limit: u32) -> Result<Vec<String>, Failure> {
        let sql =
            "SELECT id FROM runs WHERE thread = ? AND stage = 'pending' AND answered = 0 ORDER BY position LIMIT ?";
        self.rows(sql, values![thread, limit], |row| row.text(0))
    }

    /// Whether an earlier run has taken this one's answers.
    pub fn are_answers_taken(&self, thread: &str, run: &str) -> Result<bool, Failure> {
        Ok(self.number("SELECT answered FROM runs WHERE thread = ? AND id = ?", values![thread, run])? != 0)
    }
}
