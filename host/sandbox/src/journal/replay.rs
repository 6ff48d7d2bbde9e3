//! Folds a task's stored journal into the state of each call, from which this run of the task replays.

use std::collections::HashMap;

use indexmap::IndexMap;
use osier_graph::{Digest, FailureKind, Json};

use super::clock::Clock;
use super::entry::{CallId, CallReply, JournalRecord, PauseDecision, Retention};

#[derive(Default)]
pub struct ReplayState {
    pub seed: Option<Digest>,
    pub task_info: Option<Json>,
    pub clock: Clock,
    /// In the order in which they were first recorded.
    pub calls: IndexMap<CallId, RecordedCall>,
    /// For each content, the serials that were kept at the latest failure. They are matched first. So if a
    /// request succeeded at its second try, the retry's first try gets that reply and is not sent.
    survivors: HashMap<Digest, Vec<u32>>,
    /// How many pieces of replies there have been.
    pub pieces: u64,
    /// How many replies there have been.
    pub order: u64,
    pub bytes: usize,
    /// Whether a person has answered any question.
    pub has_answers: bool,
}

pub struct RecordedCall {
    pub state: CallState,
    /// What the call was, if it is an unsafe request that the task is expected to make again.
    pub expected: Option<String>,
    pub progress: Option<Json>,
    was_unsafe: bool,
    /// Whether an earlier try had an unknown outcome. An error from a later try does not settle that.
    in_doubt: bool,
    /// How many clock readings came before the call.
    readings: usize,
    bytes: usize,
}

#[derive(Clone)]
pub enum CallState {
    /// To be made live, without asking.
    Open,
    Asleep {
        until: u64,
    },
    /// Sent, with no reply.
    Unknown,
    /// It stopped between two of its requests, and goes on from its progress.
    Suspended,
    /// A person chose to fail the call, which was `sent` before or else held back.
    GivenUp {
        order: u64,
        sent: bool,
    },
    Replied {
        order: u64,
        reply: CallReply,
    },
    Answered(Json),
    /// A question that waits until this many milliseconds since 1970.
    Asked {
        deadline: i64,
    },
    TimedOut {
        has_default: bool,
    },
}

impl ReplayState {
    pub fn apply(&mut self, record: JournalRecord) {
        let bytes = record.bytes();
        self.bytes += bytes;
        let (call, state) = match record {
            JournalRecord::Seed(seed) => return self.seed = Some(seed),
            JournalRecord::Task(info) => return self.task_info = Some(info),
            JournalRecord::Clock(readings) => return self.clock.restore(readings),
            JournalRecord::Failed => return self.fail(),
            JournalRecord::Intent { call, request } => {
                let readings = self.clock.len();
                let recorded = self.recorded(call);
                // Until the task fails, a request stays expected even if a decision reopened it.
                recorded.in_doubt |= recorded.expected.is_some();
                recorded.expected = Some(request);
                recorded.was_unsafe = true;
                recorded.readings = readings;
                (call, CallState::Unknown)
            }
            JournalRecord::Child { call } => {
                let readings = self.clock.len();
                let recorded = self.recorded(call);
                recorded.was_unsafe = true;
                recorded.readings = readings;
                (call, CallState::Open)
            }
            JournalRecord::ChildIntent { call, request } => {
                let recorded = self.recorded(call);
                // A child that goes on to fail has still had its effect.
                recorded.in_doubt = true;
                recorded.expected = Some(request);
                (call, CallState::Unknown)
            }
            JournalRecord::Sleep { call, until } => (call, CallState::Asleep { until }),
            JournalRecord::Reply { call, reply } => {
                self.pieces = self.pieces.max(reply.pieces.last().map_or(0, |(position, _)| position.1));
                (call, CallState::Replied { order: self.next_order(), reply })
            }
            JournalRecord::Progress { call, value, is_settled } => {
                let recorded = self.recorded(call);
                recorded.progress = Some(value);
                (call, if is_settled { CallState::Suspended } else { recorded.state.clone() })
            }
            JournalRecord::Answer { call, value } => {
                self.has_answers = true;
                (call, CallState::Answered(value))
            }
            JournalRecord::Deadline { call, at } => (call, CallState::Asked { deadline: at }),
            JournalRecord::TimedOut { call, has_default } => (call, CallState::TimedOut { has_default }),
            JournalRecord::Decision { call, decision, instead_of } => (call, self.decide(decision, instead_of)),
        };
        let recorded = self.recorded(call);
        recorded.state = state;
        recorded.bytes += bytes;
    }

    pub fn next_order(&mut self) -> u64 {
        self.order += 1;
        self.order
    }

    /// The id of the call that is the given occurrence of `content`, counting from 0.
    pub fn id(&self, content: Digest, occurrence: usize) -> CallId {
        let survivors = self.survivors.get(&content).map_or(&[][..], Vec::as_slice);
        let others = (0..).filter(|serial| !survivors.contains(serial));
        let serial = survivors.iter().copied().chain(others).nth(occurrence).expect("serials do not run out");
        CallId { content, serial }
    }

    fn recorded(&mut self, call: CallId) -> &mut RecordedCall {
        let readings = self.clock.len();
        let new = RecordedCall {
            state: CallState::Open,
            expected: None,
            progress: None,
            was_unsafe: false,
            in_doubt: false,
            readings,
            bytes: 0,
        };
        self.calls.entry(call).or_insert(new)
    }

    fn decide(&mut self, decision: PauseDecision, instead_of: Option<CallId>) -> CallState {
        let state = match decision {
            PauseDecision::Fail => return CallState::GivenUp { order: self.next_order(), sent: instead_of.is_none() },
            PauseDecision::Retry => CallState::Open,
            PauseDecision::Response(value) => {
                CallState::Replied { order: self.next_order(), reply: CallReply::new(value, Retention::Always) }
            }
        };
        if let Some(replaced) = instead_of.and_then(|call| self.calls.get_mut(&call)) {
            replaced.expected = None;
        }
        state
    }

    /// Applies a failure: keeps answers and effects, and drops the replies that a retry should fetch again.
    fn fail(&mut self) {
        // The next attempt asks again about each call whose outcome was never settled.
        self.calls.retain(|_, call| !matches!(call.state, CallState::GivenUp { sent: false, .. }));
        for call in self.calls.values_mut() {
            let is_unsettled = match &call.state {
                CallState::GivenUp { .. } => true,
                CallState::Replied { reply, .. } => call.in_doubt && reply.retention != Retention::Always,
                // A decision to retry was given, and not yet acted on.
                CallState::Open => call.expected.is_some(),
                _ => false,
            };
            if is_unsettled {
                call.state = CallState::Unknown;
            }
        }
        let last_effect = self.calls.values().rposition(|call| call.state.is_effect());
        let mut survivors = HashMap::<Digest, Vec<u32>>::new();
        let mut readings = 0;
        for (index, (id, call)) in self.calls.iter_mut().enumerate() {
            let stays = match &call.state {
                CallState::Answered(_) | CallState::Asked { .. } | CallState::TimedOut { has_default: true } => true,
                // The retry asks again, unless the task has already acted on getting no answer.
                CallState::TimedOut { has_default: false } => Some(index) < last_effect,
                CallState::Replied { reply, .. } if reply.retention == Retention::BeforeEffect => {
                    Some(index) < last_effect
                }
                state => state.is_effect(),
            };
            if !stays {
                self.bytes -= std::mem::take(&mut call.bytes);
                call.state = CallState::Open;
                call.expected = None;
                call.progress = None;
                continue;
            }
            readings = readings.max(call.readings);
            survivors.entry(id.content).or_default().push(id.serial);
        }
        for (content, serials) in &mut survivors {
            let earlier = self.survivors.get(content).map_or(&[][..], Vec::as_slice);
            serials.sort_by_key(|serial| (earlier.iter().position(|s| s == serial).unwrap_or(usize::MAX), *serial));
        }
        if survivors.is_empty() {
            self.task_info = None;
        }
        self.survivors = survivors;
        self.clock.truncate(readings);
        // An open call is remembered only so that an unsafe request, made again, does not count as new.
        self.calls.retain(|_, call| !matches!(call.state, CallState::Open) || call.was_unsafe);
    }
}

impl CallState {
    /// Whether the call changed something outside the task, or may have.
    fn is_effect(&self) -> bool {
        match self {
            Self::Unknown | Self::Suspended | Self::GivenUp { .. } => true,
            Self::Replied { reply, .. } => reply.retention == Retention::Always,
            Self::Open | Self::Asleep { .. } | Self::Answered(_) => false,
            Self::Asked { .. } | Self::TimedOut { .. } => false,
        }
    }
}

pub fn given_up() -> CallReply {
    let failure = FailureKind::Node.because("the request was failed by the answer to its pause");
    CallReply::failed(failure, Retention::Never)
}
