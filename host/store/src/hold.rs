//! The threads that this process is writing.

use std::collections::HashSet;
use std::sync::Arc;

use osier_graph::{Failure, FailureKind};
use parking_lot::Mutex;

use crate::Thread;

/// By graph and name, since two runs may each have made a key for the same new thread.
#[derive(Default)]
pub(crate) struct Holds(Mutex<HashSet<(String, String)>>);

pub(crate) struct Hold {
    holds: Arc<Holds>,
    pub thread: Arc<Thread>,
}

impl Holds {
    pub fn is_held(&self, thread: &Thread) -> bool {
        thread.is_held_elsewhere || self.contains(thread)
    }

    pub fn contains(&self, thread: &Thread) -> bool {
        self.0.lock().contains(&names(thread))
    }

    pub fn take(self: &Arc<Self>, thread: &Thread) -> Result<Hold, Failure> {
        if thread.is_held_elsewhere || !self.0.lock().insert(names(thread)) {
            return Err(busy(&thread.name));
        }
        Ok(Hold { holds: self.clone(), thread: Arc::new(Thread { stop: None, ..thread.clone() }) })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.holds.0.lock().remove(&names(&self.thread));
    }
}

fn names(thread: &Thread) -> (String, String) {
    (thread.graph.clone(), thread.name.clone())
}

pub(crate) fn busy(thread: &str) -> Failure {
    FailureKind::Busy.because(format!("thread `{thread}` is busy: another run is writing it. Try again when that ends"))
}
