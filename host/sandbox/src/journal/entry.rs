//! What a journal holds. This is a stored format: add to it, and change nothing in it.

use osier_graph::state::Write;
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
    /// A child task is about to start.
    Child {
        call: CallId,
    },
    /// That child, or a task below it, is about to send its first unsafe request.
    ChildIntent {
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
    /// A question was first asked, and times out at this many milliseconds since 1970.
    Deadline {
        call: CallId,
        at: i64,
    },
    /// Nobody answered it by then.
    TimedOut {
        call: CallId,
        has_default: bool,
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
    /// What a child task wrote, which becomes part of its caller's result.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<Write>,
    /// Set if many tasks get the same `value`. That is then stored once, under this digest, and the entry has null.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_as: Option<Digest>,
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

    /// For a caller's journal: the child of `call` has an entry that [`is_intent`](Self::is_intent).
    pub fn child_sent_request(call: CallId, description: &str) -> Self {
        Self(JournalRecord::ChildIntent { call, request: description.to_owned() })
    }

    /// The digest and the value of a [shared reply](CallReply::shared).
    pub fn shared_reply(&mut self) -> Option<(Digest, &mut Json)> {
        let JournalRecord::Reply { reply, .. } = &mut self.0 else { return None };
        Some((reply.shared_as?, reply.value.as_mut().ok()?))
    }

    /// Whether it notes the start of a child task.
    pub fn is_child(&self) -> bool {
        matches!(self.0, JournalRecord::Child { .. })
    }

    /// Whether it announces an unsafe request, of the task or of one below it.
    pub fn is_intent(&self) -> bool {
        matches!(self.0, JournalRecord::Intent { .. } | JournalRecord::ChildIntent { .. })
    }

    /// Whether it records something that must not happen twice: a change outside the task, or a person's answer.
    pub fn is_effect(&self) -> bool {
        match &self.0 {
            JournalRecord::Reply { reply, .. } => reply.retention == Retention::Always,
            JournalRecord::Answer { .. } | JournalRecord::Decision { .. } => true,
            JournalRecord::TimedOut { has_default, .. } => *has_default,
            _ => self.is_intent(),
        }
    }
}

impl JournalRecord {
    /// About how much room the record takes.
    pub fn bytes(&self) -> usize {
        const OVERHEAD: usize = 128;
        OVERHEAD
            + match self {
                Self::Clock(readings) => size_of_val(&readings[..]),
                Self::Intent { request, .. } | Self::ChildIntent { request, .. } => request.len(),
                Self::Reply { reply, .. } => reply.bytes(),
                Self::Task(value)
                | Self::Answer { value, .. }
                | Self::Progress { value, .. }
                | Self::Decision { decision: PauseDecision::Response(value), .. } => value.text().len(),
                Self::Deadline { .. } | Self::TimedOut { .. } => 0,
                Self::Seed(_) | Self::Child { .. } | Self::Sleep { .. } | Self::Decision { .. } | Self::Failed => 0,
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
    /// A number that, but for chance, differs from that of any other call.
    pub fn number(self) -> u64 {
        u64::from_be_bytes(*self.digest(&[]).0.first_chunk().expect("a digest has 32 bytes"))
    }

    /// A digest of this id and of `salt`.
    pub(super) fn digest(self, salt: &[u8]) -> Digest {
        Digest::of([salt, &self.content.0, &self.serial.to_be_bytes()].concat())
    }
}

impl CallReply {
    pub fn new(value: Json, retention: Retention) -> Self {
        Self::of(Ok(value), retention)
    }

    pub fn failed(failure: Failure, retention: Retention) -> Self {
        Self::of(Err(failure), retention)
    }

    pub fn of(value: Result<Json, Failure>, retention: Retention) -> Self {
        Self { value, retention, usage: None, pieces: Vec::new(), writes: Vec::new(), shared_as: None }
    }

    /// A large reply that seldom changes, and so is stored once however many tasks get it.
    pub fn shared(value: Json, retention: Retention) -> Self {
        Self { shared_as: Some(Digest::of(value.text())), ..Self::new(value, retention) }
    }

    fn bytes(&self) -> usize {
        let last = match &self.value {
            Ok(value) => value.text().len(),
            Err(failure) => failure.message.len(),
        };
        let others = self.pieces.iter().map(|(_, piece)| piece).chain(self.writes.iter().map(|write| &write.value));
        last + others.map(|value| value.text().len()).sum::<usize>()
    }
}
