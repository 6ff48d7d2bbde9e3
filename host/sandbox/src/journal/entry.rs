//! What a journal holds. This is a stored format: add to it, and change nothing in it.

use osier_graph::{Digest, Failure, Json, Usage};
use serde::{Deserialize, Serialize};

/// One record of a task's journal. A journal is only ever appended to.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct JournalEntry(pub(super) Record);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Record {
    Seed(Digest),
    /// Further readings of the clock.
    Clock(Vec<Reading>),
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
    Reply {
        call: CallId,
        reply: Reply,
    },
    Answer {
        call: CallId,
        value: Json,
    },
    /// What a person said to do about an unsafe request, which may have come `instead_of` a recorded one.
    Decision {
        call: CallId,
        decision: Decision,
        instead_of: Option<CallId>,
    },
    /// The attempt that made the entries so far failed.
    Failed,
}

/// Names a call or question within a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallId {
    pub(super) content: Digest,
    /// Tells apart those of the same content.
    pub(super) serial: u32,
}

/// Nanoseconds since 1970, and how many times in a row the clock gave them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Reading(pub u64, pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub value: Result<Json, Failure>,
    pub keep: Keep,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// Whether a reply still stands once its task has failed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keep {
    /// The call had an effect, which must not happen twice.
    Always,
    /// Only if such an effect followed. Were a counter read afresh after its increment, it would go up again.
    BeforeEffect,
    Never,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Decision {
    Retry,
    Fail,
    Response(Json),
}

impl JournalEntry {
    /// Closes an attempt that failed. Of what came before, only answers and effects still apply.
    pub fn failed() -> Self {
        Self(Record::Failed)
    }
}

impl Record {
    /// About how much room the record takes.
    pub fn bytes(&self) -> usize {
        const OVERHEAD: usize = 128;
        OVERHEAD
            + match self {
                Self::Clock(readings) => size_of_val(&readings[..]),
                Self::Intent { request, .. } => request.len(),
                Self::Reply { reply: Reply { value: Ok(value), .. }, .. }
                | Self::Answer { value, .. }
                | Self::Decision { decision: Decision::Response(value), .. } => value.text().len(),
                Self::Reply { reply: Reply { value: Err(failure), .. }, .. } => failure.message.len(),
                Self::Seed(_) | Self::Sleep { .. } | Self::Decision { .. } | Self::Failed => 0,
            }
    }
}

impl CallId {
    /// A digest of this id and of `salt`.
    pub(super) fn digest(self, salt: &[u8]) -> Digest {
        Digest::of([salt, &self.content.0, &self.serial.to_be_bytes()].concat())
    }
}

impl Reply {
    pub fn new(value: Json, keep: Keep) -> Self {
        Self { value: Ok(value), keep, usage: None }
    }
}
