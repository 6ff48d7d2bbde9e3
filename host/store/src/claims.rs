//! The threads that this process is writing.
//!
//! This refuses a second writer in the same process at once, without asking the database. Between processes, the
//! thread's version decides: see `log/fence.rs`.

use std::collections::HashSet;
use std::sync::Arc;

use osier_graph::{Failure, FailureKind};
use parking_lot::Mutex;

use crate::Thread;

/// By graph and name, since two runs may each have made a key for the same new thread.
#[derive(Default)]
pub(crate) struct Claims(Mutex<HashSet<(String, String)>>);

/// Keeps a thread in [`Claims`] until it is dropped.
pub(crate) struct Claim {
    claims: Arc<Claims>,
    pub thread: Arc<Thread>,
}

impl Claims {
    pub fn contains(&self, thread: &Thread) -> bool {
        self.0.lock().contains(&names(thread))
    }

    pub fn take(self: &Arc<Self>, thread: &Thread) -> Result<Claim, Failure> {
        if thread.is_held_elsewhere || !self.0.lock().insert(names(thread)) {
            return Err(busy(&thread.name));
        }
        Ok(Claim { claims: self.clone(), thread: Arc::new(Thread { end: None, ..thread.clone() }) })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.claims.0.lock().remove(&names(&self.thread));
    }
}

fn names(thread: &Thread) -> (String, String) {
    (thread.graph.clone(), thread.name.clone())
}

pub(crate) fn busy(thread: &str) -> Failure {
    FailureKind::Busy.because(format!("thread `{thread}` is busy: another run is writing it. Try again when that ends"))
}
