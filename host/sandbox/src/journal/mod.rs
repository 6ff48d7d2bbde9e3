//! A task's journal: the record of its calls and answers, which lets it run again without repeating them.
//!
//! A call is matched to the journal by its content and occurrence, never by its position, so a task can
//! take another path on new state or new code and still find what it did before. The seed, the clock readings
//! and the task's details are needed only if something else is recorded, so they are stored with the next other entry.
//!
//! This module does no I/O: methods return the entries that the caller must store.

mod clock;
mod entry;
mod question;
mod replay;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use chacha20::ChaCha12Rng;
use osier_graph::{Digest, Failure, Json};
use rand::SeedableRng as _;

use self::clock::{nanoseconds, real_time};
pub use self::entry::{CallId, CallReply, JournalEntry, Position, Retention};
use self::entry::{ClockReading, JournalRecord};
pub(crate) use self::question::TimedAnswer;
pub use self::question::{Deadline, Question, ReplyForm};
use self::replay::{CallState, ReplayState};
use crate::limits::{self, check_size};

/// The time for code that must be pure. Some language runtimes take zero for a broken clock.
const FROZEN_TIME: u64 = 1;

#[derive(Default)]
pub struct Journal {
    replay: ReplayState,
    occurrences: HashMap<Digest, usize>,
    /// The contents in `occurrences` that are questions of calls.
    asked_by_calls: HashSet<Digest>,
    matched: HashSet<CallId>,
    seed_is_new: bool,
    task_info_is_new: bool,
    random: Option<Box<ChaCha12Rng>>,
    frozen: bool,
    /// What a frozen journal's seed is made from, if it is ever needed.
    arguments: Vec<Json>,
}

/// What to do with a call.
#[derive(Debug, PartialEq)]
pub enum CallPlan {
    Live,
    Replay {
        order: u64,
        reply: CallReply,
    },
    /// It was sent before, and no reply is recorded.
    Unknown,
    /// It is unsafe and new, and the task has not repeated this other unsafe call, which it made before.
    Diverged(CallId, String),
}

impl Journal {
    pub fn open(entries: Vec<JournalEntry>) -> Self {
        let mut journal = Self::default();
        for JournalEntry(record) in entries {
            journal.replay.apply(record);
        }
        journal
    }

    /// A journal whose clock stands still, and whose randomness depends only on `arguments`. So a reducer is pure,
    /// and yet makes new ids for each write.
    pub fn frozen(arguments: Vec<Json>) -> Self {
        Self { frozen: true, arguments, ..Self::default() }
    }

    /// For a guest that runs again while its calls go on. It gets the same ids, clock readings and random numbers.
    pub fn rewind(&mut self) {
        self.occurrences.retain(|content, _| self.asked_by_calls.contains(content));
        self.random = None;
        self.replay.clock.rewind();
    }

    /// Nanoseconds since 1970.
    pub fn now(&mut self) -> Result<u64, Failure> {
        self.check_size()?;
        Ok(if self.frozen { FROZEN_TIME } else { self.replay.clock.read(real_time) })
    }

    /// The real time that is left of a wait of `duration`, which begins at the next reading of the clock.
    pub fn remaining(&mut self, duration: u64) -> Result<Duration, Failure> {
        let is_live = !self.frozen && !self.replay.clock.is_replaying();
        let until = self.now()?.saturating_add(duration);
        Ok(if is_live { Duration::from_nanos(duration) } else { self.time_until(until) })
    }

    /// How long until the clock really reads `time`.
    pub fn time_until(&self, time: u64) -> Duration {
        Duration::from_nanos(if self.frozen { 0 } else { time.saturating_sub(real_time()) })
    }

    /// The task's random generator. Its algorithm is fixed, so that a paused task draws the same numbers after an upgrade.
    pub fn random(&mut self) -> &mut ChaCha12Rng {
        let seed = self.seed();
        self.random.get_or_insert_with(|| Box::new(ChaCha12Rng::from_seed(seed.0)))
    }

    /// The task's details as the guest first saw them, which are the `current` ones if it never has.
    pub fn task_info(&mut self, current: Json) -> &Json {
        self.replay.task_info.get_or_insert_with(|| {
            self.task_info_is_new = true;
            current
        })
    }

    /// The same for a call in every run of its task, and for no other call.
    pub fn idempotency_key(&mut self, call: CallId) -> String {
        hex::encode(&call.digest(&self.seed().0).0[..16])
    }

    /// The recorded answer to the next occurrence of `question`.
    pub fn answer(&mut self, question: Json) -> Result<Json, Question> {
        self.next_answer(Digest::of(format!("interrupt {}", question.canonical())), question)
    }

    /// As [`Journal::answer`], for a question of `call`. A replayed call asks nothing, so each counts its own.
    pub fn answer_for(&mut self, call: CallId, question: Json) -> Result<Json, Question> {
        let content = call.digest(question.canonical().as_bytes());
        self.asked_by_calls.insert(content);
        self.next_answer(content, question)
    }

    pub fn has_answers(&self) -> bool {
        self.replay.has_answers
    }

    pub fn record_progress(&mut self, call: CallId, value: Json, is_settled: bool) -> Vec<JournalEntry> {
        self.append(JournalRecord::Progress { call, value, is_settled })
    }

    /// The progress that an earlier run recorded for `call`.
    pub fn progress(&self, call: CallId) -> Option<Json> {
        self.replay.calls.get(&call)?.progress.clone()
    }

    fn next_answer(&mut self, content: Digest, question: Json) -> Result<Json, Question> {
        let call = self.next_id(content);
        match self.state(call) {
            Some(CallState::Answered(answer)) => Ok(answer.clone()),
            _ => Err(Question::of_node(call, question)),
        }
    }

    /// Matches the next occurrence of `content`.
    pub fn plan(&mut self, content: Digest, is_unsafe: bool) -> (CallId, CallPlan) {
        let call = self.next_id(content);
        let plan = match self.state(call).cloned() {
            Some(CallState::Replied { order, reply }) => CallPlan::Replay { order, reply },
            Some(CallState::GivenUp { order, .. }) => CallPlan::Replay { order, reply: replay::given_up() },
            Some(CallState::Unknown) => CallPlan::Unknown,
            None if is_unsafe => match self.unmatched() {
                Some((unmatched, sent)) => CallPlan::Diverged(unmatched, sent),
                None => CallPlan::Live,
            },
            _ => CallPlan::Live,
        };
        (call, plan)
    }

    /// Notes that an unsafe request is about to be sent.
    pub fn record_intent(&mut self, call: CallId, request: &str) -> Vec<JournalEntry> {
        // The request's idempotency key comes from the seed, which must therefore be stored first.
        self.seed();
        self.append(JournalRecord::Intent { call, request: request.to_owned() })
    }

    /// Notes that a child task is about to start. Its input may hold the time or a random id, which are stored too.
    pub fn record_child(&mut self, call: CallId) -> Vec<JournalEntry> {
        self.append(JournalRecord::Child { call })
    }

    /// Begins a sleep or goes on with it, and returns when it ends, in nanoseconds since 1970.
    pub fn sleep(&mut self, call: CallId, duration: Duration) -> (u64, Vec<JournalEntry>) {
        if let Some(&CallState::Asleep { until }) = self.state(call) {
            return (until, Vec::new());
        }
        let until = real_time().saturating_add(nanoseconds(duration));
        (until, self.append(JournalRecord::Sleep { call, until }))
    }

    /// The position of a piece that has just come. The piece is stored later, with the rest of its reply.
    pub fn next_piece(&mut self) -> Position {
        self.replay.pieces += 1;
        Position(self.replay.order, self.replay.pieces)
    }

    /// Notes a reply, and returns its place among the task's replies.
    pub fn reply(&mut self, call: CallId, reply: CallReply) -> (u64, Vec<JournalEntry>) {
        (self.replay.next_order(), self.append(JournalRecord::Reply { call, reply }))
    }

    /// The seed, task details and clock readings that are not yet stored.
    pub fn take_unrecorded(&mut self) -> Vec<JournalEntry> {
        let mut entries = Vec::new();
        if let Some(seed) = self.replay.seed
            && std::mem::take(&mut self.seed_is_new)
        {
            entries.push(self.counted(JournalRecord::Seed(seed)));
        }
        if std::mem::take(&mut self.task_info_is_new)
            && let Some(info) = self.replay.task_info.clone()
        {
            entries.push(self.counted(JournalRecord::Task(info)));
        }
        let readings = self.replay.clock.unrecorded().to_vec();
        if !readings.is_empty() {
            self.replay.clock.mark_recorded();
            entries.push(self.counted(JournalRecord::Clock(readings)));
        }
        entries
    }

    /// Counts something that is stored along with the journal.
    pub fn count_bytes(&mut self, bytes: usize) {
        self.replay.bytes += bytes;
    }

    pub fn bytes(&self) -> usize {
        self.replay.bytes
    }

    pub fn check_size(&self) -> Result<(), Failure> {
        let waiting = size_of_val::<[ClockReading]>(self.replay.clock.unrecorded());
        check_size("journal", self.replay.bytes + waiting, limits::JOURNAL_BYTES)
    }

    fn seed(&mut self) -> Digest {
        *self.replay.seed.get_or_insert_with(|| {
            if self.frozen {
                return Digest::of(Json::of(&self.arguments).text());
            }
            self.seed_is_new = true;
            Digest(rand::random())
        })
    }

    fn next_id(&mut self, content: Digest) -> CallId {
        let occurrence = self.occurrences.entry(content).or_default();
        let call = self.replay.id(content, *occurrence);
        *occurrence += 1;
        self.matched.insert(call);
        call
    }

    fn state(&self, call: CallId) -> Option<&CallState> {
        self.replay.calls.get(&call).map(|recorded| &recorded.state)
    }

    /// The first unsafe request that was sent in an earlier run and has not come in this one.
    fn unmatched(&self) -> Option<(CallId, String)> {
        let mut unmatched = self.replay.calls.iter().filter(|(call, _)| !self.matched.contains(call));
        unmatched.find_map(|(call, recorded)| Some((*call, recorded.expected.clone()?)))
    }

    fn append(&mut self, record: JournalRecord) -> Vec<JournalEntry> {
        let mut entries = self.take_unrecorded();
        entries.push(self.counted(record));
        entries
    }

    fn counted(&mut self, record: JournalRecord) -> JournalEntry {
        self.count_bytes(record.bytes());
        JournalEntry(record)
    }
}
