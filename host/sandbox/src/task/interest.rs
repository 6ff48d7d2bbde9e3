//! Whether the guest still wants the replies of its calls.

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::journal::CallId;

#[derive(Default)]
pub struct Interest {
    state: Mutex<InterestState>,
    changed: Notify,
}

#[derive(Default)]
struct InterestState {
    cancelled: Vec<CallId>,
    end: Option<GuestEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuestEnd {
    Returned,
    /// It paused, failed or was blocked, and so may run again from its journal.
    Stopped,
}

impl Interest {
    pub fn cancel(&self, call: CallId) {
        self.state.lock().cancelled.push(call);
        self.changed.notify_waiters();
    }

    pub fn end(&self, end: GuestEnd) {
        self.state.lock().end = Some(end);
        self.changed.notify_waiters();
    }

    pub async fn cancelled(&self, call: CallId) {
        self.wait_for(|state| state.cancelled.contains(&call).then_some(())).await;
    }

    pub async fn ended(&self) -> GuestEnd {
        self.wait_for(|state| state.end).await
    }

    async fn wait_for<T>(&self, find: impl Fn(&InterestState) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = find(&self.state.lock()) {
                return found;
            }
            changed.await;
        }
    }
}
