//! What a journal holds. This is a stored format: add to it, and change nothing in it.

use osier_graph::{Digest, Failure, Json, Usage};
use serde::{Deserialize, Serialize};

/// One record of a task's journal. A journal is only ever appended to.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct JournalEntry(pub(super) JournalRecord);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum JournalRecord {
    Seed(Digest),
    /// What the guest was told of its task, such as the run's id, which a later run would tell it differently.
    Task(Json),
    /// Further readings of the clock.
    Clock(Vec<ClockReading>),
    /// An unsafe request is about to be sent.
    Intent {
        call: CallId,
        request: String,
    },
    /// A sleep began, and ends at this many nanoseconds since 1970.
    Sleep {
        call: CallId,
        until: u64,
    },
    /// How far a call had come when it stopped to ask. If it is settled, no request of its own is left unanswered.
    Progress {
        call: CallId,
        value: Json,
        is_settled: bool,
    },
    Reply {
        call: CallId,
        reply: CallReply,
    },
    Answer {
        call: CallId,
        value: Json,
    },
    /// What a person said to do about an unsafe request, which may have come `instead_of` a recorded one.
    Decision {
        call: CallId,
        decision: PauseDecision,
        instead_of: Option<CallId>,
    },
    /// The attempt that made the entries so far failed.
    Failed,
}

/// Names a call or question within a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallId {
    pub(super) content: Digest,
    /// Distinguishes calls that have the same content.
    pub(super) serial: u32,
}

/// Nanoseconds since 1970, and how many times in a row the clock gave them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ClockReading(pub u64, pub u64);

/// The result of a call, as the journal stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallReply {
    pub value: Result<Json, Failure>,
    #[serde(rename = "keep")]
    pub retention: Retention,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// What the guest was given before `value`, if the reply came in pieces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pieces: Vec<(Position, Json)>,
}

/// When a reply or a piece came, as the number of replies and then of pieces so far. A replay keeps this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(pub(super) u64, pub(super) u64);

/// Whether a reply is still replayed after its task has failed and is retried. Until then, every reply is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retention {
    /// The call had an effect, which must not happen twice.
    Always,
    /// Only if such an effect followed it. Otherwise a task that reads a counter and writes it back, plus
    /// one, would read its own write on the retry and add one again.
    BeforeEffect,
    /// The retry makes the call again.
    Never,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum PauseDecision {
    Retry,
    Fail,
    Response(Json),
}

impl JournalEntry {
    /// Closes an attempt that failed. Of what came before, only answers and effects still apply.
    pub fn failed() -> Self {
        Self(JournalRecord::Failed)
    }
}

impl JournalRecord {
    /// About how much room the record takes.
    pub fn bytes(&self) -> usize {
        const OVERHEAD: usize = 128;
        OVERHEAD
            + match self {
                Self::Clock(readings) => size_of_val(&readings[..]),
                Self::Intent { request, .. } => request.len(),
                Self::Reply { reply, .. } => reply.bytes(),
                Self::Task(value)
                | Self::Answer { value, .. }
                | Self::Progress { value, .. }
                | Self::Decision { decision: PauseDecision::Response(value), .. } => value.text().len(),
                Self::Seed(_) | Self::Sleep { .. } | Self::Decision { .. } | Self::Failed => 0,
            }
    }
}

impl Position {
    /// Of the task's `order`th reply, which is before any piece that followed it.
    pub fn of_reply(order: u64) -> Self {
        Self(order, 0)
    }
}

impl CallId {
    /// A digest of this id and of `salt`.
    pub(super) fn digest(self, salt: &[u8]) -> Digest {
        Digest::of([salt, &self.content.0, &self.serial.to_be_bytes()].concat())
    }
}

impl CallReply {
    pub fn new(value: Json, retention: Retention) -> Self {
        Self { value: Ok(value), retention, usage: None, pieces: Vec::new() }
    }

    pub fn failed(failure: Failure, retention: Retention) -> Self {
        Self { value: Err(failure), retention, usage: None, pieces: Vec::new() }
    }

    fn bytes(&self) -> usize {
        let last = match &self.value {
            Ok(value) => value.text().len(),
            Err(failure) => failure.message.len(),
        };
        last + self.pieces.iter().map(|(_, piece)| piece.text().len()).sum::<usize>()
    }
}
