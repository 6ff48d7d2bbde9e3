//! Calls that stay open on their servers while their tasks are paused at a question.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::connection::OpenCall;
use super::routing::ServerQuestion;

/// Past either limit, the oldest call is cancelled. Its task stays paused, as it would if the process had ended.
const MAX_CALLS: usize = 1_000;
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// By each call's idempotency key, oldest first.
#[derive(Default)]
pub struct ParkedCalls(Mutex<IndexMap<String, ParkedCall>>);

struct ParkedCall {
    call: OpenCall,
    question: ServerQuestion,
    _stops_timer: DropGuard,
}

impl ParkedCalls {
    pub fn park(self: &Arc<Self>, key: String, call: OpenCall, question: ServerQuestion) {
        call.reply_bytes.stop_counting();
        let unparked = CancellationToken::new();
        let ended = question.ended.clone();
        let mut calls = self.0.lock();
        calls.insert(key.clone(), ParkedCall { call, question, _stops_timer: unparked.clone().drop_guard() });
        if calls.len() > MAX_CALLS {
            calls.shift_remove_index(0);
        }
        let parked = Arc::downgrade(self);
        tokio::spawn(async move {
            let expired = unparked.run_until_cancelled(tokio::time::timeout(LONGEST_WAIT, ended.cancelled())).await;
            if let Some(parked) = parked.upgrade().filter(|_| expired.is_some()) {
                parked.0.lock().shift_remove(&key);
            }
        });
    }

    /// Whether this process has the call, and its server still waits for the answer.
    pub fn is_waiting(&self, key: &str) -> bool {
        self.0.lock().get(key).is_some_and(ParkedCall::is_waiting)
    }

    pub fn take(&self, key: &str) -> Option<(OpenCall, ServerQuestion)> {
        let parked = self.0.lock().shift_remove(key).filter(ParkedCall::is_waiting)?;
        Some((parked.call, parked.question))
    }
}

impl ParkedCall {
    fn is_waiting(&self) -> bool {
        self.call.is_open() && !self.question.ended.is_cancelled()
    }
}
