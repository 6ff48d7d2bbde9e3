//! All that the host knows about a running task, shared by its guest and its calls.
//!
//! Nothing here allocates until it is used, so a task that only reads and returns pays for none of it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use osier_graph::{Failure, FailureKind, Json};
use parking_lot::Mutex;

use crate::cpu::Meter;
use crate::driver::Job;
use crate::isolated;
use crate::journal::{Journal, Question};
use crate::limits::{self, check_size};
use crate::log::{Log, clip};
use crate::network::Network;
use crate::stop::{Stop, is_fatal};
use crate::task::{LiveEvent, Task, TaskOutcome};

const MESSAGE_BYTES: usize = 8 << 10;
const REFUSALS_KEPT: usize = 32;
/// How much of a refusal must turn up in the guest's error for it to count as the cause.
const REFUSAL_BYTES: usize = 120;

pub struct Session {
    pub task: Task,
    /// `None` if this is not a task at all, but code with no surroundings.
    network: Option<Arc<Network>>,
    pub cpu: Mutex<Meter>,
    pub journal: Mutex<Journal>,
    pub log: Mutex<Log>,
    /// Calls that were started, for the driver to pick up.
    pub launched: Mutex<Vec<Job>>,
    /// Whether the guest is waiting for the pool to have memory.
    pub queued: AtomicBool,
    pub cacheable: AtomicBool,
    pub calls: AtomicUsize,
    pub bytes_in_flight: AtomicUsize,
    event_bytes: AtomicUsize,
    refusals: Mutex<VecDeque<(FailureKind, String)>>,
}

/// A guest's way to its session. Every host function goes through it, so it knows whether any has been called.
pub struct Attached {
    session: Arc<Session>,
    was_used: Cell<bool>,
}

impl Attached {
    pub fn to(session: Arc<Session>) -> Self {
        Self { session, was_used: Cell::new(false) }
    }

    pub fn was_used(&self) -> bool {
        self.was_used.get()
    }
}

impl Deref for Attached {
    type Target = Arc<Session>;

    fn deref(&self) -> &Arc<Session> {
        self.was_used.set(true);
        &self.session
    }
}

impl Session {
    pub fn new(mut task: Task, network: Arc<Network>) -> Arc<Self> {
        let journal = Journal::open(std::mem::take(&mut task.journal));
        Self::with(task, journal, Some(network))
    }

    pub fn isolated() -> Arc<Self> {
        Self::with(isolated::task(), Journal::frozen(), None)
    }

    fn with(task: Task, journal: Journal, network: Option<Arc<Network>>) -> Arc<Self> {
        Arc::new(Self {
            cpu: Mutex::new(Meter::new(task.limits.cpu)),
            task,
            network,
            journal: Mutex::new(journal),
            log: Mutex::default(),
            launched: Mutex::default(),
            queued: AtomicBool::new(false),
            cacheable: AtomicBool::new(true),
            calls: AtomicUsize::new(0),
            bytes_in_flight: AtomicUsize::new(0),
            event_bytes: AtomicUsize::new(0),
            refusals: Mutex::default(),
        })
    }

    /// The way out, which only a task has.
    pub fn network(&self) -> Result<&Network, Failure> {
        self.network.as_deref().ok_or_else(isolated::denial)
    }

    pub fn emit(&self, event: LiveEvent) -> Result<(), Failure> {
        let bytes = match &event {
            LiveEvent::Custom(value) => value.text().len(),
            LiveEvent::Log(text) | LiveEvent::Token(text) => text.len(),
        };
        let bytes = bytes.max(limits::SMALLEST_ITEM_BYTES);
        check_size("event", self.event_bytes.fetch_add(bytes, Relaxed) + bytes, limits::EVENT_BYTES)?;
        self.task.host.emit(event);
        Ok(())
    }

    /// The answer to `question`, or else the pause that asks it.
    pub fn interrupt(&self, question: Json) -> Result<Json, Stop> {
        self.network()?;
        self.cacheable.store(false, Relaxed);
        let answer = self.journal.lock().answer(question);
        answer.map_err(|question| self.pause(question))
    }

    pub fn pause(&self, question: Question) -> Stop {
        if self.task.host.is_current() { Stop::Paused(question) } else { Stop::Blocked }
    }

    /// The message that tells the guest of `failure`, unless it is one that the guest may not handle.
    pub fn refuse(&self, failure: Failure) -> Result<String, Stop> {
        if is_fatal(&failure) {
            return Err(failure.into());
        }
        self.expect_error(failure.kind, &failure.message);
        Ok(failure.message)
    }

    /// Notes that if the guest fails with `text` in its error, the failure is of `kind`.
    pub fn expect_error(&self, kind: FailureKind, text: &str) {
        // A guest's language may escape quotes and line ends as it passes the message on.
        let text = text[..text.floor_char_boundary(REFUSAL_BYTES)].split(['"', '\'', '\\', '\n']);
        let text = text.max_by_key(|part| part.len()).unwrap_or_default().to_owned();
        let mut refusals = self.refusals.lock();
        refusals.truncate(REFUSALS_KEPT - 1);
        refusals.push_front((kind, text));
    }

    /// Forgets the refusals that the guest does not name as causes of its error.
    pub fn report_causes(&self, messages: &[String]) {
        self.refusals.lock().retain(|(_, text)| messages.iter().any(|message| message.contains(text)));
    }

    pub fn outcome(&self, returned: Result<Json, Stop>) -> TaskOutcome {
        self.log.lock().close(&*self.task.host);
        match returned {
            Ok(delta) => TaskOutcome::Done { delta, cacheable: self.cacheable.load(Relaxed) },
            Err(Stop::Blocked) => TaskOutcome::Blocked,
            Err(Stop::Paused(question)) => {
                // The question may hold the time or a random id, and must come out the same on resuming.
                let entries = self.journal.lock().unrecorded();
                if !entries.is_empty() {
                    self.task.host.record(entries);
                }
                TaskOutcome::Paused(question)
            }
            Err(stop) => TaskOutcome::Failed(self.explain(stop)),
        }
    }

    /// The failure that `stop` amounts to, with the end of the log.
    pub fn explain(&self, stop: Stop) -> Failure {
        let mut log = self.log.lock();
        log.close(&*self.task.host);
        let tail = log.tail();
        let kind = match &stop {
            Stop::Failed(failure) => failure.kind,
            Stop::Raised(error) => self.kind_of(error),
            _ => self.kind_of(&tail),
        };
        let message = match stop.to_string().trim_end() {
            "" => "failed without a message".to_owned(),
            message => clip(message, MESSAGE_BYTES).into_owned(),
        };
        kind.because(message + &tail)
    }

    fn kind_of(&self, error: &str) -> FailureKind {
        let refusals = self.refusals.lock();
        refusals.iter().find(|(_, text)| error.contains(text)).map_or(FailureKind::Node, |(kind, _)| *kind)
    }
}
