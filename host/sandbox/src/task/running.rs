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
use super::calls::Calls;
use super::children::Children;
use super::cpu::CpuMeter;
use super::host::{Host, LiveEvent, Task, TaskOutcome};
use super::interest::Interest;
use super::isolated;
use super::log::TaskLog;
use super::refusals::Refusals;
use super::sleeps::Sleeps;
use crate::journal::{Journal, Question};
use crate::limits::{self, check_size};
use crate::resources::{HostBytes, MemoryBound};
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
    pub sleeps: Sleeps,
    pub calls: Mutex<Calls>,
    /// Set once the guest has used WASI's timers or HTTP. The journal does not hold the order in which it saw those end.
    pub has_waited_in_wasi: AtomicBool,
    /// Calls that have started, and that the poller has not yet taken over.
    pub new_calls: Mutex<Vec<CallFuture>>,
    /// Whether the guest is waiting for memory, or for an instance in place of one that it gave up.
    pub is_queued: AtomicBool,
    pub is_cacheable: AtomicBool,
    pub call_count: AtomicUsize,
    pub bytes_in_flight: AtomicUsize,
    /// Held during a read of the shared memory, so that a task loads one result at a time.
    pub memory_read: tokio::sync::Mutex<()>,
    event_bytes: AtomicUsize,
    chunk_bytes: AtomicUsize,
    /// How many events the guest has emitted in its current instance, and the most in any.
    events_emitted: AtomicUsize,
    events_sent: AtomicUsize,
    /// `None` for code that is not a node, which is not charged.
    pub memory: Option<Arc<MemoryBound>>,
    host_bytes: Mutex<HostBytes>,
}

/// An outside call in flight.
pub struct CallFuture {
    /// Whether the task waits for the call before it ends, so that the reply reaches the journal.
    pub must_finish: bool,
    pub future: BoxFuture<'static, Result<(), Abort>>,
}

impl RunningTask {
    pub fn new(mut spec: Task, memory: Arc<MemoryBound>) -> Arc<Self> {
        let journal = Journal::open(std::mem::take(&mut spec.journal));
        Self::with_journal(spec, journal, Some(memory))
    }

    pub fn isolated() -> Arc<Self> {
        Self::reducing(Vec::new())
    }

    /// For a reducer, whose random numbers follow from its `arguments`.
    pub fn reducing(arguments: Vec<Json>) -> Arc<Self> {
        Self::with_journal(isolated::task(), Journal::frozen(arguments), None)
    }

    /// For a script's top level, which may take long to import its packages.
    pub fn top_level(environment: &Arc<Environment>) -> Arc<Self> {
        let grants = Arc::new(Grants { environment: environment.clone(), ..Grants::default() });
        Self::with_journal(
            Task { grants, limits: limits::TOP_LEVEL, ..isolated::task() },
            Journal::frozen(Vec::new()),
            None,
        )
    }

    fn with_journal(spec: Task, journal: Journal, memory: Option<Arc<MemoryBound>>) -> Arc<Self> {
        Arc::new(Self {
            cpu: Mutex::new(CpuMeter::new(spec.limits.cpu)),
            spec,
            is_isolated: memory.is_none(),
            memory,
            host_bytes: Mutex::default(),
            calls: Mutex::default(),
            has_waited_in_wasi: AtomicBool::new(false),
            events_emitted: AtomicUsize::new(0),
            events_sent: AtomicUsize::new(0),
            journal: Mutex::new(journal),
            log: Mutex::default(),
            refusals: Refusals::default(),
            interest: Interest::default(),
            children: Mutex::default(),
            sleeps: Sleeps::default(),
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

    /// Whether the guest could give up its instance, and come to the same point in another.
    pub fn can_restart(&self) -> bool {
        !self.has_waited_in_wasi.load(Relaxed) && self.cpu.lock().can_restart()
    }

    /// Prepares for the guest to run again from its start, while its calls go on.
    pub fn rewind(&self) {
        self.cpu.lock().restart();
        self.journal.lock().rewind();
        self.log.lock().rewind();
        self.children.lock().rewind();
        self.calls.lock().rewind();
        self.call_count.store(0, Relaxed);
        self.events_emitted.store(0, Relaxed);
        self.host().forget_choices();
    }

    /// Charges the task's tenant for its journal and for its calls in flight.
    pub fn charge_host_bytes(&self) -> Result<(), Failure> {
        let bytes = self.journal.lock().bytes() + self.bytes_in_flight.load(Relaxed);
        self.charge(&mut self.host_bytes.lock(), bytes)
    }

    /// Sets what the host keeps for the task in `account`.
    pub fn charge(&self, account: &mut HostBytes, bytes: usize) -> Result<(), Failure> {
        self.memory.as_ref().map_or(Ok(()), |memory| account.set(memory, &self.spec.tenant, bytes))
    }

    pub fn emit(&self, event: LiveEvent) -> Result<(), Failure> {
        // A guest that runs again repeats its own events. Those of its calls come only once.
        if matches!(event, LiveEvent::Custom(_) | LiveEvent::MessageChunk { .. }) {
            let count = self.events_emitted.fetch_add(1, Relaxed) + 1;
            if self.events_sent.fetch_max(count, Relaxed) >= count {
                return Ok(());
            }
        }
        let (name, bytes, total, limit) = match &event {
            LiveEvent::Custom(value) => ("event", value.text().len(), &self.event_bytes, limits::EVENT_BYTES),
            LiveEvent::Log(text) | LiveEvent::Token { text, .. } => {
                ("event", text.len(), &self.event_bytes, limits::EVENT_BYTES)
            }
            LiveEvent::ToolCall { piece, .. } => {
                ("token stream", piece.arguments.len(), &self.chunk_bytes, limits::CHUNK_BYTES)
            }
            LiveEvent::ReplyEnded { .. } => ("event", 0, &self.event_bytes, limits::EVENT_BYTES),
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
        let answer = self.journal.lock().answer(question.clone());
        let answer = answer.map_err(|question| self.pause(question))?;
        self.host().answered(&question, &answer);
        Ok(answer)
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
            Err(Abort::Suspended) => {
                self.record_readings();
                TaskOutcome::Suspended
            }
            Err(Abort::Blocked) => TaskOutcome::Blocked,
            Err(Abort::Paused(question)) => {
                self.record_readings();
                TaskOutcome::Paused(question)
            }
            Err(abort) => {
                let child_writes = self.children.lock().take_writes();
                self.host().failed_with_child_writes(child_writes.unwrap_or_default());
                TaskOutcome::Failed(self.failure(abort))
            }
        }
    }

    /// The guest may have used the time or a random id, as in a question, and must see the same when it runs again.
    fn record_readings(&self) {
        let entries = self.journal.lock().take_unrecorded();
        if !entries.is_empty() {
            self.host().record(entries);
        }
    }

    /// Converts `abort` to a failure whose message ends with the last lines of the log.
    pub fn failure(&self, abort: Abort) -> Failure {
        let mut log = self.log.lock();
        log.close(self.host());
        let (kind, rule) = match &abort {
            Abort::Failed(failure) => (failure.kind, failure.rule),
            _ => (self.refusals.failure_kind(), None),
        };
        let message = match abort.to_string().trim_end() {
            "" => "failed without a message".to_owned(),
            message => clip(message, MESSAGE_BYTES).into_owned(),
        };
        Failure { rule, ..kind.because(message + &log.tail()) }
    }
}
