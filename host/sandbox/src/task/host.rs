//! What goes into one task, what it can ask of the run around it, and what comes out.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use osier_graph::state::Write;
use osier_graph::{Failure, FailureKind, Grants, Json, Limits, MemoryItem, MemoryQuery, MemoryWrite, Tenant, Usage};

use super::children::{ChildCall, ChildFuture};
use crate::journal::{JournalEntry, Question};

/// One call of one node.
pub struct Task {
    /// What follows `#` in the node's `run`, or "".
    pub function: Arc<str>,
    pub input: Json,
    pub config: Json,
    pub context: Json,
    pub grants: Arc<Grants>,
    pub limits: Limits,
    /// Whose share of the host it uses.
    pub tenant: Tenant,
    /// All that earlier runs of this task recorded, in order.
    pub journal: Vec<JournalEntry>,
    pub host: Arc<dyn Host>,
}

/// The run, as a task sees it.
#[async_trait]
pub trait Host: Send + Sync {
    /// Where the task stands, in the form that `task` has in `wit/node.wit`.
    fn task_info(&self) -> Json {
        Json::empty_object()
    }

    /// Which try at the task this is, from 1.
    fn attempt(&self) -> u32 {
        1
    }

    /// Notes how long the guest wants to wait before a retry, or that it wants none.
    fn retry_after(&self, _wait: Option<Duration>) {}

    /// The keys that the node may read.
    fn keys(&self) -> Vec<String>;
    /// A key's value as JSON text, or `None` while it is unset.
    fn read(&self, key: &str) -> Result<Option<String>, ReadError>;
    /// The last `n` items of a list, as JSON text.
    fn tail(&self, key: &str, n: u32) -> Result<String, ReadError>;
    fn count(&self, key: &str) -> Result<u32, ReadError>;

    /// Checks that the guest may ask a question of its own.
    fn check_interrupt(&self) -> Result<(), Failure> {
        Ok(())
    }
    /// Notes that the guest is told that `question` timed out, and gets `default` if there is one.
    fn question_timed_out(&self, _question: &Json, _default: Option<&Json>) {}
    /// Notes a `goto` or, with `input`, a `send`.
    fn choose(&self, node: &str, input: Option<Json>) -> Result<(), Failure>;
    /// Forgets those choices, because the guest runs again and will repeat them.
    fn forget_choices(&self) {}
    /// Notes the answer that the guest's `interrupt` has returned.
    fn answered(&self, _question: &Json, _answer: &Json) {}
    /// Passes on a live event. The sandbox has already counted it against the task's limits.
    fn emit(&self, event: LiveEvent);

    /// Whether every earlier step has committed. Until then the task may not pause, use memory or make an unsafe call.
    fn is_current(&self) -> bool;
    /// Adds to the task's stored journal. Entries given together are stored together.
    fn record(&self, entries: Vec<JournalEntry>);
    /// Waits until all that was recorded, and all that led to this task, is on disk.
    async fn flush(&self) -> Result<(), Failure>;

    /// Whether a long sleep may end the guest. If not, it is a call like any other, and counts against `timeout`.
    fn may_sleep_long(&self) -> bool {
        false
    }
    /// Notes that the guest ends as [`TaskOutcome::Suspended`], and need not run again before this time.
    fn sleeps_until(&self, _time: i64) {}

    /// Counts a live model call against the run's budget.
    fn charge_model_call(&self) -> Result<(), Failure>;
    /// Notes what a model call cost, live or replayed.
    fn used(&self, usage: Usage);

    /// Notes a request that no grant covers. The guest may handle the refusal.
    fn denied(&self, _failure: &Failure) {}

    /// Notes an outside call as it starts. `what` has no header, body or query.
    fn called(&self, _what: String, _replayed: bool) {}

    /// Checks that the task may call `node`.
    fn check_call(&self, _node: &str) -> Result<(), Failure> {
        Err(no_children())
    }
    /// Starts a child task, which goes on whether or not the future is polled.
    fn start_child(self: Arc<Self>, _call: ChildCall) -> Result<ChildFuture, Failure> {
        Err(no_children())
    }
    /// Notes what the task's children wrote, when it ends as [`TaskOutcome::Failed`].
    fn failed_with_child_writes(&self, _writes: Vec<Write>) {}

    /// Reads the memory that threads share. The capability has already checked the grant.
    async fn recall(&self, query: MemoryQuery) -> Result<Vec<MemoryItem>, Failure>;
    /// Writes to that memory and adds to the task's journal, in one transaction.
    fn remember(&self, write: MemoryWrite, entries: Vec<JournalEntry>);
}

fn no_children() -> Failure {
    FailureKind::Denied.because("only a task of a run can call a node")
}

/// Why a read has no value.
#[derive(Debug)]
pub enum ReadError {
    /// An earlier step may yet write the key. The task ends as [`TaskOutcome::Blocked`].
    Blocked,
    /// The node is told, and may handle it.
    Failed(Failure),
}

impl From<Failure> for ReadError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum LiveEvent {
    Custom(Json),
    /// One line, without its line ending.
    Log(String),
    /// A piece of a model's reply. `reply` is the same for all of its pieces, and differs from any other reply's.
    Token {
        reply: u64,
        text: String,
    },
    /// A piece of one of that reply's tool calls.
    ToolCall {
        reply: u64,
        piece: osier_graph::message::ToolCallPiece,
    },
    /// No more pieces of this reply will come. It has a `message` if the task is given it.
    ReplyEnded {
        reply: u64,
        message: Option<Json>,
    },
    /// A token from a model that the guest called by itself, with what clients are to be sent for it.
    MessageChunk {
        text: String,
        message: Json,
        metadata: Json,
    },
}

/// How a task ended. Its instance is gone either way.
#[derive(Debug)]
pub enum TaskOutcome {
    Done {
        delta: Json,
        /// False if the task had an answer, used memory, called a node or made an unsafe request, live or replayed.
        cacheable: bool,
        /// What the tools that it called wrote, in the order of the calls.
        child_writes: Vec<Write>,
    },
    Paused(Question),
    /// It must wait for an earlier step, and will then run again from its journal.
    Blocked,
    /// It gave up its instance, because a child stopped, it is asleep or instances were short.
    /// It runs again from its journal.
    Suspended,
    Failed(Failure),
}
