//! What a task's earlier runs mean for this one.

use std::collections::HashMap;

use indexmap::IndexMap;
use osier_graph::{Digest, FailureKind, Json};

use super::clock::Clock;
use super::entry::{CallId, Decision, Keep, Record, Reply};

#[derive(Default)]
pub struct Past {
    pub seed: Option<Digest>,
    pub clock: Clock,
    /// In the order in which they were first recorded.
    pub calls: IndexMap<CallId, Recorded>,
    /// For each content, the serials that outlasted the latest failure. They are matched first, so a request
    /// that succeeded at its second try stands in for the first, which is then not repeated.
    survivors: HashMap<Digest, Vec<u32>>,
    /// How many replies there have been.
    pub order: u64,
    pub bytes: usize,
}

pub struct Recorded {
    pub state: State,
    /// What the call was, if it is an unsafe request that the task is expected to make again.
    pub expected: Option<String>,
    was_unsafe: bool,
    /// Whether it was sent again after a sending of unknown outcome, which a later error does not undo.
    in_doubt: bool,
    /// How much of the clock led up to the call.
    readings: usize,
    bytes: usize,
}

#[derive(Clone)]
pub enum State {
    /// To be made live, without asking.
    Open,
    Asleep {
        until: u64,
    },
    /// Sent, with no reply.
    Unknown,
    /// A person chose to fail the call, which was `sent` before or else held back.
    GivenUp {
        order: u64,
        sent: bool,
    },
    Replied {
        order: u64,
        reply: Reply,
    },
    Answered(Json),
}

impl Past {
    pub fn apply(&mut self, record: Record) {
        let bytes = record.bytes();
        self.bytes += bytes;
        let (call, state) = match record {
            Record::Seed(seed) => return self.seed = Some(seed),
            Record::Clock(readings) => return self.clock.restore(readings),
            Record::Failed => return self.fail(),
            Record::Intent { call, request } => {
                let readings = self.clock.len();
                let recorded = self.recorded(call);
                // Until the task fails, a request stays expected even if a decision reopened it.
                recorded.in_doubt |= recorded.expected.is_some();
                (recorded.expected, recorded.was_unsafe, recorded.readings) = (Some(request), true, readings);
                (call, State::Unknown)
            }
            Record::Sleep { call, until } => (call, State::Asleep { until }),
            Record::Reply { call, reply } => (call, State::Replied { order: self.next_order(), reply }),
            Record::Answer { call, value } => (call, State::Answered(value)),
            Record::Decision { call, decision, instead_of } => (call, self.decide(decision, instead_of)),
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

    fn recorded(&mut self, call: CallId) -> &mut Recorded {
        let readings = self.clock.len();
        let new =
            Recorded { state: State::Open, expected: None, was_unsafe: false, in_doubt: false, readings, bytes: 0 };
        self.calls.entry(call).or_insert(new)
    }

    fn decide(&mut self, decision: Decision, instead_of: Option<CallId>) -> State {
        let state = match decision {
            Decision::Fail => return State::GivenUp { order: self.next_order(), sent: instead_of.is_none() },
            Decision::Retry => State::Open,
            Decision::Response(value) => {
                State::Replied { order: self.next_order(), reply: Reply::new(value, Keep::Always) }
            }
        };
        if let Some(replaced) = instead_of.and_then(|call| self.calls.get_mut(&call)) {
            replaced.expected = None;
        }
        state
    }

    /// Forgets all that a new attempt should do afresh.
    fn fail(&mut self) {
        // What was never settled, the next attempt asks about again.
        self.calls.retain(|_, call| !matches!(call.state, State::GivenUp { sent: false, .. }));
        for call in self.calls.values_mut() {
            let is_unsettled = match &call.state {
                State::GivenUp { .. } => true,
                State::Replied { reply, .. } => call.in_doubt && reply.keep != Keep::Always,
                // A decision to retry was given, and not yet acted on.
                State::Open => call.expected.is_some(),
                _ => false,
            };
            if is_unsettled {
                call.state = State::Unknown;
            }
        }
        let last_effect = self.calls.values().rposition(|call| call.state.is_effect());
        let mut survivors = HashMap::<Digest, Vec<u32>>::new();
        let mut readings = 0;
        for (index, (id, call)) in self.calls.iter_mut().enumerate() {
            let stays = match &call.state {
                State::Answered(_) => true,
                State::Replied { reply, .. } if reply.keep == Keep::BeforeEffect => Some(index) < last_effect,
                state => state.is_effect(),
            };
            if !stays {
                self.bytes -= std::mem::take(&mut call.bytes);
                (call.state, call.expected) = (State::Open, None);
                continue;
            }
            readings = readings.max(call.readings);
            survivors.entry(id.content).or_default().push(id.serial);
        }
        for (content, serials) in &mut survivors {
            let earlier = self.survivors.get(content).map_or(&[][..], Vec::as_slice);
            serials.sort_by_key(|serial| (earlier.iter().position(|s| s == serial).unwrap_or(usize::MAX), *serial));
        }
        self.survivors = survivors;
        self.clock.truncate(readings);
        // An open call is remembered only so that an unsafe request, made again, does not count as new.
        self.calls.retain(|_, call| !matches!(call.state, State::Open) || call.was_unsafe);
    }
}

impl State {
    /// Whether the call changed something outside the task, or may have.
    fn is_effect(&self) -> bool {
        match self {
            Self::Unknown | Self::GivenUp { .. } => true,
            Self::Replied { reply, .. } => reply.keep == Keep::Always,
            Self::Open | Self::Asleep { .. } | Self::Answered(_) => false,
        }
    }
}

pub fn given_up() -> Reply {
    let failure = FailureKind::Node.because("the request was failed by the answer to its pause");
    Reply { value: Err(failure), keep: Keep::Never, usage: None }
}
