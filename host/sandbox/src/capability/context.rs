//! What a capability can see of the task that calls it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use osier_graph::message::ToolCallPiece;
use osier_graph::{Failure, Grants, Json, MemoryItem, MemoryQuery};
use parking_lot::Mutex;

use super::handle::ReplyPiece;
use super::questions::Questions;
use crate::journal::{CallId, Position};
use crate::limits::{self, check_size};
use crate::task::{GuestEnd, LONG_SLEEP, LiveEvent, ReadError, ReplySender, RunningTask};

/// The calling task.
#[derive(Clone)]
pub struct TaskContext(pub(super) Arc<RunningTask>);

/// One call that is being made.
pub struct CallContext {
    pub(super) task: TaskContext,
    pub(super) id: CallId,
    pub(super) to_guest: ReplySender,
    /// The pieces that have been sent.
    pieces: Mutex<Vec<(Position, Json)>>,
    /// The number of the model's reply whose tokens are being sent, once one has been.
    streamed_reply: Mutex<Option<u64>>,
}

/// Bytes of one request or response, which count against the task's limits until this is dropped.
pub struct Reservation {
    task: Arc<RunningTask>,
    bytes: usize,
}

impl TaskContext {
    /// The name of the run's top graph.
    pub fn graph(&self) -> &str {
        &self.0.spec.tenant.graph
    }

    pub fn grants(&self) -> &Grants {
        &self.0.spec.grants
    }

    /// The user whose run it is, if it is a user's.
    pub fn user(&self) -> Option<&str> {
        self.0.spec.tenant.user.as_deref()
    }

    /// The run's context, whether or not the node itself may see it.
    pub fn run_context(&self) -> &Json {
        &self.0.spec.context
    }

    /// The last `n` items of a state key as JSON text, read with the node's own permissions.
    pub fn tail(&self, key: &str, n: u32) -> Result<String, ReadError> {
        self.0.host().tail(key, n)
    }

    /// Counts a model call against the run's budget.
    pub fn charge_model_call(&self) -> Result<(), Failure> {
        self.0.host().charge_model_call()
    }

    /// An empty reservation. Add to it before keeping the bytes.
    pub fn reservation(&self) -> Reservation {
        Reservation::new(&self.0)
    }
}

impl CallContext {
    pub(super) fn new(task: TaskContext, id: CallId, to_guest: ReplySender) -> Self {
        Self { task, id, to_guest, pieces: Mutex::default(), streamed_reply: Mutex::default() }
    }

    pub(super) fn take_pieces(&self) -> Vec<(Position, Json)> {
        std::mem::take(&mut self.pieces.lock())
    }

    /// Gives the guest a piece of the reply ahead of the rest. The pieces are journalled together with the reply.
    pub fn send_piece(&self, piece: Json) {
        let position = self.task.0.journal.lock().next_piece();
        self.pieces.lock().push((position, piece.clone()));
        self.to_guest.send(ReplyPiece { position, value: Ok(piece), is_last: false });
    }

    /// Waits until the guest cancels the call. Only a call that the task waits for needs this; any other is dropped.
    pub async fn cancelled(&self) {
        self.task.0.interest.cancelled(self.id).await;
    }

    /// Waits until the guest has ended, and the task is waiting only for its calls.
    pub async fn guest_ended(&self) -> GuestEnd {
        self.task.0.interest.ended().await
    }

    pub fn task(&self) -> &TaskContext {
        &self.task
    }

    pub fn questions(&self) -> Questions<'_> {
        Questions { task: &self.task.0, call: self.id }
    }

    /// A key that is the same each time this call is made, and differs from that of any other call.
    pub fn idempotency_key(&self) -> String {
        self.task.0.journal.lock().idempotency_key(self.id)
    }

    /// Records that an unsafe call may have had its effect, although no reply says so.
    ///
    /// If the call ends in an error and the task then fails, the next attempt asks a person before it
    /// repeats the call.
    pub fn mark_in_doubt(&self, description: &str) {
        // The journal takes a second intent for the same call to mean this.
        let entries = self.task.0.journal.lock().record_intent(self.id, description);
        self.task.0.host().record(entries);
    }

    /// Sleeps until a deadline that is kept in the journal, so a restart waits only for what is left.
    pub async fn durable_sleep(&self, duration: Duration) {
        let (until, entries) = self.task.0.journal.lock().sleep(self.id, duration);
        let is_new = !entries.is_empty();
        if is_new {
            self.task.0.host().record(entries);
        }
        let task = &self.task.0;
        if duration >= LONG_SLEEP && task.host().may_sleep_long() {
            task.sleeps.sleep(until.div_ceil(1_000_000) as i64, || task.calls.lock().is_blocked).await;
        } else {
            let remaining = task.journal.lock().time_until(until);
            tokio::time::sleep(if is_new { duration } else { remaining.min(duration) }).await;
        }
    }

    /// Sends a piece of a model's reply to whoever streams the run.
    pub fn emit_token(&self, token: String) -> Result<(), Failure> {
        self.task.0.emit(LiveEvent::Token { reply: self.open_reply(), text: token })
    }

    /// As [`CallContext::emit_token`], for a piece of one of the reply's tool calls.
    pub fn emit_tool_call(&self, piece: ToolCallPiece) -> Result<(), Failure> {
        self.task.0.emit(LiveEvent::ToolCall { reply: self.open_reply(), piece })
    }

    fn open_reply(&self) -> u64 {
        static REPLIES: AtomicU64 = AtomicU64::new(0);
        *self.streamed_reply.lock().get_or_insert_with(|| REPLIES.fetch_add(1, Relaxed))
    }

    /// Ends the reply whose tokens have been sent. Clients get any later tokens as another message.
    pub fn end_reply(&self) -> Result<(), Failure> {
        self.close_reply(None)
    }

    /// As [`CallContext::end_reply`], with the whole message that the task is given.
    pub fn finish_reply(&self, message: Json) -> Result<(), Failure> {
        self.close_reply(Some(message))
    }

    fn close_reply(&self, message: Option<Json>) -> Result<(), Failure> {
        let reply = self.streamed_reply.lock().take();
        reply.map_or(Ok(()), |reply| self.task.0.emit(LiveEvent::ReplyEnded { reply, message }))
    }

    /// Waits until all that led to this call is on disk. A write to memory must, before it sends anything out.
    pub async fn flush(&self) -> Result<(), Failure> {
        self.task.0.host().flush().await
    }

    /// Fails once the task's journal is past its limit, so that a call can keep a large reply out of it.
    pub fn check_journal_size(&self) -> Result<(), Failure> {
        self.task.0.journal.lock().check_size()
    }

    /// Reads the memory that threads share. The caller checks the grant.
    pub async fn read_memory(&self, query: MemoryQuery) -> Result<Vec<MemoryItem>, Failure> {
        // The store bounds each result, and the journal limit bounds their sum if they come one at a time.
        let task = &self.task.0;
        let _only_read = task.memory_read.lock().await;
        task.journal.lock().check_size()?;
        task.host().recall(query).await
    }
}

impl Reservation {
    pub(crate) fn new(task: &Arc<RunningTask>) -> Self {
        Self { task: task.clone(), bytes: 0 }
    }

    /// Counts more bytes of one body, against the body size limit and the limit on calls in flight.
    pub fn add(&mut self, bytes: usize) -> Result<(), Failure> {
        check_size("body size", self.bytes + bytes, limits::BODY_BYTES)?;
        self.add_in_flight(bytes)
    }

    /// Stops counting the bytes that have been added so far.
    pub fn clear(&mut self) {
        self.task.bytes_in_flight.fetch_sub(std::mem::take(&mut self.bytes), Relaxed);
    }

    /// Counts bytes that are held but are no part of a body.
    pub fn add_in_flight(&mut self, bytes: usize) -> Result<(), Failure> {
        self.bytes += bytes;
        let total = self.task.bytes_in_flight.fetch_add(bytes, Relaxed) + bytes;
        check_size("calls in flight", total, limits::IN_FLIGHT_BYTES)?;
        self.task.charge_host_bytes()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.clear();
    }
}
