//! Counting a reply that comes over HTTP against the calling task's limit on calls in flight.
//!
//! Over stdio there is nothing to count: replies come one at a time, and each goes straight to its task's journal.

use std::sync::Arc;

use osier_sandbox::capability::{Reservation, TaskContext};
use parking_lot::Mutex;

use super::error::{McpError, McpErrorKind};

/// Shared by an open call and the transport, which finds it among the request's extensions.
#[derive(Clone, Default)]
pub struct ReplyBytes(Arc<Mutex<Option<Reservation>>>);

impl ReplyBytes {
    pub fn count_against(&self, task: &TaskContext) {
        *self.0.lock() = Some(task.reservation());
    }

    /// Lets go of the task, which a parked call and a response that stays open both outlive.
    pub fn stop_counting(&self) {
        *self.0.lock() = None;
    }

    pub fn add(&self, bytes: usize) -> Result<(), McpError> {
        let Some(reservation) = &mut *self.0.lock() else { return Ok(()) };
        reservation.add_in_flight(bytes).map_err(|limit| {
            // This reply is dropped, which makes room for the others.
            reservation.clear();
            McpErrorKind::Answered.because(format_args!("with its reply, the task {}", limit.message))
        })
    }
}
