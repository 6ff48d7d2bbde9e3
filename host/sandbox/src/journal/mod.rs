//! A task's journal, by which nothing that it recorded happens twice.
//!
//! A call is matched to the journal by its content and occurrence, never by its position, so a task can
//! take another path on new state or new code and still find what it did before. The seed and the clock
//! matter only to a task that leaves some other trace, so they wait in memory for the next real entry.
//!
//! This module does no I/O: methods return the entries that the caller must store.

mod clock;
mod entry;
mod past;
mod question;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use chacha20::ChaCha12Rng;
use osier_graph::{Digest, Failure, Json};
use rand::SeedableRng as _;

use self::clock::{nanoseconds, real_time};
pub use self::entry::{CallId, JournalEntry, Keep, Reply};
use self::entry::{Reading, Record};
use self::past::{Past, State};
pub use self::question::Question;
use crate::limits::{self, check_size};

/// The time for code that must be pure. Some language runtimes take zero for a broken clock.
const FROZEN_TIME: u64 = 1;

#[derive(Default)]
pub struct Journal {
    past: Past,
    occurrences: HashMap<Digest, usize>,
    matched: HashSet<CallId>,
    seed_is_new: bool,
    random: Option<Box<ChaCha12Rng>>,
    frozen: bool,
}

/// What to do with a call.
#[derive(Debug, PartialEq)]
pub enum Plan {
    Live,
    Replay {
        order: u64,
        reply: Reply,
    },
    /// It was sent before, and no reply is recorded.
    Unknown,
    /// It is unsafe and new, while this recorded request has not come again.
    Diverged(CallId, String),
}

impl Journal {
    pub fn open(entries: Vec<JournalEntry>) -> Self {
        let mut journal = Self::default();
        for JournalEntry(record) in entries {
            journal.past.apply(record);
        }
        journal
    }

    /// A journal whose clock and randomness are the same every time.
    pub fn frozen() -> Self {
        let mut journal = Self { frozen: true, ..Self::default() };
        journal.past.seed = Some(Digest([0; 32]));
        journal
    }

    /// Nanoseconds since 1970.
    pub fn now(&mut self) -> Result<u64, Failure> {
        self.check_size()?;
        Ok(if self.frozen { FROZEN_TIME } else { self.past.clock.read(real_time) })
    }

    /// How much is really left of a wait of `duration` that begins at the next reading of the clock.
    pub fn remaining(&mut self, duration: u64) -> Result<Duration, Failure> {
        let is_live = !self.frozen && !self.past.clock.is_replaying();
        let until = self.now()?.saturating_add(duration);
        Ok(if is_live { Duration::from_nanos(duration) } else { self.time_until(until) })
    }

    /// How long until the clock really reads `time`.
    pub fn time_until(&self, time: u64) -> Duration {
        Duration::from_nanos(if self.frozen { 0 } else { time.saturating_sub(real_time()) })
    }

    /// A named algorithm, so that a paused task draws the same numbers after the host is upgraded.
    pub fn random(&mut self) -> &mut ChaCha12Rng {
        let seed = self.seed();
        self.random.get_or_insert_with(|| Box::new(ChaCha12Rng::from_seed(seed.0)))
    }

    /// The same for a call in every run of its task, and for no other call.
    pub fn idempotency_key(&mut self, call: CallId) -> String {
        hex::encode(&call.digest(&self.seed().0).0[..16])
    }

    /// The recorded answer to the next occurrence of `question`.
    pub fn answer(&mut self, question: Json) -> Result<Json, Question> {
        let call = self.next_id(Digest::of(format!("interrupt {}", question.canonical())));
        match self.state(call) {
            Some(State::Answered(answer)) => Ok(answer.clone()),
            _ => Err(Question::of_node(call, question)),
        }
    }

    /// Matches the next occurrence of `content`.
    pub fn plan(&mut self, content: Digest, is_unsafe: bool) -> (CallId, Plan) {
        let call = self.next_id(content);
        let plan = match self.state(call).cloned() {
            Some(State::Replied { order, reply }) => Plan::Replay { order, reply },
            Some(State::GivenUp { order, .. }) => Plan::Replay { order, reply: past::given_up() },
            Some(State::Unknown) => Plan::Unknown,
            None if is_unsafe => self.unmatched().map_or(Plan::Live, |(call, sent)| Plan::Diverged(call, sent)),
            _ => Plan::Live,
        };
        (call, plan)
    }

    /// Notes that an unsafe request is about to be sent.
    pub fn intend(&mut self, call: CallId, request: &str) -> Vec<JournalEntry> {
        // The request's idempotency key comes from the seed, which must therefore be stored first.
        self.seed();
        self.append(Record::Intent { call, request: request.to_owned() })
    }

    /// Begins a sleep or goes on with it, and returns how much of it is left.
    pub fn sleep(&mut self, call: CallId, duration: Duration) -> (Duration, Vec<JournalEntry>) {
        if let Some(&State::Asleep { until }) = self.state(call) {
            return (self.time_until(until).min(duration), Vec::new());
        }
        let until = real_time().saturating_add(nanoseconds(duration));
        (duration, self.append(Record::Sleep { call, until }))
    }

    /// Notes a reply, and returns its place among the task's replies.
    pub fn reply(&mut self, call: CallId, reply: Reply) -> (u64, Vec<JournalEntry>) {
        (self.past.next_order(), self.append(Record::Reply { call, reply }))
    }

    /// The seed and clock readings that are not yet stored.
    pub fn unrecorded(&mut self) -> Vec<JournalEntry> {
        let seed = self.past.seed.filter(|_| std::mem::take(&mut self.seed_is_new)).map(Record::Seed);
        let readings = self.past.clock.unrecorded();
        let clock = (!readings.is_empty()).then(|| Record::Clock(readings.to_vec()));
        self.past.clock.mark_recorded();
        seed.into_iter().chain(clock).map(|record| self.counted(record)).collect()
    }

    /// Counts something that is stored along with the journal.
    pub fn count_bytes(&mut self, bytes: usize) {
        self.past.bytes += bytes;
    }

    pub fn check_size(&self) -> Result<(), Failure> {
        let waiting = size_of_val::<[Reading]>(self.past.clock.unrecorded());
        check_size("journal", self.past.bytes + waiting, limits::JOURNAL_BYTES)
    }

    fn seed(&mut self) -> Digest {
        *self.past.seed.get_or_insert_with(|| {
            self.seed_is_new = true;
            Digest(rand::random())
        })
    }

    fn next_id(&mut self, content: Digest) -> CallId {
        let occurrence = self.occurrences.entry(content).or_default();
        let call = self.past.id(content, *occurrence);
        *occurrence += 1;
        self.matched.insert(call);
        call
    }

    fn state(&self, call: CallId) -> Option<&State> {
        self.past.calls.get(&call).map(|recorded| &recorded.state)
    }

    /// The first unsafe request that was sent in an earlier run and has not come in this one.
    fn unmatched(&self) -> Option<(CallId, String)> {
        let mut unmatched = self.past.calls.iter().filter(|(call, _)| !self.matched.contains(call));
        unmatched.find_map(|(call, recorded)| Some((*call, recorded.expected.clone()?)))
    }

    fn append(&mut self, record: Record) -> Vec<JournalEntry> {
        let mut entries = self.unrecorded();
        entries.push(self.counted(record));
        entries
    }

    fn counted(&mut self, record: Record) -> JournalEntry {
        self.count_bytes(record.bytes());
        JournalEntry(record)
    }
}
