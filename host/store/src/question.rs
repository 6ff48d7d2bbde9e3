//! The questions of a run that is still going on. Once it has ended, they are in its [`RunEnd`](crate::RunEnd).

use osier_graph::Name;
use serde::{Deserialize, Serialize};

use crate::PendingQuestion;

/// One change to the open questions of a lease's thread.
pub enum QuestionOp {
    Open(Box<PendingQuestion>),
    /// Takes the question's id.
    Close(String),
    CloseAll,
    /// Notes that the answers of the queued run with this id are in the thread's journals.
    TakeAnswers(String),
    /// Signals that an answer has been queued for the thread of this name. It needs no lease on that.
    SignalAnswers(String),
}

/// A question that nobody answered before its deadline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TimedOutQuestion {
    pub id: String,
    pub node: Name,
    /// Milliseconds since 1970.
    pub deadline: i64,
}

impl From<QuestionOp> for crate::Op {
    fn from(op: QuestionOp) -> Self {
        Self::Question(op)
    }
}
