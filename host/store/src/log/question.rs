//! The statements that write a running thread's questions.

use super::Commit;
use crate::QuestionOp;
use crate::backend::{StoreError, Topic, encode, values};
use crate::lease::LeaseState;

impl Commit<'_> {
    pub(super) fn write_question_op(&mut self, lease: &LeaseState, op: &QuestionOp) -> Result<(), StoreError> {
        let (key, name) = lease.thread.as_ref().map_or((0, ""), |thread| (thread.key.0, &thread.name));
        match op {
            QuestionOp::Open(question) => {
                let (body, crc) = encode(question)?;
                let sql = "INSERT INTO questions VALUES (?1, ?2, ?3, ?4, ?5)
                           ON CONFLICT (thread, id) DO UPDATE SET lease = ?3, body = ?4, crc = ?5";
                self.send(sql, values![key, &question.id, lease.token, body, crc])
            }
            QuestionOp::Close(id) => self.send("DELETE FROM questions WHERE thread = ? AND id = ?", values![key, id]),
            QuestionOp::CloseAll => self.send("DELETE FROM questions WHERE thread = ?", values![key]),
            QuestionOp::TakeAnswers(run) => {
                self.send("UPDATE runs SET answered = 1 WHERE thread = ? AND id = ?", values![name, run])
            }
            QuestionOp::SignalAnswers(thread) => {
                self.topics.insert(Topic::Answers(thread.clone()));
                Ok(())
            }
        }
    }
}
