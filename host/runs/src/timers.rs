//! Firing the store's timers.
//!
//! A timer is a row, and costs nothing else until it is due. A lone server looks for those that are
//! (`local/timers.rs`). In a cluster the dispatcher keeps time, and a worker fires them (`cluster/timers.rs`).

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use osier::Failure;
use osier_store::{RUN_TIMER, Timer, TimerOp};
use parking_lot::Mutex;

use crate::Runs;

/// What is done when a timer of one kind is due.
#[async_trait]
pub trait TimerHandler: Send + Sync {
    /// After `Ok` the timer is cleared, unless it has been set to another time. After `Err` it is soon fired again.
    /// A failure of the kind `busy`, such as for lack of room, holds up no other timer meanwhile.
    ///
    /// It also fires again if the process dies first. To act exactly once, clear or set it in the commit that acts.
    async fn fire(&self, runs: &Runs, timer: &Timer) -> Result<(), Failure>;
}

#[derive(Default)]
pub(crate) struct TimerHandlers(Mutex<HashMap<String, Arc<dyn TimerHandler>>>);

impl TimerHandlers {
    /// The kinds of timer that this process can fire.
    pub fn kinds(&self) -> Vec<String> {
        self.0.lock().keys().cloned().chain([RUN_TIMER.to_owned()]).collect()
    }

    /// A handler may hold the [`Runs`] that holds it.
    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

impl Runs {
    /// Has `handler` fire the timers of `kind`. Call it before [`Runs::recover`] or [`Runs::worker`].
    pub fn on_timer(&self, kind: &str, handler: Arc<dyn TimerHandler>) {
        self.lifecycle.timer_handlers.0.lock().insert(kind.to_owned(), handler);
    }

    /// Stores a timer, in place of any that has its kind and id.
    pub async fn set_timer(&self, timer: Timer) -> Result<(), Failure> {
        self.records().store.commit(vec![TimerOp::Set(timer.clone()).into()]).await?;
        self.announce_timer(timer);
        Ok(())
    }

    /// For a timer that the caller has stored itself. A cluster would otherwise find it only at its next sweep.
    pub fn announce_timer(&self, timer: Timer) {
        self.queue().announce_timers(vec![timer]);
    }

    pub(crate) async fn announce_timers_of(&self, thread: String) -> Result<(), Failure> {
        let timers = self.records().read(move |reader| reader.timers_of_thread(&thread, ANNOUNCED_TIMERS)).await?;
        self.queue().announce_timers(timers);
        Ok(())
    }

    pub(crate) async fn fire(&self, timer: &Timer) -> Result<(), Failure> {
        if timer.kind == RUN_TIMER {
            return self.queue().wake(timer).await;
        }
        let Some(handler) = self.lifecycle.timer_handlers.0.lock().get(&timer.kind).cloned() else { return Ok(()) };
        handler.fire(self, timer).await?;
        self.records().store.commit(vec![clear(timer).into()]).await
    }
}

/// How many of a thread's timers are announced when any of them may have changed.
pub(crate) const ANNOUNCED_TIMERS: u32 = 8;

/// Clears a timer, unless it has been set to another time.
pub(crate) fn clear(timer: &Timer) -> TimerOp {
    TimerOp::Clear { kind: timer.kind.clone(), id: timer.id.clone(), due: Some(timer.due) }
}
