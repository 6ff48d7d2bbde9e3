//! The state of a running task, which its guest and its outside calls share.
//!
//! No field allocates until it is used, so a task that only reads and returns pays for none of them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use futures::future::BoxFuture;
use osier_graph::{Environment, Failure, Grants, Json};
use parking_lot::Mutex;

use super::abort::Abort;
use super::children::Children;
use super::cpu::CpuMeter;
use super::host::{Host, LiveEvent, Task, TaskOutcome};
use super::interest::Interest;
use super::isolated;
use super::log::TaskLog;
use super::refusals::Refusals;
use crate::journal::{Journal, Question};
use crate::limits::{self, check_size};
use crate::text::clip;

/// The longest error message that is kept from a guest.
const MESSAGE_BYTES: usize = 8 << 10;

pub struct RunningTask {
    /// What the task was started with.
    pub spec: Task,
    /// True for code that is not a node, such as a reducer. It may not pause or make calls.
    is_isolated: bool,
    pub cpu: Mutex<CpuMeter>,
    pub journal: Mutex<Journal>,
    pub log: Mutex<TaskLog>,
    pub refusals: Refusals,
    pub interest: Interest,
    pub children: Mutex<Children>,
    /// Calls that have started, and that the poller has not yet taken over.
    pub new_calls: Mutex<Vec<CallFuture>>,
    /// Whether the guest is waiting for the memory pool.
    pub is_queued: AtomicBool,
    pub is_cacheable: AtomicBool,
    pub call_count: AtomicUsize,
    pub bytes_in_flight: AtomicUsize,
    /// Held during a read of the shared memory, so that a task loads one result at a time.
    pub memory_read: tokio::sync::Mutex<()>,
    event_bytes: AtomicUsize,
    chunk_bytes: AtomicUsize,
}

/// An outside call in flight.
pub struct CallFuture {
    /// Whether the task waits for the call before it ends, so that the reply reaches the journal.
    pub must_finish: bool,
    pub future: BoxFuture<'static, Result<(), Abort>>,
}

impl RunningTask {
    pub fn new(mut spec: Task) -> Arc<Self> {
        let journal = Journal::open(std::mem::take(&mut spec.journal));
        Self::with_journal(spec, journal, false)
    }

    pub fn isolated() -> Arc<Self> {
        Self::reducing(Vec::new())
    }

    /// For a reducer, whose random numbers follow from its `arguments`.
    pub fn reducing(arguments: Vec<Json>) -> Arc<Self> {
        Self::with_journal(isolated::task(), Journal::frozen(arguments), true)
    }

    /// For a script's top level, which may take long to import its packages.
    pub fn top_level(environment: &Arc<Environment>) -> Arc<Self> {
        let grants = Arc::new(Grants { environment: environment.clone(), ..Grants::default() });
        Self::with_journal(
            Task { grants, limits: limits::TOP_LEVEL, ..isolated::task() },
            Journal::frozen(Vec::new()),
            true,
        )
    }

    fn with_journal(spec: Task, journal: Journal, is_isolated: bool) -> Arc<Self> {
        Arc::new(Self {
            cpu: Mutex::new(CpuMeter::new(spec.limits.cpu)),
            spec,
            is_isolated,
            journal: Mutex::new(journal),
            log: Mutex::default(),
            refusals: Refusals::default(),
            interest: Interest::default(),
            children: Mutex::default(),
            new_calls: Mutex::default(),
            is_queued: AtomicBool::new(false),
            is_cacheable: AtomicBool::new(true),
            call_count: AtomicUsize::new(0),
            bytes_in_flight: AtomicUsize::new(0),
            memory_read: tokio::sync::Mutex::new(()),
            event_bytes: AtomicUsize::new(0),
            chunk_bytes: AtomicUsize::new(0),
        })
    }

    pub fn host(&self) -> &dyn Host {
        &*self.spec.host
    }

    /// Fails for code that runs outside any task.
    pub fn require_node(&self) -> Result<(), Failure> {
        if self.is_isolated { Err(isolated::denial()) } else { Ok(()) }
    }

    pub fn emit(&self, event: LiveEvent) -> Result<(), Failure> {
        let (name, bytes, total, limit) = match &event {
            LiveEvent::Custom(value) => ("event", value.text().len(), &self.event_bytes, limits::EVENT_BYTES),
            LiveEvent::Log(text) | LiveEvent::Token { text, .. } => {
                ("event", text.len(), &self.event_bytes, limits::EVENT_BYTES)
            }
            LiveEvent::ReplyEnded(_) => ("event", 0, &self.event_bytes, limits::EVENT_BYTES),
            LiveEvent::MessageChunk { text, message, metadata } => {
                let bytes = text.len() + message.text().len() + metadata.text().len();
                ("token stream", bytes, &self.chunk_bytes, limits::CHUNK_BYTES)
            }
        };
        let bytes = bytes.max(limits::SMALLEST_ITEM_BYTES);
        check_size(name, total.fetch_add(bytes, Relaxed) + bytes, limit)?;
        self.host().emit(event);
        Ok(())
    }

    /// Returns the recorded answer to `question`, or pauses the task to ask it.
    pub fn interrupt(&self, question: Json) -> Result<Json, Abort> {
        self.require_node()?;
        self.is_cacheable.store(false, Relaxed);
        let answer = self.journal.lock().answer(question);
        answer.map_err(|question| self.pause(question))
    }

    /// A task that started ahead of its step may not pause yet, so it is blocked instead.
    pub fn pause(&self, question: Question) -> Abort {
        if self.host().is_current() { Abort::Paused(question) } else { Abort::Blocked }
    }

    pub fn outcome(&self, returned: Result<Json, Abort>) -> TaskOutcome {
        self.log.lock().close(self.host());
        match returned {
            Ok(delta) => match self.children.lock().take_writes() {
                Ok(child_writes) => {
                    TaskOutcome::Done { delta, cacheable: self.is_cacheable.load(Relaxed), child_writes }
                }
                Err(conflict) => TaskOutcome::Failed(conflict),
            },
            Err(Abort::Suspended) => TaskOutcome::Suspended,
            Err(Abort::Blocked) => TaskOutcome::Blocked,
            Err(Abort::Paused(question)) => {
                // The question may hold the time or a random id, and must come out the same on resuming.
                let entries = self.journal.lock().take_unrecorded();
                if !entries.is_empty() {
                    self.host().record(entries);
                }
                TaskOutcome::Paused(question)
            }
            Err(abort) => TaskOutcome::Failed(self.failure(abort)),
        }
    }

    /// Converts `abort` to a failure whose message ends with the last lines of the log.
    pub fn failure(&self, abort: Abort) -> Failure {
        let mut log = self.log.lock();
        log.close(self.host());
        let kind = match &abort {
            Abort::Failed(failure) => failure.kind,
            _ => self.refusals.failure_kind(),
        };
        let message = match abort.to_string().trim_end() {
            "" => "failed without a message".to_owned(),
            message => clip(message, MESSAGE_BYTES).into_owned(),
        };
        kind.because(message + &log.tail())
    }
}
